"""ResNet-50's convolutions, a depthwise one, and pooling. Images are NHWC, in f16."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from case import CASES, Array, Case, Result, benchmark, normal, note_repeats, wide
from numpy.lib.stride_tricks import sliding_window_view


def tensor(shape: tuple[int, ...], element: str = "f16") -> str:
    return f"tensor<{'x'.join(map(str, shape))}x{element}>"


def windows(images: Array, taps: int, stride: int, outside: float = 0) -> Array:
    """The window around every `stride`-th pixel, as two more axes at the end."""
    frame = [(0, 0), *[(taps // 2,) * 2] * 2, (0, 0)]
    padded = np.pad(wide(images), frame, constant_values=outside)
    return sliding_window_view(padded, (taps, taps), (1, 2))[:, ::stride, ::stride]


def pad(shape: tuple[int, ...], taps: int, outside: str) -> tuple[str, str]:
    """Returns the ops that make %padded of %x, and its type."""
    batch, size, _, channels = shape
    padded, frame = tensor((batch, *[size + taps - 1] * 2, channels)), [0, *[taps // 2] * 2, 0]
    ops = f"""%outside = arith.constant {outside} : f16
          %padded = tensor.pad %x low{frame} high{frame} {{
          ^bb0(%n: index, %h: index, %w: index, %c: index):
            tensor.yield %outside : f16
          }} : {tensor(shape)} to {padded}"""
    return ops, padded


def convolve(op: str, shapes: list[tuple[int, ...]], stride: int) -> str:
    x, w, y = map(tensor, shapes)
    sums, (padding, padded) = tensor(shapes[2], "f32"), pad(shapes[0], shapes[1][1], "0.0")
    return f"""
        func.func @main(%x: {x}, %f: {w}) -> {y} {{
          {padding}
          %zeros = arith.constant dense<0.0> : {sums}
          %sums = linalg.{op} {{strides = dense<{stride}> : vector<2xi64>}}
              ins(%padded, %f : {padded}, {w}) outs(%zeros : {sums}) -> {sums}
          %rounded = arith.truncf %sums : {sums} to {y}
          return %rounded : {y}
        }}"""


def call_cudnn(torch: Any, x: Any, filters: Any, stride: int, groups: int = 1) -> object:
    """The permutations only relabel axes, so cuDNN is given its channels last."""
    torch.backends.cudnn.benchmark = True
    x, filters = x.permute(0, 3, 1, 2), filters.permute(0, 3, 1, 2)
    return torch.conv2d(x, filters, None, stride, filters.shape[2] // 2, 1, groups)


@dataclass(frozen=True)
class Convolution:
    size: int
    channels: int
    features: int
    taps: int = 1
    stride: int = 1
    batch: int = 128

    def shrink(self) -> Convolution:
        channels, features = min(self.channels, 64), min(self.features, 128)
        return replace(self, size=8 * self.stride, channels=channels, features=features, batch=2)

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return [
            (self.batch, self.size, self.size, self.channels),
            (self.features, self.taps, self.taps, self.channels),
            (self.batch, self.size // self.stride, self.size // self.stride, self.features),
        ]

    @property
    def program(self) -> str:
        return convolve("conv_2d_nhwc_fhwc", self.shapes, self.stride)

    def make(self) -> Case:
        x, filters = (normal(*shape, dtype=np.float16) for shape in self.shapes[:2])

        def answer(rows: Array) -> Array:
            patches = windows(x[rows], self.taps, self.stride)
            return np.tensordot(patches, wide(filters), ((4, 5, 3), (1, 2, 3)))

        return Case(
            self.program,
            [x, filters],
            [Result(self.shapes[2], np.float16, answer)],
            tolerance=2e-3,
            peer=lambda torch, x, filters: call_cudnn(torch, x, filters, self.stride),
            peer_name="cuDNN",
            flops=2 * math.prod(self.shapes[2]) * filters[0].size,
        )


def list_resnet50() -> dict[str, Convolution]:
    """Each different convolution. A stage's first block has its stride in the 3 x 3."""
    found = {"resnet_stem": Convolution(224, 3, 64, taps=7, stride=2)}
    size, channels = 56, 64
    for stage, (width, stride) in enumerate([(64, 1), (128, 2), (256, 2), (512, 2)], start=1):
        layers = {
            "in": Convolution(size, channels, width),
            "stride": Convolution(size, width, width, taps=3, stride=stride),
            "skip": Convolution(size, channels, 4 * width, stride=stride),
            "reduce": Convolution(size // stride, 4 * width, width),
            "3x3": Convolution(size // stride, width, width, taps=3),
            "expand": Convolution(size // stride, width, 4 * width),
        }
        if stride == 1:
            del layers["stride"], layers["skip"]
        found |= {f"resnet_{stage}_{name}": layer for name, layer in layers.items()}
        size, channels = size // stride, 4 * width
    return found


CONVOLUTIONS = list_resnet50()


def at_either_size(layer: Convolution) -> Callable[[bool], Case]:
    return lambda full: (layer if full else layer.shrink()).make()


CASES.update({name: at_either_size(layer) for name, layer in CONVOLUTIONS.items()})
note_repeats({name: layer.shrink() for name, layer in CONVOLUTIONS.items()})


@benchmark
def depthwise(full: bool) -> Case:
    """The largest 3 x 3 one of MobileNetV2 with no stride."""
    shape = (128, 56, 56, 144) if full else (8, 56, 56, 48)
    x, filters = normal(*shape, dtype=np.float16), normal(3, 3, shape[3], dtype=np.float16)

    def answer(rows: Array) -> Array:
        return np.asarray(np.einsum("nhwcij,ijc->nhwc", windows(x[rows], 3, 1), wide(filters)))

    return Case(
        convolve("depthwise_conv_2d_nhwc_hwc", [shape, filters.shape, shape], 1),
        [x, filters],
        [Result(shape, np.float16, answer)],
        tolerance=2e-3,
        peer=lambda torch, x, f: call_cudnn(torch, x, f.permute(2, 0, 1)[..., None], 1, shape[3]),
        peer_name="cuDNN",
    )


@benchmark
def max_pool(full: bool) -> Case:
    """ResNet-50's."""
    batch = 128 if full else 4
    x, shape = normal(batch, 112, 112, 64, dtype=np.float16), (batch, 56, 56, 64)
    y, (padding, padded) = tensor(shape), pad(x.shape, 3, "0xFC00")
    program = f"""
        func.func @main(%x: {tensor(x.shape)}) -> {y} {{
          {padding}
          %window = tensor.empty() : tensor<3x3xf16>
          %least = arith.constant dense<0xFC00> : {y}
          %y = linalg.pooling_nhwc_max {{strides = dense<2> : vector<2xi64>}}
              ins(%padded, %window : {padded}, tensor<3x3xf16>) outs(%least : {y}) -> {y}
          return %y : {y}
        }}"""
    return Case(
        program,
        [x],
        [Result(shape, np.float16, lambda rows: windows(x[rows], 3, 2, -np.inf).max((4, 5)))],
        tolerance=0,
        peer=lambda torch, x: torch.max_pool2d(x.permute(0, 3, 1, 2), 3, 2, 1),
    )
