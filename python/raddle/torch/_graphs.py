"""Questions about FX nodes, and about the fake tensors that describe their results."""

from __future__ import annotations

import operator
import re
from typing import Any

import sympy
import torch
from torch.fx import Node
from torch.utils._sympy.functions import Max

from ._sizes import SYMBOLIC, Size, plain, product, shape_of

_FRAME = re.compile(r'File "(.*)", line (\d+)')


def fake(node: Node) -> Any:
    return node.meta.get("val")


def is_operator(node: Node) -> bool:
    return isinstance(node.target, torch._ops.OperatorBase)


def is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return is_view(node.args[0])
    return isinstance(node.target, torch._ops.OpOverload) and bool(node.target.is_view)


def defines_size(node: Node) -> bool:
    """Whether a size that depends on data is first known here, as for `x[:n.item()]`."""
    return bool(node.meta.get("unbacked_bindings"))


def is_arithmetic(node: Node) -> bool:
    """Whether the node computes a number from sizes and other numbers."""
    return (
        node.op == "call_function"
        and isinstance(fake(node), (*SYMBOLIC, int, float))
        and (not is_operator(node) or str(node.target).startswith("aten.sym_"))
        and node.target is not operator.getitem
    )


def is_update(node: Node) -> bool:
    """Whether the node writes the final value of a mutated input."""
    return node.target is torch.ops.aten.copy_.default and node.args[0].op == "placeholder"


def base_of(node: Node) -> Node:
    while is_view(node):
        node = node.args[0]
    return node


def arguments_of(node: Node) -> dict[str, Any]:
    """All arguments of an operator by name, in the order of its schema, defaults included."""
    given = dict(enumerate(node.args)) | node.kwargs
    return {
        formal.name: given.get(i, given.get(formal.name, formal.default_value))
        for i, formal in enumerate(node.target._schema.arguments)
    }


def source_line(node: Node) -> tuple[str, int] | None:
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    return (frames[-1][0], int(frames[-1][1])) if frames else None


def _if_not_empty(size: Size) -> Size:
    """PyTorch multiplies strides by max(1, extent)."""
    if isinstance(size, int):
        return size
    bare = size.replace(Max, lambda *args: Max(*(arg for arg in args if arg != 1)))
    return plain(sympy.expand(bare))


def dense_order(tensor: torch.Tensor, broadcasts: bool = False) -> list[int] | None:
    """The axes from the outermost in memory, if the elements have no gaps and do not overlap.

    Axes of extent 1, and with `broadcasts` those of stride 0, keep their places.
    """
    shape, stride = shape_of(tensor.shape), list(map(_if_not_empty, shape_of(tensor.stride())))
    long = [a for a, n in enumerate(shape) if n != 1 and not (broadcasts and stride[a] == 0)]
    if 0 in shape:
        return list(range(len(shape)))
    inner: list[int] = []
    for _ in long:
        step = product(shape[axis] for axis in inner)
        found = [axis for axis in long if axis not in inner and stride[axis] == step]
        if not found:
            return None
        inner.append(found[0])
    return [inner.pop() if axis in long else axis for axis in range(len(shape))]
