"""`compute_at`: move a block under another's loop, to compute only what each iteration needs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from ...analysis.arith import conjuncts
from ...analysis.dependence import Access, Dependence, Place, union_bounds
from ...ir import find_all, structural_key, substitute, tir
from ..errors import ScheduleError, refusal
from ..legality import (
    inputs_of,
    is_indexed_by_axes,
    is_pure_reduction,
    outputs_of,
    reduction_loops,
    require_covered,
    require_defined_on_its_domain,
    require_each_step_once,
    require_final_at_last,
    require_final_values,
    require_loops_still_independent,
    require_stage,
    require_unread_during,
    require_unseen_until_now,
    require_whole_domain,
    solve_axes,
    writes_of,
)
from ..loop_tree import Outline, Site
from ..nest_builders import (
    at_point,
    bound_in_context,
    domain,
    in_scope_terms,
    mentions,
    narrowed,
    nest,
    over_box,
)
from .regions import as_declared


def compute_at(
    site: Site[tir.Block], loop: Site[tir.For], keep_unit_loops: bool, index: int
) -> Outline:
    _require_movable(site, loop)
    require_final_values(site.outline, inputs_of(site))
    require_defined_on_its_domain(site)
    accesses = site.outline.accesses
    needs: list[tuple[Access, Access]] = []
    for data, write in outputs_of(site).items():
        allocation = site.outline.allocation_of(data)
        if allocation is None:
            raise refusal(f"`{write.buffer.name}` is an output: the caller can see it", site.stmt)
        for read in accesses.reads(data):
            if read.is_inside(site.stmt):
                continue
            if not read.is_inside(loop.stmt) or read.order < write.order:
                reason = f"all that reads `{write.buffer.name}` must come later, under the loop"
                raise refusal(reason, loop.stmt, Dependence(write, read))
            needs += [(each, as_declared(read)) for each in _distinct_writes(site, data)]
    if not needs:
        raise refusal(f"nothing under the loop reads block `{site.stmt.name_hint}`", loop.stmt)
    shared = any(write.buffer.scope().startswith("shared") for write, _ in needs)
    box = _box(site, loop, needs, for_all_threads=shared)
    placed = over_box(site.stmt, box, loop.inner_place.analyzer(), keep_unit_loops)
    changed = _moved(site, loop, placed, index)
    inputs = inputs_of(changed.blocks[site.stmt.name_hint])
    require_final_values(changed, inputs)
    require_covered(changed, inputs)
    return changed


def reverse_compute_at(
    site: Site[tir.Block], loop: Site[tir.For], keep_unit_loops: bool, index: int
) -> Outline:
    _require_movable(site, loop)
    require_final_at_last(site)
    require_whole_domain(site, site.stmt.iter_vars)
    require_unseen_until_now(site, loop)
    supplies = [
        (read, write)
        for read in inputs_of(site)
        for write in site.outline.accesses.writes(read.buffer.data)
        if write.is_inside(loop.stmt) and not write.in_init
    ]
    if not supplies:
        raise refusal(f"nothing under the loop feeds block `{site.stmt.name_hint}`", loop.stmt)
    nests: list[Callable[[], tir.Stmt | None]] = [
        lambda: _over_supplied_box(site, loop, supplies, keep_unit_loops, steps_too=True),
        lambda: _over_supplied_box(site, loop, supplies, keep_unit_loops, steps_too=False),
        lambda: _in_producers_loops(site, loop, *supplies[-1]),
    ]
    refusals = []
    for make in nests:
        try:
            if (placed := make()) is not None:
                return _with_consumer(site, loop, placed, index)
        except ScheduleError as error:
            refusals.append(error)
    raise refusals[0]


def _over_supplied_box(
    site: Site[tir.Block],
    loop: Site[tir.For],
    supplies: Sequence[tuple[Access, Access]],
    keep_unit_loops: bool,
    steps_too: bool,
) -> tir.Stmt | None:
    """Build loops over the bounding box of the instances that one iteration of `loop` supplies.

    With `steps_too`, a reduction is also limited to the steps that are supplied.
    """
    if steps_too and not site.stmt.is_reduction:
        return None
    box = [domain(axis) for axis in site.stmt.iter_vars]
    for supply in supplies:
        supplied = _box(site, loop, [supply], steps_too=steps_too)
        box = [
            new if old is domain(axis) else old
            for axis, old, new in zip(site.stmt.iter_vars, box, supplied, strict=True)
        ]
    conditions = [each for supply in supplies for each in _where_supplied(site, loop, *supply)]
    return over_box(site.stmt, box, loop.inner_place.analyzer(), keep_unit_loops, conditions)


def _in_producers_loops(
    site: Site[tir.Block], loop: Site[tir.For], read: Access, write: Access
) -> tir.Stmt | None:
    """Copies of the producer's inner loops, for one that supplies a stride or a ragged tile."""
    block, place = site.stmt, write.place
    analyzer, depth = place.analyzer(len(place.loops)), len(loop.inner_place.loops)
    point = {v: analyzer.simplify(x) for v, x in _instance_meeting(site, read, write).items()}
    used = [each for each in place.loops[depth:] if mentions(list(point.values()), {each.var})]
    dropped = place.ranges_from(depth).keys() - {each.var for each in used}
    if not all(tir.is_const(each.range.min, 0) for each in used):
        return None
    loops = [(var, span.extent) for var, span in used]
    conditions = [
        test
        for whole in place.conditions[len(loop.inner_place.conditions) :]
        for test in map(analyzer.simplify, conjuncts(whole))
        if mentions(test, _placing_loops(write)) and not mentions(test, dropped)
    ]
    for axis in block.iter_vars:
        if axis.var not in point:
            loops.append((axis.var.replace(), domain(axis).extent))
            point[axis.var] = domain(axis).min + loops[-1][0]
        conditions += [point[axis.var] >= domain(axis).min, point[axis.var] < domain(axis).stop]
    parts = [*(point[axis.var] for axis in block.iter_vars), *conditions, *(n for _, n in loops)]
    if (
        mentions(parts, dropped)
        or not all(map(analyzer.is_index_arithmetic, parts))
        or in_scope_terms(loop, parts) is not parts
    ):
        return None
    values = [point[axis.var] for axis in block.iter_vars]
    placed = nest(loops, block.replace(iter_values=values, predicate=tir.logical_and(*conditions)))
    fresh = {var: tir.Var(f"ax{number}", var.dtype) for number, (var, _) in enumerate(loops)}
    return bound_in_context(substitute(placed, fresh), loop.inner_place.analyzer())


