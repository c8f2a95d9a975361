"""Migrate any file: Python, a notebook or Markdown. It also says which scripts it did not read.

The cells of a document are joined into one Python file, so that each sees the imports and the
constants before it. That is migrated, and the changed lines are carried back.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import Any

from ...ir import Diagnostic, DiagnosticError, Source, Span
from ...parser.ast_queries import SCRIPT_DECORATOR
from ...parser.documents import LINE, code_of, is_notebook, load_notebook, shows_script
from ...parser.syntax import plain_python
from .api_uses import lacking_uses
from .migrate import Migration, migrate
from .python_file import PythonFile

_BORDER = "# The end of a cell, for weft migrate.\n"
_SCRIPT = re.compile(SCRIPT_DECORATOR.pattern + r"(?:\([^\n]*?\))?(?:\s|\\n|[>.])+(?:def|class) ")


def migrate_file(
    text: str, to: str, *, dialect: str | None = None, filename: str = "<string>"
) -> tuple[Migration, list[str]]:
    """Migrate the text of a file.

    Returns:
        The migration, and the place of each script that stands where none is read: in a string,
        a comment, prose, or a fence of another language.

    Raises:
        DiagnosticError: If a script has a syntax error, or cannot be carried over.
    """
    joined = _joined(text, filename)
    try:
        result = migrate(joined.text, to, dialect=dialect, filename=filename)
    except DiagnosticError as error:
        raise DiagnosticError(*map(joined.in_its_cell, error.diagnostics)) from None
    changed = joined.changed_cells(result.text)
    if is_notebook(text, filename):
        notebook = load_notebook(text, filename)
        texts = [Source(filename, c.source, cell=n) for n, c in enumerate(notebook.cells, 1)]
        for cell, old, code in changed:
            lines = _with_changes_applied(LINE.findall(cell.text), old, code)
            notebook.cells[(cell.cell or 0) - 1].source = "".join(lines)
        new = _notebook_text(notebook, text) if changed else text
    else:
        texts, lines = [Source(filename, text)], LINE.findall(text)
        for cell, old, code in reversed(changed):
            start = cell.first_line - 1
            stop = start + len(LINE.findall(cell.text))
            lines[start:stop] = _with_changes_applied(lines[start:stop], old, code)
        new = "".join(lines)
    return result._replace(text=new), list(joined.unread(texts))


def lacking_names(text: str, to: str, filename: str = "<string>") -> list[dict[str, Any]]:
    """Each use of `tvm.*` that the version of `to` lacks, with its replacement and its place."""
    joined = _joined(text, filename)
    return [
        {"name": use.name, "replacement": use.replacement, "place": joined.place_of(use.line)}
        for use in lacking_uses(PythonFile(joined.text, filename), to)
    ]


def _joined(text: str, filename: str) -> _Joined:
    cells = code_of(text, filename)
    return _Joined([Source(filename, text)] if cells is None else cells, cells is None)


def _place(source: Source, line: int) -> str:
    return f"line {line}" if source.cell is None else f"cell {source.cell} line {line}"


def _notebook_text(notebook: object, old: str) -> str:
    import nbformat

    text = nbformat.v4.writes(notebook) + "\n"
    return text.replace("\n", "\r\n") if "\r\n" in old else text


class _Joined:
    """The cells that are Python, as one text without prompts, margins or IPython's commands."""

    def __init__(self, cells: list[Source], is_python_file: bool) -> None:
        self._cells: list[tuple[Source, str]] = []
        self._origins: list[tuple[Source, int]] = []
        for cell in cells:
            python = plain_python(cell.text, cell)
            if python.faults and (is_python_file or shows_script(cell)):
                raise DiagnosticError(*python.faults)
            if not python.faults:
                code = _dedented(python.text)
                self._cells.append((cell, code))
                count = len(LINE.findall(code)) + 1
                self._origins += [(cell, cell.first_line + row) for row in range(count)]
        self.text = "".join(f"{code}{_end_of_line(code)}{_BORDER}" for _, code in self._cells)

    def in_its_cell(self, diagnostic: Diagnostic) -> Diagnostic:
        if diagnostic.span is None:
            return diagnostic
        cell, number = self._origins[diagnostic.span.line - 1]
        line = (cell.line(number) or "").encode()
        shift = len(line) - len((diagnostic.span.source.line(diagnostic.span.line) or "").encode())
        is_one_line = diagnostic.span.end_line == diagnostic.span.line
        stop = diagnostic.span.end_column + shift if is_one_line else len(line)
        return diagnostic._replace(
            span=Span(cell, number, diagnostic.span.column + shift, number, stop)
        )

    def place_of(self, line: int) -> str:
        return _place(*self._origins[line - 1])

    def changed_cells(self, migrated: str) -> list[tuple[Source, str, str]]:
        """Each cell that differs in `migrated`, with its plain text before and after."""
        changed = []
        for (cell, old), new in zip(self._cells, migrated.split(_BORDER), strict=False):
            new = new.rstrip("\r\n") if _end_of_line(old) else new
            if new != old:
                changed.append((cell, old, new))
        return changed

    def unread(self, texts: list[Source]) -> Iterator[str]:
        """Find the places in `texts` that look like a script, but were not read as one."""
        file = PythonFile(self.text, "")
        rows = (row for each in file.definitions() for row in file.line_range(each))
        read = {(cell.cell, line) for cell, line in (self._origins[row - 1] for row in rows)}
        for source in texts:
            line, position, previous = 1, 0, -1
            for found in _SCRIPT.finditer(source.text):
                line += source.text.count("\n", position, found.start())
                position = found.start()
                if (source.cell, line) not in read and line != previous:
                    yield _place(source, line)
                previous = line


def _end_of_line(code: str) -> str:
    """What must follow `code` for the next text to begin a line."""
    return "" if code.endswith(("\n", "\r")) or not code else "\n"


def _dedented(code: str) -> str:
    lines = LINE.findall(code)
    first = next((each for each in lines if each.strip() and not each.lstrip().startswith("#")), "")
    margin = first[: len(first) - len(first.lstrip(" \t"))]
    return "".join(each.removeprefix(margin) for each in lines)


def _with_changes_applied(written: list[str], old: str, new: str) -> list[str]:
    """Apply the changes from `old` to `new` to the lines `written`, whose plain form is `old`."""
    before, after, lines = LINE.findall(old), LINE.findall(new), []
    if before == written:
        return after
    prefixes = [
        each[: len(each.rstrip("\r\n")) - len(plain.rstrip("\r\n"))] if plain.strip() else None
        for each, plain in zip(written, before, strict=False)
    ]
    for kind, start, stop, new_start, new_stop in SequenceMatcher(
        None, before, after
    ).get_opcodes():
        if kind == "equal":
            lines += written[start:stop]
            continue
        for offset, line in enumerate(after[new_start:new_stop]):
            is_paired = start + offset < stop
            known = [each for each in prefixes[: start + offset + is_paired] if each is not None]
            prefix = known[-1] if known else ""
            lines.append(
                (prefix if offset == 0 and is_paired else prefix.replace(">>>", "...")) + line
            )
    return lines
