"""Gather operators, which read the elements that index tensors select.

Negative indices count from the end. An index outside its axis is an error at run time.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from ... import ops
from ...builder import te
from ...builder.te.broadcast import broadcast_indices, broadcast_shape
from ...ir import dtype_info, node, tir
from ...ir.relax import (
    Expr,
    Fusion,
    PrimStructInfo,
    StructInfo,
    TensorStructInfo,
    TupleStructInfo,
)
from ...ir.tir import PrimExpr
from ..base import TypedOperator
from ..elementwise.bases import known_dims, shape_of, tensor_info_of
from ..rules import (
    Dims,
    as_int,
    broadcast_info,
    normalize_axis,
    product,
    replaced,
    require,
    require_float,
    require_integer,
    require_min_rank,
    require_rank,
    require_same_sizes,
    tensor_fields,
    tensor_info,
)
from .reshape import flattened


def _is_inside(index: PrimExpr, size: PrimExpr) -> PrimExpr:
    least = 0 if dtype_info(index.dtype).kind == "uint" else 0 - size
    return tir.logical_and(index.astype("int64") >= least, index.astype("int64") < size)


def from_front(index: PrimExpr, size: PrimExpr) -> PrimExpr:
    """Convert an index that may be negative to an int64 counted from the start."""
    wide = index.astype("int64")
    if dtype_info(index.dtype).kind == "uint":
        return wide
    if isinstance(wide, tir.IntImm):
        return wide + size if wide.value < 0 else wide
    return tir.select(wide < 0, wide + size, wide)


def bounds_check(
    op: TypedOperator, shape: Sequence[PrimExpr], index: Callable[..., PrimExpr], size: PrimExpr
) -> te.Check:
    """Build the check that `index(*i)` is within an axis of `size`, for each `i` of `shape`."""
    message = f"R.{op.name} met an index that is out of bounds"
    return te.check(shape, lambda *i: _is_inside(index(*i), size), message)


def checked_indices(op: TypedOperator, indices: Any, size: int) -> np.ndarray:
    """Apply `bounds_check` on NumPy arrays, and return the indices as int64."""
    indices = np.asarray(indices)
    for index in (int(indices.min()), int(indices.max())) if indices.size else ():
        if not -size <= index < size:
            op.refuse(f"met the index {index}, which is out of bounds for an axis of {size}")
    return indices.astype("int64")


@node
class Take(TypedOperator):
    """The slices at `indices` along `axis`, or the elements of the flattened tensor for None.

    An index outside the axis is an error ("fast"), is moved to the nearest end ("clip"),
    wraps around ("wrap"), or gives NaN ("nan"). Only "fast" and "wrap" count from the end.
    """

    name = "take"
    fusion = Fusion.INJECTIVE

    axis: int | None = None
    mode: Literal["fast", "clip", "wrap", "nan"] = "fast"

    def infer(self, x: TensorStructInfo, indices: PrimStructInfo | TensorStructInfo) -> StructInfo:
        require_integer(self, indices)
        if self.mode == "nan":
            require_float(self, x)
        picks = indices if isinstance(indices, TensorStructInfo) else tensor_info((), "int64")
        if self.mode in ("clip", "wrap") and x.dims and picks.dims is not None:
            size = product(x.dims) if self.axis is None else x.dims[self._axis(x.ndim)]
            possible = tir.logical_or(size > 0, product(picks.dims) == 0)
            require(self, possible, "cannot take elements from an empty axis")
        if self.axis is None:
            return tensor_info(picks.dims, x.dtype, picks.ndim)
        if -1 in (x.ndim, picks.ndim):
            return tensor_info(None, x.dtype)
        axis = self._axis(x.ndim)
        if x.dims is None or picks.dims is None:
            return tensor_info(None, x.dtype, x.ndim + picks.ndim - 1)
        return TensorStructInfo(replaced(x.dims, axis, *picks.dims), x.dtype)

    def _axis(self, ndim: int) -> int:
        return normalize_axis(self, self.axis or 0, ndim)

    def evaluate(self, x: np.ndarray, indices: Any) -> np.ndarray:
        x = x.ravel() if self.axis is None else x
        axis, indices = self._axis(x.ndim), np.asarray(indices)
        size = x.shape[axis]
        if self.mode == "fast":
            return np.take(x, checked_indices(self, indices, size), axis)
        indices = indices.astype("int64")
        if self.mode == "nan":
            gap = np.full(replaced(x.shape, axis, 1), np.nan, x.dtype)
            inside = (indices >= 0) & (indices < size)
            return np.take(np.concatenate([x, gap], axis), np.where(inside, indices, size), axis)
        return np.take(
            x, indices % size if self.mode == "wrap" else indices.clip(0, size - 1), axis
        )

    def lower(self, x: te.Tensor, indices: Any) -> te.Tensor:
        shape = self.result(x, indices).dims
        picks = indices if isinstance(indices, te.Tensor) else te.inlined((), lambda: indices)
        source = flattened(x) if self.axis is None else x
        axis = self._axis(source.ndim)
        size, stop = source.shape[axis], axis + picks.ndim

        def element(*i: PrimExpr) -> PrimExpr:
            def read(index: PrimExpr) -> PrimExpr:
                return source(*i[:axis], index, *i[stop:])

            if self.mode == "fast":
                return read(from_front(picks(*i[axis:stop]), size))
            index = picks(*i[axis:stop]).astype("int64")
            if self.mode == "wrap":
                return read(index % tir.maximum(size, 1))
            if self.mode == "clip":
                return read(tir.maximum(tir.minimum(index, size - 1), 0))
            inside = tir.logical_and(index >= 0, index < size)
            return tir.if_then_else(inside, read(index), tir.const(np.nan, x.dtype))

        checks = [bounds_check(self, picks.shape, picks, size)] if self.mode == "fast" else []
        return te.checked(te.compute(shape, element, "T_take"), *checks)

    def gradient(self, upstream: Expr, x: Expr, indices: Expr) -> tuple[Expr, None]:
        if self.axis is None:
            total, _ = self.replace(axis=0).gradient(upstream, ops.flatten(x), indices)
            return ops.reshape(total, shape_of(x)), None
        if isinstance(indices.struct_info, PrimStructInfo):
            indices = ops.full((), indices, "int64")
        dims, count = known_dims(self, x), tensor_info_of(indices).ndim
        axis = self._axis(len(dims))
        if self.mode != "fast":
            indices, size = indices.astype("int64"), ops.full((), dims[axis], "int64")
            inside = ops.maximum(ops.minimum(indices, size - 1), 0)
            if self.mode == "nan":
                kept = ops.expand_dims(ops.equal(inside, indices), range(axis + 1 - len(dims), 0))
                upstream = ops.where(kept, upstream, 0)
            indices = ops.floor_mod(indices, size) if self.mode == "wrap" else inside
        rows = _moved(upstream, range(axis, axis + count), 0)
        zeros = ops.zeros([dims[axis], *replaced(dims, axis)], tensor_info_of(x).dtype)
        return _moved(ops.index_put(zeros, [indices], rows, accumulate=True), [0], axis), None


def _moved(x: Expr, axes: Sequence[int], position: int) -> Expr:
    """`x` with the run of `axes` moved to start at `position`."""
    order = [axis for axis in range(tensor_info_of(x).ndim) if axis not in axes]
    order[position:position] = axes
    return x if order == sorted(order) else ops.permute_dims(x, order)


def check_elementwise_indices(
    op: TypedOperator, data: TensorStructInfo, indices: TensorStructInfo, axis: int
) -> None:
    """Require `indices` to have the rank of `data`, and to be no longer except along `axis`."""
    require_integer(op, indices)
    if data.ndim == -1:
        return
    axis = normalize_axis(op, axis, data.ndim)
    require_rank(op, indices, data.ndim, "its indices")
    for other, (size, count) in enumerate(zip(data.dims or (), indices.dims or (), strict=False)):
        if other != axis:
            problem = "has indices of shape {}, which reach past its data of shape {}"
            require(op, count <= size, problem, indices, data)


@node
class GatherElements(TypedOperator):
    """For each position of `indices`, the element of `data` there, but at that index on `axis`."""

    name = "gather_elements"
    fusion = Fusion.INJECTIVE

    axis: int = 0

    def infer(self, data: TensorStructInfo, indices: TensorStructInfo) -> StructInfo:
        check_elementwise_indices(self, data, indices, self.axis)
        return tensor_info(indices.dims, data.dtype, indices.ndim)

    def evaluate(self, data: np.ndarray, indices: np.ndarray) -> np.ndarray:
        return data[elementwise_key(self, data, indices, self.axis)]

    def lower(self, data: te.Tensor, indices: te.Tensor) -> te.Tensor:
        axis = self.axis % data.ndim
        size = data.shape[axis]
        result = te.compute(
            indices.shape,
            lambda *i: data(*replaced(i, axis, from_front(indices(*i), size))),
            "T_gather",
        )
        return te.checked(result, bounds_check(self, indices.shape, indices, size))

    def gradient(self, upstream: Expr, data: Expr, indices: Expr) -> tuple[Expr, None]:
        return ops.scatter_elements(ops.zeros_like(data), indices, upstream, self.axis, "add"), None


def elementwise_key(
    op: TypedOperator, data: np.ndarray, indices: np.ndarray, axis: int
) -> tuple[np.ndarray, ...]:
    """NumPy's index for the elements that `R.gather_elements` reads."""
    positions = np.indices(indices.shape, sparse=True)
    return tuple(
        replaced(positions, axis % data.ndim, checked_indices(op, indices, data.shape[axis]))
    )


