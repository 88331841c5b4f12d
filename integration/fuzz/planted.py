"""Measures the generator: plants each bug of planted.toml in turn, and looks for it."""

from __future__ import annotations

import subprocess
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness import BUILD, ROOT

from fuzz.campaign import describe, find_faults


@dataclass(frozen=True)
class Bug:
    what: str
    file: str
    old: str
    new: str

    @property
    def path(self) -> Path:
        return ROOT / "pipeline" / self.file


BUGS = [Bug(**bug) for bug in tomllib.loads(Path(__file__).with_suffix(".toml").read_text())["bug"]]


def _build() -> None:
    words = ["cmake", "--build", str(BUILD), "--target", "raddle-bundle"]
    subprocess.run(words, check=True, stdout=subprocess.DEVNULL)


@contextmanager
def _planted(bug: Bug) -> Iterator[None]:
    sound = bug.path.read_text()
    try:
        bug.path.write_text(sound.replace(bug.old, bug.new))
        _build()
        yield
    finally:
        bug.path.write_text(sound)


def count_found(bugs: Sequence[Bug], seeds: Sequence[int], jobs: int) -> int:
    """The seeds must agree on the sound compiler, which is built again at the end."""
    found = 0
    try:
        for bug in bugs:
            with _planted(bug):
                first = next((each for each in find_faults(seeds, jobs) if each[1]), None)
            print(f"{bug.what}\n  {describe(*first)[:120] if first else 'not found'}", flush=True)
            found += bool(first)
    finally:
        _build()
    return found
