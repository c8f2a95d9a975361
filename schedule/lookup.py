"""The instructions that leave the function unchanged: finding blocks and loops, and sampling."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ..ir import tir
from . import sampling
from .arguments import BlockLike
from .errors import refusal
from .handles import BlockRV, ExprRV, LoopRV
from .legality import inputs_of, outputs_of, writes_an_output
from .loop_tree import Site
from .primitives import compute_at
from .state import ROOT, ScheduleState, instruction


class ScheduleLookup(ScheduleState):
    """The part of `Schedule` that returns handles and does not change the functions."""

    @instruction
    def work_on(self, func_name: str) -> None:
        """Choose the function in which later calls look up blocks by name.

        This is needed only if the module has several prim_funcs and none is called "main".

        Args:
            func_name: The name of a prim_func of the module.

        Raises:
            ScheduleError: If the module has no prim_func of that name.

        Examples:
            >>> sch = Schedule(weft.IRModule({"first": matmul, "second": blur}))
            >>> sch.work_on("second")
            >>> blocks(sch)
            ['pad', 'blur']
        """
        self._working = self._function(func_name)

    @instruction
    def get_block(self, name: str, func_name: str | None = None) -> BlockRV:
        """Find a block by name.

        Args:
            name: The block's name. "root" stands for the whole function.
            func_name: The function to search. By default it is the one being worked on.

        Returns:
            A handle, which follows the block through later primitives.

        Raises:
            ScheduleError: If no block, or more than one, has that name.

        Examples:
            >>> sch = Schedule(matmul)
            >>> sch.get(sch.get_block("C")).name_hint
            'C'
        """
        function = self._function(func_name)
        self._named_block(name, function)
        return self._block_handle(function, name)

    get_sblock = get_block

    @instruction
    def get_loops(self, block: BlockLike) -> list[LoopRV]:
        """Find the loops between a block and the block around it.

        Args:
            block: The block, as a handle or by name.

        Returns:
            The loops, outermost first.

        Examples:
            >>> i, j, k = Schedule(matmul).get_loops("C")
        """
        owner = self._owner(block)
        return [self._loop_handle(owner, each.stmt.loop_var) for each in self._block(block).loops]

    @instruction
    def get_child_blocks(self, block_or_loop: BlockLike | LoopRV) -> list[BlockRV]:
        """Find the outermost blocks inside a block or a loop.

        Args:
            block_or_loop: A loop, or a block as a handle or by name.

        Returns:
            The blocks, in order.

        Examples:
            >>> len(Schedule(blur).get_child_blocks("root"))
            2
        """
        return self._handles(block_or_loop, self._children(block_or_loop))

    @instruction
    def get_output_blocks(self, scope_block: BlockLike) -> list[BlockRV]:
        """Find the blocks of a scope that write an output of the function.

        Args:
            scope_block: The block to search, usually "root".

        Returns:
            The blocks, in order.

        Examples:
            >>> sch = Schedule(blur)
            >>> [sch.get(block).name_hint for block in sch.get_output_blocks("root")]
            ['blur']
        """
        return self._handles(
            scope_block,
            filter(writes_an_output, self._children(scope_block)),
        )

    @instruction
    def get_producers(self, block: BlockLike) -> list[BlockRV]:
        """Find the other blocks in a block's scope that write what it reads.

        Args:
            block: The block, as a handle or by name.

        Returns:
            The producers, in order.

        Examples:
            >>> sch = Schedule(blur)
            >>> [sch.get(block).name_hint for block in sch.get_producers("blur")]
            ['pad']
        """
        site = self._block(block)
        read = {access.buffer.data for access in inputs_of(site)}
        return self._handles(block, [s for s in _siblings(site) if read & outputs_of(s).keys()])

    @instruction
    def get_consumers(self, block: BlockLike) -> list[BlockRV]:
        """Find the other blocks in a block's scope that read what it writes.

        Args:
            block: The block, as a handle or by name.

        Returns:
            The consumers, in order.

        Examples:
            >>> sch = Schedule(blur)
            >>> [sch.get(block).name_hint for block in sch.get_consumers("pad")]
            ['blur']
        """
        site = self._block(block)
        written = outputs_of(site)
        return self._handles(
            block,
            [s for s in _siblings(site) if any(a.buffer.data in written for a in inputs_of(s))],
        )

    @instruction
    def enter_postproc(self) -> None:
        """Mark where the searched steps end. `remove_postproc=True` cuts a trace here."""

    @instruction
    def sample_perfect_tile(
        self,
        loop: LoopRV,
        n: int,
        max_innermost_factor: int = 16,
        decision: Sequence[int] | None = None,
    ) -> list[ExprRV]:
        """Draw random factors whose product is a loop's extent.

        Args:
            loop: The loop to be tiled.
            n: The number of factors.
            max_innermost_factor: The largest allowed last factor, or -1 for no limit.
            decision: The factors to use, instead of drawing them.

        Returns:
            The factors, outermost first. For a symbolic extent they are -1 followed by ones.

        Raises:
            ScheduleError: If `decision` is not `n` factors of the extent.

        Examples:
            >>> sch = Schedule(matmul, seed=0)
            >>> outer, inner = sch.sample_perfect_tile(sch.get_loops("C")[0], n=2)
            >>> outer * inner
            64
        """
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

        Examples:
            >>> sch = Schedule(matmul, seed=0)
            >>> loop = sch.get_loops("C")[0]
            >>> outer, inner = sch.sample_partitioned_tile(loop, 2, 1, innerpart_factor=16)
            >>> inner % 16
            0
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
        """Draw one of several integers at random.

        Args:
            candidates: The integers.
            probs: The weight of each candidate.
            decision: The index of the candidate to use, instead of drawing one.

        Returns:
            The chosen candidate.

        Raises:
            ScheduleError: If the weights do not match the candidates, or `decision` is out of
                range.

        Examples:
            >>> Schedule(matmul).sample_categorical([4, 8, 16], [0.2, 0.3, 0.5], decision=1)
            8
        """
        index = sampling.category(self._random, len(candidates), probs, decision)
        self._recorded_instead["decision"] = index
        return ExprRV(candidates[index])

    @instruction
    def sample_compute_location(self, block: BlockLike, decision: int | None = None) -> LoopRV:
        """Draw a loop of a block's first consumer at which `compute_at` may place the block.

        Args:
            block: The producer, as a handle or by name.
            decision: The index of the loop among the legal ones, instead of drawing one.

        Returns:
            The chosen loop.

        Raises:
            ScheduleError: If there is no such loop.

        Examples:
            >>> sch = Schedule(two_steps)
            >>> sch.compute_at("double", sch.sample_compute_location("double"))
        """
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
