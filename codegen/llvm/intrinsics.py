"""Emit the intrinsics that have no effects, such as `T.exp` and `T.popcount`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

from ...ir import DataType, dtype_info, tir
from ...ir.tir.intrinsics import ELEMENTWISE_INTRINSICS
from .arithmetic import convert, is_narrow, narrowed, widened
from .ir_builder import I1, Value
from .vector_math import POLYNOMIALS, sine

_INSTRUCTIONS = {
    **{name: name for name in ("sqrt", "floor", "ceil", "trunc", "fabs", "copysign", "fma")},
    "round": "rint",
    "nearbyint": "rint",
}
_BITWISE = {"bitwise_and": "and", "bitwise_or": "or", "bitwise_xor": "xor"}
_GREATEST_EXPANDED_POWER = 4


def elementwise(call: tir.Call, operands: Sequence[Value]) -> Value:
    """A call of one of `ELEMENTWISE_INTRINSICS`."""
    name, info = str(call.op), dtype_info(call.args[0].dtype)
    if name == "likely":
        return operands[0]
    if ELEMENTWISE_INTRINSICS[name].operands == "integer":
        return _integer_function(name, info, *operands)
    if name == "nextafter" and is_narrow(info):
        return _next_narrow(info, *operands)
    floats = [widened(operand, info) for operand in operands]
    if name == "isnan":
        return floats[0].is_nan()
    exponent = _simple_exponent(call.args[1]) if name == "pow" else None
    result = _float_function(name, *floats) if exponent is None else _power(floats[0], exponent)
    return narrowed(result, info)


def _simple_exponent(expr: tir.PrimExpr) -> float | None:
    """The value of a constant exponent that multiplications, a root or a reciprocal give."""
    number = expr.value if isinstance(expr, tir.Broadcast) else expr
    simple = (-1, -0.5, 0.5, *range(1, _GREATEST_EXPANDED_POWER + 1))
    return number.value if isinstance(number, tir.FloatImm) and number.value in simple else None


def _power(base: Value, exponent: float) -> Value:
    if exponent < 0:
        return base.like(1.0) / _power(base, -exponent)
    if exponent == 0.5:
        # Unlike a root, the power of negative zero and of negative infinity is positive.
        size = base.intrinsic("fabs")
        return (size < math.inf).select(base, size).intrinsic("sqrt").intrinsic("fabs")
    return base if exponent == 1 else _power(base, exponent - 1) * base


def _float_function(name: str, x: Value, *others: Value) -> Value:
    if name in _INSTRUCTIONS:
        return x.intrinsic(_INSTRUCTIONS[name], *others)
    if name in POLYNOMIALS and x.type.scalar == "float":
        return POLYNOMIALS[name](x)
    match name:
        case "rsqrt":
            return x.like(1.0) / x.intrinsic("sqrt")
        case "sigmoid":
            # In this form no power overflows before a tiny result is reached.
            power = _float_function("exp", -x.intrinsic("fabs"))
            return (x < 0.0).select(power, 1.0) / (power + 1.0)
        case "sin" | "cos" if x.type.scalar == "float":
            return sine(x, name == "cos", partial(_from_library, name))
        case "exp10":
            return _float_function("pow", x.like(10.0), x)
        case "ldexp":
            wide, exponent = (each.convert("fpext", "double") for each in (x, *others))
            return (wide * _float_function("exp2", exponent)).convert("fptrunc", x.type.scalar)
    return _from_library(name, x, *others)


def _from_library(name: str, x: Value, *others: Value) -> Value:
    symbol = name + "f" * (x.type.scalar == "float")
    lanes = [[each.lane(lane) for each in (x, *others)] for lane in range(x.type.lanes)]
    pure = "nounwind willreturn memory(none)"
    return x.code.gather([x.code.pure_call(lane[0].type, symbol, lane, pure) for lane in lanes])


def _next_narrow(info: DataType, code: Value, goal: Value) -> Value:
    start, towards = widened(code, info), widened(goal, info)
    sign = 1 << (info.bits - 1)
    stepped = code + ((start < towards) ^ (start < 0.0)).select(1, code.like(-1))
    stepped = start.equals(0.0).select((goal & sign) | 1, stepped)
    stepped = start.compare("ueq", towards).select(goal, stepped)
    return start.is_nan().select(code, stepped)


def _integer_function(name: str, info: DataType, x: Value, other: Value | None = None) -> Value:
    if other is None:
        if name == "bitwise_not":
            return ~x
        if name == "popcount":
            return x.intrinsic("ctpop")
        return x.intrinsic("ctlz", x.code.constant(I1, 0))
    if name in _BITWISE:
        return x.apply(_BITWISE[name], other)
    # LLVM leaves a shift by the width or more undefined; here all the bits leave, as in NumPy.
    in_range = other.compare("ult", x.type.bits)
    if name == "shift_right" and info.kind == "int":
        return x.apply("ashr", in_range.select(other, x.type.bits - 1))
    return in_range.select(x << other if name == "shift_left" else x >> other, 0)


def fixed_point_multiply(call: tir.Call, operands: Sequence[Value]) -> Value:
    """`x * y`, where `y` has `q` fraction bits, shifted and rounded half up."""
    lanes = dtype_info(call.dtype).lanes
    x, y, *rest = (
        convert(value, arg.dtype, "int64").splat(lanes)
        for value, arg in zip(operands, call.args, strict=True)
    )
    if call.op == "q_multiply_shift":
        q, shift = rest
        left, right = shift.intrinsic("smax", 0), (-shift).intrinsic("smax", 0)
    else:
        left, right, q, shifts_left, _ = rest
        left = shifts_left.equals(0).select(0, left)
    total = (right + q) & 63
    half = (x.like(1) << total) >> 1
    return convert(((x << (left & 63)) * y + half).apply("ashr", total), "int64", call.dtype)
