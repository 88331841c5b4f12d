#!/usr/bin/env python3
"""How compile time and memory grow with a program's weights, given as dense resources."""

from __future__ import annotations

import argparse
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

BUILD = Path(__file__).resolve().parent.parent / "build"
ROW, MATRIX = "tensor<64x1024xf32>", "tensor<1024x1024xf32>"
LAYER_MIB = 4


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


def measure(*command: str | Path) -> tuple[float, int]:
    """Returns the processor's seconds and the peak resident MiB."""
    _, status, usage = os.wait4(os.posix_spawn(command[0], command, os.environ), 0)
    if status:
        sys.exit("error: the compiler failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss >> 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mib", type=int, nargs="*", default=[4, 100, 400], help="of weights")
    parser.add_argument("--build", type=Path, default=BUILD, help="holds bin/")
    options = parser.parse_args()
    tools = options.build / "bin"
    print("weights MiB  form      seconds  peak MiB")
    for mib in options.mib:
        with tempfile.TemporaryDirectory() as folder:
            text, bytecode, artifact = (Path(folder, n) for n in ["text", "bytecode", "a.so"])
            write_program(text, mib // LAYER_MIB)
            subprocess.run(
                [tools / "raddle-opt", text, "--emit-bytecode", "-o", bytecode], check=True
            )
            for form in [text, bytecode]:
                seconds, peak = measure(tools / "raddle", "compile", form, "-o", artifact)
                print(f"{mib:11}  {form.name:8} {seconds:8.1f} {peak:9}", flush=True)


if __name__ == "__main__":
    main()
