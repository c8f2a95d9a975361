"""Parse script text to a Python AST, with size limits and recovery from syntax errors."""

from __future__ import annotations

import ast
import keyword
import re
import symtable
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any, NamedTuple

from ..ir import Diagnostic, Source, Span
from ..runtime.process_state import SharedSetting
from . import limits
from .ast_queries import Statement
from .documents import LINE, without_prompts
from .session import ParseError

_FILENAME = "<weft script>"
_LONGEST_SAFE_TEXT = 20_000
_SHORTEST_DATA = 256
_DATA = re.compile(rf'"([A-Za-z0-9+/\\]{{{_SHORTEST_DATA},}})(?<!\\)')
_COMMENT = re.compile(r'#[^\n"]*\n')
_PLACEHOLDER = re.compile(r"\ue000(\d+)\ue001")
_MARKS = ",([{.\n;+-*/%&|^<>=~"


UNREADABLE = "__unreadable__"
"""The name that replaces a statement with a syntax error. Using it fails silently."""
_REPAIR_CHARACTERS = 2_000_000
"""How much text may be parsed again in the search for the statements that have syntax errors."""
_INTERACTIVE = re.compile(r"[%!?]|```|~~~|[\w.]+\?\??\s*$|\w[\w, ]*=\s*[%!]")
"""The prefixes of lines that belong to IPython or Markdown, and are not errors."""
_SHARES_SCOPE = ("with ", "for ", "if ", "elif ", "else", "while ", "try")
_NAMES_BOUND = re.compile(r"(?:def|class)\s+(\w+)|(\w+(?:\s*,\s*\w+)*)\s*(?::.*?)?=(?!=)")


class Syntax(NamedTuple):
    """What Python's parser made of a text."""

    statements: list[Statement]
    size: int
    """The length in characters, without comments and the data of constants."""
    faults: list[Diagnostic]
    """The syntax errors. Each statement that has one is replaced by a use of `UNREADABLE`."""


def read_syntax(source: Source) -> Syntax:
    """The statements of a text, which may be indented as a whole or pasted from a session.

    Raises:
        ParseError: If the text is past a limit, or of a later version.
    """
    _check_version(source)
    text, data = source.text, []
    if len(text) > min(limits.MAX_MARKS, limits.MAX_SCRIPT_CHARACTERS):
        # Python's parser is then given only what the limits count.
        text = _without_data(text, data)
        _check_size(source.name, text)
    _, nodes, faults = plain_python(text, source)
    if data:
        _restore(nodes, data)
    size = len(text) - sum(map(len, _COMMENT.findall(text)))
    return Syntax([Statement(each, source) for each in nodes], size, faults)


def _without_data(text: str, data: list[str]) -> str:
    """Move long strings to `data`. Text far past the limit is truncated, but stays past it."""
    parts, position, room = [], 0, limits.MAX_SCRIPT_CHARACTERS + 1
    while room > 0 and (found := _DATA.search(text, position, position + room + _SHORTEST_DATA)):
        run = _DATA.match(text, found.start()) or found
        kept = text[position : run.start(1)]
        if "\\" in run[1].replace("\\\\", ""):
            kept += run[1]  # It has escapes, which only Python's parser reads.
        else:
            kept += f"\ue000{len(data)}\ue001"
            data.append(run[1])
        parts.append(kept)
        position, room = run.end(), room - len(kept)
    return "".join([*parts, text[position : position + max(room, 0)]])


def _check_version(source: Source) -> None:
    header = re.search(r"^[ \t]*# weft script (\d{1,9})", source.text[:1000], re.MULTILINE)
    if header is None:
        return
    from ..printer.dialects import SCRIPT_VERSION

    if int(header[1]) > SCRIPT_VERSION:
        line = source.text.count("\n", 0, header.end()) + source.first_line
        message = f"this script has version {header[1]}, and this Weft reads up to {SCRIPT_VERSION}"
        place = Span(source, line, 0, line, len(header[0]))
        raise ParseError(Diagnostic(message, place, help="upgrade Weft"))


def _check_size(name: str, text: str) -> None:
    if len(text) > limits.MAX_SCRIPT_CHARACTERS:
        raise ParseError(f"{name} is past the limit of {limits.MAX_SCRIPT_CHARACTERS:,} characters")
    if sum(map(text.count, _MARKS)) > limits.MAX_MARKS:
        raise ParseError(f"{name} is past the limit of {limits.MAX_MARKS:,} operators and lines")


def _restore(statements: list[ast.stmt], data: list[str]) -> None:
    def original(placeholder: re.Match[str]) -> str:
        index = int(placeholder[1][:9])
        return data[index].replace("\\\\", "\\") if index < len(data) else placeholder[0]

    left = len(data)
    for statement in statements:
        for node in ast.walk(statement) if left > 0 else ():
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                node.value, count = _PLACEHOLDER.subn(original, node.value)
                left -= count


@contextmanager
def _ignoring_syntax_warnings() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=_FILENAME)
        yield


_NO_SYNTAX_WARNINGS = SharedSetting(_ignoring_syntax_warnings)


def python_tree(text: str, mode: str = "exec") -> Any:
    """Like `ast.parse`, but without warnings, and with a `RecursionError` instead of a crash."""
    with _NO_SYNTAX_WARNINGS:
        if sys.version_info < (3, 11) and len(text) > _LONGEST_SAFE_TEXT:
            # Python 3.10 overflows its stack on a long chain of operators, but this checks first.
            symtable.symtable(text, _FILENAME, mode)
        return ast.parse(text, _FILENAME, mode)


class _Failure(NamedTuple):
    """A syntax error, with the index of its line in the text that was parsed."""

    row: int
    diagnostic: Diagnostic


