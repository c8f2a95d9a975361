"""`R.memory`: planned storage, the tensors in it, and views."""

from __future__ import annotations

from typing import Any

from ..ir import dtype_info, relax, tir
from ..ir.relax import (
    Call,
    Expr,
    ObjectStructInfo,
    PrimStructInfo,
    ShapeStructInfo,
    StructInfo,
    TensorStructInfo,
    TupleStructInfo,
)
from .base import TypedOperator
from .registry import namespace_exports
from .rules import product, require, require_kind
from .system.allocation import AllocationInStorage, as_dtype, dtype_of
from .system.vm_builtins import NOTHING


class AllocStorage(TypedOperator):
    """New memory of `size`, a shape that holds the number of bytes."""

    name = "memory.alloc_storage"

    @classmethod
    def build(cls, size: Any, virtual_device_index: Any, storage_scope: Any, dtype: Any) -> Call:
        return cls()(size, virtual_device_index, storage_scope, as_dtype(dtype))

    def infer(
        self,
        size: ShapeStructInfo,
        virtual_device_index: PrimStructInfo,
        storage_scope: StructInfo,
        dtype: StructInfo,
    ) -> StructInfo:
        return ObjectStructInfo()


class AllocTensor(AllocationInStorage):
    """A tensor that starts `offset` bytes into `storage`."""

    name = "memory.alloc_tensor"


class KillStorage(TypedOperator):
    """Say that a storage is not used again."""

    name = "memory.kill_storage"
    pure = False

    def infer(self, storage: StructInfo) -> StructInfo:
        return NOTHING


class KillTensor(TypedOperator):
    """Say that a tensor is not used again."""

    name = "memory.kill_tensor"
    pure = False

    def infer(self, tensor: StructInfo) -> StructInfo:
        return NOTHING


class View(TypedOperator):
    """The memory of `data`, from `relative_byte_offset` on, with another shape or dtype.

    In the call, an operand that is left out is the empty tuple.
    """

    name = "memory.view"

    @classmethod
    def build(
        cls, data: Expr, shape: Any = None, dtype: Any = None, relative_byte_offset: Any = None
    ) -> Call:
        given = (shape, as_dtype(dtype), relative_byte_offset)
        return cls()(data, *[relax.Tuple(()) if each is None else each for each in given])

    def script_arguments(self, call: Call) -> tuple[list[Any], dict[str, Any]]:
        named = zip(("shape", "dtype", "relative_byte_offset"), call.args[1:], strict=True)
        return [call.args[0]], {k: v for k, v in named if not isinstance(v, relax.Tuple)}

    def infer(
        self,
        data: TensorStructInfo,
        shape: ShapeStructInfo | TupleStructInfo | ObjectStructInfo,
        dtype: StructInfo,
        relative_byte_offset: StructInfo,
    ) -> StructInfo:
        if isinstance(relative_byte_offset, PrimStructInfo):
            require_kind(self, relative_byte_offset, "int", "its offset")
        if not isinstance(shape, ShapeStructInfo):
            return data
        return TensorStructInfo(shape.values, data.dtype, ndim=shape.ndim)

    def deduce(self, call: Call) -> StructInfo:
        result = super().deduce(call)
        data, _, dtype, offset = (arg.struct_info for arg in call.args)
        if not isinstance(dtype, TupleStructInfo):
            result = result.replace(dtype=dtype_of(call.args[2]))
        start = offset.value if isinstance(offset, PrimStructInfo) else tir.const(0, "int64")
        available, needed = _bytes(data), _bytes(result)
        if start is not None and available is not None and needed is not None:
            problem = "needs {} bytes from byte {} on, but the tensor has {}"
            require(self, start + needed <= available, problem, needed, start, available)
        return result


def _bytes(info: StructInfo) -> tir.PrimExpr | None:
    if not isinstance(info, TensorStructInfo) or info.dims is None or not info.dtype:
        return None
    return product(info.dims) * dtype_info(info.dtype).itemsize


class EnsureZeroOffset(TypedOperator):
    """The elements of `data`, in a tensor that starts at the start of its memory."""

    name = "memory.ensure_zero_offset"

    def infer(self, data: TensorStructInfo) -> StructInfo:
        return data

    def evaluate(self, data: Any) -> Any:
        return data


__getattr__, __dir__ = namespace_exports("memory")
