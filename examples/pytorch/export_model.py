"""Exports a network, weights included, to an artifact that needs neither Python nor PyTorch.

python examples/pytorch/export_model.py mlp.so
raddle run mlp.so --random-inputs --extent 5
"""

import argparse

import torch
from torch import nn

import raddle.torch

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("artifact")
options = parser.parse_args()

model = nn.Sequential(nn.Linear(32, 64), nn.GELU(), nn.Linear(64, 10), nn.Softmax(1)).eval()
batch = torch.export.Dim("batch")
exported = torch.export.export(model, (torch.randn(4, 32),), dynamic_shapes=[{0: batch}])
print(raddle.torch.export(exported, options.artifact, arch="sm_80,sm_90"))
