"""Operators on single elements, with PyTorch's type promotion."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch

from .._generic import convert, generate
from .._ir import INDEX, DType, Unsupported
from .._scalars import Scalar, is_float, is_unsigned, power, remainder, where, widened, width
from .._sizes import dtype_of, evaluate
from .._tensors import Spec, Tensor
from .table import lowers


def _category(dtype: DType) -> int:
    return 2 if is_float(dtype) else 0 if dtype is torch.bool else 1


def _promote(operands: Sequence[Any]) -> DType:
    """Tensors of rank 0, and then numbers, count only if they are of a higher category."""
    tensors = [item for item in operands if isinstance(item, Tensor)]
    numbers = {INDEX: torch.int64, torch.float64: torch.get_default_dtype(), torch.bool: torch.bool}
    tiers = (
        [tensor.dtype for tensor in tensors if tensor.rank],
        [tensor.dtype for tensor in tensors if not tensor.rank],
        [numbers[dtype_of(item)] for item in operands if not isinstance(item, Tensor)],
    )
    return max((functools.reduce(torch.promote_types, t) for t in tiers if t), key=_category)


def _map(out: Spec, dtype: DType, function: Callable[..., Scalar], *operands: Any) -> Tensor:
    """Calls `function` on the operands as `dtype`. Strings and None pass as they are."""

    def body(*elements: Scalar) -> Scalar:
        read = iter(elements)
        given = (next(read) if isinstance(item, Tensor) else item for item in operands)
        return function(
            *(item if isinstance(item, str | None) else evaluate(item, dtype) for item in given)
        )

    tensors = [item for item in operands if isinstance(item, Tensor)]
    return generate(out.shape, out.dtype, body, *tensors, indexed=False)


def _register(
    table: dict[str, Callable[..., Scalar]], choose: Callable[[Spec, Sequence[Any]], DType]
) -> None:
    def lower(function: Callable[..., Scalar], out: Spec, *operands: Any) -> Tensor:
        return _map(out, choose(out, operands), function, *operands)

    for names, function in table.items():
        spellings = (f"{space}.{name}" for name in names.split() for space in ("aten", "prims"))
        lowers(*spellings)(functools.partial(lower, function))


def _math(name: str) -> Callable[..., Scalar]:
    return lambda x, *others: x.math(name, *others)


def _rounding(name: str) -> Callable[..., Scalar]:
    return lambda x: x.math(name) if is_float(x.dtype) else x


def _sigmoid(x: Scalar) -> Scalar:
    return 1 / (1 + (-x).math("exp"))


def _gelu(x: Scalar, approximate: str) -> Scalar:
    if approximate == "tanh":
        return x * 0.5 * (1 + ((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)).math("tanh"))
    return x * 0.5 * (1 + (x * math.sqrt(0.5)).math("erf"))


def _clamp(x: Scalar, low: Scalar | None, high: Scalar | None = None) -> Scalar:
    x = x if low is None else x.max(low)
    return x if high is None else x.min(high)


def _floor_divide(x: Scalar, y: Scalar) -> Scalar:
    if not is_float(x.dtype):
        return x // y
    # As in Python: floor(x / y) would be one too great where the quotient rounds up.
    rest = x % y
    whole = (x - rest) / y - (rest.ne(0) & ((rest < 0) ^ (y < 0))).to(x.dtype)
    return where(y.eq(0), x / y, whole.math("roundeven").math("copysign", x / y))


def _shift_left(x: Scalar, by: Scalar) -> Scalar:
    return where(by.is_below(width(x.dtype)), x << by, 0)


def _shift_right(x: Scalar, by: Scalar) -> Scalar:
    beyond = 0 if is_unsigned(x.dtype) else x >> (width(x.dtype) - 1)
    return where(by.is_below(width(x.dtype)), x >> by, beyond)


def _ignoring_nan(real: str, other: Callable[[Scalar, Scalar], Scalar]) -> Callable[..., Scalar]:
    return lambda x, y: x.apply(real, y) if is_float(x.dtype) else other(x, y)


def _hypot(x: Scalar, y: Scalar) -> Scalar:
    """Scales by the larger side, whose square might overflow."""
    large, small = abs(x).max(abs(y)), abs(x).min(abs(y))
    ratio = where(large.eq(0), 0, small / large)
    length = large * (1 + ratio * ratio).math("sqrt")
    return where(_is_infinite(x) | _is_infinite(y), math.inf, length)


def _sign_bit(x: Scalar) -> Scalar:
    return (x.like(1).math("copysign", x) if is_float(x.dtype) else x) < 0


def _is_infinite(x: Scalar) -> Scalar:
    return abs(x).eq(math.inf) if is_float(x.dtype) else x.ne(x)


_MATH = (
    "acos acosh asin asinh atan atan2 atanh cbrt copysign cos cosh erf erfc exp exp2 expm1 log "
    "log10 log1p log2 rsqrt sin sinh sqrt tan tanh"
)
_ARITHMETIC: dict[str, Callable[..., Scalar]] = {
    **{name: _math(name) for name in _MATH.split()},
    **{name: _rounding(name) for name in ("ceil", "floor", "trunc")},
    "abs": abs,
    "neg": operator.neg,
    "mul": operator.mul,
    "hypot": _hypot,
    "ldexp": lambda x, exponent: x * exponent.math("exp2"),
    "angle": lambda x: where(x.ne(x), x, where(x < 0, x.like(math.pi), 0)),
    "fma": lambda x, y, z: x * y + z,
    "true_divide": operator.truediv,
    "floor_divide": _floor_divide,
    "reciprocal": lambda x: 1 / x,
    "fmod": operator.mod,
    "remainder": remainder,
    "maximum": Scalar.max,
    "minimum": Scalar.min,
    "fmax": _ignoring_nan("arith.maxnumf", Scalar.max),
    "fmin": _ignoring_nan("arith.minnumf", Scalar.min),
    "clamp clamp_min hardtanh": _clamp,
    "clamp_max": Scalar.min,
    "sign": lambda x: (x > 0).to(x.dtype) - (x < 0).to(x.dtype),
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "bitwise_not": operator.invert,
    "bitwise_left_shift __lshift__ shift_left": _shift_left,
    "bitwise_right_shift __rshift__ shift_right_arithmetic": _shift_right,
    "relu": lambda x: x.max(0),
    "leaky_relu": lambda x, slope: where(x > 0, x, x * slope),
    "sigmoid": _sigmoid,
    "silu": lambda x: x / (1 + (-x).math("exp")),
    "gelu": _gelu,
}
_PREDICATES: dict[str, Callable[..., Scalar]] = {
    "eq": Scalar.eq,
    "ne": Scalar.ne,
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
    "isnan": lambda x: x.ne(x),
    "isinf": _is_infinite,
    "isfinite": lambda x: x.eq(x) & ~_is_infinite(x),
    "signbit": _sign_bit,
}
_LOGIC: dict[str, Callable[..., Scalar]] = {
    "logical_and": operator.and_,
    "logical_or": operator.or_,
    "logical_xor": operator.xor,
    "logical_not": operator.invert,
}
_register(_ARITHMETIC, lambda out, _: widened(out.dtype))
_register(_PREDICATES, lambda _, operands: _promote(operands))
_register(_LOGIC, lambda *_: torch.bool)


def _scaled(combine: Callable[..., Scalar], out: Spec, *operands: Any) -> Tensor:
    if operands[2:] in ((), (1,)):
        return _map(out, widened(out.dtype), combine, *operands[:2])
    return _map(out, widened(out.dtype), lambda x, y, alpha: combine(x, y * alpha), *operands)


lowers("add", "prims.add")(functools.partial(_scaled, operator.add))
lowers("sub", "prims.sub")(functools.partial(_scaled, operator.sub))


@lowers("div", "prims.div")
def divide(out: Spec, *operands: Any) -> Tensor:
    def quotient(x: Scalar, y: Scalar, rounding: str | None = None) -> Scalar:
        if rounding == "floor":
            return _floor_divide(x, y)
        return _rounding("trunc")((x / y).to(out.dtype).wide()) if rounding else x / y

    return _map(out, widened(out.dtype), quotient, *operands)


@lowers("aten.round.default", "prims.round")
def round_(out: Spec, x: Tensor) -> Tensor:
    return _map(out, widened(out.dtype), _rounding("roundeven"), x)


@lowers("pow", "prims.pow")
def pow_(out: Spec, *operands: Any) -> Tensor:
    base, exponent = operands
    shortcuts: dict[float, Callable[[Scalar], Scalar]] = {
        0: lambda x: x.like(1),
        1: lambda x: x,
        2: lambda x: x * x,
        3: lambda x: x * x * x,
        0.5: _math("sqrt"),
        -0.5: _math("rsqrt"),
        -1: lambda x: 1 / x,
        -2: lambda x: 1 / (x * x),
    }
    if isinstance(exponent, int | float) and exponent in shortcuts:
        return _map(out, widened(out.dtype), shortcuts[exponent], base)
    return _map(out, widened(out.dtype), power, base, exponent)


@lowers("aten.where.self", "prims.where")
def where_(out: Spec, *operands: Any) -> Tensor:
    def choose(condition: Scalar, *elements: Scalar) -> Scalar:
        read = iter(elements)
        sides = (next(read) if isinstance(side, Tensor) else side for side in operands[1:])
        return where(condition.to(torch.bool), *(evaluate(side, out.dtype) for side in sides))

    tensors = [item for item in operands if isinstance(item, Tensor)]
    return generate(out.shape, out.dtype, choose, *tensors, indexed=False)


@lowers("aten.view.dtype", "prims.view_of_dtype")
def reinterpret(out: Spec, x: Tensor) -> Tensor:
    if width(x.dtype) != width(out.dtype):
        raise Unsupported("a view as elements of another width")
    return generate(out.shape, out.dtype, lambda item: item.bitcast(out.dtype), x, indexed=False)


@lowers("_to_copy", "prims.convert_element_type")
def to(out: Spec, x: Tensor) -> Tensor:
    return convert(x, out.dtype)


@lowers("copy")
def copy(out: Spec, src: Any) -> Tensor:
    return _map(out, out.dtype, lambda item: item, src)
