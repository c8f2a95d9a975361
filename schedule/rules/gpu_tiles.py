"""Matmul and convolution on a GPU: operands staged in shared memory, results in registers."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from ..errors import ScheduleError
from ..handles import BlockRV, LoopRV
from ..schedule import Schedule
from .match_contraction import product_operands
from .stage import Axis, arrange, own_axes, variables_of

_ROW_THREADS, _COLUMN_THREADS = 8, 16
_RESULTS_PER_THREAD = 4
"""Along each of the two axes."""
_DEPTH = 16
_FEWEST_ROWS = 4
"""With fewer, a tile would reuse too little, and a reduction's rule does better."""


def fused(sch: Schedule, loops: Sequence[LoopRV]) -> LoopRV:
    return sch.fuse(*loops) if len(loops) > 1 else loops[0]


def _split(sch: Schedule, axis: Axis, threads: int) -> list[LoopRV]:
    """Loops over blocks, threads, and a thread's results."""
    results = min(_RESULTS_PER_THREAD, -(-axis.size // threads))
    return list(sch.split(axis.loop, [None, threads, results]))


def schedule_tiles(sch: Schedule, pending: list[BlockRV], threads: int) -> int:
    """Tile the first stage if it is a product, with the second if that is its epilogue."""
    block = pending[0]
    operands, axes = product_operands(sch.get(block)), own_axes(sch, block)
    if operands is None or not axes or threads < _ROW_THREADS * _COLUMN_THREADS:
        return 0
    left, right = (variables_of(operand.indices) for operand in operands)
    spatial = [axis for axis in axes if not axis.reduces]
    sides = [
        [a for a in spatial if a.var in one - other]
        for one, other in ((left, right), (right, left))
    ]
    reduced = [axis for axis in axes if axis.reduces]
    if not all(sides) or not reduced:
        return 0
    row, column = sorted((side[-1] for side in sides), key=spatial.index)
    if min(row.size, column.size) < _FEWEST_ROWS:
        return 0
    depth = max(reversed(reduced), key=lambda axis: axis.size)
    sources = [operand.buffer for operand in operands]

    result = sch.cache_write(block, 0, "local")
    row_block, row_thread, row_result = _split(sch, row, _ROW_THREADS)
    column_block, column_thread, column_result = _split(sch, column, _COLUMN_THREADS)
    depth_outer, depth_inner = sch.split(depth.loop, [None, min(_DEPTH, depth.size)])
    blocks = [*(a.loop for a in spatial if a not in (row, column)), row_block, column_block]
    steps = [*(axis.loop for axis in reduced if axis is not depth), depth_outer]
    arrange(
        sch, [*blocks, row_thread, column_thread, *steps, depth_inner, row_result, column_result]
    )
    sch.reverse_compute_at(result, column_thread)
    sch.bind(fused(sch, blocks), "blockIdx.x")
    sch.bind(row_thread, "threadIdx.y")
    sch.bind(column_thread, "threadIdx.x")
    sch.unroll(row_result)
    sch.unroll(column_result)
    for source in sources:
        position = [read.buffer for read in sch.get(block).reads].index(source)
        _fetch_together(sch, sch.cache_read(block, position, "shared"), depth_outer)
    if len(pending) > 1:
        with suppress(ScheduleError):
            sch.reverse_compute_inline(pending[1])
            return 2
    return 1


def _fetch_together(sch: Schedule, fetch: BlockRV, step: LoopRV) -> None:
    sch.compute_at(fetch, step)
    own = [axis.loop for axis in own_axes(sch, fetch) or ()]
    _, row_thread, column_thread = sch.split(fused(sch, own), [None, _ROW_THREADS, _COLUMN_THREADS])
    sch.bind(row_thread, "threadIdx.y")
    sch.bind(column_thread, "threadIdx.x")
