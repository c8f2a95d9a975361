"""The base class that reads a function body of either level, and recovers after errors."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import Any, ClassVar

from ..builder.frames import Frame, IRBuilder
from ..builder.frames.core import UNNAMED
from ..builder.frames.function import FunctionFrame, with_own_symbols
from ..ir import DiagnosticError, IRError, Source, Span, tir
from ..ir.node import set_field
from .ast_queries import bound_names, heading_of, size_of, span_of
from .decorator import Decorated, read_definition
from .error_hints import signature_fault
from .evaluator import Evaluator, UndefinedName
from .macro import Macro
from .scope import FAILED, Scope
from .session import AlreadyReported, ParseError, Session, fault

_REFUSED = {
    ast.Import: "`import`",
    ast.ImportFrom: "`import`",
    ast.AsyncFunctionDef: "`async`",
    ast.AsyncFor: "`async`",
    ast.AsyncWith: "`async`",
    ast.ClassDef: "`class`",
    ast.Delete: "`del`",
}
_DECLARERS = ("int", "uint", "float", "bfloat", "bool", "handle", "var")
"""The prefixes of the names that declare a scalar variable, as in `T.int64()`."""


class MetaValue:
    """What `meta_var` gives: assigning it names `value`, and emits nothing."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __iter__(self) -> Any:
        return map(MetaValue, self.value)


def is_unnamed(value: Any) -> bool:
    """Whether `value` is a variable or a buffer that is being declared."""
    return isinstance(value, (tir.Var, tir.Buffer)) and value.name == UNNAMED


def named(name: str, value: Any) -> Any:
    """What `name = value` binds outside any function. A new variable takes the name."""
    value = value.value if isinstance(value, MetaValue) else value
    return (
        IRBuilder.name(name, value) if isinstance(value, tir.Var) and is_unnamed(value) else value
    )


