"""How a kernel is called: `int32 kernel(int64 *slots, void *context)`.

The slots hold the parameters, then the symbolic sizes, then the result if there is one.
A slot holds a pointer, an integer at 64 bits, or the bits of a double.
The kernel returns 0, or the number of the check that failed, counted from 1.
"""

from __future__ import annotations

from ...ir import dtype_info, tir
from .arithmetic import convert
from .ir_builder import Value

MAX_NESTED_CALLS = 256


def result_dtype(func: tir.PrimFunc) -> str | None:
    if isinstance(func.ret_type, tir.PointerType):
        return "handle"
    return None if func.ret_type in (None, "void", "") else func.ret_type


def to_slot(value: Value, dtype: str) -> Value:
    if dtype_info(dtype).is_float:
        return convert(value, dtype, "float64").bitcast("i64")
    return convert(value, dtype, "int64")


def from_slot(slot: Value, dtype: str) -> Value:
    if dtype_info(dtype).is_float:
        return convert(slot.bitcast("double"), "float64", dtype)
    return convert(slot, "int64", dtype)
