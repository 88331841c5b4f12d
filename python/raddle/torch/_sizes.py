"""Symbolic sizes: PyTorch's SymPy expressions, evaluated in the program or in Python."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import sympy
import torch
from torch.utils._sympy.printers import PythonPrinter
from torch.utils._sympy.symbol import SymT, symbol_is_type

from ._ir import INDEX, DType, Unsupported, current
from ._scalars import Scalar, constant, is_float, power, remainder, where

#: An `int` or a SymPy expression.
Size: TypeAlias = Any
Shape: TypeAlias = tuple[Size, ...]

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_FROM_DATA = (SymT.UNBACKED_INT, SymT.UNBACKED_FLOAT)


def plain(value: Any) -> Any:
    """A Python number where the value is known, and else a SymPy expression."""
    if isinstance(value, SYMBOLIC):
        value = value.node.expr
    if not isinstance(value, sympy.Basic) or value.free_symbols:
        return value
    if isinstance(value, sympy.logic.boolalg.BooleanAtom):
        return bool(value)
    return int(value) if value.is_Integer else float(value)


def shape_of(sizes: Iterable[Any]) -> Shape:
    return tuple(map(plain, sizes))


def product(sizes: Iterable[Size]) -> Size:
    total = math.prod(sizes)
    return total if isinstance(total, int) else plain(sympy.expand(total))


def is_static(*sizes: Size) -> bool:
    return all(isinstance(size, int) for size in sizes)


def symbols_in(values: Iterable[Any]) -> list[sympy.Symbol]:
    found = {s for value in values if isinstance(value, sympy.Basic) for s in value.free_symbols}
    return sorted(found, key=str)


def dtype_of(number: Any) -> DType:
    """The type that holds a Python number or a SymPy expression."""
    if isinstance(number, sympy.Expr):
        return INDEX if number.is_integer else torch.float64
    if isinstance(number, bool | sympy.Basic):
        return torch.bool
    if isinstance(number, complex):
        raise Unsupported("complex numbers")
    return INDEX if isinstance(number, int) else torch.float64


def _chain(step: Callable[[Scalar, Scalar], Scalar]) -> Callable[..., Scalar]:
    return lambda *operands: functools.reduce(step, operands)


def _real(x: Scalar) -> Scalar:
    return x.to(torch.float64)


def _rounding(function: str) -> Callable[[Scalar], Scalar]:
    return lambda x: _real(x).math(function).to(INDEX)


_FUNCTIONS: dict[str, Callable[..., Scalar]] = {
    "Add": _chain(operator.add),
    "Mul": _chain(operator.mul),
    "Max": _chain(Scalar.max),
    "Min": _chain(Scalar.min),
    "And": _chain(operator.and_),
    "Or": _chain(operator.or_),
    "Not": operator.invert,
    "Abs": lambda x: abs(x),
    "Identity": lambda x: x,
    "Equality": Scalar.eq,
    "Unequality": Scalar.ne,
    "LessThan": operator.le,
    "GreaterThan": operator.ge,
    "StrictLessThan": operator.lt,
    "StrictGreaterThan": operator.gt,
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.truediv,
    "Mod": remainder,
    "PythonMod": remainder,
    "PowByNatural": power,
    "Pow": power,
    "FloatPow": power,
    "ToFloat": _real,
    "IntTrueDiv": lambda x, y: _real(x) / _real(y),
    "FloatTrueDiv": lambda x, y: _real(x) / _real(y),
    "OpaqueUnaryFn_sqrt": lambda x: _real(x).math("sqrt"),
    "TruncToInt": _rounding("trunc"),
    "RoundToInt": _rounding("roundeven"),
    "FloorToInt": _rounding("floor"),
    "CeilToInt": _rounding("ceil"),
    "floor": _rounding("floor"),
    "ceiling": _rounding("ceil"),
}


def _compute(expression: sympy.Basic) -> Scalar:
    if expression.is_Symbol:
        resolved: Scalar = current().resolve(expression)
        return resolved
    if expression.is_Pow and expression.exp.is_Integer and expression.exp > 0:
        return _FUNCTIONS["Mul"](*[evaluate(expression.base)] * int(expression.exp))
    if isinstance(expression, sympy.Piecewise):
        result = evaluate(expression.args[-1].expr)
        for value, condition in reversed(expression.args[:-1]):
            result = where(evaluate(condition), evaluate(value, result.dtype), result)
        return result
    function = _FUNCTIONS.get(type(expression).__name__)
    if function is None:
        raise Unsupported(f"the size expression {expression}")
    operands = [evaluate(operand) for operand in expression.args]
    if expression.is_Pow or any(is_float(operand.dtype) for operand in operands):
        operands = [_real(operand) for operand in operands]
    return function(*operands)


def evaluate(value: Any, dtype: DType = None) -> Scalar:
    """A number or an expression as a scalar, which is computed outside any payload."""
    if isinstance(value, Scalar):
        return value.to(dtype or value.dtype)
    value = plain(value)
    own = dtype_of(value)
    if not isinstance(value, sympy.Basic):
        return constant(value, dtype or own)
    function = current()
    if value not in function.sizes:
        with function.appending_to(function.graph):
            function.sizes[value] = _compute(value)
    known: Scalar = function.sizes[value]
    return known.to(dtype or known.dtype)


def operand(size: Any) -> str:
    """Spells an offset or an extent where MLIR takes either a literal or a value."""
    return str(size if isinstance(size, int) else evaluate(size, INDEX))


def as_python(symbols: list[sympy.Symbol], value: Any) -> Callable[..., Any]:
    """Compiles nested tuples of sizes to a function of the symbols' values."""

    def spell(part: Any) -> str:
        if isinstance(part, tuple):
            return "(" + "".join(spell(item) + "," for item in part) + ")"
        return str(PythonPrinter().doprint(part)) if isinstance(part, sympy.Basic) else repr(part)

    scope: dict[str, Any] = {"math": math, "torch": torch, "__name__": __name__}
    exec(f"def formula({', '.join(map(str, symbols))}): return {spell(value)}", scope)
    formula: Callable[..., Any] = scope["formula"]
    return formula


def new_unknown() -> sympy.Symbol:
    """For a size that PyTorch has no symbol for, since no tensor of its graph has that size."""
    return sympy.Dummy("u0", integer=True, nonnegative=True)


def is_unknown(size: Any) -> bool:
    """Whether this is a symbol for a number that depends on data, and is not yet in scope."""
    is_symbol = isinstance(size, sympy.Symbol)
    return is_symbol and symbol_is_type(size, _FROM_DATA) and size not in current().sizes


def define(symbol: sympy.Symbol, value: Scalar) -> None:
    current().sizes[symbol] = value.to(dtype_of(symbol))
