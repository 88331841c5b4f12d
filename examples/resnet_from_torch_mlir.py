"""Exports a ResNet-18 with torch-mlir, weights and all, and compares Raddle with PyTorch."""

import argparse
import io

import torch
import torchvision
from torch_mlir import fx

import raddle

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--dialect", choices=["linalg-on-tensors", "tosa"], default="linalg-on-tensors")
parser.add_argument("--size", type=int, default=224, help="of the image")
parser.add_argument("--device", help="cuda or sim (default: the GPU, or else the simulator)")
options = parser.parse_args()

torch.manual_seed(0)
model = torchvision.models.resnet18().eval()
image = torch.randn(1, 3, options.size, options.size)
module = fx.export_and_import(model, image, output_type=options.dialect)

# Bytecode is half the size of text, which str(module) gives.
bytecode = io.BytesIO()
module.operation.write_bytecode(bytecode)
program = raddle.compile(bytecode.getvalue(), name="resnet18")

scores = program(image, device=options.device)
torch.testing.assert_close(scores, model(image), rtol=1e-4, atol=1e-4)
print(f"The {scores.numel()} scores agree with PyTorch's.")
