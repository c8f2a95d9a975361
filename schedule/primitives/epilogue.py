"""Let a reduction accumulate in the output of the elementwise block that follows it."""

from __future__ import annotations

from ...analysis.dependence import as_reduction
from ...ir import find_all, structural_equal, substitute, tir
from ..errors import refusal
from ..legality import (
    block_analyzer,
    inputs_of,
    reduction_loops,
    require_covered,
    require_each_step_once,
    require_final_values,
    require_loops_still_independent,
    require_plain_accesses,
    require_single_store,
    require_stage,
    require_unseen_until_now,
    require_whole_domain,
    solve_axes,
)
from ..loop_tree import Outline, Site
from ..nest_builders import at_point, domain, mentions, with_accesses_changed


def fuse_reduction_epilogue(site: Site[tir.Block], epilogue: Site[tir.Block]) -> Outline:
    block, outline = site.stmt, site.outline
    step, init = require_single_store(site), block.init
    if not block.is_reduction or not isinstance(init, tir.BufferStore):
        raise refusal(f"block `{block.name_hint}` is not a reduction with T.init()", block)
    require_stage(site)
    require_each_step_once(site)
    require_whole_domain(site, block.iter_vars)
    allocation = outline.allocation_of(step.buffer.data)
    if allocation is None:
        raise refusal(f"`{step.buffer.name}` is an output: the caller can see it", block)
    finish = _at_each_result(site, step, epilogue)
    if (bias := _bias(finish, step)) is not None:
        start = bias if _is_zero(init.value) else init.value + bias
        fused = block.replace(init=init.replace(value=start))
    else:
        fused = block.replace(body=tir.seq([step, tir.IfThenElse(_is_last_step(site), finish)]))
    fused = with_accesses_changed(fused, step.buffer, lambda _: (finish.buffer, finish.indices))
    changed = outline.edited([(epilogue, []), (allocation, []), (site, [fused])])
    result = changed.blocks[block.name_hint]
    require_final_values(changed, inputs_of(result))
    require_covered(changed, inputs_of(result))
    require_loops_still_independent(changed, result)
    return changed


def _at_each_result(
    site: Site[tir.Block], step: tir.BufferStore, epilogue: Site[tir.Block]
) -> tir.BufferStore:
    """The epilogue's store in terms of the reduction's axes, if it runs once for each result."""
    outline, buffer, consumer = site.outline, step.buffer, epilogue.stmt
    if consumer.is_reduction or not site.shares_scope_with(epilogue):
        raise refusal("the epilogue must be an elementwise block in the same scope", consumer)
    store = require_single_store(epilogue)
    require_stage(epilogue)
    require_whole_domain(epilogue, consumer.iter_vars)
    require_final_values(outline, inputs_of(epilogue))
    require_unseen_until_now(epilogue, site.loops[0] if site.loops else site)
    reads = [a for a in require_plain_accesses(outline, buffer) if not a.is_inside(site.stmt)]
    if not reads or not all(
        read.block is consumer
        and structural_equal(read.given_indices, reads[0].given_indices)
        and outline.accesses.is_covered(read, 0)
        for read in reads
    ):
        raise refusal(f"`{buffer.name}` must be read only by the epilogue, at one index", consumer)
    if store.buffer.dtype != buffer.dtype:
        raise refusal(f"`{store.buffer.name}` cannot hold a {buffer.dtype} accumulator", consumer)
    targets, solution = solve_axes(epilogue, reads[0].given_indices)
    analyzer = block_analyzer(site)
    point = at_point(solution, targets, step.indices, analyzer)
    same = zip(substitute(reads[0].given_indices, point), step.indices, strict=True)
    if len(point) < len(consumer.iter_vars) or not analyzer.can_prove(
        tir.logical_and(
            *(a == b for a, b in same),
            *(point[axis.var] >= domain(axis).min for axis in consumer.iter_vars),
            *(point[axis.var] < domain(axis).stop for axis in consumer.iter_vars),
        )
    ):
        raise refusal(f"the epilogue must use each element of `{buffer.name}` once", consumer)
    return substitute(store, point)


def _bias(finish: tir.BufferStore, step: tir.BufferStore) -> tir.PrimExpr | None:
    """Return the bias that `finish` adds, if that is all it does and `step` belongs to a sum."""
    reduction, value = as_reduction(step), finish.value
    if reduction is None or reduction.combiner is not tir.Add or not isinstance(value, tir.Add):
        return None
    for result, bias in ((value.a, value.b), (value.b, value.a)):
        is_result = isinstance(result, tir.BufferLoad) and result.buffer is step.buffer
        if is_result and step.buffer not in find_all(bias, tir.Buffer):
            return bias
    return None


def _is_zero(value: tir.PrimExpr) -> bool:
    return isinstance(value, (tir.IntImm, tir.FloatImm)) and value.value == 0


def _is_last_step(site: Site[tir.Block]) -> tir.PrimExpr:
    """The test for the step that runs last: each reduction axis is at the end of its domain."""
    block, analyzer = site.stmt, site.place.analyzer(0)
    axes = [axis for axis in block.iter_vars if axis.kind is tir.IterKind.REDUCE]
    if not all(analyzer.can_prove(domain(axis).extent > 0) for axis in axes):
        raise refusal("the reduction may have no steps, and so no last one", block)
    steps = [var for var in site.place.depths if var in reduction_loops(site)]
    for axis in axes:
        # The loops must enumerate the axis in increasing order.
        value = site.bindings[axis.var]
        strides = [analyzer.stride(value, var) for var in steps if mentions(value, {var})]
        sizes = [each.value if isinstance(each, tir.IntImm) else 0 for each in strides]
        if min(sizes, default=1) <= 0 or sizes != sorted(sizes, reverse=True):
            raise refusal("cannot show which step of the reduction runs last", block)
    ends = [axis.var == analyzer.simplify(domain(axis).stop - 1) for axis in axes]
    return tir.logical_and(*ends)
