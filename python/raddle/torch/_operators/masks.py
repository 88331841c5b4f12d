"""Results whose length depends on data. The host waits for that length."""

from __future__ import annotations

import torch

from .._generic import convert, generate, pointwise
from .._layout import concatenate, reshape
from .._scalars import Scalar, require
from .._sizes import Size, define, evaluate, is_unknown, product
from .._tensors import Spec, Tensor, empty
from .reductions import scan
from .searching import search
from .table import lowers


def _repeat_positions(counts: Tensor, total: Size) -> Tensor:
    """Each position, as many times as its count says. The i-th is where their sum exceeds i."""
    ends = scan("sum", convert(counts, torch.int64), 0)
    found = evaluate(0) if 0 in ends.shape else ends.read([evaluate(ends.shape[0] - 1)])
    if is_unknown(total):
        define(total, found)
    else:
        require(found.eq(evaluate(total, found.dtype)), "another number of elements is selected")
    return search(ends, generate([total], torch.int64, lambda at: at[0]), right=True)


def coordinates(mask: Tensor, count: Size) -> list[Tensor]:
    """For each axis, where along it the `count` set elements are."""
    flat = _repeat_positions(convert(reshape(mask, [product(mask.shape)]), torch.bool), count)

    def along(axis: int) -> Tensor:
        def body(place: Scalar) -> Scalar:
            inner, extent = product(mask.shape[axis + 1 :]), mask.shape[axis]
            return place / evaluate(inner, torch.int64) % evaluate(extent, torch.int64)

        return pointwise(torch.int64, body, flat)

    return list(map(along, range(mask.rank)))


@lowers("aten.repeat_interleave.Tensor")
def repeat_interleave(out: Spec, repeats: Tensor) -> Tensor:
    return _repeat_positions(repeats, out.shape[0])


@lowers("nonzero")
def nonzero(out: Spec, x: Tensor) -> Tensor:
    columns = [reshape(column, (out.shape[0], 1)) for column in coordinates(x, out.shape[0])]
    return concatenate(columns, 1, out.shape) if columns else Tensor.of(empty(*out))
