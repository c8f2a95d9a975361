"""The semantics of Python's operators in a script, on plain values, expressions and tensors."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
from typing import Any

from ..builder.frames.graph import PendingCast, as_scalar, is_scalar
from ..ir import Diagnostic, IRError, lazy, relax, tir
from .limits import WorkMeter
from .sandbox import check_operation

_BINARY_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.MatMult: operator.matmul,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
}
_COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: lambda item, container: item in container,
    ast.NotIn: lambda item, container: item not in container,
}
_SCALAR_COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: tir.equal,
    ast.NotEq: tir.not_equal,
    ast.Lt: tir.less,
    ast.LtE: tir.less_equal,
    ast.Gt: tir.greater,
    ast.GtE: tir.greater_equal,
}
_UNARY_OPERATORS = {ast.USub: operator.neg, ast.UAdd: operator.pos, ast.Invert: operator.invert}
_GRAPH_OPERATORS: dict[type, str] = {
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
    ast.And: "logical_and",
    ast.Or: "logical_or",
    ast.BitAnd: "bitwise_and",
    ast.BitOr: "bitwise_or",
    ast.BitXor: "bitwise_xor",
    ast.LShift: "left_shift",
    ast.RShift: "right_shift",
}
"""The operators that scripts support on a `relax.Expr`, beyond those that it has in Python."""

_PYTHON_VALUES = (int, float, str, list, tuple)


def is_symbolic(value: Any) -> bool:
    """Whether `value` is known only when the program runs."""
    return isinstance(value, (tir.PrimExpr, tir.BufferRegion, tir.IterVar, relax.Expr))


def binary(kind: type[ast.operator], left: Any, right: Any, meter: WorkMeter | None) -> Any:
    if _either_is_graph(left, right):
        left, right = _as_operands(left, right)
        if kind in _GRAPH_OPERATORS and _either_is_graph(left, right):
            return lazy.call_operator(_GRAPH_OPERATORS[kind], left, right)
    if kind is ast.Pow and any(isinstance(each, tir.PrimExpr) for each in (left, right)):
        return tir.intrinsic("pow", left, right)
    if type(left) is tir.Buffer or type(right) is tir.Buffer:
        raise _needs_index(left, right)
    return python_binary(kind, left, right, meter)


def python_binary(kind: type[ast.operator], left: Any, right: Any, meter: WorkMeter | None) -> Any:
    """Apply Python's own operator, unless the result would be enormous."""
    is_plain = isinstance(left, _PYTHON_VALUES) or isinstance(right, (list, tuple, str))
    if is_plain and meter is not None:
        check_operation(kind, left, right, meter)
    return _BINARY_OPERATORS[kind](left, right)


def python_unary(kind: type[ast.unaryop], value: Any) -> Any:
    return not value if kind is ast.Not else _UNARY_OPERATORS[kind](value)


def python_compare(kind: type[ast.cmpop], left: Any, right: Any) -> Any:
    return _COMPARISONS[kind](left, right)


def unary(kind: type[ast.unaryop], value: Any) -> Any:
    value = as_expressions(value)
    if kind is not ast.Not:
        return _UNARY_OPERATORS[kind](value)
    if isinstance(value, relax.Expr):
        return lazy.call_operator("logical_not", value)
    return tir.logical_not(value) if is_symbolic(value) else not value


def compare(kind: type[ast.cmpop], left: Any, right: Any) -> Any:
    if kind not in _SCALAR_COMPARISONS:
        return _COMPARISONS[kind](left, right)
    left, right = _as_operands(left, right)
    if kind in _GRAPH_OPERATORS and _either_is_graph(left, right):
        return lazy.call_operator(_GRAPH_OPERATORS[kind], left, right)
    if (type(left) is tir.Buffer) != (type(right) is tir.Buffer):
        raise _needs_index(left, right)
    if isinstance(left, (int, float)) and isinstance(right, tir.PrimExpr):
        # Python would reflect `0 < x` into `x > 0`.
        return _SCALAR_COMPARISONS[kind](left, right)
    return _COMPARISONS[kind](left, right)


def connect(kind: type[ast.boolop], left: Any, right: Any) -> Any:
    """`and` or `or`."""
    left, right = _as_operands(left, right)
    if not is_symbolic(left):
        return left if bool(left) is (kind is ast.Or) else right
    if _either_is_graph(left, right):
        return lazy.call_operator(_GRAPH_OPERATORS[kind], left, right)
    return (tir.logical_and if kind is ast.And else tir.logical_or)(left, right)


def _needs_index(left: Any, right: Any) -> IRError:
    name = (left if type(left) is tir.Buffer else right).name
    return IRError(Diagnostic(f"`{name}` is a buffer, not a value", help=f"index it: {name}[...]"))


def _either_is_graph(left: Any, right: Any) -> bool:
    return isinstance(left, relax.Expr) or isinstance(right, relax.Expr)


# The current dialect uses a Relax scalar wherever an expression is wanted.


def holds_scalar(value: Any) -> bool:
    return any(map(holds_scalar, value)) if type(value) in (list, tuple) else is_scalar(value)


def as_expressions(value: Any) -> Any:
    """`value`, with the Relax scalars in it made expressions."""
    if type(value) in (list, tuple):
        return type(value)(map(as_expressions, value))
    return as_scalar(value) if is_scalar(value) else value


def _as_operands(left: Any, right: Any) -> tuple[Any, Any]:
    """Convert operands. Relax scalars alone give a PrimExpr, and with a tensor an operator call."""
    if any(isinstance(each, relax.Expr) and not is_scalar(each) for each in (left, right)):
        return left, right
    return as_expressions(left), as_expressions(right)


def as_graph_value(value: Any, annotation: relax.StructInfo | None) -> Any:
    """`value` as an expression, unless it only has a meaning at compile time."""
    if isinstance(value, (int, float)):
        if isinstance(annotation, relax.PrimStructInfo):
            return relax.PrimValue(tir.cast(value, annotation.dtype))
        return relax.const(value)
    if isinstance(annotation, relax.ShapeStructInfo) and type(value) is tuple:
        return relax.ShapeExpr(value)
    if isinstance(value, tir.PrimExpr) or (type(value) is tuple and not _is_static(value)):
        return relax.as_expr(value)
    return value if annotation is None or type(value) is PendingCast else relax.as_expr(value)


def _is_static(value: Any) -> bool:
    """Whether a tuple, such as a shape or a list of axes, holds no graph value."""
    if type(value) is tuple:
        return bool(value) and all(map(_is_static, value))
    return not isinstance(value, relax.Expr)
