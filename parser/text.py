"""Parse scripts from text. The text is interpreted within limits, and Python never executes it."""

from __future__ import annotations

import ast
import gc
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..builder.frames import IRBuilder
from ..builder.frames.function import symbolic_size
from ..ir import BaseFunc, Diagnostic, DiagnosticError, IRModule, Source, Span
from ..printer.recursion_limit import HIGHER_RECURSION_LIMIT
from ..runtime.process_state import SharedSetting
from .ast_queries import (
    Statement,
    bound_names,
    first_line,
    heading_of,
    holds_script,
    inner_bodies,
    is_script,
    span_of,
)
from .builtins import text_builtins
from .decorator import Decorated, read_definition
from .evaluator import Evaluator
from .helpers import Helper, Interpreter, aliases, changed_names
from .imports import Imports
from .limits import LimitExceeded, WorkMeter
from .module import Memo, read_top_level
from .sandbox import IS_READING_TEXT
from .scope import FAILED, Scope, Unusable, not_run
from .session import Entry, NeedsPython, ParseError, Session, in_order
from .syntax import UNREADABLE, Syntax, python_tree

_INTERPRETED = (ast.Assign, ast.AnnAssign, ast.AugAssign, ast.If, ast.For)
"""The statements outside functions that are interpreted for the constants they assign."""


class Definition(NamedTuple):
    """A module or a function that a text defines."""

    name: str
    value: IRModule | BaseFunc
    span: Span
    """From the first decorator to the end of the body."""
    is_complete: bool = True
    """False for a module with errors, which then holds the functions that could be read."""


class Part(NamedTuple):
    """A text, or one cell of a document, with a function that gives its dialect."""

    syntax: Syntax
    dialect: Callable[[], str | None]


@dataclass(frozen=True)
class Reading:
    """All that was understood of a text, whether or not it has errors."""

    definitions: list[Definition]
    diagnostics: list[Diagnostic]
    """Its independent errors."""
    unknowns: list[Diagnostic]
    """The places that need a value which only running the file would give."""
    index: list[Entry]
    """The value of each name and expression, if that was asked for."""

    def error(self) -> ParseError | None:
        """The errors and the unknowns together, if there are any."""
        faults = in_order([*self.diagnostics, *self.unknowns])
        return ParseError(*faults) if faults else None


def read_parts(
    parts: Sequence[Part],
    names: Mapping[str, Any],
    *,
    check_well_formed: bool = True,
    reads_nested: bool = False,
    keeps_index: bool = False,
    memo: Memo | None = None,
) -> Reading:
    """Read texts one after the other, as a notebook runs its cells.

    Args:
        parts: The texts.
        names: What they can use, and import from.
        check_well_formed: Whether an ill-formed definition is an error.
        reads_nested: Whether to read the scripts inside Python's own functions and classes even
            if there are some at the top level.
        keeps_index: Whether to fill `Reading.index`.
        memo: Remembers functions from one reading to the next.
    """
    meter = WorkMeter(sum(part.syntax.size for part in parts))
    reader = _TextReader(names, meter, check_well_formed, memo)
    session = reader.session
    session.index = [] if keeps_index else None
    token = IS_READING_TEXT.set(True)
    try:
        with HIGHER_RECURSION_LIMIT, NO_COLLECTIONS, session.builder:
            reader.read(parts, reads_nested)
    except LimitExceeded as error:
        session.diagnostics += error.diagnostics
    finally:
        IS_READING_TEXT.reset(token)
    faults = [*(each for part in parts for each in part.syntax.faults), *session.diagnostics]
    return Reading(reader.definitions, in_order(faults), session.unknowns, session.index or [])


@contextmanager
def _paused_collector() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


NO_COLLECTIONS = SharedSetting(_paused_collector)
"""Pauses the garbage collector, since parsing makes many objects and little garbage."""


