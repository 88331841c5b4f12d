"""Calls a program with PyTorch's tensors. On a GPU they pass by DLPack, on the current stream."""

from pathlib import Path

import torch

import raddle

saxpy = raddle.compile(Path(__file__).with_name("saxpy.mlir"))
place, device = ("cuda", "cuda") if torch.cuda.is_available() else ("cpu", "sim")

with torch.cuda.stream(torch.cuda.Stream() if place == "cuda" else None):
    x, y = torch.randn(2, 10_000, device=place)
    # Dense, strided and misaligned.
    for a, b in [(x, y), (x[::2], y[:5000]), (x[1:], y[:-1])]:
        torch.testing.assert_close(saxpy(2.5, a, b, device=device), 2.5 * a + b)
print(f"The results on {device} agree with PyTorch's.")
