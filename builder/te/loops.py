"""Helpers for writing the loops of an `extern` stage."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ...ir import tir
from ...ir.attrs import COOPERATIVE
from .tensor import as_index, as_shape


def as_stmt(body: Any) -> tir.Stmt:
    """One statement from a statement or from nested lists of them."""
    return body if isinstance(body, tir.Stmt) else tir.seq(map(as_stmt, body))


def nest(variables: Sequence[tir.Var], ranges: Sequence[tir.Range], body: tir.Stmt) -> tir.Stmt:
    """`body` inside one serial loop for each variable, the first outermost."""
    for variable, span in zip(reversed(variables), reversed(ranges), strict=True):
        body = tir.For(variable, span.min, span.extent, tir.ForKind.SERIAL, body)
    return body


def grid(shape: Any, body: Callable[..., Any], name: str = "i") -> tir.Stmt:
    """Run the statements `body(*index)` at each index of `shape`, in row-major order."""
    sizes = as_shape(shape)
    names = [name] if len(sizes) == 1 else [f"{name}{axis}" for axis in range(len(sizes))]
    variables = [tir.Var(each, "int64") for each in names]
    return nest(variables, [tir.Range(0, size) for size in sizes], as_stmt(body(*variables)))


def cooperatively(count: Any, body: Callable[[tir.PrimExpr], Any]) -> tir.Stmt:
    """A loop of independent iterations, which on a GPU the threads of one block share."""
    return grid([count], body).replace(annotations={COOPERATIVE: True})


def store(buffer: tir.Buffer, indices: Sequence[Any], value: Any) -> tir.Stmt:
    return tir.BufferStore(buffer, tir.cast(value, buffer.dtype), map(as_index, indices))


def when(condition: Any, then: Any, otherwise: Any = None) -> tir.Stmt:
    return tir.IfThenElse(
        condition, as_stmt(then), None if otherwise is None else as_stmt(otherwise)
    )


def let(name: str, value: Any, body: Callable[[tir.Var], Any]) -> tir.Stmt:
    """The statements `body(variable)`, where the variable holds `value`."""
    value = tir.convert(value)
    variable = tir.Var(name, value.dtype)
    return as_stmt([tir.Bind(variable, value), body(variable)])


class Local:
    """A mutable scalar."""

    def __init__(self, name: str, dtype: str = "int64") -> None:
        self._buffer = tir.decl_buffer((1,), dtype, name, scope="local")
        self.value: tir.PrimExpr = self._buffer[0]

    def declare(self, value: Any) -> tir.Stmt:
        return tir.seq([tir.AllocBuffer(self._buffer), self.set(value)])

    def set(self, value: Any) -> tir.Stmt:
        return tir.BufferStore(self._buffer, tir.cast(value, self._buffer.dtype), (0,))
