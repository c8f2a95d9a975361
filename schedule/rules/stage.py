"""A block with the loops that hold nothing else, as the rules see it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from ...analysis.arith import Analyzer
from ...ir import find_all, tir
from ...runtime.cpu import CPU
from ..errors import ScheduleError
from ..handles import BlockRV, LoopRV
from ..schedule import Schedule
from .choices import Choices

TYPICAL_SIZE = 128
"""What a symbolic size is taken to be where a rule must guess."""

_LEAST_PARALLEL_WORK = 16_384
"""Below this many operations, waking the threads costs more than it saves."""


@dataclass
class Plan:
    """A kernel being scheduled, and what is known about its setting."""

    sch: Schedule
    cpu: CPU
    choices: Choices
    constants: set[tir.Var]
    """The memory of the parameters whose layout the rules may choose."""
    packings: dict[tir.Var, tir.IndexMap] = field(default_factory=dict)

    def parallelize(self, loops: Sequence[LoopRV], work: int) -> LoopRV | None:
        """Fuse `loops`; in parallel if `work` operations repay that. Returns the fused loop."""
        if not loops:
            return None
        fused = self.sch.fuse(*loops) if len(loops) > 1 else loops[0]
        if work >= _LEAST_PARALLEL_WORK and not tir.is_const(self.sch.get(fused).extent, 1):
            self.sch.parallel(fused)
        return fused

    def accumulate_locally(self, block: BlockRV, tile: Callable[[BlockRV], None]) -> list[BlockRV]:
        """Give a reduction local results, and call `tile` with the block that takes them on.

        That is the elementwise stage that follows, which is then returned, or else a new copy.
        """
        sch = self.sch
        consumers = sch.get_consumers(block)
        if len(consumers) == 1 and not sch.get(consumers[0]).is_reduction:
            with suppress(ScheduleError), sch.all_or_nothing():
                sch.set_scope(block, 0, "local")
                tile(consumers[0])
                return consumers
        tile(sch.cache_write(block, 0, "local"))
        return []


class Axis(NamedTuple):
    """One of a block's axes, with the loop that runs over it."""

    var: tir.Var
    loop: LoopRV
    extent: int | None
    """None if it is symbolic."""
    reduces: bool
    limit: float
    """What the extent never exceeds, perhaps infinity."""

    @property
    def size(self) -> int:
        return TYPICAL_SIZE if self.extent is None else self.extent


def volume(axes: Iterable[Axis]) -> int:
    return math.prod(axis.size for axis in axes)


def work_of(axes: Sequence[Axis]) -> int:
    """The number of instances; with a symbolic size, enough to be worth threads."""
    known = all(axis.extent is not None for axis in axes)
    return volume(axes) if known else max(volume(axes), _LEAST_PARALLEL_WORK)


def own_axes(sch: Schedule, block: BlockRV) -> list[Axis] | None:
    """The axes of a block's own loops, outermost first, without those of one iteration.

    None unless each of these loops runs, over one axis, and no axis has two.
    """
    site = sch.site(block)
    count = len(site.path) - len(site.own_nest.path)
    axes = []
    for handle in sch.get_loops(block)[-count:] if count else ():
        loop = sch.get(handle)
        if tir.is_const(loop.extent, 1):
            continue
        users = [
            axis
            for axis, value in zip(site.stmt.iter_vars, site.stmt.iter_values, strict=True)
            if any(var is loop.loop_var for var in find_all(value, tir.Var))
        ]
        if (
            tir.is_const(loop.extent, 0)
            or len(users) != 1
            or any(axis.var is users[0].var for axis in axes)
        ):
            return None
        extent = loop.extent.value if isinstance(loop.extent, tir.IntImm) else None
        reduces = users[0].kind is not tir.IterKind.SPATIAL
        limit = Analyzer().const_int_bound(loop.extent).max_value
        axes.append(Axis(users[0].var, handle, extent, reduces, limit))
    return axes


def variables_of(value: object) -> set[tir.Var]:
    return set(find_all(value, tir.Var))


def arrange(sch: Schedule, loops: Sequence[LoopRV]) -> None:
    """Put `loops` in this order, unless they are."""
    depths = [len(sch.site(loop).path) for loop in loops]
    if depths != sorted(depths):
        sch.reorder(*loops)
