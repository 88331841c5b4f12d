"""What the back end promises for any graph: layouts, mutation, shapes, control flow, fallback."""

import copy
import ctypes
import json
import subprocess
import sys
import tomllib
import types
import warnings
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from compare import assert_same, check, compiled, normal
from torch import nn

import raddle
import raddle.torch
from raddle.torch import _backend, _execution
from raddle.torch._importer import Tf32


@pytest.fixture
def calls(monkeypatch):
    """The statistics of each call of a program."""
    launch, recorded = raddle.LoadedProgram.launch, []

    def recording(*arguments, **options):
        results, statistics = launch(*arguments, **options)
        recorded.append(statistics)
        return results, statistics

    monkeypatch.setattr(raddle.LoadedProgram, "launch", recording)
    return recorded


def explain(folder):
    (path,) = folder.glob("*.mlir")
    return json.loads(raddle.compile(path).explain("json"))


def test_inputs_with_any_strides():
    def mix(transposed, stepped, expanded, last, unaligned):
        return transposed @ stepped + expanded + unaligned, transposed.exp(), last.relu() + 1

    arguments = (
        torch.randn(20, 13).t(),
        torch.randn(43, 31)[3::2, 1::3],
        torch.randn(10).expand(13, 10),
        torch.randn(2, 6, 5, 7).contiguous(memory_format=torch.channels_last),
        torch.randn(11)[1:],
    )
    check(mix, arguments)
    check(mix, arguments, dynamic=True)


def test_results_alias_as_in_eager_mode():
    def views(x):
        y = x * 2
        return y, y.t()[1:], x[2], x.clone()

    x = torch.randn(5, 7)
    whole, part, row, twin = compiled(views)(x)
    assert_same((whole, part, row, twin), views(x))
    assert part.data_ptr() == whole[0, 1].data_ptr()
    assert row.data_ptr() == x[2].data_ptr()
    assert twin.data_ptr() != x.data_ptr()


def test_cache_is_updated_with_no_copy(tmp_path):
    def append(cache, position, keys, values):
        cache[0].index_copy_(2, position, keys)
        cache[1][:, :, position] = values
        position += 1
        return cache.sum(3), cache[1]

    def draw(position):
        return torch.randn(2, 1, 3, 50, 8), torch.tensor([position]), *torch.randn(2, 1, 3, 1, 8)

    assert check(append, draw(0), draw(49), dump=tmp_path)["graphs"] == 1
    plan = explain(tmp_path)
    assert not plan["copies"]
    assert plan["peak"]["bytes"] < 50 * 8 * 4


def test_mutations_that_cross_or_have_gaps():
    def shuffle(a, b, gaps):
        old = a.clone()
        a.copy_(b)
        b.copy_(old.t())
        gaps.mul_(2)
        return old

    check(shuffle, (torch.randn(9, 9), torch.randn(9, 9).t(), torch.randn(8, 10)[1:, ::3]))


def test_mutated_arguments_that_overlap():
    def bump(left, right):
        left.add_(1)
        return left + right

    ours, theirs = torch.arange(12.0), torch.arange(12.0)
    assert_same(compiled(bump)(ours[:8], ours[4:]), bump(theirs[:8], theirs[4:]))
    assert_same(ours, theirs)


@pytest.mark.parametrize("make", [torch.optim.AdamW, torch.optim.SGD])
@pytest.mark.parametrize("foreach", [False, True])
def test_optimizer_step(make, foreach):
    def train(model, wrap):
        optimizer = make(model.parameters(), lr=0.1, weight_decay=0.1, foreach=foreach)
        step = wrap(optimizer.step)
        for seed in range(3):
            torch.manual_seed(seed)
            for weight in model.parameters():
                weight.grad = torch.randn_like(weight)
            step()
        return list(model.parameters())

    model, before = nn.Linear(9, 9), raddle.torch.counters()["launches"]
    got = train(
        copy.deepcopy(model), lambda f: torch.compile(f, backend="raddle", options={"strict": True})
    )
    assert_same(got, train(model, lambda f: f))
    assert raddle.torch.counters()["launches"] > before


