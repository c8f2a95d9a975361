"""One sequence of a paged KV cache: its pages, its sliding window, and its speculative tokens."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from .layout import PAGE_SIZE, NodeRow
from .pages import PagePool


def pages_for(cells: int) -> int:
    return -(-cells // PAGE_SIZE)


@dataclass
class CachedSequence:
    """Its tokens are in the cells before `end`, but for those from `gap_start` to `gap_end`."""

    pages: list[int] = field(default_factory=list)
    end: int = 0
    parents: list[int] = field(default_factory=list)
    """For each of the last tokens that await a commit, its parent among them, or -1."""
    window: int | None = None
    sinks: int = 0
    """How many of the first tokens the window never drops."""
    gap_start: int = 0
    gap_end: int = 0
    dropped: int = 0
    """How many tokens the window has dropped. Each key is rotated for its position plus this."""
    sink_shift: int = 0
    """The value of `dropped` that the keys before the gap are rotated for so far."""
    first_sink_keys: tuple[np.ndarray, int] | None = None
    """Those keys and their shift before any new rotation, so that rounding errors do not add up."""

    @property
    def length(self) -> int:
        return self.end - (self.gap_end - self.gap_start)

    def locate(self, positions: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """The page and the slot of the token at each position."""
        cells = np.asarray(positions, np.int64)
        cells = cells + (cells >= self.gap_start) * (self.gap_end - self.gap_start)
        return np.array(self.pages, np.int64)[cells // PAGE_SIZE], cells % PAGE_SIZE

    def written_pages(self) -> set[int]:
        """The positions in `pages` of those that the next step changes."""
        last = [len(self.pages) - 1] if self.end % PAGE_SIZE else []
        sinks = pages_for(self.gap_start) if self.sink_shift != self.dropped else 0
        return {*last, *range(sinks)}

    def truncate(self, length: int, pool: PagePool) -> None:
        """Keep the first `length` tokens."""
        if length > self.gap_start:
            self.end -= self.length - length
        else:
            self.end = self.gap_start = self.gap_end = length
            self.first_sink_keys = None
        pool.release(self.pages[pages_for(self.end) :])
        del self.pages[pages_for(self.end) :]

    def pop(self, count: int, pool: PagePool) -> None:
        """Forget the last `count` tokens."""
        self.truncate(self.length - count, pool)
        del self.parents[max(len(self.parents) - count, 0) :]

    def slide(self, pool: PagePool) -> None:
        """Drop the oldest tokens after the sinks, until the rest fit the window."""
        if self.window is None or self.length <= self.window:
            return
        excess = self.length - self.window
        if self.gap_start != self.sinks:
            self.gap_start = self.gap_end = self.sinks
            self.first_sink_keys = None
        self.gap_end += excess
        self.dropped += excess
        unused = slice(pages_for(self.gap_start), self.gap_end // PAGE_SIZE)
        freed = self.pages[unused]
        pool.release(freed)
        del self.pages[unused]
        self.gap_end -= len(freed) * PAGE_SIZE
        self.end -= len(freed) * PAGE_SIZE


def tree_order(parents: Sequence[int]) -> tuple[list[NodeRow], list[int]]:
    """The interval and the depth of each node of a forest in which parents come first."""
    sizes = [1] * len(parents)
    for node, parent in reversed(list(enumerate(parents))):
        if parent >= 0:
            sizes[parent] += sizes[node]
    intervals, depths, next_start = [], [], {-1: 0}
    for node, parent in enumerate(parents):
        start = next_start[parent]
        next_start[parent], next_start[node] = start + sizes[node], start + 1
        intervals.append(NodeRow(start, start + sizes[node]))
        depths.append(0 if parent < 0 else depths[parent] + 1)
    return intervals, depths
