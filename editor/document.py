"""An open file or notebook, and the analysis of its current version."""

from __future__ import annotations

import ast
import os
import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from lsprotocol import types
from pygls.workspace import PositionCodec

from ..dsl.text_names import names_for_text
from ..ir import Diagnostic, DiagnosticError, IRModule, Source, Span
from ..parser.ast_queries import SCRIPT_DECORATOR, Statement, first_line, inner_bodies, is_script
from ..parser.dialect import dialect_of_evidence
from ..parser.documents import code_of
from ..parser.syntax import Syntax
from ..parser.text import NO_COLLECTIONS, Part, Reading, read_parts
from ..printer.recursion_limit import HIGHER_RECURSION_LIMIT
from .findings import Findings
from .function_cache import EditMemo
from .incremental_parse import Outline, Piece, PieceCache

_USES_THE_LANGUAGE = re.compile(rf"(?:import|from) +(?:weft|tvm)\b|{SCRIPT_DECORATOR.pattern}")


class Cell(NamedTuple):
    """The code of a file, of a notebook's cell, or of a fence that has `offset` lines before it."""

    uri: str
    text: str
    offset: int = 0


class Cursor(NamedTuple):
    """A position in a piece, in the same units as spans."""

    source: Source
    line: int
    column: int

    def is_in(self, span: Span) -> bool:
        """Whether the position is inside `span`, or at its end."""
        return span.source is self.source and span[1:3] <= self[1:] <= span[3:]

    def text_before(self) -> str:
        """The piece's text up to the position."""
        *earlier, line = (self.source.line(n) or "" for n in range(1, self.line + 1))
        return "\n".join([*earlier, line.encode()[: self.column].decode(errors="ignore")])


class Script(NamedTuple):
    """A decorated function or macro, with the module's class if it stands in one."""

    node: ast.FunctionDef
    source: Source
    module: Statement | None

    def holds(self, cursor: Cursor) -> bool:
        """Whether the cursor is in the function. One that is typed below its end counts too."""
        if cursor.source is not self.source or cursor.line < first_line(self.node):
            return False
        beyond = range((self.node.end_lineno or 0) + 1, cursor.line + 1)
        margin = self.node.col_offset + 1
        return not any((self.source.line(n) or "")[:margin].strip() for n in beyond)


class Document:
    """Keeps what lets the next version of a file or a notebook be analysed quickly.

    Args:
        path: Where it is saved. Files of constants are looked for beside it.
        codec: How the client counts columns.
    """

    def __init__(self, path: str, codec: PositionCodec | None = None) -> None:
        self.path = path
        self.codec = codec or PositionCodec()
        self.names = names_for_text(os.path.dirname(path))
        self.memo = EditMemo(self.names)
        self._pieces = PieceCache(path)
        self._findings = Findings()
        self._texts: Sequence[tuple[str, str]] | None = None
        self._analysis: Analysis | None = None

    def analyse(self, texts: Sequence[tuple[str, str]]) -> Analysis:
        """Analyse a version: the URI and the text of the file, or of each cell in order."""
        if self._analysis is None or texts != self._texts:
            cells = [cell for uri, text in texts for cell in self._cells(uri, text)]
            if not any(_USES_THE_LANGUAGE.search(cell.text) for cell in cells):
                cells = []
            with HIGHER_RECURSION_LIMIT, NO_COLLECTIONS:
                self._texts, self._analysis = texts, self._analysed(cells)
        return self._analysis

    def _cells(self, uri: str, text: str) -> list[Cell]:
        text = re.sub(r"\r\n?", "\n", text) if "\r" in text else text
        fences = code_of(text, self.path) if self.path.lower().endswith(".md") else None
        if fences is None:
            return [Cell(uri, text)]
        return [Cell(uri, each.text, each.first_line - 1) for each in fences]

    def _analysed(self, cells: list[Cell]) -> Analysis:
        self._pieces.begin_version()
        try:
            outlines = [(cell, self._pieces.outline(cell.text)) for cell in cells]
        except DiagnosticError as error:  # The text is past a limit, or of a later version.
            return Analysis(self, [], Reading([], [], [], []), list(error.diagnostics))
        pieces = [piece for _, outline in outlines for piece, _ in outline.pieces]
        self.memo.begin_version({each.source for each in pieces}, _surroundings(outlines))
        signs = [_signs(outline) for _, outline in outlines]
        whole = sum(signs, Counter())
        parts = [_part(each[1], own, whole) for each, own in zip(outlines, signs, strict=True)]
        reading = read_parts(parts, self.names, reads_nested=True, keeps_index=True, memo=self.memo)
        findings = self._findings.of([each.value for each in reading.definitions])
        return Analysis(self, outlines, reading, [*reading.diagnostics, *findings])


def _signs(outline: Outline) -> Counter[str]:
    signs: Counter[str] = Counter()
    for piece, _ in outline.pieces:
        for sign, count in piece.signs.items():
            signs[sign] += count
    return signs


