"""Block classification and loop normalisation, for users' scheduling rules."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby
from typing import NamedTuple

from ..ir import find_all, tir
from .errors import ScheduleError
from .handles import BlockRV, LoopRV
from .legality import writes_an_output
from .nest_builders import domain
from .schedule import Schedule
from .state import ROOT

_LETTERS = {tir.IterKind.SPATIAL: "S", tir.IterKind.REDUCE: "R"}


class IterInfo(NamedTuple):
    """An axis of a block, with the loop that runs over it.

    Attributes:
        var: The axis's variable.
        loop_rv: The handle of the loop.
    """

    kind: str
    """"S" for a spatial axis, "R" for a reduced one, and "O" for any other."""
    var: tir.Var
    dom: int | tir.PrimExpr
    """The extent."""
    loop_rv: LoopRV


class BlockInfo(NamedTuple):
    """A block that has one loop for each of its axes.

    Attributes:
        name: The block's name.
        iters: Its axes, in order.
        block_rv: Its handle.
    """

    name: str
    iters: list[IterInfo]
    block_rv: BlockRV

    def dom(self) -> list[int | tir.PrimExpr]:
        """The extent of each axis."""
        return [each.dom for each in self.iters]

    def dom_kind(self) -> str:
        """The kind of each axis, as in "SSR"."""
        return "".join(each.kind for each in self.iters)

    def get_loops(self) -> list[LoopRV]:
        """The loop of each axis."""
        return [each.loop_rv for each in self.iters]

    def is_injective(self) -> bool:
        """Whether all the axes are spatial."""
        return all(each.kind == "S" for each in self.iters)

    def is_reduction(self) -> bool:
        """Whether some axis is reduced."""
        return "R" in self.dom_kind()

    def is_elementwise(self, sch: Schedule) -> bool:
        """Whether the block reads one buffer and writes another, at the same indices.

        Args:
            sch: The schedule that the block belongs to.
        """
        block = sch.get(self.block_rv)
        if not self.is_injective() or (len(block.reads), len(block.writes)) != (1, 1):
            return False
        point = [axis.var for axis in block.iter_vars]
        return all(
            [span.min for span in region.region if not tir.is_const(span.min, 0)] == point
            for region in (*block.reads, *block.writes)
        )


def get_block_info(sch: Schedule, block: BlockRV) -> BlockInfo:
    """Describe a block whose innermost loops correspond to its axes, in order.

    Args:
        sch: The schedule.
        block: The block's handle.

    Returns:
        The block's axes, with their kinds, extents and loops.

    Examples:
        >>> sch = Schedule(matmul)
        >>> info = weft.schedule.get_block_info(sch, sch.get_block("C"))
        >>> info.dom_kind(), info.dom()
        ('SSR', [64, 48, 32])
    """
    stmt = sch.get(block)
    loops = sch.get_loops(block)[::-1]
    iters = [
        IterInfo(_LETTERS.get(axis.kind, "O"), axis.var, _extent(axis), loop)
        for axis, loop in zip(stmt.iter_vars[::-1], loops, strict=False)
    ]
    return BlockInfo(stmt.name_hint, iters[::-1], block)


def _extent(axis: tir.IterVar) -> int | tir.PrimExpr:
    extent = domain(axis).extent
    return extent.value if isinstance(extent, tir.IntImm) else extent


def normalize_prim_func(sch: Schedule) -> list[BlockInfo] | None:
    """Remove the axes of extent 1 from each block of an unscheduled kernel.

    Most scheduling rules begin with this step.

    Args:
        sch: The schedule of the kernel. A block whose axes all have extent 1 keeps one.

    Returns:
        The blocks, in order. If some block shares its loops, or they do not correspond one to one
        to its axes, the result is None and nothing is changed.

    Examples:
        >>> [b.dom_kind() for b in weft.schedule.normalize_prim_func(Schedule(row_sums))]
        ['SR', 'S']
    """
    blocks = sch.get_child_blocks(sch.get_block(ROOT))
    if not all(_is_plain(sch, block) for block in blocks):
        return None
    try:
        with sch.all_or_nothing():
            for block in blocks:
                _drop_unit_axes(sch, block)
    except ScheduleError:
        return None
    return [get_block_info(sch, block) for block in blocks]


def _is_plain(sch: Schedule, block: BlockRV) -> bool:
    site = sch.site(block)
    loops = [each.stmt.loop_var for each in site.loops]
    values = site.stmt.iter_values
    return (
        not site.own_nest.loops
        and len(loops) == len(values)
        and all(loop is value for loop, value in zip(loops, values, strict=True))
        and not find_all(site.stmt.body, tir.Block)
    )


def _drop_unit_axes(sch: Schedule, block: BlockRV) -> None:
    axes = sch.get(block).iter_vars
    kept = [at for at, axis in enumerate(axes) if not tir.is_const(domain(axis).extent, 1)]
    if not axes or len(kept) < len(axes):
        sch.transform_block_layout(block, lambda *point: [point[at] for at in kept] or [0])


def try_inline(sch: Schedule, blocks: Sequence[BlockInfo]) -> list[BlockInfo]:
    """Inline as many blocks as possible, into their consumers or else into their producers.

    Args:
        sch: The schedule.
        blocks: The blocks to try.

    Returns:
        The blocks that remain.

    Examples:
        >>> sch = Schedule(two_steps)
        >>> left = weft.schedule.try_inline(sch, weft.schedule.normalize_prim_func(sch))
        >>> [block.name for block in left]
        ['add']
    """
    remaining = list(blocks)
    while done := _inline_one(sch, remaining):
        remaining = [each for each in remaining if each is not done]
    return remaining


def _inline_one(sch: Schedule, blocks: Sequence[BlockInfo]) -> BlockInfo | None:
    for inline in (sch.compute_inline, sch.reverse_compute_inline):
        for block in blocks:
            with suppress(ScheduleError):
                inline(block.block_rv)
                return block
    return None


def try_inline_contiguous_spatial(
    sch: Schedule, block_infos: Sequence[BlockInfo]
) -> list[BlockInfo]:
    """Apply `try_inline` to each run of blocks that have only spatial axes.

    Args:
        sch: The schedule.
        block_infos: The blocks of the kernel, in order.

    Returns:
        The blocks that remain.
    """
    return [
        block
        for is_spatial, run in groupby(block_infos, BlockInfo.is_injective)
        for block in (try_inline(sch, list(run)) if is_spatial else run)
    ]


def has_block(sch: Schedule, block_name: str) -> bool:
    """Tell whether the function being worked on has a block of a given name.

    Args:
        sch: The schedule.
        block_name: The name.
    """
    return block_name == ROOT or any(
        b.name_hint == block_name for b in find_all(sch.func, tir.Block)
    )


def is_output_block(sch: Schedule, block: BlockRV) -> bool:
    """Tell whether a block writes an output of its function.

    Args:
        sch: The schedule.
        block: The block's handle.
    """
    return writes_an_output(sch.site(block))
