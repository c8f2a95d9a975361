"""Rules that tile a block on several levels, and stage its operands and its result."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from ...ir import dtype_info, find_all, tir
from ...schedule import BlockRV, LoopRV, Schedule, tile_with_tensor_intrin
from ...schedule.errors import refusal
from ..errors import TuningError
from .parts import (
    COOPERATIVE_FETCH,
    TENSORIZE,
    TILING,
    attempt,
    draw,
    fused,
    has_own_loops,
    reuses_data,
)
from .rules import ScheduleRule

_Levels = list[list[LoopRV]]


class ReuseType(NamedTuple):
    """Where a tile's data is staged.

    Attributes:
        req: "no", "may" or "must".
        levels: The levels of tiles to offer, counted from 1.
        scope: The storage scope of the copy.
    """

    req: str
    levels: Sequence[int]
    scope: str


@dataclass(eq=False)
class MultiLevelTiling(ScheduleRule):
    """Tile a reduction that reuses its inputs, such as a matmul or a convolution.

    Args:
        structure: The levels, outermost first: "S" has a tile of each spatial loop, and "R" of
            each reduction loop. "SSRSRS" suits a CPU.
        tile_binds: The thread axes of the outermost levels.
        max_innermost_factor: The longest innermost tile, or None for any.
        vector_load_lens: The lanes to draw from, for copies that threads share.
        reuse_read: Where the inputs are staged.
        reuse_write: Where the result is staged, or its one consumer computed.
        filter_fn: Given the schedule and a block, whether to tile it.
    """

    structure: str
    tile_binds: Sequence[str] | None = None
    max_innermost_factor: int | None = None
    vector_load_lens: Sequence[int] | None = None
    reuse_read: ReuseType | None = None
    reuse_write: ReuseType | None = None
    filter_fn: Callable[[Schedule, BlockRV], bool] | None = None

    def __post_init__(self) -> None:
        if set(self.structure) != set("SR"):
            raise TuningError(f'a structure is made of "S" and "R", unlike {self.structure!r}')
        for reuse in filter(None, (self.reuse_read, self.reuse_write)):
            fits = all(1 <= level <= len(self.structure) for level in reuse.levels)
            if reuse.req not in ("no", "may", "must") or not fits:
                raise TuningError(f"{reuse} does not suit the structure {self.structure!r}")

    def apply(self, sch: Schedule, block: BlockRV) -> list[Schedule]:
        wanted = self.filter_fn(sch, block) if self.filter_fn else reuses_data(sch.get(block))
        if not wanted or not has_own_loops(sch, block):
            return [sch]
        consumers = sch.get_consumers(block)
        fuses = len(consumers) == 1 and not sch.get(consumers[0]).is_reduction
        choices = [(w, r) for w in _offered(self.reuse_write) for r in _offered(self.reuse_read)]

        def tile(write: int | None, read: int | None, fork: Schedule) -> None:
            fork.annotate(block, TILING, self.structure)
            levels = self._tiles(fork, block)
            if write is not None and self.reuse_write:
                copies = self.reuse_write.req == "must" or not fuses
                last = (
                    fork.cache_write(block, 0, self.reuse_write.scope) if copies else consumers[0]
                )
                fork.reverse_compute_at(last, levels[write - 1][-1], preserve_unit_loops=True)
            if read is not None and self.reuse_read:
                self._stage_inputs(fork, block, self.reuse_read.scope, levels[read - 1][-1])

        return [fork for pair in choices for fork in attempt(sch, partial(tile, *pair))] or [sch]

    def _split(self, sch: Schedule, block: BlockRV, loop: LoopRV, count: int) -> list[LoopRV]:
        return sch.split(
            loop, sch.sample_perfect_tile(loop, count, self.max_innermost_factor or -1)
        )

    def _tiles(self, sch: Schedule, block: BlockRV) -> _Levels:
        levels: _Levels = [[] for _ in self.structure]
        for axis, loop in zip(sch.get(block).iter_vars, sch.get_loops(block), strict=True):
            letter = "R" if axis.kind is tir.IterKind.REDUCE else "S"
            own = [lv for lv, kind in zip(levels, self.structure, strict=True) if kind == letter]
            parts = self._split(sch, block, loop, len(own)) if len(own) > 1 else [loop]
            for level, part in zip(own, parts, strict=True):
                level.append(part)
        if not all(levels):
            raise refusal("the block needs both spatial and reduced axes")
        sch.reorder(*[loop for level in levels for loop in level])
        for level, thread_axis in zip(levels, self.tile_binds or (), strict=False):
            level[:] = [fused(sch, level)]
            sch.bind(level[0], thread_axis)
        return levels

    def _stage_inputs(self, sch: Schedule, block: BlockRV, scope: str, loop: LoopRV) -> None:
        written = {region.buffer for region in sch.get(block).writes}
        for position, region in enumerate(sch.get(block).reads):
            if region.buffer not in written:
                copy = sch.cache_read(block, position, scope, [block])
                sch.compute_at(copy, loop, preserve_unit_loops=True)
                fused(sch, sch.get_loops(copy)[-len(region.region) :])
                if self.vector_load_lens:
                    sch.annotate(copy, COOPERATIVE_FETCH, draw(sch, self.vector_load_lens))


def _offered(reuse: ReuseType | None) -> list[int | None]:
    """The levels at which a copy may be made, where None stands for no copy."""
    if reuse is None or reuse.req == "no":
        return [None]
    return [*reuse.levels, None] if reuse.req == "may" else list(reuse.levels)


class MultiLevelTilingWideVector(MultiLevelTiling):
    """`MultiLevelTiling`, in which the result's last axis ends in one whole vector.

    Args:
        structure: The levels.
        vector_length_in_bits: The width of a vector register.
        max_innermost_factor: The longest innermost tile of the other axes.
        reuse_read: Where the inputs are staged.
        reuse_write: Where the result is staged.
    """

    def __init__(
        self,
        structure: str,
        vector_length_in_bits: int,
        max_innermost_factor: int | None = None,
        reuse_read: ReuseType | None = None,
        reuse_write: ReuseType | None = None,
    ) -> None:
        super().__init__(structure, None, max_innermost_factor, None, reuse_read, reuse_write)
        self.vector_length_in_bits = vector_length_in_bits

    def _split(self, sch: Schedule, block: BlockRV, loop: LoopRV, count: int) -> list[LoopRV]:
        stmt = sch.get(block)
        result = stmt.writes[0]
        last = [stmt.bindings.get(var) for var in find_all(result.region[-1:], tir.Var)]
        if not any(value is sch.get(loop).loop_var for value in last):
            return super()._split(sch, block, loop, count)
        lanes = self.vector_length_in_bits // dtype_info(result.buffer.dtype).bits
        lanes = min(lanes, getattr(sch.get(loop).extent, "value", lanes))
        outer, vector = sch.split(loop, [None, lanes])
        return [*(super()._split(sch, block, outer, count - 1) if count > 2 else [outer]), vector]


class MultiLevelTilingWithIntrin(MultiLevelTiling):
    """`MultiLevelTiling` around the tile of a tensor intrinsic, which `RewriteTensorize` inserts.

    Args:
        intrin_name: The name under which the intrinsic is registered.
        args: Those of `MultiLevelTiling`.
        options: The same.
    """

    def __init__(self, intrin_name: str, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.intrin_name = intrin_name

    def apply(self, sch: Schedule, block: BlockRV) -> list[Schedule]:
        outer: list[BlockRV] = []

        def isolate(fork: Schedule) -> None:
            if (tile := tile_with_tensor_intrin(fork, block, self.intrin_name)) is None:
                raise refusal("the block does not match the intrinsic")
            outer.append(fork.blockize(tile))
            fork.annotate(outer[0], TENSORIZE, self.intrin_name)

        forks = attempt(sch, isolate) if sch.get(block).is_reduction else []
        return super().apply(forks[0], outer[0]) if forks else [sch]
