"""What every benchmark gives: rows that set Raddle beside a peer, grouped in sections."""

from __future__ import annotations

import enum
import functools
import re
import subprocess
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from case import Failure


class Method(enum.StrEnum):
    GPU = "timed on a GPU"
    SIMULATOR = "counted on the simulator"
    SASS = "counted in SASS"
    CPU = "timed on the CPU"
    COMPILED = "counted on the CPU"
    REHEARSED = "rehearsed on the simulator"


class Checked(enum.StrEnum):
    """Whose results were compared with the right values."""

    BOTH = "both"
    OURS = "Raddle's"
    NEITHER = "not run"


#: One side's figures, by their headings. None is one that could not be had.
Figures = Mapping[str, float | None]
#: Raddle's figure, and the peer's.
Pair = tuple[float | None, float | None]


@dataclass(frozen=True)
class Row:
    job: str
    #: Empty where no peer can run on this machine.
    peer: str
    method: Method
    checked: Checked
    #: By their headings. The first gives the ratio.
    figures: dict[str, Pair]
    note: str = ""
    more_is_better: bool = False

    @property
    def ratio(self) -> float | None:
        """Above 1, Raddle is ahead."""
        ours, theirs = next(iter(self.figures.values()), (None, None))
        if not ours or not theirs:
            return None
        return ours / theirs if self.more_is_better else theirs / ours


def paired(ours: Figures, theirs: Figures) -> dict[str, Pair]:
    return {heading: (ours.get(heading), theirs.get(heading)) for heading in [*ours, *theirs]}


@dataclass(frozen=True)
class Setup:
    """What the command line says of this machine."""

    #: Holds bin/ and lib/.
    build: Path
    #: "cuda", "sim" or "rehearsal".
    device: str
    arch: str
    #: Whether to leave out the peers that have to be installed.
    alone: bool
    #: The seconds that one compilation may take.
    timeout: float
    torch_python: Path
    #: Where to write PTX and SASS.
    keep: Path | None = None
    programs: list[Path] = field(default_factory=list)

    def raddle(self, *words: object) -> str:
        command = [str(word) for word in (self.build / "bin" / "raddle", *words)]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            raise Failure(done.stderr.strip() or f"raddle ended with status {done.returncode}")
        return done.stdout

    def read_tile(self, source: Path, arch: str) -> dict[str, int]:
        """The parameters that Raddle picks for the first tiled product or attention, if any."""
        candidates = self.raddle("tune", source, "--arch", arch, "--list")
        first = re.search(r"^  (?:product|attention) (.*)", candidates, re.MULTILINE)
        pairs = re.findall(r"(\w+)=(\d+)", first[1]) if first else []
        return {name: int(value) for name, value in pairs}

    def save_listing(self, name: str, ptx: str, sass: str) -> None:
        if self.keep:
            self.keep.mkdir(parents=True, exist_ok=True)
            (self.keep / f"{name}.ptx").write_text(ptx)
            (self.keep / f"{name}.sass").write_text(sass)


def find_ptxas(build: Path) -> Path:
    (ptxas,) = re.findall(r"RADDLE_PTXAS:FILEPATH=(.*)", (build / "CMakeCache.txt").read_text())
    return Path(ptxas)


Jobs = dict[str, Callable[[], list[Row]]]


def each(measure: Callable[[Setup, str], list[Row]], setup: Setup, names: Iterable[str]) -> Jobs:
    return {name: functools.partial(measure, setup, name) for name in names}


@dataclass(frozen=True)
class Section:
    name: str
    title: str
    #: Markdown that says what the figures are.
    legend: str
    #: Those that this machine allows. A job raises Failure if Raddle fails.
    jobs: Callable[[Setup], Jobs]
