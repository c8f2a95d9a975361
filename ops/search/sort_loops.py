"""The loops that sorting and searching share, and their NumPy counterparts.

NaN is greater than every number, and equal to NaN.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...builder import te
from ...builder.te.loops import Local, as_stmt, grid, let, store, when
from ...ir import dtype_info, tir
from ...ir.tir import PrimExpr
from ..precision import widen, widen_array
from ..rules import replaced

Verdict = PrimExpr | tuple[Any, PrimExpr]
"""A condition, or else statements and the condition that holds after them."""
Before = Callable[[Any, Any], Verdict]
"""Whether the element at one whole index sorts strictly before that at another."""


def with_steps(verdict: Verdict) -> tuple[Any, PrimExpr]:
    return verdict if isinstance(verdict, tuple) else ([], verdict)


def precedes(a: PrimExpr, b: PrimExpr, descending: bool = False) -> PrimExpr:
    """Whether the element `a` sorts strictly before `b`, in ascending or `descending` order."""
    a, b = map(widen, (b, a) if descending else (a, b))
    if not dtype_info(a.dtype).is_float:
        return a < b
    return tir.logical_and(tir.logical_not(tir.intrinsic("isnan", a)), tir.logical_not(a >= b))


def sorting_order(shape: Sequence[PrimExpr], axis: int, before: Before) -> te.Tensor:
    """The positions along `axis` in sorted order, by a stable bottom-up merge sort."""
    size = shape[axis]

    def sort_line(order: tir.Buffer, outer: Sequence[PrimExpr]) -> list[Any]:
        def at(position: Any) -> list[Any]:
            return [*outer[:axis], position, *outer[axis:]]

        runs, width = tir.decl_buffer([size], "int64", "runs"), Local("width")

        def merge(start: PrimExpr) -> list[Any]:
            middle = tir.minimum(start + width.value, size)
            stop = tir.minimum(start + width.value * 2, size)
            left, right, from_right = Local("left"), Local("right"), Local("from_right", "bool")

            def place(offset: PrimExpr) -> list[Any]:
                steps, holds = with_steps(before(at(runs[right.value]), at(runs[left.value])))
                taken = [
                    [store(order, at(start + offset), runs[side.value]), side.set(side.value + 1)]
                    for side in (right, left)
                ]
                both_remain = tir.logical_and(left.value < middle, right.value < stop)
                return [
                    from_right.declare(left.value >= middle),
                    when(both_remain, [steps, from_right.set(holds)]),
                    when(from_right.value, *taken),
                ]

            return [left.declare(start), right.declare(middle), grid([stop - start], place, "k")]

        pairs = tir.ceildiv(size, width.value * 2)
        merge_all = [
            grid([size], lambda k: store(runs, [k], order[at(k)]), "k"),
            grid([pairs], lambda pair: let("start", pair * width.value * 2, merge), "pair"),
            width.set(width.value * 2),
        ]
        return [
            tir.AllocBuffer(runs),
            grid([size], lambda k: store(order, at(k), k), "k"),
            width.declare(1),
            tir.While(width.value < size, as_stmt(merge_all)),
        ]

    def body(_: Any, outputs: list[tir.Buffer]) -> tir.Stmt:
        return grid(replaced(shape, axis), lambda *outer: sort_line(outputs[0], outer))

    return te.extern(tuple(shape), [], body, "order", "int64")


def argsort_array(x: np.ndarray, axis: int, descending: bool = False) -> np.ndarray:
    if not descending:
        return np.argsort(widen_array(x), axis, kind="stable")
    return x.shape[axis] - 1 - np.flip(argsort_array(np.flip(x, axis), axis), axis)


def bit_length(value: PrimExpr) -> PrimExpr:
    """The number of binary digits of an integer that is not negative."""
    if isinstance(value, tir.IntImm):
        return tir.const(value.value.bit_length(), "int64")
    return 64 - tir.intrinsic("clz", value.astype("int64"))


def bisect(
    size: PrimExpr, is_before: Callable[[PrimExpr], Verdict], found: Callable[[PrimExpr], Any]
) -> list[Any]:
    """Run `found` on the first position in `range(size + 1)` where `is_before` stops holding."""
    low, high = Local("low"), Local("high")

    def halve(middle: PrimExpr) -> list[Any]:
        steps, holds = with_steps(is_before(middle))
        return [steps, when(holds, low.set(middle + 1), high.set(middle))]

    step = when(low.value < high.value, let("middle", (low.value + high.value) // 2, halve))
    halvings = grid([bit_length(size)], lambda _: step, "halving")
    return [low.declare(0), high.declare(size), halvings, found(low.value)]
