"""PyTorch's ops, each written as torch-mlir lowers it to linalg and computed in NumPy beside that.

Values are f16. Products, norms and softmax work in f32, as they do in an export of a half model.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from case import Array
from cases.convolutions import Convolution
from cases.products import Product
from numpy.lib.stride_tricks import sliding_window_view

Shape = tuple[int, ...]
EPSILON = 1e-5
LOWEST = {"f16": "0xFC00", "f32": "0xFF800000"}
ARITHMETIC: dict[str, Callable[..., Array]] = {
    "arith.addf": np.add,
    "arith.subf": np.subtract,
    "arith.mulf": np.multiply,
    "arith.divf": np.divide,
    "math.exp": np.exp,
    "math.tanh": np.tanh,
    "math.rsqrt": lambda x: x**-0.5,
}


def tensor_type(shape: Shape, element: str) -> str:
    return f"tensor<{''.join(f'{extent}x' for extent in shape)}{element}>"


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    element: str
    #: Floats are kept in f32, and are not rounded between ops.
    value: Array

    @property
    def shape(self) -> Shape:
        return tuple(self.value.shape)

    @property
    def type(self) -> str:
        return tensor_type(self.shape, self.element)


def listed(tensors: Sequence[Tensor]) -> str:
    return f"{', '.join(t.name for t in tensors)} : {', '.join(t.type for t in tensors)}"


def windows(x: Array, taps: int, stride: int) -> Array:
    return sliding_window_view(x, (taps, taps), (2, 3))[:, :, ::stride, ::stride]


class Export:
    """One function, whose weights are arguments."""

    def __init__(self) -> None:
        self.arguments: list[Tensor] = []
        self.lines: list[str] = []
        #: What a library would run: a product, a convolution, or an op's name and shape.
        self.kernels: set[Product | Convolution | tuple[str, Shape]] = set()
        self.random = np.random.default_rng(0)

    def argument(self, value: Array, element: str = "f16") -> Tensor:
        self.arguments.append(Tensor(f"%arg{len(self.arguments)}", element, value))
        return self.arguments[-1]

    def weight(self, *shape: int, scale: float = 1.0, mean: float = 0.0) -> Tensor:
        """Multiples of scale / 64 or so, which f16 holds exactly."""
        step = 2.0 ** round(math.log2(scale / 74))
        levels = self.random.integers(-127, 128, shape, np.int8)
        return self.argument(levels * np.float32(step) + np.float32(mean))

    def emit(self, text: str) -> str:
        self.lines.append(f"%{len(self.lines)} = {text}")
        return f"%{len(self.lines) - 1}"

    def make(self, text: str, element: str, value: Array) -> Tensor:
        """The op's text ends with the type of its result."""
        return Tensor(self.emit(f"{text} {tensor_type(value.shape, element)}"), element, value)

    def constant(self, number: float | str, element: str) -> str:
        literal = number if isinstance(number, str) else f"{number:.9e}"
        return self.emit(f"arith.constant {literal} : {element}")

    def empty(self, shape: Shape, element: str) -> Tensor:
        return self.make("tensor.empty() :", element, np.broadcast_to(np.float32(0), shape))

    def fill(self, number: float | str, shape: Shape, element: str) -> Tensor:
        scalar, out = self.constant(number, element), self.empty(shape, element)
        text = f"linalg.fill ins({scalar} : {element}) outs({listed([out])}) ->"
        return self.make(text, element, out.value)

    def named(self, op: str, inputs: Sequence[Tensor], out: Tensor, value: Array) -> Tensor:
        text = f"linalg.{op} ins({listed(inputs)}) outs({listed([out])}) ->"
        return self.make(text, out.element, value)

    def generic(self, inputs: Sequence[Tensor], out: Tensor, body: str, value: Array) -> Tensor:
        """Broadcasts as NumPy does, and reduces where `out` has an extent of 1. `body` makes %r
        of the operands' elements, %a, %b, ..."""
        operands = [*inputs, out]
        extents = np.broadcast_shapes(*(t.shape for t in operands))
        loops = [f"d{axis}" for axis in range(len(extents))]

        def index(t: Tensor) -> list[str]:
            axes = zip(loops[::-1], extents[::-1], t.shape[::-1], strict=False)
            return [loop if own == extent else "0" for loop, extent, own in axes][::-1]

        maps = [f"affine_map<({', '.join(loops)}) -> ({', '.join(index(t))})>" for t in operands]
        kinds = ['"reduction"' if at == "0" else '"parallel"' for at in index(out)]
        scalars = [f"%{name}: {t.element}" for name, t in zip("abcdef", operands, strict=False)]
        text = f"""linalg.generic {{indexing_maps = [{", ".join(maps)}],
            iterator_types = [{", ".join(kinds)}]}} ins({listed(inputs)}) outs({listed([out])}) {{
            ^bb0({", ".join(scalars)}): {body} linalg.yield %r : {out.element} }} ->"""
        return self.make(text, out.element, value)

    def pointwise(self, inputs: Sequence[Tensor], element: str, body: str, value: Array) -> Tensor:
        return self.generic(inputs, self.empty(value.shape, element), body, value)

    def apply(self, op: str, x: Tensor, *others: Tensor | float) -> Tensor:
        tensors = [x, *(t for t in others if isinstance(t, Tensor))]
        names = ["%b" if isinstance(t, Tensor) else self.constant(t, x.element) for t in others]
        value = ARITHMETIC[op](x.value, *(t.value if isinstance(t, Tensor) else t for t in others))
        body = f"%r = {op} {', '.join(['%a', *names])} : {x.element}"
        return self.pointwise(tensors, x.element, body, value)

    def cast(self, x: Tensor, element: str) -> Tensor:
        op = "arith.extf" if element == "f32" else "arith.truncf"
        return self.pointwise([x], element, f"%r = {op} %a : {x.element} to {element}", x.value)

    def sum(self, x: Tensor) -> Tensor:
        value = x.value.sum(-1, keepdims=True)
        out = self.fill(0, value.shape, "f32")
        return self.generic([x], out, "%r = arith.addf %a, %b : f32", value)

    def mean(self, x: Tensor) -> Tensor:
        return self.apply("arith.divf", self.sum(x), x.shape[-1])

    def merge(self, x: Tensor, first: int, count: int) -> Tensor:
        value = x.value.reshape(*x.shape[:first], -1, *x.shape[first + count :])
        groups = self._group(len(x.shape), first, count)
        return self.make(f"tensor.collapse_shape {x.name} {groups} : {x.type} into", "f16", value)

    def split(self, x: Tensor, axis: int, *parts: int) -> Tensor:
        value = x.value.reshape(*x.shape[:axis], *parts, *x.shape[axis + 1 :])
        shape = f"{self._group(value.ndim, axis, len(parts))} output_shape {list(value.shape)}"
        return self.make(f"tensor.expand_shape {x.name} {shape} : {x.type} into", "f16", value)

    @staticmethod
    def _group(rank: int, first: int, count: int) -> list[list[int]]:
        groups = [[axis] for axis in range(rank)]
        groups[first : first + count] = [list(range(first, first + count))]
        return groups

    def slice(self, x: Tensor, axis: int, start: int, size: int) -> Tensor:
        value = x.value.take(np.arange(start, start + size), axis)
        offsets = [start * (own == axis) for own in range(value.ndim)]
        window = f"{offsets} {list(value.shape)} {[1] * value.ndim}"
        return self.make(f"tensor.extract_slice {x.name}{window} : {x.type} to", "f16", value)

    def permute(self, x: Tensor, *order: int) -> Tensor:
        value = x.value.transpose(order)
        operands = f"ins({listed([x])}) outs({listed([self.empty(value.shape, 'f16')])})"
        name = self.emit(f"linalg.transpose {operands} permutation = {list(order)}")
        return Tensor(name, "f16", value)

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        value = a.value @ b.value
        op = "matmul" if value.ndim == 2 else "batch_matmul"
        return self.cast(self.named(op, [a, b], self.fill(0, value.shape, "f32"), value), "f16")

    def project(self, x: Tensor, weight: Tensor) -> Tensor:
        self.kernels.add(Product(x.shape[0], weight.shape[0], x.shape[1], linear=True))
        return self.matmul(x, self.permute(weight, 1, 0))

    def linear(self, x: Tensor, features: int) -> Tensor:
        y = self.project(x, self.weight(features, x.shape[1], scale=x.shape[1] ** -0.5))
        return self.apply("arith.addf", y, self.weight(features, scale=0.1))

    def add(self, x: Tensor, y: Tensor) -> Tensor:
        self.kernels.add(("add", ()))
        return self.apply("arith.addf", x, y)

    def relu(self, x: Tensor) -> Tensor:
        zero = self.constant(0, "f16")
        body = f"%is = arith.cmpf ugt, %a, {zero} : f16 %r = arith.select %is, %a, {zero} : f16"
        return self.pointwise([x], "f16", body, np.maximum(x.value, 0))

    def gelu(self, x: Tensor) -> Tensor:
        """With tanh, and an op at a time, as GPT-2's source has it."""
        self.kernels.add(("gelu", x.shape))
        cube = self.apply("arith.mulf", self.apply("arith.mulf", x, x), x)
        inner = self.apply("arith.addf", x, self.apply("arith.mulf", cube, 0.044715))
        gate = self.apply("math.tanh", self.apply("arith.mulf", inner, math.sqrt(2 / math.pi)))
        half = self.apply("arith.mulf", x, 0.5)
        return self.apply("arith.mulf", half, self.apply("arith.addf", gate, 1))

    def layer_norm(self, x: Tensor) -> Tensor:
        self.kernels.add(("layer_norm", x.shape))
        y = self.cast(x, "f32")
        y = self.apply("arith.subf", y, self.mean(y))
        variance = self.apply("arith.addf", self.mean(self.apply("arith.mulf", y, y)), EPSILON)
        y = self.apply("arith.mulf", y, self.apply("math.rsqrt", variance))
        for op, mean in ("arith.mulf", 1), ("arith.addf", 0):
            y = self.apply(op, y, self.cast(self.weight(x.shape[-1], scale=0.1, mean=mean), "f32"))
        return self.cast(y, "f16")

    def softmax(self, x: Tensor) -> Tensor:
        y, value = self.cast(x, "f32"), x.value.max(-1, keepdims=True)
        least = self.fill(LOWEST["f32"], value.shape, "f32")
        peak = self.generic([y], least, "%r = arith.maximumf %a, %b : f32", value)
        powers = self.apply("math.exp", self.apply("arith.subf", y, peak))
        return self.cast(self.apply("arith.divf", powers, self.sum(powers)), "f16")

    def attend(self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor) -> Tensor:
        """Spelled out, since the export of PyTorch's own op is in a dialect of torch-mlir's."""
        self.kernels.add(("attention", q.shape))
        scores = self.matmul(q, self.permute(k, 0, 2, 1))
        scores = self.apply("arith.mulf", scores, q.shape[-1] ** -0.5)
        body = f"%r = arith.select %a, %b, {self.constant(LOWEST['f16'], 'f16')} : f16"
        value = np.where(mask.value, scores.value, -np.inf)
        return self.matmul(self.softmax(self.pointwise([mask, scores], "f16", body, value)), v)

    def embed(self, table: Tensor, ids: Tensor) -> Tensor:
        """`ids` is a column."""
        body = f"""%row = arith.index_cast %a : i64 to index %column = linalg.index 1 : index
            %r = tensor.extract {table.name}[%row, %column] : {table.type}"""
        return self.pointwise([ids], "f16", body, table.value[ids.value[:, 0]])

    def pad(self, x: Tensor, width: int, outside: float) -> Tensor:
        if not width:
            return x
        frame = [0, 0, width, width]
        scalar = self.constant(LOWEST["f16"] if outside else 0, "f16")
        text = f"""tensor.pad {x.name} low{frame} high{frame} {{
            ^bb0(%n: index, %c: index, %h: index, %w: index): tensor.yield {scalar} : f16
            }} : {x.type} to"""
        value = np.pad(x.value, [(n, n) for n in frame], constant_values=outside)
        return self.make(text, "f16", value)

    @staticmethod
    def _steps(stride: int) -> str:
        pair = "vector<2xi64>"
        return f"{{dilations = dense<1> : {pair}, strides = dense<{stride}> : {pair}}}"

    def convolve(self, x: Tensor, features: int, taps: int, stride: int) -> Tensor:
        batch, channels, size, _ = x.shape
        self.kernels.add(Convolution(size, channels, features, taps, stride, batch))
        filters = self.weight(features, channels, taps, taps, scale=channels**-0.5 / taps)
        x = self.pad(x, taps // 2, 0)
        value = np.tensordot(windows(x.value, taps, stride), filters.value, ((1, 4, 5), (1, 2, 3)))
        value = value.transpose(0, 3, 1, 2)
        op, out = f"conv_2d_nchw_fchw {self._steps(stride)}", self.fill(0, value.shape, "f32")
        return self.cast(self.named(op, [x, filters], out, value), "f16")

    def batch_norm(self, x: Tensor) -> Tensor:
        mean, variance, gamma, beta = (
            self.split(self.weight(x.shape[1], scale=0.1, mean=centre), 0, -1, 1, 1)
            for centre in (0, 1, 1, 0)
        )
        scale = self.apply("math.rsqrt", self.apply("arith.addf", variance, EPSILON))
        y = self.apply("arith.mulf", self.apply("arith.subf", x, mean), scale)
        return self.apply("arith.addf", self.apply("arith.mulf", y, gamma), beta)

    def max_pool(self, x: Tensor, taps: int, stride: int) -> Tensor:
        x = self.pad(x, taps // 2, -np.inf)
        value = windows(x.value, taps, stride).max((4, 5))
        inputs = [x, self.empty((taps, taps), "f16")]
        op = f"pooling_nchw_max {self._steps(stride)}"
        return self.named(op, inputs, self.fill(LOWEST["f16"], value.shape, "f16"), value)

    def average_pool(self, x: Tensor) -> Tensor:
        """Of each whole image."""
        means = self.mean(self.cast(self.merge(x, 2, 2), "f32"))
        return self.merge(self.cast(means, "f16"), 1, 2)

    def finish(self, result: Tensor) -> str:
        arguments = ", ".join(f"{t.name}: {t.type}" for t in self.arguments)
        head = f"func.func @main({arguments}) -> {result.type} {{"
        return "\n".join([head, *self.lines, f"return {listed([result])}", "}"])
