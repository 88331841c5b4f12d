"""A compilation whose disk fills, whose ptxas dies, or that is interrupted."""

import os
import resource
import select
import signal
import subprocess
import sys
import time

import pytest
from harness import BUILD, ROOT
from test_command import snapshot

SAXPY = ROOT / "examples" / "saxpy.mlir"
RADDLE = BUILD / "bin" / "raddle"
RUN = ["run", SAXPY, "--device", "sim", "--random-inputs"]
#: Each writes the file `old`.
WRITERS = {
    "artifact": ["compile", SAXPY, "-o", "old"],
    "text": ["compile", SAXPY, "--emit", "input", "-o", "old"],
    "result": [*RUN, "--output", "old"],
    "reference's result": ["run", SAXPY, "--device=reference", "--random-inputs", "--output=old"],
    "statistics": [*RUN, "--stats", "old"],
    "page": ["explain", SAXPY, "--html", "old"],
    "record": ["tune", SAXPY, "--device", "sim", "-o", "old"],
}
PATIENCE = 120


@pytest.fixture
def folder(tmp_path):
    """Holds `old`, and is TMPDIR too. No test may leave it changed."""
    folder = tmp_path / "work"
    folder.mkdir()
    (folder / "old").write_bytes((ROOT / "integration/data/tuning-version-1.json").read_bytes())
    before = snapshot(folder)
    yield folder
    assert snapshot(folder) == before


def start(folder, *words, **options):
    return subprocess.Popen(
        list(map(str, words)),
        cwd=folder,
        env={**os.environ, "TMPDIR": str(folder), "PYTHONPATH": str(BUILD / "python")},
        text=True,
        **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options},
    )


def error_of(process):
    """The one line, notes aside, that a command prints as it fails."""
    lines = process.communicate(timeout=PATIENCE)[1].splitlines()
    (error,) = [line for line in lines if not line.startswith("raddle: note:")]
    assert process.returncode == 1
    return error


def files_up_to(size):
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def write_ptxas(tmp_path, script):
    path = tmp_path / "my ptxas"
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


class HangingPtxas:
    """It keeps a pipe open for as long as it lives."""

    def __init__(self, tmp_path):
        os.mkfifo(tmp_path / "alive")
        self.pipe = os.open(tmp_path / "alive", os.O_RDONLY | os.O_NONBLOCK)
        script = f"exec 9>'{tmp_path}/alive'; echo >&9; exec sleep {2 * PATIENCE}"
        self.path = write_ptxas(tmp_path, script)

    def read(self):
        assert select.select([self.pipe], [], [], PATIENCE)[0]
        return os.read(self.pipe, 1)

    def wait_for_start(self):
        assert self.read() == b"\n"

    def wait_for_end(self):
        assert self.read() == b""
        os.close(self.pipe)


@pytest.mark.parametrize("writer", WRITERS)
def test_no_room_for_any_file(folder, writer):
    process = start(folder, RADDLE, *WRITERS[writer], preexec_fn=files_up_to(100))
    assert error_of(process).endswith("File too large")


def test_no_room_for_the_artifact_alone(raddle, folder):
    raddle.succeed("compile", SAXPY, "-o", "whole.so")
    limit = files_up_to((raddle.scratch / "whole.so").stat().st_size - 1)
    process = start(folder, RADDLE, *WRITERS["artifact"], preexec_fn=limit)
    assert error_of(process) == "raddle: error: cannot write 'old': File too large"


@pytest.mark.parametrize("writer", ["artifact", "statistics", "page"])
def test_a_full_device(folder, writer):
    process = start(folder, RADDLE, *WRITERS[writer][:-1], "/dev/full")
    assert error_of(process) == "raddle: error: cannot write '/dev/full': No space left on device"


