"""Compiles the products and convolutions at full size, and sets each main loop beside that of
Triton's kernel with the same tile. Runs nothing.

A job fails if ptxas spills, serializes `wgmma` or ignores `setmaxnreg` in a kernel of Raddle's.
"""

from __future__ import annotations

import functools
import importlib
import tempfile
from pathlib import Path

import numpy as np
from cases.convolutions import CONVOLUTIONS, Convolution
from cases.products import FEW_ROWS, PRODUCTS, Product
from main_loop import describe_ours, describe_triton
from section import Checked, Figures, Jobs, Method, Row, Section, Setup, paired

JOBS: dict[str, Product | Convolution] = {**PRODUCTS, **CONVOLUTIONS}


def compare(setup: Setup, name: str, arch: str) -> list[Row]:
    job, label = JOBS[name], f"{name}.{arch}"
    with tempfile.TemporaryDirectory() as scratch:
        (source := Path(scratch, f"{name}.mlir")).write_text(job.program)
        ours = describe_ours(setup, label, source, arch, may_store=False)
        sizes = setup.read_tile(source, arch)

    family = "products" if isinstance(job, Product) else "convolutions"
    peers = importlib.import_module(f"peers.{family}")
    warps = 8 if sizes["turns"] == 1 else 4  # Two warpgroups share a tile unless they take turns.
    tile = peers.Tile(*(sizes[key] for key in ("m", "n", "k", "stages")), warps)
    theirs: Figures = {}
    if not any(size & (size - 1) for size in (tile.m, tile.n, tile.k)):
        arrays = (np.empty(shape, np.float16) for shape in job.shapes)
        kernel = peers.launch(job, tile, arch, *arrays).compile(arch)
        theirs = describe_triton(setup, label, kernel, may_store=False)
    peer, note = "Triton" if theirs else "", f"{tile.m}×{tile.n}×{tile.k}"
    return [Row(f"{name} {arch}", peer, Method.SASS, Checked.NEITHER, paired(ours, theirs), note)]


def list_jobs(setup: Setup) -> Jobs:
    """Leaves out those that memory bounds, that repeat a loop, or whose loop Triton unrolls."""
    names = [name for name, job in PRODUCTS.items() if job.m > FEW_ROWS]
    names = [name for name in names if not name.startswith("llama") or "_up_" in name]
    names += [name for name, job in CONVOLUTIONS.items() if job.taps > 1 or job.channels > 1024]
    return {
        f"{name}.{arch}": functools.partial(compare, setup, name, arch)
        for arch in ([] if setup.alone else ["sm_90", "sm_80"])
        for name in names
    }


SECTION = Section(
    "product-loops",
    "Main loops of products and convolutions",
    "At full size, with the same tile (in the note), stages and multiplying warps. On sm_90 the"
    " loops do unequal\nwork: Triton's also starts the copies, which Raddle leaves to a producer"
    " warpgroup that is not counted.\nThe stem's rows overstate: Raddle first pads three channels"
    " to eight,\nin kernels that are not counted, and then has more trips to make.",
    list_jobs,
)
