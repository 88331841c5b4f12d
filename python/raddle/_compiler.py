"""From a program's source to its artifact."""

from __future__ import annotations

import os
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from raddle import _cache, _native
from raddle._device import Device, find_gpu
from raddle._errors import CompileError
from raddle._installation import find_wheel_tools

Source: TypeAlias = str | bytes | os.PathLike[str]
T = TypeVar("T")


def _unwrap(output: T | None, diagnostics: bytes) -> T:
    text = diagnostics.decode(errors="replace").rstrip()
    if output is None:
        raise CompileError(text)
    if text:
        warnings.warn(text, stacklevel=4)
    return output


def _complete(given: dict[str, Any]) -> dict[str, Any]:
    known = _native.complete_options({})
    if unknown := sorted(given.keys() - known.keys()):
        raise TypeError(f"there is no option {unknown[0]!r}; there are {', '.join(known)}")
    options: dict[str, Any] = find_wheel_tools()
    for name, value in given.items():
        if value is not None:
            options[name] = os.fspath(value) if isinstance(value, os.PathLike) else value
    if "arch" not in options and isinstance(gpu := find_gpu(), Device):
        options["arch"] = gpu.arch
    if isinstance(options.get("arch"), list | tuple):
        options["arch"] = ",".join(options["arch"])
    return _native.complete_options(options)


@dataclass(frozen=True)
class Job:
    """All that the compiler is given."""

    source: bytes
    name: str
    options: dict[str, Any]

    @staticmethod
    def create(source: Source, name: str | None, options: dict[str, Any]) -> Job:
        if isinstance(source, bytes):
            contents = source
        elif isinstance(source, str) and ("{" in source or "\n" in source or not source):
            contents = source.encode()
        else:
            contents = Path(source).read_bytes()
            name = name or os.fspath(source)
        return Job(contents, name or "<program>", _complete(options))

    def compile(self, use_cache: bool) -> _native.Artifact:
        key = _cache.make_key(self.source, self.name, self.options) if use_cache else None
        if key and (found := _cache.find(key)):
            return found
        output, diagnostics = _native.compile(self.source, os.fsencode(self.name), self.options)
        artifact = _unwrap(output, diagnostics)
        # A hit would not repeat the warnings.
        if key and not diagnostics:
            _cache.store(key, artifact)
        return artifact

    def explain(self, arch: str, format: _native.Format) -> str:
        options = {**self.options, "arch": arch}
        reply = _native.explain(self.source, os.fsencode(self.name), options, format)
        return _unwrap(*reply).decode()
