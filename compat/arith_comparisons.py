"""Write a comparison of integers with `<`, `<=`, `==` or `!=`, and with the least on each side."""

from __future__ import annotations

from collections.abc import Callable

from ..ir import tir
from .arith_sums import Sum

_MIRRORED = {tir.GT: tir.LT, tir.GE: tir.LE}


def mirrored(comparison: tir.Comparison) -> tir.Comparison:
    """`a > b` as `b < a`, and `a >= b` as `b <= a`."""
    kind = _MIRRORED.get(type(comparison))
    return comparison if kind is None else kind(comparison.b, comparison.a, span=comparison.span)


def solved(
    comparison: tir.Comparison,
    shorten: Callable[[tir.PrimExpr], tir.PrimExpr],
    can_prove: Callable[[tir.PrimExpr], bool],
) -> tir.PrimExpr:
    """`comparison` without the terms and factors that its sides share.

    Args:
        comparison: An undecided comparison of exact integers, without `>` or `>=`.
        shorten: Simplifies the expressions that this function makes.
        can_prove: Tells whether a condition is known to hold.
    """
    kind, dtype = type(comparison), comparison.a.dtype
    difference = Sum.read(shorten(tir.Sub(comparison.a, comparison.b)))
    if not difference.terms:
        return comparison
    if kind in (tir.EQ, tir.NE):
        return _equation(kind, difference)
    # From here on the comparison is `difference < 0`.
    difference = difference._replace(offset=difference.offset - (kind is tir.LE))
    difference = difference.divided(difference.content)
    if len(difference.terms) == 1:
        ((term, sign),), bound = difference.terms, -difference.offset
        match term:
            case (
                tir.FloorDiv(b=tir.IntImm(value=divisor)) | tir.Div(b=tir.IntImm(value=divisor))
            ) if divisor > 0 and (isinstance(term, tir.FloorDiv) or can_prove(term.a >= 0)):
                limit = bound * divisor if sign > 0 else (bound - 1) * divisor + 1
                return shorten(_inequality(kind, Sum.of([(term.a, sign)], -limit, dtype)))
            case tir.Min() | tir.Max():
                each = (Sum.of([(side, sign)], -bound, dtype) for side in (term.a, term.b))
                parts = [shorten(_inequality(kind, side)) for side in each]
                if any(isinstance(part, tir.IntImm) for part in parts):
                    either = isinstance(term, tir.Min) == (sign > 0)
                    return (tir.logical_or if either else tir.logical_and)(*parts)
    return _inequality(kind, difference)


def _sides(difference: Sum) -> tuple[tir.PrimExpr, tir.PrimExpr]:
    """Two sums without subtractions, whose difference is `difference`."""
    left = tuple(each for each in difference.terms if each[1] > 0)
    right = tuple((term, -coefficient) for term, coefficient in difference.terms if coefficient < 0)
    offset, dtype = difference.offset, difference.dtype
    on_left = offset if not left or (right and offset > 0) else 0
    return Sum(left, on_left, dtype).write(), Sum(right, on_left - offset, dtype).write()


def _inequality(kind: type[tir.Comparison], difference: Sum) -> tir.PrimExpr:
    """`difference < 0`, as a comparison of `kind` unless the other kind needs no constant."""
    has_two_sides = len({coefficient > 0 for _, coefficient in difference.terms}) == 2
    if has_two_sides and difference.offset in (0, -1):
        kind = tir.LE if difference.offset else tir.LT
    return kind(*_sides(difference._replace(offset=difference.offset + (kind is tir.LE))))


def _equation(kind: type[tir.Comparison], difference: Sum) -> tir.PrimExpr:
    if difference.offset % difference.content:
        return tir.convert(kind is tir.NE)
    left, right = _sides(difference.divided(difference.content))
    return kind(right, left) if isinstance(left, tir.IntImm) else kind(left, right)
