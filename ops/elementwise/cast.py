"""Changes of dtype."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np

from ...builder import te
from ...ir import dtype_info, node
from ...ir.dtype import integer_range
from ...ir.relax import Expr, Fusion, StructInfo, TensorStructInfo
from ..attributes import DType
from ..base import TypedOperator
from ..precision import cast_array, widen_array
from ..rules import with_dtype
from .bases import tensor_info_of


@node
class AsType(TypedOperator):
    """Convert to `dtype`. Floats round towards zero to integers, which wrap when narrowed."""

    name = "astype"
    fusion = Fusion.ELEMENTWISE

    dtype: DType

    def infer(self, x: TensorStructInfo, /) -> StructInfo:
        return with_dtype(x, self.dtype)

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return cast_array(widen_array(x), self.dtype).copy()

    def lower(self, x: te.Tensor) -> te.Tensor:
        return te.compute(x.shape, lambda *i: x(*i).astype(self.dtype), "T_cast")

    def gradient(self, upstream: Expr, x: Expr) -> tuple[Expr | None]:
        dtype = tensor_info_of(x).dtype
        return (upstream.astype(dtype) if dtype_info(dtype).is_float else None,)


@node
class WrapParam(AsType):
    """Mark a tensor as a model's parameter, to be held as `dtype`. It computes `R.astype`."""

    name = "wrap_param"

    dtype: DType = "float32"

    def infer(self, data: TensorStructInfo) -> StructInfo:
        return with_dtype(data, self.dtype)


def finite_range(dtype: str) -> tuple[Any, Any]:
    """The least and the greatest finite value."""
    if dtype_info(dtype).is_float:
        greatest = float(ml_dtypes.finfo(dtype).max)
        return -greatest, greatest
    return integer_range(dtype)
