"""Matrix products, and distances between rows."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import Any

import torch

from .._generic import fold, generate, pointwise, reduce
from .._ir import DType
from .._layout import reshape
from .._scalars import Scalar, where, widened
from .._sizes import evaluate
from .._tensors import Spec, Tensor
from .table import lowers


def contract(
    x: Tensor,
    y: Tensor,
    axes: Collection[int],
    order: Sequence[int] | None = None,
    dtype: DType = None,
    tf32: bool = False,
) -> Tensor:
    """Sums `x * y` over `axes`, in the form that reaches the compiler's product kernels."""
    dtype = widened(dtype or x.dtype)
    flags = " {raddle.tf32}" * (tf32 and x.dtype is torch.float32)

    def step(left: Scalar, right: Scalar, total: Scalar) -> list[Scalar]:
        left, right = left.to(dtype), right.to(dtype)
        return [total + (left.apply("arith.mulf", right, flags=flags) if flags else left * right)]

    return fold(axes, [(dtype, 0)], step, x, y, order=order or range(x.rank))[0]


def matmul(
    x: Tensor, y: Tensor, dtype: DType = None, tf32: bool = False, order: Sequence[int] = ()
) -> Tensor:
    """Multiplies the last two axes. The others are equal, or broadcast in `y`."""
    m, n, k = range(x.rank - 2, x.rank + 1)
    loops = (*x.shape[:-1], y.shape[-1], x.shape[-1])
    left, right = x.along(loops, *range(m), m, k), y.along(loops, *range(m), k, n)
    return reshape(contract(left, right, [k], order and [*order, k], dtype, tf32), loops[:-1])


@lowers("mm", "bmm", "_int_mm")
def mm(importer: Any, out: Spec, x: Tensor, mat2: Tensor) -> Tensor:
    return matmul(x, mat2, out.dtype, importer.tf32.products)


def _accumulate(x: Tensor, product: Tensor, beta: Any, alpha: Any) -> Tensor:
    def scaled(item: Scalar, factor: Any) -> Scalar:
        item = item.to(product.dtype)
        return item if factor == 1 else item * evaluate(factor, product.dtype)

    if beta == 0:
        return pointwise(product.dtype, lambda p: scaled(p, alpha), product)
    return pointwise(product.dtype, lambda p, b: scaled(p, alpha) + scaled(b, beta), product, x)


@lowers("addmm")
def addmm(
    importer: Any, out: Spec, x: Tensor, mat1: Tensor, mat2: Tensor, beta: Any, alpha: Any
) -> Tensor:
    return _accumulate(x, mm(importer, out, mat1, mat2), beta, alpha)


@lowers("baddbmm")
def baddbmm(
    importer: Any, out: Spec, x: Tensor, batch1: Tensor, batch2: Tensor, beta: Any, alpha: Any
) -> Tensor:
    return _accumulate(x, mm(importer, out, batch1, batch2), beta, alpha)


@lowers("addbmm")
def addbmm(x: Tensor, batch1: Tensor, batch2: Tensor, beta: Any, alpha: Any) -> Tensor:
    count, rows, inner = batch1.shape
    loops = (rows, batch2.shape[2], count, inner)
    total = contract(batch1.along(loops, 2, 0, 3), batch2.along(loops, 2, 3, 1), [2, 3])
    return _accumulate(x, reshape(total, loops[:2]), beta, alpha)


@lowers("_cdist_forward")
def cdist(out: Spec, x1: Tensor, x2: Tensor, p: float) -> Tensor:
    loops, last = (*out.shape, x1.shape[-1]), len(out.shape)
    left = x1.along(loops, *range(last - x1.rank, last - 1), last)
    right = x2.along(loops, *range(last - x2.rank, last - 2), last - 1, last)
    return _norm(pointwise(widened(out.dtype), lambda a, b: a.wide() - b.wide(), left, right), p)


@lowers("_pdist_forward")
def pdist(out: Spec, x: Tensor, p: float) -> Tensor:
    def difference(at: list[Scalar]) -> Scalar:
        # Counted from the end, the rows of the triangle have 1, 2, 3, ... pairs.
        behind = evaluate(out.shape[0] - 1) - at[0]
        row = (((behind * 8 + 1).to(torch.float64).math("sqrt") - 1) * 0.5).to(behind.dtype)
        last = evaluate(x.shape[0] - 1)
        first, second = last - 1 - row, last - (behind - row * (row + 1) / 2)
        return x.read([first, at[1]]).wide() - x.read([second, at[1]]).wide()

    return _norm(generate((*out.shape, x.shape[1]), widened(out.dtype), difference), p)


def _norm(x: Tensor, p: float) -> Tensor:
    """The p-norm along the last axis."""
    axes = [x.rank - 1]
    if p == math.inf:
        return pointwise(x.dtype, lambda m: m.max(0), reduce("max", axes, x.dtype, abs, x))
    if p in (0, 1):
        return reduce("sum", axes, x.dtype, abs if p else lambda d: where(d.ne(0), d.like(1), 0), x)
    if p == 2:
        squares = reduce("sum", axes, x.dtype, lambda d: d * d, x)
        return pointwise(x.dtype, lambda s: s.math("sqrt"), squares)
    total = reduce("sum", axes, x.dtype, lambda d: abs(d).math("powf", p), x)
    return pointwise(x.dtype, lambda s: s.math("powf", 1 / p), total)
