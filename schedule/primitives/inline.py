"""Remove an intermediate buffer by inlining its producer or its consumer."""

from __future__ import annotations

from typing import Any

from ...analysis.arith import Analyzer, conjuncts
from ...analysis.dependence import Dependence
from ...analysis.regions import with_inferred_regions
from ...ir import rewrite, structural_equal, substitute, tir
from ..binding_forms import with_constants_apart
from ..errors import refusal
from ..legality import (
    block_analyzer,
    inputs_of,
    outputs_of,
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
from ..nest_builders import at_point, domain, with_regions_updated


def _require_elementwise(site: Site[tir.Block]) -> tir.BufferStore:
    if site.stmt.is_reduction or site.stmt.init is not None:
        raise refusal(f"block `{site.stmt.name_hint}` is a reduction", site.stmt)
    store = require_single_store(site)
    require_stage(site)
    return store


def _require_removable(producer: Site[tir.Block], buffer: tir.Buffer) -> Site[tir.AllocBuffer]:
    allocation = producer.outline.allocation_of(buffer.data)
    if allocation is None:
        raise refusal(f"`{buffer.name}` is an output: the caller can see it", producer.stmt)
    written = outputs_of(producer)[buffer.data]
    for access in require_plain_accesses(producer.outline, buffer):
        if access.order < written.order:
            reason = f"`{buffer.name}` is read before block `{producer.stmt.name_hint}` writes it"
            raise refusal(reason, producer.stmt, Dependence(written, access))
    return allocation


def _in_own_dtypes(
    solution: dict[tir.Var, tir.PrimExpr], targets: list[tir.Var], store: tir.BufferStore
) -> tuple[dict[tir.Var, tir.PrimExpr], list[tir.Var]]:
    """A solution for the indices of `store`, in terms of variables of the indices' dtypes."""
    analyzer = Analyzer()
    indices = [tir.Var("index", each.dtype) for each in store.indices]
    for index, size in zip(indices, store.buffer.shape, strict=True):
        analyzer.bind(index, tir.Range(0, size))
    return at_point(solution, targets, indices, analyzer), indices


def compute_inline(site: Site[tir.Block]) -> Outline:
    store = _require_elementwise(site)
    outline = site.outline
    allocation = _require_removable(site, store.buffer)
    require_final_values(outline, inputs_of(site))
    for read in inputs_of(site):
        scope = outline.allocation_of(read.buffer.data)
        if scope is not None and len(scope.path) > len(allocation.path):
            raise refusal(f"`{read.buffer.name}` does not exist where it would be read", site.stmt)
    targets, solution = solve_axes(site, store.indices)
    solution, targets = _in_own_dtypes(solution, targets, store)

    def inlined(node: Any) -> Any:
        if isinstance(node, tir.BufferLoad) and node.buffer is store.buffer:
            return substitute(store.value, at_point(solution, targets, node.indices))
        return with_regions_updated(node, store.buffer)

    remaining = outline.edited([(site, []), (allocation, [])]).func
    changed = Outline(rewrite(remaining, after=inlined, toward=[store.buffer]))
    require_loops_still_independent(changed, site)
    return changed


def reverse_compute_inline(site: Site[tir.Block]) -> Outline:
    consumer_store = _require_elementwise(site)
    outline, consumer = site.outline, site.stmt
    producer = _only_producer(site)
    producer_store = _require_elementwise(producer)
    buffer = producer_store.buffer
    allocation = _require_removable(producer, buffer)
    reads = outline.accesses.reads(buffer.data)
    if not all(
        r.block is consumer and structural_equal(r.given_indices, reads[0].given_indices)
        for r in reads
    ):
        raise refusal(f"`{buffer.name}` must be read only by this block, at one index", consumer)
    if all(len(read.place.conditions) > len(site.inner_place.conditions) for read in reads):
        raise refusal(f"the block reads `{buffer.name}` only under a condition", consumer)
    targets, solution = solve_axes(site, reads[0].given_indices)
    if len(solution) < len(consumer.iter_vars):
        raise refusal(f"several instances read one element of `{buffer.name}`", consumer)
    require_whole_domain(site, consumer.iter_vars)
    require_final_values(outline, [*inputs_of(site), *inputs_of(producer)])
    if not all(outline.accesses.is_covered(read, 0) for read in reads):
        raise refusal(f"cannot show that all it reads of `{buffer.name}` is written", consumer)

    analyzer = block_analyzer(producer)
    point = at_point(solution, targets, producer_store.indices, analyzer)
    wanted = [
        *[
            a == b
            for a, b in zip(
                substitute(reads[0].given_indices, point), producer_store.indices, strict=True
            )
        ],
        *[point[axis.var] >= domain(axis).min for axis in consumer.iter_vars],
        *[point[axis.var] < domain(axis).stop for axis in consumer.iter_vars],
    ]
    condition = with_constants_apart(analyzer.simplify(tir.logical_and(*wanted)))
    condition = substitute(condition, producer.stmt.bindings)

    def produced(node: Any) -> Any:
        is_read = isinstance(node, tir.BufferLoad) and node.buffer is buffer
        return producer_store.value if is_read else None

    joined = producer.stmt.replace(
        body=substitute(rewrite(consumer_store, before=produced), point),
        predicate=tir.logical_and(*conjuncts(producer.stmt.predicate), condition),
    )
    edits = [(site, []), (allocation, []), (producer, [with_inferred_regions(joined)])]
    changed = outline.edited(edits)
    result = changed.blocks[joined.name_hint]
    require_final_values(changed, inputs_of(result))
    require_unseen_until_now(site, producer)
    require_loops_still_independent(changed, result)
    return changed


def _only_producer(site: Site[tir.Block]) -> Site[tir.Block]:
    outline = site.outline
    writers = {
        outline.block_of(write)
        for read in inputs_of(site)
        for write in outline.accesses.writes(read.buffer.data)
    }
    producer = next(iter(writers), None)
    if len(writers) != 1 or producer is None or not producer.shares_scope_with(site):
        name = site.stmt.name_hint
        raise refusal(f"block `{name}` must have exactly one producer, in its own scope", site.stmt)
    return producer
