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
from .loop_tree import Outline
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
    merge_partition,
    reduction,
    regions,
    reindex,
    rfactor,
    rolling_buffer,
    split_fuse_reorder,
    tensorize,
)
from .primitives import padding as padded_blocks
from .state import instruction


class Schedule(ScheduleLookup):
    """Rewrites the loops of a module's prim_funcs, one checked step at a time.

    Each primitive either preserves the function's meaning, or raises `ScheduleError` and changes
    nothing. The steps of a reduction may be reordered, which can change floating-point rounding.
    The module that you pass in is never modified: read the result from `mod` or `func`.

    Args:
        mod: A module, or one prim_func, which is given the name "main".
        seed: The seed of the `sample_*` instructions.
        debug_mask: With any value but "none" or 0, the function is checked for well-formedness
            after every primitive.

    Examples:
        >>> sch = Schedule(matmul)
        >>> i, j, k = sch.get_loops("C")
        >>> outer, lanes = sch.split(j, [None, 16])
        >>> sch.reorder(i, outer, k, lanes)
        >>> sch.vectorize(lanes)
        >>> extents(sch, "C")
        [64, 3, 32, 16]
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
        """Split a loop into nested loops.

        If the factors do not divide the extent, a predicate skips the iterations past the end.

        Args:
            loop: A serial loop without annotations.
            factors: The extent of each new loop, outermost first. One may be None, and is inferred.
            preserve_unit_iters: Whether loops of one iteration stay in the bindings of the blocks'
                axes.
            disable_predication: Whether to omit the predicate. The caller then promises that the
                factors divide the extent.
            exact_tail: Whether to shorten the last tile's loop instead of adding a predicate.

        Returns:
            The new loops, outermost first.

        Raises:
            ScheduleError: If the loop is not serial, or the product of the factors may be less than
                its extent.

        Examples:
            >>> sch = Schedule(matmul)
            >>> outer, inner = sch.split(sch.get_loops("C")[0], [None, 8])
            >>> extents(sch, "C")
            [8, 8, 48, 32]
        """
        parts = split_fuse_reorder.split(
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
        """Cut a loop's range into consecutive loops, each with its own copy of the body.

        Args:
            loop: A serial loop without annotations.
            factors: The extent of each part. One may be None, and takes the remaining iterations.
            preserve_unit_iters: Accepted for compatibility with TVM. It has no effect.

        Returns:
            The new loops, in order.

        Raises:
            ScheduleError: If the parts cannot be shown to fit in the loop's extent.

        Examples:
            >>> sch = Schedule(two_steps)
            >>> parts = sch.loop_partition(sch.get_loops("add")[0], [60, None])
            >>> [sch.get(part).extent.value for part in parts]
            [60, 4]
        """
        return self._new_loops(loop, *merge_partition.partition(self._loop(loop), factors))

    @instruction
    def merge(self, *loops: LoopRV) -> LoopRV:
        """Merge consecutive loops of equal ranges into one loop that runs all their bodies.

        Args:
            *loops: Two or more loops, none inside another.

        Returns:
            The merged loop.

        Raises:
            ScheduleError: If the ranges differ, or merging could change the order of dependent
                accesses.

        Examples:
            >>> sch = Schedule(two_steps)
            >>> loop = sch.merge(sch.get_loops("double")[0], sch.get_loops("add")[0])
            >>> len(sch.get_child_blocks(loop))
            2
        """
        self._owner(*loops)
        outline, var = merge_partition.merge(list(map(self._loop, loops)))
        return self._new_loops(loops[0], outline, [var])[0]

    @instruction
    def fuse(self, *loops: LoopRV, preserve_unit_iters: bool = True) -> LoopRV:
        """Fuse directly nested loops into one, whose extent is the product of theirs.

        Args:
            *loops: The loops, outermost first.
            preserve_unit_iters: Whether loops of one iteration stay in the bindings of the blocks'
                axes.

        Returns:
            The fused loop.

        Raises:
            ScheduleError: If a loop is not the whole body of the one before it, is not serial, or
                has bounds that depend on another of the loops.

        Examples:
            >>> sch = Schedule(matmul)
            >>> i, j, k = sch.get_loops("C")
            >>> fused = sch.fuse(i, j)
            >>> extents(sch, "C")
            [3072, 32]
        """
        self._owner(*loops)
        outline, var = split_fuse_reorder.fuse(list(map(self._loop, loops)), preserve_unit_iters)
        return self._new_loops(loops[0], outline, [var])[0]

    @instruction
    def reorder(self, *loops: LoopRV) -> None:
        """Put some loops of one nest in a new order. The other loops keep their positions.

        Args:
            *loops: The loops in their new order, outermost first.

        Raises:
            ScheduleError: If the loops are not nested directly, or the new order could reverse a
                dependence.

        Examples:
            >>> sch = Schedule(matmul)
            >>> i, j, k = sch.get_loops("C")
            >>> sch.reorder(k, j)
            >>> extents(sch, "C")
            [64, 32, 48]
        """
        self._commit(self._owner(*loops), split_fuse_reorder.reorder(list(map(self._loop, loops))))

    @instruction
    def add_unit_loop(self, block_or_loop: BlockLike | LoopRV) -> LoopRV:
        """Wrap a block or a loop in a new loop of one iteration.

        Args:
            block_or_loop: A loop, or a block as a handle or by name.

        Returns:
            The new loop.

        Examples:
            >>> sch = Schedule(two_steps)
            >>> loop = sch.add_unit_loop("add")
            >>> extents(sch, "add")
            [64, 1]
        """
        outline, var = split_fuse_reorder.add_unit_loop(self.site(block_or_loop))
        return self._new_loops(block_or_loop, outline, [var])[0]

    @instruction
    def parallel(self, loop: LoopRV) -> None:
        """Distribute a loop's iterations over the CPU's threads.

        Args:
            loop: The loop.

        Raises:
            ScheduleError: If the iterations cannot be shown to be independent.

        Examples:
            >>> sch = Schedule(matmul)
            >>> sch.parallel(sch.get_loops("C")[0])
            >>> grep(sch, "T.parallel")
            for i in T.parallel(64):
        """
        self._commit(self._owner(loop), loop_kinds.parallel(self._loop(loop)))

    @instruction
    def vectorize(self, loop: LoopRV, *, reduce: bool = False) -> None:
        """Run a loop's iterations as the lanes of vector instructions.

        Args:
            loop: The loop. It may have any extent, even a symbolic one.
            reduce: Whether to accept a reduction loop. Each lane then keeps a partial result.

        Raises:
            ScheduleError: If the iterations cannot be shown to be independent.

        Examples:
            >>> sch = Schedule(row_sums)
            >>> sch.vectorize(sch.get_loops("sum")[1], reduce=True)
            >>> grep(sch, "T.vectorized")
            for k in T.vectorized(32):
        """
        self._commit(self._owner(loop), loop_kinds.vectorize(self._loop(loop), reduce))

    @instruction
    def unroll(self, loop: LoopRV) -> None:
        """Mark a loop for unrolling. The code generator then repeats its body.

        Args:
            loop: The loop.

        Raises:
            ScheduleError: If the loop's extent is not constant.

        Examples:
            >>> sch = Schedule(matmul)
            >>> sch.unroll(sch.get_loops("C")[2])
            >>> grep(sch, "T.unroll")
            for k in T.unroll(32):
        """
        self._commit(self._owner(loop), loop_kinds.unroll(self._loop(loop)))

    @instruction
    def bind(self, loop: LoopRV, thread_axis: str) -> None:
        """Bind a loop to a thread axis of a device.

        Args:
            loop: The loop.
            thread_axis: The axis, such as "blockIdx.x" or "threadIdx.y".

        Raises:
            ScheduleError: If there is no such axis, or the iterations cannot run concurrently.

        Examples:
            >>> sch = Schedule(matmul)
            >>> sch.bind(sch.get_loops("C")[0], "blockIdx.x")
            >>> grep(sch, "T.thread_binding")
            for i in T.thread_binding(64, thread="blockIdx.x"):
        """
        self._commit(self._owner(loop), loop_kinds.bind(self._loop(loop), thread_axis))

    @instruction
    def cache_read(
        self,
        block: BlockLike,
        read_buffer_index: BufferChoice,
        storage_scope: str,
        consumer_blocks: Sequence[BlockLike] | None = None,
    ) -> BlockRV:
        """Copy a buffer that a block reads into a new buffer, and make its readers use the copy.

        Args:
            block: The block, as a handle or by name.
            read_buffer_index: The buffer, by its position among the block's reads or by name.
            storage_scope: The scope of the new buffer, such as "global", "shared" or "local".
            consumer_blocks: The blocks that read the copy. By default, all readers in the scope do.

        Returns:
            The block that makes the copy.

        Raises:
            ScheduleError: If a consumer writes the buffer or is in another scope, or if the copy
                could be out of date when it is read.

        Examples:
            >>> sch = Schedule(matmul)
            >>> copy = sch.cache_read("C", "B", "local")
            >>> blocks(sch)
            ['B_local', 'C']
        """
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
        """Make a block write a new buffer, which a new block then copies to the original one.

        Args:
            block: The block, as a handle or by name.
            write_buffer_index: The buffer, by its position among the block's writes or by name.
            storage_scope: The scope of the new buffer, such as "global", "shared" or "local".
            consumer_blocks: Blocks that read the new buffer instead of the original one.

        Returns:
            The block that makes the copy.

        Raises:
            ScheduleError: If the block cannot be shown to write a whole rectangular region of the
                buffer.

        Examples:
            >>> sch = Schedule(matmul)
            >>> copy = sch.cache_write("C", 0, "local")
            >>> blocks(sch)
            ['C', 'C_local']
        """
        cached = self._cached("write", block, write_buffer_index, storage_scope, consumer_blocks)
        return self._new_block(block, *cached)

    @instruction
    def cache_inplace(
        self, block: BlockLike, read_buffer_index: BufferChoice, storage_scope: str
    ) -> list[BlockRV]:
        """Make a block that reads and writes a buffer work on a copy of it.

        Args:
            block: The block, as a handle or by name.
            read_buffer_index: The buffer, by its position among the block's reads or by name.
            storage_scope: The scope of the new buffer, such as "global", "shared" or "local".

        Returns:
            The block that copies in, and the block that copies out.

        Raises:
            ScheduleError: If the block only reads the buffer.

        Examples:
            >>> sch = Schedule(matmul)
            >>> init = sch.decompose_reduction("C", sch.get_loops("C")[0])
            >>> copy_in, copy_out = sch.cache_inplace("C_update", "C", "local")
            >>> len(blocks(sch))
            4
        """
        chosen = self._buffer(block, "read_buffer_index", read_buffer_index, "read")
        outline, names = cache.cache_inplace(self._block(block), chosen, storage_scope)
        return [self._new_block(block, outline, name) for name in names]

    @instruction
    def read_at(
        self, loop: LoopRV, block: BlockLike, read_buffer_index: BufferChoice, storage_scope: str
    ) -> BlockRV:
        """Cache a buffer for one reader, and fill the cache under a given loop.

        This is `cache_read` for that block alone, followed by `compute_at`.

        Args:
            loop: A loop around the block. Each iteration copies what it reads.
            block: The block, as a handle or by name.
            read_buffer_index: The buffer, by its position among the block's reads or by name.
            storage_scope: The scope of the new buffer, such as "global", "shared" or "local".

        Returns:
            The block that makes the copy.

        Raises:
            ScheduleError: If either of the two steps is refused.

        Examples:
            >>> sch = Schedule(matmul)
            >>> copy = sch.read_at(sch.get_loops("C")[0], "C", "A", "local")
            >>> extents(sch, copy)
            [64, 32]
        """
        return self._cached_at("read", loop, block, read_buffer_index, storage_scope)

    @instruction
    def write_at(
        self, loop: LoopRV, block: BlockLike, write_buffer_index: BufferChoice, storage_scope: str
    ) -> BlockRV:
        """Cache a block's output, and copy it back under a given loop.

        This is `cache_write` followed by `reverse_compute_at`.

        Args:
            loop: A loop around the block. Each iteration copies back what it wrote.
            block: The block, as a handle or by name.
            write_buffer_index: The buffer, by its position among the block's writes or by name.
            storage_scope: The scope of the new buffer, such as "global", "shared" or "local".

        Returns:
            The block that makes the copy.

        Raises:
            ScheduleError: If either of the two steps is refused.

        Examples:
            >>> sch = Schedule(matmul)
            >>> copy = sch.write_at(sch.get_loops("C")[0], "C", 0, "local")
            >>> extents(sch, copy)
            [64, 48]
        """
        return self._cached_at("write", loop, block, write_buffer_index, storage_scope)

    @instruction
    def reindex_cache_read(
        self,
        block: BlockLike,
        read_buffer_index: BufferChoice,
        storage_scope: str,
        index_map: IndexMapLike,
    ) -> BlockRV:
        """Cache a buffer for one reader, in a new layout.

        Args:
            block: The block, as a handle or by name.
            read_buffer_index: The buffer, by its position among the block's reads or by name.
            storage_scope: The scope of the new buffer, such as "global", "shared" or "local".
            index_map: A function or a `tir.IndexMap` from the block's axes to the indices of the
                copy.

        Returns:
            The block that makes the copy.

        Raises:
            ScheduleError: If the block reads the buffer at several indices, or the map uses an axis
                that the buffer's element does not determine.

        Examples:
            >>> sch = Schedule(matmul)
            >>> copy = sch.reindex_cache_read("C", "B", "local", lambda i, j, k: [j, k])
            >>> grep(sch, "alloc_buffer")
            B_local = T.alloc_buffer((48, 32), "float32", scope="local")
        """
        return self._reindex_cached("read", block, read_buffer_index, storage_scope, index_map)

    @instruction
    def reindex_cache_write(
        self,
        block: BlockLike,
        write_buffer_index: BufferChoice,
        storage_scope: str,
        index_map: IndexMapLike,
    ) -> BlockRV:
        """Cache a block's output, in a new layout.

        Args:
            block: The block, as a handle or by name.
            write_buffer_index: The buffer, by its position among the block's writes or by name.
            storage_scope: The scope of the new buffer, such as "global", "shared" or "local".
            index_map: A function or a `tir.IndexMap` from the block's axes to the indices of the
                copy.

        Returns:
            The block that copies the result back.

        Raises:
            ScheduleError: If the block writes the buffer at several indices, or the map uses an
                axis that the buffer's element does not determine.

        Examples:
            >>> sch = Schedule(matmul)
            >>> copy = sch.reindex_cache_write("C", 0, "local", lambda i, j, k: [j, i])
            >>> grep(sch, "alloc_buffer")
            C_local = T.alloc_buffer((48, 64), "float32", scope="local")
        """
        return self._reindex_cached("write", block, write_buffer_index, storage_scope, index_map)

    @instruction
    def reindex(self, block: BlockLike, buffer: BufferLike) -> BlockRV:
        """Stage one of a block's buffers through a copy that the block's axes index directly.

        Args:
            block: A block that shares its loops with no other, and whose axes start at 0.
            buffer: `("read", position)`, `("write", position)`, or the buffer or its name.

        Returns:
            The block that makes the copy.

        Raises:
            ScheduleError: If the block uses the buffer at several indices, or reads it only under a
                condition.

        Examples:
            >>> sch = Schedule(matmul)
            >>> copy = sch.reindex("C", ("read", 1))
            >>> blocks(sch)
            ['B_reindex', 'C']
        """
        chosen = self._buffer(block, "buffer", buffer)
        return self._new_block(block, *reindex.reindex(self._block(block), chosen))

    @instruction
    def cache_index(
        self, block: BlockLike, storage_scope: str, cse_thresh: int = 0
    ) -> list[BlockRV]:
        """Precompute a block's index expressions into tables, which the block then reads.

        Args:
            block: The block, as a handle or by name.
            storage_scope: The scope of the tables.
            cse_thresh: How often an expression must occur in the indices to get a table. The
                largest such expressions are chosen, so 0 or 1 caches whole indices.

        Returns:
            The blocks that fill the tables. The list is empty if no index needs computing.

        Examples:
            >>> sch = Schedule(blur)
            >>> len(sch.cache_index("blur", "global"))
            2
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

        Examples:
            >>> sch = Schedule(blur)
            >>> tiles, _ = sch.split(sch.get_loops("blur")[0], [None, 8])
            >>> sch.compute_at("pad", tiles)
            >>> sch.rolling_buffer("pad", 0)
            >>> grep(sch, "alloc_buffer")
            Padded = T.alloc_buffer((10,), "float32")
        """
        chosen = self._buffer(block, "write_buffer_index", write_buffer_index, "write")
        self._commit(self._owner(block), rolling_buffer.rolling_buffer(self._block(block), chosen))

    @instruction
    def compute_at(
        self, block: BlockLike, loop: LoopRV, preserve_unit_loops: bool = False, index: int = -1
    ) -> None:
        """Move a producer under a loop of its consumers.

        Each iteration of the loop then computes just the region that it reads.

        Args:
            block: The producer, as a handle or by name.
            loop: A loop around all the block's consumers.
            preserve_unit_loops: Whether the moved block gets a loop for an axis that takes only one
                value.
            index: The block's position in the loop's body. -1 is the last legal position, and -2
                the first.

        Raises:
            ScheduleError: If the block writes an output of the function, or a consumer is outside
                the loop.

        Examples:
            >>> sch = Schedule(blur)
            >>> tiles, _ = sch.split(sch.get_loops("blur")[0], [None, 8])
            >>> sch.compute_at("pad", tiles)
            >>> extents(sch, "pad")
            [8, 10]
        """
        moved = compute_at.compute_at(
            self._block(block), self._loop(loop), preserve_unit_loops, index
        )
        self._commit(self._owner(block, loop), moved)

    @instruction
    def reverse_compute_at(
        self, block: BlockLike, loop: LoopRV, preserve_unit_loops: bool = False, index: int = -1
    ) -> None:
        """Move a consumer under a loop of its producer.

        Each iteration of the loop then consumes just the region that it has produced.

        Args:
            block: The consumer, as a handle or by name.
            loop: A loop around the block's producer.
            preserve_unit_loops: Whether the moved block gets a loop for an axis that takes only one
                value.
            index: The block's position in the loop's body. -1 is the last legal position, and -2
                the first.

        Raises:
            ScheduleError: If nothing under the loop feeds the block, or the loop cannot be shown to
                run the block over its whole domain.

        Examples:
            >>> sch = Schedule(row_sums)
            >>> tiles, _ = sch.split(sch.get_loops("sum")[0], [None, 4])
            >>> sch.reverse_compute_at("add", tiles)
            >>> extents(sch, "add")
            [16, 4]
        """
        sites = self._block(block), self._loop(loop)
        moved = compute_at.reverse_compute_at(*sites, preserve_unit_loops, index)
        self._commit(self._owner(block, loop), moved)

    @instruction
    def compute_inline(self, block: BlockLike) -> None:
        """Inline a producer into its consumers, and remove its buffer.

        Args:
            block: A block that has a single store and no reduction.

        Raises:
            ScheduleError: If the block is a reduction, or writes an output of the function.

        Examples:
            >>> sch = Schedule(two_steps)
            >>> sch.compute_inline("double")
            >>> grep(sch, "C[vi] =")
            C[vi] = A[vi] * T.float32(2.0) + T.float32(1.0)
        """
        self._commit(self._owner(block), inline.compute_inline(self._block(block)))

    @instruction
    def reverse_compute_inline(self, block: BlockLike) -> None:
        """Inline a consumer into its only producer, and remove the buffer between them.

        Args:
            block: A block that reads each element of its producer's buffer exactly once.

        Raises:
            ScheduleError: If the block has several producers, either block is a reduction, or
                another block reads the buffer.

        Examples:
            >>> sch = Schedule(two_steps)
            >>> sch.reverse_compute_inline("add")
            >>> blocks(sch)
            ['double']
        """
        self._commit(self._owner(block), inline.reverse_compute_inline(self._block(block)))

    @instruction
    def decompose_reduction(self, block: BlockLike, loop: LoopRV) -> BlockRV:
        """Move a reduction's `T.init()` into a block of its own, just before a loop.

        Args:
            block: The reduction. It is renamed with the suffix "_update", and its handles follow
                it.
            loop: A loop around the block. No reduction loop of the block may be outside it.

        Returns:
            The block that initialises the result.

        Raises:
            ScheduleError: If the block has no `T.init()`, or a reduction loop is outside `loop`.

        Examples:
            >>> sch = Schedule(matmul)
            >>> init = sch.decompose_reduction("C", sch.get_loops("C")[1])
            >>> blocks(sch)
            ['C_init', 'C_update']
        """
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

        Examples:
            >>> sch = Schedule(row_sums)
            >>> sch.fuse_reduction_epilogue("sum", "add")
            >>> blocks(sch)
            ['sum']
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

        Examples:
            >>> sch = Schedule(blur)
            >>> fill = sch.decompose_padding("pad", sch.get_loops("pad")[0])
            >>> extents(sch, fill), extents(sch, "pad")
            ([66], [64])
        """
        self._owner(block, loop)
        return self._new_block(
            block, *padded_blocks.decompose_padding(self._block(block), self._loop(loop))
        )

    def can_decompose_padding(self, block: BlockLike, loop: LoopRV) -> bool:
        """Tell whether `decompose_padding` would accept these arguments, without changing anything.

        Args:
            block: The block, as a handle or by name.
            loop: A loop around the block.

        Examples:
            >>> sch = Schedule(blur)
            >>> sch.can_decompose_padding("blur", sch.get_loops("blur")[0])
            False
        """
        try:
            self.copy().decompose_padding(block, loop)
        except ScheduleError:
            return False
        return True

    @instruction
    def rfactor(self, loop: LoopRV, factor_axis: int) -> BlockRV:
        """Factor a reduction into partial results, one for each iteration of a loop.

        A second reduction then combines the partial results. The loop becomes spatial, so it can be
        run in parallel or vectorised.

        Args:
            loop: A reduction loop of a sum, product, minimum, maximum, `and` or `or`, or of a
                selection such as an argmax, whose ties are then broken as before.
            factor_axis: The position of that loop's axis in the new buffer of partial results.

        Returns:
            The block that computes the partial results.

        Raises:
            ScheduleError: If the loop holds more than one block, or the reduction is of another
                kind.

        Examples:
            >>> sch = Schedule(row_sums)
            >>> _, lanes = sch.split(sch.get_loops("sum")[1], [None, 8])
            >>> partial = sch.rfactor(lanes, 1)
            >>> grep(sch, "_rf =")
            Sums_rf = T.alloc_buffer((64, 8), "float32")
        """
        return self._new_block(loop, *rfactor.rfactor(self._loop(loop), factor_axis))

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
        """Change the layout of a buffer, and update every access to it.

        If the buffer is a parameter, callers must pass it in the new layout.

        Args:
            block: A block that uses the buffer.
            buffer: `("read", position)`, `("write", position)`, or the buffer or its name.
            index_map: A function or a `tir.IndexMap` from the old indices to the new ones.
            pad_value: The value of the elements that no old index maps to, or a function of the new
                indices that gives it. With None, they are left unwritten.
            assume_injective_transform: Accepted for compatibility with TVM. The map is always
                checked.
            axis_separators: See `set_axis_separator`.

        Raises:
            ScheduleError: If the map is not injective, or the buffer has explicit strides.

        Examples:
            >>> sch = Schedule(matmul)
            >>> sch.transform_layout("C", "B", lambda k, j: [j // 16, k, j % 16])
            >>> [size.value for size in sch.func.params[1].shape]
            [3, 32, 16]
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

        Examples:
            >>> sch = Schedule(matmul)
            >>> sch.set_axis_separator("C", "B", [1])
            >>> "axis_separators" in sch.func.script()
            True
        """
        site, chosen = self._block(block), self._buffer(block, "buffer", buffer)
        changed = layout.set_axis_separator(site, chosen, axis_separators or ())
        self._commit(self._owner(block), changed)

    @instruction
    def transform_block_layout(self, block: BlockLike, index_map: IndexMapLike) -> None:
        """Replace a block's axes, and the loops around it, with new ones.

        Args:
            block: A block that shares its loops with no other.
            index_map: A function or a `tir.IndexMap` from the present axes to the new ones.

        Raises:
            ScheduleError: If the map cannot be inverted, or one new axis mixes spatial and
                reduction axes.

        Examples:
            >>> sch = Schedule(matmul)
            >>> sch.transform_block_layout("C", lambda i, j, k: [i * 48 + j, k])
            >>> extents(sch, "C")
            [3072, 32]
        """
        site = self._block(block)
        mapping = self._index_map("index_map", index_map, len(site.stmt.iter_vars))
        self._commit(self._owner(block), layout.transform_block_layout(site, mapping))

    @instruction
    def reorder_block_iter_var(self, block: BlockLike, new_order: Sequence[int]) -> None:
        """List a block's axes in another order. Its loops stay as they are.

        Args:
            block: The block, as a handle or by name.
            new_order: The present position of each axis, in the new order.

        Raises:
            ScheduleError: If `new_order` is not a permutation of the axes.

        Examples:
            >>> sch = Schedule(matmul)
            >>> sch.reorder_block_iter_var("C", [2, 0, 1])
            >>> grep(sch, "T.axis.remap")
            vk, vi, vj = T.axis.remap("RSS", [k, i, j])
        """
        self._commit(
            self._owner(block), layout.reorder_block_iter_var(self._block(block), new_order)
        )

    @instruction
    def pad_einsum(self, block: BlockLike, padding: Sequence[int]) -> None:
        """Round the axes of a sum of products up to multiples, padding its operands with zeros.

        Args:
            block: A sum of products whose operands are indexed directly by its axes.
            padding: For each axis, the number of which its extent becomes a multiple.

        Raises:
            ScheduleError: If the block is not of that form.

        Examples:
            >>> sch = Schedule(matmul)
            >>> sch.pad_einsum("C", [1, 32, 1])
            >>> extents(sch, "C")
            [64, 64, 32]
        """
        self._commit(self._owner(block), reindex.pad_einsum(self._block(block), padding))

    @instruction
    def set_scope(self, block: BlockLike, buffer_index: BufferChoice, storage_scope: str) -> None:
        """Move an intermediate buffer to another storage scope.

        Args:
            block: A block that writes the buffer.
            buffer_index: The buffer, by its position among the block's writes or by name.
            storage_scope: The new scope, such as "global", "shared" or "local".

        Raises:
            ScheduleError: If the function does not allocate the buffer itself.

        Examples:
            >>> sch = Schedule(two_steps)
            >>> sch.set_scope("double", 0, "shared")
            >>> grep(sch, "alloc_buffer")
            B_shared = T.alloc_buffer((64,), "float32", scope="shared")
        """
        buffer = self._buffer(block, "buffer_index", buffer_index, "write")
        self._commit(
            self._owner(block), layout.set_scope(self._block(block), buffer, storage_scope)
        )

    @instruction
    def unsafe_set_dtype(self, block: BlockLike, buffer_index: BufferChoice, dtype: str) -> None:
        """Store an intermediate buffer in another dtype. This can change the function's results.

        Args:
            block: A block that writes the buffer.
            buffer_index: The buffer, by its position among the block's writes or by name.
            dtype: The new dtype. Stores and loads get the casts that it needs.

        Raises:
            ScheduleError: If the function does not allocate the buffer itself.

        Examples:
            >>> sch = Schedule(two_steps)
            >>> sch.unsafe_set_dtype("double", 0, "float16")
            >>> grep(sch, "alloc_buffer")
            B = T.alloc_buffer((64,), "float16")
        """
        buffer = self._buffer(block, "buffer_index", buffer_index, "write")
        self._commit(self._owner(block), layout.set_dtype(self._block(block), buffer, dtype))

    @instruction
    def storage_align(
        self, block: BlockLike, buffer_index: int, axis: int, factor: int, offset: int
    ) -> None:
        """Pad an intermediate buffer so that the stride of `axis` is `offset` modulo `factor`.

        On a GPU, this avoids bank conflicts in shared memory.

        Args:
            block: A block that writes the buffer.
            buffer_index: The buffer's position among the block's writes.
            axis: The axis whose stride is aligned.
            factor: The modulus, which must be positive.
            offset: The remainder.

        Raises:
            ScheduleError: If the function does not allocate the buffer itself, or it has no such
                axis.

        Examples:
            >>> sch = Schedule(matmul)
            >>> copy = sch.cache_read("C", "A", "shared")
            >>> sch.storage_align(copy, 0, axis=0, factor=32, offset=1)
            >>> grep(sch, "buffer_dim_align")
            T.block_attr({"buffer_dim_align": [[0, 0, 32, 1]]})
        """
        site = self._block(block)
        _, index = buffer_position(site.stmt, buffer_index, "write")
        aligned = annotate.storage_align(site, index, axis, factor, offset)
        self._commit(self._owner(block), aligned)

    @instruction
    def blockize(
        self, target: LoopRV | Sequence[BlockLike], preserve_unit_iters: bool = True
    ) -> BlockRV:
        """Wrap a loop, or consecutive blocks, in a new block whose instances are whole tiles.

        Args:
            target: The outermost loop of the tile, or a list of blocks whose nests follow each
                other.
            preserve_unit_iters: Whether loops of one iteration stay in the bindings of the blocks'
                axes.

        Returns:
            The new outer block.

        Raises:
            ScheduleError: If an axis of the inner block does not divide into an outer and an inner
                part at that loop.

        Examples:
            >>> sch = Schedule(two_steps)
            >>> _, inner = sch.split(sch.get_loops("double")[0], [None, 16])
            >>> extents(sch, sch.blockize(inner))
            [4]
        """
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
        """Replace a tile with the implementation of a registered `TensorIntrin`.

        Args:
            block_or_loop: The tile: its outermost loop, or the block that `blockize` made of it.
            tensor_intrin: The name under which the intrinsic was registered.
            preserve_unit_iters: Whether loops of one iteration stay in the bindings of the blocks'
                axes.

        Raises:
            ScheduleError: If the name is unknown, or the tile does not match the intrinsic's
                description.

        Examples:
            >>> TensorIntrin.register("double_8", double_8, double_8_as_vector, override=True)
            >>> sch = Schedule(two_steps)
            >>> _, inner = sch.split(sch.get_loops("double")[0], [None, 8])
            >>> sch.tensorize(inner, "double_8")
            >>> grep(sch, "0:8] =")
        """
        site = self.site(block_or_loop)
        if isinstance(block_or_loop, LoopRV):
            outline, name = blockize.blockize(site, preserve_unit_iters)
            site = outline.blocks[name]
        replaced = tensorize.tensorize(site, registered_intrinsic(tensor_intrin))
        self._commit(self._owner(block_or_loop), replaced)

    @instruction
    def annotate(self, block_or_loop: BlockLike | LoopRV, ann_key: str, ann_val: Any) -> None:
        """Attach an annotation to a block or a loop, for later passes to read.

        Args:
            block_or_loop: A loop, or a block as a handle or by name.
            ann_key: The annotation's name.
            ann_val: Its value: a number, a string, an expression, or a list or dictionary of those.

        Examples:
            >>> sch = Schedule(two_steps)
            >>> sch.annotate(sch.get_loops("add")[0], "pragma_auto_unroll_max_step", 64)
            >>> grep(sch, "pragma")
            for i in T.serial(64, annotations={"pragma_auto_unroll_max_step": 64}):
        """
        value = int(ann_val) if isinstance(ann_val, ExprRV) else ann_val
        annotated = annotate.annotate(self.site(block_or_loop), ann_key, value)
        self._commit(self._owner(block_or_loop), annotated)

    @instruction
    def unannotate(self, block_or_loop: BlockLike | LoopRV, ann_key: str) -> None:
        """Remove an annotation from a block or a loop.

        Args:
            block_or_loop: A loop, or a block as a handle or by name.
            ann_key: The annotation's name.

        Raises:
            ScheduleError: If there is no such annotation.

        Examples:
            >>> sch = Schedule(two_steps)
            >>> sch.annotate("add", "hint", 1)
            >>> sch.unannotate("add", "hint")
            >>> "hint" in sch.func.script()
            False
        """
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

        Examples:
            >>> sch = Schedule(blur)
            >>> sch.annotate_buffer_access("blur", 0, "read", lambda i: [(i, i + 3)])
            >>> "explicit_read_region" in sch.func.script()
            True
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

        Examples:
            >>> sch = Schedule(two_steps)
            >>> sch.unsafe_hide_buffer_access("add", "read", [0])
            >>> len(sch.get(sch.get_block("add")).reads)
            0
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
        """Resolve `argument` to a buffer. The trace records its position, which can be replayed."""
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
        """Install `outline` as the function of `near`, and return a handle of its block `name`."""
        owner = self._owner(near)
        self._commit(owner, outline)
        return self._block_handle(owner, name)

    def _new_loops(
        self, near: BlockLike | LoopRV, outline: Outline, variables: Sequence[tir.Var]
    ) -> list[LoopRV]:
        owner = self._owner(near)
        self._commit(owner, outline)
        return [self._loop_handle(owner, var) for var in variables]
