"""Split a kernel with very many stages into segments that are scheduled separately.

Each primitive inspects its whole function, so the work would otherwise grow quadratically.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from ...ir import find_all, tir

_MAX_STAGES = 24


class Segment(NamedTuple):
    """Neighbouring statements of a kernel, as a function with the same parameters."""

    before: Sequence[tir.Stmt]
    """The allocations that stay outside it, since later segments use them too."""
    func: tir.PrimFunc
    shared: set[tir.Var]
    """The memory that other segments use too, whose layout must stay as it is."""


def segments_of(func: tir.PrimFunc) -> list[Segment]:
    """Only a kernel of loop nests, stores and allocations is cut; any other is one segment."""
    parts = tir.statements(func.body)
    work = [part for part in parts if not isinstance(part, tir.AllocBuffer)]
    kinds = (tir.For, tir.Block, tir.BufferStore, tir.AssertStmt)
    if len(work) <= _MAX_STAGES or not all(isinstance(part, kinds) for part in work):
        return [Segment((), func, set())]
    allocations = {part.buffer.data: part for part in parts if isinstance(part, tir.AllocBuffer)}
    # Allocations move to their first users, so their sizes must not depend on what ran before.
    if find_all([each.buffer.shape for each in allocations.values()], tir.BufferLoad):
        return [Segment((), func, set())]
    runs = [work[start : start + _MAX_STAGES] for start in range(0, len(work), _MAX_STAGES)]
    used = [[var for var in find_all(run, tir.Var) if var.dtype == "handle"] for run in runs]
    user_counts = Counter(data for each in used for data in each)
    segments = []
    for run, memory in zip(runs, used, strict=True):
        shared = {data for data in memory if user_counts[data] > 1}
        first_used = [allocations.pop(data) for data in memory if data in allocations]
        own = [each for each in first_used if each.buffer.data not in shared]
        before = [each for each in first_used if each.buffer.data in shared]
        segments.append(Segment(before, func.with_body(tir.seq([*own, *run])), shared))
    return segments
