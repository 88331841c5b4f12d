"""Steps that combine the elements of rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from fuzz.builder import EXACT, SMALL, Builder, Value, most, typed, volume
from fuzz.scalars import (
    EXTREMES,
    add,
    apply,
    cast,
    compare,
    convert,
    expression,
    mix,
    select,
    sometimes_nan,
    tame,
    without_nan,
)
from fuzz.tensors import converted, new_element

#: For results that are not exact, relative to each and to their root mean square.
TOLERANCES = {"f32": 1e-4, "f16": 5e-3, "bf16": 4e-2, "f64": 1e-10}

#: Takes the accumulator and a term.
Combiner = Callable[[Value, Value], Value]


def any_combiner(b: Builder, element: str, count: int) -> Combiner:
    """For `count` terms, and a start of at most SMALL. Some cannot be reordered."""
    flip = b.draw.chance(0.2)
    if element not in EXACT:
        ops = ["addi", "xori", "subi", "maxsi", "minui", "muli", "ori", "andi", "mix"]
        op = b.draw.pick(ops, [6, 2, 2, 2, 1, 1, 0.5, 0.5, 0.5])
        if op == "mix":
            return lambda total, term: mix(b, total, term)
        return lambda total, term: apply(b, op, *([term, total] if flip else [total, term]))
    room = (EXACT[element] - SMALL) // max(count, 1)
    op = b.draw.pick(
        ["addf", "subf", *EXTREMES] if room else EXTREMES, [8, 1, 1, 1, 1, 1][-6 if room else -4 :]
    )

    def combine(total: Value, term: Value) -> Value:
        if op in EXTREMES:
            bound = max(SMALL, term.bound)
        else:
            term = tame(b, term, room)
            bound = SMALL + count * term.bound
        return apply(b, op, *([term, total] if flip else [total, term]), bound=bound)

    return combine


def start(b: Builder, x: Value, kept: Sequence[int], element: str) -> Value:
    shape = tuple(x.shape[axis] for axis in kept)
    if b.draw.chance(0.3):
        return b.like(shape, element, SMALL)
    return b.filled(shape, b.constant(b.draw.pick([0, 1, 0, -1]), element))


def _split(b: Builder, x: Value) -> tuple[list[int], int]:
    """The axes that stay, and the most elements in a row."""
    kept = x.axes[:-1] if not b.draw.chance(0.5) else [a for a in x.axes if b.draw.chance(0.5)]
    return kept, volume(x.shape[axis] for axis in x.axes if axis not in kept)


def total(b: Builder, x: Value) -> Value:
    """A scalar that depends on every element."""

    def body(own: Value, before: Value) -> list[Value]:
        return [add(b, before, convert(b, own, "i32"))]

    zero = b.filled((), b.constant(0, "i32"))
    return b.load(b.generic(len(x.shape), [(x, x.axes)], [(zero, [])], body)[0], [])


def reduce(b: Builder, x: Value) -> Value:
    """One or two reductions of the same rows, whose results may go back into those rows."""
    kept, count = _split(b, x)
    outs = [start(b, x, kept, new_element(b, x)) for _ in range(b.draw.pick([1, 2], [5, 1]))]

    def body(own: Value, *totals: Value) -> list[Value]:
        term = expression(b, [own], x.element) if b.draw.chance(0.3) else own
        return [any_combiner(b, t.element, count)(t, convert(b, term, t.element)) for t in totals]

    rank, rows = len(x.shape), [(x, x.axes)]
    results = b.generic(rank, rows, [(out, kept) for out in outs], body)
    b.scope += results[:-1]
    if not b.draw.chance(0.5):
        return results[-1]
    rows += [(result, kept) for result in results]
    out = [(b.empty(x.shape, x.element), x.axes)]
    return b.generic(rank, rows, out, lambda *e: [expression(b, e[:-1], x.element)])[0]


def extreme_with_nans(b: Builder, x: Value) -> Value | None:
    if x.element not in EXACT:
        return None
    kept, op = _split(b, x)[0], b.draw.pick(EXTREMES)

    def body(own: Value, best: Value) -> list[Value]:
        return [apply(b, op, best, sometimes_nan(b, own), bound=max(own.bound, SMALL))]

    best = b.generic(len(x.shape), [(x, x.axes)], [(start(b, x, kept, x.element), kept)], body)
    return b.map(best, x.element, lambda own: without_nan(b, own))


def search(b: Builder, x: Value) -> Value | None:
    """The first or last position of the greatest or least element."""
    if not x.shape:
        return None
    axis = b.draw.pick(x.axes[::-1])
    kept = [other for other in x.axes if other != axis]
    outs = [start(b, x, kept, x.element), start(b, x, kept, b.draw.pick(["i32", "i64"]))]
    test = b.draw.pick("ou" if x.element in EXACT else "su") + b.draw.pick(["gt", "lt", "ge", "le"])

    def body(own: Value, best: Value, where: Value) -> list[Value]:
        at = Value(b.loop_indices(len(x.shape))[axis], "index", "index")
        wins = compare(b, test, own, best)
        return [
            select(b, wins, own, best),
            select(b, wins, cast(b, "index_cast", at, where.element), where),
        ]

    best, where = b.generic(len(x.shape), [(x, x.axes)], [(out, kept) for out in outs], body)
    b.scope.append(best)
    return where


def scan(b: Builder, x: Value) -> Value | None:
    """As one generic, which stores its running value before or after each term."""
    if not x.shape:
        return None
    axis = b.draw.pick(x.axes[::-1])
    kept = [other for other in x.axes if other != axis]
    outs = [(start(b, x, kept, x.element), kept), (b.empty(x.shape, x.element), x.axes)]

    def body(own: Value, before: Value, _: Value) -> list[Value]:
        after = any_combiner(b, x.element, most(x.shape[axis]))(before, own)
        return [after, replace(b.draw.pick([after, before]), bound=after.bound)]

    return b.generic(len(x.shape), [(x, x.axes)], outs, body)[1]


def _fold(b: Builder, op: str, x: Value, axis: int, first: float) -> Value:
    kept = [other for other in x.axes if other != axis]
    out = b.filled(tuple(x.shape[a] for a in kept), b.constant(first, x.element))
    return b.generic(len(x.shape), [(x, x.axes)], [(out, kept)], lambda a, t: [apply(b, op, t, a)])[
        0
    ]


def _per_row(b: Builder, x: Value, row: Value, axis: int, body: Callable[..., Value]) -> Value:
    ins = [(x, x.axes), (row, [other for other in x.axes if other != axis])]
    out = [(b.empty(x.shape, x.element), x.axes)]
    return b.generic(len(x.shape), ins, out, lambda own, whole, _: [body(own, whole)])[0]


def softmax(b: Builder, x: Value, axis: int) -> Value:
    """Of f32 or f64, as one op or spelled out."""
    if not b.draw.chance(0.6):
        operands = f"ins({typed([x])}) outs({typed([b.empty(x.shape, x.element)])})"
        return b.tensor(f"linalg.softmax dimension({axis}) {operands} ->", x.shape, x.element)
    top = _fold(b, b.draw.pick(["maximumf", "maxnumf"]), x, axis, -(2**40))
    weights = _per_row(b, x, top, axis, lambda a, m: apply(b, "math.exp", apply(b, "subf", a, m)))
    sums = _fold(b, "addf", weights, axis, 0)
    return _per_row(b, weights, sums, axis, lambda a, s: apply(b, "divf", a, s))


def _log_softmax(b: Builder, x: Value, axis: int) -> Value:
    top = _fold(b, "maximumf", x, axis, -(2**40))
    shifted = _per_row(b, x, top, axis, lambda a, m: apply(b, "subf", a, m))
    sums = _fold(b, "addf", b.map([shifted], x.element, lambda a: apply(b, "math.exp", a)), axis, 0)
    return _per_row(
        b, shifted, sums, axis, lambda a, s: apply(b, "subf", a, apply(b, "math.log", s))
    )


def _norm(b: Builder, x: Value, axis: int) -> Value:
    def mean(sums: Value) -> Value:
        return apply(b, "divf", sums, max(most(x.shape[axis]), 1))

    sums = _fold(b, "addf", x, axis, 0)
    centred = _per_row(b, x, sums, axis, lambda a, s: apply(b, "subf", a, mean(s)))
    squares = b.map([centred], x.element, lambda a: apply(b, "mulf", a, a))

    def scaled(own: Value, sums: Value) -> Value:
        return apply(b, "mulf", own, apply(b, "math.rsqrt", apply(b, "addf", mean(sums), 1)))

    return _per_row(b, centred, _fold(b, "addf", squares, axis, 0), axis, scaled)


def _function(b: Builder, x: Value, _: int) -> Value:
    op = b.draw.pick(["exp", "tanh", "erf", "exp2", "expm1", "atan", "sin", "cbrt", "sinh"])
    return b.map([x], x.element, lambda own: apply(b, f"math.{op}", own))


def approximated(b: Builder, x: Value, element: str) -> Value:
    """Softmax, a norm or a transcendental function of `x`, which has at least one axis."""
    wide = "f64" if element == "f64" else "f32"
    rows = converted(b, converted(b, x, element, SMALL), wide, SMALL)
    axis = b.draw.pick(x.axes[::-1], [4] + [1] * (len(x.shape) - 1))
    result = b.draw.pick([softmax, _log_softmax, _norm, _function])(b, rows, axis)
    if element != wide:
        result = b.map([result], element, lambda own: cast(b, "truncf", own, element))
    # The reference adds a row's terms one by one, and rounds each time.
    drift = most(x.shape[axis]) * (2**-24 if wide == "f32" else 2**-53)
    return replace(result, tolerance=TOLERANCES[element] + drift)


def approximate(b: Builder, x: Value) -> Value | None:
    if b.place.depth or not x.shape:
        return None
    return approximated(b, x, x.element if x.element in EXACT else "f32")


STEPS = [reduce, total, extreme_with_nans, search, scan, approximate]
