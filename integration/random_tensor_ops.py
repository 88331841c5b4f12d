"""Random straight-line tensor programs, for testing Fuse and Schedule against the reference.

Elements are wrapping integers, so results must be equal whatever the order of a reduction.

    python integration/random_tensor_ops.py FIRST_SEED COUNT   # runs a batch
"""

from __future__ import annotations

import math
import random
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from harness import Raddle

SIZES = [1, 2, 3, 4, 5, 8, 12, 16, 31, 32, 33, 40, 64, 100, 128, 260]
LONG_SIZES = [1001, 2048, 4099, 16384, 20011, 40000]
MOST_ELEMENTS = 20000
DTYPES = {"i8": np.int8, "i16": np.int16, "i32": np.int32, "i64": np.int64}


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]


def listed(items) -> str:
    return ", ".join(map(str, items))


class Generator:
    """In a dynamic program no type states an extent, and the numbers in it are arguments."""

    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.dynamic = self.random.random() < 0.4
        self.element = self.random.choice(["i32", "i32", "i32", "i8", "i16", "i64"])
        self.parameters: list[str] = []
        self.arguments: list[np.ndarray] = []
        self.lines: list[str] = []
        self.opaque: dict[int, str] = {}

    def type(self, shape) -> str:
        return f"tensor<{''.join('?x' if self.dynamic else f'{n}x' for n in shape)}{self.element}>"

    def emit(self, text: str, results: str = "") -> str:
        name = f"%v{len(self.lines)}"
        self.lines.append(f"  {name}{results} = {text}")
        return name

    def parameter(self, type: str, value) -> str:
        name = f"%arg{len(self.parameters)}"
        self.parameters.append(f"{name}: {type}")
        self.arguments.append(value)
        return name

    def number(self, value: int) -> str:
        if not self.dynamic:
            return str(value)
        if value not in self.opaque:
            self.opaque[value] = self.parameter("index", np.int64(value))
        return self.opaque[value]

    def input(self, shape) -> Tensor:
        values = self.numbers.integers(-9, 10, shape).astype(DTYPES[self.element])
        writable = " {bufferization.writable = true}" if self.random.random() < 0.2 else ""
        return Tensor(self.parameter(self.type(shape) + writable, values), tuple(shape))

    def like(self, pool: list[Tensor], shape) -> Tensor:
        same = [t for t in pool if t.shape == tuple(shape)]
        return (
            self.random.choice(same) if same and self.random.random() < 0.8 else self.input(shape)
        )

    def empty(self, shape) -> Tensor:
        sizes = listed(map(self.number, shape)) if self.dynamic else ""
        return Tensor(self.emit(f"tensor.empty({sizes}) : {self.type(shape)}"), tuple(shape))

    def filled(self, shape) -> Tensor:
        value = self.emit(f"arith.constant {self.random.randint(-3, 3)} : {self.element}")
        type, empty = self.type(shape), self.empty(shape)
        text = f"linalg.fill ins({value} : {self.element}) outs({empty.name} : {type}) -> {type}"
        return Tensor(self.emit(text), tuple(shape))

    def generic(self, rank, ins, out, out_axes, body) -> Tensor:
        """`ins` pairs tensors with their axes. `body` makes %r of %a0, %a1, ... and %acc."""
        dims = listed(f"d{i}" for i in range(rank))
        maps = [
            f"affine_map<({dims}) -> ({listed(f'd{i}' for i in axes)})>"
            for axes in [*(axes for _, axes in ins), out_axes]
        ]
        kinds = listed('"parallel"' if i in out_axes else '"reduction"' for i in range(rank))
        names = listed(t.name for t, _ in ins)
        types = listed(self.type(t.shape) for t, _ in ins)
        elements = listed(f"{a}: T" for a in [*(f"%a{i}" for i in range(len(ins))), "%acc"])
        region = f"^bb0({elements}): {body} linalg.yield %r : T".replace("T", self.element)
        text = (
            f"linalg.generic {{indexing_maps = [{listed(maps)}], iterator_types = [{kinds}]}} "
            f"ins({names} : {types}) outs({out.name} : {self.type(out.shape)}) "
            f"{{ {region} }} -> {self.type(out.shape)}"
        )
        return Tensor(self.emit(text), out.shape)

    def elementwise(self, x: Tensor, pool) -> Tensor:
        axes = list(range(len(x.shape)))
        other = [i for i in axes if self.random.random() < 0.8]
        y = self.like(pool, [x.shape[i] for i in other])
        op = self.random.choice(["addi", "subi", "muli", "maxsi", "xori"])
        out = x if self.random.random() < 0.3 else self.empty(x.shape)
        body = f"%r = arith.{op} %a0, %a1 : T"
        return self.generic(len(axes), [(x, axes), (y, other)], out, axes, body)

    def transpose(self, x: Tensor, pool) -> Tensor:
        axes = list(range(len(x.shape)))
        order = self.random.sample(axes, len(axes))
        out = self.empty([x.shape[i] for i in order])
        return self.generic(len(axes), [(x, axes)], out, order, "%r = arith.addi %a0, %a0 : T")

    def reduce(self, x: Tensor, pool) -> Tensor:
        axes = list(range(len(x.shape)))
        kept = [i for i in axes if self.random.random() < 0.55]
        shape = [x.shape[i] for i in kept]
        body = self.random.choice(
            [f"%r = arith.{op} %acc, %a0 : T" for op in ("addi", "addi", "subi", "maxsi", "xori")]
            + ["%r = arith.subi %a0, %acc : T"]
        )
        init = self.like(pool, shape) if self.random.random() < 0.3 else self.filled(shape)
        total = self.generic(len(axes), [(x, axes)], init, kept, body)
        if self.random.random() < 0.5:
            return total
        pool.append(total)
        body = "%r = arith.subi %a0, %a1 : T"
        return self.generic(len(axes), [(x, axes), (total, kept)], self.empty(x.shape), axes, body)

    def scan(self, x: Tensor, pool) -> Tensor | None:
        """A loop over slices, which stores its running value before or after each step."""
        if not x.shape:
            return None
        axis = self.random.randrange(len(x.shape))
        shape = [n for i, n in enumerate(x.shape) if i != axis]
        axes, start, out = list(range(len(shape))), self.like(pool, shape), self.like(pool, x.shape)
        first, one = (self.emit(f"arith.constant {n} : index") for n in (x.shape[axis] % 2, 1))
        end = self.number(x.shape[axis]) if self.dynamic else None
        end = end or self.emit(f"arith.constant {x.shape[axis]} : index")
        row, whole, name = self.type(shape), self.type(x.shape), f"%s{len(self.lines)}"
        offsets = listed(f"{name}t" if i == axis else 0 for i in range(len(x.shape)))
        sizes = listed(1 if i == axis else self.number(n) for i, n in enumerate(x.shape))
        window = f"[{offsets}] [{sizes}] [{listed(len(x.shape) * [1])}]"
        self.lines.append(
            f"  {name}:2 = scf.for {name}t = {first} to {end} step {one} iter_args("
            f"{name}a = {start.name}, {name}o = {out.name}) -> ({row}, {whole}) {{"
        )
        before = Tensor(f"{name}a", tuple(shape))
        term = self.emit(f"tensor.extract_slice {x.name}{window} : {whole} to {row}")
        op = self.random.choice(["addi %acc, %a0", "maxsi %acc, %a0", "subi %a0, %acc"])
        ins = [(Tensor(term, before.shape), axes)]
        after = self.generic(len(axes), ins, before, axes, f"%r = arith.{op} : T")
        stored = self.random.choice([before, after]).name
        more = self.emit(f"tensor.insert_slice {stored} into {name}o{window} : {row} into {whole}")
        self.lines.append(f"  scf.yield {after.name}, {more} : {row}, {whole} }}")
        pool.append(Tensor(f"{name}#0", before.shape))
        return Tensor(f"{name}#1", x.shape)

    def product(self, x: Tensor, pool) -> Tensor | None:
        if len(x.shape) < 2:
            return None
        rank, n = len(x.shape), self.random.choice(SIZES[4:])
        axes, k = list(range(rank)), self.random.randrange(rank)
        extents = [*x.shape, n]
        rhs = self.random.sample([k, rank], 2)
        kept = [i for i in range(rank + 1) if i != k]
        if math.prod(extents) > 30 * MOST_ELEMENTS:
            return None
        y = self.like(pool, [extents[i] for i in rhs])
        out = self.filled([extents[i] for i in kept])
        body = "%p = arith.muli %a0, %a1 : T %r = arith.addi %acc, %p : T"
        return self.generic(rank + 1, [(x, axes), (y, rhs)], out, kept, body)

    def gather(self, x: Tensor, pool) -> Tensor | None:
        if not x.shape:
            return None
        axes, axis = list(range(len(x.shape))), self.random.randrange(len(x.shape))
        other = [i for i in axes if self.random.random() < 0.6]
        keys = self.like(pool, [x.shape[i] for i in other])
        which = self.emit(f"arith.constant {axis} : index")
        extent = self.emit(f"tensor.dim {x.name}, {which} : {self.type(x.shape)}")
        at = listed("%at" if i == axis else f"%i{i}" for i in axes)
        body = " ".join(f"%i{i} = linalg.index {i} : index" for i in axes) + (
            f" %key = arith.index_castui %a0 : T to index"
            f" %far = arith.addi %key, %i{axis} : index %at = arith.remui %far, {extent} : index"
            f" %r = tensor.extract {x.name}[{at}] : {self.type(x.shape)}"
        )
        return self.generic(len(axes), [(keys, other)], self.empty(x.shape), axes, body)

    def window(self, x: Tensor) -> tuple[str, tuple[int, ...]]:
        offsets, sizes, strides = [], [], []
        for n in x.shape:
            offsets.append(self.random.choice([0, 0, 1, 4, n // 2]) % n)
            strides.append(self.random.choice([1, 1, 1, 2]))
            most = math.ceil((n - offsets[-1]) / strides[-1])
            sizes.append(self.random.choice([most, most, max(most - 1, 1), (most + 1) // 2]))
        places = [listed(map(self.number, numbers)) for numbers in (offsets, sizes)]
        return f"[{places[0]}] [{places[1]}] [{listed(strides)}]", tuple(sizes)

    def slice(self, x: Tensor, pool) -> Tensor:
        window, shape = self.window(x)
        text = f"tensor.extract_slice {x.name}{window} : {self.type(x.shape)} to {self.type(shape)}"
        return Tensor(self.emit(text), shape)

    def insert(self, x: Tensor, pool) -> Tensor:
        window, shape = self.window(x)
        patch = self.elementwise(self.like(pool, shape), pool)
        types = f"{self.type(shape)} into {self.type(x.shape)}"
        text = f"tensor.insert_slice {patch.name} into {x.name}{window} : {types}"
        return Tensor(self.emit(text), x.shape)

    def pad(self, x: Tensor, pool) -> Tensor | None:
        if not x.shape:
            return None
        low, high = ([self.random.choice([0, 0, 1, 4]) for _ in x.shape] for _ in range(2))
        shape = tuple(map(sum, zip(low, x.shape, high, strict=True)))
        value = self.emit(f"arith.constant {self.random.choice([0, 7])} : {self.element}")
        indices = listed(f"%p{i}: index" for i in range(len(shape)))
        text = (
            f"tensor.pad {x.name} low[{listed(low)}] high[{listed(map(self.number, high))}] "
            f"{{ ^bb0({indices}): tensor.yield {value} : {self.element} }} "
            f": {self.type(x.shape)} to {self.type(shape)}"
        )
        return Tensor(self.emit(text), shape)

    def concat(self, x: Tensor, pool) -> Tensor | None:
        if not x.shape:
            return None
        axis = self.random.randrange(len(x.shape))
        pieces = [x, *(self.like(pool, x.shape) for _ in range(self.random.randint(1, 2)))]
        shape = tuple(n * len(pieces) if i == axis else n for i, n in enumerate(x.shape))
        names, types = listed(t.name for t in pieces), listed(self.type(x.shape) for _ in pieces)
        text = f"tensor.concat dim({axis}) {names} : ({types}) -> {self.type(shape)}"
        return Tensor(self.emit(text), shape)

    def reshape(self, x: Tensor, pool) -> Tensor | None:
        """Joins two neighbouring axes, or splits one."""
        if not x.shape:
            return None
        axis = self.random.randrange(len(x.shape))
        n, before = x.shape[axis], x.shape[:axis]
        if axis + 1 < len(x.shape) and self.random.random() < 0.6:
            op, shape = "collapse", (*before, n * x.shape[axis + 1], *x.shape[axis + 2 :])
        else:
            inner = self.random.choice([d for d in range(1, n + 1) if n % d == 0])
            op, shape = "expand", (*before, n // inner, inner, *x.shape[axis + 1 :])
        rank = max(len(shape), len(x.shape))
        groups = [[i, i + 1] if i == axis else [i] for i in range(rank) if i != axis + 1]
        sizes = f"output_shape [{listed(map(self.number, shape))}]" if op == "expand" else ""
        types = f"{self.type(x.shape)} into {self.type(shape)}"
        return Tensor(self.emit(f"tensor.{op}_shape {x.name} {groups} {sizes} : {types}"), shape)

    def in_forall(self, result: Tensor) -> Tensor:
        """Moves all code into a forall, whose iterations each give `result` plus their number."""
        axes = list(range(len(result.shape)))
        body = "%n = arith.index_cast %copy : index to T %r = arith.addi %a0, %n : T"
        tile = self.generic(len(axes), [(result, axes)], self.empty(result.shape), axes, body)
        whole = self.empty((3, *result.shape))
        window = " ".join(
            f"[{listed([first, *rest])}]"
            for first, rest in [
                ("%copy", len(axes) * [0]),
                (1, map(self.number, result.shape)),
                (1, len(axes) * [1]),
            ]
        )
        level = self.random.choice(["block", "block", "warp", "thread", None])
        types = f"{self.type(tile.shape)} into {self.type(whole.shape)}"
        self.lines = [
            self.lines[-1],
            f"  %all = scf.forall (%copy) in (3) shared_outs(%out = {whole.name})"
            f" -> {self.type(whole.shape)} {{",
            *self.lines[:-1],
            "  scf.forall.in_parallel {",
            f"    tensor.parallel_insert_slice {tile.name} into %out{window} : {types}",
            "  } }" + (f" {{mapping = [#gpu.{level}<x>]}}" if level else ""),
        ]
        return Tensor("%all", whole.shape)

    def program(self) -> str:
        shape = [self.random.choice(SIZES) for _ in range(self.random.randint(1, 3))]
        while math.prod(shape) > MOST_ELEMENTS:
            shape.pop(0)
        if self.random.random() < 0.2:
            shape = [self.random.choice(LONG_SIZES), self.random.choice(SIZES[:3])]
            self.random.shuffle(shape)
        pool = [self.input(shape)]
        steps = 3 * [self.elementwise, self.reduce] + 2 * [self.reshape, self.slice]
        steps += [self.transpose, self.product, self.gather, self.insert, self.pad, self.concat]
        steps += [self.scan]
        for _ in range(self.random.randint(2, 7)):
            x = pool[-1] if self.random.random() < 0.7 else self.random.choice(pool)
            y = self.random.choice(steps)(x, pool)
            if y and math.prod(y.shape) <= 6 * MOST_ELEMENTS and len(y.shape) <= 5:
                pool.append(y)
        results = [t for t in pool[1:-1] if self.random.random() < 0.2] + pool[-1:]
        if self.random.random() < 0.35:
            results = [self.in_forall(pool[-1])]
        types = listed(self.type(t.shape) for t in results)
        return "\n".join(
            [
                f"func.func @main({listed(self.parameters)}) -> ({types}) {{",
                *self.lines,
                f"  return {listed(t.name for t in results)} : {types}",
                "}",
            ]
        )


def check(raddle: Raddle, seed: int) -> None:
    generator = Generator(seed)
    program = generator.program()
    raddle.compare(program, *generator.arguments, arch=["sm_80", "sm_90"][seed % 2])


def main() -> int:
    first, count = map(int, sys.argv[1:])
    failed = 0
    for seed in range(first, first + count):
        with tempfile.TemporaryDirectory() as scratch:
            try:
                check(Raddle(Path(scratch)), seed)
            except Exception as error:
                failed += 1
                print(f"seed {seed}: {' '.join(str(error).split())[:300]}", flush=True)
    print(f"{count - failed} agreed, {failed} failed")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
