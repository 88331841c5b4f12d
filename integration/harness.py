"""Runs programs through the `raddle` command, with NumPy arrays in and out."""

from __future__ import annotations

import ctypes
import json
import os
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

ROOT = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("RADDLE_BUILD_DIR", ROOT / "build"))
#: As the wheel has it. It starts seven times as fast as the one on LLVM's shared libraries.
COMMAND = BUILD / "bundle" / "bin" / "raddle"

#: NumPy has no bfloat16. Such arrays hold two raw bytes for an element, as ml_dtypes saves them.
BF16 = np.dtype("V2")

#: MLIR text, or a file.
Program = str | Path


def has_gpu() -> bool:
    try:
        return not ctypes.CDLL("libcuda.so.1").cuInit(0)
    except OSError:
        return False


def to_bf16(values: ArrayLike) -> np.ndarray:
    """Rounds float32 values to bfloat16, ties to even."""
    floats = np.asarray(values, np.float32)
    bits = floats.view(np.uint32).astype(np.uint64)
    rounded = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    return np.where(np.isnan(floats), 0x7FC0, rounded).astype(np.uint16).view(BF16)


def from_bf16(values: np.ndarray) -> np.ndarray:
    return np.asarray(values.view(np.uint16).astype(np.uint32) << 16).view(np.float32)


def assert_close(got: np.ndarray, want: ArrayLike, tolerance: float = 1e-5) -> None:
    """Shapes, types and integers must be equal, and NaN matches NaN.

    Floats agree within `tolerance` x (|wanted| + the root mean square of the finite ones).
    """
    want = np.asarray(want)
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if want.dtype == BF16:
        got, want = from_bf16(got), from_bf16(want)
    if want.dtype.kind != "f":
        np.testing.assert_array_equal(got, want)
        return
    got, want = got.astype(np.float64), want.astype(np.float64)
    finite = want[np.isfinite(want)]
    scale = np.hypot.reduce(finite) / np.sqrt(finite.size) if finite.size else 0.0
    np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance * abs(scale))


class RaddleError(Exception):
    """The command refused the program or its input, or the run failed. Holds its stderr."""


@dataclass(frozen=True)
class Run:
    results: list[np.ndarray]
    #: What `--stats` wrote.
    stats: dict[str, float]

    @property
    def result(self) -> np.ndarray:
        (only,) = self.results
        return only


class Raddle:
    """The command, with a scratch folder. Text is saved as `program.mlir`, first line first."""

    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch

    def command(self, *words: object, **environment: str) -> subprocess.CompletedProcess[str]:
        """Runs `raddle WORDS...` in the scratch folder, whatever its exit status."""
        return subprocess.run(
            [COMMAND, *map(str, words)],
            cwd=self.scratch,
            env={**os.environ, **environment},
            capture_output=True,
            text=True,
            errors="replace",
            timeout=600,
        )

    def succeed(self, *words: object) -> str:
        """Returns stdout. Exit status 1 raises RaddleError; a crash fails the test."""
        done = self.command(*words)
        if done.returncode == 1:
            raise RaddleError(done.stderr)
        assert done.returncode == 0, f"exit status {done.returncode}\n{done.stderr}"
        return done.stdout

    def save(self, program: Program) -> Path:
        if isinstance(program, Path):
            return program
        path = self.scratch / "program.mlir"
        path.write_text(program)
        return path

    def run(
        self, program: Program, *arguments: ArrayLike, device: str = "sim", arch: str = "sm_90"
    ) -> Run:
        """Calls the entry. A Python int is an index or i64, and a Python float an f64."""
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        words: list[object] = ["run", self.save(program), "--device", device, "--arch", arch]
        for number, argument in enumerate(arguments):
            np.save(folder / f"argument{number}.npy", argument)
            words += ["--input", folder / f"argument{number}.npy"]
        self.succeed(*words, "--output-dir", folder, "--stats", folder / "stats.json")
        count = len(list(folder.glob("result*.npy")))
        results = [np.load(folder / f"result{number}.npy") for number in range(count)]
        return Run(results, json.loads((folder / "stats.json").read_text()))

    def reference(self, program: Program, *arguments: ArrayLike) -> Run:
        return self.run(program, *arguments, device="reference")

    def compare(
        self, program: Program, *arguments: ArrayLike, arch: str = "sm_90", tolerance: float = 1e-5
    ) -> Run:
        """Runs on the simulator, and asserts that every result is close to the reference's."""
        wanted = self.reference(program, *arguments)
        run = self.run(program, *arguments, arch=arch)
        for got, want in zip(run.results, wanted.results, strict=True):
            assert_close(got, want, tolerance)
        return run

    def error(
        self, program: Program, *arguments: ArrayLike, device: str = "sim", arch: str = "sm_90"
    ) -> str:
        """Asserts that the run fails with exit status 1, and returns its stderr."""
        try:
            self.run(program, *arguments, device=device, arch=arch)
        except RaddleError as error:
            return str(error)
        raise AssertionError("the run succeeded")

    def emit(self, program: Program, stage: str, arch: str = "sm_90") -> str:
        return self.succeed("compile", self.save(program), "--emit", stage, "--arch", arch)

    def kernels(self, program: Program, arch: str = "sm_90") -> list[dict[str, str]]:
        """The rows of `--kernels`, each keyed by the table's headings."""
        table = self.succeed("compile", self.save(program), "--kernels", "--arch", arch)
        headings, *rows = (line.split() for line in table.splitlines())
        return [dict(zip(headings, row, strict=True)) for row in rows]
