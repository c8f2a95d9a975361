"""Relay's `qnn.` operators. A scale and a zero point say which real number an integer stands for.

Relay rescales in fixed point and these in float64, so a result at a tie may differ by one.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from ... import ops
from ...builder import BlockBuilder
from ...ir.dtype import integer_range
from . import network_operators, tensor_operators
from .shapes import agreeing, dims, dtype_of
from .tensor_operators import Converter, axis_of, fields


def _along(parameter: Any, data: Any, axis: int, dtype: str) -> Any:
    """A scale or a zero point of `dtype`, which broadcasts along `axis` of `data`."""
    if not dims(parameter) or not dims(data):
        return ops.reshape(parameter, []).astype(dtype)
    trailing = range(axis_of(data, axis) + 1 - len(dims(data)), 0)
    return ops.expand_dims(parameter.astype(dtype), trailing)


def _centred(builder: BlockBuilder, data: Any, zero_point: Any, axis: int = -1) -> Any:
    return builder.emit(data.astype("int32") - _along(zero_point, data, axis, "int32"))


def _dequantize(
    builder: BlockBuilder,
    data: Any,
    scale: Any,
    zero_point: Any,
    *,
    axis: int = -1,
    out_dtype: str = "float32",
) -> Any:
    return builder.emit(ops.dequantize(data, scale, zero_point, axis, out_dtype))


_real = partial(_dequantize, out_dtype="float64")


def _saturated(whole: Any, zero_point: Any, axis: int, dtype: str) -> Any:
    shifted = whole.astype("float64") + _along(zero_point, whole, axis, "float64")
    return ops.clip(shifted, *integer_range(dtype)).astype(dtype)


def _quantize(
    builder: BlockBuilder, data: Any, scale: Any, zero_point: Any, *, out_dtype: str, axis: int = -1
) -> Any:
    scaled = builder.emit(data / _along(scale, data, axis, dtype_of(data)))
    whole = builder.emit(tensor_operators.CONVERTERS["round"](builder, scaled))
    return _saturated(whole, zero_point, axis, out_dtype)


def _steps(builder: BlockBuilder, real: Any, scale: Any) -> Any:
    """Round to the nearest multiple of `scale`. Ties go up, as by default in `qnn.requantize`."""
    return builder.emit(ops.floor(real / ops.reshape(scale, []).astype("float64") + 0.5))


def _requantize(
    builder: BlockBuilder,
    data: Any,
    input_scale: Any,
    input_zero_point: Any,
    scale: Any,
    zero_point: Any,
    *,
    out_dtype: str,
    axis: int = -1,
    rounding: str = "UPWARD",
    compute_dtype: Any = None,
) -> Any:
    real = _real(builder, data, input_scale, input_zero_point, axis=axis)
    if rounding == "TONEAREST":
        return _quantize(builder, real, scale, zero_point, out_dtype=out_dtype)
    return _saturated(_steps(builder, real, scale), zero_point, -1, out_dtype)


def _convolution(
    builder: BlockBuilder, data: Any, weight: Any, *parameters: Any, **attributes: Any
) -> Any:
    data_zero, weight_zero, _, _ = parameters
    filters = attributes.get("kernel_layout", "OIHW").index("O")
    operands = _centred(builder, data, data_zero), _centred(builder, weight, weight_zero, filters)
    return network_operators.CONVERTERS["nn.conv2d"](builder, *operands, **attributes)


def _product(name: str) -> Converter:
    def convert(builder: BlockBuilder, a: Any, b: Any, *parameters: Any, **attributes: Any) -> Any:
        a_zero, b_zero, _, _ = parameters
        operands = _centred(builder, a, a_zero), _centred(builder, b, b_zero, -2)
        return network_operators.CONVERTERS[name](builder, *operands, **attributes)

    return convert


def _binary(combine: Callable[[Any, Any], Any], rounds_operands: bool) -> Converter:
    def convert(
        builder: BlockBuilder, *operands: Any, lhs_axis: int = -1, rhs_axis: int = -1
    ) -> Any:
        lhs, rhs, lhs_scale, lhs_zero, rhs_scale, rhs_zero, scale, zero_point = operands
        first = _real(builder, lhs, lhs_scale, lhs_zero, axis=lhs_axis)
        second = _real(builder, rhs, rhs_scale, rhs_zero, axis=rhs_axis)
        pair = agreeing(builder, [first, second])
        if rounds_operands:
            whole = builder.emit(combine(*[_steps(builder, each, scale) for each in pair]))
        else:
            whole = _steps(builder, combine(*pair), scale)
        return _saturated(whole, zero_point, -1, dtype_of(lhs))

    return convert


def _concatenate(builder: BlockBuilder, *operands: Any, axis: int = 0) -> Any:
    *tuples, scale, zero_point = operands
    tensors, scales, zero_points = (fields(builder, each) for each in tuples)
    parts = [_real(builder, *each) for each in zip(tensors, scales, zero_points, strict=True)]
    real = tensor_operators.CONVERTERS["concatenate"](builder, parts, axis=axis)
    return _saturated(_steps(builder, real, scale), zero_point, -1, dtype_of(tensors[0]))


CONVERTERS: dict[str, Converter] = {
    "qnn.add": _binary(ops.add, rounds_operands=True),
    "qnn.batch_matmul": _product("nn.batch_matmul"),
    "qnn.concatenate": _concatenate,
    "qnn.conv2d": _convolution,
    "qnn.dense": _product("nn.dense"),
    "qnn.dequantize": _dequantize,
    "qnn.mul": _binary(ops.multiply, rounds_operands=False),
    "qnn.quantize": _quantize,
    "qnn.requantize": _requantize,
    "qnn.subtract": _binary(ops.subtract, rounds_operands=True),
}
