"""Counts the SASS instructions of a kernel's main loop: the one that feeds the tensor cores."""

from __future__ import annotations

import re
from dataclasses import dataclass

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
