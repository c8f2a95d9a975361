"""Schedule a stage that reads its data once: an elementwise operation, a reduction or pooling."""

from __future__ import annotations

import math
from functools import partial

from ...analysis.arith import Analyzer
from ...ir import find_all, structural_hash, tir
from ..handles import BlockRV, LoopRV
from ..nest_builders import domain
from ..primitives.annotate import TRANSPOSED_SIDE, WIDEST_SHUFFLED_STRIDE
from .match_contraction import product_operands
from .stage import (
    LONG_ROW,
    Axis,
    Plan,
    arrange,
    is_worth_threads,
    own_axes,
    sweeps_rows,
    variables_of,
    volume,
    work_of,
)

_ELEMENTS_PER_TASK = 4096
_ROWS_PER_SWEEP, _FEW_ROWS = 8, 4
_MIN_PERIOD, _MAX_PERIODS = 16, 8
_MIN_TRANSPOSED_ELEMENTS = 1024
_SQUARES_PER_BLOCK = 8
"""A large transpose goes through blocks of this many squares each way, which stay in cache."""
_MAX_UNROLLED_STEPS = 9
_NARROW_IMAGE = 16
"""A symbolic width may be this small, so a tile of windows is no wider."""
_ACCUMULATORS = 8
"""Vectors of partial results: enough to hide the latency of an addition."""
_WINDOW_ACCUMULATORS, _WIDEST_WINDOW_TILE, _TALLEST_WINDOW_TILE = 9, 3, 6
"""A tile of windows leaves as many registers again for the elements that its rows share."""


def schedule_streaming(plan: Plan, block: BlockRV, threads: bool) -> list[BlockRV]:
    """Vectorise along the axis that walks through memory; with `threads`, share out the rest.

    Returns the later blocks that it took.
    """
    sch = plan.sch
    axes = own_axes(sch, block)
    if not axes:
        return []
    stmt = sch.get(block)
    vector = _vector_axis(stmt, axes)
    if across := _crossing_axis(stmt, axes, vector):
        with plan.attempt("transpose", block):
            others = [axis.loop for axis in axes if axis not in (vector, across)]
            outer = vectorize_across(plan, others, across.loop, vector.loop)
            parallel = plan.parallelize(outer, work_of(axes)) if threads else plan.is_parallel
            what = f"squares of {TRANSPOSED_SIDE} x {TRANSPOSED_SIDE}, turned in registers"
            plan.applied("transpose", block, what, TRANSPOSED_SIDE, parallel)
            return []
    stream = partial(_stream, plan, block, axes, vector, threads)
    has_steps = not vector.reduces and any(axis.reduces for axis in axes)
    if has_steps and _is_vectorizable(stmt, vector) and stmt.init is not None:
        if sweeps_rows(vector, axes) and not is_window(stmt):
            stream = partial(_sweep, plan, block, axes, vector, threads)
        return plan.accumulate_locally(block, stream)
    stream(None)
    return []