def test_dynamic_shapes_compile_once():
    def mix(x, w):
        y = F.pad(x @ w, (0, 0, 1, 2))[:, 1:-1].flip(1) / x.shape[1] ** 0.5
        return y.flatten(0, 1).softmax(0), torch.cat([y, y], 1).cumsum(1), y[:, -1]

    calls = [(normal(b, n, 6), normal(6, 5)) for b, n in [(3, 7), (2, 33), (9, 4)]]
    assert check(mix, *calls, dynamic=True)["graphs"] == 2


def test_shapes_and_numbers_that_depend_on_data():
    def select(x, counts):
        chosen = x[x > 0]
        x[x[:, 0] < 0] = x[0] + 1
        return chosen * 2, x.nonzero(), x[0].repeat_interleave(counts), x * counts.sum().item()

    calls = [(torch.randn(4, 5).round(), torch.randint(4, (5,))) for _ in range(2)]
    assert check(select, *calls)["graphs"] == 1


def test_slices_at_bounds_that_are_data():
    def cut(x, bounds):
        start, end = bounds.tolist()
        return x[start:end:2] + 1, x.select(1, start).exp(), (x * 2)[:end]

    calls = [(torch.randn(9, 5), torch.tensor(b)) for b in ([1, 6], [-4, 30], [3, -8])]
    assert check(cut, *calls)["graphs"] == 1


def test_result_equal_to_an_update_is_its_own_tensor():
    def keep(state, x):
        new = x + 1
        state.copy_(new)
        return new

    state = torch.zeros(5)
    with torch.inference_mode():
        new = compiled(keep)(state, torch.ones(5))
    assert new.tolist() == state.tolist() == [2] * 5 and new.data_ptr() != state.data_ptr()


def test_cond_with_gradients():
    def branch(x):
        return torch.cond(x.sum() > 0, lambda x: x.log() * 2, lambda x: (-x).sqrt(), (x,))

    calls = [((torch.rand(9, 20) + 0.1).mul(sign).requires_grad_(),) for sign in (1, -1)]
    assert check(branch, *calls)["graphs"] == 2


def test_cond_on_a_size_with_branches_of_two_shapes():
    def branch(x):
        return torch.cond(x.shape[0] > 4, lambda x: x[:2] + 1, lambda x: x[:3] * 2, (x,)).sum(0)

    check(branch, (torch.randn(9, 5),), (torch.randn(4, 5),), dynamic=True)


