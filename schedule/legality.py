"""Legality checks that several primitives share. Each `require_*` raises a `ScheduleError`."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from typing import Any

from ..analysis.arith import Analyzer, analyzer_for, conjuncts
from ..analysis.dependence import Access, Dependence, Place, as_reduction, decided_loops
from ..analysis.dependence.collect import OUTSIDE_WORLD
from ..ir import dtype_info, find_all, structural_equal, tir
from .errors import ScheduleError, refusal
from .loop_tree import Outline, Site, common_depth
from .nest_builders import at_point, domain, mentions

_CONCURRENT = (tir.ForKind.PARALLEL, tir.ForKind.VECTORIZED, tir.ForKind.THREAD_BINDING)


def block_analyzer(site: Site[tir.Block]) -> Analyzer:
    """An analyzer that knows the domains of a block's axes."""
    analyzer = analyzer_for(site.outline.func)
    for axis in site.stmt.iter_vars:
        analyzer.enter_loop(axis.var, domain(axis))
    return analyzer


def solve_axes(
    site: Site[tir.Block], indices: Sequence[tir.PrimExpr]
) -> tuple[list[tir.Var], dict[tir.Var, tir.PrimExpr]]:
    """Variables for the values of `indices`, and the block's axes that those decide."""
    return block_analyzer(site).invert(indices, [axis.var for axis in site.stmt.iter_vars])


def is_indexed_by_axes(site: Site[tir.Block], access: Access) -> bool:
    """Whether an access is the block's own, at indices that use nothing defined inside it."""
    place, own = access.place, site.inner_place
    inner = (place.depths.keys() - own.depths.keys()) | (place.values.keys() - own.values.keys())
    return access.block is site.stmt and not (inner and mentions(access.given_indices, inner))


def outputs_of(site: Site[tir.Block]) -> dict[tir.Var, Access]:
    """A write for each memory that the block changes and does not allocate itself."""
    return {
        access.buffer.data: access
        for access in site.accesses
        if access.writes
        and not site.outline.accesses.is_allocated_inside(access.buffer.data, site.stmt)
    }


def writes_an_output(site: Site[tir.Block]) -> bool:
    """Whether the block changes memory that the function's caller can see."""
    return not all(map(site.outline.accesses.is_intermediate, outputs_of(site)))


def writes_of(site: Site[Any], data: tir.Var) -> list[Access]:
    """The writes to some memory inside a statement."""
    return [write for write in site.outline.accesses.writes(data) if write.is_inside(site.stmt)]


def inputs_of(site: Site[tir.Block]) -> list[Access]:
    """The block's reads of memory that it does not write."""
    written = {access.buffer.data for access in site.accesses if access.writes}
    return [access for access in site.accesses if access.buffer.data not in written]


def why_no_stage(site: Site[tir.Block], within: tir.Stmt | None = None) -> str | None:
    """Explain why a block is not a stage, or return None if it is one.

    A stage defines each element of its outputs purely from the element's indices. It must be their
    only writer in the function, or in the statement `within` if that is given.
    """
    block, accesses = site.stmt, site.outline.accesses
    if any(
        axis.kind not in (tir.IterKind.SPATIAL, tir.IterKind.REDUCE) for axis in block.iter_vars
    ):
        return "it has axes that are neither spatial nor reduced"
    # While one statement runs, the axes of the blocks around it are constants.
    around = [s for s in site.path[:-1] if within is not None and isinstance(s, tir.Block)]
    fixed = [var for each in around for var in each.bindings]
    outer = {*site.place.depths, *site.place.values}.difference(fixed)
    if mentions((block.body, block.init, block.match_buffers, block.iter_vars), outer):
        return "it uses variables of the loops around it, and not only its axes"
    if block.is_reduction and block.init is None:
        return "it is a reduction without T.init()"
    if not outputs_of(site):
        return "it writes nothing"
    for data, write in outputs_of(site).items():
        if write.buffer is OUTSIDE_WORLD or write.opaque:
            return "it has effects that its regions do not describe"
        others = [other for other in accesses.writes(data) if not other.is_inside(block)]
        if any(within is None or other.is_inside(within) for other in others):
            return f"`{write.buffer.name}` is written elsewhere too"
        depth = 0 if block.is_reduction else len(site.place.loops)
        own_reads = [read for read in accesses.reads(data) if read.is_inside(block)]
        if not all(accesses.is_covered(read, depth, by=block) for read in own_reads):
            return f"it reads the old content of `{write.buffer.name}`"
        if not _elements_decide_axes(site, data):
            return f"several of its instances may write one element of `{write.buffer.name}`"
    return None


