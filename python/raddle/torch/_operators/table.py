"""The table of lowerings."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import torch

F = TypeVar("F", bound=Callable[..., Any])


class Lowering(NamedTuple):
    function: Callable[..., Any]
    #: The names of its parameters, or None if it takes all arguments by position.
    parameters: frozenset[str] | None


_TABLE: dict[str, Lowering] = {}


def lowers(*names: str) -> Callable[[F], F]:
    """Registers a lowering for all overloads of `add` or `prims.add`, or for one: `aten.max.dim`.

    It is given those arguments of the operator's schema that it names, with `self` and `input`
    called `x`, and with a `dim` made non-negative. It may also name `out`, the `Spec` of its result
    or a list of them, and `node` and `importer`. With `*operands` it gets `out` and then all.

    What it returns is cast and reshaped to `out`, so it need not mind `dtype` or `keepdim`. It
    raises `Unsupported` to leave a use of the operator to PyTorch.
    """

    def register(function: F) -> F:
        signature = inspect.getfullargspec(function)
        lowering = Lowering(function, None if signature.varargs else frozenset(signature.args))
        for name in names:
            _TABLE[name if "." in name else f"aten.{name}"] = lowering
        return function

    return register


def name_of(target: Any) -> str:
    if isinstance(target, torch._ops.HigherOrderOperator):
        return f"higher_order.{target.name()}"
    return str(target) if isinstance(target, torch._ops.OpOverload) else str(target.__name__)


def find_lowering(target: Any) -> Lowering | None:
    name = name_of(target)
    if isinstance(target, torch._ops.OpOverload) and name not in _TABLE:
        return None if target._schema.is_mutable else _TABLE.get(name.rpartition(".")[0])
    return _TABLE.get(name)
