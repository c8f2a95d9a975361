"""Keep compiled code on disk between runs.

An entry is a checksum and its content, in a file that is renamed into place. A writer that is
killed, or that races another, therefore leaves a whole entry or none, and damage reads as a miss.
A cache that cannot be read or written only costs time.

Entries are code that will run, and they hold models' weights. So they are private to the user,
and each belongs to one version of the compiler.
"""

from __future__ import annotations

import os
import stat
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from hashlib import sha256
from pathlib import Path
from typing import BinaryIO

from ..runtime.errors import WeftError
from ..runtime.files import open_private
from .compiler_version import compiler_version, is_installation_unchanged

_DEFAULT_MEGABYTES = 2048
_KERNELS_SHARE = 1 / 8
"""Of the total size; the rest is for whole executables."""
_SHARD_DIGITS = 1
"""Entries are spread over 16 folders, each trimmed on its own, so that no write scans them all."""
_SUFFIXES = (".entry", ".partial")

_Pieces = Iterable[bytes | memoryview]
_DELAYED: ContextVar[dict[str, bytes] | None] = ContextVar("weft_delayed_entries", default=None)


def cache_directory() -> Path | None:
    """`WEFT_CACHE_DIR`, or else `weft` in the user's cache folder; None if there is no cache."""
    chosen = os.environ.get("WEFT_CACHE_DIR")
    base = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    if chosen == "" or (chosen is None and not base.is_absolute()) or compiler_version() is None:
        return None
    directory = Path(chosen) if chosen else base / "weft"
    with suppress(OSError):
        if not _is_trusted(directory.stat()):
            warnings.warn(
                f"Weft does not use the cache {directory}, because another user owns it or may "
                "write to it; run `chmod 700` on it, or set WEFT_CACHE_DIR to a folder of your own",
                RuntimeWarning,
                stacklevel=1,
            )
            return None
    return directory


def _is_trusted(status: os.stat_result) -> bool:
    """Whether only the current user can change a file or a folder."""
    if not hasattr(os, "geteuid"):  # Windows has access lists instead, and runs no cached code.
        return True
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _total_bytes() -> int:
    text = os.environ.get("WEFT_CACHE_MEGABYTES") or str(_DEFAULT_MEGABYTES)
    if not text.isdecimal():
        raise WeftError(f"WEFT_CACHE_MEGABYTES must be a whole number, not {text!r}")
    return int(text) << 20


def cached(key: str, build: Callable[[], bytes]) -> bytes:
    """What `build` gives, which `key` and the compiler's version must determine."""
    if (content := find_entry(key)) is None:
        store_entry(key, content := build())
    return content


def find_entry(key: str) -> bytes | None:
    """What `store_entry` was given for `key`, if that is still there and whole."""
    if key in (delayed := _DELAYED.get() or {}):
        return delayed[key]
    if (file := _open(_entry_path(key))) is None:
        return None
    with suppress(OSError), file:
        checksum, content = file.read(32), file.read()
        return content if checksum == _checksum(key, content) else None


def store_entry(key: str, content: bytes) -> None:
    """Keep `content` as `key`: at once, or at the end of `delaying_stores`."""
    if (delayed := _DELAYED.get()) is None:
        _store_entries({key: content})
    else:
        delayed[key] = content


@contextmanager
def delaying_stores() -> Iterator[None]:
    """Write entries together on leaving, so that checking the installation is paid for once."""
    token = _DELAYED.set(delayed := {})
    try:
        yield
    finally:
        _DELAYED.reset(token)
        _store_entries(delayed)


def _store_entries(entries: Mapping[str, bytes]) -> None:
    limit = _total_bytes() * _KERNELS_SHARE / 16**_SHARD_DIGITS
    _store({_entry_path(key): [_checksum(key, each), each] for key, each in entries.items()}, limit)


def open_file(key: str) -> BinaryIO | None:
    """The file that `store_file` made for `key`. Its reader must check that it is whole."""
    return _open(_file_path(key))


def store_file(key: str, size: int, pieces: _Pieces) -> None:
    """Keep `pieces`, of `size` bytes in all, as one file; unless it is too big."""
    if size <= (limit := _total_bytes() * (1 - _KERNELS_SHARE)):
        _store({_file_path(key): pieces}, limit)


def _versioned(key: str) -> str:
    return sha256((compiler_version() or b"") + key.encode()).hexdigest()


def _entry_path(key: str) -> Path | None:
    directory, name = cache_directory(), _versioned(key)
    return directory and directory / "kernels" / name[:_SHARD_DIGITS] / f"{name}.entry"


def _file_path(key: str) -> Path | None:
    directory = cache_directory()
    return directory and directory / "executables" / f"{_versioned(key)}.entry"


def _checksum(key: str, content: bytes) -> bytes:
    return sha256(key.encode() + content).digest()


def _open(path: Path | None) -> BinaryIO | None:
    """Open an entry, and mark it as used. The check is of the open file, so it cannot be raced."""
    try:
        if path is None or not path.is_file():
            return None
        file = path.open("rb")
    except OSError:
        return None
    if not _is_trusted(os.fstat(file.fileno())):
        file.close()
        return None
    with suppress(OSError):
        os.utime(path)
    return file


def _store(files: Mapping[Path | None, _Pieces], limit: float) -> None:
    """Write files, and trim each of their folders to `limit` bytes."""
    paths = [path for path in files if path is not None]
    if not paths or not is_installation_unchanged():
        return
    with suppress(OSError):
        for path in paths:
            _write(path, files[path])
    for folder in {path.parent for path in paths}:
        with suppress(OSError):
            _trim(folder, limit)


def _write(path: Path, pieces: _Pieces) -> None:
    for folder in () if path.parent.exists() else reversed(path.parents):
        if not folder.exists():
            folder.mkdir(mode=0o700, exist_ok=True)
    # Checksums stand in for the sync that `runtime.files` would spend on each entry.
    partial = path.with_name(f"{os.urandom(8).hex()}.partial")
    try:
        with open(partial, "xb", opener=open_private) as file:
            file.writelines(pieces)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _trim(shard: Path, limit: float) -> None:
    """Remove the files that were used longest ago, until the rest fit in `limit` bytes."""
    files = []
    with os.scandir(shard) as entries:
        for entry in entries:
            with suppress(OSError):
                if entry.name.endswith(_SUFFIXES):
                    status = entry.stat()
                    files.append((status.st_mtime_ns, status.st_size, entry.path))
    excess = sum(size for _, size, _ in files) - limit
    for _, size, path in sorted(files):
        if excess <= 0:
            break
        excess -= size
        Path(path).unlink(missing_ok=True)
