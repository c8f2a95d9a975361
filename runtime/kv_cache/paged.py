"""The state of a paged KV cache: what `vm.builtin.kv_state_*` do between the model's calls."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from .. import devices
from ..errors import ExecutionError
from ..tensors import as_tensor, tensor
from .layout import (
    CREATE,
    PAGE_SIZE,
    Fields,
    Header,
    Sections,
    SequenceRow,
    TokenRow,
    section_shapes,
)
from .pages import PagePool, zeros
from .sequences import CachedSequence, pages_for, tree_order

_NO_STEP = Header(0, 0, 0, 0, 0)


class PagedState:
    """Keeps the sequences, and plans each step. A request that is refused changes no sequence.

    Args:
        limits: The most sequences in a step, the most tokens, the user's unit for counting pages,
            and whether sequences may have sliding windows.
        sizes: The numbers of layers, heads, key features and value features.
        dtype: The dtype of the keys and the values.
        device: Where they are kept.
        rotation: See `layout.Fields`.
        partners: See `layout.Fields`.
        shows_plain_keys: Whether `debug_get_kv` undoes the rotation of the keys.
    """

    def __init__(
        self,
        limits: Sequence[int],
        sizes: Sequence[int],
        dtype: str,
        device: str,
        rotation: Any,
        partners: Any,
        shows_plain_keys: bool,
    ) -> None:
        self._max_batch, self._max_tokens, self._page_unit, self._may_slide = limits
        if min(self._max_batch, self._max_tokens, self._page_unit) < 1:
            raise ExecutionError("a KV cache's batch size, length and page size must be positive")
        # Each sequence may end in a page that is not full, and a window's gap has two more.
        count = pages_for(self._max_tokens) + self._max_batch * (3 if self._may_slide else 1)
        place, cells = devices.device(device), count * PAGE_SIZE
        self._pool = PagePool(count, sizes, dtype, place)
        largest = section_shapes(Header(cells, self._max_batch, cells, count, cells))
        words = len(_NO_STEP) + sum(rows * columns for rows, columns in largest)
        self._plan = zeros((words,), "int32", place)
        self._rotation, self._partners = np.array(rotation), np.array(partners)
        self._shows_plain_keys = shows_plain_keys or self._may_slide
        self._sequences: dict[int, CachedSequence] = {}
        self._batch: list[CachedSequence] = []
        """The sequences of the step that has begun and not ended."""

    def as_cache(self) -> tuple[Any, ...]:
        """The value that models take."""
        pool, device = self._pool, self._plan.device
        rotation, partners = tensor(self._rotation, device), tensor(self._partners, device)
        return tuple(Fields(pool.keys, pool.values, self._plan, rotation, partners, self))

    # Sequences

    def clear(self) -> None:
        """Remove all sequences."""
        self.end_forward()
        for seq_id in list(self._sequences):
            self.remove_sequence(seq_id)

    def add_sequence(self, seq_id: int) -> None:
        """Start an empty sequence."""
        self._sequences[self._unused(seq_id)] = CachedSequence()

    def remove_sequence(self, seq_id: int) -> None:
        """Forget a sequence, and free the pages that no other one shares."""
        self._pool.release(self._idle(seq_id).pages)
        del self._sequences[seq_id]

    def fork_sequence(self, parent_id: int, child_id: int, fork_pos: int = -1) -> None:
        """Start a sequence that shares the first `fork_pos` tokens of another, or all for -1."""
        parent, child_id = self._committed(parent_id), self._unused(child_id)
        if not -1 <= fork_pos <= parent.length:
            message = f"sequence {parent_id} has {parent.length} tokens, so it cannot fork at"
            raise ExecutionError(f"{message} {fork_pos}")
        child = replace(parent, pages=list(parent.pages), parents=[], window=None)
        self._pool.share(child.pages)
        child.truncate(parent.length if fork_pos == -1 else fork_pos, self._pool)
        self._sequences[child_id] = child

    def popn(self, seq_id: int, count: int) -> None:
        """Forget the last `count` tokens of a sequence."""
        sequence = self._idle(seq_id)
        if not 0 <= count <= sequence.length:
            raise ExecutionError(
                f"cannot pop {count} of sequence {seq_id}'s {sequence.length} tokens"
            )
        sequence.pop(count, self._pool)

    def enable_sliding_window_for_seq(self, seq_id: int, window: int, sinks: int) -> None:
        """After each step, keep only `window` tokens: the first `sinks`, and the newest."""
        sequence = self._committed(seq_id)
        if not self._may_slide:
            raise ExecutionError("the KV cache was created without `support_sliding_window`")
        if not 0 <= sinks < window:
            raise ExecutionError(f"a window of {window} tokens cannot have {sinks} sinks")
        if sequence.dropped and sinks != sequence.sinks:
            raise ExecutionError(f"sequence {seq_id} has slid with {sequence.sinks} sinks already")
        sequence.window, sequence.sinks = window, sinks

    def commit_accepted_token_tree_nodes(
        self, seq_ids: Sequence[int], leaves: Sequence[int]
    ) -> None:
        """Of each sequence's tree, keep the path to the node in `leaves`; nothing for -1."""
        batch = self._distinct(seq_ids, leaves, "leaves")
        for seq_id, leaf in zip(seq_ids, leaves, strict=True):
            if not -1 <= leaf < len(self._idle(seq_id).parents):
                raise ExecutionError(f"sequence {seq_id} has no node {leaf} that awaits a commit")
        for sequence, leaf in zip(batch, leaves, strict=True):
            root, path = sequence.length - len(sequence.parents), []
            while leaf >= 0:
                path.append(root + leaf)
                leaf = sequence.parents[leaf]
            sources, targets = path[::-1], list(range(root, root + len(path)))
            if sources != targets:
                with self._pool.cells() as arrays:
                    for array in arrays:
                        array[sequence.locate(targets)] = array[sequence.locate(sources)]
            sequence.truncate(root + len(path), self._pool)
            sequence.parents = []

    # Steps

    def begin_forward(
        self, seq_ids: Sequence[int], lengths: Sequence[int], parents: Sequence[int] | None = None
    ) -> None:
        """Make room for the tokens of the model's next call, which adds `lengths` to `seq_ids`.

        With `parents`, the new tokens form trees. For one sequence after another, it lists the
        parent of each token that awaits a commit, old or new; -1 stands for the committed past.
        """
        if self._batch:
            self.end_forward()
        batch = self._distinct(seq_ids, lengths, "lengths")
        lengths = list(map(operator.index, lengths))
        if not 1 <= len(batch) <= self._max_batch or min(lengths) < 1:
            limit = f"from 1 to {self._max_batch} sequences, each with at least one token"
            raise ExecutionError(f"a step of this KV cache has {limit}, not the lengths {lengths}")
        trees = self._trees(seq_ids, lengths, parents)
        self._require_room(seq_ids, lengths)
        for sequence, count, tree in zip(batch, lengths, trees, strict=True):
            self._extend(sequence, count)
            sequence.parents = [] if parents is None else tree
        self._write_plan(batch, lengths, trees)
        self._batch = batch

    def end_forward(self) -> None:
        """End the step, and slide the windows."""
        for sequence in self._batch:
            sequence.slide(self._pool)
        self._batch = []
        self._write(_NO_STEP)

    @contextmanager
    def step(
        self, seq_ids: Sequence[int], lengths: Sequence[int], parents: Sequence[int] | None = None
    ) -> Iterator[None]:
        """`begin_forward` and `end_forward` around a `with` body. If that fails, its tokens go."""
        self.begin_forward(seq_ids, lengths, parents)
        try:
            yield
        except BaseException:
            for sequence, count in zip(self._batch, lengths, strict=False):
                sequence.pop(count, self._pool)
            raise
        finally:
            self.end_forward()

    def _trees(
        self, seq_ids: Sequence[int], lengths: Sequence[int], parents: Sequence[int] | None
    ) -> list[list[int]]:
        if parents is None:
            for seq_id in seq_ids:
                self._committed(seq_id)
            return [list(range(-1, count - 1)) for count in lengths]
        trees, start = [], 0
        for seq_id, count in zip(seq_ids, lengths, strict=True):
            sequence = self._sequences[seq_id]
            old, size = sequence.parents, len(sequence.parents) + count
            tree, start = list(parents[start : start + size]), start + size
            if sequence.window is not None:
                raise ExecutionError(f"sequence {seq_id} has a sliding window, so it takes no tree")
            if tree[: len(old)] != old or not all(-1 <= p < node for node, p in enumerate(tree)):
                message = (
                    f"{tree} is no tree that extends {old} with each parent before its children"
                )
                raise ExecutionError(f"for sequence {seq_id}, {message}")
            trees.append(tree)
        if start != len(parents):
            raise ExecutionError(
                f"the trees have {start} nodes, but {len(parents)} parents are given"
            )
        return trees

    def _require_room(self, seq_ids: Sequence[int], lengths: Sequence[int]) -> None:
        needed = 0
        for seq_id, count in zip(seq_ids, lengths, strict=True):
            sequence = self._sequences[seq_id]
            if sequence.length + count > self._max_tokens:
                raise ExecutionError(
                    f"the KV cache is full: it holds {self._max_tokens} tokens, and sequence "
                    f"{seq_id} would have {sequence.length} + {count}"
                )
            needed += pages_for(sequence.end + count) - len(sequence.pages)
            needed += sum(self._pool.is_shared(sequence.pages[i]) for i in sequence.written_pages())
        if needed > self._pool.free_count:
            raise ExecutionError(
                f"the KV cache is full: the step needs {needed} more page(s) of {PAGE_SIZE} "
                f"tokens, and {self._pool.free_count} are free; remove a sequence, or create a "
                f"cache for more than {self._max_tokens} tokens"
            )

    def _extend(self, sequence: CachedSequence, count: int) -> None:
        pool, pages = self._pool, sequence.pages
        for index in sequence.written_pages():
            pages[index] = pool.unshare(pages[index])
        if sequence.sink_shift != sequence.dropped:
            self._shift_sinks(sequence)
        sequence.end += count
        pages += [pool.allocate() for _ in range(pages_for(sequence.end) - len(pages))]

    def _shift_sinks(self, sequence: CachedSequence) -> None:
        """Rotate the sinks' keys as if they came just before the rest of the window."""
        if sequence.gap_start:
            cells = sequence.locate(range(sequence.gap_start))
            with self._pool.cells() as (keys, _):
                first = sequence.first_sink_keys or (keys[cells], sequence.sink_shift)
                keys[cells] = self._rotated(first[0], sequence.dropped - first[1])
            sequence.first_sink_keys = first
        sequence.sink_shift = sequence.dropped

    def _rotated(self, keys: np.ndarray, positions: Any) -> np.ndarray:
        angles = np.multiply.outer(positions, self._rotation[0].astype(np.float64))[
            ..., None, None, :
        ]
        wide = keys.astype(np.float64)
        return wide * np.cos(angles) + wide[..., self._partners] * np.sin(angles)

    def _write_plan(
        self, batch: Sequence[CachedSequence], lengths: Sequence[int], trees: Sequence[list[int]]
    ) -> None:
        rows, width = Sections([], [], [], []), max(len(each.pages) for each in batch)
        # As in TVM, cross attention sees the new tokens only in a step that just decodes.
        is_decoding = max(lengths) == 1 and not self._may_slide
        for index, (sequence, count, tree) in enumerate(zip(batch, lengths, trees, strict=True)):
            intervals, depths = tree_order(tree)
            end, root = sequence.end, sequence.length - len(tree)
            rows.sequences.append(
                SequenceRow(
                    first_token=len(rows.tokens),
                    token_count=count,
                    first_node=len(rows.nodes),
                    gap_start=sequence.gap_start,
                    gap_end=sequence.gap_end,
                    tree_start=end - len(tree),
                    past_end=end if is_decoding else end - count,
                    end=end,
                )
            )
            for offset, depth in enumerate(depths[-count:]):
                page, slot = divmod(end - count + offset, PAGE_SIZE)
                positions = root + depth, root + depth + sequence.dropped
                rows.tokens.append(TokenRow(index, offset, sequence.pages[page], slot, *positions))
            rows.nodes.extend(intervals)
            rows.page_table.append(sequence.pages + [0] * (width - len(sequence.pages)))
        header = Header(len(rows.tokens), len(batch), max(lengths), width, len(rows.nodes))
        self._write([*header, *(word for section in rows for row in section for word in row)])

    def _write(self, words: Sequence[int]) -> None:
        if self._plan.device == devices.HOST:
            np.asarray(self._plan)[: len(words)] = words
        else:
            self._plan.view((len(words),)).copyfrom(np.array(words, np.int32))

    # Questions

    def empty(self) -> bool:
        """Whether there is no sequence."""
        return not self._sequences

    def get_num_available_pages(self) -> int:
        """The free room, in pages of the size that the cache was created with."""
        return self._pool.free_count * PAGE_SIZE // self._page_unit

    def get_total_sequence_length(self) -> int:
        """The sum of the sequences' lengths."""
        return sum(each.length for each in self._sequences.values())

    def debug_get_kv(
        self, seq_id: int, start: int, end: int, keys: Any, values: Any = None
    ) -> None:
        """Copy some tokens into `keys` and `values`, of (layers, tokens, heads, features)."""
        sequence = self._sequence(seq_id)
        if not 0 <= start <= end <= sequence.length:
            raise ExecutionError(
                f"sequence {seq_id} has {sequence.length} tokens, not {start}:{end}"
            )
        positions = np.arange(start, end)
        with self._pool.cells() as arrays:
            found = [array[sequence.locate(range(start, end))] for array in arrays]
        if self._shows_plain_keys:
            shifts = np.where(positions < sequence.gap_start, sequence.sink_shift, sequence.dropped)
            found[0] = self._rotated(found[0], -positions - shifts) / self._rotation[1]
        for target, source in zip((keys, values), found, strict=True):
            if target is not None:
                as_tensor(target).copyfrom(source.swapaxes(0, 1))

    def debug_get_kv_mla(self, seq_id: int, start: int, end: int, latents: Any) -> None:
        """Copy some tokens of a latent cache into `latents`, of (layers, tokens, features)."""
        target = as_tensor(latents)
        self.debug_get_kv(
            seq_id, start, end, target.view((*target.shape[:2], 1, *target.shape[2:]))
        )

    # Finding sequences

    def _sequence(self, seq_id: int) -> CachedSequence:
        if seq_id not in self._sequences:
            raise ExecutionError(
                f"the KV cache has no sequence {seq_id}; call kv_state_add_sequence"
            )
        return self._sequences[seq_id]

    def _unused(self, seq_id: int) -> int:
        if seq_id in self._sequences:
            raise ExecutionError(f"the KV cache has a sequence {seq_id} already")
        return operator.index(seq_id)

    def _idle(self, seq_id: int) -> CachedSequence:
        """The sequence, after the end of any step that it is in."""
        sequence = self._sequence(seq_id)
        if any(sequence is each for each in self._batch):
            self.end_forward()
        return sequence

    def _committed(self, seq_id: int) -> CachedSequence:
        """The sequence, unless a tree of it awaits a commit. A chain needs none."""
        sequence = self._idle(seq_id)
        if any(parent != node - 1 for node, parent in enumerate(sequence.parents)):
            raise ExecutionError(f"the tree of sequence {seq_id} awaits its commit")
        return sequence

    def _distinct(
        self, seq_ids: Sequence[int], each: Sequence[int], what: str
    ) -> list[CachedSequence]:
        if len(seq_ids) != len(each) or len(set(seq_ids)) < len(seq_ids):
            given = f"{list(seq_ids)} and {list(each)}"
            raise ExecutionError(f"expected distinct sequences and as many {what}, not {given}")
        return list(map(self._sequence, seq_ids))


