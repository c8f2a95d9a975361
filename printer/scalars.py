"""Print scalar and vector expressions.

Python's operators fold constants when they are parsed. They are used where that gives back
the same node; elsewhere the capitalised constructors, which never fold, take their place.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from ..ir import tir
from ..ir.dtype import dtype_info
from ..ir.tir import arithmetic
from . import current_dialect
from .context import Context, markable
from .doc import Doc, bracketed, call, chain, concat, list_of, parenthesized
from .line_breaking import flat_text
from .literals import float_literal, quoted

INDEX_DTYPES = ("int32", "int64")
"""Only constants of these dtypes are printed bare. TVM would widen a bare integer beside others."""

_MAX_NESTING = 80
"""Deeper operands become `T.part`s. Each level uses at most two of Python's 200 brackets."""
_MAX_CHAIN = 200
_LINKS_PER_LEVEL = 10
"""A chain of operators has no brackets, but Python's syntax tree nests it all the same."""

_CONSTANTS = (tir.IntImm, tir.FloatImm)
_DIVISIONS = (tir.Div, tir.FloorDiv, tir.FloorMod)


class _Precedence(enum.IntEnum):
    OR = enum.auto()
    AND = enum.auto()
    NOT = enum.auto()
    COMPARISON = enum.auto()
    SUM = enum.auto()
    PRODUCT = enum.auto()
    ATOM = enum.auto()


class _Sugar(NamedTuple):
    """The spelling of an operation, as an infix operator or a function, and the node it builds."""

    spelling: str
    precedence: _Precedence
    build: Callable[[Any, Any], tir.PrimExpr]


_SUGAR: dict[type, _Sugar] = {
    tir.Or: _Sugar("or", _Precedence.OR, tir.logical_or),
    tir.And: _Sugar("and", _Precedence.AND, tir.logical_and),
    tir.EQ: _Sugar("==", _Precedence.COMPARISON, tir.equal),
    tir.NE: _Sugar("!=", _Precedence.COMPARISON, tir.not_equal),
    tir.LT: _Sugar("<", _Precedence.COMPARISON, tir.less),
    tir.LE: _Sugar("<=", _Precedence.COMPARISON, tir.less_equal),
    tir.GT: _Sugar(">", _Precedence.COMPARISON, tir.greater),
    tir.GE: _Sugar(">=", _Precedence.COMPARISON, tir.greater_equal),
    tir.Add: _Sugar("+", _Precedence.SUM, tir.add),
    tir.Sub: _Sugar("-", _Precedence.SUM, tir.subtract),
    tir.Mul: _Sugar("*", _Precedence.PRODUCT, tir.multiply),
    tir.Div: _Sugar("/", _Precedence.PRODUCT, arithmetic.true_divide),
    tir.FloorDiv: _Sugar("//", _Precedence.PRODUCT, tir.floordiv),
    tir.FloorMod: _Sugar("%", _Precedence.PRODUCT, tir.floormod),
    tir.Mod: _Sugar("truncmod", _Precedence.ATOM, tir.truncmod),
    tir.Min: _Sugar("min", _Precedence.ATOM, tir.minimum),
    tir.Max: _Sugar("max", _Precedence.ATOM, tir.maximum),
}


_CEILDIV = _Sugar("ceildiv", _Precedence.ATOM, tir.ceildiv)


def _sugar_of(expr: Any) -> _Sugar | None:
    """Return the short spelling of a binary operation, if it parses back to the same node."""
    if tir.as_ceildiv(expr):
        return _CEILDIV
    sugar = _SUGAR.get(type(expr))
    if sugar is None:
        return None
    if type(expr) in _DIVISIONS and dtype_info(expr.dtype).is_float != (type(expr) is tir.Div):
        # `/` is for floats, and `//` and `%` are for integers.
        return None
    is_connective = isinstance(expr, tir.Logical)
    if not isinstance(expr, tir.Comparison) and is_connective != (expr.dtype == "bool"):
        # Python's connectives take no vectors, and TVM's arithmetic no bools.
        return None
    constants = isinstance(expr.a, _CONSTANTS) + isinstance(expr.b, _CONSTANTS)
    if constants == 1:
        built: Any = sugar.build(expr.a, expr.b)
        same = type(built) is type(expr) and built.a is expr.a and built.b is expr.b
        return sugar if same else None
    return None if constants else sugar


