"""Operators that convert between tensors and shape values."""

from __future__ import annotations

import numpy as np

from ... import ops
from ...builder import BlockBuilder
from ...ir import relax, tir
from ...ir.relax import Expr, ShapeStructInfo, StructInfo, TensorStructInfo
from ..base import TypedOperator
from ..elementwise.bases import tensor_info_of
from ..legalization import with_named_sizes
from ..rules import product, require_integer, require_rank, tensor_info


class ShapeOf(TypedOperator):
    """The shape of a tensor."""

    name = "shape_of"

    def infer(self, expr: TensorStructInfo) -> StructInfo:
        return ShapeStructInfo(expr.dims, expr.ndim)

    def evaluate(self, expr: np.ndarray) -> tuple[int, ...]:
        return expr.shape

    def gradient(self, upstream: Expr, expr: Expr) -> tuple[None]:
        return (None,)


class Size(TypedOperator):
    """How many elements a tensor has, as an int64 tensor without axes."""

    name = "size"

    def infer(self, expr: TensorStructInfo) -> StructInfo:
        return TensorStructInfo((), "int64")

    def evaluate(self, expr: np.ndarray) -> int:
        return expr.size

    def legalize(self, builder: BlockBuilder, call: relax.Call) -> Expr:
        dims = tensor_info_of(with_named_sizes(builder, call.args[0])).dims
        return ops.full((), product(dims or ()), "int64")


class ShapeToTensor(TypedOperator):
    """The sizes of a shape, as an int64 vector."""

    name = "shape_to_tensor"

    def infer(self, expr: ShapeStructInfo) -> StructInfo:
        return tensor_info(None if expr.ndim == -1 else [expr.ndim], "int64", 1)

    def evaluate(self, expr: tuple[int, ...]) -> np.ndarray:
        return np.array(expr, "int64")


class TensorToShape(TypedOperator):
    """The elements of an integer vector, as a shape."""

    name = "tensor_to_shape"

    def infer(self, expr: TensorStructInfo) -> StructInfo:
        require_rank(self, expr, 1)
        require_integer(self, expr, "its input")
        length = expr.dims[0] if expr.dims else None
        return ShapeStructInfo(ndim=length.value if isinstance(length, tir.IntImm) else -1)

    def evaluate(self, expr: np.ndarray) -> tuple[int, ...]:
        return tuple(expr.tolist())
