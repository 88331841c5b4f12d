"""A convolution in Triton, as a product whose left operand is gathered. All sizes are constants."""

from __future__ import annotations

import functools
from collections.abc import Callable

import triton
import triton.language as tl
from case import Array
from cases.convolutions import CONVOLUTIONS, Convolution
from triton_sim import Launch

from peers.products import Sizes, Tile


@triton.jit
def convolution_kernel(
    x, filters, y,
    M: tl.constexpr, N: tl.constexpr, SIZE: tl.constexpr, C: tl.constexpr, TAPS: tl.constexpr,
    STRIDE: tl.constexpr, TM: tl.constexpr, TN: tl.constexpr, TK: tl.constexpr,
):  # fmt: skip
    K: tl.constexpr = TAPS * TAPS * C
    OUT: tl.constexpr = SIZE // STRIDE
    rows = tl.program_id(0) // tl.cdiv(N, TN) * TM + tl.arange(0, TM)[:, None]
    columns = tl.program_id(0) % tl.cdiv(N, TN) * TN + tl.arange(0, TN)[None, :]
    top, left = rows // OUT % OUT * STRIDE - TAPS // 2, rows % OUT * STRIDE - TAPS // 2
    x += ((rows % M // (OUT * OUT) * SIZE + top) * SIZE + left) * C
    steps = tl.arange(0, TK)
    filters += columns % N * K + steps[:, None]
    sums = tl.zeros([TM, TN], tl.float32)
    for first in range(0, K, TK):
        if C % TK == 0:
            tap, channels = first // C, tl.multiple_of(first % C, TK) + steps[None, :]
            weights = tl.load(filters + first)
        else:
            tap, channels = (first + steps[None, :]) // C, (first + steps[None, :]) % C
            weights = tl.load(filters + first, first + steps[:, None] < K, 0)
        at = x + (tap // TAPS * SIZE + tap % TAPS) * C + channels
        if TAPS == 1 and C % TK == 0:
            pixels = tl.load(at)
        else:
            h, w = (top + tap // TAPS).to(tl.uint32), (left + tap % TAPS).to(tl.uint32)
            pixels = tl.load(at, (h < SIZE) & (w < SIZE), 0)
        sums = tl.dot(pixels, weights, sums)
    tl.store(y + rows * N + columns, sums.to(tl.float16), (rows < M) & (columns < N))


def launch(job: Convolution, tile: Tile, arch: str, x: Array, filters: Array, y: Array) -> Launch:
    m, n = y[..., 0].size, y.shape[3]
    constants = {"M": m, "N": n, "SIZE": x.shape[1], "C": x.shape[3], "TAPS": job.taps}
    constants |= {"STRIDE": job.stride, "TM": tile.m, "TN": tile.n, "TK": tile.k}
    grid = (triton.cdiv(m, tile.m) * triton.cdiv(n, tile.n),)
    return Launch(convolution_kernel, grid, [x, filters, y], constants, tile.options)


def peer(job: Convolution, arch: str, *arrays: Array, like: Sizes | None = None) -> list[Launch]:
    depth = 64 if arch == "sm_90" and job.channels >= 64 else 32
    sizes = like or {"m": 128, "n": min(job.features, 128), "k": depth}
    return [launch(job, Tile(sizes["m"], sizes["n"], sizes["k"], 3, 4), arch, *arrays)]


@triton.jit
def window_kernel(
    x, filters, y,
    SIZE: tl.constexpr, C: tl.constexpr, STRIDE: tl.constexpr, POOL: tl.constexpr,
):  # fmt: skip
    """3 x 3 windows. A thread has 8 channels of one pixel."""
    OUT: tl.constexpr = SIZE // STRIDE
    group = (tl.program_id(0) * 128 + tl.arange(0, 128)[:, None]).to(tl.uint32)
    pixel, channels = group // (C // 8), group % (C // 8) * 8 + tl.arange(0, 8)[None, :]
    top, left = pixel // OUT % OUT * STRIDE - 1, pixel % OUT * STRIDE - 1
    x += ((pixel // (OUT * OUT) * SIZE + top) * SIZE + left).to(tl.int32) * C + channels.to(
        tl.int32
    )
    peak, total = tl.full([128, 8], -float("inf"), tl.float16), tl.zeros([128, 8], tl.float32)
    for tap in tl.static_range(9):
        at = x + (tap // 3 * SIZE + tap % 3) * C
        inside = (top + tap // 3 < SIZE) & (left + tap % 3 < SIZE)
        if POOL:
            peak = tl.maximum(peak, tl.load(at, inside, -float("inf")), tl.PropagateNan.ALL)
        else:
            weights = tl.load(filters + tap * C + channels).to(tl.float32)
            total += tl.load(at, inside, 0).to(tl.float32) * weights
    tl.store(y + group * 8 + tl.arange(0, 8)[None, :], peak if POOL else total)


def slide(x: Array, filters: Array | None, y: Array) -> list[Launch]:
    constants = {"SIZE": x.shape[1], "C": x.shape[3], "STRIDE": x.shape[1] // y.shape[1]}
    constants["POOL"] = filters is None
    arguments = [x, x if filters is None else filters, y]
    return [Launch(window_kernel, (y.size // 1024,), arguments, constants, {"num_warps": 4})]


def depthwise(arch: str, x: Array, filters: Array, y: Array) -> list[Launch]:
    return slide(x, filters, y)


def max_pool(arch: str, x: Array, y: Array) -> list[Launch]:
    return slide(x, None, y)


def __getattr__(name: str) -> Callable[..., list[Launch]]:
    if name not in CONVOLUTIONS:
        raise AttributeError(name)
    return functools.partial(peer, CONVOLUTIONS[name])
