"""Converters of dtype casts, quantisation and dequantisation."""

from __future__ import annotations

import math

from onnx import TensorProto

from .... import ops
from ....ir import dtype_info, relax, tir
from ....ir.dtype import integer_range
from ....ir.relax import Expr
from ....ops.elementwise.cast import finite_range
from ....ops.precision import working_dtype
from ....ops.quantization import Blocking
from ....ops.rules import as_int
from ..emitter import constant
from ..errors import ONNXError
from ..loading import dtype_of
from ..node import Node

_USUAL_BLOCK = 32


def _cast(node: Node, x: Expr, dtype: str, saturate: int) -> Expr:
    if dtype == node.dtype(x):
        return x
    if dtype == "float8_e8m0fnu":
        raise ONNXError("rounding to FLOAT8E8M0 is not supported")
    target = dtype_info(dtype)
    if saturate and target.is_float and target.bits <= 8:
        wide = "float64" if node.dtype(x) == "float64" else "float32"
        x = ops.clip(x.astype(wide), *finite_range(dtype))
    if target.is_integer and target.bits < 8:
        # ONNX leaves a float out of range undefined. It wraps, as an integer does.
        x = x.astype("int64")
    return x.astype(dtype)


def _converted(node: Node, x: Expr, dtype: str, saturate: int) -> Expr:
    if node.version < 24 and dtype.endswith("fnuz") and dtype != node.dtype(x):
        # Until opset 24, infinity does not saturate to these.
        x = x.astype("float64" if node.dtype(x) == "float64" else "float32")
        x = ops.where(ops.isinf(x), math.nan, x)
    return _cast(node, x, dtype, saturate)


def Cast(node: Node, x: Expr, *, to: int, saturate: int = 1, round_mode: str = "up") -> Expr:
    return _converted(node, x, dtype_of(to), saturate)


def CastLike(node: Node, x: Expr, like: Expr, *, saturate: int = 1, round_mode: str = "up") -> Expr:
    return _converted(node, x, node.dtype(like), saturate)


def BitCast(node: Node, x: Expr, *, to: int) -> Expr:
    source, target = node.dtype(x), dtype_of(to)
    if dtype_info(source).bits != dtype_info(target).bits or dtype_info(target).bits < 8:
        raise ONNXError(f"cannot take the bits of {source} as {target}")
    leaf = node.emit(x)
    if isinstance(leaf, relax.Constant):
        return relax.Constant(leaf.data.numpy().view(target))
    return node.emitter.builder.emit(ops.memory.view(node.emitter.materialized(leaf), dtype=target))


def _spread(node: Node, parameter: Expr, x: Expr, axis: int, block_size: int) -> Expr:
    """Reshape a scale or a zero point to broadcast against `x`."""
    if block_size:
        blocks = ops.arange(node.dims(x)[axis]) // block_size
        return ops.take(parameter, blocks, axis)
    if _is_single(node, parameter):
        return node.reshape(parameter, [])
    return node.along(parameter, axis, node.rank(x))


def _is_single(node: Node, parameter: Expr) -> bool:
    return all(tir.is_const(size, 1) for size in node.dims(parameter))


def _parameters(node: Node, scale: Expr, zero_point: Expr | None, block_size: int) -> list[Expr]:
    """A scale and a zero point, as `R.quantize` and `R.dequantize` take them."""
    return [
        node.reshape(x, []) if _is_single(node, x) else x if block_size else ops.flatten(x)
        for x in (scale, zero_point or relax.const(0, "uint8"))
    ]


def quantized(
    node: Node, scaled: Expr, zero_point: Expr | None, dtype: str, saturate: int = 1
) -> Expr:
    """Round `scaled`, shift it by `zero_point`, and saturate it to `dtype`."""
    info = dtype_info(dtype)
    if info.is_integer and info.bits <= 16 and (not zero_point or _is_single(node, zero_point)):
        parameters = _parameters(node, relax.const(1, "float32"), zero_point, 0)
        return ops.quantize(scaled, *parameters, out_dtype=dtype)
    scaled = scaled.astype(working_dtype(node.dtype(scaled)))
    shifted = scaled if info.is_float else ops.round(scaled)
    if zero_point is not None:
        shifted = shifted + zero_point.astype(node.dtype(scaled))
    if info.is_float:
        return _cast(node, shifted, dtype, saturate)
    return _cast(node, ops.clip(shifted, *integer_range(dtype)), dtype, saturate)


