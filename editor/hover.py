"""Hovers and inlay hints, which show the struct info or type that was deduced for a value."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from typing import Any

from lsprotocol import types

from ..builder.frames.function import signature_of
from ..ir import IRModule, Span, tir
from ..parser.ast_queries import all_statements, heading_of, mentioned_names, span_of
from ..parser.scope import MISSING
from . import descriptions, vocabulary
from .document import Analysis, Cursor, Script
from .symbols import local_occurrences, name_span

_MAX_VALUES = 8
"""The most values that are shown for a name in an unrolled loop, a macro or a helper."""
_LONGEST_HINT = 80
_DOTTED_NAME = re.compile(rb"(?<![\w.])[A-Za-z_][\w.]*")


def code_block(text: str) -> str:
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}python\n{text}\n{fence}"


def hover(analysis: Analysis, cursor: Cursor) -> types.Hover | None:
    """The documentation and the deduced value at the cursor, or why the value is unknown."""
    span, paragraphs = None, []
    if word := _language_word(analysis, cursor):
        span, name, value = word
        paragraphs += code_block(vocabulary.heading(name, value)), vocabulary.documentation(value)
    if deduced := _deduced(analysis, cursor):
        span = span or deduced[0]
        paragraphs.insert(0, code_block(deduced[1]))
    for unknown in analysis.reading.unknowns:
        if unknown.span is not None and cursor.is_in(unknown.span) and not paragraphs:
            span, paragraphs = unknown.span, [f"Unknown: {unknown.message}."]
    if span is None:
        return None
    contents = types.MarkupContent(types.MarkupKind.Markdown, "\n\n".join(paragraphs))
    return types.Hover(contents, analysis.range(span))


def _language_word(analysis: Analysis, cursor: Cursor) -> tuple[Span, str, Any] | None:
    """The function of `I`, `R` or `T` whose name the cursor is on."""
    line = cursor.source.without_comments(cursor.source.line(cursor.line) or "")
    for found in _DOTTED_NAME.finditer(line.encode(errors="replace")):
        if found.start() <= cursor.column <= found.end() and b"." in found[0]:
            value = vocabulary.resolve(analysis, name := found[0].decode())
            if value is not MISSING and not vocabulary.is_namespace(value):
                place = Span(cursor.source, cursor.line, found.start(), cursor.line, found.end())
                return place, name, value
    return None


def _deduced(analysis: Analysis, cursor: Cursor) -> tuple[Span, str] | None:
    script = analysis.script_at(cursor)
    if script is not None and (own := _about_the_signature(analysis, script, cursor)):
        return own
    around = [span for span in analysis.values if cursor.is_in(span)]
    if not around:
        return None
    span = max(around, key=lambda each: (each[1:3], -each.end_line, -each.end_column))
    written = (
        (span.source.line(span.line) or "")
        .encode()[span.column : span.end_column]
        .decode(errors="ignore")
    )
    name = written if span.line == span.end_line and written.isidentifier() else None
    values = _with_owners(analysis, analysis.values[span])
    lines = dict.fromkeys(descriptions.in_full(name, each) for each in values[: 8 * _MAX_VALUES])
    shown = [each for each in lines if each][:_MAX_VALUES]
    return (span, "\n".join(shown)) if shown else None


def _about_the_signature(
    analysis: Analysis, script: Script, cursor: Cursor
) -> tuple[Span, str] | None:
    """The description of the function's own name, or of a symbolic size in a string."""
    span = name_span(script.node, script.source)
    if cursor.is_in(span) and (found := analysis.functions.get(span[:2])):
        function = found[0][found[1]] if isinstance(found[0], IRModule) else found[0]
        return span, f"{script.node.name}: {signature_of(function)!r}"
    for each in local_occurrences(script):
        if each.is_in_string and cursor.is_in(each.span):
            return each.span, f"{each.name}  # a symbolic size"
    return None


def _with_owners(analysis: Analysis, values: list[Any]) -> list[Any]:
    """`values`, with the variable of a loop or of a block's axis replaced by that loop or axis."""
    if not any(isinstance(each, tir.Var) for each in values):
        return values
    owners = {
        id(value.var if isinstance(value, tir.IterVar) else value.loop_var): value
        for _, value in analysis.reading.index
        if isinstance(value, (tir.IterVar, tir.For))
    }
    return [owners.get(id(each), each) for each in values]


def inlay_hints(analysis: Analysis, uri: str, asked: types.Range) -> list[types.InlayHint]:
    """A hint for each binding, buffer, axis and block on the lines of `asked`."""
    hints = []
    for script in analysis.scripts:
        whole = analysis.location(span_of(script.node, script.source))
        if whole is None or whole.uri != uri:
            continue
        if whole.range.start.line <= asked.end.line and asked.start.line <= whole.range.end.line:
            hints += _hints(analysis, script)
    lines = range(asked.start.line, asked.end.line + 1)
    return sorted((each for each in hints if each.position.line in lines), key=lambda h: h.position)


def _hints(analysis: Analysis, script: Script) -> Iterator[types.InlayHint]:
    def hint(after: Span, label: str, **options: Any) -> types.InlayHint:
        shown = label if len(label) <= _LONGEST_HINT else label[: _LONGEST_HINT - 3] + "..."
        position = analysis.position(after.source, *after[3:])
        return types.InlayHint(position, shown, tooltip=label, **options)

    for node in all_statements(script.node):
        if isinstance(node, ast.Assign):
            names = (n for each in node.targets for n in ast.walk(each) if isinstance(n, ast.Name))
            for name in (each for each in names if isinstance(each.ctx, ast.Store)):
                span = span_of(name, script.source)
                briefs = dict.fromkeys(map(descriptions.in_brief, analysis.values.get(span, ())))
                if label := " | ".join(filter(None, briefs)):
                    yield hint(span, f": {label}", kind=types.InlayHintKind.Type)
        elif isinstance(node, ast.With):
            values = analysis.values.get(span_of(node.items[0].context_expr, script.source), ())
            simple = (each for each in node.body if isinstance(each, ast.Expr))
            declared = {name for each in simple for name in mentioned_names(each)}
            for block in [each for each in values if isinstance(each, tir.Block)][:1]:
                inferred = [part for part in ("reads", "writes") if part not in declared]
                parts = [
                    f"{part} {descriptions.regions(getattr(block, part))}" for part in inferred
                ]
                if parts:
                    yield hint(heading_of(node, script.source), "; ".join(parts), padding_left=True)
