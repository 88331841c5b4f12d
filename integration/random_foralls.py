"""Random programs of nested foralls, and a command that checks many against the reference.

    python integration/random_foralls.py 0 2000     # seeds 0 to 1999
    python integration/random_foralls.py 17 --print

A program takes a matrix of i32 and a small number, and works on its rows. A step of the work makes
a new row out of earlier ones. No two iterations write one element, so the result is defined, but
they read whatever earlier steps wrote, so nearly every join matters.
"""

from __future__ import annotations

import argparse
import itertools
import os
import random
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from unittest import mock

import numpy as np
from harness import Raddle, RaddleError

#: The mappings that a forall may have, by the narrowest mapping around it.
INNER_MAPPINGS = {
    "block": ["thread", "thread", "warp", None],
    "warp": ["lane", "thread", None],
    "thread": [None],
}


@dataclass(frozen=True)
class Row:
    """A tensor of one dimension. `size` is None if only `length` tells it, at run time."""

    name: str
    size: int | None
    length: str

    @property
    def type(self) -> str:
        return f"tensor<{self.size or '?'}xi32>"

    @property
    def extent(self) -> str:
        return str(self.size or self.length)


@dataclass(frozen=True)
class Place:
    """What a step can see, and who runs it."""

    level: str
    depth: int
    rows: tuple[Row, ...]
    scalars: tuple[str, ...]


