"""The default schedule for a GPU: inline, then give tiles, rows or elements to threads."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ...analysis.dependence import as_reduction
from ...ir import Target, tir
from ..errors import ScheduleError
from ..handles import BlockRV, LoopRV
from ..schedule import Schedule
from .blockify_loops import as_stages
from .cpu import Scheduled
from .gpu_tiles import fused, schedule_tiles
from .inlining import inline_elementwise
from .match_contraction import product_operands
from .stage import Axis, arrange, own_axes, variables_of, volume

_THREADS = 128
_SHORTEST_SHARED_REDUCTION = 32
"""A shorter reduction is left to one thread."""


def schedule_for_gpu(func: tir.PrimFunc, target: Target) -> Scheduled:
    """Schedule `func`. A stage that no rule can bind is left to one thread of the device."""
    options = target.options
    limit = options.get("max_num_threads", options.get("max_threads_per_block", 1024))
    threads = min(_THREADS, limit) if isinstance(limit, int) and limit > 0 else _THREADS
    staged = as_stages(func)
    sch = Schedule(staged)
    inline_elementwise(sch)
    pending = [b for b in sch.get_child_blocks(sch.get_block("root")) if sch.get(b).iter_vars]
    remarks = list(staged.remarks)

    def remark(kind: Any, rule: str, block: tir.Block, message: str) -> None:
        remarks.append(
            tir.Remark(kind, rule, block.name_hint, message, span=block.span or func.span)
        )

    while pending:
        first = sch.get(pending[0])
        for name, (rule, effect) in _RULES.items():
            try:
                with sch.all_or_nothing():
                    done = rule(sch, pending, threads)
            except ScheduleError as error:
                remark("declined", name, first, error.diagnostics[0].message)
                continue
            if done:
                remark("applied", name, first, effect)
                break
        else:
            remark("fallback", "threads", first, "it runs on one thread of the device")
            done = 1
        del pending[:done]
    return Scheduled(sch.func.replace(remarks=remarks), {}, sch.trace)


def _bind_blocks(sch: Schedule, block: BlockRV, loops: Sequence[LoopRV]) -> LoopRV:
    loop = fused(sch, loops) if loops else sch.add_unit_loop(sch.get_loops(block)[0])
    sch.bind(loop, "blockIdx.x")
    return loop


def _share_among_threads(sch: Schedule, loops: Sequence[LoopRV], threads: int) -> None:
    """Neighbouring threads take neighbouring iterations, so that their accesses coalesce."""
    rounds, thread = sch.split(fused(sch, loops), [None, threads])
    sch.reorder(thread, rounds)
    sch.bind(thread, "threadIdx.x")


def _reduces_a_row(sch: Schedule, block: BlockRV, axes: Sequence[Axis]) -> bool:
    """Whether `block` has a long reduction along the contiguous axis of all that it reads."""
    reduced = [axis for axis in axes if axis.reduces]
    variables = {axis.var for axis in reduced}
    return volume(reduced) >= _SHORTEST_SHARED_REDUCTION and all(
        variables_of(read.region[-1]) & variables
        for read in sch.get(block).reads
        if variables_of(read.region) & variables
    )


def _rows(sch: Schedule, pending: list[BlockRV], threads: int) -> int:
    """Softmax and the norms: one block for each row, which runs all the remaining stages."""
    *stages, last = pending
    first, axes = own_axes(sch, pending[0]), own_axes(sch, last)
    if not stages or not first or not axes or not _reduces_a_row(sch, pending[0], first):
        return 0
    rows = [axis.extent for axis in first if not axis.reduces]
    is_plain = all(sch.get(b).writes and not product_operands(sch.get(b)) for b in pending)
    if not is_plain or [axis.extent for axis in axes[: len(rows)]] != rows:
        return 0
    row = _bind_blocks(sch, last, [axis.loop for axis in axes[: len(rows)]])
    for stage in reversed(stages):
        sch.compute_at(stage, row)
    for stage in pending:
        own = axes[len(rows) :] if stage is last else own_axes(sch, stage)
        if own is None or len({axis.reduces for axis in own}) > 1:
            raise ScheduleError("a stage of the row has more than one result to reduce")
        if stage is not last and all(axis.reduces for axis in own):
            sch.set_scope(stage, 0, "shared")
        if own:
            _share_among_threads(sch, [axis.loop for axis in own], threads)
    return len(pending)


def _spatial_and_reduced(axes: Sequence[Axis]) -> tuple[list[LoopRV], list[LoopRV]]:
    return [a.loop for a in axes if not a.reduces], [a.loop for a in axes if a.reduces]


def _reduction(sch: Schedule, pending: list[BlockRV], threads: int) -> int:
    """One block for each result, whose threads share the reduction."""
    block = pending[0]
    axes = own_axes(sch, block)
    if (
        not axes
        or not _reduces_a_row(sch, block, axes)
        or as_reduction(sch.get(block).body) is None
    ):
        return 0
    spatial, reduced = _spatial_and_reduced(axes)
    arrange(sch, spatial + reduced)
    _bind_blocks(sch, block, spatial)
    _share_among_threads(sch, reduced, threads)
    return 1


def _elements(sch: Schedule, pending: list[BlockRV], threads: int) -> int:
    """One thread for each result."""
    axes = own_axes(sch, pending[0]) or []
    spatial, reduced = _spatial_and_reduced(axes)
    if not spatial:
        return 0
    arrange(sch, spatial + reduced)
    blocks, thread = sch.split(fused(sch, spatial), [None, threads])
    sch.bind(blocks, "blockIdx.x")
    sch.bind(thread, "threadIdx.x")
    return 1


_RULES: dict[str, tuple[Callable[[Schedule, list[BlockRV], int], int], str]] = {
    "product": (schedule_tiles, "tiles of the operands go through shared memory"),
    "rows": (_rows, "one group of threads runs all the stages of each row"),
    "reduction": (_reduction, "one group of threads shares each sum"),
    "elements": (_elements, "one thread computes each result"),
}
"""Each rule gives how many of the pending stages it has scheduled, from the first on."""
