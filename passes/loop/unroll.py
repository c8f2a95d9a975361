"""Choose the loops that `pragma_auto_unroll_max_step` asks to unroll, and copy their bodies."""

from __future__ import annotations

import math

from ...ir import children, substitute, tir
from ..manager import Pass, pass_factory
from .rewriting import (
    body_pass,
    constant_extent,
    fresh_copy,
    jumps,
    map_statements,
    rewrite_statements,
)

_PRAGMA = "pragma_auto_unroll_max_step"
_MAX_COPIED_STORES = 4096


@pass_factory
def UnrollLoop(auto_max_step: int = 0, explicit_unroll: bool = False) -> Pass:
    """Mark inner loops as unrolled, if they run no more stores than the enclosing pragma allows.

    Args:
        auto_max_step: The limit outside any pragma.
        explicit_unroll: Whether to replace each unrolled loop of up to 4,096 stores with copies of
            its body. By default the code generator makes the copies, which keeps the IR small.
    """

    def unrolled(func: tir.PrimFunc) -> tir.Stmt:
        body = _mark(func.body, auto_max_step)
        return rewrite_statements(body, _copied) if explicit_unroll else body

    return body_pass("UnrollLoop", unrolled)


def _copied(stmt: tir.Stmt) -> tir.Stmt:
    if not (isinstance(stmt, tir.For) and stmt.kind is tir.ForKind.UNROLLED):
        return stmt
    is_counted = stmt.step is None and isinstance(stmt.min, tir.IntImm) and not jumps(stmt.body)
    if not is_counted or _steps(stmt) > _MAX_COPIED_STORES:
        return stmt
    values = (stmt.min + step for step in range(constant_extent(stmt) or 0))
    return tir.seq(fresh_copy(substitute(stmt.body, {stmt.loop_var: each})) for each in values)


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
