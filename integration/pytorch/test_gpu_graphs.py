"""Graphs traced for CUDA tensors, which needs no GPU. Their programs run on the simulator."""

import torch
import torch.nn.functional as F
from compare import assert_same
from torch.fx.experimental.proxy_tensor import make_fx

import raddle
from raddle.torch._decompositions import decompositions
from raddle.torch._execution import HostRunner
from raddle.torch._importer import Tf32
from raddle.torch._partition import Partition


def partition(function, *arguments, tf32=None):
    """Tensors of rank 0 stay on the CPU."""
    with torch._subclasses.FakeTensorMode():
        fakes = [
            torch.empty(x.shape, dtype=x.dtype, device="cuda" if x.dim() else "cpu")
            for x in arguments
        ]
        graph = make_fx(function, decompositions())(*fakes)
    return Partition(graph, tf32 or Tf32())


def simulate(divided, *arguments):
    def load(part):
        runner = HostRunner(part, raddle.compile(part.text), raddle.device("sim"))

        def run_part(*values):
            return runner(values)[0]

        return run_part

    return divided.link(load)(*arguments)


def test_scalars_on_the_host_are_passed_by_value():
    def decay(x, step):
        return x / (1 - 0.9 ** (step + 1))

    arguments = torch.randn(50), torch.tensor(3.0)
    divided = partition(decay, *arguments)
    assert divided.outside and not any(divided.outside.values())
    (part,) = divided.parts.values()
    assert [a.shape for a in raddle.compile(part.text).arguments] == [(50,), None]
    assert_same(simulate(divided, *arguments), decay(*arguments))


def test_work_on_the_host_is_a_fallback():
    divided = partition(lambda x: x.cpu().sin().to("cuda") + 1, torch.randn(50))
    assert [reason for reason in divided.outside.values() if reason] == ["it is on cpu, not cuda:0"]


def test_tf32_is_chosen_for_each_kind_of_product():
    def both(x, image, weight):
        return x @ x, F.conv2d(image, weight)

    arguments = torch.randn(128, 128), torch.randn(1, 32, 10, 10), torch.randn(32, 32, 3, 3)
    simulator, flops = raddle.device("sim"), {}
    for products in (False, True):
        for convolutions in (False, True):
            divided = partition(both, *arguments, tf32=Tf32(products, convolutions))
            simulator.reset_counters()
            got = simulate(divided, *arguments)
            flops[products, convolutions] = simulator.counters()["mma_flops"]
            for ours, theirs, is_coarse in zip(
                got, both(*arguments), (products, convolutions), strict=True
            ):
                assert_same(ours, theirs, 3e-3 if is_coarse else 1e-5)
    assert flops[False, False] == 0 and flops[True, False] >= 2 * 128**3
    assert flops[True, True] - flops[True, False] == flops[False, True] > 0


def test_norms_as_a_gpu_traces_them():
    def normalize(x, gain, shift):
        batch = torch.ops.aten.cudnn_batch_norm(x, gain, shift, None, None, True, 0.1, 1e-5)[0]
        return batch, F.rms_norm(x, [8], gain), torch._softmax(x.half(), 1, True)

    x, gain, shift = arguments = torch.randn(4, 8, 5, 8), torch.randn(8), torch.randn(8)
    divided = partition(normalize, *arguments)
    assert not divided.outside
    batch = F.batch_norm(x, None, None, gain, shift, training=True)
    want = batch, F.rms_norm(x, [8], gain), x.half().float().softmax(1)
    assert_same(simulate(divided, *arguments), want)
