"""GPUs, and the simulator."""

from __future__ import annotations

import functools
import os
import re
import threading
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

from raddle import _native
from raddle._errors import ArgumentError, DeviceError
from raddle._installation import PACKAGE

if TYPE_CHECKING:
    from raddle._array import Array

#: A CUstream as an integer, or a stream of PyTorch, CuPy or cuda.core. None is the default one.
Stream: TypeAlias = Any


def get_handle(stream: Stream) -> int:
    if stream is None or isinstance(stream, int):
        handle = stream or 0
    elif hasattr(stream, "__cuda_stream__"):
        handle = stream.__cuda_stream__()[1]
    elif hasattr(stream, "cuda_stream"):
        handle = stream.cuda_stream
    elif hasattr(stream, "ptr"):
        handle = stream.ptr
    else:
        raise TypeError(f"{stream!r} is not a CUDA stream")
    # 1 is another name of the default stream.
    return 0 if handle == 1 else int(handle)


class Device:
    """A GPU's primary context, or a simulator. `raddle.device` returns them."""

    def __init__(self, label: str, native: _native.Device, driver: str, ordinal: int) -> None:
        self._label = label
        self._native = native
        self._externals: dict[str, Callable[..., object]] = {}
        #: The CUDA driver's library, for ctypes.
        self.driver = driver
        self.ordinal = ordinal
        self.name = native.name
        self.is_simulator = label.startswith("sim")
        #: What to compile for.
        self.arch = "sm_90" if native.capability == 90 else "sm_80"

    def __repr__(self) -> str:
        return f"raddle.device({self._label!r})"

    def upload(self, values: Any, stream: Stream = None) -> Array:
        """Copies an array from the host, for calls to use where it is."""
        from raddle._operands import make_operand

        operand = make_operand(values)
        if operand.device:
            raise ArgumentError(f"the array is on {operand.device} already")
        return operand.stage(self, get_handle(stream), is_written=False)

    def register(self, name: str, function: Callable[..., object]) -> None:
        """Provides a `raddle.external` function, in place of any earlier one of that name.

        It is called with the stream, the arguments and the results, and queues work that fills
        the results. Its Arrays are lent: only that work may use their memory.
        """
        from raddle._array import Array

        def call(stream: int, values: list[Any]) -> None:
            for index, value in enumerate(values):
                if isinstance(value, tuple):
                    pointer, shape, dtype = value
                    values[index] = Array(pointer, shape, dtype, self, None, stream)
            self._externals[name](stream, *values)

        is_new = name not in self._externals
        self._externals[name] = function
        if is_new:
            self._native.register(name, call)

    def wait(self, stream: Stream = None) -> None:
        """Waits for a stream, and raises CheckError if a kernel there has failed."""
        self._native.wait(get_handle(stream))

    def counters(self) -> dict[str, float]:
        """The simulator's totals since `reset_counters`; docs/simulator.md defines them."""
        return self._get_simulator().read_counters()

    def reset_counters(self) -> None:
        self._get_simulator().reset_counters()

    def _get_simulator(self) -> _native.Device:
        if not self.is_simulator:
            raise DeviceError("only the simulator has counters")
        return self._native


def _open_simulator(arch: str) -> Device:
    # The library poses as one GPU at a time, so each gets a copy of its own.
    descriptor = os.memfd_create(f"raddle-sim-{arch}")
    with open(descriptor, "wb", closefd=False) as copy:
        copy.write((PACKAGE / "lib" / "libraddle_sim.so").read_bytes())
    path = f"/proc/self/fd/{descriptor}"
    return Device(f"sim:{arch}", _native.Device.open_simulator(path, arch), path, 0)


def _open(label: str) -> Device:
    if match := re.fullmatch(r"cuda:(0|[1-9][0-9]{0,3})", label):
        ordinal = int(match[1])
        return Device(label, _native.Device.open_gpu(ordinal), "libcuda.so.1", ordinal)
    if match := re.fullmatch(r"sim:(sm_80|sm_86|sm_90)", label):
        return _open_simulator(match[1])
    raise DeviceError(f"{label!r} is no device; try 'cuda', 'cuda:1', 'sim' or 'sim:sm_80'")


_devices: dict[str, Device] = {}
_opening = threading.Lock()


@functools.cache
def find_gpu() -> Device | DeviceError:
    try:
        return device("cuda")
    except DeviceError as error:
        return error


def device(name: str | Device | None = None) -> Device:
    """Returns "cuda", "cuda:N", "sim" or "sim:sm_80"; the same object for the same device.

    With no name, it is the first GPU, or else the simulator, with a warning.
    """
    if isinstance(name, Device):
        return name
    if name is None:
        if isinstance(found := find_gpu(), Device):
            return found
        warnings.warn(
            f"Raddle runs on its simulator, since there is no usable GPU: {found}. "
            "Ask for device='sim' to say that this is meant.",
            RuntimeWarning,
            stacklevel=1,
        )
        name = "sim"
    label = {"cuda": "cuda:0", "sim": "sim:sm_90"}.get(name, name)
    with _opening:
        if label not in _devices:
            _devices[label] = _open(label)
        return _devices[label]
