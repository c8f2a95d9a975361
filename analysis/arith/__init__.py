"""Symbolic integer arithmetic: simplification, bounds and proofs.

An expression is read into a polynomial over atoms (variables, quotients, remainders, extrema),
so that equal index expressions meet in one normal form. Start reading at `analyzer.py`. It reasons
about exact integers, and `overflow.py` hides from it the arithmetic of a kernel that may wrap.
"""

from ...ir.tir import has_effects
from .analyzer import (
    Analyzer,
    ConstIntBound,
    LinearForm,
    can_prove,
    can_prove_equal,
    linear_form,
    provably_different,
    simplify,
    simplify_value,
)
from .conditions import conjuncts
from .conversion import INDEX_DTYPES
from .overflow import check_or_mark_wrapping, is_marked, mark_wrapping, marked
from .statements import analyzer_for, simplify_stmt

__all__ = [
    "INDEX_DTYPES",
    "Analyzer",
    "ConstIntBound",
    "LinearForm",
    "analyzer_for",
    "can_prove",
    "can_prove_equal",
    "check_or_mark_wrapping",
    "conjuncts",
    "has_effects",
    "is_marked",
    "linear_form",
    "mark_wrapping",
    "marked",
    "provably_different",
    "simplify",
    "simplify_stmt",
    "simplify_value",
]
