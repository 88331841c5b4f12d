"""Compiles Triton kernels with no GPU, and runs their PTX on the simulator."""

from __future__ import annotations

import ctypes
import re
import subprocess
import tempfile
from collections.abc import Sequence
from ctypes import byref, c_double, c_size_t, c_uint64, c_void_p
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import triton
from case import BF16, Array, Failure
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.driver import TMA_DTYPE_DEVICE_TO_HOST

TYPE_NAMES = {"bool": "u1", "int8": "i8", "int32": "i32", "int64": "i64", BF16.name: "bf16"}
TYPE_NAMES |= {"float16": "fp16", "float32": "fp32"}

# From cuda.h.
MAX_DYNAMIC_SHARED_BYTES = 8
L2_PROMOTION_128B = 2
TENSOR_MAP_BYTES = 128


@dataclass(frozen=True)
class Tiled:
    """An array that the kernel takes as a tensor descriptor, for sm_90's TMA."""

    array: Array
    box: tuple[int, ...]


@dataclass(frozen=True)
class Launch:
    """`kernel[grid](*arguments, **constants, **options)`, with arrays for pointers."""

    kernel: Any
    grid: tuple[int, ...]
    arguments: Sequence[Array | Tiled | np.generic | int | float]
    #: The `tl.constexpr` parameters, which come last.
    constants: dict[str, object] = field(default_factory=dict)
    #: Such as `num_warps` and `num_stages`.
    options: dict[str, object] = field(default_factory=dict)

    @property
    def values(self) -> list[Array | Tiled | np.generic]:
        return [
            np.int32(v) if isinstance(v, int) else np.float32(v) if isinstance(v, float) else v
            for v in self.arguments
        ]

    def compile(self, arch: str) -> Any:
        """Specializes as Triton's launcher does: on which arguments are multiples of 16."""
        types, promises = [], {}
        for number, value in enumerate(self.values):
            if isinstance(value, Tiled):
                box = ",".join(map(str, value.box))
                types.append(f"tensordesc<{TYPE_NAMES[value.array.dtype.name]}[{box}]>")
                continue
            is_pointer = isinstance(value, np.ndarray)
            types.append("*" * is_pointer + TYPE_NAMES[value.dtype.name])
            if is_pointer or (isinstance(value, np.integer) and value % 16 == 0):
                promises[number,] = [["tt.divisibility", 16]]
        types += ["constexpr"] * len(self.constants)
        signature = dict(zip(self.kernel.arg_names, types, strict=True))
        source = triton.compiler.ASTSource(self.kernel, signature, self.constants, promises)
        target = GPUTarget("cuda", int(arch.removeprefix("sm_")), 32)
        return triton.compile(source, target=target, options=self.options)


class Counters(ctypes.Structure):
    """RaddleSimCounters, with the names that `raddle run --stats` gives them."""

    _fields_ = [
        *((name, c_uint64) for name in ["launches", "threads", "host_syncs", "transfer_bytes"]),
        *((name, c_uint64) for name in ["mapped_bytes", "copy_bytes", "peak_bytes"]),
        ("footprint_bytes", c_uint64),
        *((name, c_double) for name in ["coalescing", "access_bytes", "bank_conflicts"]),
        *((name, c_uint64) for name in ["mma_flops", "wgmma_flops", "tma_bytes"]),
        *((name, c_uint64) for name in ["warp_instructions", "sector_bytes"]),
    ]


