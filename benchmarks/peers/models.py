"""The time that Triton takes to compile this folder's kernels at a model's shapes.

They are the model's heavy ops, each distinct shape once, and do not make up the whole model.
"""

from __future__ import annotations

import resource
import tempfile

import numpy as np
import triton
from case import Array
from cases.convolutions import Convolution
from cases.products import Product
from exported_ops import Export
from triton_sim import Launch

from peers import attention, convolutions, memory, products


def blank(*shape: int) -> Array:
    return np.empty(shape, np.float16)


def find_launches(kernel: Product | Convolution | tuple, arch: str) -> list[Launch]:
    match kernel:
        case Product():
            return products.peer(kernel, arch, *(blank(*shape) for shape in kernel.shapes))
        case Convolution():
            return convolutions.peer(kernel, arch, *(blank(*shape) for shape in kernel.shapes))
        case "attention", shape:
            return attention.prefill(True, arch, *[blank(*shape)] * 4)
        case "gelu", (rows, width):
            return memory.bias_gelu(arch, blank(rows, width), blank(width), blank(rows, width))
        case "layer_norm", (rows, width):
            # The kernel takes only powers of two.
            x = blank(rows, triton.next_power_of_2(width))
            return memory.layer_norm(arch, x, x[0], x[0], x)
        case "add", _:
            return memory.add(arch, *[blank(1)] * 3)
    raise ValueError(kernel)


def read_processor_seconds() -> float:
    both = map(resource.getrusage, [resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN])
    return sum(usage.ru_utime + usage.ru_stime for usage in both)


def time_compiling(export: Export, arch: str) -> tuple[float, int]:
    """Returns the processor seconds from an empty cache, and the number of kernels."""
    launches = [launch for kernel in export.kernels for launch in find_launches(kernel, arch)]
    with tempfile.TemporaryDirectory() as cache, triton.knobs.cache.scope():
        triton.knobs.cache.dir = cache
        # The first compilation of a process also hashes Triton's own files, which is left out.
        memory.saxpy(arch, np.float32(1), *[blank(1)] * 3)[0].compile(arch)
        before = read_processor_seconds()
        for launch in launches:
            launch.compile(arch)
        return read_processor_seconds() - before, len(launches)
