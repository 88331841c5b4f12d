"""Compiles MLIR tensor programs for NVIDIA GPUs, and runs them.

>>> program = raddle.compile("saxpy.mlir")
>>> result = program(2.5, x, y)
"""

from raddle._array import Array
from raddle._device import Device, device
from raddle._errors import (
    ArgumentError,
    ArtifactError,
    CheckError,
    CompileError,
    DeviceError,
    Error,
    OutOfMemoryError,
)
from raddle._native import Statistics
from raddle._native import version as __version__
from raddle._program import Allocator, LoadedProgram, Program, compile, load
from raddle._types import Type

__all__ = [
    "Allocator",
    "ArgumentError",
    "Array",
    "ArtifactError",
    "CheckError",
    "CompileError",
    "Device",
    "DeviceError",
    "Error",
    "LoadedProgram",
    "OutOfMemoryError",
    "Program",
    "Statistics",
    "Type",
    "__version__",
    "compile",
    "device",
    "load",
]
