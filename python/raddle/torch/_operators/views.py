"""Operators that only move elements."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch.utils._sympy.functions import FloorDiv

from .._generic import convert, generate
from .._graphs import base_of, dense_order
from .._ir import INDEX, Unsupported
from .._layout import concatenate, narrow, pad, reshape, store, update
from .._scalars import Scalar, where
from .._sizes import Size, define, evaluate, is_static, is_unknown, plain, product, shape_of
from .._tensors import Linear, Spec, Tensor, resized
from .scatter import scatter
from .table import lowers


@lowers(
    *(
        "view",
        "_unsafe_view",
        "reshape",
        "squeeze",
        "unsqueeze",
        "alias",
        "detach",
        "detach_copy",
        "clone",
    ),
    *("lift_fresh", "lift_fresh_copy", "prims.view_of", "prims.squeeze", "prims.clone"),
    *("prims.collapse_view", "prims.split_dim", "prims.reshape"),
)
def same_elements(x: Tensor) -> Tensor:
    return x


@lowers("permute")
def permute(x: Tensor, dims: list[int]) -> Tensor:
    return x.permute([dim % x.rank for dim in dims])


@lowers("t", "aten.transpose.int")
def transpose(x: Tensor, dim0: int = 0, dim1: int = -1) -> Tensor:
    order = list(range(x.rank))
    if order:
        order[dim0], order[dim1] = order[dim1], order[dim0]
    return x.permute(order)


@lowers("expand")
def expand(out: Spec, x: Tensor) -> Tensor:
    return x.expand(out.shape)


@lowers("prims.broadcast_in_dim")
def broadcast_in_dim(out: Spec, x: Tensor, broadcast_dimensions: list[int]) -> Tensor:
    return x.along(out.shape, *broadcast_dimensions)


def _from_start(position: Any, extent: Size) -> Any:
    """Counts a negative position from the end."""
    if is_static(position) or position.is_nonnegative or position.is_negative:
        return plain(position + extent) if position < 0 else position
    given = evaluate(position)
    return where(given < 0, given + evaluate(extent), given)


def _slice_start(start: Any, extent: Size) -> Any:
    """Clamps at 0. A start beyond the end gives an empty slice, which may begin anywhere."""
    start = _from_start(start or 0, extent)
    if is_static(start):
        return max(start, 0)
    return start if getattr(start, "is_nonnegative", False) else evaluate(start).max(0)


def _define_offset(node: torch.fx.Node, dim: int, start: Any) -> None:
    """A view that begins where data says has a symbol for its offset, and assertions about that."""
    offset, whole = plain(node.meta["val"].storage_offset()), node.args[0].meta["val"]
    if is_unknown(offset):
        skipped = evaluate(start).min(evaluate(whole.shape[dim])) * evaluate(whole.stride(dim))
        define(offset, evaluate(whole.storage_offset()) + skipped)


@lowers("slice")
def slice_(
    node: torch.fx.Node, out: Spec, x: Tensor, dim: int, start: Any, end: Any, step: Size
) -> Tensor:
    extent, length = x.shape[dim], out.shape[dim]
    start = _slice_start(start, extent)
    _define_offset(node, dim, start)
    if is_unknown(length):
        end = evaluate(extent if end is None else _from_start(end, extent)).min(evaluate(extent))
        define(length, ((end - evaluate(start)).max(0) + evaluate(step - 1)) / evaluate(step))
    return narrow(x, dim, start, length, step)


@lowers("select")
def select(node: torch.fx.Node, x: Tensor, dim: int, index: Any) -> Tensor:
    index = _from_start(index, x.shape[dim])
    _define_offset(node, dim, index)
    return narrow(x, dim, index, None)


@lowers("split", "split_with_sizes", "unsafe_split", "unsafe_split_with_sizes")
def split(out: list[Spec], x: Tensor, dim: int) -> list[Tensor]:
    lengths = [part.shape[dim] for part in out]
    starts = itertools.accumulate(lengths, initial=0)
    return [narrow(x, dim, plain(s), n) for s, n in zip(starts, lengths, strict=False)]


@lowers("unbind")
def unbind(out: list[Spec], x: Tensor, dim: int) -> list[Tensor]:
    return [narrow(x, dim, i, None) for i in range(len(out))]


@lowers("slice_scatter")
def slice_scatter(x: Tensor, src: Tensor, dim: int, start: Any, step: Size) -> Tensor:
    return update(x, dim, _slice_start(start, x.shape[dim]), convert(src, x.dtype), step)


@lowers("select_scatter")
def select_scatter(x: Tensor, src: Tensor, dim: int, index: Any) -> Tensor:
    return update(x, dim, _from_start(index, x.shape[dim]), convert(src, x.dtype))


def _diagonal_axes(rank: int, offset: int, dim1: int, dim2: int) -> list[Linear]:
    """Each axis of a tensor, in terms of the axes of its diagonal."""
    starts = {dim1 % rank: max(-offset, 0), dim2 % rank: max(offset, 0)}
    others = itertools.count()
    return [
        Linear(((rank - 2 if axis in starts else next(others), 1),), starts.get(axis, 0))
        for axis in range(rank)
    ]


@lowers("diagonal")
def diagonal(out: Spec, x: Tensor, offset: int, dim1: int, dim2: int) -> Tensor:
    return x.view(out.shape, _diagonal_axes(x.rank, offset, dim1, dim2))


@lowers("diagonal_scatter")
def diagonal_scatter(x: Tensor, src: Tensor, offset: int, dim1: int, dim2: int) -> Tensor:
    entries = _diagonal_axes(x.rank, offset, dim1, dim2)
    return scatter(x, src, lambda at: [at[e.terms[0][0]] + e.offset for e in entries], [])


@lowers("unfold")
def unfold(out: Spec, x: Tensor, dimension: int, step: int) -> Tensor:
    if not x.rank:
        return x.expand(out.shape)
    axis = dimension % x.rank
    return x.view(out.shape, resized(range(x.rank), axis, Linear(((axis, step), (x.rank, 1)))))


def _memory_of(x: Tensor, fake: torch.Tensor) -> Tensor:
    """The elements of `x` as they would lie in PyTorch's memory."""
    order = dense_order(fake)
    if order is None:
        raise Unsupported("a strided view of a tensor with gaps")
    return reshape(x.permute(order), [product(x.shape)])


