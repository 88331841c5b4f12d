#!/usr/bin/env python3
"""Compiles each benchmark, checks its result, and reports what this machine can measure.

On a GPU that is its time, beside PyTorch's and a device copy's. On the simulator it is counts,
which are not speeds. A rehearsal takes the steps of a timing on the simulator, and reports no time.
"""

from __future__ import annotations

import argparse
import functools
import importlib
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from cases import CASES, Array, Case
from device import Device, DeviceError

Figures = dict[str, Any]

WARM_UPS = 5
REPEATS = 40
SAMPLED_ELEMENTS = 1 << 20
COUNTS = ["launches", "traffic", "coalescing", "bank_conflicts", "mma_flops", "warp_instructions"]


class Failure(Exception):
    pass


def raddle(build: Path, *words: object) -> None:
    command = [str(word) for word in (build / "bin" / "raddle", *words)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise Failure(done.stderr.strip() or f"raddle ended with status {done.returncode}")


def check(case: Case, result: Array) -> None:
    """Compares the first row, the last and a sample. No element anywhere may be left NaN."""
    if result.shape != case.shape or np.isnan(result).any():
        raise Failure("the result is incomplete")
    count = min(len(result), SAMPLED_ELEMENTS // result[0].size)
    rows = np.r_[0, len(result) - 1, np.random.default_rng().integers(len(result), size=count)]
    want = case.answer(rows)
    allowed = case.tolerance * (np.abs(want) + np.sqrt(np.mean(want**2)))
    if wrong := np.count_nonzero(np.abs(result[rows] - want) > allowed):
        raise Failure(f"{wrong} of {want.size} sampled elements are wrong")


def count(case: Case, artifact: Path, build: Path) -> Figures:
    result, stats = artifact.with_name("result.npy"), artifact.with_name("stats.json")
    words: list[object] = ["run", artifact, "--device", "sim", "--output", result, "--stats", stats]
    for number, argument in enumerate(case.arguments):
        np.save(path := artifact.with_name(f"argument{number}.npy"), argument)
        words += ["--input", path]
    raddle(build, *words)
    check(case, np.load(result))
    counts = json.loads(stats.read_text())
    return {"counts": {**counts, "traffic": counts["footprint_bytes"] / case.moved_bytes}}


def bind_peer(case: Case) -> Callable[[], object]:
    torch = importlib.import_module("torch")
    values = [torch.from_numpy(a).cuda() if a.ndim else a.item() for a in case.arguments]
    return functools.partial(case.peer, torch, *values)


def measure(case: Case, artifact: Path, device: Device, rehearsal: bool) -> Figures:
    """Contenders take turns, so that they meet the same clocks. Each starts with a cold cache."""
    result = device.upload(np.full(case.shape, np.nan, case.dtype))
    arguments = [device.upload(argument) for argument in case.arguments]
    contenders: dict[str, Callable[[], object]] = {
        "raddle": device.bind(artifact, arguments, result, cubin_only=not rehearsal)
    }
    if not case.flops:
        contenders["device copy"] = device.make_copy(case.moved_bytes // 2)
    if not rehearsal:
        contenders[case.peer_name] = bind_peer(case)
    # This also keeps the device busy while the host queues the work.
    flush_cache = device.make_fill(case.result_bytes if rehearsal else 8 * device.cache_bytes)

    samples: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(WARM_UPS + (1 if rehearsal else REPEATS)):
        for name, work in contenders.items():
            flush_cache()
            samples[name].append(device.time(work))
    check(case, device.download(result, case.dtype))
    device.free_all()

    unit, amount = ("TFLOP/s", case.flops) if case.flops else ("TB/s", case.moved_bytes)
    timings = {}
    for name, seconds in samples.items():
        low, median, high = map(float, np.percentile(seconds[WARM_UPS:], [10, 50, 90]))
        timings[name] = {"seconds": median, "p10": low, "p90": high, unit: amount / median / 1e12}
    return {"rehearsed": list(timings)} if rehearsal else {"unit": unit, "timings": timings}


def describe(figures: Figures) -> str:
    parts = [f"compiled in {figures['compile_seconds']:.2f} s"]
    if counts := figures.get("counts"):
        parts += [f"{key} {round(counts[key], 2)}" for key in COUNTS]
    for name, timing in figures.get("timings", {}).items():
        text = f"{name} {timing[figures['unit']]:.3g} {figures['unit']}"
        ratio = timing["seconds"] / figures["timings"]["raddle"]["seconds"]
        parts.append(text if name == "raddle" else f"{text} (raddle has {ratio:.2f} of its speed)")
    return ", ".join(parts)


def open_device(options: argparse.Namespace) -> Device | None:
    if options.device == "sim":
        return None
    if options.device == "rehearsal":
        return Device(options.build, str(options.build / "lib" / "libraddle_sim.so"))
    try:
        return Device(options.build, "libcuda.so.1")
    except DeviceError as error:
        if options.device == "cuda":
            sys.exit(f"error: {error}")
        return None


def run_case(name: str, options: argparse.Namespace, device: Device | None, arch: str) -> Figures:
    rehearsal = options.device == "rehearsal"
    case = CASES[name](device is not None and not rehearsal)
    with tempfile.TemporaryDirectory() as scratch:
        source, artifact = Path(scratch, f"{name}.mlir"), Path(scratch, f"{name}.so")
        source.write_text(case.program)
        start = time.perf_counter()
        raddle(options.build, "compile", source, "--arch", arch, "-o", artifact)
        figures = {"shape": case.shape, "compile_seconds": time.perf_counter() - start}
        if device:
            return figures | measure(case, artifact, device, rehearsal)
        return figures | count(case, artifact, options.build)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"some of: {' '.join(CASES)}")
    parser.add_argument("--device", choices=["auto", "cuda", "sim", "rehearsal"], default="auto")
    parser.add_argument("--arch", choices=["sm_80", "sm_90"], help="default: the GPU's, or sm_90")
    parser.add_argument("--build", type=Path, default=Path("build"), help="holds bin/ and lib/")
    parser.add_argument("--json", type=Path, help="write all figures to this file")
    options = parser.parse_args()
    if unknown := set(options.names) - set(CASES):
        parser.error(f"no such benchmark: {' '.join(sorted(unknown))}")
    options.build = options.build.resolve()

    device = open_device(options)
    arch = options.arch or (device.arch if device else "sm_90")
    timed = device is not None and options.device != "rehearsal"
    report: Figures = {"device": device.name if device else "simulator", "arch": arch, "cases": {}}
    print(f"{report['device']}, {arch}" + ("" if timed else ": counts at small sizes, not speeds"))
    for name in options.names or CASES:
        try:
            figures = run_case(name, options, device, arch)
            print(f"ok   {name}: {describe(figures)}", flush=True)
        except (Failure, DeviceError) as error:
            figures = {"error": str(error)}
            print(f"FAIL {name}: {error}", flush=True)
        report["cases"][name] = figures
        if options.json:
            options.json.write_text(json.dumps(report, indent=2) + "\n")
    return int(any("error" in figures for figures in report["cases"].values()))


if __name__ == "__main__":
    sys.exit(main())
