"""Contractions, sliding windows and attention."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from fuzz.builder import EXACT, SMALL, Access, Builder, Extent, Value, Varying, typed, volume
from fuzz.reductions import TOLERANCES, any_combiner, softmax
from fuzz.scalars import add, apply, cast, compare, convert, multiply, select
from fuzz.tensors import converted, padded

#: How many times more multiplications than elements a step may have.
SLACK = 32
MINUS_INFINITY = "0xFF800000"


def _accumulator(b: Builder, element: str, terms: int) -> str:
    if element not in EXACT:
        return b.draw.pick(["i32", element, "i64"], [8, 1, 1]) if element != "i64" else element
    is_exact = SMALL + terms * SMALL**2 <= EXACT[element]
    return element if element == "f64" or is_exact and b.draw.chance(0.5) else "f32"


def _initial(b: Builder, shape: tuple[Extent, ...], element: str) -> Value:
    if b.draw.chance(0.3):
        return b.like(shape, element, SMALL)
    return b.filled(shape, b.constant(b.draw.pick([0, 0, 1]), element))


def _contract(
    b: Builder, extents: Sequence[Extent], factors: list[Access], kept: list[int]
) -> Value:
    """The factors are at most SMALL, or bytes."""
    terms = volume(n for loop, n in enumerate(extents) if loop not in kept)
    element = _accumulator(b, factors[0][0].element, terms)
    if factors[0][0].element != factors[1][0].element and element != "f64":
        element = "f32"
    out = _initial(b, tuple(extents[loop] for loop in kept), element)

    def body(lhs: Value, rhs: Value, before: Value) -> list[Value]:
        term = multiply(b, convert(b, lhs, element), convert(b, rhs, element))
        return [replace(add(b, before, term), bound=SMALL + terms * term.bound)]

    return b.generic(len(extents), factors[:: b.draw.pick([1, -1])], [(out, kept)], body)[0]


def _weights(b: Builder, shape: tuple[Extent, ...], x: Value) -> Value:
    """Mostly of the type of `x`. Beside halves they may be bytes, as after quantization."""
    if x.element in ("f16", "bf16") and volume(shape) < 2**13 and b.draw.chance(0.15):
        return b.like(shape, "i8")
    return b.like(shape, x.element, SMALL)


def matmul(b: Builder, x: Value) -> Value | None:
    if len(x.shape) not in (2, 3) or x.element == "i1":
        return None
    *batch, m, k = x.shape
    n = b.new_size([*batch, m])
    if not b.fits([*x.shape, n], SLACK):
        return None
    x = converted(b, x, x.element, SMALL)
    y = b.like((*batch, k, n), x.element, SMALL)
    out = _initial(b, (*batch, m, n), _accumulator(b, x.element, volume([k])))
    text = f"linalg.{'batch_' * len(batch)}matmul ins({typed([x, y])}) outs({typed([out])}) ->"
    return b.tensor(text, out.shape, out.element, SMALL + volume([k]) * SMALL**2)


def contraction(b: Builder, x: Value) -> Value | None:
    """Each axis of `x` is summed, a batch or a row, and any order of axes is allowed."""
    if not x.shape:
        return None
    summed = [b.draw.pick(x.axes[::-1], [3] + [1] * (len(x.shape) - 1))]
    roles = {a: b.draw.pick(["row", "batch", "sum"], [6, 2, 1]) for a in x.axes if a not in summed}
    summed += [axis for axis, role in roles.items() if role == "sum"]
    extents = list(x.shape)
    for _ in range(b.draw.pick([1, 0, 2], [8, 1, 1]) if len(x.shape) < 4 else 1):
        extents.append(b.new_size(n for loop, n in enumerate(extents) if loop not in summed))
    if not b.fits(extents, SLACK):
        return None
    columns = list(range(len(x.shape), len(extents)))
    other = [axis for axis, role in roles.items() if role == "batch"]
    other += b.draw.pick([summed + columns, columns + summed])
    kept = [loop for loop in range(len(extents)) if loop not in summed]
    if b.draw.chance(0.25):
        other, kept = b.draw.shuffled(other), b.draw.shuffled(kept)
    x = converted(b, x, x.element, SMALL)
    y = _weights(b, tuple(extents[loop] for loop in other), x)
    return _contract(b, extents, [(x, x.axes), (y, other)], kept)


def sliding(b: Builder, x: Value) -> Value | None:
    """Pooling, or a depthwise or full convolution, over one or two neighbouring axes."""
    if not x.shape or x.is_empty or any(isinstance(n, Varying) for n in x.shape):
        return None
    count = min(b.draw.pick([2, 1]), max(len(x.shape) - 1, 1))
    first = b.draw.below(len(x.shape) - count + 1)
    spatial = x.axes[first : first + count]
    others = [axis for axis in x.axes if axis not in spatial]
    kind = b.draw.pick(["pool", "depthwise", "full"], [1, 1, 2]) if others else "pool"
    x = converted(b, x, x.element, SMALL)
    if b.draw.chance(0.5):
        margins = [int(axis in spatial) for axis in x.axes]
        x = padded(b, x, margins, margins, b.constant(b.draw.pick([0, 0, 1]), x.element))

    extents: list[Extent] = list(x.shape)
    indices: list[int | str] = list(x.axes)
    for axis in spatial:
        n = volume([x.shape[axis]])
        stride, dilation = b.draw.pick([1, 2, 3], [5, 3, 1]), b.draw.pick([1, 2], [5, 1])
        taps = min(b.draw.size([1, 2, 3, 3, 3, 5]), (n - 1) // dilation + 1)
        extents[axis] = (n - (taps - 1) * dilation - 1) // stride + 1
        indices[axis] = f"d{axis} * {stride} + d{len(extents)} * {dilation}"
        extents.append(taps)
    window, kept = list(range(len(x.shape), len(extents))), x.axes
    if kind == "pool":
        shape = b.empty(tuple(extents[loop] for loop in window), x.element)
        out = _initial(b, tuple(extents[: len(kept)]), x.element)
        combine = any_combiner(b, x.element, volume(shape.shape))
        ins: list[Access] = [(x, indices), (shape, window)]
        return b.generic(len(extents), ins, [(out, kept)], lambda a, _, t: [combine(t, a)])[0]

    channel = b.draw.pick(others[::-1])
    window = b.draw.pick([[*window, channel], [channel, *window]])
    if kind == "full":
        size = b.new_size(extents[axis] for axis in kept if axis != channel)
        while not b.fits([*extents, size], SLACK) and size > 1:
            size //= 2
        window.insert(b.draw.pick([0, len(window)]), len(extents))
        kept = [len(extents) if axis == channel else axis for axis in kept]
        extents.append(size)
    weights = _weights(b, tuple(extents[loop] for loop in window), x)
    return _contract(b, extents, [(x, indices), (weights, window)], kept)


def _masked(b: Builder, score: Value, row: str, key: str, kind: str, keys: int) -> Value:
    """Every row sees key 0 or its own, so none is NaN."""
    if kind == "length":
        lengths = b.argument((1,), "i8")
        length = cast(b, "index_castui", b.load(lengths, [b.index(0)]), "index").name
        last = b.arithmetic("remui", length, keys)
    else:
        last = b.arithmetic("minsi", b.arithmetic("addi", row, b.draw.pick([0, 5, 70])), keys - 1)
    position, end = (Value(name, "index", "index") for name in (key, last))
    if b.draw.chance(0.5):
        seen = compare(b, b.draw.pick(["sle", "ule"]), position, end)
    else:
        seen = compare(b, b.draw.pick(["sgt", "ugt"]), apply(b, "addi", end, 1), position)
    if kind == "window":
        begin = replace(end, name=b.arithmetic("subi", last, b.draw.pick([3, 40, 100])))
        seen = apply(b, "andi", seen, compare(b, b.draw.pick(["sge", "sgt"]), position, begin))
    fill = b.draw.pick([MINUS_INFINITY, "-1.0e30"])
    return select(b, seen, score, replace(score, name=b.hoisted(f"arith.constant {fill} : f32")))


def attention(b: Builder, x: Value) -> Value | None:
    """`x` gives the queries if it has a fitting shape. Heads may share their keys."""
    if b.place.depth:
        return None
    element = x.element if x.element in ("f16", "bf16", "f32") else "f16"
    if not (2 <= len(x.shape) <= 4 and 8 <= volume(x.shape[-1:]) <= 128) or b.draw.chance(0.5):
        heads, rows = b.draw.size([1, 1, 2, 3]), b.draw.size([1, 4, 17, 40, 64, 70, 130])
        x = b.argument((heads, rows, b.draw.size([8, 16, 24, 32, 64, 64, 80, 128])), element)
    q, depth = converted(b, x, element, SMALL), volume(x.shape[-1:])
    room = 400_000 // volume(x.shape)
    keys = b.draw.size([8, *(n for n in [9, 33, 64, 100, 128, 200, 260, 600] if n <= room)])
    rank = len(q.shape)
    row, inner, key = rank - 2, rank - 1, rank
    shared = [axis for axis in range(row) if not b.draw.chance(0.3)]
    stored = [*shared, *b.draw.pick([[key, inner], [inner, key]], [5, 1])]
    extents = [*q.shape, keys]
    k, v = (b.argument(tuple(extents[loop] for loop in stored), element) for _ in range(2))

    def product(lhs: Access, rhs: Access, kept: list[int]) -> Value:
        def body(first: Value, second: Value, before: Value) -> list[Value]:
            term = apply(b, "mulf", convert(b, first, "f32"), convert(b, second, "f32"))
            return [apply(b, "addf", before, term)]

        zeros = b.filled(tuple(extents[loop] for loop in kept), b.constant(0, "f32"))
        return b.generic(rank + 1, [lhs, rhs], [(zeros, kept)], body)[0]

    def adjust(score: Value) -> Value:
        score = apply(b, "mulf", score, 2 ** -round(math.log2(16 * math.sqrt(depth))))
        if b.draw.chance(0.15):
            score = apply(b, "mulf", apply(b, "math.tanh", score), 3)
        kind = b.draw.pick(["none", "causal", "window", "length"], [3, 3, 1, 1])
        *_, at, against = b.loop_indices(rank)
        return score if kind == "none" else _masked(b, score, at, against, kind, keys)

    per_key = [*range(inner), key]
    scores = b.map([product((q, q.axes), (k, stored), per_key)], "f32", adjust)
    weights = softmax(b, scores, rank - 1)
    if element != "f32":
        weights = b.map([weights], element, lambda own: cast(b, "truncf", own, element))
    result = product((weights, per_key), (v, stored), q.axes)
    # TF32 may be on, and is as coarse as f16.
    return replace(result, tolerance=max(TOLERANCES[element], TOLERANCES["f16"]))


STEPS = [matmul, contraction, sliding, attention]
