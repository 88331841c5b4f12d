"""Sets Raddle's bufferization beside stock One-Shot Bufferize: bytes copied, and time taken.

Both compile the same random programs. Raddle's run on the simulator, which counts the bytes.
Stock's run on the CPU, with a counter at each copy outside a forall, and with the deallocation
pipeline, which gives the results buffers of their own as Raddle does.
"""

from __future__ import annotations

import re
import subprocess
import sys
import tempfile
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "integration"))

from fuzz.builder import listed
from fuzz.programs import Program, from_seed, seeds_of
from harness import Raddle

ONE_SHOT = "bufferize-function-boundaries allow-return-allocs-from-loops"
IDENTITY = "function-boundary-type-conversion=identity-layout-map"
STOCK_BUFFERIZE = [
    "--eliminate-empty-tensors",
    f"--one-shot-bufferize={ONE_SHOT} {IDENTITY}",
    "--cse",
    "--canonicalize",
    "--buffer-deallocation-pipeline",
    "--convert-bufferization-to-memref",
]
STOCK_LOWER = [
    "--convert-linalg-to-loops",
    "--scf-forall-to-for",
    "--expand-strided-metadata",
    "--lower-affine",
    "--arith-expand",
    "--convert-scf-to-cf",
    "--convert-to-llvm",
    "--reconcile-unrealized-casts",
]
COUNTER = """
memref.global "private" @copied : memref<index> = dense<0>
func.func private @printI64(i64)
func.func private @printNewline()
func.func private @count(%elements: index) {
  %counter = memref.get_global @copied : memref<index>
  %old = memref.load %counter[] : memref<index>
  %new = arith.addi %old, %elements : index
  memref.store %new, %counter[] : memref<index>
  return
}
func.func private @print(%value: i32) {
  %wide = arith.extsi %value : i32 to i64
  call @printI64(%wide) : (i64) -> ()
  call @printNewline() : () -> ()
  return
}
"""


def pipe(words: list[object], text: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        list(map(str, words)), input=text, capture_output=True, text=True, check=True
    )


def count_copies(buffers: str) -> str:
    """Adds a call of @count before each copy that is outside all foralls."""
    lines, forall_indent = [], None
    for number, line in enumerate(buffers.splitlines()):
        indent = len(line) - len(line.lstrip())
        if forall_indent is None and "scf.forall" in line:
            forall_indent = indent
        elif indent == forall_indent:
            forall_indent = None
        copy = re.match(r"\s*memref\.copy (\S+), \S+ : (memref<((?:[\d?]+x)*)i32.*) to ", line)
        if copy and forall_indent is None:
            lines.append(f"%n{number}_0 = arith.constant 1 : index")
            rank = copy[3].count("x")
            for axis in range(rank):
                at = f"{number}_{axis}"
                lines += [
                    f"%axis{at} = arith.constant {axis} : index",
                    f"%extent{at} = memref.dim {copy[1]}, %axis{at} : {copy[2]}",
                    f"%n{number}_{axis + 1} = arith.muli %n{at}, %extent{at} : index",
                ]
            lines.append(f"func.call @count(%n{number}_{rank}) : (index) -> ()")
        lines.append(line)
    return "\n".join(lines)


