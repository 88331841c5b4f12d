"""Random control flow, to compare with the reference interpreter's run of the same text.

    build/venv/bin/python integration/random_control_flow.py graphs --count 10000
    build/venv/bin/python integration/random_control_flow.py nests --count 100 --device sim

On `reference` it runs each program after Structurize, and on another device the compiled one.
Many programs share one module, so that a batch costs three processes.
"""

from __future__ import annotations

import argparse
import operator
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from random import Random

import numpy as np
from harness import Raddle, RaddleError

GRID = "tensor<4x4xi64>"
INPUTS = 4


class Writer:
    """The body of a function from (%seed: i64, %grid) to a number and a grid."""

    def __init__(self, rng: Random) -> None:
        self.rng = rng
        self.lines: list[str] = []
        self.names = 0
        # The compiler cannot know that seeds are small.
        self.zero = self.op(f"arith.shrui %seed, {self.constant(40)} : i64")

    def name(self) -> str:
        self.names += 1
        return f"%v{self.names}"

    def op(self, text: str) -> str:
        name = self.name()
        self.lines.append(f"  {name} = {text}")
        return name

    def constant(self, value: int, type: str = "i64") -> str:
        return self.op(f"arith.constant {value} : {type}")

    def cast(self, value: str, source: str, target: str) -> str:
        if source == target:
            return value
        kind = "index_cast" if "index" in (source, target) else "trunci"
        kind = "extsi" if kind == "trunci" and target == "i64" else kind
        return self.op(f"arith.{kind} {value} : {source} to {target}")

    def maybe_hidden(self, value: int, type: str) -> str:
        if self.rng.random() < 0.4:
            return self.constant(value, type)
        return self.cast(
            self.op(f"arith.addi {self.constant(value)}, {self.zero} : i64"), "i64", type
        )

    def mix(self, a: str, b: str) -> str:
        scaled = self.op(f"arith.muli {a}, {self.constant(self.rng.getrandbits(40) | 1)} : i64")
        return self.op(f"arith.addi {scaled}, {b} : i64")

    def below(self, value: str, bound: int) -> str:
        return self.op(f"arith.remui {value}, {self.constant(bound)} : i64")

    def coin(self, value: str) -> str:
        return self.op(f"arith.cmpi ult, {self.below(value, 7)}, {self.constant(4)} : i64")

    def cell(self) -> str:
        return ", ".join(self.constant(self.rng.randrange(4), "index") for _ in range(2))


def find_dominators(successors: list[list[int]]) -> dict[int, set[int]]:
    """For each block that can be reached, those that every path to it passes."""
    dominators, worklist = {0: {0}}, [0]
    while worklist:
        block = worklist.pop()
        for target in successors[block]:
            through = dominators[block] | {target}
            common = dominators.get(target, through) & through
            if dominators.get(target) != common:
                dominators[target] = common
                worklist.append(target)
    return dominators


