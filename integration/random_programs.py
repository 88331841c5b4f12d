"""Random programs of slices, updates, loops, branches and foralls, for testing bufferization.

Elements are i32, so results must agree exactly, and every access is in range for any arguments.
Run as a script, it checks many programs in batches; see --help.
"""

from __future__ import annotations

import argparse
import random
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
from harness import BUILD, Raddle, RaddleError

HALF = "tensor<4xi32>"
GRID = "tensor<4x8xi32>"
STATIC_ROW = "tensor<8xi32>"
DYNAMIC_ROW = "tensor<?xi32>"
#: Any length from 1 up. The alias tells it from a row whose length is dynamic, but always 8.
LIST = "!list"
PRELUDE = f"!list = {DYNAMIC_ROW}\n"


@dataclass
class Scope:
    """The values that code at some point can use, by type."""

    values: dict[str, list[str]] = field(default_factory=dict)
    depth: int = 0
    in_forall: bool = False

    def nested(self, in_forall: bool = False) -> Scope:
        values = {kind: list(names) for kind, names in self.values.items()}
        return Scope(values, self.depth + 1, self.in_forall or in_forall)

    def add(self, kind: str, name: str) -> str:
        self.values.setdefault(kind, []).append(name)
        return name


class Program:
    """The function `@p<seed>`."""

    def __init__(self, seed: int) -> None:
        self.seed = seed
        self.random = random.Random(seed)
        self.lines: list[str] = []
        self.count = 0
        self.row = self.random.choice([STATIC_ROW, STATIC_ROW, DYNAMIC_ROW])
        self.kinds = [self.row] * 3 + [HALF, GRID] + [LIST] * (self.random.random() < 0.25)

        scope = Scope()
        self.arguments: list[tuple[str, bool]] = [
            (kind, kind != "index" and self.random.random() < 0.4)
            for kind in [self.row, self.row, HALF, GRID, LIST, "index", "index"]
        ]
        names = [scope.add(kind, self.name()) for kind, _ in self.arguments]
        for value in range(9):
            self.emit(f"%c{value} = arith.constant {value} : index")
        self.emit("%three = arith.constant 3 : i32")
        scope.add("i32", "%three")
        self.statements(scope, self.random.randint(3, 9))
        self.results = self.random.choices(self.kinds, k=self.random.randint(1, 3))
        self.leave("return", scope, self.results)
        self.text = function(f"@p{seed}", names, self.arguments, self.results, self.lines)

    def name(self) -> str:
        self.count += 1
        return f"%v{self.count}"

    def emit(self, line: str) -> None:
        self.lines.append(line)

    def define(self, text: str) -> str:
        self.emit(f"{(name := self.name())} = {text}")
        return name

    def pick(self, scope: Scope, kind: str) -> str:
        """Mostly the latest value, which makes chains, but often an old one, which conflicts."""
        names = scope.values[kind]
        return names[-1] if self.random.random() < 0.55 else self.random.choice(names)

    def below(self, scope: Scope, end: int) -> str:
        """An index: a constant, anything, or in a part of the range."""
        first = self.random.randrange(end)
        style = self.random.randrange(3)
        if style == 0:
            return f"%c{first}"
        first *= style == 2
        count = self.random.randint(1, end - first) if style == 2 else end
        rest = self.define(f"arith.remui {self.pick(scope, 'index')}, %c{count} : index")
        return self.define(f"arith.addi {rest}, %c{first} : index")

    def window(self, scope: Scope, kind: str) -> tuple[str, str]:
        """The text of a window of a `kind`, and its type."""
        if kind == GRID and self.random.random() < 0.3:
            return f"[0, {self.below(scope, 8)}] [4, 1] [1, 1]", HALF
        if kind == GRID:
            size = "8" if self.row == STATIC_ROW else "%c8"
            return f"[{self.below(scope, 4)}, 0] [1, {size}] [1, 1]", self.row
        if self.random.random() < 0.25:
            return f"[{self.below(scope, 2)}] [4] [2]", HALF
        offset = self.random.choice(["0", "4", self.below(scope, 5)])
        return f"[{offset}] [4] [1]", HALF

    def element(self, scope: Scope, kind: str) -> str:
        ends = {HALF: [4], GRID: [4, 8], LIST: [1]}.get(kind, [8])
        return "[" + ", ".join(self.below(scope, end) for end in ends) + "]"

    def empty(self, kind: str) -> str:
        return self.define(f"tensor.empty({'%c8' * (kind == DYNAMIC_ROW)}) : {kind}")

    def combine(self, scope: Scope, kind: str, own: str) -> str:
        """A new tensor from `own` and another, which is read in place or mirrored."""
        other = own if kind == LIST else self.pick(scope, kind)
        fresh = kind != LIST and self.random.random() < 0.4
        out = self.empty(kind) if fresh else self.random.choice([own, other])
        result = self.define(
            f"linalg.map ins({own}, {other} : {kind}, {kind}) outs({out} : {kind})"
            " (%a: i32, %b: i32, %o: i32) {"
        )
        term = "%b"
        if kind in (HALF, self.row) and self.random.random() < 0.4:
            self.emit("%i = linalg.index 0 : index")
            self.emit(f"%j = arith.subi %c{3 if kind == HALF else 7}, %i : index")
            term = self.define(f"tensor.extract {other}[%j] : {kind}")
        self.emit("%m = arith.muli %a, %three : i32")
        self.emit(f"%s = arith.addi %m, {term} : i32")
        self.emit("linalg.yield %s : i32 }")
        return result

    def compute(self, scope: Scope) -> None:
        kind = self.random.choice(self.kinds)
        scope.add(kind, self.combine(scope, kind, self.pick(scope, kind)))

    def fill(self, scope: Scope) -> None:
        kind = self.random.choice([self.row, HALF])
        if kind == HALF and self.random.random() < 0.5:
            text = f"arith.constant dense<[5, -6, 7, {self.count}]> : {HALF}"
        else:
            value = self.pick(scope, "i32")
            text = f"linalg.fill ins({value} : i32) outs({self.empty(kind)} : {kind}) -> {kind}"
        scope.add(kind, self.define(text))

    def extract(self, scope: Scope) -> None:
        kind = self.random.choice([self.row, GRID])
        window, part = self.window(scope, kind)
        source = self.pick(scope, kind)
        scope.add(part, self.define(f"tensor.extract_slice {source}{window} : {kind} to {part}"))

    def put(self, scope: Scope, source: str, into: str, window: str, part: str, kind: str) -> str:
        text = f"tensor.insert_slice {source} into {into}{window} : {part} into {kind}"
        return scope.add(kind, self.define(text))

    def insert(self, scope: Scope) -> None:
        kind = self.random.choice([self.row, GRID])
        window, part = self.window(scope, kind)
        self.put(scope, self.pick(scope, part), self.pick(scope, kind), window, part, kind)

    def update(self, scope: Scope) -> None:
        """Takes a slice out, works on it, and puts it back."""
        kind = self.random.choice([self.row, GRID])
        window, part = self.window(scope, kind)
        whole = self.pick(scope, kind)
        old = self.define(f"tensor.extract_slice {whole}{window} : {kind} to {part}")
        scope.add(part, old)
        if self.random.random() < 0.5:
            scope.add(part, self.combine(scope, part, old))
        else:
            self.statements(scope, 1)
        self.put(scope, scope.values[part][-1], whole, window, part, kind)

    def assemble(self, scope: Scope) -> None:
        row = self.empty(self.row)
        for window in self.random.choice(
            [["[0] [4] [1]", "[4] [4] [1]"], ["[1] [4] [2]", "[0] [4] [2]"]]
        ):
            row = self.put(Scope(), self.pick(scope, HALF), row, window, HALF, self.row)
        scope.add(self.row, row)

    def load(self, scope: Scope) -> None:
        kind = self.random.choice(self.kinds)
        at = self.element(scope, kind)
        value = self.define(f"tensor.extract {self.pick(scope, kind)}{at} : {kind}")
        scope.add("i32", value)
        if self.random.random() < 0.3:
            scope.add("index", self.define(f"arith.index_castui {value} : i32 to index"))

    def store(self, scope: Scope) -> None:
        kind = self.random.choice(self.kinds)
        at, value = self.element(scope, kind), self.pick(scope, "i32")
        text = f"tensor.insert {value} into {self.pick(scope, kind)}{at} : {kind}"
        scope.add(kind, self.define(text))

    def resize(self, scope: Scope) -> None:
        old = self.pick(scope, LIST)
        if self.random.random() < 0.6:
            half = self.pick(scope, HALF)
            text = f"tensor.concat dim(0) {old}, {half} : ({LIST}, {HALF}) -> {LIST}"
        else:
            length = self.define(f"tensor.dim {old}, %c0 : {LIST}")
            kept = self.define(f"arith.ceildivui {length}, %c2 : index")
            text = f"tensor.extract_slice {old}[0] [{kept}] [1] : {LIST} to {LIST}"
        scope.add(LIST, self.define(text))

    def choose_kinds(self, scope: Scope) -> list[str]:
        kinds = [kind for kind in self.kinds if not (scope.in_forall and kind == LIST)]
        return self.random.choices(kinds, k=self.random.randint(1, 3))

    def leave(self, op: str, scope: Scope, kinds: list[str], first: Sequence[str] = ()) -> None:
        names = [*first, *(self.pick(scope, kind) for kind in kinds)]
        self.emit(f"{op} {', '.join(names)} : {', '.join(['index'] * len(first) + kinds)}")

    def open(self, kinds: list[str], text: str) -> list[tuple[str, str]]:
        """Starts an op with results, which are not in scope until it ends."""
        names = [self.name() for _ in kinds]
        self.emit(f"{', '.join(names)} = {text}")
        return list(zip(kinds, names, strict=True))

    def bind(self, inner: Scope, outer: Scope, kinds: list[str]) -> str:
        inits = [self.pick(outer, kind) for kind in kinds]
        pairs = zip(kinds, inits, strict=True)
        return ", ".join(f"{inner.add(kind, self.name())} = {init}" for kind, init in pairs)

    def branch(self, scope: Scope) -> None:
        kinds = self.choose_kinds(scope)
        which = self.define(f"arith.remui {self.pick(scope, 'index')}, %c3 : index")
        if self.random.random() < 0.75:
            condition = self.define(f"arith.cmpi eq, {which}, %c{self.count % 3} : index")
            head, sides = f"scf.if {condition} -> ({', '.join(kinds)})", ["{", "else {"]
        else:
            head = f"scf.index_switch {which} -> {', '.join(kinds)}"
            sides = ["case 0 {", "case 2 {", "default {"]
        results = self.open(kinds, head)
        for side in sides:
            self.emit(side)
            self.statements(inner := scope.nested(), self.random.randint(0, 3))
            self.leave("scf.yield", inner, kinds)
            self.emit("}")
        self.close(scope, results)

    def close(self, scope: Scope, results: Iterable[tuple[str, str]]) -> None:
        for kind, name in results:
            scope.add(kind, name)

    def for_loop(self, scope: Scope) -> None:
        kinds, inner = self.choose_kinds(scope), scope.nested()
        trips = self.define(f"arith.remui {self.pick(scope, 'index')}, %c4 : index")
        results = self.open(
            kinds,
            f"scf.for {inner.add('index', self.name())} = %c0 to {trips} step %c1"
            f" iter_args({self.bind(inner, scope, kinds)}) -> ({', '.join(kinds)}) {{",
        )
        self.statements(inner, self.random.randint(1, 4))
        self.leave("scf.yield", inner, kinds)
        self.emit("}")
        self.close(scope, results)

    def while_loop(self, scope: Scope) -> None:
        kinds, before, after = self.choose_kinds(scope), scope.nested(), scope.nested()
        passed = kinds if self.random.random() < 0.7 else self.choose_kinds(scope)
        start = self.define(f"arith.remui {self.pick(scope, 'index')}, %c8 : index")
        left = before.add("index", self.name())
        results = self.open(
            ["index", *passed],
            f"scf.while ({left} = {start}, {self.bind(before, scope, kinds)})"
            f" : (index, {', '.join(kinds)}) -> (index, {', '.join(passed)}) {{",
        )
        self.statements(before, self.random.randint(0, 2))
        more = self.define(f"arith.cmpi ne, {left}, %c0 : index")
        self.leave(f"scf.condition({more})", before, passed, [left])
        names = [after.add(kind, self.name()) for kind in ["index", *passed]]
        typed = zip(names, ["index", *passed], strict=True)
        self.emit(f"}} do {{ ^bb0({', '.join(f'{name}: {kind}' for name, kind in typed)}):")
        self.statements(after, self.random.randint(0, 3))
        self.leave("scf.yield", after, kinds, [self.define(f"arith.shrui {names[0]}, %c1 : index")])
        self.emit("}")
        self.close(scope, results)

    def forall(self, scope: Scope) -> None:
        """Each iteration inserts a row of a grid or a half of a row, into each output."""
        kind = self.row if scope.in_forall else self.random.choice([self.row, GRID])
        part, most = (self.row, 4) if kind == GRID else (HALF, 2)
        count = most - (self.random.random() < 0.3)
        inner, kinds = scope.nested(in_forall=True), [kind] * self.random.choice([1, 1, 2])
        outs = Scope()
        bound = self.bind(outs, scope, kinds)
        at = inner.add("index", self.name())
        head = f"scf.forall ({at}) in ({count}) shared_outs({bound}) -> ({', '.join(kinds)}) {{"
        results = self.open(kinds, head)
        if kind == GRID:
            window = f"[{at}, 0] [1, {'8' if part == STATIC_ROW else '%c8'}] [1, 1]"
        else:
            window = f"[{self.define(f'arith.muli {at}, %c4 : index')}] [4] [1]"
        for source in [self.pick(scope, kind), *outs.values[kind]]:
            text = f"tensor.extract_slice {source}{window} : {kind} to {part}"
            inner.add(part, self.define(text))
        self.statements(inner, self.random.randint(1, 3))
        self.emit("scf.forall.in_parallel {")
        for out in outs.values[kind]:
            source = self.pick(inner, part)
            self.emit(
                f"tensor.parallel_insert_slice {source} into {out}{window} : {part} into {kind}"
            )
        self.emit("} }")
        self.close(scope, results)

    def statements(self, scope: Scope, count: int) -> None:
        nesting = 2.0 / (1 + 2 * scope.depth) if scope.depth < 3 and self.count < 120 else 0
        weights: dict[Callable[[Scope], None], float] = {
            self.compute: 3,
            self.fill: 0.5,
            self.extract: 2,
            self.insert: 2,
            self.update: 3,
            self.assemble: 0.5,
            self.load: 1,
            self.store: 1,
            self.resize: 1.5 * (LIST in self.kinds and not scope.in_forall),
            self.branch: nesting,
            self.for_loop: nesting,
            self.while_loop: nesting / 2,
            self.forall: nesting / 2,
        }
        for statement in self.random.choices(list(weights), list(weights.values()), k=count):
            statement(scope)

    def inputs(self) -> list[np.ndarray]:
        rng = np.random.default_rng(self.seed)
        shapes = {HALF: (4,), GRID: (4, 8), LIST: (5,)}
        return [
            np.asarray(rng.integers(0, 1000), np.int64)
            if kind == "index"
            else rng.integers(-999, 999, shapes.get(kind, (8,)), np.int32)
            for kind, _ in self.arguments
        ]


