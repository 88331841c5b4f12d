"""Reductions, softmax and scans."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch

from .._generic import combine, convert, filled, fold, generate, neutral, pointwise, reduce
from .._ir import repeat
from .._layout import order_with, reshape, store
from .._scalars import Scalar, is_float, limits, where, widened, width
from .._sizes import evaluate, product
from .._tensors import Spec, Tensor, Value, empty
from .table import lowers

Dims = int | Sequence[int] | None


def axes_of(x: Tensor, dim: Dims) -> list[int]:
    dims = [dim] if isinstance(dim, int) else dim or range(x.rank)
    return [axis % x.rank for axis in dims if x.rank]


def _count(x: Tensor, axes: Sequence[int]) -> Any:
    return product(x.shape[axis] for axis in axes)


def _plain(kind: str, out: Spec, x: Tensor, dim: Dims = None, dims: Dims = None) -> Tensor:
    axes = axes_of(x, dims if dim is None else dim)
    return reduce(kind, axes, out.dtype, lambda item: item.to(out.dtype), x)


lowers("sum", "prims.sum")(functools.partial(_plain, "sum"))
lowers("prod", "prims.prod")(functools.partial(_plain, "prod"))
lowers("amax", "aten.max.default", "prims.amax")(functools.partial(_plain, "max"))
lowers("amin", "aten.min.default", "prims.amin")(functools.partial(_plain, "min"))


def _logical(kind: str, x: Tensor, dim: Dims = None) -> Tensor:
    return reduce(kind, [] if dim == [] else axes_of(x, dim), torch.bool, lambda item: item, x)


lowers("any")(functools.partial(_logical, "max"))
lowers("all")(functools.partial(_logical, "min"))


def _mean(x: Tensor, axes: Sequence[int], dtype: Any) -> Tensor:
    total = reduce("sum", axes, dtype, lambda item: item, x)
    return pointwise(total.dtype, lambda s: s / evaluate(_count(x, axes), s.dtype), total)


@lowers("mean")
def mean(out: Spec, x: Tensor, dim: Dims = None) -> Tensor:
    return _mean(x, axes_of(x, dim), out.dtype)


@lowers("var_mean")
def var_mean(
    x: Tensor, dim: Dims = None, correction: Any = None, unbiased: bool = True
) -> list[Tensor]:
    """In two passes, since the mean of squares loses its digits far from zero."""
    axes = axes_of(x, dim)
    center = _mean(x, axes, x.dtype)
    deviation = pointwise(center.dtype, lambda item, middle: item.wide() - middle, x, center)
    squares = reduce("sum", axes, center.dtype, lambda d: d * d, deviation)
    freedom = _count(x, axes) - (int(unbiased) if correction is None else correction)
    variance = pointwise(center.dtype, lambda s: s / evaluate(freedom, s.dtype).max(0), squares)
    return [variance, center]


@lowers("var", "prims.var")
def var(
    x: Tensor, dim: Dims = None, dims: Dims = None, correction: Any = None, unbiased: bool = True
) -> Tensor:
    return var_mean(x, dims if dim is None else dim, correction, unbiased)[0]


def sort_key(x: Scalar) -> Scalar:
    """An integer that orders as PyTorch does: NaN is greatest, and the two zeros are equal."""
    if not is_float(x.dtype):
        return x.to(torch.int8) if x.dtype is torch.bool else x
    x = x.wide()
    whole = torch.int64 if width(x.dtype) == 64 else torch.int32
    size = abs(x).bitcast(whole)
    return where(x.ne(x), limits(whole)[1], where(x < 0, -size, size))


def key_type(dtype: Any) -> Any:
    if is_float(dtype):
        return torch.int64 if width(dtype) == 64 else torch.int32
    return torch.int8 if dtype is torch.bool else dtype


def position_of(kind: str, x: Tensor, dim: int | None = None) -> Tensor:
    """Where the first extreme element is. A NaN is the extreme of either kind."""
    if dim is None or not x.rank:
        x, dim = reshape(x, [product(x.shape)]), 0
    keys, is_negated = key_type(x.dtype), kind == "min" and is_float(x.dtype)

    def step(at: list[Scalar], item: Scalar, best: Scalar, place: Scalar) -> list[Scalar]:
        key = sort_key(-item if is_negated else item)
        wins = key > best if kind == "max" or is_negated else key < best
        return [where(wins, key, best), where(wins, at[dim].to(torch.int64), place)]

    initial = [(keys, neutral("max" if is_negated else kind, keys)), (torch.int64, 0)]
    return fold([dim], initial, step, x, indexed=True)[1]


def _extreme_and_position(kind: str, x: Tensor, dim: int) -> list[Tensor]:
    extreme = reduce(kind, axes_of(x, dim), x.dtype, lambda item: item, x)
    return [extreme, position_of(kind, x, dim)]


lowers("argmax")(functools.partial(position_of, "max"))
lowers("argmin")(functools.partial(position_of, "min"))
lowers("aten.max.dim")(functools.partial(_extreme_and_position, "max"))
lowers("aten.min.dim")(functools.partial(_extreme_and_position, "min"))


def softmax_parts(x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
    """The maximum, `exp(x - maximum)`, and the sum of that."""
    peak = reduce("max", axes, x.dtype, lambda item: item, x)
    powers = pointwise(peak.dtype, lambda item, top: (item.wide() - top).math("exp"), x, peak)
    return peak, powers, reduce("sum", axes, peak.dtype, lambda item: item, powers)


def safe_softmax(x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
    """Gives zeros for a row of -inf. Also returns each row's maximum and sum."""
    peak, powers, total = softmax_parts(x, axes)
    shares = pointwise(peak.dtype, Scalar.__truediv__, powers, total)
    lowest = limits(peak.dtype)[0]
    safe = pointwise(peak.dtype, lambda p, top: where(top.eq(lowest), 0, p), shares, peak)
    return safe, peak, total


