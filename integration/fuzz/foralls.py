"""Work on a part of a tensor: one window in place, or the iterations of a forall.

No two iterations write one element, so the result is defined. But they read whatever earlier steps
wrote, so nearly every join matters.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from fuzz.builder import (
    EXACT,
    Builder,
    Extent,
    Value,
    Varying,
    assigned,
    listed,
    most,
    types,
    volume,
)
from fuzz.reductions import approximated
from fuzz.scalars import expression, sample
from fuzz.state import latest_like
from fuzz.tensors import Window, any_window

#: The mappings that a forall may have, by what runs it.
MAPPINGS = {
    "host": ["block", "block", "block", "", "", "warp", "thread"],
    "block": ["thread", "thread", "warp", ""],
    "warp": ["lane", "thread", ""],
    "thread": [""],
}


def _worked(b: Builder, part: Value, counts: Sequence[int]) -> Value:
    b.scope.append(part)
    since = len(b.scope)
    b.chain(counts)
    return latest_like(b, part, since)


def update(b: Builder, x: Value) -> Value | None:
    """Takes a slice out, works on it, and puts it back."""
    if not b.can_slice(x) or not b.can_nest():
        return None
    window, place = any_window(b, x), b.place
    b.place = replace(place, depth=place.depth + 1)
    part = _worked(b, window.extract(b, x), [1, 1, 2])
    b.place = place
    return window.insert(b, part, x)


@contextmanager
def _forall(
    b: Builder,
    results: Sequence[Value],
    targets: Sequence[Value],
    space: Sequence[tuple[int, Extent, int]],
    mapping: str,
) -> Iterator[tuple[list[str], list[Value]]]:
    """`space` has a start, an end and a step for each loop. Gives the indices and the outputs."""
    at, outs = [b.fresh() for _ in space], b.renamed(targets)
    firsts, ends, steps = zip(*((a, b.extent(end), step) for a, end, step in space), strict=True)
    bounds = f"= ({listed(firsts)}) to ({listed(ends)}) step ({listed(steps)})"
    axes = b.draw.pick(["xyz", [f"linear_dim_{axis}" for axis in range(3)]])
    attributes = listed(f"#gpu.{mapping}<{axis}>" for axis in b.draw.shuffled(axes[: len(at)]))
    level = b.place.level
    with b.region(
        f"{listed(results)} = scf.forall ({listed(at)}) {bounds}"
        f" shared_outs({assigned(outs, targets)}) -> ({types(targets)}) {{",
        f"}} {{mapping = [{attributes}]}}" if mapping else "}",
        [Value(name, "index", "index") for name in at],
        volume(-(-most(end) // step) for _, end, step in space),
    ):
        inner = mapping or ("block" if level == "host" else "thread")
        b.place = replace(b.place, level="thread" if inner == "lane" else inner)
        yield at, outs


def _insert(b: Builder, parts: Sequence[Value], outs: Sequence[Value], window: Window) -> None:
    with b.region("scf.forall.in_parallel {"):
        for part, out in zip(parts, outs, strict=True):
            text = f"{part} into {out}{window.text(b)} : {part.type} into {out.type}"
            b.line(f"tensor.parallel_insert_slice {text}")


def _tile_size(b: Builder, extent: Extent, at: str, step: int) -> Extent | None:
    if step == 1 and not b.draw.chance(0.2):
        return None
    if isinstance(extent, int) and extent % step == 0:
        return step
    if b.draw.chance(0.5):
        text = f"affine.min affine_map<(i)[n] -> (n - i, {step})>({at})[{b.length(extent)}]"
        return Varying(b.op(text), 1, step)
    rest = b.arithmetic("subi", b.length(extent), at)
    return Varying(b.arithmetic("minsi", rest, step), 1, step)


def tiles(b: Builder, x: Value) -> Value | None:
    """Each iteration takes a tile of `x` or of the output, and has steps of its own."""
    if not b.can_slice(x):
        return None
    axes = sorted(b.draw.shuffled(x.axes)[: b.draw.pick([1, 2], [3, 1])])
    steps = []
    for n in (most(x.shape[axis]) for axis in axes):
        options = [1] * 3 * (len(x.shape) > len(axes)) + [2, 4, 7, 16, 32, 50, 256, 1100]
        steps.append(b.draw.size([k for k in options if n / 48 <= k <= max(n, 2)] or [n]))
    count = volume(-(-most(x.shape[axis]) // step) for axis, step in zip(axes, steps, strict=True))
    if not b.can_nest(count):
        return None
    is_last = not b.place.depth and x.element in EXACT and b.draw.chance(0.15)
    is_empty = is_last or b.draw.chance(0.4)
    target = b.empty(x.shape, x.element) if is_empty else b.like(x.shape, x.element)
    target = x if not is_empty and b.draw.chance(0.6) else target
    space = [
        (step * (not is_empty and b.draw.chance(0.2)), x.shape[axis], step)
        for axis, step in zip(axes, steps, strict=True)
    ]
    (result,) = b.renamed([x])
    with _forall(b, [result], [target], space, b.draw.pick(MAPPINGS[b.place.level])) as (
        at,
        (out,),
    ):
        offsets: list[int | str] = [0] * len(x.shape)
        sizes: list[Extent | None] = list(x.shape)
        for axis, index, step in zip(axes, at, steps, strict=True):
            offsets[axis], sizes[axis] = index, _tile_size(b, x.shape[axis], index, step)
        window = Window(offsets, sizes, [1] * len(sizes))
        part = window.extract(b, out if not is_empty and b.draw.chance(0.6) else x)
        part = _worked(b, part, [1, 2, 2, 3])
        if is_last and part.shape:
            part = approximated(b, part, x.element)
        _insert(b, [part], [out], window)
    return replace(result, bound=max(part.bound, target.bound), tolerance=part.tolerance)


def _each_element(b: Builder, x: Value, target: Value, is_defined: bool) -> Value:
    """If `target` is defined, some of its elements may stay, and an iteration may read its own."""
    space = [(0, extent, 1) for extent in x.shape]
    if is_defined and b.draw.chance(0.5):
        space[-1] = b.draw.pick([0, 1]), x.shape[-1], b.draw.pick([1, 3])
    mappings = [mapping for mapping in MAPPINGS[b.place.level] if mapping != "block"]
    (result,) = b.renamed([target])
    with _forall(b, [result], [target], space, b.draw.pick(mappings)) as (at, (out,)):
        others = [each for each in b.tensors() if not each.is_empty and not each.tolerance]
        terms = [b.load(x, at) if b.draw.chance(0.4) else sample(b, x, at)]
        terms += [sample(b, b.draw.recent(others, 0), at)] if b.draw.chance(0.5) else []
        terms += [b.load(out, at)] if is_defined and b.draw.chance(0.5) else []
        value = expression(b, terms, x.element)
        if not is_defined and b.draw.chance(0.3):
            turned = b.arithmetic("addi", at[-1], b.hidden(b.draw.pick([1, 33])))
            at[-1] = b.arithmetic("remui", turned, b.length(x.shape[-1]))
        cell = b.tensor(f"tensor.from_elements {value} :", (), x.element)
        _insert(b, [cell], [out], Window(at, [None] * len(at), [1] * len(at)))
    return replace(result, bound=max(value.bound, target.bound))


def elements(b: Builder, x: Value) -> Value | None:
    """An iteration for each element."""
    if not 0 < len(x.shape) <= 3 or x.is_empty:
        return None
    if b.draw.chance(0.4):
        return _each_element(b, x, b.draw.pick([x, b.like(x.shape, x.element)]), True)
    return _each_element(b, x, b.empty(x.shape, x.element), False)


def staged(b: Builder, x: Value) -> Value | None:
    """Two foralls, with a buffer in a named memory space between them."""
    if not 0 < len(x.shape) <= 3 or x.is_empty or b.place.level == "host":
        return None
    fits = b.place.level == "block" and b.place.depth == 1 and volume(x.shape) <= 2048
    space = b.draw.pick(["workgroup", "global"] if fits else ["global"])
    text = f"bufferization.alloc_tensor({b.dynamic_sizes(x.shape)})"
    stage = b.tensor(f"{text} {{memory_space = #gpu.address_space<{space}>}} :", x.shape, x.element)
    return _each_element(b, _each_element(b, x, stage, False), b.empty(x.shape, x.element), False)


def pair(b: Builder, x: Value) -> Value | None:
    """A forall over rows with two outputs, which may start as one tensor and swap their rows."""
    if len(x.shape) < 2 or not b.can_slice(x) or not b.can_nest(most(x.shape[0])):
        return None
    targets = [x, b.like(x.shape, x.element)]
    results = b.renamed(targets)
    mapping = b.draw.pick(MAPPINGS[b.place.level])
    with _forall(b, results, targets, [(0, x.shape[0], 1)], mapping) as (at, outs):
        window = Window([*at, *[0] * len(x.shape[1:])], [None, *x.shape[1:]], [1] * len(x.shape))
        rows = [window.extract(b, source) for source in [x, *outs]]
        b.scope += rows
        rows.append(_worked(b, b.draw.pick(rows), [1, 1, 2]))
        parts = b.draw.shuffled([rows[-1], b.draw.pick(rows)])
        _insert(b, parts, outs, window)
    bound = max(row.bound for row in rows)
    b.scope.append(replace(results[1], bound=bound))
    return replace(results[0], bound=bound)


STEPS = [update, tiles, elements, staged, pair]
