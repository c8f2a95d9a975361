"""Identify the compiler that this process runs, so that the cache never mixes two versions."""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import cache
from hashlib import sha256
from importlib.util import find_spec
from pathlib import Path

from .. import runtime

_DEPENDENCIES = ("llvmlite", "ml_dtypes", "numpy")


@cache
def compiler_version() -> bytes | None:
    """A digest of Weft's source and of its dependencies' installations, which imports neither.

    Returns:
        None if the files were not the same when this process began to import Weft.
    """
    digest = sha256()
    try:
        for path in _source_files():
            with open(path, "rb", buffering=0) as file:
                digest.update(sha256(file.read()).digest())
        for status in map(os.stat, _dependency_files()):
            digest.update(repr((status.st_mtime_ns, status.st_size)).encode())
    except OSError:
        return None
    return digest.digest() if is_installation_unchanged() else None


def is_installation_unchanged() -> bool:
    """Whether the files are still those of the first import.

    Modules load lazily, so after an upgrade a process may hold parts of both versions.
    """
    try:
        # Renaming a folder or redirecting a link changes no file, but gives other files.
        return runtime.IMPORTED_FILE is not None and (
            os.path.samestat(os.stat(runtime.__file__), runtime.IMPORTED_FILE)
            and all(
                os.stat(path).st_ctime_ns <= runtime.IMPORT_TIME_NS
                for path in (*_source_files(), *_dependency_files())
            )
        )
    except OSError:
        return False


@cache
def _dependency_files() -> list[str]:
    return [spec.origin for spec in map(find_spec, _DEPENDENCIES) if spec and spec.origin]


@cache
def _source_files() -> list[str]:
    return sorted(_package_files(str(Path(__file__).parent.parent)))


def _package_files(folder: str) -> Iterator[str]:
    for entry in list(os.scandir(folder)):
        if entry.name.endswith(".py"):
            yield entry.path
        elif entry.is_dir() and os.path.exists(os.path.join(entry.path, "__init__.py")):
            yield from _package_files(entry.path)
