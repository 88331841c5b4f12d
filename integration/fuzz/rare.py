"""The parts of the input language that few programs use."""

from __future__ import annotations

from dataclasses import replace

from fuzz.builder import EXACT, Access, Builder, Value, least, listed, most, typed, volume
from fuzz.scalars import apply, below, convert, expression, mix
from fuzz.tensors import Window, any_window, converted, new_element


def _is_static(b: Builder, x: Value) -> bool:
    return bool(x.shape) and not x.is_empty and not any(map(b.is_dynamic, x.shape))


def remap(b: Builder, x: Value) -> Value | None:
    """A generic with two results, whose maps mirror, repeat, skip, permute or take a diagonal."""
    if not _is_static(b, x):
        return None
    indices: list[int | str] = []
    for axis, n in enumerate(map(most, x.shape)):
        options = [f"d{axis}", f"{n - 1} - d{axis}", f"d{axis} floordiv 2", f"{n // 2}"]
        options += [f"(d{axis} + 1) mod {n}", f"(d{axis} * 3 + d0) mod {n}"]
        options += [f"d{other}" for other in x.axes if x.shape[other] == n]
        indices.append(b.draw.pick(options))
    order = b.draw.shuffled(x.axes)
    outs: list[Access] = [
        (b.draw.pick([x, b.empty(x.shape, x.element)]), x.axes),
        (b.empty(tuple(x.shape[axis] for axis in order), new_element(b, x)), order),
    ]

    def body(own: Value, first: Value, second: Value) -> list[Value]:
        mixed = expression(b, [own, first] if outs[0][0] is x else [own], x.element)
        return [mixed, convert(b, b.draw.pick([own, mixed]), second.element)]

    first, second = b.generic(len(x.shape), [(x, indices)], outs, body)
    b.scope.append(second)
    return first


def reshape_by_value(b: Builder, x: Value) -> Value | None:
    if not x.shape:
        return None
    shape = tuple(b.draw.shuffled(x.shape[::-1]))
    sizes = f"tensor<{len(shape)}xindex>"
    extents = b.op(f"tensor.from_elements {listed(map(b.length, shape))} : {sizes}")
    text = f"tensor.reshape {x}({extents}) : ({x.type}, {sizes}) ->"
    return b.tensor(text, shape, x.element, x.bound)


def gather_and_scatter(b: Builder, x: Value) -> Value | None:
    """Takes some slices along the first axis, and may put them back elsewhere."""
    if not _is_static(b, x) or len(x.shape) > 3:
        return None
    n = most(x.shape[0])
    count = min(b.draw.size([1, 2, 3]), n)
    if b.is_dynamic(count) or b.is_dynamic(1):
        return None
    type = f"tensor<{count}x1xindex>"

    def coordinates() -> str:
        first = b.index(below(b, n))
        each = [b.arithmetic("remui", b.arithmetic("addi", first, k), n) for k in range(count)]
        return b.op(f"tensor.from_elements {listed(each)} : {type}")

    text = f"tensor.gather {x}[{coordinates()}] gather_dims([0]) : ({x.type}, {type}) ->"
    rows = b.tensor(text, (count, 1, *x.shape[1:]), x.element, x.bound)
    if not b.draw.chance(0.6):
        return rows
    text = f"tensor.scatter {rows} into {x}[{coordinates()}] scatter_dims([0]) unique"
    return b.tensor(f"{text} : ({rows.type}, {x.type}, {type}) ->", x.shape, x.element, x.bound)


def materialize(b: Builder, x: Value) -> Value:
    if b.draw.chance(0.5):
        return b.tensor(f"bufferization.alloc_tensor() copy({x}) :", x.shape, x.element, x.bound)
    text = f"bufferization.materialize_in_destination {x} in {b.like(x.shape, x.element)}"
    return b.tensor(f"{text} : ({x.type}, {x.type}) ->", x.shape, x.element, x.bound)