def QuantizeLinear(
    node: Node,
    x: Expr,
    scale: Expr,
    zero_point: Expr | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Expr:
    dtype = node.dtype(zero_point) if zero_point else dtype_of(output_dtype or TensorProto.UINT8)
    exact = dtype_of(precision) if precision else node.dtype(scale)
    exact = exact if dtype_info(exact).is_float and dtype_info(exact).bits > 8 else "float32"
    if exact == "float32" and dtype_info(dtype).is_integer and dtype_info(dtype).bits <= 16:
        parameters = _parameters(node, scale.astype(exact), zero_point, block_size)
        return ops.quantize(x.astype(exact), *parameters, axis, dtype, block_size)
    zero_point = zero_point and _spread(node, zero_point, x, axis, block_size)
    scaled = x.astype(exact) / _spread(node, scale, x, axis, block_size).astype(exact)
    return quantized(node, scaled, zero_point, dtype, saturate)


def dequantized_blocks(
    node: Node, x: Expr, scale: Expr, zero: Expr, axis: int, size: int, bits: int, dtype: str
) -> Expr:
    """Dequantise a uint8 tensor in blocks. A constant of integers of fewer `bits` is packed."""
    if isinstance(leaf := node.emit(x), relax.Constant) and size % (8 // bits) == 0:
        integers = leaf.data.numpy()
        if integers.shape[axis] % size == 0:
            packed = constant(Blocking(size, bits).packed(integers, axis))
            return ops.dequantize(packed, scale, zero, axis, dtype, size, bits)
    return ops.dequantize(x, scale, zero, axis, dtype, size)


def _dequantized_narrow(
    node: Node, x: Expr, scale: Expr, zero: Expr, axis: int, size: int, dtype: str
) -> Expr:
    """Dequantise a matrix of integers that have fewer than 8 bits."""
    info, dims = dtype_info(node.dtype(x)), node.dims(x)
    offset = relax.const(-integer_range(info.name)[0], "int8")
    x, zero = ((each.astype("int8") + offset).astype("uint8") for each in (x, zero))
    if not size:
        # Blocks that share their scales run along an axis that is not the channels'.
        axis = node.axis(axis, len(dims))
        sizes = [-1 if each == axis else 1 for each in range(len(dims))]
        scale, zero = (ops.reshape(each, sizes) for each in (scale, zero))
        axis = int(axis == 0)
        size = math.gcd(as_int(dims[axis]) or 1, _USUAL_BLOCK)
    return dequantized_blocks(node, x, scale, zero, axis, size, info.bits, dtype)


def DequantizeLinear(
    node: Node,
    x: Expr,
    scale: Expr,
    zero_point: Expr | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Expr:
    dtype = dtype_of(output_dtype) if output_dtype else node.dtype(scale)
    scale, zero = _parameters(node, scale, zero_point, block_size)
    info = dtype_info(node.dtype(x))
    if info.is_integer and info.bits < 8 and node.rank(x) > 1 and node.is_known(x):
        axis = axis if block_size or node.rank(scale) or node.rank(zero) else 0
        return _dequantized_narrow(node, x, scale, zero, axis, block_size, dtype)
    return ops.dequantize(x, scale, zero, axis, dtype, block_size)


def DynamicQuantizeLinear(node: Node, x: Expr) -> tuple[Expr, Expr, Expr]:
    least, greatest = ops.minimum(ops.min(x), 0), ops.maximum(ops.max(x), 0)
    scale = ops.where(ops.equal(greatest, least), 1, (greatest - least) / 255)
    zero_point = quantized(node, -least / scale, None, "uint8")
    return ops.quantize(x, scale, zero_point, out_dtype="uint8"), scale, zero_point