def _precedence(expr: tir.PrimExpr) -> _Precedence:
    if isinstance(expr, tir.Not) and not isinstance(expr.a, tir.IntImm):
        return _Precedence.NOT
    sugar = _sugar_of(expr)
    return _Precedence.ATOM if sugar is None else sugar.precedence


@markable
def scalar(context: Context, expr: tir.PrimExpr) -> Doc:
    """Print `expr` where the context gives a bare number no dtype."""
    if isinstance(expr, tir.Var):
        return context.names.get(expr) or declare(context, expr)
    if isinstance(expr, tir.IntImm):
        return _integer(context, expr)
    if isinstance(expr, tir.FloatImm):
        if not (context.dialect.extended or current_dialect.fits_literal(expr.value)):
            return f'{context.T}.FloatImm("{expr.dtype}", {expr.value!r})'
        return f"{context.T}.{expr.dtype}({number(context, expr.value, expr.dtype)})"
    depth = context.nesting
    if depth >= _MAX_NESTING:
        context.extension(f"an expression that is nested more than {_MAX_NESTING} deep", expr)
        context.parts.append(expr)
        return f'{context.T}.part({len(context.parts)}, "{expr.dtype}")'
    context.nesting = depth + 1
    doc = _compound(context, expr)
    if context.parts and not depth:
        # Printing a part may add further ones to the list.
        doc = call(f"{context.T}.assemble", doc, *[_compound(context, p) for p in context.parts])
        context.parts = []
    context.nesting = depth
    return doc


def _compound(context: Context, expr: tir.PrimExpr) -> Doc:
    if isinstance(expr, tir.BinaryOp):
        return _binary(context, expr)
    T = context.T
    match expr:
        case tir.BufferLoad() | tir.Call():
            return context.nested(expr)
        case tir.StringImm():
            context.extension("a string as a value, but for the arguments of calls", expr)
            return call(f"{T}.StringImm", quoted(expr.value))
        case tir.Cast():
            return call(f"{T}.Cast", quoted(expr.dtype), scalar(context, expr.value))
        case tir.Not(a=tir.IntImm()):
            return call(f"{T}.Not", scalar(context, expr.a))
        case tir.Not():
            return concat("not ", _operand(context, expr.a, _Precedence.NOT))
        case tir.Select():
            operands = expr.condition, expr.true_value, expr.false_value
            return call(f"{T}.Select", *scalars(context, operands))
        case tir.Ramp():
            base, stride = scalars(context, (expr.base, expr.stride))
            return call(f"{T}.Ramp", base, stride, _lanes(context, expr))
        case tir.Broadcast():
            return call(f"{T}.Broadcast", scalar(context, expr.value), _lanes(context, expr))
        case tir.Shuffle():
            vectors, indices = scalars(context, expr.vectors), scalars(context, expr.indices)
            return call(f"{T}.Shuffle", list_of(vectors), list_of(indices))
        case tir.Let():
            return _let(context, expr)
        case _:
            return context.nested(expr)


def _integer(context: Context, expr: tir.IntImm) -> str:
    if expr.dtype == "int32":
        return str(expr.value)
    if expr.value >= 1 << 63:
        # TVM's `T.uint64` takes only what an int64 can hold.
        return f'{context.T}.IntImm("{expr.dtype}", {expr.value})'
    value = bool(expr.value) if expr.dtype == "bool" else expr.value
    return f"{type_name(context, expr.dtype)}({value})"


def number(context: Context, value: float, dtype: str) -> str:
    literal = float_literal(value, dtype)
    if ":" in literal:
        context.extension("a NaN with a payload")
    return literal


def scalars(context: Context, exprs: tuple[tir.PrimExpr, ...]) -> list[Doc]:
    return [scalar(context, expr) for expr in exprs]


