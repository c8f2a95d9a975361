"""Select the first few elements of a sorted order, without sorting the rest."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ...builder import te
from ...builder.te.loops import Local, as_stmt, grid, let, store, when
from ...ir import tir
from ...ir.tir import PrimExpr
from ..precision import widen, working_dtype
from ..rules import replaced
from .sort_loops import precedes


def leading_order(x: te.Tensor, axis: int, count: PrimExpr, descending: bool) -> te.Tensor:
    """The first `count` positions of a stable sort of `x` along `axis`.

    Each line keeps the best positions so far in a heap whose root is the last of them, so most
    elements cost one comparison with the root's value.
    """
    before = partial(precedes, descending=descending)

    def select_line(order: tir.Buffer, outer: Sequence[PrimExpr]) -> tir.Stmt:
        def at(position: Any) -> list[Any]:
            return [*outer[:axis], position, *outer[axis:]]

        def is_later(i: PrimExpr, j: PrimExpr) -> PrimExpr:
            a, b = x(*at(i)), x(*at(j))
            return tir.select(i > j, tir.logical_not(before(a, b)), before(b, a))

        heap, last = _Heap(order, at, is_later), Local("last", working_dtype(x.dtype))

        def offer(position: PrimExpr) -> tir.Stmt:
            take = [heap.sink(position, 0, count), last.set(widen(x(*at(heap[0]))))]
            return when(before(x(*at(position)), last.value), take)

        steps = [
            grid([count], lambda k: heap.put(k, k), "k"),
            heap.build(count),
            last.declare(widen(x(*at(heap[0])))),
            grid([x.shape[axis] - count], lambda k: offer(count + k), "k"),
            heap.sort(count),
        ]
        return when(count > 0, steps)

    def body(_: Any, outputs: list[tir.Buffer]) -> tir.Stmt:
        return grid(replaced(x.shape, axis), lambda *outer: select_line(outputs[0], outer))

    return te.extern(tuple(replaced(x.shape, axis, count)), [], body, "order", "int64")


class _Heap:
    """A binary heap of positions in one line of `buffer`. Its root is the one that sorts last."""

    def __init__(
        self,
        buffer: tir.Buffer,
        at: Callable[[Any], list[Any]],
        is_later: Callable[[PrimExpr, PrimExpr], PrimExpr],
    ) -> None:
        self._buffer, self._at, self._is_later = buffer, at, is_later

    def __getitem__(self, slot: Any) -> PrimExpr:
        return self._buffer[self._at(slot)]

    def put(self, slot: Any, position: PrimExpr) -> tir.Stmt:
        return store(self._buffer, self._at(slot), position)

    def sink(self, position: PrimExpr, slot: Any, size: PrimExpr) -> tir.Stmt:
        """Put `position` in the place of `slot`, and move it down among the first `size` slots."""
        moved, hole, child = Local("moved"), Local("hole"), Local("child")
        left = child.value
        descend = [self.put(hole.value, self[left]), hole.set(left), child.set(2 * left + 1)]
        step = [
            when(left + 1 < size, child.set(left + self._later_child(left))),
            when(self._is_later(self[left], moved.value), descend, child.set(size)),
        ]
        start = [moved.declare(position), hole.declare(slot), child.declare(2 * hole.value + 1)]
        loop = tir.While(left < size, as_stmt(step))
        return as_stmt([start, loop, self.put(hole.value, moved.value)])

    def _later_child(self, left: PrimExpr) -> PrimExpr:
        return self._is_later(self[left + 1], self[left]).astype("int64")

    def build(self, size: PrimExpr) -> tir.Stmt:
        """Arrange the first `size` slots as a heap."""

        def settle(slot: PrimExpr) -> tir.Stmt:
            return self.sink(self[slot], slot, size)

        return grid([size // 2], lambda k: settle(size // 2 - 1 - k), "k")

    def sort(self, size: PrimExpr) -> tir.Stmt:
        """Turn the heap into its positions in order."""

        def retire(end: PrimExpr) -> tir.Stmt:
            return let("leaf", self[end], lambda x: [self.put(end, self[0]), self.sink(x, 0, end)])

        return grid([size - 1], lambda k: retire(size - 1 - k), "k")
