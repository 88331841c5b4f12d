"""The models whose compile time is measured. Each writes itself, and returns its result."""

from __future__ import annotations

import numpy as np
from exported_ops import Export, Tensor

TOKENS, WIDTH, HEAD_SIZE, LAYERS, VOCABULARY = 128, 768, 64, 12, 50257


def mlp(e: Export) -> Tensor:
    x = e.weight(TOKENS, 1024)
    for features in 4096, 2048:
        x = e.gelu(e.linear(x, features))
    return e.linear(x, 1024)


def causal_mask(e: Export) -> Tensor:
    return e.argument(np.tri(TOKENS, dtype=bool), "i1")


def layer(e: Export, x: Tensor, mask: Tensor) -> Tensor:
    all_three = e.linear(e.layer_norm(x), 3 * WIDTH)
    q, k, v = (
        e.permute(e.split(e.slice(all_three, 1, start, WIDTH), 1, -1, HEAD_SIZE), 1, 0, 2)
        for start in range(0, 3 * WIDTH, WIDTH)
    )
    heads = e.merge(e.permute(e.attend(q, k, v, mask), 1, 0, 2), 1, 2)
    x = e.add(x, e.linear(heads, WIDTH))
    return e.add(x, e.linear(e.gelu(e.linear(e.layer_norm(x), 4 * WIDTH)), WIDTH))


def transformer_block(e: Export) -> Tensor:
    return layer(e, e.weight(TOKENS, WIDTH), causal_mask(e))


def resnet18(e: Export) -> Tensor:
    def filtered(x: Tensor, features: int, taps: int, stride: int) -> Tensor:
        return e.batch_norm(e.convolve(x, features, taps, stride))

    x = e.max_pool(e.relu(filtered(e.weight(1, 3, 224, 224), 64, 7, 2)), 3, 2)
    for features in 64, 64, 128, 128, 256, 256, 512, 512:
        stride = features // x.shape[1]
        path = filtered(e.relu(filtered(x, features, 3, stride)), features, 3, 1)
        x = e.relu(e.add(path, x if stride == 1 else filtered(x, features, 1, stride)))
    return e.linear(e.average_pool(x), 1000)


def gpt2(e: Export) -> Tensor:
    ids = e.argument(e.random.integers(VOCABULARY, size=(TOKENS, 1)), "i64")
    words, places = (e.weight(rows, WIDTH, scale=0.02) for rows in (VOCABULARY, 1024))
    mask = causal_mask(e)
    x = e.add(e.embed(words, ids), e.slice(places, 0, 0, TOKENS))
    for _ in range(LAYERS):
        x = layer(e, x, mask)
    return e.project(e.layer_norm(x), words)


MODELS = {model.__name__: model for model in (mlp, transformer_block, resnet18, gpt2)}
