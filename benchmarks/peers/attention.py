"""FlashAttention-2's forward pass in Triton, with tensor descriptors on sm_90.

It knows what Raddle's program knows: all sizes are constants, and only the tiles on the diagonal
are masked.
"""

from __future__ import annotations

import functools
import math

import numpy as np
import triton
import triton.language as tl
from case import CASES, Array
from triton_sim import Launch, Tiled

from peers.products import Sizes

#: For each head size, as Raddle picks them at full size: rows, keys and warps. For the last Raddle
#: takes 80 keys, but Triton's tiles are powers of two.
TILES = {
    "sm_80": {64: (128, 64, 4), 128: (128, 64, 4), 256: (64, 64, 4)},
    "sm_90": {64: (128, 128, 8), 128: (128, 128, 8), 256: (128, 64, 8)},
}


@triton.jit
def load_tile(x, first, ROWS: tl.constexpr, SIZE: tl.constexpr, BULK: tl.constexpr):
    if BULK:
        return x.load([first, 0])
    else:
        return tl.load(x + (first + tl.arange(0, ROWS)[:, None]) * SIZE + tl.arange(0, SIZE))


@triton.jit
def visit_keys(
    state, queries, k, v, base, rows, begin, end,
    SLOPE: tl.constexpr, KEYS: tl.constexpr, SIZE: tl.constexpr, BULK: tl.constexpr,
    MASKED: tl.constexpr,
):  # fmt: skip
    maximum, total, sums = state
    for key in range(begin, end, KEYS):
        scores = tl.dot(queries, load_tile(k, base + key, KEYS, SIZE, BULK).T)
        if MASKED:
            scores = tl.where(key + tl.arange(0, KEYS) <= rows[:, None], scores, -float("inf"))
        greater = tl.maximum(maximum, tl.max(scores, 1) * SLOPE)
        weights = tl.exp2(scores * SLOPE - greater[:, None])
        correction = tl.exp2(maximum - greater)
        total = total * correction + tl.sum(weights, 1)
        values = load_tile(v, base + key, KEYS, SIZE, BULK)
        sums = tl.dot(weights.to(tl.float16), values, sums * correction[:, None])
        maximum = greater
    return maximum, total, sums


@triton.jit
def attention_kernel(
    q, k, v, out,
    LENGTH: tl.constexpr, SIZE: tl.constexpr, SLOPE: tl.constexpr, ROWS: tl.constexpr,
    KEYS: tl.constexpr, CAUSAL: tl.constexpr, BULK: tl.constexpr,
):  # fmt: skip
    first, base = tl.program_id(0) * ROWS, tl.program_id(1) * LENGTH
    rows = first + tl.arange(0, ROWS)
    queries = load_tile(q, base + first, ROWS, SIZE, BULK)
    zeros = tl.zeros([ROWS], tl.float32)
    state = zeros - float("inf"), zeros, tl.zeros([ROWS, SIZE], tl.float32)
    end = first if CAUSAL else LENGTH
    state = visit_keys(state, queries, k, v, base, rows, 0, end, SLOPE, KEYS, SIZE, BULK, False)
    if CAUSAL:
        last = first + ROWS
        state = visit_keys(
            state, queries, k, v, base, rows, end, last, SLOPE, KEYS, SIZE, BULK, True
        )
    _, total, sums = state
    at = (base + rows[:, None]) * SIZE + tl.arange(0, SIZE)
    tl.store(out + at, (sums / total[:, None]).to(tl.float16))


def prefill(causal: bool, arch: str, *arrays: Array, like: Sizes | None = None) -> list[Launch]:
    q, k, v, out = arrays
    heads, length, size = q.shape
    rows, keys, warps = TILES[arch][size]
    if like:
        rows, warps = like["rows"], max(like["rows"] // 16, 4)
        keys = min(keys, rows) if causal else keys
    is_bulk = arch == "sm_90"
    operands = [
        Tiled(x.reshape(-1, size), (count, size)) if is_bulk else x
        for x, count in [(q, rows), (k, keys), (v, keys)]
    ]
    constants = {"LENGTH": length, "SIZE": size, "SLOPE": math.log2(math.e) / math.sqrt(size)}
    constants |= {"ROWS": rows, "KEYS": keys, "CAUSAL": causal, "BULK": is_bulk}
    options = {"num_warps": warps, "num_stages": 2}
    return [Launch(attention_kernel, (length // rows, heads), [*operands, out], constants, options)]


@triton.jit
def decode_kernel(
    q, k, v, parts, logs,
    QUERIES: tl.constexpr, SPAN: tl.constexpr, SIZE: tl.constexpr, SLOPE: tl.constexpr,
):  # fmt: skip
    """A block takes SPAN keys of one head, and leaves its result and the log of its weight."""
    rows, part = tl.arange(0, 16), tl.program_id(1) * tl.num_programs(0) + tl.program_id(0)
    inside, columns = rows < QUERIES, tl.arange(0, SIZE)
    at = (tl.program_id(1) * QUERIES + rows[:, None]) * SIZE + columns
    queries, zeros = tl.load(q + at, inside[:, None], 0), tl.zeros([16], tl.float32)
    state = zeros - float("inf"), zeros, tl.zeros([16, SIZE], tl.float32)
    maximum, total, sums = visit_keys(
        state, queries, k, v, part * SPAN, rows, 0, SPAN, SLOPE, 64, SIZE, False, False
    )
    at = part * QUERIES + rows
    tl.store(parts + at[:, None] * SIZE + columns, sums / total[:, None], inside[:, None])
    tl.store(logs + at, maximum + tl.log2(total), inside)


@triton.jit
def merge_kernel(parts, logs, out, QUERIES: tl.constexpr, SPLITS: tl.constexpr, SIZE: tl.constexpr):
    row, columns = tl.program_id(0), tl.arange(0, SIZE)
    at = (row // QUERIES * SPLITS + tl.arange(0, SPLITS)) * QUERIES + row % QUERIES
    own = tl.load(logs + at)
    weights = tl.exp2(own - tl.max(own))
    sums = tl.sum(tl.load(parts + at[:, None] * SIZE + columns) * weights[:, None], 0)
    tl.store(out + row * SIZE + columns, sums / tl.sum(weights))


def attention_decode(arch: str, q: Array, k: Array, v: Array, out: Array) -> list[Launch]:
    (heads, queries, size), keys = q.shape, k.shape[1]
    splits = min(32, keys // 256)
    parts = np.empty((heads, splits, queries, size), np.float32)
    logs = np.empty(parts.shape[:3], np.float32)
    constants = {"QUERIES": queries, "SPAN": keys // splits, "SIZE": size}
    constants["SLOPE"] = math.log2(math.e) / math.sqrt(size)
    merging = {"QUERIES": queries, "SPLITS": splits, "SIZE": size}
    return [
        Launch(
            decode_kernel, (splits, heads), [q, k, v, parts, logs], constants, {"num_stages": 2}
        ),
        Launch(merge_kernel, (heads * queries,), [parts, logs, out], merging),
    ]


for name in CASES:
    if name.startswith("attention_") and name.endswith("k"):
        globals()[name] = functools.partial(prefill, "causal" in name)
