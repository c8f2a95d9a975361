"""`rfactor`: factor a reduction into partial results, and a second one that combines them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ...analysis.arith import conjuncts
from ...analysis.dependence import as_reduction
from ...analysis.regions import with_inferred_regions
from ...ir import find_all, structural_equal, substitute, tir
from ..errors import refusal
from ..legality import require_loops_still_independent
from ..loop_tree import Outline, Site
from ..nest_builders import buffer_like, mentions, nest, renamed
from .reduction import over_spatial_loops, require_separable, spatial_axes, step_loops
from .selection import Selection, as_selection

_IDEMPOTENT = (tir.Min, tir.Max, tir.And, tir.Or)

_Values = Sequence[tir.PrimExpr]


class _Fold(NamedTuple):
    """A block's reductions. Each list has an entry for each of their results."""

    stores: list[tir.BufferStore]
    operands: list[tir.PrimExpr]
    conditions: list[tir.PrimExpr | None]
    starts: list[tir.PrimExpr]
    """The initial values of the partial results."""
    step: Callable[[_Values, _Values], _Values]
    """Combines the results so far with the operands of a later step."""
    merge: Callable[[_Values, _Values], _Values]
    """Combines two sets of partial results."""
    position: tir.BufferStore | None = None
    """The initialisation of an added result, which is the number of the step that was selected."""


def rfactor(loop: Site[tir.For], factor_axis: int) -> tuple[Outline, str]:
    outline, factored = loop.outline, loop.stmt
    blocks = loop.blocks()
    if len(blocks) != 1 or (
        not loop.is_inside(top := blocks[0].own_nest) and top.stmt is not factored
    ):
        raise refusal("the loop must hold one block, and nothing else but loops", factored)
    site = blocks[0]
    block = site.stmt
    loops = require_separable(site, top)
    steps = step_loops(site)
    in_order = [each for each in loops if each.loop_var in steps]
    fold = factored.loop_var in steps and (
        _independent_reductions(block) or _selecting_reduction(block, in_order, factored)
    )
    if not fold:
        kinds = "a sum, product, extremum, `and`, `or`, or a selection such as an argmax"
        raise refusal(f"the loop must run over {kinds}", factored)
    stepping = [factored, *(each for each in in_order if each is not factored)]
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
    elements = [_partial_element(store, factored, lane.var, factor_axis) for store in fold.stores]
    as_axes = {s.loop_var: axis.var for s, axis in zip(stepping, (lane, *others), strict=True)}
    name = outline.unused_name(f"{block.name_hint}_rf")
    spatial = spatial_axes(block)
    values = [_without(steps, block.bindings[a.var], site.bindings[a.var]) for a in spatial]
    body, init, predicate = _partial_steps(site, fold, elements, as_axes)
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
    merged = fold.merge([store.buffer[store.indices] for store in fold.stores], elements)
    totals = [store.replace(value=value) for store, value in zip(fold.stores, merged, strict=True)]
    added = [fold.position] if fold.position else []
    combining = block.replace(
        iter_vars=[lane.replace(kind=tir.IterKind.REDUCE), *spatial],
        iter_values=[last, *values],
        body=_stored_together(totals),
        init=block.init and tir.seq([block.init, *added]),
    )
    final_loop = nest([(last, factored.extent)], combining)
    assert isinstance(final_loop, tir.For)
    changed = top.replaced(
        partial_nest, over_spatial_loops(site, combining, [*loops, final_loop], "")
    )
    for element in (*elements, *added):
        changed = changed.allocating(element.buffer, name)
    require_loops_still_independent(changed, changed.blocks[name])
    return changed, name


def _without(loops: set[tir.Var], written: tir.PrimExpr, simple: tir.PrimExpr) -> tir.PrimExpr:
    return simple if mentions(written, loops) else written


def _steps(block: tir.Block) -> list[tir.Stmt]:
    """The statements of a block's body, with the bindings that lead it inlined."""
    parts, values = [], {}
    for stmt in tir.statements(block.body):
        if isinstance(stmt, tir.Bind) and not parts:
            values[stmt.var] = substitute(stmt.value, values)
        else:
            parts.append(substitute(stmt, values))
    return parts


def _initial_values(block: tir.Block, stores: list[tir.BufferStore]) -> list[tir.PrimExpr]:
    """What the block's `init` gives the element of each store. Empty if it does anything else."""
    starts = tir.statements(block.init) if block.init else ()
    found = [
        start.value
        for store in stores
        for start in starts
        if isinstance(start, tir.BufferStore)
        and start.buffer is store.buffer
        and structural_equal(start.indices, store.indices)
    ]
    return found if len(found) == len(stores) == len(starts) else []


