"""PyTorch's own decompositions, for the operators that have no lowering."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions

from ._operators import find_lowering

#: Beyond those that lead to the Core ATen set. Not every release has them all.
_MORE = """
    _adaptive_avg_pool2d _batch_norm_no_update _batch_norm_with_update
    _batch_norm_with_update_functional _native_batch_norm_legit _native_batch_norm_legit_functional
    _native_batch_norm_legit_no_training _upsample_nearest_exact1d _upsample_nearest_exact2d
    _upsample_nearest_exact3d adaptive_max_pool2d adaptive_max_pool3d addmv as_strided_copy
    batch_norm_backward cauchy conj_physical dist elu frexp geometric grid_sampler_2d hypot
    linalg_vector_norm log_normal native_batch_norm native_group_norm native_layer_norm narrow_copy
    permute_copy replication_pad1d_backward replication_pad2d_backward replication_pad3d_backward
    round rrelu_with_noise_backward rrelu_with_noise_functional softshrink_backward special_ndtr
    tril_indices triu_indices unbind_copy upsample_bicubic2d upsample_bilinear2d upsample_nearest1d
    upsample_nearest2d upsample_nearest3d upsample_trilinear3d view_copy
"""


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    more = [
        getattr(torch.ops.aten, name) for name in _MORE.split() if hasattr(torch.ops.aten, name)
    ]
    table = {**core_aten_decompositions(), **get_decompositions(more)}
    return {op: rule for op, rule in table.items() if find_lowering(op) is None}
