"""Find vendors' shared libraries."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Iterator, Sequence
from importlib import metadata

from .modules import ExternalError


def load_library(file_name: str, packages: Sequence[str], variable: str, extra: str) -> ctypes.CDLL:
    """The library at `$variable`; or else in one of the Python `packages`, or on the system."""
    chosen = os.environ.get(variable)
    failure = None
    for path in [chosen] if chosen else [*_installed_copies(file_name, packages), file_name]:
        try:
            return ctypes.CDLL(path)
        except OSError as error:
            failure = failure or error
    raise ExternalError(
        f"cannot load {file_name} ({failure}); set {variable} to its path, "
        f'or in Weft\'s checkout run: pip install ".[{extra}]"'
    )


def _installed_copies(file_name: str, packages: Sequence[str]) -> Iterator[str]:
    for package in packages:
        try:
            files = metadata.files(package) or ()
        except metadata.PackageNotFoundError:
            continue
        yield from (str(file.locate()) for file in files if file.name == file_name)
