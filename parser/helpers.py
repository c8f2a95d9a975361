"""Interpret the plain Python of a text: its constants, and the functions that scripts call.

A helper means what it would mean if Python ran it. Its assignments emit no bindings, and `==`,
`and` and `if` are Python's own. What this cannot interpret raises `NeedsPython`.
"""

from __future__ import annotations

import ast
import enum
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple, Protocol

from ..builder.frames import Frame
from ..ir import DiagnosticError, IRError, Source, Span
from . import operators
from .ast_queries import Statement, cached_on_node, mentioned_names, size_of
from .callables import Closure
from .evaluator import Evaluator
from .limits import WorkMeter
from .sandbox import read_attribute
from .scope import MISSING, Scope, Unusable
from .session import Session, fault, needs_python
from .statements import named
from .tracebacks import helper_note

_MUTATING_METHODS = frozenset(
    {"append", "clear", "extend", "insert", "pop", "popitem", "remove", "reverse", "setdefault"}
    | {"sort", "update"}
)
_ARRAY_LIBRARIES = ("np", "numpy", "torch")
"""Their functions that return a value, such as `np.zeros(shape)`, leave lists as they are."""


class Host(Protocol):
    """The interface of the reader of the whole text, which resolves imports and decorators."""

    def read_import(self, statement: Statement, scope: Scope) -> None: ...

    def define_inside_helper(self, statement: Statement, scope: Scope) -> None: ...


class _Jump(enum.Enum):
    BREAK = enum.auto()
    CONTINUE = enum.auto()


class _Return(NamedTuple):
    value: Any


class PythonEvaluator(Evaluator):
    """Evaluates as Python would, without the meanings that scripts add to its operators."""

    meter: WorkMeter

    def _placed(self, value: Any, node: ast.AST) -> Any:
        return value  # The script that called the helper gives the value its place.

    def _name(self, node: ast.Name, scope: Scope) -> Any:
        value = scope.lookup(node.id)
        if value is MISSING or type(value) is Unusable:
            return super()._name(node, scope)
        self.meter.charge_for(value, enters_calls=False)
        return value

    def _member(self, owner: Any, node: ast.Attribute) -> Any:
        return read_attribute(owner, node.attr, self.meter)

    def apply(self, node: ast.BinOp | ast.AugAssign, left: Any, right: Any, scope: Scope) -> Any:
        return operators.python_binary(type(node.op), left, right, self.meter)

    def _unary(self, node: ast.UnaryOp, scope: Scope) -> Any:
        return operators.python_unary(type(node.op), self.evaluate(node.operand, scope))

    def _compare(self, node: ast.Compare, scope: Scope) -> Any:
        left, outcome = self.evaluate(node.left, scope), True
        for comparison, operand in zip(node.ops, node.comparators, strict=True):
            if not outcome:
                break
            right = self.evaluate(operand, scope)
            outcome, left = operators.python_compare(type(comparison), left, right), right
        return outcome

    def _boolean(self, node: ast.BoolOp, scope: Scope) -> Any:
        outcome = self.evaluate(node.values[0], scope)
        for operand in node.values[1:]:
            if bool(outcome) is isinstance(node.op, ast.Or):
                break
            outcome = self.evaluate(operand, scope)
        return outcome

    def _conditional(self, node: ast.IfExp, scope: Scope) -> Any:
        return self.evaluate(node.body if self.evaluate(node.test, scope) else node.orelse, scope)


