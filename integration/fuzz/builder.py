"""Writes MLIR text, and keeps track of the values that may be used.

Every float is a whole number, and its `bound` is kept within what its type holds exactly. So no
order of summation, no FMA and no tensor core can change a result, and results must be equal.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np
from harness import to_bf16

from fuzz.choices import Choices

WIDTHS = {"i32": 32, "i8": 8, "i16": 16, "i64": 64, "i1": 1}
#: Whole numbers up to these are exact. f64 stops where they would not convert to i32.
EXACT = {"f32": 2**24, "f16": 2**11, "bf16": 2**8, "f64": 2**30}
#: The bound of float arguments, and of floats that loops and branches pass on.
SMALL = 8


@dataclass(frozen=True)
class Varying:
    """An extent that the program computes."""

    name: str
    least: int
    most: int


Extent = int | Varying
Shape = tuple[Extent, ...]


def least(extent: Extent) -> int:
    return extent if isinstance(extent, int) else extent.least


def most(extent: Extent) -> int:
    return extent if isinstance(extent, int) else extent.most


def volume(shape: Iterable[Extent]) -> int:
    return math.prod(max(most(extent), 1) for extent in shape)


def listed(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))


@dataclass(frozen=True)
class Value:
    name: str
    type: str
    element: str
    shape: Shape = ()
    bound: float = 0
    #: If not 0, the value is approximate: it can only be a result.
    tolerance: float = 0

    def __str__(self) -> str:
        return self.name

    @property
    def is_tensor(self) -> bool:
        return self.type != self.element

    @property
    def is_empty(self) -> bool:
        """Whether it may have no elements."""
        return any(least(extent) == 0 for extent in self.shape)

    @property
    def axes(self) -> list[int]:
        return list(range(len(self.shape)))


def types(values: Iterable[Value]) -> str:
    return listed(value.type for value in values)


def typed(values: Sequence[Value]) -> str:
    """Such as `%a, %b : i32, f32`."""
    return f"{listed(values)} : {types(values)}" if values else ""


def declared(values: Iterable[Value]) -> str:
    """Such as `%a: i32, %b: f32`."""
    return listed(f"{value}: {value.type}" for value in values)


def assigned(names: Sequence[Value], values: Sequence[Value]) -> str:
    """Such as `%a = %x, %b = %y`."""
    return listed(f"{name} = {value}" for name, value in zip(names, values, strict=True))


@dataclass(frozen=True)
class Theme:
    """What one program is mostly made of. Its faults show sooner than in an even mixture."""

    #: The steps, each with its weight. All others have `others`.
    weights: dict[Step, float]
    others: float
    elements: Sequence[str]
    sizes: Sequence[int]
    #: The most elements in a tensor.
    room: int
    ranks: Sequence[int] = (1, 2, 2, 3)
    steps: Sequence[int] = (2, 3, 4)


@dataclass(frozen=True)
class Place:
    """Where code is being written."""

    depth: int = 0
    #: How often it may run.
    trips: int = 1
    #: What runs it: the host, or a block, warp or thread of a forall.
    level: str = "host"


@dataclass
class Function:
    #: Constants and extents, by their text.
    prologue: dict[str, str] = field(default_factory=dict)
    lines: list[str] = field(default_factory=list)

    def text(self, head: str) -> str:
        prologue = [f"  {name} = {text}" for text, name in self.prologue.items()]
        return "\n".join([f"func.func {head} {{", *prologue, *self.lines, "}\n"])


@dataclass(frozen=True)
class Argument:
    value: Value
    data: np.ndarray
    is_writable: bool


#: A tensor, with an affine expression or the number of a loop for each axis.
Access = tuple[Value, Sequence[int | str]]
#: Makes a value from a tensor, or gives None if it does not apply to that tensor.
Step = Callable[["Builder", Value], Value | None]


class Builder:
    def __init__(self, draw: Choices, theme: Theme, steps: Sequence[Step]) -> None:
        self.draw, self.theme, self.steps = draw, theme, steps
        self.function = Function()
        self.callees: list[tuple[str, Function]] = []
        self.arguments: list[Argument] = []
        self.scope: list[Value] = []
        self.place = Place()
        self.indent = 1
        self.count = 0
        self.opaque: dict[int, str] = {}
        self.data_seed = draw.below(1000)
        self.dynamism = draw.pick(["none", "some", "all"], [6, 3, 1])
        self.may_fail = draw.chance(0.05)

    # Text

    def fresh(self) -> str:
        self.count += 1
        return f"%v{self.count}"

    def line(self, text: str) -> None:
        self.function.lines.append("  " * self.indent + text)

    def op(self, text: str) -> str:
        self.line(f"{(name := self.fresh())} = {text}")
        return name

    @contextmanager
    def region(
        self, head: str, tail: str = "}", visible: Sequence[Value] = (), trips: int = 1
    ) -> Iterator[None]:
        """What is defined inside is out of scope afterwards."""
        outer = self.scope, self.place
        self.scope = [*self.scope, *visible]
        self.place = Place(self.place.depth + 1, self.place.trips * max(trips, 1), self.place.level)
        self.line(head)
        self.indent += 1
        yield
        self.indent -= 1
        if tail:
            self.line(tail)
        self.scope, self.place = outer

    def unused(self, values: Sequence[Value]) -> list[Value]:
        names = re.findall(r"%v\d+", "\n".join(self.function.lines))
        return [value for value in dict.fromkeys(values) if names.count(value.name) == 1]

    # Extents. A program states a size in all its types, or in none.

    def is_dynamic(self, extent: Extent) -> bool:
        if isinstance(extent, Varying) or self.dynamism == "all":
            return True
        return self.dynamism == "some" and (extent + self.data_seed) * 2654435761 >> 13 & 3 == 0

    def type(self, shape: Shape, element: str, dynamic: Sequence[bool] | None = None) -> str:
        unknown = map(self.is_dynamic, shape) if dynamic is None else dynamic
        sizes = "".join("?x" if u else f"{n}x" for n, u in zip(shape, unknown, strict=True))
        return f"tensor<{sizes}{element}>"

    def hoisted(self, text: str) -> str:
        return self.function.prologue.get(text) or self.function.prologue.setdefault(
            text, self.fresh()
        )

    def index(self, number: int | str) -> str:
        if isinstance(number, str):
            return number
        return self.function.prologue.setdefault(f"arith.constant {number} : index", f"%c{number}")

    def hidden(self, number: int) -> str:
        """An index whose value the compiler does not know."""
        if number not in self.opaque:
            value = Value(f"%n{number}", "index", "index")
            self.arguments.append(Argument(value, np.asarray(number, np.int64), False))
            self.opaque[number] = value.name
        return self.opaque[number]

    def extent(self, extent: Extent) -> int | str:
        """As the lists of sizes of slices and foralls take it."""
        if isinstance(extent, Varying):
            return extent.name
        if not self.is_dynamic(extent):
            return extent
        for value in (argument.value for argument in self.arguments):
            if extent in value.shape:
                axis = self.index(value.shape.index(extent))
                return self.hoisted(f"tensor.dim {value}, {axis} : {value.type}")
        return self.hidden(extent)

    def length(self, extent: Extent) -> str:
        return self.index(self.extent(extent))

    def dynamic_sizes(self, shape: Shape) -> str:
        return listed(self.extent(extent) for extent in shape if self.is_dynamic(extent))

    def arithmetic(self, op: str, lhs: int | str, rhs: int | str) -> str:
        return self.op(f"arith.{op} {self.index(lhs)}, {self.index(rhs)} : index")

    def fits(self, shape: Iterable[Extent], slack: int = 1) -> bool:
        return volume(shape) * self.place.trips <= slack * max(4 * self.theme.room, 4096)

    def new_size(self, beside: Iterable[Extent] = (), slack: int = 1) -> int:
        room = slack * self.theme.room // volume(beside)
        return self.draw.size([size for size in self.theme.sizes if 0 < size <= room] or [1])

    # Values

    def scalar(self, text: str, element: str, bound: float = 0) -> Value:
        return Value(self.op(text), element, element, (), bound)

    def constant(self, number: float, element: str) -> Value:
        text = f"{float(number)}" if element in EXACT else f"{int(number)}"
        return Value(
            self.hoisted(f"arith.constant {text} : {element}"), element, element, (), abs(number)
        )

    def value(self, shape: Shape, element: str, bound: float = 0) -> Value:
        """A name for a tensor that is yet to be defined."""
        return Value(self.fresh(), self.type(shape, element), element, shape, bound)

    def tensor(
        self,
        text: str,
        shape: Shape,
        element: str,
        bound: float = 0,
        dynamic: Sequence[bool] | None = None,
    ) -> Value:
        """`text` is followed by the type. If the op demands other `dynamic` axes, it is cast."""
        value, own = self.value(shape, element, bound), self.type(shape, element, dynamic)
        if own != value.type:
            text = f"tensor.cast {self.op(f'{text} {own}')} : {own} to"
        self.line(f"{value} = {text} {value.type}")
        return value

    def renamed(self, values: Iterable[Value]) -> list[Value]:
        return [replace(value, name=self.fresh()) for value in values]

    def empty(self, shape: Shape, element: str) -> Value:
        return self.tensor(f"tensor.empty({self.dynamic_sizes(shape)}) :", shape, element)

    def filled(self, shape: Shape, value: Value) -> Value:
        out = self.empty(shape, value.element)
        text = f"linalg.fill ins({typed([value])}) outs({typed([out])}) ->"
        return self.tensor(text, shape, value.element, value.bound)

    def make_data(self, shape: Sequence[int], element: str) -> np.ndarray:
        numbers = np.random.default_rng([self.data_seed, len(self.arguments)])
        if element == "i1":
            return np.asarray(numbers.random(shape) < 0.5)
        if element in WIDTHS:
            half = 2 ** (WIDTHS[element] - 1) if self.data_seed % 2 else 10
            return np.asarray(numbers.integers(-half, half, shape), f"i{WIDTHS[element] // 8}")
        whole = numbers.integers(-SMALL, SMALL + 1, shape)
        return to_bf16(whole) if element == "bf16" else np.asarray(whole, f"float{element[1:]}")

    def argument(self, shape: Shape | None, element: str) -> Value:
        """A new one. With no shape, a scalar."""
        whole = tuple(map(most, shape or ()))
        type = element if shape is None else self.type(whole, element)
        value = Value(f"%arg{len(self.arguments)}", type, element, whole, SMALL)
        is_writable = shape is not None and self.draw.chance(0.25)
        self.arguments.append(Argument(value, self.make_data(whole, element), is_writable))
        if shape is None or whole == shape:
            return value
        zeros, ones = [0] * len(shape), [1] * len(shape)
        text = f"tensor.extract_slice {value}{zeros} [{listed(map(self.extent, shape))}] {ones}"
        return self.tensor(f"{text} : {type} to", shape, element, SMALL)

    def tensors(self) -> list[Value]:
        arguments = [each.value for each in self.arguments if each.value not in self.scope]
        return [value for value in [*arguments, *self.scope] if value.is_tensor]

    def can_slice(self, x: Value) -> bool:
        """MLIR refuses every slice of a tensor whose type has an extent of 0."""
        return bool(x.shape) and (0 not in x.shape or self.is_dynamic(0))

    def scalars(self) -> list[Value]:
        return [value for value in self.scope if not value.is_tensor]

    def like(self, shape: Shape, element: str, bound: float = math.inf) -> Value:
        """A tensor that is in scope, or else a new argument."""
        same = [
            value
            for value in self.tensors()
            if (value.shape, value.element) == (shape, element)
            and (element not in EXACT or value.bound <= bound)
        ]
        if same and not self.draw.chance(0.2):
            return self.draw.recent(same, 0.3)
        return self.argument(shape, element)

    def generic(
        self,
        loops: int,
        ins: Sequence[Access],
        outs: Sequence[Access],
        body: Callable[..., Sequence[Value]],
    ) -> list[Value]:
        """`body` gets an element of each operand. The loops that index the first of `outs` are
        the parallel ones."""
        names = [f"d{loop}" for loop in range(loops)]
        maps = listed(
            f"affine_map<({listed(names)}) -> "
            f"({listed(names[axis] if isinstance(axis, int) else axis for axis in axes)})>"
            for _, axes in [*ins, *outs]
        )
        kinds = listed('"parallel"' if i in outs[0][1] else '"reduction"' for i in range(loops))
        inputs, outputs = [value for value, _ in ins], [value for value, _ in outs]
        results = self.renamed(outputs)
        elements = self.renamed(replace(v, type=v.element, shape=()) for v in inputs + outputs)
        with self.region(
            f"{listed(results)} = linalg.generic {{indexing_maps = [{maps}],"
            f" iterator_types = [{kinds}]}} {f'ins({typed(inputs)})' if ins else ''}"
            f" outs({typed(outputs)}) {{ ^bb0({declared(elements)}):",
            f"}} -> ({types(results)})",
        ):
            yielded = body(*elements)
            self.line(f"linalg.yield {typed(yielded)}")
        return [replace(r, bound=y.bound) for r, y in zip(results, yielded, strict=True)]

    def map(self, ins: Sequence[Value], element: str, body: Callable[..., Value]) -> Value:
        """A new tensor with the shape of `ins`."""
        axes, out = ins[0].axes, self.empty(ins[0].shape, element)
        accesses = [(value, axes) for value in ins]
        return self.generic(len(axes), accesses, [(out, axes)], lambda *e: [body(*e[:-1])])[0]

    def loop_indices(self, count: int) -> list[str]:
        return [self.op(f"linalg.index {loop} : index") for loop in range(count)]

    def load(self, tensor: Value, at: Iterable[str]) -> Value:
        text = f"tensor.extract {tensor}[{listed(at)}] : {tensor.type}"
        return self.scalar(text, tensor.element, tensor.bound)

    def store(self, value: Value, tensor: Value, at: Iterable[str]) -> Value:
        text = f"tensor.insert {value} into {tensor}[{listed(at)}] :"
        return self.tensor(text, tensor.shape, tensor.element, max(value.bound, tensor.bound))

    # Steps

    def step(self, x: Value) -> Value | None:
        """Applies a random step, and puts its value in scope."""
        weights = [self.theme.weights.get(step, self.theme.others) for step in self.steps]
        for _ in range(3):
            with self.draw.group("attempt"):
                result = self.draw.pick(self.steps, weights)(self, x)
            if result:
                self.scope.append(result)
                return result
        return None

    def chain(self, counts: Sequence[int]) -> None:
        """Each step works on a tensor in scope, mostly the last."""
        for group in self.draw.several("step", counts):
            if tensors := [t for t in self.tensors() if not t.tolerance and self.fits(t.shape)]:
                with group():
                    self.step(self.draw.recent(tensors, 0.7))

    def can_nest(self, trips: int = 1) -> bool:
        return self.place.depth < 3 and self.count < 250 and self.place.trips * trips <= 3000
