"""Programs that memory bounds, an op at a time, as a framework would emit them.

The number of rows is dynamic, so the simulator counts the kernels that a GPU times.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from case import BF16, EXAMPLES, Array, Case, Result, benchmark, normal, wide

WIDTH = 4096
LONG = 131072


def count_rows(full: bool, width: int = WIDTH) -> int:
    """2^26 elements, or else a few rows: but as many as take the same kernels."""
    return (1 << 26) // width if full else max((1 << 20) // width, 128)


class Program:
    """Writes a function of matrices. A value is named for its axes: `ij`, `i`, `j` or none."""

    def __init__(self, width: int, **arguments: tuple[str, str]) -> None:
        """Each argument is its axes and its element type. The first has the rows."""
        self.width, self.values = width, dict(arguments)
        self.head = ", ".join(f"%{name}: {self.type(name)}" for name in arguments)
        first = next(iter(arguments))
        self.lines = ["%c0 = arith.constant 0 : index"]
        self.lines += [f"%rows = tensor.dim %{first}, %c0 : {self.type(first)}"]

    def type(self, name: str) -> str:
        axes, element = self.values[name]
        extents = "".join("?x" if axis == "i" else f"{self.width}x" for axis in axes)
        return f"tensor<{extents}{element}>"

    def generic(
        self, axes: str, element: str, operands: tuple[str, ...], body: str, start: str = ""
    ) -> str:
        """`body` makes %r of %a0, %a1, ..., and of %acc if there is a `start` to reduce from."""
        name = f"t{len(self.values)}"
        self.values[name] = axes, element
        tensor, sizes = self.type(name), "%rows" * ("i" in axes)
        self.lines += [f"%{name}_empty = tensor.empty({sizes}) : {tensor}"]
        if start:
            self.lines += [
                f"%{name}_start = arith.constant {start} : {element}",
                f"%{name}_full = linalg.fill ins(%{name}_start : {element})"
                f" outs(%{name}_empty : {tensor}) -> {tensor}",
            ]
        every = [self.values[value] for value in (*operands, name)]
        loops = sorted({axis for own, _ in every for axis in own})
        maps = [f"affine_map<({', '.join(loops)}) -> ({', '.join(own)})>" for own, _ in every]
        kinds = ['"parallel"' if loop in axes else '"reduction"' for loop in loops]
        scalars = [f"%a{i}: {self.values[value][1]}" for i, value in enumerate(operands)]
        self.lines += [
            f"%{name} = linalg.generic {{indexing_maps = [{', '.join(maps)}],",
            f"    iterator_types = [{', '.join(kinds)}]}}",
            f"    ins({', '.join('%' + value for value in operands)} :",
            f"        {', '.join(map(self.type, operands))})",
            f"    outs(%{name}_{'full' if start else 'empty'} : {tensor}) {{",
            f"^bb0({', '.join(scalars)}, %acc: {element}):",
            *(body, f"linalg.yield %r : {element}", f"}} -> {tensor}"),
        ]
        return name

    def apply(self, op: str, *operands: str | float) -> str:
        """An elementwise op on values and numbers, which broadcasts."""
        tensors = tuple(operand for operand in operands if isinstance(operand, str))
        axes = "".join(sorted({axis for value in tensors for axis in self.values[value][0]}))
        element, lines, names = self.values[tensors[0]][1], [], []
        for i, operand in enumerate(operands):
            if isinstance(operand, str):
                names.append(f"%a{tensors.index(operand)}")
            else:
                names.append(f"%k{i}")
                lines.append(f"%k{i} = arith.constant {operand:.9e} : {element}")
        lines.append(f"%r = {op} {', '.join(names)} : {element}")
        return self.generic(axes, element, tensors, "\n".join(lines))

    def convert(self, value: str, element: str) -> str:
        axes, own = self.values[value]
        op = "arith.extf" if element == "f32" else "arith.truncf"
        return self.generic(axes, element, (value,), f"%r = {op} %a0 : {own} to {element}")

    def sum(self, value: str, axes: str = "i") -> str:
        return self.generic(axes, "f32", (value,), "%r = arith.addf %a0, %acc : f32", "0.0")

    def mean(self, value: str) -> str:
        return self.apply("arith.divf", self.sum(value), self.width)

    def shift(self, value: str) -> str:
        """Subtracts each row's maximum."""
        peak = self.generic(
            "i", "f32", (value,), "%r = arith.maximumf %a0, %acc : f32", "0xFF800000"
        )
        return self.apply("arith.subf", value, peak)

    def returning(self, *results: str) -> str:
        types = ", ".join(map(self.type, results))
        last = f"return {', '.join('%' + name for name in results)} : {types}"
        return "\n".join([f"func.func @main({self.head}) -> ({types}) {{", *self.lines, last, "}"])


def like(x: Array, answer: Callable[[Array], Array]) -> Result:
    return Result(x.shape, x.dtype, answer)


def log_softmax(x: Array) -> Array:
    return np.asarray(wide(x) - np.log(np.exp(wide(x)).sum(axis=1, keepdims=True)))


