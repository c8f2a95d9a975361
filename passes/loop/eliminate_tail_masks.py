"""Remove the mask from a partial vector whose extra lanes fall in a buffer's unused padding."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

from ...analysis.arith import Analyzer, conjuncts, has_effects
from ...analysis.dependence import Access, Place
from ...ir import rewrite, structural_equal, substitute, tir
from ..manager import Pass
from .private_allocations import Allocation, private_allocations
from .rewriting import (
    body_pass,
    guarded,
    is_integer_division,
    is_stable,
    may_fail,
    variables_in,
    walk_code,
    walk_statements,
)


def FillSpareLanes() -> Pass:
    """Remove the lane mask from a store to a private buffer, if the extra lanes are never read.

    A tile of accumulators then needs no masks. Loads that might be out of bounds keep their mask.
    """
    return body_pass("FillSpareLanes", _fill)


class _Candidate(NamedTuple):
    """A store whose `guard` can be dropped. `others` and `place` describe where it then runs."""

    branch: tir.Stmt
    store: tir.BufferStore
    guard: tir.LT
    others: tir.PrimExpr
    place: Place


def _fill(func: tir.PrimFunc) -> tir.Stmt:
    loops = [each for each in walk_statements(func.body) if isinstance(each, tir.For)]
    bodies = [loop.body for loop in loops if loop.kind is tir.ForKind.VECTORIZED]
    if not any(isinstance(body, tir.IfThenElse) for body in bodies):
        return func.body
    candidates: list[_Candidate] = []
    # Extra lanes that nothing writes may hold subnormal numbers, which make arithmetic slow.
    unfilled: set[tir.Buffer] = set()
    for allocation in private_allocations(func):
        found = [_candidate(allocation, each) for each in allocation.accesses if each.writes]
        candidates += filter(None, found)
        if not all(found):
            unfilled.add(allocation.buffer)
    changes: dict[Any, tir.Stmt] = {each.branch: _unguarded(each, unfilled) for each in candidates}
    return rewrite(func.body, before=changes.get) if changes else func.body


def _candidate(allocation: Allocation, write: Access) -> _Candidate | None:
    match write.path[-3:]:
        case (
            tir.For(kind=tir.ForKind.VECTORIZED) as lanes,
            tir.IfThenElse(else_case=None) as branch,
            tir.BufferStore() as store,
        ) if is_stable([branch.condition, write.indices]) and not has_effects(store.value):
            tests = conjuncts(branch.condition)
        case _:
            return None
    on_lanes = [test for test in tests if lanes.loop_var in variables_in(test)]
    if len(on_lanes) != 1 or not isinstance(guard := on_lanes[0], tir.LT):
        return None
    others = [test for test in tests if test is not guard]
    risky = [node.b for node in walk_code(store) if is_integer_division(node) and may_fail(node)]
    is_tail = tir.is_const(Analyzer().stride(guard.a - guard.b, lanes.loop_var), 1)
    if (
        not is_tail
        or not is_stable(risky)
        or lanes.loop_var in variables_in(write.place.resolve(risky))
    ):
        return None
    # Lane-invariant code stays as safe as before if it runs only when the first lane would have.
    condition = tir.logical_and(*others, substitute(guard, {lanes.loop_var: lanes.min}))
    place = replace(write.place, conditions=write.place.conditions[:-1]).under(condition)
    if _stays_inside(store, place) and _masks_only_unread(allocation, write, guard):
        return _Candidate(branch, store, guard, condition, place)
    return None


def _stays_inside(access: tir.BufferLoad | tir.BufferStore, place: Place) -> bool:
    """Whether the indices that depend on the innermost loop are in bounds in all its iterations."""
    indices, lane = place.resolve(access.indices), place.loops[-1].var
    return is_stable(indices) and all(
        place.analyzer().can_prove(tir.logical_and(index >= 0, index < size))
        for index, size in zip(indices, access.buffer.shape, strict=True)
        if lane in variables_in(index)
    )


def _unguarded(candidate: _Candidate, unfilled: set[tir.Buffer]) -> tir.Stmt:
    _, store, guard, others, place = candidate

    def protected(node: Any) -> Any:
        if not isinstance(node, tir.BufferLoad):
            return None
        is_shared = place.loops[-1].var not in variables_in(place.resolve(node.indices))
        if is_shared or (node.buffer not in unfilled and _stays_inside(node, place)):
            return node
        return tir.if_then_else(guard, node, tir.const(0, node.dtype))

    return guarded(others, store.replace(value=rewrite(store.value, before=protected)))


def _masks_only_unread(allocation: Allocation, write: Access, guard: tir.LT) -> bool:
    """Whether `guard` bounds one position, and no other element depends on those past the bound."""
    inner = write.place.ranges_from(allocation.depth)
    room = write.place.resolve(guard.b - guard.a)
    for which, position in enumerate(_positions(write)):
        limit = Analyzer().simplify(position + room)
        if is_stable(limit) and variables_in(limit).isdisjoint(inner):
            return all(
                _updates_itself(read)
                or read.place.analyzer().can_prove(_positions(read)[which] < limit)
                for read in allocation.accesses
                if not read.writes
            )
    return False


def _positions(access: Access) -> list[tir.PrimExpr]:
    """Each index, and then each column that the element has if that index counts panels."""
    indices, shape = access.indices, access.buffer.shape
    is_narrow = any(each.dtype != "int64" for each in (*indices, *shape))
    panels = () if is_narrow else indices[:-1]
    return [*indices, *[panel * shape[-1] + indices[-1] for panel in panels]]


def _updates_itself(read: Access) -> bool:
    store = read.path[-1]
    return (
        isinstance(store, tir.BufferStore)
        and store.buffer is read.buffer
        and structural_equal(store.indices, read.given_indices)
        and not has_effects(store.value)
        and is_stable([node.b for node in walk_code(store) if is_integer_division(node)])
    )
