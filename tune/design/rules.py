"""Rules that inline, place, factor and bind blocks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from ...ir import find_all, tir
from ...runtime import get_global_func
from ...schedule import BlockRV, LoopRV, Schedule, is_output_block
from .parts import (
    PARALLEL,
    PLACE_PRODUCER,
    TILING,
    UNROLL_EXPLICIT,
    UNROLL_IMPLICIT,
    VECTORIZE,
    Part,
    attempt,
    bind_to_grid,
    draw,
    fused,
    has_own_loops,
    is_root,
    iterations,
    loops_by_kind,
    reuses_data,
    succeeds,
)


class ScheduleRule(Part):
    """One step in the making of a design space. Subclass it and define `apply`."""

    def apply(self, sch: Schedule, block: BlockRV) -> list[Schedule]:
        """Return the alternatives for one block; `[sch]` if the rule does not concern it.

        Args:
            sch: The schedule so far, which the rule may change or copy.
            block: The block.
        """
        raise NotImplementedError


@dataclass(eq=False)
class AutoInline(ScheduleRule):
    """Inline a block that has no reduction.

    Args:
        into_producer: Whether it may go into its producer.
        into_consumer: Whether it may go into its consumers, which is tried first.
        inline_const_tensor: Whether a block that reads nothing is inlined whatever follows.
        disallow_if_then_else: Whether a block with a branch stays.
        require_injective: Whether a block stays that reads an element for several results.
        require_ordered: Whether a block stays that reads with its axes in another order.
        disallow_op: Intrinsics, such as "tir.exp", whose blocks stay.
    """

    into_producer: bool
    into_consumer: bool
    inline_const_tensor: bool = True
    disallow_if_then_else: bool = False
    require_injective: bool = False
    require_ordered: bool = False
    disallow_op: Sequence[str] | None = None

    def apply(self, sch: Schedule, block: BlockRV) -> list[Schedule]:
        stmt = sch.get(block)
        is_constant = self.inline_const_tensor and not stmt.reads
        if is_root(sch, block) or stmt.is_reduction or not (is_constant or self._allows(stmt)):
            return [sch]
        is_gone = (self.into_consumer or is_constant) and succeeds(
            sch, partial(sch.compute_inline, block)
        )
        if self.into_producer and not is_gone:
            succeeds(sch, partial(sch.reverse_compute_inline, block))
        return [sch]

    def _allows(self, block: tir.Block) -> bool:
        called = {call.op for call in find_all(block.body, tir.Call)}
        branches = "if_then_else" in called or find_all(block.body, tir.IfThenElse)
        banned = {name.rpartition(".")[2] for name in self.disallow_op or ()}
        axes = [axis.var for axis in block.iter_vars]
        reads = [
            [var for span in read.region for var in find_all(span.min, tir.Var) if var in set(axes)]
            for read in block.reads
        ]
        orders = [[[axis is var for axis in axes].index(True) for var in read] for read in reads]
        return not (
            called & banned
            or (self.disallow_if_then_else and branches)
            or (self.require_injective and any(len(set(o)) < len(axes) for o in orders))
            or (self.require_ordered and any(o != sorted(o) for o in orders))
        )


class InlineConstantScalars(ScheduleRule):
    """Inline a block that computes one number from nothing."""

    def apply(self, sch: Schedule, block: BlockRV) -> list[Schedule]:
        stmt = sch.get(block)
        if not stmt.reads and len(stmt.writes) == 1 and not stmt.writes[0].buffer.shape:
            succeeds(sch, partial(sch.compute_inline, block))
        return [sch]


def _lacks_parallelism(sch: Schedule, block: BlockRV, jobs: int, least_steps: int) -> bool:
    """Whether a block is a reduction with fewer results than `jobs`, and long enough to split."""
    if not sch.get(block).is_reduction or not has_own_loops(sch, block):
        return False
    results, steps = (iterations(sch, loops) for loops in loops_by_kind(sch, block))
    is_short = steps <= max(least_steps, results if reuses_data(sch.get(block)) else 0)
    return results < jobs and not is_short


def _one_reduction_loop(sch: Schedule, block: BlockRV) -> LoopRV:
    """Fuse a block's reduction into its innermost loop."""
    spatial, reducing = loops_by_kind(sch, block)
    if spatial:
        sch.reorder(*spatial, *reducing)
    return fused(sch, reducing)


@dataclass(eq=False)
class AddRFactor(ScheduleRule):
    """Also offer to factor a reduction that has too few results to occupy the cores.

    Args:
        max_jobs_per_core: How many results for each core are enough; -1 turns the rule off.
        max_innermost_factor: The longest inner loop of the reduction, or None for any.
    """

    max_jobs_per_core: int = 16
    max_innermost_factor: int | None = None

    def apply(self, sch: Schedule, block: BlockRV) -> list[Schedule]:
        if not _lacks_parallelism(sch, block, self.max_jobs_per_core * self._cores, self._cores):
            return [sch]

        def factor(position: int, fork: Schedule) -> None:
            loop = _one_reduction_loop(fork, block)
            sizes = fork.sample_perfect_tile(loop, 2, self.max_innermost_factor or -1)
            fork.rfactor(fork.split(loop, sizes)[position], -1)
            fork.annotate(block, PLACE_PRODUCER, 1)

        return [*attempt(sch, partial(factor, 0)), *attempt(sch, partial(factor, 1)), sch]