@benchmark
def saxpy(full: bool) -> Case:
    n = 1 << 27 if full else 1 << 20
    x, y = normal(n), normal(n)
    return Case(
        (EXAMPLES / "saxpy.mlir").read_text(),
        [np.float32(2.5), x, y],
        [like(x, lambda rows: 2.5 * wide(x[rows]) + y[rows])],
        tolerance=1e-6,
        peer=lambda torch, a, x, y: torch.add(y, x, alpha=a),
    )


@benchmark
def add(full: bool) -> Case:
    x, y = (normal(count_rows(full), WIDTH, dtype=BF16) for _ in range(2))
    p = Program(WIDTH, x=("ij", "bf16"), y=("ij", "bf16"))
    return Case(
        p.returning(p.apply("arith.addf", "x", "y")),
        [x, y],
        [like(x, lambda rows: wide(x[rows]) + wide(y[rows]))],
        tolerance=4e-3,
        peer=lambda torch, x, y: x + y,
    )


@benchmark
def bias_gelu(full: bool) -> Case:
    x, bias = normal(count_rows(full), WIDTH, dtype=BF16), normal(WIDTH, dtype=BF16)
    p = Program(WIDTH, x=("ij", "bf16"), bias=("j", "bf16"))
    biased = p.apply("arith.addf", p.convert("x", "f32"), p.convert("bias", "f32"))
    erf = p.apply("math.erf", p.apply("arith.mulf", biased, math.sqrt(0.5)))
    gelu = p.apply("arith.mulf", p.apply("arith.mulf", biased, 0.5), p.apply("arith.addf", erf, 1))

    def answer(rows: Array) -> Array:
        z = wide(x[rows]) + wide(bias)
        return np.asarray(z * (1 + np.vectorize(math.erf)(z * math.sqrt(0.5))) / 2)

    return Case(
        p.returning(p.convert(gelu, "bf16")),
        [x, bias],
        [like(x, answer)],
        tolerance=4e-3,
        peer=lambda torch, x, bias: torch.nn.functional.gelu(x + bias),
    )


def softmax_of(x: Array, program: str, tolerance: float) -> Case:
    result = like(x, lambda rows: np.exp(log_softmax(x[rows])))
    return Case(program, [x], [result], tolerance, lambda torch, x: x.softmax(1))


def softmax_program(width: int) -> str:
    p = Program(width, x=("ij", "bf16"))
    powers = p.apply("math.exp", p.shift(p.convert("x", "f32")))
    return p.returning(p.convert(p.apply("arith.divf", powers, p.sum(powers)), "bf16"))


@benchmark
def softmax(full: bool) -> Case:
    return softmax_of(normal(count_rows(full), WIDTH, dtype=BF16), softmax_program(WIDTH), 4e-3)


@benchmark
def softmax_long(full: bool) -> Case:
    return softmax_of(normal(count_rows(full, LONG), LONG, dtype=BF16), softmax_program(LONG), 4e-3)


@benchmark
def softmax_dynamic(full: bool) -> Case:
    program = """
        !rows = tensor<?x?xf32>
        func.func @main(%x: !rows) -> !rows {
          %y = linalg.softmax dimension(1) ins(%x : !rows) outs(%x : !rows) -> !rows
          return %y : !rows
        }"""
    return softmax_of(normal(count_rows(full), WIDTH), program, 1e-5)


@benchmark
def layer_norm(full: bool) -> Case:
    x = normal(count_rows(full), WIDTH, dtype=BF16)
    gamma, beta = normal(WIDTH, dtype=BF16), normal(WIDTH, dtype=BF16)
    p = Program(WIDTH, x=("ij", "bf16"), gamma=("j", "bf16"), beta=("j", "bf16"))
    single = p.convert("x", "f32")
    centered = p.apply("arith.subf", single, p.mean(single))
    variance = p.mean(p.apply("arith.mulf", centered, centered))
    y = p.apply(
        "arith.mulf", centered, p.apply("math.rsqrt", p.apply("arith.addf", variance, 1e-5))
    )
    y = p.apply("arith.mulf", y, p.convert("gamma", "f32"))
    y = p.apply("arith.addf", y, p.convert("beta", "f32"))

    def answer(rows: Array) -> Array:
        z = wide(x[rows])
        z = (z - z.mean(1, keepdims=True)) / np.sqrt(z.var(1, keepdims=True) + 1e-5)
        return np.asarray(z * wide(gamma) + wide(beta))

    return Case(
        p.returning(p.convert(y, "bf16")),
        [x, gamma, beta],
        [like(x, answer)],
        tolerance=4e-3,
        peer=lambda torch, x, *affine: torch.nn.functional.layer_norm(x, [WIDTH], *affine),
    )


