"""The sliding window that convolution and pooling share.

A view of windows has the tensor's leading axes, then the window's places, then its offsets.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .._generic import generate
from .._ir import Unsupported
from .._layout import pad
from .._scalars import Scalar, where
from .._sizes import Shape, Size, evaluate, is_static, plain
from .._tensors import Linear, Tensor


@dataclass(frozen=True)
class Window:
    size: Shape
    stride: Shape
    padding: Shape
    dilation: Shape

    @staticmethod
    def of(rank: int, *parameters: Sequence[Size]) -> Window:
        """Each parameter has a number for each axis, or one for all."""
        window = Window(*(tuple(given) * (rank // len(given)) for given in parameters))
        if not is_static(*window.stride, *window.dilation):
            raise Unsupported("a stride or a dilation that varies")
        return window

    def _reach(self, axis: int) -> Size:
        return (self.size[axis] - 1) * self.dilation[axis]

    def _view(self, x: Tensor, places: Shape, entries: Sequence[tuple[int, int, int]]) -> Tensor:
        """Each entry has the factors of the place and the offset, and a constant."""
        lead, rank = x.rank - len(places), len(places)
        sliding = [
            Linear(((lead + i, step), (lead + rank + i, gap)), start)
            for i, (step, gap, start) in enumerate(entries)
        ]
        return x.view((*x.shape[:lead], *places, *self.size), [*range(lead), *sliding])

    def slide(self, x: Tensor, places: Shape, outside: Any) -> Tensor:
        """At [place, offset] is the element that the window at that place has at that offset."""
        lead, margins = x.rank - len(places), {}
        for i, (count, before) in enumerate(zip(places, self.padding, strict=True)):
            after = plain(
                (count - 1) * self.stride[i] + self._reach(i) + 1 - before - x.shape[lead + i]
            )
            # With a size that varies, a margin that is surely enough keeps the pad simple.
            if not is_static(after):
                after = before + (self.stride[i] - 1)
            margins[lead + i] = before, max(after, 0) if is_static(after) else after
        entries = [(step, gap, 0) for step, gap in zip(self.stride, self.dilation, strict=True)]
        return self._view(pad(x, margins, outside), places, entries)

    def slide_back(self, x: Tensor, extents: Shape, outside: Any) -> Tensor:
        """At [position, offset] is `x` for the window that has that position at that offset."""
        if not is_static(*self.size):
            raise Unsupported("the transpose of a window whose size varies")
        lead, rank = x.rank - len(extents), len(extents)
        spread, margins = self._spread(x, outside), {}
        for i in range(rank):
            before = self._reach(i) - self.padding[i]
            margins[lead + i] = before, plain(extents[i] + self.padding[i] - spread.shape[lead + i])
        entries = [(1, -self.dilation[i], self._reach(i)) for i in range(rank)]
        return self._view(pad(spread, margins, outside), extents, entries)

    def _spread(self, x: Tensor, outside: Any) -> Tensor:
        """Puts the elements a stride apart."""
        if set(self.stride) == {1}:
            return x
        steps = (1,) * (x.rank - len(self.stride)) + self.stride

        def element(at: list[Scalar]) -> Scalar:
            item = x.read([i if step == 1 else i / step for i, step in zip(at, steps, strict=True)])
            for i, step in zip(at, steps, strict=True):
                if step != 1:
                    item = where((i % step).eq(0), item, evaluate(outside, x.dtype))
            return item

        shape = [plain((n - 1) * step + 1) for n, step in zip(x.shape, steps, strict=True)]
        return generate(shape, x.dtype, element, order=x.order)