def _part(outline: Outline, own_signs: Counter[str], all_signs: Counter[str]) -> Part:
    """Syntax errors outside scripts are left to the user's Python language server."""
    pieces = [piece for piece, _ in outline.pieces]
    faults = [fault for each in pieces for fault in each.syntax.faults if each.shows_script]
    dialect = dialect_of_evidence(own_signs, all_signs)
    size = sum(each.syntax.size for each in pieces)
    return Part(Syntax(outline.statements, size, faults), lambda: dialect)


def _surroundings(outlines: list[tuple[Cell, Outline]]) -> tuple[Any, ...]:
    """Return the imports, classes and function names, on which error messages may depend."""
    statements = (each for _, outline in outlines for each in outline.statements)
    nodes = (each.node for whole in statements for each in (whole, *(whole.members or ())))
    return tuple(node.name if isinstance(node, ast.FunctionDef) else node for node in nodes)


class Analysis:
    """The parser's results for one version, and their positions in the client's files."""

    def __init__(
        self,
        document: Document,
        outlines: list[tuple[Cell, Outline]],
        reading: Reading,
        diagnostics: list[Diagnostic],
    ) -> None:
        self.path, self.names, self._codec = document.path, document.names, document.codec
        self.outlines = outlines
        self.reading = reading
        self.diagnostics = diagnostics
        """The errors of reading, and the findings of `weft check`."""

    # Positions

    @cached_property
    def _places(self) -> dict[Source, tuple[str, int]]:
        return {
            piece.source: (cell.uri, cell.offset + before)
            for cell, outline in self.outlines
            for piece, before in outline.pieces
        }

    def uri_of(self, source: Source) -> str | None:
        """The file or cell that `source` is a piece of, if any."""
        return self._places.get(source, (None,))[0]

    def position(self, source: Source, line: int, column: int) -> types.Position:
        """Convert a position in a piece to the client's coordinates."""
        before = (source.line(line) or "").encode(errors="replace")[:column].decode(errors="ignore")
        return types.Position(self._places[source][1] + line - 1, self.width(before))

    def width(self, text: str) -> int:
        """How many columns the client counts in `text`."""
        return len(text) if text.isascii() else self._codec.client_num_units(text)

    def range(self, span: Span) -> types.Range:
        return types.Range(self.position(*span[:3]), self.position(span.source, *span[3:]))

    def location(self, span: Span | None) -> types.Location | None:
        """Convert `span` to a client location, or return None if it is not in this version."""
        uri = span and self.uri_of(span.source)
        return types.Location(uri, self.range(span)) if span and uri else None

    def in_file(self, span: Span | None) -> Span | None:
        """`span` with the line numbers of its file or cell, as a message should show it."""
        if span is None or span.source not in self._places:
            return span
        before = self._places[span.source][1]
        source = Source(self.path, span.source.text, before + 1)
        return Span(
            source, span.line + before, span.column, span.end_line + before, span.end_column
        )

    def cursor(self, uri: str, position: types.Position) -> Cursor | None:
        """The position in a piece that the client means; None outside the code."""
        for cell, outline in self.outlines:
            row = position.line - cell.offset
            if cell.uri == uri and outline.pieces and 0 <= row <= cell.text.count("\n"):
                index = bisect_right(outline.pieces, row, key=lambda each: each[1]) - 1
                piece, before = outline.pieces[index]
                return self._cursor_in(piece, row - before + 1, position.character)
        return None

    def _cursor_in(self, piece: Piece, line: int, character: int) -> Cursor:
        text = piece.source.line(line) or ""
        widths = range(len(text) + 1)
        count = bisect_right(widths, character, key=lambda each: self.width(text[:each])) - 1
        return Cursor(piece.source, line, len(text[:count].encode(errors="replace")))

    # Contents

    @cached_property
    def statements(self) -> list[Statement]:
        """The top-level statements of all the cells."""
        return [each for _, outline in self.outlines for each in outline.statements]

    @cached_property
    def scripts(self) -> list[Script]:
        """The decorated functions at any depth, except those inside another."""
        return list(_scripts(self.statements, None))

    def script_at(self, cursor: Cursor) -> Script | None:
        return next((each for each in reversed(self.scripts) if each.holds(cursor)), None)

    @cached_property
    def values(self) -> dict[Span, list[Any]]:
        """The values that each name and expression had."""
        values = defaultdict(list)
        for span, value in self.reading.index:
            values[span].append(value)
        return dict(values)

    @cached_property
    def functions(self) -> dict[tuple[Source, int], tuple[Any, str]]:
        """For the line of each `def` that could be read: its module or itself, and its name."""
        found = {}
        for name, value, _, _ in self.reading.definitions:
            for key, function in value.items() if isinstance(value, IRModule) else [(name, value)]:
                if function.span is not None:
                    found.setdefault(function.span[:2], (value, key))
        return found


def _scripts(body: Sequence[Statement], module: Statement | None) -> Iterator[Script]:
    for statement in body:
        node, source, members = statement
        if isinstance(node, ast.FunctionDef) and is_script(node):
            yield Script(node, source, module)
        elif members is not None or isinstance(node, ast.ClassDef):
            yield from _scripts(statement.body(), statement if is_script(node) else None)
        else:
            for part in inner_bodies(node):
                yield from _scripts([Statement(each, source) for each in part], None)
