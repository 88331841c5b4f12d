"""Runs Triton's launches on PyTorch's tensors."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from case import BF16, Array
from triton.tools.tensor_descriptor import TensorDescriptor
from triton_sim import Launch, Tiled


class Launches:
    """Calling this queues them. Their arrays must be dense."""

    def __init__(self, launches: Sequence[Launch], device: str = "cuda") -> None:
        self.device = device
        #: By the address of the array on the host.
        self.tensors: dict[int, Any] = {}
        self.calls = [(launch, list(map(self.upload, launch.arguments))) for launch in launches]

    def upload(self, value: object) -> object:
        if isinstance(value, Tiled):
            return TensorDescriptor.from_tensor(self.upload(value.array), list(value.box))
        if not isinstance(value, np.ndarray):
            return value.item() if isinstance(value, np.generic) else value
        if value.ctypes.data not in self.tensors:
            torch = importlib.import_module("torch")
            if value.dtype == BF16:
                tensor = torch.from_numpy(value.view(np.int16)).view(torch.bfloat16)
            else:
                tensor = torch.from_numpy(value)
            self.tensors[value.ctypes.data] = tensor.to(self.device)
        return self.tensors[value.ctypes.data].view(value.shape)

    def download(self, array: Array) -> Array:
        raw = self.tensors[array.ctypes.data].flatten().view(importlib.import_module("torch").uint8)
        return np.asarray(raw.cpu()).view(array.dtype).reshape(array.shape)

    def __call__(self) -> None:
        for launch, values in self.calls:
            launch.kernel[launch.grid](*values, **launch.constants, **launch.options)
