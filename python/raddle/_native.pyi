"""The C API and the compiler's library. Pointers and streams are integers.

Whatever compiles, waits or launches releases the GIL.
"""

import enum
from collections.abc import Callable, Sequence
from typing import IO, Any, TypeAlias

#: An element type, the shape with -1 for a dynamic extent or None for a scalar, and writability.
_Type: TypeAlias = tuple[str, tuple[int, ...] | None, bool]
_Options: TypeAlias = dict[str, Any]

version: str

class Format(enum.Enum):
    text = 0
    json = 1
    html = 2

def complete_options(given: _Options, /) -> _Options:
    """Every option that there is, with the default for each that is not given."""

def find_tools(options: _Options, /) -> tuple[str, str]: ...
def compile(source: bytes, name: bytes, options: _Options, /) -> tuple[Artifact | None, bytes]:
    """Also returns the diagnostics."""

def explain(
    source: bytes, name: bytes, options: _Options, format: Format, /
) -> tuple[bytes | None, bytes]: ...

class Artifact:
    @staticmethod
    def open(path: bytes, /) -> Artifact: ...
    @staticmethod
    def from_bytes(contents: bytes, /) -> Artifact: ...
    @property
    def entry(self) -> tuple[bytes, list[_Type], list[_Type]]: ...
    @property
    def archs(self) -> list[int]: ...
    def write_to(self, file: IO[bytes], /) -> None: ...

class Buffer:
    """Device memory, which is freed with this object, unless it is a view of `base`."""

    pointer: int
    shape: tuple[int, ...]
    base: object
    def add_user(self, stream: int, /) -> None:
        """The memory will not be reused before what is on `stream` when it is freed."""

class Device:
    name: str
    capability: int
    @staticmethod
    def open_gpu(ordinal: int, /) -> Device: ...
    @staticmethod
    def open_simulator(path: str, arch: str, /) -> Device: ...
    def allocate(self, size: int, stream: int, /) -> Buffer: ...
    def upload(self, to: int, source: int, size: int, stream: int, /) -> None: ...
    def download(self, to: int, source: int, size: int, stream: int, /) -> None: ...
    def wait(self, stream: int, /) -> None: ...
    def order(self, earlier: int, later: int, /) -> None: ...
    def register(self, name: str, function: Callable[[int, list[Any]], None], /) -> None:
        """It gets the stream and the values, with a tensor as (pointer, shape, element type)."""

    def read_counters(self) -> dict[str, float]: ...
    def reset_counters(self) -> None: ...

class Statistics:
    """What one call did; docs/runtime.md defines each count."""

    launches: int
    threads: int
    host_syncs: int
    transfer_bytes: int
    copy_bytes: int
    temp_bytes: int

class Program:
    arch: int
    def __init__(self, device: Device, artifact: Artifact, /) -> None: ...
    def call(
        self,
        arguments: Sequence[object],
        stream: int,
        allocator: object,
        out: Sequence[object] | None,
        wait: bool,
        /,
    ) -> tuple[list[Any], Statistics]:
        """A tensor result is a Buffer, or one of `arguments` or `out`."""

class View:
    """Consumes a DLPack capsule, and keeps its array alive. Strides count elements."""

    pointer: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    type: tuple[int, int, int]
    writable: bool
    def __init__(self, capsule: object, /) -> None: ...

def share(
    pointer: int,
    shape: Sequence[int],
    type: tuple[int, int],
    device: tuple[int, int],
    owner: object,
    /,
) -> Any:
    """Returns a DLPack producer of dense memory."""
