"""The GPU kit, rehearsed on the simulator."""

import json
import subprocess
import sys

import pytest
from harness import BUILD, ROOT, has_gpu

#: Stands in for a suite. Its groups pass, fail and hang.
SUITE = """
import subprocess, sys, time
group = sys.argv[-1]
if group == "slow/":
    time.sleep(600)
raddle = sys.argv[sys.argv.index("--raddle") + 1]
print("ok  " if group == "good/" else "FAIL", group, subprocess.getoutput(raddle + " --version"))
sys.exit(group != "good/")
"""


def python(*words, cwd=None):
    command = [sys.executable, *map(str, words)]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=900)


def pack(*words):
    return python(ROOT / "tools" / "kit" / "pack.py", "--build", BUILD, "--level", 0, *words)


@pytest.fixture(scope="module")
def kit(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kit")
    for group in ["bad", "good", "slow"]:
        (folder / "acceptance" / "cases" / group).mkdir(parents=True)
        (folder / "acceptance" / "cases" / group / "cases.py").touch()
    (folder / "acceptance" / "run").write_text(SUITE)
    done = pack("--out", folder / "packed", "--suites", folder)
    assert done.returncode == 0, done.stderr
    return (folder / "packed").rename(folder / "carried away")


def test_rehearsal(kit, tmp_path):
    done = python(kit / "run", "--rehearse", "first", "conformance", cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert json.loads((tmp_path / "kit-results" / "conformance.json").read_text())["passed"]
    report = json.loads((tmp_path / "kit-results" / "first.json").read_text())
    assert report["passed"] and report["rehearsal"]
    assert len(report["jobs"]) == len(list((ROOT / "examples").glob("*.mlir"))) + 7
    jobs = json.loads((tmp_path / "kit-results" / "benchmarks" / "timings.json").read_text())
    assert list(jobs)[:2] == ["saxpy", "matmul"] and len(jobs) == 7
    assert [row["peer"] for row in jobs["saxpy"]["rows"]] == ["device copy"]
    # The simulator's time is no measurement.
    rows = [row for job in jobs.values() for row in job["rows"]]
    assert {(row["method"], len(row["figures"])) for row in rows} == {
        ("rehearsed on the simulator", 0)
    }


def test_failure_and_time_limit(kit, tmp_path):
    done = python(kit / "run", "--rehearse", "acceptance", "--seconds", 8, "--out", tmp_path)
    assert done.returncode == 1
    assert "FAIL bad/ Raddle" in done.stdout
    report = json.loads((tmp_path / "acceptance.json").read_text())
    assert [job["status"] for job in report["jobs"]] == ["failed", "passed", "out of time"]
    assert not report["passed"]


@pytest.mark.skipif(has_gpu(), reason="there is a GPU")
def test_no_gpu_is_no_rehearsal(kit, tmp_path):
    done = python(kit / "run", cwd=tmp_path)
    assert done.returncode == 1
    assert "no GPU can be used" in done.stderr
    assert not list(tmp_path.iterdir())


def test_pack_replaces_only_a_kit(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    assert "is not a kit" in pack("--out", tmp_path).stderr
    assert (tmp_path / "notes.txt").read_text() == "mine"
