"""Artifacts on disk, by all that decides their contents.

There are no locks. An entry appears by a rename, so it is whole or absent, and its own checksum
shows later damage. Processes that miss together each compile, and write the same bytes.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import re
import secrets
import time
import warnings
from pathlib import Path
from typing import Any

from raddle import _native
from raddle._errors import ArtifactError
from raddle._installation import PACKAGE

_DEFAULT_BYTES = 4 << 30
#: An entry, or one that is being written. Nothing else in the folder is touched.
_OWN_FILE = re.compile(r"[0-9a-f]{64}\.so(\.[0-9a-f]+\.partial)?")
#: A partial file this old has lost its writer.
_ABANDONED_SECONDS = 3600


def save(artifact: _native.Artifact, path: Path) -> None:
    """Writes the whole file, or leaves what was there."""
    # A name that is as long as it may be has no room for a suffix.
    stem = os.fsdecode(os.fsencode(path.name)[:128])
    partial = path.with_name(f"{stem}.{secrets.token_hex(8)}.partial")
    try:
        with partial.open("xb") as file:
            artifact.write_to(file)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _stamp(path: str | Path) -> object:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return os.path.realpath(path), status.st_size, status.st_mtime_ns


#: Taken now, since an upgrade may replace the files under a running process.
_COMPILER = _native.version, [_stamp(p) for p in sorted(PACKAGE.glob("lib/libRaddle*.so"))]


def _digest(path: Path) -> str:
    """A file that is missing must not look like none at all, for which there may be an entry."""
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else str(path)


def make_key(source: bytes, name: str, options: dict[str, Any]) -> str:
    """The name counts, because the messages of run-time checks hold it."""
    settings = {k: _digest(v) if isinstance(v, Path) else v for k, v in options.items()}
    tools = [_stamp(path) for path in _native.find_tools(options)]
    key = hashlib.sha256(ascii((_COMPILER, tools, settings, name)).encode())
    key.update(source)
    return key.hexdigest()


def _get_folder() -> Path:
    if chosen := os.environ.get("RADDLE_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "raddle")


def _get_limit() -> int:
    text = os.environ.get("RADDLE_CACHE_BYTES") or str(_DEFAULT_BYTES)
    if not text.isdecimal():
        raise ValueError(f"RADDLE_CACHE_BYTES is {text!r}, which is not a number of bytes")
    return int(text)


def find(key: str) -> _native.Artifact | None:
    if not _get_limit():
        return None
    path = _get_folder() / f"{key}.so"
    try:
        artifact = _native.Artifact.open(os.fsencode(path))
    except ArtifactError:
        return None
    with contextlib.suppress(OSError):
        # The file system's own clock is too coarse to tell which came last.
        os.utime(path, ns=(time.time_ns(),) * 2)
    return artifact


def _evict(folder: Path, limit: int) -> None:
    """Keeps the entries that were used last."""
    files = []
    for entry in os.scandir(folder):
        if match := _OWN_FILE.fullmatch(entry.name):
            with contextlib.suppress(FileNotFoundError):
                status = entry.stat()
                files.append((status.st_mtime, status.st_size, bool(match[1]), entry.path))
    for used, size, is_partial, path in sorted(files, reverse=True):
        if size > limit or (is_partial and time.time() - used > _ABANDONED_SECONDS):
            Path(path).unlink(missing_ok=True)
        else:
            limit -= size


@functools.cache
def _warn(folder: Path, cause: str | None) -> None:
    warnings.warn(
        f"Raddle cannot write its cache, {folder}: {cause}. RADDLE_CACHE_DIR names another.",
        RuntimeWarning,
        stacklevel=1,
    )


def store(key: str, artifact: _native.Artifact) -> None:
    folder, limit = _get_folder(), _get_limit()
    if not limit:
        return
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Another process may evict the file before it has its name.
        with contextlib.suppress(FileNotFoundError):
            save(artifact, folder / f"{key}.so")
        _evict(folder, limit)
    except OSError as error:
        _warn(folder, error.strerror)
