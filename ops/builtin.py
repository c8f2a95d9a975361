"""`R.builtin`: internal operators that one pass emits and a later pass lowers."""

from __future__ import annotations

from typing import Any

from ..ir.relax import Call, PrimStructInfo, ShapeStructInfo, StructInfo, TensorStructInfo
from .base import Mark
from .registry import namespace_exports
from .system.allocation import Allocation, as_dtype


class AllocTensor(Allocation):
    """A new tensor whose elements are not yet written. Each call gives another one."""

    name = "builtin.alloc_tensor"
    shape_operand = 0
    dtype_operand = 1

    @classmethod
    def build(
        cls, shape: Any, dtype: Any, runtime_device_index: Any = 0, storage_scope: Any = "global"
    ) -> Call:
        return cls()(shape, as_dtype(dtype), runtime_device_index, storage_scope)

    def infer(
        self,
        shape: ShapeStructInfo,
        dtype: StructInfo,
        runtime_device_index: PrimStructInfo,
        storage_scope: StructInfo | None = None,
    ) -> StructInfo:
        return TensorStructInfo(shape.values, "", ndim=shape.ndim)


class StopLiftParams(Mark):
    """`x` itself; `LiftTransformParams` lifts nothing that is computed from the result."""

    name = "builtin.stop_lift_params"

    def infer(self, x: StructInfo) -> StructInfo:
        return x


__getattr__, __dir__ = namespace_exports("builtin")
