"""Diagnostics in the protocol's form, and the edits that their help texts offer."""

from __future__ import annotations

import re
from collections import defaultdict

from lsprotocol import types

from ..ir import Diagnostic, Span
from ..ir.diagnostic import Fix
from .document import Analysis

_START = types.Range(types.Position(0, 0), types.Position(0, 0))


def diagnostics_by_uri(analysis: Analysis, first_uri: str) -> dict[str, list[types.Diagnostic]]:
    """The diagnostics of each file or cell. One without a place goes to the top of the first."""
    found = defaultdict(list)
    for each in analysis.diagnostics:
        location = analysis.location(each.span)
        found[location.uri if location else first_uri].append(_converted(analysis, each))
    return {uri: sorted(listed, key=lambda each: each.range.start) for uri, listed in found.items()}


def _converted(analysis: Analysis, diagnostic: Diagnostic) -> types.Diagnostic:
    location = analysis.location(diagnostic.span)
    lines, related = [diagnostic.message, diagnostic.label], []
    for note in diagnostic.notes:
        if place := analysis.location(note.span):
            related.append(types.DiagnosticRelatedInformation(place, note.message))
        else:
            lines.append(f"note: {note.message}")
    lines.append(diagnostic.help and f"help: {diagnostic.help}")
    return types.Diagnostic(
        location.range if location else _START,
        "\n".join(filter(None, lines)),
        # Only errors about limits have no location, and limits do not apply when Python runs the
        # file.
        types.DiagnosticSeverity.Error if location else types.DiagnosticSeverity.Information,
        source="weft",
        related_information=related or None,
    )


def quick_fixes(analysis: Analysis, uri: str, asked: types.Range) -> list[types.CodeAction]:
    """The fixes for the diagnostics on the lines of `asked`."""
    actions = []
    for each in analysis.diagnostics:
        place = analysis.location(each.span)
        if place is None or place.uri != uri or not isinstance(each.help, Fix):
            continue
        if place.range.end.line < asked.start.line or asked.end.line < place.range.start.line:
            continue
        # The name to be replaced may stand in a helper, which a note points into.
        spans = [each.help.span or each.span, *(note.span for note in reversed(each.notes))]
        span, text = next(filter(None, (_edit(each.help, span) for span in spans)), (None, ""))
        if target := analysis.location(span):
            actions.append(
                types.CodeAction(
                    _title(each.help),
                    types.CodeActionKind.QuickFix,
                    [_converted(analysis, each)],
                    is_preferred=True,
                    edit=types.WorkspaceEdit({target.uri: [types.TextEdit(target.range, text)]}),
                )
            )
    return actions


def _title(fix: Fix) -> str:
    return f"Change to `{fix.new}`" if fix.old else fix[0].upper() + fix[1:]


def _edit(fix: Fix, span: Span | None) -> tuple[Span, str] | None:
    """What to replace, and with what; None if the name to be replaced is not in `span`."""
    if span is None or fix.old is None:
        return span and (span, fix.new)
    # The file may have another name for the namespace, as in `K.expp` for `T.expp`.
    versions = [(fix.old, fix.new)]
    if fix.old.partition(".")[0] == fix.new.partition(".")[0]:
        versions.append((fix.old.partition(".")[2], fix.new.partition(".")[2]))
    for old, new in versions:
        pattern = re.compile(rb"(?<!\w)%s(?!\w)" % re.escape(old.encode()))
        matches = [
            Span(span.source, number, found.start(), number, found.end())
            for number in range(span.line, span.end_line + 1)
            for found in pattern.finditer((span.source.line(number) or "").encode())
            if span[1:3] <= (number, found.start()) and (number, found.end()) <= span[3:]
        ]
        if len(matches) > 1:  # Prefer the keyword, as in `dim=dim`.
            matches = [each for each in matches if _is_keyword(each)] or matches[-1:]
        if matches:
            return matches[0], new
    return None


def _is_keyword(name: Span) -> bool:
    rest = (name.source.line(name.line) or "").encode()[name.end_column :]
    return re.match(rb"\s*=[^=]", rest) is not None
