"""The runtime's C API, and the few driver calls that a timing needs, through ctypes."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from ctypes import byref, c_char_p, c_float, c_int, c_int64, c_size_t, c_uint64, c_void_p
from pathlib import Path

import numpy as np
from case import BF16, Array
from numpy.typing import DTypeLike

# From runtime/raddle.h.
ELEMENT_TYPES = {"bool": 1, "int8": 2, "int32": 4, "int64": 5, "float16": 10, "float32": 12}
ELEMENT_TYPES[BF16.name] = 11
SCALAR = -1
MAX_RANK = 16
LOAD_CUBIN_ONLY = 1

# From cuda.h.
ATTRIBUTE_L2_CACHE_SIZE = 38


class DeviceError(Exception):
    pass


class Value(ctypes.Structure):
    """RaddleValue."""

    _fields_ = [
        ("element", c_int),
        ("rank", c_int),
        ("data", c_uint64),
        ("shape", c_int64 * MAX_RANK),
        ("flags", c_uint64),
        ("reserved", c_void_p),
    ]


class Device:
    """The first GPU of a driver library. All work goes to its default stream, as PyTorch's does."""

    def __init__(self, build: Path, driver: str) -> None:
        self.runtime = ctypes.CDLL(str(build / "lib" / "libRaddleRuntime.so.1"))
        self.runtime.raddleErrorMessage.restype = self.runtime.raddleDeviceName.restype = c_char_p
        self.handle = c_void_p()
        self.call("raddleDeviceOpen", driver.encode(), 0, byref(self.handle))
        self.name: str = self.runtime.raddleDeviceName(self.handle).decode()
        self.arch = "sm_90" if self.runtime.raddleDeviceArch(self.handle) == 90 else "sm_80"
        self.allocations: list[c_void_p] = []

        self.driver = ctypes.CDLL(driver)
        device, context, cache = c_int(), c_void_p(), c_int()
        self.drive("cuDeviceGet", byref(device), 0)
        self.drive("cuDevicePrimaryCtxRetain", byref(context), device)
        self.drive("cuCtxSetCurrent", context)
        self.drive("cuDeviceGetAttribute", byref(cache), ATTRIBUTE_L2_CACHE_SIZE, device)
        self.cache_bytes = cache.value
        self.events = c_void_p(), c_void_p()
        for event in self.events:
            self.drive("cuEventCreate", byref(event), 0)

    def call(self, name: str, *arguments: object) -> None:
        function = getattr(self.runtime, name)
        function.restype = c_void_p
        if error := c_void_p(function(*arguments)):
            message = self.runtime.raddleErrorMessage(error).decode(errors="replace")
            self.runtime.raddleErrorRelease(error)
            raise DeviceError(message)

    def drive(self, name: str, *arguments: object) -> None:
        if status := getattr(self.driver, name)(*arguments):
            raise DeviceError(f"{name} failed with CUresult {status}")

    def allocate(self, size: int) -> int:
        address = c_void_p()
        self.call("raddleAllocate", self.handle, c_size_t(size), None, byref(address))
        self.allocations.append(address)
        return address.value or 0

    def free_all(self) -> None:
        while self.allocations:
            self.call("raddleFree", self.handle, self.allocations.pop(), None)

    def upload(self, array: Array | np.generic) -> Value:
        """A NumPy scalar stays a scalar."""
        element = ELEMENT_TYPES[array.dtype.name]
        if isinstance(array, np.generic):
            return Value(element, SCALAR, int.from_bytes(array.tobytes(), "little"))
        value = Value(element, array.ndim, self.allocate(array.nbytes), array.shape)
        to, source = c_void_p(value.data), c_void_p(array.ctypes.data)
        self.call("raddleCopyToDevice", self.handle, to, source, c_size_t(array.nbytes), None)
        return value

    def download(self, value: Value, dtype: DTypeLike) -> Array:
        array: Array = np.empty(value.shape[: value.rank], dtype)
        to, source = c_void_p(array.ctypes.data), c_void_p(value.data)
        self.call("raddleCopyToHost", self.handle, to, source, c_size_t(array.nbytes), None)
        return array

    def bind(
        self, path: Path, arguments: Sequence[Value], results: Sequence[Value], cubin_only: bool
    ) -> Callable[[], None]:
        """Loads an artifact. Returns a function that queues one call, into `results`."""
        artifact, program = c_void_p(), c_void_p()
        self.call("raddleArtifactOpen", bytes(path), byref(artifact))
        flags = LOAD_CUBIN_ONLY if cubin_only else 0
        self.call("raddleProgramLoad", self.handle, artifact, flags, byref(program))
        inputs, outputs = ((Value * len(values))(*values) for values in (arguments, results))
        words = program, c_size_t(0), inputs, c_size_t(len(inputs)), outputs, c_size_t(len(outputs))
        return lambda: self.call("raddleCall", *words, None)

    def make_copy(self, size: int) -> Callable[[], None]:
        """Returns a function that queues a copy of `size` random bytes within the device."""
        source = self.upload(np.random.default_rng().random(size // 4, np.float32)).data
        words = c_uint64(self.allocate(size)), c_uint64(source), c_size_t(size // 4 * 4)
        return lambda: self.drive("cuMemcpyDtoDAsync_v2", *words, None)

    def make_fill(self, size: int) -> Callable[[], None]:
        words = c_uint64(self.allocate(size)), 0, c_size_t(size)
        return lambda: self.drive("cuMemsetD8Async", *words, None)

    def time(self, work: Callable[[], object]) -> float:
        """The seconds that the device spends on what `work` queues."""
        start, end = self.events
        self.drive("cuEventRecord", start, None)
        work()
        self.drive("cuEventRecord", end, None)
        self.call("raddleWait", self.handle, None)
        milliseconds = c_float()
        self.drive("cuEventElapsedTime", byref(milliseconds), start, end)
        return milliseconds.value / 1000
