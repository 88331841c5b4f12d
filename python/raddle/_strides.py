"""Strided device memory, which small programs of Raddle's own make dense and put back."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

import raddle
from raddle import _native
from raddle._array import Array
from raddle._types import ELEMENTS

if TYPE_CHECKING:
    from raddle._program import Program

_ALIGNMENT = 16


def is_dense(shape: tuple[int, ...], strides: tuple[int, ...]) -> bool:
    wanted = 1
    for extent, stride in zip(reversed(shape), reversed(strides), strict=True):
        if extent != 1 and stride != wanted:
            return 0 in shape
        wanted *= extent
    return True


def may_overlap(shape: tuple[int, ...], strides: tuple[int, ...]) -> bool:
    """Whether two elements may have one address, as in a broadcast."""
    reach = 0
    for stride, extent in sorted(zip(map(abs, strides), shape, strict=True)):
        if extent > 1 and stride <= reach:
            return 0 not in shape
        reach += stride * (extent - 1)
    return False


@functools.cache
def _compile(is_gather: bool, rank: int, size: int, arch: str) -> Program:
    """Takes the dense array, all memory that the strided one spans, its offset and its strides."""
    axes = range(rank)
    element = f"i{8 * size}"
    dense, flat = f"tensor<{'?x' * rank}{element}>", f"tensor<?x{element}>"
    indices = ", ".join(f"%i{axis}" for axis in axes)
    extents = "".join(
        f"%c{a} = arith.constant {a} : index\n%n{a} = tensor.dim %dense, %c{a} : {dense}\n"
        for a in axes
    )
    position = "".join(
        f"%step{a} = arith.muli %i{a}, %stride{a} : index\n"
        f"%at{a + 1} = arith.addi %at{a}, %step{a} : index\n"
        for a in axes
    )
    if is_gather:
        result, written = dense, "%dense"
        read, place = f"%flat[%at{rank}] : {flat}", indices
        ones, piece = ", ".join("1" for _ in axes), f"tensor<{'1x' * rank}{element}>"
    else:
        result, written = flat, "%flat"
        read, place = f"%dense[{indices}] : {dense}", f"%at{rank}"
        ones, piece = "1", f"tensor<1x{element}>"
    writable = "{bufferization.writable = true}"
    text = f"""
    func.func @{"gather" if is_gather else "scatter"}(
        %dense: {dense} {writable * is_gather}, %flat: {flat} {writable * (not is_gather)},
        %at0: index{"".join(f", %stride{a}: index" for a in axes)}) -> {result} {{
      {extents}
      %result = scf.forall ({indices}) in ({", ".join(f"%n{a}" for a in axes)})
          shared_outs(%out = {written}) -> {result} {{
        {position}
        %value = tensor.extract {read}
        %piece = tensor.from_elements %value : {piece}
        scf.forall.in_parallel {{
          tensor.parallel_insert_slice %piece into %out[{place}] [{ones}] [{ones}]
              : {piece} into {result}
        }}
      }}
      return %result : {result}
    }}"""
    return raddle.compile(text, name="<strides>", arch=arch)


def _move(is_gather: bool, dense: Array, strided: _native.View) -> None:
    if not dense.nbytes:
        return
    assert dense.device
    size = ELEMENTS[dense.dtype].bytes
    shape, strides = strided.shape or (1,), strided.strides or (1,)
    reaches = [(extent - 1) * stride for extent, stride in zip(shape, strides, strict=True)]
    first = strided.pointer + size * sum(reach for reach in reaches if reach < 0)
    last = strided.pointer + size * sum(reach for reach in reaches if reach > 0)
    # The runtime would copy a misaligned span whole.
    start = first - first % _ALIGNMENT // size * size
    arguments = [
        (dense.pointer, shape),
        (start, ((last - start) // size + 1,)),
        (strided.pointer - start) // size,
        *strides,
    ]
    program = _compile(is_gather, len(shape), size, dense.device.arch)
    (result,), _ = program.on(dense.device).launch(arguments, dense.stream)
    assert result is arguments[0 if is_gather else 1]


def gather(strided: _native.View, dense: Array) -> None:
    _move(True, dense, strided)


def scatter(dense: Array, strided: _native.View) -> None:
    _move(False, dense, strided)