def tuple_length(op: TypedOperator, indices: TensorStructInfo, available: int) -> int | None:
    """How many axes each index tuple of `indices` names, if that is known."""
    require_integer(op, indices)
    require_min_rank(op, indices, 1)
    length = indices.dims[-1] if indices.dims else None
    if not isinstance(length, tir.IntImm):
        return None
    if 0 <= available < length.value:
        op.refuse(f"has indices for {length.value} axes, but its data has only {available}")
    return length.value


def tuple_columns(op: TypedOperator, indices: te.Tensor) -> list[te.Tensor]:
    """One tensor of indices for each axis that the tuples of `indices` name."""
    if not isinstance(indices.shape[-1], tir.IntImm):
        op.refuse("needs the last size of its indices to be a constant")
    return [
        te.inlined(indices.shape[:-1], lambda *i, column=column: indices(*i, column))
        for column in range(indices.shape[-1].value)
    ]


@node
class GatherND(TypedOperator):
    """The slices of `data` at the index tuples along the last axis of `indices`.

    The first `batch_dims` axes of both are shared, and not indexed.
    """

    name = "gather_nd"
    fusion = Fusion.INJECTIVE

    batch_dims: int = 0

    def infer(self, data: TensorStructInfo, indices: TensorStructInfo) -> StructInfo:
        batch = self.batch_dims
        require(self, batch >= 0, "needs `batch_dims` not to be negative")
        require_min_rank(self, data, batch)
        require_min_rank(self, indices, batch + 1)
        length = tuple_length(self, indices, data.ndim - batch if data.ndim != -1 else -1)
        if length is None or data.ndim == -1:
            return tensor_info(None, data.dtype)
        if data.dims is None or indices.dims is None:
            return tensor_info(None, data.dtype, indices.ndim - 1 + data.ndim - batch - length)
        problem = "needs {} and {} to share their batch"
        require_same_sizes(self, data.dims[:batch], indices.dims, problem, data, indices)
        return TensorStructInfo((*indices.dims[:-1], *data.dims[batch + length :]), data.dtype)

    def evaluate(self, data: np.ndarray, indices: np.ndarray) -> np.ndarray:
        batch = np.indices(indices.shape[:-1], sparse=True)[: self.batch_dims]
        columns = zip(np.moveaxis(indices, -1, 0), data.shape[self.batch_dims :], strict=False)
        picked = data[(*batch, *(checked_indices(self, *each) for each in columns))]
        return np.broadcast_to(picked, [int(size) for size in self.result(data, indices).dims])

    def lower(self, data: te.Tensor, indices: te.Tensor) -> te.Tensor:
        columns = list(
            zip(tuple_columns(self, indices), data.shape[self.batch_dims :], strict=False)
        )
        count = indices.ndim - 1

        def element(*i: PrimExpr) -> PrimExpr:
            picked = [from_front(column(*i[:count]), size) for column, size in columns]
            return data(*i[: self.batch_dims], *picked, *i[count:])

        result = te.compute(self.result(data, indices).dims, element, "T_gather_nd")
        return te.checked(result, *[bounds_check(self, c.shape, c, size) for c, size in columns])

    def gradient(self, upstream: Expr, data: Expr, indices: Expr) -> tuple[Expr, None]:
        *outer, length = known_dims(self, indices)
        batch = [
            ops.expand_dims(ops.arange(size), range(axis + 1 - len(outer), 0))
            for axis, size in enumerate(outer[: self.batch_dims])
        ]
        columns = [ops.take(indices, column, -1) for column in range(as_int(length))]
        return ops.index_put(ops.zeros_like(data), batch + columns, upstream, accumulate=True), None


