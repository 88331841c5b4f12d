"""Decompositions of the fused operators that `torch.nn`'s transformer layers use for inference."""

from __future__ import annotations

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

#: The `mask_type` of a mask with a row for each sequence, which marks its padding.
_PADDING = 1


def multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    weight: Tensor,
    bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_attn_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor]:
    if query is key and key is value:
        projected = F.linear(query, weight, bias).chunk(3, 2)
    else:
        projected = map(F.linear, (query, key, value), weight.chunk(3), bias.chunk(3))
    q, k, v = (x.unflatten(2, (heads, -1)).transpose(1, 2) for x in projected)
    scores = q @ k.mT * (width // heads) ** -0.5
    if mask is not None:
        hidden = mask[:, None, None] if mask_type == _PADDING and mask.dim() == 2 else mask
        scores = scores.masked_fill(hidden.bool(), -math.inf)
    weights = scores.softmax(3)
    result = F.linear((weights @ v).transpose(1, 2).flatten(2), out_weight, out_bias)
    if not need_weights:
        return result, query.new_empty(0)
    return result, weights.mean(1) if average_attn_weights else weights


def encoder_layer(x: Tensor, width: int, heads: int, *rest: Any, **masking: Any) -> Tensor:
    projections, (uses_gelu, norms_first, eps) = rest[:4], rest[4:7]
    first_norm, second_norm, widen, narrow = (rest[i : i + 2] for i in range(7, 15, 2))
    masking |= dict(zip(("mask", "mask_type"), rest[15:], strict=False))

    def attend(x: Tensor) -> Tensor:
        operands: Any = x, x, x, width, heads, *projections
        return multi_head_attention(*operands, **masking | {"need_weights": False})[0]

    def mix(x: Tensor) -> Tensor:
        return F.linear((F.gelu if uses_gelu else F.relu)(F.linear(x, *widen)), *narrow)

    for step, (gain, shift) in ((attend, first_norm), (mix, second_norm)):
        if norms_first:
            x = x + step(F.layer_norm(x, [width], gain, shift, eps))
        else:
            x = F.layer_norm(x + step(x), [width], gain, shift, eps)
    return x


RULES = {
    torch.ops.aten._native_multi_head_attention.default: multi_head_attention,
    torch.ops.aten._transformer_encoder_layer_fwd.default: encoder_layer,
}
