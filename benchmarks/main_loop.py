"""Counts the SASS instructions of a kernel's main loop: the one that feeds the tensor cores."""

from __future__ import annotations

import importlib
import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from case import Failure
from section import Figures, Setup, find_ptxas

LINE = re.compile(r"^(\.L\w+):|/\*[\da-f]{4,}\*/\s+(@!?\w+\s+)?([\w.]+)([^;]*);", re.MULTILINE)
TENSOR_CORE = re.compile(r"[HI]G?MMA")
STORE = re.compile(r"STG|UTMASTG")


@dataclass(frozen=True)
class MainLoop:
    instructions: int
    tensor_instructions: int

    @property
    def ratio(self) -> float:
        return self.instructions / self.tensor_instructions


def find_main_loop(sass: str, may_store: bool = True) -> MainLoop | None:
    """Takes nvdisasm's listing of one kernel. Of all trips through all loops, returns the shortest
    of those with the most tensor-core instructions. So a branch that only some trips take, as for
    a mask or a barrier that is late, does not count. Unless it `may_store` results, neither does a
    persistent kernel's loop over its tiles."""
    labels: dict[str, int] = {}
    code: list[tuple[bool, str, str]] = []
    for label, guard, opcode, operands in LINE.findall(sass):
        if label:
            labels[label] = len(code)
        elif opcode != "NOP":
            code.append((bool(guard) or "P" in operands.split("`")[0], opcode, operands))
    targets = {
        at: labels[re.findall(r"\.L\w+", operands)[0]]
        for at, (_, opcode, operands) in enumerate(code)
        if opcode.startswith("BRA")
    }

    trips = []
    for latch, head in targets.items():
        if not may_store and any(STORE.match(opcode) for _, opcode, _ in code[head:latch]):
            continue
        # For each instruction that a trip can reach: its best counts, as they are compared.
        best = {head: (0, 0)}
        for at in range(head, latch + 1):
            if at not in best:
                continue
            is_conditional, opcode, _ = code[at]
            counts = best[at][0] + bool(TENSOR_CORE.match(opcode)), best[at][1] - 1
            if at == latch:
                trips.append(counts)
            ends = (at in targets or opcode == "EXIT") and not is_conditional
            for successor in targets.get(at, -1), -1 if ends else at + 1:
                if successor > at:
                    best[successor] = max(best.get(successor, counts), counts)
    tensor, negated = max(trips, default=(0, 0))
    return MainLoop(-negated, tensor) if tensor else None


def find_faults(ptx: str, build: Path) -> list[str]:
    """The lines in which the build's ptxas reports a loss of speed."""
    chip = re.findall(r"^\.target (\w+)", ptx, re.MULTILINE)[0]
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "kernels.ptx").write_text(ptx)
        command = [str(find_ptxas(build)), "--verbose", "--gpu-name", chip, "kernels.ptx"]
        log = subprocess.check_output(command, cwd=scratch, stderr=subprocess.STDOUT, text=True)
    pattern = r"[1-9]\d* bytes spill|Performance Loss|serialized|ignored"
    return [line.strip() for line in log.splitlines() if re.search(pattern, line)]


def describe(
    setup: Setup, label: str, ptx: str, shared: dict[str, int], may_store: bool
) -> Figures:
    """The figures of the kernel that uses tensor cores. `shared` has each kernel's bytes."""
    kernels, sass = importlib.import_module("triton_sim").assemble(ptx)
    setup.save_listing(label, ptx, sass)
    _, *parts = re.split(r"^\.text\.(\w+):", sass, flags=re.MULTILINE)
    name, code = next(
        p for p in zip(parts[::2], parts[1::2], strict=True) if TENSOR_CORE.search(p[1])
    )
    loop = find_main_loop(code, may_store)
    return {
        "per MMA": loop.ratio if loop else None,
        "loop": loop.instructions if loop else None,
        "registers": kernels[name]["registers"],
        "spilled": kernels[name]["spill_bytes"],
        "KiB shared": round(shared[name] / 1024),
    }


def describe_ours(setup: Setup, label: str, source: Path, arch: str, may_store: bool) -> Figures:
    ptx = setup.raddle("compile", source, "--arch", arch, "--emit", "ptx")
    if faults := find_faults(ptx, setup.build):
        raise Failure("\n".join(faults))
    table = setup.raddle("compile", source, "--arch", arch, "--kernels")
    headings, *rows = map(str.split, table.splitlines())
    shared = {row[0]: int(row[headings.index("shared")]) for row in rows}
    return describe(setup, f"{label}.raddle", ptx, shared, may_store)


def describe_triton(setup: Setup, label: str, kernel: Any, may_store: bool) -> Figures:
    shared = {kernel.metadata.name: kernel.metadata.shared}
    return describe(setup, f"{label}.triton", str(kernel.asm["ptx"]), shared, may_store)
