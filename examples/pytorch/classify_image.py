"""Classifies an image with ResNet-18, and checks the classes against eager mode.

    python examples/pytorch/classify_image.py photo.jpg

With no file it draws a chessboard.
"""

import argparse

import numpy as np
import timm
import torch
from PIL import Image

import raddle.torch

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("image", nargs="?")
parser.add_argument("--model", default="hf-hub:timm/resnet18.a1_in1k")
options = parser.parse_args()

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.backends.cudnn.allow_tf32 = False
model = timm.create_model(options.model, pretrained=True).to(device).eval().requires_grad_(False)
prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
board = (np.indices((224, 224)) // 28).sum(0) % 2 == 0
image = Image.open(options.image) if options.image else Image.fromarray(board)
pixels = prepare(image.convert("RGB"))[None].to(device)


def classify(pixels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    chances, classes = model(pixels)[0].softmax(0).topk(5)
    return chances, classes


compiled = torch.compile(classify, backend="raddle", fullgraph=True, options={"strict": True})
ours, eager = compiled(pixels), classify(pixels)

for chance, number in zip(*ours, strict=True):
    print(f"{chance:6.3f}  {timm.data.ImageNetInfo().index_to_description(int(number))}")
print(raddle.torch.counters())
torch.testing.assert_close(ours, eager, rtol=1e-3, atol=0)
