"""Decompose a reduction into its initialisation and update, or factor it into partial results."""

from __future__ import annotations

from ...analysis.arith import conjuncts
from ...analysis.dependence import Dependence, Reduction, as_reduction
from ...analysis.regions import with_inferred_regions
from ...ir import find_all, structural_equal, substitute, tir
from ..errors import refusal
from ..legality import (
    inputs_of,
    is_refreshed,
    outputs_of,
    reduction_loops,
    require_each_step_once,
    require_loops_still_independent,
    require_no_exit_between,
    require_stage,
)
from ..loop_tree import Outline, Site
from ..nest_builders import (
    buffer_like,
    mentions,
    nest,
    renamed,
    with_fresh_axes,
)

_IDEMPOTENT = (tir.Min, tir.Max, tir.And, tir.Or)


def _spatial_axes(block: tir.Block) -> list[tir.IterVar]:
    return [axis for axis in block.iter_vars if axis.kind is tir.IterKind.SPATIAL]


def _require_separable(site: Site[tir.Block], top: Site[tir.For]) -> list[tir.For]:
    """Return the loops from `top` down to the block. Each must be purely spatial or reduction."""
    block = site.stmt
    if not block.is_reduction or block.init is None:
        raise refusal(f"block `{block.name_hint}` is not a reduction with T.init()", block)
    between = site.path[len(top.path) - 1 : -1]
    if not site.is_inside(top) or not all(isinstance(s, (tir.For, tir.SeqStmt)) for s in between):
        raise refusal(
            f"the loop must be around block `{block.name_hint}`, with only loops between", top.stmt
        )
    require_stage(site, within=top.stmt)
    require_no_exit_between(top, site)
    require_each_step_once(site)
    loops = [stmt for stmt in between if isinstance(stmt, tir.For)]
    steps = reduction_loops(site)
    if not steps <= {loop.loop_var for loop in loops}:
        raise refusal("a loop of the reduction is outside this one", top.stmt)
    spatial = [site.bindings[axis.var] for axis in _spatial_axes(block)]
    kept = [(loop.min, loop.extent) for loop in loops if loop.loop_var not in steps]
    if mentions((spatial, kept), steps):
        raise refusal("one loop serves both a spatial axis and a reduced one", block)
    place = site.inner_place
    values = [place.resolve(axis.var) for axis in block.iter_vars]
    solved = place.solve(values, len(top.place.loops))[1]
    if not all(loop.loop_var in solved for loop in loops):
        raise refusal(
            f"the loops may compute an element of block `{block.name_hint}` twice", top.stmt
        )
    return loops


def _over_spatial_loops(
    site: Site[tir.Block], block: tir.Block, loops: list[tir.For], suffix: str
) -> tir.Stmt:
    """`block` under copies of those of `loops` that do not serve the reduction at `site`."""
    steps = _step_loops(site)
    simplify = site.place.analyzer(len(site.place.loops)).simplify

    def apart(value: tir.PrimExpr) -> tir.PrimExpr:
        return simplify(value) if mentions(value, steps) else value

    tests = [each for each in map(apart, conjuncts(block.predicate)) if not mentions(each, steps)]
    block = block.replace(
        iter_values=map(apart, block.iter_values), predicate=tir.logical_and(*tests)
    )
    stmt: tir.Stmt = with_fresh_axes(with_inferred_regions(block))
    for loop in reversed(loops):
        if loop.loop_var not in steps:
            stmt = substitute(
                loop.replace(body=stmt), {loop.loop_var: renamed(loop.loop_var, suffix)}
            )
    return stmt


def _step_loops(site: Site[tir.Block]) -> set[tir.Var]:
    """The loops of a block's reduction, with those of one iteration that only it names."""
    written = {kind: [] for kind in tir.IterKind}
    for axis, value in zip(site.stmt.iter_vars, site.stmt.iter_values, strict=True):
        written[axis.kind] += find_all(value, tir.Var)
    units = set(written[tir.IterKind.REDUCE]).difference(written[tir.IterKind.SPATIAL])
    return reduction_loops(site) | (units & site.place.depths.keys())


def require_init_apart(site: Site[tir.Block]) -> None:
    """Require that the block's `init` can run outside the loops of its reduction."""
    block = site.stmt
    values = [site.bindings[axis.var] for axis in _spatial_axes(block)]
    reduced = block.bindings.keys() - {axis.var for axis in _spatial_axes(block)}
    if (
        block.match_buffers
        or mentions(block.init, reduced)
        or mentions(values, reduction_loops(site))
    ):
        raise refusal("T.init() depends on the reduction's loops, or on a matched buffer", block)


def starting_nest(
    site: Site[tir.Block], block: tir.Block, loops: list[tir.For]
) -> tuple[tir.Stmt, str]:
    """Build a block that runs `init` for all the elements that `loops` reach. Also name it."""
    axes = _spatial_axes(block)
    values = [block.bindings[axis.var] for axis in axes]
    name = site.outline.unused_name(f"{block.name_hint}_init")
    start = block.replace(
        name_hint=name, iter_vars=axes, iter_values=values, body=block.init, init=None
    )
    return _over_spatial_loops(site, start, loops, "_init"), name


