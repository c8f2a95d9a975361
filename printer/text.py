"""The printer's entry points that give plain text."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

from ..ir import BaseFunc, IRModule, relax, tir
from ..ir.structural import Path
from .context import Context
from .dispatch import dispatch
from .line_breaking import Row, lay_out
from .options import Options, PrintError, read_options
from .recursion_limit import HIGHER_RECURSION_LIMIT
from .tir_vars import with_sizes_as_inputs
from .top_level import document

_DIFFERENCE_CONTEXT_LINES = 5


def script(node: Any, **options: Any) -> str:
    """`node` as TVMScript. For a module or a function, `weft.parse` gives back an equal one.

    The options are the fields of `weft.printer.Options`.
    """
    return _text(node, read_options(options), readable=False)


def describe(node: Any) -> str:
    """`node` for a message: no header, no declarations, and large constants left out."""
    several_lines = (IRModule, BaseFunc, tir.Stmt, relax.SeqExpr, relax.BindingBlock)
    options = Options() if isinstance(node, several_lines) else Options(line_width=None)
    try:
        return _text(node, options, readable=True)
    except PrintError:
        return f"<{type(node).__name__}, nested too deeply to show>"


def describe_difference(left: Any, right: Any, left_path: Path, right_path: Path) -> str:
    """Both values, cut down to the places that the paths name, which are underlined."""
    parts = []
    for side, value, path in (("left", left, left_path), ("right", right, right_path)):
        options = Options(path_to_underline=[path], num_context_lines=_DIFFERENCE_CONTEXT_LINES)
        parts.append(f"{side}:\n{_text(value, options, readable=True)}")
    return "\n".join(parts)


def script_rows(node: Any, **options: Any) -> list[Row]:
    """The rows of `script(node)`, each with the statement that it is part of."""
    return _rows(node, read_options(options), readable=False)[0]


def _rows(node: Any, options: Options, readable: bool) -> tuple[list[Row], dict[int, str]]:
    """The rows with their comments, and by row the carets to put under it."""
    if options.move_tir_vars and isinstance(node, IRModule):
        node = with_sizes_as_inputs(node)
    context = Context(node, options, dispatch, readable=readable)
    try:
        with HIGHER_RECURSION_LIMIT:
            lines = document(context, node)
            rows, extents = lay_out(lines, options.line_width or sys.maxsize, options.indent_spaces)
    except RecursionError:
        raise PrintError("this nests more deeply than a Python script can") from None
    if context.refusals:
        raise PrintError(*context.refusals.values())
    carets, comments = context.marks.place(rows, extents)
    for index, comment in comments.items():
        rows[index] = rows[index]._replace(text=f"{rows[index].text}  # {comment}")
    return rows, carets


def _text(node: Any, options: Options, readable: bool) -> str:
    rows, carets = _rows(node, options, readable)
    if not carets and not options.print_line_numbers:
        return "\n".join([row.text for row in rows])
    gutter = len(str(len(rows))) + 1 if options.print_line_numbers else 0
    lines: list[str] = []
    next_index = 0
    for index in [*_kept_rows(len(rows), list(carets), options.num_context_lines), len(rows)]:
        if index > next_index:
            lines.append(f"(... {index - next_index} lines skipped ...)")
        next_index = index + 1
        if index < len(rows):
            number = f"{index + 1} ".rjust(gutter) if gutter else ""
            lines.append((number + rows[index].text).rstrip())
        if index in carets:
            lines.append(" " * gutter + carets[index])
    return "\n".join(lines)


def _kept_rows(count: int, underlined: Sequence[int], around: int) -> Sequence[int]:
    if around < 0 or not underlined:
        return range(count)
    near = {index + step for index in underlined for step in range(-around, around + 1)}
    return sorted(index for index in near if 0 <= index < count)
