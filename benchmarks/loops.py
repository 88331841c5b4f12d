"""What is measured of a loop: its peers on a GPU, and the host's share on the simulator."""

from __future__ import annotations

import dataclasses
import functools
import importlib
import importlib.util
import os
import statistics
import time
from collections.abc import Callable, Sequence
from ctypes import byref, c_uint64
from pathlib import Path
from typing import Any

import numpy as np
from case import Array, Case, Loop
from device import Device

ROUNDS, CALLS = 15, 200


def bind_torch(
    loop: Loop, device: str, torch: Any, *arguments: object
) -> dict[str, Callable[[], object]]:
    """torch.compile gets the step, since a test on the device would end its graph anyway."""
    replayed = torch.compile(loop.step, dynamic=False, mode="reduce-overhead")

    def replay(*values: object) -> tuple[Any, ...]:
        """The next replay of a CUDA graph overwrites its results."""
        torch.compiler.cudagraph_mark_step_begin()
        return tuple(part.clone() for part in replayed(*values))

    def run(step: Callable[..., tuple[Any, ...]]) -> object:
        return dataclasses.replace(loop, step=step).run(torch, *arguments)

    torch.set_default_device(device)
    steps = {
        "PyTorch": loop.step,
        "torch.compile": torch.compile(loop.step, dynamic=False),
        "reduce-overhead": replay,
    }
    return {name: functools.partial(run, step) for name, step in steps.items()}


def bind_jax(
    loop: Loop, arguments: Sequence[Array | np.generic]
) -> dict[str, Callable[[], object]]:
    """Returns nothing where JAX is not installed."""
    if not importlib.util.find_spec("jax"):
        return {}
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = importlib.import_module("jax")
    jax.config.update("jax_default_matmul_precision", "highest")

    def run(*values: object) -> object:
        first = loop.start(jax.numpy, *values)
        return jax.lax.while_loop(loop.goes_on, lambda s: loop.step(jax.numpy, s, *values), first)[
            0
        ]

    compiled, values = jax.jit(run), [jax.numpy.asarray(argument) for argument in arguments]
    return {f"JAX on {jax.default_backend()}": lambda: compiled(*values).block_until_ready()}


def count_host_work(case: Case, artifact: Path, build: Path, arch: str) -> dict[str, float]:
    """Counts a warm call. Its time leaves out the driver's, and includes Python's call of C."""
    device = Device(build, str(build / "lib" / "libraddle_sim.so"))
    simulator = device.driver
    simulator.raddleSimSetArch(arch.encode())
    results = [device.upload(result.blank()) for result in case.results]
    call = device.bind(artifact, list(map(device.upload, case.arguments)), results, False)

    def repeat(times: int) -> tuple[int, int]:
        """Returns the calls of the driver, and the nanoseconds outside it."""
        before, after = (c_uint64(), c_uint64()), (c_uint64(), c_uint64())
        simulator.raddleSimReadDriverUse(*map(byref, before))
        start = time.perf_counter_ns()
        for _ in range(times):
            call()
        elapsed = time.perf_counter_ns() - start
        simulator.raddleSimReadDriverUse(*map(byref, after))
        return after[0].value - before[0].value, elapsed - (after[1].value - before[1].value)

    repeat(2)
    simulator.raddleSimResetCounters()
    driver_calls, _ = repeat(1)
    simulator.raddleSimReadCounters(counters := (c_uint64 * 64)())
    launches, _, waits, *_ = counters
    use: dict[str, float] = {"driver calls": driver_calls, "launches": launches, "waits": waits}
    case.check(
        [device.download(r, want.dtype) for r, want in zip(results, case.results, strict=True)]
    )
    # With no kernel running, a host that steers would go astray.
    if waits <= 1:
        simulator.raddleSimSetDryRun(1)
        nanoseconds = statistics.median(repeat(CALLS)[1] for _ in range(ROUNDS))
        use["host's µs"] = nanoseconds / CALLS / 1000
        simulator.raddleSimSetDryRun(0)
    device.free_all()
    return use
