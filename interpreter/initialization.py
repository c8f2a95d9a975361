"""Find the `init` statements that must run when a reduction's loops have no iterations."""

from __future__ import annotations

from typing import Any

from ..analysis.arith import conjuncts
from ..ir import find_all, tir


def inits_of(loop: tir.For) -> tir.Stmt | None:
    """The `init` of each block that reduces over `loop`, inside that block's other loops."""
    found = _inits(loop.body, loop.loop_var)
    return found if tir.statements(found) else None


def _variables(root: Any) -> set[tir.Var]:
    return set(find_all(root, tir.Var))


def _inits(stmt: tir.Stmt, empty: tir.Var) -> tir.Stmt:
    match stmt:
        case tir.SeqStmt():
            return tir.seq([_inits(each, empty) for each in stmt.seq])
        case tir.For():
            body = _inits(stmt.body, empty)
            return stmt.replace(body=body) if stmt.loop_var in _variables(body) else body
        case tir.Block(init=tir.Stmt() as init):
            pairs = list(zip(stmt.iter_vars, stmt.iter_values, strict=True))
            kept = [pair for pair in pairs if pair[0].kind is not tir.IterKind.REDUCE]
            axes, values = [axis for axis, _ in kept], [value for _, value in kept]
            reducing = _variables(stmt.iter_values) - _variables(values)
            if empty in reducing:
                terms = [
                    each for each in conjuncts(stmt.predicate) if not _variables(each) & reducing
                ]
                return tir.Block(
                    stmt.name_hint, axes, values, init, predicate=tir.logical_and(*terms)
                )
    return tir.seq([])
