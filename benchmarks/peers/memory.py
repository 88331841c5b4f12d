"""Triton kernels for the programs that memory bounds.

Each knows what Raddle's program knows: a static width is a `tl.constexpr`, with no masks. Each is
as accurate: division and square roots round correctly, and only softmax approximates `exp`.
"""

from __future__ import annotations

import numpy as np
import triton
import triton.language as tl
from case import Array
from triton.language.extra import libdevice
from triton_sim import Launch


def flat(kernel: triton.JITFunction, x: Array, *arguments: object, **constants: int) -> Launch:
    """16 bytes of `x` to a thread, in blocks of 256."""
    block = 256 * 16 // x.itemsize
    grid = (triton.cdiv(x.size, block),)
    return Launch(kernel, grid, arguments, constants | {"BLOCK": block}, {"num_warps": 8})


def by_row(kernel: triton.JITFunction, x: Array, *arguments: object, **constants: int) -> Launch:
    """A block for each row, of 128 threads up to 4096 elements, and else of 512."""
    warps = 4 if x.shape[1] <= 4096 else 16
    return Launch(kernel, x.shape[:1], [x, *arguments], constants, {"num_warps": warps})


@triton.jit
def saxpy_kernel(a, x, y, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, a * tl.load(x + at, at < n) + tl.load(y + at, at < n), at < n)


def saxpy(arch: str, a: np.generic, x: Array, y: Array, out: Array) -> list[Launch]:
    return [flat(saxpy_kernel, x, a, x, y, out, x.size)]


@triton.jit
def add_kernel(x, y, out, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at) + tl.load(y + at))


def add(arch: str, x: Array, y: Array, out: Array) -> list[Launch]:
    return [flat(add_kernel, x, x, y, out)]


