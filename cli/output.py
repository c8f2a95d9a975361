"""The output of commands: results on standard output, errors and progress on standard error."""

from __future__ import annotations

import argparse
import enum
import json
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any

from ..ir import Diagnostic, DiagnosticError, Span
from ..printer.display import highlight, wants_colour
from ..runtime.errors import ExecutionError, WeftError
from ..runtime.files import write_atomically

SECONDS_BETWEEN_LINES = 30
_ERROR_COLOURS = (
    (re.compile(r"^(?:internal )?error:", re.MULTILINE), "1;31"),
    (re.compile(r"^warning:", re.MULTILINE), "1;33"),
    (re.compile(r"^(?:note|help):", re.MULTILINE), "1;36"),
    (re.compile(r"(?<= )\^+(?: .*)?$", re.MULTILINE), "31"),
)


class ExitCode(enum.IntEnum):
    SUCCESS = 0
    FAILURE = 1
    USAGE = 2
    INTERNAL_ERROR = 3
    INTERRUPTED = 130
    BROKEN_PIPE = 141


def add_json_flag(parser: argparse.ArgumentParser) -> None:
    """Offer `--json`. With it, a `WeftError` that ends the command is printed as JSON too."""
    parser.add_argument(
        "--json", action="store_true", help="print one JSON object, errors included"
    )


def print_json(record: Any) -> None:
    print(json.dumps(record, indent=2, allow_nan=False))


def print_error(error: WeftError | str) -> None:
    text = str(error)
    if not isinstance(error, (DiagnosticError, str)) and not text.startswith("error:"):
        text = f"error: {text}"
    if wants_colour(sys.stderr):
        for pattern, colour in _ERROR_COLOURS:
            text = pattern.sub(f"\x1b[{colour}m\\g<0>\x1b[0m", text)
    print(text, file=sys.stderr)


def _place(span: Span | None) -> dict[str, Any]:
    if span is None:
        return {"file": None, "line": None, "column": None}
    cell = {} if span.source.cell is None else {"cell": span.source.cell}
    return {"file": span.source.name, **cell, "line": span.line, "column": span.characters()[0] + 1}


def error_records(error: WeftError) -> list[dict[str, Any]]:
    """Each fault of `error` as data for `--json`."""
    if isinstance(error, ExecutionError):
        (record,) = error_records(DiagnosticError(Diagnostic(error.message, help=error.note)))
        place = error.location
        return [record if place is None else record | {"file": place.file, "line": place.line}]
    known = isinstance(error, DiagnosticError)
    return [
        {
            "message": each.message,
            **_place(each.span),
            "label": each.label,
            "help": each.help,
            "notes": [{"message": note.message, **_place(note.span)} for note in each.notes],
        }
        for each in (error.diagnostics if known else [Diagnostic(str(error))])
    ]


def write_text(text: str, path: str | None = None) -> None:
    """Write to the file `path`; to standard output if that is None or "-"."""
    if path is None or path == "-":
        sys.stdout.write(text)
    else:
        write_atomically(path, text)


def write_script(text: str, path: str | None = None, style: str | None = None) -> None:
    """As `write_text`, for TVMScript, which is highlighted on a terminal."""
    coloured = path in (None, "-") and wants_colour(sys.stdout)
    write_text((highlight(text, style) if coloured else text) + "\n", path)


class _Log:
    def __init__(self) -> None:
        self._last = monotonic()

    def show(self, text: str) -> None:
        if monotonic() - self._last >= SECONDS_BETWEEN_LINES:
            self._last = monotonic()
            print(text, file=sys.stderr, flush=True)


@contextmanager
def progress(message: str) -> Iterator[Callable[[str], None]]:
    """Show a spinner on a terminal while the block runs. Yields a function that sets its text.

    In a log, that function prints a line now and then.
    """
    if not sys.stderr.isatty():
        yield _Log().show
        return
    from rich.console import Console
    from rich.live import Live
    from rich.spinner import Spinner
    from rich.text import Text

    spinner = Spinner("dots", Text(message))
    # Output that goes to a file or a pipe must not be drawn into the spinner's terminal.
    with Live(
        spinner, console=Console(stderr=True), transient=True, redirect_stdout=sys.stdout.isatty()
    ):
        yield lambda text: spinner.update(text=Text(text))