def _elements_decide_axes(site: Site[tir.Block], data: tir.Var) -> bool:
    block = site.stmt
    spatial = [axis.var for axis in block.iter_vars if axis.kind is tir.IterKind.SPATIAL]
    writes = writes_of(site, data)
    if all(is_indexed_by_axes(site, write) for write in writes) and not block.match_buffers:
        indices = writes[0].given_indices
        if all(structural_equal(write.given_indices, indices) for write in writes):
            solved = block_analyzer(site).determined(indices, block.bindings)
            reduced = {axis.var for axis in block.iter_vars} - set(spatial)
            return all(var in solved for var in spatial) and not mentions(indices, reduced)
    depth = len(site.place.loops)
    used = set(find_all(site.place.resolve([site.bindings[var] for var in spatial]), tir.Var))
    return used & set(site.place.depths) <= decided_loops(writes, 0, depth)


def require_stage(site: Site[tir.Block], within: tir.Stmt | None = None) -> None:
    if reason := why_no_stage(site, within):
        raise refusal(f"block `{site.stmt.name_hint}` cannot be rearranged: {reason}", site.stmt)


def require_single_store(site: Site[tir.Block]) -> tir.BufferStore:
    block = site.stmt
    if not isinstance(block.body, tir.BufferStore) or block.match_buffers:
        raise refusal(f"the body of block `{block.name_hint}` must be a single store", block)
    if block.body.predicate is not None or block.body.value.dtype != block.body.buffer.dtype:
        raise refusal(f"block `{block.name_hint}` must store single elements", block)
    return block.body


def require_plain_accesses(outline: Outline, buffer: tir.Buffer) -> list[Access]:
    """All accesses to the memory of `buffer`, which must be scalar loads and stores of it."""
    accesses = outline.accesses.of(buffer.data)
    aliases = [b for b in find_all(outline.func, tir.Buffer) if b.data is buffer.data]
    matched = [
        m
        for m in find_all(outline.func, tir.MatchBufferRegion)
        if buffer in (m.source.buffer, m.buffer)
    ]
    lanes = [a for a in accesses if len(a.place.loops) > sum(map(_is_loop, a.path))]
    if len(aliases) > 1 or matched or lanes or any(access.opaque for access in accesses):
        raise refusal(f"`{buffer.name}` is also reached through a view, a pointer or a vector")
    return accesses


def require_placed_accesses(outline: Outline, buffer: tir.Buffer) -> list[Access]:
    """All accesses to the memory of `buffer`, whose positions in `buffer` must be known.

    They are for vectors and matched buffers, and for pointers whose blocks declare their regions.
    An access through a view of another shape counts as one of any element.
    """
    if any(buffer is each.buffer for each in find_all(outline.func, tir.MatchBufferRegion)):
        raise refusal(f"`{buffer.name}` is a matched buffer", help="name the buffer it is part of")
    accesses = outline.accesses.of(buffer.data)
    held = [each for each in find_all(outline.func, tir.Bind) if each.var.dtype == "handle"]
    if mentions([each.value for each in held], {buffer.data}):
        raise refusal(f"a variable holds a pointer into `{buffer.name}`")
    return accesses


def _is_loop(stmt: tir.Stmt) -> bool:
    return isinstance(stmt, (tir.For, tir.LaunchThread))


def reduction_loops(site: Site[tir.Block]) -> set[tir.Var]:
    """The variables of the loops that a block's reduction axes run over."""
    axes = [axis.var for axis in site.stmt.iter_vars if axis.kind is not tir.IterKind.SPATIAL]
    used = find_all(site.place.resolve([site.bindings[var] for var in axes]), tir.Var)
    return {var for var in used if var in site.place.depths}


