"""Programs on either side of each limit of docs/input.md, in 2 GiB of address space."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest
from harness import BUILD


def capped(raddle, *words, kib=2 << 20):
    """Threads that ask for no particular stack get a small one."""
    return subprocess.run(
        ["bash", "-c", f'ulimit -v {kib} -s 256 && exec "$@"', "bash", *map(str, words)],
        cwd=raddle.scratch,
        env={**os.environ, "PYTHONPATH": str(BUILD / "python"), "OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=600,
    )


def command(raddle, *words, **cap):
    return capped(raddle, BUILD / "bin" / "raddle", *words, **cap)


def lines(*parts):
    return "\n".join(part if isinstance(part, str) else "\n".join(part) for part in parts)


def main(*body, attributes=""):
    return lines(f"func.func @main(%go: i1, %n: index) attributes {{{attributes}}} {{", *body, "}")


def nest(depth, inside=""):
    return lines(["scf.if %go {"] * depth, inside, ["}"] * depth)


def calls(count, times=1, depth=0):
    """Each function calls the next `times` times, inside `depth` regions."""

    def body(k):
        return nest(depth, f"func.call @f{k}(%go) : (i1) -> () " * times).replace("\n", " ")

    return lines(
        f"func.func @main(%go: i1) {{ {body(0)} return }}",
        (f"func.func private @f{k}(%go: i1) {{ {body(k + 1)} return }}" for k in range(count - 1)),
        f'func.func private @f{count - 1}(%go: i1) {{ cf.assert %go, "reached" return }}',
    )


def loops_of_branches(depth):
    return lines(
        ["cf.br ^in0"],
        (f"^in{k}: cf.cond_br %go, ^in{k + 1}, ^in{max(k - 1, 0)}" for k in range(depth)),
        f"^in{depth}: cf.br ^out",
        "^out:",
    )


def aliases(sigil, first, step, count):
    """Defines `count` aliases, each from the one before. The last is called `last`."""
    names = [f"{sigil}a{k}" for k in range(count)] + [f"{sigil}last"]
    values = [first, *(step.replace("$", name) for name in names[:-1])]
    return lines(map("{} = {}".format, names, values))


def affine(expression):
    return main(f"%r = affine.apply affine_map<(d) -> ({expression})>(%n)", "return")


def empty(shape):
    return main(f"%t = tensor.empty() : tensor<{shape}>", "return")


DEEP = "nested more than 10000 deep"
PAST = {
    "regions": (lambda: main(nest(100_000), "return"), 10_001, DEEP),
    "generic regions": (lambda: '"scf.execute_region"() ({\n' * 100_000, 10_001, DEEP),
    "regions by inlining": (lambda: calls(20, depth=1000), 10, DEEP),
    "regions by structurizing": (
        lambda: main(
            (f"%p{k} = arith.constant true scf.if %p{k} {{" for k in range(9_990)),
            lines("scf.execute_region {", loops_of_branches(20), "scf.yield }"),
            ["}"] * 9_990,
            "return",
        ),
        r"\d+",
        DEEP,
    ),
    "loops of branches": (
        lambda: main(loops_of_branches(20_000), "return"),
        r"\d+",
        "loops made of branches are nested too deeply",
    ),
    "a chain of calls": (lambda: calls(30_000), 10_001, DEEP),
    "calls that double": (lambda: calls(60, times=2), 1, "more than 2000000 ops"),
    "an attribute": (lambda: main("return", attributes="a = " + "[" * 100_000), 1, DEEP),
    "aliases of attributes": (
        lambda: lines(aliases("#", "1", "[$]", 100_000), main("return", attributes="a = #last")),
        100_002,
        DEEP,
    ),
    "aliases of types": (
        lambda: lines(
            aliases("!", "i1", "tuple<$>", 100_000), "func.func @main(%x: !last) { return }"
        ),
        100_002,
        DEEP,
    ),
    "a type that doubles": (
        lambda: lines(
            aliases("!", "i1", "tuple<$, $>", 60), "func.func @main(%x: !last) { return }"
        ),
        62,
        "more than 1000000 parts",
    ),
    "a stack of locations": (
        lambda: lines(
            aliases("#", 'loc("program.mlir":7:1)', 'loc("f"($))', 100_000),
            main("return loc(#last)"),
        ),
        7,
        DEEP,
    ),
    "a location that doubles": (
        lambda: lines(
            aliases("#", 'loc("program.mlir":7:1)', "loc(callsite($ at $))", 60),
            main("return loc(#last)"),
        ),
        7,
        "more than 1000000 parts",
    ),
    "a sum": (lambda: affine("d" + " + d floordiv 2" * 100_000), 2, "more than 1000 operators"),
    "negations": (lambda: affine("- " * 100_000 + "d"), 2, "more than 1000 operators"),
    "rank": (lambda: empty("1x" * 65 + "f32"), 2, "may have 64 axes"),
    "the entry's rank": (
        lambda: f"func.func @main(%x: tensor<{'1x' * 17}f32>) {{ return }}",
        1,
        "may have 16 axes",
    ),
    "bytes": (lambda: empty(f"{2**46 + 1}xf32"), 2, r"may have 2\^48 bytes"),
    "bytes that wrap": (lambda: empty(f"{2**32}x{2**32}xi8"), 2, r"may have 2\^48 bytes"),
    "a splat": (
        lambda: main(f"%t = arith.constant dense<1.0> : tensor<{2**62}x8xf32>", "return"),
        2,
        r"may have 2\^48 bytes",
    ),
    "a sparse constant": (
        lambda: main(f"%t = arith.constant sparse<[[0]], [1.0]> : tensor<{2**40}xf32>", "return"),
        2,
        "may have 16777216 elements",
    ),
}


@pytest.mark.parametrize("name", PAST)
def test_past_a_limit(raddle, name):
    write, line, message = PAST[name]
    done = command(raddle, "compile", raddle.save(write()).name, "-o", "a.so")
    assert done.returncode == 1, done.stderr[:1000]
    assert re.match(rf"program.mlir:{line}:\d+: error: .*{message}", done.stderr, re.S)


@pytest.mark.parametrize("name", ["regions by inlining", "calls that double"])
def test_the_reference_has_the_same_limits(raddle, name):
    write, _, message = PAST[name]
    done = command(raddle, "run", raddle.save(write()), "--device", "reference", "--input", 1)
    assert done.returncode == 1 and message in done.stderr


@pytest.mark.parametrize(
    "program",
    [
        calls(9_999),
        calls(9, depth=998),
        lines(aliases("#", "1", "[$]", 9_999), main("return", attributes="a = #last")),
        lines(aliases("#", "loc(unknown)", 'loc("f"($))', 9_999), main("return loc(#last)")),
        affine("d" + " + d floordiv 2" * 499),
        empty("1x" * 64 + "f32"),
        empty(f"{2**46}xf32"),
    ],
    ids=["calls", "regions", "attribute", "location", "sum", "rank", "bytes"],
)
def test_just_within_a_limit(raddle, program):
    done = command(raddle, "compile", raddle.save(program), "-o", "a.so")
    assert (done.returncode, done.stderr) == (0, "")


def test_the_reference_reaches_the_end_of_the_longest_chain_of_calls(raddle):
    error = raddle.error(calls(9_999), False, device="reference")
    assert re.search(r"program.mlir:10000:\d+: error: reached", error)


@pytest.mark.parametrize("device", ["sim", "reference"])
def test_a_long_chain_in_a_kernel(raddle, device):
    """LLVM recurses along it, on a worker thread."""
    count = 3000
    program = lines(
        "func.func @main(%n: index) -> tensor<4xindex> {",
        "%r = tensor.generate { ^bb0(%k: index): %v0 = arith.addi %k, %n : index",
        (f"%v{i + 1} = arith.muli %v{i}, %k : index" for i in range(count)),
        f"tensor.yield %v{count} : index }} : tensor<4xindex> return %r : tensor<4xindex> }}",
    )
    words = ["--device", device, "--input", 5, "--output", "r.npy"]
    assert command(raddle, "run", raddle.save(program), *words).returncode == 0
    got = np.load(raddle.scratch / "r.npy").view(np.uint64)
    assert got.tolist() == [(k + 5) * k**count % 2**64 for k in range(4)]


def test_out_of_memory(raddle):
    """Each constant is within its limit, and takes 128 MiB."""
    constants = (
        f"%t{k} = arith.constant sparse<[[{k}]], [1.0]> : tensor<{2**24}xf64>" for k in range(8)
    )
    done = command(raddle, "check", raddle.save(main(constants, "return")), kib=1600 << 10)
    assert (done.returncode, done.stderr) == (1, "raddle: error: out of memory\n")


def test_a_splat_takes_no_memory(raddle):
    kind = f"tensor<{2**20}x{2**20}xf32>"
    program = f"""func.func @main(%i: index) -> f32 {{
      %ones = arith.constant dense<1.5> : {kind}
      %sum = arith.addf %ones, %ones : {kind}
      %v = tensor.extract %sum[%i, %i] : {kind}
      return %v : f32
    }}"""
    assert command(raddle, "compile", raddle.save(program), "-o", "a.so").returncode == 0
    assert raddle.run(raddle.scratch / "a.so", 77).result == 3


RESULT = """func.func @main(%x: tensor<?xf32>, %m: index, %n: index) -> tensor<?x?xf32> {
  %one = arith.constant 1.0 : f32
  %r = tensor.splat %one[%m, %n] : tensor<?x?xf32>
  return %r : tensor<?x?xf32>
}"""
SPLIT = """func.func @main(%x: tensor<?xf32>, %m: index, %n: index) -> index {
  %c0 = arith.constant 0 : index
  %r = tensor.expand_shape %x [[0, 1]] output_shape [%m, %n] : tensor<?xf32> into tensor<?x?xf32>
  %rows = tensor.dim %r, %c0 : tensor<?x?xf32>
  return %rows : index
}"""
MERGE = """func.func @main(%x: tensor<?xf32>, %m: index, %n: index) -> index {
  %c0 = arith.constant 0 : index %e = tensor.empty(%m, %n) : tensor<?x?xf32>
  %r = tensor.collapse_shape %e [[0, 1]] : tensor<?x?xf32> into tensor<?xf32>
  %count = tensor.dim %r, %c0 : tensor<?xf32>
  return %count : index
}"""


@pytest.mark.parametrize("device", ["sim", "reference"])
@pytest.mark.parametrize(
    ("program", "total"), [(RESULT, 4), (SPLIT, 1), (MERGE, 4)], ids=["result", "split", "merge"]
)
def test_extents_whose_product_wraps(raddle, program, total, device):
    x = np.ones(4, np.float32)
    assert raddle.run(program, x, 1, 4, device=device).result.sum() == total
    error = raddle.error(program, x, 2**62 + 1, 4, device=device)
    assert re.search(r"program.mlir:[23]:\d+: error: .*shape", error)


def test_no_room_for_the_stack(raddle):
    done = command(raddle, "check", raddle.save(main("return")), kib=1 << 20)
    assert done.returncode == 1
    assert "cannot start a thread with 1024 MiB of stack" in done.stderr


def test_python_on_a_small_stack(raddle):
    (raddle.scratch / "past.mlir").write_text(PAST["regions"][0]())
    (raddle.scratch / "within.mlir").write_text(calls(9_999))
    script = """
import threading, raddle
def work():
    try:
        raddle.compile("past.mlir")
    except raddle.CompileError as error:
        print(str(error).splitlines()[0])
    print(len(raddle.compile("within.mlir").arguments))
threading.stack_size(128 << 10)
threading.Thread(target=work).start()
"""
    done = capped(raddle, sys.executable, "-c", script)
    assert done.stdout.splitlines() == [
        f"past.mlir:10001:12: error: regions and brackets are {DEEP}",
        "1",
    ], done.stderr