def _stream(
    plan: Plan,
    block: BlockRV,
    axes: list[Axis],
    vector: Axis,
    threads: bool,
    epilogue: BlockRV | None,
) -> None:
    """With an `epilogue`, a piece of results stays in registers until that takes it."""
    sch, stmt = plan.sch, plan.sch.get(block)
    rows = [axis for axis in axes if not axis.reduces and axis is not vector]
    steps = [axis for axis in axes if axis.reduces and axis is not vector]
    if vector.reduces and product_operands(stmt):
        # The few rows of a dot product share the other operand's row while that is in cache.
        rows.sort(key=lambda axis: axis.size < _FEW_ROWS)
    outer, lanes = [axis.loop for axis in rows], vector.loop
    width = _piece_width(plan, stmt, axes, vector, threads)
    if width is not None and (vector.limit > width or (epilogue is not None and not outer)):
        pieces, lanes = sch.split(lanes, [None, width], exact_tail=not steps)
        # A large window stays in the nearest cache only if it slides on within one piece.
        slides = len(rows) > 1 and len(steps) > 1 and volume(steps) > _MAX_UNROLLED_STEPS
        outer.insert(len(outer) - slides, pieces)
    tile: list[LoopRV] = []
    if epilogue is not None and (taps := _taps_along(stmt, rows[-1:], steps)):
        # Neighbouring windows overlap, so a tile of them loads each element once for several.
        vectors = -(-int(min(width or 1, vector.limit)) // plan.lanes(stmt))
        usual = max(min(_WINDOW_ACCUMULATORS // vectors, _TALLEST_WINDOW_TILE, rows[-1].size), 1)
        height = plan.choices.pick(f"{stmt.name_hint} rows", usual, (1, 2, 3, 4, 6, 8))
        position = outer.index(rows[-1].loop)
        outer[position], *tile = sch.split(rows[-1].loop, [None, height])
        steps = [*[axis for axis in steps if axis is not taps], taps]
    arrange(sch, [*outer, *[axis.loop for axis in steps], *tile, lanes])
    if epilogue is not None:
        sch.reverse_compute_at(epilogue, outer[-1])
        for axis in (own_axes(sch, epilogue) or ())[-1:]:
            sch.vectorize(axis.loop)
    parallel = plan.is_parallel
    if threads:
        tasks = outer[: _loops_for_tasks(plan, rows[:-1])]
        parallel = plan.parallelize(tasks, work_of(axes) * _cost(stmt))
    if is_vectorized := _is_vectorizable(stmt, vector):
        sch.vectorize(lanes, reduce=vector.reduces)
    if epilogue is not None:
        for loop in tile:
            sch.unroll(loop)
        sch.decompose_reduction(block, steps[0].loop)
        for first, axis in enumerate(steps):
            is_constant = all(each.extent for each in steps[first:])
            if is_constant and volume(steps[first:]) <= _MAX_UNROLLED_STEPS - 2 * bool(tile):
                sch.unroll(axis.loop)
    count = min(plan.lanes(stmt), vector.size) if is_vectorized else 1
    _report(plan, block, stmt, axes, vector, count, parallel)


def _sweep(
    plan: Plan, block: BlockRV, axes: list[Axis], vector: Axis, threads: bool, epilogue: BlockRV
) -> None:
    """Reduce down the columns of long rows, a few rows at a time, into results in the cache."""
    sch, stmt = plan.sch, plan.sch.get(block)
    rows = [axis for axis in axes if not axis.reduces and axis is not vector]
    steps = [axis.loop for axis in axes if axis.reduces]
    width = plan.lanes(stmt) * plan.choices.pick(f"{stmt.name_hint} vectors", 2, (1, 4))
    length = _ELEMENTS_PER_TASK
    if vector.extent is not None:
        tasks = -(-plan.cpu.cores // volume(rows)) if threads else 1
        tasks = max(min(tasks, vector.extent // LONG_ROW), -(-vector.extent // length))
        length = -(-vector.extent // (tasks * width)) * width
    parts, pieces, lanes = sch.split(vector.loop, [None, length // width, width])
    outer = [*[axis.loop for axis in rows], parts]
    arrange(sch, [*outer, *steps, pieces, lanes])
    sch.reverse_compute_at(epilogue, parts)
    steps[-1], together = sch.split(steps[-1], [None, _ROWS_PER_SWEEP])
    sch.reorder(pieces, together)
    for axis in (own_axes(sch, epilogue) or ())[-1:]:
        sch.vectorize(axis.loop)
    parallel = plan.parallelize(outer, work_of(axes)) if threads else plan.is_parallel
    sch.vectorize(lanes)
    sch.unroll(together)
    sch.decompose_reduction(block, steps[0])
    how = f", {_ROWS_PER_SWEEP} rows at a time"
    _report(plan, block, stmt, axes, vector, plan.lanes(stmt), parallel, how)


def _taps_along(block: tir.Block, rows: list[Axis], steps: list[Axis]) -> Axis | None:
    """The axis of a window's taps that slides along the one of `rows`, if there is one."""
    indices = [
        variables_of(i) for load in find_all(block.body, tir.BufferLoad) for i in load.indices
    ]
    sliding = (
        taps for row in rows for taps in steps for used in indices if {row.var, taps.var} <= used
    )
    return next(sliding, None)


def _report(
    plan: Plan,
    block: BlockRV,
    stmt: tir.Block,
    axes: list[Axis],
    vector: Axis,
    lanes: int,
    parallel: bool,
    how: str = "",
) -> None:
    """`stmt` is the block as it was before it was scheduled."""
    rule = "reduction" if stmt.is_reduction else "stream"
    rule = "window" if is_window(stmt) else "dot product" if product_operands(stmt) else rule
    loads = find_all(stmt.body, tir.BufferLoad) if lanes > 1 else ()
    gathered = [load.buffer.name for load in loads if not _is_near(load, vector)]
    what = f"one pass along `{vector.var.name.removeprefix('v_')}`{how}"
    plan.applied(
        rule, block, what + (f", gathering `{gathered[0]}`" if gathered else ""), lanes, parallel
    )
    if (
        rule in ("window", "dot product")
        and (gathered or lanes == 1)
        and is_worth_threads(volume(axes))
    ):
        plan.remark("fallback", rule, stmt, "it reads one element at a time")


def vectorize_across(
    plan: Plan, outer: list[LoopRV], across: LoopRV, along: LoopRV
) -> list[LoopRV]:
    """Vectorise a copy along the loop `along`, where it reads neighbouring elements `across` that.

    It works in squares, which `tir.TransposeTiles` turns in registers. Returns the outer loops.
    """
    sch, blocks, squares, sides = plan.sch, [], [], []
    for loop in (across, along):
        limit = Analyzer().const_int_bound(sch.get(loop).extent).max_value
        square, side = sch.split(loop, [None, TRANSPOSED_SIDE])
        if limit > 2 * _SQUARES_PER_BLOCK * TRANSPOSED_SIDE:
            *block, square = sch.split(square, [None, _SQUARES_PER_BLOCK], exact_tail=True)
            blocks += block
        squares.append(square)
        sides.append(side)
    arrange(sch, [*outer, *blocks, *squares, *sides])
    sch.unroll(sides[0])
    sch.vectorize(sides[1])
    return [*outer, *blocks]


def _loops_for_tasks(plan: Plan, leading: list[Axis]) -> int | None:
    """How many loops to fuse for the threads, or None for all. Each fused loop costs a division."""
    # A symbolic batch is often one, but another symbolic size seldom is.
    tasks = math.prod([axis.extent or 1 for axis in leading[:1]]) * volume(leading[1:])
    return len(leading) if tasks >= 4 * plan.cpu.cores else None


def is_window_over_vectors(block: tir.Block) -> bool:
    """Whether windows slide along other axes than the last, and nothing mixes that one's elements.

    That is pooling, or a depthwise convolution, with the channels last.
    """
    store = block.body
    if not block.is_reduction or not isinstance(store, tir.BufferStore) or not store.indices:
        return False
    if not isinstance(last := store.indices[-1], tir.Var):
        return False
    indices = [load.indices for load in find_all(store.value, tir.BufferLoad)]
    return any(len(variables_of(index)) > 1 for each in indices for index in each[:-1]) and all(
        each and tir.is_const(Analyzer().stride(each[-1], last), 1) for each in indices
    )


def is_window(block: tir.Block) -> bool:
    """Whether a reduction reads at the sum of a spatial axis and a reduced one."""
    kinds = {axis.var: axis.kind for axis in block.iter_vars}
    indices = [index for load in find_all(block.body, tir.BufferLoad) for index in load.indices]
    return any(len({kinds[v] for v in variables_of(index) & kinds.keys()}) > 1 for index in indices)


def _crossing_axis(block: tir.Block, axes: list[Axis], vector: Axis) -> Axis | None:
    """For a transpose, the axis along which a load is contiguous that crosses the vectors."""
    is_large = work_of(axes) >= _MIN_TRANSPOSED_ELEMENTS and 2 * vector.size >= TRANSPOSED_SIDE
    if block.is_reduction or not is_large or not isinstance(block.body, tir.BufferStore):
        return None
    for load in find_all(block.body, tir.BufferLoad):
        for axis in () if _is_near(load, vector) else axes:
            if 2 * axis.size >= TRANSPOSED_SIDE and _is_contiguous(load, axis):
                return axis
    return None


def _stride(access: tir.BufferLoad | tir.BufferStore, axis: Axis) -> int | None:
    """How many elements apart the accesses of neighbouring instances are, if that is a constant."""
    stride, scale = 0, 1
    for index, size in zip(access.indices[::-1], access.buffer.shape[::-1], strict=True):
        if axis.var in variables_of(index):
            step = Analyzer().stride(index, axis.var)
            if not isinstance(step, tir.IntImm) or scale is None:
                return None
            stride += step.value * scale
        scale = scale * size.value if scale is not None and isinstance(size, tir.IntImm) else None
    return stride


def _is_contiguous(access: tir.BufferLoad | tir.BufferStore, axis: Axis) -> bool:
    return _stride(access, axis) == 1


def _is_near(load: tir.BufferLoad, axis: Axis) -> bool:
    """Whether a vector of loads along `axis` takes whole loads and shuffles, and no gather."""
    return _stride(load, axis) in range(WIDEST_SHUFFLED_STRIDE + 1)


def _is_vectorizable(block: tir.Block, vector: Axis) -> bool:
    """False where vectors might be slower than the scalar loop, which LLVM may still widen."""
    if any(find_all(block.body, kind) for kind in (tir.For, tir.AssertStmt, tir.IfThenElse)):
        return False
    if _scalar_divisions(block, vector) > len(find_all(block.body, tir.Call)):
        return False
    stores = find_all(block.body, tir.BufferStore)
    return all(_stride(store, vector) in (0, 1) for store in stores)


def _scalar_divisions(block: tir.Block, vector: Axis) -> int:
    """How many divisions of 64 bits differ between lanes.

    Those take the vector apart, which only costly work such as an exponential repays.
    """
    divisions = [
        each
        for kind in (tir.FloorDiv, tir.FloorMod, tir.Div, tir.Mod)
        for each in find_all(block.body, kind)
        if each.dtype in ("int64", "uint64") and vector.var in variables_of(each)
    ]
    (axis,) = [each for each in block.iter_vars if each.var is vector.var]

    def is_cheap(x: tir.BinaryOp) -> bool:
        is_cycle = isinstance(x, tir.FloorMod) and x.a is axis.var
        is_shift = isinstance(x.b, tir.IntImm) and x.b.value.bit_count() == 1
        return is_shift or (is_cycle and has_few_long_periods(domain(axis).extent, x.b))

    return len({structural_hash(each) for each in divisions if not is_cheap(each)})


def has_few_long_periods(extent: tir.PrimExpr, period: tir.PrimExpr) -> bool:
    """Whether a vector loop is worth splitting where the remainder by `period` starts again."""
    analyzer = Analyzer()
    analyzer.assume_sizes([period])
    is_short = isinstance(period, tir.IntImm) and period.value < _MIN_PERIOD
    return not is_short and analyzer.can_prove(extent <= period * _MAX_PERIODS)


def _vector_axis(block: tir.Block, axes: list[Axis]) -> Axis:
    """The axis along which most of the traffic is contiguous; a store counts for more."""
    loads = find_all(block.body, tir.BufferLoad)
    stores = find_all(block.body, tir.BufferStore)

    def merit(axis: Axis) -> tuple[float, int]:
        traffic = sum(
            weight * volume(each for each in axes if each.var in variables_of(access.indices))
            for weight, accesses in ((1, loads), (2, stores))
            for access in accesses
            if _is_contiguous(access, axis)
        )
        # A short loop fills no vector, however contiguous it is.
        filled = min(axis.size, 8) ** 2
        return (traffic + (not axis.reduces)) * filled * (
            axis.size >= 4 or not axis.reduces
        ), axes.index(axis)

    # Taps are contiguous even where windows stride, but each result would then sum up its lanes.
    places = [
        axis
        for axis in (axes if is_window(block) else ())
        if axis.size >= 4
        and all(_is_contiguous(store, axis) for store in stores)
        and all(_is_near(load, axis) for load in loads)
    ]
    return max(places or axes, key=merit)


def _piece_width(
    plan: Plan, block: tir.Block, axes: list[Axis], vector: Axis, threads: bool
) -> int | None:
    """How many elements of a spatial vector axis make one piece; None to leave it whole."""
    if vector.reduces:
        return None
    if any(axis.reduces for axis in axes):
        lanes, rows = plan.lanes(block), [a for a in axes if not a.reduces and a is not vector]
        has_tile = _taps_along(block, rows[-1:], [axis for axis in axes if axis.reduces])
        # More taps share more elements between the rows, which takes registers.
        most = _WIDEST_WINDOW_TILE - (has_tile.size > 3) if has_tile else _ACCUMULATORS
        if vector.extent is None:
            usual = max(_NARROW_IMAGE // lanes, 1) if has_tile else most // 2
        else:
            needed = -(-vector.extent // lanes)
            # The fewest idle vectors, where each further piece costs as much as half of one.
            usual = min(range(1, most + 1), key=lambda count: -(-needed // count) * (count + 0.2))
        return lanes * plan.choices.pick(f"{block.name_hint} vectors", usual, (1, 2, 4, 8))
    others = [axis for axis in axes if axis is not vector]
    if not threads or volume(others) >= 4 * plan.cpu.cores:
        return None
    return plan.choices.pick(f"{block.name_hint} piece", _ELEMENTS_PER_TASK, (1024, 16384))


def _cost(block: tir.Block) -> int:
    """Roughly how many additions an instance is worth."""
    return 1 + min(8 * len(find_all(block.body, tir.Call)), 32)
