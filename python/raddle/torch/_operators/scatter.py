"""Writes at indices that are data.

Updates that might meet are made in order if they are few, or if PyTorch is set to be deterministic.
Else they are atomics on a copy, so that any one wins, as on PyTorch's GPUs. But different values
that go into a much larger tensor, such as a cache, or a narrow one, are plain stores in place.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch

from .._generic import combine, convert, full, generate, neutral, pointwise
from .._ir import INDEX, block, current, do, element, emit, listed, region, repeat
from .._layout import reshape, store
from .._scalars import Scalar, is_float, is_unsigned, where, width
from .._sizes import Shape, evaluate, is_static, new_unknown, operand, product
from .._tensors import Tensor, Value, resized
from .indexing import Selection, position, without_mask
from .table import lowers

#: Gives the place in the destination of the update at these indices.
Locate = Callable[[list[Scalar]], Sequence[Scalar]]

#: So many updates in order take about as long as the copy and the launch that atomics need.
_FEW_UPDATES = 16
#: A destination of up to so many times the updates' size is cheap to copy.
_DENSE = 8


def _in_order(whole: Value, updates: Tensor, locate: Locate, loops: list[int], kind: str) -> Value:
    """The compiler makes the outer loops parallel, as far as they are independent."""

    def nest(at: dict[int, Scalar], target: Value) -> Value:
        if len(at) < len(loops):
            axis = loops[len(at)]
            count = evaluate(updates.shape[axis])
            if updates.shape[axis] == 1:
                return nest(at | {axis: evaluate(0)}, target)
            done: Value = repeat(count, [target], lambda i, t: [nest(at | {axis: i}, t)])[0]
            return done
        here = [at[axis] for axis in range(updates.rank)]
        place, item = locate(here), updates.read(here)
        if kind != "assign":
            item = combine(kind, target.extract(place), item)
        return target.insert(place, item)

    return nest({}, whole)


def _forall_header(shape: Shape) -> tuple[list[Scalar], str]:
    at = [Scalar(current().fresh(), INDEX) for _ in shape]
    return at, f"scf.forall ({listed(at)}) in ({listed(map(operand, shape))})"


def _atomically(whole: Value, updates: Tensor, locate: Locate, kind: str) -> Value:
    suffix = "f" if is_float(whole.dtype) else "u" if is_unsigned(whole.dtype) else "s"
    names = {"sumf": "addf", "sums": "addi", "sumu": "addi", "maxf": "maximumf", "minf": "minimumf"}
    step = kind if kind == "assign" else names.get(kind + suffix, kind + suffix)
    memref, scalar = "memref" + whole.type.removeprefix("tensor"), element(whole.dtype)
    buffer = emit(f"bufferization.to_buffer {whole} : {whole.type} to {memref}")
    at, header = _forall_header(updates.shape)
    with region() as lines:
        operands = f"{updates.read(at).to(whole.dtype)}, {buffer}[{listed(locate(at))}]"
        emit(f"memref.atomic_rmw {step} {operands} : ({scalar}, {memref}) -> {scalar}")
    do(f"{header} {block(lines)}")
    op = f"bufferization.to_tensor {buffer} restrict writable : {memref} to {whole.type}"
    return whole.named(emit(op))


def _at_once(whole: Value, updates: Tensor, locate: Locate) -> Value:
    shared, cell = current().fresh(), Value("", whole.dtype, ())
    at, header = _forall_header(updates.shape)
    with region() as lines:
        place, ones = listed(locate(at)), [1] * len(whole.shape)
        item = emit(f"tensor.from_elements {updates.read(at)} : {cell.type}")
        window = f"{item} into {shared}[{place}] {ones} {ones} : {cell.type} into {whole.type}"
        insertion = f"tensor.parallel_insert_slice {window}{current().location}"
        do(f"scf.forall.in_parallel {block([insertion])}")
    text = f"{header} shared_outs({shared} = {whole}) -> ({whole.type}) {block(lines)}"
    return whole.named(emit(text))


def scatter(
    x: Tensor, updates: Tensor, locate: Locate, meeting: Collection[int], kind: str = "assign"
) -> Tensor:
    """Assigns `updates`, or folds them in. Two meet only if they differ in `meeting` axes alone."""
    if 0 in updates.shape:
        return x
    order, dtype = x.order, x.dtype
    updates = convert(updates, dtype)

    def locate_stored(at: list[Scalar]) -> list[Scalar]:
        place = locate(at)
        return [place[axis] for axis in order]

    count = product(updates.shape[axis] for axis in meeting)
    if dtype is torch.bool:
        kind = {"sum": "max", "prod": "min"}.get(kind, kind)
    is_few = is_static(count) and count <= _FEW_UPDATES
    if is_few or kind == "prod" or torch.are_deterministic_algorithms_enabled():
        loops = sorted(range(updates.rank), key=lambda axis: axis in meeting)
        return Tensor.of(_in_order(store(x, order), updates, locate_stored, loops, kind), order)
    sizes = product(x.shape), product(updates.shape)
    is_dense = width(dtype) >= 32 and is_static(*sizes) and sizes[0] <= _DENSE * sizes[1]
    if kind == "assign" and not is_dense and not set(meeting).isdisjoint(updates.axes):
        return Tensor.of(_at_once(store(x, order), updates, locate_stored), order)
    if width(dtype) < 32:
        x = convert(x, torch.float32 if is_float(dtype) else torch.int32)
    return convert(
        Tensor.of(_atomically(store(x, order), updates, locate_stored, kind), order), dtype
    )


def _reduce_into(
    x: Tensor,
    updates: Tensor,
    locate: Locate,
    meeting: Collection[int],
    reduce: str,
    include_self: bool = True,
) -> Tensor:
    kinds = {"add": "sum", "mean": "sum", "multiply": "prod", "amax": "max", "amin": "min"}
    kind = kinds.get(reduce, reduce)
    if not include_self:
        x = scatter(x, full(updates.shape, x.dtype, neutral(kind, x.dtype)), locate, meeting)
    result = scatter(x, updates, locate, meeting, kind)
    if reduce != "mean":
        return result
    counts, ones = full(x.shape, torch.int32, include_self), full(updates.shape, torch.int32, 1)

    def divide(total: Scalar, count: Scalar) -> Scalar:
        if is_float(total.dtype):
            return total.wide() / count.max(1).to(total.wide().dtype)
        return total.to(torch.int64) // count.max(1).to(torch.int64)

    return pointwise(x.dtype, divide, result, scatter(counts, ones, locate, meeting, "sum"))


def _one_hot(x: Tensor, dim: int, index: Tensor, updates: Tensor) -> Tensor:
    """One update for each row of a constant, as in cross entropy's gradient, need not be stored."""

    def element(at: list[Scalar], old: Scalar, place: Scalar, new: Scalar) -> Scalar:
        return where(at[dim].eq(place.to(INDEX)), new.to(x.dtype), old)

    checked = pointwise(torch.int64, lambda i: position(x, dim, i), index)
    return generate(x.shape, x.dtype, element, x, checked, updates)


