"""Arithmetic, mathematical functions and bit operations, as `T` and `te` offer them.

The early dialect passes `dtype=` to each function. It is accepted and ignored, since the operands
determine the dtype.
"""

from __future__ import annotations

from functools import reduce
from typing import Any

from ..ir import IRError, dtype_info, tir
from .frames.types import ScalarType, dtype_name


def _is_float(x: Any) -> bool:
    return dtype_info(tir.convert(x).dtype).is_float


def _rounded(name: str, x: Any) -> tir.PrimExpr:
    return tir.intrinsic(name, x) if _is_float(x) else tir.convert(x)


def exp(x: Any, dtype: Any = None) -> tir.PrimExpr:
    """e to the power of `x`."""
    return tir.intrinsic("exp", x)


def exp2(x: Any, dtype: Any = None) -> tir.PrimExpr:
    """2 to the power of `x`."""
    return tir.intrinsic("exp2", x)


def exp10(x: Any, dtype: Any = None) -> tir.PrimExpr:
    """10 to the power of `x`."""
    return tir.intrinsic("exp10", x)


def log(x: Any, dtype: Any = None) -> tir.PrimExpr:
    """The natural logarithm."""
    return tir.intrinsic("log", x)


def log2(x: Any, dtype: Any = None) -> tir.PrimExpr:
    """The logarithm to base 2."""
    return tir.intrinsic("log2", x)


def log10(x: Any, dtype: Any = None) -> tir.PrimExpr:
    """The logarithm to base 10."""
    return tir.intrinsic("log10", x)


def log1p(x: Any, dtype: Any = None) -> tir.PrimExpr:
    """`log(1 + x)`, exact also for a small `x`."""
    return tir.intrinsic("log1p", x)


def sqrt(x: Any, dtype: Any = None) -> tir.PrimExpr:
    """The square root."""
    return tir.intrinsic("sqrt", x)


def rsqrt(x: Any, dtype: Any = None) -> tir.PrimExpr:
    """`1 / sqrt(x)`."""
    return tir.intrinsic("rsqrt", x)


def sigmoid(x: Any, dtype: Any = None) -> tir.PrimExpr:
    """`1 / (1 + exp(-x))`."""
    return tir.intrinsic("sigmoid", x)


def erf(x: Any, dtype: Any = None) -> tir.PrimExpr:
    """The error function."""
    return tir.intrinsic("erf", x)


def erfc(x: Any, dtype: Any = None) -> tir.PrimExpr:
    """`1 - erf(x)`, accurate also where that is tiny."""
    return tir.intrinsic("erfc", x)


def lgamma(x: Any, dtype: Any = None) -> tir.PrimExpr:
    """The logarithm of the absolute value of the gamma function."""
    return tir.intrinsic("lgamma", x)


def sin(x: Any, dtype: Any = None) -> tir.PrimExpr:
    """The sine."""
    return tir.intrinsic("sin", x)


def cos(x: Any, dtype: Any = None) -> tir.PrimExpr:
    """The cosine."""
    return tir.intrinsic("cos", x)


def tan(x: Any, dtype: Any = None) -> tir.PrimExpr:
    """The tangent."""
    return tir.intrinsic("tan", x)


def sinh(x: Any, dtype: Any = None) -> tir.PrimExpr:
    """The hyperbolic sine."""
    return tir.intrinsic("sinh", x)


def cosh(x: Any, dtype: Any = None) -> tir.PrimExpr:
    """The hyperbolic cosine."""
    return tir.intrinsic("cosh", x)


def tanh(x: Any, dtype: Any = None) -> tir.PrimExpr:
    """The hyperbolic tangent."""
    return tir.intrinsic("tanh", x)


def asin(x: Any, dtype: Any = None) -> tir.PrimExpr:
    """The inverse sine."""
    return tir.intrinsic("asin", x)


def acos(x: Any, dtype: Any = None) -> tir.PrimExpr:
    """The inverse cosine."""
    return tir.intrinsic("acos", x)


def atan(x: Any, dtype: Any = None) -> tir.PrimExpr:
    """The inverse tangent."""
    return tir.intrinsic("atan", x)


def asinh(x: Any, dtype: Any = None) -> tir.PrimExpr:
    """The inverse hyperbolic sine."""
    return tir.intrinsic("asinh", x)


def acosh(x: Any, dtype: Any = None) -> tir.PrimExpr:
    """The inverse hyperbolic cosine."""
    return tir.intrinsic("acosh", x)


