"""Transcendental functions of float32, inlined as polynomials so that they vectorise.

The coefficients are minimax fits of the relative error over the stated intervals.
Scalars use the same code, so a result does not depend on how its loop was scheduled.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from .frame import any_lane
from .ir_builder import Operand, Value

# ln 2 in two parts, the first so short that its product with an exponent is exact.
_LN2_HIGH = 0.693359375
_LN2_LOW = math.log(2) - _LN2_HIGH
# Adding this rounds to an integer, and leaves the exponent field of half its power in the low bits.
_ROUNDER = 1.5 * 2**23 + 126
_LIFT = 26
_LARGEST_PLAIN_POWER = 125

# exp(r) for |r| <= ln(2) / 2.
_EXP = (1.0, 1.0, 0.49999994, 0.1666652, 0.041668393, 0.008368781, 0.0013814466)
# (log(1 + r) - r) / r^2 for 1 + r between sqrt(1/2) and sqrt(2).
_LOG = (
    *(-0.49999988, 0.33333325, -0.25001583, 0.20001979, -0.16609073),
    *(0.14181736, -0.13242969, 0.12904929, -0.076224096),
)
# erf(x) / x and tanh(x) / x as quotients of polynomials in x^2, up to where they round to 1.
_ERF_LIMIT = 3.92
_ERF_TOP = (1.1283791, 0.19040725, 0.052748833, 0.0037656524, 0.00028488383, 2.0500852e-06)
_ERF_BOTTOM = (1.0, 0.50207675, 0.11410944, 0.014969287, 0.0011625447, 3.809175e-05)
_TANH_LIMIT = 9.02
_TANH_TOP = (1.0, 0.13379717, 0.003494034, 2.0583473e-05, 1.3319063e-08)
_TANH_BOTTOM = (1.0, 0.46713033, 0.025871072, 0.0003283092, 7.7620155e-07)
# sin(r) / r in r^2, for |r| <= pi / 2. These are Taylor's coefficients.
_SINE = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(7))
# Pi in two parts, the first so short that its product with a count of quarter turns is exact.
_PI_HIGH = math.floor(math.pi * 2**28) / 2**28
_PI_LOW = math.pi - _PI_HIGH + math.sin(math.pi)
_LARGEST_ANGLE = 2.0**20


def _multiply_add(a: Value, b: Operand, c: Operand) -> Value:
    return a.intrinsic("fmuladd", b, c)


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = _multiply_add(total, x, coefficient)
    return total


def _clamped(x: Value, least: float, greatest: float) -> Value:
    """NaN stays."""
    x = (x > greatest).select(greatest, x)
    return (x < least).select(least, x)


def _power_of_two(x: Value, factor: float, remainder: Callable[[Value, Value], Value]) -> Value:
    """`2^(x * factor)`, as `2^n * exp(remainder(x, n))` for a whole number `n`.

    The scale is half of `2^n`, so that it is zero and infinity at the ends of the range. A negative
    power is first computed `2^_LIFT` times too large, so that a subnormal result is rounded once.
    A far smaller one is a product with zero, which unlike an underflow slows no processor.
    A vector with no lane near either end skips those steps, which would not change its bits.
    """

    def scaled(x: Value, rounder: Operand) -> Value:
        rounded = _multiply_add(x, factor, rounder)
        scale = (rounded.bitcast("i32") << 23).bitcast("float")
        return _polynomial(remainder(x, rounded - rounder), [2 * each for each in _EXP]) * scale

    def anywhere() -> Value:
        clamped = _clamped(x, -(126 + _LIFT) / factor, 129 / factor)
        is_negative = clamped < 0.0
        power = scaled(clamped, is_negative.select(_ROUNDER + _LIFT, x.like(_ROUNDER)))
        return power * is_negative.select(2.0**-_LIFT, x.like(1.0))

    if x.type.lanes == 1:
        return anywhere()
    is_extreme = any_lane(x.intrinsic("fabs") > _LARGEST_PLAIN_POWER / factor)
    return x.code.choose(is_extreme, anywhere, lambda: scaled(x, _ROUNDER), unlikely=True)


def exp(x: Value) -> Value:
    def remainder(x: Value, n: Value) -> Value:
        return _multiply_add(n, -_LN2_LOW, _multiply_add(n, -_LN2_HIGH, x))

    return _power_of_two(x, 1 / math.log(2), remainder)


def exp2(x: Value) -> Value:
    return _power_of_two(x, 1.0, lambda x, n: (x - n) * math.log(2))


def _split_logarithm(x: Value) -> tuple[Value, Value]:
    """`e` and `log(m)`, where a positive `x` is `m * 2^e` and `m` is near 1."""
    is_subnormal = x < 2.0**-126
    bits = is_subnormal.select(x * 2.0**23, x).bitcast("i32")
    exponent = (bits - x.like(math.sqrt(0.5)).bitcast("i32")).apply("ashr", 23)
    rest = (bits - (exponent << 23)).bitcast("float") - 1.0
    exponent = is_subnormal.select(exponent - 23, exponent).convert("sitofp", "float")
    return exponent, _multiply_add(rest * rest, _polynomial(rest, _LOG), rest)


def _with_logarithm_edges(x: Value, result: Value) -> Value:
    result = (x < math.inf).select(result, x)
    return x.equals(0.0).select(-math.inf, (x < 0.0).select(math.nan, result))


def log(x: Value) -> Value:
    exponent, fraction = _split_logarithm(x)
    result = _multiply_add(exponent, _LN2_HIGH, _multiply_add(exponent, _LN2_LOW, fraction))
    return _with_logarithm_edges(x, result)


def log2(x: Value) -> Value:
    exponent, fraction = _split_logarithm(x)
    return _with_logarithm_edges(x, _multiply_add(fraction, 1 / math.log(2), exponent))


def log1p(x: Value) -> Value:
    # The quotient undoes the rounding of the sum.
    total = x + 1.0
    corrected = log(total) * (x / (total - 1.0))
    return (total.equals(1.0) | x.equals(math.inf)).select(x, corrected)


def _saturating(x: Value, limit: float, top: Sequence[float], bottom: Sequence[float]) -> Value:
    """An odd function that is 1 from `limit` on."""
    square = x * x
    square = (square > limit**2).select(limit**2, square)
    # Beyond the limit the quotient is constant, so the product passes 1 and is cut back to it.
    return _clamped(x * (_polynomial(square, top) / _polynomial(square, bottom)), -1.0, 1.0)


def erf(x: Value) -> Value:
    return _saturating(x, _ERF_LIMIT, _ERF_TOP, _ERF_BOTTOM)


def tanh(x: Value) -> Value:
    return _saturating(x, _TANH_LIMIT, _TANH_TOP, _TANH_BOTTOM)


def sine(x: Value, is_cosine: bool, of_any_angle: Callable[[Value], Value]) -> Value:
    """The sine or cosine, by way of float64. Huge angles are left to `of_any_angle`."""
    wide, rounder, shift = x.convert("fpext", "double"), 1.5 * 2**52, 0.5 * is_cosine
    rounded = _multiply_add(wide, 1 / math.pi, shift) + rounder
    half_turns = rounded - rounder - shift
    rest = _multiply_add(half_turns, -_PI_LOW, _multiply_add(half_turns, -_PI_HIGH, wide))
    bits = (rest * _polynomial(rest * rest, _SINE)).bitcast("i64") ^ (rounded.bitcast("i64") << 63)
    result = bits.bitcast("double").convert("fptrunc", "float")
    is_huge = x.intrinsic("fabs") > _LARGEST_ANGLE

    def mended() -> Value:
        return is_huge.select(of_any_angle(x), result)

    return x.code.choose(any_lane(is_huge), mended, lambda: result, unlikely=True)


POLYNOMIALS: dict[str, Callable[[Value], Value]] = {
    each.__name__: each for each in (exp, exp2, log, log2, log1p, erf, tanh)
}