@dataclass(eq=False)
class CrossThreadReduction(ScheduleRule):
    """Also offer to share a reduction with few results among the threads of a block.

    Args:
        thread_extents: The numbers of threads to draw from.
    """

    thread_extents: Sequence[int]

    def apply(self, sch: Schedule, block: BlockRV) -> list[Schedule]:
        if not _lacks_parallelism(sch, block, self._max_threads, min(self.thread_extents)):
            return [sch]

        def share(fork: Schedule) -> None:
            threads = draw(fork, self.thread_extents)
            fork.bind(
                fork.split(_one_reduction_loop(fork, block), [None, threads])[1], "threadIdx.x"
            )
            if spatial := loops_by_kind(fork, block)[0]:
                fork.bind(fused(fork, spatial), "blockIdx.x")

        return [*attempt(sch, share), sch]


class RandomComputeLocation(ScheduleRule):
    """Compute an intermediate block at a drawn loop of its consumer."""

    def apply(self, sch: Schedule, block: BlockRV) -> list[Schedule]:
        if is_root(sch, block):
            return [sch]
        placed = [block]
        if PLACE_PRODUCER in sch.get(block).annotations:
            sch.unannotate(block, PLACE_PRODUCER)
            placed += sch.get_producers(block)
        for each in placed:
            is_tiled = TILING in sch.get(each).annotations
            if not is_tiled and not is_output_block(sch, each) and has_own_loops(sch, each):
                succeeds(sch, partial(_place, sch, each))
        return [sch]


def _place(sch: Schedule, block: BlockRV) -> None:
    sch.compute_at(block, sch.sample_compute_location(block), preserve_unit_loops=True)


@dataclass(eq=False)
class ParallelizeVectorizeUnroll(ScheduleRule):
    """Note on the root block what `RewriteParallelVectorizeUnroll` is to do.

    Args:
        max_jobs_per_core: Outer loops are fused until each core has this many iterations; -1
            leaves them serial.
        max_vectorize_extent: The most lanes of a vector; -1 vectorises nothing.
        unroll_max_steps: The limits on unrolling to draw from.
        unroll_explicit: Whether unrolled loops are copied in the IR.
    """

    max_jobs_per_core: int = 16
    max_vectorize_extent: int = 16
    unroll_max_steps: Sequence[int] | None = None
    unroll_explicit: bool = True

    def apply(self, sch: Schedule, block: BlockRV) -> list[Schedule]:
        if not is_root(sch, block):
            return [sch]
        if self.max_jobs_per_core != -1:
            sch.annotate(block, PARALLEL, self.max_jobs_per_core * self._cores)
        if self.max_vectorize_extent != -1:
            sch.annotate(block, VECTORIZE, self.max_vectorize_extent)
        if self.unroll_max_steps and any(b.is_reduction for b in find_all(sch.func, tir.Block)):
            key = UNROLL_EXPLICIT if self.unroll_explicit else UNROLL_IMPLICIT
            sch.annotate(block, key, draw(sch, self.unroll_max_steps))
        return [sch]


@dataclass(eq=False)
class AutoBind(ScheduleRule):
    """Bind the outer loops of a block to a GPU's blocks and threads.

    Args:
        max_threadblocks: The most blocks of the grid.
        thread_extents: The numbers of threads to draw from.
        max_threads_per_block: The most threads, or -1 for the target's limit.
    """

    max_threadblocks: int = 256
    thread_extents: Sequence[int] | None = None
    max_threads_per_block: int = -1

    def apply(self, sch: Schedule, block: BlockRV) -> list[Schedule]:
        most = self._max_threads if self.max_threads_per_block == -1 else self.max_threads_per_block

        def threads(count: int) -> object:
            offered = self.thread_extents or (32, 64, 128, 256, 512, 1024)
            fitting = [each for each in offered if each <= min(count, most)]
            return draw(sch, fitting) if len(fitting) > 1 else min(*fitting, count, most) or 1

        if not is_root(sch, block):
            succeeds(sch, partial(bind_to_grid, sch, block, self.max_threadblocks, most, threads))
        return [sch]


class ApplyCustomRule(ScheduleRule):
    """For a block with the annotation `"schedule_rule": NAME`, call a registered function.

    Its name is "meta_schedule.cpu.NAME", or has a device's kind in the place of "cpu". It takes the
    arguments of `apply`. The other rules leave such a block alone.
    """

    def apply(self, sch: Schedule, block: BlockRV) -> list[Schedule]:
        name = sch.get(block).annotations.get("schedule_rule", "None")
        if name == "None":
            return [sch]
        kind = "cpu" if self.target.kind == "llvm" else self.target.kind
        return list(get_global_func(f"meta_schedule.{kind}.{name}")(sch, block))
