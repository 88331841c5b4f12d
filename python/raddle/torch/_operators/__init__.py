"""The lowerings of PyTorch's operators, one module to a family. See `table.lowers`."""

from . import (
    attention,
    bags,
    control,
    convolution,
    creation,
    indexing,
    masks,
    pointwise,
    pooling,
    products,
    random,
    reductions,
    scatter,
    sorting,
    views,
)
from .table import find_lowering

__all__ = [
    "attention",
    "bags",
    "control",
    "convolution",
    "creation",
    "find_lowering",
    "indexing",
    "masks",
    "pointwise",
    "pooling",
    "products",
    "random",
    "reductions",
    "scatter",
    "sorting",
    "views",
]
