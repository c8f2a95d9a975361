"""Converters of the operators that gather, scatter, or select elements by their values."""

from __future__ import annotations

from typing import Any

from .... import ops
from ....ir import tir
from ....ir.relax import Expr
from ..node import Node


def Gather(node: Node, data: Expr, indices: Expr, *, axis: int) -> Expr:
    return ops.take(data, indices, axis)


def GatherElements(node: Node, data: Expr, indices: Expr, *, axis: int) -> Expr:
    return ops.gather_elements(data, indices, axis)


def GatherND(node: Node, data: Expr, indices: Expr, *, batch_dims: int = 0) -> Expr:
    return ops.gather_nd(data, indices, batch_dims)


def _reduction(name: str) -> str:
    return "update" if name == "none" else name


def ScatterElements(
    node: Node, data: Expr, indices: Expr, updates: Expr, *, axis: int, reduction: str = "none"
) -> Expr:
    return ops.scatter_elements(data, indices, updates, axis, _reduction(reduction))


Scatter = ScatterElements


def ScatterND(
    node: Node, data: Expr, indices: Expr, updates: Expr, *, reduction: str = "none"
) -> Expr:
    *outer, length = node.dims(indices)
    if tir.is_const(length, 0):
        # An empty tuple names the whole tensor, which is the one slice along a new axis.
        whole, first = ops.expand_dims(data, 0), ops.zeros([*outer, 1], "int64")
        return ops.squeeze(ops.scatter_nd(whole, first, updates, _reduction(reduction)), 0)
    return ops.scatter_nd(data, indices, updates, _reduction(reduction))


def TensorScatter(
    node: Node, cache: Expr, update: Expr, starts: Expr | None = None, *, axis: int, mode: str
) -> Expr:
    dims = node.dims(update)
    positions = node.along(ops.arange(dims[axis]), axis, len(dims))
    if starts is not None:
        positions = positions + node.along(starts, 0, len(dims))
    if mode == "circular":
        positions = ops.floor_mod(positions, node.scalar(node.dims(cache)[axis]))
    return ops.scatter_elements(cache, ops.broadcast_to(positions, dims), update, axis)


def NonZero(node: Node, x: Expr) -> Expr:
    found, rank = ops.nonzero(x), node.rank(x)
    found = node.emitter.with_shape(found, [max(rank, 1), node.dims(found)[1]])
    return found if rank else ops.strided_slice(found, [0], [0], [0])


def Compress(node: Node, x: Expr, condition: Expr, *, axis: int | None = None) -> Expr:
    return ops.take(x, ops.flatten(NonZero(node, condition)), axis)


def Unique(node: Node, x: Expr, *, sorted: int, axis: int | None = None) -> tuple[Expr, ...]:
    return tuple(node.emit(ops.unique(x, sorted, True, True, True, axis)))


def TopK(node: Node, x: Expr, k: Any, *, axis: int, largest: int = 1, sorted: int = 1) -> Any:
    (count,) = node.sizes(k if isinstance(k, Expr) else [k])
    if isinstance(count, tir.IntImm) and count.value > 0:
        order = ops.topk(x, count.value, axis, "indices", bool(largest), "int64")
    else:
        order = ops.argsort(x, axis, descending=bool(largest), dtype="int64")
    first = ops.strided_slice(order, [axis], [0], [count], assume_inbound=True)
    return ops.gather_elements(x, first, axis), first
