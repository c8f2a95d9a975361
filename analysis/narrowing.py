"""Compute an integer expression in a narrower dtype, without changing its value."""

from __future__ import annotations

from ..ir import dtype_info, tir
from ..ir.dtype import integer_range
from .arith import Analyzer

_MODULAR = (tir.Add, tir.Sub, tir.Mul)
"""The operations whose low bits depend only on the low bits of their operands."""


def fits_in(expr: tir.PrimExpr, dtype: str, analyzer: Analyzer) -> bool:
    """Whether every value that the integer `expr` can take is one of `dtype`."""
    least, greatest = integer_range(dtype)
    while isinstance(expr, tir.Cast) and _keeps_values(expr):
        expr = expr.value
    low, high = integer_range(expr.dtype)
    if not (least <= low and high <= greatest) and analyzer.is_index_arithmetic(expr):
        low, high = analyzer.const_int_bound(expr)
    return least <= low and high <= greatest


def _keeps_values(cast: tir.Cast) -> bool:
    if not dtype_info(cast.value.dtype).is_integer:
        return False
    (low, high), (least, greatest) = integer_range(cast.value.dtype), integer_range(cast.dtype)
    return least <= low and high <= greatest


def narrowed(expr: tir.PrimExpr, dtype: str, analyzer: Analyzer) -> tir.PrimExpr:
    """Cast the scalar integer `expr` to `dtype`, pushing the cast down as far as is exact.

    Sums and products wrap the same way in every width. Quotients, remainders and extrema are
    narrowed only where `analyzer` proves that their operands fit.
    """
    if dtype_info(expr.dtype).bits <= dtype_info(dtype).bits:
        return tir.cast(expr, dtype)
    match expr:
        case tir.Cast() if dtype_info(expr.value.dtype).is_integer:
            return narrowed(expr.value, dtype, analyzer)
        case tir.BinaryOp() if isinstance(expr, _MODULAR) or (
            fits_in(expr.a, dtype, analyzer) and fits_in(expr.b, dtype, analyzer)
        ):
            return expr.replace(
                a=narrowed(expr.a, dtype, analyzer), b=narrowed(expr.b, dtype, analyzer)
            )
        case _:
            return tir.cast(expr, dtype)
