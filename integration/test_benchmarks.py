"""The benchmarks that need no installed peer, and their report."""

import dataclasses
import importlib
import json
import subprocess
import sys

import pytest
from harness import BUILD, ROOT


def bench(out, *words, build=BUILD):
    options = ["--device", "sim", "--alone", "--no-plots", "--build", build, "--out", out]
    command = [sys.executable, ROOT / "benchmarks" / "run.py", *options, *words]
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=900)


def read_rows(folder, section):
    jobs = json.loads((folder / f"{section}.json").read_text())
    return {name: job["rows"] for name, job in jobs.items()}


@pytest.fixture
def module(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module


@pytest.fixture
def setup(module):
    return module("section").Setup(BUILD, "sim", "sm_90", True, 600, ROOT / "absent")


@pytest.mark.parametrize(
    ("section", "job", "heading", "value"),
    [
        ("memory", "saxpy", "traffic", 1),
        ("products", "matmul", "traffic", 1),
        ("loops", "jacobi", "launches", 1),
    ],
)
def test_counts_on_the_simulator(tmp_path, section, job, heading, value):
    done = bench(tmp_path, section)
    assert done.returncode == 0, done.stdout + done.stderr
    rows = read_rows(tmp_path, section)
    assert rows[job][0]["figures"][heading][0] == pytest.approx(value, abs=0.01)
    report = (tmp_path / "report.md").read_text()
    assert report.count("| counted on the simulator; no GPU run |") == len(rows)


def test_runs_add_up_and_resume(tmp_path):
    """With no build, every job that is tried fails."""
    broken = tmp_path / "broken"
    (broken / "bin").mkdir(parents=True)
    (broken / "bin" / "raddle").symlink_to("/bin/false")
    assert bench(tmp_path, "saxpy").returncode == 0
    done = bench(tmp_path, "saxpy", "add", "--resume", build=broken)
    assert done.returncode == 1
    assert done.stdout == "FAIL memory/add: raddle ended with status 1\n"
    assert "**`add` failed:**" in (tmp_path / "report.md").read_text()

    (page := tmp_path / "page.md").write_text("# Mine\n\n")
    assert bench(tmp_path, "add", "--resume", "--publish", page).returncode == 0
    text = page.read_text()
    assert text.startswith("# Mine\n") and "failed" not in text
    assert "| `saxpy sm_90` |" in text and "| `add sm_90` |" in text
    assert bench(tmp_path, "--report-only", "--publish", page).returncode == 0
    assert page.read_text() == text


def test_timings_need_a_gpu(tmp_path):
    done = bench(tmp_path, "timings/saxpy")
    assert done.returncode == 2
    assert "nothing of this name can run here: timings/saxpy" in done.stderr


@pytest.mark.parametrize(
    ("pair", "more_is_better", "ratio"),
    [((2, 6), False, 3), ((6, 2), True, 3), ((2, None), False, None), ((None, 2), False, None)],
)
def test_a_ratio_above_one_is_a_lead(module, pair, more_is_better, ratio):
    section = module("section")
    figures, kinds = {"first": pair, "other": (1, 5)}, (section.Method.CPU, section.Checked.BOTH)
    assert section.Row("job", "peer", *kinds, figures, "", more_is_better).ratio == ratio


def test_a_compiler_that_fails_or_hangs_has_no_figures(module, setup):
    measure = module("compilers").measure
    failed = measure(setup, "sh", "-c", "echo 'a.mlir:1: error: no such op' >&2; exit 1")
    assert (failed.failure, failed.figures) == ("fails: no such op", {})
    stopped = measure(dataclasses.replace(setup, timeout=0.1), "sleep", 600)
    assert stopped.failure.startswith("stopped after") and not stopped.figures


def test_an_exported_model_is_checked(module, setup):
    compile_time = module("compile_time")
    with compile_time.exported("transformer_block") as (source, export, result):
        setup.raddle("compile", source, "-o", artifact := source.with_suffix(".so"))
        compile_time.check(setup, artifact, export, result)
        with pytest.raises(module("case").Failure, match="off by"):
            wrong = dataclasses.replace(result, value=result.value * 1.02)
            compile_time.check(setup, artifact, export, wrong)