def atanh(x: Any, dtype: Any = None) -> tir.PrimExpr:
    """The inverse hyperbolic tangent."""
    return tir.intrinsic("atanh", x)


def floor(x: Any, dtype: Any = None) -> tir.PrimExpr:
    """The greatest whole number that is not above `x`."""
    return _rounded("floor", x)


def ceil(x: Any, dtype: Any = None) -> tir.PrimExpr:
    """The least whole number that is not below `x`."""
    return _rounded("ceil", x)


def round(x: Any, dtype: Any = None) -> tir.PrimExpr:
    """The nearest whole number; a tie goes to the even one."""
    return _rounded("round", x)


def nearbyint(x: Any, dtype: Any = None) -> tir.PrimExpr:
    """The nearest whole number; a tie goes to the even one."""
    return _rounded("nearbyint", x)


def trunc(x: Any, dtype: Any = None) -> tir.PrimExpr:
    """`x` rounded towards zero."""
    return _rounded("trunc", x)


def popcount(x: Any, dtype: Any = None) -> tir.PrimExpr:
    """The number of set bits."""
    return tir.intrinsic("popcount", x)


def clz(x: Any, dtype: Any = None) -> tir.PrimExpr:
    """The number of zero bits before the highest set one."""
    return tir.intrinsic("clz", x)


def likely(x: Any, dtype: Any = None) -> tir.PrimExpr:
    """`x`, with a hint that it is usually true."""
    return tir.intrinsic("likely", x)


def bitwise_not(x: Any, dtype: Any = None) -> tir.PrimExpr:
    """`~x`."""
    return tir.bitwise_not(x)


def pow(x: Any, y: Any, dtype: Any = None) -> tir.PrimExpr:
    """`x` to the power of `y`."""
    return tir.intrinsic("pow", x, y)


power = pow


def atan2(x: Any, y: Any, dtype: Any = None) -> tir.PrimExpr:
    """The angle of the point `(y, x)`, with `x` as the ordinate."""
    return tir.intrinsic("atan2", x, y)


def fmod(x: Any, y: Any, dtype: Any = None) -> tir.PrimExpr:
    """The remainder of `x / y`, with the sign of `x`."""
    return tir.intrinsic("fmod", x, y)


def copysign(x: Any, y: Any, dtype: Any = None) -> tir.PrimExpr:
    """The magnitude of `x` with the sign of `y`."""
    return tir.intrinsic("copysign", x, y)


def hypot(x: Any, y: Any, dtype: Any = None) -> tir.PrimExpr:
    """`sqrt(x * x + y * y)`."""
    return tir.intrinsic("hypot", x, y)


def nextafter(x: Any, y: Any, dtype: Any = None) -> tir.PrimExpr:
    """The next number after `x` in the direction of `y`."""
    return tir.intrinsic("nextafter", x, y)


def ldexp(x: Any, y: Any, dtype: Any = None) -> tir.PrimExpr:
    """`x` times 2 to the power of `y`."""
    return tir.intrinsic("ldexp", x, y)


def floordiv(x: Any, y: Any, dtype: Any = None) -> tir.PrimExpr:
    """`x // y`: division, rounded down."""
    return tir.floordiv(x, y)


def floormod(x: Any, y: Any, dtype: Any = None) -> tir.PrimExpr:
    """`x % y`: the remainder, with the sign of `y`."""
    return tir.floormod(x, y)


def truncdiv(x: Any, y: Any, dtype: Any = None) -> tir.PrimExpr:
    """Division; for integers, rounded towards zero."""
    return tir.truncdiv(x, y)


def truncmod(x: Any, y: Any, dtype: Any = None) -> tir.PrimExpr:
    """The remainder, with the sign of `x`."""
    return tir.truncmod(x, y)


def ceildiv(x: Any, y: Any, dtype: Any = None) -> tir.PrimExpr:
    """Division, rounded up."""
    return tir.ceildiv(x, y)


div, indexdiv, indexmod = truncdiv, floordiv, floormod


def shift_left(x: Any, y: Any, dtype: Any = None) -> tir.PrimExpr:
    """`x << y`."""
    return tir.shift_left(x, y)


def shift_right(x: Any, y: Any, dtype: Any = None) -> tir.PrimExpr:
    """`x >> y`."""
    return tir.shift_right(x, y)


