"""Read a script from text. The text is data: its definitions are interpreted, the rest skipped."""

from __future__ import annotations

import ast
import gc
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

from ..builder.frames import IRBuilder
from ..builder.frames.core import Dialect
from ..builder.frames.function import symbolic_size
from ..ir import BaseFunc, Diagnostic, DiagnosticError, IRModule, Note, Source, Span
from ..printer.nesting import ROOM_TO_NEST
from ..runtime.decoding import as_text
from ..runtime.process_state import SharedSetting
from .builtins import text_builtins
from .decorator import Decorated, read_definition
from .dialect import (
    check_dialect,
    dialect_of_imports,
    dialect_of_names,
)
from .evaluator import Evaluator
from .limits import LimitExceeded, WorkMeter
from .module import read_top_level
from .sandbox import IS_READING_TEXT, read_attribute
from .scope import FAILED, MISSING, Scope, Unusable
from .session import ParseError, Session, heading_of, span_of
from .statements import bound_names, named
from .syntax import python_tree, read_syntax

_SCRIPT_DECORATORS = re.compile(r"ir_module|prim_func|function|macro|inline|jit")
_HOLDERS = (ast.FunctionDef, ast.ClassDef, ast.If, ast.With)
_IMPORT_COMMENT = re.compile(r"# from (tvm[\w.]*) import (\w+) as (\w+)")


class Definition(NamedTuple):
    """A module or a function that a text defines."""

    name: str
    value: IRModule | BaseFunc
    span: Span
    """From the first decorator to the end of the body."""


def read_text(
    text: str,
    names: Mapping[str, Any],
    *,
    filename: str,
    dialect: str | None = None,
    check_well_formed: bool = True,
) -> list[Definition]:
    """All that `text` defines, in order. It can use `names`, and import from among them."""
    source = Source(filename, as_text(text))
    given = check_dialect(dialect)
    with ROOM_TO_NEST, _NO_COLLECTIONS:
        syntax = read_syntax(source)
        reader = _TextReader(source, names, given, check_well_formed, WorkMeter(syntax.size))
        token = IS_READING_TEXT.set(True)
        try:
            with reader.session.builder:
                reader.read(syntax.statements)
        except LimitExceeded as error:
            reader.session.diagnostics += error.diagnostics
        finally:
            IS_READING_TEXT.reset(token)
    if (error := reader.session.error()) is not None:
        raise error
    return reader.definitions


