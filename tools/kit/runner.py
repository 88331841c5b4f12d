#!/usr/bin/env python3
"""Tests and times Raddle on this machine's GPU. Each part writes PART.json, in under 8 minutes."""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

KIT = Path(__file__).resolve().parent
Report = dict[str, Any]


@dataclass(frozen=True)
class Job:
    name: str
    command: list[object]


class Kit:
    """The unpacked binaries, and the jobs that can be run with them."""

    def __init__(self, build: Path, options: argparse.Namespace) -> None:
        with tarfile.open(KIT / "binaries.tar.xz") as archive:
            archive.extraction_filter = getattr(tarfile, "data_filter", None)
            archive.extractall(build)
        if (KIT / "python").exists():
            shutil.copytree(KIT / "python", build / "python")
            for name in ("bin", "lib"):
                (build / "python" / "raddle" / name).symlink_to(build / name)
            paths = [str(build / "python"), os.environ.get("PYTHONPATH")]
            os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
            os.environ["RADDLE_CACHE_DIR"] = str(build / "cache")
        self.build, self.rehearsal, self.only = build, options.rehearse, options.only
        self.rows = options.out.resolve() / "benchmarks"
        self.device = "sim" if self.rehearsal else "cuda"
        self.driver = str(build / "lib" / "libraddle_sim.so") if self.rehearsal else "libcuda.so.1"

        # A refused cubin must fail, although its PTX would run. The simulator takes only PTX.
        self.raddle = build / "bin" / "strict-raddle"
        self.raddle.write_text(
            "#!/bin/sh\n"
            + ("" if self.rehearsal else '[ "$1" = run ] && set -- "$@" --cubin-only\n')
            + 'exec "$(dirname "$0")/raddle" "$@"\n'
        )
        self.raddle.chmod(0o755)

    def identify(self) -> tuple[str, str]:
        """The GPU's name and architecture. Another process asks, so that this one holds no GPU."""
        code = "import sys, device; d = device.Device(device.Path(sys.argv[1]), sys.argv[2]);"
        command = [
            sys.executable,
            "-c",
            code + "print(d.arch, d.name)",
            str(self.build),
            self.driver,
        ]
        done = subprocess.run(command, cwd=KIT / "benchmarks", capture_output=True, text=True)
        if done.returncode:
            reason = done.stderr.strip().rpartition("\n")[2].removeprefix("device.DeviceError: ")
            sys.exit(f"error: no GPU can be used: {reason}\n--rehearse runs on the simulator")
        arch, name = done.stdout.strip().split(" ", 1)
        return name, arch

    def examples(self, arch: str) -> list[Job]:
        """The command in the head comment of each example, which verifies its results."""
        jobs = []
        for example in sorted(KIT.glob("examples/*.mlir")):
            for line in re.findall(r"//   raddle (.*)", example.read_text()):
                words = [*shlex.split(line), "--device", self.device, "--arch", arch]
                jobs.append(Job(f"examples/{example.stem}", [self.raddle, *words]))
        return jobs

    def measure(self, name: str, arch: str) -> Job:
        """A process for each, since a fault in a kernel ruins its process's context."""
        words = ["--build", self.build, "--device", "rehearsal" if self.rehearsal else "cuda"]
        words += ["--arch", arch, "--out", self.rows, "--no-plots"]
        return Job(name, [sys.executable, "benchmarks/run.py", name, *words])

    def models(self, names: list[str], arch: str) -> list[Job]:
        """A rehearsal leaves them out, since it need not have PyTorch."""
        if self.rehearsal or not (KIT / "python").exists():
            return []
        chosen = [name for name in names if any(text in name for text in self.only or [""])]
        return [self.measure(f"models/{name}", arch) for name in chosen]

    def python(self, arch: str) -> list[Job]:
        if not (KIT / "python").exists():
            return []
        scripts = [["examples/mlp.py", "--device", self.device]]
        if not self.rehearsal:
            scripts.append(["examples/torch_tensors.py"])
        return [Job(words[0], [sys.executable, *words]) for words in scripts]

    def benchmarks(self, prefixes: tuple[str, ...] = ()) -> list[str]:
        """Those that start with one of `prefixes`, or with no prefixes those of no other part."""
        command = [sys.executable, "benchmarks/run.py", "timings", "--list", "--device=rehearsal"]
        listing = subprocess.check_output(command, cwd=KIT, text=True)
        names = [line.removeprefix("timings/") for line in listing.split()]
        chosen = [name for name in names if any(text in name for text in self.only or [""])]
        rest = [name for name in chosen if name not in FIRST_TIMINGS]
        if prefixes:
            return [name for name in rest if name.startswith(prefixes)]
        return [name for name in rest if not name.startswith(PRODUCTS + CONVOLUTIONS + ATTENTION)]

    def tuning(self, arch: str) -> list[Job]:
        """Each product's output has the time of every candidate."""
        jobs = []
        for rows, size in (
            [(16, 256)] if self.rehearsal else [(4096, 4096), (512, 4096), (16, 4096)]
        ):
            words = ["examples/matmul.mlir", "--extent", f"{rows},{size}", "--device", self.device]
            command = [
                self.raddle,
                "tune",
                *words,
                "--arch",
                arch,
                "-o",
                self.build / "tuning.json",
            ]
            jobs.append(Job(f"tuning/{rows}x{size}x{size}", command))
        return jobs

    def timings(self, names: list[str], arch: str) -> list[Job]:
        return [self.measure(f"timings/{name}", arch) for name in names]

    def suite(self, name: str, groups: str, words: list[object]) -> list[Job]:
        """A job for each group of a suite, or one for all the names that --only picks."""
        command = [sys.executable, f"{name}/run", *words]
        found = sorted(path.parent.name for path in KIT.glob(f"{name}/{groups}/*/cases.py"))
        if found and self.only:
            return [Job(name, [*command, *self.only])]
        return [Job(f"{name}/{group}", [*command, f"{group}/"]) for group in found]

    def acceptance(self, arch: str, allow_ptx: bool = False) -> list[Job]:
        raddle = self.build / "bin" / "raddle" if allow_ptx else self.raddle
        words = ["--raddle", raddle, "--device", self.device, "--arch", arch]
        return self.suite("acceptance", "cases", words)

    def conformance(self, arch: str) -> list[Job]:
        jobs = self.suite("conformance", "kernels", ["--driver", self.driver])
        if arch != "sm_90":
            return [job for job in jobs if job.name != "conformance/hopper"]
        return [*jobs, Job("nvcc", [sys.executable, "nvcc/check.py", self.driver])]


