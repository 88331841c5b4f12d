"""Compiles attention at full size, and sets its main loop beside Triton's. Runs nothing.

A job fails if ptxas spills, serializes `wgmma` or ignores `setmaxnreg` in a kernel of Raddle's.
"""

from __future__ import annotations

import functools
import importlib
import itertools
import tempfile
from pathlib import Path

import numpy as np
from cases.attention import HEAD_SIZES, count_heads, write_program
from main_loop import describe_ours, describe_triton
from section import Checked, Jobs, Method, Row, Section, Setup, paired

LENGTH = 4096


def compare(setup: Setup, name: str, arch: str, size: int, causal: bool) -> list[Row]:
    heads, label = count_heads(LENGTH, size), f"{name}.{arch}"
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch, "attention.mlir")
        source.write_text(write_program(heads, LENGTH, LENGTH, size, causal))
        ours = describe_ours(setup, label, source, arch, may_store=True)
    arrays = [np.empty((heads, LENGTH, size), np.float16)] * 4
    (launch,) = importlib.import_module("peers.attention").prefill(causal, arch, *arrays)
    theirs = describe_triton(setup, label, launch.compile(arch), may_store=True)
    return [Row(f"{name} {arch}", "Triton", Method.SASS, Checked.NEITHER, paired(ours, theirs))]


def list_jobs(setup: Setup) -> Jobs:
    jobs: Jobs = {}
    for arch, size, causal in itertools.product(["sm_90", "sm_80"], HEAD_SIZES, [False, True]):
        name = f"attention_{size}{'_causal' * causal}_{LENGTH // 1024}k"
        jobs[f"{name}.{arch}"] = functools.partial(compare, setup, name, arch, size, causal)
    return {} if setup.alone else jobs


SECTION = Section(
    "attention-loops",
    "Main loops of attention",
    "At full size, on a trip that needs no mask. Both have the same tile, but for Raddle's 80 keys"
    " against 64\nwith heads of 256 on sm_90.",
    list_jobs,
)
