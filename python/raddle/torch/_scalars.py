"""Scalars with PyTorch's element types and Python's operators."""

from __future__ import annotations

import ctypes
import math
from typing import Any

import torch

from ._ir import INDEX, DType, do, element, emit, emit_constant, listed, quote

_INFINITY_BITS = {"f16": 0x7C00, "bf16": 0x7F80, "f32": 0x7F800000, "f64": 0x7FF << 52}


def is_float(dtype: DType) -> bool:
    return dtype is not INDEX and bool(dtype.is_floating_point)


def is_unsigned(dtype: DType) -> bool:
    return dtype is not INDEX and not dtype.is_signed


def width(dtype: DType) -> int:
    return 64 if dtype is INDEX else 1 if dtype is torch.bool else int(8 * dtype.itemsize)


def widened(dtype: DType) -> DType:
    """The type that arithmetic on `dtype` is done in."""
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype


def limits(dtype: DType) -> tuple[float, float]:
    if is_float(dtype):
        return -math.inf, math.inf
    return (0, 1) if dtype is torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)


def constant(value: float, dtype: DType) -> Scalar:
    name, bits = element(dtype), width(dtype)
    if dtype is torch.bool:
        return Scalar(emit_constant("true" if value else "false"), dtype)
    if not is_float(dtype):
        half = 1 << (bits - 1)
        whole = int(value) if math.isfinite(value) else half
        return Scalar(emit_constant(f"{(whole + half) % (2 * half) - half} : {name}"), dtype)
    rounded = float(value) if bits == 64 else ctypes.c_float(value).value
    infinity = _INFINITY_BITS[name]
    if math.isnan(rounded):
        text = f"0x{infinity | infinity >> 1:X}"
    elif math.isinf(rounded):
        text = f"0x{infinity | (rounded < 0) << (bits - 1):X}"
    else:
        text = f"{rounded:.{16 if bits == 64 else 8}e}"
    return Scalar(emit_constant(f"{text} : {name}"), dtype)


