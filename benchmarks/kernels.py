"""The programs of `cases/`, with their results checked.

On a GPU each is timed beside PyTorch's, Triton's and a device copy. On the simulator it is counted
beside a Triton kernel. A rehearsal takes the steps of a timing on the simulator, and has no times.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import importlib.util
import json
import tempfile
from collections.abc import Callable, Iterator
from inspect import signature
from pathlib import Path
from typing import Any

import cases
import loops
import numpy as np
from case import BF16, CASES, REPEATED_WHEN_SMALL, Array, Case
from device import Device
from section import Checked, Jobs, Method, Row, Section, Setup, each, paired

WARM_UPS = 5
REPEATS = 40


@contextlib.contextmanager
def compiled(setup: Setup, case: Case, *options: str) -> Iterator[Path]:
    """The artifact, with its source beside it."""
    with tempfile.TemporaryDirectory() as scratch:
        source, artifact = Path(scratch, "case.mlir"), Path(scratch, "case.so")
        source.write_text(case.program)
        setup.raddle("compile", source, "--arch", setup.arch, *options, "-o", artifact)
        yield artifact


def derive(case: Case, counts: dict[str, float]) -> dict[str, float]:
    return {
        "instructions": 32 * counts["warp_instructions"] / case.elements,
        "traffic": counts["footprint_bytes"] / case.moved_bytes,
        "requested": counts["sector_bytes"] / case.moved_bytes,
        "launches": counts["launches"],
    }


def simulate(setup: Setup, case: Case, artifact: Path) -> dict[str, float]:
    folder, stats = artifact.parent, artifact.with_name("stats.json")
    words: list[object] = ["run", artifact, "--device", "sim", "--stats", stats]
    for number, argument in enumerate(case.arguments):
        np.save(path := folder / f"argument{number}.npy", argument)
        words += ["--input", path]
    setup.raddle(*words, "--output-dir", folder)
    case.check([np.load(folder / f"result{number}.npy") for number in range(len(case.results))])
    return derive(case, json.loads(stats.read_text()))


def find_triton_peer(name: str) -> Any:
    family = CASES[name].__module__.replace(cases.__name__, "peers", 1)
    if not importlib.util.find_spec(family):
        return None
    return getattr(importlib.import_module(family), name, None)


def inspect(setup: Setup, label: str, modules: list[str]) -> dict[str, float]:
    reports, listings = zip(
        *map(importlib.import_module("triton_sim").assemble, modules), strict=True
    )
    setup.save_listing(label, "".join(modules), "".join(listings))
    kernels = [kernel for report in reports for kernel in report.values()]
    return {
        "registers": max(kernel["registers"] for kernel in kernels),
        "spilled": sum(kernel["spill_bytes"] for kernel in kernels),
    }


def count_triton(setup: Setup, name: str, case: Case, peer: Any) -> dict[str, float]:
    results = [result.blank() for result in case.results]
    simulator = importlib.import_module("triton_sim").Simulator(setup.build, setup.arch)
    counts, modules = simulator.run(peer(setup.arch, *case.arguments, *results))
    case.check(results)
    return derive(case, counts) | inspect(setup, f"{name}.triton", modules)


def count(setup: Setup, name: str) -> list[Row]:
    case = CASES[name](False)
    with compiled(setup, case) as artifact:
        ours = simulate(setup, case, artifact)
        if setup.alone or not (peer := find_triton_peer(name)):
            return [
                Row(f"{name} {setup.arch}", "", Method.SIMULATOR, Checked.OURS, paired(ours, {}))
            ]
        source = artifact.with_suffix(".mlir")
        ptx = setup.raddle("compile", source, "--arch", setup.arch, "--emit", "ptx")
        tile = setup.read_tile(source, setup.arch) if "like" in signature(peer).parameters else {}
    ours |= inspect(setup, f"{name}.raddle", [ptx])
    theirs, note = count_triton(setup, name, case, peer), ""
    if tile:
        note = f"{theirs['instructions']:.3g} with Triton's large tile"
        theirs = count_triton(setup, name, case, functools.partial(peer, like=tile))
    figures = paired(ours, theirs)
    return [Row(f"{name} {setup.arch}", "Triton", Method.SIMULATOR, Checked.BOTH, figures, note)]


def count_host_work(setup: Setup, name: str) -> list[Row]:
    case, counts = CASES[name](False), []
    assert case.loop
    for options in [], ["--host-control"]:
        with compiled(setup, case, *options) as artifact:
            counts.append(loops.count_host_work(case, artifact, setup.build, setup.arch))
    figures, note = paired(*counts), f"{case.loop.trips} trips"
    return [
        Row(f"{name} {setup.arch}", "host control", Method.SIMULATOR, Checked.BOTH, figures, note)
    ]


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
    peers = {case.peer_name: functools.partial(case.peer, *values)}
    # For these two, torch.compile would only call the same library.
    if case.peer_name not in ("cuBLAS", "cuDNN"):
        peers["torch.compile"] = functools.partial(torch.compile(case.peer, dynamic=False), *values)
    return peers | bind_triton(name, case, arch)


def take_turns(setup: Setup, name: str, case: Case, artifact: Path) -> dict[str, list[float]]:
    """So that all meet the same clocks. Each starts with a cold cache. Returns their seconds."""
    rehearsal = setup.device == "rehearsal"
    driver = str(setup.build / "lib" / "libraddle_sim.so") if rehearsal else "libcuda.so.1"
    device = Device(setup.build, driver)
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
    return {contender: seconds[WARM_UPS:] for contender, seconds in samples.items()}


def describe_time(case: Case, seconds: list[float]) -> dict[str, float]:
    low, median, high = map(float, np.percentile(seconds, [10, 50, 90]))
    unit, amount = ("TFLOP/s", case.flops) if case.flops else ("TB/s", case.moved_bytes)
    if case.loop:
        unit, amount = "trips/ms", case.loop.trips * 10**9
    return {
        "µs": median * 1e6,
        "spread %": (high - low) / median * 100,
        unit: amount / median / 1e12,
    }


def time(setup: Setup, name: str) -> list[Row]:
    case = CASES[name](setup.device == "cuda")
    with compiled(setup, case) as artifact:
        samples = take_turns(setup, name, case, artifact)
    ours = describe_time(case, samples.pop("raddle"))
    if setup.device == "rehearsal":
        return [Row(name, peer, Method.REHEARSED, Checked.OURS, {}) for peer in samples or [""]]
    rows = []
    for peer, seconds in samples.items():
        checked = Checked.BOTH if peer == "Triton" else Checked.OURS
        rows.append(
            Row(name, peer, Method.GPU, checked, paired(ours, describe_time(case, seconds)))
        )
    return rows


def for_families(
    measure: Callable[[Setup, str], list[Row]], *families: str
) -> Callable[[Setup], Jobs]:
    modules = [f"{cases.__name__}.{family}" for family in families]
    names = [name for module in modules for name in CASES if CASES[name].__module__ == module]
    distinct = [name for name in names if name not in REPEATED_WHEN_SMALL]
    return lambda setup: each(measure, setup, distinct)


TIMINGS = Section(
    "timings",
    "Kernels on a GPU",
    "The median of 40 calls with a cold L2 cache. The spread is from the 10th to the 90th"
    " percentile.",
    lambda setup: each(time, setup, [] if setup.device == "sim" else CASES),
)
MEMORY = Section(
    "memory",
    "Programs that memory bounds",
    "Counts, not speeds. The simulator runs the kernels that a GPU would, on 128 to 2,048 rows.",
    for_families(count, "memory"),
)
PRODUCTS = Section(
    "products",
    "Products, convolutions and attention at small sizes",
    "Counts of whole kernels, not speeds. Raddle picks small tiles here, to fill the GPU. Where a"
    " row has a note,\nTriton's kernel has Raddle's tile (in attention, its rows), and the note"
    " counts it with the full size's tile,\nwhich takes fewer instructions but makes only a few"
    " blocks. Jobs that shrink to one program have one row.",
    for_families(count, "products", "convolutions", "attention"),
)
LOOPS = Section(
    "loops",
    "Loops that stay on the GPU",
    "One warm call, beside the same program compiled with `--host-control`. The host's µs are"
    " wall time\nin `raddleCall` and Python's call of it, less the time inside the driver,"
    " with kernels switched off.",
    for_families(count_host_work, "control"),
)
