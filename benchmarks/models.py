"""Whole models through torch.compile, with random weights, checked against eager mode.

Each contender has a process of its own, and empty caches.
"""

from __future__ import annotations

import json
import os
import subprocess
import tempfile
from pathlib import Path

from case import Failure
from section import Checked, Jobs, Method, Row, Section, Setup, each, paired

MODELS = ["gpt2", "bert", "resnet50", "gpt2_training"]
CACHES = "RADDLE_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"
#: For each figure of model_steps.py, its heading and what to multiply it by.
COLUMNS = {
    "step_seconds": ("step ms", 1e3),
    "peak_bytes": ("peak MiB", 2**-20),
    "launches": ("kernels", 1),
    "footprint_bytes": ("MB moved", 1e-6),
    "compile_seconds": ("compile s", 1),
}


def measure(setup: Setup, name: str, contender: str, device: str) -> dict[str, float]:
    command = [setup.torch_python, Path(__file__).with_name("model_steps.py")]
    with tempfile.TemporaryDirectory() as scratch:
        caches = {variable: f"{scratch}/{variable}" for variable in CACHES}
        defaults = {"RADDLE_SIM_CHECKS": "0", "PYTHONPATH": str(setup.build / "python")}
        done = subprocess.run(
            [*command, name, contender, device],
            env={**defaults, **os.environ, **caches},
            capture_output=True,
            text=True,
        )
    if done.returncode:
        raise Failure(f"{contender} ended with status {done.returncode}\n{done.stderr[-2000:]}")
    found = json.loads(done.stdout.splitlines()[-1])
    return {head: found[key] * scale for key, (head, scale) in COLUMNS.items() if key in found}


def list_jobs(setup: Setup) -> Jobs:
    return each(compare, setup, MODELS if setup.torch_python.exists() and not setup.alone else [])


def compare(setup: Setup, name: str) -> list[Row]:
    if setup.device != "cuda":
        counts = measure(setup, name, "raddle", "cpu")
        return [Row(name, "", Method.SIMULATOR, Checked.OURS, paired(counts, {}))]
    ours, *others = (measure(setup, name, who, "cuda") for who in ("raddle", "inductor", "eager"))
    return [
        Row(name, peer, Method.GPU, Checked.BOTH, paired(ours, theirs))
        for peer, theirs in zip(["Inductor", "eager mode"], others, strict=True)
    ]


SECTION = Section(
    "models",
    "Models through `torch.compile`",
    "Compile time is wall time from empty caches, with PyTorch's tracing. With no GPU the inputs"
    " are small,\nand no peer can run.",
    list_jobs,
)
