"""Migrate each definition of a file, either by editing it in place or by printing it again."""

from __future__ import annotations

import ast
import os
import re
from typing import Any, NamedTuple

from ...dsl import parse
from ...ir import Diagnostic, DiagnosticError, structural_equal
from ...parser.dialect import dialect_of_imports, dialect_of_names
from ...printer.dialects import DIALECTS
from .python_file import Definition, Edit, PythonFile, edited
from .rename_in_place import DialectRenamer, ToClassic, ToCurrent
from .reprint import reprinted

_IMPORT = re.compile(
    r"^[ \t]*(?:#[ \t]*)?"
    r"(?:from[ \t]+tvm\.script(?:\.parser)?[ \t]+import\b(?:[ \t]*\([^)]*\)|[^#\n]*)"
    r"|(?:from|import)[ \t]+tvm\.script\.(?:parser\.)?tirx?\b)",
    re.MULTILINE,
)


class Migration(NamedTuple):
    """A file's new text, and the names of the definitions that the user should review."""

    text: str
    reprinted: list[str]
    """The definitions that were printed again, which expands their macros and Python constants."""
    unchecked: list[str]
    """The definitions that were edited, but cannot be parsed without running the file."""


def migrate(
    text: str, to: str, *, dialect: str | None = None, filename: str = "<string>"
) -> Migration:
    """Rewrite the TVMScript in `text` in the dialect `to`.

    `dialect` overrides the detection of the current dialect. A `DiagnosticError` lists everything
    that cannot be migrated.
    """
    file = PythonFile(text, filename)
    result = Migration(text, [], [])
    dialect = dialect or dialect_of_imports(text)
    usual = dialect or dialect_of_names(text) or "classic"
    direction = ToCurrent if to == "current" else ToClassic
    edits, faults, definitions = [], [], list(file.definitions())
    for definition in definitions:
        start, stop = file.whole_lines(definition)
        if (dialect or dialect_of_names(text[start:stop]) or usual) == to:
            continue
        try:
            edits.append(_migrated(file, definition, direction(file, definition), result))
        except DiagnosticError as error:
            faults += error.diagnostics
    if faults:
        raise DiagnosticError(*faults)
    tables = [Edit(*file.whole_lines(each), "") for each in file.tree.body if _is_table(file, each)]
    if not edits and usual == to:
        return result
    is_all_new = result.reprinted and len(edits) == len(definitions)
    text = edited(text, edits + tables if is_all_new else edits)
    return result._replace(text=_IMPORT.sub(lambda found: _import(found[0], to), text))


def _is_table(file: PythonFile, statement: ast.stmt) -> bool:
    """Whether this is a table of constants. A definition that is printed again has its own."""
    return (
        isinstance(statement, ast.Assign)
        and file.name_of(statement.targets[0]) == "metadata"
        and file.name_of(statement.value) in ("I.constants", "tvm.ir.load_json")
    )


def _import(statement: str, to: str) -> str:
    """An import of the loop level's namespace from its new place, under its old name."""
    new = DIALECTS[to].tir_namespace
    head, keyword, names = statement.partition("import")
    if "tvm.script" not in head or not names:
        return re.sub(r"\btirx?$", new, statement)

    def renamed(found: re.Match[str]) -> str:
        alias = found[2] or f" as {found[1]}"
        return new if alias.split()[-1] == new else new + alias

    return head + keyword + re.sub(r"(?<!as )\b(tirx?)\b(\s+as\s+\w+)?", renamed, names)


def _migrated(
    file: PythonFile, definition: Definition, edits: DialectRenamer, notes: Migration
) -> Edit:
    start, stop = file.whole_lines(definition)
    old_text = file.text[start:stop]
    new_text = edited(old_text, edits.edits, start)
    try:
        old = _parsed(file, definition, old_text, edits.old.name)
    except DiagnosticError as error:
        if edits.obstacles:
            cause = error.diagnostics[0].message
            help = (
                f"rewrite it by hand; `{definition.name}` cannot be printed afresh, since {cause}"
            )
            raise DiagnosticError(*(each._replace(help=help) for each in edits.obstacles)) from None
        if new_text != old_text:
            notes.unchecked.append(definition.name)
        return Edit(start, stop, new_text)
    if (
        edits.obstacles
        or edits.wants_printing
        or not _means(old, file, definition, new_text, edits)
    ):
        new_text = reprinted(file, definition, old, edits.new.name)
        if len(definition.decorator_list) > 1 or not _means(old, file, definition, new_text, edits):
            message = f"`{definition.name}` would not be the same in the {edits.new.name} dialect"
            raise DiagnosticError(Diagnostic(message, file.span(definition)))
        notes.reprinted.append(definition.name)
    return Edit(start, stop, new_text)


def _means(
    old: Any, file: PythonFile, definition: Definition, text: str, edits: DialectRenamer
) -> bool:
    try:
        return structural_equal(old, _parsed(file, definition, text, edits.new.name))
    except DiagnosticError:
        return False


def _parsed(file: PythonFile, definition: Definition, text: str, dialect: str) -> Any:
    """What `text` defines in the place of `definition`, at the same line numbers."""
    first = file.line_range(definition)[0]
    lines = ["\n"] * (first - 1)
    is_nested = definition not in file.tree.body
    for statement in file.tree.body:
        numbers = file.line_range(statement)
        # Inside a function, a local of the same name could hide any of the file's values.
        is_value = isinstance(statement, ast.Assign) or "macro" in (file.kind_of(statement) or "")
        is_import = isinstance(statement, (ast.Import, ast.ImportFrom))
        if numbers[-1] < first and (is_import or (is_value and not is_nested)):
            lines[numbers[0] - 1 : numbers[-1]] = file.lines[numbers[0] - 1 : numbers[-1]]
    margin = text[: len(text) - len(text.lstrip(" \t"))]
    text = re.sub(f"(?m)^{margin}", "", text)
    filename = os.path.splitext(file.source.name)[0] + ".py"  # A document's cells are Python here.
    return parse("".join(lines) + text, dialect, filename=filename, name=definition.name)
