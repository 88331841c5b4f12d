"""Triton's tiled product, with tensor descriptors on sm_90. All sizes are constants."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass

import triton
import triton.language as tl
from case import Array
from cases.products import FEW_ROWS, PRODUCTS, Product
from triton_sim import Launch, Tiled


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


def peer(job: Product, arch: str, *arrays: Array) -> list[Launch]:
    if job.m <= FEW_ROWS:
        tile = Tile(16, 32, 256, stages=4, warps=4)
    elif arch == "sm_90" and job.m >= 2048:
        tile = Tile(128, 256, 64, stages=4, warps=8)
    else:
        tile = Tile(128, 128 if job.m >= 2048 else 64, 32 if arch == "sm_80" else 64, 4, 4)
    return [launch(job, tile, arch, *arrays)]


def __getattr__(name: str) -> Callable[..., list[Launch]]:
    if name not in PRODUCTS:
        raise AttributeError(name)
    return functools.partial(peer, PRODUCTS[name])
