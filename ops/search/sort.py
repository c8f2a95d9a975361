"""Sorting, top-k, median and binary search. Sorts are stable, and NaN sorts last."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from ... import ops
from ...builder import te
from ...builder.te.loops import grid, store
from ...ir import node, tir
from ...ir.relax import Expr, StructInfo, TensorStructInfo, TupleStructInfo
from ...ir.tir import PrimExpr
from ...ir.tir.arithmetic import unify
from ..attributes import DType
from ..base import TypedOperator
from ..manipulation.reshape import unravel
from ..parallel import sorting as parallel
from ..precision import narrowed, widen, widen_array
from ..reduction.reduce import Reduction, outside, reduced_dims
from ..rules import (
    normalize_axis,
    product,
    replaced,
    require,
    require_rank,
    tensor_info,
    with_dtype,
)
from .selection import leading_order
from .sort_loops import argsort_array, bisect, precedes, sorting_order


def _argsort(
    x: te.Tensor, axis: int, descending: bool, on_device: bool, wanted: PrimExpr | None = None
) -> te.Tensor:
    """The positions that sort `x` along `axis`. Only the first `wanted` of them may be read."""

    def before(i: Any, j: Any) -> PrimExpr:
        return precedes(x(*i), x(*j), descending)

    if on_device:
        return parallel.sorting_order(x.shape, axis, before, wanted)
    return sorting_order(x.shape, axis, before)


def _picked(x: te.Tensor, order: te.Tensor, axis: int, shape: Sequence[PrimExpr]) -> te.Tensor:
    return te.compute(shape, lambda *i: x(*replaced(i, axis, order(*i))), "sorted")


@node
class _AlongAxis(TypedOperator):
    lowers_for_devices = True

    axis: int = -1
    descending: bool = False

    def checked(self, x: TensorStructInfo) -> TensorStructInfo:
        if x.ndim != -1:
            normalize_axis(self, self.axis, x.ndim)
        return x


class Sort(_AlongAxis):
    """The elements in order along `axis`."""

    name = "sort"

    def infer(self, x: TensorStructInfo) -> StructInfo:
        return self.checked(x)

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return np.take_along_axis(x, argsort_array(x, self.axis, self.descending), self.axis)

    def lower(self, x: te.Tensor, on_device: bool = False) -> te.Tensor:
        axis = self.axis % x.ndim
        return _picked(x, _argsort(x, axis, self.descending, on_device), axis, x.shape)

    def gradient(self, upstream: Expr, x: Expr) -> tuple[Expr]:
        order = ops.argsort(x, self.axis, self.descending, "int64")
        return (ops.scatter_elements(ops.zeros_like(x), order, upstream, self.axis),)


@node
class ArgSort(_AlongAxis):
    """The positions that sort the elements along `axis`."""

    name = "argsort"

    dtype: DType = "int32"

    def infer(self, data: TensorStructInfo) -> StructInfo:
        return with_dtype(self.checked(data), self.dtype)

    def evaluate(self, data: np.ndarray) -> np.ndarray:
        return argsort_array(data, self.axis, self.descending)

    def lower(self, data: te.Tensor, on_device: bool = False) -> te.Tensor:
        order = _argsort(data, self.axis % data.ndim, self.descending, on_device)
        return narrowed(order, self.dtype)


@node
class TopK(TypedOperator):
    """The `k` largest or smallest elements along `axis` in order, their positions, or both.

    All are given if there are fewer than `k`, or if `k` is not positive.
    """

    name = "topk"
    lowers_for_devices = True

    k: int = 1
    axis: int = -1
    ret_type: Literal["both", "values", "indices"] = "both"
    largest: bool = True
    dtype: DType = "int32"

    def _chosen(self, values: Any, indices: Any) -> Any:
        return {"both": (values, indices), "values": values, "indices": indices}[self.ret_type]

    def _dims(self, dims: Sequence[PrimExpr]) -> list[PrimExpr]:
        size = dims[self.axis]
        return replaced(
            dims, self.axis % len(dims), tir.minimum(size, self.k) if self.k > 0 else size
        )

    def infer(self, data: TensorStructInfo) -> StructInfo:
        if data.ndim != -1:
            normalize_axis(self, self.axis, data.ndim)
        values = tensor_info(data.dims and self._dims(data.dims), data.dtype, data.ndim)
        result = self._chosen(values, with_dtype(values, self.dtype))
        return TupleStructInfo(result) if isinstance(result, tuple) else result

    def evaluate(self, data: np.ndarray) -> Any:
        first = np.arange(data.shape[self.axis])[: self.k if self.k > 0 else None]
        order = argsort_array(data, self.axis, self.largest).take(first, self.axis)
        return self._chosen(np.take_along_axis(data, order, self.axis), order)

    def lower(self, data: te.Tensor, on_device: bool = False) -> Any:
        axis, shape = self.axis % data.ndim, self._dims(data.shape)
        if on_device or self.k <= 0:
            order = _argsort(data, axis, self.largest, on_device, shape[axis])
        else:
            order = leading_order(data, axis, shape[axis], self.largest)
        indices = te.compute(shape, lambda *i: order(*i).astype(self.dtype), "indices")
        return self._chosen(_picked(data, order, axis, shape), indices)

    def gradient(self, upstream: Expr, data: Expr) -> tuple[Expr | None]:
        if self.ret_type == "indices":
            return (None,)
        by_value = upstream[0] if self.ret_type == "both" else upstream
        order = self.replace(ret_type="indices", dtype="int64")(data)
        return (ops.scatter_elements(ops.zeros_like(data), order, by_value, self.axis),)


class Median(Reduction):
    """The lower median over `axis`, or NaN if there is one; for one axis, with its position."""

    name = "median"
    fusion = TypedOperator.fusion
    lowers_for_devices = True

    @property
    def gives_position(self) -> bool:
        return self.axis is not None and len(self.axis) == 1

    def infer(self, x: TensorStructInfo) -> StructInfo:
        values = super().infer(x)
        for axis in self.axes(x.ndim) if x.dims else ():
            require(self, x.dims and x.dims[axis] != 0, "has no value for an empty axis of {}", x)
        return (
            TupleStructInfo((values, values.replace(dtype="int64")))
            if self.gives_position
            else values
        )

    def evaluate(self, x: np.ndarray) -> Any:
        axes = sorted(self.axes(x.ndim))
        count = int(np.prod([x.shape[axis] for axis in axes]))
        shape = [int(size) for size in reduced_dims(x.shape, axes, self.keepdims)]
        lines = np.moveaxis(x, axes, range(-len(axes), 0)).reshape(*shape, count)
        order = argsort_array(lines, -1)
        position = np.where(
            np.isnan(widen_array(lines)).any(-1), order[..., -1], order[..., (count - 1) // 2]
        )
        values = np.take_along_axis(lines, position[..., None], -1)[..., 0]
        return (values, position) if self.gives_position else values

    def lower(self, x: te.Tensor, on_device: bool = False) -> Any:
        axes = sorted(self.axes(x.ndim))
        sizes = [x.shape[axis] for axis in axes]
        kept = [axis for axis in range(x.ndim) if axis not in axes]
        count = product(sizes)

        def line_element(*i: PrimExpr) -> PrimExpr:
            at = dict(zip([*kept, *axes], [*i[:-1], *unravel(i[-1], sizes)], strict=True))
            return x(*[at[axis] for axis in range(x.ndim)])

        lines = te.inlined([*outside(x.shape, axes), count], line_element)
        order = _argsort(lines, len(kept), False, on_device)

        def position(*i: PrimExpr) -> PrimExpr:
            line = outside(i, axes) if self.keepdims else i
            last = order(*line, count - 1)
            greatest = widen(lines(*line, last))
            return tir.select(greatest != greatest, last, order(*line, (count - 1) // 2))

        shape = reduced_dims(x.shape, axes, self.keepdims)
        positions = te.compute(shape, position, "position")
        values = te.compute(
            shape,
            lambda *i: lines(*(outside(i, axes) if self.keepdims else i), positions(*i)),
            "median",
        )
        return (values, positions) if self.gives_position else values

    def gradient(self, upstream: Expr, x: Expr) -> tuple[Expr]:
        if self.gives_position:
            return (self.split_among_ties(upstream[0], x, self(x)[0]),)
        return (self.split_among_ties(upstream, x, self(x)),)


@node
class Bucketize(TypedOperator):
    """How many of the sorted `boundaries` lie below each element, or with `right` not above."""

    name = "bucketize"

    out_int32: bool = False
    right: bool = False

    @property
    def dtype(self) -> str:
        return "int32" if self.out_int32 else "int64"

    def infer(self, input_tensor: TensorStructInfo, boundaries: TensorStructInfo) -> StructInfo:
        require_rank(self, boundaries, 1, "its boundaries")
        return with_dtype(input_tensor, self.dtype)

    def evaluate(self, input_tensor: np.ndarray, boundaries: np.ndarray) -> np.ndarray:
        side = "right" if self.right else "left"
        return np.searchsorted(widen_array(boundaries), widen_array(input_tensor), side)

    def lower(self, input_tensor: te.Tensor, boundaries: te.Tensor) -> te.Tensor:
        def search(result: tir.Buffer, i: Sequence[PrimExpr]) -> list[Any]:
            def is_before(position: PrimExpr) -> PrimExpr:
                value, boundary = unify(widen(input_tensor(*i)), widen(boundaries(position)))
                if self.right:
                    return tir.logical_not(precedes(value, boundary))
                return precedes(boundary, value)

            return bisect(boundaries.shape[0], is_before, lambda count: store(result, i, count))

        def body(_: Any, outputs: list[tir.Buffer]) -> tir.Stmt:
            return grid(input_tensor.shape, lambda *i: search(outputs[0], i))

        return te.extern(input_tensor.shape, [], body, "bucketize", self.dtype)
