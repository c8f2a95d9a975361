"""Identities whose right side TVM's users expect, although it need not be the shorter one.

They hold for exact integers. None gives a form that another one takes back.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..ir import structural_equal, tir
from .arith_sums import Sum

OPPOSITE: dict[type, Any] = {tir.Min: tir.Max, tir.Max: tir.Min, tir.And: tir.Or, tir.Or: tir.And}
REMAINDERS: dict[type, Any] = {tir.FloorDiv: tir.FloorMod, tir.Div: tir.Mod}

Prover = Callable[[tir.PrimExpr], bool]


def preferred_integer(expr: Any, can_prove: Prover) -> tir.PrimExpr | None:
    """The form that is preferred to the integer `expr`, or None."""
    if isinstance(expr, (tir.Min, tir.Max)):
        return _extremum(expr)
    match expr:
        case tir.Mod(b=tir.IntImm(value=c)) if c < 0:
            return tir.truncmod(expr.a, -c)
        case tir.Div(a=tir.Min() | tir.Max() as x, b=tir.IntImm(value=c)) if c > 0:
            if any(_is_multiple(each, c) for each in (x.a, x.b)):
                return type(x)(tir.truncdiv(x.a, c), tir.truncdiv(x.b, c))
        case tir.FloorDiv(a=tir.Sub(a=x, b=tir.FloorMod() as rest), b=tir.IntImm() as c):
            if structural_equal((rest.a, rest.b), (x, c)):
                return x // c
        case tir.Sub(a=tir.BinaryOp(b=tir.IntImm(value=c)) as x, b=tir.BinaryOp() as y) if c > 0:
            if type(x) is type(y) in REMAINDERS and tir.is_const(y.b, c):
                return _difference_of_quotients(x, y, can_prove)
    return None


def _is_multiple(expr: tir.PrimExpr, divisor: int) -> bool:
    total = Sum.read(expr)
    return total.content % divisor == total.offset % divisor == 0


def _extremum(expr: tir.BinaryOp) -> tir.PrimExpr | None:
    kind: Any = type(expr)
    match expr.a, expr.b:
        case tir.Sub(a=tir.IntImm() as first, b=x), tir.IntImm() as second:
            return first - OPPOSITE[kind](x, first - second)
        case tir.BinaryOp(b=tir.IntImm()) as inner, y if type(inner) is kind:
            return None if isinstance(y, tir.IntImm) else kind(kind(inner.a, y), inner.b)
        case tir.BinaryOp(b=tir.IntImm(value=c)) as x, tir.BinaryOp() as y if c < 0:
            if type(x) is type(y) in REMAINDERS and tir.is_const(y.b, c):
                return type(x)(OPPOSITE[kind](x.a, y.a), x.b)
    return None


def _difference_of_quotients(x: Any, y: Any, can_prove: Prover) -> tir.PrimExpr | None:
    """`(a + d) // c - a // c` is `(a % c + d) // c`."""
    step = Sum.read(tir.Sub(x.a, y.a))
    if step.terms or (isinstance(x, tir.Div) and not (step.offset >= 0 and can_prove(y.a >= 0))):
        return None
    return type(x)(REMAINDERS[type(x)](y.a, y.b) + step.offset, y.b)


def preferred_condition(expr: Any, can_prove: Prover) -> tir.PrimExpr | None:
    """The form that is preferred to a condition on integers, or None."""
    match expr:
        case tir.EQ(a=tir.Mul(a=x, b=y), b=tir.IntImm(value=0)) if not isinstance(y, tir.IntImm):
            return tir.Or(tir.EQ(x, expr.b), tir.EQ(y, expr.b))
        case tir.LE(a=tir.FloorMod() | tir.Mod() as rest, b=tir.IntImm(value=0)):
            return tir.EQ(rest, expr.b) if can_prove(rest >= 0) else None
        case tir.LT(a=tir.Min() | tir.Max() as x, b=tir.Var() as z):
            return (tir.Or if isinstance(x, tir.Min) else tir.And)(x.a < z, x.b < z)
        case tir.LT(a=tir.Var() as z, b=tir.Min() | tir.Max() as x):
            return (tir.And if isinstance(x, tir.Min) else tir.Or)(z < x.a, z < x.b)
        case tir.Or(a=tir.LT() as less, b=tir.LT() as other):
            is_mirror = structural_equal((less.a, less.b), (other.b, other.a))
            return tir.NE(less.a, less.b) if is_mirror else None
        case (
            tir.Or(a=tir.LT() as less, b=tir.EQ() as same)
            | tir.Or(a=tir.EQ() as same, b=tir.LT() as less)
        ):
            sides = (same.a, same.b), (same.b, same.a)
            if any(structural_equal((less.a, less.b), each) for each in sides):
                return tir.LE(less.a, less.b)
        case tir.And(
            a=tir.EQ(a=tir.FloorDiv() as whole, b=tir.IntImm(value=times)),
            b=tir.EQ(a=tir.FloorMod(b=tir.IntImm(value=c)) as rest, b=tir.IntImm(value=extra)),
        ) if 0 <= extra < c and structural_equal((whole.a, whole.b), (rest.a, rest.b)):
            return tir.EQ(whole.a, tir.const(times * c + extra, whole.dtype))
    return None
