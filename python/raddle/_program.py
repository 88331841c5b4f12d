"""Compiled programs, and calls."""

from __future__ import annotations

import os
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, Protocol

from raddle import _cache, _device, _native
from raddle._array import Array
from raddle._compiler import Job, Source
from raddle._device import Device, Stream
from raddle._errors import ArgumentError, Error
from raddle._native import Buffer, Statistics
from raddle._operands import CudaOperand, Operand, make_operand
from raddle._types import ELEMENTS, Type


class Allocator(Protocol):
    """Serves a call's results and temporaries. Both methods work in the order of `stream`."""

    def allocate(self, nbytes: int, stream: int, /) -> int:
        """Returns a device pointer that is aligned to 16 bytes."""

    def free(self, pointer: int, stream: int, /) -> None: ...


class LoadedProgram:
    """A program's kernels and constants on one device."""

    def __init__(self, program: Program, device: Device) -> None:
        self.device = device
        self._native = _native.Program(device._native, program._artifact)
        self._dtypes = [result.dtype for result in program.results]
        #: Which of the program's architectures was loaded.
        self.arch = f"sm_{self._native.arch}"

    def launch(
        self,
        arguments: Sequence[object],
        stream: int = 0,
        allocator: Allocator | None = None,
        out: Sequence[object] | None = None,
        wait: bool = False,
    ) -> tuple[list[Any], Statistics]:
        """The C API's call: it converts nothing, and orders no streams.

        A tensor is an Array or `(pointer, shape)`. `out` has such a tensor, or None, for each
        result. A result that is one of those or a writable argument comes back as that object.
        """
        results, statistics = self._native.call(arguments, stream, allocator, out, wait)
        for index, result in enumerate(results):
            if type(result) is Buffer:
                dtype = self._dtypes[index]
                results[index] = Array(
                    result.pointer, result.shape, dtype, self.device, result, stream
                )
        return results, statistics


def _make_type(dtype: str, shape: tuple[int, ...] | None, writable: bool) -> Type:
    extents = None if shape is None else tuple(None if n < 0 else n for n in shape)
    return Type(dtype, extents, writable)


class Program:
    """What `compile` and `load` return. Any number of threads may call it at once."""

    def __init__(self, artifact: _native.Artifact, job: Job | None = None) -> None:
        name, arguments, results = artifact.entry
        self.name = name.decode(errors="replace")
        self.arguments = tuple(_make_type(*argument) for argument in arguments)
        self.results = tuple(_make_type(*result) for result in results)
        self.archs = tuple(f"sm_{arch}" for arch in artifact.archs)
        self._artifact = artifact
        self._job = job
        self._loaded: dict[Device, LoadedProgram] = {}
        self._loading = threading.Lock()

    def __repr__(self) -> str:
        arguments, results = (", ".join(map(str, ts)) for ts in (self.arguments, self.results))
        return f"<raddle.Program @{self.name}({arguments}) -> ({results})>"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the artifact, for `raddle.load`, the command or the C API.

        If that fails, a file that was at `path` stays as it was.
        """
        try:
            if os.path.exists(path) and not os.path.isfile(path):
                # A device or a pipe must not be replaced.
                with open(path, "wb") as file:
                    self._artifact.write_to(file)
            else:
                _cache.save(self._artifact, Path(path).resolve())
        except OSError as error:
            # It names the temporary file, or none.
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None

    def explain(self, format: Literal["text", "json", "html"] = "text") -> str:
        """Its kernels, its memory, and why it copies, on the latest of its architectures."""
        if format not in _native.Format.__members__:
            raise ValueError(f"the format is {format!r}, not 'text', 'json' or 'html'")
        if self._job is None:
            raise Error("a loaded artifact has no source to explain; compile the program")
        return self._job.explain(self.archs[-1], _native.Format[format])

    def on(self, device: str | Device | None = None) -> LoadedProgram:
        """Loads the kernels and uploads the constants, once for each device."""
        device = _device.device(device)
        with self._loading:
            if device not in self._loaded:
                self._loaded[device] = LoadedProgram(self, device)
            return self._loaded[device]

    def __call__(
        self,
        *arguments: Any,
        device: str | Device | None = None,
        stream: Stream = None,
        allocator: Allocator | None = None,
        wait: bool = False,
    ) -> Any:
        """Returns the result, or a tuple of them, as arrays of the arguments' own library."""
        call = _Call(self, arguments, device, stream)
        results = [call.adopt(result) for result in call.run(allocator, wait)[0]]
        return results[0] if len(results) == 1 else tuple(results)

    def run(
        self,
        *arguments: Any,
        device: str | Device | None = None,
        stream: Stream = None,
        allocator: Allocator | None = None,
        wait: bool = False,
    ) -> tuple[list[Any], Statistics]:
        """Like a call, but new tensors are `raddle.Array`s, and it also says what was done."""
        return _Call(self, arguments, device, stream).run(allocator, wait)


