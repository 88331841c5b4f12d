"""How PyTorch's values become a program's dense arguments, and its results become tensors."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import sympy
import torch
from torch.fx import Node

from ._graphs import fake
from ._sizes import SYMBOLIC, Shape, plain, shape_of


class Argument(NamedTuple):
    #: The node whose value it is made from. None stands for a fresh random seed.
    node: Node | None
    prepare: Callable[[Any], Any]


@dataclass(frozen=True)
class Result:
    node: Node
    #: The tensor's axes that the program's result has, in its order; None for a number.
    order: Sequence[int] | None = None
    #: The tensor's own shape and strides.
    layout: tuple[Shape, Shape] = ((), ())
    has_gaps: bool = False
    #: The argument that it replaces in place.
    updates: int | None = None


class Source(NamedTuple):
    """Where a symbol's value can be read: a number, or an extent or a stride of a tensor."""

    node: Node
    method: str | None = None
    axis: int = 0

    def read(self, value: Any) -> Any:
        return getattr(value, self.method)(self.axis) if self.method else value


def find_sources(nodes: Iterable[Node]) -> dict[sympy.Symbol, Source]:
    """An input's extent is best, since the compiler then knows that the two are equal."""
    extents: dict[Any, Source] = {}
    others: dict[Any, Source] = {}
    for node in nodes:
        value = fake(node)
        if isinstance(value, SYMBOLIC):
            others.setdefault(plain(value), Source(node))
        elif isinstance(value, torch.Tensor) and value.layout is torch.strided:
            for axis, size in enumerate(shape_of(value.shape)):
                found = extents if node.op == "placeholder" else others
                found.setdefault(size, Source(node, "size", axis))
            for axis, step in enumerate(
                shape_of(value.stride()) if node.op == "placeholder" else ()
            ):
                others.setdefault(step, Source(node, "stride", axis))
    return {s: source for s, source in (others | extents).items() if isinstance(s, sympy.Symbol)}


def _reordered(order: Sequence[int], repeated: Sequence[int], x: torch.Tensor) -> torch.Tensor:
    for axis in repeated:
        x = x.narrow(axis, 0, 1)
    return x.permute(order).contiguous()


def as_dense(order: Sequence[int], repeated: Sequence[int]) -> Callable[[Any], Any]:
    """Copies nothing, unless an operator left to PyTorch gave other strides than it promised."""
    if not repeated and list(order) == sorted(order):
        contiguous: Callable[[Any], Any] = torch.Tensor.contiguous
        return contiguous
    return functools.partial(_reordered, order, repeated)


def span_of(shape: Shape, stride: Shape) -> Any:
    return 1 + sum((n - 1) * step for n, step in zip(shape, stride, strict=True))


def as_span(x: torch.Tensor) -> torch.Tensor:
    """The memory from the first element to the last, gaps included."""
    return x.as_strided([span_of(x.shape, x.stride())], [1])
