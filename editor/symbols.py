"""Where a name is defined and used, and the outline of a file.

These go by the syntax tree, so they also find the uses in statements that have errors. As in
Python, all the variables of one name in one function are one symbol. A symbolic size is the same
symbol inside strings and outside them.
"""

from __future__ import annotations

import ast
import keyword
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from lsprotocol import types

from ..ir import Source, Span
from ..parser.ast_queries import (
    DEFINITIONS,
    Statement,
    bound_names,
    first_line,
    inner_bodies,
    span_of,
)
from ..parser.syntax import python_tree
from ..parser.text import size_names
from ..runtime.errors import WeftError
from .document import Analysis, Cursor, Document, Script

_SIZED_ARGUMENTS = {
    **dict.fromkeys(["Tensor", "Shape", "shape", "ShapeExpr", "prim_value"], 0),
    **dict.fromkeys(["Buffer", "buffer", "alloc_buffer", "sblock_alloc_buffer", "decl_buffer"], 0),
    "match_buffer": 1,
    "call_tir": 3,
}
"""The functions in whose arguments a string is a size, with the position of that argument."""
_SIZED_KEYWORDS = ("shape", "values", "value", "strides", "elem_offset", "tir_vars")
_SIZE_TABLES = ("tir_var_upper_bound", "tir_var_lower_bound", "tir_non_negative_var")


class Occurrence(NamedTuple):
    """One place where a symbol is written."""

    name: str
    span: Span
    is_binding: bool = False
    is_in_string: bool = False


class Symbol(NamedTuple):
    """The symbol at a cursor."""

    here: Occurrence
    occurrences: list[Occurrence]
    neighbours: set[str] | None
    """The other names in its scope. None for a global, which Python's own server renames."""


def name_span(node: Any, source: Source) -> Span:
    """The name in a `def` or a `class`."""
    line = (source.line(node.lineno) or "").encode(errors="replace")
    found = re.search(rb"(?:def|class)\s+", line)
    start = found.end() if found else node.col_offset
    return Span(source, node.lineno, start, node.lineno, start + len(node.name.encode()))


def _names(tree: ast.AST, source: Source) -> Iterator[Occurrence]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            yield Occurrence(node.id, span_of(node, source), not isinstance(node.ctx, ast.Load))
        elif isinstance(node, ast.arg):
            stop = node.col_offset + len(node.arg.encode())
            yield Occurrence(
                node.arg, Span(source, node.lineno, node.col_offset, node.lineno, stop), True
            )
        elif isinstance(node, DEFINITIONS) and node is not tree:
            yield Occurrence(node.name, name_span(node, source), True)


def _size_strings(tree: ast.AST) -> Iterator[ast.AST]:
    """The expressions under `tree` that are sizes if they are strings."""
    for node in ast.walk(tree):
        match node:
            case ast.Call(ast.Attribute(attr=name) | ast.Name(name), args, keywords) if (
                name in _SIZED_ARGUMENTS or name == "Prim"
            ):
                position = _SIZED_ARGUMENTS.get(name, len(args))
                # A lone string is a dtype in `R.Tensor("int8")`.
                given = [each for each in args[position:][:1] if name != "Tensor" or _items(each)]
                given += [each.value for each in keywords if each.arg in _SIZED_KEYWORDS]
            case ast.Subscript(ast.Attribute(attr=name) | ast.Name(name), ast.Tuple([first, *_])):
                given = [first] if name in ("Tensor", "Buffer") else []
            case ast.Dict(keys, values):
                pairs = zip(keys, values, strict=True)
                given = [value for key, value in pairs if getattr(key, "value", 0) in _SIZE_TABLES]
            case _:
                continue
        for each in given:
            yield from _items(each) or [each]


def _items(node: ast.AST) -> list[Any]:
    return getattr(node, "elts", None) or getattr(node, "keys", [])


def _names_in_string(node: Any, source: Source) -> Iterator[Occurrence]:
    text = node.value if isinstance(node, ast.Constant) else None
    if not isinstance(text, str) or node.lineno != node.end_lineno:
        return
    line = (source.line(node.lineno) or "").encode(errors="replace")
    start = line.find(text.strip().encode(errors="replace"), node.col_offset, node.end_col_offset)
    try:
        names = size_names(python_tree(text.strip(), "eval")) if start >= 0 else []
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return
    for name in names:
        columns = start + name.col_offset, start + (name.end_col_offset or 0)
        place = Span(source, node.lineno, columns[0], node.lineno, columns[1])
        yield Occurrence(name.id, place, name.id == text.strip(), is_in_string=True)