class Scalar:
    """An SSA value. The other operand of an operator is a number or has the same type.

    `/` and `%` truncate on integers, as in C; `//` rounds down.
    """

    __slots__ = ("dtype", "name")

    def __init__(self, name: str, dtype: DType) -> None:
        self.name, self.dtype = name, dtype

    def __str__(self) -> str:
        return self.name

    def __bool__(self) -> bool:
        raise TypeError("a Scalar has no value until the program runs")

    @property
    def type(self) -> str:
        return element(self.dtype)

    def named(self, name: str) -> Scalar:
        return Scalar(name, self.dtype)

    def like(self, other: Scalar | float) -> Scalar:
        return other if isinstance(other, Scalar) else constant(other, self.dtype)

    def apply(self, op: str, *others: Scalar | float, flags: str = "") -> Scalar:
        operands = listed([self, *map(self.like, others)])
        return Scalar(emit(f"{op} {operands}{flags} : {self.type}"), self.dtype)

    def _pick(self, real: str, signed: str, unsigned: str = "", boolean: str = "") -> str:
        if is_float(self.dtype):
            return real
        if self.dtype is torch.bool and boolean:
            return boolean
        return unsigned if unsigned and is_unsigned(self.dtype) else signed

    def _arith(self, other: Scalar | float, *names: str) -> Scalar:
        return self.apply("arith." + self._pick(*names), other)

    def _compare(self, other: Scalar | float, *predicates: str) -> Scalar:
        op, predicate = self._pick("cmpf", "cmpi"), self._pick(*predicates)
        text = f"arith.{op} {predicate}, {self}, {self.like(other)} : {self.type}"
        return Scalar(emit(text), torch.bool)

    def __add__(self, other: Scalar | float) -> Scalar:
        return self._arith(other, "addf", "addi", "addi", "ori")

    def __sub__(self, other: Scalar | float) -> Scalar:
        return self._arith(other, "subf", "subi")

    def __mul__(self, other: Scalar | float) -> Scalar:
        return self._arith(other, "mulf", "muli", "muli", "andi")

    def __truediv__(self, other: Scalar | float) -> Scalar:
        return self._arith(other, "divf", "divsi", "divui")

    def __floordiv__(self, other: Scalar | float) -> Scalar:
        return self._arith(other, "", "floordivsi", "divui")

    def __mod__(self, other: Scalar | float) -> Scalar:
        return self._arith(other, "remf", "remsi", "remui")

    def __and__(self, other: Scalar | float) -> Scalar:
        return self.apply("arith.andi", other)

    def __or__(self, other: Scalar | float) -> Scalar:
        return self.apply("arith.ori", other)

    def __xor__(self, other: Scalar | float) -> Scalar:
        return self.apply("arith.xori", other)

    def __lshift__(self, other: Scalar | float) -> Scalar:
        return self.apply("arith.shli", other)

    def __rshift__(self, other: Scalar | float) -> Scalar:
        return self._arith(other, "", "shrsi", "shrui")

    def __radd__(self, other: float) -> Scalar:
        return self + other

    def __rmul__(self, other: float) -> Scalar:
        return self * other

    def __rsub__(self, other: float) -> Scalar:
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> Scalar:
        return self.like(other) / self

    def __neg__(self) -> Scalar:
        return self.apply("arith.negf") if is_float(self.dtype) else 0 - self

    def __invert__(self) -> Scalar:
        return self ^ -1

    def __abs__(self) -> Scalar:
        return self if is_unsigned(self.dtype) else self.math(self._pick("absf", "absi"))

    def __lt__(self, other: Scalar | float) -> Scalar:
        return self._compare(other, "olt", "slt", "ult")

    def __le__(self, other: Scalar | float) -> Scalar:
        return self._compare(other, "ole", "sle", "ule")

    def __gt__(self, other: Scalar | float) -> Scalar:
        return self._compare(other, "ogt", "sgt", "ugt")

    def __ge__(self, other: Scalar | float) -> Scalar:
        return self._compare(other, "oge", "sge", "uge")

    def eq(self, other: Scalar | float) -> Scalar:
        return self._compare(other, "oeq", "eq")

    def ne(self, other: Scalar | float) -> Scalar:
        return self._compare(other, "une", "ne")

    def is_below(self, bound: Scalar | float) -> Scalar:
        """Whether `0 <= self < bound`."""
        return self._compare(bound, "", "ult")

    def max(self, other: Scalar | float) -> Scalar:
        return self._arith(other, "maximumf", "maxsi", "maxui", "ori")

    def min(self, other: Scalar | float) -> Scalar:
        return self._arith(other, "minimumf", "minsi", "minui", "andi")

    def math(self, function: str, *others: Scalar | float) -> Scalar:
        return self.apply("math." + function, *others)

    def _cast(self, op: str, dtype: DType) -> Scalar:
        if element(dtype) == self.type:
            return Scalar(self.name, dtype)
        return Scalar(emit(f"arith.{op} {self} : {self.type} to {element(dtype)}"), dtype)

    def bitcast(self, dtype: DType) -> Scalar:
        return self._cast("bitcast", dtype)

    def to(self, dtype: DType) -> Scalar:
        source = self.dtype
        if dtype is source:
            return self
        if dtype is torch.bool:
            return self.ne(0)
        if INDEX in (source, dtype):
            if is_float(source) or is_float(dtype):
                return self.to(torch.int64).to(dtype)
            return self._cast("index_castui" if is_unsigned(source) else "index_cast", dtype)
        if is_float(source) and is_float(dtype):
            if width(source) == width(dtype):
                return self.to(torch.float32).to(dtype)
            return self._cast("extf" if width(source) < width(dtype) else "truncf", dtype)
        if is_float(dtype):
            return self._cast("uitofp" if is_unsigned(source) else "sitofp", dtype)
        if is_float(source):
            # PyTorch wraps what does not fit a narrow type, where a direct cast gives poison.
            if width(dtype) < 32 or dtype is torch.uint32:
                return self.to(torch.int64).to(dtype)
            return self._cast("fptoui" if is_unsigned(dtype) else "fptosi", dtype)
        if width(source) > width(dtype):
            return self._cast("trunci", dtype)
        return self._cast("extui" if is_unsigned(source) else "extsi", dtype)

    def wide(self) -> Scalar:
        return self.to(widened(self.dtype))


def where(condition: Scalar, chosen: Any, otherwise: Any) -> Scalar:
    model: Scalar = chosen if isinstance(chosen, Scalar) else otherwise
    operands = listed([condition, model.like(chosen), model.like(otherwise)])
    return model.named(emit(f"arith.select {operands} : {model.type}"))


def require(condition: Scalar, message: str) -> None:
    do(f"cf.assert {condition}, {quote(message)}")


def remainder(x: Scalar, y: Scalar) -> Scalar:
    """Python's `%`: the result has the sign of `y`."""
    rest = x % y
    return where(rest.ne(0) & ((rest < 0) ^ (y < 0)), rest + y, rest)


def power(x: Scalar, y: Scalar) -> Scalar:
    if is_float(x.dtype):
        return x.math("powf", y)
    # Zero to a negative power would divide by zero. PyTorch gives 0, as for any |x| > 1.
    base, exponent = x.to(torch.int64), y.to(torch.int64)
    return where(base.eq(0) & (exponent < 0), 2, base).math("ipowi", exponent).to(x.dtype)
