"""Evaluate a script's expressions by walking their AST. Nothing is compiled or `eval`ed."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from types import ModuleType
from typing import Any, ClassVar, TypeVar

from ..builder.frames.buffer_views import MutableLocal
from ..builder.frames.function import FunctionFrame, ModuleFrame, symbolic_size
from ..builder.frames.graph import call_with_keywords
from ..builder.frames.kernel import PrimFuncFrame
from ..ir import Diagnostic, DiagnosticError, IRError, Node, Note, Source, children, relax, tir
from ..ir.node import set_field
from ..ops import operator_function
from ..ops.deduction import eager_deduction
from . import operators
from .ast_queries import heading_of, size_of, span_of
from .callables import Expandable, Lambda, is_helper
from .error_hints import ErrorSite, library_call, undefined_name_help, with_hint, wrong_arguments
from .limits import LimitExceeded
from .members import lane, script_member
from .operators import as_expressions, connect, holds_scalar, is_symbolic
from .sandbox import Namespace, read_attribute
from .scope import MISSING, Scope, Unusable
from .session import AlreadyReported, NeedsPython, ParseError, Session, fault, needs_python
from .tensor_members import axis_field, dtype_field

_SELF_CONTAINED = frozenset({ModuleType, tir.Var, relax.Var, relax.DataflowVar, int, float, bool})
"""A name whose value has one of these types needs no further processing."""
_FRESH_RESULTS = (tir.PrimExpr, relax.Expr, relax.StructInfo, tir.Buffer, tir.BufferRegion)
_NESTING = (relax.Call, relax.Tuple, relax.TupleGetItem)
_DESCRIPTIONS = {
    ast.NamedExpr: "`:=`",
    ast.Await: "`await`",
    ast.Yield: "`yield`",
    ast.YieldFrom: "`yield`",
    ast.Starred: "`*` here",
}


class Evaluator:
    """Evaluates the expressions of one source."""

    handlers: ClassVar[dict[type, Callable[[Any, Any, Scope], Any]]]
    """The method for each class of expression."""

    def __init_subclass__(cls) -> None:
        cls.handlers = {kind: getattr(cls, each.__name__) for kind, each in cls.handlers.items()}

    def __init__(self, session: Session, source: Source) -> None:
        self.session = session
        self.source = source
        self.meter = session.meter
        self.function: ast.FunctionDef | None = None
        self._gave_none: dict[ast.AST, str] = {}

    def evaluate(self, node: Any, scope: Scope) -> Any:
        """Evaluate `node`. Any failure is raised as an error that points at it."""
        kind = type(node)
        if kind is ast.Constant and type(node.value) is not bytes:
            return node.value
        try:
            value = self.handlers.get(kind, Evaluator._refuse)(self, node, scope)
        except Exception as error:
            raise self.explain(error, node, scope) from None
        if self.session.index is not None:
            self.session.record(node, self.source, value)
        return value

    def explain(self, error: Exception, node: Any, scope: Scope) -> Exception:
        """Wrap `error`, which `node` raised, to point at `node` and name the real cause."""
        is_new = not getattr(error, "is_clarified", False)
        has_body = isinstance(node, ast.stmt) and hasattr(node, "body")
        explained = self.session.explain(
            error, (heading_of if has_body else span_of)(node, self.source)
        )
        is_fault = not isinstance(explained, (NeedsPython, LimitExceeded))
        if is_new and is_fault and isinstance(explained, DiagnosticError):
            where = self._situation(node, scope)
            explained.diagnostics = tuple(with_hint(error, d, where) for d in explained.diagnostics)
            vars(explained)["is_clarified"] = True
        return explained

    def _situation(self, node: ast.AST, scope: Scope) -> ErrorSite:
        module, peek = self.session.builder.find(ModuleFrame), partial(self._peek, scope=scope)
        is_kernel = self._is_in_kernel()
        return ErrorSite(node, self.source, is_kernel, module, peek, self._gave_none, self.function)

    def _peek(self, node: ast.AST, scope: Scope) -> Any:
        """The value of `node` if finding it has no effects, and otherwise `MISSING`."""
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return scope.lookup(name)
            case ast.List(items) | ast.Tuple(items):
                return [self._peek(each, scope) for each in items]
            case ast.Attribute(owner):
                with suppress(Exception):
                    return self._member(self._peek(owner, scope), node)
        return MISSING

    def _refuse(self, node: ast.expr, scope: Scope) -> Any:
        what = _DESCRIPTIONS.get(type(node), f"this kind of expression ({type(node).__name__})")
        if self.function is None and self.meter is not None:
            raise needs_python(f"a text cannot use {what}")
        raise IRError(f"a script cannot use {what}")

    def _placed(self, value: Any, node: ast.AST) -> Any:
        if isinstance(value, _FRESH_RESULTS) and value.span is None:
            set_field(value, "span", span_of(node, self.source))
        return value

    # Names and members

    def _name(self, node: ast.Name, scope: Scope) -> Any:
        value = scope.lookup(node.id)
        if type(value) in _SELF_CONTAINED:
            return value
        if type(value) is tir.Buffer:
            return self._placed(value[0], node) if self.is_scalar_buffer(value) else value
        if value is MISSING:
            if self.session.may_be_defined(node.id):
                raise needs_python(f"`{node.id}` is not available in a text, which is never run")
            raise UndefinedName(self._undefined(node, scope))
        if type(value) is Unusable:
            if value.reason is None:
                raise AlreadyReported
            raise (NeedsPython if value.needs_python else ParseError)(value.reason)
        if type(value) is MutableLocal:
            return self._placed(value.as_prim_expr(), node)
        if type(value) is TypeVar:
            return symbolic_size(value.__name__, "int64")
        if type(value) is FunctionName:
            return value.module.member(node.id)
        if self.meter is not None:
            self.meter.charge_for(value)
        return value

    def reference(self, node: Any, scope: Scope) -> Any:
        """Like `evaluate`, where the name of a buffer always stands for the buffer."""
        if type(node) is ast.Name:
            value = scope.lookup(node.id)
            if type(value) is tir.Buffer or type(value) in _SELF_CONTAINED:
                if self.session.index is not None:
                    self.session.record(node, self.source, value)
                return value
        return self.evaluate(node, scope)

    def is_scalar_buffer(self, value: Any) -> bool:
        """Whether `value` is a one-element buffer, which the current dialect uses as a scalar."""
        is_single = type(value) is tir.Buffer and len(value.shape) == 1
        return (
            is_single
            and tir.is_const(value.shape[0], 1)
            and self.session.builder.dialect == "current"
        )

    def _undefined(self, node: ast.Name, scope: Scope) -> Diagnostic:
        message = f"`{node.id}` is not defined"
        earlier = self._assignments.get(node.id)
        if earlier is None or earlier.lineno >= node.lineno:
            help = undefined_name_help(self._situation(node, scope), scope.visible_names())
            return Diagnostic(message, help=help)
        note = f"`{node.id}` is assigned here, and lasts only inside that body"
        return Diagnostic(message, notes=(Note(note, span_of(earlier, self.source)),))

    @cached_property
    def _assignments(self) -> dict[str, ast.Name]:
        """The first assignment of each name in the function being read."""
        names = (
            [n for n in ast.walk(self.function) if isinstance(n, ast.Name)] if self.function else []
        )
        stored = [each for each in names if isinstance(each.ctx, ast.Store)]
        return {each.id: each for each in sorted(stored, key=lambda each: -each.lineno)}

    def _attribute(self, node: ast.Attribute, scope: Scope) -> Any:
        if isinstance(node.value, ast.Attribute) and node.value.attr == "dtype":
            holder = self.reference(node.value.value, scope)
            if (found := dtype_field(holder, node.attr)) is not MISSING:
                return self._placed(found, node)
            owner = self._member(holder, node.value)
        else:
            owner = self.reference(node.value, scope)
        try:
            return self._member(owner, node)
        except MissingOperator as error:
            if not self.session.may_be_defined(f"R.{error.operator}"):
                raise
            raise needs_python(
                f"`R.{error.operator}` is registered by code that is not run"
            ) from None

    def _member(self, owner: Any, node: ast.Attribute) -> Any:
        name = node.attr
        if type(owner) is not ModuleType:
            if isinstance(owner, Namespace):
                return self._placed(owner.member(name), node)
            if isinstance(owner, Node) and (member := script_member(owner, name)) is not MISSING:
                return member
        if self.meter is None:
            return getattr(owner, name)
        return read_attribute(owner, name, self.meter)

    def _subscript(self, node: ast.Subscript, scope: Scope) -> Any:
        match node:
            case ast.Subscript(
                value=ast.Subscript(value=ast.Name(id="metadata" | "meta" as table)),
                slice=ast.Constant(value=int(index)),
            ) if scope.lookup(table) is MISSING:
                return self._placed(operator_function("omitted_constant")(index), node)
        if isinstance(node.value, ast.Attribute) and node.value.attr in ("shape", "strides"):
            holder, key = self.reference(node.value.value, scope), self.evaluate(node.slice, scope)
            if (found := axis_field(holder, node.value.attr, key)) is not MISSING:
                return self._placed(found, node)
            owner = self._member(holder, node.value)
        else:
            owner, key = self.reference(node.value, scope), self.evaluate(node.slice, scope)
        if isinstance(owner, (tir.PrimExpr, tir.BufferRegion)):
            owner = self.as_buffer(owner)
            if not isinstance(owner, tir.Buffer):
                return self._placed(lane(tir.convert(owner), key), node)
        return self._placed(owner[key], node)

    def as_buffer(self, value: Any) -> Any:
        """The buffer that an allocation's pointer stands for; any other value as it is."""
        function = self.session.builder.find(PrimFuncFrame)
        if function is not None and isinstance(value, tir.Var) and value.dtype == "handle":
            return function.view_of(value) or value
        return value

    def _slice(self, node: ast.Slice, scope: Scope) -> slice:
        parts = node.lower, node.upper, node.step
        return slice(*[None if part is None else self.evaluate(part, scope) for part in parts])

    # Calls

    def _call(self, node: ast.Call, scope: Scope) -> Any:
        try:
            callee = self.evaluate(node.func, scope)
        except NeedsPython:
            with suppress(NeedsPython, AlreadyReported):
                self._refuse_library_call(node, self.arguments(node, scope)[0])
            raise
        args, keywords = self.arguments(node, scope)
        if isinstance(callee, Expandable):
            return callee.expand(self.session, scope, args, keywords)
        if isinstance(callee, relax.GlobalVar) and self._is_in_kernel():
            return self._placed(self._call_kernel(callee, args, keywords), node)
        if keywords and isinstance(callee, relax.Expr):
            return self._placed(call_with_keywords(callee, args, keywords), node)
        if not callable(callee):
            raise fault(f"a {type(callee).__name__} cannot be called", node.func, self.source)
        try:
            if not is_helper(callee):
                return self._placed(callee(*args, **keywords), node)
            return self._placed(self._call_helper(node, callee, args, keywords), node)
        except TypeError as error:
            mismatch = wrong_arguments(callee, ast.unparse(node.func), args, keywords)
            raise error if mismatch is None else ParseError(mismatch) from None
        except IRError:
            # The current dialect has two more ways to write an expression.
            if any(map(self.is_scalar_buffer, args)):
                args = [each[0] if self.is_scalar_buffer(each) else each for each in args]
            elif not holds_scalar([*args, *keywords.values()]):
                raise
            named = {key: as_expressions(value) for key, value in keywords.items()}
            return self._placed(callee(*as_expressions(args), **named), node)

    def _call_helper(self, node: ast.Call, callee: Any, args: list[Any], keywords: Any) -> Any:
        try:
            with eager_deduction():
                value = callee(*args, **keywords)
        except (TypeError, ValueError):
            self._refuse_library_call(node, args)
            raise
        if value is None:
            self._gave_none[node] = ast.unparse(node.func)
        self._place_inner_calls(value, node)
        return value

    def _place_inner_calls(self, value: Any, node: ast.Call) -> None:
        """Give the calls that a helper built the span of the script's call of the helper."""
        pending = list(value) if type(value) in (list, tuple) else [value]
        while pending and self.function is not None:
            current = pending.pop()
            if isinstance(current, _NESTING) and current.span is None:
                pending += children(self._placed(current, node))

    def _refuse_library_call(self, node: ast.Call, args: list[Any]) -> None:
        """Raise if a function like `np.exp` is given a value that is known only at run time."""
        values = [each for arg in args for each in (arg if type(arg) in (list, tuple) else [arg])]
        constants = (tir.IntImm, tir.FloatImm, relax.ShapeExpr)
        if any(is_symbolic(each) and not isinstance(each, constants) for each in values) and (
            diagnostic := library_call(ast.unparse(node.func), self._is_in_kernel())
        ):
            raise ParseError(diagnostic) from None

    def arguments(self, node: ast.Call, scope: Scope) -> tuple[list[Any], dict[str, Any]]:
        args, keywords = self._items(node.args, scope, self.reference), {}
        for keyword in node.keywords:
            value = self.reference(keyword.value, scope)
            if keyword.arg is None:
                keywords.update(value)
            elif keyword.arg in keywords:
                raise fault(f"`{keyword.arg}` is given twice", keyword, self.source)
            else:
                keywords[keyword.arg] = value
        return args, keywords

    def _is_in_kernel(self) -> bool:
        return isinstance(self.session.builder.find(FunctionFrame), PrimFuncFrame)

    def _call_kernel(self, callee: relax.GlobalVar, args: list[Any], keywords: Any) -> tir.Call:
        if keywords:
            raise IRError("a prim_func takes its arguments by position")
        module = self.session.builder.find(ModuleFrame)
        dtype = module.result_dtypes.get(callee.name_hint, "void") if module else "void"
        values = [each.data if isinstance(each, tir.Buffer) else each for each in args]
        return tir.Call(dtype, relax.GlobalVar(callee.name_hint, span=callee.span), values)

    def _lambda(self, node: ast.Lambda, scope: Scope) -> Lambda:
        return Lambda(node, scope, self.evaluate, self.session)

    # Operators

    def _binary(self, node: Any, scope: Scope) -> Any:
        # A long sum is a deep tree, so follow its left side in a loop.
        chain = []
        while type(node) is ast.BinOp:
            chain.append(node)
            node = node.left
        value = self.evaluate(node, scope)
        for link in reversed(chain):
            value = self.apply(link, value, self.evaluate(link.right, scope), scope)
        return value

    def apply(self, node: ast.BinOp | ast.AugAssign, left: Any, right: Any, scope: Scope) -> Any:
        """The result of `node`'s operator on two values."""
        try:
            return self._placed(operators.binary(type(node.op), left, right, self.meter), node)
        except Exception as error:
            raise self.explain(error, node, scope) from None

    def _unary(self, node: ast.UnaryOp, scope: Scope) -> Any:
        value = self.evaluate(node.operand, scope)
        return self._placed(operators.unary(type(node.op), value), node)

    def _compare(self, node: ast.Compare, scope: Scope) -> Any:
        left, outcome = self.evaluate(node.left, scope), True
        for comparison, operand in zip(node.ops, node.comparators, strict=True):
            right = self.evaluate(operand, scope)
            outcome = connect(ast.And, outcome, operators.compare(type(comparison), left, right))
            left = right
        return self._placed(outcome, node)

    def _boolean(self, node: ast.BoolOp, scope: Scope) -> Any:
        kind = type(node.op)
        outcome = self.evaluate(node.values[0], scope)
        for operand in node.values[1:]:
            if not is_symbolic(outcome) and bool(outcome) is (kind is ast.Or):
                break
            outcome = connect(kind, outcome, self.evaluate(operand, scope))
        return self._placed(outcome, node)

    def _conditional(self, node: ast.IfExp, scope: Scope) -> Any:
        condition = self.evaluate(node.test, scope)
        if not is_symbolic(condition):
            return self.evaluate(node.body if condition else node.orelse, scope)
        values = self.evaluate(node.body, scope), self.evaluate(node.orelse, scope)
        if isinstance(condition, relax.Expr):
            return self._placed(relax.If(condition, *values), node)
        return self._placed(tir.if_then_else(condition, *values), node)

    # Containers

    def _items(self, nodes: list[ast.expr], scope: Scope, evaluate: Any = None) -> list[Any]:
        items, evaluate = [], evaluate or self.evaluate
        for node in nodes:
            if type(node) is ast.Starred:
                items += self.evaluate(node.value, scope)
            else:
                items.append(evaluate(node, scope))
        return items

    def _tuple(self, node: ast.Tuple, scope: Scope) -> tuple[Any, ...]:
        return tuple(self._items(node.elts, scope))

    def _list(self, node: ast.List | ast.Set, scope: Scope) -> list[Any]:
        return self._items(node.elts, scope)

    def _dict(self, node: ast.Dict, scope: Scope) -> dict[Any, Any]:
        entries = {}
        for key, value in zip(node.keys, node.values, strict=True):
            if key is None:
                entries.update(self.evaluate(value, scope))
            else:
                entries[self.evaluate(key, scope)] = self.evaluate(value, scope)
        return entries

    def _list_comprehension(self, node: ast.ListComp, scope: Scope) -> list[Any]:
        rounds = self._rounds(node.generators, scope, size_of(node))
        return [self.evaluate(node.elt, each) for each in rounds]

    def _dict_comprehension(self, node: ast.DictComp, scope: Scope) -> dict[Any, Any]:
        rounds = self._rounds(node.generators, scope, size_of(node))
        return {self.evaluate(node.key, each): self.evaluate(node.value, each) for each in rounds}

    def _rounds(self, loops: list[ast.comprehension], scope: Scope, steps: int) -> Iterator[Scope]:
        if not loops:
            yield scope
            return
        for item in self.evaluate(loops[0].iter, scope):
            if self.meter is not None:
                self.meter.spend(steps)
            inner = Scope(scope)
            for target, value in self.unpack(loops[0].target, item):
                if not isinstance(target, ast.Name):
                    raise fault("expected a name", target, self.source)
                inner.names[target.id] = value
            if all(self.evaluate(condition, inner) for condition in loops[0].ifs):
                yield from self._rounds(loops[1:], inner, steps)

    def unpack(self, target: ast.expr, value: Any) -> Iterator[tuple[ast.expr, Any]]:
        """Pair each simple part of an assignment's target with its share of `value`."""
        if not isinstance(target, (ast.Tuple, ast.List)):
            yield target, value
            return
        if not hasattr(value, "__iter__") or isinstance(value, (tir.Buffer, str)):
            values: list[Any] = [value]
        else:
            values = list(value)
        parts = list(target.elts)
        for index, part in enumerate(parts):
            if isinstance(part, ast.Starred) and len(values) >= len(parts) - 1:
                stop = len(values) - (len(parts) - 1 - index)
                values[index:stop], parts[index] = [values[index:stop]], part.value
                break
        if len(parts) != len(values):
            message = f"{len(parts)} name(s) are given {len(values)} value(s)"
            raise fault(message, target, self.source)
        for part, share in zip(parts, values, strict=True):
            yield from self.unpack(part, share)

    def _string(self, node: ast.JoinedStr, scope: Scope) -> str:
        return "".join(self._items(node.values, scope))

    def _field(self, node: ast.FormattedValue, scope: Scope) -> str:
        value = self.evaluate(node.value, scope)
        if self.meter is not None and (node.format_spec or not isinstance(value, (int, str))):
            raise needs_python(
                "in a text, an f-string takes only integers and strings, with no format"
            )
        convert = {ord("r"): repr, ord("s"): str, ord("a"): ascii}.get(node.conversion)
        layout = self.evaluate(node.format_spec, scope) if node.format_spec else ""
        return format(convert(value) if convert else value, layout)


