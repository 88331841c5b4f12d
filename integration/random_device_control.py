"""Random programs whose loops, branches, indices and sizes depend on tensors.

Each must agree with the reference three ways: as compiled by default, on a driver that has no
conditional nodes, and with --host-control. For more seeds than the tests run:

    build/venv/bin/python integration/random_device_control.py 0 500
    build/venv/bin/python integration/random_device_control.py 17 --print
"""

from __future__ import annotations

import argparse
import os
import random
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from unittest import mock

import numpy as np
from harness import Raddle, RaddleError, Run, assert_close

#: A product of bytes that are adjacent along k uses wgmma, and so is heavy.
SIDE = 64
MATRIX, SUMS = (f"tensor<?x{SIDE}x{element}>" for element in ["i8", "i32"])
SQUARE = f"tensor<{SIDE}x{SIDE}xi8>"
TRANSPOSED = """indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (n, k)>,
    affine_map<(m, n, k) -> (m, n)>]"""
EACH = "affine_map<(i) -> (i)>"


@dataclass(frozen=True)
class State:
    """What every loop and branch passes on."""

    vectors: tuple[str, ...]
    scalars: tuple[str, ...]
    matrices: tuple[str, ...]

    @property
    def names(self) -> tuple[str, ...]:
        return self.vectors + self.scalars + self.matrices

    def renamed(self, names: list[str]) -> State:
        first, second = len(self.vectors), len(self.vectors) + len(self.scalars)
        return State(tuple(names[:first]), tuple(names[first:second]), tuple(names[second:]))


