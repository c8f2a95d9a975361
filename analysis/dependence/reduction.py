"""Recognise reduction blocks whose updates can run in any order."""

from __future__ import annotations

from typing import NamedTuple

from ...ir import find_all, structural_equal, tir

_COMBINERS = (tir.Add, tir.Mul, tir.Min, tir.Max, tir.And, tir.Or)


class Reduction(NamedTuple):
    """`if condition: store.buffer[store.indices] = combiner(that element, operand)`."""

    store: tir.BufferStore
    combiner: type[tir.BinaryOp]
    operand: tir.PrimExpr
    condition: tir.PrimExpr | None = None

    @property
    def identity(self) -> tir.PrimExpr:
        dtype = self.operand.dtype
        if self.combiner not in (tir.Min, tir.Max):
            return tir.const(int(self.combiner in (tir.Mul, tir.And)), dtype)
        return tir.highest(dtype) if self.combiner is tir.Min else tir.lowest(dtype)


def as_reduction(body: tir.Stmt) -> Reduction | None:
    """The reduction that `body` is, if it is one."""
    condition = None
    if isinstance(body, tir.IfThenElse) and body.else_case is None:
        condition, body = body.condition, body.then_case
    if not isinstance(body, tir.BufferStore) or body.predicate is not None:
        return None
    value = body.value
    if not isinstance(value, _COMBINERS):
        return None
    for element, operand in ((value.a, value.b), (value.b, value.a)):
        if (
            isinstance(element, tir.BufferLoad)
            and element.buffer is body.buffer
            and structural_equal(element.indices, body.indices)
        ):
            others = find_all((operand, condition, body.indices), tir.Buffer)
            if all(buffer.data is not body.buffer.data for buffer in others):
                return Reduction(body, type(value), operand, condition)
    return None