class Simulator:
    """The simulator as a driver. It checks bounds and barriers, but not Triton's races."""

    def __init__(self, build: Path, arch: str) -> None:
        self.arch = arch
        self.library = ctypes.CDLL(str(build / "lib" / "libraddle_sim.so"))
        self.library.raddleSimLastFault.restype = ctypes.c_char_p
        self.library.raddleSimSetArch(arch.encode())
        self.library.raddleSimSetChecks(0)
        self.library.raddleSimClearFault()
        context = c_void_p()
        self.drive("cuInit", 0)
        self.drive("cuDevicePrimaryCtxRetain", byref(context), 0)
        self.drive("cuCtxSetCurrent", context)
        #: By the address of the array on the host, so that views of one array share memory.
        self.buffers: dict[int, tuple[Array, c_uint64]] = {}

    def drive(self, name: str, *arguments: object) -> None:
        if status := getattr(self.library, name)(*arguments):
            fault = self.library.raddleSimLastFault().decode()
            raise Failure(f"Triton's kernel: {name} failed with CUresult {status}. {fault}")

    def upload(self, array: Array) -> c_uint64:
        if array.ctypes.data not in self.buffers:
            address, size = c_uint64(), c_size_t(array.nbytes)
            self.drive("cuMemAlloc_v2", byref(address), size)
            self.drive("cuMemcpyHtoD_v2", address, c_void_p(array.ctypes.data), size)
            self.buffers[array.ctypes.data] = array, address
        return self.buffers[array.ctypes.data][1]

    def describe(self, array: Array, layout: dict[str, Any]) -> list[Array | np.generic]:
        """The parameters that Triton makes of a descriptor: a tensor map, extents and strides."""
        room = np.zeros(2 * TENSOR_MAP_BYTES, np.uint8)
        encoded = room[-room.ctypes.data % TENSOR_MAP_BYTES :][:TENSOR_MAP_BYTES]
        # The driver lists the innermost axis first, and takes no stride for it.
        tables: list[Array] = [
            np.array(array.shape[::-1], np.uint64),
            np.array([*array.strides[-2::-1], 0], np.uint64),
            np.array(layout["block_size"][::-1], np.uint32),
            np.ones(array.ndim, np.uint32),
        ]
        self.drive(
            "cuTensorMapEncodeTiled",
            c_void_p(encoded.ctypes.data),
            *(TMA_DTYPE_DEVICE_TO_HOST[layout["elem_type"]], array.ndim, self.upload(array)),
            *(c_void_p(table.ctypes.data) for table in tables),
            *(0, layout["swizzle"], L2_PROMOTION_128B, 0),
        )
        strides = (np.int64(stride // array.itemsize) for stride in array.strides)
        return [encoded, *map(np.int32, array.shape), *strides]

    def launch(self, launch: Launch) -> str:
        """Returns the kernel's PTX."""
        compiled = launch.compile(self.arch)
        facts, ptx = compiled.metadata, str(compiled.asm["ptx"])
        if facts.num_ctas != 1 or facts.global_scratch_size:
            raise Failure("Triton's kernel needs a cluster or scratch memory")
        layouts = iter(facts.tensordesc_meta or [])
        values: list[Array | np.generic] = []
        for value in launch.values:
            if isinstance(value, Tiled):
                values += self.describe(value.array, next(layouts))
            elif isinstance(value, np.ndarray):
                values.append(np.uint64(self.upload(value).value))
            else:
                values.append(value)
        values += [np.uint64(0)] * 2  # The pointers to scratch memory.
        parameters: list[Array] = [np.asarray(value) for value in values]
        addresses = [array.ctypes.data for array in parameters]
        pointers = (c_void_p * len(addresses))(*addresses)

        module, function = c_void_p(), c_void_p()
        self.drive("cuModuleLoadData", byref(module), ptx.encode())
        self.drive("cuModuleGetFunction", byref(function), module, facts.name.encode())
        self.drive("cuFuncSetAttribute", function, MAX_DYNAMIC_SHARED_BYTES, facts.shared)
        grid, block = (*launch.grid, 1, 1)[:3], (32 * facts.num_warps, 1, 1)
        self.drive("cuLaunchKernel", function, *grid, *block, facts.shared, None, pointers, None)
        self.drive("cuCtxSynchronize")
        return ptx

    def run(self, launches: Sequence[Launch]) -> tuple[dict[str, float], list[str]]:
        """Updates the launches' arrays. Returns the counters, and each kernel's PTX."""
        for value in (value for launch in launches for value in launch.values):
            if not isinstance(value, np.generic):
                self.upload(value.array if isinstance(value, Tiled) else value)
        self.library.raddleSimResetCounters()
        modules = [self.launch(launch) for launch in launches]
        counters = Counters()
        self.library.raddleSimReadCounters(byref(counters))
        while self.buffers:
            host, (array, address) = self.buffers.popitem()
            self.drive("cuMemcpyDtoH_v2", c_void_p(host), address, c_size_t(array.nbytes))
            self.drive("cuMemFree_v2", address)
        return {name: getattr(counters, name) for name, *_ in Counters._fields_}, modules


def assemble(ptx: str) -> tuple[dict[str, dict[str, int]], str]:
    """Returns each kernel's resources, and the SASS, by the ptxas that Triton is set to use."""
    chip = re.findall(r"^\.target (\w+)", ptx, re.MULTILINE)[0]
    tools = triton.knobs.nvidia
    with tempfile.TemporaryDirectory() as scratch:
        source, cubin = Path(scratch, "kernel.ptx"), Path(scratch, "kernel.cubin")
        source.write_text(ptx)
        command = [tools.ptxas.path, "--verbose", "--gpu-name", chip, source, "-o", cubin]
        log = subprocess.check_output(command, stderr=subprocess.STDOUT, text=True)
        sass = subprocess.check_output([tools.nvdisasm.path, "--print-code", cubin], text=True)

    code = dict(re.findall(r"^\.text\.(\w+):(.*?)(?=^\.text\.|\Z)", sass, re.MULTILINE | re.DOTALL))
    kernels = {}
    for name, report in re.findall(r"entry function '(\w+)'(.*? registers)", log, re.DOTALL):
        kernels[name] = {
            "registers": int(report.split()[-2]),
            "spill_bytes": sum(map(int, re.findall(r"(\d+) bytes spill", report))),
            "sass_instructions": len(re.findall(r"/\*[\da-f]{4,}\*/\s+(?!NOP)\S", code[name])),
            # How ptxas says that it serialized `wgmma` or ignored `setmaxnreg`.
            "warnings": len(re.findall(rf"Potential Performance Loss.*(?:{name}|ignored)", log)),
        }
    return kernels, sass
