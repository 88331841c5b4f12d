"""GPT-2 (124M), BERT-base and ResNet-50 in plain PyTorch, which is all that a GPU machine has."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor, nn

HEAD_SIZE = 64


class Attention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.project, self.merge = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """It is causal unless there is a mask."""
        q, k, v = self.project(x).unflatten(2, (3, -1, HEAD_SIZE)).permute(2, 0, 3, 1, 4)
        heads = F.scaled_dot_product_attention(q, k, v, mask, is_causal=mask is None)
        return self.merge(heads.transpose(1, 2).flatten(2))


class Layer(nn.Module):
    def __init__(self, width: int, gelu: str) -> None:
        super().__init__()
        self.attend, self.norms = Attention(width), nn.ModuleList(nn.LayerNorm(width) for _ in "12")
        self.mix = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(gelu), nn.Linear(4 * width, width)
        )


class Transformer(nn.Module):
    def __init__(self, vocabulary: int, positions: int, width: int, depth: int, gelu: str) -> None:
        super().__init__()
        self.words, self.places = nn.Embedding(vocabulary, width), nn.Embedding(positions, width)
        self.layers = nn.ModuleList(Layer(width, gelu) for _ in range(depth))
        self.norm = nn.LayerNorm(width)
        for table in (self.words, self.places):
            nn.init.normal_(table.weight, std=0.02)

    def embed(self, ids: Tensor) -> Tensor:
        return self.words(ids) + self.places(torch.arange(ids.shape[1], device=ids.device))


class Gpt2(Transformer):
    def __init__(self, vocabulary: int = 50257, width: int = 768, depth: int = 12) -> None:
        super().__init__(vocabulary, 1024, width, depth, "tanh")

    def forward(self, ids: Tensor, labels: Tensor | None = None) -> Tensor:
        """The logits, or with labels the loss."""
        x = self.embed(ids)
        for layer in self.layers:
            x = x + layer.attend(layer.norms[0](x))
            x = x + layer.mix(layer.norms[1](x))
        logits = F.linear(self.norm(x), self.words.weight)
        return logits if labels is None else F.cross_entropy(logits.flatten(0, 1), labels.flatten())


class Bert(Transformer):
    def __init__(self, vocabulary: int = 30522, width: int = 768, depth: int = 12) -> None:
        super().__init__(vocabulary, 512, width, depth, "none")

    def forward(self, ids: Tensor, is_token: Tensor) -> Tensor:
        x = self.norm(self.embed(ids))
        for layer in self.layers:
            x = layer.norms[0](x + layer.attend(x, is_token[:, None, None]))
            x = layer.norms[1](x + layer.mix(x))
        return x


def _filter(inputs: int, outputs: int, size: int, stride: int = 1) -> list[nn.Module]:
    return [
        nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False),
        nn.BatchNorm2d(outputs),
    ]


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.path = nn.Sequential(
            *(*_filter(inputs, width, 1), nn.ReLU()),
            *(*_filter(width, width, 3, stride), nn.ReLU()),
            *_filter(width, 4 * width, 1),
        )
        is_same = inputs == 4 * width
        self.shortcut = nn.Sequential(*(() if is_same else _filter(inputs, 4 * width, 1, stride)))

    def forward(self, x: Tensor) -> Tensor:
        return (self.path(x) + self.shortcut(x)).relu()


def resnet50() -> nn.Module:
    layers, channels = [*_filter(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)], 64
    for stage, count in enumerate((3, 4, 6, 3)):
        for block in range(count):
            layers.append(Bottleneck(channels, 64 << stage, 2 if stage and not block else 1))
            channels = 256 << stage
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000))