@dataclass(frozen=True)
class Part:
    summary: str
    jobs: Callable[[Kit, str], list[Job]]
    #: Whether each job needs the GPU to itself.
    timed: bool = False


#: One of each kind of kernel.
FIRST_TIMINGS = ["saxpy", "matmul", "attention_128_causal_4k", "softmax", "llama_up_16"]
FIRST_TIMINGS += ["resnet_3_3x3", "jacobi"]
PRODUCTS, CONVOLUTIONS = ("matmul", "llama"), ("resnet", "depthwise", "max_pool")
ATTENTION = ("attention_",)

#: The most telling first.
PARTS = {
    "first": Part(
        "the examples against the reference; a benchmark of each kind, timed",
        lambda kit, arch: kit.examples(arch) + kit.timings(FIRST_TIMINGS, arch),
        timed=True,
    ),
    "acceptance": Part("the acceptance programs, for this GPU", Kit.acceptance),
    "conformance": Part("the kernels that the simulator is held to", Kit.conformance),
    "python": Part("the Python package, with NumPy's and PyTorch's arrays", Kit.python),
    "products": Part(
        "squares and a language model's products, beside cuBLAS and Triton",
        lambda kit, arch: kit.timings(kit.benchmarks(PRODUCTS), arch),
        timed=True,
    ),
    "convolutions": Part(
        "ResNet-50's convolutions, beside cuDNN and Triton",
        lambda kit, arch: kit.timings(kit.benchmarks(CONVOLUTIONS), arch),
        timed=True,
    ),
    "attention": Part(
        "attention at 1k to 16k and decoding, beside PyTorch's and Triton's",
        lambda kit, arch: kit.timings(kit.benchmarks(ATTENTION), arch),
        timed=True,
    ),
    "tuning": Part("every candidate schedule of three products", Kit.tuning, timed=True),
    "timings": Part(
        "the other benchmarks",
        lambda kit, arch: kit.timings(kit.benchmarks(), arch),
        timed=True,
    ),
    "models": Part(
        "GPT-2, BERT and ResNet-50 through torch.compile, beside eager mode and Inductor",
        lambda kit, arch: kit.models(["gpt2", "bert", "resnet50"], arch),
        timed=True,
    ),
    "training": Part(
        "a GPT-2 training step, likewise",
        lambda kit, arch: kit.models(["gpt2_training"], arch),
        timed=True,
    ),
    "sm_80": Part(
        "on Hopper, the acceptance programs for sm_80, through their PTX",
        lambda kit, arch: kit.acceptance("sm_80", allow_ptx=True) if arch == "sm_90" else [],
    ),
}