def require_whole_domain(site: Site[tir.Block], axes: Iterable[tir.IterVar]) -> None:
    """Require the loops around the block to run it for every value of `axes`."""
    axes = list(axes)
    place = site.inner_place
    values = [place.resolve(axis.var) for axis in axes]
    depth = len(site.loops[0].place.loops) if site.loops else len(place.loops)
    if not place.fills(values, [place.resolve(domain(axis)) for axis in axes], depth):
        name = site.stmt.name_hint
        raise refusal(
            f"cannot show that the loops run block `{name}` over its whole domain", site.stmt
        )


def require_defined_on_its_domain(site: Site[tir.Block]) -> None:
    """Require the predicate only to keep the axes in their domains, so that it can be dropped."""
    analyzer = site.place.analyzer()
    for axis, value in zip(site.stmt.iter_vars, site.stmt.iter_values, strict=True):
        analyzer.assume(site.place.resolve(value >= domain(axis).min))
        analyzer.assume(site.place.resolve(value < domain(axis).stop))
    if not all(analyzer.can_prove(site.place.resolve(c)) for c in conjuncts(site.stmt.predicate)):
        require_whole_domain(site, site.stmt.iter_vars)


def require_final_values(outline: Outline, reads: Iterable[Access]) -> None:
    """Require each read to see its element's final value, so that the read can be moved later."""
    for read in reads:
        if overwrite := _overwrite(outline, read, set()):
            raise refusal(
                f"`{read.buffer.name}` may change after it is read",
                read.block,
                Dependence(overwrite, read),
            )


def require_final_at_last(site: Site[tir.Block]) -> list[Access]:
    """Require the block's last run on each element to see the final values of its inputs.

    A block inside a loop of its producer's reduction runs again after every step, and each run
    replaces the results of the one before. Returns the reads that see final values immediately.
    """
    outline, final, repeating = site.outline, [], set()
    for read in inputs_of(site):
        if _overwrite(outline, read, set()) is None:
            final.append(read)
        elif (loops := _loops_that_refresh(site, read)) and not _may_fail_on_partial_values(site):
            repeating |= loops
        else:
            require_final_values(outline, [read])
    require_unread_during(site, repeating)
    return final


def _loops_that_refresh(site: Site[tir.Block], read: Access) -> set[tir.Var]:
    """Find the loops in which the value that `read` reads changes and the block runs again."""
    changing: set[tir.Var] = set()
    for write in site.outline.accesses.writes(read.buffer.data):
        if write.order > read.order:
            return set()
        depth = write.place.shared_depth(read.place)
        shared = {loop.var for loop in write.place.loops[:depth]}
        changing |= shared - decided_loops([write, read], 0, depth) - _solved_alike(write, read)
    place = site.inner_place
    instance = [place.resolve(site.bindings[axis.var]) for axis in site.stmt.iter_vars]
    ranges = [loop.range for loop in place.loops if loop.var not in changing]
    return set() if mentions((instance, place.conditions, ranges), changing) else changing


def _solved_alike(first: Access, second: Access) -> set[tir.Var]:
    """Find the loops whose iteration is the same function of the element for both accesses.

    Unlike `decided_loops`, this recognises two strided footprints that coincide.
    """
    if first.buffer is not second.buffer or first.buffer.strides or first.opaque or second.opaque:
        return set()
    (targets, ours), (others, theirs) = (a.place.solve(a.indices, 0) for a in (first, second))
    theirs = at_point(theirs, others, targets)
    equal = first.place.analyzer(0).can_prove_equal
    return {var for var in ours.keys() & theirs.keys() if equal(ours[var], theirs[var])}


