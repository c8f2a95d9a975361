"""Split a text into pieces that Python can parse separately, and reuse the unchanged ones.

A piece begins at a top-level definition or at a member of a top-level class, and runs up to the
next. It is a `Source` of its own whose lines count from 1, so that its syntax tree and its spans
stay valid when lines are inserted above it.
"""

from __future__ import annotations

import ast
import re
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple

from ..ir import Source
from ..parser.ast_queries import Statement
from ..parser.dialect import dialect_evidence
from ..parser.documents import shows_script
from ..parser.syntax import read_syntax

_START = r"(?:@\w|def |class |async def )"
_UP_TO_A_DEFINITION = re.compile(
    rf"""(?: [^\n"'\#]+
           | \n (?! [ \t]* {_START.replace(" ", "[ ]")} )
           | \"\"\" [^"\\]* (?: (?: \\. | "(?!"") ) [^"\\]* )* \"\"\"
           | ''' [^'\\]* (?: (?: \\. | '(?!'') ) [^'\\]* )* '''
           | " [^"\\\n]* (?: \\. [^"\\\n]* )* "?
           | ' [^'\\\n]* (?: \\. [^'\\\n]* )* '?
           | \# [^\n]*
         )*
         (?: \n ([ \t]*) (?= (@|class)? ) )?""",
    re.VERBOSE | re.DOTALL,
)
"""Skips code, strings and comments. Its groups are the next definition's margin and first word."""


class Piece:
    """A parsed range of whole lines."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.syntax = read_syntax(source)
        self.line_count = source.text.count("\n")
        self.signs = dialect_evidence(source.text)

    @cached_property
    def shows_script(self) -> bool:
        return shows_script(self.source)

    @cached_property
    def indented(self) -> list[Statement]:
        """Its first statements, as far as they belong to a class that an earlier piece began."""
        return list(takewhile(lambda each: each.node.col_offset > 0, self.syntax.statements))


class Outline(NamedTuple):
    """A text as pieces, each with the number of lines before it, and as statements."""

    pieces: list[tuple[Piece, int]]
    statements: list[Statement]


class _Start(NamedTuple):
    """Where a definition begins, its decorators included."""

    position: int
    margin: str
    is_class: bool


class PieceCache:
    """Keeps the pieces of a document's last version.

    Args:
        name: The file's path, which its pieces' sources take.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._old: dict[tuple[str, int], Piece] = {}
        self._new: dict[tuple[str, int], Piece] = {}
        self._repeats: Counter[str] = Counter()

    def begin_version(self) -> None:
        """Forget the pieces that the last version did not have."""
        self._old, self._new, self._repeats = self._new, {}, Counter()

    def outline(self, text: str) -> Outline:
        """Cut a file, or one of its cells. Its lines must end in "\\n"."""
        outline = Outline([], [])
        starts = list(_starts(text))
        tops = [index for index, each in enumerate(starts) if not each.margin]
        bounds = [*(starts[index].position for index in tops), len(text)]
        if bounds[0] > 0:
            self._add(outline, self._piece(text[: bounds[0]]))
        for number, (first, last) in enumerate(zip(tops, [*tops[1:], len(starts)], strict=False)):
            start, stop = bounds[number : number + 2]
            inner = starts[first + 1 : last] if starts[first].is_class else []
            if not (inner and self._add_class(outline, text, start, inner, stop)):
                self._add(outline, self._piece(text[start:stop]))
        return outline

    def _piece(self, text: str) -> Piece:
        # Equal texts get separate pieces, since a span must identify one place.
        key = text, self._repeats[text]
        self._repeats[text] += 1
        piece = self._new[key] = self._old.get(key) or Piece(Source(self._name, text))
        return piece

    def _place(self, outline: Outline, piece: Piece, lines_added: int = 0) -> None:
        last, before = outline.pieces[-1] if outline.pieces else (None, 0)
        outline.pieces.append((piece, before + (last.line_count - lines_added if last else 0)))

    def _add(self, outline: Outline, piece: Piece) -> None:
        self._place(outline, piece)
        outline.statements.extend(piece.syntax.statements)

    def _add_class(
        self, outline: Outline, text: str, start: int, inner: list[_Start], stop: int
    ) -> bool:
        """Add a class member by member, unless its heading shows that this would be wrong."""
        margin = inner[0].margin
        cuts = [each.position for each in inner if each.margin == margin]
        heading = self._piece(f"{text[start : cuts[0]]}{margin}pass\n")
        match heading.syntax.statements:
            case [Statement(ast.ClassDef() as node) as statement] if not heading.syntax.faults:
                if node.body[0].col_offset != len(margin):
                    return False
            case _:
                return False
        self._place(outline, heading)
        members, after = list(statement.body()[:-1]), []
        for begin, end in zip(cuts, [*cuts[1:], stop], strict=True):
            piece = self._piece(text[begin:end])
            ends_class = len(piece.indented) < len(piece.syntax.statements)
            if ends_class and end != stop:
                piece = self._piece(text[begin:stop])
            self._place(outline, piece, lines_added=begin == cuts[0])
            members += piece.indented
            if ends_class:
                after = piece.syntax.statements[len(piece.indented) :]
                break
        outline.statements.extend([statement._replace(members=tuple(members)), *after])
        return True


def _starts(text: str) -> Iterator[_Start]:
    decorated: _Start | None = None
    for found in _UP_TO_A_DEFINITION.finditer("\n" + text):
        margin, word = found.groups()
        if margin is None:
            break
        start = _Start(found.start(1) - 1, margin, word == "class")
        if decorated is not None and decorated.margin == margin:
            start = start._replace(position=decorated.position)
        elif decorated is not None:
            yield decorated
        decorated = start if word == "@" else None
        if decorated is None:
            yield start
    if decorated is not None:
        yield decorated