def typed_operand(context: Context, expr: tir.PrimExpr) -> Doc:
    """Print `expr` next to an operand that gives a bare integer the right dtype."""
    if isinstance(expr, tir.IntImm) and expr.dtype in INDEX_DTYPES:
        return context.mark(expr, str(expr.value))
    return scalar(context, expr)


def _operand(context: Context, expr: tir.PrimExpr, at_least: int) -> Doc:
    doc = typed_operand(context, expr)
    return parenthesized(doc) if _precedence(expr) < at_least else doc


def _binary(context: Context, expr: tir.BinaryOp) -> Doc:
    if type(expr) in (*_DIVISIONS, tir.Mod) and tir.is_const(expr.b, 0):
        context.extension("a division by the constant zero", expr)
    sugar = _sugar_of(expr)
    if sugar is None:
        return call(f"{context.T}.{type(expr).__name__}", *scalars(context, (expr.a, expr.b)))
    level = sugar.precedence
    if level is _Precedence.ATOM:
        operands = [
            typed_operand(context, each) for each in tir.as_ceildiv(expr) or (expr.a, expr.b)
        ]
        return call(f"{context.T}.{sugar.spelling}", *operands)
    # A long sum is a left-leaning tree, so its spine is followed in a loop and not by recursion.
    spine: list[Any] = [expr]
    longest = 1 if level is _Precedence.COMPARISON else _MAX_CHAIN
    while len(spine) < longest and _precedence(spine[-1].a) is level:
        spine.append(spine[-1].a)
    spine.reverse()
    terms = [spine[0].a, *(link.b for link in spine)]
    context.nesting += len(spine) // _LINKS_PER_LEVEL
    docs = [_operand(context, term, level + 1) for term in terms]
    context.nesting -= len(spine) // _LINKS_PER_LEVEL
    return chain(docs, [_SUGAR[type(link)].spelling for link in spine])


def _let(context: Context, expr: tir.Let) -> Doc:
    value = scalar(context, expr.value)
    with context.names.scope():
        # A shared `Let` is printed many times, and TVM wants a new variable each time.
        name = scalar(context, expr.var if context.dialect.extended else expr.var.replace())
        context.names.alias(expr.var, flat_text(name))
        body = scalar(context, expr.body)
    return call(f"{context.T}.Let", body, where=bracketed("{", [concat(name, ": ", value)], "}"))


def _lanes(context: Context, vector: tir.Ramp | tir.Broadcast) -> str:
    return f"{context.T}.vscale() * {vector.lanes}" if vector.scalable else str(vector.lanes)


def type_name(context: Context, dtype: str) -> str:
    if not (context.dialect.extended or current_dialect.has_type_name(dtype)):
        context.extension(f"a scalar of dtype {dtype}")
    return f"{context.T}.{dtype}"


def pointer_type(context: Context, pointer: tir.PointerType) -> Doc:
    return call(f"{context.T}.handle", quoted(pointer.dtype), quoted(pointer.storage_scope))


def annotation(context: Context, var: tir.Var) -> Doc:
    """The type of `var`, as after the colon of a parameter."""
    if var.pointer is not None:
        return pointer_type(context, var.pointer)
    if var.is_size_var:
        context.extension("a size variable (`is_size_var=True`)", var)
        return f"{context.T}.{var.dtype}(is_size_var=True)"
    return type_name(context, var.dtype)


def is_plain(var: tir.Var) -> bool:
    """Whether `var` has only a dtype, as the variables of loops, axes and lambdas do."""
    return var.pointer is None and not var.is_size_var


@contextmanager
def separate_parts(context: Context) -> Iterator[None]:
    """Keep the `T.part`s of inner expressions inside the block, as a lambda's body requires."""
    outer = context.nesting, context.parts
    context.nesting, context.parts = 0, []
    yield
    context.nesting, context.parts = outer


def declare(context: Context, var: tir.Var) -> str:
    """Name a variable that no statement binds, and have the function declare it."""
    name = context.names.define_outermost(var, var.name)
    value = concat(annotation(context, var), "()" if is_plain(var) else "")
    context.declarations.append((var, concat(name, " = ", value)))
    return name


def define(context: Context, var: tir.Var) -> Doc:
    """Name a variable where it is bound."""
    return context.mark(var, context.names.define(var, var.name))
