"""Rewrite the bindings and predicates of blocks into the conventional forms that TVM prints.

No value changes, and the analyses accept any form.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce
from typing import Any

from ..analysis.arith import conjuncts
from ..ir import rewrite, tir

_MIRRORED = {tir.GE: tir.LE, tir.GT: tir.LT}


def as_digits(index: tir.PrimExpr) -> tir.PrimExpr:
    """Rewrite `index` as a flat sum by descending stride, of terms like `x % outer // inner`."""
    terms = list(_terms(index, 1))
    offset = sum(scale for term, scale in terms if term is None)
    strided = [(_digit(term), scale) for term, scale in terms if term is not None]
    # A symbolic stride counts as greater than any constant one.
    strided.sort(key=lambda each: (each[1] < 0, not isinstance(each[0], tir.Mul), -abs(each[1])))
    if not strided or strided[0][1] < 0:
        return index
    parts = [*strided, *([(tir.const(1, index.dtype), offset)] if offset else [])]
    total = reduce(
        lambda sum_, part: (tir.add if part[1] > 0 else tir.subtract)(sum_, part[0] * abs(part[1])),
        parts,
        tir.const(0, index.dtype),
    )
    return total if total.dtype == index.dtype else index


def _terms(index: tir.PrimExpr, scale: int) -> Iterator[tuple[tir.PrimExpr | None, int]]:
    """The terms of a sum with their constant factors. A constant is None, times its value."""
    match index:
        case tir.Add() | tir.Sub():
            yield from _terms(index.a, scale)
            yield from _terms(index.b, scale if isinstance(index, tir.Add) else -scale)
        case tir.Mul(b=tir.IntImm(value=factor)):
            yield from _terms(index.a, scale * factor)
        case tir.IntImm():
            yield None, scale * index.value
        case _:
            yield index, scale


def _digit(term: tir.PrimExpr) -> tir.PrimExpr:
    match term:
        case tir.FloorMod(
            a=tir.FloorDiv(a=whole, b=tir.IntImm() as inner), b=tir.IntImm() as count
        ) if min(inner.value, count.value) > 0 and _holds(term.dtype, inner.value * count.value):
            return as_digits(whole) % (inner * count) // inner
        case tir.FloorDiv() | tir.FloorMod():
            return term.replace(a=as_digits(term.a))
        case _:
            return term


def _holds(dtype: str, value: int) -> bool:
    return value <= int(tir.max_value(dtype))  # pyright: ignore[reportArgumentType]


def with_constants_apart(condition: tir.PrimExpr) -> tir.PrimExpr:
    """Move constants to one side, as in `6 <= x` for `x - 6 >= 0`. No sum may overflow."""

    def visit(node: Any) -> Any:
        if type(node) in _MIRRORED:
            node = _MIRRORED[type(node)](node.b, node.a)
        match node:
            case tir.Comparison(a=tir.Add(b=tir.IntImm()) | tir.Sub(b=tir.IntImm()) as side):
                if isinstance(node.b, tir.IntImm):
                    return node.replace(a=side.a, b=node.b - _offset(side))
            case tir.Comparison(b=tir.Add(b=tir.IntImm()) | tir.Sub(b=tir.IntImm()) as side):
                if isinstance(node.a, tir.IntImm):
                    return node.replace(a=node.a - _offset(side), b=side.a)
        return node

    return tir.logical_and(*rewrite(conjuncts(condition), after=visit))


def _offset(sum_: tir.BinaryOp) -> tir.PrimExpr:
    return sum_.b if isinstance(sum_, tir.Add) else -sum_.b
