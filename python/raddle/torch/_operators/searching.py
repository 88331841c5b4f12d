"""Bisection inside a kernel."""

from __future__ import annotations

from collections.abc import Callable

import torch

from .._generic import generate
from .._ir import INDEX, repeat
from .._scalars import Scalar, constant, where
from .._sizes import Size, evaluate, is_static
from .._tensors import Tensor


def count_bits(count: Size) -> Scalar:
    """How many binary digits a count has."""
    if is_static(count):
        return constant(count.bit_length(), INDEX)
    return (64 - evaluate(count, torch.int64).math("ctlz")).to(INDEX)


def bisect(low: Scalar, high: Scalar, span: Size, is_before: Callable[[Scalar], Scalar]) -> Scalar:
    """The first place in [low, high) that is not before the one sought, or else `high`.

    The range is at most `span` long. Once it is empty, `is_before` is asked about its end.
    """

    def halve(_: Scalar, first: Scalar, end: Scalar) -> list[Scalar]:
        middle = (first + end) >> 1
        goes_up = (first < end) & is_before(middle)
        return [where(goes_up, middle + 1, first), where(goes_up, end, middle)]

    found: Scalar = repeat(count_bits(span), [low, high], halve)[0]
    return found


def search(rows: Tensor, x: Tensor, right: bool) -> Tensor:
    """For each element of `x`, how many in its row are less, or with `right` no greater."""
    dtype, length = torch.promote_types(rows.dtype, x.dtype), rows.shape[-1]

    def element(at: list[Scalar], item: Scalar) -> Scalar:
        def is_before(i: Scalar) -> Scalar:
            bound = rows.read([*at[: rows.rank - 1], i.min(evaluate(length - 1))]).to(dtype)
            return ~(bound > item.to(dtype) if right else bound >= item.to(dtype))

        start = constant(0, INDEX)
        return start if length == 0 else bisect(start, evaluate(length), length, is_before)

    return generate(x.shape, torch.int64, element, x)