def _may_fail_on_partial_values(site: Site[tir.Block]) -> bool:
    """Whether the values that a block reads can decide if it fails, or what it touches."""
    is_pure = site.place.analyzer(0).is_index_arithmetic
    divisions = (tir.Div, tir.Mod, tir.FloorDiv, tir.FloorMod)
    divisors = [
        each.b
        for each in find_all(site.stmt, tir.BinaryOp)
        if isinstance(each, divisions) and not dtype_info(each.dtype).is_float
    ]
    writes = [access.place.conditions for access in site.accesses if access.writes]
    return (
        not all(isinstance(each, tir.IntImm) for each in divisors)
        or not all(is_pure(index) for access in site.accesses for index in access.indices)
        or not all(is_pure(test) for tests in writes for test in tests)
        or not all(is_pure(loop.range.stop) for a in site.accesses for loop in a.place.loops)
        or any(find_all(site.stmt, kind) for kind in (tir.AssertStmt, tir.While))
    )


def require_unread_during(site: Site[tir.Block], loops: set[tir.Var]) -> None:
    """Require that nothing depends on the block's outputs while `loops` still change them."""
    for data, write in outputs_of(site).items():
        for read in site.outline.accesses.reads(data):
            is_early = not read.is_inside(site.stmt) and not loops.isdisjoint(read.place.depths)
            if is_early and not (read.order > write.order and is_refreshed(site.outline, read)):
                reason = f"`{write.buffer.name}` would be read before it is complete"
                raise refusal(reason, site.stmt, Dependence(write, read))


def is_refreshed(outline: Outline, read: Access) -> bool:
    """Whether only the final value that `read` reads affects the result."""
    reader = outline.block_of(read)
    if reader is None or why_no_stage(reader) or reduction_loops(reader) & _shared(outline, read):
        return False
    try:
        require_final_at_last(reader)
    except ScheduleError:
        return False
    return True


def _shared(outline: Outline, read: Access) -> set[tir.Var]:
    """The loops that are around both `read` and some write of its memory."""
    writes = outline.accesses.writes(read.buffer.data)
    return {var for write in writes for var in write.place.depths if var in read.place.depths}


def _overwrite(outline: Outline, read: Access, checked: set[str]) -> Access | None:
    """A write that may give the element of `read` another value later."""
    for write in outline.accesses.writes(read.buffer.data):
        if write.order > read.order:
            return write
        depth = write.place.shared_depth(read.place)
        shared = {loop.var for loop in write.place.loops[:depth]}
        if not shared or shared <= decided_loops([write, read], 0, depth):
            continue
        # Computing an element again does no harm if it gets the same value again.
        writer = outline.block_of(write)
        if writer is None or not outline.accesses.is_covered(read, depth):
            return write
        if writer.stmt.name_hint not in checked:
            checked.add(writer.stmt.name_hint)
            if not _recomputes_alike(outline, writer, shared, checked):
                return write
    return None


def _recomputes_alike(
    outline: Outline, writer: Site[tir.Block], shared: set[tir.Var], checked: set[str]
) -> bool:
    if why_no_stage(writer) or shared & reduction_loops(writer):
        return False
    return not any(_overwrite(outline, read, checked) for read in inputs_of(writer))


def require_covered(outline: Outline, reads: Iterable[Access]) -> None:
    """Require that a loop around a read produces the read's data in the same iteration."""
    for read in reads:
        writes = outline.accesses.writes(read.buffer.data)
        depth = max((write.place.shared_depth(read.place) for write in writes), default=0)
        if depth and not outline.accesses.is_covered(read, depth):
            reason = f"cannot show that each iteration computes the `{read.buffer.name}` it reads"
            raise refusal(reason, read.block, Dependence(writes[-1], read))


def is_pure_reduction(accesses: Sequence[Access]) -> bool:
    """Whether `accesses` belong to one reduction block whose updates can run in any order."""
    block = accesses[0].block
    if block is None or any(access.block is not block for access in accesses):
        return False
    reduction = as_reduction(block.body)
    if reduction is None or not block.is_reduction:
        return False
    indices = reduction.store.indices
    return all(structural_equal(access.given_indices, indices) for access in accesses)


def require_independent(
    site: Site[tir.For], allow_reductions: bool = False, memory: Container[tir.Var] | None = None
) -> None:
    """Require a loop's iterations to be independent, in all memory or only in `memory`."""
    loop, accesses = site.stmt, site.outline.accesses
    for dependence in accesses.carried_by(loop, memory):
        data = dependence.write.buffer.data
        if not (allow_reductions and is_pure_reduction(accesses.written_inside(loop)[data])):
            raise refusal(
                f"the iterations of loop `{loop.loop_var.name}` depend on each other",
                loop,
                dependence,
            )


