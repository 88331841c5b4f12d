"""Branches and loops around any steps: structured ones, and any graph of blocks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from fuzz.builder import Builder, Function, Value, Varying, assigned, declared, listed, typed, types
from fuzz.choices import Entrance
from fuzz.scalars import apply, compare, condition, convert, mix, select, unknown_below
from fuzz.state import LIST, State, absorb
from fuzz.tensors import load, store

#: Stands for the entry's arguments, which a callee takes too, until all are known.
ARGUMENTS, ARGUMENT_TYPES, PARAMETERS = "$arguments", "$types", "$parameters"


def _arms(b: Builder, state: State, head: str, labels: Sequence[str]) -> Value:
    results = state.fresh()
    b.line(f"{listed(results)} = {head}")
    for label in labels:
        with b.region(label), b.draw.group("arm"):
            b.line(f"scf.yield {typed(state.body(state.first, [0, 1, 1, 2]))}")
    return state.finish(results)


def branch(b: Builder, x: Value) -> Value | None:
    if not b.can_nest():
        return None
    state = State(b, x)
    return _arms(b, state, f"scf.if {condition(b)} -> ({types(state.slots)})", ["{", "else {"])


def switch(b: Builder, x: Value) -> Value | None:
    if not b.can_nest():
        return None
    state = State(b, x)
    head = f"scf.index_switch {unknown_below(b, 4, 0.5)} -> {types(state.slots)}"
    return _arms(b, state, head, ["case 2 {", "case 0 {", "default {"])


def for_loop(b: Builder, x: Value) -> Value | None:
    if not b.can_nest(4) or not b.fits([4, *x.shape]):
        return None
    state = State(b, x)
    if b.draw.chance(0.5):
        end = unknown_below(b, 5, 0.5)
    else:
        end = b.draw.pick([b.index, b.hidden])(b.draw.size([1, 2, 3, 3, 4]))
    results, carried, trip = state.fresh(), state.fresh(), Value(b.fresh(), "index", "index")
    head = (
        f"{listed(results)} = scf.for {trip} = {b.index(0)} to {end} step {b.index(1)}"
        f" iter_args({assigned(carried, state.first)}) -> ({types(results)}) {{"
    )
    with b.region(head, visible=[trip], trips=4):
        b.line(f"scf.yield {typed(state.body(carried, [1, 1, 2, 3]))}")
    return state.finish(results)


def while_loop(b: Builder, x: Value) -> Value | None:
    """Makes up to three trips, with work before its test, after it, or both."""
    if not b.can_nest(4) or not b.fits([4, *x.shape]):
        return None
    state, zero = State(b, x), b.constant(0, "i32")
    results, before, after = ([*state.fresh(), *b.renamed([zero])] for _ in range(3))
    signature = f"({types(results)}) -> ({types(results)})"
    head = (
        f"{listed(results)} = scf.while ({assigned(before, [*state.first, zero])}) : {signature} {{"
    )
    with b.region(head, "", before[-1:], trips=4), b.draw.group("test"):
        passed = state.body(before[:-1], [0, 0, 1, 2])
        more = apply(b, "andi", compare(b, "ult", before[-1], 3), condition(b))
        b.line(f"scf.condition({more}) {typed([*passed, before[-1]])}")
    with b.region(f"}} do {{ ^bb0({declared(after)}):", visible=after[-1:], trips=4):
        passed = state.body(after[:-1], [0, 1, 1, 2])
        b.line(f"scf.yield {typed([*passed, apply(b, 'addi', after[-1], 1)])}")
    return state.finish(results[:-1])


def _any_graph(b: Builder, blocks: Sequence[Entrance]) -> list[list[int]]:
    """The successors of each block. The first leads on, and the others anywhere. They are drawn
    as distances, so that a graph keeps its form when shrinking drops a block."""
    last = len(blocks) - 1
    reach, backwards = b.draw.pick([1, 2, 20]), b.draw.pick([0, 0.15, 0.5])
    successors: list[list[int]] = []
    for block, group in enumerate(blocks[:-1]):
        with group():
            edges = [min(block + 1 + b.draw.below(min(reach, last)), last)]
            for edge in b.draw.several("edge", [0, 1, 1, 1, 1, 3]):
                with edge():
                    if block and b.draw.chance(backwards):
                        edges.append(block - b.draw.below(block))
                    else:
                        edges.append(block + 1 + b.draw.below(last - block))
            successors.append([] if block and b.draw.chance(0.5 / last) else edges)
    return [*successors, []]


def _find_dominators(successors: list[list[int]]) -> dict[int, set[int]]:
    """For each block that can be reached, those that every path to it passes."""
    dominators, worklist = {0: {0}}, [0]
    while worklist:
        block = worklist.pop()
        for target in successors[block]:
            through = dominators[block] | {target}
            common = dominators.get(target, through) & through
            if dominators.get(target) != common:
                dominators[target] = common
                worklist.append(target)
    return dominators


def _terminate(b: Builder, edges: Sequence[str], trace: Value, fuel: Value) -> None:
    """Takes the first edge once the fuel is gone."""
    first, *others = edges
    if not others:
        b.line(f"cf.br {first}")
        return
    has_fuel = compare(b, "sgt", fuel, 0)
    if len(others) == 1:
        coin = compare(b, "ult", apply(b, "remui", trace, 7), 4)
        b.line(f"cf.cond_br {apply(b, 'andi', coin, has_fuel)}, {others[0]}, {first}")
        return
    key = select(b, has_fuel, apply(b, "remui", trace, 5), b.constant(-1, "i64"))
    cases = "".join(f", {value}: {target}" for value, target in enumerate(others))
    b.line(f"cf.switch {key} : i64, [default: {first}{cases}]")


def _blocks(b: Builder, state: State, entering: Sequence[Value], leave: str) -> None:
    """Every block adds to a trace, which steers the branches and is the last result."""
    entry: Entrance = partial(b.draw.group, "entry")
    groups = [entry, *b.draw.several("block", [1, 2, 4, 4, 7, 7, 11, 19])]
    successors = _any_graph(b, groups)
    dominators, count = _find_dominators(successors), len(successors)
    label = f"^b{b.fresh()[2:]}_"
    since = state.receive(entering)
    fuel, trace = b.constant(8, "i64"), convert(b, b.argument(None, "i32"), "i64")
    # A block takes some of the state, and finds the rest in the blocks that dominate it.
    taken = []
    for group in groups:
        with group():
            taken.append([k for k in range(len(entering)) if not b.draw.chance(0.3)])
    outer, defined = b.scope, dict[int, list[Value]]()
    for block in sorted(range(count), key=lambda each: len(dominators.get(each, range(count + 1)))):
        above = sorted(dominators.get(block, {0}) - {block}, key=lambda each: len(dominators[each]))
        b.scope = [*outer, *(value for each in above for value in defined[each])]
        start = len(b.scope)
        with groups[block]():
            if block:
                fuel, trace = b.renamed([fuel, trace])
                own = b.renamed(state.slots[k] for k in taken[block])
                b.line(f"{label}{block}({declared([fuel, trace, *own])}):")
                state.receive(own)
                since = len(b.scope) - len(entering)
            _work(b, 2.5 / count)
            passed = state.following(since)
            more = b.draw.recent(b.scalars() or [fuel])
            trace = mix(b, apply(b, "muli", trace, 0x9E3779B1), more)
            fuel = apply(b, "subi", fuel, 1)
            defined[block] = b.scope[start:]
            if b.draw.chance(0.08):
                never = compare(b, "ugt", Value(b.hidden(0), "index", "index"), 1)
                b.line(f"cf.cond_br {never}, {label}trap{block}, {label}safe{block}")
                b.line(f"{label}trap{block}: ub.unreachable")
                b.line(f"{label}safe{block}:")
            edges = [
                f"{label}{to}({typed([fuel, trace, *(passed[k] for k in taken[to])])})"
                for to in successors[block]
            ]
            if edges:
                _terminate(b, edges, trace, fuel)
            else:
                b.line(f"{leave} {typed([*passed, trace])}")


def _work(b: Builder, share: float) -> None:
    """Most blocks only touch an element, so that large graphs stay cheap."""
    if b.draw.chance(share):
        b.chain([1])
    elif b.draw.chance(0.5):
        tensor = b.draw.recent([each for each in b.tensors() if not each.tolerance])
        value = b.draw.pick([load, store])(b, tensor) if b.fits(tensor.shape) else None
        b.scope += [value] if value else []


def _call(b: Builder, state: State, results: Sequence[Value], body: Callable[..., None]) -> None:
    name, parameters = f"@f{b.fresh()[2:]}", state.fresh()
    b.line(
        f"{listed(results)} = func.call {name}({ARGUMENTS}, {listed(state.first)})"
        f" : ({ARGUMENT_TYPES}, {types(parameters)}) -> ({types(results)})"
    )
    outer = b.function, b.scope, b.indent
    b.function, b.scope, b.indent = Function(), [], 0
    with b.region("", "", trips=8):
        body(b, state, parameters, "return")
    head = f"private {name}({PARAMETERS}, {declared(parameters)}) -> ({types(results)})"
    b.callees.append((head, b.function))
    b.function, b.scope, b.indent = outer


def graph(b: Builder, x: Value) -> Value | None:
    """Any graph of blocks, irreducible ones too, in a function or a region of its own."""
    if not b.can_nest(8) or not b.fits([8, *x.shape]):
        return None
    state = State(b, x)
    results = [*state.fresh(), Value(b.fresh(), "i64", "i64")]
    extents = [extent for slot in state.slots for extent in slot.shape if extent != LIST]
    if not any(isinstance(extent, Varying) for extent in extents) and b.draw.chance(0.5):
        _call(b, state, results, _blocks)
    else:
        with b.region(f"{listed(results)} = scf.execute_region -> ({types(results)}) {{", trips=8):
            _blocks(b, state, state.first, "scf.yield")
    b.scope.append(results[-1])
    return state.finish(results[:-1])


def unordered(b: Builder, x: Value) -> Value | None:
    """Two steps in a graph region, the second written first."""
    if not b.can_nest():
        return None
    (result,) = b.renamed([x])
    with b.region(f"{result} = raddle.graph -> {x.type} {{"):
        lines, start = b.function.lines, len(b.function.lines)
        first = absorb(b, x, convert(b, condition(b), "i32"))
        middle = len(lines)
        second = absorb(b, first, x)
        lines[start:] = lines[middle:] + lines[start:middle]
        b.line(f"raddle.yield {typed([second])}")
    return replace(result, bound=second.bound)


STEPS = [branch, switch, for_loop, while_loop, graph, unordered]
