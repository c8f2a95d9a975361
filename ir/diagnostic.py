"""Errors that point at the user's line. A diagnostic stays data until it is shown."""

from __future__ import annotations

import threading
import unicodedata
import warnings
from collections.abc import Iterable
from typing import NamedTuple

from ..runtime.errors import WeftError
from .span import Span

_EXCERPT_WIDTH = 160
_CONTEXT_WIDTH = 40


class Note(NamedTuple):
    """A second place that explains a diagnostic, such as where a shape came from."""

    message: str
    span: Span | None = None


class Diagnostic(NamedTuple):
    """One error: its message, its span, a label for the carets, and a suggested fix."""

    message: str
    span: Span | None = None
    label: str = ""
    help: str = ""
    notes: tuple[Note, ...] = ()

    def __str__(self) -> str:
        lines = [f"error: {self.message}"]
        if self.span is not None:
            lines.append(excerpt(self.span, self.label))
        elif self.label:
            lines.append(f"  {self.label}")
        for note in self.notes:
            lines.append(f"note: {note.message}")
            if note.span is not None:
                lines.append(excerpt(note.span))
        if self.help:
            lines.append(f"help: {self.help}")
        return "\n".join(lines)


def excerpt(span: Span, label: str = "", *, comments: bool = True) -> str:
    """Show the file, the line (without its `comments` if that is false), and carets."""
    gutter = " " * len(str(span.line))
    heading = f"{gutter}--> {span}"
    text = span.source.line(span.line)
    if text is None:
        return f"{heading}: {label}" if label else heading
    start, stop = span.characters()
    text = text if comments else span.source.without_comments(text)
    before, marked, after = text[:start], text[start:stop], text[stop:]
    if len(text) > _EXCERPT_WIDTH:
        before = before if len(before) <= _CONTEXT_WIDTH else "..." + before[-_CONTEXT_WIDTH:]
        marked = _clipped(marked, _EXCERPT_WIDTH - 2 * _CONTEXT_WIDTH)
        after = _clipped(after, _CONTEXT_WIDTH)
    before, marked, after = map(_printable, (before, marked, after))
    carets = " " * _width(before) + "^" * max(1, _width(marked))
    return (
        f"{heading}\n{span.line} | {before}{marked}{after}".rstrip()
        + f"\n{gutter} | {carets} {label}".rstrip()
    )


def _clipped(text: str, width: int) -> str:
    return text if len(text) <= width else text[:width] + "..."


def _printable(text: str) -> str:
    """Escape a script's control characters, so that the terminal does not interpret them."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else "\ufffd" for c in text.replace("\t", "    "))


def _width(text: str) -> int:
    """How many terminal cells `text` fills."""
    if text.isascii():
        return len(text)
    return sum(
        0 if unicodedata.combining(c) else 2 if unicodedata.east_asian_width(c) in "WF" else 1
        for c in text
    )


class Fix(str):
    """A help text that also says how to edit the source, so that an editor can offer to do it.

    Args:
        help: The text.
        new: What to write.
        old: The name that `new` replaces within the span; by default it replaces the whole span.
        span: Where to edit; by default at the diagnostic.
    """

    new: str
    old: str | None
    span: Span | None

    def __new__(
        cls, help: str, new: str = "", *, old: str | None = None, span: Span | None = None
    ) -> Fix:
        self = super().__new__(cls, help)
        self.new, self.old, self.span = new, old, span
        return self


def respelling(old: str, new: str) -> Fix:
    """The help text that offers the name `new` for `old`."""
    return Fix(f"did you mean `{new}`?", new, old=old)


def did_you_mean(name: str, candidates: Iterable[str], prefix: str = "") -> str:
    """A help text that offers the candidate nearest to `name`, or "" if none is near."""
    from difflib import get_close_matches

    nearest = get_close_matches(name, list(candidates), n=1)
    return respelling(prefix + name, prefix + nearest[0]) if nearest else ""


class DiagnosticError(WeftError):
    """One or more diagnostics. Plain strings are taken as messages without a place."""

    def __init__(self, *diagnostics: Diagnostic | str) -> None:
        super().__init__(*diagnostics)
        self.diagnostics = tuple(Diagnostic(d) if isinstance(d, str) else d for d in diagnostics)

    def located(self, span: Span | None) -> DiagnosticError:
        """Give `span` to the diagnostics that have none, and return this error."""
        self.diagnostics = tuple(d if d.span else d._replace(span=span) for d in self.diagnostics)
        return self

    def __str__(self) -> str:
        return "\n\n".join(map(str, self.diagnostics))


class KernelWarning(UserWarning):
    """A kernel compiles, but has a mistake or runs more slowly than it asks to."""

    def __init__(self, diagnostic: Diagnostic) -> None:
        super().__init__(diagnostic)
        self.diagnostic = diagnostic

    def __str__(self) -> str:
        return str(self.diagnostic).removeprefix("error: ")


class _WarningCount(threading.local):
    value = 0


WARNING_COUNT = _WarningCount()
"""How many warnings this thread has given. A compile that adds to it is not cached."""


def warn(diagnostic: Diagnostic) -> None:
    """Give a `KernelWarning`, each time that it is found."""
    WARNING_COUNT.value += 1
    warnings.warn_explicit(KernelWarning(diagnostic), KernelWarning, "<weft>", 0, module="weft")


class IRError(DiagnosticError):
    """A node or a module breaks the rules of the IR."""


class ShapeError(DiagnosticError):
    """Struct info does not fit: a wrong kind of value, rank, size or dtype."""
