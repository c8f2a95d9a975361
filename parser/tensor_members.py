"""A tensor's `ndim`, `dtype.bits`, `shape[i]`, `strides[i]` and offsets, as scripts read them.

Each is a constant or a size where the struct info tells it, and otherwise a call of `R.inspect`.
"""

from __future__ import annotations

from functools import reduce
from typing import Any

from ..ir import relax, tir
from ..ops import operator_function
from ..ops.signature import struct_info_of
from .scope import MISSING

_DTYPE_FIELDS = {"type_code": "dtype_code", "bits": "dtype_bits", "lanes": "dtype_lanes"}


def _inspected(field: str, *operands: Any) -> relax.Call:
    return operator_function(f"inspect.tensor_{field}")(*operands)


def _tensor_info(value: Any) -> relax.TensorStructInfo | None:
    info = struct_info_of(value) if isinstance(value, relax.Expr) else None
    return info if isinstance(info, relax.TensorStructInfo) else None


def tensor_member(tensor: relax.Expr, name: str) -> Any:
    """`tensor.name`, or `MISSING` if the expression's own attribute serves."""
    if name in ("byte_offset", "elem_offset") and _tensor_info(tensor):
        return tir.const(0, "int64")
    if name == "ndim" and (info := _tensor_info(tensor)) and info.ndim == -1:
        return _inspected(name, tensor)
    return MISSING


def dtype_field(tensor: Any, name: str) -> Any:
    """`tensor.dtype.name`, or `MISSING` if that is no field of a tensor's dtype."""
    if name not in _DTYPE_FIELDS or (info := _tensor_info(tensor)) is None:
        return MISSING
    from ..runtime.dtypes import DTYPE_CODES  # It loads NumPy, which parsing does not need.

    if info.dtype not in DTYPE_CODES:
        return _inspected(_DTYPE_FIELDS[name], tensor)
    bits, code = divmod(DTYPE_CODES[info.dtype], 256)
    return tir.const({"type_code": code, "bits": bits, "lanes": 1}[name], "int64")


def axis_field(tensor: Any, name: str, axis: Any) -> Any:
    """`tensor.shape[axis]` or `tensor.strides[axis]`, or `MISSING` if plain indexing serves."""
    if (info := _tensor_info(tensor)) is None or isinstance(axis, slice):
        return MISSING
    if info.dims is None or not isinstance(axis, (int, tir.IntImm)):
        return _inspected("shape_i" if name == "shape" else "stride_i", tensor, axis)
    position = range(len(info.dims))[axis]
    later = reduce(tir.multiply, info.dims[position + 1 :], tir.const(1, "int64"))
    return info.dims[position] if name == "shape" else later
