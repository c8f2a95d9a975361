"""Build expressions as Python's operators do: promote dtypes, and fold constants.

Integer identities such as `x + 0` fold too. Floating-point ones do not, since they
would change NaNs and signed zeros.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import cache, reduce
from typing import Any

from ..diagnostic import Diagnostic, IRError
from ..dtype import (
    canonical_dtype,
    dtype_info,
    integer_range,
    round_float,
    with_lanes,
    wrap_integer,
)
from ..structural import structural_equal
from ..traverse import find_all
from . import expr as ex
from .expr import FloatImm, IntImm, PrimExpr, convert
from .intrinsics import ELEMENTWISE_INTRINSICS, PURE_INTRINSICS


def const(value: Any, dtype: str | None = None) -> PrimExpr:
    """A constant of `dtype`, broadcast if that is a vector type."""
    if dtype is None:
        return convert(value)
    info = dtype_info(dtype)
    if info.is_vector:
        return ex.Broadcast(const(value, info.scalar), info.lanes, info.scalable)
    if info.is_float:
        return FloatImm(dtype, value)
    if info.kind == "bool":
        return IntImm(dtype, bool(value))
    whole: Any = int(value) if isinstance(value, float) and math.isfinite(value) else value
    return IntImm(dtype, whole)


def cast(value: Any, dtype: str) -> PrimExpr:
    """`value` as `dtype`: unchanged if it is that already, and folded if it is a constant."""
    if isinstance(value, PrimExpr) and value.dtype == dtype:
        return value
    if dtype == "int64" and type(value) is IntImm and value.dtype == "int32":
        return IntImm("int64", value.value)
    dtype = canonical_dtype(dtype)
    target = dtype_info(dtype)
    if isinstance(value, float) and target.is_float:
        return const(value, dtype)
    value = convert(value)
    if value.dtype == dtype:
        return value
    if target.is_vector and isinstance(value, ex.Broadcast) and value.lanes == target.lanes:
        value = value.value
    if target.is_vector and not dtype_info(value.dtype).is_vector:
        return ex.Broadcast(cast(value, target.scalar), target.lanes, target.scalable)
    if isinstance(value, (IntImm, FloatImm)):
        number = value.value
        if target.kind == "bool":
            return IntImm(dtype, number != 0)
        if target.is_float:
            return FloatImm(dtype, round_float(float(number), dtype))
        if target.is_integer and isinstance(number, int):
            return IntImm(dtype, wrap_integer(number, dtype))
        if target.is_integer and math.isfinite(number) and _fits(int(number), dtype):
            return IntImm(dtype, int(number))
    return ex.Cast(dtype, value)


def _fits(value: int, dtype: str) -> bool:
    least, greatest = integer_range(dtype)
    return least <= value <= greatest


def _overflows(value: int | float, dtype: str) -> bool:
    is_finite = isinstance(value, float) and math.isfinite(value)
    return is_finite and not math.isfinite(round_float(value, dtype))


def _literal_beside(value: Any, other: PrimExpr) -> PrimExpr:
    """A Python number takes the dtype of the other operand, if that can hold it."""
    info = dtype_info(other.dtype)
    if isinstance(value, (int, float)) and not isinstance(value, bool):
        if info.is_float and not _overflows(value, info.scalar):
            return FloatImm(info.scalar, value)
        if info.is_integer and isinstance(value, int) and _fits(value, info.scalar):
            return IntImm(info.scalar, value)
    return convert(value)


def unify(a: Any, b: Any) -> tuple[PrimExpr, PrimExpr]:
    """Both operands at their common dtype: float over integer over bool, then the wider."""
    if isinstance(a, PrimExpr) and isinstance(b, PrimExpr) and a.dtype == b.dtype:
        return a, b
    if type(b) is int and isinstance(a, PrimExpr) and a.dtype == "int64" and b.bit_length() < 64:
        return a, IntImm("int64", b)
    if isinstance(a, (int, float)) and not isinstance(b, (int, float)):
        b = convert(b)
        a = _literal_beside(a, b)
    else:
        a = convert(a)
        b = b if isinstance(b, PrimExpr) else _literal_beside(b, a)
    if a.dtype == b.dtype:
        return a, b
    dtype = _common_dtype(a.dtype, b.dtype)
    return cast(a, dtype), cast(b, dtype)


@cache
def _common_dtype(a: str, b: str) -> str:
    left, right = dtype_info(a), dtype_info(b)
    opaque = {left.kind, right.kind} & {"handle", "void"}
    if opaque or (left.is_vector and right.is_vector and left.lanes != right.lanes):
        raise IRError(f"cannot combine values of dtypes {a} and {b}")
    winner = max(left, right, key=lambda t: (t.is_float, t.is_integer, t.bits, t.kind == "uint"))
    shape = left if left.is_vector else right
    return winner._replace(lanes=shape.lanes, scalable=shape.scalable).name


def unify_indices(a: Any, b: Any) -> tuple[PrimExpr, PrimExpr]:
    """Like `unify`, for the bounds of a range, which must be integers."""
    a, b = unify(a, b)
    if not dtype_info(a.dtype).is_integer:
        raise IRError(f"the bounds of a range are integers, not {a.dtype}")
    return a, b


def _build(
    kind: type[ex.BinaryOp], fold: Callable[[Any, Any], Any], a: PrimExpr, b: PrimExpr
) -> PrimExpr:
    if not (isinstance(a, (IntImm, FloatImm)) and isinstance(b, (IntImm, FloatImm))):
        return kind(a, b)
    if issubclass(kind, ex.Comparison):
        return IntImm("bool", fold(a.value, b.value))
    divides = kind in (ex.Div, ex.Mod, ex.FloorDiv, ex.FloorMod)
    if a.dtype == "bool" or (divides and b.value == 0):
        return kind(a, b)
    if isinstance(a, IntImm):
        return IntImm(a.dtype, wrap_integer(fold(a.value, b.value), a.dtype))
    if not (math.isfinite(a.value) and math.isfinite(b.value)):
        return kind(a, b)
    return FloatImm(a.dtype, round_float(fold(a.value, b.value), a.dtype))


def is_const(value: Any, number: int) -> bool:
    """Whether `value` is the integer constant `number`."""
    return isinstance(value, IntImm) and value.value == number


def add(a: Any, b: Any) -> PrimExpr:
    a, b = unify(a, b)
    if is_const(a, 0):
        return b
    return a if is_const(b, 0) else _build(ex.Add, operator.add, a, b)


def subtract(a: Any, b: Any) -> PrimExpr:
    a, b = unify(a, b)
    return a if is_const(b, 0) else _build(ex.Sub, operator.sub, a, b)


def multiply(a: Any, b: Any) -> PrimExpr:
    a, b = unify(a, b)
    if is_const(a, 1) or (is_const(b, 0) and isinstance(a, ex.Var)):
        return b
    if is_const(b, 1) or (is_const(a, 0) and isinstance(b, ex.Var)):
        return a
    return _build(ex.Mul, operator.mul, a, b)


def negate(a: Any) -> PrimExpr:
    a = convert(a)
    return (
        FloatImm(a.dtype, -a.value) if isinstance(a, FloatImm) else multiply(a, cast(-1, a.dtype))
    )


def truncating_divide(a: Any, b: Any) -> Any:
    """Divide two Python numbers as `Div` does."""
    if isinstance(a, float):
        return a / b
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def truncating_remainder(a: Any, b: Any) -> Any:
    """The remainder of two Python numbers, as `Mod` has it."""
    return math.fmod(a, b) if isinstance(a, float) else a - truncating_divide(a, b) * b


def truncdiv(a: Any, b: Any) -> PrimExpr:
    a, b = unify(a, b)
    return a if is_const(b, 1) else _build(ex.Div, truncating_divide, a, b)


def truncmod(a: Any, b: Any) -> PrimExpr:
    return _build(ex.Mod, truncating_remainder, *unify(a, b))


def true_divide(a: Any, b: Any) -> PrimExpr:
    a, b = unify(a, b)
    if not dtype_info(a.dtype).is_float:
        raise IRError(
            Diagnostic(
                "`/` on integers is ambiguous",
                help="use `//` to round down, or T.truncdiv to round towards zero",
            )
        )
    return truncdiv(a, b)


def floordiv(a: Any, b: Any) -> PrimExpr:
    a, b = unify(a, b)
    return a if is_const(b, 1) else _build(ex.FloorDiv, operator.floordiv, a, b)


def floormod(a: Any, b: Any) -> PrimExpr:
    a, b = unify(a, b)
    if is_const(b, 1) and isinstance(a, ex.Var):
        return IntImm(a.dtype, 0)
    return _build(ex.FloorMod, operator.mod, a, b)


def ceildiv(a: Any, b: Any) -> PrimExpr:
    """`a / b` rounded up. Unlike `(a + b - 1) // b`, it is right for every sign and magnitude."""
    a, b = unify(a, b)
    if is_const(b, 1):
        return a
    for operand in (a, b):
        if has_effects(operand):
            once = ex.Var("operand", operand.dtype)
            return ex.Let(once, operand, ceildiv(once, b) if operand is a else ceildiv(a, once))
    return floordiv(a, b) + cast(floormod(a, b) != 0, a.dtype)


def as_ceildiv(expr: PrimExpr) -> tuple[PrimExpr, PrimExpr] | None:
    """The operands of `expr`, if it is what `ceildiv` builds from scalar integers."""
    if type(expr) is not ex.Add or type(expr.b) is not ex.Cast:
        return None
    match expr:
        case ex.Add(
            a=ex.FloorDiv(a=a, b=b),
            b=ex.Cast(value=ex.NE(a=ex.FloorMod() as remainder, b=IntImm(value=0))),
        ):
            folds = isinstance(b, IntImm) and (isinstance(a, IntImm) or b.value == 1)
            is_same = structural_equal(a, remainder.a) and structural_equal(b, remainder.b)
            return (a, b) if is_same and not folds and not has_effects(expr) else None
    return None


def minimum(a: Any, b: Any) -> PrimExpr:
    return _build(ex.Min, min, *unify(a, b))


def maximum(a: Any, b: Any) -> PrimExpr:
    return _build(ex.Max, max, *unify(a, b))


def equal(a: Any, b: Any) -> PrimExpr:
    return _build(ex.EQ, operator.eq, *unify(a, b))


def not_equal(a: Any, b: Any) -> PrimExpr:
    return _build(ex.NE, operator.ne, *unify(a, b))


def less(a: Any, b: Any) -> PrimExpr:
    return _build(ex.LT, operator.lt, *unify(a, b))


def less_equal(a: Any, b: Any) -> PrimExpr:
    return _build(ex.LE, operator.le, *unify(a, b))


def greater(a: Any, b: Any) -> PrimExpr:
    return _build(ex.GT, operator.gt, *unify(a, b))


def greater_equal(a: Any, b: Any) -> PrimExpr:
    return _build(ex.GE, operator.ge, *unify(a, b))


def _connect(kind: type[ex.Logical], deciding: int, a: Any, b: Any) -> PrimExpr:
    built = kind(*unify(a, b))
    if isinstance(built.a, IntImm):
        return built.a if built.a.value == deciding else built.b
    if not isinstance(built.b, IntImm):
        return built
    if built.b.value != deciding:
        return built.a
    return built if has_effects(built.a) else built.b


def logical_and(*conditions: Any) -> PrimExpr:
    """Whether all the conditions hold; true if there are none."""
    return reduce(lambda a, b: _connect(ex.And, 0, a, b), map(convert, conditions or [True]))


def logical_or(*conditions: Any) -> PrimExpr:
    """Whether any of the conditions holds; false if there are none."""
    return reduce(lambda a, b: _connect(ex.Or, 1, a, b), map(convert, conditions or [False]))


def logical_not(a: Any) -> PrimExpr:
    built = ex.Not(a)
    return IntImm("bool", not built.a.value) if isinstance(built.a, IntImm) else built


def select(condition: Any, true_value: Any, false_value: Any) -> PrimExpr:
    """A `Select` of the promoted values; both may be evaluated."""
    return ex.Select(condition, *unify(true_value, false_value))


def if_then_else(condition: Any, true_value: Any, false_value: Any) -> PrimExpr:
    """One of two values, of which only the chosen one is evaluated."""
    checked = ex.Select(condition, *unify(true_value, false_value))
    arguments = checked.condition, checked.true_value, checked.false_value
    if isinstance(checked.condition, IntImm):
        return arguments[1 if checked.condition.value else 2]
    return ex.Call(checked.dtype, "if_then_else", arguments)


def as_choice(connective: ex.Logical) -> ex.Call:
    """`a and b`, or `a or b`, as the `if_then_else` that means the same."""
    decided = const(isinstance(connective, ex.Or), connective.dtype)
    arms = (connective.b, decided) if isinstance(connective, ex.And) else (decided, connective.b)
    return ex.Call(connective.dtype, "if_then_else", (connective.a, *arms), span=connective.span)


def has_effects(expr: PrimExpr) -> bool:
    """Whether evaluating `expr` may do more than give a value."""
    return any(each.op not in PURE_INTRINSICS for each in find_all(expr, ex.Call))


def _bitwise(name: str, fold: Callable[[int, int], int], a: Any, b: Any) -> PrimExpr:
    a, b = unify(a, b)
    info = dtype_info(a.dtype)
    if not info.is_integer and info.kind != "bool":
        raise IRError(f"{name} needs integers, not {a.dtype}")
    shifts = name.startswith("shift")
    if isinstance(a, IntImm) and isinstance(b, IntImm) and (not shifts or 0 <= b.value < info.bits):
        return IntImm(a.dtype, wrap_integer(fold(a.value, b.value), a.dtype))
    return a if shifts and is_const(b, 0) else ex.Call(a.dtype, name, (a, b))


def shift_left(a: Any, b: Any) -> PrimExpr:
    return _bitwise("shift_left", operator.lshift, a, b)


def shift_right(a: Any, b: Any) -> PrimExpr:
    return _bitwise("shift_right", operator.rshift, a, b)


def bitwise_and(a: Any, b: Any) -> PrimExpr:
    return _bitwise("bitwise_and", operator.and_, a, b)


def bitwise_or(a: Any, b: Any) -> PrimExpr:
    return _bitwise("bitwise_or", operator.or_, a, b)


def bitwise_xor(a: Any, b: Any) -> PrimExpr:
    return _bitwise("bitwise_xor", operator.xor, a, b)


def bitwise_not(a: Any) -> PrimExpr:
    a = convert(a)
    if dtype_info(a.dtype).kind not in ("int", "uint", "bool"):
        raise IRError(f"bitwise_not needs an integer, not {a.dtype}")
    return ex.Call(a.dtype, "bitwise_not", (a,))


def _extreme(dtype: str, end: int) -> PrimExpr:
    info = dtype_info(dtype)
    if not info.is_float:
        return const(integer_range(info.scalar)[end], dtype)
    import ml_dtypes

    limits = ml_dtypes.finfo(info.scalar)
    return const(float((limits.min, limits.max)[end]), dtype)


def min_value(dtype: str) -> PrimExpr:
    """The least finite value of `dtype`."""
    return _extreme(dtype, 0)


def max_value(dtype: str) -> PrimExpr:
    """The greatest finite value of `dtype`."""
    return _extreme(dtype, 1)


def lowest(dtype: str) -> PrimExpr:
    """The identity of `max`: minus infinity, or the least value of a dtype without it."""
    return const(-math.inf, dtype) if _has_infinity(dtype) else min_value(dtype)


def highest(dtype: str) -> PrimExpr:
    """The identity of `min`: infinity, or the greatest value of a dtype without it."""
    return const(math.inf, dtype) if _has_infinity(dtype) else max_value(dtype)


def _has_infinity(dtype: str) -> bool:
    info = dtype_info(dtype)
    return info.is_float and "fn" not in info.scalar


def intrinsic(name: str, *operands: Any) -> PrimExpr:
    """Call an elementwise intrinsic on promoted operands; float ones take integers as float32."""
    signature = ELEMENTWISE_INTRINSICS[name]
    if len(operands) != signature.arity:
        raise IRError(f"{name} takes {signature.arity} operand(s), not {len(operands)}")
    widest = operands[0]
    for operand in operands[1:]:
        widest = unify(widest, operand)[0]
    info = dtype_info(convert(widest).dtype)
    if signature.operands == "integer" and not (info.is_integer or info.kind == "bool"):
        raise IRError(f"{name} needs integers, not {info.name}")
    scalar = "float32" if signature.operands == "float" and not info.is_float else info.scalar
    dtype = with_lanes(scalar, info.lanes, info.scalable)
    result = dtype if signature.result == "same" else with_lanes("bool", info.lanes, info.scalable)
    return ex.Call(result, name, [cast(operand, dtype) for operand in operands])
