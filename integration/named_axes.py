"""Writes linalg programs over axes that are named by letters, as einsum does."""

from __future__ import annotations

import math
import re
import struct
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Tensor:
    name: str
    axes: str
    element: str
    type: str


class Program:
    """`extents` has each letter's size. The types say `?` for the letters in `dynamic`."""

    def __init__(self, extents: dict[str, int], dynamic: str = "") -> None:
        self.extents = {**extents, "1": 1}
        self.dynamic = set(dynamic)
        self.arguments: list[Tensor] = []
        self.lines: list[str] = []
        #: The values that hold dynamic extents.
        self.sizes: dict[str, str] = {}

    def emit(self, text: str) -> str:
        self.lines.append(f"%{len(self.lines)} = {text}")
        return f"%{len(self.lines) - 1}"

    def type(self, axes: str, element: str) -> str:
        shape = "".join("?x" if a in self.dynamic else f"{self.extents[a]}x" for a in axes)
        return f"tensor<{shape}{element}>"

    def make(self, text: str, axes: str, element: str) -> Tensor:
        """The op's text ends with the type of its result."""
        result = self.type(axes, element)
        return Tensor(self.emit(f"{text} {result}"), axes, element, result)

    def shape(self, tensor: Tensor) -> tuple[int, ...]:
        return tuple(self.extents[a] for a in tensor.axes)

    def size(self, axis: str) -> str:
        return self.sizes.get(axis) or self.constant(self.extents[axis], "index")

    def constant(self, value: float, element: str = "f32") -> str:
        if element == "i1":
            return self.emit(f"arith.constant {str(bool(value)).lower()}")
        if element[0] == "i":
            return self.emit(f"arith.constant {value} : {element}")
        single = self.emit(f"arith.constant 0x{struct.pack('>f', value).hex()} : f32")
        return (
            single if element == "f32" else self.emit(f"arith.truncf {single} : f32 to {element}")
        )

    def argument(self, axes: str, element: str) -> Tensor:
        tensor = Tensor(f"%arg{len(self.arguments)}", axes, element, self.type(axes, element))
        self.arguments.append(tensor)
        for position, axis in enumerate(axes):
            if axis in self.dynamic and axis not in self.sizes:
                at = self.constant(position, "index")
                self.sizes[axis] = self.emit(f"tensor.dim {tensor.name}, {at} : {tensor.type}")
        return tensor

    def empty(self, axes: str, element: str) -> Tensor:
        sizes = ", ".join(self.sizes[a] for a in axes if a in self.dynamic)
        return self.make(f"tensor.empty({sizes}) :", axes, element)

    def fill(self, value: float, axes: str, element: str) -> Tensor:
        out = self.empty(axes, element)
        scalar = self.constant(value, element)
        text = f"linalg.fill ins({scalar} : {element}) outs({out.name} : {out.type}) ->"
        return self.make(text, axes, element)

    def generic(self, inputs: Sequence[Tensor], out: Tensor, *body: str) -> Tensor:
        """In `body`, %a, %b, ... are the operands' elements, $0, $1, ... its own lines, and @x the
        index along x. The last line is the result."""
        operands = [*inputs, out]
        loops = list(dict.fromkeys("".join(t.axes for t in [out, *inputs]).replace("1", "")))
        maps = ", ".join(
            f"affine_map<({', '.join(loops)}) -> ({', '.join(t.axes.replace('1', '0'))})>"
            for t in operands
        )
        kinds = ", ".join('"parallel"' if a in out.axes else '"reduction"' for a in loops)
        ins = f"ins({', '.join(t.name for t in inputs)} : {', '.join(t.type for t in inputs)})"
        elements = ", ".join(f"%{n}: {t.element}" for n, t in zip("abcdef", operands, strict=False))
        lines = [f"%at_{a} = linalg.index {i} : index" for i, a in enumerate(loops)]
        for number, line in enumerate(body):
            lines.append(
                f"%line{number} = " + re.sub(r"\$(\d)", r"%line\1", line.replace("@", "%at_"))
            )
        lines.append(f"linalg.yield {f'%line{len(body) - 1}' if body else '%a'} : {out.element}")
        text = f"""linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}
            {ins if inputs else ""} outs({out.name} : {out.type}) {{
            ^bb0({elements}): {" ".join(lines)}
            }} ->"""
        return self.make(text, out.axes, out.element)

    def map(self, inputs: Sequence[Tensor], axes: str, element: str, *body: str) -> Tensor:
        """With no body, transposes or broadcasts."""
        return self.generic(inputs, self.empty(axes, element), *body)

    def apply(self, op: str, x: Tensor, *others: Tensor | float) -> Tensor:
        """An op on floats, with the shape and the type of `x`."""
        tensors = [x, *(t for t in others if isinstance(t, Tensor))]
        names = iter("bc")
        operands = [
            f"%{next(names)}" if isinstance(t, Tensor) else self.constant(t, x.element)
            for t in others
        ]
        text = f"{op} {', '.join(['%a', *operands])} : {x.element}"
        return self.map(tensors, x.axes, x.element, text)

    def cast(self, x: Tensor, element: str) -> Tensor:
        if element == x.element:
            return x
        op = "extf" if element == "f32" else "truncf"
        return self.make(f"arith.{op} {x.name} : {x.type} to", x.axes, element)

    def where(self, keep: Tensor, x: Tensor, other: float) -> Tensor:
        text = f"arith.select %a, %b, {self.constant(other, x.element)} : {x.element}"
        return self.map([keep, x], x.axes, x.element, text)

    def reduce(self, op: str, x: Tensor, axes: str, initial: float) -> Tensor:
        return self.generic([x], self.fill(initial, axes, x.element), f"{op} %a, %b : {x.element}")

    def product(self, a: Tensor, b: Tensor, out: Tensor | str) -> Tensor:
        """Adds to `out`, or to zeros of f32 with those axes."""
        out = self.fill(0, out, "f32") if isinstance(out, str) else out
        body: list[str] = []
        factors = []
        for name, tensor in ("%a", a), ("%b", b):
            if tensor.element != out.element:
                body.append(f"arith.extf {name} : {tensor.element} to {out.element}")
            factors.append(name if tensor.element == out.element else f"${len(body) - 1}")
        body.append(f"arith.mulf {', '.join(factors)} : {out.element}")
        body.append(f"arith.addf %c, ${len(body) - 1} : {out.element}")
        return self.generic([a, b], out, *body)

    def softmax(self, x: Tensor, axis: str) -> Tensor:
        out = self.empty(x.axes, x.element)
        operands = f"ins({x.name} : {x.type}) outs({out.name} : {out.type})"
        text = f"linalg.softmax dimension({x.axes.index(axis)}) {operands} ->"
        return self.make(text, x.axes, x.element)

    @staticmethod
    def grouping(rank: int, first: int, count: int) -> str:
        groups = [[i] for i in range(rank)]
        groups[first : first + count] = [list(range(first, first + count))]
        return str(groups)

    def merge(self, x: Tensor, parts: str, whole: str) -> Tensor:
        self.extents[whole] = math.prod(self.extents[a] for a in parts)
        if self.dynamic & set(parts) and whole not in self.dynamic:
            self.dynamic.add(whole)
            self.sizes[whole] = self.emit(f"arith.muli {', '.join(map(self.size, parts))} : index")
        groups = self.grouping(len(x.axes), x.axes.index(parts), len(parts))
        text = f"tensor.collapse_shape {x.name} {groups} : {x.type} into"
        return self.make(text, x.axes.replace(parts, whole), x.element)

    def split(self, x: Tensor, whole: str, parts: str) -> Tensor:
        axes = x.axes.replace(whole, parts)
        groups = self.grouping(len(axes), x.axes.index(whole), len(parts))
        shape = ", ".join(self.sizes.get(a, str(self.extents[a])) for a in axes)
        text = f"tensor.expand_shape {x.name} {groups} output_shape [{shape}] : {x.type} into"
        return self.make(text, axes, x.element)

    def finish(self, *results: Tensor) -> str:
        arguments = ", ".join(f"{t.name}: {t.type}" for t in self.arguments)
        names, types = (", ".join(getattr(t, key) for t in results) for key in ("name", "type"))
        body = "\n".join(self.lines)
        return f"func.func @main({arguments}) -> ({types}) {{\n{body}\nreturn {names} : {types}\n}}"
