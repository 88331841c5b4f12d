"""Element types, by MLIR's names, and the types of a signature."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple


class Element(NamedTuple):
    numpy: str
    dlpack_code: int
    bytes: int


ELEMENTS = {
    "i1": Element("bool", 6, 1),
    **{f"i{8 * size}": Element(f"int{8 * size}", 0, size) for size in (1, 2, 4, 8)},
    **{f"ui{8 * size}": Element(f"uint{8 * size}", 1, size) for size in (1, 2, 4, 8)},
    **{f"f{8 * size}": Element(f"float{8 * size}", 2, size) for size in (2, 4, 8)},
    "bf16": Element("bfloat16", 4, 2),
}
FROM_NUMPY = {element.numpy: name for name, element in ELEMENTS.items()}
#: By DLPack's code, bits and lanes.
FROM_DLPACK = {(e.dlpack_code, 8 * e.bytes, 1): name for name, e in ELEMENTS.items()}


@dataclass(frozen=True)
class Type:
    """One argument or result of a program."""

    #: Such as "f32", "bf16", "i1" or "ui8". An `index` is "i64".
    dtype: str
    #: None for a scalar. An extent is None if only a call knows it.
    shape: tuple[int | None, ...] | None
    #: Whether the program may overwrite this argument.
    writable: bool = False

    def __str__(self) -> str:
        if self.shape is None:
            return self.dtype
        extents = "".join("?x" if extent is None else f"{extent}x" for extent in self.shape)
        return f"tensor<{extents}{self.dtype}>"
