"""Run a kernel's stages under shared outer loops, so that their intermediates stay in cache.

Softmax and the norms then work row by row, and attention head by head.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from ...ir import find_all, tir
from ..handles import BlockRV, LoopRV
from ..legality import inputs_of, why_no_stage
from ..primitives.annotate import PREFETCH_AHEAD
from .contraction import tileable_product
from .match_contraction import product_operands
from .stage import Axis, Plan, arrange, own_axes, variables_of, work_of
from .streaming import is_window_over_vectors

_ROWS_PER_CHUNK = 48
"""The number of rows that go through all the stages at a time."""
_LONGEST_SHORT_ROW, _SHORT_ROWS_PER_TASK = 320, 8
"""Each stage of a short row waits for the one before it, unless it has other rows to work on."""
_PREFETCH_BYTES = 8192


def share_outer_loops(plan: Plan, blocks: Sequence[BlockRV]) -> None:
    """Move the stages under the last one's loops, if that pays, and set the plan's `task`."""
    sch = plan.sch
    products = [block for block in blocks if product_operands(sch.get(block))]
    if len(products) > 1 and products[-1] is blocks[-1]:
        # Its tiles need a stage that takes them on, which cannot be added under shared loops.
        blocks = [*blocks, sch.cache_write(blocks[-1], 0, "global")]
    last = blocks[-1]
    axes = own_axes(sch, last)
    # A lone product needs all its loops for tiles and threads.
    if not axes or (len(products) == 1 and tileable_product(plan, products.pop())):
        return
    if len(blocks) == 2 and is_window_over_vectors(sch.get(blocks[0])):
        return  # the second stage runs on the window's registers
    if any(why_no_stage(sch.site(block)) for block in blocks):
        return
    vector = _contiguous_axis(sch.get(last))
    roles = {
        axis: found
        for axis in axes
        if not axis.reduces
        and axis.var is not vector
        and (found := _counterparts(plan, blocks, axis))
    }
    unshared = [axis for axis in axes if axis not in roles and axis.var is not vector]
    is_batch = list(roles) == axes[:1] and (axes[0].extent or 1) < plan.cpu.cores
    if is_batch and any(not axis.reduces for axis in unshared):
        return  # the stages find more work for the threads on their own
    rows = [axis for axis in roles if any(_is_row(sch.get(b), roles[axis][b]) for b in products)]
    tasks = [axis.loop for axis in roles if axis not in rows[-1:]]
    chunks: list[LoopRV] = []
    inner = [axis.loop for axis in axes if axis not in roles]
    if rows:
        more_tasks, chunks, within = _cut_rows(plan, rows[-1], roles)
        tasks, inner = [*tasks, *more_tasks], [within, *inner]
    elif roles and not products and _has_short_rows(plan, blocks, roles):
        tasks[-1], within = sch.split(tasks[-1], [None, _SHORT_ROWS_PER_TASK], exact_tail=True)
        inner = [within, *inner]
    if not tasks:
        return
    arrange(sch, tasks + chunks + inner)
    work = sum(work_of(own_axes(sch, block) or ()) for block in blocks[:-1]) + work_of(axes)
    for block in reversed(blocks[:-1]):
        sch.compute_at(block, [*tasks, *chunks][-1])
    plan.is_parallel = plan.parallelize(tasks, work)
    plan.task = sch.get_loops(last)[0] if plan.is_parallel else tasks[-1]
    if not products and _waits_for_memory(plan, blocks, axes):
        sch.annotate(plan.task, PREFETCH_AHEAD, _PREFETCH_BYTES)
    names = ", ".join(f"`{axis.var.name.removeprefix('v_')}`" for axis in roles)
    message = f"{len(blocks)} stages run under the loops over {names}"
    plan.remark("applied", "shared loops", sch.get(last), message, stages=len(blocks))


def _waits_for_memory(plan: Plan, blocks: Sequence[BlockRV], axes: list[Axis]) -> bool:
    """Whether rows may come from afar, and a stage of exponentials has time to fetch the next."""
    calls = find_all([plan.sch.get(block).body for block in blocks], tir.Call)
    is_large = math.prod(axis.limit for axis in axes) > plan.cpu.l2_bytes
    return is_large and any(call.op == "exp" for call in calls)


def _has_short_rows(
    plan: Plan, blocks: Sequence[BlockRV], shared: dict[Axis, dict[BlockRV, tir.Var]]
) -> bool:
    """Whether there are many rows, and each stage has a known, small amount of work in each."""
    for block in blocks:
        outer = {variables[block] for variables in shared.values()}
        own = [axis for axis in own_axes(plan.sch, block) or () if axis.var not in outer]
        if math.prod(axis.limit for axis in own) > _LONGEST_SHORT_ROW:
            return False
    return [*shared][-1].size >= 4 * _SHORT_ROWS_PER_TASK


def _cut_rows(
    plan: Plan, rows: Axis, shared: dict[Axis, dict[BlockRV, tir.Var]]
) -> tuple[list[LoopRV], list[LoopRV], LoopRV]:
    """The loop over chunks of rows, among the tasks or else inside one, and the loop in a chunk."""
    chunk = plan.choices.pick("shared rows", _ROWS_PER_CHUNK, (24, 96, 192, 384))
    if rows.limit <= 2 * chunk:
        return [], [], rows.loop
    chunks, within = plan.sch.split(rows.loop, [None, chunk], exact_tail=True)
    plan.chunk_counts = dict.fromkeys(shared[rows].values(), -(-rows.size // chunk))
    others = math.prod(axis.extent or 1 for axis in shared if axis is not rows)
    cores = plan.cpu.cores
    plan.chunks_are_tasks = others == 1 or (others < 4 * cores and others % cores > 0)
    return ([chunks], [], within) if plan.chunks_are_tasks else ([], [chunks], within)


def _contiguous_axis(block: tir.Block) -> tir.Var | None:
    """The axis along which the block writes neighbouring elements, unless it reads across them."""
    store = block.body
    if not isinstance(store, tir.BufferStore) or not store.indices:
        return None
    return store.indices[-1] if isinstance(store.indices[-1], tir.Var) else None


def _is_row(block: tir.Block, var: tir.Var) -> bool:
    """Whether only one operand of a product has this axis, so that a tile reuses the other."""
    return sum(var in variables_of(load.indices) for load in product_operands(block) or ()) == 1


def _counterparts(
    plan: Plan, blocks: Sequence[BlockRV], axis: Axis
) -> dict[BlockRV, tir.Var] | None:
    """For each stage, the axis that stands for the last stage's `axis`; None if one has none."""
    sch = plan.sch
    by_name = {sch.get(block).name_hint: block for block in blocks}
    found = {blocks[-1]: axis.var}
    for block in reversed(blocks):
        site = sch.site(block)
        for read in inputs_of(site) if block in found else ():
            for write in site.outline.accesses.writes(read.buffer.data):
                producer = by_name.get(write.block.name_hint) if write.block else None
                if write.block is not None and not write.block.reads:
                    continue
                pairs = zip(read.given_indices, write.given_indices, strict=False)
                theirs = next((own for used, own in pairs if used is found[block]), None)
                if producer is None or not isinstance(theirs, tir.Var):
                    return None
                if found.setdefault(producer, theirs) is not theirs:
                    return None
    return found if len(found) == len(blocks) else None
