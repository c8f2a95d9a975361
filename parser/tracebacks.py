"""Separate the user's frames from Weft's in tracebacks."""

from __future__ import annotations

import linecache
import sys
from collections.abc import Callable
from functools import wraps
from types import FrameType
from typing import Any, TypeVar, cast

from ..ir import Note, Source, Span
from ..runtime.errors import WeftError

_MAX_NOTES = 4
_C = TypeVar("_C", bound=Callable[..., Any])


def _drop_traceback(error: Exception) -> None:
    """Make a bare `raise` of the `error` that is being handled start a new traceback."""
    error.__traceback__ = None
    if sys.version_info < (3, 11) and sys.implementation.name == "cpython":
        import ctypes

        # Python 3.10 keeps a second reference to the traceback, which only its C API can replace.
        state = [ctypes.py_object(each) for each in (type(error), error, None)]
        for each in state:
            ctypes.pythonapi.Py_IncRef(each)  # The call below takes a reference to each.
        ctypes.pythonapi.PyErr_SetExcInfo(*state)


def without_own_frames(function: _C) -> _C:
    """Hide Weft's frames, so that the traceback of a script's error ends at the user's line."""

    @wraps(function)
    def call(*args: Any, **keywords: Any) -> Any:
        __tracebackhide__ = True
        try:
            return function(*args, **keywords)
        except WeftError as error:
            _drop_traceback(error)
            raise  # Unlike `raise error`, this does not add the present frame.

    return cast(_C, call)


def is_wefts(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] == __name__.partition(".")[0]


def line_of(filename: str, number: int) -> Span:
    """The span of the code on one line of a Python file."""
    line = linecache.getline(filename, number).rstrip()
    indent = len(line) - len(line.lstrip())
    return Span(Source(filename, line, number), number, indent, number, len(line.encode()))


def users_lines(error: BaseException) -> list[tuple[str, Span]]:
    """The functions outside Weft that `error` passed through, with their lines, outermost first.

    Those of libraries are left out, unless the error passed through nothing else.
    """
    found, entry = [], error.__traceback__
    while entry is not None:
        if not is_wefts(entry.tb_frame):
            found.append((entry.tb_frame.f_code, entry.tb_lineno))
        entry = entry.tb_next
    own = [each for each in found if not _is_library(each[0].co_filename)]
    return [(code.co_name, line_of(code.co_filename, line)) for code, line in own or found[:1]]


def _is_library(filename: str) -> bool:
    import sysconfig

    folders = (sysconfig.get_path(each) for each in ("stdlib", "purelib", "platlib"))
    return filename.startswith((*folders, "<frozen")) or "site-packages" in filename


def helper_note(name: str, span: Span | None) -> Note:
    """The note that shows where in a helper function an error arose."""
    return Note(f"it was raised in `{name}`", span)


def helper_notes(error: BaseException) -> tuple[Note, ...]:
    """Where, in the helper functions that a script called, `error` was raised."""
    return tuple(helper_note(*each) for each in users_lines(error)[-_MAX_NOTES:])
