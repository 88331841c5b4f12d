"""Raddle for PyTorch: `torch.compile(model, backend="raddle")`, and `export`."""

from torch._dynamo.backends import registry

from ._backend import (
    FallbackWarning,
    SimulatorWarning,
    UnsupportedOperatorError,
    backend,
    counters,
)
from ._export import export

__all__ = [
    "FallbackWarning",
    "SimulatorWarning",
    "UnsupportedOperatorError",
    "backend",
    "counters",
    "export",
]

# An installed package has an entry point, by which PyTorch imports this module and registers it.
if "raddle" not in registry.list_backends(exclude_tags=()):
    registry.register_backend(backend, name="raddle")
