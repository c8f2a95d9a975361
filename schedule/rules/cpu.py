"""The default schedule for a CPU: inline, share outer loops, then tile or stream each stage."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from ...ir import tir
from ...runtime.cpu import CPU
from ..handles import BlockRV
from ..schedule import Schedule
from ..trace import Trace
from .blockify_loops import as_stages
from .choices import Choices
from .contraction import schedule_contraction, tileable_product
from .distinct_operands import with_distinct_operands
from .dot_products import with_plain_byte_products
from .inlining import inline_elementwise
from .match_contraction import product_operands
from .merge_axes import with_axes_merged, with_parameters, without_unit_loops
from .segment_kernel import Segment, segments_of
from .share_outer_loops import share_outer_loops
from .single_query import for_one_query, query_count, with_both_versions, with_shared_heads_as_rows
from .split_divided_axes import with_digit_axes
from .stage import Plan
from .streaming import is_window, schedule_streaming


class Scheduled(NamedTuple):
    """A scheduled kernel. Callers must apply `packings` to the parameters at those positions."""

    func: tir.PrimFunc
    packings: dict[int, tir.IndexMap]
    trace: Trace
    """Empty for a kernel that was scheduled in segments, or in two versions."""


def schedule_for_cpu(
    func: tir.PrimFunc, cpu: CPU, constants: Collection[int] = (), choices: Choices | None = None
) -> Scheduled:
    """Schedule `func`. `constants` are the positions of the parameters known at compile time.

    A rule whose primitives refuse gives way to a simpler one, or to the loops as written.
    The result's `remarks` say which.
    """
    staged = with_distinct_operands(as_stages(func))
    general = _schedule_stages(staged, cpu, constants, choices or Choices())
    if general.packings or (count := query_count(staged)) is None:
        return general
    single = _schedule_stages(for_one_query(staged, count), cpu, (), Choices())
    return Scheduled(with_both_versions(general.func, single.func, count), {}, Trace())


def _schedule_stages(
    staged: tir.PrimFunc, cpu: CPU, constants: Collection[int], choices: Choices
) -> Scheduled:
    known = [staged.params[position] for position in constants]
    weights = {each.data for each in known if isinstance(each, tir.Buffer)}
    prepared = with_digit_axes(with_shared_heads_as_rows(staged))
    segments = segments_of(with_plain_byte_products(prepared, cpu, weights))
    results = [_schedule_segment(each, cpu, constants, choices) for each in segments]
    remarks = [*staged.remarks, *(remark for each in results for remark in each.func.remarks)]
    if len(results) == 1:
        return results[0]._replace(func=results[0].func.replace(remarks=remarks))
    parts = [
        part
        for segment, result in zip(segments, results, strict=True)
        for part in (*segment.before, result.func.body)
    ]
    packings = {at: packing for each in results for at, packing in each.packings.items()}
    params = list(staged.params)
    for result in results:
        for position in result.packings:
            params[position] = result.func.params[position]
    whole = staged.replace(params=params, body=tir.seq(parts), remarks=remarks)
    return Scheduled(whole, packings, Trace())


def _schedule_segment(
    segment: Segment, cpu: CPU, constants: Collection[int], choices: Choices
) -> Scheduled:
    func = segment.func
    memory = {
        param.data: position
        for position, param in enumerate(func.params)
        if isinstance(param, tir.Buffer) and position in constants
    }
    sch = Schedule(without_unit_loops(with_axes_merged(func, {*memory, *segment.shared})))
    plan = Plan(sch, cpu, choices, memory.keys() - segment.shared)
    inline_elementwise(sch)

    def blocks() -> list[BlockRV]:
        return [b for b in sch.get_child_blocks(sch.get_block("root")) if sch.get(b).iter_vars]

    # A table that is computed from its indices alone is computed once, before the other stages.
    stages = [each for each in blocks() if sch.get(each).writes and sch.get(each).reads]
    if len(stages) > 1:
        with plan.attempt("shared loops", stages[-1]):
            share_outer_loops(plan, stages)
    # A product may take in the stages before and after it, so products go first.
    pending = sorted(blocks(), key=lambda block: product_operands(sch.get(block)) is None)
    while pending:
        block = pending.pop(0)
        taken = {
            sch.get(each).name_hint for each in _schedule_stage(plan, block, plan.task is None)
        }
        pending = [each for each in pending if sch.get(each).name_hint not in taken]
    packings = {memory[data]: packing for data, packing in plan.packings.items()}
    scheduled = with_parameters(sch.func, func.buffers).replace(remarks=plan.remarks)
    return Scheduled(scheduled, packings, sch.trace)


def _schedule_stage(plan: Plan, block: BlockRV, threads: bool) -> list[BlockRV]:
    """Returns the other blocks that were scheduled with this one."""
    stmt, product = plan.sch.get(block), tileable_product(plan, block)
    if product is not None:
        with plan.attempt("product", block):
            return schedule_contraction(plan, block, product, threads)
        plan.remark("fallback", "product", stmt, "it has no register tile")
    with plan.attempt("stream", block):
        return schedule_streaming(plan, block, threads)
    if product is None and (product_operands(stmt) or is_window(stmt)):
        plan.remark("fallback", "window", stmt, "its loops run as they are written")
    return []
