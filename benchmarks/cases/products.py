"""Matrix products."""

from __future__ import annotations

import math

import numpy as np
from case import EXAMPLES, Array, Case, Result, benchmark, normal, wide


def product(program: str, n: int) -> Case:
    a, b = normal(n, n, dtype=np.float16), normal(n, n, dtype=np.float16)
    return Case(
        program,
        [a, b],
        [Result((n, n), np.float16, lambda rows: wide(a[rows]) @ wide(b))],
        tolerance=2e-3,
        peer=lambda torch, a, b: torch.mm(a, b),
        peer_name="cuBLAS",
        flops=2 * n**3,
    )


@benchmark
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


@benchmark
def matmul_dynamic(full: bool) -> Case:
    return product((EXAMPLES / "matmul.mlir").read_text(), 8192 if full else 256)


@benchmark
def mlp(full: bool) -> Case:
    batch = 1 << 17 if full else 256
    x, b1, b2 = (normal(*shape, dtype=np.float16) for shape in [(batch, 256), (512,), (128,)])
    w1, w2 = (normal(*shape, dtype=np.float16, scale=1 / 16) for shape in [(256, 512), (512, 128)])

    def answer(rows: Array) -> Array:
        hidden = wide(x[rows]) @ wide(w1) + b1
        hidden *= (1 + np.vectorize(math.erf)(hidden / math.sqrt(2))) / 2
        return np.asarray(hidden @ wide(w2) + b2)

    return Case(
        (EXAMPLES / "mlp.mlir").read_text(),
        [x, w1, b1, w2, b2],
        [Result((batch, 128), np.float16, answer)],
        tolerance=5e-3,
        peer=lambda torch, x, w1, b1, w2, b2: torch.addmm(
            b2, torch.nn.functional.gelu(torch.addmm(b1, x, w1)), w2
        ),
        flops=2 * batch * (w1.size + w2.size),
    )
