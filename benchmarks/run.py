#!/usr/bin/env python3
"""Runs the benchmarks that this machine allows, and reports each beside its peers.

A name is a section, a job, or SECTION/JOB. Results gather in a folder, job by job, and the report
covers all that the folder holds.
"""

from __future__ import annotations

import argparse
import importlib
import os
import re
import shutil
import sys
from pathlib import Path

import attention_loops
import compile_time
import kernels
import models
import product_loops
import report
import stock_copies
import weights
from case import Failure
from device import Device, DeviceError
from section import Jobs, Section, Setup

#: The most telling first.
SECTIONS = [
    kernels.TIMINGS,
    kernels.MEMORY,
    product_loops.SECTION,
    attention_loops.SECTION,
    kernels.PRODUCTS,
    kernels.LOOPS,
    compile_time.COLD,
    compile_time.CACHE,
    compile_time.PROGRAMS,
    weights.SECTION,
    stock_copies.SECTION,
    models.SECTION,
]


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="sections:\n" + "\n".join(f"  {s.name:17}{s.title}" for s in SECTIONS),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("names", nargs="*", help="default: all")
    add("--list", action="store_true", help="only print the jobs")
    add("--out", type=Path, default=Path("build/bench"), help="the folder (default: %(default)s)")
    add("--resume", action="store_true", help="skip the jobs that have passed in that folder")
    add("--report-only", action="store_true", help="run nothing, and write the report again")
    add("--publish", type=Path, metavar="PAGE", help="also put the report at the end of this page")
    add("--no-plots", action="store_true", help="so that matplotlib is not needed")
    add("--alone", action="store_true", help="with no GPU, leave out the peers to be installed")
    add("--device", choices=["auto", "cuda", "sim", "rehearsal"], default="auto")
    add("--arch", choices=["sm_80", "sm_90"], help="default: the GPU's, or sm_90")
    add("--build", type=Path, default=Path("build"), help="holds bin/ and lib/")
    add("--timeout", type=float, default=600, help="seconds for one timed compilation")
    add("--programs", type=Path, action="append", default=[], help="a folder besides examples/")
    add("--torch-python", type=Path, default=Path(sys.executable), help="one that has PyTorch")
    add("--keep", type=Path, help="write Raddle's and Triton's PTX and SASS to this folder")
    return parser


def set_up(options: argparse.Namespace) -> tuple[Setup, str]:
    """Also returns the machine, in words."""
    build, device, arch = options.build.resolve(), "sim", "sm_90"
    processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    machine = f"{len(os.sched_getaffinity(0))} cores of {processor}"
    if options.device == "rehearsal":
        device = "rehearsal"
    elif options.device != "sim":
        try:
            gpu = Device(build, "libcuda.so.1")
            device, arch, machine = "cuda", gpu.arch, f"{gpu.name} and {machine}"
        except DeviceError as error:
            if options.device == "cuda":
                sys.exit(f"error: {error}")
    shared = ["alone", "timeout", "torch_python", "keep", "programs"]
    setup = Setup(build, device, options.arch or arch, **{k: vars(options)[k] for k in shared})
    return setup, machine


def select(setup: Setup, names: list[str]) -> dict[str, Jobs]:
    """Raises KeyError for a name that picks nothing."""
    chosen: dict[str, Jobs] = {section.name: {} for section in SECTIONS}
    unused = set(names)
    for section in SECTIONS:
        for name, job in section.jobs(setup).items():
            spellings = {section.name, name, f"{section.name}/{name}"}
            if not names or spellings & set(names):
                chosen[section.name][name] = job
                unused -= spellings
    if unused:
        raise KeyError(" ".join(sorted(unused)))
    return chosen


def run_section(section: Section, jobs: Jobs, machine: str, folder: Path, resume: bool) -> bool:
    outcomes, passed = report.load(folder, section), True
    for name, job in jobs.items():
        if resume and name in outcomes and not outcomes[name].error:
            continue
        try:
            outcomes[name] = report.Outcome(machine, job())
        except (Failure, DeviceError) as error:
            outcomes[name], passed = report.Outcome(machine, error=str(error)), False
            print(f"FAIL {section.name}/{name}: {error}", flush=True)
        for row in outcomes[name].rows:
            print(f"ok   {section.name}/{report.summarize(row)}", flush=True)
        report.store(folder, section, outcomes)
    return passed


def write_report(folder: Path, with_plots: bool) -> None:
    for section in SECTIONS:
        picture = folder / f"{section.name}.svg"
        picture.unlink(missing_ok=True)
        if with_plots:
            rows = report.collect_rows(report.load(folder, section))
            importlib.import_module("plots").plot(rows, picture)
    text = report.render(folder, SECTIONS, Path())
    (folder / "report.md").write_text(f"## Raddle's benchmarks\n\n{text}")


def publish(folder: Path, page: Path) -> None:
    """The plots go to a folder of the page's name."""
    (plots := page.with_suffix("")).mkdir(exist_ok=True)
    for name in (f"{section.name}.svg" for section in SECTIONS):
        (plots / name).unlink(missing_ok=True)
        if (folder / name).exists():
            shutil.copy(folder / name, plots)
    head = page.read_text().partition(report.MARKER)[0]
    page.write_text(f"{head}{report.MARKER}\n{report.render(folder, SECTIONS, Path(plots.name))}")


def main() -> int:
    parser = make_parser()
    options = parser.parse_args()
    for path in filter(None, [options.publish, *options.programs]):
        if not path.exists():
            parser.error(f"{path} does not exist")
    setup, machine = set_up(options)
    try:
        chosen = select(setup, options.names)
    except KeyError as error:
        parser.error(f"nothing of this name can run here: {error.args[0]}; --list says what can")
    if options.list:
        print(*(f"{section}/{name}" for section, jobs in chosen.items() for name in jobs), sep="\n")
        return 0

    options.out.mkdir(parents=True, exist_ok=True)
    passed = True
    try:
        for section in [] if options.report_only else SECTIONS:
            jobs = chosen[section.name]
            passed &= run_section(section, jobs, machine, options.out, options.resume)
    finally:
        write_report(options.out, not options.no_plots)
    if options.publish:
        publish(options.out, options.publish)
    print(f"The report is {options.out / 'report.md'}", file=sys.stderr)
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
