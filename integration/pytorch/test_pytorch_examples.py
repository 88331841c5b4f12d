"""Each example checks itself against eager mode. Three download their weights."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import raddle as package

EXAMPLES = Path(__file__).resolve().parents[2] / "examples" / "pytorch"


def python(*words):
    settings = {"RADDLE_SIM_CHECKS": "0", "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    environment = os.environ | settings | {"PYTHONPATH": str(Path(package.__path__[0]).parent)}
    command = [sys.executable, *map(str, words)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    "name, graphs", [("generate_text", 2), ("embed_sentences", 1), ("classify_image", 1)]
)
def test_pretrained_model(name, graphs):
    counters = rf"'graphs': {graphs}, 'launches': [1-9]\d+, 'fallback_ops': 0"
    assert re.search(counters, python(EXAMPLES / f"{name}.py"))


def test_two_ranks_learn_together():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node", 2]
    address = ["--master-addr", "127.0.0.1", "--master-port", port]
    output = python(*launcher, *address, EXAMPLES / "train_distributed.py")
    first, *_, last = map(float, re.findall(r"loss (\S+)", output))
    assert last < first / 2
    assert re.search(r"'launches': [1-9]\d+, 'fallback_ops': 0", output)


def test_export(raddle, tmp_path, rng):
    python(EXAMPLES / "export_model.py", tmp_path / "mlp.so")
    chances = raddle.run(tmp_path / "mlp.so", rng.standard_normal((5, 32), np.float32)).result
    np.testing.assert_allclose(chances.sum(1), np.ones(5), rtol=1e-5)
