"""Maximum and average pooling, and their gradients, which gather and so need no atomics."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from .._generic import generate, reduce
from .._ir import INDEX
from .._layout import reshape
from .._scalars import Scalar, constant, is_float, limits, where, widened
from .._sizes import Shape, Size, evaluate, is_static, product
from .._tensors import Spec, Tensor, resized
from .table import F, lowers
from .windows import Window


def _lowers_each_rank(*patterns: str) -> Callable[[F], F]:
    def register(function: F) -> F:
        for rank in (2, 3):
            lowers(*(name.format(rank) for name in patterns))(functools.partial(function, rank))
        return function

    return register


def _over_offsets(
    kind: str, dtype: Any, term: Callable[..., Scalar], like: Tensor, *views: Tensor, **options: Any
) -> Tensor:
    """Reduces views of windows, and stores the result in the order that `like` has."""
    offsets = range(like.rank, views[0].rank)
    total = reduce(kind, offsets, dtype, term, *views, order=[*like.order, *offsets], **options)
    return reshape(total, total.shape[: like.rank])


def _flatten(at: Sequence[Scalar], extents: Shape) -> Scalar:
    flat = constant(0, INDEX)
    for i, extent in zip(at, extents, strict=True):
        flat = flat * evaluate(extent) + i
    return flat


@_lowers_each_rank("max_pool{}d_with_indices")
def max_pool(
    rank: int,
    out: list[Spec],
    x: Tensor,
    kernel_size: list[Size],
    stride: list[Size],
    padding: list[Size],
    dilation: list[Size],
) -> list[Tensor]:
    window = Window.of(rank, kernel_size, stride or kernel_size, padding, dilation)
    views = window.slide(x, out[0].shape[-rank:], limits(x.dtype)[0])
    peak = _over_offsets("max", x.dtype, lambda item: item, x, views)
    extents = x.shape[-rank:]

    def candidate(at: list[Scalar], item: Scalar, top: Scalar) -> Scalar:
        """The first maximum wins, or the last NaN, whose position is negated for that."""
        place = [
            at[x.rank - rank + i] * window.stride[i]
            + at[x.rank + i] * window.dilation[i]
            - evaluate(window.padding[i])
            for i in range(rank)
        ]
        is_peak = item.wide().eq(top)
        for i, extent in zip(place, extents, strict=True):
            is_peak &= i.is_below(evaluate(extent))
        flat = _flatten(place, extents)
        chosen = where(is_peak, flat, evaluate(product(extents)))
        return where(item.ne(item), -flat, chosen) if is_float(x.dtype) else chosen

    spread = peak.along(views.shape, *range(x.rank))
    first = _over_offsets("min", torch.int64, candidate, x, views, spread, indexed=True)
    return [peak, generate(first.shape, torch.int64, abs, first, indexed=False)]


@_lowers_each_rank("max_pool{}d_with_indices_backward")
def max_pool_backward(
    rank: int,
    grad_output: Tensor,
    x: Tensor,
    kernel_size: list[Size],
    stride: list[Size],
    padding: list[Size],
    dilation: list[Size],
    indices: Tensor,
) -> Tensor:
    window = Window.of(rank, kernel_size, stride or kernel_size, padding, dilation)
    extents = x.shape[-rank:]

    def share(at: list[Scalar], gradient: Scalar, winner: Scalar) -> Scalar:
        here = _flatten(at[x.rank - rank : x.rank], extents)
        return where(winner.to(INDEX).eq(here), gradient, 0)

    views = window.slide_back(grad_output, extents, 0), window.slide_back(indices, extents, -1)
    return _over_offsets("sum", x.dtype, share, grad_output, *views, indexed=True)


def _averaged(
    sums: Tensor, window: Window, extents: Shape, counts_padding: bool, divisor: int | None
) -> Tensor:
    """Divides by the number of elements in each window."""

    def element(at: list[Scalar], total: Scalar) -> Scalar:
        count = constant(divisor or 1, INDEX)
        for i, extent in enumerate(() if divisor else extents):
            margin = window.padding[i]
            start = at[i - len(extents)] * window.stride[i] - evaluate(margin)
            end = (start + evaluate(window.size[i])).min(evaluate(extent + margin * counts_padding))
            count *= end - (start if counts_padding else start.max(0))
        total = total.wide()
        return total / count.to(total.dtype)

    return generate(sums.shape, widened(sums.dtype), element, sums)


@_lowers_each_rank("avg_pool{}d")
def avg_pool(
    rank: int,
    out: Spec,
    x: Tensor,
    kernel_size: Sequence[Size],
    stride: Sequence[Size],
    padding: Sequence[Size],
    count_include_pad: bool,
    divisor_override: int | None,
) -> Tensor:
    window = Window.of(rank, kernel_size, stride or kernel_size, padding, [1])
    sums = _over_offsets(
        "sum", x.dtype, lambda item: item, x, window.slide(x, out.shape[-rank:], 0)
    )
    return _averaged(sums, window, x.shape[-rank:], count_include_pad, divisor_override)


@_lowers_each_rank("avg_pool{}d_backward")
def avg_pool_backward(
    rank: int,
    grad_output: Tensor,
    x: Tensor,
    kernel_size: list[Size],
    stride: list[Size],
    padding: list[Size],
    count_include_pad: bool,
    divisor_override: int | None,
) -> Tensor:
    window = Window.of(rank, kernel_size, stride or kernel_size, padding, [1])
    extents = x.shape[-rank:]
    shares = _averaged(grad_output, window, extents, count_include_pad, divisor_override)
    views = window.slide_back(shares, extents, 0)
    return _over_offsets("sum", x.dtype, lambda item: item, grad_output, views)


def _rebin(x: Tensor, axis: int, extent: Size, bins: Size, is_backward: bool) -> Tensor:
    """Averages `extent` elements into `bins` that may overlap, or spreads gradients back."""
    count, own = extent if is_backward else bins, x.rank
    views = x.view((*resized(x.shape, axis, count), x.shape[axis]), resized(range(own), axis, own))

    def term(at: list[Scalar], item: Scalar) -> Scalar:
        bin_, i = (at[own], at[axis]) if is_backward else (at[axis], at[own])
        n, k = evaluate(extent), evaluate(bins)
        start, item = bin_ * n / k, item.wide()
        length = (bin_ * n + n + k - 1) / k - start
        return where((i - start).is_below(length), item / length.to(item.dtype), 0)

    return _over_offsets("sum", x.dtype, term, x, views, indexed=True)


@_lowers_each_rank("_adaptive_avg_pool{}d")
def adaptive_avg_pool(rank: int, out: Spec, x: Tensor) -> Tensor:
    pairs = list(zip(x.shape[-rank:], out.shape[-rank:], strict=True))
    if all(is_static(n, bins) and n % bins == 0 for n, bins in pairs):
        size = [n // bins for n, bins in pairs]
        return avg_pool(rank, out, x, size, size, [0], True, product(size))
    for axis, (n, bins) in enumerate(pairs, x.rank - rank):
        x = _rebin(x, axis, n, bins, is_backward=False)
    return x


@_lowers_each_rank("_adaptive_avg_pool{}d_backward")
def adaptive_avg_pool_backward(rank: int, grad_output: Tensor, x: Tensor) -> Tensor:
    for axis in range(x.rank - rank, x.rank):
        grad_output = _rebin(grad_output, axis, x.shape[axis], grad_output.shape[axis], True)
    return grad_output
