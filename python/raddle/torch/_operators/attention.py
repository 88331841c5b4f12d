"""Scaled dot-product attention, whichever of its kernels PyTorch has picked for the device.

It is written out as two products around a softmax, which the compiler makes one kernel. Heads are
split into (key head, query head within it), so that grouped queries are a broadcast.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch

from .._generic import convert, full, generate, pointwise, reduce
from .._graphs import arguments_of, dense_order, fake
from .._ir import INDEX
from .._layout import narrow, pad, reshape, split_axis
from .._scalars import Scalar, constant, limits, where
from .._sizes import evaluate, plain
from .._tensors import Spec, Tensor
from .products import contract, matmul
from .random import draw_key, is_kept
from .reductions import safe_softmax, softmax_parts
from .table import lowers

_KERNELS = ("flash_attention_for_cpu", "flash_attention", "efficient_attention", "cudnn_attention")
#: The result in which a forward pass hands its random state to the backward pass.
_STATE = ("philox_seed", "rng_state")


@dataclass
class _Attention:
    query: Tensor
    key: Tensor
    value: Tensor
    bias: Tensor | None
    scale: Any
    dropout: float
    #: Query i sees the keys up to i plus this, or all if it is None.
    horizon: Any

    @staticmethod
    def of(node: torch.fx.Node, given: dict[str, Any]) -> _Attention:
        query, key, value = (given[name] for name in ("query", "key", "value"))
        bias = given.get("attn_bias") or given.get("attn_mask")
        heads = key.shape[1], plain(query.shape[1] // key.shape[1])
        if bias is not None:
            bias = split_axis(bias.expand((*query.shape[:3], key.shape[2])), 1, *heads)
        # FlashAttention on a GPU aligns the last query with the last key; the others, the first.
        is_flash = "cum_seq_q" in _result_names(node) + list(given) and "attn_bias" not in given
        horizon = plain(key.shape[2] - query.shape[2]) if is_flash else 0
        return _Attention(
            split_axis(query, 1, *heads),
            split_axis(key, 1, heads[0], 1),
            split_axis(value, 1, heads[0], 1),
            bias,
            given["scale"],
            given["dropout_p"],
            horizon if given["is_causal"] else None,
        )

    def scaled(self, x: Tensor) -> Tensor:
        def factor(dtype: Any) -> Scalar:
            if self.scale is None and not isinstance(self.query.shape[4], int):
                return evaluate(self.query.shape[4], dtype).math("rsqrt")
            return evaluate(
                self.query.shape[4] ** -0.5 if self.scale is None else self.scale, dtype
            )

        return pointwise(x.dtype, lambda item: item * factor(x.dtype), x)

    def scores(self) -> Tensor:
        scores = self.scaled(matmul(self.query, _transposed(self.key)))
        if self.bias is not None:
            scores = pointwise(scores.dtype, lambda s, b: s + b.to(s.dtype), scores, self.bias)
        if self.horizon is None:
            return scores

        def hide(at: list[Scalar], score: Scalar) -> Scalar:
            last = at[3] if self.horizon == 0 else at[3] + evaluate(self.horizon)
            return where(at[4] <= last, score, limits(score.dtype)[0])

        return generate(scores.shape, scores.dtype, hide, scores)

    def dropped(self, x: Tensor, key: Tensor) -> Tensor:
        if not self.dropout:
            return x
        gain = 1 / (1 - self.dropout) if self.dropout < 1 else 0
        kept = is_kept(key, x.shape, self.dropout)
        return pointwise(x.dtype, lambda item, keep: where(keep, item.wide() * gain, 0), x, kept)


def _result_names(node: torch.fx.Node) -> list[str]:
    return [result.name for result in node.target._schema.returns]


def _stored_order(node: torch.fx.Node, result: int) -> list[int]:
    """PyTorch's kernels store the heads inside the positions, which is how they are read next."""
    order = dense_order(fake(node)[result]) or range(4)
    return [0, 3, 1, 2, 4] if list(order) == [0, 2, 1, 3] else [0, 1, 2, 3, 4]