class Generator:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.lines: list[str] = []
        self.indent = 0
        self.names = (f"%v{number}" for number in itertools.count())

    # Text

    def line(self, text: str) -> None:
        self.lines.append("  " * self.indent + text)

    def value(self, op: str) -> str:
        name = next(self.names)
        self.line(f"{name} = {op}")
        return name

    @contextmanager
    def region(self, head: str, tail: str = "}") -> Iterator[None]:
        self.line(head)
        self.indent += 1
        yield
        self.indent -= 1
        if tail:
            self.line(tail)

    def index(self, op: str, lhs: str | int, rhs: str | int) -> str:
        return self.value(f"arith.{op} {self.operand(lhs)}, {self.operand(rhs)} : index")

    def operand(self, number: str | int) -> str:
        return number if isinstance(number, str) else self.value(f"arith.constant {number} : index")

    def mapping(self, kind: str | None, rank: int) -> str:
        if kind is None:
            return "}"
        linear = [f"linear_dim_{axis}" for axis in range(3)]
        axes = self.random.sample(self.random.choice(["xyz", linear]), rank)
        return "} {mapping = [" + ", ".join(f"#gpu.{kind}<{axis}>" for axis in axes) + "]}"

    # Scalars

    def position(self, at: str, row: Row) -> str:
        """An index into `row`, made from `at`."""
        match self.random.randrange(5):
            case 0:
                at = self.index("addi", at, self.random.choice([1, 32, 45, "%k"]))
            case 1:
                return self.index(
                    "subi", self.index("subi", row.length, 1), self.index("remui", at, row.length)
                )
            case 2:
                at = self.index("xori", at, self.random.choice([1, 7]))
        return self.index("remui", at, row.length)

    def load(self, row: Row, at: str) -> str:
        return self.value(f"tensor.extract {row.name}[{at}] : {row.type}")

    def mix(self, lhs: str, rhs: str) -> str:
        """Depends on every bit of both, and on their order."""
        factor = self.value(f"arith.constant {self.random.choice([3, 5, 7])} : i32")
        scaled = self.value(f"arith.muli {lhs}, {factor} : i32")
        return self.value(f"arith.addi {scaled}, {rhs} : i32")

    def element(self, place: Place, at: str) -> str:
        """A value for position `at`, from the newest row and from any one."""
        newest, other = place.rows[-1], self.random.choice(place.rows)
        own = at if self.random.random() < 0.4 else self.position(at, newest)
        mixed = self.mix(self.load(newest, own), self.load(other, self.position(at, other)))
        return self.mix(mixed, self.random.choice(place.scalars))

    # Steps. Each returns a row like the newest one.

    def empty(self, like: Row, space: str | None = None) -> Row:
        sizes = "" if like.size else like.length
        op = f"tensor.empty({sizes})"
        if space:
            op = f"bufferization.alloc_tensor({sizes})"
            op += f" {{memory_space = #gpu.address_space<{space}>}}"
        return replace(like, name=self.value(f"{op} : {like.type}"))

    def insert(self, piece: Row, out: str, whole: Row, at: str) -> None:
        with self.region("scf.forall.in_parallel {"):
            self.line(
                f"tensor.parallel_insert_slice {piece.name} into {out}[{at}] [{piece.extent}] [1]"
                f" : {piece.type} into {whole.type}"
            )

    def elements(self, place: Place, target: Row | None = None) -> Row:
        """A forall over all the elements of a new row, or some of an old one."""
        row = place.rows[-1]
        kind = self.random.choice(INNER_MAPPINGS[place.level])
        i, j, out, result = itertools.islice(self.names, 4)
        columns = [width for width in (2, 8, 32) if row.size and row.size % width == 0]
        space, width = f"({i}) in ({row.extent})", 0
        if target is None and self.random.random() < 0.4:
            target = row
            first, step = self.random.choice([0, 1, "%k"]), self.random.choice([1, 1, 3])
            space = f"({i}) = ({first}) to ({row.extent}) step ({step})"
        elif row.size and columns and self.random.random() < 0.5:
            width = self.random.choice(columns)
            space = f"({i}, {j}) in ({row.size // width}, {width})"
        target = target or self.empty(row)

        head = f"{result} = scf.forall {space} shared_outs({out} = {target.name}) -> {row.type} {{"
        with self.region(head, self.mapping(kind, 2 if width else 1)):
            at = self.index("addi", self.index("muli", i, width), j) if width else i
            if target is row and self.random.random() < 0.6:
                own = self.load(replace(row, name=out), at)
                value = self.mix(own, self.random.choice(place.scalars))
            else:
                value = self.element(place, at)
                if target is not row and self.random.random() < 0.3:
                    at = self.index("remui", self.index("addi", at, "%k"), row.length)
            cell = self.value(f"tensor.from_elements {value} : tensor<1xi32>")
            self.insert(Row(cell, 1, ""), out, row, at)
        return replace(row, name=result)

    def staged(self, place: Place) -> Row:
        """Two foralls, with a buffer in a named memory space between them."""
        fits = place.level == "block" and place.depth == 0
        space = self.random.choice(["global", "workgroup"] if fits else ["global"])
        stage = self.elements(place, self.empty(place.rows[-1], space))
        return self.elements(replace(place, rows=(*place.rows, stage)), self.empty(stage))

    def tiles(self, place: Place) -> Row:
        """A forall over pieces of the row, each of which gets steps of its own."""
        row = place.rows[-1]
        kind = self.random.choice(INNER_MAPPINGS[place.level])
        level = "warp" if kind == "warp" else "thread"
        width = self.random.choice([16, 32, 50] if level == "warp" or not kind else [2, 4, 7])
        target = self.random.choice([row, self.empty(row)])
        i, out, result = itertools.islice(self.names, 3)
        head = (
            f"{result} = scf.forall ({i}) = (0) to ({row.extent}) step ({width})"
            f" shared_outs({out} = {target.name}) -> {row.type} {{"
        )
        with self.region(head, self.mapping(kind, 1)):
            if row.size and row.size % width == 0:
                piece = Row("", width, self.operand(width))
            else:
                piece = Row("", None, self.index("minsi", self.index("subi", row.length, i), width))
            in_place = target is row
            name = self.value(
                f"tensor.extract_slice {out if in_place else row.name}[{i}] [{piece.extent}] [1]"
                f" : {row.type} to {piece.type}"
            )
            visible = tuple(other for other in place.rows if not (in_place and other is row))
            inner = Place(
                level, place.depth + 1, (*visible, replace(piece, name=name)), place.scalars
            )
            self.insert(self.steps(inner), out, row, i)
        return replace(row, name=result)

    def pointwise(self, place: Place) -> Row:
        row = place.rows[-1]
        target = self.random.choice([row, self.empty(row)])
        result, value, old = itertools.islice(self.names, 3)
        with self.region(
            f"{result} = linalg.map ins({row.name} : {row.type}) outs({target.name} : {row.type})"
            f" ({value}: i32, {old}: i32) {{"
        ):
            self.line(f"linalg.yield {self.mix(value, place.scalars[-1])} : i32")
        return replace(row, name=result)

    def folded(self, place: Place) -> Row:
        """Folds the row into a matrix, for a transposition or a sum along one axis."""
        row = place.rows[-1]
        heights = [height for height in (2, 4, 5, 16) if row.size and row.size % height == 0]
        if not row.size or not heights:
            return self.pointwise(place)
        shape = [height := self.random.choice(heights), row.size // height]
        matrix = f"tensor<{shape[0]}x{shape[1]}xi32>"
        source = self.value(
            f"tensor.expand_shape {row.name} [[0, 1]] output_shape {shape}"
            f" : {row.type} into {matrix}"
        )
        ins = f"ins({source} : {matrix})"
        if self.random.random() < 0.5:
            matrix = f"tensor<{shape[1]}x{shape[0]}xi32>"
            outs = f"outs({self.value(f'tensor.empty() : {matrix}')} : {matrix})"
            result = self.value(f"linalg.transpose {ins} {outs} permutation = [1, 0]")
        else:
            axis = self.random.randrange(2)
            line, axes = f"tensor<{shape[1 - axis]}xi32>", f"dimensions = [{axis}]"
            start = self.value(f"tensor.splat {place.scalars[-1]} : {line}")
            sums = self.value(f"linalg.reduce {{ arith.addi }} {ins} outs({start} : {line}) {axes}")
            outs = f"outs({self.value(f'tensor.empty() : {matrix}')} : {matrix})"
            spread = self.value(f"linalg.broadcast ins({sums} : {line}) {outs} {axes}")
            result = self.value(f"arith.subi {source}, {spread} : {matrix}")
        flat = self.value(f"tensor.collapse_shape {result} [[0, 1]] : {matrix} into {row.type}")
        return replace(row, name=flat)

    def scalar(self, place: Place) -> str:
        """An element or the sum of the newest row."""
        row = place.rows[-1]
        if self.random.random() < 0.6:
            return self.load(row, self.position(self.operand(self.random.choice([0, "%k"])), row))
        start = self.value(f"tensor.from_elements {place.scalars[-1]} : tensor<i32>")
        total = self.value(
            f"linalg.reduce {{ arith.addi }} ins({row.name} : {row.type})"
            f" outs({start} : tensor<i32>) dimensions = [0]"
        )
        return self.value(f"tensor.extract {total}[] : tensor<i32>")

    def update(self, place: Place) -> Row:
        """Changes one element, which must happen once however many threads are there."""
        row = place.rows[-1]
        at = self.position(self.operand(self.random.choice([0, "%k"])), row)
        value = self.element(place, at)
        return replace(
            row, name=self.value(f"tensor.insert {value} into {row.name}[{at}] : {row.type}")
        )

    def nested(self, place: Place, row: Row, *scalars: str) -> Row:
        rows = (*place.rows[: self.random.choice([-1, len(place.rows)])], row)
        return self.steps(Place(place.level, place.depth + 1, rows, (*place.scalars, *scalars)))

    def counted_loop(self, place: Place) -> Row:
        row = place.rows[-1]
        zero, one, trips = map(self.operand, [0, 1, self.random.choice([2, 3, "%k"])])
        result, trip, carried = itertools.islice(self.names, 3)
        with self.region(
            f"{result} = scf.for {trip} = {zero} to {trips} step {one}"
            f" iter_args({carried} = {row.name}) -> {row.type} {{"
        ):
            number = self.value(f"arith.index_cast {trip} : index to i32")
            last = self.nested(place, replace(row, name=carried), number)
            self.line(f"scf.yield {last.name} : {row.type}")
        return replace(row, name=result)

    def is_odd(self, place: Place) -> str:
        return self.value(f"arith.trunci {self.scalar(place)} : i32 to i1")

    def while_loop(self, place: Place) -> Row:
        """Makes up to three trips, while some value of the row is odd."""
        row, zero = place.rows[-1], self.operand(0)
        result, tested, count, carried, trip = itertools.islice(self.names, 5)
        types = f"{row.type}, index"
        with self.region(
            f"{result}:2 = scf.while ({tested} = {row.name}, {count} = {zero})"
            f" : ({types}) -> ({types}) {{",
            "",
        ):
            odd = self.is_odd(replace(place, rows=(replace(row, name=tested),)))
            more = self.value(f"arith.andi {odd}, {self.index('cmpi ult,', count, 3)} : i1")
            self.line(f"scf.condition({more}) {tested}, {count} : {types}")
        with self.region(f"}} do {{ ^bb0({carried}: {row.type}, {trip}: index):"):
            last = self.nested(place, replace(row, name=carried))
            self.line(f"scf.yield {last.name}, {self.index('addi', trip, 1)} : {types}")
        return replace(row, name=f"{result}#0")

    def branch(self, place: Place) -> Row:
        row, result = place.rows[-1], next(self.names)
        with self.region(f"{result} = scf.if {self.is_odd(place)} -> {row.type} {{", ""):
            self.line(f"scf.yield {self.nested(place, row).name} : {row.type}")
        with self.region("} else {"):
            other = self.nested(place, row) if self.random.random() < 0.5 else row
            self.line(f"scf.yield {other.name} : {row.type}")
        return replace(row, name=result)

    def steps(self, place: Place) -> Row:
        choices = (
            [self.elements] * 4 + [self.update] * 2 + [self.pointwise, self.folded, self.staged]
        )
        if place.depth < 2:
            choices += [self.tiles] * 2 + [self.counted_loop] * 2 + [self.while_loop, self.branch]
        for _ in range(self.random.randint(1, 2) if place.depth else self.random.randint(2, 3)):
            if self.random.random() < 0.3:
                place = replace(place, scalars=(*place.scalars, self.scalar(place)))
            place = replace(place, rows=(*place.rows, self.random.choice(choices)(place)))
        return place.rows[-1]

    def program(self, size: int | None) -> str:
        matrix = f"tensor<?x{size or '?'}xi32>"
        writable = self.random.choice(["", " {bufferization.writable = true}"])
        kind = self.random.choice(["block", "block", "block", "warp", "thread", None, None])
        with self.region(f"func.func @main(%x: {matrix}{writable}, %k: index) -> {matrix} {{"):
            height, length = (
                self.value(f"tensor.dim %x, {self.operand(axis)} : {matrix}") for axis in (0, 1)
            )
            row = Row("", size, self.operand(size) if size else length)
            first, step = self.random.choice([(0, 1), (0, 1), (1, 2)])
            with self.region(
                f"%result = scf.forall (%row) = ({first}) to ({height}) step ({step})"
                f" shared_outs(%out = %x) -> {matrix} {{",
                self.mapping(kind, 1),
            ):
                window = f"[%row, 0] [1, {row.extent}] [1, 1]"
                source = self.random.choice(["%x", "%out"])
                name = self.value(f"tensor.extract_slice {source}{window} : {matrix} to {row.type}")
                number = self.value("arith.index_cast %row : index to i32")
                last = self.steps(Place(kind or "block", 0, (replace(row, name=name),), (number,)))
                with self.region("scf.forall.in_parallel {"):
                    self.line(
                        f"tensor.parallel_insert_slice {last.name} into %out{window}"
                        f" : {row.type} into {matrix}"
                    )
            self.line(f"return %result : {matrix}")
        return "\n".join(self.lines) + "\n"


def make_case(seed: int) -> tuple[str, np.ndarray, int]:
    """Returns a program and its two arguments."""
    generator = Generator(seed)
    pick = generator.random.choice
    length = pick([5, 32, 48, 64, 96, 100, 128, 256, 1100])
    program = generator.program(pick([length, length, None]))
    shape = (pick([2, 3] if length > 256 else [2, 3, 6, 41]), length)
    return program, np.random.default_rng(seed).integers(-99, 99, shape, np.int32), pick(range(5))


def check_case(raddle: Raddle, seed: int) -> None:
    """The seed also shuffles the simulator's warps and blocks."""
    with mock.patch.dict(os.environ, RADDLE_SIM_SEED=str(seed)):
        raddle.compare(*make_case(seed), arch=["sm_80", "sm_90"][seed % 2])


def main() -> int:
    parser = argparse.ArgumentParser(description="Checks random foralls against the reference.")
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int, nargs="?", default=1)
    parser.add_argument("--print", action="store_true", help="only print the programs")
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.count)
    if options.print:
        print("// -----\n".join(make_case(seed)[0] for seed in seeds), end="")
        return 0

    failures = 0
    for seed in seeds:
        with tempfile.TemporaryDirectory() as scratch:
            try:
                check_case(Raddle(Path(scratch)), seed)
            except (AssertionError, RaddleError) as error:
                failures += 1
                print(f"seed {seed}:", *str(error).strip().splitlines()[:2], flush=True)
    print(f"{len(seeds) - failures} of {len(seeds)} programs agree with the reference")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
