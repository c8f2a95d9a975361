"""Operators that create tensors, or move their elements."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from itertools import pairwise
from typing import Any

from ...builder import te
from ...ir import tir
from ...ops.rules import product, replaced
from .table import lowers


@lowers("full_like", "ones_like", "zeros_like", reads_first=False)
def _full_like(op: Any, shape: Any, dtype: str, fill: te.Tensor | None = None) -> te.Tensor:
    value = int(op.name == "ones_like") if fill is None else fill()
    return te.compute(shape, lambda *_: tir.cast(value, dtype), "T_full")


@lowers("eye_like", reads_first=False)
def _eye_like(op: Any, shape: Any, dtype: str, k: tir.PrimExpr) -> te.Tensor:
    return _eye(shape, k, dtype)


def _eye(shape: Any, k: tir.PrimExpr, dtype: str) -> te.Tensor:
    one, zero = tir.const(1, dtype), tir.const(0, dtype)
    return te.compute(shape, lambda i, j: tir.if_then_else(i == _plus(j, -k), one, zero), "eye")


@lowers("eye")
def _eye_of_sizes(op: Any, n: Any, m: Any, k: tir.PrimExpr) -> te.Tensor:
    return _eye((n, m), k, op.dtype)


def _plus(index: tir.PrimExpr, offset: tir.PrimExpr) -> tir.PrimExpr:
    is_negative = isinstance(offset, tir.IntImm) and offset.value < 0
    return index - -offset if is_negative else index + offset


@lowers("tril", "triu", when=lambda call: isinstance(call.args[1].struct_info.value, tir.IntImm))
def _triangle(op: Any, x: te.Tensor, k: tir.IntImm) -> te.Tensor:
    def element(*i: tir.PrimExpr) -> tir.PrimExpr:
        row, column = i[-2] + max(k.value, 0), i[-1] + max(-k.value, 0)
        lesser, greater = (column, row) if op.name == "tril" else (row, column)
        is_strict = op.name == "triu" and k.value == 1
        inside = i[-2] < i[-1] if is_strict else lesser <= greater
        return tir.Select(inside, x(*i), tir.const(0, x.dtype))

    return te.compute(x.shape, element, "trilu")


def _constant_digit(terms: list[tuple[Any, int]], below: int, size: int) -> Any:
    """`sum(index * step) // below % size`, without the terms that cannot change it."""
    if size == 1:
        return 0
    kept = [(index, step % (below * size)) for index, step in terms if step % (below * size)]
    whole = [index * (step // below) for index, step in kept if step % below == 0]
    rest = reduce(tir.add, [index * step for index, step in kept if step % below], 0)
    if whole:
        return reduce(tir.add, [rest // below, *whole]) % size
    return rest % (below * size) // below


def reshaped(x: te.Tensor, shape: Sequence[Any]) -> te.Tensor:
    sizes: list[Any] = [getattr(each, "value", None) for each in (*x.shape, *shape)]

    def by_constants(*i: tir.PrimExpr) -> tir.PrimExpr:
        terms = [(index, int(product(shape[axis + 1 :]))) for axis, index in enumerate(i)]  # pyright: ignore[reportArgumentType]
        below = [int(product(x.shape[axis + 1 :])) for axis in range(x.ndim)]  # pyright: ignore[reportArgumentType]
        return x(*[_constant_digit(terms, *each) for each in zip(below, sizes, strict=False)])

    def by_symbols(*i: tir.PrimExpr) -> tir.PrimExpr:
        flat: Any = tir.const(0, "int64")
        for axis, index in enumerate(i):
            flat += reduce(tir.multiply, shape[axis + 1 :], index)
        indices = []
        for size in reversed(x.shape):
            indices.insert(0, 0 if tir.is_const(size, 1) else flat % size)
            flat //= size
        return x(*indices)

    return te.compute(shape, by_constants if all(sizes) else by_symbols, "T_reshape")


def _has_elements(call: Any) -> bool:
    return not any(tir.is_const(size, 0) for size in call.args[0].struct_info.dims)


@lowers("reshape", "flatten", when=_has_elements)
def _reshape(op: Any, x: te.Tensor, *shape: Any) -> te.Tensor:
    return reshaped(x, op.result(x, *shape).dims)


@lowers("repeat", when=_has_elements)
def _repeat(op: Any, x: te.Tensor) -> te.Tensor:
    shape = op.result(x).dims
    source = reshaped(x, [product(x.shape)]) if op.axis is None else x
    axis = (op.axis or 0) % source.ndim
    return te.compute(
        shape, lambda *i: source(*replaced(i, axis, i[axis] // op.repeats)), "T_repeat"
    )


@lowers("tile", when=_has_elements)
def _tile(op: Any, x: te.Tensor) -> te.Tensor:
    def element(*i: tir.PrimExpr) -> tir.PrimExpr:
        return x(*map(tir.floormod, i[len(i) - x.ndim :], x.shape))

    return te.compute(op.result(x).dims, element, "T_tile")


@lowers("flip")
def _flip(op: Any, x: te.Tensor) -> te.Tensor:
    axis = op.axis % x.ndim
    size = x.shape[axis]

    def element(*i: tir.PrimExpr) -> tir.PrimExpr:
        mirrored = size - 1 - i[axis] if isinstance(size, tir.IntImm) else size - i[axis] - 1
        return x(*replaced(i, axis, mirrored))

    return te.compute(x.shape, element, "T_reverse_sequence")


@lowers("concat", when=lambda call: call.op.axis is not None)
def _concat(op: Any, tensors: Sequence[te.Tensor]) -> te.Tensor:
    shape = op.result(tensors).dims
    axis = op.axis % len(shape)
    if all(isinstance(each.shape[axis], tir.IntImm) for each in tensors):
        return op.lower(tensors)

    def element(*i: tir.PrimExpr) -> tir.PrimExpr:
        value, index = tensors[0](*i), i[axis]
        for before, tensor in pairwise(tensors):
            index -= before.shape[axis]
            is_past = tir.LE(tir.const(0, "int64"), index)
            value = tir.if_then_else(is_past, tensor(*replaced(i, axis, index)), value)
        return value

    return te.compute(shape, element, "T_concat")


@lowers("stack")
def _stack(op: Any, tensors: Sequence[te.Tensor]) -> te.Tensor:
    shape = op.result(tensors).dims
    axis = (op.axis or 0) % len(shape)

    def element(*i: tir.PrimExpr) -> tir.PrimExpr:
        value, *others = [each(*replaced(i, axis)) for each in tensors]
        for position, other in enumerate(others, 1):
            value = tir.if_then_else(i[axis] == position, other, value)
        return value

    return te.compute(shape, element, "T_stack")
