"""The Python package: compiling, calling with host arrays, saving, and errors."""

import gc
import json
import math
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from harness import BUILD, ROOT, has_gpu

import raddle

SAXPY = ROOT / "examples" / "saxpy.mlir"
DTYPES = {
    "i1": bool,
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"ui{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "bf16": ml_dtypes.bfloat16,
}

#: Doubles its argument in place, and also returns its first element.
DOUBLE = """
func.func @main(%x: tensor<?x?xf32> {bufferization.writable = true}) -> (tensor<?x?xf32>, f32) {
  %c0 = arith.constant 0 : index
  %y = linalg.add ins(%x, %x : tensor<?x?xf32>, tensor<?x?xf32>) outs(%x : tensor<?x?xf32>)
      -> tensor<?x?xf32>
  %first = tensor.extract %y[%c0, %c0] : tensor<?x?xf32>
  return %y, %first : tensor<?x?xf32>, f32
}"""


def identity(*types):
    names = [f"%x{index}" for index in range(len(types))]
    arguments = ", ".join(f"{name}: {kind}" for name, kind in zip(names, types, strict=True))
    results = ", ".join(types)
    return (
        f"func.func @main({arguments}) -> ({results}) {{ return {', '.join(names)} : {results} }}"
    )


class Foreign:
    """Some other library's array, known only through DLPack."""

    def __init__(self, values):
        self.__dlpack__ = values.__dlpack__
        self.__dlpack_device__ = values.__dlpack_device__


@pytest.fixture(scope="module")
def saxpy():
    return raddle.compile(SAXPY, arch="sm_80,sm_90", cache=False)


@pytest.fixture(scope="module")
def double():
    return raddle.compile(DOUBLE, arch="sm_80", cache=False)


def test_sources(tmp_path):
    subprocess.run(
        [BUILD / "bin" / "raddle-opt", SAXPY, "--emit-bytecode", "-o", tmp_path / "a.mlirbc"],
        check=True,
    )
    text, bytecode = SAXPY.read_text(), tmp_path / "a.mlirbc"
    x = np.arange(5, dtype=np.float32)
    for source in [
        text,
        "\ufeff" + text,
        text.encode(),
        str(SAXPY),
        bytecode,
        bytecode.read_bytes(),
    ]:
        np.testing.assert_array_equal(raddle.compile(source)(2, x, x, device="sim"), 3 * x)
    with pytest.raises(FileNotFoundError):
        raddle.compile("absent.mlir")


def test_signature(saxpy, double):
    assert [str(kind) for kind in saxpy.arguments] == ["f32", "tensor<?xf32>", "tensor<?xf32>"]
    assert double.arguments == (raddle.Type("f32", (None, None), writable=True),)
    assert double.results[1] == raddle.Type("f32", None)


def test_every_element_type(rng):
    program = raddle.compile(identity(*(f"tensor<?x3x{name}>" for name in DTYPES), *DTYPES))
    arrays = [rng.integers(0, 100, (2, 3)).astype(dtype) for dtype in DTYPES.values()]
    numbers = [True, -(2**7), 2**15 - 1, -1, -(2**63), 255, 2**16 - 1, 2**32 - 1, 2**64 - 1]
    numbers += [0.5, -1.5, 1e300, 2.0**100]
    results = program(*arrays, *numbers, device="sim")
    for got, want in zip(results, arrays, strict=False):
        np.testing.assert_array_equal(got, want, strict=True)
    assert [(type(n), n) for n in results[len(arrays) :]] == [(type(n), n) for n in numbers]


def test_scalars():
    program = raddle.compile(identity("bf16", "i8"))
    # The first rounds up only if it is not rounded to a float on the way.
    for given, wanted in [(1 + 2**-8 + 2**-40, 1 + 2**-7), (1 + 2**-8, 1), (1e39, math.inf)]:
        assert program(given, np.int64(3), device="sim") == (wanted, 3)
    for wrong in [128, 1.5, "1", None]:
        with pytest.raises(raddle.ArgumentError, match="argument 1 of @main must be a number"):
            program(0, wrong, device="sim")


@pytest.mark.parametrize("wrap", [lambda values: values, Foreign])
def test_any_layout(rng, wrap):
    program = raddle.compile(identity("tensor<?x?xf32>"))
    x = rng.standard_normal((6, 8), np.float32)
    misaligned = np.frombuffer(b"x" + x.tobytes(), np.float32, offset=1).reshape(6, 8)
    views = [x.T, x[::-2, 1::3], np.broadcast_to(x[0], (3, 8)), x[:0], misaligned]
    for view in views + [x.astype(">f4")] * (wrap is not Foreign):
        np.testing.assert_array_equal(program(wrap(view), device="sim"), view)


