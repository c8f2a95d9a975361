"""The instructions that change no function: they find blocks and loops, or draw numbers."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ..ir import tir
from . import sampling
from .arguments import BlockLike
from .errors import refusal
from .handles import BlockRV, ExprRV, LoopRV
from .legality import inputs_of, outputs_of, writes_an_output
from .outline import Site
from .primitives import compute_at
from .state import ROOT, ScheduleState, instruction


class ScheduleLookup(ScheduleState):
    """The part of `Schedule` that hands out handles and leaves the functions as they are."""

    @instruction
    def work_on(self, func_name: str) -> None:
        """Choose the function in which names of blocks are looked up."""
        self._working = self._function(func_name)

    @instruction
    def get_block(self, name: str, func_name: str | None = None) -> BlockRV:
        """The block of that name; "root" stands for the whole function."""
        function = self._function(func_name)
        self._named_block(name, function)
        return self._block_handle(function, name)

    get_sblock = get_block

    @instruction
    def get_loops(self, block: BlockLike) -> list[LoopRV]:
        """The loops around a block, outermost first, up to the block around those."""
        owner = self._owner(block)
        return [self._loop_handle(owner, each.stmt.loop_var) for each in self._block(block).loops]

    @instruction
    def get_child_blocks(self, block_or_loop: BlockLike | LoopRV) -> list[BlockRV]:
        """The outermost blocks inside a block or a loop."""
        return self._handles(block_or_loop, self._children(block_or_loop))

    @instruction
    def get_output_blocks(self, scope_block: BlockLike) -> list[BlockRV]:
        """The blocks of a scope that write memory which the function's caller can see."""
        return self._handles(
            scope_block,
            filter(writes_an_output, self._children(scope_block)),
        )

    @instruction
    def get_producers(self, block: BlockLike) -> list[BlockRV]:
        """The other blocks of its scope that write what a block reads."""
        site = self._block(block)
        read = {access.buffer.data for access in inputs_of(site)}
        return self._handles(block, [s for s in _siblings(site) if read & outputs_of(s).keys()])

    @instruction
    def get_consumers(self, block: BlockLike) -> list[BlockRV]:
        """The other blocks of its scope that read what a block writes."""
        site = self._block(block)
        written = outputs_of(site)
        return self._handles(
            block,
            [s for s in _siblings(site) if any(a.buffer.data in written for a in inputs_of(s))],
        )

    @instruction
    def enter_postproc(self) -> None:
        """Mark the end of the search's steps; `remove_postproc` cuts a trace here."""

    @instruction
    def sample_perfect_tile(
        self,
        loop: LoopRV,
        n: int,
        max_innermost_factor: int = 16,
        decision: Sequence[int] | None = None,
    ) -> list[ExprRV]:
        """Draw `n` factors whose product is the loop's extent; for a symbolic one, -1 and ones."""
        stmt = self._loop(loop).stmt
        extent = stmt.extent.value if isinstance(stmt.extent, tir.IntImm) else None
        factors = sampling.perfect_tile(self._random, extent, n, max_innermost_factor, decision)
        self._recorded_instead["decision"] = factors
        return list(map(ExprRV, factors))

    @instruction
    def sample_partitioned_tile(
        self,
        loop: LoopRV,
        n: int,
        partition_pos: int = 0,
        innerpart_factor: int = 1,
        decision: Sequence[int] | None = None,
    ) -> list[ExprRV]:
        """Draw factors of a loop's extent, of which the inner ones hold a given factor.

        Args:
            loop: The loop to be tiled.
            n: The number of factors.
            partition_pos: The position of the first of the inner factors.
            innerpart_factor: The product of the inner factors is a multiple of this.
            decision: The factors to take, instead of a draw.

        Returns:
            The factors, outermost first. If the extent is symbolic, or no multiple of
            `innerpart_factor`, they are -1 and ones.

        Raises:
            ScheduleError: If `partition_pos` or `decision` does not fit.
        """
        stmt = self._loop(loop).stmt
        extent = stmt.extent.value if isinstance(stmt.extent, tir.IntImm) else None
        factors = sampling.partitioned_tile(
            self._random, extent, n, partition_pos, innerpart_factor, decision
        )
        self._recorded_instead["decision"] = factors
        return list(map(ExprRV, factors))

    @instruction
    def sample_categorical(
        self, candidates: Sequence[int], probs: Sequence[float], decision: int | None = None
    ) -> ExprRV:
        """Draw one of `candidates`; a `decision` is its index."""
        index = sampling.category(self._random, len(candidates), probs, decision)
        self._recorded_instead["decision"] = index
        return ExprRV(candidates[index])

    @instruction
    def sample_compute_location(self, block: BlockLike, decision: int | None = None) -> LoopRV:
        """Draw one of the first consumer's loops that the block may be computed at."""
        site, owner = self._block(block), self._owner(block)
        places = compute_at.legal_locations(site)
        if not places:
            raise refusal("there is no loop at which the block can be computed", site.stmt)
        index = sampling.category(self._random, len(places), [1] * len(places), decision)
        self._recorded_instead["decision"] = index
        return self._loop_handle(owner, places[index].stmt.loop_var)

    def _children(self, block_or_loop: BlockLike | LoopRV) -> list[Site[tir.Block]]:
        site = self.site(block_or_loop)
        is_implied_root = not isinstance(block_or_loop, LoopRV) and (
            site.stmt.name_hint == ROOT and ROOT not in site.outline.blocks
        )
        return site.outline.blocks_under(()) if is_implied_root else site.blocks()

    def _handles(self, near: BlockLike | LoopRV, sites: Iterable[Site[tir.Block]]) -> list[BlockRV]:
        return [self._block_handle(self._owner(near), site.stmt.name_hint) for site in sites]


def _siblings(site: Site[tir.Block]) -> list[Site[tir.Block]]:
    return [
        each
        for each in site.outline.blocks_under(site.path[: site.scope_depth])
        if each is not site
    ]