def write_graph(out: Writer) -> None:
    """Any graph: a block's first edge leads on, and the others anywhere while there is fuel."""
    rng = out.rng
    count = rng.choice([3, 5, 8, 12, 20, 40])
    reach, backwards = rng.choice([1, 2, count]), rng.choice([0, 0.15, 0.5])
    successors: list[list[int]] = []
    for block in range(count):
        if block == count - 1 or (block and rng.random() < 0.5 / count):
            successors.append([])
            continue
        edges = [min(block + rng.randint(1, reach), count - 1)]
        for _ in range(rng.choice([0, 1, 1, 1, 1, 3])):
            edges.append(rng.randint(1 if rng.random() < backwards else block + 1, count - 1))
        successors.append(edges)
    dominators = find_dominators(successors)
    types = [rng.choices(["i64", GRID], k=rng.randrange(4)) for _ in range(count)]

    # Blocks are written after their dominators, whose values they may use.
    defined: dict[int, dict[str, list[str]]] = {}
    for block in sorted(range(count), key=lambda b: len(dominators.get(b, range(count + 1)))):
        own = defined[block] = {"i64": [], GRID: []}
        if block == 0:
            own["i64"], own[GRID], fuel, trace = ["%seed"], ["%grid"], out.constant(30), "%seed"
        else:
            fuel, trace, arguments = out.name(), out.name(), ""
            for type in types[block]:
                own[type].append(out.name())
                arguments += f", {own[type][-1]}: {type}"
            out.lines.append(f"^b{block}({fuel}: i64, {trace}: i64{arguments}):")
        visible = [defined[above] for above in sorted(dominators.get(block, {0, block}))]

        def pick(type: str, own=own, visible=visible) -> str:
            if own[type] and rng.random() < 0.6:
                return own[type][-1]
            return rng.choice([value for values in visible for value in values[type]])

        for _ in range(rng.randrange(3)):
            grid, kind = pick(GRID), rng.randrange(3)
            if kind == 0:
                own["i64"].append(out.op(f"tensor.extract {grid}[{out.cell()}] : {GRID}"))
            elif kind == 1:
                own[GRID].append(
                    out.op(f"tensor.insert {trace} into {grid}[{out.cell()}] : {GRID}")
                )
            else:
                inputs = f"ins({pick(GRID)}, {grid} : {GRID}, {GRID})"
                own[GRID].append(out.op(f"linalg.add {inputs} outs({grid} : {GRID}) -> {GRID}"))
        trace = out.mix(trace, pick("i64"))
        own["i64"].append(trace)
        fuel = out.op(f"arith.subi {fuel}, {out.constant(1)} : i64")

        def edge(target: int, fuel=fuel, trace=trace, pick=pick) -> str:
            operands = ", ".join([fuel, trace, *map(pick, types[target])])
            return f"^b{target}({operands} : {', '.join(['i64', 'i64', *types[target]])})"

        if rng.random() < 0.08:
            never = out.op(f"arith.cmpi ugt, {out.zero}, {trace} : i64")
            out.lines += [f"  cf.cond_br {never}, ^trap, ^safe{block}", f"^safe{block}:"]
        if not successors[block]:
            out.lines.append(f"  return {trace}, {pick(GRID)} : i64, {GRID}")
            continue
        first, *others = map(edge, successors[block])
        fueled = out.op(f"arith.cmpi sgt, {fuel}, {out.constant(0)} : i64")
        if not others:
            out.lines.append(f"  cf.br {first}")
        elif len(others) == 1:
            taken = out.op(f"arith.andi {out.coin(trace)}, {fueled} : i1")
            out.lines.append(f"  cf.cond_br {taken}, {others[0]}, {first}")
        else:
            key = out.op(f"arith.select {fueled}, {out.below(trace, 5)}, {out.constant(-1)} : i64")
            cases = "".join(f", {value}: {target}" for value, target in enumerate(others))
            out.lines.append(f"  cf.switch {key} : i64, [default: {first}{cases}]")
    out.lines += ["^trap:", "  ub.unreachable"]


def write_counted_loop(out: Writer) -> None:
    """A counter of any width, direction and test, often near the end of its range."""
    rng = out.rng
    type = rng.choice(["i8", "i32", "i64", "index"])
    half = 2 ** (int(type[1:]) - 1 if type != "index" else 63)
    tests = {"lt": operator.lt, "le": operator.le, "gt": operator.gt, "ge": operator.ge}

    def wrap(value: int) -> int:
        return (value + half) % (2 * half) - half

    def passes(value: int) -> bool:
        if predicate == "ne":
            return value != bound
        sides = (value, bound) if predicate[0] == "s" else (value % (2 * half), bound % (2 * half))
        return tests[predicate[1:]](*sides)

    while True:
        near = rng.choice([0, 0, half if type != "index" else 0])
        start = wrap(rng.choice([0, 1, near + rng.randint(-9, 9)]))
        bound = wrap(rng.choice([near, start]) + rng.randint(-20, 20))
        step, tests_next = rng.choice([1, 1, 2, 3, 100, -1, -1, -4, -7]), rng.random() < 0.5
        towards = list(tests)[:2] if (step > 0) == (rng.random() < 0.9) else list(tests)[2:]
        predicate = rng.choice(["ne", *(sign + test for sign in "su" for test in towards)])
        if not all(passes(wrap(start + (trip + tests_next) * step)) for trip in range(300)):
            break

    limit = out.maybe_hidden(bound, type)
    stride = out.constant(step, type) if rng.random() < 0.8 else out.maybe_hidden(step, type)
    first = out.maybe_hidden(start, type)
    out.lines += [f"  cf.br ^head({first}, %seed : {type}, i64)", f"^head(%i: {type}, %sum: i64):"]

    def work(total: str) -> str:
        index = out.cast("%i", type, "index")
        return out.mix(total, out.cast(index, "index", "i64"))

    place = rng.choice(["before", "before", "after", "after", "both"])
    total = work("%sum") if place != "after" else "%sum"
    early = out.op(f"arith.addi %i, {stride} : {type}")
    more = out.op(f"arith.cmpi {predicate}, {early if tests_next else '%i'}, {limit} : {type}")
    out.lines += [f"  cf.cond_br {more}, ^body, ^exit", "^body:"]
    carried = work(total) if place != "before" else total
    late = rng.choice([early, out.op(f"arith.addi %i, {stride} : {type}")])
    out.lines += [f"  cf.br ^head({late}, {carried} : {type}, i64)", "^exit:"]
    last = out.cast(rng.choice(["%i", early]), type, "i64")
    out.lines.append(f"  return {out.mix(rng.choice(['%sum', total]), last)}, %grid : i64, {GRID}")


