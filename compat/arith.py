"""`tvm.arith.Analyzer`, with TVM's arguments. Its solvers and its integer sets are left out.

Weft's normal form is made for proofs, and people expect shorter results from a simplifier, so
`arith_short_forms.py` chooses how a result is written.
"""

from __future__ import annotations

import enum
from typing import Any, NamedTuple

from ..analysis import arith
from ..ir import rewrite, tir
from .arith_bounds import interval, progression
from .arith_short_forms import Shortener


class ProofStrength(enum.IntEnum):
    """How hard TVM tries. Weft's one prover always uses symbolic bounds."""

    DEFAULT = 0
    SYMBOLIC_BOUND = 1


class Extension(enum.Flag):
    """TVM's optional rewrite rules. Weft has a normal form instead, so they change nothing."""

    NoExtensions = 0
    TransitivelyProveInequalities = 1
    ConvertBooleanToAndOfOrs = 2
    ApplyConstraintsToBooleanBranches = 4
    ComparisonOfProductAndSum = 8


class ConstIntBound(arith.ConstIntBound):
    """Inclusive bounds, where `NEG_INF` and `POS_INF` stand for none."""

    POS_INF = (1 << 63) - 1
    NEG_INF = -POS_INF


class ModularSet(NamedTuple):
    """The integers `coeff * x + base`."""

    coeff: int
    base: int


def _subtracting(expr: Any) -> Any:
    """`x + -1` as `x - 1`."""
    is_negative = isinstance(expr, tir.Add) and isinstance(expr.b, tir.IntImm) and expr.b.value < 0
    return expr.a - -expr.b if is_negative else expr


class Analyzer(arith.Analyzer):
    """Simplifies and bounds integer expressions, given the ranges of variables."""

    enabled_extensions = Extension.NoExtensions

    def bind(self, var: tir.Var, expr: Any, allow_override: bool = False) -> None:  # pyright: ignore[reportIncompatibleMethodOverride]
        super().bind(var, expr)

    def update(self, var: tir.Var, info: ConstIntBound, override: bool = False) -> None:
        """Say that `var` lies within bounds."""
        least, greatest = (tir.const(bound, "int64") for bound in info)
        if info.max_value - info.min_value < ConstIntBound.POS_INF - 1:
            self.bind(var, tir.Range(least, greatest - least + 1))
        elif info.min_value > ConstIntBound.NEG_INF:
            self.assume(var >= least)
        elif info.max_value < ConstIntBound.POS_INF:
            self.assume(var <= greatest)

    def constraint_scope(self, constraint: Any = None) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        return super().constraint_scope(True if constraint is None else constraint)

    def simplify(self, expr: Any, steps: int = 2) -> tir.PrimExpr:
        """The normal form of `expr`, shortened."""
        return rewrite(self.rewrite_simplify(self.canonical_simplify(expr)), after=_subtracting)

    def canonical_simplify(self, expr: Any) -> tir.PrimExpr:  # pyright: ignore[reportIncompatibleMethodOverride]
        """Weft's normal form of `expr`."""
        return arith.Analyzer(self).simplify(expr)

    def rewrite_simplify(self, expr: Any) -> tir.PrimExpr:  # pyright: ignore[reportIncompatibleMethodOverride]
        """`expr`, changed only where that makes it shorter."""
        return Shortener(arith.Analyzer(self)).shorten(tir.convert(expr))

    def can_prove(self, expr: Any, strength: Any = ProofStrength.DEFAULT) -> bool:  # pyright: ignore[reportIncompatibleMethodOverride]
        return arith.Analyzer(self).can_prove(expr) or tir.is_const(self.simplify(expr), 1)

    def const_int_bound(self, expr: Any) -> ConstIntBound:
        least, greatest = interval(tir.convert(expr), arith.Analyzer(self))
        return ConstIntBound(
            max(least, ConstIntBound.NEG_INF), min(greatest, ConstIntBound.POS_INF)
        )

    def modular_set(self, expr: Any) -> ModularSet:
        """The step between the values of `expr`, and its remainder."""
        return ModularSet(*progression(tir.convert(expr), arith.Analyzer(self)))
