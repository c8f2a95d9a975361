"""Scatter operators, which copy a tensor with new values at the positions that indices select.

Indices are read as in `gather.py`. Updates apply in row-major order, so the last update of a
position wins, unless a reduction combines them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np

from ... import ops
from ...builder import te
from ...builder.te.broadcast import broadcast_indices
from ...builder.te.loops import as_stmt, grid, store
from ...ir import node, tir
from ...ir.relax import Expr, ShapeExpr, StructInfo, TensorStructInfo, TupleStructInfo
from ...ir.tir import PrimExpr
from ..base import TypedOperator
from ..elementwise.bases import known_dims, unbroadcast
from ..parallel.scans import Element
from ..parallel.scatter import SortedUpdates
from ..precision import is_float, narrowed, summand, summand_array, widen_array, working_dtype
from ..rules import (
    common_dtype,
    product,
    replaced,
    require,
    require_broadcasts,
    require_rank,
    require_same_sizes,
)
from .gather import (
    AdvancedIndex,
    advanced_key,
    bounds_check,
    check_elementwise_indices,
    elementwise_key,
    from_front,
    indexed_info,
    tuple_columns,
    tuple_length,
)

Reduction = Literal["update", "add", "mul", "mean", "max", "min"]
_REDUCTIONS: dict[str, tuple[np.ufunc, Callable[[Any, Any], PrimExpr]]] = {
    "add": (np.add, tir.add),
    "mul": (np.multiply, tir.multiply),
    "max": (np.maximum, tir.maximum),
    "min": (np.minimum, tir.minimum),
}


def _scattered_array(data: np.ndarray, key: Any, updates: Any, reduction: str) -> np.ndarray:
    if reduction == "mean":
        total = _scattered_array(summand_array(data), key, summand_array(updates), "add")
        count = _scattered_array(np.ones_like(total), key, 1, "add")
        return total / count if total.dtype.kind == "f" else total // count
    if reduction == "update":
        result = data.copy()
        result[key] = updates
    else:
        result = widen_array(data).copy()
        _REDUCTIONS[reduction][0].at(result, key, widen_array(updates))
    return result


def _scattered(
    data: te.Tensor,
    shape: Sequence[PrimExpr],
    target: Callable[..., Sequence[PrimExpr]],
    update: Callable[..., PrimExpr],
    reduction: str,
    checks: Sequence[te.Check],
    on_device: bool,
) -> te.Tensor:
    """`data` with `update(*i)` at `target(*i)`, for each `i` of `shape`."""
    apply = scatterer(data.shape, shape, target, on_device)

    def scatter(dtype: str, old: Element, new: Element, combine: Any) -> te.Tensor:
        start = te.inlined(data.shape, lambda *i: old(*i).astype(dtype))
        return te.checked(apply(start, lambda *i: new(*i).astype(dtype), combine), *checks)

    if reduction == "update":
        return scatter(data.dtype, data, update, None)
    if reduction != "mean":
        combine = _REDUCTIONS[reduction][1]
        return narrowed(scatter(working_dtype(data.dtype), data, update, combine), data.dtype)
    one = summand(tir.const(1, data.dtype))
    total = scatter(one.dtype, data, update, tir.add)
    count = scatter(one.dtype, lambda *_: one, lambda *_: one, tir.add)
    divide = tir.truncdiv if is_float(data) else tir.floordiv
    return te.compute(data.shape, lambda *i: divide(total(*i), count(*i)).astype(data.dtype))


def scatterer(
    data_shape: Sequence[PrimExpr],
    shape: Sequence[PrimExpr],
    target: Callable[..., Sequence[PrimExpr]],
    on_device: bool,
) -> Callable[[te.Tensor, Element, Any], te.Tensor]:
    """A function like `SortedUpdates.applied`, which on a CPU writes the updates one by one."""
    if on_device:
        return SortedUpdates(data_shape, shape, target).applied

    def applied(data: te.Tensor, update: Element, combine: Any) -> te.Tensor:
        def body(_: Any, outputs: list[tir.Buffer]) -> tir.Stmt:
            (result,) = outputs

            def write(*i: PrimExpr) -> tir.Stmt:
                at, value = target(*i), update(*i)
                return store(result, at, value if combine is None else combine(result[at], value))

            copy = grid(data_shape, lambda *i: store(result, i, data(*i)))
            return as_stmt([copy, grid(shape, write)])

        return te.extern(data.shape, [], body, "scatter", data.dtype)

    return applied


def _gradients(
    op: ScatterElements | ScatterND | IndexPut,
    gather: Callable[[Expr, Expr], Expr],
    upstream: Expr,
    indices: Expr,
    updates: Expr,
) -> tuple[Expr, None, Expr | None]:
    """Differentiate a scatter. `gather` reads the positions that `op` writes."""
    gathered = gather(upstream, indices)
    if op.reduction == "add":
        return upstream, None, unbroadcast(gathered, updates)
    if op.reduction != "update":
        op.refuse(f'has no gradient for the reduction "{op.reduction}"')
    # Only the last update of a position survives. Scatter the updates' indices to find it.
    dims = known_dims(op, gathered)
    numbers = ops.reshape(ops.arange(product(dims)), ShapeExpr(dims))
    last = gather(op(ops.zeros_like(upstream, "int64"), indices, numbers), indices)
    by_updates = unbroadcast(ops.where(ops.equal(last, numbers), gathered, 0), updates)
    return op(upstream, indices, ops.zeros_like(updates)), None, by_updates


@node
class ScatterElements(TypedOperator):
    """The inverse of `R.gather_elements`: write `updates` where that would read.

    The reduction "mean" averages the old element and all its updates.
    """

    name = "scatter_elements"
    lowers_for_devices = True

    axis: int = 0
    reduction: Reduction = "update"

    def infer(
        self, data: TensorStructInfo, indices: TensorStructInfo, updates: TensorStructInfo
    ) -> StructInfo:
        common_dtype(self, data, updates)
        check_elementwise_indices(self, data, indices, self.axis)
        if indices.ndim != -1:
            require_rank(self, updates, indices.ndim, "its updates")
        problem = "needs updates of the indices' shape {}, not {}"
        require_same_sizes(self, indices.dims, updates.dims, problem, indices, updates)
        return data

    def evaluate(self, data: np.ndarray, indices: np.ndarray, updates: np.ndarray) -> np.ndarray:
        key = elementwise_key(self, data, indices, self.axis)
        return _scattered_array(data, key, updates, self.reduction)

    def lower(
        self, data: te.Tensor, indices: te.Tensor, updates: te.Tensor, on_device: bool = False
    ) -> te.Tensor:
        axis = self.axis % data.ndim
        checks = [bounds_check(self, indices.shape, indices, data.shape[axis])]

        def target(*i: PrimExpr) -> list[PrimExpr]:
            return replaced(i, axis, from_front(indices(*i), data.shape[axis]))

        return _scattered(data, indices.shape, target, updates, self.reduction, checks, on_device)

    def gradient(self, upstream: Expr, data: Expr, indices: Expr, updates: Expr) -> tuple[Any, ...]:
        gather = partial(ops.gather_elements, axis=self.axis)
        return _gradients(self, gather, upstream, indices, updates)


@node
class ScatterND(TypedOperator):
    """The inverse of `R.gather_nd`, with the reductions of `R.scatter_elements`."""

    name = "scatter_nd"
    lowers_for_devices = True

    reduction: Reduction = "update"

    def infer(
        self, data: TensorStructInfo, indices: TensorStructInfo, updates: TensorStructInfo
    ) -> StructInfo:
        common_dtype(self, data, updates)
        length = tuple_length(self, indices, data.ndim)
        require(self, length != 0, "needs index tuples that name at least one axis")
        if length is not None and data.dims and indices.dims:
            expected = (*indices.dims[:-1], *data.dims[length:])
            require_rank(self, updates, len(expected), "its updates")
            problem = "needs updates of shape {}, not {}"
            require_same_sizes(self, updates.dims, expected, problem, expected, updates)
        return data

    def evaluate(self, data: np.ndarray, indices: np.ndarray, updates: np.ndarray) -> np.ndarray:
        key = advanced_key(self, data, np.moveaxis(indices, -1, 0))
        return _scattered_array(data, key, updates, self.reduction)

    def lower(
        self, data: te.Tensor, indices: te.Tensor, updates: te.Tensor, on_device: bool = False
    ) -> te.Tensor:
        index = AdvancedIndex(self, data.shape, tuple_columns(self, indices))
        return _scattered(
            data, index.shape, index.source, updates, self.reduction, index.checks, on_device
        )

    def gradient(self, upstream: Expr, data: Expr, indices: Expr, updates: Expr) -> tuple[Any, ...]:
        return _gradients(self, ops.gather_nd, upstream, indices, updates)


@node
class IndexPut(TypedOperator):
    """NumPy's `data[indices] = values` on a copy, or with `accumulate` its `np.add.at`."""

    name = "index_put"
    lowers_for_devices = True

    accumulate: bool = False

    @property
    def reduction(self) -> str:
        return "add" if self.accumulate else "update"

    def infer(
        self, data: TensorStructInfo, indices: TupleStructInfo, values: TensorStructInfo
    ) -> StructInfo:
        common_dtype(self, data, values)
        indexed = indexed_info(self, data, indices)
        if 0 <= indexed.ndim < values.ndim:
            self.refuse(f"has values of {values.ndim} axes for a place of {indexed.ndim}")
        self._check_values(values.dims or (), indexed.dims or ())
        return data

    def _check_values(self, values: Sequence[PrimExpr], place: Sequence[PrimExpr]) -> None:
        problem = "cannot broadcast values of shape {} to {}"
        require_broadcasts(self, values, place, problem, values, place)

    def evaluate(self, data: np.ndarray, indices: Any, values: np.ndarray) -> np.ndarray:
        return _scattered_array(data, advanced_key(self, data, indices), values, self.reduction)

    def lower(
        self,
        data: te.Tensor,
        indices: Sequence[te.Tensor],
        values: te.Tensor,
        on_device: bool = False,
    ) -> te.Tensor:
        index = AdvancedIndex(self, data.shape, indices)
        self._check_values(values.shape, index.shape)

        def update(*i: PrimExpr) -> PrimExpr:
            return values(*broadcast_indices(values.shape, index.shape, i))

        return _scattered(
            data, index.shape, index.source, update, self.reduction, index.checks, on_device
        )

    def gradient(self, upstream: Expr, data: Expr, indices: Expr, values: Expr) -> tuple[Any, ...]:
        return _gradients(self, ops.index_tensor, upstream, indices, values)