def through_memory(b: Builder, x: Value) -> Value | None:
    """Changes an element of a local memref, perhaps in a window of it."""
    if x.is_empty or not x.shape:
        return None
    type = x.type.replace("tensor", "memref")
    whole = b.op(f"memref.alloc({b.dynamic_sizes(x.shape)}) : {type}")
    text = f"bufferization.materialize_in_destination {x} in writable {whole}"
    b.line(f"{text} : ({x.type}, {type}) -> ()")
    places = [listed(b.index(below(b, least(n))) for n in x.shape) for _ in range(2)]
    old = b.scalar(f"memref.load {whole}[{places[0]}] : {type}", x.element, x.bound)
    new = expression(b, [old], x.element)
    b.line(f"memref.store {new}, {whole}[{places[1]}] : {type}")
    text = f"bufferization.to_tensor {whole} restrict{b.draw.pick(['', ' writable'])} : {type} to"
    return b.tensor(text, x.shape, x.element, max(x.bound, new.bound))


def parallel_sum(b: Builder, x: Value) -> Value | None:
    if x.is_empty or not 0 < len(x.shape) < 4 or not b.can_nest():
        return None
    at, zero = [b.fresh() for _ in x.shape], b.constant(0, "i32")
    result, lhs, rhs = b.renamed([zero] * 3)
    firsts, ones = listed([b.index(0)] * len(at)), listed([b.index(1)] * len(at))
    bounds = f"({firsts}) to ({listed(map(b.length, x.shape))}) step ({ones})"
    with b.region(f"{result} = scf.parallel ({listed(at)}) = {bounds} init ({zero}) -> i32 {{"):
        term = convert(b, b.load(x, at), "i32")
        with b.region(f"scf.reduce({term} : i32) {{ ^bb0({lhs}: i32, {rhs}: i32):"):
            total = apply(b, b.draw.pick(["addi", "maxsi", "xori"]), lhs, rhs)
            b.line(f"scf.reduce.return {total} : i32")
    return result


def affine_loop(b: Builder, x: Value) -> Value | None:
    """Walks along the last axis, in steps, reading where an affine map says."""
    if not _is_static(b, x) or volume(x.shape[-1:]) > 300 or not b.can_nest():
        return None
    x, n = converted(b, x, "i32" if x.element in EXACT else x.element, 0), most(x.shape[-1])
    (result, carried), at = b.renamed([x, x]), b.fresh()
    bounds = f"{b.draw.pick([0, 1])} to {n} step {b.draw.pick([1, 2, 3])}"
    head = f"{result} = affine.for {at} = {bounds} iter_args({carried} = {x}) -> ({x.type}) {{"
    with b.region(head):
        formula = b.draw.pick([f"(i - 5) mod {n}", "i floordiv 3", f"{n - 1} - i", "i ceildiv 2"])
        other = b.op(f"affine.apply affine_map<(i) -> ({formula})>({at})")
        row = [b.index(0)] * (len(x.shape) - 1)
        value = mix(b, b.load(b.draw.pick([x, carried]), [*row, other]), b.load(x, [*row, at]))
        b.line(f"affine.yield {typed([b.store(value, carried, [*row, at])])}")
    return result


def window_of_window(b: Builder, x: Value) -> Value | None:
    """Fills a slice of a slice, and puts both back."""
    if not b.can_slice(x):
        return None
    windows: list[tuple[Window, Value]] = []
    part = x
    while len(windows) < 3 and b.can_slice(part):
        windows.append((any_window(b, part), part))
        part = windows[-1][0].extract(b, part)
    b.scope.append(part)
    text = f"linalg.fill ins({typed([b.constant(1, x.element)])}) outs({typed([part])}) ->"
    part = b.tensor(text, part.shape, x.element, 1)
    for window, whole in reversed(windows):
        part = window.insert(b, part, whole)
    return replace(part, bound=max(x.bound, 1))


STEPS = [remap, reshape_by_value, gather_and_scatter, materialize, through_memory]
STEPS += [parallel_sum, affine_loop, window_of_window]