def state_of(cache: Any) -> PagedState:
    """Return the object whose methods add, fork and remove the sequences of a cache.

    Args:
        cache: The cache, as a function of the compiled model returned it.
    """
    if not (isinstance(cache, tuple) and cache and isinstance(cache[-1], PagedState)):
        raise ExecutionError(f"expected a paged KV cache, not a {type(cache).__name__}")
    return cache[-1]


def _on_cache(method: Callable[..., Any]) -> Callable[..., Any]:
    return lambda cache, *args: method(state_of(cache), *args)


_METHODS = {
    "vm.builtin.kv_state_": (
        PagedState.add_sequence,
        PagedState.begin_forward,
        PagedState.clear,
        PagedState.end_forward,
        PagedState.fork_sequence,
        PagedState.popn,
        PagedState.remove_sequence,
    ),
    "vm.builtin.attention_kv_cache_": (
        PagedState.commit_accepted_token_tree_nodes,
        PagedState.debug_get_kv,
        PagedState.debug_get_kv_mla,
        PagedState.empty,
        PagedState.enable_sliding_window_for_seq,
        PagedState.get_num_available_pages,
        PagedState.get_total_sequence_length,
    ),
}

FUNCTIONS: dict[str, Callable[..., Any]] = {
    CREATE: lambda *args: PagedState(*args).as_cache(),
    **{
        prefix + method.__name__: _on_cache(method)
        for prefix, methods in _METHODS.items()
        for method in methods
    },
}