class PlainPython(NamedTuple):
    """A text without prompts, IPython's commands and syntax errors, line for line."""

    text: str
    nodes: list[ast.stmt]
    faults: list[Diagnostic]


def plain_python(text: str, source: Source) -> PlainPython:
    """Parse `text`, which has the lines of `source`, leaving out what is not Python."""
    outcome = _parse(text, source)
    if isinstance(outcome, _Failure) and (pasted := without_prompts(text)) is not text:
        text, outcome = pasted, _parse(pasted, source)
    if not isinstance(outcome, _Failure):
        return PlainPython(text, outcome, [])
    lines, faults, attempts = LINE.findall(text), [], _REPAIR_CHARACTERS // (len(text) + 2000)
    while isinstance(outcome, _Failure):
        failure = outcome
        line = lines[failure.row].lstrip() if 0 <= failure.row < len(lines) else ""
        is_interactive = _INTERACTIVE.match(line) is not None
        if not is_interactive:
            faults.append(failure.diagnostic)
        for repaired, stop in _repairs(lines, failure.row, is_interactive):
            if (attempts := attempts - 1) < 0:
                break
            outcome = _parse("".join(repaired), source)
            if not isinstance(outcome, _Failure) or outcome.row >= max(stop, failure.row + 1):
                lines = repaired
                break
            outcome = failure
        if outcome is failure:
            return PlainPython("", [], faults[:1] or [failure.diagnostic])
    return PlainPython("".join(lines), outcome, faults)


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip(" \t"))


def _repairs(lines: list[str], index: int, is_interactive: bool) -> Iterator[tuple[list[str], int]]:
    """Versions of `lines` without a statement that may hold the error, the likeliest first.

    Each comes with the index of the line after that statement.
    """
    if is_interactive:
        code = lines[index].lstrip()
        names = _NAMES_BOUND.match(code)
        stand_in = f"{names[2]} = __import__" if names else "pass"  # Any value that a text lacks.
        yield _replaced(lines, index, index + 1, stand_in), index + 1
        yield _replaced(lines, index, index + 1, ""), index + 1
        return
    for start in range(min(index, len(lines) - 1), max(index - 30, -1), -1):
        code = lines[start].strip()
        if not code or code.startswith("#"):
            continue
        stop, margin = start + 1, _indent(lines[start])
        while stop < len(lines) and _continues(lines[stop], margin, lines[stop - 1]):
            stop += 1
        first = start
        while first > 0 and lines[first - 1].lstrip().startswith("@"):
            first -= 1
        bound = (_NAMES_BOUND.match(each.lstrip()) for each in lines[start:stop])
        names = dict.fromkeys(
            name
            for found in (bound if code.startswith(_SHARES_SCOPE) else islice(bound, 1))
            for name in re.findall(r"\w+", (found and (found[1] or found[2])) or "")
            if name.isidentifier() and not keyword.iskeyword(name)
        )
        stand_in = " = ".join([*names, UNREADABLE])
        yield _replaced(lines, first, stop, stand_in), stop
        before = next((each for each in reversed(lines[:first]) if each.strip()), "")
        if _indent(before) != margin:
            # The line may be at the wrong depth.
            yield _replaced(lines, first, stop, stand_in, before[: _indent(before)]), stop


def _continues(line: str, margin: int, previous: str) -> bool:
    """Whether `line` belongs to a statement that began further up, at the depth `margin`."""
    code = line.strip()
    if not code or code.startswith("#") or _indent(line) > margin:
        return True
    follows = code.startswith((")", "]", "}", "else", "elif")) or previous.lstrip().startswith("@")
    return follows and _indent(line) == margin


def _replaced(
    lines: list[str], start: int, stop: int, statement: str, margin: str | None = None
) -> list[str]:
    margin = lines[start][: _indent(lines[start])] if margin is None else margin
    blank = ["\n"] * (stop - start - 1)
    return [*lines[:start], f"{margin}{statement}\n", *blank, *lines[stop:]]


def _parse(text: str, source: Source) -> list[ast.stmt] | _Failure:
    first = re.search(r"^[ \t]*(?=[^\s#])", text, re.MULTILINE)
    is_indented = first is not None and bool(first[0])
    try:
        # Wrapping it in an `if` keeps every column and every string unchanged.
        tree = python_tree("if 1:\n" + text if is_indented else text)
    except SyntaxError as error:
        return _syntax_failure(error, source, source.first_line - 1 - is_indented)
    except (RecursionError, MemoryError):
        raise ParseError(f"{source.name} is nested too deeply") from None
    except ValueError as error:
        raise ParseError(f"{source.name} is not a script: {error}") from None
    if shift := source.first_line - 1 - is_indented:
        ast.increment_lineno(tree, shift)
    return [*tree.body[0].body, *tree.body[1:]] if is_indented else tree.body


def _syntax_failure(error: SyntaxError, source: Source, shift: int) -> _Failure:
    if error.lineno is None:
        raise ParseError(f"{source.name} is not a script: {error.msg}")
    number = max(source.first_line, error.lineno + shift)
    line = source.line(number) or ""
    start = max(0, (error.offset or 1) - 1)
    is_one_line = error.end_lineno == error.lineno and error.end_offset is not None
    stop = max(start + 1, (error.end_offset or 0) - 1 if is_one_line else 0)
    columns = [len(line[:each].encode(errors="replace")) for each in (start, stop)]
    message = re.sub(r"(?<=line )\d+", lambda n: str(int(n[0]) + shift), error.msg)
    place = Span(source, number, columns[0], number, columns[1])
    return _Failure(number - source.first_line, Diagnostic(message, place))
