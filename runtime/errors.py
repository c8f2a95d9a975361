"""The base class of Weft's errors, and the errors that a running program raises."""

from __future__ import annotations

from typing import NamedTuple


class WeftError(Exception):
    """The base class of every error that a user can cause. `str(error)` is the whole report."""


class Location(NamedTuple):
    """A place in the user's source, kept without the source itself."""

    file: str
    line: int
    excerpt: str
    """The file, the line and its carets, ready to print."""


class ExecutionError(WeftError, RuntimeError):
    """A program failed while it ran.

    Args:
        message: The cause.
        location: The line of the user's source at which it failed, if that is known.
        note: More detail, which is shown after the line.
    """

    def __init__(self, message: str, location: Location | None = None, note: str = "") -> None:
        super().__init__(message, location, note)
        self.message = message
        self.location = location
        self.note = note

    def __str__(self) -> str:
        excerpt = self.location.excerpt if self.location else ""
        return "\n".join(filter(None, (f"error: {self.message}", excerpt, self.note)))


class MismatchError(ExecutionError, TypeError, ValueError):
    """An argument, or another checked value, has the wrong kind, dtype, rank or size."""


class AssertionFailure(ExecutionError, AssertionError):
    """The condition of an `R.assert_op` or of a kernel's assertion is false."""


class ArtifactError(WeftError):
    """A saved executable is damaged, or cannot run on this machine."""