@contextmanager
def _paused_collector() -> Iterator[None]:
    """Reading makes a great many objects and no garbage, so collecting would only cost time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


_NO_COLLECTIONS = SharedSetting(_paused_collector)


class _TextReader:
    def __init__(
        self,
        source: Source,
        names: Mapping[str, Any],
        dialect: Dialect | None,
        check: bool,
        meter: WorkMeter,
    ) -> None:
        self._source = source
        self._given_dialect = dialect
        self._own_dialect: Dialect | None = None
        self._check = check
        self._detect = cache(
            lambda: dialect_of_imports(source.text) or dialect_of_names(source.text)
        )
        self.session = Session(IRBuilder(self._dialect), meter)
        self._evaluator = Evaluator(self.session, source)
        self._given = Scope(Scope(None, text_builtins(meter)), names)
        self.definitions: list[Definition] = []

    def _dialect(self) -> str | None:
        return self._own_dialect or self._given_dialect or self._detect()

    def read(self, body: list[ast.stmt]) -> None:
        scope = Scope(self._given)
        for path, name, alias in _IMPORT_COMMENT.findall(self._source.text[:2000]):
            if (value := self._resolve(f"{path}.{name}")) is not MISSING:
                scope.names[alias] = value
        self._read_statements(body, scope)
        if not self.definitions and not self.session.failures:
            self._read_nested(body, scope)

    def _read_nested(self, body: list[ast.stmt], scope: Scope) -> None:
        """Read the scripts inside Python's own functions, classes, `if`s and `with`s."""
        for statement in body:
            if isinstance(statement, _HOLDERS) and not _is_script(statement):
                inner = Scope(scope)
                if isinstance(statement, ast.FunctionDef):
                    self._hide_parameters(statement, inner)
                self._read_statements(statement.body, inner)
                self._read_nested(statement.body, inner)

    def _hide_parameters(self, function: ast.FunctionDef, scope: Scope) -> None:
        for each in ast.walk(function.args):
            if isinstance(each, ast.arg):
                call = f"a call of `{function.name}`"
                scope.names[each.arg] = self._not_run(each.arg, call, function)

    def _read_statements(self, body: list[ast.stmt], scope: Scope) -> None:
        for statement in body:
            if isinstance(statement, (ast.Import, ast.ImportFrom)):
                self._read_import(statement, scope)
            elif isinstance(statement, (ast.Assign, ast.AnnAssign)):
                self._read_assignment(statement, scope)
            elif isinstance(statement, (ast.FunctionDef, ast.ClassDef)):
                self._read_definition(statement, scope)
            else:
                self._forget(statement, scope)

    def _read_import(self, statement: ast.Import | ast.ImportFrom, scope: Scope) -> None:
        """An import can only give another name to something that the text was handed."""
        package = statement.module if isinstance(statement, ast.ImportFrom) else None
        for alias in statement.names:
            path = f"{package}.{alias.name}" if package else alias.name
            if alias.asname is None and not package:
                path = path.partition(".")[0]
            name = alias.asname or (alias.name if package else path)
            value = self._resolve(path)
            if value is not MISSING:
                scope.names[name] = value
            elif self._given.lookup(name) is MISSING:
                scope.names[name] = self._not_run(name, f"importing `{path}`", statement)

    def _resolve(self, path: str) -> Any:
        root, *parts = path.split(".")
        value = self._given.lookup(root)
        try:
            for part in parts:
                value = read_attribute(value, part)
        except (DiagnosticError, AttributeError):
            return MISSING
        return value

    def _not_run(self, name: str, what: str, statement: ast.stmt) -> Unusable:
        return Unusable(
            Diagnostic(
                f"`{name}` is not available, because a text is read and never run",
                help="import the file from Python, where decorated functions can use any value",
                notes=(Note(f"it would need {what}", heading_of(statement, self._source)),),
            )
        )

    def _forget(self, statement: ast.stmt, scope: Scope) -> None:
        """A skipped statement may change these names, so their earlier values do not hold."""
        for name in bound_names(statement):
            if name not in self._given.names:
                scope.names[name] = self._not_run(name, "this Python code", statement)

    def _read_assignment(self, statement: ast.Assign | ast.AnnAssign, scope: Scope) -> None:
        """A fault here matters only if a definition uses the name."""
        if statement.value is None:
            return
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        try:
            value = self._evaluator.evaluate(statement.value, scope)
            for whole in targets:
                for target, share in self._evaluator.unpack(whole, value):
                    if isinstance(target, ast.Name):
                        scope.names[target.id] = named(target.id, share)
        except LimitExceeded:
            raise
        except Exception as error:
            cause = self.session.explain(error, span_of(statement, self._source))
            unusable = (
                Unusable(cause.diagnostics[0]) if isinstance(cause, DiagnosticError) else FAILED
            )
            scope.names.update(dict.fromkeys(bound_names(statement), unusable))

    def _read_definition(self, node: ast.FunctionDef | ast.ClassDef, scope: Scope) -> None:
        definition = self._decorated(node, scope)
        if definition is None:
            return
        self._own_dialect = definition.decorator.dialect
        if not self._check:
            options = definition.decorator._replace(check_well_formed=False)
            definition = definition._replace(decorator=options)
        value = read_top_level(self.session, definition)
        scope.names[node.name] = FAILED if value is None else value
        if isinstance(value, (IRModule, BaseFunc)):
            whole = span_of(node, self._source)
            start = whole._replace(line=node.decorator_list[0].lineno)
            self.definitions.append(Definition(definition.name, value, start))

    def _decorated(self, node: ast.FunctionDef | ast.ClassDef, scope: Scope) -> Decorated | None:
        try:
            found = read_definition(node, scope, self._evaluator)
        except Exception as error:
            found = None
            if isinstance(error, LimitExceeded) or _is_script(node):
                self.session.report(error, heading_of(node, self._source))
                scope.names[node.name] = FAILED
                return None
        if found is None:
            scope.names[node.name] = self._not_run(node.name, "this Python code", node)
        return found


def _is_script(statement: ast.stmt) -> bool:
    return any(map(_is_meant, getattr(statement, "decorator_list", ())))


def _is_meant(decorator: ast.expr) -> bool:
    """Whether a decorator that cannot be evaluated was meant as one of the script's."""
    callee = decorator.func if isinstance(decorator, ast.Call) else decorator
    if isinstance(callee, ast.Attribute):
        owner = getattr(callee.value, "id", "")
        return owner in ("I", "R", "T", "Tx") or bool(_SCRIPT_DECORATORS.fullmatch(callee.attr))
    return isinstance(callee, ast.Name) and bool(_SCRIPT_DECORATORS.fullmatch(callee.id))


def read_size(text: str, names: Mapping[str, Any]) -> Any:
    """The value of a size that is written as a string, such as "n * 2"."""
    try:
        tree = python_tree(text.strip(), "eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise ParseError(f"the size {text[:80]!r} is not an expression") from None
    meter = WorkMeter(len(text))
    callees = {id(node.func) for node in ast.walk(tree) if isinstance(node, ast.Call)}
    owners = {id(node.value) for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
    sizes = {
        node.id: symbolic_size(node.id)
        for node in ast.walk(tree)
        if isinstance(node, ast.Name) and id(node) not in callees and id(node) not in owners
    }
    evaluator = Evaluator(Session(IRBuilder(), meter), Source("<size>", text.strip()))
    try:
        return evaluator.evaluate(
            tree, Scope(Scope(Scope(None, text_builtins(meter)), names), sizes)
        )
    except DiagnosticError as error:
        raise ParseError(f"in the size {text[:80]!r}: {error.diagnostics[0].message}") from None