class Interpreter:
    """Runs plain Python statements. `run_X` handles the AST class `X`."""

    def __init__(self, evaluator: Evaluator, host: Host) -> None:
        self._evaluator = evaluator
        self._evaluate = evaluator.evaluate
        self._session = evaluator.session
        self._source = evaluator.source
        self._host = host

    def run(self, body: Sequence[ast.stmt], scope: Scope) -> _Jump | _Return | None:
        """Run statements until one jumps or returns, and return that jump."""
        for statement in body:
            handler = getattr(self, "run_" + type(statement).__name__, self._refuse)
            try:
                if (jump := handler(statement, scope)) is not None:
                    return jump
            except Exception as error:
                raise self._evaluator.explain(error, statement, scope) from None
        return None

    def _refuse(self, node: ast.stmt, scope: Scope) -> None:
        raise needs_python(f"`{type(node).__name__.lower()}` is only understood by running it")

    def run_Pass(self, node: ast.Pass, scope: Scope) -> None:
        pass

    def run_Expr(self, node: ast.Expr, scope: Scope) -> None:
        self._evaluate(node.value, scope)

    def run_Assign(self, node: ast.Assign, scope: Scope) -> None:
        value = self._evaluate(node.value, scope)
        for target in node.targets:
            self._assign(target, value, scope)

    def run_AnnAssign(self, node: ast.AnnAssign, scope: Scope) -> None:
        if node.value is not None:
            self._assign(node.target, self._evaluate(node.value, scope), scope)

    def run_AugAssign(self, node: ast.AugAssign, scope: Scope) -> None:
        old, operand = self._evaluate(node.target, scope), self._evaluate(node.value, scope)
        if type(old) is list and isinstance(node.op, (ast.Add, ast.Mult)):
            # A list changes in place, which its other names see.
            operand = list(operand) if isinstance(node.op, ast.Add) else operand
            old[:] = self._evaluator.apply(node, old, operand, scope)
        else:
            self._assign(node.target, self._evaluator.apply(node, old, operand, scope), scope)

    def _assign(self, whole: ast.expr, value: Any, scope: Scope) -> None:
        for target, share in self._evaluator.unpack(whole, value):
            if isinstance(target, ast.Name):
                is_local = isinstance(self._evaluator, PythonEvaluator)
                scope.names[target.id] = share = share if is_local else named(target.id, share)
                self._session.record(target, self._source, share)
            elif isinstance(target, ast.Subscript):
                owner = self._evaluate(target.value, scope)
                if type(owner) not in (list, dict):
                    raise TypeError(
                        f"'{type(owner).__name__}' object does not support item assignment"
                    )
                owner[self._evaluate(target.slice, scope)] = share
            else:
                raise needs_python("a text cannot assign to an attribute")

    def run_Return(self, node: ast.Return, scope: Scope) -> _Return:
        return _Return(node.value and self._evaluate(node.value, scope))

    def run_Break(self, node: ast.Break, scope: Scope) -> _Jump:
        return _Jump.BREAK

    def run_Continue(self, node: ast.Continue, scope: Scope) -> _Jump:
        return _Jump.CONTINUE

    def run_If(self, node: ast.If, scope: Scope) -> _Jump | _Return | None:
        return self.run(node.body if self._evaluate(node.test, scope) else node.orelse, scope)

    def run_For(self, node: ast.For, scope: Scope) -> _Jump | _Return | None:
        items = self._evaluate(node.iter, scope)
        turns = (self._assign(node.target, item, scope) for item in items)
        return self._repeat(node, turns, scope)

    def run_While(self, node: ast.While, scope: Scope) -> _Jump | _Return | None:
        return self._repeat(
            node, iter(lambda: bool(self._evaluate(node.test, scope)), False), scope
        )

    def _repeat(
        self, node: ast.For | ast.While, turns: Any, scope: Scope
    ) -> _Jump | _Return | None:
        assert self._session.meter is not None
        for _ in turns:
            self._session.meter.spend(size_of(node))
            jump = self.run(node.body, scope)
            if jump is _Jump.BREAK:
                return None
            if isinstance(jump, _Return):
                return jump
        return self.run(node.orelse, scope)

    def run_With(self, node: ast.With, scope: Scope) -> _Jump | _Return | None:
        with ExitStack() as frames:
            for item in node.items:
                frame = self._evaluate(item.context_expr, scope)
                if not isinstance(frame, Frame):
                    self._refuse(node, scope)
                value = frames.enter_context(frame)
                if item.optional_vars is not None:
                    self._assign(item.optional_vars, value, scope)
            return self.run(node.body, scope)

    def run_Assert(self, node: ast.Assert, scope: Scope) -> None:
        if not self._evaluate(node.test, scope):
            message = node.msg and self._evaluate(node.msg, scope)
            raise IRError(f"AssertionError: {message if isinstance(message, str) else ''}")

    def run_Raise(self, node: ast.Raise, scope: Scope) -> None:
        match node.exc:
            case ast.Call(ast.Name(kind), [argument]):
                message = self._evaluate(argument, scope)
                raise IRError(f"{kind}: {message if isinstance(message, str) else ''}")
            case _:
                raise fault("this raises an exception", node, self._source)

    def run_Import(self, node: ast.Import | ast.ImportFrom, scope: Scope) -> None:
        self._host.read_import(Statement(node, self._source), scope)

    run_ImportFrom = run_Import

    def run_FunctionDef(self, node: ast.FunctionDef | ast.ClassDef, scope: Scope) -> None:
        self._host.define_inside_helper(Statement(node, self._source), scope)

    run_ClassDef = run_FunctionDef


