"""`R.inspect`: read a tensor's rank, dtype and layout as scalars at run time."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from ..ir.relax import PrimStructInfo, StructInfo, TensorStructInfo
from ..runtime.tensor_fields import tensor_field
from .base import TypedOperator
from .registry import namespace_exports
from .rules import require_kind


class TensorField(TypedOperator):
    """An operator that reads one field of a tensor's description."""

    result_dtype: ClassVar[str]

    @property
    def field(self) -> str:
        return self.name.removeprefix("inspect.tensor_")

    def infer(self, tensor: TensorStructInfo) -> StructInfo:
        return PrimStructInfo(self.result_dtype)

    def evaluate(self, tensor: np.ndarray, *axis: Any) -> Any:
        return np.array(tensor_field(self.field, tensor, *axis), self.result_dtype)


class _AxisField(TensorField):
    result_dtype = "int64"

    def infer(self, tensor: TensorStructInfo, axis: PrimStructInfo) -> StructInfo:  # pyright: ignore[reportIncompatibleMethodOverride]
        require_kind(self, axis, "int uint", "`axis`")
        return super().infer(tensor)


class TensorNDim(TensorField):
    """The number of axes."""

    name, result_dtype = "inspect.tensor_ndim", "int32"


class TensorDTypeCode(TensorField):
    """DLPack's number for the kind of the dtype."""

    name, result_dtype = "inspect.tensor_dtype_code", "uint8"


class TensorDTypeBits(TensorField):
    """The bits of one element."""

    name, result_dtype = "inspect.tensor_dtype_bits", "uint8"


class TensorDTypeLanes(TensorField):
    """The lanes of one element, which is 1: a tensor holds lanes as its last axis."""

    name, result_dtype = "inspect.tensor_dtype_lanes", "uint16"


class TensorByteOffset(TensorField):
    """The bytes before the first element, which is 0: a view has a pointer of its own."""

    name, result_dtype = "inspect.tensor_byte_offset", "uint64"


class TensorElemOffset(TensorField):
    """The elements before the first one, which is 0."""

    name, result_dtype = "inspect.tensor_elem_offset", "uint64"


class TensorShapeI(_AxisField):
    """The size of an axis."""

    name = "inspect.tensor_shape_i"


class TensorStrideI(_AxisField):
    """How many elements apart the neighbours along an axis are."""

    name = "inspect.tensor_stride_i"


__getattr__, __dir__ = namespace_exports("inspect")
