"""Raddle, IREE and stock MLIR as commands that compile one file to cubins, and what that costs.

Times are processor seconds, with those of ptxas. The peers' threads are off.
"""

from __future__ import annotations

import importlib.metadata
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from case import Failure
from section import Figures, Setup, find_ptxas

#: The newest that all take: IREE has no description of sm_90.
ARCH = "sm_80"
#: A compilation is repeated this often, unless that would take more than so many seconds.
REPEATS, ENOUGH_SECONDS = 3, 5
#: The exit status of `timeout`.
TIMED_OUT = 124
#: How one begins in MLIR's text.
CUBIN = rb'"\7FELF'

STOCK_PASSES = [
    "--inline",
    "--convert-elementwise-to-linalg",
    "--linalg-generalize-named-ops",
    "--linalg-fuse-elementwise-ops",
    "--one-shot-bufferize=bufferize-function-boundaries allow-return-allocs-from-loops",
    "--convert-linalg-to-parallel-loops",
    "--scf-forall-to-parallel",
    "--gpu-map-parallel-loops",
    "--convert-parallel-loops-to-gpu",
    "--gpu-kernel-outlining",
    f"--gpu-lower-to-nvvm-pipeline=cubin-chip={ARCH} cubin-features=+ptx80 cubin-format=bin",
]


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_mib: float
    #: Empty if the command succeeded.
    failure: str = ""
    #: What the output holds, in words.
    made: str = ""

    def __add__(self, later: Cost) -> Cost:
        peak = max(self.peak_mib, later.peak_mib)
        return Cost(self.seconds + later.seconds, peak, self.failure or later.failure)

    @property
    def figures(self) -> Figures:
        return {} if self.failure else {"seconds": self.seconds, "peak MiB": round(self.peak_mib)}

    def require(self) -> Cost:
        if self.failure:
            raise Failure(self.failure)
        return self


def least(compile_once: Callable[[], Cost]) -> Cost:
    costs = [compile_once()]
    while len(costs) < REPEATS and not costs[-1].failure:
        if sum(cost.seconds for cost in costs) > ENOUGH_SECONDS:
            break
        costs.append(compile_once())
    return costs[-1] if costs[-1].failure else min(costs, key=lambda cost: cost.seconds)


def measure(setup: Setup, *command: object, **environment: str) -> Cost:
    words = [sys.executable, "-S", Path(__file__).with_name("usage.py"), setup.timeout, *command]
    done = subprocess.run(
        list(map(str, words)),
        env=os.environ | environment,
        capture_output=True,
        errors="replace",
        check=True,
    )
    status, seconds, kib = map(float, done.stdout.split())
    failure = ""
    if status == TIMED_OUT:
        failure = f"stopped after {seconds:.0f} processor seconds"
    elif status:
        errors = re.findall(r"error: (.{1,80})", done.stderr)
        failure = f"fails: {errors[0] if errors else f'status {status:.0f}'}"
    return Cost(seconds, kib / 1024, failure)


def raddle(setup: Setup, source: Path, out: Path) -> Cost:
    tool = setup.build / "bundle" / "bin" / "raddle"
    return measure(setup, tool, "compile", source, "--arch", ARCH, "-o", out)


def find_iree_tool(name: str) -> str:
    """The native one, without the Python script that pip puts before it."""
    package = importlib.metadata.distribution("iree-base-compiler")
    return str(package.locate_file(f"iree/compiler/_mlir_libs/{name}"))


def iree(setup: Setup, source: Path, out: Path) -> Cost:
    """It takes --iree-cuda-use-ptxas but never calls ptxas, so that is a step of its own here."""
    tool = find_iree_tool("iree-compile")
    with tempfile.TemporaryDirectory() as dump:
        words = "--iree-hal-target-device=cuda", f"--iree-cuda-target={ARCH}"
        keep = f"--iree-hal-dump-executable-binaries-to={dump}"
        cost = measure(setup, tool, source, "-o", out, "--mlir-disable-threading", *words, keep)
        kernels, before = 0, cost.seconds
        for ptx in [] if cost.failure else sorted(Path(dump).glob("*.ptx")):
            kernels += ptx.read_text().count(".entry ")
            assemble = find_ptxas(setup.build), "--gpu-name", ARCH, ptx
            cost += measure(setup, *assemble, "-o", ptx.with_suffix(".cubin"))
    return replace(cost, made=f"{kernels} kernels; ptxas took {cost.seconds - before:.2g} s")


def stock(setup: Setup, source: Path, out: Path) -> Cost:
    """The pipeline leaves ops that it cannot lower, so only the step to LLVM IR shows success."""
    lowered, toolkit = out.with_suffix(".lowered"), str(find_ptxas(setup.build).parent.parent)
    words = source, "--mlir-disable-threading", *STOCK_PASSES, "-o", lowered
    cost = measure(setup, "mlir-opt-22", *words, CUDA_ROOT=toolkit)
    if cost.failure:
        return cost
    cost += measure(setup, "mlir-translate-22", "--mlir-to-llvmir", lowered, "-o", out)
    return replace(cost, made=f"{lowered.read_bytes().count(CUBIN)} kernels")


PEERS = {"IREE": iree, "stock MLIR": stock}
