"""A whole program, with its arguments and the way to compile and run it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fuzz import control, foralls, loops, products, rare, reductions, tensors
from fuzz.builder import Argument, Builder, Step, Theme, Value, declared, listed, typed, types
from fuzz.choices import Choices

STEPS: list[Step] = [
    *tensors.STEPS,
    *reductions.STEPS,
    *products.STEPS,
    *foralls.STEPS,
    *loops.STEPS,
    *control.STEPS,
    *rare.STEPS,
]

EVERY_ELEMENT = ["i32", "f32", "i32", "f32", "f16", "bf16", "i8", "i16", "i64", "f64", "i1"]
AWKWARD = [0, 1, 2, 3, 4, 5, 8, 12, 16, 31, 32, 33, 40, 64, 100, 128, 260]
NESTS = {control.branch: 2, control.switch: 0.5, control.for_loop: 2, control.while_loop: 1.5}
UPDATES = {
    tensors.pointwise: 2,
    tensors.gather: 1,
    tensors.extract: 2,
    tensors.insert: 2,
    tensors.move: 1.5,
    tensors.store: 1,
    tensors.load: 1,
    tensors.assemble: 0.5,
    tensors.create: 0.5,
    tensors.named: 0.5,
    tensors.concat: 0.5,
    foralls.update: 3,
}

THEMES = {
    "tensors": Theme(
        {**dict.fromkeys(tensors.STEPS, 1), tensors.pointwise: 3, tensors.reshape: 2}
        | {tensors.transpose: 2, tensors.extract: 2, reductions.reduce: 2, rare.remap: 2},
        0.03,
        EVERY_ELEMENT,
        AWKWARD,
        6000,
        ranks=[1, 2, 2, 3, 3, 4],
        steps=[2, 3, 4, 5],
    ),
    "unit axes": Theme(
        {**dict.fromkeys([*tensors.STEPS, *rare.STEPS], 1), foralls.update: 4, foralls.tiles: 2}
        | {tensors.extract: 3, tensors.insert: 2, tensors.reshape: 3},
        0.3,
        EVERY_ELEMENT,
        [1, 1, 1, 2, 3, 4, 8],
        400,
        ranks=[2, 3, 4, 4, 5],
    ),
    "rows": Theme(
        {**dict.fromkeys(reductions.STEPS, 2), reductions.reduce: 8, reductions.approximate: 4}
        | {tensors.pointwise: 2, tensors.extract: 1, loops.over_slices: 1, tensors.reshape: 1},
        0.05,
        EVERY_ELEMENT,
        [1, 2, 3, 7, 8, 32, 33, 130, 256, 1001, 1024, 2048, 4099, 16384, 20011, 40000],
        42000,
        ranks=[1, 2, 2, 2, 3],
        steps=[1, 2],
    ),
    "products": Theme(
        {products.matmul: 4, products.contraction: 6, products.attention: 1.5}
        | {tensors.pointwise: 2, tensors.transpose: 1, tensors.extract: 1, tensors.reshape: 0.5},
        0.03,
        ["f16", "f16", "f16", "bf16", "f32", "i8", "i8", "i32", "f64"],
        [1, 2, 3, 8, 16, 17, 24, 40, 48, 64, 64, 72, 128, 136, 520],
        16000,
        ranks=[2, 2, 2, 3],
        steps=[1, 2],
    ),
    "tensor cores": Theme(
        {products.matmul: 4, products.contraction: 5, products.attention: 2.5}
        | {products.sliding: 0.5, tensors.pointwise: 2, tensors.transpose: 0.5},
        0.02,
        ["f16", "f16", "bf16", "i8"],
        [40, 48, 64, 64, 72, 80, 128, 144, 272],
        20000,
        ranks=[2],
        steps=[1, 1, 2],
    ),
    "windows": Theme(
        {products.sliding: 8, tensors.pointwise: 2, tensors.transpose: 0.5, tensors.pad: 0.5},
        0.03,
        ["f32", "f16", "f16", "bf16", "i8", "i32"],
        [1, 2, 3, 5, 7, 8, 9, 12, 16, 24, 32, 40],
        5000,
        ranks=[2, 3, 3, 4, 4],
        steps=[1, 2],
    ),
    "updates": Theme(
        {**UPDATES, **NESTS, foralls.tiles: 1, foralls.pair: 0.5},
        0,
        ["i32"],
        [4, 4, 8, 8, 5],
        64,
        ranks=[1, 1, 2],
    ),
    "graphs": Theme(
        {**{step: weight / 4 for step, weight in UPDATES.items()}, control.graph: 6}
        | {loops.counted: 2},
        0.02,
        ["i64", "i32", "f32"],
        [2, 4, 8],
        16,
        ranks=[1, 2],
        steps=[1, 2],
    ),
    "loops": Theme(
        {loops.nest: 8, loops.over_slices: 3, loops.counted: 2, tensors.reshape: 1},
        0.08,
        EVERY_ELEMENT,
        [2, 3, 4, 4, 5, 8, 33, 70],
        600,
        steps=[1, 2, 3],
    ),
    "foralls": Theme(
        {
            foralls.tiles: 7,
            foralls.elements: 3,
            foralls.staged: 1.5,
            foralls.pair: 1,
            tensors.store: 1.5,
        }
        | {tensors.pointwise: 1, tensors.load: 1, reductions.reduce: 1.5, reductions.total: 0.5}
        | {step: weight / 2 for step, weight in NESTS.items()},
        0.12,
        EVERY_ELEMENT,
        [2, 3, 6, 5, 32, 41, 48, 64, 96, 100, 128, 256, 1100],
        4000,
        ranks=[2, 2, 2, 1, 3],
        steps=[1, 1, 2],
    ),
    "steered": Theme(
        {**{step: weight / 2 for step, weight in UPDATES.items()}, **NESTS}
        | {reductions.total: 2, products.matmul: 1, control.graph: 0.3},
        0.05,
        ["i32", "i32", "f32", "f16", "i8"],
        [3, 40, 64, 64, 70, 333, 1024, 5000],
        5000,
        ranks=[1, 1, 2],
        steps=[1, 2, 3],
    ),
    # Around kernels this heavy, loops and branches become conditional nodes of a graph.
    "steered products": Theme(
        {**NESTS, products.matmul: 7, reductions.total: 1, tensors.pointwise: 1},
        0.05,
        ["f16", "bf16"],
        [64],
        9000,
        ranks=[2],
        steps=[1, 1, 2],
    ),
    "mixed": Theme({}, 1, EVERY_ELEMENT, AWKWARD, 1500, ranks=[0, 1, 2, 2, 3, 3]),
}


@dataclass(frozen=True)
class Program:
    text: str
    arguments: list[Argument]
    results: list[Value]
    #: Whether it may fail a check. Then the reference and the device must agree on that.
    may_fail: bool
    flags: list[str]
    environment: dict[str, str]

    @property
    def inputs(self) -> list[np.ndarray]:
        return [argument.data for argument in self.arguments]


def _first_tensor(b: Builder) -> Value:
    shape: list[int] = []
    for _ in range(b.draw.pick(b.theme.ranks)):
        is_empty = 0 in b.theme.sizes and b.draw.chance(0.02)
        shape.insert(0, 0 if is_empty else b.new_size(shape))
    return b.argument(tuple(shape), b.draw.pick(b.theme.elements))


def _module(b: Builder, results: list[Value]) -> str:
    b.line(f"return {typed(results)}")
    parameters = listed(
        declared([argument.value]) + " {bufferization.writable = true}" * argument.is_writable
        for argument in b.arguments
    )
    text = "".join(function.text(head) for head, function in b.callees)
    text += b.function.text(f"@main({parameters}) -> ({types(results)})")
    values = [argument.value for argument in b.arguments]
    return (
        text.replace(control.ARGUMENTS, listed(values))
        .replace(control.ARGUMENT_TYPES, types(values))
        .replace(control.PARAMETERS, declared(values))
    )


def generate(draw: Choices, theme: Theme) -> Program:
    b = Builder(draw, theme, STEPS)
    flags = ["--tf32"] * draw.chance(0.15) + ["--host-control"] * draw.chance(0.1)
    environment = {"RADDLE_SIM_SEED": str(b.data_seed)}
    if draw.chance(0.3):
        environment["RADDLE_SIM_MULTIPROCESSORS"] = draw.pick(["2", "4", "6"])
    if draw.chance(0.15):
        environment["RADDLE_SIM_DRIVER"] = draw.pick(["12000", "12030"])
    b.scope.append(_first_tensor(b))
    b.chain(theme.steps)
    results = list(dict.fromkeys([*b.unused(b.scope)[-3:], b.scope[-1]]))
    if draw.chance(0.2):
        results.append(draw.recent(b.scope, 0))
    return Program(_module(b, results), b.arguments, results, b.may_fail, flags, environment)


def theme_of(seed: int) -> str:
    return list(THEMES)[seed // 2 % len(THEMES)]


def arch_of(seed: int) -> str:
    return ["sm_80", "sm_90"][seed % 2]


def from_seed(seed: int) -> Program:
    return generate(Choices(seed), THEMES[theme_of(seed)])


def seeds_of(theme: str, count: int) -> list[int]:
    return [seed for seed in range(2 * len(THEMES) * count) if theme_of(seed) == theme][:count]
