"""What a benchmark is: a program with its inputs, its answers and its PyTorch peer."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"
SAMPLED_ELEMENTS = 1 << 20

Array = np.ndarray[Any, Any]

#: NumPy has no bfloat16. Such arrays hold two raw bytes for an element.
BF16 = np.dtype("V2")


class Failure(Exception):
    """A benchmark did not compile or run, or its result is wrong."""


def narrow(values: Array, dtype: DTypeLike) -> Array:
    """Rounds to `dtype`, which may be BF16."""
    if dtype != BF16:
        return values.astype(dtype)
    bits = values.astype(np.float32).view(np.uint32)
    return np.asarray((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16).view(BF16)


def wide(values: Array) -> Array:
    """The same values in float64."""
    if values.dtype == BF16:
        values = (values.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    return values.astype(np.float64)


def normal(*shape: int, dtype: DTypeLike = np.float32, scale: float = 1.0) -> Array:
    """Fresh on every run. Zeros would hide mistakes, and tensor cores run faster on them."""
    return narrow(np.random.default_rng().standard_normal(shape, np.float32) * scale, dtype)


@dataclass(frozen=True)
class Result:
    shape: tuple[int, ...]
    dtype: DTypeLike
    #: The result at some indices of its first axis, in float64.
    answer: Callable[[Array], Array]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def blank(self) -> Array:
        """All bits are set, which is NaN in every float type."""
        return np.full(self.nbytes, 0xFF, np.uint8).view(self.dtype).reshape(self.shape)

    def check(self, got: Array, tolerance: float) -> None:
        """Compares the first row, the last and a sample. No element anywhere may be left NaN."""
        if got.shape != self.shape or np.isnan(got := np.atleast_1d(wide(got))).any():
            raise Failure("the result is incomplete")
        count = min(len(got), SAMPLED_ELEMENTS // got[0].size)
        rows = np.r_[0, len(got) - 1, np.random.default_rng().integers(len(got), size=count)]
        want = self.answer(rows)
        allowed = tolerance * (np.abs(want) + np.sqrt(np.mean(want**2)))
        if wrong := np.count_nonzero(np.abs(got[rows] - want) > allowed):
            raise Failure(f"{wrong} of {got[rows].size} sampled elements are wrong")


@dataclass(frozen=True)
class Loop:
    """A loop for NumPy, PyTorch or JAX, which `start` and `step` get before the arguments."""

    trips: int
    start: Callable[..., tuple[Any, ...]]
    goes_on: Callable[[tuple[Any, ...]], Any]
    step: Callable[..., tuple[Any, ...]]

    def run(self, module: Any, *arguments: object) -> object:
        state = self.start(module, *arguments)
        while self.goes_on(state):
            state = self.step(module, state, *arguments)
        return state[0]


@dataclass(frozen=True)
class Case:
    program: str
    #: A NumPy scalar is a scalar argument.
    arguments: Sequence[Array | np.generic]
    results: Sequence[Result]
    tolerance: float
    #: The same job in PyTorch, given the module and the arguments as tensors and numbers.
    peer: Callable[..., object]
    peer_name: str = "PyTorch"
    #: Zero for a program that memory bounds.
    flops: int = 0
    #: For a program that is measured in trips.
    loop: Loop | None = None

    @property
    def moved_bytes(self) -> int:
        """The least traffic: each argument is read once and each result is written once."""
        return sum(a.nbytes for a in self.arguments) + sum(r.nbytes for r in self.results)

    @property
    def elements(self) -> int:
        """What counts are divided by: the size of the largest argument."""
        return max(argument.size for argument in self.arguments)

    def check(self, results: Sequence[Array]) -> None:
        for result, got in zip(self.results, results, strict=True):
            result.check(got, self.tolerance)


#: Each makes its case at full size, or small enough for the simulator.
CASES: dict[str, Callable[[bool], Case]] = {}
#: Those whose small case is also another's.
REPEATED_WHEN_SMALL: set[str] = set()


def note_repeats(small: Mapping[str, Hashable]) -> None:
    """Takes what each case shrinks to. Of equal ones, the last stands for all."""
    last = {job: name for name, job in small.items()}
    REPEATED_WHEN_SMALL.update(small.keys() - last.values())


def benchmark(make: Callable[[bool], Case]) -> Callable[[bool], Case]:
    """Registers a function of a module in `cases/`, under its own name."""
    CASES[make.__name__] = make
    return make
