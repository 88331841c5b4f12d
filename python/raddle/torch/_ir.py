"""Writes one MLIR function as text.

The function under construction is ambient, so that lowerings read as arithmetic: `x * 2 + 1` on a
`Scalar` appends two ops to the innermost open region.
"""

from __future__ import annotations

import itertools
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeAlias

import torch

#: A `torch.dtype`, or `INDEX`.
DType: TypeAlias = Any
INDEX = "index"

_ELEMENTS = {
    INDEX: "index",
    torch.bool: "i1",
    torch.int8: "i8",
    torch.int16: "i16",
    torch.int32: "i32",
    torch.int64: "i64",
    torch.uint8: "i8",
    torch.uint16: "i16",
    torch.uint32: "i32",
    torch.uint64: "i64",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.float32: "f32",
    torch.float64: "f64",
}


class Unsupported(Exception):
    """An operator, or this use of it, has no lowering. The message says which use."""


def element(dtype: DType) -> str:
    if dtype not in _ELEMENTS:
        raise Unsupported(f"elements of type {dtype}")
    return _ELEMENTS[dtype]


def quote(text: str) -> str:
    plain = (chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:02X}" for b in text.encode())
    return f'"{"".join(plain)}"'


def listed(items: Any) -> str:
    return ", ".join(map(str, items))


class Function:
    """`resolve` gives the value of a size symbol that nothing in the function has defined."""

    def __init__(self, resolve: Callable[[Any], Any]) -> None:
        self.resolve = resolve
        self.arguments: list[str] = []
        #: Ops that need only the arguments, and so are in scope everywhere.
        self.prologue: list[str] = []
        self.constants: dict[str, str] = {}
        #: The innermost open region, and the innermost one that holds an FX graph.
        self.lines: list[str] = []
        self.graph = self.lines
        #: The symbolic sizes that are in scope.
        self.sizes: ChainMap[Any, Any] = ChainMap()
        self.location = ""
        self._locations: dict[tuple[str, int], str] = {}
        self._numbers = itertools.count()

    def fresh(self) -> str:
        return f"%{next(self._numbers)}"

    def locate(self, file: str, line: int) -> None:
        """Attributes the ops that follow to a line of Python."""
        alias = self._locations.setdefault((file, line), f"#loc{len(self._locations)}")
        self.location = f" loc({alias})"

    @contextmanager
    def building(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    @contextmanager
    def appending_to(self, lines: list[str]) -> Iterator[list[str]]:
        outer, self.lines = self.lines, lines
        try:
            yield lines
        finally:
            self.lines = outer

    @contextmanager
    def subgraph(self) -> Iterator[list[str]]:
        """Opens a region in which sizes may be defined."""
        outer = self.graph, self.sizes
        self.graph, self.sizes = [], self.sizes.new_child()
        try:
            with self.appending_to(self.graph) as lines:
                yield lines
        finally:
            self.graph, self.sizes = outer

    def finish(self, results: Sequence[Any], attributes: Sequence[str]) -> str:
        aliases = [
            f"{alias} = loc({quote(file)}:{line}:1)\n"
            for (file, line), alias in self._locations.items()
        ]
        types = listed(f"{r.type}{extra}" for r, extra in zip(results, attributes, strict=True))
        body = block([*self.prologue, *self.lines, "return " + typed(results)])
        return f"{''.join(aliases)}func.func @main({listed(self.arguments)}) -> ({types}) {body}\n"


_current: ContextVar[Function] = ContextVar("function")
current = _current.get


def emit_many(text: str, count: int) -> list[str]:
    function = current()
    names = [function.fresh() for _ in range(count)]
    function.lines.append(f"{listed(names)}{' = ' * bool(names)}{text}{function.location}")
    return names


def emit(text: str) -> str:
    function = current()
    name = function.fresh()
    function.lines.append(f"{name} = {text}{function.location}")
    return name


def do(text: str) -> None:
    emit_many(text, 0)


def emit_constant(text: str) -> str:
    function = current()
    if text not in function.constants:
        function.constants[text] = function.fresh()
        function.prologue.append(f"{function.constants[text]} = arith.constant {text}")
    return function.constants[text]


def region() -> Any:
    """A context manager that collects the ops emitted inside it, for `block`."""
    return current().appending_to([])


def block(lines: Sequence[str], arguments: Sequence[Any] = ()) -> str:
    label = f"^bb0({listed(f'{a}: {a.type}' for a in arguments)}):\n" if arguments else ""
    return "{\n" + label + "  " + "\n".join(lines).replace("\n", "\n  ") + "\n}"


def types_of(values: Sequence[Any]) -> str:
    return listed(value.type for value in values)


def typed(values: Sequence[Any]) -> str:
    """Spells operands as terminators want them: `%a, %b : f32, i1`."""
    return f"{listed(values)} : {types_of(values)}" if values else ""


def repeat(
    count: Any, initial: Sequence[Any], body: Callable[..., Sequence[Any]], start: int = 0
) -> list[Any]:
    """An `scf.for` up to the index `count`. `body(i, *carried)` returns what to carry on."""
    counter = count.named(current().fresh())
    carried = [value.named(current().fresh()) for value in initial]
    with region() as lines:
        do("scf.yield " + typed(body(counter, *carried)))
    first, one = emit_constant(f"{start} : index"), emit_constant("1 : index")
    pairs = listed(f"{inner} = {outer}" for inner, outer in zip(carried, initial, strict=True))
    names = emit_many(
        f"scf.for {counter} = {first} to {count} step {one} "
        f"iter_args({pairs}) -> ({types_of(initial)}) {block(lines)}",
        len(initial),
    )
    return [value.named(name) for value, name in zip(initial, names, strict=True)]
