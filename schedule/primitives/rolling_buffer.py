"""Shrink an intermediate buffer to a sliding window, and avoid recomputing the overlaps."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from ...analysis.arith import conjuncts
from ...analysis.dependence import Access, Dependence, Place, union_bounds
from ...ir import find_all, rewrite, substitute, tir
from ..errors import refusal
from ..legality import (
    inputs_of,
    outputs_of,
    reduction_loops,
    require_defined_on_its_domain,
    require_final_values,
    require_loops_still_independent,
    require_no_exit_between,
    require_plain_accesses,
    require_stage,
)
from ..loop_tree import Outline, Site
from ..nest_builders import mentions


class _Slide(NamedTuple):
    """Along `axis`, each iteration of `loop` moves a window of `width` on by `stride`."""

    axis: int
    loop: tir.Var
    stride: int
    width: int
    offset: tir.PrimExpr
    """Where in the window the producer writes."""


def rolling_buffer(site: Site[tir.Block], buffer: tir.Buffer) -> Outline:
    block, outline = site.stmt, site.outline
    if outline.allocation_of(buffer.data) is None:
        raise refusal(f"`{buffer.name}` is an output: the caller can see it", block)
    require_stage(site)
    require_defined_on_its_domain(site)
    require_final_values(outline, inputs_of(site))
    if len(outputs_of(site)) > 1:
        raise refusal("the block must write one buffer", block)
    accesses = require_plain_accesses(outline, buffer)
    write = [each for each in accesses if each.writes][-1]
    depth = _shared_depth(site, write, accesses)
    slides = _slides(site, accesses, write, depth)
    if not slides:
        raise refusal(
            f"no loop slides overlapping windows of constant size over `{buffer.name}`",
            block,
            help="tile the consumer, and compute this block at the tile",
        )
    rolling = min(slides, key=lambda slide: write.place.depths[slide.loop])
    require_no_exit_between(outline.loops[rolling.loop], site)
    if outline.accesses.is_allocated_inside(buffer.data, outline.loops[rolling.loop].stmt):
        raise refusal(f"`{buffer.name}` does not outlive an iteration of the loop", block)
    is_new = [
        tir.Or(each.loop < 1, tir.less_equal(each.width - each.stride, each.offset))
        for each in slides
    ]
    predicate = tir.logical_and(*conjuncts(block.predicate), *is_new)
    skipping = site.replaced(block.replace(predicate=predicate))
    changed = Outline(_folded(skipping.func, buffer, rolling))
    require_loops_still_independent(changed, changed.blocks[block.name_hint])
    return changed


def _shared_depth(site: Site[tir.Block], write: Access, accesses: Sequence[Access]) -> int:
    """The number of loops around all the accesses. Each iteration computes what it reads."""
    reads = [each for each in accesses if not each.is_inside(site.stmt)]
    depth = min((write.place.shared_depth(read.place) for read in reads), default=0)
    for read in reads:
        if not site.outline.accesses.is_covered(read, depth):
            reason = f"cannot show that each tile computes the `{read.buffer.name}` that it reads"
            raise refusal(reason, site.stmt, Dependence(write, read))
    is_plain = all(isinstance(stmt, (tir.For, tir.SeqStmt)) for stmt in site.path[:-1])
    if not is_plain or not reduction_loops(site).isdisjoint(list(write.place.depths)[:depth]):
        raise refusal("each tile must run the block whole, inside nothing but loops", site.stmt)
    return depth


def _slides(
    site: Site[tir.Block], accesses: Sequence[Access], write: Access, depth: int
) -> list[_Slide]:
    """The axes along which one loop alone moves the producer's box, by less than its size."""
    place = write.place
    analyzer = place.analyzer(depth)
    own = [each for each in accesses if each.is_inside(site.stmt)]
    box = []
    for axis in range(len(write.indices)):
        ends = union_bounds(analyzer, [(each.indices[axis], each.place) for each in own], depth)
        if ends is None:
            return []
        box.append(tir.Range(ends[0], analyzer.simplify(ends[1] + 1 - ends[0])))
    # Skipped elements must have been computed earlier, so the producer must fill its whole box.
    if not Place(place.func, place.loops).fills(write.indices, box, depth):
        return []
    slides = []
    for axis, span in enumerate(box):
        movers = [var for var in find_all(span.min, tir.Var) if var in place.depths]
        if len(movers) != 1 or not isinstance(span.extent, tir.IntImm):
            continue
        loop = site.outline.loops[movers[0]].stmt
        stride = analyzer.stride(span.min, loop.loop_var)
        others = [*box[:axis], *box[axis + 1 :], *(each.range for each in place.loops)]
        offset = analyzer.simplify(write.indices[axis] - span.min)
        if (
            isinstance(stride, tir.IntImm)
            and 0 < stride.value < span.extent.value
            and tir.is_const(loop.min, 0)
            and loop.step is None
            and not mentions(others, {loop.loop_var})
            and not mentions(offset, place.depths.keys() - site.place.depths.keys())
        ):
            slides.append(_Slide(axis, loop.loop_var, stride.value, span.extent.value, offset))
    return slides


def _folded(func: tir.PrimFunc, buffer: tir.Buffer, slide: _Slide) -> tir.PrimFunc:
    """`func` with `buffer` indexed modulo the window's width along the sliding axis."""

    def with_axis(values: Sequence[Any], value: Any) -> list[Any]:
        return [*values[: slide.axis], value, *values[slide.axis + 1 :]]

    width = tir.const(slide.width, buffer.shape[slide.axis].dtype)

    def visit(node: Any) -> Any:
        match node:
            case tir.BufferLoad() | tir.BufferStore() if node.buffer is buffer:
                return node.replace(
                    indices=with_axis(node.indices, node.indices[slide.axis] % slide.width)
                )
            case tir.BufferRegion() if node.buffer is buffer:
                span = node.region[slide.axis]
                is_point = tir.is_const(span.extent, 1)
                span = span.replace(min=span.min % slide.width) if is_point else tir.Range(0, width)
                return node.replace(region=with_axis(node.region, span))
            case tir.Block():
                # The order of the instances along such an axis matters from now on.
                touched = [
                    r.region[slide.axis] for r in (*node.reads, *node.writes) if r.buffer is buffer
                ]
                axes = [
                    axis.replace(kind=tir.IterKind.OPAQUE)
                    if axis.kind is tir.IterKind.SPATIAL and mentions(touched, {axis.var})
                    else axis
                    for axis in node.iter_vars
                ]
                return node.replace(iter_vars=axes)
        return node

    smaller = buffer.replace(shape=with_axis(buffer.shape, width))
    return substitute(rewrite(func, after=visit), {buffer: smaller})
