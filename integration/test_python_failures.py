"""The Python package on a full disk, a full device, and a driver that fails."""

import contextlib
import errno
import os
import resource
import subprocess
import sys

import numpy as np
import pytest
from harness import BUILD
from test_python import SAXPY

import raddle
from raddle import _cache


@pytest.fixture(scope="module")
def saxpy():
    return raddle.compile(SAXPY, cache=False)


@contextlib.contextmanager
def full_disk():
    """Writes fail after a file's first 1,000 bytes."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_full_disk_keeps_the_old_file(saxpy, tmp_path):
    path = tmp_path / "saxpy.so"
    path.write_text("old")
    with pytest.raises(OSError) as raised, full_disk():
        saxpy.save(path)
    assert str(raised.value) == f"[Errno {errno.EFBIG}] File too large: '{path}'"
    assert path.read_text() == "old" and os.listdir(tmp_path) == ["saxpy.so"]


@pytest.mark.parametrize(
    ("path", "code"),
    [("absent/a.so", errno.ENOENT), ("file/a.so", errno.ENOTDIR), (".", errno.EISDIR)],
)
def test_an_error_names_the_path_that_was_given(saxpy, tmp_path, monkeypatch, path, code):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    with pytest.raises(OSError) as raised:
        saxpy.save(path)
    assert (raised.value.errno, raised.value.filename) == (code, path)


def test_the_longest_name(saxpy, tmp_path):
    path = tmp_path / ("x" + "é" * 127)
    saxpy.save(path)
    assert raddle.load(path).arguments == saxpy.arguments


def test_a_full_disk_keeps_the_cache(cache, monkeypatch):
    raddle.compile(SAXPY)
    before = {path: path.read_bytes() for path in cache.iterdir()}
    monkeypatch.setattr(_cache, "save", full_disk()(_cache.save))
    with pytest.warns(RuntimeWarning, match=f"cannot write its cache, {cache}: File too large"):
        program = raddle.compile(SAXPY, name="other")
    assert {path: path.read_bytes() for path in cache.iterdir()} == before
    x = np.ones(3, np.float32)
    assert program(2, x, x, device="sim").tolist() == [3, 3, 3]


def call_twice(saxpy, tmp_path, **settings):
    """In a process whose simulator has `settings`; the second call is the smaller."""
    script = """
import sys, numpy as np, raddle
for size in (1000, 600):
    x = np.ones(size, np.float32)
    try:
        print(raddle.load(sys.argv[1])(2, x, x, device="sim").sum())
    except raddle.Error as error:
        print(type(error).__name__, error)"""
    saxpy.save(tmp_path / "saxpy.so")
    environment = {**os.environ, "PYTHONPATH": str(BUILD / "python"), **settings}
    command = [sys.executable, "-c", script, tmp_path / "saxpy.so"]
    return subprocess.check_output(command, env=environment, text=True).splitlines()


def test_a_full_device(saxpy, tmp_path):
    assert call_twice(saxpy, tmp_path, RADDLE_SIM_MEMORY="10000") == [
        "OutOfMemoryError cannot allocate 4000 bytes: cuMemAlloc gave CUDA_ERROR_OUT_OF_MEMORY",
        "1800.0",
    ]


def test_a_driver_call_that_fails(saxpy, tmp_path):
    """Opening the device takes eight calls."""
    assert call_twice(saxpy, tmp_path, RADDLE_SIM_FAIL_CALL="9") == [
        "DeviceError cannot enter the device's context: cuCtxPushCurrent gave CUDA_ERROR_UNKNOWN",
        "1800.0",
    ]
