"""Operators that repeat or reverse elements along axes."""

from __future__ import annotations

from typing import Any

import numpy as np

from ... import ops
from ...builder import te
from ...builder.te.broadcast import broadcast_indices
from ...ir import node, tir
from ...ir.relax import Expr, Fusion, ShapeExpr, ShapeStructInfo, StructInfo, TensorStructInfo
from ...ir.tir import PrimExpr
from ..base import ShapedByOperand, TypedOperator
from ..elementwise.bases import known_dims, shape_of, unbroadcast
from ..rules import (
    ONE,
    Dims,
    normalize_axes,
    normalize_axis,
    product,
    replaced,
    require,
    require_broadcasts,
    require_equal,
    require_integer,
    require_rank,
    tensor_info,
)
from .reshape import unravel


class BroadcastTo(ShapedByOperand):
    """`x` repeated along the axes that it lacks or has as 1, to fill `shape`."""

    name = "broadcast_to"
    fusion = Fusion.BROADCAST
    shape_operand = 1

    def infer(self, x: TensorStructInfo, shape: ShapeStructInfo) -> StructInfo:
        if 0 <= shape.ndim < x.ndim:
            self.refuse(f"cannot broadcast a tensor of {x.ndim} axes to {shape.ndim}")
        problem = "cannot broadcast the shape {} to {}"
        require_broadcasts(self, x.dims, shape.values, problem, x, shape.values)
        return TensorStructInfo(shape.values, x.dtype, ndim=shape.ndim)

    def evaluate(self, x: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        return np.broadcast_to(x, shape)

    def lower(self, x: te.Tensor, shape: Dims) -> te.Tensor:
        return te.compute(
            shape, lambda *i: x(*broadcast_indices(x.shape, shape, i)), "T_broadcast_to"
        )

    def gradient(self, upstream: Expr, x: Expr, shape: Expr) -> tuple[Expr | None, None]:
        return unbroadcast(upstream, x), None


def _wrapped(index: PrimExpr, size: PrimExpr) -> Any:
    return 0 if tir.is_const(size, 0) else index % size


@node
class Repeat(TypedOperator):
    """Each element `repeats` times in a row along `axis`, or in the flattened tensor for None."""

    name = "repeat"
    fusion = Fusion.INJECTIVE

    repeats: int
    axis: int | None = None

    def infer(self, data: TensorStructInfo) -> StructInfo:
        require(self, self.repeats >= 0, "cannot repeat {} times", self.repeats)
        if self.axis is None:
            dims = None if data.dims is None else [product(data.dims) * self.repeats]
            return tensor_info(dims, data.dtype, 1)
        if data.ndim == -1:
            return tensor_info(None, data.dtype)
        axis = normalize_axis(self, self.axis, data.ndim)
        dims = data.dims and replaced(data.dims, axis, data.dims[axis] * self.repeats)
        return tensor_info(dims, data.dtype, data.ndim)

    def evaluate(self, data: np.ndarray) -> np.ndarray:
        return np.repeat(data, self.repeats, self.axis)

    def lower(self, data: te.Tensor) -> te.Tensor:
        run = max(self.repeats, 1)

        def element(*i: PrimExpr) -> PrimExpr:
            if self.axis is None:
                return data(*unravel(i[0] // run, data.shape))
            return data(*replaced(i, self.axis % data.ndim, i[self.axis] // run))

        return te.compute(self.result(data).dims, element, "T_repeat")

    def gradient(self, upstream: Expr, data: Expr) -> tuple[Expr]:
        dims = known_dims(self, data)
        after = len(dims) if self.axis is None else self.axis % len(dims) + 1
        runs = ops.reshape(upstream, ShapeExpr([*dims[:after], self.repeats, *dims[after:]]))
        return (ops.sum(runs, after),)


@node
class Tile(TypedOperator):
    """The whole tensor, `repeats[i]` times along each axis; the shorter gets leading ones."""

    name = "tile"
    fusion = Fusion.INJECTIVE

    repeats: tuple[int, ...]

    def paired(self, dims: Dims) -> list[tuple[int, PrimExpr]]:
        """The count and the input's size for each axis of the result."""
        counts = (1,) * (len(dims) - len(self.repeats)) + self.repeats
        return list(zip(counts, (ONE,) * (len(counts) - len(dims)) + dims, strict=True))

    def infer(self, data: TensorStructInfo) -> StructInfo:
        require(self, min(self.repeats, default=0) >= 0, "cannot repeat {} times", self.repeats)
        if data.dims is None:
            ndim = -1 if data.ndim == -1 else max(data.ndim, len(self.repeats))
            return tensor_info(None, data.dtype, ndim)
        return tensor_info([size * count for count, size in self.paired(data.dims)], data.dtype)

    def evaluate(self, data: np.ndarray) -> np.ndarray:
        return np.tile(data, self.repeats)

    def lower(self, data: te.Tensor) -> te.Tensor:
        def element(*indices: PrimExpr) -> PrimExpr:
            pairs = zip(indices, self.paired(data.shape), strict=True)
            at = [index if count == 1 else _wrapped(index, size) for index, (count, size) in pairs]
            return data(*at[len(at) - data.ndim :])

        return te.compute(self.result(data).dims, element, "T_tile")

    def gradient(self, upstream: Expr, data: Expr) -> tuple[Expr]:
        sizes = [size for pair in self.paired(known_dims(self, data)) for size in pair]
        copies = ops.reshape(upstream, ShapeExpr(sizes))
        return (ops.reshape(ops.sum(copies, range(0, len(sizes), 2)), shape_of(data)),)


@node
class Flip(TypedOperator):
    """The elements in reverse order along `axis`, or along every axis for None."""

    name = "flip"
    fusion = Fusion.INJECTIVE

    axis: int | None

    def axes(self, ndim: int) -> list[int]:
        return normalize_axes(self, None if self.axis is None else [self.axis], ndim)

    def infer(self, data: TensorStructInfo) -> StructInfo:
        if data.ndim != -1:
            self.axes(data.ndim)
        return data

    def evaluate(self, data: np.ndarray) -> np.ndarray:
        return np.flip(data, self.axis)

    def lower(self, data: te.Tensor) -> te.Tensor:
        axes = self.axes(data.ndim)

        def element(*indices: PrimExpr) -> PrimExpr:
            return data(*[data.shape[a] - 1 - i if a in axes else i for a, i in enumerate(indices)])

        return te.compute(data.shape, element, "T_flip")

    def gradient(self, upstream: Expr, data: Expr) -> tuple[Expr]:
        return (self(upstream),)


@node
class ReverseSequence(TypedOperator):
    """For each position `b` along `batch_axis`, reverse the first `seq_lengths[b]` elements."""

    name = "reverse_sequence"
    fusion = Fusion.INJECTIVE

    seq_axis: int = 1
    batch_axis: int = 0

    def infer(self, data: TensorStructInfo, seq_lengths: TensorStructInfo) -> StructInfo:
        require_rank(self, seq_lengths, 1, "`seq_lengths`")
        require_integer(self, seq_lengths, "`seq_lengths`")
        if data.ndim != -1:
            normalize_axes(self, (self.seq_axis, self.batch_axis), data.ndim)
        if data.dims and seq_lengths.dims:
            batch, count = data.dims[self.batch_axis], seq_lengths.dims[0]
            require_equal(self, batch, count, "has {} sequences but {} lengths", batch, count)
        return data

    def evaluate(self, data: np.ndarray, seq_lengths: np.ndarray) -> np.ndarray:
        result = data.copy()
        sequences = np.moveaxis(result, (self.batch_axis, self.seq_axis), (0, 1))
        for sequence, length in zip(sequences, seq_lengths.clip(0), strict=True):
            sequence[:length] = sequence[:length][::-1].copy()
        return result

    def lower(self, data: te.Tensor, seq_lengths: te.Tensor) -> te.Tensor:
        axis = self.seq_axis % data.ndim

        def element(*i: PrimExpr) -> PrimExpr:
            length = tir.minimum(seq_lengths(i[self.batch_axis]).astype("int64"), data.shape[axis])
            source = tir.select(i[axis] < length, length - 1 - i[axis], i[axis])
            return data(*replaced(i, axis, source))

        return te.compute(data.shape, element, "T_reverse_sequence")

    def gradient(self, upstream: Expr, data: Expr, seq_lengths: Expr) -> tuple[Expr, None]:
        return self(upstream, seq_lengths), None
