#!/usr/bin/env python3
"""Whole models through torch.compile, with random weights, checked against eager mode.

On a GPU: the time of a step, peak memory and cold compile time, beside eager mode and Inductor.
With none: kernels, bytes moved and cold compile time, on the simulator and for small inputs.
Each contender has a process of its own, and empty caches.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import networks
import torch

Figures = dict[str, Any]
Step = Callable[[], torch.Tensor]
#: Wraps a function in torch.compile, or leaves it.
Compiler = Callable[[Any], Any]

WARM_UPS, REPEATS = 5, 30
#: The error's root mean square over the result's, for bf16 through all the layers.
TOLERANCE = 0.05
CACHES = "RADDLE_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"


def inference(model: torch.nn.Module, *inputs: torch.Tensor) -> Step:
    model.bfloat16().eval().requires_grad_(False)
    return lambda: model(*inputs)


def gpt2(compile_: Compiler, is_full: bool) -> Step:
    ids = torch.randint(50257, (8, 1024) if is_full else (1, 64))
    return inference(compile_(networks.Gpt2()), ids)


def bert(compile_: Compiler, is_full: bool) -> Step:
    batch, length = (16, 512) if is_full else (1, 64)
    is_token = torch.arange(length) < torch.randint(length // 2, length, (batch, 1))
    return inference(compile_(networks.Bert()), torch.randint(30522, (batch, length)), is_token)


def resnet50(compile_: Compiler, is_full: bool) -> Step:
    images = torch.randn((64, 3, 224, 224) if is_full else (1, 3, 160, 160), dtype=torch.bfloat16)
    return inference(compile_(networks.resnet50()), images)


def gpt2_training(compile_: Compiler, is_full: bool) -> Step:
    """Loss and gradients under autocast, and AdamW. For the simulator the model is narrower."""
    model = networks.Gpt2() if is_full else networks.Gpt2(vocabulary=2003, width=128)
    ids, labels = torch.randint(model.words.num_embeddings, (2, 8, 1024) if is_full else (2, 1, 64))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, foreach=True)
    forward, update = compile_(model), compile_(optimizer.step)

    def step() -> torch.Tensor:
        optimizer.zero_grad()
        with torch.autocast(ids.device.type, torch.bfloat16):
            loss = forward(ids, labels)
        loss.backward()
        update()
        return model.places.weight.grad

    return step


MODELS = {model.__name__: model for model in (gpt2, bert, resnet50, gpt2_training)}


def build(name: str, contender: str, device: str) -> Step:
    options = {"strict": True} if contender == "raddle" else None

    def compile_(function: Any) -> Any:
        if contender == "eager":
            return function
        return torch.compile(function, backend=contender, options=options, dynamic=False)

    torch.manual_seed(0)
    with torch.device(device):
        return MODELS[name](compile_, device == "cuda")


def time_steps(step: Step) -> Figures:
    for _ in range(WARM_UPS):
        step()
    torch.cuda.reset_peak_memory_stats()
    events = [torch.cuda.Event(enable_timing=True) for _ in range(REPEATS + 1)]
    events[0].record()
    for event in events[1:]:
        step()
        event.record()
    torch.cuda.synchronize()
    times = [start.elapsed_time(end) / 1000 for start, end in zip(events, events[1:], strict=False)]
    return {
        "step_seconds": statistics.median(times),
        "peak_bytes": torch.cuda.max_memory_allocated(),
    }


def measure(name: str, contender: str, device: str) -> Figures:
    import raddle.torch  # noqa: F401

    warnings.simplefilter("ignore", raddle.torch.SimulatorWarning)
    want, step = build(name, "eager", device)().float(), build(name, contender, device)
    error = float((step().float() - want).norm() / want.norm())
    del want
    if not error < TOLERANCE:
        sys.exit(f"the result is off by {error:.3g} of its size")
    # Dynamo's record covers tracing and the back end, for backward graphs too.
    records = torch._dynamo.utils.get_compilation_metrics()
    figures = {"error": error, "compile_seconds": sum(r.duration_us or 0 for r in records) / 1e6}
    if device == "cuda":
        return figures | time_steps(step)
    counts = raddle.device("sim").counters()
    return figures | {key: counts[key] for key in ("launches", "footprint_bytes", "mma_flops")}


def measure_apart(name: str, contender: str, device: str) -> Figures:
    with tempfile.TemporaryDirectory() as scratch:
        caches = {variable: f"{scratch}/{variable}" for variable in CACHES}
        command = [sys.executable, __file__, name, "--device", device, "--contender", contender]
        environment = {"RADDLE_SIM_CHECKS": "0", **os.environ, **caches}
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        return {"failure": done.stderr[-2000:].strip() or f"exit status {done.returncode}"}
    figures: Figures = json.loads(done.stdout.splitlines()[-1])
    return figures


def describe(figures: Figures) -> str:
    text = f"compiled in {figures['compile_seconds']:.1f} s, "
    if "step_seconds" in figures:
        return text + f"{figures['step_seconds'] * 1e3:.2f} ms, {figures['peak_bytes'] >> 20} MiB"
    return (
        text + f"{figures['launches']:.0f} kernels, {figures['footprint_bytes'] / 1e6:.0f} MB moved"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"default: {' '.join(MODELS)}")
    found = "cuda" if torch.cuda.is_available() else "cpu"
    parser.add_argument("--device", choices=["cuda", "cpu"], default=found)
    parser.add_argument("--json", type=Path, help="write all figures to this file")
    parser.add_argument("--contender", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.names) - set(MODELS):
        parser.error(f"no such model: {' '.join(sorted(unknown))}")
    if options.contender:
        print(json.dumps(measure(options.names[0], options.contender, options.device)))
        return 0

    on_gpu, report = options.device == "cuda", {}
    print(torch.cuda.get_device_name() if on_gpu else "simulator: counts, not speeds")
    for name in options.names or MODELS:
        for contender in ("raddle", "inductor", "eager") if on_gpu else ("raddle",):
            figures = report[f"{name} {contender}"] = measure_apart(name, contender, options.device)
            failure = figures.get("failure")
            verdict = "FAIL" if failure else "ok  "
            print(f"{verdict} {name}, {contender}: {failure or describe(figures)}", flush=True)
            if options.json:
                options.json.write_text(json.dumps(report, indent=2) + "\n")
    return int(any("failure" in figures for figures in report.values()))


if __name__ == "__main__":
    sys.exit(main())
