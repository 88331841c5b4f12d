"""Checks many seeds, and remembers those that agreed."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from multiprocessing import Pool
from pathlib import Path

from fuzz.oracle import COMMAND, Fault, check
from fuzz.programs import arch_of, from_seed, theme_of

#: A prime, so that the sample has every theme and both architectures.
PTXAS_EVERY = 29


def check_seed(seed: int) -> Fault | None:
    return check(from_seed(seed), arch_of(seed), assemble=seed % PTXAS_EVERY == 0)


def describe(seed: int, fault: Fault | None) -> str:
    return f"seed {seed} ({theme_of(seed)}, {arch_of(seed)}): {fault or 'agrees'}"


def find_faults(seeds: Sequence[int], jobs: int) -> Iterator[tuple[int, Fault | None]]:
    with Pool(jobs) as pool:
        yield from zip(seeds, pool.imap(check_seed, seeds), strict=True)


def _fingerprint() -> str:
    digest = hashlib.sha256()
    for path in sorted([*COMMAND.parents[1].glob("*/*"), *Path(__file__).parent.glob("*.py")]):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def count_faults(seeds: Sequence[int], jobs: int, folder: Path) -> int:
    """Skips the seeds that have agreed with this very build and generator."""
    journal = folder / f"agreed-{_fingerprint()}.txt"
    folder.mkdir(parents=True, exist_ok=True)
    journal.touch()
    todo = sorted(set(seeds) - set(map(int, journal.read_text().split())))
    print(f"{len(todo)} of {len(seeds)} seeds are still to run", flush=True)
    faults = 0
    with journal.open("a", buffering=1) as agreed:
        for seed, fault in find_faults(todo, jobs):
            if fault:
                faults += 1
                print(describe(seed, fault), flush=True)
            else:
                print(seed, file=agreed)
    return faults