def _transposed(x: Tensor) -> Tensor:
    return x.permute([0, 1, 2, 4, 3])


@lowers(*(f"aten._scaled_dot_product_{kernel}.default" for kernel in _KERNELS))
def forward(importer: Any, node: torch.fx.Node, out: list[Spec]) -> list[Tensor | None]:
    attention = _Attention.of(node, importer.values(arguments_of(node)))
    scores = attention.scores()
    if attention.bias is None and not attention.horizon:
        peak, powers, total = softmax_parts(scores, [4])
        weights = pointwise(scores.dtype, Scalar.__truediv__, powers, total)
    else:
        weights, peak, total = safe_softmax(scores, [4])
    key = draw_key(importer) if attention.dropout else full((), torch.int64, 0)
    weights = convert(attention.dropped(weights, key), attention.value.dtype)

    def log_sum(top: Scalar, mass: Scalar) -> Scalar:
        return where(top.eq(limits(top.dtype)[0]), 0, top + mass.math("log"))

    logs = reshape(pointwise(peak.dtype, log_sum, peak, total), out[0].shape[:3])
    # One kernel rounds the length up, and gives none unless gradients are wanted.
    if out[1].shape[2:3] != logs.shape[2:]:
        length = out[1].shape[2] if len(out[1].shape) > 2 else 0
        logs = pad(logs, {2: (0, plain(length - logs.shape[2]))}, 0)
    rest = [
        spec and (key.expand(spec.shape) if name in _STATE else full(spec.shape, spec.dtype, 0))
        for spec, name in zip(out[2:], _result_names(node)[2:], strict=True)
    ]
    return [matmul(weights, attention.value, order=_stored_order(node, 0)), logs, *rest]


@lowers(*(f"aten._scaled_dot_product_{kernel}_backward.default" for kernel in _KERNELS))
def backward(importer: Any, node: torch.fx.Node, out: list[Spec]) -> list[Tensor | None]:
    given = importer.values(arguments_of(node))
    attention = _Attention.of(node, given)
    query, dtype = attention.query, attention.query.dtype
    rows = query.shape[:4]
    gradient = given.get("grad_out") or given["grad_out_"]
    gradient, result = (split_axis(x, 1, *rows[1:3]) for x in (gradient, given["out"]))
    logs = reshape(narrow(given["logsumexp"], 2, 0, rows[3]), (*rows, 1))
    key = full((), torch.int64, 0)
    if attention.dropout:
        state = given["philox_seed"]
        key = generate((), torch.int64, lambda _: state.read([constant(0, INDEX)] * state.rank))

    scores = attention.scores()
    wide = scores.dtype
    weights = pointwise(dtype, lambda s, log: (s - log).math("exp"), scores, logs)
    pull = attention.dropped(matmul(gradient, _transposed(attention.value)), key)
    mean = reduce("sum", [4], wide, lambda g, o: g.wide() * o.wide(), gradient, result)
    slopes = pointwise(dtype, lambda d, p, m: p.wide() * (d - m), pull, weights, mean)

    def over_queries(by_key: Tensor, by_feature: Tensor, result: int) -> Tensor:
        loops = (*rows[:2], by_key.shape[4], by_feature.shape[4], *rows[2:])
        left, right = by_key.along(loops, 0, 1, 4, 5, 2), by_feature.along(loops, 0, 1, 4, 5, 3)
        outer = [0, 2, 1] if _stored_order(node, result)[1] == 3 else [0, 1, 2]
        return contract(left, right, [4, 5], [*outer, 3, 4, 5])

    gradients: list[Tensor | None] = [
        attention.scaled(matmul(slopes, attention.key, order=_stored_order(node, 0))),
        attention.scaled(over_queries(slopes, query, 1)),
        over_queries(attention.dropped(weights, key), gradient, 2),
        slopes,
    ]
    return gradients[: len(out)]
