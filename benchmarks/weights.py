"""How compile time and memory grow with a program's weights, given as dense resources."""

from __future__ import annotations

import random
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import compilers
from compilers import least
from section import Checked, Method, Row, Section, Setup, each, paired

ROW, MATRIX = "tensor<64x1024xf32>", "tensor<1024x1024xf32>"
LAYER_MIB = 4
SIZES = {f"weights_{mib}_mib": mib for mib in (4, 100, 400)}


def write_program(path: Path, layers: int) -> None:
    with path.open("w") as file:
        file.write(f"func.func @main(%x0: {ROW}) -> {ROW} {{\n")
        file.write(f"  %zeros = arith.constant dense<0.0> : {ROW}\n")
        for i in range(layers):
            file.write(f"  %w{i} = arith.constant dense_resource<w{i}> : {MATRIX}\n")
            file.write(f"  %x{i + 1} = linalg.matmul ins(%x{i}, %w{i} : {ROW}, {MATRIX})")
            file.write(f" outs(%zeros : {ROW}) -> {ROW}\n")
        file.write(f"  return %x{layers} : {ROW}\n}}\n{{-# dialect_resources: {{ builtin: {{\n")
        for i in range(layers):
            blob = random.Random(i).randbytes(LAYER_MIB << 20).hex()
            file.write(f'{"," * (i > 0)} w{i}: "0x04000000{blob}"\n')
        file.write("} } #-}\n")


def compare(setup: Setup, name: str) -> list[Row]:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        text, our_code, their_code = (Path(folder, file) for file in ["text", "ours", "theirs"])
        write_program(text, SIZES[name] // LAYER_MIB)
        # Neither reads the other's bytecode.
        writers = str(setup.build / "bin" / "raddle-opt"), compilers.find_iree_tool("iree-opt")
        for tool, path in zip(writers, [our_code, their_code], strict=True):
            subprocess.run([tool, text, "--emit-bytecode", "-o", path], check=True)
        out = Path(folder, "compiled")
        for form, sources in {"text": (text, text), "bytecode": (our_code, their_code)}.items():
            ours = least(partial(compilers.raddle, setup, sources[0], out)).require()
            theirs = least(partial(compilers.iree, setup, sources[1], out))
            job, figures = f"{name} {form}", paired(ours.figures, theirs.figures)
            rows.append(Row(job, "IREE", Method.CPU, Checked.NEITHER, figures, theirs.failure))
    return rows


SECTION = Section(
    "weights",
    "Compile time with weights in the program",
    "Processor seconds for a chain of f32 products, each with 4 MiB of weights"
    " as a dense resource.",
    lambda setup: each(compare, setup, [] if setup.alone else SIZES),
)