@lowers("scatter", "scatter_reduce")
def scatter_along(
    x: Tensor,
    dim: int,
    index: Tensor,
    src: Tensor | None = None,
    value: Any = None,
    reduce: str = "assign",
    include_self: bool = True,
) -> Tensor:
    if 0 in index.shape:
        return x
    x, index = (tensor if tensor.rank else tensor.expand([1]) for tensor in (x, index))
    updates = src.view(index.shape, range(src.rank)) if src else full(index.shape, x.dtype, value)

    if reduce == "assign" and not x.axes and index.shape == resized(x.shape, dim, 1):
        return _one_hot(x, dim, index, updates)

    def locate(at: list[Scalar]) -> Sequence[Scalar]:
        return resized(at, dim, index.read(at).to(INDEX))

    return _reduce_into(x, updates, locate, [dim], reduce, include_self)


@lowers("scatter_add")
def scatter_add(x: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    return scatter_along(x, dim, index, src, reduce="sum")


def _put(x: Tensor, chosen: Selection, values: Tensor, reduce: str, include: bool = True) -> Tensor:
    def locate(at: list[Scalar]) -> list[Scalar]:
        return chosen.locate(at, *(index.read(at) for index in chosen.indices))

    extra = max(values.rank - len(chosen.shape), 0)
    values = reshape(values, values.shape[extra:]).expand(chosen.shape)
    return _reduce_into(x, values, locate, chosen.axes, reduce, include)


@lowers("index_put", "_unsafe_index_put")
def index_put(x: Tensor, indices: list[Tensor | None], values: Tensor, accumulate: bool) -> Tensor:
    *skipped, mask = indices
    if mask and mask.dtype is torch.bool and not any(skipped) and product(values.shape) == 1:

        def body(old: Scalar, is_set: Scalar, new: Scalar) -> Scalar:
            return where(is_set, old + new.to(x.dtype) if accumulate else new.to(x.dtype), old)

        spread = mask.along(x.shape, *range(len(skipped), len(skipped) + mask.rank))
        return pointwise(x.dtype, body, x, spread, reshape(values, ()))
    # Values that are not broadcast along a mask say how many elements it must select.
    axis = len(skipped) + (mask.rank if mask else 0) - 1 - x.rank
    count = values.shape[axis] if values.rank >= -axis > 0 else 1
    chosen = Selection(x, without_mask(indices, new_unknown() if count == 1 else count))
    return _put(x, chosen, values, "sum" if accumulate else "assign")


@lowers("put")
def put(x: Tensor, index: Tensor, source: Tensor, accumulate: bool) -> Tensor:
    flat, index, source = (reshape(t, [product(t.shape)]) for t in (x, index, source))
    return index_put(flat, [index], source, accumulate)


@lowers("index_reduce")
def index_reduce(
    x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, include_self: bool
) -> Tensor:
    x = x if x.rank else x.expand([1])
    indices = [*[None] * dim, reshape(index, [product(index.shape)])]
    return _put(x, Selection(x, indices, wraps=False), source, reduce, include_self)
