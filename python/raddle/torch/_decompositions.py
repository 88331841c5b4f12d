"""PyTorch's own decompositions, for the operators that have no lowering."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import Any

import torch
from torch import sym_int
from torch._decomp import core_aten_decompositions, get_decompositions
from torch._prims_common import is_integer_dtype, suggest_memory_format

from . import _fast_paths
from ._operators import find_lowering

#: Beyond those that lead to the Core ATen set. Not every release has them all.
_MORE = """
    _batch_norm_no_update _batch_norm_with_update _batch_norm_with_update_functional _log_softmax
    _native_batch_norm_legit _native_batch_norm_legit_functional
    _native_batch_norm_legit_no_training _upsample_nearest_exact1d _upsample_nearest_exact2d
    _upsample_nearest_exact3d adaptive_max_pool2d adaptive_max_pool3d addmv as_strided_copy
    batch_norm_backward cauchy conj_physical dist elu geometric grid_sampler_2d linalg_vector_norm
    log_normal narrow_copy native_batch_norm native_group_norm native_layer_norm permute_copy round
    rrelu_with_noise_backward rrelu_with_noise_functional softshrink_backward special_ndtr
    tril_indices triu_indices unbind_copy upsample_bicubic2d upsample_bilinear2d upsample_nearest1d
    upsample_nearest2d upsample_nearest3d upsample_trilinear3d view_copy
"""


def _in_format_of_input(rule: Callable[..., Any]) -> Callable[..., Any]:
    """For a rule that forgets channels-last, which the operator keeps."""
    return lambda x, *rest: rule(x, *rest).contiguous(memory_format=suggest_memory_format(x))


def _with_whole_ends(rule: Callable[..., Any]) -> Callable[..., Any]:
    """For `linspace`, whose operator truncates the ends of an integer result, unlike its rule."""

    def space(start: Any, end: Any, steps: int, **options: Any) -> Any:
        dtype = options.get("dtype")
        if dtype is not None and is_integer_dtype(dtype):
            start, end = (x.to(dtype) if torch.is_tensor(x) else sym_int(x) for x in (start, end))
        return rule(start, end, steps, **options)

    return space


def _with_value(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, y, z, value=1: function(x, y, z, value=value)


#: What `_foreach_NAME` does to each tensor, where that is not `torch.NAME`.
_EACH: dict[str, Callable[..., Any]] = {
    "addcdiv": _with_value(torch.addcdiv),
    "addcmul": _with_value(torch.addcmul),
    "copy": torch.ops.aten.copy.default,
    "maximum": torch.clamp_min,
    "minimum": torch.clamp_max,
    "norm": torch.linalg.vector_norm,
    "zero": torch.zeros_like,
}


def _for_each(function: Callable[..., Any], *operands: Any, **options: Any) -> list[torch.Tensor]:
    count = next(len(operand) for operand in operands if isinstance(operand, list | tuple))
    columns = [o if isinstance(o, list | tuple) else [o] * count for o in operands]
    return [function(*row, **options) for row in zip(*columns, strict=True)]


def _foreach_rules() -> dict[Any, Callable[..., Any]]:
    """Optimizers use these operators, and the compiler merges their kernels by itself."""
    rules: dict[Any, Callable[..., Any]] = {}
    for qualified in torch._C._dispatch_get_all_op_names():
        if match := re.fullmatch(r"aten::(_foreach_(\w*[^_.]))(?:\.(\w+))?", qualified):
            packet, name, overload = match.groups()
            op = getattr(getattr(torch.ops.aten, packet), overload or "default")
            function = _EACH.get(name) or getattr(torch, name, None)
            # The Tensor overload of addcmul and addcdiv holds a number for each of the lists.
            if (
                function
                and not op._schema.is_mutable
                and not (name.startswith("addc") and overload == "Tensor")
            ):
                rules[op] = functools.partial(_for_each, function)
    return rules


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    more = [
        getattr(torch.ops.aten, name) for name in _MORE.split() if hasattr(torch.ops.aten, name)
    ]
    table = {**core_aten_decompositions(), **get_decompositions(more), **_foreach_rules()}
    table |= _fast_paths.RULES
    unpool = torch.ops.aten.max_unpool2d.default
    table[unpool] = _in_format_of_input(table[unpool])
    for op in torch.ops.aten.linspace.op_overloads():
        table[op] = _with_whole_ends(table[op])
    return {op: rule for op, rule in table.items() if find_lowering(op) is None}