def local_occurrences(script: Script) -> list[Occurrence]:
    """Each name that is written in a function, in the order of the text."""
    strings = _size_strings(script.node)
    sizes = (each for node in strings for each in _names_in_string(node, script.source))
    return sorted([*_names(script.node, script.source), *sizes], key=lambda each: each.span[1:])


def _own_names(occurrences: list[Occurrence]) -> set[str]:
    return {each.name for each in occurrences if each.is_binding or each.is_in_string}


def names_for_module(script: Script) -> set[str]:
    """The class's own name, and those that the function gives it, as in `cls = Module`."""
    names = {script.module.node.name} if script.module else set()
    for node in ast.walk(script.node):
        if isinstance(node, ast.Assign) and getattr(node.value, "id", None) in names:
            names.update(bound_names(node))
    return names


def _member_occurrences(analysis: Analysis, module: Statement) -> Iterator[Occurrence]:
    """The definitions of a module's members, and their uses as `cls.f`, `f` and `Module["f"]`."""
    members = set()
    for node, source, _ in module.body():
        members.update(bound_names(node))
        if isinstance(node, ast.FunctionDef):
            yield Occurrence(node.name, name_span(node, source), True)
        elif isinstance(node, (ast.Assign, ast.AnnAssign)):
            yield from (each for each in _names(node, source) if each.is_binding)
    outer = {name for each in analysis.statements for name in bound_names(each.node)}
    for script in (each for each in analysis.scripts if each.module == module):
        owners, occurrences = names_for_module(script), local_occurrences(script)
        bare = members - outer - _own_names(occurrences)
        yield from (each for each in occurrences if each.name in bare)
        for node in ast.walk(script.node):
            if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) in owners:
                line, stop = span_of(node, script.source)[3:]
                place = Span(script.source, line, stop - len(node.attr.encode()), line, stop)
                yield Occurrence(node.attr, place)
    for tree, source in _trees_around(analysis, module):
        for node in ast.walk(tree):
            if (
                isinstance(node, ast.Subscript)
                and getattr(node.value, "id", "") == module.node.name
            ):
                yield from (
                    each._replace(is_binding=False) for each in _names_in_string(node.slice, source)
                )


def _trees(analysis: Analysis) -> Iterator[tuple[ast.AST, Source]]:
    for statement in analysis.statements:
        yield statement.node, statement.source
        separate = (each for each in statement.members or () if each.source is not statement.source)
        yield from ((each.node, each.source) for each in separate)


def _trees_around(analysis: Analysis, module: Statement) -> Iterator[tuple[ast.AST, Source]]:
    """The code in which the name of a module's class means that module."""
    is_top_level = module in analysis.statements
    for tree, source in _trees(analysis):
        classes = [each for each in ast.walk(tree) if isinstance(each, ast.ClassDef)]
        is_hidden = any(each.name == module.node.name for each in classes)
        if module.node in classes or (is_top_level and not is_hidden):
            yield tree, source


def _global_occurrences(analysis: Analysis, name: str) -> list[Occurrence]:
    """Where the file's own Python binds `name` at the top level, and where scripts use that."""
    found = []
    for node, source, _ in analysis.statements:
        if isinstance(node, DEFINITIONS) and node.name == name:
            found.append(Occurrence(name, name_span(node, source), True))
        elif name in bound_names(node):
            found += [each for each in _names(node, source) if each.name == name]
    for script in analysis.scripts:
        occurrences = local_occurrences(script)
        if name not in _own_names(occurrences):
            found += [each for each in occurrences if each.name == name]
    return found


def symbol_at(analysis: Analysis, cursor: Cursor) -> Symbol | None:
    """The symbol of a script that the cursor is on."""
    script = analysis.script_at(cursor)
    occurrences = local_occurrences(script) if script else []
    here = next((each for each in occurrences if cursor.is_in(each.span)), None)
    if here is not None and here.name in _own_names(occurrences):
        same = [each for each in occurrences if each.name == here.name]
        return Symbol(here, same, {each.name for each in occurrences})
    modules = [script.module] if script else [each.module for each in analysis.scripts]
    for module in dict.fromkeys(filter(None, modules)):
        members = list(_member_occurrences(analysis, module))
        if member := next((each for each in members if cursor.is_in(each.span)), None):
            same = [each for each in members if each.name == member.name]
            return Symbol(member, same, {each.name for each in members})
    return None if here is None else Symbol(here, _global_occurrences(analysis, here.name), None)