class BodyReader:
    """Reads the statements of one function or macro. `read_X` handles the AST class `X`."""

    decorator: ClassVar[str]
    """How the decorator of this level's functions is spelled."""
    macro_kind: ClassVar[str]
    """The kind of decorator that the macros of this level have."""

    def __init__(self, session: Session, source: Source, *, is_macro: bool = False) -> None:
        self.session = session
        self.builder = session.builder
        self.source = source
        self.evaluator = Evaluator(session, source)
        self.evaluate = self.evaluator.evaluate
        self.is_macro = is_macro
        self.outside: Scope | None = None
        """The scope around the function or macro."""
        self.macro_result: Any = None
        self.has_returned = False

    def read_body(self, body: Sequence[ast.stmt], scope: Scope) -> None:
        """Read statements. One that fails is reported, and what it binds becomes unusable."""
        builder = self.builder
        for statement in body:
            if self.has_returned:
                break
            if hasattr(statement, "body"):
                span = builder.span = heading_of(statement, self.source)
            else:
                span = builder.span = span_of(statement, self.source)
            try:
                getattr(self, "read_" + type(statement).__name__, self._refuse)(statement, scope)
            except Exception as error:
                self.session.report(self.evaluator.explain(error, statement, scope), span)
                scope.names.update(dict.fromkeys(bound_names(statement), FAILED))

    def read_in(self, frame: Frame, body: Sequence[ast.stmt], scope: Scope) -> None:
        """Read the body of a frame that is open already, and close the frame."""
        frames = self.builder.frames
        depth = len(frames) - (bool(frames) and frames[-1] is frame)
        failures = self.session.failures
        try:
            self.read_body(body, scope)
            self.close_frames(depth, self.session.failures == failures)
        finally:
            self.close_frames(depth, is_sound=False)

    def close_frames(self, depth: int, is_sound: bool) -> None:
        """Close the frames above `depth`: a body's own, and those opened without `with`."""
        frames = self.builder.frames
        while len(frames) > depth:
            frames[-1].__exit__(None if is_sound else AlreadyReported)

    def _refuse(self, node: ast.stmt, scope: Scope) -> None:
        what = _REFUSED.get(type(node), f"`{type(node).__name__.lower()}`")
        raise IRError(f"this kind of function cannot hold {what}")

    def span(self, node: Any) -> Span:
        return span_of(node, self.source)

    def define(self, target: ast.Name | ast.arg, value: Any, scope: Scope) -> Any:
        """Let the name that `target` spells stand for `value`, and return that."""
        scope.names[target.id if isinstance(target, ast.Name) else target.arg] = value
        if self.session.index is not None:
            self.record(target, value)
        return value

    def record(self, target: ast.AST, value: Any) -> None:
        """Add the value that is assigned to a name to the index."""
        self.session.record(target, self.source, value)

    def read_Pass(self, node: ast.Pass, scope: Scope) -> None:
        pass

    def read_FunctionDef(self, node: ast.FunctionDef, scope: Scope) -> None:
        definition = read_definition(node, scope, self.evaluator)
        if definition is not None and definition.decorator.kind == self.macro_kind:
            scope.names[node.name] = Macro(definition, self.session, type(self))
        else:
            self.read_local_function(node, definition, scope)

    def read_local_function(self, node: ast.FunctionDef, found: Any, scope: Scope) -> None:
        raise IRError("a function inside a prim_func must be a @T.macro or a @T.inline")

    def unroll(self, node: ast.For, items: Any, scope: Scope) -> None:
        """Repeat a loop's body for each of some Python values."""
        if not hasattr(items, "__iter__"):
            raise fault(f"cannot loop over a {type(items).__name__}", node.iter, self.source)
        steps, failures = size_of(node), self.session.failures
        for item in items:
            if self.session.meter is not None:
                self.session.meter.spend(steps)
            for target, value in self.evaluator.unpack(node.target, item):
                self.define(self.as_name(target), value, scope)
            self.read_body(node.body, scope)
            if self.session.failures > failures:
                break

    def as_name(self, target: ast.expr) -> ast.Name:
        if not isinstance(target, ast.Name):
            raise fault("only a name can be assigned to here", target, self.source)
        return target

    def declare_sizes_early(
        self, body: Sequence[ast.stmt], frame: FunctionFrame, scope: Scope
    ) -> None:
        """Declare the sizes at the top of a body first, since they decide what "n" means above."""
        for statement in body:
            match statement:
                case ast.Assign([ast.Name(name)], ast.Call(ast.Attribute(attr=maker), args)) if (
                    maker.startswith(_DECLARERS) and (not args or maker == "var")
                ):
                    try:
                        var = self.evaluate(statement.value, scope)
                    except (DiagnosticError, AlreadyReported):
                        continue  # Reading the body reports it.
                    if is_unnamed(var) and name not in frame.symbols:
                        set_field(var, "span", self.span(statement.targets[0]))
                        frame.symbols[name] = IRBuilder.name(name, var)
                case ast.Assign(value=ast.Name()) | ast.Expr():
                    continue
                case _:
                    return

    def parameters(self, node: ast.FunctionDef) -> list[ast.arg]:
        """A function's parameters, which are all positional. As in TVM, defaults are ignored."""
        self.evaluator.function, arguments = node, node.args
        for extra in (arguments.vararg, *arguments.kwonlyargs, arguments.kwarg):
            if extra is not None:
                raise fault("a function's parameters are plain names", extra, self.source)
        listed = [*arguments.posonlyargs, *arguments.args]
        seen = set()
        for each in listed:
            if each.arg in seen:
                raise fault(f"two parameters are called `{each.arg}`", each, self.source)
            seen.add(each.arg)
        return listed

    def report_parameter(self, error: Exception, node: ast.FunctionDef, parameter: ast.arg) -> None:
        """Report the error of one parameter, or of the whole signature if that is its cause."""
        better = signature_fault(node, parameter, self.decorator, self.source)
        self.session.report(error if better is None else ParseError(better), self.span(parameter))

    def annotation(self, node: Any, scope: Scope, evaluated: Any = None) -> Any:
        """The value of an annotation. `evaluated` is Python's own, for names that are gone."""
        try:
            value = self.evaluate(node, scope)
        except UndefinedName:
            if evaluated is None or isinstance(evaluated, str):
                raise
            value = evaluated
        return with_own_symbols(value)

    def signature_annotation(
        self, definition: Decorated, name: str, node: Any, scope: Scope
    ) -> Any:
        return self.annotation(node, scope, (definition.annotations or {}).get(name))
