"""Softmax and the norms on a GPU: one block for each row, which runs all the stages."""

from __future__ import annotations

from collections.abc import Sequence

from ..errors import ScheduleError
from ..handles import BlockRV
from ..schedule import Schedule
from .gpu_launches import LaunchPlanner
from .gpu_tiles import Applied, fused, give_to_blocks
from .match_contraction import product_operands
from .stage import Axis, own_axes


def schedule_rows(sch: Schedule, pending: list[BlockRV], threads: int) -> Applied | None:
    """Run all the pending stages in one kernel, if the first of them reduces long rows."""
    *stages, last = pending
    first, axes = own_axes(sch, pending[0]), own_axes(sch, last)
    if not stages or not first or not axes or not any(axis.reduces for axis in first):
        return None
    rows = [axis.extent for axis in first if not axis.reduces]
    is_plain = all(sch.get(b).writes and not product_operands(sch.get(b)) for b in pending)
    if not is_plain or [axis.extent for axis in axes[: len(rows)]] != rows:
        return None
    reduction = LaunchPlanner(sch.func, threads).reduction(sch.site(pending[0]).own_nest.stmt)
    if reduction is None or not reduction.suits_a_block or reduction.needs_two_steps:
        return None
    outer = [axis.loop for axis in axes[: len(rows)]] or [sch.add_unit_loop(sch.get_loops(last)[0])]
    give_to_blocks(sch, outer)
    for stage in reversed(stages):
        sch.compute_at(stage, outer[-1])
    for stage in pending:
        own = axes[len(rows) :] if stage is last else own_axes(sch, stage)
        if own is None or len({axis.reduces for axis in own}) > 1:
            raise ScheduleError("a stage of the row has more than one result to reduce")
        if stage is not last and all(axis.reduces for axis in own):
            sch.set_scope(stage, 0, "shared")
        if own:
            _share_among_threads(sch, own, threads)
    message = f"one block runs all the stages of each row; blocks of {threads} threads"
    return Applied(len(pending), message, {"threads": threads})


def _share_among_threads(sch: Schedule, axes: Sequence[Axis], threads: int) -> None:
    """Neighbouring threads take neighbouring iterations, so that their accesses coalesce."""
    turns, thread = sch.split(fused(sch, [axis.loop for axis in axes]), [None, threads])
    if not axes[0].reduces:
        sch.reorder(thread, turns)
    sch.bind(thread, "threadIdx.x")
