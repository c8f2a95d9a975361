"""`R.vm`: allocations and calls in the form that maps directly to the VM's instructions."""

from __future__ import annotations

from typing import Any

from ..ir.relax import (
    Call,
    ObjectStructInfo,
    PrimStructInfo,
    ShapeStructInfo,
    StructInfo,
    TupleStructInfo,
)
from .base import TypedOperator
from .registry import namespace_exports
from .system.allocation import AllocationInStorage, as_dtype
from .system.vm_builtins import NOTHING


class AllocStorage(TypedOperator):
    """New memory for `shape` elements of `dtype`."""

    name = "vm.alloc_storage"

    @classmethod
    def build(
        cls, shape: Any, runtime_device_index: Any, dtype: Any, storage_scope: Any = "global"
    ) -> Call:
        return cls()(shape, runtime_device_index, as_dtype(dtype), storage_scope)

    def infer(
        self,
        shape: ShapeStructInfo,
        runtime_device_index: PrimStructInfo,
        dtype: StructInfo,
        storage_scope: StructInfo,
    ) -> StructInfo:
        return ObjectStructInfo()


class AllocTensor(AllocationInStorage):
    """A tensor that starts `offset` bytes into `storage`."""

    name = "vm.alloc_tensor"


class KillObject(TypedOperator):
    """Release the register that holds `obj`."""

    name = "vm.kill_object"
    pure = False

    def infer(self, obj: StructInfo) -> StructInfo:
        return NOTHING


class CallTIRDyn(TypedOperator):
    """Call a prim_func on `args`, whose last field is a shape that is unpacked into scalars."""

    name = "vm.call_tir_dyn"
    pure = False

    def infer(self, func: StructInfo, args: TupleStructInfo) -> StructInfo:
        return NOTHING


__getattr__, __dir__ = namespace_exports("vm")
