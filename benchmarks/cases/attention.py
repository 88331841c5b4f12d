"""Attention: 16k tokens of width 2048 in sequences of 1k to 16k, and one step of decoding."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from case import CASES, REPEATED_WHEN_SMALL, Array, Case, Result, benchmark, normal, wide

TOKENS, WIDTH = 16384, 2048
HEAD_SIZES = [64, 128, 256]


def write_program(heads: int, queries: int, keys: int, size: int, causal: bool) -> str:
    """The result has a row for each query of each head."""
    q, k = (f"tensor<{heads}x{count}x{size}xf16>" for count in (queries, keys))
    scores, weights = (f"tensor<{heads}x{queries}x{keys}x{element}>" for element in ("f32", "f16"))
    sums, result = q.replace("f16", "f32"), f"tensor<{heads * queries}x{size}xf16>"
    return f"""
        #each = affine_map<(h, m, n) -> (h, m, n)>
        func.func @main(%q: {q}, %k: {k}, %v: {k}) -> {result} {{
          %scale = arith.constant {size**-0.5:.9e} : f32
          %hidden = arith.constant 0xFF800000 : f32
          %no_scores = arith.constant dense<0.0> : {scores}
          %products = linalg.batch_matmul indexing_maps = [
              affine_map<(h, m, n, d) -> (h, m, d)>, affine_map<(h, m, n, d) -> (h, n, d)>,
              affine_map<(h, m, n, d) -> (h, m, n)>]
              ins(%q, %k : {q}, {k}) outs(%no_scores : {scores}) -> {scores}
          %empty = tensor.empty() : {scores}
          %scores = linalg.generic {{indexing_maps = [#each, #each],
              iterator_types = ["parallel", "parallel", "parallel"]}}
              ins(%products : {scores}) outs(%empty : {scores}) {{
          ^bb0(%product: f32, %unused: f32):
            %scaled = arith.mulf %product, %scale : f32
            %query = linalg.index 1 : index
            %key = linalg.index 2 : index
            %is_past = arith.cmpi sle, %key, %query : index
            %masked = arith.select %is_past, %scaled, %hidden : f32
            linalg.yield {"%masked" if causal else "%scaled"} : f32
          }} -> {scores}
          %softmax = linalg.softmax dimension(2) ins(%scores : {scores}) outs(%empty : {scores})
              -> {scores}
          %weights = arith.truncf %softmax : {scores} to {weights}
          %no_sums = arith.constant dense<0.0> : {sums}
          %sums = linalg.batch_matmul ins(%weights, %v : {weights}, {k}) outs(%no_sums : {sums})
              -> {sums}
          %rounded = arith.truncf %sums : {sums} to {q}
          %result = tensor.collapse_shape %rounded [[0, 1], [2]] : {q} into {result}
          return %result : {result}
        }}"""


def attention(heads: int, queries: int, keys: int, size: int, causal: bool) -> Case:
    q, k, v = (normal(heads, count, size, dtype=np.float16) for count in (queries, keys, keys))

    def answer(rows: Array) -> Array:
        result = np.empty((len(rows), size))
        for head in np.unique(rows // queries):
            own = rows // queries == head
            at = rows[own] % queries
            scores = wide(q[head, at]) @ wide(k[head]).T / math.sqrt(size)
            if causal:
                scores[np.arange(keys) > at[:, None]] = -np.inf
            weights = np.exp(scores - scores.max(1, keepdims=True))
            result[own] = weights / weights.sum(1, keepdims=True) @ wide(v[head])
        return result

    def peer(torch: Any, q: Any, k: Any, v: Any) -> object:
        attend = torch.nn.functional.scaled_dot_product_attention
        return attend(q[None], k[None], v[None], is_causal=causal)

    # As FlashAttention counts: a causal mask halves the work. Memory bounds decoding.
    flops = 4 * heads * queries * keys * size // (2 if causal else 1) if queries == keys else 0
    return Case(
        write_program(heads, queries, keys, size, causal),
        [q, k, v],
        [Result((heads * queries, size), np.float16, answer)],
        tolerance=5e-3,
        peer=peer,
        peer_name="PyTorch's attention",
        flops=flops,
    )


def count_heads(length: int, size: int) -> int:
    """Of all sequences together."""
    return TOKENS // length * WIDTH // size


def prefill(length: int, size: int, causal: bool, full: bool) -> Case:
    if full:
        return attention(count_heads(length, size), length, length, size, causal)
    return attention(1, 256, 256, size, causal)


for size in HEAD_SIZES:
    for causal in False, True:
        for length in 1024, 4096, 16384:
            make = functools.partial(prefill, length, size, causal)
            make.__module__ = __name__
            CASES[name := f"attention_{size}{'_causal' * causal}_{length // 1024}k"] = make
            if length > 1024:
                REPEATED_WHEN_SMALL.add(name)


@benchmark
def attention_decode(full: bool) -> Case:
    """8 heads of keys and values, which 4 queries share each."""
    return attention(8, 4, 32768 if full else 1024, 128, causal=False)
