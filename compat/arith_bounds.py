"""Constant bounds and strides of the operations that Weft's normal form does not look into."""

from __future__ import annotations

import math
from itertools import product
from typing import Any

from ..analysis import arith
from ..ir import dtype_info, substitute, tir
from ..ir.dtype import integer_range

Interval = tuple[Any, Any]
"""Inclusive bounds: integers, or infinities."""

_EVERYTHING = -math.inf, math.inf


def interval(expr: tir.PrimExpr, analyzer: arith.Analyzer) -> Interval:
    """The analyzer's bounds of `expr`, narrowed by those that follow from its operands' bounds."""
    least, greatest = _from_operands(expr, analyzer)
    if dtype_info(expr.dtype).is_integer and dtype_info(expr.dtype).lanes == 1:
        known = analyzer.const_int_bound(expr)
        return max(least, known.min_value), min(greatest, known.max_value)
    return least, greatest


def _of_dtype(dtype: str) -> Interval:
    info = dtype_info(dtype)
    if info.is_float or info.scalar in ("int64", "handle"):
        return _EVERYTHING
    return integer_range(info.scalar)


def _hull(*values: Any) -> Interval:
    return _EVERYTHING if any(map(math.isnan, values)) else (min(values), max(values))


def _divided(a: Any, b: Any, rounds_down: bool) -> Any:
    if math.isinf(a):
        return a if b > 0 else -a
    if math.isinf(b):
        return -1 if rounds_down and a * b < 0 else 0
    return a // b if rounds_down or a * b >= 0 else -(-a // b)


def _from_operands(expr: tir.PrimExpr, analyzer: arith.Analyzer) -> Interval:
    def of(operand: tir.PrimExpr) -> Interval:
        return interval(operand, analyzer)

    match expr:
        case tir.Cast():
            (least, greatest), (lowest, highest) = of(expr.value), _of_dtype(expr.dtype)
            is_exact = not dtype_info(expr.dtype).is_float or max(-least, greatest) <= 256
            fits = is_exact and lowest <= least and greatest <= highest
            return (least, greatest) if fits else (lowest, highest)
        case tir.Broadcast():
            return of(expr.value)
        case tir.Ramp(scalable=False):
            return _hull(*of(expr.base), *of(expr.base + expr.stride * (expr.lanes - 1)))
        case tir.Let():
            return of(substitute(expr.body, {expr.var: expr.value}))
        case tir.Select():
            return _hull(*of(expr.true_value), *of(expr.false_value))
        case tir.Call(op="shift_right", args=(value, tir.IntImm(value=bits))) if 0 <= bits < 64:
            return _hull(*(_divided(end, 1 << bits, True) for end in of(value)))
        case tir.Call(op="bitwise_and"):
            limits = [greatest for least, greatest in map(of, expr.args) if least >= 0]
            return (0, min(limits)) if limits else _of_dtype(expr.dtype)
        case tir.BinaryOp() if dtype_info(expr.dtype).is_integer:
            return _of_arithmetic(expr, of(expr.a), of(expr.b))
    return _of_dtype(expr.dtype)


def _of_arithmetic(expr: tir.BinaryOp, a: Interval, b: Interval) -> Interval:
    divisors = [each for each in (*b, -1, 1) if each and b[0] <= each <= b[1]]
    largest_remainder = max(-b[0], b[1]) - 1
    match expr:
        case tir.Add():
            return a[0] + b[0], a[1] + b[1]
        case tir.Sub():
            return a[0] - b[1], a[1] - b[0]
        case tir.Mul():
            return _hull(*(x * y if x and y else 0 for x, y in product(a, b)))
        case tir.Min():
            return min(a[0], b[0]), min(a[1], b[1])
        case tir.Max():
            return max(a[0], b[0]), max(a[1], b[1])
        case tir.Div() | tir.FloorDiv() if divisors:
            rounds_down = isinstance(expr, tir.FloorDiv)
            return _hull(*(_divided(x, y, rounds_down) for x, y in product(a, divisors)))
        case tir.Mod() if divisors:
            return max(min(a[0], 0), -largest_remainder), min(max(a[1], 0), largest_remainder)
        case tir.FloorMod():
            return min(b[0] + 1, 0), max(b[1] - 1, 0)
    return _of_dtype(expr.dtype)


def progression(expr: tir.PrimExpr, analyzer: arith.Analyzer) -> tuple[int, int]:
    """A step and a base such that `expr` is `step * x + base`. A constant has the step 0."""
    terms, base = analyzer.linear_form(expr)
    step = 0
    for term, coefficient in terms:
        own_step, own_base = _of_term(term, analyzer)
        step, base = math.gcd(step, own_step * coefficient), base + own_base * coefficient
    return step, base % step if step else base


def _of_term(term: tir.PrimExpr, analyzer: arith.Analyzer) -> tuple[int, int]:
    match term:
        case tir.Min(a=a, b=b) | tir.Max(a=a, b=b) | tir.Select(true_value=a, false_value=b):
            (step, base), (other_step, other) = progression(a, analyzer), progression(b, analyzer)
            return math.gcd(step, other_step, base - other), base
        case tir.Mod(b=tir.IntImm(value=divisor)) | tir.FloorMod(b=tir.IntImm(value=divisor)):
            step, base = progression(term.a, analyzer)
            return math.gcd(step, divisor), base
        case tir.Call(op="shift_right", args=(value, tir.IntImm(value=bits))) if 0 <= bits < 31:
            return progression(value // (1 << bits), analyzer)
    return 1, 0