@lowers("_softmax")
def softmax(x: Tensor, dim: int) -> Tensor:
    _, powers, total = softmax_parts(x, axes_of(x, dim))
    return pointwise(total.dtype, Scalar.__truediv__, powers, total)


@lowers("_safe_softmax")
def safe_softmax_(out: Spec, x: Tensor, dim: int) -> Tensor:
    return safe_softmax(convert(x, out.dtype), axes_of(x, dim))[0]


def scan(kind: str, x: Tensor, dim: int) -> Tensor:
    """The running sum, prod, max or min, as a loop over slices."""
    if not x.rank or x.shape[dim] == 1:
        return x
    order = order_with(x, [dim])
    source, axis, dtype = store(x, order), order.index(dim), widened(x.dtype)

    def step(i: Scalar, running: Value, results: Value) -> list[Value]:
        terms = Tensor.of(running), Tensor.of(source.slice(axis, i, None))
        total = pointwise(dtype, lambda a, b: combine(kind, a, b.wide()), *terms)
        return [store(total), results.updated(axis, i, store(convert(total, x.dtype)))]

    start = filled(source.shape[:axis] + source.shape[axis + 1 :], dtype, neutral(kind, dtype))
    _, results = repeat(evaluate(x.shape[dim]), [start, empty(source.shape, x.dtype)], step)
    return Tensor.of(results, order, x.rank)


def _cumulative(kind: str, out: Spec, x: Tensor, dim: int) -> Tensor:
    return scan(kind, convert(x, out.dtype), dim)


def _running_extreme(kind: str, x: Tensor, dim: int) -> list[Tensor]:
    """Its position is the last one at which the running extreme is the element."""
    extremes = scan(kind, x, dim)

    def if_reached(at: list[Scalar], item: Scalar, extreme: Scalar) -> Scalar:
        return where(item.eq(extreme) | item.ne(item), at[dim] if at else evaluate(0), 0)

    return [extremes, scan("max", generate(x.shape, torch.int64, if_reached, x, extremes), dim)]


lowers("cummax")(functools.partial(_running_extreme, "max"))
lowers("cummin")(functools.partial(_running_extreme, "min"))
lowers("cumsum")(functools.partial(_cumulative, "sum"))
lowers("cumprod")(functools.partial(_cumulative, "prod"))
