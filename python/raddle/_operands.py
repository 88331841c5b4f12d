"""Other libraries' arrays as arguments, and results as their arrays."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from raddle import _device, _native, _strides
from raddle._array import CPU, CUDA, CUDA_HOST, CUDA_MANAGED, Array, HostMemory, view_bits
from raddle._device import Device
from raddle._errors import ArgumentError
from raddle._types import ELEMENTS, FROM_DLPACK, FROM_NUMPY


class Operand(ABC):
    """A tensor argument of one call."""

    #: None on the host.
    device: Device | None = None

    def __init__(self, original: Any) -> None:
        self.original = original
        self.library = type(original).__module__.partition(".")[0]

    def get_stream(self) -> int | None:
        """The stream in whose order its library uses and frees it, if that can be known."""
        return None

    @abstractmethod
    def stage(self, device: Device, stream: int, is_written: bool) -> Array:
        """Returns a dense array on the device: the argument itself if it can be."""

    @abstractmethod
    def write_back(self, staged: Array) -> bool:
        """Makes the argument hold what `staged` does, unless it must not change."""

    def adopt(self, result: Array) -> Any:
        """Returns `result` as an array of this argument's library."""
        if self.library in ("torch", "cupy"):
            return sys.modules[self.library].from_dlpack(result)
        if self.library in ("jax", "jaxlib"):
            return sys.modules["jax"].numpy.from_dlpack(result)
        if self.device is None and not isinstance(self.original, Array):
            return result.numpy()
        return result

    def _open_capsule(self, **request: int) -> tuple[_native.View, str, bool]:
        """Returns the view, its element type, and whether it may change."""
        try:
            capsule = self.original.__dlpack__(max_version=(1, 0), **request)
        except TypeError:
            capsule = self.original.__dlpack__(**request)
        view = _native.View(capsule)
        if view.type not in FROM_DLPACK:
            kind = getattr(self.original, "dtype", view.type)
            raise ArgumentError(f"has elements of type {kind}, which Raddle lacks")
        # JAX's arrays are immutable, and its capsules do not say so.
        is_mutable = view.writable and self.library not in ("jax", "jaxlib")
        return view, FROM_DLPACK[view.type], is_mutable


class HostOperand(Operand):
    def __init__(self, original: Any) -> None:
        super().__init__(original)
        if isinstance(original, np.ndarray | np.generic):
            self.bits = np.asarray(original)
            if self.bits.dtype.name not in FROM_NUMPY:
                raise ArgumentError(f"has elements of type {original.dtype}, which Raddle lacks")
            self.dtype = FROM_NUMPY[self.bits.dtype.name]
            self.bits = self.bits.view(f"{original.dtype.byteorder}u{original.itemsize}")
            self.is_mutable = original.flags.writeable and isinstance(original, np.ndarray)
            return
        view, self.dtype, self.is_mutable = self._open_capsule()
        size = ELEMENTS[self.dtype].bytes
        if 0 in view.shape:
            self.bits = np.empty(view.shape, f"u{size}")
        else:
            memory = HostMemory(view, view.pointer, view.shape, size, view.strides, self.is_mutable)
            self.bits = np.asarray(memory)

    def stage(self, device: Device, stream: int, is_written: bool) -> Array:
        dense = np.asarray(self.bits, self.bits.dtype.newbyteorder("="), order="C")
        staged = Array.empty(dense.shape, self.dtype, device, stream)
        device._native.upload(staged.pointer, dense.ctypes.data, dense.nbytes, stream)
        return staged

    def write_back(self, staged: Array) -> bool:
        strides = tuple(stride // self.bits.itemsize for stride in self.bits.strides)
        if not self.is_mutable or _strides.may_overlap(self.bits.shape, strides):
            return False
        self.bits[...] = view_bits(staged.to_host())
        return True


class OwnOperand(Operand):
    """A raddle.Array on a device."""

    original: Array

    def __init__(self, original: Array) -> None:
        super().__init__(original)
        self.device = original.device

    def get_stream(self) -> int:
        return self.original.stream

    def stage(self, device: Device, stream: int, is_written: bool) -> Array:
        self.original.use_on(stream)
        if is_written:
            self.original.stream = stream
        return self.original

    def write_back(self, staged: Array) -> bool:
        return True


class CudaOperand(Operand):
    def __init__(self, original: Any, ordinal: int) -> None:
        super().__init__(original)
        self.ordinal = ordinal
        self.device = _device.device(f"cuda:{ordinal}")

    def get_stream(self) -> int | None:
        if self.library == "torch":
            return _device.get_handle(sys.modules["torch"].cuda.current_stream(self.ordinal))
        if self.library == "cupy":
            return _device.get_handle(sys.modules["cupy"].cuda.get_current_stream(self.ordinal))
        return None

    def stage(self, device: Device, stream: int, is_written: bool) -> Array:
        # The producer makes `stream` wait for it. To DLPack, the default stream is 1.
        self.view, dtype, is_mutable = self._open_capsule(stream=stream or 1)
        shape, strides = self.view.shape, self.view.strides
        self.is_mutable = is_mutable and not _strides.may_overlap(shape, strides)
        self.is_shared = _strides.is_dense(shape, strides) and (self.is_mutable or not is_written)
        if self.is_shared:
            return Array(self.view.pointer, shape, dtype, device, self.view, stream)
        staged = Array.empty(shape, dtype, device, stream)
        _strides.gather(self.view, staged)
        return staged

    def write_back(self, staged: Array) -> bool:
        if self.is_mutable and not self.is_shared:
            _strides.scatter(staged, self.view)
        return self.is_mutable


def make_operand(value: Any) -> Operand:
    if isinstance(value, np.ndarray | np.generic):
        return HostOperand(value)
    if isinstance(value, Array) and value.device:
        return OwnOperand(value)
    if not hasattr(value, "__dlpack_device__"):
        raise ArgumentError(f"must be an array, but is of type {type(value).__name__}")
    kind, ordinal = value.__dlpack_device__()
    if kind in (CPU, CUDA_HOST):
        return HostOperand(value)
    if kind in (CUDA, CUDA_MANAGED):
        return CudaOperand(value, ordinal)
    raise ArgumentError(f"is neither on the host nor on a CUDA device, but on {kind!r}")
