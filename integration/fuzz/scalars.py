"""Scalar expressions, indices and conditions. None is poison, and every float stays exact."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from fuzz.builder import EXACT, SMALL, WIDTHS, Builder, Extent, Value, least

INTEGER_TESTS = ["slt", "ne", "eq", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge"]
FLOAT_TESTS = [kind + test for kind in "ou" for test in ["lt", "ne", "eq", "le", "gt", "ge"]]
EXTREMES = ["maximumf", "minimumf", "maxnumf", "minnumf"]
NANS = {"f16": "0x7E00", "bf16": "0x7FC0", "f32": "0x7FC00000", "f64": "0x7FF8000000000000"}


def apply(b: Builder, op: str, x: Value, *others: Value | float, bound: float = 0) -> Value:
    """An op of `arith`, unless it names its dialect."""
    operands = [y if isinstance(y, Value) else b.constant(y, x.element) for y in others]
    names = ", ".join(value.name for value in [x, *operands])
    return b.scalar(f"{op if '.' in op else 'arith.' + op} {names} : {x.element}", x.element, bound)


def cast(b: Builder, op: str, x: Value, element: str, bound: float = 0) -> Value:
    return b.scalar(f"arith.{op} {x} : {x.element} to {element}", element, bound)


def compare(b: Builder, test: str, x: Value, y: Value | float) -> Value:
    other = y if isinstance(y, Value) else b.constant(y, x.element)
    kind = "cmpf" if x.element in EXACT else "cmpi"
    return b.scalar(f"arith.{kind} {test}, {x}, {other} : {x.element}", "i1")


def select(b: Builder, condition: Value, x: Value, y: Value) -> Value:
    text = f"arith.select {condition}, {x}, {y} : {x.type}"
    return replace(x, name=b.op(text), bound=max(x.bound, y.bound))


def tame(b: Builder, x: Value, bound: float = SMALL) -> Value:
    """A float of at most `bound`, which is 1 or more, made of the low bits of `x`."""
    if x.element not in EXACT or x.bound <= bound:
        return x
    return _low_bits(b, cast(b, "fptosi", x, "i32"), x.element, bound)


def _low_bits(b: Builder, x: Value, element: str, bound: float) -> Value:
    half = min(2 ** int(math.log2(bound)), SMALL)
    centred = apply(b, "subi", apply(b, "andi", x, 2 * half - 1), half)
    return cast(b, "sitofp", centred, element, half)


def convert(b: Builder, x: Value, element: str) -> Value:
    """Widening floats keeps the value, and narrowing them rounds it."""
    if x.element == element:
        return x
    if x.element == "index":
        return convert(b, cast(b, "index_cast", x, "i32"), element)
    if x.element in EXACT and element in WIDTHS:
        fits = x.bound < 2 ** (WIDTHS[element] - 1) and element != "i1"
        return convert(b, cast(b, "fptosi", x, element if fits else "i32"), element)
    if x.element in EXACT:
        if {x.element, element} == {"f16", "bf16"}:
            return convert(b, convert(b, x, "f32"), element)
        if int(element[-2:]) > int(x.element[-2:]):
            return cast(b, "extf", x, element, x.bound)
        x = tame(b, x, 60000 if element == "f16" else 2**29)
        return cast(b, "truncf", x, element, x.bound * (1.01 if x.bound > EXACT[element] else 1))
    if element in EXACT:
        if WIDTHS[x.element] > 8:
            return _low_bits(b, x, element, SMALL)
        return cast(b, b.draw.pick(["sitofp", "uitofp"]), x, element, 2 ** WIDTHS[x.element] - 1)
    if WIDTHS[element] < WIDTHS[x.element]:
        return cast(b, "trunci", x, element)
    return cast(b, b.draw.pick(["extsi", "extui"]), x, element)


def add(b: Builder, x: Value, y: Value, op: str = "add") -> Value:
    if x.element in WIDTHS:
        return apply(b, f"{op}i", x, y)
    if x.bound + y.bound > EXACT[x.element]:
        x, y = tame(b, x), tame(b, y)
    return apply(b, f"{op}f", x, y, bound=x.bound + y.bound)


def multiply(b: Builder, x: Value, y: Value) -> Value:
    if x.element in WIDTHS:
        return apply(b, "muli", x, y)
    if max(x.bound, 1) * max(y.bound, 1) > EXACT[x.element]:
        x, y = tame(b, x), tame(b, y)
    return apply(b, "mulf", x, y, bound=x.bound * y.bound)


def mix(b: Builder, x: Value, y: Value) -> Value:
    """Depends on both, and on their order."""
    scaled = multiply(b, x, b.constant(1 if x.element == "i1" else 3, x.element))
    return add(b, scaled, convert(b, y, x.element))


def sometimes_nan(b: Builder, x: Value) -> Value:
    nan = replace(x, name=b.hoisted(f"arith.constant {NANS[x.element]} : {x.element}"))
    return select(b, compare(b, "oeq", x, 3), nan, x)


def without_nan(b: Builder, x: Value) -> Value:
    return select(b, compare(b, "uno", x, x), b.constant(7, x.element), x)


def _integer_op(b: Builder, x: Value, y: Value) -> Value:
    pick, width = b.draw.pick, WIDTHS[x.element]
    match pick(["plain", "choice", "shift", "divide", "bits", "wide"], [5, 2, 1, 2, 1, 1]):
        case "choice":
            return select(b, compare(b, pick(INTEGER_TESTS), x, y), mix(b, x, y), y)
        case "shift" if width > 1:
            return apply(b, pick(["shli", "shrsi", "shrui"]), x, apply(b, "andi", y, width - 1))
        case "divide" if width > 1:
            op = pick(["divsi", "remsi", "divui", "remui", "floordivsi", "ceildivsi", "ceildivui"])
            if b.draw.chance(0.5):
                return add(b, apply(b, op, x, pick([3, 4, 7, -2, -5, 100])), y)
            return apply(b, op, x, apply(b, "addi", apply(b, "andi", y, 15), 1))
        case "bits":
            return add(b, apply(b, pick(["math.ctpop", "math.ctlz", "math.cttz"]), x), y)
        case "wide" if width > 1:
            pair = b.fresh()
            op = pick(["mulsi_extended", "mului_extended"])
            b.line(f"{pair}:2 = arith.{op} {x}, {y} : {x.element}")
            return mix(b, replace(x, name=f"{pair}#1"), replace(x, name=f"{pair}#0"))
    ops = ["addi", "subi", "xori", "muli", "ori", "andi", "maxsi", "minsi", "maxui", "minui"]
    return apply(b, pick(ops, [4, 4, 4, 2, 1, 1, 1, 1, 1, 1]), x, y)


def _float_op(b: Builder, x: Value, y: Value) -> Value:
    pick = b.draw.pick
    kinds = ["add", "multiply", "extreme", "choice", "fma", "round", "divide", "root", "sign"]
    kind = pick(kinds, [6, 3, 2, 2, 1, 1, 1, 0.5, 0.5])
    if kind == "add":
        return add(b, x, y, pick(["add", "sub"]))
    if kind == "multiply":
        return multiply(b, x, y)
    if kind == "extreme":
        bound = max(x.bound, y.bound)
        if b.draw.chance(0.5):
            return without_nan(b, apply(b, pick(EXTREMES), sometimes_nan(b, x), y, bound=bound))
        return apply(b, pick(EXTREMES), x, y, bound=bound)
    if kind == "choice":
        test = compare(b, pick(FLOAT_TESTS), sometimes_nan(b, x), y)
        return select(b, test, x, apply(b, "negf", y, bound=y.bound))
    x, y = tame(b, x), tame(b, y)
    if kind == "fma":
        return apply(b, "math.fma", x, y, x, bound=x.bound * (y.bound + 1))
    # Adding a half leaves no zero, whose sign is not compared.
    if kind == "sign":
        return apply(b, "math.copysign", x, apply(b, "addf", y, 0.5), bound=x.bound)
    # Division and the square root are rounded correctly, so they too have one right result.
    if kind == "divide":
        fraction = apply(b, pick(["divf", "remf"]), x, apply(b, "addf", y, 0.5))
    elif kind == "root":
        fraction = apply(b, "math.sqrt", apply(b, "math.absf", add(b, x, y)))
    else:
        fraction = apply(b, "mulf", add(b, x, y), 1 / 16)
    rounding = pick(["floor", "ceil", "round", "roundeven", "trunc"])
    return apply(b, f"math.{rounding}", apply(b, "mulf", fraction, 4), bound=8 * SMALL)


def expression(b: Builder, operands: Sequence[Value], element: str) -> Value:
    """Uses all `operands`, and perhaps a scalar in scope."""
    with b.draw.group("expression"):
        others = list(operands[1:])
        if not others or b.draw.chance(0.25):
            others.append(any_scalar(b))
        result = convert(b, operands[0], element)
        for other in others:
            with b.draw.group("op"):
                op = _float_op if element in EXACT else _integer_op
                result = op(b, result, convert(b, other, element))
        return result


def any_scalar(b: Builder) -> Value:
    if b.scalars() and b.draw.chance(0.75):
        return b.draw.recent(b.scalars(), 0.4)
    return b.constant(b.draw.pick([3, -2, 5, 1, 0]), "i32")


def _any_number(b: Builder, from_tensor: float) -> Value:
    """An i32 that the compiler cannot know. If a tensor decides it, so does the device."""
    tensors = [t for t in b.tensors() if not t.is_empty and not t.tolerance]
    if tensors and b.draw.chance(from_tensor):
        tensor = b.draw.recent(tensors)
        at = [b.index(b.draw.below(least(extent))) for extent in tensor.shape]
        return convert(b, b.load(tensor, at), "i32")
    return convert(b, b.draw.recent(b.scalars() or [b.argument(None, "i32")], 0.4), "i32")


def unknown_below(b: Builder, end: int, from_tensor: float = 0.3) -> str:
    with b.draw.group("index"):
        rest = apply(b, "remui", _any_number(b, from_tensor), end)
        return cast(b, "index_cast", rest, "index").name


def below(b: Builder, end: int) -> int | str:
    """An index: a constant, any, or any in a part of the range."""
    first = b.draw.below(end)
    match b.draw.pick(["constant", "hidden", "any", "part"], [4, 1, 2, 2]):
        case "hidden":
            return b.hidden(first)
        case "any":
            return unknown_below(b, end)
        case "part":
            return b.arithmetic("addi", unknown_below(b, 1 + b.draw.below(end - first)), first)
    return first


def condition(b: Builder) -> Value:
    with b.draw.group("condition"):
        rest = apply(b, "remui", _any_number(b, 0.5), b.draw.pick([2, 3, 5]))
        return compare(b, b.draw.pick(["ne", "ne", "eq"]), rest, 0)


def scramble(b: Builder, at: str, extent: Extent) -> str:
    """An index below `extent` that follows from `at`, as a shift, a mirror or a shuffle does."""
    length = b.length(extent)
    match b.draw.pick(["same", "shift", "mirror", "shuffle", "clamp", "divide"]):
        case "shift":
            at = b.arithmetic("addi", at, b.draw.pick([1, 32, 45]))
        case "mirror":
            last = b.arithmetic("subi", length, 1)
            return b.arithmetic("subi", last, b.arithmetic("remui", at, length))
        case "shuffle":
            at = b.arithmetic("xori", at, b.draw.pick([1, 7]))
        case "clamp":
            at = b.arithmetic("maxsi", b.arithmetic("subi", at, 1), 0)
            return b.arithmetic("minsi", at, b.arithmetic("subi", length, 1))
        case "divide":
            at = b.arithmetic("divui", at, b.draw.pick([2, 3]))
    return b.arithmetic("remui", at, length)


def sample(b: Builder, tensor: Value, near: Sequence[str]) -> Value:
    """An element of `tensor`, which is not empty, at a position that follows from `near`."""
    with b.draw.group("sample"):
        indices = list(near) or [b.index(0)]
        shift = len(indices) - len(tensor.shape)
        at = [
            scramble(b, indices[(axis + shift) % len(indices)], extent)
            for axis, extent in enumerate(tensor.shape)
        ]
        return b.load(tensor, at)
