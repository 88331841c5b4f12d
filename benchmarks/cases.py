"""The programs that are benchmarked, each with its inputs, its answer and its peer."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"

Array = np.ndarray[Any, Any]


@dataclass(frozen=True)
class Case:
    """A program with one result. An argument of rank 0 is a scalar."""

    program: str
    arguments: list[Array]
    shape: tuple[int, ...]
    dtype: type
    #: Some rows of the result, in float64.
    answer: Callable[[Array], Array]
    tolerance: float
    #: The same job in PyTorch, given the module and the arguments as tensors and numbers.
    peer: Callable[..., object]
    peer_name: str = "PyTorch"
    #: Zero for a program that memory bounds.
    flops: int = 0

    @property
    def result_bytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    @property
    def moved_bytes(self) -> int:
        """The least traffic: each argument is read once and the result is written once."""
        return sum(argument.nbytes for argument in self.arguments) + self.result_bytes


def normal(*shape: int, dtype: type = np.float32, scale: float = 1.0) -> Array:
    """Fresh on every run. Zeros would hide mistakes, and tensor cores run faster on them."""
    return (np.random.default_rng().standard_normal(shape, np.float32) * scale).astype(dtype)


def saxpy(full: bool) -> Case:
    n = 1 << 27 if full else 1 << 16
    x, y = normal(n), normal(n)
    return Case(
        (EXAMPLES / "saxpy.mlir").read_text(),
        [np.array(2.5, np.float32), x, y],
        (n,),
        np.float32,
        answer=lambda rows: 2.5 * x[rows].astype(float) + y[rows],
        tolerance=1e-6,
        peer=lambda torch, a, x, y: torch.add(y, x, alpha=a),
    )


def product(program: str, n: int) -> Case:
    a, b = normal(n, n, dtype=np.float16), normal(n, n, dtype=np.float16)
    return Case(
        program,
        [a, b],
        (n, n),
        np.float16,
        answer=lambda rows: a[rows].astype(float) @ b.astype(float),
        tolerance=2e-3,
        peer=lambda torch, a, b: torch.mm(a, b),
        peer_name="cuBLAS",
        flops=2 * n**3,
    )


def matmul(full: bool) -> Case:
    n = 8192 if full else 256
    half, single = f"tensor<{n}x{n}xf16>", f"tensor<{n}x{n}xf32>"
    program = f"""
        func.func @main(%a: {half}, %b: {half}) -> {half} {{
          %zeros = arith.constant dense<0.0> : {single}
          %sum = linalg.matmul ins(%a, %b : {half}, {half}) outs(%zeros : {single}) -> {single}
          %rounded = arith.truncf %sum : {single} to {half}
          return %rounded : {half}
        }}"""
    return product(program, n)


def matmul_dynamic(full: bool) -> Case:
    return product((EXAMPLES / "matmul.mlir").read_text(), 8192 if full else 256)


def mlp(full: bool) -> Case:
    batch = 1 << 17 if full else 256
    x, b1, b2 = (normal(*shape, dtype=np.float16) for shape in [(batch, 256), (512,), (128,)])
    w1, w2 = (normal(*shape, dtype=np.float16, scale=1 / 16) for shape in [(256, 512), (512, 128)])

    def answer(rows: Array) -> Array:
        hidden = x[rows].astype(float) @ w1.astype(float) + b1
        hidden *= (1 + np.vectorize(math.erf)(hidden / math.sqrt(2))) / 2
        return np.asarray(hidden @ w2.astype(float) + b2)

    return Case(
        (EXAMPLES / "mlp.mlir").read_text(),
        [x, w1, b1, w2, b2],
        (batch, 128),
        np.float16,
        answer,
        tolerance=5e-3,
        peer=lambda torch, x, w1, b1, w2, b2: torch.addmm(
            b2, torch.nn.functional.gelu(torch.addmm(b1, x, w1)), w2
        ),
        flops=2 * batch * (w1.size + w2.size),
    )


def softmax(full: bool) -> Case:
    x = normal(1 << 15 if full else 32, 4096)
    program = """
        !rows = tensor<?x4096xf32>
        func.func @main(%x: !rows) -> !rows {
          %y = linalg.softmax dimension(1) ins(%x : !rows) outs(%x : !rows) -> !rows
          return %y : !rows
        }"""

    def answer(rows: Array) -> Array:
        powers = np.exp(x[rows].astype(float))
        return np.asarray(powers / powers.sum(axis=1, keepdims=True))

    return Case(program, [x], x.shape, np.float32, answer, 1e-5, lambda torch, x: x.softmax(1))


def transpose(full: bool) -> Case:
    n = 8192 if full else 256
    x = normal(n, n)
    program = f"""
        !square = tensor<{n}x{n}xf32>
        func.func @main(%x: !square) -> !square {{
          %empty = tensor.empty() : !square
          %y = linalg.transpose ins(%x : !square) outs(%empty : !square) permutation = [1, 0]
          return %y : !square
        }}"""
    return Case(
        program,
        [x],
        x.shape,
        np.float32,
        answer=lambda rows: x.T[rows].astype(float),
        tolerance=0,
        peer=lambda torch, x: x.T.contiguous(),
    )


#: Each makes its case at full size, or small enough for the simulator.
CASES: dict[str, Callable[[bool], Case]] = {
    make.__name__: make for make in [saxpy, matmul, matmul_dynamic, mlp, softmax, transpose]
}
