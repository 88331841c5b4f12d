"""Random numbers from Philox-4x32-10 (Salmon, Moraes, Dror and Shaw, 2011), inside the kernels.

Each call of a program takes one 64-bit seed from PyTorch's generator. An operator derives its key
from the seed, its place in the graph and the trip of the loops around it. An element's counter is
its position.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from .._generic import full, generate, pointwise
from .._graphs import arguments_of
from .._ir import INDEX, DType, Unsupported
from .._scalars import Scalar, constant, where, widened
from .._sizes import Size, evaluate
from .._tensors import Spec, Tensor
from .sorting import argsort
from .table import lowers

_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85
_SIGNIFICANT_BITS = {torch.bfloat16: 8, torch.float16: 11, torch.float32: 24, torch.float64: 53}


def _halves(x: Scalar) -> list[Scalar]:
    x = x.to(torch.uint64)
    return [x.to(torch.uint32), (x >> 32).to(torch.uint32)]


def _join(low: Scalar, high: Scalar) -> Scalar:
    return low.to(torch.uint64) | high.to(torch.uint64) << 32


def philox(key: Scalar, low: Scalar, high: Scalar) -> list[Scalar]:
    """Four words of 32 bits, for a key and a counter in two parts, each of 64 bits."""
    keys, words = _halves(key), _halves(low) + _halves(high)
    for _ in range(10):
        (a, b), (c, d) = (
            _halves(word.to(torch.uint64) * factor)
            for word, factor in zip(words[::2], _MULTIPLIERS, strict=True)
        )
        words = [d ^ words[1] ^ keys[0], c, b ^ words[3] ^ keys[1], a]
        keys = [part + step for part, step in zip(keys, _KEY_STEPS, strict=True)]
    return words


def draw_key(importer: Any) -> Tensor:
    """A key that no other operator, trip or call has."""
    site = importer.next_random_site()
    # Keys need only differ: Philox does the mixing.
    return pointwise(
        torch.int64,
        lambda seed, trip: seed + trip * 0x9E3779B97F4A7C15 + site * 0xD1B54A32D192ED03,
        importer.seed(),
        importer.trip or full((), torch.int64, 0),
    )


def _sample(
    key: Tensor, shape: Sequence[Size], dtype: DType, body: Callable[..., Scalar], *inputs: Tensor
) -> Tensor:
    """`body(words, *elements)` makes an element from its four random words."""

    def element(at: list[Scalar], secret: Scalar, *elements: Scalar) -> Scalar:
        position = constant(0, INDEX)
        for i, size in zip(at, shape, strict=True):
            position = position * evaluate(size) + i
        return body(philox(secret, position, constant(0, INDEX)), *elements)

    return generate(shape, dtype, element, key, *inputs)


def _uniform(words: Sequence[Scalar], dtype: DType) -> Scalar:
    """In [0, 1), with no more digits than `dtype` holds, so that it cannot round to 1."""
    bits = _SIGNIFICANT_BITS[dtype]
    top = _join(*words[:2]) >> (64 - bits) if bits > 32 else words[0] >> (32 - bits)
    return top.to(widened(dtype)) * 2.0**-bits


def _normal(words: Sequence[Scalar], dtype: DType) -> Scalar:
    """By the Box-Muller transform."""
    radius = ((1 - _uniform(words[:2], widened(dtype))).math("log") * -2).math("sqrt")
    return radius * (_uniform(words[2:], widened(dtype)) * (2 * math.pi)).math("cos")


def is_kept(key: Tensor, shape: Sequence[Size], p: Any) -> Tensor:
    def body(words: list[Scalar]) -> Scalar:
        return _uniform(words, torch.float32) >= evaluate(p, torch.float32)

    return _sample(key, shape, torch.bool, body)


def _key(importer: Any, generator: Any) -> Tensor:
    if generator is not None:
        raise Unsupported("a generator of its own")
    return draw_key(importer)


@lowers("native_dropout")
def dropout(importer: Any, x: Tensor, p: Any, train: bool | None) -> list[Tensor]:
    if train is False:
        return [x, full(x.shape, torch.bool, True)]
    # In memory order, so that the mask shares a kernel with its operand.
    kept = is_kept(draw_key(importer), [x.shape[axis] for axis in x.order], p)
    kept = kept.along(x.shape, *x.order)
    gain = 0 if p == 1 else 1 / (1 - p)

    def body(item: Scalar, keep: Scalar) -> Scalar:
        return item.wide() * where(keep, evaluate(gain, widened(x.dtype)), 0)

    return [pointwise(x.dtype, body, x, kept), kept]


@lowers("rand", "rand_like")
def rand(importer: Any, out: Spec, generator: Any = None) -> Tensor:
    return _sample(_key(importer, generator), *out, lambda words: _uniform(words, out.dtype))


@lowers("uniform")
def uniform(out: Spec, importer: Any, node: torch.fx.Node, generator: Any) -> Tensor:
    given = importer.values(arguments_of(node))
    low, span = given["from"], given["to"] - given["from"]
    dtype = widened(out.dtype)
    unit = rand(importer, out, generator)
    return pointwise(dtype, lambda u: u.wide() * evaluate(span, dtype) + evaluate(low, dtype), unit)


@lowers("randn", "randn_like", "normal", "normal_functional")
def normal(importer: Any, out: Spec, mean: Any = 0, std: Any = 1, generator: Any = None) -> Tensor:
    dtype = widened(out.dtype)
    moments = [m if isinstance(m, Tensor) else full((), dtype, m) for m in (mean, std)]

    def body(words: list[Scalar], center: Scalar, spread: Scalar) -> Scalar:
        return _normal(words, dtype) * spread.to(dtype) + center.to(dtype)

    return _sample(_key(importer, generator), *out, body, *moments)


@lowers("exponential")
def exponential(importer: Any, out: Spec, lambd: float, generator: Any) -> Tensor:
    def body(words: list[Scalar]) -> Scalar:
        # Never zero, since samplers divide by it.
        unit = _uniform(words, widened(out.dtype)).max(2.0**-25)
        return unit.math("log") / -lambd

    return _sample(_key(importer, generator), *out, body)


@lowers("bernoulli")
def bernoulli(importer: Any, out: Spec, x: Tensor, p: Any = None, generator: Any = None) -> Tensor:
    chance = x if p is None else p if isinstance(p, Tensor) else full((), torch.float32, p)

    def body(words: list[Scalar], threshold: Scalar) -> Scalar:
        return _uniform(words, torch.float32) < threshold.to(torch.float32)

    return _sample(_key(importer, generator), *out, body, chance)


@lowers("randint", "randint_like")
def randint(importer: Any, out: Spec, high: Any, low: Any = 0, generator: Any = None) -> Tensor:
    if isinstance(high, Tensor):
        raise Unsupported("a bound that is a tensor")

    def body(words: list[Scalar]) -> Scalar:
        offset = _join(*words[:2]) % evaluate(high - low, torch.uint64)
        return offset.to(torch.int64) + evaluate(low, torch.int64)

    return _sample(_key(importer, generator), *out, body)


@lowers("randperm")
def randperm(importer: Any, out: Spec, generator: Any = None) -> Tensor:
    keys = _sample(_key(importer, generator), out.shape, torch.int64, lambda w: _join(*w[:2]))
    return argsort(keys, 0)