def _with_consumer(
    site: Site[tir.Block], loop: Site[tir.For], placed: tir.Stmt, index: int
) -> Outline:
    changed = _moved(site, loop, placed, index)
    result = changed.blocks[site.stmt.name_hint]
    require_covered(changed, require_final_at_last(result))
    require_whole_domain(result, site.stmt.iter_vars)
    if steps := reduction_loops(result) & loop.inner_place.depths.keys():
        _require_steps_in_order(result)
        require_unread_during(result, steps)
    reads = [read for data in outputs_of(result) for read in changed.accesses.reads(data)]
    require_covered(changed, [read for read in reads if not read.is_inside(result.stmt)])
    return changed


def _require_steps_in_order(site: Site[tir.Block]) -> None:
    """Require a reduction that is spread over its producer's loops to start with its first step."""
    require_each_step_once(site)
    analyzer, steps = site.place.analyzer(len(site.place.loops)), reduction_loops(site)
    first = {var: span.min for var, span in site.place.loops if var in steps}
    starts_first = all(
        analyzer.can_prove_equal(substitute(site.bindings[axis.var], first), domain(axis).min)
        for axis in site.stmt.iter_vars
        if axis.kind is tir.IterKind.REDUCE
    )
    results = [access for access in site.accesses if access.buffer.data in outputs_of(site)]
    if not starts_first or not is_pure_reduction(results):
        raise refusal("the steps of the reduction would run in another order", site.stmt)


def _distinct_writes(site: Site[tir.Block], data: tir.Var) -> list[Access]:
    """The block's writes to some memory, less those that only repeat another's indices."""
    by_indices = {
        structural_key(each.given_indices) if is_indexed_by_axes(site, each) else each: each
        for each in writes_of(site, data)
    }
    return list(by_indices.values())


def legal_locations(site: Site[tir.Block]) -> list[Site[tir.For]]:
    """The loops around the block's first consumer at which it can be computed."""
    reads = [read for data in outputs_of(site) for read in site.outline.accesses.reads(data)]
    consumer = next((site.outline.block_of(r) for r in reads if not r.is_inside(site.stmt)), None)
    legal = []
    for loop in consumer.loops if consumer else ():
        with suppress(ScheduleError):
            compute_at(site, loop, False, -1)
            legal.append(loop)
    return legal


def _require_movable(site: Site[tir.Block], loop: Site[tir.For]) -> None:
    block = site.stmt
    depth = site.scope_depth
    if site.is_inside(loop):
        raise refusal(f"block `{block.name_hint}` is under that loop already", loop.stmt)
    if not site.shares_scope_with(loop):
        raise refusal(f"block `{block.name_hint}` and the loop are in different blocks", loop.stmt)
    for stmt in (*site.path[depth:-1], *loop.path[depth:]):
        if not isinstance(stmt, (tir.For, tir.SeqStmt)):
            raise refusal("only loops may be around the block and the loop", block)
    require_stage(site)
    for access in site.accesses:
        allocation = site.outline.allocation_of(access.buffer.data)
        if allocation is None or allocation.is_inside(site):
            continue
        if not loop.is_inside(allocation.ancestor(len(allocation.path) - 2)):
            raise refusal(f"`{access.buffer.name}` does not exist under the loop", loop.stmt)
    if block.is_reduction:
        require_each_step_once(site)


