"""Runs a program on the reference and on the simulator, and says how they differ."""

from __future__ import annotations

import os
import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from harness import COMMAND, assert_close

from fuzz.programs import Program

#: Takes the place of ptxas, which is most of the cost. The simulator runs the PTX anyway.
NO_PTXAS = Path(__file__).with_name("no-ptxas")
SECONDS = 120


@dataclass(frozen=True)
class Fault:
    #: "invalid" is the generator's own.
    kind: str
    message: str

    @property
    def signature(self) -> tuple[str, str]:
        """What stays the same while its program shrinks."""
        if self.kind == "mismatch":
            return self.kind, ""
        cause = re.search(r"(error|Assertion|raddle-sim)\b.*", self.message)
        return self.kind, re.sub(r"tensor<.*?>|\w*\d\w*", "", cause[0] if cause else "")[:50]

    def __str__(self) -> str:
        return f"{self.kind}: {' '.join(self.message.split())[:300]}"


class _Failed(Exception):
    def __init__(self, kind: str, message: str) -> None:
        self.fault = Fault(kind, message)


def _run(folder: Path, program: Program, device: str, *flags: str) -> list[np.ndarray] | None:
    """Gives None if the program fails one of its own checks."""
    (folder / device).mkdir()
    inputs = [f"--input={number}.npy" for number in range(len(program.arguments))]
    words = ["run", "program.mlir", f"--device={device}", f"--output-dir={device}", *inputs, *flags]
    try:
        done = subprocess.run(
            [str(COMMAND), *words],
            cwd=folder,
            env={**os.environ, **program.environment, "LLVM_DISABLE_SYMBOLIZATION": "1"},
            capture_output=True,
            text=True,
            errors="replace",
            timeout=SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise _Failed("hang", f"no result from {device} in {SECONDS} s") from None
    if done.returncode == 0:
        return [np.load(folder / device / f"result{k}.npy") for k in range(len(program.results))]
    if done.returncode != 1:
        raise _Failed("crash", f"status {done.returncode} on {device}: {done.stderr}")
    if "raddle-sim" in done.stderr:
        raise _Failed("report", done.stderr)
    if program.may_fail and re.search("error: .*(unlucky|out of bounds)", done.stderr):
        return None
    raise _Failed("invalid" if device == "reference" else "refusal", done.stderr)


def check(program: Program, arch: str, assemble: bool = True) -> Fault | None:
    flags = [f"--arch={arch}", *program.flags, *([] if assemble else [f"--ptxas={NO_PTXAS}"])]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "program.mlir").write_text(program.text)
        for number, data in enumerate(program.inputs):
            np.save(folder / f"{number}.npy", data)
        try:
            wanted = _run(folder, program, "reference")
            results = _run(folder, program, "sim", *flags)
        except _Failed as failed:
            return failed.fault
    if wanted is None or results is None:
        side = "reference" if wanted is None else "simulator"
        return None if wanted is results else Fault("mismatch", f"only the {side} fails a check")
    for number, (got, want) in enumerate(zip(results, wanted, strict=True)):
        try:
            assert_close(got, want, program.results[number].tolerance)
        except AssertionError as error:
            return Fault("mismatch", f"result {number}: {error}")
    return None
