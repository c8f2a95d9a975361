"""Turn a script's text into Python's syntax tree, within the limits on its size."""

from __future__ import annotations

import ast
import re
import symtable
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from ..ir import Diagnostic, Source, Span
from ..runtime.process_state import SharedSetting
from . import limits
from .session import ParseError

_FILENAME = "<weft script>"
_LONGEST_SAFE_TEXT = 20_000
_SHORTEST_DATA = 256
_DATA = re.compile(rf'"([A-Za-z0-9+/\\]{{{_SHORTEST_DATA},}})(?<!\\)')
_COMMENT = re.compile(r'#[^\n"]*\n')
_PLACEHOLDER = re.compile(r"\ue000(\d+)\ue001")
_MARKS = ",([{.\n;+-*/%&|^<>=~"


class Syntax(NamedTuple):
    statements: list[ast.stmt]
    size: int
    """In characters, without comments and the data of constants."""


def read_syntax(source: Source) -> Syntax:
    """The statements of a text, which may be indented as a whole."""
    _check_version(source)
    text, data = source.text, []
    if len(text) > min(limits.MAX_MARKS, limits.MAX_SCRIPT_CHARACTERS):
        # Python's parser is then given only what the limits count.
        text = _without_data(text, data)
        _check_size(source.name, text)
    statements = _parse(text, source)
    if data:
        _restore(statements, data)
    return Syntax(statements, len(text) - sum(map(len, _COMMENT.findall(text))))


def _without_data(text: str, data: list[str]) -> str:
    """Move long strings to `data`. Text that is far past the limit is cut, and is still past it."""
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
        line = source.text.count("\n", 0, header.end()) + 1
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
    """`ast.parse`, without its warnings, and with a `RecursionError` in the place of a crash."""
    with _NO_SYNTAX_WARNINGS:
        if sys.version_info < (3, 11) and len(text) > _LONGEST_SAFE_TEXT:
            # Python 3.10 overflows its stack on a long chain of operators, but this checks first.
            symtable.symtable(text, _FILENAME, mode)
        return ast.parse(text, _FILENAME, mode)


def _parse(text: str, source: Source) -> list[ast.stmt]:
    first = re.search(r"^[ \t]*(?=[^\s#])", text, re.MULTILINE)
    is_indented = first is not None and bool(first[0])
    try:
        if not is_indented:
            return python_tree(text).body
        # Making it the body of a statement keeps every column, and every string, as it is.
        tree = python_tree("if 1:\n" + text)
    except SyntaxError as error:
        raise ParseError(_syntax_fault(error, source, is_indented)) from None
    except (RecursionError, MemoryError):
        raise ParseError(f"{source.name} is nested too deeply") from None
    except ValueError as error:
        raise ParseError(f"{source.name} is not a script: {error}") from None
    wrapper: Any = ast.increment_lineno(tree, -1).body[0]
    return [*wrapper.body, *tree.body[1:]]


def _syntax_fault(error: SyntaxError, source: Source, is_indented: bool) -> Diagnostic:
    if error.lineno is None:
        return Diagnostic(f"{source.name} is not a script: {error.msg}")
    number = max(1, error.lineno - is_indented)
    line = source.line(number) or ""
    start = max(0, (error.offset or 1) - 1)
    is_one_line = error.end_lineno == error.lineno and error.end_offset is not None
    stop = max(start + 1, (error.end_offset or 0) - 1 if is_one_line else 0)
    columns = [len(line[:each].encode(errors="replace")) for each in (start, stop)]
    message = re.sub(r"(?<=line )\d+", lambda n: str(int(n[0]) - is_indented), error.msg)
    return Diagnostic(message, Span(source, number, columns[0], number, columns[1]))
