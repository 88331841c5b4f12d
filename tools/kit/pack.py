#!/usr/bin/env python3
"""Packs the GPU kit: one folder that tests and times Raddle on a machine with no network."""

from __future__ import annotations

import argparse
import json
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
MAX_BYTES = 48 << 20
SUITES = ["acceptance", "conformance"]
#: From the build's `bundle` folder.
BINARIES = [
    "bin/raddle",
    "lib/libRaddleTool.so",
    "lib/libRaddleRuntime.so.1",
    "lib/libraddle_sim.so",
]


def get_revision() -> str:
    command = ["git", "-C", str(ROOT), "describe", "--always", "--dirty"]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


def fill(kit: Path, options: argparse.Namespace) -> None:
    suites = [name for name in SUITES if (options.suites / name / "run").exists()]
    caches = shutil.ignore_patterns("__pycache__")
    for folder in [ROOT / "benchmarks", ROOT / "examples", *(options.suites / s for s in suites)]:
        shutil.copytree(folder, kit / folder.name, ignore=caches)
    shutil.copytree(ROOT / "test" / "simulator" / "nvcc", kit / "nvcc", ignore=caches)
    shutil.copy(HERE / "runner.py", kit / "run")
    shutil.copy(ROOT / "docs" / "gpu-kit.md", kit / "README.md")
    (kit / "kit.json").write_text(json.dumps({"revision": get_revision(), "suites": suites}))
    with tarfile.open(kit / "binaries.tar.xz", "w:xz", preset=options.level) as archive:
        for name in BINARIES:
            archive.add(options.build / "bundle" / name, name)
    if options.wheel:
        # The runner links the binaries into the package.
        with zipfile.ZipFile(options.wheel) as wheel:
            names = [n for n in wheel.namelist() if n.removeprefix("raddle/") not in BINARIES]
            wheel.extractall(kit / "python", names)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=ROOT / "build" / "kit", help="the folder")
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="holds bundle/")
    parser.add_argument(
        "--suites", type=Path, default=ROOT.parent / "shared", help=f"may hold {', '.join(SUITES)}"
    )
    parser.add_argument("--wheel", type=Path, help="the Python package, for the GPU machine")
    parser.add_argument("--level", type=int, choices=range(10), default=3, help="of compression")
    options = parser.parse_args()

    out: Path = options.out.resolve()
    for built in (options.build / "bundle" / name for name in BINARIES):
        if not built.exists():
            sys.exit(f"error: {built} is missing; `./dev kit` builds it")
    if out.exists() and not (out / "kit.json").exists():
        sys.exit(f"error: {out} exists and is not a kit, so it is left alone")

    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent) as scratch:
        kit = Path(scratch, "kit")
        fill(kit, options)
        size = sum(path.stat().st_size for path in kit.rglob("*") if path.is_file())
        if size > MAX_BYTES:
            sys.exit(f"error: the kit takes {size >> 20} MiB, and may take {MAX_BYTES >> 20}")
        if out.exists():
            out.rename(Path(scratch, "old"))
        kit.rename(out)
    print(f"{out}: {size / 2**20:.1f} MiB. On the GPU machine: python3 {out.name}/run")
    return 0


if __name__ == "__main__":
    sys.exit(main())
