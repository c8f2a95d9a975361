"""Find where the threads of a block must agree on whether one of them has failed a check.

A thread that fails continues to its barriers without accessing memory, so its loads give zero. If
such a value decided a loop or a branch around a barrier, that thread would diverge from the others.
So the block votes before each such decision, and exits as a whole if any of its threads has failed.
"""

from __future__ import annotations

from ...ir import children, tir
from ...passes.loop.devices.launches import has_barrier
from ...passes.loop.rewriting import is_stable, variables_in, walk_statements


def voting_statements(body: tir.Stmt) -> set[tir.Stmt]:
    """Find the loops and branches that depend on memory and control who reaches a barrier."""
    from_memory: set[tir.Var] = set()

    def reads_memory(stmt: tir.Stmt) -> bool:
        header = [part for part in children(stmt) if isinstance(part, tir.PrimExpr)]
        return not is_stable(header) or not variables_in(header).isdisjoint(from_memory)

    for stmt in walk_statements(body):
        if isinstance(stmt, tir.Bind) and reads_memory(stmt):
            from_memory.add(stmt.var)
    deciding: set[tir.Stmt] = set()
    _decides(body, False, False, deciding)
    return set(filter(reads_memory, deciding))


def _decides(stmt: tir.Stmt, loop_waits: bool, barrier_follows: bool, found: set[tir.Stmt]) -> bool:
    """Whether `stmt` holds a barrier or a jump past one. Such loops and branches go in `found`."""
    if isinstance(stmt, (tir.Break, tir.Continue, tir.Return)):
        return barrier_follows if isinstance(stmt, tir.Return) else loop_waits
    decides = has_barrier(stmt)
    if isinstance(stmt, (tir.For, tir.While)):
        loop_waits = decides
    for part in reversed([part for part in children(stmt) if isinstance(part, tir.Stmt)]):
        decides |= _decides(part, loop_waits, barrier_follows or loop_waits, found)
        barrier_follows = barrier_follows or has_barrier(part)
    if decides and isinstance(stmt, (tir.For, tir.While, tir.IfThenElse)):
        found.add(stmt)
    return decides