def without_init(block: tir.Block) -> tir.Block:
    """Drop the `init` of a reduction block, which then reads its results before it writes them."""
    written = {region.buffer for region in block.writes}
    others = [region for region in block.reads if region.buffer not in written]
    return block.replace(init=None, reads=[*block.writes, *others])


def decompose_reduction(site: Site[tir.Block], loop: Site[tir.For]) -> tuple[Outline, str, str]:
    """Return the new function, and the names of the init block and the update block."""
    block, outline = site.stmt, site.outline
    loops = _require_separable(site, loop)
    accesses = outline.accesses
    for read in inputs_of(site):
        for write in accesses.writes(read.buffer.data) if read.in_init else ():
            if write.is_inside(loop.stmt):
                raise refusal(
                    "T.init() reads what the loop computes", block, Dependence(write, read)
                )
    for data, write in outputs_of(site).items():
        if accesses.is_allocated_inside(data, loop.stmt):
            raise refusal(f"`{write.buffer.name}` does not exist before the loop", loop.stmt)
        for read in accesses.reads(data):
            depth = read.place.shared_depth(write.place)
            if read.is_inside(loop.stmt) and not (
                read.is_inside(block)
                or accesses.is_covered(read, depth)
                or is_refreshed(outline, read)
            ):
                raise refusal(
                    "the loop would see elements start early", block, Dependence(write, read)
                )
    require_init_apart(site)
    starting, name = starting_nest(site, block, loops)
    update = without_init(block.replace(name_hint=outline.unused_name(f"{block.name_hint}_update")))
    loop = site.replaced(update).loops[loop.stmt.loop_var]
    return loop.replaced(starting, loop.stmt), name, update.name_hint


def rfactor(loop: Site[tir.For], factor_axis: int) -> tuple[Outline, str]:
    outline, factored = loop.outline, loop.stmt
    blocks = loop.blocks()
    if len(blocks) != 1 or (
        not loop.is_inside(top := blocks[0].own_nest) and top.stmt is not factored
    ):
        raise refusal("the loop must hold one block, and nothing else but loops", factored)
    site = blocks[0]
    block = site.stmt
    loops = _require_separable(site, top)
    steps = _step_loops(site)
    folds = _independent_reductions(block)
    if factored.loop_var not in steps or not folds:
        raise refusal("the loop must run over a sum, product, extremum, `and` or `or`", factored)
    stepping = [factored, *(s for s in loops if s.loop_var in steps and s is not factored)]
    if any(not tir.is_const(each.min, 0) or each.step is not None for each in stepping) or mentions(
        [each.extent for each in stepping], site.place.depths
    ):
        raise refusal("the reduction's loops must start at 0 and have fixed extents", factored)
    lane, *others = (
        tir.IterVar(
            tir.Range(0, each.extent),
            tir.Var(f"v{each.loop_var.name}", each.loop_var.dtype),
            tir.IterKind.SPATIAL if each is factored else tir.IterKind.REDUCE,
        )
        for each in stepping
    )
    elements = [_partial_element(fold.store, factored, lane.var, factor_axis) for fold in folds]
    as_axes = {s.loop_var: axis.var for s, axis in zip(stepping, (lane, *others), strict=True)}
    name = outline.unused_name(f"{block.name_hint}_rf")
    spatial = _spatial_axes(block)
    values = [_without(steps, block.bindings[a.var], site.bindings[a.var]) for a in spatial]
    body, init, predicate = _partial_steps(site, folds, elements, as_axes)
    partial_nest: tir.Stmt = with_inferred_regions(
        block.replace(
            name_hint=name,
            iter_vars=[lane, *spatial, *others],
            iter_values=[factored.loop_var, *values, *list(as_axes)[1:]],
            body=body,
            init=init,
            predicate=predicate,
        )
    )
    for each in reversed(loops):
        partial_nest = each.replace(body=partial_nest)

    last = renamed(factored.loop_var)
    totals = [
        fold.store.replace(value=fold.combiner(fold.store.buffer[fold.store.indices], element))
        for fold, element in zip(folds, elements, strict=True)
    ]
    combining = block.replace(
        iter_vars=[lane.replace(kind=tir.IterKind.REDUCE), *spatial],
        iter_values=[last, *values],
        body=_stored_together(totals),
    )
    final_loop = nest([(last, factored.extent)], combining)
    assert isinstance(final_loop, tir.For)
    changed = top.replaced(
        partial_nest, _over_spatial_loops(site, combining, [*loops, final_loop], "")
    )
    for element in elements:
        changed = changed.allocating(element.buffer, name)
    require_loops_still_independent(changed, changed.blocks[name])
    return changed, name


def _without(loops: set[tir.Var], written: tir.PrimExpr, simple: tir.PrimExpr) -> tir.PrimExpr:
    return simple if mentions(written, loops) else written