class Helper(Closure):
    """A plain Python function of a text. Calling it interprets its body."""

    def __init__(
        self, node: ast.FunctionDef, source: Source, scope: Scope, session: Session, host: Host
    ) -> None:
        super().__init__(node, scope, Evaluator(session, source).evaluate)
        self.__name__ = node.name
        self._source = source
        self._session = session
        self._host = host

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        names = self.bind(args, keywords)
        interpreter = Interpreter(PythonEvaluator(self._session, self._source), self._host)
        with self._session.expansion(size_of(self.node)):
            try:
                jump = interpreter.run(self.node.body, Scope(self.scope, names))
            except DiagnosticError as error:
                raise self._located_at_call(error) from None
        return jump.value if isinstance(jump, _Return) else None

    def _located_at_call(self, error: DiagnosticError) -> DiagnosticError:
        """Point an error at the call of this helper, and keep its inner location as a note."""
        error.diagnostics = tuple(
            each._replace(span=None, notes=self._notes(each.span, each.notes))
            if each.span is not None and each.span.source is self._source
            else each
            for each in error.diagnostics
        )
        return error

    def _notes(self, span: Span, inner: tuple[Any, ...]) -> tuple[Any, ...]:
        note = helper_note(self.__name__, span)
        return inner if note in inner else (note, *inner)


@cached_on_node
def _mutated_roots(tree: ast.AST) -> frozenset[str]:
    """The names whose values `tree` may change in place."""
    roots: set[str] = set()
    for node in ast.walk(tree):
        match node:
            case ast.Call(ast.Attribute(owner, method)) if method in _MUTATING_METHODS:
                pass
            case ast.Subscript(owner, ctx=ast.Store() | ast.Del()):
                pass
            case _:
                continue
        roots.add(_root_name(owner))
    return frozenset(roots)


def _root_name(node: ast.expr) -> str:
    """The name in an expression such as `name.field[0]`, or "" if it starts with none."""
    while isinstance(node, (ast.Subscript, ast.Attribute)):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""


@cached_on_node
def _calls_with_names(tree: ast.AST) -> list[tuple[str, bool, frozenset[str]]]:
    """For each call: its function's root, whether it is a statement, and the names passed whole."""
    nodes = list(ast.walk(tree))
    statements = {node.value for node in nodes if isinstance(node, ast.Expr)}
    calls = []
    for call in (node for node in nodes if isinstance(node, ast.Call)):
        arguments = *call.args, *(each.value for each in call.keywords if each.arg)
        if names := frozenset(each.id for each in arguments if isinstance(each, ast.Name)):
            calls.append((_root_name(call.func), call in statements, names))
    return calls


def _given_to_unknown_code(tree: ast.AST, scope: Scope) -> Iterator[str]:
    """The names that `tree` passes to a function that Weft cannot read, which may change them."""
    for root, is_statement, names in _calls_with_names(tree):
        if root in _ARRAY_LIBRARIES:
            may_change = is_statement  # A result that is dropped suggests a change in place.
        else:
            may_change = type(scope.lookup(root)) is Unusable
        if may_change:
            yield from names


def changed_names(statement: ast.stmt, scope: Scope) -> set[str]:
    """The names in `scope` that a statement may change without assigning them itself.

    It may do so through the helpers that it mentions, and those that they mention.
    """
    changed: set[str] = set()
    seen: set[ast.AST] = {statement}
    pending: list[ast.AST] = [statement]
    while pending:
        tree = pending.pop()
        roots = {*_mutated_roots(tree), *_given_to_unknown_code(tree, scope)}
        changed |= roots
        if isinstance(tree, ast.FunctionDef) and any(each.arg in roots for each in tree.args.args):
            changed |= {n for n in mentioned_names(statement) if _is_mutable(scope.lookup(n))}
        for value in map(scope.lookup, mentioned_names(tree)):
            if isinstance(value, Helper) and value.node not in seen:
                seen.add(value.node)
                pending.append(value.node)
    declared = {name for tree in seen for name in _declared_global(tree)}
    return declared | {name for name in changed if _is_mutable(scope.lookup(name))}


@cached_on_node
def _declared_global(tree: ast.AST) -> list[str]:
    return [name for node in ast.walk(tree) if isinstance(node, ast.Global) for name in node.names]


def aliases(names: Iterable[str], scope: Scope) -> list[str]:
    """The names in `scope` whose values share a list or a dictionary with those of `names`."""
    shared = {each for name in names for each in _containers(scope.lookup(name))}
    values = scope.names.items() if shared else ()
    return [name for name, value in values if not shared.isdisjoint(_containers(value))]


def _containers(value: Any) -> set[int]:
    """The identities of the lists and dictionaries in `value`."""
    seen, pending = {}, [value]
    while pending:
        current = pending.pop()
        if type(current) in (list, tuple, dict) and id(current) not in seen:
            seen[id(current)] = current
            pending += current.values() if type(current) is dict else current
    return {key for key, each in seen.items() if _is_mutable(each)}


def _is_mutable(value: Any) -> bool:
    return type(value) in (list, dict)
