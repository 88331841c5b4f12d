#!/usr/bin/env python3
"""Compiles the products and convolutions at full size, and reports on the code. Runs nothing.

Fails if ptxas spills, serializes `wgmma` or ignores `setmaxnreg`. With --triton, each main loop is
set beside that of Triton's kernel with the same tile.
"""

from __future__ import annotations

import argparse
import importlib
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from cases.convolutions import CONVOLUTIONS, Convolution
from cases.products import PRODUCTS, Product
from main_loop import find_main_loop
from run import raddle

JOBS: dict[str, Product | Convolution] = {**PRODUCTS, **CONVOLUTIONS}


def find_faults(ptx: str, build: Path) -> list[str]:
    """The lines in which the build's ptxas reports a loss of speed."""
    (ptxas,) = re.findall(r"RADDLE_PTXAS:FILEPATH=(.*)", (build / "CMakeCache.txt").read_text())
    chip = re.findall(r"^\.target (\w+)", ptx, re.MULTILINE)[0]
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "kernels.ptx").write_text(ptx)
        command = [ptxas, "--verbose", "--gpu-name", chip, "kernels.ptx"]
        log = subprocess.check_output(command, cwd=scratch, stderr=subprocess.STDOUT, text=True)
    pattern = r"[1-9]\d* bytes spill|Performance Loss|serialized|ignored"
    return [line.strip() for line in log.splitlines() if re.search(pattern, line)]


def describe(ptx: str, shared: dict[str, int]) -> list[str]:
    """Of the kernel that uses tensor cores: its main loop, its registers and its shared memory."""
    kernels, sass = importlib.import_module("triton_sim").assemble(ptx)
    _, *parts = re.split(r"^\.text\.(\w+):", sass, flags=re.MULTILINE)
    name, code = next(p for p in zip(parts[::2], parts[1::2], strict=True) if "MMA" in p[1])
    loop = find_main_loop(code, may_store=False)
    counts = f"{loop.instructions} / {loop.tensor_instructions} = {loop.ratio:.1f}" if loop else "-"
    return [counts, str(kernels[name]["registers"]), f"{shared[name] / 1024:.0f}"]


def compare(name: str, source: Path, ptx: str, options: argparse.Namespace) -> list[str]:
    job, words = JOBS[name], (source, "--arch", options.arch)
    candidates = raddle(options.build, "tune", *words, "--list")
    if not (tiles := re.findall(r"^  product (.*)", candidates, re.MULTILINE)):
        return []
    ours = {key: int(value) for key, value in re.findall(r"(\w+)=(\d+)", tiles[0])}
    _, *rows = map(str.split, raddle(options.build, "compile", *words, "--kernels").splitlines())
    cells = describe(ptx, {row[0]: int(row[5]) for row in rows})

    family = "products" if isinstance(job, Product) else "convolutions"
    peers = importlib.import_module(f"peers.{family}")
    warps = 8 if ours["turns"] == 1 else 4  # Two warpgroups share a tile unless they take turns.
    tile = peers.Tile(*(ours[key] for key in ("m", "n", "k", "stages")), warps)
    label = f"{tile.m}x{tile.n}x{tile.k}"
    if any(size & (size - 1) for size in (tile.m, tile.n, tile.k)):
        return [label, *cells]
    arrays = (np.empty(shape, np.float16) for shape in job.shapes)
    theirs = peers.launch(job, tile, options.arch, *arrays).compile(options.arch)
    facts = theirs.metadata
    return [label, *cells, *describe(str(theirs.asm["ptx"]), {facts.name: facts.shared})]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="default: all")
    parser.add_argument("--arch", choices=["sm_80", "sm_90"], default="sm_90")
    parser.add_argument("--build", type=Path, default=Path("build"), help="holds bin/")
    parser.add_argument("--triton", action="store_true", help="print a table beside Triton")
    options = parser.parse_args()
    if unknown := set(options.names) - set(JOBS):
        parser.error(f"no such product or convolution: {' '.join(sorted(unknown))}")

    if options.triton:
        columns = ["loop", "registers", "KiB"]
        print("| name | tile |", *(f"{w}{c} |" for w in ("", "Triton's ") for c in columns))
    failed = False
    for name in options.names or JOBS:
        with tempfile.TemporaryDirectory() as scratch:
            (source := Path(scratch, f"{name}.mlir")).write_text(JOBS[name].program)
            ptx = raddle(options.build, "compile", source, "--arch", options.arch, "--emit", "ptx")
            if faults := find_faults(ptx, options.build):
                failed = True
                print(f"FAIL {name}:", *faults, sep="\n  ", flush=True)
            if options.triton and (cells := compare(name, source, ptx, options)):
                print(f"| `{name}` |", *(f"{cell} |" for cell in cells), flush=True)
            elif not options.triton and not faults:
                print(f"ok   {name}", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
