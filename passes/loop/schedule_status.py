"""Distinguish kernels that are already scheduled from those that need the default rules."""

from __future__ import annotations

from ...analysis.arith import has_effects
from ...ir import find_all, tir
from ...ir.attrs import IS_SCHEDULED
from .rewriting import walk_statements


def needs_schedule(func: object) -> bool:
    if not isinstance(func, tir.PrimFunc) or func.attrs.get(IS_SCHEDULED):
        return False
    loops = find_all(func.body, tir.For)
    return (
        bool(loops)
        and all(loop.kind is tir.ForKind.SERIAL for loop in loops)
        and not find_all(func.body, tir.LaunchThread)
    )


def is_check(stmt: tir.Stmt) -> bool:
    """Whether `stmt` only makes assertions, perhaps in loops and under conditions."""
    parts = list(walk_statements(stmt))
    kinds = tir.AssertStmt, tir.Bind, tir.Block, tir.For, tir.IfThenElse, tir.SeqStmt
    asserts = any(isinstance(each, tir.AssertStmt) for each in parts)
    is_plain = asserts and all(isinstance(each, kinds) for each in parts)
    return is_plain and not any(map(has_effects, find_all(stmt, tir.Call)))
