"""The names and forms that the current dialect accepts, as observed with apache-tvm 0.27."""

from __future__ import annotations

import math
from typing import Any

from ..ir import dtype_info, relax, structural_equal, tir
from ..ir.tir.intrinsics import PURE_INTRINSICS
from ..ir.tir.opaque_intrinsics import OPAQUE_INTRINSICS

_GREATEST_FLOAT32 = 3.4028234663852886e38
_LANES = (1, 2, 4, 8, 16, 32, 64)

_ONLY_FUNCTIONS = (
    *("if_then_else", "log2", "ceil", "clz", "likely", "vscale", "shift_left", "shift_right"),
    *("bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not"),
)
"""These have a function in `T`, but no operator that `T.call_intrin` could name."""
_ONLY_OPERATORS = (
    *("dma_copy", "dma_wait", "dma_start_group", "dma_end_group", "mma_store", "mma_fill"),
    *("tvm_call_trace_packed", "tvm_static_handle", "tvm_context_id", "prefetch"),
)
_FOR_STANDARD_FLOATS = frozenset(("isnan", "fabs"))

_WEFT_ONLY_OPERATORS = (
    *("grad.avg_pool1d_backward", "grad.avg_pool3d_backward", "image.resize1d"),
    *("grad.max_pool1d_backward", "grad.max_pool3d_backward", "masked_fill"),
    *("quantization_scale", "quantized_matmul"),
)
_PACKAGE = __name__.partition(".")[0]


def missing_part(op: relax.Operator, call: relax.Call) -> str | None:
    """Describe what the dialect lacks for this call of an operator, or return None."""
    if op.name in _WEFT_ONLY_OPERATORS or type(op).__module__.partition(".")[0] != _PACKAGE:
        return f"R.{op.name}"
    if getattr(op, "scales", None):
        return f"`scales` in R.{op.name}"
    use = _wider_use(op, [each.struct_info for each in call.args])
    return use and f"R.{op.name} {use}"


def _wider_use(op: Any, operands: list[Any]) -> str | None:
    """Describe how a call exceeds what TVM accepts, or gets another shape there. Or None."""
    match op.name, operands:
        case "arange", [_, _, step] if _is_negative(step):
            return "with a negative step"
        case "slice_scatter", [_, _, *bounds] if any(map(_is_negative, bounds)):
            return "with a negative bound"
        case "quantize" | "dequantize", _ if op.block_size:
            return "in blocks"
        case "ewise_fma", _ if _may_broadcast(operands):
            return "of operands with different shapes"
        case "take", [relax.TensorStructInfo(ndim=rank), _] if op.axis is None and rank != 1:
            return "without an axis, unless its operand is a vector"
        case "index_put", [relax.TensorStructInfo(ndim=rank), relax.TupleStructInfo(fields=at), _]:
            return None if rank in (-1, len(at)) else "with fewer indices than axes"
        case "meshgrid", [relax.TupleStructInfo(fields=[first, second, *_])] if op.indexing == "xy":
            return 'with indexing="xy"' if _may_broadcast([first, second]) else None
        case _:
            return None


def _is_negative(info: relax.StructInfo) -> bool:
    value = getattr(info, "value", None)
    return isinstance(value, (tir.IntImm, tir.FloatImm)) and value.value < 0


def _may_broadcast(tensors: list[Any]) -> bool:
    shapes = [each.dims for each in tensors if getattr(each, "dims", None) is not None]
    return not all(structural_equal(shapes[0], shape) for shape in shapes[1:])


def fits_literal(value: float) -> bool:
    """Whether `T.float64(value)` is accepted: its argument passes through a float32."""
    return not _GREATEST_FLOAT32 < abs(value) < math.inf


def has_type_name(dtype: str) -> bool:
    """Whether there is a `T.<dtype>`."""
    info = dtype_info(dtype)
    if info.scalable or (info.is_integer and info.bits < 8):
        return False
    return info.lanes in (_LANES[:1] if info.kind == "bool" else _LANES)


def _is_retired(name: str) -> bool:
    return name.startswith("ptx_") or name in ("create_barriers", "tvm_check_return")


def has_function(call: tir.Call, name: str) -> bool:
    """Whether `T` has a function for the intrinsic `name`, which takes the operands of `call`."""
    if name in _FOR_STANDARD_FLOATS:
        return all(each.dtype.startswith(("float16", "float32", "float64")) for each in call.args)
    if _is_retired(name):
        return name in OPAQUE_INTRINSICS and OPAQUE_INTRINSICS[name].current_name is not None
    return name not in (*_ONLY_OPERATORS, "dot_product")


def has_operator(name: str) -> bool:
    """Whether `T.call_intrin` can name the intrinsic."""
    is_known = name in PURE_INTRINSICS or name in OPAQUE_INTRINSICS
    is_absent = name in (*_ONLY_FUNCTIONS, "dot_product") or _is_retired(name)
    return is_known and not ("." in name or is_absent)
