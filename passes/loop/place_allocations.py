"""Move each allocation into the innermost loop whose iterations do not share its contents."""

from __future__ import annotations

from collections import defaultdict

from ...analysis.regions import with_inferred_regions
from ...ir import tir
from ..manager import Pass
from .devices.launches import is_thread_loop
from .private_allocations import Allocation, private_allocations
from .rewriting import (
    Loop,
    body_pass,
    defined_in,
    is_concurrent,
    is_stable,
    jumps,
    loop_variable,
    map_statements,
    walk_statements,
)


def PlanAndUpdateBufferAllocationLocation() -> Pass:
    """Move each allocation into the loops that hold all its accesses, as far as is safe.

    It is safe if an iteration reads only what it has written itself, or if the loop is parallel. In
    code that still has blocks, a new block without axes holds the allocation.
    """
    return body_pass("PlanAndUpdateBufferAllocationLocation", _place)


def _place(func: tir.PrimFunc) -> tir.Stmt:
    moved: set[tir.Stmt] = set()
    arrivals: defaultdict[tir.Stmt, list[tir.Stmt]] = defaultdict(list)
    for allocation in private_allocations(func):
        if (home := _target_loop(allocation)) is not None:
            moved.add(allocation.statement)
            arrivals[home].append(allocation.statement)

    def rebuild(stmt: tir.Stmt) -> tir.Stmt:
        if stmt in moved:
            return tir.Evaluate(0)
        if stmt in arrivals and isinstance(stmt, (tir.For, tir.LaunchThread)):
            body = tir.seq([*arrivals[stmt], rebuild(stmt.body)])
            if any(isinstance(each, tir.Block) for each in walk_statements(body)):
                body = with_inferred_regions(
                    tir.Block("", (), (), body, span=stmt.span), func.buffers
                )
            return stmt.replace(body=body)
        stmt = map_statements(stmt, rebuild)
        return _without_inner_regions(stmt) if isinstance(stmt, tir.Block) else stmt

    return rebuild(func.body) if moved else func.body


def _without_inner_regions(block: tir.Block) -> tir.Block:
    """`block` without the regions of the buffers that are now allocated inside it."""
    inner = defined_in(block)
    reads, writes = (
        [r for r in each if r.buffer not in inner] for each in (block.reads, block.writes)
    )
    return block.replace(reads=reads, writes=writes)


def _target_loop(allocation: Allocation) -> Loop | None:
    """Choose the loop to move `allocation` into, or return None to leave it."""
    if not is_stable(allocation.buffer.shape):
        return None
    loops = _candidates(allocation)
    # Parallel iterations are independent, so only the innermost serial loop needs a proof.
    for position in reversed(range(len(loops))):
        if not is_concurrent(loops[position]):
            if _is_private(allocation, loops[position]):
                break
            del loops[position:]
    # The threads of a block share all memory that is not local.
    while loops and allocation.buffer.scope() != "local" and is_thread_loop(loops[-1]):
        loops.pop()
    return loops[-1] if loops else None


def _candidates(allocation: Allocation) -> list[Loop]:
    """The loops inside the allocation's scope that hold all its accesses, outermost first."""
    loops: list[Loop] = []
    for stmts in zip(*[access.path for access in allocation.accesses], strict=False):
        stmt = stmts[0]
        if any(each is not stmt for each in stmts) or isinstance(stmt, tir.While):
            break
        if not isinstance(stmt, (tir.For, tir.LaunchThread)):
            continue
        var = loop_variable(stmt)
        if var in allocation.place.depths:
            continue
        is_shared = allocation.buffer.scope() == "global" and is_thread_loop(stmt)
        is_vector = isinstance(stmt, tir.For) and stmt.kind is tir.ForKind.VECTORIZED
        if is_shared or is_vector or any(var not in a.place.depths for a in allocation.accesses):
            break
        loops.append(stmt)
    return loops


def _is_private(allocation: Allocation, loop: Loop) -> bool:
    """Whether each iteration of `loop` reads only what it has written."""
    var = loop_variable(loop)
    return not jumps(loop) and all(
        allocation.analysis.is_covered(access, access.place.depths[var] + 1)
        for access in allocation.accesses
        if not access.writes
    )
