"""Matmul and convolution on a GPU: operands staged in shared memory, results in registers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from ...ir import dtype_info, tir
from ..errors import ScheduleError
from ..handles import BlockRV, LoopRV
from ..schedule import Schedule
from .match_contraction import product_operands
from .stage import Axis, arrange, own_axes, variables_of

_ROW_THREADS, _COLUMN_THREADS = 8, 16
_RESULTS_PER_THREAD = 4
"""Along each of the two axes."""
_TILE_AXES = "blockIdx.y", "blockIdx.x", "threadIdx.y", "threadIdx.x"
_DEPTH = 16
_MAX_STAGED_BYTES = 16 << 10
"""Two operands of this size fit in the shared memory that every OpenCL device has."""
_FEWEST_ROWS = 4
"""With fewer, a tile would reuse too little, and a reduction's rule does better."""


class Applied(NamedTuple):
    """What a rule did: to how many of the pending stages, in words, and in numbers."""

    stages: int
    message: str
    details: dict[str, int]


def fused(sch: Schedule, loops: Sequence[LoopRV]) -> LoopRV:
    return sch.fuse(*loops) if len(loops) > 1 else loops[0]


def give_to_blocks(sch: Schedule, loops: Sequence[LoopRV]) -> None:
    """Mark the outer loops of a kernel, which `with_launches` fuses and binds to blocks."""
    for loop in loops:
        sch.parallel(loop)


def _results_per_thread(axis: Axis, threads: int) -> int:
    return min(_RESULTS_PER_THREAD, -(-axis.size // threads))


def _split(sch: Schedule, axis: Axis, threads: int) -> list[LoopRV]:
    """Loops over blocks, threads, and a thread's results."""
    return list(sch.split(axis.loop, [None, threads, _results_per_thread(axis, threads)]))


def schedule_tiles(sch: Schedule, pending: list[BlockRV], threads: int) -> Applied | None:
    """Tile the first stage if it is a product, with the second if that is its epilogue."""
    block = pending[0]
    operands, axes = product_operands(sch.get(block)), own_axes(sch, block)
    if operands is None or not axes or threads < _ROW_THREADS * _COLUMN_THREADS:
        return None
    left, right = (variables_of(operand.indices) for operand in operands)
    spatial = [axis for axis in axes if not axis.reduces]
    sides = [
        [a for a in spatial if a.var in one - other]
        for one, other in ((left, right), (right, left))
    ]
    reduced = [axis for axis in axes if axis.reduces]
    if not all(sides) or not reduced:
        return None
    row, column = sorted((side[-1] for side in sides), key=spatial.index)
    if min(row.size, column.size) < _FEWEST_ROWS:
        return None
    depth = max(reversed(reduced), key=lambda axis: axis.size)
    sources = dict.fromkeys(operand.buffer for operand in operands)

    result = sch.cache_write(block, 0, "local")
    row_block, row_thread, row_result = _split(sch, row, _ROW_THREADS)
    column_block, column_thread, column_result = _split(sch, column, _COLUMN_THREADS)
    batch = [axis.loop for axis in spatial if axis not in (row, column)]
    steps = [*(axis.loop for axis in reduced if axis is not depth), depth.loop]
    tile = row_block, column_block, row_thread, column_thread
    arrange(sch, [*batch, *tile, *steps, row_result, column_result])
    sch.reverse_compute_at(result, column_thread)
    depth_outer, _ = sch.split(depth.loop, [None, min(_DEPTH, depth.size)])
    give_to_blocks(sch, batch)
    for loop, axis in zip(tile, _TILE_AXES, strict=True):
        sch.bind(loop, axis)
    sch.unroll(row_result)
    sch.unroll(column_result)
    staged = [each.name for each in sources if _is_staged(sch, block, each, depth_outer)]
    rows = _ROW_THREADS * _results_per_thread(row, _ROW_THREADS)
    columns = _COLUMN_THREADS * _results_per_thread(column, _COLUMN_THREADS)
    shared = " and ".join(f"`{name}`" for name in staged) or "no operand"
    message = f"a block computes a tile of {rows} x {columns}, with {shared} in shared memory"
    details = {"rows": rows, "columns": columns, "threads": _ROW_THREADS * _COLUMN_THREADS}
    if len(pending) > 1:
        with suppress(ScheduleError):
            sch.reverse_compute_inline(pending[1])
            return Applied(2, message, details)
    return Applied(1, message, details)


def _is_staged(sch: Schedule, block: BlockRV, source: tir.Buffer, step: LoopRV) -> bool:
    """Let the threads fetch together what they read of `source` in a step, if that is small."""
    position = [read.buffer for read in sch.get(block).reads].index(source)
    with suppress(ScheduleError), sch.all_or_nothing():
        fetch = sch.cache_read(block, position, "shared", [block])
        sch.compute_at(fetch, step)
        own = own_axes(sch, fetch) or []
        count = math.prod(axis.extent or math.inf for axis in own)
        if not own or count * dtype_info(source.dtype).itemsize > _MAX_STAGED_BYTES:
            raise ScheduleError("the part that a block reads does not fit in shared memory")
        whole = fused(sch, [axis.loop for axis in own])
        _, row_thread, column_thread = sch.split(whole, [None, _ROW_THREADS, _COLUMN_THREADS])
        sch.bind(row_thread, "threadIdx.y")
        sch.bind(column_thread, "threadIdx.x")
        return True
    return False