class _Call:
    """Takes the device and the stream from the arguments, and brings them there."""

    def __init__(
        self,
        program: Program,
        arguments: Sequence[Any],
        device: str | Device | None,
        stream: Stream,
    ) -> None:
        self.program = program
        self.arguments = arguments
        if (wanted := len(program.arguments)) != len(arguments):
            raise ArgumentError(
                f"@{program.name} takes {wanted} argument{'s' * (wanted != 1)}, "
                f"but was given {len(arguments)}"
            )
        self.operands: dict[int, Operand] = {}
        for index, kind in enumerate(program.arguments):
            if kind.shape is not None:
                try:
                    self.operands[index] = make_operand(arguments[index])
                except ArgumentError as error:
                    raise self._refuse(index, error) from None

        resident = [operand for operand in self.operands.values() if operand.device]
        self.stays_on_device = bool(resident)
        #: The argument whose kind the results take.
        self.model = next(iter(resident or self.operands.values()), None)
        self.device = _device.device(device or (resident[0].device if resident else None))
        for index, operand in self.operands.items():
            if operand.device not in (None, self.device):
                raise self._refuse(index, f"is on {operand.device}, not on {self.device}")
        if stream is None and resident:
            stream = resident[0].get_stream()
        self.stream = _device.get_handle(stream)

    def _refuse(self, index: int, cause: object) -> ArgumentError:
        return ArgumentError(f"argument {index} of @{self.program.name} {cause}")

    def _check_dtype(self, index: int, given: Array) -> None:
        wanted = self.program.arguments[index]
        if given.dtype == wanted.dtype:
            return
        name = ELEMENTS[wanted.dtype].numpy
        mend = f".astype({'ml_dtypes' if wanted.dtype == 'bf16' else 'numpy'}.{name})"
        if self.operands[index].library == "torch":
            mend = f".to(torch.{name})"
        found = Type(given.dtype, given.shape)
        raise self._refuse(index, f"must be {wanted}, but is {found}; convert it with {mend}")

    def run(self, allocator: Allocator | None, wait: bool) -> tuple[list[Any], Statistics]:
        loaded = self.program.on(self.device)
        staged = list(self.arguments)
        for index, operand in self.operands.items():
            is_written = self.program.arguments[index].writable
            try:
                staged[index] = operand.stage(self.device, self.stream, is_written)
            except ArgumentError as error:
                raise self._refuse(index, error) from None
            self._check_dtype(index, staged[index])

        wait = wait or not self.stays_on_device
        results, statistics = loaded.launch(staged, self.stream, allocator, None, wait)
        updated = {id(staged[index]): operand for index, operand in self.operands.items()}
        for index, result in enumerate(results):
            if (target := updated.get(id(result))) and target.write_back(result):
                results[index] = target.original
            elif isinstance(result, Array) and not self.stays_on_device:
                results[index] = result.to_host()
        self._release_operands(wait)
        return results, statistics

    def _release_operands(self, wait: bool) -> None:
        """Another library may reuse or read its array at once, in the order of its own stream."""
        streams = {o.get_stream() for o in self.operands.values() if isinstance(o, CudaOperand)}
        if None in streams or (wait and streams):
            self.device.wait(self.stream)
            return
        for stream in streams - {self.stream}:
            assert stream is not None
            self.device._native.order(self.stream, stream)

    def adopt(self, result: Any) -> Any:
        if not isinstance(result, Array) or any(result is given for given in self.arguments):
            return result
        return self.model.adopt(result) if self.model else result.numpy()


def compile(
    source: Source, *, name: str | None = None, cache: bool = True, **options: Any
) -> Program:
    """Compiles MLIR text, bytecode, or the file that holds either.

    A string with no brace and no line break is a path. `name` is what messages call the program.
    The `options` are the flags of `raddle compile`, such as `arch="sm_80,sm_90"` and `entry`.
    """
    job = Job.create(source, name, options)
    return Program(job.compile(cache), job)


def load(source: bytes | str | os.PathLike[str]) -> Program:
    """Opens an artifact, or its bytes. It is native code, so load only what you trust."""
    if isinstance(source, bytes):
        return Program(_native.Artifact.from_bytes(source))
    return Program(_native.Artifact.open(os.fsencode(source)))
