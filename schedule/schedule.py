"""`Schedule`: rewrite a kernel's loops, one checked step at a time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..ir import tir
from .arguments import BlockLike, BufferChoice, BufferLike, IndexMapLike, buffer_position
from .errors import ScheduleError
from .handles import BlockRV, ExprRV, LoopRV
from .intrinsics import registered_intrinsic
from .lookup import ScheduleLookup
from .outline import Outline
from .primitives import (
    annotate,
    blockize,
    cache,
    cache_index,
    compute_at,
    epilogue,
    inline,
    layout,
    loop_kinds,
    loop_sequences,
    loop_shapes,
    reduction,
    regions,
    reindex,
    rolling_buffer,
    tensorize,
)
from .primitives import padding as padded_blocks
from .state import instruction


class Schedule(ScheduleLookup):
    """The loops of a module's prim_funcs, being rewritten.

    A primitive either keeps the function's meaning, or raises `ScheduleError` and changes
    nothing. The steps of a reduction may be reordered.

    These arguments mean the same in every primitive:

    - `block`: a handle, or the block's name.
    - `read_buffer_index`, `write_buffer_index`, `buffer_index`: a position among the block's
      reads or writes, or the buffer, or its name. `buffer` takes `("read", position)` or
      `("write", position)` instead of a bare position.
    - `storage_scope`: where a new buffer lies, such as "global", "shared" or "local".
    - `index_map`: a `tir.IndexMap`, or a function from indices to a list of new indices.
    - `preserve_unit_iters`: whether loops of one iteration stay in the blocks' bindings.
    - `preserve_unit_loops`: whether a moved block gets a loop for an axis that takes one value.
    """

    @instruction
    def split(
        self,
        loop: LoopRV,
        factors: Sequence[int | tir.PrimExpr | None],
        preserve_unit_iters: bool = True,
        disable_predication: bool = False,
        *,
        exact_tail: bool = False,
    ) -> list[LoopRV]:
        """Make nested loops of the extents `factors`, of which one may be None.

        Iterations past the end are skipped by a predicate; with `exact_tail`, by a shorter last
        loop. `disable_predication` is the caller's promise that there are none.
        """
        parts = loop_shapes.split(
            self._loop(loop), factors, preserve_unit_iters, not disable_predication, exact_tail
        )
        return self._new_loops(loop, *parts)

    @instruction
    def loop_partition(
        self,
        loop: LoopRV,
        factors: Sequence[int | tir.PrimExpr | None],
        preserve_unit_iters: bool = True,
    ) -> list[LoopRV]:
        """Make consecutive loops of the extents `factors`, of which one may be None."""
        return self._new_loops(loop, *loop_sequences.partition(self._loop(loop), factors))

    @instruction
    def merge(self, *loops: LoopRV) -> LoopRV:
        """Make one loop of several of equal ranges, which follow each other."""
        self._owner(*loops)
        outline, var = loop_sequences.merge(list(map(self._loop, loops)))
        return self._new_loops(loops[0], outline, [var])[0]

    @instruction
    def fuse(self, *loops: LoopRV, preserve_unit_iters: bool = True) -> LoopRV:
        """Join directly nested loops, given outermost first, into one."""
        self._owner(*loops)
        outline, var = loop_shapes.fuse(list(map(self._loop, loops)), preserve_unit_iters)
        return self._new_loops(loops[0], outline, [var])[0]

    @instruction
    def reorder(self, *loops: LoopRV) -> None:
        """Put some loops of one nest in the given order; the others keep their places."""
        self._commit(self._owner(*loops), loop_shapes.reorder(list(map(self._loop, loops))))

    @instruction
    def add_unit_loop(self, block_or_loop: BlockLike | LoopRV) -> LoopRV:
        """Put a loop of one iteration around a block or a loop."""
        outline, var = loop_shapes.add_unit_loop(self.site(block_or_loop))
        return self._new_loops(block_or_loop, outline, [var])[0]

    @instruction
    def parallel(self, loop: LoopRV) -> None:
        """Share the loop's iterations among the CPU's threads."""
        self._commit(self._owner(loop), loop_kinds.parallel(self._loop(loop)))

    @instruction
    def vectorize(self, loop: LoopRV, *, reduce: bool = False) -> None:
        """Run the loop's iterations as the lanes of vectors; with `reduce`, a reduction's too."""
        self._commit(self._owner(loop), loop_kinds.vectorize(self._loop(loop), reduce))

    @instruction
    def unroll(self, loop: LoopRV) -> None:
        """Repeat the body of a loop of constant extent."""
        self._commit(self._owner(loop), loop_kinds.unroll(self._loop(loop)))

    @instruction
    def bind(self, loop: LoopRV, thread_axis: str) -> None:
        """Run the loop's iterations on a device's threads along an axis such as "threadIdx.x"."""
        self._commit(self._owner(loop), loop_kinds.bind(self._loop(loop), thread_axis))

    @instruction
    def cache_read(
        self,
        block: BlockLike,
        read_buffer_index: BufferChoice,
        storage_scope: str,
        consumer_blocks: Sequence[BlockLike] | None = None,
    ) -> BlockRV:
        """Copy a buffer that the block reads; its readers, or those given, then use the copy."""
        cached = self._cached("read", block, read_buffer_index, storage_scope, consumer_blocks)
        return self._new_block(block, *cached)

    @instruction
    def cache_write(
        self,
        block: BlockLike,
        write_buffer_index: BufferChoice,
        storage_scope: str,
        consumer_blocks: Sequence[BlockLike] | None = None,
    ) -> BlockRV:
        """Let the block write a new buffer, which `consumer_blocks` read and a new block copies."""
        cached = self._cached("write", block, write_buffer_index, storage_scope, consumer_blocks)
        return self._new_block(block, *cached)

    @instruction
    def cache_inplace(
        self, block: BlockLike, read_buffer_index: BufferChoice, storage_scope: str
    ) -> list[BlockRV]:
        """Let a block update a copy of a buffer. Returns the blocks that copy in and out."""
        chosen = self._buffer(block, "read_buffer_index", read_buffer_index, "read")
        outline, names = cache.cache_inplace(self._block(block), chosen, storage_scope)
        return [self._new_block(block, outline, name) for name in names]

    @instruction
    def read_at(
        self, loop: LoopRV, block: BlockLike, read_buffer_index: BufferChoice, storage_scope: str
    ) -> BlockRV:
        """`cache_read` for this block alone, with the copy computed at `loop`."""
        return self._cached_at("read", loop, block, read_buffer_index, storage_scope)

    @instruction
    def write_at(
        self, loop: LoopRV, block: BlockLike, write_buffer_index: BufferChoice, storage_scope: str
    ) -> BlockRV:
        """`cache_write`, with the copy computed at `loop`."""
        return self._cached_at("write", loop, block, write_buffer_index, storage_scope)

    @instruction
    def reindex_cache_read(
        self,
        block: BlockLike,
        read_buffer_index: BufferChoice,
        storage_scope: str,
        index_map: IndexMapLike,
    ) -> BlockRV:
        """`cache_read` for this block alone, into a copy that `index_map` of its axes indexes."""
        return self._reindex_cached("read", block, read_buffer_index, storage_scope, index_map)

    @instruction
    def reindex_cache_write(
        self,
        block: BlockLike,
        write_buffer_index: BufferChoice,
        storage_scope: str,
        index_map: IndexMapLike,
    ) -> BlockRV:
        """`cache_write` through a copy that `index_map` of the block's axes indexes."""
        return self._reindex_cached("write", block, write_buffer_index, storage_scope, index_map)

    @instruction
    def reindex(self, block: BlockLike, buffer: BufferLike) -> BlockRV:
        """Stage one of the block's buffers through a copy that the block's axes index directly."""
        chosen = self._buffer(block, "buffer", buffer)
        return self._new_block(block, *reindex.reindex(self._block(block), chosen))

    @instruction
    def cache_index(
        self, block: BlockLike, storage_scope: str, cse_thresh: int = 0
    ) -> list[BlockRV]:
        """Compute a block's index expressions ahead of it, into tables that it then reads.

        Args:
            block: The block whose indices are cached.
            storage_scope: The scope of the tables.
            cse_thresh: How often an expression must occur in the indices to get a table. The
                largest such expressions are taken, so with 0 or 1 those are whole indices.

        Returns:
            The blocks that fill the tables; none if no index has anything to compute.
        """
        outline, names = cache_index.cache_index(self._block(block), storage_scope, cse_thresh)
        return [self._new_block(block, outline, name) for name in names]

    @instruction
    def rolling_buffer(self, block: BlockLike, write_buffer_index: BufferChoice) -> None:
        """Keep only a sliding window of an intermediate, and compute each element once.

        After `compute_at`, neighbouring tiles of a stencil recompute the elements in which they
        overlap. This skips those, and folds the buffer to the window's size along the axis that
        the outermost such loop slides over.

        Args:
            block: The producer, which shares a serial loop with all its consumers.
            write_buffer_index: The buffer, by its index among the block's writes or by name.

        Raises:
            ScheduleError: If the caller can see the buffer, or no loop slides a window of
                constant size over it by less than that size.
        """
        chosen = self._buffer(block, "write_buffer_index", write_buffer_index, "write")
        self._commit(self._owner(block), rolling_buffer.rolling_buffer(self._block(block), chosen))

    @instruction
    def compute_at(
        self, block: BlockLike, loop: LoopRV, preserve_unit_loops: bool = False, index: int = -1
    ) -> None:
        """Move a producer under its consumers' loop; each iteration computes what it needs.

        `index` is its place in the loop's body: -1 for as late as can be, -2 for as early.
        """
        moved = compute_at.compute_at(
            self._block(block), self._loop(loop), preserve_unit_loops, index
        )
        self._commit(self._owner(block, loop), moved)

    @instruction
    def reverse_compute_at(
        self, block: BlockLike, loop: LoopRV, preserve_unit_loops: bool = False, index: int = -1
    ) -> None:
        """Move a consumer under its producer's loop; each iteration uses what it has made."""
        sites = self._block(block), self._loop(loop)
        moved = compute_at.reverse_compute_at(*sites, preserve_unit_loops, index)
        self._commit(self._owner(block, loop), moved)

    @instruction
    def compute_inline(self, block: BlockLike) -> None:
        """Replace each read of the block's output with the block's formula."""
        self._commit(self._owner(block), inline.compute_inline(self._block(block)))

    @instruction
    def reverse_compute_inline(self, block: BlockLike) -> None:
        """Fold the block into its only producer."""
        self._commit(self._owner(block), inline.reverse_compute_inline(self._block(block)))

    @instruction
    def decompose_reduction(self, block: BlockLike, loop: LoopRV) -> BlockRV:
        """Make `T.init()` a block of its own, just before `loop`, and return that."""
        site, owner = self._block(block), self._owner(block, loop)
        outline, start, update = reduction.decompose_reduction(site, self._loop(loop))
        self._commit(owner, outline)
        self._forward(owner, site.stmt.name_hint, update)
        return self._block_handle(owner, start)

    @instruction
    def fuse_reduction_epilogue(
        self, reduction_block: BlockLike, epilogue_block: BlockLike
    ) -> None:
        """Let a reduction accumulate in the output of the elementwise block that follows it.

        A term that is added to a sum becomes the sum's start. Any other epilogue, such as a
        ReLU, is applied once, after the last step.

        Args:
            reduction_block: A reduction with `T.init()`, whose result only the epilogue reads.
            epilogue_block: A single store of the same dtype, with one instance for each result.

        Raises:
            ScheduleError: If the blocks are not of that form.
        """
        sites = self._block(reduction_block), self._block(epilogue_block)
        fused = epilogue.fuse_reduction_epilogue(*sites)
        self._commit(self._owner(reduction_block, epilogue_block), fused)

    @instruction
    def decompose_padding(self, block: BlockLike, loop: LoopRV) -> BlockRV:
        """Split a padding block into one that fills everything and one that copies the inside.

        Args:
            block: A store of `T.if_then_else(inside, value, constant)`, in which `inside`
                bounds the block's axes from below and above.
            loop: A loop around the block. The filling is done just before it.

        Returns:
            The block that fills. `block` becomes the one that copies.

        Raises:
            ScheduleError: If the block is not of that form.
        """
        self._owner(block, loop)
        return self._new_block(
            block, *padded_blocks.decompose_padding(self._block(block), self._loop(loop))
        )

    def can_decompose_padding(self, block: BlockLike, loop: LoopRV) -> bool:
        """Whether `decompose_padding` would accept these arguments. Nothing is changed."""
        try:
            self.copy().decompose_padding(block, loop)
        except ScheduleError:
            return False
        return True

    @instruction
    def rfactor(self, loop: LoopRV, factor_axis: int) -> BlockRV:
        """Keep a partial result for each iteration of a reduction's loop, and combine them after.

        The new buffer has that loop as its axis `factor_axis`. Returns the block that writes it.
        """
        return self._new_block(loop, *reduction.rfactor(self._loop(loop), factor_axis))

    @instruction
    def transform_layout(
        self,
        block: BlockLike,
        buffer: BufferLike,
        index_map: IndexMapLike,
        pad_value: Any = None,
        assume_injective_transform: bool = False,
        *,
        axis_separators: Sequence[int] | None = None,
    ) -> None:
        """Store a buffer's elements where `index_map` says. For a parameter, the caller must too.

        Elements that nothing maps to are left unwritten, or else hold `pad_value`.
        The map is checked to be one to one, whatever `assume_injective_transform` says.
        """
        site = self._block(block)
        chosen = self._buffer(block, "buffer", buffer)
        if callable(index_map):
            index_map, marked = tir.IndexMap.from_func_with_separators(index_map, len(chosen.shape))
            if marked:
                axis_separators = self._recorded_instead["axis_separators"] = marked
        mapping = self._index_map("index_map", index_map, len(chosen.shape))
        if callable(pad_value):
            pad_value = self._index_map("pad_value", pad_value, len(mapping.final_indices))
        changed = layout.transform_layout(site, chosen, mapping, pad_value, axis_separators or ())
        self._commit(self._owner(block), changed)

    @instruction
    def set_axis_separator(
        self, block: BlockLike, buffer: BufferLike, axis_separators: Sequence[int] | None
    ) -> None:
        """Group a buffer's axes, for memory that has several dimensions.

        Weft's own targets have flat memory, so the groups change no generated code.

        Args:
            block: A block that uses the buffer.
            buffer: `("read", index)`, `("write", index)`, or the buffer or its name.
            axis_separators: The first axis of each group but the first. None makes one group.

        Raises:
            ScheduleError: If the separators are not axes in ascending order.
        """
        site, chosen = self._block(block), self._buffer(block, "buffer", buffer)
        changed = layout.set_axis_separator(site, chosen, axis_separators or ())
        self._commit(self._owner(block), changed)

    @instruction
    def transform_block_layout(self, block: BlockLike, index_map: IndexMapLike) -> None:
        """Give the block new axes and loops, which `index_map` makes from its present axes."""
        site = self._block(block)
        mapping = self._index_map("index_map", index_map, len(site.stmt.iter_vars))
        self._commit(self._owner(block), layout.transform_block_layout(site, mapping))

    @instruction
    def reorder_block_iter_var(self, block: BlockLike, new_order: Sequence[int]) -> None:
        """List the block's axes in another order; its loops stay as they are."""
        self._commit(
            self._owner(block), layout.reorder_block_iter_var(self._block(block), new_order)
        )

    @instruction
    def pad_einsum(self, block: BlockLike, padding: Sequence[int]) -> None:
        """Round each axis of a sum of products up to a multiple, on operands padded with zeros."""
        self._commit(self._owner(block), reindex.pad_einsum(self._block(block), padding))

    @instruction
    def set_scope(self, block: BlockLike, buffer_index: BufferChoice, storage_scope: str) -> None:
        """Move a buffer that the block writes, and the function allocates, to another scope."""
        buffer = self._buffer(block, "buffer_index", buffer_index, "write")
        self._commit(
            self._owner(block), layout.set_scope(self._block(block), buffer, storage_scope)
        )

    @instruction
    def unsafe_set_dtype(self, block: BlockLike, buffer_index: BufferChoice, dtype: str) -> None:
        """Store an intermediate that the block writes in `dtype`. This does change the results."""
        buffer = self._buffer(block, "buffer_index", buffer_index, "write")
        self._commit(self._owner(block), layout.set_dtype(self._block(block), buffer, dtype))

    @instruction
    def storage_align(
        self, block: BlockLike, buffer_index: int, axis: int, factor: int, offset: int
    ) -> None:
        """Pad a written buffer so that the stride of `axis` is `offset` modulo `factor`."""
        site = self._block(block)
        _, index = buffer_position(site.stmt, buffer_index, "write")
        aligned = annotate.storage_align(site, index, axis, factor, offset)
        self._commit(self._owner(block), aligned)

    @instruction
    def blockize(
        self, target: LoopRV | Sequence[BlockLike], preserve_unit_iters: bool = True
    ) -> BlockRV:
        """Wrap a loop, or consecutive blocks, in a new block whose instances are whole tiles."""
        if isinstance(target, LoopRV):
            return self._new_block(
                target, *blockize.blockize(self._loop(target), preserve_unit_iters)
            )
        self._owner(*target)
        wrapped = blockize.blockize_together(list(map(self._block, target)))
        return self._new_block(target[0], *wrapped)

    @instruction
    def tensorize(
        self,
        block_or_loop: BlockLike | LoopRV,
        tensor_intrin: str,
        preserve_unit_iters: bool = True,
    ) -> None:
        """Replace a tile with the registered `TensorIntrin` whose description it matches."""
        site = self.site(block_or_loop)
        if isinstance(block_or_loop, LoopRV):
            outline, name = blockize.blockize(site, preserve_unit_iters)
            site = outline.blocks[name]
        replaced = tensorize.tensorize(site, registered_intrinsic(tensor_intrin))
        self._commit(self._owner(block_or_loop), replaced)

    @instruction
    def annotate(self, block_or_loop: BlockLike | LoopRV, ann_key: str, ann_val: Any) -> None:
        """Attach a hint to a block or a loop."""
        value = int(ann_val) if isinstance(ann_val, ExprRV) else ann_val
        annotated = annotate.annotate(self.site(block_or_loop), ann_key, value)
        self._commit(self._owner(block_or_loop), annotated)

    @instruction
    def unannotate(self, block_or_loop: BlockLike | LoopRV, ann_key: str) -> None:
        """Remove a hint from a block or a loop."""
        self._commit(
            self._owner(block_or_loop), annotate.unannotate(self.site(block_or_loop), ann_key)
        )

    @instruction
    def annotate_buffer_access(
        self,
        block: BlockLike,
        buffer_index: BufferChoice,
        buf_type: str,
        gen_new_ranges: IndexMapLike,
    ) -> None:
        """Promise which region of a buffer one instance of a block touches.

        `compute_at` believes a promise about a read, so that a producer can be tiled although
        the indices come from data or from floats. A false promise gives wrong results.

        Args:
            block: The block.
            buffer_index: The buffer, by its index among the reads or the writes, or by name.
            buf_type: "read" or "write".
            gen_new_ranges: A function of the block's axes. For each axis of the buffer it gives
                an index, or a pair `(begin, end)`.

        Raises:
            ScheduleError: If there is no such buffer, or the number of ranges is wrong.
        """
        site = self._block(block)
        _, index = buffer_position(site.stmt, buffer_index, regions.checked_role(buf_type))
        ends = regions.as_ends(gen_new_ranges, site.stmt)
        self._recorded_instead |= {"buffer_index": index, "gen_new_ranges": ends}
        self._commit(self._owner(block), regions.declare(site, buf_type, index, ends))

    @instruction
    def unsafe_hide_buffer_access(
        self, block: BlockLike, buf_type: str, buf_index_array: Sequence[int]
    ) -> None:
        """Remove regions from what a block declares that it reads or writes.

        The checks still see the block's loads and stores. They miss an access that goes through
        a pointer to a hidden buffer.

        Args:
            block: The block.
            buf_type: "read" or "write".
            buf_index_array: The positions of the regions to remove.

        Raises:
            ScheduleError: If the block has no region at one of the positions.
        """
        self._commit(
            self._owner(block), regions.hide(self._block(block), buf_type, buf_index_array)
        )

    def _index_map(self, argument: str, given: IndexMapLike, rank: int) -> tir.IndexMap:
        mapping = given if isinstance(given, tir.IndexMap) else tir.IndexMap.from_func(given, rank)
        self._recorded_instead[argument] = mapping
        return mapping

    def _buffer(
        self, block: BlockLike, argument: str, which: Any, role: str | None = None
    ) -> tir.Buffer:
        """The buffer that `argument` means. The trace gets its position, which replays anywhere."""
        stmt = self._block(block).stmt
        kind, index = buffer_position(stmt, which, role)
        self._recorded_instead[argument] = index if role else (kind, index)
        return (stmt.reads if kind == "read" else stmt.writes)[index].buffer

    def _cached(
        self,
        role: str,
        block: BlockLike,
        buffer: BufferChoice,
        scope: str,
        consumers: Sequence[BlockLike] | None,
    ) -> tuple[Outline, str]:
        """The function with a copy of a buffer, and the name of the block that makes the copy."""
        self._owner(block, *(consumers or ()))
        chosen = self._buffer(block, f"{role}_buffer_index", buffer, role)
        primitive = cache.cache_read if role == "read" else cache.cache_write
        return primitive(self._block(block), chosen, scope, list(map(self._block, consumers or ())))

    def _reindex_cached(
        self, role: str, block: BlockLike, buffer: BufferChoice, scope: str, index_map: IndexMapLike
    ) -> BlockRV:
        site = self._block(block)
        of_axes = self._index_map("index_map", index_map, len(site.stmt.iter_vars))
        chosen = self._buffer(block, f"{role}_buffer_index", buffer, role)
        mapping = layout.map_of_elements(site, chosen, of_axes)
        outline, name = self._cached(role, block, buffer, scope, [block])
        copy = outline.blocks[name]
        staged = (copy.stmt.writes if role == "read" else copy.stmt.reads)[0].buffer
        return self._new_block(block, layout.transform_layout(copy, staged, mapping), name)

    def _cached_at(
        self, role: str, loop: LoopRV, block: BlockLike, buffer: BufferChoice, scope: str
    ) -> BlockRV:
        self._owner(loop, block)
        outline, name = self._cached(role, block, buffer, scope, [block])
        move = compute_at.compute_at if role == "read" else compute_at.reverse_compute_at
        moved = move(outline.blocks[name], outline.loops[self.get(loop).loop_var], False, -1)
        return self._new_block(block, moved, name)

    def _new_block(self, near: BlockLike | LoopRV, outline: Outline, name: str) -> BlockRV:
        """Take `outline` as the function of `near`, and give a handle of its block `name`."""
        owner = self._owner(near)
        self._commit(owner, outline)
        return self._block_handle(owner, name)

    def _new_loops(
        self, near: BlockLike | LoopRV, outline: Outline, variables: Sequence[tir.Var]
    ) -> list[LoopRV]:
        owner = self._owner(near)
        self._commit(owner, outline)
        return [self._loop_handle(owner, var) for var in variables]
