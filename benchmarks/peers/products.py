"""Triton's tiled product, with tensor descriptors on sm_90. Sizes are constants where
Raddle's program has them static."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import triton
import triton.language as tl
from case import Array
from cases.products import FEW_ROWS, PRODUCTS, Product
from triton.language.extra import libdevice
from triton_sim import Launch, Tiled

#: The parameters of a tile of Raddle's, for a peer to take instead of its own.
Sizes = dict[str, int]


@dataclass(frozen=True)
class Tile:
    m: int
    n: int
    k: int
    stages: int
    warps: int

    @property
    def options(self) -> dict[str, object]:
        return {"num_warps": self.warps, "num_stages": self.stages}


@triton.jit
def find_tile(ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    """Blocks go down 8 rows of tiles before they go right, to share operands in L2."""
    top = tl.program_id(0) // (8 * COLUMNS) * 8
    height, inside = tl.minimum(ROWS - top, 8), tl.program_id(0) % (8 * COLUMNS)
    return top + inside % height, inside // height


@triton.jit
def product_kernel(
    a, b, c,
    M: tl.constexpr, N: tl.constexpr, K: tl.constexpr, LINEAR: tl.constexpr, BULK: tl.constexpr,
    TM: tl.constexpr, TN: tl.constexpr, TK: tl.constexpr,
):  # fmt: skip
    row, column = find_tile(tl.cdiv(M, TM), tl.cdiv(N, TN))
    rows, columns = row * TM + tl.arange(0, TM)[:, None], column * TN + tl.arange(0, TN)[None, :]
    if not BULK:
        steps = tl.arange(0, TK)
        a += rows % M * K + steps[None, :]
        b += columns % N * K + steps[:, None] if LINEAR else steps[:, None] * N + columns % N
    sums = tl.zeros([TM, TN], tl.float32)
    for k in range(0, K, TK):
        if BULK:
            left = a.load([row * TM, k])
            right = b.load([column * TN, k]).T if LINEAR else b.load([k, column * TN])
        else:
            left, right = tl.load(a + k), tl.load(b + (k if LINEAR else k * N))
        sums = tl.dot(left, right, sums)
    tl.store(c + rows * N + columns, sums.to(tl.float16), (rows < M) & (columns < N))


def launch(job: Product, tile: Tile, arch: str, a: Array, b: Array, c: Array) -> Launch:
    (m, k), n = a.shape, c.shape[1]
    is_bulk = arch == "sm_90" and m > FEW_ROWS
    box = (tile.n, tile.k) if job.linear else (tile.k, tile.n)
    operands = [Tiled(a, (tile.m, tile.k)), Tiled(b, box)] if is_bulk else [a, b]
    constants = {"M": m, "N": n, "K": k, "LINEAR": job.linear, "BULK": is_bulk}
    constants |= {"TM": tile.m, "TN": tile.n, "TK": tile.k}
    grid = (triton.cdiv(m, tile.m) * triton.cdiv(n, tile.n),)
    return Launch(product_kernel, grid, [*operands, c], constants, tile.options)


def peer(job: Product, arch: str, *arrays: Array, like: Sizes | None = None) -> list[Launch]:
    if like:
        tile = Tile(like["m"], like["n"], like["k"], stages=4, warps=4)
    elif job.m <= FEW_ROWS:
        tile = Tile(16, 32, 256, stages=4, warps=4)
    elif arch == "sm_90" and job.m >= 2048:
        tile = Tile(128, 256, 64, stages=4, warps=8)
    else:
        tile = Tile(128, 128 if job.m >= 2048 else 64, 32 if arch == "sm_80" else 64, 4, 4)
    return [launch(job, tile, arch, *arrays)]


@triton.jit
def dynamic_kernel(
    a, b, bias, c, m, n, k,
    N: tl.constexpr, K: tl.constexpr, BIAS: tl.constexpr, GELU: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    """N and K replace n and k unless they are 0."""
    columns_in_all, depth = N if N else n, K if K else k
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    columns, steps = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :], tl.arange(0, 64)
    a += rows * depth + steps[None, :]
    b += steps[:, None] * columns_in_all + columns
    sums = tl.zeros([TILE, TILE], tl.float32)
    for first in range(0, depth, 64):
        if K:
            left, right = tl.load(a + first, rows < m, 0), tl.load(b + first * N)
        else:
            left = tl.load(a + first, (rows < m) & (steps[None, :] < k - first), 0)
            right = tl.load(b + first * n, (columns < n) & (steps[:, None] < k - first), 0)
        sums = tl.dot(left, right, sums)
    if BIAS:
        sums += tl.load(bias + columns).to(tl.float32)
    if GELU:
        sums *= 0.5 * (1 + libdevice.erf(sums * 0.7071067811865476))
    tl.store(c + rows * columns_in_all + columns, sums, (rows < m) & (columns < columns_in_all))


def launch_dynamic(a: Array, b: Array, bias: Array | None, c: Array, gelu: bool = False) -> Launch:
    """With a bias it is a layer, whose weights have a static shape."""
    (m, k), n, is_layer = a.shape, c.shape[1], bias is not None
    constants = {"N": n * is_layer, "K": k * is_layer, "BIAS": is_layer, "GELU": gelu, "TILE": 128}
    grid, arguments = (triton.cdiv(m, 128), triton.cdiv(n, 128)), [a, b, bias if is_layer else c, c]
    options = {"num_warps": 8, "num_stages": 3}
    return Launch(dynamic_kernel, grid, [*arguments, m, n, k], constants, options)


def matmul_dynamic(arch: str, a: Array, b: Array, c: Array) -> list[Launch]:
    return [launch_dynamic(a, b, None, c)]


def mlp(arch: str, x: Array, w1: Array, b1: Array, w2: Array, b2: Array, y: Array) -> list[Launch]:
    hidden = np.empty((len(x), len(b1)), np.float16)
    return [launch_dynamic(x, w1, b1, hidden, gelu=True), launch_dynamic(hidden, w2, b2, y)]


@triton.jit
def int8_kernel(x, levels, scales, y, N: tl.constexpr, K: tl.constexpr):
    rows, steps = tl.arange(0, 16)[:, None], tl.arange(0, 256)
    columns = tl.program_id(0) * 32 + tl.arange(0, 32)[None, :]
    sums = tl.zeros([16, 32], tl.float32)
    for k in range(0, K, 256):
        weights = tl.load(levels + columns * K + k + steps[:, None]).to(tl.float16)
        sums = tl.dot(tl.load(x + rows * K + k + steps[None, :]), weights, sums)
    tl.store(y + rows * N + columns, sums * tl.load(scales + columns).to(tl.float32))


def llama_int8_16(arch: str, x: Array, levels: Array, scales: Array, y: Array) -> list[Launch]:
    n, k = levels.shape
    options = {"num_warps": 4, "num_stages": 4}
    return [Launch(int8_kernel, (n // 32,), [x, levels, scales, y], {"N": n, "K": k}, options)]


def __getattr__(name: str) -> Callable[..., list[Launch]]:
    if name not in PRODUCTS:
        raise AttributeError(name)
    return functools.partial(peer, PRODUCTS[name])