class _TextReader:
    def __init__(
        self, names: Mapping[str, Any], meter: WorkMeter, check: bool, memo: Memo | None
    ) -> None:
        self._meter = meter
        self._check = check
        self._memo = memo
        self._part_dialect: Callable[[], str | None] = lambda: None
        self._own_dialect: str | None = None
        self._given = Scope(Scope(None, {**text_builtins(meter), UNREADABLE: FAILED}), names)
        self._imports = Imports(self._given)
        self.session = Session(IRBuilder(self._dialect), meter)
        self.session.may_be_defined = self._imports.may_define
        self.definitions: list[Definition] = []

    def _dialect(self) -> str | None:
        return self._own_dialect or self._part_dialect()

    def read(self, parts: Sequence[Part], reads_nested: bool) -> None:
        scope = Scope(self._given)
        for syntax, self._part_dialect in parts:
            if syntax.statements:
                self._imports.read_comments(syntax.statements[0].source, scope)
            self._read_statements(syntax.statements, scope)
        if reads_nested or not (self.definitions or self.session.failures):
            for syntax, self._part_dialect in parts:
                self._read_nested(syntax.statements, scope)

    def _read_nested(self, body: Sequence[Statement], scope: Scope) -> None:
        """Read the scripts inside Python's own functions, classes and compound statements."""
        for statement in body:
            node, source, members = statement
            if is_script(node) or not (members or holds_script(node)):
                continue
            bodies = ([Statement(each, source) for each in part] for part in inner_bodies(node))
            for statements in [members] if members else bodies:
                inner = Scope(scope)
                if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
                    for each in ast.walk(node.args):
                        if isinstance(each, ast.arg):
                            call = f"a call of `{node.name}`"
                            inner.names[each.arg] = not_run(each.arg, call, statement)
                self._read_statements(statements, inner)
                self._read_nested(statements, inner)

    def _read_statements(self, body: Sequence[Statement], scope: Scope) -> None:
        for statement in body:
            if isinstance(statement.node, (ast.Import, ast.ImportFrom)):
                self.read_import(statement, scope)
            elif isinstance(statement.node, (ast.FunctionDef, ast.ClassDef)):
                self._read_definition(statement, scope)
            else:
                self._read_python(statement, scope)

    def read_import(self, statement: Statement, scope: Scope) -> None:
        self._imports.read(statement, scope)

    def _read_python(self, statement: Statement, scope: Scope) -> None:
        """Interpret a statement for the constants that it gives.

        A fault here matters only if a script uses one of the names that the statement sets.
        """
        node, source, _ = statement
        changed, reason = changed_names(node, scope), None
        is_wanted = isinstance(node, _INTERPRETED) or (isinstance(node, ast.Expr) and changed)
        if is_wanted and not holds_script(node):
            try:
                with self._meter.apart():
                    Interpreter(Evaluator(self.session, source), self).run([node], scope)
                return
            except Exception as error:
                reason = self._reason(self.session.explain(error, span_of(node, source)))
        # The statement may change these names, so their earlier values do not hold.
        is_assignment = isinstance(node, (ast.Assign, ast.AnnAssign))
        for name in (*bound_names(node), *changed, *aliases(changed, scope)):
            if is_assignment or name not in self._given.names:
                scope.names[name] = reason or not_run(name, "this Python code", statement)
        self._imports.note_skipped(statement)

    def _reason(self, error: Exception) -> Unusable:
        """Make the placeholder for a statement's names, after interpreting it raised `error`."""
        if not isinstance(error, DiagnosticError):
            return FAILED
        is_unknown = isinstance(error, (NeedsPython, LimitExceeded))
        return Unusable(error.diagnostics[0], is_unknown)

    def _read_definition(self, statement: Statement, scope: Scope) -> None:
        node, source, _ = statement
        try:
            definition = self._decorated(statement, scope)
        except Exception as error:
            if isinstance(error, LimitExceeded) or is_script(node):
                self.session.report(error, heading_of(node, source))
                scope.names[node.name] = FAILED
                return
            definition = None
        if definition is None:
            self._define_python(statement, scope)
            return
        self._own_dialect = definition.decorator.dialect
        value, is_complete = read_top_level(self.session, definition, self._memo)
        scope.names[node.name] = value if is_complete else FAILED
        if isinstance(value, (IRModule, BaseFunc)):
            span = span_of(node, source)._replace(line=first_line(node))
            self.definitions.append(Definition(definition.name, value, span, is_complete))

    def _decorated(self, statement: Statement, scope: Scope) -> Decorated | None:
        node, source, members = statement
        found = read_definition(node, scope, Evaluator(self.session, source))
        if found is not None and not self._check:
            found = found._replace(decorator=found.decorator._replace(check_well_formed=False))
        return found._replace(members=members) if found and members else found

    def _define_python(self, statement: Statement, scope: Scope) -> None:
        """Bind the name of a function or a class that is no script."""
        node, source, _ = statement
        if isinstance(node, ast.ClassDef) or node.decorator_list:
            scope.names[node.name] = not_run(node.name, "this Python code", statement)
            self._imports.note_skipped(statement)
            return
        try:
            with self._meter.apart():
                scope.names[node.name] = Helper(node, source, scope, self.session, self)
        except Exception as error:
            scope.names[node.name] = self._reason(error)

    def define_inside_helper(self, statement: Statement, scope: Scope) -> None:
        """Read a `def` or a `class` that a helper reaches, as one that makes a kernel does."""
        definition = self._decorated(statement, scope)
        if definition is None:
            self._define_python(statement, scope)
            return
        with self.session.apart(IRBuilder(definition.decorator.dialect or self._part_dialect)):
            value = read_top_level(self.session, definition, self._memo).value
        scope.names[statement.node.name] = value


def read_size(text: str, names: Mapping[str, Any]) -> Any:
    """The value of a size that is written as a string, such as "n * 2"."""
    try:
        tree = python_tree(text.strip(), "eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise ParseError(f"the size {text[:80]!r} is not an expression") from None
    meter = WorkMeter(len(text))
    sizes = {node.id: symbolic_size(node.id) for node in size_names(tree)}
    evaluator = Evaluator(Session(IRBuilder(), meter), Source("<size>", text.strip()))
    try:
        return evaluator.evaluate(
            tree, Scope(Scope(Scope(None, text_builtins(meter)), names), sizes)
        )
    except DiagnosticError as error:
        raise ParseError(f"in the size {text[:80]!r}: {error.diagnostics[0].message}") from None


def size_names(tree: ast.AST) -> list[ast.Name]:
    """The names in a size's string that are symbolic sizes, and not functions or namespaces."""
    callees = {id(node.func) for node in ast.walk(tree) if isinstance(node, ast.Call)}
    owners = {id(node.value) for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
    names = (node for node in ast.walk(tree) if isinstance(node, ast.Name))
    return [node for node in names if id(node) not in callees and id(node) not in owners]
