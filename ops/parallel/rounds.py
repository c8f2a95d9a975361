"""Repeat a parallel step a logarithmic number of times, between two buffers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ...builder import te
from ...builder.te.loops import as_stmt, grid, when
from ...ir import tir
from ...ir.tir import PrimExpr


def in_rounds(
    shape: Sequence[PrimExpr],
    dtype: str,
    start: Callable[[tir.Buffer], tir.Stmt],
    step: Callable[[tir.Buffer, tir.Buffer, PrimExpr], tir.Stmt],
    count: PrimExpr,
    name: str,
) -> te.Tensor:
    """What a buffer holds after `start(buffer)`, and `count` times `step(old, new, round)`."""

    def body(_: Any, outputs: list[tir.Buffer]) -> tir.Stmt:
        even, odd = outputs

        def two_rounds(pair: PrimExpr) -> list[tir.Stmt]:
            second = pair * 2 + 1
            return [step(even, odd, pair * 2), when(second < count, step(odd, even, second))]

        return as_stmt([start(even), grid([(count + 1) // 2], two_rounds, "round")])

    if tir.is_const(count, 0):
        return te.extern(tuple(shape), [], lambda _, outputs: start(outputs[0]), name, dtype)
    even, odd = te.extern([tuple(shape)] * 2, [], body, name, dtype)
    return te.inlined(shape, lambda *i: tir.if_then_else(count % 2 == 0, even(*i), odd(*i)), name)
