"""Print a definition again, and attach its original comments to the same statements."""

from __future__ import annotations

import ast
import io
import tokenize
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from ...printer.line_breaking import Row
from ...printer.text import script_rows
from .python_file import Definition, PythonFile


class _Comment(NamedTuple):
    line: int
    text: str
    follows_code: bool


def _comments(file: PythonFile, definition: Definition) -> Iterator[_Comment]:
    """The comments of a definition; its docstrings count as such."""
    lines = file.line_range(definition)
    text = "".join(file.lines[lines[0] - 1 : lines[-1]])
    for token in tokenize.generate_tokens(io.StringIO(text, newline=None).readline):
        if token.type == tokenize.COMMENT:
            follows_code = bool(token.line[: token.start[1]].strip())
            yield _Comment(lines[0] + token.start[0] - 1, token.string, follows_code)
    for node in ast.walk(definition):
        if isinstance(node, Definition) and (docstring := ast.get_docstring(node)):
            for line in docstring.splitlines():
                yield _Comment(node.body[0].lineno, f"# {line}".rstrip(), False)


def _anchors(rows: list[Row]) -> dict[int, int]:
    """For each line of the old text that has a statement, the first row that shows it."""
    anchors: dict[int, int] = {}
    for index, row in enumerate(rows):
        if row.origin is not None and row.origin.span is not None:
            anchors.setdefault(row.origin.span.line, index)
    return anchors


def _margin(text: str) -> str:
    return text[: len(text) - len(text.lstrip())]


def reprinted(file: PythonFile, definition: Definition, value: Any, dialect: str) -> str:
    """The lines that take the place of `definition`, which parses to `value`."""
    prefixes = dict(
        zip(("ir_prefix", "relax_prefix", "tir_prefix"), map(file.prefixes.get, "IRT"), strict=True)
    )
    rows = script_rows(value, dialect=dialect, name=definition.name, **prefixes)
    rows = rows[next(index for index, row in enumerate(rows) if not row.text) + 1 :]
    anchors = _anchors(rows)
    lines = sorted(anchors)
    above: dict[int, list[str]] = defaultdict(list)
    beside: dict[int, str] = {}
    for comment in sorted(_comments(file, definition), key=lambda each: each.line):
        if comment.follows_code and comment.line in anchors:
            beside[anchors[comment.line]] = f"  {comment.text}"
            continue
        following = lines[bisect_left(lines, comment.line) :][:1] or lines[-1:]
        index = anchors[following[0]] if following else 0
        index -= index > 0 and rows[index - 1].text.lstrip().startswith("@")
        above[index].append(_margin(rows[index].text) + comment.text)
    margin = _margin(file.lines[file.line_range(definition)[0] - 1])
    texts = [
        text for i, row in enumerate(rows) for text in (*above[i], row.text + beside.get(i, ""))
    ]
    return "".join((margin + text if text else "") + file.newline for text in texts)
