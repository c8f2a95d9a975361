"""Changes of dtype, quantisation included."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np

from ...builder import te
from ...ir import dtype_info, node, tir
from ...ir.dtype import integer_range
from ...ir.relax import Expr, Fusion, StructInfo, TensorStructInfo
from ..attributes import DType
from ..base import TypedOperator
from ..precision import cast_array, widen, widen_array, working_dtype
from ..rules import normalize_axis, require_equal, require_float, require_kind, with_dtype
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


@node
class _Quantization(TypedOperator):
    """`scale` and `zero_point` have one element, or one for each position along `axis`."""

    fusion = Fusion.BROADCAST

    axis: int = -1

    def check_parameters(
        self, data: TensorStructInfo, scale: TensorStructInfo, zero_point: TensorStructInfo
    ) -> None:
        require_float(self, scale, "its scale")
        for name, parameter in (("scale", scale), ("zero_point", zero_point)):
            if parameter.ndim > 1:
                self.refuse(f"needs `{name}` to have at most one axis, not {parameter.ndim}")
            if data.dims is None or not parameter.dims or tir.is_const(parameter.dims[0], 1):
                continue
            size = data.dims[normalize_axis(self, self.axis, data.ndim)]
            problem = f"needs `{name}` to have one element for each of {{}} channels, not {{}}"
            require_equal(self, size, parameter.dims[0], problem, size, parameter.dims[0])

    def aligned(self, parameter: np.ndarray, ndim: int) -> np.ndarray:
        """`parameter`, shaped to broadcast along `axis`."""
        if parameter.size == 1:
            return parameter.reshape(())
        return parameter.reshape(-1, *[1] * (ndim - 1 - self.axis % ndim))

    def at(self, parameter: te.Tensor, indices: tuple[tir.PrimExpr, ...]) -> tir.PrimExpr:
        if parameter.ndim == 0:
            return parameter()
        return parameter(0 if tir.is_const(parameter.shape[0], 1) else indices[self.axis])


def finite_range(dtype: str) -> tuple[Any, Any]:
    """The least and the greatest finite value."""
    if dtype_info(dtype).is_float:
        greatest = float(ml_dtypes.finfo(dtype).max)
        return -greatest, greatest
    return integer_range(dtype)


@node
class Quantize(_Quantization):
    """`round(data / scale) + zero_point`, saturated to `out_dtype`; float8 is not rounded first."""

    name = "quantize"

    out_dtype: DType = "int8"

    def infer(
        self, data: TensorStructInfo, scale: TensorStructInfo, zero_point: TensorStructInfo
    ) -> StructInfo:
        require_float(self, data)
        if dtype_info(self.out_dtype).bits > 16:
            self.refuse(f"gives a dtype of at most 16 bits, not {self.out_dtype}")
        self.check_parameters(data, scale, zero_point)
        return with_dtype(data, self.out_dtype)

    def evaluate(self, data: np.ndarray, scale: np.ndarray, zero_point: np.ndarray) -> np.ndarray:
        wide = widen_array(data)
        scaled = wide / self.aligned(scale, data.ndim).astype(wide.dtype)
        if not dtype_info(self.out_dtype).is_float:
            scaled = np.rint(scaled)
        shifted = scaled + self.aligned(zero_point, data.ndim).astype(wide.dtype)
        return np.clip(shifted, *finite_range(self.out_dtype))

    def lower(self, data: te.Tensor, scale: te.Tensor, zero_point: te.Tensor) -> te.Tensor:
        dtype = working_dtype(data.dtype)
        least, greatest = finite_range(self.out_dtype)

        def element(*i: tir.PrimExpr) -> tir.PrimExpr:
            scaled = widen(data(*i)) / self.at(scale, i).astype(dtype)
            if not dtype_info(self.out_dtype).is_float:
                scaled = tir.intrinsic("round", scaled)
            shifted = scaled + self.at(zero_point, i).astype(dtype)
            return tir.minimum(tir.maximum(shifted, least), greatest).astype(self.out_dtype)

        return te.compute(data.shape, element, "quantized")


@node
class Dequantize(_Quantization):
    """`(data - zero_point) * scale`, as `out_dtype`."""

    name = "dequantize"

    out_dtype: DType = "float32"

    def infer(
        self, data: TensorStructInfo, scale: TensorStructInfo, zero_point: TensorStructInfo
    ) -> StructInfo:
        require_kind(self, data, "int uint float")
        self.check_parameters(data, scale, zero_point)
        return with_dtype(data, self.out_dtype)

    def _dtypes(self, data_dtype: str) -> tuple[str, str]:
        """The dtypes of the difference and of the product."""
        product = "float64" if self.out_dtype == "float64" else "float32"
        info = dtype_info(data_dtype)
        return product if info.is_float else "int32" if info.bits < 32 else "int64", product

    def evaluate(self, data: np.ndarray, scale: np.ndarray, zero_point: np.ndarray) -> np.ndarray:
        exact, wide = self._dtypes(data.dtype.name)
        centred = data.astype(exact) - self.aligned(zero_point, data.ndim).astype(exact)
        return centred.astype(wide) * self.aligned(scale, data.ndim).astype(wide)

    def lower(self, data: te.Tensor, scale: te.Tensor, zero_point: te.Tensor) -> te.Tensor:
        exact, wide = self._dtypes(data.dtype)

        def element(*i: tir.PrimExpr) -> tir.PrimExpr:
            centred = data(*i).astype(exact) - self.at(zero_point, i).astype(exact)
            return (centred.astype(wide) * self.at(scale, i).astype(wide)).astype(self.out_dtype)

        return te.compute(data.shape, element, "dequantized")
