"""Reshapes, slices and pads, which act on a tensor's stored value in the order that it has."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from torch.utils._sympy.functions import Max

from ._generic import full, pointwise
from ._ir import INDEX, block, current, emit, listed, typed
from ._scalars import Scalar
from ._sizes import Shape, Size, evaluate, is_static, operand, plain, product
from ._tensors import Linear, Tensor, Value, empty, resized

Group = tuple[list[int], list[int]]


def _pair_axes(old: Shape, new: Shape) -> list[Group]:
    """Cuts two shapes of one size into the shortest runs of axes with equal products."""
    ends = {product(new[: j + 1]): j + 1 for j in range(len(new)) if new[j] != 1}
    cuts = [(0, 0)]
    cuts += [
        (i + 1, j) for i, n in enumerate(old) if n != 1 and (j := ends.get(product(old[: i + 1])))
    ]
    if len(cuts) > 1 and 1 in (product(old[cuts[-1][0] :]), product(new[cuts[-1][1] :])):
        cuts.pop()
    cuts.append((len(old), len(new)))
    return [
        (list(range(i, k)), list(range(j, m)))
        for (i, j), (k, m) in zip(cuts, cuts[1:], strict=False)
    ]


def reshape_value(value: Value, shape: Shape) -> Value:
    if shape == value.shape:
        return value
    if 0 in shape or 0 in value.shape:
        return empty(shape, value.dtype)
    groups = _pair_axes(value.shape, shape) if shape and value.shape else []
    if len(groups) != len(value.shape):
        merged = [product(value.shape[axis] for axis in old) for old, _ in groups]
        runs = [old for old, _ in groups]
        value = value.derive(merged, f"tensor.collapse_shape {value} {runs}", "into")
    value = value.cast(product(shape[axis] for axis in new) for _, new in groups)
    if len(groups) != len(shape):
        runs, extents = [new for _, new in groups], listed(map(operand, shape))
        op = f"tensor.expand_shape {value} {runs} output_shape [{extents}]"
        value = value.derive(shape, op, "into")
    return value.cast(shape)


def store(x: Tensor, order: Sequence[int] | None = None) -> Value:
    """The dense value whose axes are `order`, which may leave out those of extent 1."""
    order = range(x.rank) if order is None else order
    shape = tuple(x.shape[axis] for axis in order)
    if 0 in shape:
        return empty(shape, x.dtype)
    if not x.is_whole or x.axes != [axis for axis in order if x.shape[axis] != 1]:
        x = pointwise(x.dtype, lambda item: item, x, order=order)
    return reshape_value(x.value, shape)


def order_with(x: Tensor, axes: Collection[int]) -> list[int]:
    """An order that holds `axes`, and in which `x` is cheapest to store."""
    has_all = len(x.value.shape) == x.rank
    return [axis for axis in x.order if has_all or axis in axes or x.shape[axis] != 1]


def reshape(x: Tensor, shape: Sequence[Size]) -> Tensor:
    shape = tuple(shape)
    if shape == x.shape:
        return x
    if 0 in shape:
        return Tensor.of(empty(shape, x.dtype))
    old, new = ([axis for axis, n in enumerate(s) if n != 1] for s in (x.shape, shape))
    before, after = tuple(x.shape[a] for a in old), tuple(shape[a] for a in new)
    if before == after:
        return x.view(shape, [dict(zip(old, new, strict=True)).get(a) for a in range(x.rank)])

    groups = [([old[i] for i in a], [new[j] for j in b]) for a, b in _pair_axes(before, after)]
    # Runs that are broadcast stay so, and the rest keep their places, if each lies in one piece.
    stored = [group for group in groups if not set(group[0]).isdisjoint(x.axes)]
    if all(group[0][0] in x.axes for group in stored):
        stored.sort(key=lambda group: x.axes.index(group[0][0]))
    source, order = ([axis for group in stored for axis in group[side]] for side in (0, 1))
    varying = [size if axis in source else 1 for axis, size in enumerate(x.shape)]
    value = store(x.view(varying, range(x.rank)), source)
    value = reshape_value(value, tuple(shape[axis] for axis in order))
    return Tensor.of(value, order, len(shape)).expand(shape)


def split_axis(x: Tensor, axis: int, *sizes: Size) -> Tensor:
    return reshape(x, (*x.shape[:axis], *sizes, *x.shape[axis + 1 :]))


def narrow(x: Tensor, axis: int, start: Any, length: Size | None, step: Size = 1) -> Tensor:
    """Takes `length` elements along `axis`. None takes one, and leaves an extent of 1."""
    shape = resized(x.shape, axis, 1 if length is None else length)
    if shape == x.shape and start == 0:
        return x
    if 0 in shape:
        return Tensor.of(empty(shape, x.dtype))
    if axis not in x.axes:
        return x.view(shape, range(x.rank))
    if not x.is_whole and is_static(start, step):
        return x.view(shape, resized(range(x.rank), axis, Linear(((axis, step),), start)))
    order = [a for a in order_with(x, [axis]) if a in x.axes or x.shape[a] == 1]
    varying = [size if a in order else 1 for a, size in enumerate(x.shape)]
    part = store(x.view(varying, range(x.rank)), order).slice(
        order.index(axis), start, length, step
    )
    kept = [a for a in order if a != axis or length is not None]
    return Tensor.of(part, kept, x.rank).expand(shape)


def update(x: Tensor, axis: int, start: Any, part: Tensor, step: Size = 1) -> Tensor:
    """Replaces what `narrow` would take. A `part` of lower rank is one element long."""
    if 0 in part.shape:
        return x
    if not x.axes and step == 1 and is_static(start):
        # Into a constant, as for a slice's gradient. A concatenation fuses, an insertion does not.
        part = part if part.rank == x.rank else reshape(part, resized(x.shape, axis, 1))
        sides = (
            resized(x.shape, axis, n)
            for n in (start, plain(x.shape[axis] - start - part.shape[axis]))
        )
        before, after = (x.view(shape, range(x.rank)) for shape in sides)
        return concatenate([p for p in (before, part, after) if 0 not in p.shape], axis, x.shape)
    order = inner = order_with(x, [axis])
    if part.rank < x.rank:
        part, inner = reshape(part, resized(x.shape, axis, 1)), [a for a in order if a != axis]
    whole = store(x, order).updated(order.index(axis), start, store(part, inner), step)
    return Tensor.of(whole, order, x.rank)


def pad(x: Tensor, margins: Mapping[int, tuple[Size, Size]], number: Any) -> Tensor:
    """Adds elements before and after some axes. A negative margin removes them."""
    shape = [plain(n + sum(margins.get(axis, ()))) for axis, n in enumerate(x.shape)]
    added = {}
    for axis, pair in margins.items():
        cut = [max(-m, 0) if is_static(m) else plain(Max(-m, 0)) for m in pair]
        left = plain(x.shape[axis] - sum(cut))
        if is_static(left) and left <= 0:
            return full(shape, x.dtype, number)
        x = narrow(x, axis, cut[0], left)
        if any(more := [plain(m + c) for m, c in zip(pair, cut, strict=True)]):
            added[axis] = more
    if not added:
        return x
    order = order_with(x, added)
    low, high = (listed(operand(added.get(a, (0, 0))[side]) for a in order) for side in (0, 1))
    indices = [Scalar(current().fresh(), INDEX) for _ in order]
    source = store(x, order)
    body = block([f"tensor.yield {typed([evaluate(number, x.dtype)])}"], indices)
    op = f"tensor.pad {source} low[{low}] high[{high}] {body}"
    return Tensor.of(source.derive((shape[a] for a in order), op), order, x.rank)


def concatenate(parts: Sequence[Tensor], axis: int, shape: Shape) -> Tensor:
    if len(parts) == 1:
        return parts[0]
    widest = max(parts, key=lambda part: len(part.axes))
    order = [a for a in widest.order if a == axis or shape[a] != 1]
    values = [store(part, order) for part in parts]
    joined = Value("", widest.dtype, tuple(shape[a] for a in order))
    types = f"({listed(value.type for value in values)}) -> {joined.type}"
    name = emit(f"tensor.concat dim({order.index(axis)}) {listed(values)} : {types}")
    return Tensor.of(joined.named(name), order, len(shape))