def require_loops_still_independent(
    outline: Outline, *changed: Site[Any], memory: Container[tir.Var] | None = None
) -> None:
    """Require the parallel loops around and inside the changed places to remain legal.

    A place from which something was removed is given as a site of the former outline. If `memory`
    is given, the accesses to all other memory are unchanged.
    """
    around = {s.loop_var for each in changed for s in each.path if isinstance(s, tir.For)}
    for var, site in outline.loops.items():
        if site.stmt.kind in _CONCURRENT and (var in around or any(map(site.is_inside, changed))):
            require_independent(site, site.stmt.kind is not tir.ForKind.PARALLEL, memory)


def require_unseen_until_now(site: Site[tir.Block], destination: Site[Any]) -> None:
    """Require that a block can move earlier, to `destination`: nothing between uses its outputs."""
    require_no_exit_between(destination, site)
    shared = destination.inner_place.shared_depth(site.place)
    for data, write in outputs_of(site).items():
        allocation = site.outline.allocation_of(data)
        if allocation is not None and len(allocation.path) > destination.scope_depth + 2:
            raise refusal(f"`{write.buffer.name}` does not exist there yet", site.stmt)
        for other in site.outline.accesses.of(data):
            early = other.order < write.order or other.place.shared_depth(write.place) > shared
            if early and not other.is_inside(site.stmt):
                reason = f"`{write.buffer.name}` may be used before this block writes it"
                raise refusal(reason, site.stmt, Dependence(write, other))


def require_no_exit_between(first: Site[Any], last: Site[Any]) -> None:
    """Require that no jump or assertion in or between two nests can skip one of them."""
    depth = common_depth([first.path, last.path])
    parent = first.path[depth - 1]
    nests: Sequence[tir.Stmt] = [parent]
    if isinstance(parent, tir.SeqStmt) and depth < min(len(first.path), len(last.path)):
        ends = sorted(parent.seq.index(each.path[depth]) for each in (first, last))
        nests = parent.seq[ends[0] : ends[1] + 1]
    for site in first.outline.exits:
        if any(stmt in nests for stmt in site.path) and _may_skip(site, first, last):
            raise refusal(f"`{site.stmt!r}` may keep a part of this from running", last.stmt)


def _may_skip(leaving: Site[tir.Stmt], *others: Site[Any]) -> bool:
    if isinstance(leaving.stmt, tir.AssertStmt):
        # An assertion in one of the statements themselves guards only that one, and moves with it.
        return not any(leaving.is_inside(other) for other in others)
    if isinstance(leaving.stmt, tir.Return):
        return True
    loop = next(s for s in reversed(leaving.path) if isinstance(s, (tir.For, tir.While)))
    return any(loop in other.path for other in others)


def require_each_step_once(site: Site[tir.Block]) -> None:
    """Require the loops to run each step of a reduction exactly once for each element."""
    block, place = site.stmt, site.inner_place
    reduce_axes = [a for a in block.iter_vars if a.kind is tir.IterKind.REDUCE]
    steps = reduction_loops(site)
    depth = min((place.depths[var] for var in steps), default=len(place.loops))
    values = [place.resolve(axis.var) for axis in block.iter_vars]
    solved = place.determined(values, depth)
    if not all(loop.var in solved for loop in place.loops[depth:]):
        raise refusal(f"block `{block.name_hint}` may run twice for one step", block)
    reduced = [place.resolve(site.bindings[axis.var]) for axis in reduce_axes]
    own = [each for each in place.loops if each.var in steps]
    outer = [each for each in place.loops if each.var not in steps]
    simplify = place.analyzer(len(place.loops)).simplify
    tests = [simplify(each) for whole in place.conditions for each in conjuncts(whole)]
    conditions = tuple(each for each in tests if mentions(each, steps))
    reordered = Place(place.func, (*outer, *own), conditions)
    if not reordered.fills(reduced, map(domain, reduce_axes), len(outer)):
        raise refusal(f"cannot show that block `{block.name_hint}` runs every step", block)
