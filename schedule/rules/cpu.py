"""The default schedule for a CPU: inline, share outer loops, then tile or stream each stage."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

from ...ir import tir
from ...runtime.cpu import CPU
from ..errors import ScheduleError
from ..handles import BlockRV
from ..schedule import Schedule
from ..trace import Trace
from .choices import Choices
from .contraction import schedule_contraction
from .digits import with_digit_axes
from .inlining import inline_elementwise
from .lifting import as_stages
from .merging import with_axes_merged, with_parameters
from .segments import Segment, segments_of
from .sharing import share_outer_loops
from .stage import Plan
from .streaming import schedule_streaming


class Scheduled(NamedTuple):
    """A scheduled kernel. Callers must apply `packings` to the parameters at those positions."""

    func: tir.PrimFunc
    packings: dict[int, tir.IndexMap]
    trace: Trace
    """Empty for a kernel of so many stages that it was scheduled in segments."""


def schedule_for_cpu(
    func: tir.PrimFunc, cpu: CPU, constants: Collection[int] = (), choices: Choices | None = None
) -> Scheduled:
    """Schedule `func`. `constants` are the positions of the parameters known at compile time.

    A rule whose primitives refuse gives way to a simpler one, or to the loops as written.
    """
    segments, choices = segments_of(with_digit_axes(as_stages(func))), choices or Choices()
    results = [_schedule_segment(each, cpu, constants, choices) for each in segments]
    if len(results) == 1:
        return results[0]
    parts = [
        part
        for segment, result in zip(segments, results, strict=True)
        for part in (*segment.before, result.func.body)
    ]
    packings = {at: packing for each in results for at, packing in each.packings.items()}
    params = list(func.params)
    for result in results:
        for position in result.packings:
            params[position] = result.func.params[position]
    return Scheduled(func.replace(params=params, body=tir.seq(parts)), packings, Trace())


def _schedule_segment(
    segment: Segment, cpu: CPU, constants: Collection[int], choices: Choices
) -> Scheduled:
    func = segment.func
    memory = {
        param.data: position
        for position, param in enumerate(func.params)
        if isinstance(param, tir.Buffer) and position in constants
    }
    sch = Schedule(with_axes_merged(func, {*memory, *segment.shared}))
    plan = Plan(sch, cpu, choices, memory.keys() - segment.shared)
    inline_elementwise(sch)
    pending = [
        each for each in sch.get_child_blocks(sch.get_block("root")) if sch.get(each).iter_vars
    ]
    shared = False
    with suppress(ScheduleError), sch.all_or_nothing():
        stages = [each for each in pending if sch.get(each).writes]
        shared = bool(stages) and share_outer_loops(plan, stages)
    while pending:
        block = pending.pop(0)
        taken = {sch.get(each).name_hint for each in _schedule_stage(plan, block, not shared)}
        pending = [each for each in pending if sch.get(each).name_hint not in taken]
    packings = {memory[data]: packing for data, packing in plan.packings.items()}
    return Scheduled(with_parameters(sch.func, func.buffers), packings, sch.trace)


def _schedule_stage(plan: Plan, block: BlockRV, threads: bool) -> list[BlockRV]:
    """Returns the later blocks that were scheduled with this one."""
    with suppress(ScheduleError), plan.sch.all_or_nothing():
        if (taken := schedule_contraction(plan, block, threads)) is not None:
            return taken
    with suppress(ScheduleError), plan.sch.all_or_nothing():
        return schedule_streaming(plan, block, threads)
    return []
