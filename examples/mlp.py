"""Compiles mlp.mlir for two kinds of GPU, saves it, loads it, and calls it with NumPy arrays."""

import argparse
import math
import tempfile
from pathlib import Path

import numpy as np

import raddle

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--device", help="cuda or sim (default: the GPU, or else the simulator)")
device = parser.parse_args().device

# A second run finds this in the cache.
program = raddle.compile(Path(__file__).with_name("mlp.mlir"), arch="sm_80,sm_90")
with tempfile.TemporaryDirectory() as folder:
    program.save(f"{folder}/mlp.so")
    program = raddle.load(f"{folder}/mlp.so")
print(program)

rng = np.random.default_rng(0)
shapes = [(100, 256), (256, 512), (512,), (512, 128), (128,)]
arguments = [(rng.standard_normal(shape) / 4).astype(np.float16) for shape in shapes]
y = program(*arguments, device=device)

x, w1, b1, w2, b2 = (argument.astype(np.float64) for argument in arguments)
hidden = x @ w1 + b1
wanted = (hidden * (1 + np.vectorize(math.erf)(hidden / math.sqrt(2))) / 2) @ w2 + b2
np.testing.assert_allclose(y, wanted, atol=0.02)
print(f"The result, {y.dtype} of shape {y.shape}, agrees with NumPy's.")
