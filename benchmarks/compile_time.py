"""Compile time beside IREE, stock MLIR and Triton; the cache; and what each compiles at all."""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import compilers
import numpy as np
from case import EXAMPLES, Failure
from compilers import REPEATS, least
from exported_models import MODELS
from exported_ops import Export, Tensor
from section import Checked, Jobs, Method, Row, Section, Setup, each, paired

#: The error's root mean square over the result's, for f16 through all the layers.
TOLERANCE = 0.01

#: Prints the processor seconds of one call. Importing the package is left out.
CALL_COMPILE = """
import resource, sys, raddle
def read():
    both = map(resource.getrusage, [resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN])
    return sum(usage.ru_utime + usage.ru_stime for usage in both)
before = read()
raddle.compile(sys.argv[1], arch=sys.argv[2])
print(read() - before)
"""


@contextlib.contextmanager
def exported(name: str) -> Iterator[tuple[Path, Export, Tensor]]:
    """The model's file, in a folder for scratch."""
    with tempfile.TemporaryDirectory() as scratch:
        result = MODELS[name](export := Export())
        (source := Path(scratch, f"{name}.mlir")).write_text(export.finish(result))
        yield source, export, result


def check(setup: Setup, artifact: Path, export: Export, result: Tensor) -> None:
    """On the simulator, with its own checks off for speed."""
    folder = artifact.parent
    command = [setup.build / "bin" / "raddle", "run", artifact, "--device", "sim"]
    for number, argument in enumerate(export.arguments):
        value = argument.value.astype(np.float16) if argument.element == "f16" else argument.value
        np.save(path := folder / f"argument{number}.npy", value)
        command += ["--input", path]
    command += ["--output-dir", folder]
    environment = os.environ | {"RADDLE_SIM_CHECKS": "0"}
    done = subprocess.run(list(map(str, command)), env=environment, capture_output=True, text=True)
    if done.returncode:
        raise Failure(done.stderr.strip())
    difference = np.load(folder / "result0.npy") - result.value
    if not (error := np.linalg.norm(difference) / np.linalg.norm(result.value)) < TOLERANCE:
        raise Failure(f"the result is off by {error:.3g} of its size")


def compare(setup: Setup, name: str) -> list[Row]:
    with exported(name) as (source, export, result):
        artifact, out = source.with_suffix(".so"), source.with_suffix(".out")
        ours = least(lambda: compilers.raddle(setup, source, artifact)).require()
        check(setup, artifact, export, result)
        rows = []
        for peer, compile_ in compilers.PEERS.items():
            theirs = least(functools.partial(compile_, setup, source, out))
            figures, note = paired(ours.figures, theirs.figures), theirs.failure or theirs.made
            rows.append(Row(name, peer, Method.CPU, Checked.OURS, figures, note))

    seconds, count = importlib.import_module("peers.models").time_compiling(export, compilers.ARCH)
    figures = paired(ours.figures, {"seconds": seconds})
    return [*rows, Row(name, "Triton", Method.CPU, Checked.OURS, figures, f"{count} kernels")]


def compare_hit(setup: Setup, name: str) -> list[Row]:
    with exported(name) as (source, _, _):
        command = [sys.executable, "-c", CALL_COMPILE, str(source), compilers.ARCH]
        environment = os.environ | {
            "PYTHONPATH": str(setup.build / "python"),
            "RADDLE_CACHE_DIR": str(source.with_name("cache")),
            "RADDLE_CACHE_BYTES": "",
            # NumPy's idle threads would be counted.
            "OPENBLAS_NUM_THREADS": "1",
        }
        cold, hit = (float(subprocess.check_output(command, env=environment)) for _ in range(2))
    figures = paired({"ms": hit * 1000}, {"ms": cold * 1000})
    return [Row(name, "a cold compile", Method.CPU, Checked.NEITHER, figures)]


def count_compiled(setup: Setup, folder: Path) -> list[Row]:
    sources = [path for path in sorted(folder.rglob("*.mlir")) if "func.func" in path.read_text()]
    failed = {}
    with tempfile.TemporaryDirectory() as scratch:
        for who, compile_ in {"Raddle": compilers.raddle, **compilers.PEERS}.items():
            costs = {path: compile_(setup, path, Path(scratch, "out")) for path in sources}
            failed[who] = [path.stem for path, cost in costs.items() if cost.failure]
    rows = []
    for peer in compilers.PEERS:
        figures = paired(*({"compiled": len(sources) - len(failed[w])} for w in ("Raddle", peer)))
        notes = [f"of {len(sources)}"]
        notes += [f"{w} fails on {', '.join(failed[w])}" for w in ("Raddle", peer) if failed[w]]
        note = "; ".join(notes)
        rows.append(Row(folder.name, peer, Method.COMPILED, Checked.NEITHER, figures, note, True))
    return rows


def list_folders(setup: Setup) -> Jobs:
    folders = [] if setup.alone else [EXAMPLES, *(path.resolve() for path in setup.programs)]
    return {folder.name: functools.partial(count_compiled, setup, folder) for folder in folders}


COLD = Section(
    "compile-time",
    "Compile time",
    f"Processor seconds for {compilers.ARCH}, ptxas included: the least of up to {REPEATS} runs."
    " The target is 3 beside IREE.",
    lambda setup: each(compare, setup, [] if setup.alone else MODELS),
)
CACHE = Section(
    "cache",
    "A hit in the cache",
    "Processor time of `raddle.compile` in a new process, with the development build's package."
    " The target is 10.",
    lambda setup: each(compare_hit, setup, MODELS),
)
PROGRAMS = Section(
    "programs",
    "Programs that compile at all",
    "Each compiler is given the files as they are. Triton takes no MLIR.",
    list_folders,
)
