"""Matrix products: squares, and those of a language model with 7 billion parameters."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from case import CASES, EXAMPLES, Array, Case, Result, benchmark, normal, note_repeats, wide

#: More rows than this make arithmetic the limit, and not memory.
FEW_ROWS = 16


@dataclass(frozen=True)
class Product:
    """f16 operands and result, with sums in f32."""

    m: int
    n: int
    k: int
    #: Whether the right operand is n x k, as the weights of PyTorch's linear layers are.
    linear: bool = False

    def shrink(self) -> Product:
        if self.m <= FEW_ROWS:
            return replace(self, n=2048, k=2048)
        return replace(self, m=min(self.m, 256), n=256, k=256)

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        right = (self.n, self.k) if self.linear else (self.k, self.n)
        return [(self.m, self.k), right, (self.m, self.n)]

    @property
    def program(self) -> str:
        a, b, c = (f"tensor<{rows}x{columns}xf16>" for rows, columns in self.shapes)
        sums = c.replace("f16", "f32")
        axes = ["m, k", "n, k" if self.linear else "k, n", "m, n"]
        maps = ", ".join(f"affine_map<(m, n, k) -> ({own})>" for own in axes)
        return f"""
        func.func @main(%a: {a}, %b: {b}) -> {c} {{
          %zeros = arith.constant dense<0.0> : {sums}
          %sums = linalg.matmul indexing_maps = [{maps}]
              ins(%a, %b : {a}, {b}) outs(%zeros : {sums}) -> {sums}
          %rounded = arith.truncf %sums : {sums} to {c}
          return %rounded : {c}
        }}"""

    def make(self) -> Case:
        a, b = (normal(*shape, dtype=np.float16) for shape in self.shapes[:2])
        right = b.T if self.linear else b
        return Case(
            self.program,
            [a, b],
            [Result((self.m, self.n), np.float16, lambda rows: wide(a[rows]) @ wide(right))],
            tolerance=2e-3,
            peer=lambda torch, a, b: torch.mm(a, b.T if self.linear else b),
            peer_name="cuBLAS",
            flops=2 * self.m * self.n * self.k if self.m > FEW_ROWS else 0,
        )


#: A layer's products, each n by k, and the one after the last layer.
LLAMA_7B = {
    "qkv": (12288, 4096),
    "out": (4096, 4096),
    "up": (22016, 4096),
    "down": (4096, 11008),
    "head": (32000, 4096),
}

PRODUCTS = {f"matmul_{n}": Product(n, n, n) for n in (1024, 2048, 4096)}
PRODUCTS["matmul"] = Product(8192, 8192, 8192)
PRODUCTS |= {
    f"llama_{name}_{tokens}": Product(tokens, n, k, linear=True)
    for tokens in (1, 16, 4096)
    for name, (n, k) in LLAMA_7B.items()
}


def at_either_size(product: Product) -> Callable[[bool], Case]:
    return lambda full: (product if full else product.shrink()).make()


CASES.update({name: at_either_size(product) for name, product in PRODUCTS.items()})
note_repeats({name: product.shrink() for name, product in PRODUCTS.items()})


@benchmark
def matmul_dynamic(full: bool) -> Case:
    return replace(CASES["matmul"](full), program=(EXAMPLES / "matmul.mlir").read_text())


@benchmark
def llama_int8_16(full: bool) -> Case:
    """Weights of one byte, with a scale for each column."""
    m, (n, k) = 16, LLAMA_7B["up"] if full else (256, 2048)
    x, scales = normal(m, k, dtype=np.float16), normal(n, dtype=np.float16, scale=1 / 128)
    levels = np.random.default_rng().integers(-128, 128, (n, k), np.int8)
    a, q, s, c = f"tensor<{m}x{k}xf16>", f"tensor<{n}x{k}xi8>", f"tensor<{n}xf16>", f"{m}x{n}"
    program = f"""
        #c = affine_map<(m, n) -> (m, n)>
        func.func @main(%x: {a}, %q: {q}, %s: {s}) -> tensor<{c}xf16> {{
          %zeros = arith.constant dense<0.0> : tensor<{c}xf32>
          %sums = linalg.matmul indexing_maps = [affine_map<(m, n, k) -> (m, k)>,
              affine_map<(m, n, k) -> (n, k)>, affine_map<(m, n, k) -> (m, n)>]
              ins(%x, %q : {a}, {q}) outs(%zeros : tensor<{c}xf32>) -> tensor<{c}xf32>
          %empty = tensor.empty() : tensor<{c}xf16>
          %y = linalg.generic {{indexing_maps = [#c, affine_map<(m, n) -> (n)>, #c],
                               iterator_types = ["parallel", "parallel"]}}
              ins(%sums, %s : tensor<{c}xf32>, {s}) outs(%empty : tensor<{c}xf16>) {{
          ^bb0(%sum: f32, %scale: f16, %unused: f16):
            %wide = arith.extf %scale : f16 to f32
            %scaled = arith.mulf %sum, %wide : f32
            %rounded = arith.truncf %scaled : f32 to f16
            linalg.yield %rounded : f16
          }} -> tensor<{c}xf16>
          return %y : tensor<{c}xf16>
        }}"""
    return Case(
        program,
        [x, levels, scales],
        [Result((m, n), np.float16, lambda rows: wide(x[rows]) @ wide(levels).T * scales)],
        tolerance=2e-3,
        peer=lambda torch, x, levels, scales: torch.mm(x, levels.to(x.dtype).T) * scales,
    )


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