def bitwise_and(x: Any, y: Any, dtype: Any = None) -> tir.PrimExpr:
    """`x & y`."""
    return tir.bitwise_and(x, y)


def bitwise_or(x: Any, y: Any, dtype: Any = None) -> tir.PrimExpr:
    """`x | y`."""
    return tir.bitwise_or(x, y)


def bitwise_xor(x: Any, y: Any, dtype: Any = None) -> tir.PrimExpr:
    """`x ^ y`."""
    return tir.bitwise_xor(x, y)


def min(a: Any, b: Any, *others: Any, dtype: Any = None) -> tir.PrimExpr:
    """The least of the values."""
    return reduce(tir.minimum, others, tir.minimum(a, b))


def max(a: Any, b: Any, *others: Any, dtype: Any = None) -> tir.PrimExpr:
    """The greatest of the values."""
    return reduce(tir.maximum, others, tir.maximum(a, b))


def abs(x: Any, dtype: Any = None) -> tir.PrimExpr:
    """The magnitude of an integer or a float."""
    value = tir.convert(x)
    element = dtype_info(value.dtype)
    if element.is_float:
        return tir.intrinsic("fabs", value)
    if element.kind != "int":
        return value
    return tir.select(value >= 0, value, tir.subtract(0, value))


fabs = abs


def fma(x: Any, y: Any, z: Any, dtype: Any = None) -> tir.PrimExpr:
    """`x * y + z`, rounded once."""
    return tir.intrinsic("fma", x, y, z)


def isnan(x: Any, dtype: Any = None) -> tir.PrimExpr:
    """Whether `x` is NaN."""
    return tir.intrinsic("isnan", x)


def isinf(x: Any, dtype: Any = None) -> tir.PrimExpr:
    """Whether `x` is an infinity."""
    magnitude = tir.intrinsic("fabs", x)
    return tir.equal(magnitude, infinity(magnitude.dtype))


def isfinite(x: Any, dtype: Any = None) -> tir.PrimExpr:
    """Whether `x` is neither an infinity nor NaN."""
    magnitude = tir.intrinsic("fabs", x)
    return tir.less(magnitude, infinity(magnitude.dtype))


def infinity(dtype: Any) -> tir.PrimExpr:
    """The positive infinity of `dtype`."""
    return tir.const(float("inf"), dtype_name(dtype))


def min_value(dtype: Any) -> tir.PrimExpr:
    """The least finite value of `dtype`."""
    return tir.min_value(dtype_name(dtype))


def max_value(dtype: Any) -> tir.PrimExpr:
    """The greatest finite value of `dtype`."""
    return tir.max_value(dtype_name(dtype))


def const(value: Any, dtype: Any = None) -> tir.PrimExpr:
    """A constant of `dtype`."""
    return tir.const(value, dtype_name(dtype))


def cast(value: Any, dtype: Any) -> tir.PrimExpr:
    """`value` converted to `dtype`; a constant is converted at once."""
    return tir.cast(value, dtype_name(dtype))


def reinterpret(*args: Any, dtype: Any = None) -> tir.PrimExpr:
    """`T.reinterpret("uint32", x)`: the bits of `x` as a value of another dtype."""
    if len(args) + (dtype is not None) != 2:
        raise IRError("T.reinterpret takes a dtype and a value")
    first, second = args if dtype is None else (dtype, args[0])
    dtype, value = (first, second) if isinstance(first, (str, ScalarType)) else (second, first)
    call = tir.Call(dtype_name(dtype), "reinterpret", (value,))
    source, result = dtype_info(call.args[0].dtype), dtype_info(call.dtype)
    if source == result:
        return call.args[0]
    sizes = [each.bits * each.lanes for each in (source, result)]
    if sizes[0] != sizes[1] and source.bits >= 8 and result.bits >= 8:
        raise IRError(f"cannot reinterpret {source.name} as {result.name}: their sizes differ")
    return call


def if_then_else(cond: Any, t: Any, f: Any, dtype: Any = None) -> tir.PrimExpr:
    """One of two values, of which only the chosen one is evaluated."""
    cond = tir.convert(cond)
    return tir.if_then_else(cond != 0 if dtype_info(cond.dtype).is_integer else cond, t, f)


def all(*conditions: Any) -> tir.PrimExpr:
    """Whether all the conditions hold."""
    return tir.logical_and(*conditions)


def any(*conditions: Any) -> tir.PrimExpr:
    """Whether any of the conditions holds."""
    return tir.logical_or(*conditions)
