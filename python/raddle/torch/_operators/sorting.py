"""Sorting, and searching in what is sorted. Every sort is stable."""

from __future__ import annotations

from typing import Any

import torch

from .._generic import convert, generate, generate_many, pointwise, reduce
from .._ir import INDEX, repeat
from .._layout import narrow, reshape, store
from .._scalars import Scalar, constant, where
from .._sizes import Size, evaluate, is_static, plain, product
from .._tensors import Tensor, Value, resized
from .indexing import gather
from .reductions import key_type, position_of, sort_key
from .searching import bisect, count_bits, search
from .table import lowers

#: Up to this length, comparing all pairs in two kernels beats a kernel for each round of merging.
_SHORT_ROW = 256


def _order_by_counting(keys: Tensor, count: Size) -> Tensor:
    """An element's rank is the number of those before it."""
    own, other = keys.rank - 1, keys.rank
    pairs = (*keys.shape, keys.shape[own])
    mine, theirs = keys.along(pairs, *range(other)), keys.along(pairs, *range(own), other)

    def precedes(at: list[Scalar], a: Scalar, b: Scalar) -> Scalar:
        return (b < a) | (b.eq(a) & (at[other] < at[own]))

    def if_ranked_here(at: list[Scalar], rank: Scalar) -> Scalar:
        return where(rank.to(INDEX).eq(at[own]), at[other], 0)

    options: dict[str, Any] = {"order": range(len(pairs)), "indexed": True}
    ranks = reduce("sum", [other], torch.int32, precedes, mine, theirs, **options)
    ranks = ranks.view(resized(pairs, own, count), [*range(own), other, None])
    places = reduce("sum", [other], torch.int32, if_ranked_here, ranks, **options)
    return places.view(resized(keys.shape, own, count), [*range(other), None])


def _order_by_merging(keys: Tensor) -> Tensor:
    """Runs double in each round. Each place of a merged run finds its element by bisection."""
    length = keys.shape[-1]

    def merge_runs(round_: Scalar, *carried: Value) -> list[Value]:
        old_keys, old_places = map(Tensor.of, carried)
        run, count = constant(1, INDEX) << round_, evaluate(length)

        def element(at: list[Scalar]) -> list[Scalar]:
            def read(tensor: Tensor, i: Scalar) -> Scalar:
                return tensor.read([*at[:-1], i.max(0).min(count - 1)])

            here = at[-1]
            begin = here & -(run + run)
            middle, end = (begin + run).min(count), (begin + run + run).min(count)

            # With the left run used up to `left`, the right one is used up to `right(left)`.
            def right(left: Scalar) -> Scalar:
                return middle + here - left

            left = bisect(
                begin.max(here - (end - middle)),
                here.min(middle),
                length,
                lambda i: read(old_keys, i) <= read(old_keys, right(i) - 1),
            )
            other = right(left)
            is_less = read(old_keys, left) <= read(old_keys, other)
            source = where((left < middle) & ((other >= end) | is_less), left, other)
            return [read(old_keys, source), read(old_places, source)]

        return list(map(store, generate_many(keys.shape, [keys.dtype, torch.int64], element)))

    places = generate(keys.shape, torch.int64, lambda at: at[-1])
    return Tensor.of(repeat(count_bits(length - 1), [store(keys), store(places)], merge_runs)[1])


def argsort(x: Tensor, dim: int, descending: bool = False, count: Size | None = None) -> Tensor:
    """Where the first `count` elements in sorted order are."""
    order = [axis for axis in range(x.rank) if axis != dim] + [dim]
    length = x.shape[dim]
    count = length if count is None else count
    keys = pointwise(
        key_type(x.dtype), lambda i: ~sort_key(i) if descending else sort_key(i), x.permute(order)
    )
    if is_static(length) and length <= _SHORT_ROW:
        places = convert(_order_by_counting(keys, count), torch.int64)
    else:
        places = narrow(_order_by_merging(keys), x.rank - 1, 0, count)
    return places.along(resized(x.shape, dim, count), *order)


def _sorted(x: Tensor, dim: int, descending: bool, count: Size | None = None) -> list[Tensor]:
    x = x if x.rank else x.expand([1])
    places = argsort(x, dim, descending, count)
    return [gather(x, dim, places), places]


@lowers("sort")
def sort(x: Tensor, dim: int, descending: bool) -> list[Tensor]:
    return _sorted(x, dim, descending)


@lowers("topk")
def topk(x: Tensor, k: Size, dim: int, largest: bool) -> list[Tensor]:
    return _sorted(x, dim, largest, k)


@lowers("kthvalue")
def kthvalue(x: Tensor, k: Size, dim: int) -> list[Tensor]:
    return [narrow(part, dim, k - 1, None) for part in _sorted(x, dim, False, k)]


@lowers("median")
def median(x: Tensor, dim: int | None = None) -> Any:
    """The lower of two middle elements, or the first NaN."""
    if dim is None or not x.rank:
        both = median(reshape(x, [product(x.shape)]), 0)
        return both if dim is not None else both[0]
    middle = narrow(argsort(x, dim), dim, plain((x.shape[dim] - 1) // 2), None)
    top = position_of("max", x, dim)
    place = pointwise(
        torch.int64, lambda m, t, v: where(v.ne(v), t, m), middle, top, gather(x, dim, top)
    )
    return [gather(x, dim, place), place]


@lowers("aten.bucketize.Tensor")
def bucketize(x: Tensor, boundaries: Tensor, right: bool) -> Tensor:
    return search(boundaries, x, right)


@lowers("aten.searchsorted.Tensor")
def searchsorted(
    sorted_sequence: Tensor, x: Tensor, right: bool, side: str | None, sorter: Tensor | None
) -> Tensor:
    rows = sorted_sequence
    return search(
        gather(rows, rows.rank - 1, sorter) if sorter else rows, x, right or side == "right"
    )
