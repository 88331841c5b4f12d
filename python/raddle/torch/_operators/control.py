"""`torch.cond`, `torch.while_loop` and their kin, as `scf` ops in the same program."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from .._generic import convert, full, pointwise
from .._ir import (
    INDEX,
    Unsupported,
    block,
    current,
    do,
    emit,
    emit_many,
    listed,
    repeat,
    typed,
    types_of,
)
from .._layout import narrow, pad, reshape, store
from .._scalars import Scalar, constant
from .._sizes import define, evaluate, is_unknown, new_unknown
from .._tensors import Spec, Tensor, Value, empty, resized
from .table import lowers


def _truth(condition: Any) -> Scalar:
    if isinstance(condition, Tensor):
        condition = condition.read([constant(0, INDEX)] * condition.rank)
    return evaluate(condition, torch.bool)


def _pack(item: Any, spec: Spec | None = None) -> Value | Scalar:
    """The SSA value that takes a tensor or a number across the edge of a region."""
    if not isinstance(item, Tensor):
        return evaluate(item)
    return store(convert(item, spec.dtype)).cast(spec.shape) if spec else store(item)


def _unpack(value: Value | Scalar) -> Any:
    if isinstance(value, Scalar):
        return value
    for axis, size in enumerate(value.shape):
        if is_unknown(size):
            define(size, value.extent(axis))
    return Tensor.of(value)


def _renamed(values: Sequence[Any], names: Sequence[str] | None = None) -> list[Any]:
    names = [current().fresh() for _ in values] if names is None else names
    return [value.named(name) for value, name in zip(values, names, strict=True)]


@lowers("higher_order.cond")
def cond(importer: Any, node: torch.fx.Node, out: list[Spec | None]) -> list[Any]:
    condition, *branches, operands = importer.values(node.args)
    regions = []
    for branch in branches:
        with current().subgraph() as lines:
            results = importer.inline(branch, operands)
            pairs = zip(results, out, strict=True)
            values = [_pack(item, spec) for item, spec in pairs if item is not None]
            do("scf.yield " + typed(values))
        regions.append(block(lines))
    text = f"scf.if {_truth(condition)} -> ({types_of(values)}) {' else '.join(regions)}"
    joined = iter(_renamed(values, emit_many(text, len(values))))
    return [None if item is None else _unpack(next(joined)) for item in results]


def _first_trip(importer: Any) -> Tensor:
    """Trips are counted for random numbers; those of an inner loop go on in the low bits."""
    if importer.trip is None:
        return full((), torch.int64, 0)
    return pointwise(torch.int64, lambda outer: (outer + 1) * ((1 << 32) + 15), importer.trip)


def _while(
    importer: Any,
    node: torch.fx.Node,
    records: Sequence[Value] = (),
    record: Callable[..., Value] | None = None,
) -> tuple[list[Any], list[Value], Scalar]:
    """Gives the last state and records, and the trips. `record(old, trip, item)` follows each."""
    test, body, carried, captured = importer.values(node.args)
    first, kept = _first_trip(importer), len(carried)
    initial = [*map(_pack, carried), *records, store(full((), torch.int64, 0))]

    def call(graph: torch.fx.GraphModule, values: list[Any]) -> Any:
        trip = pointwise(torch.int64, Scalar.__add__, first, Tensor.of(values[-1]))
        return importer.inline(graph, [*map(_unpack, values[:kept]), *captured], trip)

    before, after = _renamed(initial), _renamed(initial)
    with current().subgraph() as testing:
        goes_on = tree_leaves(call(test, before))[0]
        do(f"scf.condition({_truth(goes_on)}) {typed(before)}")
    with current().subgraph() as stepping:
        specs = [Spec(old.shape, old.dtype) if isinstance(old, Value) else None for old in after]
        state, trips = list(map(_pack, call(body, after), specs)), Tensor.of(after[-1])
        if record:
            pairs = zip(after[kept:-1], state, strict=True)
            state += [record(old, trips.read([]).to(INDEX), item) for old, item in pairs]
        do("scf.yield " + typed([*state, store(pointwise(torch.int64, lambda n: n + 1, trips))]))
    starts = listed(f"{inner} = {outer}" for inner, outer in zip(before, initial, strict=True))
    types = types_of(initial)
    regions = f"{block(testing)} do {block(stepping, after)}"
    text = f"scf.while ({starts}) : ({types}) -> ({types}) {regions}"
    *final, count = _renamed(initial, emit_many(text, len(initial)))
    return final[:kept], final[kept:], count.extract([])


@lowers("higher_order.while_loop")
def while_loop(importer: Any, node: torch.fx.Node) -> list[Any]:
    return list(map(_unpack, _while(importer, node)[0]))


def _grown(stack: Value) -> Value:
    length = new_unknown()
    define(length, stack.extent(0))
    whole = Tensor.of(stack.cast(resized(stack.shape, 0, length)))
    return store(pad(whole, {0: (0, length)}, 0)).cast(stack.shape)


def _push(stack: Value, trip: Scalar, item: Value) -> Value:
    """Doubles the stack when it is full."""
    with current().subgraph() as lines:
        do("scf.yield " + typed([_grown(stack)]))
    is_full, same = trip >= stack.extent(0), block(["scf.yield " + typed([stack])])
    roomy = emit(f"scf.if {is_full} -> ({stack.type}) {block(lines)} else {same}")
    return stack.named(roomy).updated(0, trip, item)


@lowers("higher_order.while_loop_stack_output")
def recording_while_loop(importer: Any, node: torch.fx.Node, out: list[Spec]) -> list[Tensor]:
    """Keeps the state after each trip, for the backward pass, or with no trip the first state."""
    carried = importer.values(node.args[2])
    if not all(isinstance(x, Tensor) for x in carried):
        raise Unsupported("the gradient of a loop that carries a Python number")
    stacks = [store(x.expand((1, *x.shape))).cast((new_unknown(), *x.shape)) for x in carried]
    _, stacks, trips = _while(importer, node, stacks, _push)
    for spec in out:
        define(spec.shape[0], trips.max(1))
    return [Tensor.of(s.slice(0, 0, spec.shape[0])) for s, spec in zip(stacks, out, strict=True)]


def _over_rows(
    importer: Any,
    body: torch.fx.GraphModule,
    state: Sequence[Tensor],
    inputs: Sequence[Tensor],
    captured: Sequence[Any],
    out: Sequence[Spec],
) -> list[Tensor]:
    """Runs `body` on each row of `inputs`. It gives the next state, then rows of the results."""
    first, kept = _first_trip(importer), len(state)

    def step(i: Scalar, *carried: Value) -> list[Value]:
        rows = [reshape(narrow(x, 0, i, None), x.shape[1:]) for x in inputs]
        trip = pointwise(torch.int64, lambda start: start + i.to(torch.int64), first)
        results = importer.inline(body, [*map(Tensor.of, carried[:kept]), *rows, *captured], trip)
        values = [store(result) for result in results]
        stacks = zip(carried[kept:], values[kept:], strict=True)
        return values[:kept] + [stack.updated(0, i, row) for stack, row in stacks]

    initial = [store(x) for x in state] + [empty(*spec) for spec in out[kept:]]
    return [Tensor.of(value) for value in repeat(evaluate(inputs[0].shape[0]), initial, step)]


@lowers("higher_order.scan")
def scan(importer: Any, node: torch.fx.Node, out: list[Spec]) -> list[Tensor]:
    body, state, inputs, captured = importer.values(node.args)
    return _over_rows(importer, body, state, inputs, captured, out)


@lowers("higher_order.map_impl")
def map_(importer: Any, node: torch.fx.Node, out: list[Spec]) -> list[Tensor]:
    body, inputs, captured = importer.values(node.args)
    return _over_rows(importer, body, [], inputs, captured, out)


@lowers("higher_order.invoke_subgraph")
def invoke_subgraph(importer: Any, node: torch.fx.Node) -> Any:
    body, _, *operands = importer.values(node.args)
    return importer.inline(body, operands)
