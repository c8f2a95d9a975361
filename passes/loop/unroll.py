"""Choose the loops that `pragma_auto_unroll_max_step` asks to unroll."""

from __future__ import annotations

import math

from ...ir import children, tir
from ..manager import Pass
from .rewriting import body_pass, constant_extent, map_statements

_PRAGMA = "pragma_auto_unroll_max_step"


def UnrollLoop() -> Pass:
    """Mark inner loops as unrolled, if they run no more stores than the enclosing pragma allows.

    The code generator makes the copies, which keeps the IR small.
    """
    return body_pass("UnrollLoop", lambda func: _mark(func.body, 0))


def _mark(stmt: tir.Stmt, limit: int) -> tir.Stmt:
    if isinstance(stmt, tir.For) and isinstance(stmt.annotations.get(_PRAGMA), int):
        limit = stmt.annotations[_PRAGMA]
    elif isinstance(stmt, tir.AttrStmt) and stmt.attr_key == _PRAGMA:
        limit = stmt.value.value if isinstance(stmt.value, tir.IntImm) else limit
    marked = map_statements(stmt, lambda inner: _mark(inner, limit))
    if limit and isinstance(marked, tir.For) and marked.kind is tir.ForKind.SERIAL:
        return marked.replace(kind=tir.ForKind.UNROLLED) if _steps(marked) <= limit else marked
    return marked


def _steps(stmt: tir.Stmt) -> float:
    if isinstance(stmt, tir.BufferStore):
        return 1
    inner = sum(_steps(each) for each in children(stmt) if isinstance(each, tir.Stmt))
    if not isinstance(stmt, tir.For) or stmt.kind is tir.ForKind.VECTORIZED:
        return inner
    return (constant_extent(stmt) or math.inf) * max(inner, 1)
