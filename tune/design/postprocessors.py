"""Steps that finish a schedule once its draws are known, or reject it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

from ...ir import DiagnosticError, find_all, tir
from ...passes.loop.devices.verify_limits import device_limits
from ...passes.loop.optional.device_steps import fits_limits
from ...schedule import BlockRV, LoopRV, Schedule
from .parts import (
    COOPERATIVE_FETCH,
    PARALLEL,
    TENSORIZE,
    UNROLL_EXPLICIT,
    UNROLL_IMPLICIT,
    VECTORIZE,
    Part,
    all_blocks,
    bind_to_grid,
    fused,
    iterations,
    leading_spatial_loops,
    loops_by_kind,
    succeeds,
)

_WIDEST_VECTOR = 64


class Postproc(Part):
    """A last step for each candidate. Subclass it and define `apply`."""

    def apply(self, sch: Schedule) -> bool:
        """Change a schedule, and return whether it is worth measuring.

        Args:
            sch: The schedule.
        """
        raise NotImplementedError


def _taken(sch: Schedule, block: BlockRV, key: str) -> Any:
    """Remove an annotation and return its value, or None if the block has none."""
    value = sch.get(block).annotations.get(key)
    if value is not None:
        sch.unannotate(block, key)
    return getattr(value, "value", value)


class DisallowDynamicLoop(Postproc):
    """Reject a schedule that has a loop whose extent is not a constant."""

    def apply(self, sch: Schedule) -> bool:
        return all(isinstance(loop.extent, tir.IntImm) for loop in find_all(sch.func, tir.For))


class RewriteReductionBlock(Postproc):
    """Initialise each reduction before its outermost loop, unless threads share that reduction."""

    def apply(self, sch: Schedule) -> bool:
        for block in all_blocks(sch):
            steps = loops_by_kind(sch, block)[1] if sch.get(block).init else []
            if steps and not any(sch.get(loop).thread_binding for loop in steps):
                succeeds(sch, partial(_decompose, sch, block, steps[0]))
        return True


def _decompose(sch: Schedule, block: BlockRV, loop: LoopRV) -> None:
    _taken(sch, sch.decompose_reduction(block, loop), TENSORIZE)


class RewriteParallelVectorizeUnroll(Postproc):
    """Do what `ParallelizeVectorizeUnroll` noted, wherever it is legal."""

    def apply(self, sch: Schedule) -> bool:
        root = sch.get_block("root")
        jobs, lanes, copied, hinted = (
            _taken(sch, root, key)
            for key in (PARALLEL, VECTORIZE, UNROLL_EXPLICIT, UNROLL_IMPLICIT)
        )
        for block in sch.get_child_blocks(root):
            if lanes and not find_all(sch.get(block).body, tir.Block):
                succeeds(sch, partial(_vectorize, sch, block, lanes))
            if jobs:
                _parallelize(sch, block, jobs)
            if (copied or hinted) and sch.get(block).is_reduction:
                for loop in sch.get_loops(block)[:1]:
                    sch.annotate(loop, "pragma_auto_unroll_max_step", copied or hinted)
                    sch.annotate(loop, "pragma_unroll_explicit", int(bool(copied)))
        return True


def _vectorize(sch: Schedule, block: BlockRV, lanes: int) -> None:
    for loop in sch.get_loops(block)[-1:]:
        count = iterations(sch, [loop])
        if count > 1 and sch.get(loop).body is sch.get(block):
            sch.vectorize(loop if count <= lanes else sch.split(loop, [None, lanes])[1])


def _parallelize(sch: Schedule, block: BlockRV, jobs: int) -> None:
    loops = leading_spatial_loops(sch, block)
    enough = (n for n in range(1, len(loops)) if iterations(sch, loops[:n]) >= jobs)
    for count in range(next(enough, len(loops)), 0, -1):
        if succeeds(sch, lambda outer=loops[:count]: sch.parallel(fused(sch, outer))):
            return


@dataclass(eq=False)
class RewriteTensorize(Postproc):
    """Insert the intrinsics that `MultiLevelTilingWithIntrin` made tiles for.

    Args:
        vectorize_init_loop: Whether to vectorise the loop that initialises each tile.
    """

    vectorize_init_loop: bool = False

    def apply(self, sch: Schedule) -> bool:
        for block in all_blocks(sch):
            name = _taken(sch, block, TENSORIZE)
            if name is not None and not succeeds(sch, partial(sch.tensorize, block, name)):
                return False
        for block in all_blocks(sch) if self.vectorize_init_loop else ():
            if sch.get(block).name_hint.endswith("_init") and not sch.get_child_blocks(block):
                succeeds(sch, partial(_vectorize, sch, block, _WIDEST_VECTOR))
        return True


class RewriteCooperativeFetch(Postproc):
    """Share each copy that `MultiLevelTiling` staged among the threads around it."""

    def apply(self, sch: Schedule) -> bool:
        return all(
            succeeds(sch, partial(_fetch_together, sch, block, lanes))
            for block in all_blocks(sch)
            if (lanes := _taken(sch, block, COOPERATIVE_FETCH))
        )


def _fetch_together(sch: Schedule, block: BlockRV, lanes: int) -> None:
    *outer, copy = sch.get_loops(block)
    threads = [stmt for stmt in map(sch.get, outer) if "threadIdx" in (stmt.thread_binding or "")]
    is_vector = lanes > 1 and iterations(sch, [copy]) % lanes == 0
    sizes = [loop.extent for loop in threads] + [lanes] * is_vector
    parts = sch.split(copy, [None, *sizes])[1:] if sizes else []
    if is_vector:
        sch.vectorize(parts[-1])
    for part, thread in zip(parts, threads, strict=False):
        sch.bind(part, str(thread.thread_binding))


@dataclass(eq=False)
class RewriteUnboundBlock(Postproc):
    """Bind the loops of each block that has no thread yet.

    Args:
        max_threadblocks: The most blocks of the grid.
    """

    max_threadblocks: int = 256

    def apply(self, sch: Schedule) -> bool:
        most = self._max_threads
        limits = self.max_threadblocks, most, lambda count: max(min(count, most), 1)
        blocks = sch.get_child_blocks(sch.get_block("root"))
        return all(succeeds(sch, partial(bind_to_grid, sch, block, *limits)) for block in blocks)


class VerifyGPUCode(Postproc):
    """Reject a schedule that exceeds the target's limits on threads or on memory."""

    def apply(self, sch: Schedule) -> bool:
        try:
            return fits_limits(sch.func, device_limits(self.target.options))
        except DiagnosticError:
            return False
