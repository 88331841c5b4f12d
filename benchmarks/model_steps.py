"""Measures one model for one contender, and prints JSON. Takes MODEL CONTENDER cuda|cpu."""

from __future__ import annotations

import json
import statistics
import sys
import warnings
from collections.abc import Callable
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


if __name__ == "__main__":
    print(json.dumps(measure(*sys.argv[1:])))
