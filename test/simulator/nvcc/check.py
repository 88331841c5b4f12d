"""Runs the kernels of clusters.ptx through a CUDA driver library: the simulator, or a GPU's."""

import argparse
import ctypes
import random
import sys
from ctypes import byref, c_size_t, c_uint32, c_uint64, c_void_p
from pathlib import Path

WORDS, GROUP, BLOCKS = 1024, 128, 8

# From cuda.h.
UINT32, SWIZZLE_128B = 2, 3
TensorMap = ctypes.c_char * 128


def histogram(words):
    return [sum(word % 256 == byte for word in words) for byte in range(WORDS)]


def ring(words):
    return [
        sum(words[(thread + block) % GROUP :: GROUP])
        for block in range(BLOCKS)
        for thread in range(GROUP)
    ]


def relay(words):
    results = []
    for block in range(BLOCKS):
        values = [block] * GROUP
        for first in range(0, WORDS, GROUP):
            values = [2 * values[(t + 33) % GROUP] + words[first + t] for t in range(GROUP)]
        results += values
    return results


def boxes(words):
    """The 16-byte chunks of each row are permuted by the row's number."""
    return [words[at ^ (at // 32 % 8 * 4)] for at in range(WORDS)]


def transpose(words):
    halves = [word >> shift & 0xFFFF for word in words for shift in (0, 16)]
    moved = [halves[at // 64 * 64 + at % 8 * 8 + at // 8 % 8] for at in range(2 * WORDS)]
    return [low | high << 16 for low, high in zip(moved[::2], moved[1::2], strict=True)]


KERNELS = {histogram: GROUP, ring: 2 * GROUP, relay: 2 * GROUP, boxes: GROUP, transpose: GROUP}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("driver", help="libraddle_sim.so, or libcuda.so.1 on Hopper")
    library = ctypes.CDLL(parser.parse_args().driver)

    def call(name, *arguments):
        if status := getattr(library, name)(*arguments):
            sys.exit(f"{name} failed with {status}")

    def upload(values):
        address, size = c_uint64(), c_size_t(4 * WORDS)
        call("cuMemAlloc_v2", byref(address), size)
        call("cuMemcpyHtoD_v2", address, (c_uint32 * WORDS)(*values), size)
        return address

    def describe(address):
        room = ctypes.create_string_buffer(256)
        encoded = TensorMap.from_buffer(room, -ctypes.addressof(room) % 128)
        tensor = UINT32, 2, address, (c_uint64 * 2)(32, 32), (c_uint64 * 1)(128)
        box = (c_uint32 * 2)(32, 16), (c_uint32 * 2)(1, 1)
        call("cuTensorMapEncodeTiled", encoded, *tensor, *box, 0, SWIZZLE_128B, 0, 0)
        return encoded

    context, module, function = c_void_p(), c_void_p(), c_void_p()
    call("cuInit", 0)
    call("cuDevicePrimaryCtxRetain", byref(context), 0)
    call("cuCtxSetCurrent", context)
    call("cuModuleLoadData", byref(module), Path(__file__).with_name("clusters.ptx").read_bytes())

    words = random.Random(0).sample(range(1 << 24), WORDS)
    for reference, threads in KERNELS.items():
        name = reference.__name__
        source = upload(words)
        buffers = describe(source) if reference is boxes else source, upload([])
        parameters = (c_void_p * 2)(*map(ctypes.addressof, buffers))
        call("cuModuleGetFunction", byref(function), module, name.encode())
        call("cuLaunchKernel", function, BLOCKS, 1, 1, threads, 1, 1, 0, None, parameters, None)
        got = (c_uint32 * WORDS)()
        call("cuMemcpyDtoH_v2", got, buffers[1], c_size_t(4 * WORDS))
        if list(got) != reference(words):
            sys.exit(f"{name}: wrong values")
        print(f"ok   {name}")


if __name__ == "__main__":
    main()