@triton.jit
def bias_gelu_kernel(x, bias, out, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    z = tl.load(x + at).to(tl.float32) + tl.load(bias + at % WIDTH).to(tl.float32)
    tl.store(out + at, z * 0.5 * (1 + libdevice.erf(z * 0.7071067811865476)))


def bias_gelu(arch: str, x: Array, bias: Array, out: Array) -> list[Launch]:
    return [flat(bias_gelu_kernel, x, x, bias, out, WIDTH=bias.size)]


@triton.jit
def softmax_kernel(x, out, WIDTH: tl.constexpr):
    at = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    z = tl.load(x + at).to(tl.float32)
    powers = tl.exp(z - tl.max(z))
    tl.store(out + at, powers * (1 / tl.sum(powers)))


def softmax(arch: str, x: Array, out: Array) -> list[Launch]:
    return [by_row(softmax_kernel, x, out, WIDTH=x.shape[1])]


@triton.jit
def softmax_dynamic_kernel(x, out, width, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    at = tl.program_id(0) * width + column
    z = tl.load(x + at, column < width, -float("inf"))
    powers = tl.exp(z - tl.max(z))
    tl.store(out + at, powers * (1 / tl.sum(powers)), column < width)


def softmax_dynamic(arch: str, x: Array, out: Array) -> list[Launch]:
    width = x.shape[1]
    return [by_row(softmax_dynamic_kernel, x, out, width, BLOCK=triton.next_power_of_2(width))]


@triton.jit
def online_softmax(row, WIDTH: tl.constexpr, THREADS: tl.constexpr):
    """The maximum and the sum of powers. A thread rescales its own sum once in 32 elements."""
    peak = tl.full((THREADS,), -float("inf"), tl.float32)
    total = tl.zeros((THREADS,), tl.float32)
    for start in range(0, WIDTH, 32 * THREADS):
        z = tl.load(row + start + tl.arange(0, 32 * THREADS)).to(tl.float32)
        z = tl.reshape(tl.permute(tl.reshape(z, (4, THREADS, 8)), (1, 0, 2)), (THREADS, 32))
        higher = tl.maximum(peak, tl.max(z, 1))
        total = total * tl.exp(peak - higher) + tl.sum(tl.exp(z - higher[:, None]), 1)
        peak = higher
    highest = tl.max(peak)
    return highest, tl.sum(total * tl.exp(peak - highest))


@triton.jit
def softmax_long_kernel(x, out, WIDTH: tl.constexpr, THREADS: tl.constexpr):
    first = tl.program_id(0) * WIDTH
    peak, total = online_softmax(x + first, WIDTH, THREADS)
    scale = 1 / total
    for start in range(0, WIDTH, 32 * THREADS):
        at = first + start + tl.arange(0, 32 * THREADS)
        tl.store(out + at, tl.exp(tl.load(x + at).to(tl.float32) - peak) * scale)


def softmax_long(arch: str, x: Array, out: Array) -> list[Launch]:
    return [by_row(softmax_long_kernel, x, out, WIDTH=x.shape[1], THREADS=512)]


@triton.jit
def cross_entropy_kernel(x, labels, out, WIDTH: tl.constexpr, THREADS: tl.constexpr):
    row = x + tl.program_id(0) * WIDTH
    peak, total = online_softmax(row, WIDTH, THREADS)
    chosen = tl.load(row + tl.load(labels + tl.program_id(0))).to(tl.float32)
    tl.store(out + tl.program_id(0), libdevice.log(total) - (chosen - peak))


def cross_entropy(arch: str, x: Array, labels: Array, out: Array) -> list[Launch]:
    return [by_row(cross_entropy_kernel, x, labels, out, WIDTH=x.shape[1], THREADS=512)]


@triton.jit
def layer_norm_kernel(x, gamma, beta, out, WIDTH: tl.constexpr):
    column = tl.arange(0, WIDTH)
    at = tl.program_id(0) * WIDTH + column
    z = tl.load(x + at).to(tl.float32)
    z -= tl.sum(z) * (1 / WIDTH)
    z *= libdevice.rsqrt(tl.sum(z * z) * (1 / WIDTH) + 1e-5)
    tl.store(out + at, z * tl.load(gamma + column) + tl.load(beta + column))


def layer_norm(arch: str, x: Array, gamma: Array, beta: Array, out: Array) -> list[Launch]:
    return [by_row(layer_norm_kernel, x, gamma, beta, out, WIDTH=x.shape[1])]


@triton.jit
def rms_norm_kernel(x, weight, out, WIDTH: tl.constexpr):
    column = tl.arange(0, WIDTH)
    at = tl.program_id(0) * WIDTH + column
    z = tl.load(x + at).to(tl.float32)
    z *= libdevice.rsqrt(tl.sum(z * z) * (1 / WIDTH) + 1e-6)
    tl.store(out + at, z * tl.load(weight + column))


def rms_norm(arch: str, x: Array, weight: Array, out: Array) -> list[Launch]:
    return [by_row(rms_norm_kernel, x, weight, out, WIDTH=x.shape[1])]


@triton.jit
def transpose_kernel(x, out, rows, WIDTH: tl.constexpr, TILE: tl.constexpr):
    i = tl.program_id(1) * TILE + tl.arange(0, TILE)[:, None]
    j = tl.program_id(0) * TILE + tl.arange(0, TILE)[None, :]
    tl.store(out + j * rows + i, tl.load(x + i * WIDTH + j, i < rows), i < rows)


def transpose(arch: str, x: Array, out: Array) -> list[Launch]:
    rows, width = x.shape
    grid, constants = (width // 64, triton.cdiv(rows, 64)), {"WIDTH": width, "TILE": 64}
    return [Launch(transpose_kernel, grid, [x, out, rows], constants, {"num_warps": 8})]


@triton.jit
def column_sum_kernel(x, out, rows, WIDTH: tl.constexpr, DOWN: tl.constexpr, ACROSS: tl.constexpr):
    """Each block along the grid's second axis leaves a row of sums."""
    j = tl.program_id(0) * ACROSS + tl.arange(0, ACROSS)
    sums = tl.zeros((DOWN, ACROSS), tl.float32)
    for start in range(tl.program_id(1) * DOWN, rows, tl.num_programs(1) * DOWN):
        i = start + tl.arange(0, DOWN)[:, None]
        sums += tl.load(x + i * WIDTH + j[None, :], i < rows, 0.0)
    tl.store(out + tl.program_id(1) * WIDTH + j, tl.sum(sums, 0))


def column_sum(arch: str, x: Array, out: Array) -> list[Launch]:
    width = x.shape[1]
    parts = np.empty((16, width), np.float32)
    constants, options = {"WIDTH": width, "DOWN": 32, "ACROSS": 128}, {"num_warps": 8}
    return [
        Launch(column_sum_kernel, (width // 128, 16), [x, parts, len(x)], constants, options),
        Launch(column_sum_kernel, (width // 128, 1), [parts, out, 16], constants, options),
    ]


@triton.jit
def sum_kernel(x, out, n, BLOCK: tl.constexpr):
    """Each block leaves one sum."""
    sums = tl.zeros((BLOCK,), tl.float32)
    for start in range(tl.program_id(0) * BLOCK, n, tl.num_programs(0) * BLOCK):
        at = start + tl.arange(0, BLOCK)
        sums += tl.load(x + at, at < n, 0.0)
    tl.store(out + tl.program_id(0), tl.sum(sums))


def full_sum(arch: str, x: Array, out: Array) -> list[Launch]:
    parts = np.empty(4 * 132, np.float32)
    return [
        Launch(sum_kernel, parts.shape, [x, parts, x.size], {"BLOCK": 4096}, {"num_warps": 8}),
        Launch(sum_kernel, (1,), [parts, out, parts.size], {"BLOCK": 1024}, {"num_warps": 8}),
    ]


@triton.jit
def adamw_kernel(w, m, v, g, rate, scale, new_w, new_m, new_v, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    grad = tl.load(g + at)
    first = 0.9 * tl.load(m + at) + 0.1 * grad
    second = 0.999 * tl.load(v + at) + 0.001 * (grad * grad)
    direction = tl.div_rn(first, tl.sqrt_rn(second) * tl.load(scale) + 1e-8)
    tl.store(new_w + at, 0.9999 * tl.load(w + at) - tl.load(rate) * direction)
    tl.store(new_m + at, first)
    tl.store(new_v + at, second)


def adamw(arch: str, *arrays: Array) -> list[Launch]:
    return [flat(adamw_kernel, arrays[0], *arrays)]