def test_rank_zero():
    program = raddle.compile(identity("tensor<f32>"))
    for x in [np.float32(3), np.array(3, np.float32), Foreign(np.array(3, np.float32))]:
        np.testing.assert_array_equal(program(x, device="sim"), np.float32(3), strict=True)


@pytest.mark.parametrize("wrap", [lambda values: values, Foreign])
def test_update_in_place(double, wrap):
    x = np.ones((4, 6), np.float32)
    given = wrap(x[:, ::2])
    result, first = double(given, device="sim")
    assert result is given and first == 2
    np.testing.assert_array_equal(x, np.tile([2, 1], (4, 3)))

    x.flags.writeable = False
    result, _ = double(wrap(x), device="sim")
    np.testing.assert_array_equal(result, 2 * x)
    assert x[0, 0] == 2


def test_arrays_stay_on_the_device(double):
    sim = raddle.device("sim")
    x = sim.upload(np.ones((3, 5), np.float32))
    (result, first), statistics = double.run(x)
    assert result is x and first == 2
    assert (statistics.launches, statistics.copy_bytes) == (1, 0)
    np.testing.assert_array_equal(np.from_dlpack(double(x)[0].to_host()), np.full((3, 5), 4))
    with pytest.raises(BufferError, match="simulator"):
        x.__dlpack__()
    with pytest.raises(raddle.ArgumentError, match="argument 0 of @main is on .*sm_90"):
        double(x, device="sim:sm_80")


def test_launch_with_own_memory(saxpy):
    sim = raddle.device("sim")
    held = {}

    class Allocator:
        def allocate(self, nbytes, stream):
            if nbytes > 100:
                raise KeyError("too much")
            array = raddle.Array.empty((nbytes,), "i8", sim)
            held[array.pointer] = array
            return array.pointer

        def free(self, pointer, stream):
            del held[pointer]

    x, out = sim.upload(np.ones(30, np.float32)), raddle.Array.empty((30,), "f32", sim)
    few, loaded = (x.pointer, (4,)), saxpy.on(sim)
    (result,), _ = loaded.launch([2.0, few, few], allocator=Allocator())
    assert list(held) == [result.pointer] and result.numpy().tolist() == [3] * 4
    del result
    gc.collect()
    assert not held
    with pytest.raises(KeyError, match="too much"):
        loaded.launch([2.0, x, x], allocator=Allocator())

    (result,), statistics = loaded.launch([4.0, x, x], out=[out], allocator=Allocator())
    assert result is out and out.numpy().tolist() == [5] * 30 and statistics.copy_bytes == 0


def test_one_artifact_for_several_gpus(saxpy, tmp_path):
    saxpy.save(tmp_path / "saxpy.so")
    program = raddle.load(tmp_path / "saxpy.so")
    assert program.archs == ("sm_80", "sm_90")
    x = np.arange(7, dtype=np.float32)
    for gpu, chosen in [("sm_80", "sm_80"), ("sm_86", "sm_80"), ("sm_90", "sm_90")]:
        assert program.on(f"sim:{gpu}").arch == chosen
        np.testing.assert_array_equal(program(2, x, x, device=f"sim:{gpu}"), 3 * x)
    with pytest.raises(raddle.ArtifactError, match="is for sm_90"):
        raddle.compile(SAXPY, arch="sm_90").on("sim:sm_80")
    with pytest.raises(raddle.ArtifactError, match="cut short"):
        raddle.load((tmp_path / "saxpy.so").read_bytes()[:-1])
    assert os.listdir(tmp_path) == ["saxpy.so"]


def test_artifacts_hold_no_files(saxpy, double, tmp_path):
    saxpy.save(tmp_path / "0.so")
    double.save(tmp_path / "1.so")
    before = len(os.listdir("/proc/self/fd"))
    programs = [raddle.load(tmp_path / f"{number % 2}.so") for number in range(100)]
    assert len(os.listdir("/proc/self/fd")) == before
    assert [len(program.arguments) for program in programs] == [3, 1] * 50


def test_constants_are_stored_and_uploaded_once(rng, tmp_path):
    weights = rng.standard_normal(1 << 18, np.float32)
    kind, blob = f"tensor<{weights.size}xf32>", f"0x04000000{weights.tobytes().hex()}"
    program = raddle.compile(
        f"""func.func @main(%i: index) -> f32 {{
          %w = arith.constant dense_resource<w> : {kind}
          %x = tensor.extract %w[%i] : {kind}
          return %x : f32
        }}
        {{-# dialect_resources: {{ builtin: {{ w: "{blob}" }} }} #-}}""",
        arch=["sm_80", "sm_90"],
    )
    program.save(tmp_path / "a.so")
    assert (tmp_path / "a.so").stat().st_size < 1.1 * weights.nbytes
    for name in ["sim:sm_80", "sim:sm_90"]:
        sim = raddle.device(name)
        sim.reset_counters()
        assert [program(i, device=sim) for i in (0, 77, weights.size - 1)] == [
            *weights[[0, 77, -1]]
        ]
        assert weights.nbytes <= sim.counters()["transfer_bytes"] < 1.1 * weights.nbytes


