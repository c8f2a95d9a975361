"""Comparisons, logical operators and bitwise operators, with broadcasting."""

from __future__ import annotations

import numpy as np

from ...ir import dtype_info, tir
from ...ir.relax import Expr
from ...ir.tir import PrimExpr
from .bases import Binary


class _Comparison(Binary):
    gives = "bool"


class Equal(_Comparison):
    """Whether `x1 == x2`."""

    name = "equal"
    meaning = np.equal
    element = staticmethod(tir.equal)


class NotEqual(_Comparison):
    """Whether `x1 != x2`."""

    name = "not_equal"
    meaning = np.not_equal
    element = staticmethod(tir.not_equal)


class Less(_Comparison):
    """Whether `x1 < x2`."""

    name = "less"
    meaning = np.less
    element = staticmethod(tir.less)


class LessEqual(_Comparison):
    """Whether `x1 <= x2`."""

    name = "less_equal"
    meaning = np.less_equal
    element = staticmethod(tir.less_equal)


class Greater(_Comparison):
    """Whether `x1 > x2`."""

    name = "greater"
    meaning = np.greater

    def element(self, x1: PrimExpr, x2: PrimExpr) -> PrimExpr:
        return tir.less(x2, x1)


class GreaterEqual(_Comparison):
    """Whether `x1 >= x2`."""

    name = "greater_equal"
    meaning = np.greater_equal

    def element(self, x1: PrimExpr, x2: PrimExpr) -> PrimExpr:
        return tir.less_equal(x2, x1)


class _LogicalOperator(Binary):
    """A logical operator. Nonzero is true, and the result is 1 or 0 in the operands' dtype."""

    widens = False

    def gradient(self, upstream: Expr, x1: Expr, x2: Expr) -> tuple[None, None]:
        return None, None


class LogicalAnd(_LogicalOperator):
    """Whether both are nonzero, in their dtype."""

    name = "logical_and"
    meaning = np.logical_and

    def element(self, x1: PrimExpr, x2: PrimExpr) -> PrimExpr:
        return tir.bitwise_and(x1.astype("bool"), x2.astype("bool"))


class LogicalOr(_LogicalOperator):
    """Whether either is nonzero, in their dtype."""

    name = "logical_or"
    meaning = np.logical_or

    def element(self, x1: PrimExpr, x2: PrimExpr) -> PrimExpr:
        return tir.bitwise_or(x1.astype("bool"), x2.astype("bool"))


class LogicalXor(_LogicalOperator):
    """Whether exactly one is nonzero, in their dtype."""

    name = "logical_xor"
    meaning = np.logical_xor

    def element(self, x1: PrimExpr, x2: PrimExpr) -> PrimExpr:
        return x1.astype("bool") != x2.astype("bool")


class _Bitwise(Binary):
    accepts = "bool int uint"


class BitwiseAnd(_Bitwise):
    """The bits that both have."""

    name = "bitwise_and"
    meaning = np.bitwise_and
    element = staticmethod(tir.bitwise_and)


class BitwiseOr(_Bitwise):
    """The bits that either has."""

    name = "bitwise_or"
    meaning = np.bitwise_or
    element = staticmethod(tir.bitwise_or)


class BitwiseXor(_Bitwise):
    """The bits that exactly one has."""

    name = "bitwise_xor"
    meaning = np.bitwise_xor
    element = staticmethod(tir.bitwise_xor)


def _shift_fits(count: PrimExpr) -> PrimExpr:
    return tir.logical_and(count >= 0, count < dtype_info(count.dtype).bits)


class LeftShift(Binary):
    """`x1 << x2`; zero if the count is negative or not less than the dtype's width."""

    name = "left_shift"
    accepts = "int uint"
    meaning = np.left_shift

    def element(self, x1: PrimExpr, x2: PrimExpr) -> PrimExpr:
        return tir.select(_shift_fits(x2), x1 << (x2 & (dtype_info(x2.dtype).bits - 1)), 0)


class RightShift(Binary):
    """`x1 >> x2`; a count that is negative or too great leaves only the sign."""

    name = "right_shift"
    accepts = "int uint"
    meaning = np.right_shift

    def element(self, x1: PrimExpr, x2: PrimExpr) -> PrimExpr:
        info = dtype_info(x1.dtype)
        sign = x1 >> (info.bits - 1) if info.kind == "int" else 0
        return tir.select(_shift_fits(x2), x1 >> (x2 & (info.bits - 1)), sign)