def _independent_reductions(block: tir.Block) -> list[Reduction]:
    """Split a block into independent reductions with their own `init`. Empty if it does more."""
    parts, values = [], {}
    for stmt in tir.statements(block.body):
        if isinstance(stmt, tir.Bind) and not parts:
            values[stmt.var] = substitute(stmt.value, values)
        else:
            parts.append(as_reduction(substitute(stmt, values)))
    folds = [fold for fold in parts if fold is not None]
    starts = tir.statements(block.init) if block.init else ()
    results = {fold.store.buffer.data for fold in folds}
    used = find_all([(fold.operand, fold.condition) for fold in folds], tir.Buffer)
    if not len(parts) == len(results) == len(starts) or any(b.data in results for b in used):
        return []
    return folds if all(_start_of(block, fold) is not None for fold in folds) else []


def _start_of(block: tir.Block, fold: Reduction) -> tir.PrimExpr | None:
    """The value that the block's `init` gives the element of `fold`."""
    for stmt in tir.statements(block.init) if block.init else ():
        if isinstance(stmt, tir.BufferStore) and stmt.buffer is fold.store.buffer:
            return stmt.value if structural_equal(stmt.indices, fold.store.indices) else None
    return None


def _partial_element(
    store: tir.BufferStore, factored: tir.For, lane: tir.Var, factor_axis: int
) -> tir.BufferLoad:
    """The partial result that stands for `store`'s element, in a new buffer with one more axis."""
    buffer, rank = store.buffer, len(store.indices)
    if not -rank - 1 <= factor_axis <= rank:
        raise refusal(f"`factor_axis` must be from {-rank - 1} to {rank}", factored)
    at = factor_axis % (rank + 1)
    shape = [*buffer.shape[:at], factored.extent, *buffer.shape[at:]]
    partial = buffer_like(buffer, f"{buffer.name}_rf", buffer.scope(), shape)
    return tir.BufferLoad(partial, [*store.indices[:at], lane, *store.indices[at:]])


def _partial_steps(
    site: Site[tir.Block],
    folds: list[Reduction],
    elements: list[tir.BufferLoad],
    as_axes: dict[tir.Var, tir.Var],
) -> tuple[tir.Stmt, tir.Stmt | None, tir.PrimExpr]:
    """The body, the `init` and the predicate of the block that computes the partial results."""
    block = site.stmt
    simplify = site.place.analyzer(len(site.place.loops)).simplify
    outside = site.place.depths.keys() - as_axes.keys()
    tests = [_without(outside, each, simplify(each)) for each in conjuncts(block.predicate)]
    # A lane whose steps are all skipped must still be initialised, so their guard moves into the
    # body.
    skipping = [each for each in tests if mentions(each, as_axes)]
    if mentions(skipping, outside):
        raise refusal("the block's predicate mixes spatial and reduced loops", block)
    has_conditions = any(fold.condition is not None for fold in folds)
    is_one_step = len(as_axes) == 1 and not skipping and not has_conditions
    starts, stores = [], []
    for fold, element in zip(folds, elements, strict=True):
        value = fold.operand if is_one_step else fold.combiner(element, fold.operand)
        stores.append(
            fold.store.replace(buffer=element.buffer, value=value, indices=element.indices)
        )
        # Minimum, maximum, `and` and `or` are idempotent, so the initial value may be repeated.
        start = _start_of(block, fold)
        repeats = isinstance(start, (tir.IntImm, tir.FloatImm)) and fold.combiner in _IDEMPOTENT
        starts.append(stores[-1].replace(value=start if repeats else fold.identity))
    body = _stored_together(stores)
    if has_conditions:
        pairs = zip(folds, stores, strict=True)
        body = tir.seq(_guarded(conjuncts(fold.condition), store) for fold, store in pairs)
    reduced = {
        axis.var: _without(outside, value, site.bindings[axis.var])
        for axis, value in zip(block.iter_vars, block.iter_values, strict=True)
        if axis.kind is tir.IterKind.REDUCE
    }
    body = substitute(substitute(_guarded(skipping, body), reduced), as_axes)
    predicate = tir.logical_and(*[each for each in tests if not mentions(each, as_axes)])
    return body, None if is_one_step else tir.seq(starts), predicate


def _guarded(conditions: list[tir.PrimExpr], stmt: tir.Stmt) -> tir.Stmt:
    if isinstance(stmt, tir.IfThenElse):
        conditions, stmt = [*conditions, stmt.condition], stmt.then_case
    return tir.IfThenElse(tir.logical_and(*conditions), stmt) if conditions else stmt


def _stored_together(stores: list[tir.BufferStore]) -> tir.Stmt:
    """Several stores as one step of a reduction: all the values first, and then all the stores."""
    if len(stores) == 1:
        return stores[0]
    names = [tir.Var(f"v_{store.buffer.name}", store.value.dtype) for store in stores]
    pairs = list(zip(names, stores, strict=True))
    return tir.seq(
        [
            *(tir.Bind(name, store.value, span=store.span) for name, store in pairs),
            *(store.replace(value=name) for name, store in pairs),
        ]
    )
