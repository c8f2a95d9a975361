"""A scatter as a gather: sort the updates by their targets, and let each element look up its own.

The sort is stable, so the updates of one element stay in row-major order, as they are on a CPU.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ...builder import te
from ...builder.te.loops import grid, store
from ...ir import find_all, tir
from ...ir.tir import PrimExpr
from ..manipulation.reshape import unravel
from ..rules import ONE, ZERO, product, replaced
from ..search.sort_loops import bisect
from .scans import Element, running
from .sorting import sorting_order


class SortedUpdates:
    """The updates of a scatter, in the order of the elements that they go to.

    An axis of the updates is "kept" if its index is one of the target's, so that it takes no part
    in the sort. The other axes become one, along which a key stands for the rest of the target.
    """

    def __init__(
        self,
        data_shape: Sequence[PrimExpr],
        shape: Sequence[PrimExpr],
        target: Callable[..., Sequence[PrimExpr]],
    ) -> None:
        """The update at each index `i` of `shape` goes to `target(*i)`, in `data_shape`."""
        self._data_shape, self._shape, self._target = data_shape, shape, target
        probe = [tir.Var("i", "int64") for _ in shape]
        place = target(*probe)
        self._kept = {
            axis: at for axis, var in enumerate(probe) for at, i in enumerate(place) if i is var
        }
        """For each kept axis, its position among the data's."""
        self._merged = [axis for axis in range(len(shape)) if axis not in self._kept]
        self._axis = self._merged[0] if self._merged else 0
        self._count = product([shape[axis] for axis in self._merged])
        self._lined = self._in_lines(shape, self._count)
        # Where the keys are the same along a kept axis, one sort serves all of it.
        used = set(find_all(self._key(place), tir.Var))
        self._varies = self._in_lines([var in used for var in probe], True)
        lines = [size if v else ONE for size, v in zip(self._lined, self._varies, strict=True)]
        keys = te.compute(lines, lambda *i: self._key(target(*self._index(i))), "keys")
        self._order = sorting_order(lines, self._axis, lambda i, j: keys(*i) < keys(*j))
        self._keys = te.compute(
            lines, lambda *i: keys(*replaced(i, self._axis, self._order(*i))), "sorted_keys"
        )

    def applied(
        self, data: te.Tensor, update: Element, combine: Callable[[Any, Any], PrimExpr] | None
    ) -> te.Tensor:
        """`data`, with each element's last update, or else combined with all of them in order."""

        def in_order(*i: PrimExpr) -> list[PrimExpr]:
            return self._index(replaced(i, self._axis, self._order(*self._line(i))))

        def is_first(*i: PrimExpr) -> PrimExpr:
            earlier = replaced(i, self._axis, tir.maximum(i[self._axis] - 1, 0))
            differs = self._keys(*self._line(earlier)) != self._keys(*self._line(i))
            return tir.logical_or(i[self._axis] == 0, differs)

        if combine is None:
            return self._looked_up(data, lambda *i: update(*in_order(*i)))

        def term(*i: PrimExpr) -> PrimExpr:
            value, old = update(*in_order(*i)), data(*self._target(*in_order(*i)))
            return tir.if_then_else(is_first(*i), combine(old, value), value)

        terms = te.compute(self._lined, term, "terms")
        totals = running(combine, self._lined, self._axis, terms, "combined", is_first)
        return self._looked_up(data, totals)

    def _looked_up(self, data: te.Tensor, value: Element) -> te.Tensor:
        """`data`, where each element that has updates takes the `value` at the last of them."""

        def look_up(result: tir.Buffer, *place: PrimExpr) -> list[Any]:
            key = self._key(place)
            index = [
                place[self._kept[a]] if a in self._kept else ZERO for a in range(len(self._shape))
            ]
            is_reached = tir.logical_and(*[index[a] < self._shape[a] for a in self._kept])

            def key_at(position: PrimExpr) -> PrimExpr:
                return self._keys(*self._line(self._in_lines(index, position)))

            def finish(end: PrimExpr) -> tir.Stmt:
                is_updated = tir.if_then_else(end > 0, key_at(end - 1) == key, False)
                new = value(*self._in_lines(index, end - 1))
                return store(result, place, tir.if_then_else(is_updated, new, data(*place)))

            count = tir.select(is_reached, self._count, 0)
            return bisect(count, lambda position: key_at(position) <= key, finish)

        def body(_: Any, outputs: list[tir.Buffer]) -> tir.Stmt:
            return grid(data.shape, lambda *i: look_up(outputs[0], *i))

        return te.extern(data.shape, [], body, "scatter", data.dtype)

    def _key(self, place: Sequence[PrimExpr]) -> PrimExpr:
        key = ZERO
        for axis, (index, size) in enumerate(zip(place, self._data_shape, strict=True)):
            if axis not in self._kept.values():
                key = key * size + index
        return key

    def _in_lines(self, items: Sequence[Any], merged: Any) -> list[Any]:
        """The `items` of the kept axes, with `merged` in the place of the others."""
        kept = [items[axis] for axis in sorted(self._kept)]
        return [*kept[: self._axis], merged, *kept[self._axis :]]

    def _index(self, lined: Sequence[PrimExpr]) -> list[PrimExpr]:
        """The inverse of `_in_lines`, for an index."""
        digits = unravel(lined[self._axis], [self._shape[axis] for axis in self._merged])
        pairs = zip(
            [*sorted(self._kept), *self._merged],
            [*replaced(lined, self._axis), *digits],
            strict=True,
        )
        return [index for _, index in sorted(pairs, key=lambda pair: pair[0])]

    def _line(self, lined: Sequence[PrimExpr]) -> list[PrimExpr]:
        """The index of the keys and of their order, for one of the updates."""
        return [i if varies else ZERO for i, varies in zip(lined, self._varies, strict=True)]