def write_nest(out: Writer) -> None:
    """Loops over elements whose iterations may or may not depend on each other."""
    rng = out.rng
    reduces, counts, flat = (rng.random() < 0.3 for _ in range(3))
    shape = "tensor<16xi64>" if flat else GRID
    source = (
        out.op(f"tensor.collapse_shape %grid [[0, 1]] : {GRID} into {shape}") if flat else "%grid"
    )
    type = "i64" if reduces else shape
    one, three = out.constant(1, "index"), out.constant(3, "index")
    width = out.maybe_hidden(rng.choice([2, 3, 4]), "index")

    def place(counters: list[str]) -> str:
        def axis() -> str:
            counter = rng.choice(counters)
            shifted = [
                f"arith.addi {counter}, {one} : index",
                f"arith.subi {three}, {counter} : index",
            ]
            return rng.choice([counter, counter, counter, one, out.op(rng.choice(shifted))])

        row, column = (counters[0], counters[-1]) if rng.random() < 0.5 else (axis(), axis())
        if not flat:
            return f"{row}, {column}"
        return out.op(
            f"arith.addi {out.op(f'arith.muli {row}, {width} : index')}, {column} : index"
        )

    def scattered(term: str) -> str:
        index = out.cast(out.below(term, 4), "i64", "index")
        return index if flat else f"{one}, {index}"

    def update(carried: str, counters: list[str]) -> str:
        term = out.op(f"tensor.extract {source}[{place(counters)}] : {shape}")
        if reduces and rng.random() < 0.3:
            test = rng.choice(["sgt", "sle", "ult", "uge"])
            wins = out.op(f"arith.cmpi {test}, {', '.join(rng.sample([term, carried], 2))} : i64")
            return out.op(f"arith.select {wins}, {', '.join(rng.sample([term, carried], 2))} : i64")
        result, coin = out.name(), out.coin(term)
        # The branch is around the update, or after it and may drop it.
        guarded, late = rng.random() < 0.3, rng.random() < 0.3
        branch = f"  {result} = scf.if {coin} -> {type} {{"
        if guarded and not late:
            out.lines.append(branch)
        if reduces:
            kind = rng.choice(["addi", "subi", "muli", "xori", "ori", "andi", "maxsi", "minui"])
            new = out.op(f"arith.{kind} {', '.join(rng.sample([term, carried], 2))} : i64")
        elif counts:
            target = place(counters) if rng.random() < 0.5 else scattered(term)
            old = out.op(f"tensor.extract {carried}[{target}] : {shape}")
            value = out.op(f"arith.{rng.choice(['addi', 'addi', 'maxsi'])} {old}, {term} : i64")
            new = out.op(f"tensor.insert {value} into {carried}[{target}] : {shape}")
        else:
            target = place(counters)
            read = target if rng.random() < 0.7 else place(counters)
            value = out.mix(out.op(f"tensor.extract {carried}[{read}] : {shape}"), term)
            new = out.op(f"tensor.insert {value} into {carried}[{target}] : {shape}")
        if guarded and late:
            out.lines.append(branch)
        if guarded:
            out.lines.append(
                f"  scf.yield {new} : {type} }} else {{ scf.yield {carried} : {type} }}"
            )
        return result if guarded else new

    def loop(init: str, counters: list[str], depth: int) -> str:
        if depth == 0:
            return update(init, counters)
        result, counter, carried = out.name(), out.name(), out.name()
        lower = out.constant(rng.choice([0, 0, 1]), "index")
        upper = out.maybe_hidden(rng.choice([0, 2, 3, 3, 3]), "index")
        step = out.constant(rng.choice([1, 1, 1, 2]), "index")
        out.lines.append(
            f"  {result} = scf.for {counter} = {lower} to {upper} step {step}"
            f" iter_args({carried} = {init}) -> {type} {{"
        )
        last = loop(carried, [*counters, counter], depth - 1)
        if rng.random() < 0.15:
            last = update(last, [*counters, counter])
        out.lines.append(f"  scf.yield {last} : {type} }}")
        return result

    result = loop("%seed" if reduces else source, [], rng.randint(1, 3))
    if flat and not reduces:
        result = out.op(
            f"tensor.expand_shape {result} [[0, 1]] output_shape [4, 4] : {shape} into {GRID}"
        )
    out.lines.append(
        f"  return {result + ', %grid' if reduces else '%seed, ' + result} : i64, {GRID}"
    )


