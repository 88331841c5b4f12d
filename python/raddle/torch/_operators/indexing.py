"""Reads at indices that are data. An index out of range fails the call."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from .._generic import broadcast, convert, generate, pointwise
from .._ir import INDEX, Unsupported
from .._layout import reshape
from .._scalars import Scalar, require, where
from .._sizes import Shape, Size, evaluate, product
from .._tensors import Spec, Tensor, resized
from .masks import coordinates
from .reductions import scan
from .table import lowers


def position(x: Tensor, axis: int, index: Scalar, wraps: bool = False) -> Scalar:
    """Makes an index into `x` of an element. With `wraps`, a negative one counts from the end."""
    index, extent = index.to(INDEX), evaluate(x.shape[axis])
    if wraps:
        index = where(index < 0, index + extent, index)
    # The compiler checks what reaches the stored value, which this index may not.
    if axis not in x.axes or not x.is_whole:
        require(index.is_below(extent), f"index out of bounds in dimension {axis}")
    return index


class Selection:
    """What `x[indices]` selects, by NumPy's rules. An index of None takes its whole axis."""

    def __init__(self, x: Tensor, indices: Sequence[Tensor | None], wraps: bool = True) -> None:
        given = {axis: index for axis, index in enumerate(indices) if index is not None}
        self._x, self._wraps, self._indexed = x, wraps, list(given)
        self._whole = [axis for axis in range(x.rank) if axis not in given]
        common = broadcast(list(given.values()))
        first = min(given) if max(given) - min(given) < len(given) else 0
        sizes = [x.shape[axis] for axis in self._whole]
        self.shape: Shape = (*sizes[:first], *common, *sizes[first:])
        #: The axes of the selection that the indices span.
        self.axes = range(first, first + len(common))
        self.indices = [i.expand(common).along(self.shape, *self.axes) for i in given.values()]

    def locate(self, at: Sequence[Scalar], *indices: Scalar) -> list[Scalar]:
        others = (i for axis, i in enumerate(at) if axis not in self.axes)
        place = dict(zip(self._whole, others, strict=True))
        for axis, index in zip(self._indexed, indices, strict=True):
            place[axis] = position(self._x, axis, index, self._wraps)
        return [place[axis] for axis in range(self._x.rank)]

    def read(self) -> Tensor:
        x = self._x
        return generate(
            self.shape,
            x.dtype,
            lambda *given: x.read(self.locate(*given)),
            *self.indices,
            order=x.order if len(self.shape) == x.rank else range(len(self.shape)),
        )


def without_mask(indices: list[Tensor | None], count: Size) -> list[Tensor | None]:
    """Replaces a mask, of `count` set elements, by their coordinates."""
    *skipped, last = indices
    if not any(index and index.dtype in (torch.bool, torch.uint8) for index in indices):
        return indices
    if any(skipped) or not last or not last.rank:
        raise Unsupported("a mask beside other indices")
    return [*skipped, *coordinates(last, count)]


@lowers("aten.index.Tensor", "_unsafe_index")
def index(out: Spec, x: Tensor, indices: list[Tensor | None]) -> Tensor:
    count = out.shape[len(indices) - 1] if len(indices) <= len(out.shape) else None
    return Selection(x, without_mask(indices, count)).read()


@lowers("masked_select")
def masked_select(out: Spec, x: Tensor, mask: Tensor) -> Tensor:
    shape = broadcast([x, mask]) or (1,)
    return index(out, x.expand(shape), [mask.expand(shape)])


@lowers("take")
def take(x: Tensor, index: Tensor) -> Tensor:
    return Selection(reshape(x, [product(x.shape)]), [index]).read()


@lowers("index_select")
def index_select(x: Tensor, dim: int, index: Tensor) -> Tensor:
    return Selection(x if x.rank else x.expand([1]), [*[None] * dim, index], wraps=False).read()


@lowers("embedding")
def embedding(weight: Tensor, indices: Tensor) -> Tensor:
    return index_select(weight, 0, indices)


@lowers("gather")
def gather(x: Tensor, dim: int, index: Tensor) -> Tensor:
    x, index = (tensor if tensor.rank else tensor.expand([1]) for tensor in (x, index))

    def element(at: list[Scalar], chosen: Scalar) -> Scalar:
        return x.read(resized(at, dim, position(x, dim, chosen)))

    return generate(index.shape, x.dtype, element, index)


@lowers("masked_scatter")
def masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    shape, source = broadcast([x, mask]), reshape(source, [product(source.shape)])
    flags = convert(reshape(mask.expand(shape), [product(shape)]), torch.int64)

    def element(old: Scalar, is_set: Scalar, count: Scalar) -> Scalar:
        return where(is_set, source.read([position(source, 0, where(is_set, count - 1, 0))]), old)

    if 0 in source.shape:
        return x.expand(shape)
    return pointwise(x.dtype, element, x, mask, reshape(scan("sum", flags, 0), shape))
