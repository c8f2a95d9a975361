"""The base classes of the allocation operators in `R.builtin`, `R.memory` and `R.vm`."""

from __future__ import annotations

from typing import Any, ClassVar

from ...ir import relax
from ...ir.relax import (
    Call,
    Expr,
    PrimStructInfo,
    ShapeStructInfo,
    StructInfo,
    TensorStructInfo,
)
from ..attributes import python_value
from ..base import ShapedByOperand


def as_dtype(dtype: Any) -> Any:
    """A dtype operand, from its name."""
    return relax.DataTypeImm(dtype) if isinstance(dtype, str) else dtype


def dtype_of(operand: Expr) -> str:
    """Return the dtype that an operand names, or "" if it is known only at run time."""
    return operand.value if isinstance(operand, (relax.DataTypeImm, relax.StringImm)) else ""


class Allocation(ShapedByOperand):
    """An operator that gives a tensor of the shape and the dtype that two operands name."""

    dtype_operand: ClassVar[int]

    def deduce(self, call: Call) -> StructInfo:
        return super().deduce(call).replace(dtype=dtype_of(call.args[self.dtype_operand]))


class AllocationInStorage(Allocation):
    """A tensor that starts `offset` bytes into `storage`."""

    shape_operand = 2
    dtype_operand = 3

    @classmethod
    def build(
        cls, storage: Expr, offset: Any, shape: Any, dtype: Any, runtime_device_ind: Any = 0
    ) -> Call:
        index = python_value(runtime_device_ind)
        device = None if isinstance(index, int) and index == 0 else runtime_device_ind
        return cls()(storage, offset, shape, as_dtype(dtype), device)

    def infer(
        self,
        storage: StructInfo,
        offset: PrimStructInfo,
        shape: ShapeStructInfo,
        dtype: StructInfo,
        runtime_device_ind: PrimStructInfo | None = None,
    ) -> StructInfo:
        return TensorStructInfo(shape.values, "", ndim=shape.ndim)