def _strided_start(fake: torch.Tensor, shape: Sequence[Size], stride: Any, offset: Any) -> Size:
    start = plain(offset - plain(fake.storage_offset()))
    last = plain(start + sum((n - 1) * step for n, step in zip(shape, stride, strict=True)))
    count = plain(fake.numel())
    if is_static(start, last, count) and not 0 <= start <= last < count:
        raise Unsupported("a strided view that reaches outside its tensor")
    return start


def _address(at: Sequence[Scalar], stride: Sequence[Size], start: Size) -> Scalar:
    steps = (i * evaluate(step) for i, step in zip(at, stride, strict=True))
    return sum(steps, evaluate(start, INDEX))


def strided(memory: Tensor, shape: Sequence[Size], stride: Sequence[Size], start: Size) -> Tensor:
    if is_static(start, *stride):
        return memory.view(shape, [Linear(tuple(enumerate(stride)), start)])
    return generate(shape, memory.dtype, lambda at: memory.read([_address(at, stride, start)]))


@lowers("as_strided", "prims.as_strided")
def as_strided(importer: Any, node: torch.fx.Node, out: Spec) -> Tensor:
    base, own = base_of(node), node.meta["val"]
    fake, stride = base.meta["val"], shape_of(own.stride())
    if fake.dtype != own.dtype:
        raise Unsupported("a strided view as another type")
    start = _strided_start(fake, out.shape, stride, plain(own.storage_offset()))
    return strided(_memory_of(importer.value(base), fake), out.shape, stride, start)


@lowers("as_strided_scatter")
def as_strided_scatter(
    node: torch.fx.Node, x: Tensor, src: Tensor, stride: list[Size], storage_offset: Any
) -> Tensor:
    fake = node.args[0].meta["val"]
    memory, order = _memory_of(x, fake), dense_order(fake) or []
    offset = plain(fake.storage_offset()) if storage_offset is None else storage_offset
    start = _strided_start(fake, src.shape, stride, offset)
    memory = scatter(memory, src, lambda at: [_address(at, stride, start)], range(src.rank))
    return Tensor.of(store(reshape(memory, [x.shape[axis] for axis in order])), order)


@lowers("flip", "prims.rev")
def flip(x: Tensor, dims: list[int]) -> Tensor:
    axes = {dim % x.rank for dim in dims if x.rank}
    if is_static(*(x.shape[axis] for axis in axes)):
        backwards = {axis: Linear(((axis, -1),), x.shape[axis] - 1) for axis in axes}
        return x.view(x.shape, [backwards.get(axis, axis) for axis in range(x.rank)])

    def element(at: list[Scalar]) -> Scalar:
        return x.read([evaluate(x.shape[a] - 1) - i if a in axes else i for a, i in enumerate(at)])

    return generate(x.shape, x.dtype, element, order=x.order)


@lowers("repeat")
def repeat(out: Spec, x: Tensor) -> Tensor:
    x = x.expand((1,) * (len(out.shape) - x.rank) + x.shape)
    pairs = [(plain(FloorDiv(whole, n)), n) for whole, n in zip(out.shape, x.shape, strict=True)]
    return x.along([size for pair in pairs for size in pair], *range(1, 2 * x.rank, 2))


@lowers("cat", "prims.cat")
def cat(out: Spec, tensors: list[Tensor], dim: int) -> Tensor:
    parts = [convert(part, out.dtype) for part in tensors if 0 not in part.shape]
    return concatenate(parts, dim % len(out.shape), out.shape)


@lowers("constant_pad_nd")
def constant_pad(out: Spec, *operands: Any) -> Tensor:
    x, margins, value = operands
    pairs = zip(margins[::2], margins[1::2], strict=True)
    return pad(x, {x.rank - 1 - i: pair for i, pair in enumerate(pairs)}, value)
