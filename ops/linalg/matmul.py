"""Matrix products."""

from __future__ import annotations

import numpy as np

from ... import ops
from ...builder import te
from ...builder.te.broadcast import broadcast_indices, broadcast_shape
from ...ir import node, tir
from ...ir.relax import Expr, Fusion, StructInfo, TensorStructInfo
from ..attributes import DType
from ..base import TypedOperator
from ..elementwise.arithmetic import Multiply
from ..elementwise.bases import tensor_info_of, unbroadcast
from ..precision import matmul_arrays, narrowed, working_dtype
from ..rules import (
    broadcast_dims,
    common_dtype,
    require_equal,
    require_min_rank,
    require_rank,
    tensor_info,
)


@node
class Matmul(TypedOperator):
    """NumPy's matrix product, summed in `out_dtype`: leading axes broadcast; vectors are fine."""

    name = "matmul"
    fusion = Fusion.OUT_ELEMENTWISE_FUSABLE

    out_dtype: DType | None = None

    def infer(self, x1: TensorStructInfo, x2: TensorStructInfo) -> StructInfo:
        dtype = self.out_dtype or common_dtype(self, x1, x2)
        require_min_rank(self, x1, 1)
        require_min_rank(self, x2, 1)
        if -1 in (x1.ndim, x2.ndim):
            return tensor_info(None, dtype)
        ndim = max(x1.ndim, x2.ndim, 2) - (x1.ndim == 1) - (x2.ndim == 1)
        if x1.dims is None or x2.dims is None:
            return tensor_info(None, dtype, ndim)
        inner, other = x1.dims[-1], x2.dims[-min(2, x2.ndim)]
        problem = "cannot multiply the shapes {} and {}: the inner sizes {} and {} differ"
        help = "for a weight stored as (out, in), use R.linear"
        require_equal(self, inner, other, problem, x1, x2, inner, other, help=help)
        batch = broadcast_dims(self, x1.dims[:-2], x2.dims[:-2])
        if batch is None:
            return tensor_info(None, dtype, ndim)
        return TensorStructInfo((*batch, *x1.dims[-2:-1], *x2.dims[1:][-1:]), dtype)

    def evaluate(self, x1: np.ndarray, x2: np.ndarray) -> np.ndarray:
        dtype = working_dtype(self.out_dtype or x1.dtype.name)
        return matmul_arrays(x1.astype(dtype, copy=False), x2.astype(dtype, copy=False))

    def lower(self, x1: te.Tensor, x2: te.Tensor) -> te.Tensor:
        dtype = self.out_dtype or x1.dtype
        wide = working_dtype(dtype)
        batch, checks = broadcast_shape([x1.shape[:-2], x2.shape[:-2]])
        rows, columns = x1.shape[-2:-1], x2.shape[1:][-1:]
        k = te.reduce_axis((0, x1.shape[-1]), "k")

        def element(*i: tir.PrimExpr) -> tir.PrimExpr:
            outer, inner = i[: len(batch)], i[len(batch) :]
            left = x1(*broadcast_indices(x1.shape[:-2], batch, outer), *inner[: len(rows)], k)
            right = x2(*broadcast_indices(x2.shape[:-2], batch, outer), k, *inner[len(rows) :])
            return te.sum(left.astype(wide) * right.astype(wide), k)

        result = te.compute((*batch, *rows, *columns), element, "matmul")
        return narrowed(te.checked(result, *checks), dtype)

    def gradient(self, upstream: Expr, x1: Expr, x2: Expr) -> tuple[Expr | None, ...]:
        first, second = tensor_info_of(x1), tensor_info_of(x2)
        left, right = x1, x2
        if second.ndim == 1:
            right, upstream = ops.expand_dims(x2, -1), ops.expand_dims(upstream, -1)
        if first.ndim == 1:
            left, upstream = ops.expand_dims(x1, 0), ops.expand_dims(upstream, -2)
        dtypes = (first.dtype, second.dtype) if self.out_dtype else (None, None)
        by_first = ops.matmul(upstream, transposed(right), dtypes[0])
        by_second = ops.matmul(transposed(left), upstream, dtypes[1])
        if second.ndim == 1:
            by_second = ops.squeeze(by_second, -1)
        return unbroadcast(by_first, x1), unbroadcast(by_second, x2)


def transposed(matrices: Expr) -> Expr:
    """`matrices` with the last two axes swapped."""
    ndim = tensor_info_of(matrices).ndim
    return ops.permute_dims(matrices, [*range(ndim - 2), ndim - 1, ndim - 2])


def linear(
    data: Expr, weight: Expr, bias: Expr | None = None, out_dtype: str | None = None
) -> Expr:
    """`data @ weight.T + bias`, as calls of `R.permute_dims`, `R.matmul` and `R.add`."""
    product = ops.matmul(data, ops.permute_dims(weight), out_dtype)
    return product if bias is None else ops.add(product, bias)


class Outer(TypedOperator):
    """The outer product of two vectors."""

    name = "outer"
    fusion = Fusion.BROADCAST

    def infer(self, x1: TensorStructInfo, x2: TensorStructInfo) -> StructInfo:
        require_rank(self, x1, 1, "`x1`")
        require_rank(self, x2, 1, "`x2`")
        dims = x1.dims and x2.dims and (*x1.dims, *x2.dims)
        return tensor_info(dims, common_dtype(self, x1, x2), 2)

    def evaluate(self, x1: np.ndarray, x2: np.ndarray) -> np.ndarray:
        return Multiply().evaluate(x1[:, None], x2)

    def lower(self, x1: te.Tensor, x2: te.Tensor) -> te.Tensor:
        column = te.inlined((*x1.shape, 1), lambda i, _: x1(i))
        return Multiply().lower(column, x2)

    def gradient(self, upstream: Expr, x1: Expr, x2: Expr) -> tuple[Expr, Expr]:
        return ops.matmul(upstream, x2), ops.matmul(x1, upstream)
