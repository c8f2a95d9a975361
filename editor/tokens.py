"""Semantic tokens for the TVMScript constructs that a Python highlighter does not distinguish."""

from __future__ import annotations

from collections.abc import Iterator

from lsprotocol import types

from ..parser.ast_queries import first_line, span_of
from ..printer import lexer
from .document import Analysis

TOKEN_TYPES = {
    lexer.OPERATOR: "function",
    lexer.STRUCT_INFO: "type",
    lexer.STRUCTURE: "keyword",
    lexer.SYMBOLIC_SIZE: "typeParameter",
    lexer.BUFFER: "property",
}
"""The protocol's name for each of the lexer's own token types."""
LEGEND = types.SemanticTokensLegend(list(TOKEN_TYPES.values()), [])


def semantic_tokens(analysis: Analysis, uri: str) -> types.SemanticTokens | None:
    """The tokens inside the scripts of a file or cell; None if it has no scripts."""
    lines: set[int] = set()
    for node, source, _ in (
        each for each in analysis.scripts if analysis.uri_of(each.source) == uri
    ):
        whole = analysis.range(span_of(node, source)._replace(line=first_line(node)))
        lines.update(range(whole.start.line, whole.end.line + 1))
    data, last_line, last_column = [], 0, 0
    for line, column, length, kind in _tokens(analysis, uri) if lines else ():
        if line in lines:
            step = column - last_column if line == last_line else column
            data += line - last_line, step, length, kind, 0
            last_line, last_column = line, column
    return types.SemanticTokens(data) if lines else None


def _tokens(analysis: Analysis, uri: str) -> Iterator[tuple[int, int, int, int]]:
    numbers = {token: number for number, token in enumerate(TOKEN_TYPES)}
    for cell in (cell for cell, _ in analysis.outlines if cell.uri == uri):
        line, column = cell.offset, 0
        for _, token, text in lexer.TVMScriptLexer().get_tokens_unprocessed(cell.text):
            if "\n" in text:
                line, column = line + text.count("\n"), analysis.width(text.rpartition("\n")[2])
                continue
            if token in numbers:
                yield line, column, analysis.width(text), numbers[token]
            column += analysis.width(text)
