"""Convolutions of any rank and their gradients, each as one contraction."""

from __future__ import annotations

from typing import Any

from .._generic import pointwise, reduce
from .._layout import reshape, split_axis
from .._scalars import width
from .._sizes import Shape, Size, plain
from .._tensors import Spec, Tensor
from .products import contract
from .table import lowers
from .windows import Window


class _Convolution:
    """Relates an image, a filter and the filtered image. A transposed convolution swaps the two.

    The loops are: batch, group, filter in the group, channel in the group, places, offsets.
    """

    def __init__(self, window: Window, groups: Size, tf32: bool) -> None:
        self.window, self.groups, self.tf32 = window, groups, tf32
        rank = len(window.size)
        self.places, self.offsets = range(4, 4 + rank), range(4 + rank, 4 + 2 * rank)

    def _grouped(self, x: Tensor, axis: int) -> Tensor:
        return split_axis(x, axis, self.groups, plain(x.shape[axis] // self.groups))

    def _apply(self, windows: Tensor, weight: Tensor, summed: int, is_last: bool) -> Tensor:
        """Sums over the offsets, and over loop `summed`: the filters or the channels."""
        weight = self._grouped(weight, 0)
        loops = (*windows.shape[:2], *weight.shape[1:3], *windows.shape[3:])
        image = windows.along(loops, 0, 1, summed, *self.places, *self.offsets)
        kept = 5 - summed
        order = [0, 1, kept, *self.places, summed, *self.offsets]
        # Tensor cores want the channels last, and the next layer then finds them so.
        if is_last or (self.groups == 1 and (self.tf32 or width(weight.dtype) == 16)):
            order = [0, *self.places, 1, kept, *self.offsets, summed]
        weight = weight.along(loops, 1, 2, 3, *self.offsets)
        total = contract(image, weight, [summed, *self.offsets], order, tf32=self.tf32)
        channels = plain(self.groups * loops[kept])
        return reshape(total, (loops[0], channels, *(loops[axis] for axis in self.places)))

    def filtered(self, image: Tensor, weight: Tensor, shape: Shape) -> Tensor:
        windows = self.window.slide(self._grouped(image, 1), shape[2:], 0)
        return self._apply(windows, weight, 3, _has_channels_last(image, weight))

    def image(self, filtered: Tensor, weight: Tensor, shape: Shape) -> Tensor:
        windows = self.window.slide_back(self._grouped(filtered, 1), shape[2:], 0)
        return self._apply(windows, weight, 2, _has_channels_last(filtered, weight))

    def weight(self, image: Tensor, filtered: Tensor) -> Tensor:
        windows = self.window.slide(self._grouped(image, 1), filtered.shape[2:], 0)
        grouped = self._grouped(filtered, 1)
        loops = (*grouped.shape[:3], *windows.shape[2:])
        inner = [*self.offsets, 3] if _has_channels_last(image) else [3, *self.offsets]
        return contract(
            grouped.along(loops, 0, 1, 2, *self.places),
            windows.along(loops, 0, 1, 3, *self.places, *self.offsets),
            [0, *self.places],
            [1, 2, *inner, 0, *self.places],
            tf32=self.tf32,
        )


def _has_channels_last(*tensors: Tensor) -> bool:
    return any(x.axes[-1:] == [1] and max(x.axes) > 1 for x in tensors)


def _describe(importer: Any, weight: Tensor, groups: Size, *window: list[Size]) -> _Convolution:
    sliding = Window.of(weight.rank - 2, weight.shape[2:], *window)
    return _Convolution(sliding, groups, importer.tf32.convolutions)


@lowers("convolution", "aten._convolution.default")
def convolution(
    importer: Any,
    out: Spec,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: list[Size],
    padding: list[Size],
    dilation: list[Size],
    transposed: bool,
    groups: Size,
) -> Tensor:
    relation = _describe(importer, weight, groups, stride, padding, dilation)
    total = (relation.image if transposed else relation.filtered)(x, weight, out.shape)
    if bias is None:
        return total
    return pointwise(total.dtype, lambda t, b: t + b.to(t.dtype), total, bias.along(out.shape, 1))


@lowers("convolution_backward")
def convolution_backward(
    importer: Any,
    grad_output: Tensor,
    x: Tensor,
    weight: Tensor,
    stride: list[Size],
    padding: list[Size],
    dilation: list[Size],
    transposed: bool,
    groups: Size,
    output_mask: list[bool],
) -> list[Tensor | None]:
    relation = _describe(importer, weight, groups, stride, padding, dilation)
    pull_back = relation.filtered if transposed else relation.image
    pair = (grad_output, x) if transposed else (x, grad_output)
    others = [0, *range(2, x.rank)]
    return [
        pull_back(grad_output, weight, x.shape) if output_mask[0] else None,
        relation.weight(*pair) if output_mask[1] else None,
        reduce("sum", others, x.dtype, lambda g: g, grad_output) if output_mask[2] else None,
    ]
