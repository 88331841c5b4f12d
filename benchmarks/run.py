#!/usr/bin/env python3
"""Compiles each benchmark, checks its result, and reports what this machine can measure.

On a GPU that is its time, beside eager PyTorch's, torch.compile's and a device copy's. On the
simulator it is counts, which are not speeds, beside a Triton kernel's. A rehearsal takes the steps
of a timing on the simulator, and reports no time.
"""

from __future__ import annotations

import argparse
import functools
import importlib
import importlib.util
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cases
import loops
import numpy as np
from case import BF16, CASES, Array, Case, Failure
from device import Device, DeviceError

Figures = dict[str, Any]

WARM_UPS = 5
REPEATS = 40
COUNTS = ["launches", "traffic", "requested", "coalescing", "access_bytes", "bank_conflicts"]
COUNTS += ["instructions", "mma_flops"]


def raddle(build: Path, *words: object) -> str:
    command = [str(word) for word in (build / "bin" / "raddle", *words)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise Failure(done.stderr.strip() or f"raddle ended with status {done.returncode}")
    return done.stdout


def derive(case: Case, counts: Figures) -> Figures:
    return counts | {
        "traffic": counts["footprint_bytes"] / case.moved_bytes,
        "requested": counts["sector_bytes"] / case.moved_bytes,
        "instructions": 32 * counts["warp_instructions"] / case.elements,
    }


def count(case: Case, artifact: Path, build: Path) -> Figures:
    folder, stats = artifact.parent, artifact.with_name("stats.json")
    words: list[object] = ["run", artifact, "--device", "sim", "--stats", stats]
    for number, argument in enumerate(case.arguments):
        np.save(path := folder / f"argument{number}.npy", argument)
        words += ["--input", path]
    raddle(build, *words, "--output-dir", folder)
    case.check([np.load(folder / f"result{number}.npy") for number in range(len(case.results))])
    return {"counts": derive(case, json.loads(stats.read_text()))}


def find_triton_peer(name: str) -> Any:
    family = CASES[name].__module__.replace(cases.__name__, "peers", 1)
    if not importlib.util.find_spec(family):
        return None
    return getattr(importlib.import_module(family), name, None)


def count_triton(name: str, case: Case, ptx: str, options: argparse.Namespace) -> Figures:
    """Runs the benchmark's Triton peer, if it has one, and assembles both contenders' PTX."""
    if not (peer := find_triton_peer(name)):
        return {}
    triton_sim = importlib.import_module("triton_sim")
    results = [result.blank() for result in case.results]
    launches = peer(options.arch, *case.arguments, *results)
    counts, modules = triton_sim.Simulator(options.build, options.arch).run(launches)
    case.check(results)

    def inspect(contender: str, modules: list[str]) -> Figures:
        kernels, listings = zip(*map(triton_sim.assemble, modules), strict=True)
        if options.keep:
            options.keep.mkdir(parents=True, exist_ok=True)
            (options.keep / f"{name}.{contender}.ptx").write_text("".join(modules))
            (options.keep / f"{name}.{contender}.sass").write_text("".join(listings))
        return {kernel: resources for some in kernels for kernel, resources in some.items()}

    return {
        "kernels": inspect("raddle", [ptx]),
        "triton": {"counts": derive(case, counts), "kernels": inspect("triton", modules)},
    }


def bind_triton(name: str, case: Case, arch: str) -> dict[str, Callable[[], object]]:
    if not (peer := find_triton_peer(name)):
        return {}
    results = [result.blank() for result in case.results]
    launches = importlib.import_module("triton_gpu").Launches(peer(arch, *case.arguments, *results))
    launches()
    case.check([launches.download(result) for result in results])
    return {"Triton": launches}


def bind_peers(name: str, case: Case, arch: str) -> dict[str, Callable[[], object]]:
    torch = importlib.import_module("torch")

    def upload(value: Array | np.generic) -> object:
        if isinstance(value, np.generic):
            return value.item()
        if value.dtype == BF16:
            return torch.from_numpy(value.view(np.int16)).view(torch.bfloat16).cuda()
        return torch.from_numpy(value).cuda()

    values = torch, *map(upload, case.arguments)
    if case.loop:
        peers = loops.bind_torch(case.loop, "cuda", *values)
        return peers | loops.bind_jax(case.loop, case.arguments)
    eager = {case.peer_name: functools.partial(case.peer, *values)}
    # For these, torch.compile would only call the same library.
    if case.peer_name in ("cuBLAS", "cuDNN"):
        return {**eager, **bind_triton(name, case, arch)}
    compiled = torch.compile(case.peer, dynamic=False)
    return {**eager, "torch.compile": functools.partial(compiled, *values)}


def measure(name: str, case: Case, artifact: Path, device: Device, rehearsal: bool) -> Figures:
    """Contenders take turns, so that they meet the same clocks. Each starts with a cold cache."""
    results = [device.upload(result.blank()) for result in case.results]
    arguments = [device.upload(argument) for argument in case.arguments]
    contenders: dict[str, Callable[[], object]] = {
        "raddle": device.bind(artifact, arguments, results, cubin_only=not rehearsal)
    }
    if not case.flops and not case.loop:
        contenders["device copy"] = device.make_copy(case.moved_bytes // 2)
    if not rehearsal:
        contenders |= bind_peers(name, case, device.arch)
    # This also keeps the device busy while the host queues the work.
    flush_cache = device.make_fill(case.moved_bytes if rehearsal else 8 * device.cache_bytes)

    samples: dict[str, list[float]] = {contender: [] for contender in contenders}
    for _ in range(WARM_UPS + (1 if rehearsal else REPEATS)):
        for contender, work in contenders.items():
            flush_cache()
            samples[contender].append(device.time(work))
    case.check(
        [device.download(r, want.dtype) for r, want in zip(results, case.results, strict=True)]
    )
    device.free_all()

    unit, amount = ("TFLOP/s", case.flops) if case.flops else ("TB/s", case.moved_bytes)
    if case.loop:
        unit, amount = "trips/ms", case.loop.trips * 10**9
    timings = {}
    for contender, seconds in samples.items():
        low, median, high = map(float, np.percentile(seconds[WARM_UPS:], [10, 50, 90]))
        timings[contender] = {
            "seconds": median,
            "p10": low,
            "p90": high,
            unit: amount / median / 1e12,
        }
    return {"rehearsed": list(timings)} if rehearsal else {"unit": unit, "timings": timings}


def describe_counts(figures: Figures) -> str:
    parts = [f"{key} {round(figures['counts'][key], 2)}" for key in COUNTS]
    if kernels := figures.get("kernels", {}).values():
        parts += [f"registers {max(kernel['registers'] for kernel in kernels)}"]
        parts += [f"spill_bytes {sum(kernel['spill_bytes'] for kernel in kernels)}"]
    return ", ".join(parts)


def describe(figures: Figures) -> str:
    parts = [f"compiled in {figures['compile_seconds']:.2f} s"]
    for name, timing in figures.get("timings", {}).items():
        text = f"{name} {timing[figures['unit']]:.3g} {figures['unit']}"
        ratio = timing["seconds"] / figures["timings"]["raddle"]["seconds"]
        parts.append(text if name == "raddle" else f"{text} (raddle has {ratio:.2f} of its speed)")
    lines = [", ".join(parts)]
    for name, counted in [("raddle", figures), ("triton", figures.get("triton", {}))]:
        if "counts" in counted:
            lines.append(f"{name}: {describe_counts(counted)}")
    lines += [f"{name}: {loops.describe(use)}" for name, use in figures.get("host", {}).items()]
    return "\n       ".join(lines)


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


def run_case(name: str, options: argparse.Namespace, device: Device | None) -> Figures:
    rehearsal = options.device == "rehearsal"
    case = CASES[name](device is not None and not rehearsal)
    with tempfile.TemporaryDirectory() as scratch:
        source, artifact = Path(scratch, f"{name}.mlir"), Path(scratch, f"{name}.so")
        source.write_text(case.program)
        start = time.perf_counter()
        words = "compile", source, "--arch", options.arch
        raddle(options.build, *words, "-o", artifact)
        figures = {"shape": case.results[0].shape, "compile_seconds": time.perf_counter() - start}
        if device:
            return figures | measure(name, case, artifact, device, rehearsal)
        figures |= count(case, artifact, options.build)
        if case.loop:
            steered = artifact.with_name("host.so")
            raddle(options.build, *words, "--host-control", "-o", steered)
            figures["host"] = {
                name: loops.count_host_work(case, case.loop, path, options.build, options.arch)
                for name, path in [("raddle", artifact), ("--host-control", steered)]
            }
        if options.triton:
            ptx = raddle(options.build, *words, "--emit", "ptx")
            figures |= count_triton(name, case, ptx, options)
        return figures


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="default: all")
    parser.add_argument("--list", action="store_true", help="only print the names")
    parser.add_argument("--device", choices=["auto", "cuda", "sim", "rehearsal"], default="auto")
    parser.add_argument("--arch", choices=["sm_80", "sm_90"], help="default: the GPU's, or sm_90")
    parser.add_argument("--build", type=Path, default=Path("build"), help="holds bin/ and lib/")
    parser.add_argument("--json", type=Path, help="write all figures to this file")
    parser.add_argument("--triton", action="store_true", help="on the simulator, count Triton too")
    parser.add_argument(
        "--keep", type=Path, help="with --triton, write PTX and SASS to this folder"
    )
    options = parser.parse_args()
    if options.list:
        print(*CASES, sep="\n")
        return 0
    if unknown := set(options.names) - set(CASES):
        parser.error(f"no such benchmark: {' '.join(sorted(unknown))}")
    options.build = options.build.resolve()

    device = open_device(options)
    arch = options.arch = options.arch or (device.arch if device else "sm_90")
    timed = device is not None and options.device != "rehearsal"
    report: Figures = {"device": device.name if device else "simulator", "arch": arch, "cases": {}}
    print(f"{report['device']}, {arch}" + ("" if timed else ": counts at small sizes, not speeds"))
    for name in options.names or CASES:
        try:
            figures = run_case(name, options, device)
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
