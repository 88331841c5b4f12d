#!/usr/bin/env python3
"""Compiles attention at its full sizes, and prints what ptxas made of it beside Triton's kernel.

Nothing is run. It fails if ptxas spills, serializes `wgmma` or ignores `setmaxnreg` in a kernel of
Raddle's.
"""

from __future__ import annotations

import argparse
import itertools
import sys
import tempfile
from pathlib import Path

import numpy as np
import triton_sim
from cases.attention import HEAD_SIZES, count_heads, write_program
from main_loop import find_main_loop
from peers.attention import prefill
from run import raddle

LENGTHS = [1024, 2048, 4096, 8192, 16384]


def describe(ptx: str, shared_bytes: int) -> tuple[str, bool]:
    """Returns cells of the table, and whether all is well."""
    kernels, sass = triton_sim.assemble(ptx)
    (kernel,) = kernels.values()
    loop = find_main_loop(sass)
    assert loop, "the kernel has no loop around its products"
    cells = f"{loop.instructions} / {loop.tensor_instructions} = {loop.ratio:.2f}"
    cells += f" | {kernel['registers']} | {kernel['spill_bytes']} | {shared_bytes / 1024:.0f}"
    return cells, not kernel["spill_bytes"] and not kernel["warnings"]


def compare(build: Path, arch: str, size: int, causal: bool, length: int) -> bool:
    heads = count_heads(length, size)
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch, "attention.mlir")
        source.write_text(write_program(heads, length, length, size, causal))
        ptx = raddle(build, "compile", source, "--arch", arch, "--emit", "ptx")
        table = raddle(build, "compile", source, "--arch", arch, "--kernels").splitlines()
    shared = dict(zip(table[0].split(), table[1].split(), strict=True))["shared"]
    ours, is_clean = describe(ptx, int(shared))

    unfilled = np.empty((heads, length, size), np.float16)
    peer = prefill(causal, arch, unfilled, unfilled, unfilled, unfilled)[0].compile(arch)
    theirs, _ = describe(str(peer.asm["ptx"]), peer.metadata.shared)
    print(
        f"| {arch} | {size} | {'yes' if causal else 'no'} | {length} | {ours} | {theirs} |",
        flush=True,
    )
    return is_clean


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"), help="holds bin/")
    parser.add_argument("--arch", nargs="+", default=["sm_80", "sm_90"])
    parser.add_argument("--size", nargs="+", type=int, choices=HEAD_SIZES, default=HEAD_SIZES)
    parser.add_argument("--length", nargs="+", type=int, choices=LENGTHS, default=LENGTHS)
    options = parser.parse_args()
    figures = "loop | registers | spilled | KiB shared"
    print(f"| arch | head size | causal | length | {figures} | Triton's {figures} |")
    jobs = itertools.product(options.arch, options.size, [False, True], options.length)
    failed = [job for job in jobs if not compare(options.build, *job)]
    for job in failed:
        print("FAIL", *job, file=sys.stderr)
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