@benchmark
def rms_norm(full: bool) -> Case:
    x, weight = normal(count_rows(full), WIDTH, dtype=BF16), normal(WIDTH, dtype=BF16)
    p = Program(WIDTH, x=("ij", "bf16"), weight=("j", "bf16"))
    single = p.convert("x", "f32")
    power = p.mean(p.apply("arith.mulf", single, single))
    y = p.apply("arith.mulf", single, p.apply("math.rsqrt", p.apply("arith.addf", power, 1e-6)))
    y = p.apply("arith.mulf", y, p.convert("weight", "f32"))

    def answer(rows: Array) -> Array:
        z = wide(x[rows])
        return np.asarray(z / np.sqrt((z**2).mean(1, keepdims=True) + 1e-6) * wide(weight))

    return Case(
        p.returning(p.convert(y, "bf16")),
        [x, weight],
        [like(x, answer)],
        tolerance=4e-3,
        peer=lambda torch, x, weight: torch.nn.functional.rms_norm(x, [WIDTH], weight, 1e-6),
    )


@benchmark
def cross_entropy(full: bool) -> Case:
    x = normal(count_rows(full, LONG), LONG, dtype=BF16)
    labels = np.random.default_rng().integers(LONG, size=len(x))
    p = Program(LONG, x=("ij", "bf16"), labels=("i", "i64"))
    shifted = p.shift(p.convert("x", "f32"))
    logs = p.apply("arith.subf", shifted, p.apply("math.log", p.sum(p.apply("math.exp", shifted))))
    pick = f"""
        %row = linalg.index 0 : index
        %label = arith.index_cast %a0 : i64 to index
        %log = tensor.extract %{logs}[%row, %label] : {p.type(logs)}
        %r = arith.negf %log : f32"""

    def answer(rows: Array) -> Array:
        return np.array([-log_softmax(x[row : row + 1])[0, labels[row]] for row in rows])

    return Case(
        p.returning(p.generic("i", "f32", ("labels",), pick)),
        [x, labels],
        [Result(labels.shape, np.float32, answer)],
        tolerance=1e-6,
        peer=lambda torch, *both: torch.nn.functional.cross_entropy(*both, reduction="none"),
    )


@benchmark
def transpose(full: bool) -> Case:
    x = normal(count_rows(full), WIDTH)
    p = Program(WIDTH, x=("ij", "f32"))
    return Case(
        p.returning(p.generic("ji", "f32", ("x",), "%r = arith.bitcast %a0 : f32 to f32")),
        [x],
        [Result(x.T.shape, np.float32, lambda rows: wide(x.T[rows]))],
        tolerance=0,
        peer=lambda torch, x: x.T.contiguous(),
    )


@benchmark
def column_sum(full: bool) -> Case:
    x = normal(1 << 14 if full else 1 << 11, WIDTH)
    p = Program(WIDTH, x=("ij", "f32"))
    return Case(
        p.returning(p.sum("x", "j")),
        [x],
        [Result((WIDTH,), np.float32, lambda rows: x.sum(0, dtype=float)[rows])],
        tolerance=1e-5,
        peer=lambda torch, x: x.sum(0),
    )


@benchmark
def full_sum(full: bool) -> Case:
    x = np.abs(normal(1 << 14 if full else 1 << 11, WIDTH))
    p = Program(WIDTH, x=("ij", "f32"))
    return Case(
        p.returning(p.sum("x", "")),
        [x],
        [Result((), np.float32, lambda rows: np.asarray(x.sum(dtype=float)))],
        tolerance=1e-6,
        peer=lambda torch, x: x.sum(),
    )


@benchmark
def adamw(full: bool) -> Case:
    """The step size and the second moment's correction are tensors, as in a captured step."""
    weight, first, second, grad = (normal(count_rows(full), WIDTH) for _ in range(4))
    second, rate, scale = np.abs(second), np.array(0.01, np.float32), np.array(1.5, np.float32)
    matrices = dict.fromkeys(["weight", "first", "second", "grad"], ("ij", "f32"))
    p = Program(WIDTH, **matrices, rate=("", "f32"), scale=("", "f32"))

    def mix(old: str, new: str, beta: float) -> str:
        kept, added = p.apply("arith.mulf", old, beta), p.apply("arith.mulf", new, 1 - beta)
        return p.apply("arith.addf", kept, added)

    m, v = mix("first", "grad", 0.9), mix("second", p.apply("arith.mulf", "grad", "grad"), 0.999)
    spread = p.apply("arith.addf", p.apply("arith.mulf", p.apply("math.sqrt", v), "scale"), 1e-8)
    change = p.apply("arith.mulf", "rate", p.apply("arith.divf", m, spread))
    updated = p.apply("arith.subf", p.apply("arith.mulf", "weight", 0.9999), change)

    def step(w: Any, m: Any, v: Any, g: Any, rate: Any, scale: Any) -> Any:
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
        return 0.9999 * w - rate * m / (v**0.5 * scale + 1e-8), m, v

    def answer(number: int, rows: Array) -> Any:
        w, m, v, g = (wide(array[rows]) for array in (weight, first, second, grad))
        return step(w, m, v, g, rate, scale)[number]

    return Case(
        p.returning(updated, m, v),
        [weight, first, second, grad, rate, scale],
        [like(weight, functools.partial(answer, number)) for number in range(3)],
        tolerance=1e-6,
        peer=lambda torch, *values: step(*values),
    )
