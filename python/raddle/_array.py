"""Dense arrays, as calls return them."""

from __future__ import annotations

import importlib
import math
from typing import Any

import numpy as np

from raddle import _native
from raddle._device import Device, Stream, get_handle
from raddle._errors import ArgumentError
from raddle._types import ELEMENTS, Type

#: DLPack's kinds of device. The simulator is an "extension device".
CPU, CUDA, CUDA_HOST, EXTENSION, CUDA_MANAGED = 1, 2, 3, 12, 13


class Array:
    """Dense row-major memory on a device, or on the host if `device` is None.

    It keeps `owner` alive. Work on `stream` may still be writing it.
    """

    __slots__ = ("device", "dtype", "owner", "pointer", "shape", "stream")

    def __init__(
        self,
        pointer: int,
        shape: tuple[int, ...],
        dtype: str,
        device: Device | None,
        owner: object = None,
        stream: int = 0,
    ) -> None:
        self.pointer = pointer
        self.shape = shape
        self.dtype = dtype
        self.device = device
        self.owner = owner
        self.stream = stream

    @staticmethod
    def empty(shape: tuple[int, ...], dtype: str, device: Device, stream: Stream = None) -> Array:
        handle = get_handle(stream)
        buffer = device._native.allocate(math.prod(shape) * ELEMENTS[dtype].bytes, handle)
        return Array(buffer.pointer, tuple(shape), dtype, device, buffer, handle)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * ELEMENTS[self.dtype].bytes

    def __repr__(self) -> str:
        return f"<raddle.Array {Type(self.dtype, self.shape)} on {self.device or 'the host'}>"

    def use_on(self, stream: int) -> None:
        """Makes `stream` wait for the contents, and the memory's next user wait for `stream`."""
        if self.device and stream != self.stream:
            self.device._native.order(self.stream, stream)
            owner = self.owner
            while isinstance(owner, _native.Buffer) and isinstance(owner.base, Array):
                owner = owner.base.owner
            if isinstance(owner, _native.Buffer):
                owner.add_user(stream)

    def to_host(self) -> Array:
        """Waits for the contents, and copies them, unless they are on the host."""
        if self.device is None:
            return self
        memory = np.empty(self.nbytes, np.uint8)
        self.device._native.download(memory.ctypes.data, self.pointer, self.nbytes, self.stream)
        return Array(memory.ctypes.data, self.shape, self.dtype, None, memory)

    def copy_from(self, values: Any) -> None:
        """Fills it from a NumPy array of the same type and shape."""
        dense = np.asarray(values, order="C")
        wanted = ELEMENTS[self.dtype].numpy
        if dense.shape != self.shape or dense.dtype.name != wanted or not dense.dtype.isnative:
            raise ArgumentError(
                f"{self} cannot be filled from {dense.dtype} of shape {dense.shape}"
            )
        if self.device:
            self.device._native.upload(self.pointer, dense.ctypes.data, self.nbytes, self.stream)
        else:
            self.numpy()[...] = dense

    def numpy(self) -> np.ndarray:
        if self.dtype == "bf16":
            # It teaches NumPy the name.
            importlib.import_module("ml_dtypes")
        return view_bits(self.to_host()).view(np.dtype(ELEMENTS[self.dtype].numpy))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if self.device and copy is False:
            raise ValueError("the array is on a device, so NumPy needs a copy")
        return np.array(self.numpy(), dtype, copy=None if self.device else copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        if self.device is None:
            return CPU, 0
        return EXTENSION if self.device.is_simulator else CUDA, self.device.ordinal

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        place = self.__dlpack_device__()
        if self.device and dl_device == (CPU, 0) and copy is not False:
            return self.to_host().__dlpack__(max_version=max_version)
        if place[0] == EXTENSION:
            raise BufferError("only Raddle can use the simulator's memory; call to_host()")
        if copy or dl_device not in (None, place):
            raise BufferError("the array can only be shared where it is, or copied to the host")
        if stream != -1:
            self.use_on(get_handle(stream))
        element = ELEMENTS[self.dtype]
        kind = element.dlpack_code, 8 * element.bytes
        shared = _native.share(self.pointer, self.shape, kind, place, self)
        return shared.__dlpack__(max_version=max_version)


class HostMemory:
    """Shows NumPy some memory as unsigned integers, which it has in every element's size."""

    def __init__(
        self,
        owner: object,
        pointer: int,
        shape: tuple[int, ...],
        size: int,
        strides: tuple[int, ...] | None = None,
        writable: bool = True,
    ) -> None:
        self.owner = owner
        self.__array_interface__ = {
            "version": 3,
            "data": (pointer, not writable),
            "shape": shape,
            "typestr": f"<u{size}",
            "strides": strides and tuple(size * stride for stride in strides),
        }


def view_bits(host: Array) -> np.ndarray:
    return np.asarray(HostMemory(host, host.pointer, host.shape, ELEMENTS[host.dtype].bytes))
