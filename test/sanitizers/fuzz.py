"""Makes seeds for the parsers' fuzzers, and runs each in turn. `./dev fuzz-parsers` builds them.

A parser's corpus grows from run to run in build/fuzz-parsers/PARSER, beside its log and findings.
"""

import argparse
import itertools
import os
import re
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"


def seed_ptx(folder: Path) -> None:
    """The modules of the simulator's tests, and kernels by nvcc and by Raddle."""
    environment = os.environ | {"RADDLE_PTX_SEEDS": str(folder)}
    # Those that are at a limit take seconds to load.
    tests = BUILD / "bin/SimulatorTests", "--gtest_filter=-Parser.Limits*"
    subprocess.run(tests, env=environment, capture_output=True, check=True)
    shutil.copy(ROOT / "test/simulator/nvcc/clusters.ptx", folder)
    for name in "saxpy", "jacobi":
        words = "compile", ROOT / f"examples/{name}.mlir", "--arch", "sm_90", "--emit", "ptx"
        subprocess.run([BUILD / "bin/raddle", *words, "-o", folder / f"{name}.ptx"], check=True)


def seed_npy(folder: Path) -> None:
    types = "?", "i1", ">i2", "u4", ">u8", "f2", ">f4", "f8", "V2", "c8", "O", "f4,i4"
    shapes = (), (0, 3), (5,), (2, 3, 2)
    for number, (dtype, shape) in enumerate(itertools.product(types, shapes)):
        array = np.zeros(shape, dtype, "F" if number // len(shapes) % 2 else "C")
        with (folder / f"{number}.npy").open("wb") as file:
            np.lib.format.write_array(file, array, (1 + number % 3, 0))
    np.savez(folder / "archive.npz", np.zeros(1))


def seed_artifact(folder: Path) -> None:
    """The headers and the note are in an artifact's first page. The rest is only summed."""
    for path in (BUILD / "test/runtime").glob("*.so"):
        (folder / path.name).write_bytes(path.read_bytes()[:4096])


def seed_tuning(folder: Path) -> None:
    record = (ROOT / "integration/data/tuning-version-1.json").read_bytes()
    (folder / "plain.json").write_bytes(record)
    (folder / "windows.json").write_bytes(b"\xef\xbb\xbf" + record.replace(b"\n", b"\r\n"))
    odd = record.replace(b"simulator", rb"\"[\u00e9\ud83d\ude00").replace(b": 16", b": -1.6e1")
    (folder / "odd.json").write_bytes(odd)


SEEDERS = {"ptx": seed_ptx, "npy": seed_npy, "artifact": seed_artifact, "tuning": seed_tuning}


def count_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def fuzz(parser: str, seconds: int) -> bool:
    folder = BUILD / "fuzz-parsers" / parser
    corpus, seeds, log = folder / "corpus", folder / "seeds", folder / "log"
    for each in corpus, seeds:
        each.mkdir(parents=True, exist_ok=True)
    SEEDERS[parser](seeds)

    options = {
        "max_total_time": seconds,
        "max_len": 32768,
        "timeout": 60,
        "malloc_limit_mb": 512,
        "entropic_scale_per_exec_time": 1,
        # The simulator writes each refusal to stderr. The sanitizers keep a copy for themselves.
        "close_fd_mask": 2,
        "artifact_prefix": f"{folder}/",
    }
    command = [BUILD / f"bin/raddle-fuzz-{parser}", *(f"-{k}={v}" for k, v in options.items())]
    start = count_cpu_seconds()
    with log.open("wb") as file:
        status = subprocess.run([*command, corpus, seeds], stderr=file).returncode
    text = log.read_text(errors="replace")
    done = re.search(r"^#(\d+)\s+DONE\s+cov: (\d+)", text, re.MULTILINE)
    if status or not done:
        print(*text.splitlines()[-80:], f"{parser}: failed; see {log}", sep="\n")
        return False
    cpu = count_cpu_seconds() - start
    print(f"{parser}: {int(done[1]):,} inputs, {int(done[2]):,} edges, {cpu:.0f} s of CPU")
    return True


def main() -> int:
    options = argparse.ArgumentParser(prog="./dev fuzz-parsers")
    options.add_argument("seconds", nargs="?", type=int, default=60, help="for each parser")
    options.add_argument("parsers", nargs="*", help=f"any of {', '.join(SEEDERS)}; else all")
    given = options.parse_args()
    if given.seconds < 1 or not set(given.parsers) <= set(SEEDERS):
        options.error(f"give at least one second, and then any of {', '.join(SEEDERS)}")
    return sum(not fuzz(parser, given.seconds) for parser in given.parsers or SEEDERS)


if __name__ == "__main__":
    sys.exit(main())
