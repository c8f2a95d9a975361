"""Find the buffers that are private to a function, so that a pass may move or reshape them."""

from __future__ import annotations

from typing import NamedTuple

from ...analysis.dependence import Access, Accesses, Place
from ...ir import dtype_info, tir
from .rewriting import escaping_pointers, walk_code, walk_statements


class Allocation(NamedTuple):
    """An `AllocBuffer`, its program point, and its buffer's accesses in program order."""

    statement: tir.AllocBuffer
    place: Place
    accesses: list[Access]
    analysis: Accesses

    @property
    def buffer(self) -> tir.Buffer:
        return self.statement.buffer

    @property
    def depth(self) -> int:
        """The number of loops around it."""
        return len(self.place.loops)

    @property
    def blocks(self) -> set[tir.Block]:
        """The blocks around any of its accesses."""
        return {s for access in self.accesses for s in access.path if isinstance(s, tir.Block)}


def private_allocations(func: tir.PrimFunc) -> list[Allocation]:
    """The allocations whose memory is reached only by scalar loads and stores of their buffer."""
    if not any(isinstance(each, tir.AllocBuffer) for each in walk_statements(func.body)):
        return []
    analysis, exposed = Accesses(func), _exposed_pointers(func.body)
    found = []
    for data, ((*_, statement), place) in analysis.allocations.items():
        if not isinstance(statement, tir.AllocBuffer) or data in exposed or not analysis.of(data):
            continue
        if not statement.buffer.strides and statement.buffer.elem_offset is None:
            found.append(Allocation(statement, place, analysis.of(data), analysis))
    return found


def _exposed_pointers(body: tir.Stmt) -> set[tir.Var]:
    exposed = escaping_pointers(body)
    for node in walk_code(body, (tir.Stmt, tir.MatchBufferRegion, tir.BufferLoad)):
        match node:
            case tir.DeclBuffer():
                exposed.add(node.buffer.data)
            case tir.MatchBufferRegion(source=region) | tir.BufferRealize(region=region):
                exposed.add(region.buffer.data)
            case tir.BufferLoad() | tir.BufferStore() if node.indices:
                if node.predicate is not None or dtype_info(node.indices[-1].dtype).is_vector:
                    exposed.add(node.buffer.data)
    return exposed