@pytest.mark.parametrize(
    "words",
    [
        [*WRITERS["artifact"], "--kernels"],
        [*WRITERS["page"], "--json"],
        WRITERS["statistics"],
        WRITERS["record"],
        ["compile", SAXPY, "--emit", "ptx"],
    ],
    ids=["kernels", "json", "results", "tuning", "ptx"],
)
def test_nobody_reads_standard_output(folder, words):
    reading, writing = os.pipe()
    os.close(reading)
    process = start(folder, RADDLE, *words, stdout=writing)
    os.close(writing)
    assert error_of(process).endswith("Broken pipe")


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("kill -KILL $$", "my ptxas failed on signal 9 (Killed)"),
        ("echo no licence >&2; exit 3", "my ptxas failed with status 3\nno licence"),
        ("exit 0", "my ptxas wrote no cubin"),
    ],
)
def test_ptxas_fails(folder, tmp_path, script, message):
    process = start(folder, RADDLE, *WRITERS["artifact"], "--ptxas", write_ptxas(tmp_path, script))
    assert process.communicate(timeout=PATIENCE)[1] == f"raddle: error: {tmp_path}/{message}\n"
    assert process.returncode == 1


@pytest.mark.parametrize(("ptxas", "cause"), [("absent", "No such file"), ("old", "Permission")])
def test_ptxas_cannot_start(folder, ptxas, cause):
    process = start(folder, RADDLE, *WRITERS["artifact"], "--ptxas", ptxas)
    assert f"cannot run {ptxas}: {cause}" in error_of(process)


def interruptible():
    """A job in the background of a script starts with SIGINT ignored."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_ptxas_ends_with_the_command(folder, tmp_path, number):
    ptxas = HangingPtxas(tmp_path)
    words = [*WRITERS["artifact"], "--ptxas", ptxas.path]
    process = start(folder, RADDLE, *words, preexec_fn=interruptible)
    ptxas.wait_for_start()
    process.send_signal(number)
    assert process.communicate(timeout=PATIENCE) == ("", "")
    assert process.returncode == -number
    ptxas.wait_for_end()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_interrupted_while_it_writes(folder, tmp_path, number):
    """The pipe has no reader, so the command waits with its other file not yet in place."""
    os.mkfifo(tmp_path / "pipe")
    words = [*WRITERS["result"], "--stats", tmp_path / "pipe"]
    process = start(folder, RADDLE, *words, preexec_fn=interruptible)
    while len(os.listdir(folder)) == 1:
        assert process.poll() is None
        time.sleep(0.01)
    process.send_signal(number)
    process.communicate(timeout=PATIENCE)
    assert process.returncode == -number


def test_python_works_again_after_each_fault(folder, tmp_path):
    ptxas = HangingPtxas(tmp_path)
    script = f"""
import os, resource, numpy, raddle

def compile(**options):
    return raddle.compile({str(SAXPY)!r}, cache=False, **options)

def expect(kind, work):
    before = os.listdir("/proc/self/fd")
    try:
        work()
    except kind as error:
        print(kind.__name__, error, flush=True)
    assert os.listdir("/proc/self/fd") == before

program = compile()
expect(KeyboardInterrupt, lambda: compile(ptxas={str(ptxas.path)!r}))
expect(raddle.CompileError, lambda: compile(ptxas="/bin/false"))
usual = resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (100, usual[1]))
expect(raddle.CompileError, compile)
expect(OSError, lambda: program.save("old"))
resource.setrlimit(resource.RLIMIT_FSIZE, usual)
expect(ChildProcessError, os.wait)
x = numpy.ones(2, "f4")
print(compile()(2, x, x, device="sim"))
"""
    process = start(folder, sys.executable, "-c", script, preexec_fn=interruptible)
    ptxas.wait_for_start()
    process.send_signal(signal.SIGINT)
    ptxas.wait_for_end()
    output, errors = process.communicate(timeout=PATIENCE)
    assert output.splitlines() == [
        "KeyboardInterrupt ",
        "CompileError raddle: error: /bin/false failed with status 1",
        "CompileError raddle: error: cannot write a temporary file: File too large",
        "OSError [Errno 27] File too large: 'old'",
        "ChildProcessError [Errno 10] No child processes",
        "[3. 3.]",
    ], errors