def definition(symbol: Symbol) -> Span | None:
    """The binding that gives the symbol its value at the cursor."""
    bindings = [each for each in symbol.occurrences if each.is_binding]
    here = symbol.here
    if not bindings or bindings[0].is_in_string:
        return bindings[0].span if bindings else None
    if here in bindings:
        return here.span
    earlier = [
        b for b in bindings if b.span.source is here.span.source and b.span.line < here.span.line
    ]
    return (earlier or bindings[:1])[-1].span


def renaming(analysis: Analysis, symbol: Symbol, new_name: str) -> dict[str, list[types.TextEdit]]:
    """The edits that rename a symbol, by file or cell.

    Raises:
        WeftError: If `new_name` is no name or is taken, or the renamed file would have more errors.
    """
    if not new_name.isidentifier() or keyword.iskeyword(new_name):
        raise WeftError(f"`{new_name}` is not a name")
    if new_name != symbol.here.name and new_name in (symbol.neighbours or ()):
        raise WeftError(f"`{new_name}` is already used here")
    renamed = Document(f"{analysis.path}.py").analyse(_renamed_cells(analysis, symbol, new_name))
    if len(renamed.diagnostics) > len(analysis.diagnostics):
        known = {each.message for each in analysis.diagnostics}
        new = [each for each in renamed.diagnostics if each.message not in known]
        cause = (new or renamed.diagnostics)[0].message
        raise WeftError(
            f"`{symbol.here.name}` is also used from elsewhere; after renaming, {cause}"
        )
    edits: dict[str, list[types.TextEdit]] = {}
    for place in filter(None, (analysis.location(each.span) for each in symbol.occurrences)):
        edits.setdefault(place.uri, []).append(types.TextEdit(place.range, new_name))
    return edits


def _renamed_cells(analysis: Analysis, symbol: Symbol, new_name: str) -> list[tuple[str, str]]:
    cells = []
    spans = sorted((each.span for each in symbol.occurrences), key=lambda each: -each.column)
    for cell, (pieces, _) in analysis.outlines:
        lines = cell.text.encode(errors="replace").split(b"\n")
        starts = {piece.source: before for piece, before in pieces}
        for source, line, start, _, stop in (each for each in spans if each.source in starts):
            old = lines[starts[source] + line - 1]
            lines[starts[source] + line - 1] = old[:start] + new_name.encode() + old[stop:]
        cells.append((cell.uri, b"\n".join(lines).decode()))
    return cells


def outline(analysis: Analysis, uri: str) -> list[types.DocumentSymbol]:
    """The modules of a file or cell, their functions, and those functions' blocks."""
    roots: list[types.DocumentSymbol] = []
    modules: dict[Statement, types.DocumentSymbol] = {}
    for node, source, module in (s for s in analysis.scripts if analysis.uri_of(s.source) == uri):
        decorator = ast.unparse(node.decorator_list[-1]).partition("(")[0]
        function = _entry(analysis, node, source, types.SymbolKind.Function, decorator)
        function.children = list(_blocks(analysis, node, source))
        if module is None:
            roots.append(function)
            continue
        if module not in modules:
            modules[module] = _entry(analysis, *module[:2], types.SymbolKind.Module, "I.ir_module")
            roots.append(modules[module])
        entry = modules[module]
        entry.children = [*(entry.children or ()), function]
        entry.range = types.Range(entry.range.start, function.range.end)
    return roots


def _entry(
    analysis: Analysis, node: Any, source: Source, kind: types.SymbolKind, detail: str
) -> types.DocumentSymbol:
    whole = analysis.range(span_of(node, source)._replace(line=first_line(node)))
    return types.DocumentSymbol(
        node.name, kind, whole, analysis.range(name_span(node, source)), detail
    )


def _blocks(analysis: Analysis, tree: ast.AST, source: Source) -> Iterator[types.DocumentSymbol]:
    for node in (each for body in inner_bodies(tree) for each in body):
        inner = list(_blocks(analysis, node, source))
        match node:
            case ast.With([ast.withitem(ast.Call(ast.Attribute(attr="block" | "sblock"), [name]))]):
                title = str(
                    getattr(name, "value", "")
                    if isinstance(name, ast.Constant)
                    else ast.unparse(name)
                )
                whole, own = (analysis.range(span_of(each, source)) for each in (node, name))
                yield types.DocumentSymbol(
                    title.strip() or "block",
                    types.SymbolKind.Struct,
                    whole,
                    own,
                    "block",
                    children=inner,
                )
            case _:
                yield from inner
