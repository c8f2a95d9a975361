"""Move each shared or local allocation into its device kernel, or else make it global."""

from __future__ import annotations

from collections import Counter

from ....ir import children, find_all, substitute, tir
from ..rewriting import loop_variable, variables_in, walk_code, walk_statements
from .launches import allocated_pointer, is_bound, is_region, scope_of


def with_sound_scopes(body: tir.Stmt) -> tir.Stmt:
    """Change the scope to "global" for memory that outlives its kernel or its thread."""
    widened = _shared_between_threads(body) | _shared_between_kernels(body)
    return substitute(body, {pointer: _as_global(pointer) for pointer in widened})


def _as_global(pointer: tir.Var) -> tir.Var:
    return pointer.replace(
        pointer=pointer.pointer and pointer.pointer.replace(storage_scope="global")
    )


def _shared_between_threads(body: tir.Stmt) -> set[tir.Var]:
    """Find the local memory that threads each write a part of, and code outside their loop uses."""
    everywhere, found = _local_accesses(body), set()
    for loop in filter(is_bound, walk_statements(body)):
        used_outside = everywhere - _local_accesses(loop)
        found |= _written_by_some(loop.body, loop_variable(loop), False) & used_outside.keys()
    return found


def _local_accesses(root: tir.Stmt) -> Counter[tir.Var]:
    buffers = (
        node for node in walk_code(root) if isinstance(node, (tir.BufferLoad, tir.BufferStore))
    )
    return Counter(each.buffer.data for each in buffers if scope_of(each.buffer.data) == "local")


def _written_by_some(stmt: tir.Stmt, thread: tir.Var, chosen: bool) -> set[tir.Var]:
    """Find the memory for which `thread` decides which element is stored, or whether one is."""
    if isinstance(stmt, tir.BufferStore):
        return {stmt.buffer.data} if chosen or thread in variables_in(stmt.indices) else set()
    chosen = chosen or (isinstance(stmt, tir.IfThenElse) and thread in variables_in(stmt.condition))
    inside = [part for part in children(stmt) if isinstance(part, tir.Stmt)]
    return set().union(*[_written_by_some(part, thread, chosen) for part in inside])


def _shared_between_kernels(stmt: tir.Stmt) -> set[tir.Var]:
    """Find the host's non-global allocations that are not used by exactly one adjacent kernel."""
    parts = tir.statements(stmt)
    uses = {part: set(find_all(part, tir.Var)) for part in parts if declared_pointer(part) is None}
    users = Counter(pointer for used in uses.values() for pointer in used)
    own = {p for part, used in uses.items() if is_region(part) for p in used if users[p] == 1}
    allocated = {pointer for pointer in map(allocated_pointer, parts) if pointer is not None}
    found = {pointer for pointer in allocated - own if scope_of(pointer) != "global"}
    for part in parts:
        for inner in () if is_region(part) else children(part):
            if isinstance(inner, tir.Stmt):
                found |= _shared_between_kernels(inner)
    return found


def declared_pointer(stmt: tir.Stmt) -> tir.Var | None:
    """The pointer that `stmt` allocates, or declares a view of."""
    return stmt.buffer.data if isinstance(stmt, tir.DeclBuffer) else allocated_pointer(stmt)
