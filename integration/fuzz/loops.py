"""Loops that the compiler may count, parallelize, or turn into a reduction or a scan."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import replace

from fuzz.builder import EXACT, SMALL, Builder, Value, assigned, least, listed, most, typed, types
from fuzz.reductions import any_combiner, start
from fuzz.scalars import (
    any_scalar,
    apply,
    cast,
    compare,
    convert,
    expression,
    mix,
    select,
    tame,
)
from fuzz.state import latest_like
from fuzz.tensors import Window, converted

ORDERS = {"lt": operator.lt, "le": operator.le, "gt": operator.gt, "ge": operator.ge}
MOST_TRIPS = 300


def _any_counter(b: Builder, element: str) -> tuple[int, int, int, str, bool]:
    """A start, a bound, a step, a test, and whether that follows the step. The loop ends."""
    half: int = 2 ** (63 if element == "index" else int(element[1:]) - 1)

    def wrap(value: int) -> int:
        return (value + half) % (2 * half) - half

    def passes(value: int) -> bool:
        if test == "ne":
            return value != bound
        sides = (value, bound) if test[0] == "s" else (value % (2 * half), bound % (2 * half))
        return bool(ORDERS[test[1:]](*sides))

    for group in b.draw.several("counter", [8]):
        with group():
            near = half * (element != "index" and b.draw.chance(0.33))
            first = wrap(b.draw.pick([0, 1, near + b.draw.below(19) - 9]))
            bound = wrap(b.draw.pick([near, first]) + b.draw.below(41) - 20)
            step, is_late = b.draw.pick([1, 1, 2, 3, 100, -1, -1, -4, -7]), b.draw.chance(0.5)
            towards = list(ORDERS)[:2] if (step > 0) != b.draw.chance(0.1) else list(ORDERS)[2:]
            test = b.draw.pick(["ne", *(sign + order for sign in "su" for order in towards)])
        if not all(passes(wrap(first + (trip + is_late) * step)) for trip in range(MOST_TRIPS)):
            return first, bound, step, test, is_late
    return 0, 3, 1, "slt", False


def _maybe_hidden(b: Builder, number: int, element: str, probability: float) -> Value:
    value = b.constant(number, element)
    if not b.draw.chance(probability):
        return value
    zero = Value(b.hidden(0), "index", "index")
    return apply(
        b, "addi", value, zero if element == "index" else cast(b, "index_cast", zero, element)
    )


def counted(b: Builder, x: Value) -> Value | None:
    """Branches with a counter of any width, direction and test, often near the end of its range."""
    if b.place.trips > 100:
        return None
    element = b.draw.pick(["i32", "i8", "i64", "index"])
    first, bound, step, test, is_late = _any_counter(b, element)
    begin, end = (_maybe_hidden(b, number, element, 0.6) for number in (first, bound))
    stride = _maybe_hidden(b, step, element, 0.2)
    seed = convert(b, any_scalar(b), "i64")
    result, counter, before = b.renamed([seed, begin, seed])

    def work(total: Value) -> Value:
        at = counter if element == "index" else cast(b, "index_cast", counter, "index")
        return mix(b, total, cast(b, "index_cast", at, "i64"))

    with b.region(f"{result} = scf.execute_region -> i64 {{"):
        b.line(f"cf.br ^head({typed([begin, seed])})")
        b.line(f"^head({counter}: {element}, {before}: i64):")
        place = b.draw.pick(["before", "after", "both"], [2, 2, 1])
        total = work(before) if place != "after" else before
        early = apply(b, "addi", counter, stride)
        b.line(f"cf.cond_br {compare(b, test, early if is_late else counter, end)}, ^body, ^exit")
        b.line("^body:")
        carried = work(total) if place != "before" else total
        late = apply(b, "addi", counter, stride) if b.draw.chance(0.5) else early
        b.line(f"cf.br ^head({typed([late, carried])})")
        b.line("^exit:")
        last = mix(b, b.draw.pick([before, total]), b.draw.pick([counter, early]))
        b.line(f"scf.yield {last} : i64")
    return result


class _Nest:
    """Loops over the elements of `x`, whose iterations may or may not depend on each other. Each
    counter stops one short of its axis, so that its neighbour is in range."""

    def __init__(self, b: Builder, x: Value) -> None:
        self.b, self.x = b, x
        self.kind = b.draw.pick(["update", "reduce", "count", "search", "running"], [4, 3, 2, 1, 1])
        self.counters: dict[int, str] = {}

    def index(self, axis: int, is_own: bool) -> str:
        b, shape = self.b, self.x.shape
        fitting = [
            at for other, at in self.counters.items() if most(shape[other]) <= least(shape[axis])
        ]
        if is_own and axis in self.counters:
            return self.counters[axis]
        if is_own or not fitting:
            return b.index(1)
        counter = b.draw.pick(fitting)
        match b.draw.pick(["same", "next", "mirror", "half"], [3, 2, 1, 0.5]):
            case "next":
                return b.arithmetic("addi", counter, 1)
            case "mirror":
                return b.arithmetic("subi", b.arithmetic("subi", b.length(shape[axis]), 1), counter)
            case "half":
                return b.arithmetic("divui", counter, 2)
        return counter

    def position(self) -> list[str]:
        is_own = not self.b.draw.chance(0.5)
        return [self.index(axis, is_own) for axis in self.x.axes]

    def change(self, state: list[Value], term: Value) -> list[Value]:
        b, first = self.b, state[0]
        if self.kind == "reduce":
            return [any_combiner(b, first.element, b.place.trips * 2)(first, term)]
        if self.kind == "search":
            test = b.draw.pick(["gt", "le"])
            wins = compare(b, ("o" if term.element in EXACT else "s") + test, term, first)
            at = convert(b, Value([*self.counters.values()][-1], "index", "index"), "i32")
            return [select(b, wins, term, first), select(b, wins, at, state[1])]
        target = self.position()
        if self.kind == "running":
            total = any_combiner(b, first.element, b.place.trips * 2)(state[1], term)
            stored = replace(b.draw.pick([total, state[1]]), bound=total.bound)
            return [b.store(stored, first, target), total]
        if self.kind == "count":
            key = cast(b, "index_castui", convert(b, term, "i8"), "index").name
            target[-1] = b.arithmetic("remui", key, b.length(first.shape[-1]))
            value = any_combiner(b, first.element, b.place.trips * 2)(b.load(first, target), term)
        else:
            old = b.load(first, self.position() if b.draw.chance(0.3) else target)
            value = tame(b, expression(b, [old, term], first.element))
        return [b.store(value, first, target)]

    def body(self, state: list[Value]) -> list[Value]:
        """A branch may be around the change, or after it and drop it."""
        b = self.b
        term, guard = (
            b.load(self.x, self.position()),
            b.draw.pick(["", "around", "after"], [5, 1, 1]),
        )
        changed = self.change(state, term) if guard != "around" else []
        if not guard:
            return changed
        results = b.renamed(state)
        head = f"{listed(results)} = scf.if {convert(b, term, 'i1')} -> ({types(state)}) {{"
        with b.region(head, f"}} else {{ scf.yield {typed(state)} }}"):
            changed = changed or self.change(state, term)
            b.line(f"scf.yield {typed(changed)}")
        return _bounded(results, changed)

    def loop(self, state: list[Value], axes: Sequence[int]) -> list[Value]:
        if not axes:
            return self.body(state)
        b, extent = self.b, self.x.shape[axes[0]]
        results, carried, counter = b.renamed(state), b.renamed(state), b.fresh()
        first, step = (b.index(b.draw.pick(options)) for options in ([0, 0, 1], [1, 1, 1, 2]))
        end = b.arithmetic("subi", b.length(extent), 1)
        if self.counters and b.draw.chance(0.1):
            end = b.arithmetic("minsi", end, [*self.counters.values()][-1])
        pairs = assigned(carried, state)
        head = f"{listed(results)} = scf.for {counter} = {first} to {end} step {step}"
        with b.region(f"{head} iter_args({pairs}) -> ({types(state)}) {{", trips=most(extent)):
            self.counters[axes[0]] = counter
            last = self.loop(carried, axes[1:])
            # Two combiners of one float would not know each other's bounds.
            if self.x.element not in EXACT and b.draw.chance(0.15):
                last = self.body(last)
            del self.counters[axes[0]]
            b.line(f"scf.yield {typed(last)}")
        return _bounded(results, last)


def _bounded(results: Sequence[Value], yielded: Sequence[Value]) -> list[Value]:
    return [replace(r, bound=max(r.bound, y.bound)) for r, y in zip(results, yielded, strict=True)]


def nest(b: Builder, x: Value) -> Value | None:
    if not x.shape or any(least(extent) < 2 for extent in x.shape) or not b.can_nest():
        return None
    x = converted(b, x, x.element, SMALL)
    axes = b.draw.shuffled(x.axes)[: b.draw.pick([3, 2, 1])]
    loops, zero = _Nest(b, x), b.constant(0, x.element)
    state = {"reduce": [zero], "search": [zero, b.constant(-1, "i32")]}.get(loops.kind)
    if not state:
        state = [b.like(x.shape, x.element, SMALL), *[zero] * (loops.kind == "running")]
    first, *others = loops.loop(state, axes)
    b.scope += others
    return first


def over_slices(b: Builder, x: Value) -> Value | None:
    """Each trip works on one slice, alone or with a running value, and stores one."""
    if not b.can_slice(x) or most(x.shape[axis := b.draw.pick(x.axes)]) > 300:
        return None
    trips = most(x.shape[axis])
    if not b.can_nest(trips):
        return None
    kept = [other for other in x.axes if other != axis]
    x = converted(b, x, x.element, SMALL)
    state = [b.like(x.shape, x.element, SMALL)]
    kind = b.draw.pick(["steps", "scan", "recurrence"], [3, 3, 1])
    state += [start(b, x, kept, x.element)] if kind != "steps" else []
    results, carried, at = b.renamed(state), b.renamed(state), Value(b.fresh(), "index", "index")
    pairs = assigned(carried, state)
    bounds = f"{b.index(b.draw.pick([0, 0, 1]))} to {b.length(x.shape[axis])} step {b.index(1)}"
    head = f"{listed(results)} = scf.for {at} = {bounds} iter_args({pairs}) -> ({types(state)}) {{"
    with b.region(head, visible=[at], trips=trips):
        window = Window(
            [at.name if a == axis else 0 for a in x.axes],
            [None if a == axis else x.shape[a] for a in x.axes],
            [1] * len(x.shape),
        )
        part = window.extract(b, carried[0] if kind == "steps" and b.draw.chance(0.4) else x)
        if kind == "scan":
            combine = any_combiner(b, x.element, trips)
            accesses = [(part, part.axes)], [(carried[1], part.axes)]
            (part,) = b.generic(len(kept), *accesses, lambda own, total: [combine(total, own)])
            stored = replace(b.draw.pick([part, carried[1]]), bound=part.bound)
        else:
            b.scope += [*carried[1:], part]
            since = len(b.scope)
            b.chain([1, 1, 2])
            stored = part = converted(b, latest_like(b, part, since), x.element, SMALL)
        yielded = [window.insert(b, stored, carried[0]), part][: len(state)]
        b.line(f"scf.yield {typed(yielded)}")
    whole, *running = _bounded(results, yielded)
    b.scope += running
    return whole


STEPS = [counted, nest, over_slices]
