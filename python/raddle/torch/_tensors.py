"""Tensors as views of dense values.

MLIR's tensors are row-major and PyTorch's have strides. A `Tensor` bridges the two: it is a stored
`Value`, and for each stored axis a linear function of the tensor's own axes. A transposed weight,

    Tensor(value: tensor<64x32xf32>, shape=(32, 64), index=(axis 1, axis 0)),

costs no op: the function ends up in its reader's indexing map. Broadcasts, diagonals and the
windows of a convolution are the same. Axes of extent 1 never appear in an index.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from ._ir import INDEX, DType, element, emit, listed
from ._scalars import Scalar, constant
from ._sizes import Shape, Size, evaluate, is_static, operand


@dataclass(frozen=True)
class Value:
    """An SSA value of tensor type."""

    name: str
    dtype: DType
    shape: Shape

    def __str__(self) -> str:
        return self.name

    @cached_property
    def type(self) -> str:
        extents = "".join(f"{size}x" if is_static(size) else "?x" for size in self.shape)
        return f"tensor<{extents}{element(self.dtype)}>"

    def named(self, name: str) -> Value:
        return replace(self, name=name)

    def derive(self, shape: Iterable[Size], op: str, joint: str = "to") -> Value:
        """Emits `op : SOURCE to RESULT`."""
        result = Value("", self.dtype, tuple(shape))
        return result.named(emit(f"{op} : {self.type} {joint} {result.type}"))

    def cast(self, shape: Iterable[Size]) -> Value:
        result = replace(self, shape=tuple(shape))
        if result.type == self.type:
            return result
        return self.derive(result.shape, f"tensor.cast {self}")

    def extent(self, axis: int) -> Scalar:
        return Scalar(emit(f"tensor.dim {self}, {constant(axis, INDEX)} : {self.type}"), INDEX)

    def extract(self, at: Sequence[Scalar]) -> Scalar:
        return Scalar(emit(f"tensor.extract {self}[{listed(at)}] : {self.type}"), self.dtype)

    def insert(self, at: Sequence[Scalar], item: Scalar) -> Value:
        return self.named(emit(f"tensor.insert {item} into {self}[{listed(at)}] : {self.type}"))

    def _window(self, axis: int, start: Any, length: Size, step: Size) -> str:
        def with_one(items: Sequence[Any], item: Any) -> str:
            return f"[{listed(map(operand, [*items[:axis], item, *items[axis + 1 :]]))}]"

        rank = len(self.shape)
        parts = ([0] * rank, start), (self.shape, length), ([1] * rank, step)
        return f"{self}" + " ".join(with_one(*part) for part in parts)

    def slice(self, axis: int, start: Any, length: Size | None, step: Size = 1) -> Value:
        """A `length` of None takes one element and drops the axis."""
        kept = () if length is None else (length,)
        window = self._window(axis, start, kept[0] if kept else 1, step)
        shape = self.shape[:axis] + kept + self.shape[axis + 1 :]
        return self.derive(shape, f"tensor.extract_slice {window}")

    def updated(self, axis: int, start: Any, part: Value, step: Size = 1) -> Value:
        """The inverse of `slice`."""
        length = part.shape[axis] if len(part.shape) == len(self.shape) else 1
        window = self._window(axis, start, length, step)
        return part.derive(self.shape, f"tensor.insert_slice {part} into {window}", "into")


def empty(shape: Iterable[Size], dtype: DType) -> Value:
    value = Value("", dtype, tuple(shape))
    dynamic = listed(evaluate(size, INDEX) for size in value.shape if not is_static(size))
    return value.named(emit(f"tensor.empty({dynamic}) : {value.type}"))


class Linear(NamedTuple):
    """`offset + sum(factor * axis)`, with `terms` as pairs (axis, factor)."""

    terms: tuple[tuple[int, int], ...] = ()
    offset: int = 0

    @property
    def axis(self) -> int | None:
        """The axis that this is, if it is no more than that."""
        is_bare = len(self.terms) == 1 and self.terms[0][1] == 1 and not self.offset
        return self.terms[0][0] if is_bare else None


@dataclass(frozen=True)
class Tensor:
    value: Value
    shape: Shape
    index: tuple[Linear, ...]

    @staticmethod
    def of(value: Value, order: Sequence[int] | None = None, rank: int | None = None) -> Tensor:
        """Stored axis i is axis `order[i]` of the tensor. Its other axes have extent 1."""
        order = range(len(value.shape)) if order is None else order
        sizes = dict(zip(order, value.shape, strict=True))
        shape = tuple(sizes.get(axis, 1) for axis in range(len(order) if rank is None else rank))
        return Tensor(value, shape, tuple(Linear(((a, 1),) * (shape[a] != 1)) for a in order))

    @property
    def dtype(self) -> DType:
        return self.value.dtype

    @property
    def rank(self) -> int:
        return len(self.shape)

    @cached_property
    def axes(self) -> list[int]:
        """The axes along which the elements differ, from the outermost in memory."""
        terms = (sorted(entry.terms, key=lambda term: -abs(term[1])) for entry in self.index)
        return list(dict.fromkeys(axis for entry in terms for axis, _ in entry))

    @property
    def order(self) -> list[int]:
        """All the axes: `axes` in their order, and the rest where they are."""
        stored = iter(self.axes)
        return [next(stored) if axis in self.axes else axis for axis in range(self.rank)]

    @property
    def is_whole(self) -> bool:
        """Whether it is its value, but for the order of axes and broadcasts."""
        long = [pair for pair in zip(self.index, self.value.shape, strict=True) if pair[1] != 1]
        return len(long) == len(self.axes) and all(
            entry.axis is not None and self.shape[entry.axis] == size for entry, size in long
        )

    def view(self, shape: Iterable[Size], entries: Sequence[Linear | int | None]) -> Tensor:
        """Gives each present axis as a function of new ones: an int names one, None is 0."""
        shape = tuple(shape)
        given = [Linear(((e, 1),)) if isinstance(e, int) else e or Linear() for e in entries]

        def compose(entry: Linear) -> Linear:
            factors: dict[int, int] = {}
            for axis, outer in entry.terms:
                for new, inner in given[axis].terms:
                    factors[new] = factors.get(new, 0) + outer * inner
            return Linear(
                tuple((axis, f) for axis, f in factors.items() if f and shape[axis] != 1),
                entry.offset + sum(f * given[axis].offset for axis, f in entry.terms),
            )

        return Tensor(self.value, shape, tuple(map(compose, self.index)))

    def permute(self, order: Sequence[int]) -> Tensor:
        return self.view((self.shape[a] for a in order), [*map(order.index, range(self.rank))])

    def expand(self, shape: Sequence[Size]) -> Tensor:
        """Broadcasts as NumPy does."""
        return self.view(shape, range(len(shape) - self.rank, len(shape)))

    def along(self, shape: Sequence[Size], *axes: int) -> Tensor:
        """Broadcasts so that its axes become `axes` of `shape`."""
        return self.view(shape, axes)

    def read(self, at: Sequence[Scalar]) -> Scalar:
        def position(entry: Linear) -> Scalar:
            terms = [at[axis] if factor == 1 else at[axis] * factor for axis, factor in entry.terms]
            if entry.offset or not terms:
                terms.append(constant(entry.offset, INDEX))
            return sum(terms[1:], terms[0])

        return self.value.extract([position(entry) for entry in self.index])


class Spec(NamedTuple):
    """What PyTorch says that an operator's result is."""

    shape: Shape
    dtype: DType


def resized(shape: Sequence[Size], axis: int, size: Size) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])