KINDS: dict[str, Callable[[Writer], None]] = {
    "graphs": write_graph,
    "counters": write_counted_loop,
    "nests": write_nest,
}


def write_module(kind: str, seeds: range) -> str:
    """Calls the program of each seed on every input. Results have one row for each program."""
    numbers, grids = f"tensor<{len(seeds)}x{INPUTS}xi64>", f"tensor<{len(seeds)}x{INPUTS}x4x4xi64>"
    functions, calls = [], []
    for row, seed in enumerate(seeds):
        out = Writer(Random(f"{kind} {seed}"))
        KINDS[kind](out)
        head = f"func.func private @seed{seed}(%seed: i64, %grid: {GRID}) -> (i64, {GRID}) {{"
        functions += [head, *out.lines, "}"]
        calls.append(f"""
    %r{row}:2 = func.call @seed{seed}(%seed, %grid) : (i64, {GRID}) -> (i64, {GRID})
    %row{row} = arith.constant {row} : index
    %n{row + 1} = tensor.insert %r{row}#0 into %n{row}[%row{row}, %k] : {numbers}
    %g{row + 1} = tensor.insert_slice %r{row}#1 into %g{row}[{row}, %k, 0, 0] [1, 1, 4, 4]
        [1, 1, 1, 1] : {GRID} into {grids}""")
    return (
        "\n".join(functions)
        + f"""
func.func @main(%seeds: tensor<{INPUTS}xi64>, %grid: {GRID}) -> ({numbers}, {grids}) {{
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %inputs = arith.constant {INPUTS} : index
  %numbers = tensor.empty() : {numbers}
  %grids = tensor.empty() : {grids}
  %all:2 = scf.for %k = %c0 to %inputs step %c1 iter_args(%n0 = %numbers, %g0 = %grids)
      -> ({numbers}, {grids}) {{
    %seed = tensor.extract %seeds[%k] : tensor<{INPUTS}xi64>{"".join(calls)}
    scf.yield %n{len(seeds)}, %g{len(seeds)} : {numbers}, {grids}
  }}
  return %all#0, %all#1 : {numbers}, {grids}
}}
"""
    )


def find_disagreements(raddle: Raddle, kind: str, seeds: range, device: str) -> list[int]:
    """Returns the seeds of the programs whose results differ from the reference's."""
    program = write_module(kind, seeds)
    rng = np.random.default_rng(0)
    inputs = rng.integers(0, 2**30, INPUTS), rng.integers(-(2**30), 2**30, (4, 4))
    wanted = raddle.reference(program, *inputs).results
    if device == "reference":
        program = raddle.emit(program, "structured")
        assert not any(
            op in program for op in ("cf.br", "cf.cond_br", "cf.switch", "unreachable\n")
        )
    got = raddle.run(program, *inputs, device=device).results
    return [
        seed
        for row, seed in enumerate(seeds)
        if not all(np.array_equal(a[row], b[row]) for a, b in zip(got, wanted, strict=True))
    ]


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--batch", type=int, default=50, help="programs to a module")
    parser.add_argument("--device", default="reference")
    parser.add_argument("--print", action="store_true", help="print one module, and run nothing")
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.count)
    if options.print:
        print(write_module(options.kind, seeds))
        return 0
    wrong: list[int] = []
    for start in range(0, len(seeds), options.batch):
        batch = seeds[start : start + options.batch]
        with tempfile.TemporaryDirectory() as scratch:
            try:
                wrong += find_disagreements(
                    Raddle(Path(scratch)), options.kind, batch, options.device
                )
            except (AssertionError, RaddleError) as error:
                print(f"seeds {batch[0]} to {batch[-1]}: {str(error)[:400]}")
                wrong += batch
    print(f"{len(seeds) - len(wrong)} of {len(seeds)} agree", *wrong[:50])
    return int(bool(wrong))


if __name__ == "__main__":
    sys.exit(main())