def driver(program: Program) -> str:
    """A @driver that calls the program, and prints the elements copied and then the results'."""
    globals_, lines, buffers = [], [], []
    for k, argument in enumerate(program.arguments):
        value, data = argument.value, argument.data
        buffers.append(value.type.replace("tensor", "memref"))
        if not value.is_tensor:
            lines.append(f"%a{k} = arith.constant {data} : {value.type}")
            continue
        exact = f"memref<{''.join(f'{n}x' for n in data.shape)}{value.element}>"
        globals_.append(f'memref.global "private" @a{k} : {exact} = dense<{data.tolist()}>')
        lines.append(f"%g{k} = memref.get_global @a{k} : {exact}")
        lines.append(f"%a{k} = memref.cast %g{k} : {exact} to {buffers[-1]}")
    results = [result.type.replace("tensor", "memref") for result in program.results]
    lines += [
        f"%r:{len(results)} = call @main({listed(f'%a{k}' for k in range(len(buffers)))})"
        f" : ({listed(buffers)}) -> ({listed(results)})",
        "%counter = memref.get_global @copied : memref<index>",
        "%elements = memref.load %counter[] : memref<index>",
        "%count = arith.index_cast %elements : index to i32",
        "call @print(%count) : (i32) -> ()",
    ]
    for k, result in enumerate(program.results):
        if not result.is_tensor:
            lines.append(f"call @print(%r#{k}) : (i32) -> ()")
            continue
        axes = listed(f"i{axis}" for axis in result.axes)
        lines += [
            f"linalg.generic {{indexing_maps = [affine_map<({axes}) -> ({axes})>],"
            f" iterator_types = {['parallel'] * len(result.axes)}}}".replace("'", '"'),
            f"outs(%r#{k} : {results[k]}) {{ ^bb0(%element: i32):",
            "func.call @print(%element) : (i32) -> ()",
            "linalg.yield %element : i32 }",
        ]
    return "\n".join([*globals_, "func.func @driver() {", *lines, "return }"])


def run_stock(llvm: Path, program: Program, wanted: list[np.ndarray]) -> int | None:
    """Returns the bytes that stock copies, or None if it gets a value wrong."""
    # Stock takes an argument to be writable unless told otherwise.
    head, body = program.text.split("\n", 1)
    head = re.sub(r"(: tensor<[^>]*>)(?! \{)", r"\1 {bufferization.writable = false}", head)
    opt = llvm / "bin" / "mlir-opt"
    module = pipe([opt, *STOCK_BUFFERIZE], f"{head}\n{body}").stdout
    whole = count_copies(module).rstrip().removesuffix("}") + COUNTER + driver(program)
    lowered = pipe([opt, *STOCK_LOWER], whole + "}").stdout
    support = llvm / "lib" / "libmlir_c_runner_utils.so"
    runner = [llvm / "bin" / "mlir-runner", "--entry-point-result=void", "-e=driver"]
    printed = pipe([*runner, f"--shared-libs={support}"], lowered).stdout
    elements, *values = map(int, printed.split())
    is_right = values == [value for result in wanted for value in result.flat]
    return 4 * elements if is_right else None


def count_bytes(llvm: Path, count: int) -> list[tuple[float, int]]:
    """What Raddle and stock copy in each of `count` programs, if stock gets it right."""
    pairs = []
    programs = map(from_seed, seeds_of("updates", 2 * count))
    for program in islice((each for each in programs if not each.may_fail), count):
        with tempfile.TemporaryDirectory() as scratch:
            run = Raddle(Path(scratch)).compare(program.text, *program.inputs)
        # Stock refuses some programs, and its lowering crashes on others.
        with suppress(subprocess.CalledProcessError):
            if (stock := run_stock(llvm, program, run.results)) is not None:
                pairs.append((run.stats["copy_bytes"], stock))
    return pairs


def slice_updates(count: int) -> str:
    whole, part = "tensor<1024xf32>", "tensor<16xf32>"
    lines = [
        f"func.func @main(%t0: {whole} {{bufferization.writable = true}}, %x: {whole},"
        f" %at: index) -> {whole} {{"
    ]
    for k in range(count):
        lines += [
            f"%s{k} = tensor.extract_slice %x[%at] [16] [{k % 32 + 1}] : {whole} to {part}",
            f"%t{k + 1} = tensor.insert_slice %s{k} into %t{k}[{16 * (k % 64)}] [16] [1]"
            f" : {part} into {whole}",
        ]
    return "\n".join([*lines, f"return %t{count} : {whole}", "}"])


def time_pass(tool: Path, option: str, name: str, text: str) -> float:
    """Seconds in the pass, deciding and rewriting together, by MLIR's own timer."""
    report = pipe([tool, option, "--mlir-timing", "--mlir-disable-threading"], text).stderr
    (seconds,) = re.findall(rf"([\d.]+) \( *[\d.]+%\) +{name}", report)
    return float(seconds)
