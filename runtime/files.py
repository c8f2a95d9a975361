"""Write files atomically, so that a failure, a kill or a name clash loses no existing file."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import BinaryIO

from .errors import WeftError

_SIGNATURE_WINDOW = 1024


@contextmanager
def replacing(path: str | os.PathLike[str], *, private: bool = False) -> Iterator[BinaryIO]:
    """Open a temporary file that takes the place of `path` when the block succeeds.

    Args:
        path: The file to write. If it exists, the new file gets its permissions.
        private: Whether only the current user may read the new file.
    """
    target = os.path.realpath(path)
    temporary = os.path.join(os.path.dirname(target), f".weft-{os.urandom(8).hex()}.tmp")
    try:
        mode = os.stat(path).st_mode if os.path.exists(path) else None
        if mode is not None and not stat.S_ISREG(mode):
            # A pipe or a device cannot be replaced, and has no content to lose.
            with open(path, "wb") as file:
                yield file
            return
        opener = open_private if private or mode is not None else None
        with open(temporary, "xb", opener=opener) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if mode is not None and not private:
            os.chmod(temporary, stat.S_IMODE(mode))
        os.replace(temporary, target)
    except OSError as error:
        raise WeftError(f"cannot write {os.fspath(path)}: {error.strerror or error}") from None
    finally:
        with suppress(OSError):
            os.unlink(temporary)


def write_atomically(
    path: str | os.PathLike[str], content: bytes | str, *, private: bool = False
) -> None:
    """Replace the file at `path` with `content`, as `replacing` does. Text is written as UTF-8."""
    with replacing(path, private=private) as file:
        file.write(content.encode() if isinstance(content, str) else content)


def open_private(path: str, flags: int) -> int:
    """An `opener` for `open` that creates files which only the current user can read or write."""
    return os.open(path, flags, 0o600)


def is_generated(path: Path, signature: bytes) -> bool:
    """Whether `path` is a regular file, and no link, with `signature` near its start."""
    try:
        if not stat.S_ISREG(path.lstat().st_mode):
            return False
        with path.open("rb") as file:
            return signature in file.read(_SIGNATURE_WINDOW)
    except OSError:
        return False


def available_path(path: str | os.PathLike[str], signature: bytes | None) -> Path:
    """Choose where to write a file whose name Weft picked, so that no user's file is lost.

    Args:
        path: The preferred name.
        signature: Bytes that Weft writes near the start of every file of this kind. A file that
            has them may be replaced. With None, no file may.

    Returns:
        `path`, or else the first of `stem-1.suffix`, `stem-2.suffix` and so on that is available.
    """
    preferred = candidate = Path(path)
    numbers = count(1)
    while os.path.lexists(candidate) and not (signature and is_generated(candidate, signature)):
        candidate = preferred.with_stem(f"{preferred.stem}-{next(numbers)}")
    return candidate