def stop(process: subprocess.Popen[bytes]) -> None:
    """Interrupts a job first, so that a suite can end the commands that it started."""
    for signal_number in (signal.SIGINT, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, signal_number)
            process.wait(5)


def run_job(job: Job, deadline: float) -> Report:
    start = time.monotonic()
    if start >= deadline:
        return {"name": job.name, "status": "not started"}
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        command = [str(word) for word in job.command]
        process = subprocess.Popen(command, cwd=KIT, stdout=log, stderr=log, process_group=0)
        try:
            status = "failed" if process.wait(deadline - start) else "passed"
        except subprocess.TimeoutExpired:
            status = "out of time"
            stop(process)
        log.seek(0)
        lines = log.read().splitlines()
    report = {"name": job.name, "status": status, "seconds": round(time.monotonic() - start, 1)}
    return report | {"output": lines}


def run_part(part: Part, jobs: list[Job], seconds: float, path: Path, header: Report) -> bool:
    """Writes the report again after each job, in case the machine is taken away."""
    deadline = time.monotonic() + seconds
    reports: list[Report] = []
    with ThreadPoolExecutor(1 if part.timed else min(8, os.cpu_count() or 1)) as pool:
        for report in pool.map(lambda job: run_job(job, deadline), jobs):
            reports.append(report)
            passed = [r["status"] for r in reports] == ["passed"] * len(jobs)
            path.write_text(json.dumps(header | {"passed": passed, "jobs": reports}, indent=2))
            print(f"{report['status']:12}{report['name']}")
            lines = report.get("output", [])
            for line in [line for line in lines if line.startswith("FAIL")] or lines[-1:]:
                print(f"{'':12}{line[:300]}", flush=True)
    return passed


def find_cuda_parts() -> None:
    """Points the command at this machine's toolkit, since the kit holds none of NVIDIA's files."""
    ptxas = os.environ.get("RADDLE_PTXAS") or shutil.which("ptxas")
    roots = [Path(ptxas).resolve().parent.parent] if ptxas else []
    roots.append(Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")))
    files = {"RADDLE_PTXAS": "bin/ptxas", "RADDLE_LIBDEVICE": "nvvm/libdevice/libdevice.10.bc"}
    for variable, name in files.items():
        if found := [root / name for root in roots if (root / name).exists()]:
            os.environ.setdefault(variable, str(found[0]))


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="parts:\n" + "\n".join(f"  {name:13}{p.summary}" for name, p in PARTS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("parts", nargs="*", help="default: all, in order")
    parser.add_argument("--out", type=Path, default=Path("kit-results"), help="for the reports")
    parser.add_argument("--rehearse", action="store_true", help="on the simulator, at small sizes")
    parser.add_argument("--only", action="append", help="run the suites' cases that contain this")
    parser.add_argument("--seconds", type=float, default=440, help="the limit for one part")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no such part: {' '.join(sorted(unknown))}")

    os.environ.update(PYTHONUNBUFFERED="1", PYTHONDONTWRITEBYTECODE="1")
    find_cuda_parts()
    passed = True
    with tempfile.TemporaryDirectory() as scratch:
        kit = Kit(Path(scratch), options)
        gpu, arch = kit.identify()
        header = json.loads((KIT / "kit.json").read_text())
        header |= {"gpu": gpu, "arch": arch, "rehearsal": options.rehearse}
        options.out.mkdir(parents=True, exist_ok=True)
        for name in options.parts or PARTS:
            jobs = PARTS[name].jobs(kit, arch)
            print(f"== {name} on {gpu}" + ("" if jobs else ": nothing to run"), flush=True)
            if jobs:
                path = options.out / f"{name}.json"
                passed &= run_part(PARTS[name], jobs, options.seconds, path, header)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
