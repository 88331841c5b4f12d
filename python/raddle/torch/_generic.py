"""Computes tensors with `linalg.generic`.

Loops follow the memory order of the inputs, and results are stored in the order of the loops. So
a channels-last image stays that way, and ops that could share a kernel have the same loops. Axes
of extent 1 get no loop.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from ._ir import INDEX, DType, block, current, do, emit, emit_many, listed, region, typed, types_of
from ._scalars import Scalar, constant, limits, widened
from ._sizes import Shape, Size, evaluate
from ._tensors import Linear, Tensor, Value, empty

Body = Callable[..., Any]


def _loop_order(shape: Shape, inputs: Sequence[Tensor]) -> list[int]:
    widest = max(inputs, key=lambda tensor: len(tensor.axes), default=None)
    return widest.order if widest else list(range(len(shape)))


def _cropped(tensor: Tensor) -> Value:
    """Linalg wants an axis that is indexed by a bare loop to have just that loop's extent."""
    value = tensor.value
    for position, entry in enumerate(tensor.index):
        if entry.axis is not None and value.shape[position] != tensor.shape[entry.axis]:
            value = value.slice(position, 0, tensor.shape[entry.axis])
    return value


def _generic(
    shape: Shape,
    order: Sequence[int],
    reduced: Collection[int],
    inputs: Sequence[Tensor],
    outputs: Callable[[Shape], list[Value]],
    body: Body,
    indexed: bool,
) -> list[Tensor]:
    loops = {axis: i for i, axis in enumerate(axis for axis in order if shape[axis] != 1)}
    kept = [axis for axis in loops if axis not in reduced]
    inits = outputs(tuple(shape[axis] for axis in kept))
    operands = [_cropped(tensor) for tensor in inputs]
    indices = [tensor.index for tensor in inputs]

    # Each loop takes its extent from an operand, so the window of a pooling needs a dummy.
    known = {entry.axis for index in indices for entry in index}.union(kept)
    if unknown := [axis for axis in loops if axis not in known]:
        operands.append(empty((shape[axis] for axis in unknown), inits[0].dtype))
        indices.append(tuple(Linear(((axis, 1),)) for axis in unknown))
    indices += [tuple(Linear(((axis, 1),)) for axis in kept)] * len(inits)

    def spell(entry: Linear) -> str:
        terms = [f"d{loops[a]}" + f" * {factor}" * (factor != 1) for a, factor in entry.terms]
        return " + ".join(terms + [str(entry.offset)] * (entry.offset != 0 or not terms))

    def position(axis: int) -> Scalar:
        if axis not in loops:
            return constant(0, INDEX)
        return Scalar(emit(f"linalg.index {loops[axis]} : index"), INDEX)

    elements = [Scalar(current().fresh(), value.dtype) for value in operands + inits]
    with region() as lines:
        at = [[position(axis) for axis in range(len(shape))]] if indexed else []
        results = body(*at, *elements[: len(inputs)], *elements[len(operands) :])
        cast = [result.to(init.dtype) for result, init in zip(results, inits, strict=True)]
        do("linalg.yield " + typed(cast))

    dims = listed(f"d{i}" for i in loops.values())
    maps = listed(f"affine_map<({dims}) -> ({listed(map(spell, index))})>" for index in indices)
    kinds = listed('"reduction"' if axis in reduced else '"parallel"' for axis in loops)
    names = emit_many(
        f"linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}} "
        + f"ins({typed(operands)}) " * bool(operands)
        + f"outs({typed(inits)}) {block(lines, elements)} -> ({types_of(inits)})",
        len(inits),
    )
    return [Tensor.of(i.named(n), kept, len(shape)) for i, n in zip(inits, names, strict=True)]


def generate_many(
    shape: Iterable[Size],
    dtypes: Sequence[DType],
    body: Body,
    *inputs: Tensor,
    order: Sequence[int] | None = None,
    indexed: bool = True,
) -> list[Tensor]:
    """`body(at, *elements)` gives the results' elements, which are then cast to `dtypes`."""
    whole = tuple(shape)
    spread = [tensor.expand(whole) for tensor in inputs]
    return _generic(
        whole,
        _loop_order(whole, spread) if order is None else order,
        (),
        spread,
        lambda stored: [empty(stored, dtype) for dtype in dtypes],
        lambda *arguments: body(*arguments[: -len(dtypes)]),
        indexed,
    )


def generate(
    shape: Iterable[Size], dtype: DType, body: Body, *inputs: Tensor, **options: Any
) -> Tensor:
    """Like `generate_many`, for one result."""
    return generate_many(shape, [dtype], lambda *given: [body(*given)], *inputs, **options)[0]


def broadcast(tensors: Sequence[Tensor]) -> Shape:
    rank = max(tensor.rank for tensor in tensors)
    padded = ((1,) * (rank - tensor.rank) + tensor.shape for tensor in tensors)
    return tuple(next((s for s in sizes if s != 1), 1) for sizes in zip(*padded, strict=True))


def pointwise(dtype: DType, body: Body, *inputs: Tensor, **options: Any) -> Tensor:
    return generate(broadcast(inputs), dtype, body, *inputs, indexed=False, **options)


def convert(x: Tensor, dtype: DType) -> Tensor:
    return x if x.dtype is dtype else pointwise(dtype, lambda item: item, x)


def filled(shape: Iterable[Size], dtype: DType, number: Any) -> Value:
    item, init = evaluate(number, dtype), empty(shape, dtype)
    return init.named(
        emit(f"linalg.fill ins({typed([item])}) outs({typed([init])}) -> {init.type}")
    )


def full(shape: Sequence[Size], dtype: DType, number: Any) -> Tensor:
    return Tensor.of(filled((), dtype, number)).expand(shape)


def fold(
    axes: Collection[int],
    initial: Sequence[tuple[DType, Any]],
    step: Body,
    *inputs: Tensor,
    order: Sequence[int] | None = None,
    indexed: bool = False,
) -> list[Tensor]:
    """Reduces `axes` to extent 1. `step(*elements, *accumulators)` gives new accumulators."""
    shape = broadcast(inputs)
    spread = [tensor.expand(shape) for tensor in inputs]
    return _generic(
        shape,
        _loop_order(shape, spread) if order is None else order,
        axes,
        spread,
        lambda stored: [filled(stored, dtype, number) for dtype, number in initial],
        step,
        indexed,
    )


def combine(kind: str, x: Scalar, y: Scalar) -> Scalar:
    steps = {"sum": Scalar.__add__, "prod": Scalar.__mul__, "max": Scalar.max, "min": Scalar.min}
    return steps[kind](x, y)


def neutral(kind: str, dtype: DType) -> float:
    return {"sum": 0, "prod": 1, "max": limits(dtype)[0], "min": limits(dtype)[1]}[kind]


def reduce(
    kind: str, axes: Collection[int], dtype: DType, term: Body, *inputs: Tensor, **options: Any
) -> Tensor:
    """The sum, prod, max or min of `term(*elements)`. Halves accumulate, and stay, in f32."""
    dtype = widened(dtype)

    def step(*given: Scalar) -> list[Scalar]:
        return [combine(kind, term(*given[:-1]).to(dtype), given[-1])]

    return fold(axes, [(dtype, neutral(kind, dtype))], step, *inputs, **options)[0]
