"""The rows of bufferize.py: Raddle's bufferization beside stock One-Shot Bufferize."""

from __future__ import annotations

from pathlib import Path

from section import Checked, Jobs, Method, Row, Section, Setup, paired

LLVM = Path("/usr/lib/llvm-22")
PROGRAMS, UPDATES = 60, 200


def compare_copies() -> list[Row]:
    # Not at the top: it needs integration/, which the GPU kit lacks.
    import bufferize

    pairs = bufferize.count_bytes(LLVM, PROGRAMS)
    figures = paired(*({"bytes copied": sum(side)} for side in zip(*pairs, strict=True)))
    note = f"the {len(pairs)} of {PROGRAMS} that stock gets right;"
    note += f" Raddle copies more in {sum(ours > theirs for ours, theirs in pairs)}"
    return [Row("random_updates", "stock MLIR", Method.SIMULATOR, Checked.BOTH, figures, note)]


def compare_times(setup: Setup) -> list[Row]:
    import bufferize

    passes = [
        (setup.build / "bin" / "raddle-opt", "--raddle-assign-buffers", "AssignBuffers"),
        (LLVM / "bin" / "mlir-opt", f"--one-shot-bufferize={bufferize.ONE_SHOT}", "OneShot"),
    ]
    text = bufferize.slice_updates(UPDATES)
    figures = paired(*({"seconds": bufferize.time_pass(*one, text)} for one in passes))
    note = f"{UPDATES} updates; wall time in the pass"
    return [Row("slice_updates", "stock MLIR", Method.CPU, Checked.NEITHER, figures, note)]


def list_jobs(setup: Setup) -> Jobs:
    return {"random_updates": compare_copies, "slice_updates": lambda: compare_times(setup)}


SECTION = Section(
    "bufferize",
    "Bufferization",
    "Beside One-Shot Bufferize, whose programs run on the CPU. Copies are those outside kernels."
    " Raddle's are\ncounted after fusion, which has already absorbed some of the slices that stock"
    " copies.",
    list_jobs,
)