def test_explain(saxpy, tmp_path):
    assert "kernels: 1" in saxpy.explain()
    assert json.loads(saxpy.explain("json"))["arch"] == "sm_90"
    saxpy.save(tmp_path / "a.so")
    with pytest.raises(raddle.Error, match="no source"):
        raddle.load(tmp_path / "a.so").explain()


def test_numpy_truth_values_are_scalars():
    program = raddle.compile(identity("i1", "i1"), entry="@main", cache=False)
    assert program(np.True_, np.array(False), device="sim") == (True, False)
    with pytest.raises(raddle.ArgumentError, match="fits i1"):
        program(np.array([True]), True, device="sim")


def test_errors(saxpy, double):
    with pytest.raises(raddle.CompileError, match=r"mine.mlir:2:\d+: error: use of undeclared"):
        raddle.compile("func.func @main() -> f32 {\n  return %x : f32\n}", name="mine.mlir")
    with pytest.raises(raddle.CompileError, match="'sm_70', not one of"):
        raddle.compile(SAXPY, arch="sm_70")
    with pytest.raises(raddle.CompileError, match="cannot run /absent"):
        raddle.compile(SAXPY, ptxas="/absent")
    with pytest.raises(TypeError, match="no option 'ark'"):
        raddle.compile(SAXPY, ark="sm_80")
    with pytest.raises(TypeError, match="'entry' cannot be 3"):
        raddle.compile(SAXPY, entry=3)
    with pytest.raises(raddle.DeviceError, match="'tpu' is no device"):
        raddle.device("tpu")

    x = np.ones(3, np.float32)
    for arguments, message in [
        ((1, x), "takes 3 arguments, but was given 2"),
        ((1, x, [1.0]), "argument 2 of @.* must be an array, but is of type list"),
        ((1, x, x.astype(np.float64)), r"must be tensor<\?xf32>, but is tensor<3xf64>"),
        ((1, x, x.astype(np.float64)), r"; convert it with \.astype\(numpy\.float32\)$"),
        ((1, x, x.astype(complex)), "argument 2 of @.* complex128"),
    ]:
        with pytest.raises(raddle.ArgumentError, match=message):
            saxpy(*arguments, device="sim")
    with pytest.raises(raddle.CheckError, match=r"saxpy.mlir:\d+:\d+: "):
        saxpy(1, x, x[:2], device="sim")
    with pytest.raises(raddle.CheckError, match="<program>:6:"):
        double(np.ones((0, 2), np.float32), device="sim")
    assert saxpy(1, x, x, device="sim").tolist() == [2, 2, 2]


@pytest.mark.skipif(has_gpu(), reason="there is a GPU")
def test_the_simulator_is_never_chosen_silently(saxpy):
    x = np.ones(3, np.float32)
    with pytest.warns(RuntimeWarning, match="simulator"):
        saxpy(1, x, x)
    with pytest.raises(raddle.DeviceError, match="NVIDIA's driver|start the CUDA driver"):
        saxpy(1, x, x, device="cuda")


def test_threads(saxpy):
    def work(number):
        program = saxpy if number % 2 else raddle.compile(SAXPY, cache=False)
        x = np.full(1000 + number, number, np.float32)
        return all((program(2, x, x, device="sim") == 3 * number).all() for _ in range(5))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(8)))


def test_other_threads_run_while_it_compiles(tmp_path):
    """This ptxas goes on only when a Python thread lets it."""
    ptxas = tmp_path / "ptxas"
    ptxas.write_text(
        f"#!/bin/sh\ncd '{tmp_path}'; touch started\n"
        "for _ in $(seq 600); do [ -e go ] && echo was let go && exit 1; sleep 0.05; done; exit 1"
    )
    ptxas.chmod(0o755)

    def let_go():
        while not (tmp_path / "started").exists():
            time.sleep(0.01)
        (tmp_path / "go").touch()

    threading.Thread(target=let_go, daemon=True).start()
    with pytest.raises(raddle.CompileError, match="was let go"):
        raddle.compile(SAXPY, ptxas=ptxas)


def test_signal_handlers_stay_the_hosts():
    script = f"""
import raddle
def caught():
    mask = next(line for line in open("/proc/self/status") if line.startswith("SigCgt"))
    return int(mask.split()[1], 16) & (1 << {int(signal.SIGSYS)}) - 1
before = caught()
raddle.compile({str(SAXPY)!r})
assert caught() == before
"""
    environment = {**os.environ, "PYTHONPATH": str(BUILD / "python")}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