def _independent_reductions(block: tir.Block) -> _Fold | None:
    """The block as reductions that do not read each other's results, if that is all it does."""
    parts = [as_reduction(stmt) for stmt in _steps(block)]
    folds = [fold for fold in parts if fold is not None]
    stores = [fold.store for fold in folds]
    results = {store.buffer.data for store in stores}
    used = find_all([(fold.operand, fold.condition) for fold in folds], tir.Buffer)
    firsts = _initial_values(block, stores)
    if not len(parts) == len(results) == len(firsts) or any(b.data in results for b in used):
        return None

    def combine(old: _Values, new: _Values) -> _Values:
        return [fold.combiner(a, b) for fold, a, b in zip(folds, old, new, strict=True)]

    # Minimum, maximum, `and` and `or` are idempotent, so the initial value may be repeated.
    starts = [
        first
        if isinstance(first, (tir.IntImm, tir.FloatImm)) and fold.combiner in _IDEMPOTENT
        else fold.identity
        for fold, first in zip(folds, firsts, strict=True)
    ]
    operands, conditions = [f.operand for f in folds], [f.condition for f in folds]
    return _Fold(stores, operands, conditions, starts, combine, combine)


def _selecting_reduction(block: tir.Block, loops: list[tir.For], factored: tir.For) -> _Fold | None:
    """The block as a selection whose steps `loops` run, if it is one."""
    stores = tir.statements(block.body)[-len(steps := _steps(block)) :]
    # A store that read a result itself would see the new value of an earlier store.
    if len(stores) > 1 and find_all([getattr(each, "value", each) for each in stores], tir.Buffer):
        return None
    found = as_selection(steps)
    if found is None or not (starts := _initial_values(block, found.stores)):
        return None
    if {b.data for b in find_all(starts, tir.Buffer)} & {s.buffer.data for s in found.stores}:
        return None

    def combine(old: _Values, new: _Values) -> _Values:
        return found.applied(found.results, old, new)

    fold = _Fold(found.stores, found.operands, [None] * len(starts), starts, combine, combine)
    # Each lane repeats the initial element, which is harmless if the earlier element wins a tie.
    keeps_order = factored is loops[0] and found.first_wins
    return fold if found.keeps_old is None or keeps_order else _with_positions(fold, found, loops)


def _with_positions(fold: _Fold, found: Selection, loops: list[tir.For]) -> _Fold:
    """Also record which step was selected, so that partial results break ties as the loops did."""
    number: tir.PrimExpr = tir.cast(loops[0].loop_var, "int64")
    for loop in loops[1:]:
        number = number * tir.cast(loop.extent, "int64") + tir.cast(loop.loop_var, "int64")
    first = fold.stores[0]
    buffer = tir.decl_buffer(first.buffer.shape, "int64", "position", scope=first.buffer.scope())
    start = tir.BufferStore(buffer, tir.const(-1, "int64"), first.indices, span=first.span)

    def step(old: _Values, new: _Values) -> _Values:
        stays = found.applied(found.keeps_old, old[:-1], new[:-1])
        return [*fold.step(old[:-1], new[:-1]), tir.Select(stays, old[-1], new[-1])]

    def merge(old: _Values, new: _Values) -> _Values:
        pairs = zip(step(old, new), step(new, old), strict=True)
        return [tir.Select(old[-1] <= new[-1], *pair) for pair in pairs]

    stores, operands = [*fold.stores, start], [*fold.operands, number]
    starts = [*fold.starts, start.value]
    return _Fold(stores, operands, [*fold.conditions, None], starts, step, merge, start)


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
    fold: _Fold,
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
    has_conditions = any(each is not None for each in fold.conditions)
    is_one_step = len(as_axes) == 1 and not skipping and not has_conditions

    def stored(values: _Values) -> list[tir.BufferStore]:
        return [
            store.replace(buffer=element.buffer, value=value, indices=element.indices)
            for store, element, value in zip(fold.stores, elements, values, strict=True)
        ]

    stores = stored(fold.operands if is_one_step else fold.step(elements, fold.operands))
    body = _stored_together(stores)
    if has_conditions:
        pairs = zip(fold.conditions, stores, strict=True)
        body = tir.seq(_guarded(conjuncts(condition), store) for condition, store in pairs)
    reduced = {
        axis.var: _without(outside, value, site.bindings[axis.var])
        for axis, value in zip(block.iter_vars, block.iter_values, strict=True)
        if axis.kind is tir.IterKind.REDUCE
    }
    body = substitute(substitute(_guarded(skipping, body), reduced), as_axes)
    predicate = tir.logical_and(*[each for each in tests if not mentions(each, as_axes)])
    return body, None if is_one_step else tir.seq(stored(fold.starts)), predicate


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
