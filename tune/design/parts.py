"""What the rules, the postprocessors and the mutators share."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any

from typing_extensions import Self

from ...ir import Target, find_all, tir
from ...passes.loop import target_cpu
from ...schedule import BlockRV, LoopRV, Schedule, ScheduleError
from ...schedule.legality import reduction_loops

# The annotations through which a rule leaves work to a postprocessor.
PARALLEL = "meta_schedule.parallel"
VECTORIZE = "meta_schedule.vectorize"
UNROLL_EXPLICIT = "meta_schedule.unroll_explicit"
UNROLL_IMPLICIT = "meta_schedule.unroll_implicit"
TILING = "meta_schedule.tiling_structure"
COOPERATIVE_FETCH = "meta_schedule.cooperative_fetch"
TENSORIZE = "meta_schedule.auto_tensorize"
PLACE_PRODUCER = "meta_schedule.random_compute_producer"


class Part:
    """A part of a design space, which gives it the `target`."""

    target = Target("llvm")

    def clone(self) -> Self:
        """Return a copy, which can serve another target."""
        return copy.copy(self)

    @property
    def _cores(self) -> int:
        return int(self.target.options.get("num-cores") or target_cpu(self.target).cores)

    @property
    def _max_threads(self) -> int:
        options = self.target.options
        return int(options.get("max_threads_per_block") or options.get("max_num_threads", 1024))


def attempt(sch: Schedule, steps: Callable[[Schedule], Any]) -> list[Schedule]:
    """A copy of `sch` after `steps`, or nothing if one of them is refused."""
    fork = sch.copy()
    fork.seed(sch.fork_seed())
    try:
        steps(fork)
    except ScheduleError:
        return []
    return [fork]


def succeeds(sch: Schedule, steps: Callable[[], Any]) -> bool:
    """Take `steps`, unless one of them is refused."""
    try:
        with sch.all_or_nothing():
            steps()
    except ScheduleError:
        return False
    return True


def draw(sch: Schedule, candidates: Sequence[int]) -> Any:
    return sch.sample_categorical(list(candidates), [1 / len(candidates)] * len(candidates))


def iterations(sch: Schedule, loops: Sequence[LoopRV]) -> float:
    """How often some nested loops run their body. A symbolic extent counts as infinite."""
    return math.prod(getattr(sch.get(loop).extent, "value", math.inf) for loop in loops)


def loops_by_kind(sch: Schedule, block: BlockRV) -> tuple[list[LoopRV], list[LoopRV]]:
    """The loops around a block that are spatial, and those of its reduction."""
    loops, steps = sch.get_loops(block), reduction_loops(sch.site(block))
    spatial = [loop for loop in loops if sch.get(loop).loop_var not in steps]
    return spatial, [loop for loop in loops if sch.get(loop).loop_var in steps]


def fused(sch: Schedule, loops: Sequence[LoopRV]) -> LoopRV:
    return loops[0] if len(loops) == 1 else sch.fuse(*loops)


def has_own_loops(sch: Schedule, block: BlockRV) -> bool:
    """Whether each of a block's axes is one loop, and those loops hold nothing else."""
    site, loops = sch.site(block), [sch.get(each) for each in sch.get_loops(block)]
    values = site.stmt.iter_values
    is_direct = len(loops) == len(values) and all(
        value is loop.loop_var or tir.is_const(loop.extent, 1)
        for loop, value in zip(loops, values, strict=True)
    )
    return bool(loops) and is_direct and site.own_nest.stmt is loops[0]


def reuses_data(block: tir.Block) -> bool:
    """Whether a block is a reduction that reads some input for several of its results."""
    spatial = {axis.var for axis in block.iter_vars if axis.kind is tir.IterKind.SPATIAL}
    written = {region.buffer for region in block.writes}
    used = [set(find_all(r.region, tir.Var)) for r in block.reads if r.buffer not in written]
    return block.is_reduction and any(spatial - each for each in used)


def all_blocks(sch: Schedule) -> list[BlockRV]:
    """Every block but the root, in the order of the text, with inner ones before their parent."""

    def below(parent: BlockRV) -> list[BlockRV]:
        return [b for child in sch.get_child_blocks(parent) for b in (*below(child), child)]

    return below(sch.get_block("root"))


def is_root(sch: Schedule, block: BlockRV) -> bool:
    return sch.get(block).name_hint == "root"


def bind_to_grid(
    sch: Schedule, block: BlockRV, max_blocks: int, max_threads: int, threads: Callable[[int], Any]
) -> None:
    """Bind the outer spatial loops of a block that has no thread yet.

    `threads` gives the size of a thread block for a number of iterations that fits the grid.
    """
    loops = sch.get_loops(block)
    if any(sch.get(loop).thread_binding for loop in loops):
        return
    outer = leading_spatial_loops(sch, block) or [sch.add_unit_loop(loops[0] if loops else block)]
    count, whole = iterations(sch, outer), fused(sch, outer)
    if count <= max_blocks * max_threads:
        grid, group = sch.split(whole, [None, threads(int(count))])
    else:
        rest, grid, group = sch.split(whole, [None, max_blocks, max_threads])
        sch.reorder(grid, group, rest)
    sch.bind(grid, "blockIdx.x")
    sch.bind(group, "threadIdx.x")


def leading_spatial_loops(sch: Schedule, block: BlockRV) -> list[LoopRV]:
    """The outermost loops around a block that are serial, spatial and perfectly nested."""
    found, steps = [], reduction_loops(sch.site(block))
    for loop in sch.get_loops(block):
        stmt = sch.get(loop)
        is_nested = not found or sch.get(found[-1]).body is stmt
        if stmt.loop_var in steps or stmt.kind is not tir.ForKind.SERIAL or not is_nested:
            break
        found.append(loop)
    return found
