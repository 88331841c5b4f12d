"""The programs in examples/, against NumPy."""

import math
import re
import shlex

import numpy as np
import pytest
from harness import ROOT, assert_close

EXAMPLES = ROOT / "examples"
ARCHES = ["sm_80", "sm_90"]


def half(rng, *shape):
    return rng.standard_normal(shape).astype(np.float16)


@pytest.mark.parametrize("example", sorted(EXAMPLES.glob("*.mlir")), ids=lambda path: path.stem)
def test_command_in_the_head_comment(raddle, example):
    words = shlex.split(re.search(r"//   raddle (.*)", example.read_text())[1])
    words[1] = ROOT / words[1]
    assert "result 0 agrees with the reference" in raddle.succeed(*words)


@pytest.mark.parametrize("length", [0, 1, 4099])
def test_saxpy(raddle, rng, length):
    x, y = rng.standard_normal((2, length), np.float32)
    run = raddle.run(EXAMPLES / "saxpy.mlir", np.float32(2.5), x, y)
    assert_close(run.result, 2.5 * x + y)
    assert run.stats["launches"] == (length > 0)


@pytest.mark.parametrize("arch", ARCHES)
@pytest.mark.parametrize(("m", "k", "n"), [(256, 128, 256), (67, 45, 131), (3, 0, 5)])
def test_matmul(raddle, rng, arch, m, k, n):
    a, b = half(rng, m, k), half(rng, k, n)
    run = raddle.run(EXAMPLES / "matmul.mlir", a, b, arch=arch)
    assert_close(run.result, (a.astype(float) @ b.astype(float)).astype(np.float16), 1e-3)
    assert run.stats["mma_flops"] >= 2 * m * k * n


@pytest.mark.parametrize("arch", ARCHES)
def test_mlp(raddle, rng, arch):
    x, b1, b2 = half(rng, 75, 256), half(rng, 512), half(rng, 128)
    w1, w2 = half(rng, 256, 512) / 16, half(rng, 512, 128) / 16
    hidden = x.astype(float) @ w1.astype(float) + b1
    hidden *= (1 + np.vectorize(math.erf)(hidden / math.sqrt(2))) / 2
    want = hidden.astype(np.float16).astype(float) @ w2.astype(float) + b2

    run = raddle.run(EXAMPLES / "mlp.mlir", x, w1, b1, w2, b2, arch=arch)
    assert_close(run.result, want.astype(np.float16), 2e-3)  # Two roundings to f16.
    assert run.stats["launches"] == 2
    kernels = raddle.kernels(EXAMPLES / "mlp.mlir", arch)
    assert {(kernel["tensor-cores"], kernel["spills"]) for kernel in kernels} == {("yes", "0")}


def test_jacobi_converges_to_the_solution(raddle, rng):
    f = rng.standard_normal(301, np.float32)
    matrix = 4 * np.eye(301) - np.eye(301, k=1) - np.eye(301, k=-1)
    u, sweeps = raddle.compare(EXAMPLES / "jacobi.mlir", np.float32(1e-5), 100, f).results
    assert_close(u, np.linalg.solve(matrix, f).astype(np.float32), 1e-4)
    assert 10 < sweeps < 20  # Each sweep about halves the change.


def test_jacobi_fails_at_its_limit(raddle):
    error = raddle.error(EXAMPLES / "jacobi.mlir", np.float32(1e-5), 3, np.ones(8, np.float32))
    assert re.search(r"jacobi.mlir:\d+:\d+: error: .*no convergence within the limit", error)