def function(
    name: str,
    names: list[str],
    arguments: list[tuple[str, bool]],
    results: list[str],
    lines: list[str],
) -> str:
    signature = ", ".join(
        f"{value}: {kind}" + " {bufferization.writable = true}" * writable
        for value, (kind, writable) in zip(names, arguments, strict=True)
    )
    head = f"func.func {name}({signature}) -> ({', '.join(results)}) {{"
    return "\n".join([head, *lines, "}\n"])


def bundle(programs: list[Program]) -> str:
    """One entry that calls each program on arguments of its own, so that equal kernels are
    compiled once."""
    names, returned, lines = [], [], []
    for program in programs:
        own = [f"%a{program.seed}_{number}" for number in range(len(program.arguments))]
        results = [f"%r{program.seed}_{number}" for number in range(len(program.results))]
        lines.append(
            f"{', '.join(results)} = call @p{program.seed}({', '.join(own)})"
            f" : ({', '.join(kind for kind, _ in program.arguments)})"
            f" -> ({', '.join(program.results)})"
        )
        names += own
        returned += results
    kinds = [kind for program in programs for kind in program.results]
    lines.append(f"return {', '.join(returned)} : {', '.join(kinds)}")
    arguments = [argument for program in programs for argument in program.arguments]
    main = function("@main", names, arguments, kinds, lines)
    return PRELUDE + "".join(program.text for program in programs) + main


