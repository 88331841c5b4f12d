"""Compares random programs between the simulator and the reference.

The seeds that agreed are kept in FOLDER, for as long as the build and the generator stay the same.
So a run that was interrupted goes on where it stopped.
"""

from __future__ import annotations

import argparse
import os
import sys
from pathlib import Path

from harness import BUILD

from fuzz.campaign import check_seed, count_faults, describe
from fuzz.planted import BUGS, count_found
from fuzz.programs import THEMES, arch_of, from_seed, theme_of
from fuzz.shrinking import save, smallest


def _shrink(seed: int, folder: Path, runs: int) -> int:
    fault = check_seed(seed)
    print(describe(seed, fault), flush=True)
    program = smallest(seed, fault, runs) if fault else from_seed(seed)
    save(program, arch_of(seed), folder)
    print(
        f"{folder / 'program.mlir'} has {len(program.text.splitlines())} lines; the first runs it"
    )
    return int(bool(fault))


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev fuzz", description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000, help="how many seeds")
    parser.add_argument("--theme", choices=THEMES, help="leave out the other themes' seeds")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--folder", type=Path, default=BUILD / "random-programs")
    parser.add_argument("--shrink", type=int, metavar="SEED", help="save its program, made small")
    parser.add_argument("--runs", type=int, default=300, help="the most that shrinking may take")
    parser.add_argument(
        "--planted",
        type=int,
        nargs="*",
        metavar="N",
        help="look for the bugs of planted.toml, or for these; it edits the checkout meanwhile",
    )
    options = parser.parse_args()
    if options.shrink is not None:
        return _shrink(options.shrink, options.folder / str(options.shrink), options.runs)
    every = range(options.first, options.first + options.count)
    seeds = [seed for seed in every if options.theme in (None, theme_of(seed))]
    if options.planted is not None:
        bugs = [BUGS[number - 1] for number in options.planted] or BUGS
        found = count_found(bugs, seeds, options.jobs)
        print(f"{found} of {len(bugs)} bugs were found")
        return int(found < len(bugs))
    faults = count_faults(seeds, options.jobs, options.folder)
    print(f"{len(seeds) - faults} of {len(seeds)} seeds agree")
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