class UndefinedName(ParseError):
    """A script uses a name that nothing binds."""


class MissingOperator(IRError, AttributeError):
    """`R` has no member of some name, which code that was not run might have registered."""

    def __init__(self, diagnostic: Diagnostic, operator: str = "") -> None:
        super().__init__(diagnostic)
        self.operator = operator


class FunctionName:
    """Binds the bare name of a module's function, as the early dialect refers to it."""

    def __init__(self, module: Namespace) -> None:
        self.module = module


Evaluator.handlers = {
    ast.Name: Evaluator._name,
    ast.Attribute: Evaluator._attribute,
    ast.Subscript: Evaluator._subscript,
    ast.Slice: Evaluator._slice,
    ast.Call: Evaluator._call,
    ast.Lambda: Evaluator._lambda,
    ast.BinOp: Evaluator._binary,
    ast.UnaryOp: Evaluator._unary,
    ast.Compare: Evaluator._compare,
    ast.BoolOp: Evaluator._boolean,
    ast.IfExp: Evaluator._conditional,
    ast.Tuple: Evaluator._tuple,
    ast.List: Evaluator._list,
    ast.Set: Evaluator._list,
    ast.Dict: Evaluator._dict,
    ast.ListComp: Evaluator._list_comprehension,
    ast.GeneratorExp: Evaluator._list_comprehension,
    ast.DictComp: Evaluator._dict_comprehension,
    ast.JoinedStr: Evaluator._string,
    ast.FormattedValue: Evaluator._field,
}