def _box(
    site: Site[tir.Block],
    loop: Site[tir.For],
    pairs: Sequence[tuple[Access, Access]],
    for_all_threads: bool = False,
    steps_too: bool = False,
) -> list[tir.Range]:
    """Find the range of each axis in which the block's accesses overlap their paired accesses."""
    depth = len(loop.inner_place.loops)
    threads = {
        each.stmt.loop_var
        for each in (*loop.loops, loop)
        if for_all_threads and not (each.stmt.thread_binding or "blockIdx").startswith("blockIdx")
    }
    points = []
    for own, other in pairs:
        outer = [each for each in other.place.loops[:depth] if each.var not in threads]
        inner = [each for each in other.place.loops if each.var not in {o.var for o in outer}]
        points.append(
            (_instance_meeting(site, own, other), Place(other.place.func, (*outer, *inner)))
        )
    analyzer = loop.inner_place.analyzer()
    box = []
    for axis in site.stmt.iter_vars:
        ends = None
        may_narrow = steps_too or axis.kind is tir.IterKind.SPATIAL
        if may_narrow and all(axis.var in point for point, _ in points):
            values = [(point[axis.var], place) for point, place in points]
            ends = union_bounds(analyzer, values, depth - len(threads))
        box.append(narrowed(domain(axis), ends, loop, analyzer))
    return box


def _instance_meeting(
    site: Site[tir.Block], own: Access, other: Access
) -> dict[tir.Var, tir.PrimExpr]:
    """Solve for the block's axes, where possible, at which `own` and `other` touch one element."""
    if own.buffer is not other.buffer or own.opaque or other.opaque:
        return {}
    if is_indexed_by_axes(site, own):
        targets, solution = solve_axes(site, own.given_indices)
        return at_point(solution, targets, other.indices)
    # The block is a tile: find the iteration of all loops, and from that its axes.
    targets, loops = own.place.solve(own.indices, 0)
    unsolved = own.place.depths.keys() - loops.keys()
    values = {var: site.inner_place.resolve(var) for var in site.stmt.bindings}
    solution = {
        var: substitute(value, at_point(loops, targets, targets))
        for var, value in values.items()
        if not mentions(value, unsolved) and site.place.analyzer(0).is_index_arithmetic(value)
    }
    return at_point(solution, targets, other.indices)


def _where_supplied(
    site: Site[tir.Block], loop: Site[tir.For], read: Access, write: Access
) -> Sequence[tir.PrimExpr]:
    """The producer's predicates, at the iteration that writes the element of `read`."""
    depth = len(loop.inner_place.loops)
    if not (
        write.place.conditions and read.buffer is write.buffer and is_indexed_by_axes(site, read)
    ):
        return []
    targets, solution = write.place.solve(write.indices, depth)
    unsolved = write.place.ranges_from(depth).keys() - solution.keys()
    iteration = at_point(solution, targets, read.given_indices)
    is_pure = loop.place.analyzer(0).is_index_arithmetic
    placing = _placing_loops(write)
    conditions = [
        substitute(each, iteration)
        for condition in write.place.conditions[len(loop.inner_place.conditions) :]
        for each in conjuncts(condition)
        if mentions(each, placing) and not mentions(each, unsolved) and is_pure(each)
    ]
    return in_scope_terms(loop, conditions) or []


def _placing_loops(write: Access) -> set[tir.Var]:
    """The loops that choose the element of `write`, unlike those of a reduction."""
    analyzer = write.place.analyzer(len(write.place.loops))
    used = find_all([analyzer.simplify(index) for index in write.indices], tir.Var)
    return write.place.depths.keys() & used


def _moved(site: Site[tir.Block], loop: Site[tir.For], placed: tir.Stmt, index: int) -> Outline:
    """Remove the block at `site`, and insert the nest `placed` in the body of `loop`."""
    position = _position(site, loop, index)
    loop = site.replaced().loops[loop.stmt.loop_var]
    parts = tir.statements(loop.stmt.body)
    changed = loop.replaced(
        loop.stmt.replace(body=tir.seq([*parts[:position], placed, *parts[position:]]))
    )
    result = changed.blocks[site.stmt.name_hint]
    memory = {access.buffer.data for access in site.accesses}
    require_loops_still_independent(changed, result, site, memory=memory)
    return changed


def _position(site: Site[tir.Block], loop: Site[tir.For], index: int) -> int:
    """Where in the loop's body the block goes: after its producers, before its consumers."""
    accesses = site.outline.accesses
    parts: Sequence[Any] = tir.statements(loop.stmt.body)
    writes = [write for read in inputs_of(site) for write in accesses.writes(read.buffer.data)]
    reads = [read for data in outputs_of(site) for read in accesses.reads(data)]
    first = 1 + max(
        (i for i, p in enumerate(parts) if any(w.is_inside(p) for w in writes)), default=-1
    )
    last = min(
        (i for i, p in enumerate(parts) if any(r.is_inside(p) for r in reads)), default=len(parts)
    )
    if first > last:
        raise refusal("its producers and its consumers share a statement of the loop", loop.stmt)
    position = {-1: last, -2: first}.get(index, index)
    if not first <= position <= last:
        raise refusal(f"the index must be -1, -2, or from {first} to {last}", loop.stmt)
    return position
