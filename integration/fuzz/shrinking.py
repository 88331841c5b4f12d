"""Finds a small program with the same fault as a seed's."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from fuzz.choices import Choices, Group, shrink
from fuzz.oracle import Fault, check
from fuzz.programs import THEMES, Program, arch_of, generate, theme_of


def _size(program: Program) -> tuple[int, int, int]:
    elements = sum(data.size for data in program.inputs)
    extras = len(program.text) + len(program.flags) + len(program.environment)
    return program.text.count("\n"), elements, extras


def smallest(seed: int, fault: Fault, runs: int) -> Program:
    """Tries at most `runs` programs."""
    theme, draw = THEMES[theme_of(seed)], Choices(seed)
    best, tried = generate(draw, theme), set[str]()

    def improve(tree: Group) -> Group | None:
        nonlocal best
        if len(tried) >= runs:
            return None
        replay = Choices(tree)
        program = generate(replay, theme)
        key = repr((program.text, program.flags, program.environment))
        if _size(program) >= _size(best) or key in tried:
            return None
        tried.add(key)
        found = check(program, arch_of(seed), assemble="ptxas" in fault.message)
        if not found or found.signature != fault.signature:
            return None
        best = program
        return replay.record

    shrink(draw.record, improve)
    return best


def save(program: Program, arch: str, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    words = [f"{name}={value}" for name, value in program.environment.items()]
    words += ["raddle run program.mlir --device=sim --verify", f"--arch={arch}", *program.flags]
    for number, data in enumerate(program.inputs):
        np.save(folder / f"{number}.npy", data)
        words.append(f"--input={number}.npy")
    (folder / "program.mlir").write_text(f"// {' '.join(words)}\n{program.text}")
