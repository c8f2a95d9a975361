"""Highlighted text for the page. Each line, and each version of a function, is stored once."""

from __future__ import annotations

from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import Any, NamedTuple

from ...ir import BaseFunc, Node, Source, relax
from ...printer import TVMScriptLexer
from ...printer.styles import DarkStyle, LightStyle
from ...printer.text import script_rows

_LONGEST_LINE = 400
"""Longer source lines hold the data of constants, and are truncated."""

Place = tuple[int, int]
"""The number of a source, and a line in it."""


class Listing(NamedTuple):
    lines: list[int]
    places: list[Place | None]


class Listings:
    """The tables that the page's script reads."""

    def __init__(self) -> None:
        self.listings: list[Listing] = []
        self.sources: list[dict[str, Any]] = []
        self._lines: dict[tuple[int | str, ...], int] = {}
        self._token_classes: dict[Any, int] = {}
        self._texts: list[list[str]] = []
        self._by_function: dict[tuple[str, int], int] = {}
        self._by_source: dict[tuple[str, int, str], int] = {}

    @property
    def lines(self) -> list[tuple[int | str, ...]]:
        """Each line as a token's class, its text, the next token's class, and so on."""
        return list(self._lines)

    def _add_lines(self, texts: Sequence[str]) -> list[int]:
        rows: list[list[Any]] = [[]]
        for _, token, text in TVMScriptLexer().get_tokens_unprocessed("\n".join(texts)):
            kind = self._token_classes.setdefault(token, len(self._token_classes))
            for index, piece in enumerate(text.split("\n")):
                if index:
                    rows.append([])
                if rows[-1] and (piece.isspace() or rows[-1][-2] == kind):
                    rows[-1][-1] += piece
                elif piece:
                    rows[-1] += kind, piece
        return [self._lines.setdefault(tuple(row), len(self._lines)) for row in rows]

    def _source_number(self, source: Source) -> int:
        key = source.name, source.first_line, source.text
        if key not in self._by_source:
            self._by_source[key] = len(self.sources)
            texts = []
            while (text := source.line(source.first_line + len(texts))) is not None:
                texts.append(text if len(text) <= _LONGEST_LINE else text[:_LONGEST_LINE] + "…")
            lines = self._add_lines(texts)
            self.sources.append({"name": source.name, "first": source.first_line, "lines": lines})
        return self._by_source[key]

    def place_of(self, node: Node | None) -> Place | None:
        """Return the source line that `node` came from, if the source text is available."""
        span = None if node is None else node.span
        if span is None and isinstance(node, relax.Binding):
            span = node.value.span or node.var.span
        if span is None or span.source.line(span.line) is None:
            return None
        return self._source_number(span.source), span.line

    def of_function(self, name: str, func: BaseFunc) -> int:
        """The number of a function's listing. The function must outlive this table."""
        if (name, id(func)) not in self._by_function:
            self._by_function[name, id(func)] = len(self.listings)
            rows = script_rows(func, name=name, show_meta=False, line_width=76)
            rows = rows[next((i for i, row in enumerate(rows) if row.text.startswith("@")), 0) :]
            texts = [row.text for row in rows]
            self._texts.append(texts)
            self.listings.append(Listing(self._add_lines(texts), self._places(rows, func)))
        return self._by_function[name, id(func)]

    def _places(self, rows: Sequence[Any], func: BaseFunc) -> list[Place | None]:
        """Find each row's source line. A row without one inherits that of its parent statement."""
        places: list[Place | None] = []
        enclosing: list[tuple[int, Place | None]] = [(-1, self.place_of(func))]
        for row in rows:
            indent = len(row.text) - len(row.text.lstrip())
            while enclosing[-1][0] >= indent:
                enclosing.pop()
            places.append(self.place_of(row.origin) or enclosing[-1][1])
            enclosing.append((indent, places[-1]))
        return places

    def differences(self, before: int | None, after: int | None) -> list[Any]:
        """How one listing became the other, in `difflib`'s opcodes; empty if they are alike."""
        old, new = ([] if each is None else self._texts[each] for each in (before, after))
        return [] if old == new else SequenceMatcher(None, old, new).get_opcodes()

    def style_sheet(self) -> str:
        """The colours of the token classes so far, for light and for dark screens."""
        light, dark = (
            "\n".join(
                f".t{n} {{ {_css(style, token)} }}" for token, n in self._token_classes.items()
            )
            for style in (LightStyle, DarkStyle)
        )
        return f"{light}\n@media (prefers-color-scheme: dark) {{\n{dark}\n}}"


def _css(style: Any, token: Any) -> str:
    while not style.styles_token(token):
        token = token.parent
    look = style.style_for_token(token)
    return (
        f"color: #{look['color']};"
        + " font-weight: 600;" * look["bold"]
        + " font-style: italic;" * look["italic"]
    )
