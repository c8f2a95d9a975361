"""The private folder of each session, which outlives neither the session nor a killed server."""

from __future__ import annotations

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PREFIX = "weft-serve-"
_NAME_BYTES = 12


@contextmanager
def session_folder() -> Iterator[str]:
    """A new folder. It is locked while it is in use, which tells it from an abandoned one."""
    new = Path(tempfile.mkdtemp(prefix=_PREFIX))
    with _locked(new):
        # It is renamed only once it is locked, so that `remove_abandoned_folders` cannot remove it.
        folder = new.rename(new.with_name(_PREFIX + os.urandom(_NAME_BYTES).hex()))
        try:
            yield str(folder)
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def remove_abandoned_folders() -> None:
    """Remove the folders that this user's killed servers left behind."""
    for folder in Path(tempfile.gettempdir()).glob(_PREFIX + "[0-9a-f]" * (2 * _NAME_BYTES)):
        with suppress(OSError), _locked(folder):
            if folder.lstat().st_uid == os.geteuid():
                shutil.rmtree(folder)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
