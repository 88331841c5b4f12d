"""Operators that make tensors from numbers, and numbers from tensors."""

from __future__ import annotations

from typing import Any

import torch

from .._generic import full, generate
from .._ir import INDEX
from .._scalars import Scalar, constant, is_float, require
from .._sizes import dtype_of, evaluate
from .._tensors import Spec, Tensor
from .table import lowers


@lowers(
    *("zeros", "zeros_like", "new_zeros", "zero", "empty", "empty_like", "empty_strided"),
    *("empty_permuted", "new_empty", "new_empty_strided", "_efficientzerotensor"),
    *("prims.empty_strided", "prims.empty_permuted"),
)
def zeros(out: Spec) -> Tensor:
    return full(out.shape, out.dtype, 0)


@lowers("ones", "ones_like", "new_ones")
def ones(out: Spec) -> Tensor:
    return full(out.shape, out.dtype, 1)


@lowers("full", "full_like", "new_full")
def full_(out: Spec, fill_value: Any) -> Tensor:
    return full(out.shape, out.dtype, fill_value)


@lowers("fill", "prims.fill")
def fill(out: Spec, value: Any) -> Tensor:
    if isinstance(value, Tensor):
        return value.expand(out.shape)
    return full(out.shape, out.dtype, value)


@lowers("scalar_tensor")
def scalar_tensor(out: Spec, s: Any) -> Tensor:
    return full((), out.dtype, s)


@lowers("arange", "prims.iota")
def arange(out: Spec, start: Any = 0, step: Any = 1) -> Tensor:
    is_real = is_float(out.dtype) and (is_float(dtype_of(start)) or is_float(dtype_of(step)))
    dtype = torch.float64 if is_real else INDEX

    def element(at: list[Scalar]) -> Scalar:
        return at[0].to(dtype) * evaluate(step, dtype) + evaluate(start, dtype)

    return generate(out.shape, out.dtype, element)


@lowers("_local_scalar_dense")
def item(x: Tensor) -> Scalar:
    return x.read([constant(0, INDEX)] * x.rank)


@lowers("_assert_async", "_assert_scalar")
def assertion(x: Any, assert_msg: str = "an assertion failed") -> None:
    if isinstance(x, Tensor):

        def check(holds: Scalar) -> Scalar:
            require(holds.to(torch.bool), assert_msg)
            return holds

        generate(x.shape, x.dtype, check, x, indexed=False)
    else:
        require(evaluate(x, torch.bool), assert_msg)


@lowers("_assert_tensor_metadata", "sym_constrain_range", "sym_constrain_range_for_size")
def checked_while_tracing() -> None:
    pass
