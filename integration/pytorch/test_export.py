"""`raddle.torch.export`, and its artifacts under the command, which has no Python."""

import numpy as np
import pytest
import torch
from compare import assert_same
from harness import RaddleError
from torch import nn
from torch.export import Dim, export

import raddle.torch as raddle_torch


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU())
        self.head = nn.Linear(8, 5)

    def forward(self, image):
        maps = self.features(image)
        scores = self.head(maps.mean((2, 3))) * torch.tensor([1, 2, 3, 4, 5])
        return {"maps": maps, "sign": torch.cond(scores.sum() > 0, torch.sin, torch.cos, (scores,))}


def test_artifact_runs_under_the_command(raddle, tmp_path):
    model, path = Classifier().eval(), tmp_path / "classifier.so"
    example = torch.randn(2, 3, 9, 9).contiguous(memory_format=torch.channels_last)
    program = export(model, (example,), dynamic_shapes=[{0: Dim("batch", max=6)}])
    raddle_torch.export(program, path)
    for batch in (1, 5):
        image = torch.randn(batch, 3, 9, 9)
        got = raddle.run(path, image.numpy()).results
        assert_same(list(map(torch.from_numpy, got)), model(image))
    with pytest.raises(RaddleError, match="a size is greater than 6"):
        raddle.run(path, np.zeros((7, 3, 9, 9), np.float32))


class Accumulator(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(40))
        self.register_buffer("mask", torch.arange(40) % 3 == 0)
        self.gain = nn.Parameter(torch.randn(40, dtype=torch.bfloat16))

    def forward(self, x):
        self.total += x * self.gain * self.mask
        return self.total.sum(), torch.rand(40)


def test_state_and_seed_are_arguments():
    model, total = Accumulator().requires_grad_(False), torch.zeros(40)
    program = raddle_torch.export(export(model, (torch.randn(40),)))
    noises = []
    for seed in (1, 2, 1):
        x = torch.randn(40)
        result, noise, _ = program(x, total, torch.tensor(seed), device="sim")
        assert_same((result, total), (model(x)[0], model.total))
        noises.append(noise.tolist())
    assert noises[0] == noises[2] != noises[1]


def test_operator_that_raddle_lacks_is_refused(tmp_path):
    class Inverse(nn.Module):
        def forward(self, x):
            return torch.linalg.qr(x).Q + 1

    with pytest.raises(raddle_torch.UnsupportedOperatorError, match="linalg_qr"):
        raddle_torch.export(export(Inverse(), (torch.randn(3, 3),)), tmp_path / "never.so")
    assert not list(tmp_path.iterdir())