class Program:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.length = self.random.choice([70, 333, 1024, 5000, 20000])
        self.vector = f"tensor<{self.random.choice(['?', self.length])}xi32>"
        self.lines: list[str] = []
        self.count = 0
        self.may_fail = self.random.random() < 0.15

        is_heavy = self.random.random() < 0.4
        state = State(("%x", "%y"), ("%s", "%t"), ("%m",) if is_heavy else ())
        self.types = [self.vector] * 2 + ["i32"] * 2 + [MATRIX] * is_heavy
        marks = [" {bufferization.writable = true}" * (self.random.random() < 0.3), "", "", "", ""]
        head = ", ".join(map("{}: {}{}".format, state.names, self.types, marks))
        head += f", %w: {SQUARE}" * is_heavy
        self.size = self.define(f"tensor.dim %x, {self.index(0)} : {self.vector}")
        if self.random.random() < 0.7:
            state = replace(state, scalars=(self.total("%y", self.vector), "%t"))
        state = self.block(state, depth=0)
        kept = [n for n in range(len(self.types)) if self.random.random() < 0.7] or [0]
        types = ", ".join(self.types[n] for n in kept)
        self.lines.append(f"return {', '.join(state.names[n] for n in kept)} : {types}")
        self.text = "\n".join([f"func.func @main({head}) -> ({types}) {{", *self.lines, "}"])

        values = np.random.default_rng(seed)
        shapes = [(self.length,)] * 2 + [()] * 2
        self.arguments = [values.integers(-99, 99, shape, np.int32) for shape in shapes]
        if is_heavy:
            self.arguments += [values.integers(-99, 99, (n, SIDE), np.int8) for n in [70, SIDE]]

    def name(self) -> str:
        self.count += 1
        return f"%v{self.count}"

    def define(self, text: str) -> str:
        self.lines.append(f"{(name := self.name())} = {text}")
        return name

    def number(self, value: int) -> str:
        return self.define(f"arith.constant {value} : i32")

    def index(self, value: int) -> str:
        return self.define(f"arith.constant {value} : index")

    def below(self, state: State, end: int) -> str:
        """An index from 0 up to `end`, which some scalar decides."""
        scalar = self.random.choice(state.scalars)
        rest = self.define(f"arith.remui {scalar}, {self.number(end)} : i32")
        return self.define(f"arith.index_cast {rest} : i32 to index")

    def test(self, state: State, predicate: str = "ne", end: int = 3) -> str:
        return self.define(
            f"arith.cmpi {predicate}, {self.below(state, end)}, {self.index(0)} : index"
        )

    def total(self, tensor: str, kind: str, axes: str = "0") -> str:
        start = self.define(f"tensor.from_elements {self.number(1)} : tensor<i32>")
        combine = self.random.choice(["addi", "maxsi", "xori"])
        result = self.define(
            f"linalg.reduce {{ arith.{combine} }} ins({tensor} : {kind})"
            f" outs({start} : tensor<i32>) dimensions = [{axes}]"
        )
        return self.define(f"tensor.extract {result}[] : tensor<i32>")

    def mix(self, first: str, second: str, scalar: str, kind: str) -> str:
        return self.define(
            f'linalg.generic {{indexing_maps = [{EACH}, {EACH}], iterator_types = ["parallel"]}}'
            f" ins({first} : {kind}) outs({second} : {kind}) {{\n^bb0(%a: i32, %b: i32):\n"
            f"%c = arith.{self.random.choice(['muli', 'addi', 'xori'])} %a, {scalar} : i32\n"
            f"%d = arith.subi %c, %b : i32\nlinalg.yield %d : i32\n}} -> {kind}"
        )

    def backwards(self, source: str, other: str) -> str:
        """Reads other elements than it writes, so a loop needs two buffers and a barrier."""
        last = self.define(f"arith.subi {self.size}, {self.index(1)} : index")
        return self.define(
            f'linalg.generic {{indexing_maps = [{EACH}], iterator_types = ["parallel"]}}'
            f" outs({other} : {self.vector}) {{\n^bb0(%b: i32):\n%i = linalg.index 0 : index\n"
            f"%j = arith.subi {last}, %i : index\n"
            f"%a = tensor.extract {source}[%j] : {self.vector}\n"
            f"%c = arith.addi %a, %b : i32\nlinalg.yield %c : i32\n}} -> {self.vector}"
        )

    def step(self, state: State) -> State:
        pick, kind = self.random.choice, self.vector
        x, y, s = pick(state.vectors), pick(state.vectors), pick(state.scalars)

        def put(field: str, value: str) -> State:
            values = list(getattr(state, field))
            values[self.random.randrange(len(values))] = value
            return replace(state, **{field: tuple(values)})

        def window(size: str) -> tuple[str, str]:
            place = f"[{self.below(state, 30)}] [{size}] [1]"
            return self.define(f"tensor.extract_slice {x}{place} : {kind} to tensor<?xi32>"), place

        match self.random.randrange(16 if state.matrices else 11):
            case 0 | 1:
                return put("vectors", self.mix(x, y, s, kind))
            case 2:
                return put("vectors", self.backwards(x, y))
            case 3 | 4:
                return put("scalars", self.total(x, kind))
            case 5:
                at = self.below(state, self.length + self.may_fail * self.length // 2)
                element = self.define(f"tensor.extract {x}[{at}] : {kind}")
                if self.may_fail:
                    # A read that nothing uses is dropped, and its check with it.
                    differs = self.define(f"arith.cmpi ne, {element}, {self.number(12345)} : i32")
                    self.lines.append(f'cf.assert {differs}, "unlucky"')
                return put("scalars", element)
            case 6:
                at = self.below(state, self.length)
                return put("vectors", self.define(f"tensor.insert {s} into {x}[{at}] : {kind}"))
            case 7:
                part, _ = window(self.below(state, 40))
                return put("scalars", self.total(part, "tensor<?xi32>"))
            case 8:
                part, _ = window(size := self.below(state, 40))
                if self.random.random() < 0.5:
                    part = self.mix(part, part, s, "tensor<?xi32>")
                place = f"[{self.below(state, 30)}] [{size}] [1]"
                text = f"tensor.insert_slice {part} into {y}{place} : tensor<?xi32> into {kind}"
                return put("vectors", self.define(text))
            case 9:
                if self.may_fail:
                    self.lines.append(f'cf.assert {self.test(state, end=7)}, "unlucky"')
                return replace(state, vectors=state.vectors[::-1])
            case 10:
                scaled = self.define(f"arith.muli {s}, {self.number(31)} : i32")
                return put(
                    "scalars", self.define(f"arith.addi {scaled}, {pick(state.scalars)} : i32")
                )
            case 11:
                wide = self.define(f"arith.extsi {state.matrices[0]} : {MATRIX} to {SUMS}")
                return put("scalars", self.total(wide, SUMS, "0, 1"))
        rows = self.define(f"tensor.dim %m, {self.index(0)} : {MATRIX}")
        start = self.define(f"tensor.splat {self.number(1)}[{rows}] : {SUMS}")
        factors = f"ins({state.matrices[0]}, %w : {MATRIX}, {SQUARE}) outs({start} : {SUMS})"
        sums = self.define(f"linalg.matmul {TRANSPOSED} {factors} -> {SUMS}")
        return put("matrices", self.define(f"arith.trunci {sums} : {SUMS} to {MATRIX}"))

    def block(self, state: State, depth: int) -> State:
        nests = [self.branch, self.switch, self.count_up, self.test_first, self.test_last]
        for _ in range(self.random.randint(1, 3) if depth else self.random.randint(3, 6)):
            if self.random.random() < [0.45, 0.25, 0.15, 0][depth]:
                state = self.random.choice(nests)(state, lambda s: self.block(s, depth + 1))
            else:
                state = self.step(state)
        return state

    def pass_on(self, state: State, op: str = "scf.yield", *counter: str) -> None:
        types = self.types + ["index"] * len(counter)
        self.lines.append(f"{op} {', '.join(state.names + counter)} : {', '.join(types)}")

    def open(self, state: State, text: str, extra: int = 0) -> State:
        names = [self.name() for _ in range(len(self.types) + extra)]
        self.lines.append(f"{', '.join(names)} = {text} {{")
        return state.renamed(names[: len(self.types)])

    def fresh(self, state: State) -> State:
        return state.renamed([self.name() for _ in self.types])

    def branch(self, state: State, body: Callable[[State], State]) -> State:
        after = self.open(state, f"scf.if {self.test(state)} -> ({', '.join(self.types)})")
        self.pass_on(body(state))
        self.lines.append("} else {")
        self.pass_on(body(state) if self.random.random() < 0.6 else state)
        self.lines.append("}")
        return after

    def switch(self, state: State, body: Callable[[State], State]) -> State:
        head = f"scf.index_switch {self.below(state, 4)} -> {', '.join(self.types)} case 2"
        after = self.open(state, head)
        for close in ["} case 0 {", "} default {", "}"]:
            self.pass_on(body(state))
            self.lines.append(close)
        return after

    def count_up(self, state: State, body: Callable[[State], State]) -> State:
        end = self.below(state, 5) if self.random.random() < 0.6 else self.index(3)
        inner, trip = self.fresh(state), self.name()
        starts = ", ".join(map("{} = {}".format, inner.names, state.names))
        bounds = f"{self.index(0)} to {end} step {self.index(1)}"
        head = f"scf.for {trip} = {bounds} iter_args({starts}) -> ({', '.join(self.types)})"
        after = self.open(state, head)
        number = self.define(f"arith.index_cast {trip} : index to i32")
        mixed = self.define(f"arith.addi {inner.scalars[0]}, {number} : i32")
        self.pass_on(body(replace(inner, scalars=(mixed, inner.scalars[1]))))
        self.lines.append("}")
        return after

    def loop(self, state: State, *bodies: Callable[[State], State]) -> State:
        inner, trip = self.fresh(state), self.name()
        starts = map("{} = {}".format, (*inner.names, trip), (*state.names, self.index(0)))
        types = ", ".join([*self.types, "index"])
        after = self.open(state, f"scf.while ({', '.join(starts)}) : ({types}) -> ({types})", 1)
        inner = bodies[0](inner)
        has_time = self.define(f"arith.cmpi ult, {trip}, {self.index(3)} : index")
        goes_on = self.define(f"arith.andi {has_time}, {self.test(inner, end=5)} : i1")
        self.pass_on(inner, f"scf.condition({goes_on})", trip)
        inner, trip = self.fresh(state), self.name()
        arguments = ", ".join(map("{}: {}".format, inner.names, self.types))
        self.lines.append(f"}} do {{\n^bb0({arguments}, {trip}: index):")
        following = self.define(f"arith.addi {trip}, {self.index(1)} : index")
        self.pass_on(bodies[1](inner), "scf.yield", following)
        self.lines.append("}")
        return after

    def test_first(self, state: State, body: Callable[[State], State]) -> State:
        return self.loop(state, lambda same: same, body)

    def test_last(self, state: State, body: Callable[[State], State]) -> State:
        return self.loop(state, body, self.random.choice([body, lambda same: same]))


def check(raddle: Raddle, seed: int) -> Run | None:
    """Returns the run as compiled by default, unless the program fails a check."""
    program = Program(seed)
    source = raddle.save(program.text)

    def attempt(path: Path, device: str = "sim") -> Run | None:
        try:
            return raddle.run(path, *program.arguments, device=device)
        except RaddleError as error:
            assert "unlucky" in str(error) or "out of bounds" in str(error), error
            assert "raddle-sim" not in str(error), error
            return None

    wanted = attempt(source, "reference")
    on, off = raddle.scratch / "on.so", raddle.scratch / "off.so"
    raddle.succeed("compile", source, "-o", on)
    raddle.succeed("compile", source, "-o", off, "--host-control")
    runs = [attempt(on), attempt(off)]
    with mock.patch.dict(os.environ, RADDLE_SIM_DRIVER="12000"):
        runs.append(attempt(on))
    host = raddle.emit(source, "mapped").split("gpu.module")[0]
    assert host.count("memref.load") == host.count("raddle.wait"), "a wait has no cause"
    for run in runs:
        assert (run is None) == (wanted is None), "only some runs fail"
        if run and wanted:
            for got, want in zip(run.results, wanted.results, strict=True):
                assert_close(got, want)
    return runs[0]


def main() -> int:
    parser = argparse.ArgumentParser(description="Checks the seeds from FIRST up to END.")
    parser.add_argument("first", type=int)
    parser.add_argument("end", type=int, nargs="?")
    parser.add_argument("--print", action="store_true", help="only print the first program")
    options = parser.parse_args()
    if options.print:
        print(Program(options.first).text)
        return 0
    failed = 0
    for seed in range(options.first, options.end or options.first + 1):
        with tempfile.TemporaryDirectory() as scratch:
            try:
                run = check(Raddle(Path(scratch)), seed)
                waits = f"{run.stats['host_syncs']} waits" if run else "fails a check"
                print(f"ok   {seed}: {waits}", flush=True)
            except (AssertionError, RaddleError) as error:
                failed += 1
                print(f"FAIL {seed}: {str(error)[:500]}", flush=True)
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