def run_on_simulator(raddle: Raddle, programs: list[Program]) -> None:
    """Raises unless the compiled programs agree with the reference."""
    raddle.compare(bundle(programs), *(value for each in programs for value in each.inputs()))


def verify(programs: list[Program]) -> None:
    """Raises unless the verifier accepts how each program is bufferized."""
    passes = ["input", "structurize", "check", "fuse", "verify-buffers"]
    done = subprocess.run(
        [BUILD / "bin" / "raddle-opt", "--split-input-file", *(f"--raddle-{p}" for p in passes)],
        input="// -----\n".join(PRELUDE + program.text for program in programs),
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr


def find_failures(check: Callable[[list[Program]], None], programs: list[Program]) -> int:
    """Prints each program that fails `check`, found by bisection, and returns how many."""
    try:
        check(programs)
    except (AssertionError, RaddleError) as error:
        middle = len(programs) // 2
        halves = [programs[:middle], programs[middle:]] if middle else []
        if found := sum(find_failures(check, half) for half in halves):
            return found
        print(f"FAIL {[program.seed for program in programs]}: {str(error).strip()[:300]}")
        return 1
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(description="Checks random programs in batches.")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=5000)
    parser.add_argument("--batch", type=int, default=20, help="programs in one compilation")
    parser.add_argument("--verifier", action="store_true", help="use it, and not the simulator")
    parser.add_argument("--show", type=int, metavar="SEED", help="only print this program")
    options = parser.parse_args()
    if options.show is not None:
        print(PRELUDE + Program(options.show).text)
        return 0

    seeds = range(options.first, options.first + options.count)
    failed = 0
    for start in range(0, len(seeds), options.batch):
        with tempfile.TemporaryDirectory() as scratch:
            simulate = partial(run_on_simulator, Raddle(Path(scratch)))
            batch = [Program(seed) for seed in seeds[start : start + options.batch]]
            failed += find_failures(verify if options.verifier else simulate, batch)
        sys.stdout.flush()
    print(f"{len(seeds) - failed} passed, {failed} failed")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
