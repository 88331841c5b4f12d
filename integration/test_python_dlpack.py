"""Arrays that are on a CUDA device already. The simulator stands in for the driver."""

import ctypes
import gc

import numpy as np
import pytest
from harness import BUILD
from test_python import DOUBLE, SAXPY, identity

import raddle
from raddle import _device, _native


class Recorder:
    """A native device that notes how streams are ordered."""

    def __init__(self, native):
        self.native, self.log = native, []

    def __getattr__(self, name):
        return getattr(self.native, name)

    def order(self, earlier, later):
        self.log.append((earlier, later))
        self.native.order(earlier, later)


@pytest.fixture
def gpu(monkeypatch):
    path = str(BUILD / "lib" / "libraddle_sim.so")
    device = raddle.Device("cuda:0", _native.Device.open_simulator(path, "sm_90"), path, 0)
    monkeypatch.setitem(_device._devices, "cuda:0", device)
    return device


@pytest.fixture
def streams(gpu):
    driver, context = ctypes.CDLL(gpu.driver), ctypes.c_void_p()
    assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert driver.cuCtxPushCurrent_v2(context) == 0
    handles = [ctypes.c_void_p(), ctypes.c_void_p()]
    assert not any(driver.cuStreamCreate(ctypes.byref(handle), 1) for handle in handles)
    yield [handle.value for handle in handles]
    driver.cuCtxPopCurrent_v2(ctypes.byref(context))
    driver.cuDevicePrimaryCtxRelease_v2(0)


class Tensor:
    """Another library's CUDA array: what `select` picks of `values`, which are uploaded."""

    def __init__(self, gpu, values, select=lambda values: values):
        self.memory = gpu.upload(values)
        self.view = select(values)
        self.pointer = self.memory.pointer + self.view.ctypes.data - values.ctypes.data
        self.requests = []

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, *, stream, max_version=None):
        """NumPy's capsule, with the address and the device changed."""
        self.requests.append(stream)
        capsule = self.view.__dlpack__(max_version=(1, 0))
        prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        get = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))
        tensor = get(capsule, b"dltensor_versioned") + 32
        ctypes.c_uint64.from_address(tensor).value = self.pointer
        ctypes.c_int32.from_address(tensor + 8).value = 2
        return capsule


VIEWS = {
    "transposed": lambda x: x.T,
    "backwards": lambda x: x[::-2, 7:0:-3],
    "window": lambda x: x[1:4, 1:6],
    "misaligned": lambda x: x.reshape(-1)[1:41].reshape(5, 8),
}


def test_no_copy(gpu, streams):
    x = Tensor(gpu, np.arange(1000, dtype=np.float32))
    saxpy = raddle.compile(SAXPY)
    saxpy.on(gpu)
    driver_counts = gpu._native.read_counters
    before = driver_counts()
    (result,), statistics = saxpy.run(2, x, x, stream=streams[0])
    after = driver_counts()
    assert after["launches"] - before["launches"] == 1 and statistics.copy_bytes == 0
    assert after["transfer_bytes"] == before["transfer_bytes"]
    np.testing.assert_array_equal(result, 3 * x.view)

    saxpy(2, x, x)
    assert x.requests == [streams[0], streams[0], 1, 1]
    assert result.__dlpack_device__() == (2, 0)
    shared = _native.View(result.__dlpack__(stream=streams[0]))
    assert (shared.pointer, shared.shape, shared.type) == (result.pointer, (1000,), (2, 32, 1))


def test_a_result_outlives_its_array_and_orders_streams(gpu, streams):
    first, second = streams
    saxpy, x = raddle.compile(SAXPY), gpu.upload(np.ones(64, np.float32), first)
    saxpy.on(gpu)
    gpu._native = recorder = Recorder(gpu._native)
    result = saxpy(1, x, x)
    assert (result.stream, recorder.log) == (first, [])
    result.__dlpack__(stream=-1)
    capsule = result.__dlpack__(stream=second)
    assert recorder.log == [(first, second)]
    assert saxpy(1, x, x, stream=second).stream == second
    assert set(recorder.log[1:]) == {(first, second)}

    pointer = result.pointer
    del result
    gc.collect()
    other = saxpy(1, x, x)
    assert other.pointer != pointer
    del capsule
    assert saxpy(1, x, x).pointer == pointer


@pytest.mark.parametrize("dtype", ["int8", "float16", "int64"])
def test_strided_and_misaligned(gpu, rng, dtype):
    name = dtype[0] + str(8 * np.dtype(dtype).itemsize)
    program = raddle.compile(identity(f"tensor<?x?x{name}>"))
    values = rng.integers(0, 100, (6, 9)).astype(dtype)
    for select in [*VIEWS.values(), lambda x: np.broadcast_to(x[2], (4, 9)), lambda x: x.T[:0]]:
        got = program(Tensor(gpu, values, select))
        np.testing.assert_array_equal(got.numpy(), select(values), strict=True)


def test_updates_in_place(gpu, rng):
    double = raddle.compile(DOUBLE)
    for select in [lambda x: x, *VIEWS.values()]:
        values = rng.standard_normal((6, 9), np.float32)
        x = Tensor(gpu, values, select)
        assert double(x)[0] is x
        select(values)[...] *= 2
        np.testing.assert_array_equal(x.memory, values)


def test_what_must_not_change_is_copied(gpu):
    double, values = raddle.compile(DOUBLE), np.ones((4, 4), np.float32)
    repeat = np.lib.stride_tricks.as_strided
    for select in [lambda x: np.broadcast_to(x, x.shape), lambda x: repeat(x, (4, 4), (0, 4))]:
        x = Tensor(gpu, values, select)
        np.testing.assert_array_equal(double(x)[0], 2 * values)
        np.testing.assert_array_equal(x.memory, values)