def test_while_loop_around_a_cond():
    def collatz(n):
        def step(n, trips):
            return torch.cond(n % 2 == 0, lambda n: n // 2, lambda n: 3 * n + 1, (n,)), trips + 1

        return torch.while_loop(lambda n, _: n != 1, step, (n + 0, n * 0))

    assert check(collatz, (torch.tensor(6),), (torch.tensor(1),))["graphs"] == 1


def test_control_flow_stays_on_the_device(calls):
    def decode(token, table, head):
        def advance(step, token, text):
            state = table[token].tanh()
            state = torch.cond(state.sum() > 0, torch.relu, torch.neg, (state,))
            token = (state @ head).argmax(1)
            return step + 1, token, text.scatter(1, step.expand(3, 1), token[:, None])

        def goes_on(step, token, text):
            return (step < 6) & (token != 0).any()

        return torch.while_loop(
            goes_on, advance, (token.new_zeros(()), token, token.new_zeros(3, 6))
        )

    check(decode, (torch.tensor([5, 6, 7]), torch.randn(40, 32), torch.randn(32, 40)))
    # The one wait is for the results, which go back to the CPU.
    assert [call.host_syncs for call in calls] == [1]


def test_while_loop_with_a_python_counter():
    def powers(x):
        return torch.while_loop(lambda i, x: i < 3, lambda i, x: (i + 1, x @ x + i), (0, x))[1]

    check(powers, (torch.randn(6, 6) / 4,))


def test_while_loop_with_gradients():
    def recur(x, w, count):
        return torch.while_loop(
            lambda i, x: i < count, lambda i, x: (i + 1, (x @ w).tanh()), (count * 0, x)
        )[1]

    calls = [(normal(4, 8), normal(8, 8), torch.tensor(count)) for count in (5, 1, 2)]
    assert check(recur, *calls)["graphs"] == 2


def test_scan():
    from torch._higher_order_ops.scan import scan

    def recur(state, rows, w):
        return scan(lambda h, x: ((h @ w + x).tanh(), h * 2), state, rows)

    check(recur, (normal(2, 8), normal(5, 2, 8), normal(8, 8)))


def test_map():
    from functorch.experimental import control_flow

    def each(rows, w):
        return control_flow.map(lambda x, w: (x @ w).sin(), rows, w)

    check(each, (normal(3, 2, 8), normal(8, 8)))


def test_index_out_of_range_names_the_line():
    def look_up(table, ids):
        return table[ids] + 1

    line = look_up.__code__.co_firstlineno + 1
    for rows in (5, 1):
        with pytest.raises(raddle.CheckError, match=f"test_backend.py:{line}.*out of bounds"):
            compiled(look_up)(torch.randn(rows, 3), torch.tensor([0, rows]))


def test_index_out_of_range_in_a_stock_module_names_the_operator():
    model = torch.nn.Sequential(torch.nn.Embedding(4, 4), torch.nn.ReLU())
    with pytest.raises(raddle.CheckError, match=r"<aten.embedding.*out of bounds"):
        compiled(model)(torch.tensor([5]))


def with_fallbacks(x):
    spectrum = torch.fft.rfft(x.sin()).abs()
    q = torch.linalg.qr(x.t() * 2).Q
    return (spectrum + 1).sum() + q.square().t() @ x.t()


def test_fallback_is_counted_and_named_once(monkeypatch):
    monkeypatch.setattr(_backend, "_reported", set())
    with pytest.warns(raddle.torch.FallbackWarning, match="(?s)_fft_r2c.*linalg_qr") as caught:
        grown = check(with_fallbacks, (torch.randn(4, 8),), strict=False)
    assert [w.category for w in caught].count(raddle.torch.FallbackWarning) == 1
    assert grown["fallback_ops"] == 3
    with warnings.catch_warnings():
        warnings.simplefilter("error", raddle.torch.FallbackWarning)
        check(with_fallbacks, (torch.randn(3, 6),), strict=False)


def test_strict_makes_a_fallback_an_error():
    with pytest.raises(Exception, match=r"(?s)cannot compile.*linalg_qr.*test_backend.py:\d+"):
        compiled(with_fallbacks)(torch.randn(4, 8))


@pytest.mark.filterwarnings("ignore:PyTorch runs")
def test_custom_operator_between_mutations():
    @torch.library.custom_op("raddle_test::halve", mutates_args=["x"])
    def halve(x: torch.Tensor) -> None:
        x.div_(2)

    def mix(x, y):
        z = x + y
        halve(z)
        y.add_(z)
        return z * x

    assert check(mix, (torch.randn(7), torch.randn(7)), strict=False)["fallback_ops"] == 1


def test_unknown_option_is_refused():
    with pytest.raises(Exception, match="stritc"):
        compiled(lambda x: x + 1, stritc=True)(torch.randn(3))


def test_entry_point_finds_it_and_the_simulator_warns_once(tmp_path):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    target = project["entry-points"]["torch_dynamo_backends"]["raddle"]
    (metadata := tmp_path / "raddle-0.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: raddle\nVersion: 0\n")
    (metadata / "entry_points.txt").write_text(f"[torch_dynamo_backends]\nraddle = {target}\n")
    script = (
        f"import sys, torch; sys.path.append({str(tmp_path)!r})\n"
        "for f in (lambda x: x + 1, lambda x: x * 2):\n"
        "    torch.compile(f, backend='raddle')(torch.ones(3))"
    )
    folder = raddle.__path__[0] + "/.."
    command = [sys.executable, "-W", "always::UserWarning", "-c", script]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    assert done.stderr.count("SimulatorWarning: ") == 1


def tensor_core_flops(work):
    simulator = raddle.device("sim")
    simulator.reset_counters()
    work()
    return simulator.counters()["mma_flops"]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_reaches_the_tensor_cores(dtype):
    cases = [
        (F.linear, [(64, 64), (64, 64), (64,)], 2 * 64**3),
        (F.conv2d, [(1, 32, 10, 10), (32, 32, 3, 3)], 2 * 64 * 32 * 32 * 9),
        (F.scaled_dot_product_attention, [(1, 2, 64, 64)] * 3, 2 * 4 * 64**3),
    ]
    for function, shapes, flops in cases:
        arguments = [torch.randn(shape) for shape in shapes]
        with torch.autocast("cpu", dtype):
            work = lambda f=function, a=arguments: check(lambda *x: f(*x), a, tolerance=3e-2)  # noqa: E731
            assert tensor_core_flops(work) >= flops


def test_tf32_settings_are_read(request):
    assert _backend.tf32_settings(torch.device("cuda")) == Tf32(products=False, convolutions=True)
    # The switch is no real attribute, so monkeypatch cannot put it back.
    request.addfinalizer(lambda: setattr(torch.backends.cuda.matmul, "allow_tf32", False))
    torch.backends.cuda.matmul.allow_tf32 = True
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        assert _backend.tf32_settings(torch.device("cuda")) == Tf32(True, convolutions=False)
        assert _backend.tf32_settings(torch.device("cpu")) == Tf32()


def test_path_for_gpu_tensors(monkeypatch, calls):
    """Kernels can reach pinned memory, so CPU tensors over it can stand for CUDA tensors."""
    simulator, lent, streams = raddle.device("sim"), set(), set()

    def reserve(size):
        pointer = ctypes.c_void_p()
        assert driver.cuMemHostAlloc(ctypes.byref(pointer), ctypes.c_size_t(size), 0) == 0
        return pointer.value

    def on_device(shape, stride, dtype):
        size = torch.empty_strided(shape, stride, dtype=dtype).untyped_storage().nbytes()
        memory = (ctypes.c_char * size).from_address(reserve(size))
        return torch.frombuffer(memory, dtype=dtype).as_strided(shape, stride)

    def allocate(size, place, stream):
        streams.add(stream)
        lent.add(pointer := reserve(size))
        return pointer

    class Runner(_execution.DeviceRunner):
        def __init__(self, part, program, device):
            super().__init__(part, program, device, torch.device("cpu"))

        _allocate = staticmethod(on_device)

    driver, context, stream = ctypes.CDLL(simulator.driver), ctypes.c_void_p(), ctypes.c_void_p()
    assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert driver.cuCtxSetCurrent(context) == driver.cuStreamCreate(ctypes.byref(stream), 0) == 0
    cuda = types.SimpleNamespace(
        current_stream=lambda _: types.SimpleNamespace(cuda_stream=stream.value),
        caching_allocator_alloc=allocate,
        caching_allocator_delete=lent.remove,
    )
    monkeypatch.setattr(_execution, "cuda", cuda)
    monkeypatch.setattr(_backend, "HostRunner", Runner)

    def step(x, w, total):
        total += (x @ w).softmax(0) @ w.t()
        return (total.t() * 2).t(), x.t() + 1

    for rows in (24, 40):
        plain = torch.randn(rows, 32), torch.randn(16, 32).t(), torch.randn(rows, 32)
        placed = [on_device(x.shape, x.stride(), x.dtype).copy_(x) for x in plain]
        got = compiled(step)(*placed)
        simulator.wait(stream.value)
        assert_same((got, placed), (step(*plain), plain))
    assert [(call.copy_bytes, call.host_syncs) for call in calls] == [(0, 0)] * 2
    assert streams == {stream.value} and not lent
