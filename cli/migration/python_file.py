"""Find the scripts in a Python file's syntax tree, and apply edits to its text."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import Any, NamedTuple

from ...ir import Diagnostic, DiagnosticError, Source, Span
from ...parser.documents import LINE
from ...parser.syntax import python_tree

Definition = ast.FunctionDef | ast.ClassDef

_LEVELS = {"ir": "I", "relax": "R", "tir": "T", "tirx": "T", "I": "I", "R": "R", "T": "T"}
_DECORATORS = {
    "I.ir_module": "module",
    "ir_module": "module",
    "tvm.script.ir_module": "module",
    "T.prim_func": "kernel",
    "prim_func": "kernel",
    "R.function": "graph",
    "function": "graph",
    "T.macro": "kernel macro",
    "T.inline": "kernel macro",
    "R.macro": "graph macro",
}


class Edit(NamedTuple):
    """Replace the characters from `start` up to `stop` with `text`."""

    start: int
    stop: int
    text: str


def edited(text: str, edits: Iterable[Edit], offset: int = 0) -> str:
    """`text`, which begins at `offset` of its file, after edits that do not overlap."""
    pieces, position = [], 0
    for start, stop, replacement in sorted(edits):
        pieces += text[position : start - offset], replacement
        position = stop - offset
    return "".join(pieces) + text[position:]


class PythonFile:
    def __init__(self, text: str, name: str) -> None:
        self.text = text
        self.source = Source(name, text)
        self.lines: list[str] = LINE.findall(text)
        self._starts = [0, *accumulate(map(len, self.lines))]
        self.newline = "\r\n" if "\r\n" in text else "\n"
        try:
            self.tree: ast.Module = python_tree(text)
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            line = getattr(error, "lineno", None) or 1
            message = f"this is not Python: {getattr(error, 'msg', 'it cannot be parsed')}"
            raise DiagnosticError(
                Diagnostic(message, Span(self.source, line, 0, line, 1))
            ) from None
        self.prefixes = {"I": "I", "R": "R", "T": "T"}
        """What this file calls each namespace."""
        for node in ast.walk(self.tree):
            if isinstance(node, ast.ImportFrom) and node.module in _SCRIPT_PACKAGES:
                known = [each for each in node.names if each.name in _LEVELS]
                self.prefixes |= {_LEVELS[each.name]: each.asname or each.name for each in known}

    def _offset(self, line: int, column: int) -> int:
        return self._starts[line - 1] + len(self.lines[line - 1].encode()[:column].decode())

    def start(self, node: Any) -> int:
        return self._offset(node.lineno, node.col_offset)

    def stop(self, node: Any) -> int:
        return self._offset(node.end_lineno, node.end_col_offset)

    def text_of(self, node: ast.AST) -> str:
        return self.text[self.start(node) : self.stop(node)]

    def span(self, node: Any) -> Span:
        return Span(self.source, node.lineno, node.col_offset, node.end_lineno, node.end_col_offset)

    def line_range(self, statement: Any) -> range:
        """The numbers of a statement's lines, from its first decorator on."""
        first = min(each.lineno for each in (statement, *getattr(statement, "decorator_list", ())))
        return range(first, statement.end_lineno + 1)

    def whole_lines(self, statement: ast.stmt) -> tuple[int, int]:
        lines = self.line_range(statement)
        return self._starts[lines[0] - 1], self._starts[lines[-1]]

    def name_of(self, node: ast.AST | None) -> str:
        """A dotted name, or that of a callee, with the usual prefixes: "T.block". Else ""."""
        node, parts = node.func if isinstance(node, ast.Call) else node, []
        while isinstance(node, ast.Attribute):
            node, parts = node.value, [node.attr, *parts]
        if not isinstance(node, ast.Name):
            return ""
        usual = next((key for key, prefix in self.prefixes.items() if prefix == node.id), node.id)
        return ".".join([usual, *parts])

    def kind_of(self, node: ast.AST) -> str | None:
        """What a decorator of TVMScript makes of this statement, if it has one."""
        kinds = (
            _DECORATORS.get(self.name_of(each)) for each in getattr(node, "decorator_list", ())
        )
        return next(filter(None, kinds), None)

    def definitions(self) -> Iterator[Definition]:
        """The outermost modules, functions and macros, however deep in Python code they stand."""
        pending: list[ast.AST] = [self.tree]
        while pending:
            node = pending.pop()
            if isinstance(node, Definition) and self.kind_of(node):
                yield node
            elif not isinstance(node, ast.expr):
                pending += reversed([*ast.iter_child_nodes(node)])


_SCRIPT_PACKAGES = ("tvm.script", "tvm.script.parser", "weft.dsl")
