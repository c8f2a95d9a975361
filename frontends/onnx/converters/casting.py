"""Converters of dtype casts, quantisation and dequantisation."""

from __future__ import annotations

import math

from .... import ops
from ....ir import dtype_info, relax, tir
from ....ir.dtype import integer_range
from ....ir.relax import Expr
from ....ops.elementwise.cast import finite_range
from ....ops.precision import working_dtype
from ..errors import ONNXError
from ..loading import dtype_of
from ..node import Node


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
    """A scale or a zero point, shaped to broadcast against `x`."""
    if block_size:
        blocks = ops.arange(node.dims(x)[axis]) // block_size
        return ops.take(parameter, blocks, axis)
    if all(tir.is_const(size, 1) for size in node.dims(parameter)):
        return node.reshape(parameter, [])
    return node.along(parameter, axis, node.rank(x))


def quantized(
    node: Node, scaled: Expr, zero_point: Expr | None, dtype: str, saturate: int = 1
) -> Expr:
    """Round `scaled`, shift it by `zero_point`, and saturate it to `dtype`."""
    scaled = scaled.astype(working_dtype(node.dtype(scaled)))
    is_float = dtype_info(dtype).is_float
    shifted = scaled if is_float else ops.round(scaled)
    if zero_point is not None:
        shifted = shifted + zero_point.astype(node.dtype(scaled))
    if is_float:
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
    dtype = dtype_of(output_dtype) if output_dtype else "uint8"
    if zero_point is not None:
        dtype, zero_point = node.dtype(zero_point), _spread(node, zero_point, x, axis, block_size)
    exact = dtype_of(precision) if precision else node.dtype(scale)
    exact = exact if dtype_info(exact).is_float and dtype_info(exact).bits > 8 else "float32"
    scaled = x.astype(exact) / _spread(node, scale, x, axis, block_size).astype(exact)
    return quantized(node, scaled, zero_point, dtype, saturate)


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
    parameters = [scale, zero_point or ops.zeros_like(scale, "int32")]
    if not block_size:
        return ops.dequantize(x, *map(ops.flatten, parameters), axis, dtype)
    # With blocks, each element is a channel of its own.
    spread = [_spread(node, each, x, axis, block_size) for each in parameters]
    return node.reshape(ops.dequantize(*map(ops.flatten, [x, *spread]), 0, dtype), node.dims(x))


def DynamicQuantizeLinear(node: Node, x: Expr) -> tuple[Expr, Expr, Expr]:
    least, greatest = ops.minimum(ops.min(x), 0), ops.maximum(ops.max(x), 0)
    scale = ops.where(ops.equal(greatest, least), 1, (greatest - least) / 255)
    zero_point = quantized(node, -least / scale, None, "uint8")
    return quantized(node, x / scale, zero_point, "uint8"), scale, zero_point