def indexed_info(
    op: TypedOperator, data: TensorStructInfo, indices: TupleStructInfo
) -> TensorStructInfo:
    """Infer the struct info of NumPy's `data[indices]`, for a tuple of integer tensors."""
    tensors = tensor_fields(op, indices)
    for each in tensors:
        require_integer(op, each)
    require_min_rank(op, data, len(tensors))
    picks = broadcast_info(op, tensors, data.dtype)
    if -1 in (data.ndim, picks.ndim):
        return tensor_info(None, data.dtype)
    if data.dims is None or picks.dims is None:
        return tensor_info(None, data.dtype, picks.ndim + data.ndim - len(tensors))
    return TensorStructInfo((*picks.dims, *data.dims[len(tensors) :]), data.dtype)


def advanced_key(op: TypedOperator, data: np.ndarray, indices: Any) -> tuple[np.ndarray, ...]:
    return tuple(checked_indices(op, *each) for each in zip(indices, data.shape, strict=False))


class AdvancedIndex:
    """NumPy's advanced indexing, `data[indices]`, as index arithmetic for a kernel."""

    def __init__(self, op: TypedOperator, dims: Dims, indices: Sequence[te.Tensor]) -> None:
        self._columns = list(zip(indices, dims, strict=False))
        self._picks, self.checks = broadcast_shape([each.shape for each in indices])
        self.checks += [bounds_check(op, c.shape, c, size) for c, size in self._columns]
        self.shape = (*self._picks, *dims[len(indices) :])
        """The shape of what is indexed."""

    def source(self, *i: PrimExpr) -> list[PrimExpr]:
        """The position in the data for a position of `shape`."""
        count = len(self._picks)
        picked = [
            from_front(column(*broadcast_indices(column.shape, self._picks, i[:count])), size)
            for column, size in self._columns
        ]
        return [*picked, *i[count:]]


class IndexTensor(TypedOperator):
    """NumPy's `data[indices]`, for a tuple of integer tensors that broadcast."""

    name = "index_tensor"
    fusion = Fusion.INJECTIVE

    def infer(self, data: TensorStructInfo, indices: TupleStructInfo) -> StructInfo:
        return indexed_info(self, data, indices)

    def evaluate(self, data: np.ndarray, indices: Sequence[np.ndarray]) -> np.ndarray:
        return data[advanced_key(self, data, indices)]

    def lower(self, data: te.Tensor, indices: Sequence[te.Tensor]) -> te.Tensor:
        index = AdvancedIndex(self, data.shape, indices)
        result = te.compute(index.shape, lambda *i: data(*index.source(*i)), "T_index")
        return te.checked(result, *index.checks)

    def gradient(self, upstream: Expr, data: Expr, indices: Expr) -> tuple[Expr, None]:
        return ops.index_put(ops.zeros_like(data), indices, upstream, accumulate=True), None
