"""The Python package's cache on disk."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from harness import BUILD, ROOT

import raddle

SAXPY = ROOT / "examples" / "saxpy.mlir"
TEXT = SAXPY.read_text()


@pytest.fixture
def ptxas(tmp_path, monkeypatch):
    """The real one, behind a script that counts its runs."""
    real, _ = raddle._native.find_tools({})
    script, log = tmp_path / "ptxas", tmp_path / "runs"
    script.write_text(f"#!/bin/sh\necho >> '{log}'\nexec '{real}' \"$@\"\n")
    script.chmod(0o755)
    log.touch()
    monkeypatch.setenv("RADDLE_PTXAS", str(script))
    return script


@pytest.fixture
def compiles(ptxas):
    """Returns whether the compiler ran, and checks the program either way."""

    def run(source=TEXT, **options):
        before = (ptxas.parent / "runs").stat().st_size
        x = np.ones(3, np.float32)
        assert raddle.compile(source, **options)(2, x, x, device="sim").tolist() == [3, 3, 3]
        return (ptxas.parent / "runs").stat().st_size > before

    return run


def start(script, package=BUILD / "python"):
    environment = {**os.environ, "PYTHONPATH": str(package)}
    return subprocess.Popen([sys.executable, "-c", f"import raddle\n{script}"], env=environment)


def test_the_key(compiles, ptxas):
    assert compiles() and not compiles() and compiles(cache=False)
    assert compiles(TEXT + "\n")
    assert compiles(arch="sm_80") and not compiles(arch="sm_80")
    assert compiles(name="other.mlir")
    ptxas.write_text(ptxas.read_text() + "# Another version\n")
    assert compiles() and not compiles()


def test_another_compiler_misses(cache, tmp_path):
    package = shutil.copytree(BUILD / "python" / "raddle", tmp_path / "raddle", symlinks=True)
    (package / "lib").unlink()
    shutil.copytree(BUILD / "lib", package / "lib", ignore=shutil.ignore_patterns("*Bundled*"))
    for is_upgraded, entries in [(False, 1), (False, 1), (True, 2)]:
        if is_upgraded:
            (package / "lib" / "libRaddleFuse.so").touch()
        assert start(f"raddle.compile({TEXT!r})", tmp_path).wait() == 0
        assert len(list(cache.iterdir())) == entries


@pytest.mark.parametrize(
    "damage",
    [lambda b: b"", lambda b: b[:-1], lambda b: b[:3000] + bytes([b[3000] ^ 1]) + b[3001:]],
)
def test_a_damaged_entry_is_a_miss(compiles, cache, damage):
    assert compiles()
    (entry,) = cache.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert compiles() and not compiles()


def test_it_keeps_what_was_used_last(compiles, cache, monkeypatch):
    compiles(name="a")
    (first,) = cache.iterdir()
    monkeypatch.setenv("RADDLE_CACHE_BYTES", str(first.stat().st_size * 5 // 2))
    (cache / "notes.txt").write_text("mine" * 100_000)
    assert [compiles(name=name) for name in "bacab"] == [True, False, True, False, True]
    assert len(list(cache.glob("*.so"))) == 2 and (cache / "notes.txt").exists()


def test_processes_at_once(compiles, cache):
    processes = [start(f"for _ in range(3): raddle.compile({TEXT!r})") for _ in range(4)]
    assert [process.wait() for process in processes] == [0] * 4
    assert len(list(cache.iterdir())) == 1 and not compiles()


def test_a_kill_while_it_writes(compiles, cache):
    script = f"""
import os, pathlib
def die(partial, _):
    os.truncate(partial, 5000)
    os.kill(os.getpid(), 9)
pathlib.Path.replace = die
raddle.compile({TEXT!r})"""
    assert start(script).wait() == -9
    (left,) = cache.iterdir()
    os.utime(left, (0, 0))
    assert compiles() and not compiles() and not left.exists()


def test_no_place_for_it(compiles, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("RADDLE_CACHE_DIR", str(tmp_path / "file" / "cache"))
    with pytest.warns(RuntimeWarning, match="cannot write its cache"):
        assert compiles()


def test_a_missing_tuning_record_is_no_hit(compiles, tmp_path):
    assert compiles()
    with pytest.raises(raddle.CompileError, match=r"cannot read .*absent\.json"):
        raddle.compile(TEXT, tuning=tmp_path / "absent.json")
