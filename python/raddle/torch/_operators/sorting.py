"""Sorting, and searching in what is sorted. Every sort is stable."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from .._generic import convert, generate, generate_many, pointwise, reduce
from .._ir import INDEX, repeat
from .._layout import narrow, reshape, store
from .._scalars import Scalar, constant, where
from .._sizes import Size, define, evaluate, is_static, is_unknown, product
from .._tensors import Spec, Tensor, Value, resized
from .indexing import gather
from .reductions import key_type, scan, sort_key
from .table import lowers

#: Up to this length, comparing all pairs in two kernels beats a kernel for each round of merging.
_SHORT_ROW = 256


def _bits(count: Size) -> Scalar:
    """How many binary digits a count has."""
    if is_static(count):
        return constant(count.bit_length(), INDEX)
    return (64 - evaluate(count, torch.int64).math("ctlz")).to(INDEX)


def bisect(low: Scalar, high: Scalar, span: Size, is_before: Callable[[Scalar], Scalar]) -> Scalar:
    """The first place in [low, high) that is not before the one sought, or else `high`.

    The range is at most `span` long. Once it is empty, `is_before` is asked about its end.
    """

    def halve(_: Scalar, first: Scalar, end: Scalar) -> list[Scalar]:
        middle = (first + end) >> 1
        goes_up = (first < end) & is_before(middle)
        return [where(goes_up, middle + 1, first), where(goes_up, end, middle)]

    found: Scalar = repeat(_bits(span), [low, high], halve)[0]
    return found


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
    return Tensor.of(repeat(_bits(length - 1), [store(keys), store(places)], merge_runs)[1])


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


def search(rows: Tensor, x: Tensor, right: bool) -> Tensor:
    """For each element of `x`, how many in its row are less, or with `right` no greater."""
    dtype, length = torch.promote_types(rows.dtype, x.dtype), rows.shape[-1]

    def element(at: list[Scalar], item: Scalar) -> Scalar:
        def is_before(i: Scalar) -> Scalar:
            bound = rows.read([*at[: rows.rank - 1], i.min(evaluate(length - 1))]).to(dtype)
            return ~(bound > item.to(dtype) if right else bound >= item.to(dtype))

        start = constant(0, INDEX)
        return start if length == 0 else bisect(start, evaluate(length), length, is_before)

    return generate(x.shape, torch.int64, element, x)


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


@lowers("aten.repeat_interleave.Tensor")
def repeat_interleave(out: Spec, repeats: Tensor) -> Tensor:
    ends = scan("sum", convert(repeats, torch.int64), 0)
    if is_unknown(out.shape[0]):
        define(out.shape[0], ends.read([evaluate(ends.shape[0] - 1)]))
    return search(ends, generate(out.shape, torch.int64, lambda at: at[0]), right=True)


@lowers("nonzero")
def nonzero(out: Spec, x: Tensor) -> Tensor:
    """The i-th is where the running count first exceeds i."""
    flags = convert(convert(reshape(x, [product(x.shape)]), torch.bool), torch.int64)
    counts = scan("sum", flags, 0)
    if is_unknown(out.shape[0]):
        define(out.shape[0], counts.read([evaluate(counts.shape[0] - 1)]))
    places = search(counts, generate((out.shape[0], 1), torch.int64, lambda at: at[0]), right=True)

    def coordinate(at: list[Scalar], place: Scalar) -> Scalar:
        result = place
        for axis in reversed(range(x.rank)):
            size = evaluate(x.shape[axis], torch.int64)
            result, place = where(at[1].eq(axis), place % size, result), place / size
        return result

    return generate(out.shape, torch.int64, coordinate, places)
