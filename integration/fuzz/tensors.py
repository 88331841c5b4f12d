"""Steps that compute each element alone, or only move elements."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from fuzz.builder import (
    EXACT,
    Builder,
    Extent,
    Shape,
    Value,
    Varying,
    declared,
    least,
    listed,
    most,
    typed,
    types,
    volume,
)
from fuzz.scalars import (
    any_scalar,
    below,
    cast,
    compare,
    condition,
    convert,
    expression,
    sample,
    select,
    tame,
    unknown_below,
)


def converted(b: Builder, x: Value, element: str, bound: float) -> Value:
    """`x` with these elements. It is no op if it has them."""
    if x.element == element and (element not in EXACT or x.bound <= bound):
        return x
    return b.map([x], element, lambda own: tame(b, convert(b, own, element), bound))


def new_element(b: Builder, x: Value) -> str:
    return b.draw.pick(b.theme.elements) if b.draw.chance(0.25) else x.element


def pointwise(b: Builder, x: Value) -> Value:
    """The other operand may be broadcast, and the destination may be any tensor."""
    axes = [axis for axis in x.axes if not b.draw.chance(0.2)]
    y = b.like(tuple(x.shape[axis] for axis in axes), new_element(b, x))
    element, use = new_element(b, x), b.draw.pick(["empty", "overwrite", "read"], [3, 2, 1])
    if use == "empty":
        out = b.empty(x.shape, element)
    else:
        out = x if x.element == element and b.draw.chance(0.5) else b.like(x.shape, element)

    def body(*elements: Value) -> list[Value]:
        return [expression(b, elements if use == "read" else elements[:-1], element)]

    return b.generic(len(x.shape), [(x, x.axes), (y, axes)], [(out, x.axes)], body)[0]


def named(b: Builder, x: Value) -> Value | None:
    """Pointwise ops that are not generics."""
    if x.element in EXACT and 2 * x.bound > EXACT[x.element] or x.element == "i1":
        return None
    y, kind = b.like(x.shape, x.element, x.bound), "f" if x.element in EXACT else "i"
    match b.draw.below(4):
        case 0:
            text = f"arith.sub{kind} {x}, {y} :"
        case 1:
            text = f"linalg.add ins({typed([x, y])}) outs({typed([b.draw.pick([x, y])])}) ->"
        case 2:
            text = f"linalg.copy ins({typed([x])}) outs({typed([y])}) ->"
        case _:
            return select(b, condition(b), x, y)
    return b.tensor(text, x.shape, x.element, x.bound + y.bound)


def transpose(b: Builder, x: Value) -> Value | None:
    if len(x.shape) < 2:
        return None
    order = b.draw.shuffled(x.axes[::-1])
    out = b.empty(tuple(x.shape[axis] for axis in order), x.element)
    text = f"linalg.transpose ins({typed([x])}) outs({typed([out])}) permutation = {order}"
    return replace(out, name=b.op(text), bound=x.bound)


def broadcast(b: Builder, x: Value) -> Value | None:
    if len(x.shape) > 3:
        return None
    axis = b.draw.below(len(x.shape) + 1)
    out = b.empty((*x.shape[:axis], b.new_size(x.shape), *x.shape[axis:]), x.element)
    text = f"linalg.broadcast ins({typed([x])}) outs({typed([out])}) dimensions = [{axis}]"
    return replace(out, name=b.op(text), bound=x.bound)


def gather(b: Builder, x: Value) -> Value | None:
    """Reads `x` at other places than it writes, perhaps into `x` itself."""
    if x.is_empty or not x.shape:
        return None
    axes = [axis for axis in x.axes if not b.draw.chance(0.4)]
    keys = b.like(tuple(x.shape[axis] for axis in axes), new_element(b, x))
    out = b.draw.pick([x, b.empty(x.shape, x.element)])

    def body(key: Value, old: Value) -> list[Value]:
        at = b.loop_indices(len(x.shape))
        if b.draw.chance(0.5):
            axis = b.draw.pick(x.axes)
            offset = cast(b, "index_castui", convert(b, key, "i8"), "index")
            at[axis] = b.arithmetic("addi", at[axis], offset.name)
        return [expression(b, [sample(b, x, at), old if out is x else key], x.element)]

    return b.generic(len(x.shape), [(keys, axes)], [(out, x.axes)], body)[0]


def create(b: Builder, x: Value) -> Value:
    """A tensor like `x`, made of scalars."""
    kind = b.draw.pick(["fill", "splat", "generate", "constant", "elements"])
    sizes, static = b.dynamic_sizes(x.shape), [False] * len(x.shape)
    is_small = all(isinstance(n, int) and n for n in x.shape) and volume(x.shape) <= 16
    if kind == "constant" and is_small and x.element != "i1":
        data = b.make_data([most(n) for n in x.shape], "f64").astype(
            float if x.element in EXACT else int
        )
        return b.tensor(f"arith.constant dense<{data.tolist()}> :", x.shape, x.element, 8, static)
    if kind == "generate" and x.shape:
        result, at = b.value(x.shape, x.element), [b.fresh() for _ in x.shape]
        head = f"{result} = tensor.generate {sizes} {{ ^bb0({listed(f'{i}: index' for i in at)}):"
        with b.region(head, f"}} : {result.type}"):
            value = expression(b, [Value(i, "index", "index") for i in at], x.element)
            b.line(f"tensor.yield {typed([value])}")
        return replace(result, bound=value.bound)
    value = convert(b, any_scalar(b), x.element)
    if kind == "elements" and is_small:
        options = [value, b.constant(1, x.element)]
        text = (
            f"tensor.from_elements {listed(b.draw.pick(options) for _ in range(volume(x.shape)))}"
        )
        return b.tensor(f"{text} :", x.shape, x.element, max(value.bound, 1), static)
    if kind == "splat":
        text = f"tensor.splat {value}{f'[{sizes}]' if sizes else ''} :"
        return b.tensor(text, x.shape, x.element, value.bound)
    return b.filled(x.shape, value)


def _position(b: Builder, x: Value) -> list[str]:
    return [b.index(below(b, least(extent))) for extent in x.shape]


def load(b: Builder, x: Value) -> Value | None:
    if x.is_empty:
        return None
    if not (b.may_fail and x.shape):
        return b.load(x, _position(b, x))
    value = b.load(x, [unknown_below(b, most(x.shape[0]) * 3 // 2), *_position(b, x)[1:]])
    # A read that nothing uses is dropped, and its check with it.
    b.line(f'cf.assert {compare(b, "ne", convert(b, value, "i32"), 5)}, "unlucky"')
    return value


def store(b: Builder, x: Value) -> Value | None:
    if x.is_empty:
        return None
    value = expression(b, [b.load(x, _position(b, x))], x.element)
    return b.store(value, x, _position(b, x))


@dataclass(frozen=True)
class Window:
    """`sizes` has None for an axis of one element that the slice drops."""

    offsets: Sequence[int | str]
    sizes: Sequence[Extent | None]
    strides: Sequence[int | str]

    @property
    def shape(self) -> Shape:
        return tuple(size for size in self.sizes if size is not None)

    def text(self, b: Builder) -> str:
        sizes = listed(1 if size is None else b.extent(size) for size in self.sizes)
        return f"[{listed(self.offsets)}] [{sizes}] [{listed(self.strides)}]"

    def extract(self, b: Builder, x: Value) -> Value:
        text = f"tensor.extract_slice {x}{self.text(b)} : {x.type} to"
        return b.tensor(text, self.shape, x.element, x.bound)

    def insert(self, b: Builder, part: Value, x: Value) -> Value:
        text = f"tensor.insert_slice {part} into {x}{self.text(b)} : {part.type} into"
        return b.tensor(text, x.shape, x.element, max(part.bound, x.bound))


def _run(b: Builder, extent: Extent) -> tuple[int | str, Extent | None, int | str]:
    """The offset, size and stride of a window along one axis."""
    n = least(extent)
    kind = b.draw.pick(["whole", "part", "one", "varying"], [3, 6, 1.5, 1])
    if kind == "whole" or n == 0:
        return 0, extent, 1
    if kind == "one":
        return below(b, n), None, 1
    stride = b.draw.pick([1, 2, 3], [6, 2, 0.5])
    room = (n - 1) // stride + 1
    size = max(b.draw.pick([(room + 1) // 2, room - 1, room - 2, room - 4, room // 4, room, 1]), 1)
    slack = n - (size - 1) * stride
    offset = (
        b.draw.pick([0, slack - 1, min(4, slack - 1)]) if b.draw.chance(0.5) else below(b, slack)
    )
    if kind != "varying":
        return offset, size, b.hidden(stride) if b.draw.chance(0.05) else stride
    fewest = b.draw.pick([1, 0])
    name = b.arithmetic("addi", unknown_below(b, size + 1 - fewest, 0.6), fewest)
    return offset, Varying(name, fewest, size), stride


def any_window(b: Builder, x: Value) -> Window:
    runs = []
    for extent in x.shape:
        with b.draw.group("axis"):
            runs.append(_run(b, extent))
    return Window(*zip(*runs, strict=True))


def extract(b: Builder, x: Value) -> Value | None:
    return any_window(b, x).extract(b, x) if b.can_slice(x) else None


def insert(b: Builder, x: Value) -> Value | None:
    if not b.can_slice(x):
        return None
    window = any_window(b, x)
    return window.insert(b, b.like(window.shape, x.element), x)


def move(b: Builder, x: Value) -> Value | None:
    """Copies a window to another place, which may overlap it."""
    if not b.can_slice(x):
        return None
    window = any_window(b, x)
    part = window.extract(b, x)
    if b.draw.chance(0.5):
        part = pointwise(b, part)
    offsets = [
        0 if size == extent else below(b, least(extent) - most(size or 1) + 1)
        for size, extent in zip(window.sizes, x.shape, strict=True)
    ]
    target = Window(offsets, window.sizes, [1] * len(offsets))
    return target.insert(b, converted(b, part, x.element, 2**30), b.like(x.shape, x.element))


def assemble(b: Builder, x: Value) -> Value | None:
    """Fills an empty tensor with two windows, side by side or interleaved."""
    if not b.can_slice(x):
        return None
    if isinstance(n := x.shape[axis := b.draw.pick(x.axes)], Varying) or n < 2:
        return None
    out, sizes = b.empty(x.shape, x.element), [(n + 1) // 2, n // 2]
    second, stride = b.draw.pick([(sizes[0], 1), (1, 2)])
    for offset, size in b.draw.shuffled([(0, sizes[0]), (second, sizes[1])]):
        window = Window(
            [offset if a == axis else 0 for a in x.axes],
            [size if a == axis else x.shape[a] for a in x.axes],
            [stride if a == axis else 1 for a in x.axes],
        )
        part = window.extract(b, x) if b.draw.chance(0.3) else b.like(window.shape, x.element)
        out = window.insert(b, part, out)
    return out


def _sum(b: Builder, extents: Sequence[Extent]) -> Extent:
    if all(isinstance(extent, int) for extent in extents):
        return sum(map(most, extents))
    name = b.length(extents[0])
    for extent in extents[1:]:
        name = b.arithmetic("addi", name, b.length(extent))
    return Varying(name, sum(map(least, extents)), sum(map(most, extents)))


def padded(
    b: Builder, x: Value, low: Sequence[int], high: Sequence[int], fill: Value | None
) -> Value:
    """With no `fill`, the padding depends on its position."""
    margins = list(zip(low, x.shape, high, strict=True))
    shape = tuple(
        _sum(b, [n, before + after]) if before + after else n for before, n, after in margins
    )
    after = [b.hidden(n) if b.draw.chance(0.1) else n for n in high]
    at = [Value(b.fresh(), "index", "index") for _ in shape]
    dynamic = [b.is_dynamic(n) or isinstance(k, str) for n, k in zip(x.shape, after, strict=True)]
    name, type = b.fresh(), b.type(shape, x.element, dynamic)
    head = f"{name} = tensor.pad {x} low[{listed(low)}] high[{listed(after)}]"
    with b.region(f"{head} {{ ^bb0({declared(at)}):", f"}} : {x.type} to {type}"):
        fill = fill or expression(b, at, x.element)
        b.line(f"tensor.yield {typed([fill])}")
    return b.tensor(f"tensor.cast {name} : {type} to", shape, x.element, max(x.bound, fill.bound))


def pad(b: Builder, x: Value) -> Value | None:
    low, high = ([b.draw.pick([0, 1, 0, 4]) for _ in x.shape] for _ in range(2))
    if not x.shape or not b.fits(
        most(n) + i + j for n, i, j in zip(x.shape, low, high, strict=True)
    ):
        return None
    fill = None if b.draw.chance(0.3) else convert(b, any_scalar(b), x.element)
    return padded(b, x, low, high, fill)


def concat(b: Builder, x: Value) -> Value | None:
    if not x.shape or not b.fits([3, *x.shape]):
        return None
    axis, pieces = b.draw.pick(x.axes), [x]
    for _ in range(b.draw.pick([1, 1, 2])):
        size = b.draw.pick([x.shape[axis], 1, 4])
        pieces.append(b.like((*x.shape[:axis], size, *x.shape[axis + 1 :]), x.element))
    pieces = b.draw.shuffled(pieces)
    sizes = [piece.shape[axis] for piece in pieces]
    shape = (*x.shape[:axis], _sum(b, sizes), *x.shape[axis + 1 :])
    dynamic = [any(b.is_dynamic(piece.shape[a]) for piece in pieces) for a in x.axes]
    text = f"tensor.concat dim({axis}) {listed(pieces)} : ({types(pieces)}) ->"
    return b.tensor(text, shape, x.element, max(piece.bound for piece in pieces), dynamic)


def reshape(b: Builder, x: Value) -> Value | None:
    """Joins two neighbouring axes, or splits one."""
    if not x.shape or isinstance(n := x.shape[axis := b.draw.pick(x.axes)], Varying):
        return None
    dynamic = [b.is_dynamic(extent) for extent in x.shape]
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    if after and isinstance(after[0], int) and not b.draw.chance(0.4):
        op, shape, sizes = "collapse", (*before, n * after[0], *after[1:]), ""
        dynamic[axis : axis + 2] = [dynamic[axis] or dynamic[axis + 1]]
    elif n and len(x.shape) < 5:
        inner = b.draw.pick([d for d in range(1, min(n, 256) + 1) if n % d == 0])
        op, shape = "expand", (*before, n // inner, inner, *after)
        dynamic.insert(axis + 1, False)
        outer = b.arithmetic("divui", b.length(n), inner) if dynamic[axis] else n // inner
        extents = [*map(b.extent, before), outer, inner, *map(b.extent, after)]
        sizes = f"output_shape [{listed(extents)}]"
    else:
        return None
    rank = max(len(shape), len(x.shape))
    groups = [[i, i + 1] if i == axis else [i] for i in range(rank) if i != axis + 1]
    text = f"tensor.{op}_shape {x} {groups} {sizes} : {x.type} into"
    return b.tensor(text, shape, x.element, x.bound, dynamic)


def pack(b: Builder, x: Value) -> Value | None:
    """Cuts one axis into tiles, the last of them padded. It may be unpacked again."""
    if not 0 < len(x.shape) < 4 or x.is_empty or any(map(b.is_dynamic, x.shape)):
        return None
    axis, tile = b.draw.pick(x.axes), b.draw.pick([2, 3, 8])
    shape = (*x.shape[:axis], -(-most(x.shape[axis]) // tile), *x.shape[axis + 1 :], tile)
    if any(map(b.is_dynamic, shape)) or not b.fits(shape):
        return None
    tiling = f"inner_dims_pos = [{axis}] inner_tiles = [{tile}] into"
    padding = f"padding_value({typed([b.constant(1, x.element)])})"
    text = f"linalg.pack {x} {padding} {tiling} {b.empty(shape, x.element)} : {x.type} ->"
    tiles = b.tensor(text, shape, x.element, max(x.bound, 1))
    if not b.draw.chance(0.5):
        return tiles
    tiles = pointwise(b, tiles)
    text = f"linalg.unpack {tiles} {tiling} {b.empty(x.shape, tiles.element)} : {tiles.type} ->"
    return b.tensor(text, x.shape, tiles.element, tiles.bound)


STEPS = [pointwise, named, transpose, broadcast, gather, create, load, store, extract, insert]
STEPS += [move, assemble, pad, concat, reshape, pack]
