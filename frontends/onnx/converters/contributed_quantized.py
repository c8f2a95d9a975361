"""The quantised operators of ONNX Runtime's domain `com.microsoft`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from .... import ops
from ....ir import relax, tir
from ....ir.relax import Expr
from ....ops.linalg.matmul import transposed
from ....ops.quantization import Blocking, rounded_to_int8
from ...composite_ops import narrowed_like, wide_matmul, widened
from ..emitter import constant
from ..errors import ONNXError
from ..node import Node, refuse_if_given
from . import casting, contributed, contributed_attention, convolution_pooling, matmul
from .casting import quantized

_INT8_ACCURACY = 4
"""The `accuracy_level` that lets a product quantise its input."""


def QuantizeLinear(node: Node, *inputs: Expr, axis: int = 1) -> Expr:
    return casting.QuantizeLinear(node, *inputs, axis=axis)


def DequantizeLinear(node: Node, *inputs: Expr, axis: int = 1) -> Expr:
    return casting.DequantizeLinear(node, *inputs, axis=axis)


def _given(inputs: Sequence[Any], count: int, *optional: int) -> list[Any]:
    """`count` inputs, of which those at the `optional` positions may be None."""
    filled = [*inputs, *[None] * (count - len(inputs))]
    if len(filled) > count:
        raise ONNXError(f"it takes at most {count} inputs, not {len(filled)}")
    for position, each in enumerate(filled):
        if each is None and position not in optional:
            raise ONNXError(f"its input {position} is missing")
    return filled


def _real(node: Node, x: Expr, scale: Expr, zero: Expr | None) -> Expr:
    return casting.DequantizeLinear(node, x, scale, zero, axis=-1)


def _like(node: Node, real: Expr, scale: Expr, zero: Expr | None, model: Expr) -> Expr:
    """`real`, quantised to the dtype of `model`."""
    return quantized(node, real / node.reshape(scale, []), zero, node.dtype(model))


def _unary(node: Node, function: Callable[[Expr], Expr], inputs: Sequence[Any]) -> Expr:
    x, x_scale, x_zero, scale, zero = _given(inputs, 5, 2, 4)
    return _like(node, function(_real(node, x, x_scale, x_zero)), scale, zero, x)


def _with_channels_first(node: Node, function: Any, channels_last: int) -> Callable[[Expr], Expr]:
    def moved(x: Expr) -> Expr:
        rank = node.rank(x)
        result = function(ops.permute_dims(x, [0, rank - 1, *range(1, rank - 1)]))
        return ops.permute_dims(result, [0, *range(2, rank), 1])

    return moved if channels_last else function


# Elementwise operators, pooling and joins


def QLinearAdd(node: Node, *inputs: Any) -> Expr:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = _given(inputs, 8, 2, 5, 7)
    total = _real(node, a, a_scale / scale, a_zero) + _real(node, b, b_scale / scale, b_zero)
    return quantized(node, total, zero, node.dtype(a))


def QLinearMul(node: Node, *inputs: Any) -> Expr:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = _given(inputs, 8, 2, 5, 7)
    product = _real(node, a, a_scale, a_zero) * _real(node, b, b_scale / scale, b_zero)
    return quantized(node, product, zero, node.dtype(a))


def QLinearSigmoid(node: Node, *inputs: Any) -> Expr:
    return _unary(node, ops.sigmoid, inputs)


def QLinearLeakyRelu(node: Node, *inputs: Any, alpha: float = 0.01) -> Expr:
    return _unary(node, lambda x: ops.nn.leakyrelu(x, alpha), inputs)


def QLinearSoftmax(node: Node, *inputs: Any, opset: int, axis: int = -1) -> Expr:
    def softmax(x: Expr) -> Expr:
        if opset >= 13:
            return ops.nn.softmax(x, axis)
        rows = [*node.dims(x)[:axis], math.prod(node.dims(x)[axis:])]
        return node.reshape(ops.nn.softmax(node.reshape(x, rows)), node.dims(x))

    return _unary(node, softmax, inputs)


def QLinearGlobalAveragePool(node: Node, *inputs: Any, channels_last: int = 0) -> Expr:
    axes = range(2 - channels_last, node.rank(inputs[0]) - channels_last)
    return _unary(node, lambda x: ops.mean(x, axes, keepdims=True), inputs)


def QLinearAveragePool(node: Node, *inputs: Any, channels_last: int = 0, **attributes: Any) -> Expr:
    def pool(x: Expr) -> Expr:
        return convolution_pooling.AveragePool(node, x, **attributes)

    return _unary(node, _with_channels_first(node, pool, channels_last), inputs)


def QLinearConcat(node: Node, scale: Expr, zero: Expr, *inputs: Expr, axis: int) -> Expr:
    parts = [_real(node, *_given(inputs[at : at + 3], 3)) for at in range(0, len(inputs), 3)]
    return ops.concat([_like(node, part, scale, zero, zero) for part in parts], axis)


def QLinearWhere(node: Node, *inputs: Any) -> Expr:
    condition, a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = _given(inputs, 9)
    chosen = ops.where(condition, _real(node, a, a_scale, a_zero), _real(node, b, b_scale, b_zero))
    return _like(node, chosen, scale, zero, a)


# Products of 8-bit tensors


def QLinearConv(
    node: Node, x: Expr, *inputs: Any, channels_last: int = 0, **attributes: Any
) -> Any:
    def convolve(image: Expr) -> Expr:
        return convolution_pooling.QLinearConv(node, image, *inputs, **attributes)

    return _with_channels_first(node, convolve, channels_last)(x)


def QGemm(node: Node, *inputs: Any, alpha: float = 1, transA: int = 0, transB: int = 0) -> Expr:
    a, a_scale, a_zero, b, b_scale, b_zero, bias, scale, zero = _given(inputs, 9, 6, 7, 8)
    a, b = transposed(a) if transA else a, transposed(b) if transB else b
    total = matmul.MatMulInteger(node, a, b, a_zero, b_zero)
    total = (total if bias is None else total + bias).astype("float32")
    if scale is None:
        return total * (a_scale * alpha * b_scale)
    return quantized(node, total * (a_scale * alpha * b_scale / scale), zero, node.dtype(zero or a))


def MatMulIntegerToFloat(
    node: Node,
    a: Expr,
    b: Expr,
    a_scale: Expr,
    b_scale: Expr,
    a_zero: Expr | None = None,
    b_zero: Expr | None = None,
    bias: Expr | None = None,
) -> Expr:
    total = matmul.MatMulInteger(node, a, b, a_zero, b_zero).astype("float32")
    result = total * (widened(a_scale) * widened(b_scale))
    return narrowed_like(result if bias is None else result + widened(bias), a_scale)


def DynamicQuantizeMatMul(
    node: Node, x: Expr, b: Expr, scale: Expr, zero: Expr | None = None, bias: Expr | None = None
) -> Expr:
    a, a_scale, a_zero = casting.DynamicQuantizeLinear(node, x)
    return MatMulIntegerToFloat(node, a, b, a_scale, scale, a_zero, zero, bias)


def MatMulInteger16(node: Node, a: Expr, b: Expr) -> Expr:
    is_unsigned = node.dtype(a) == node.dtype(b) == "uint16"
    return ops.matmul(a, b, "uint32" if is_unsigned else "int32")


def QAttention(
    node: Node,
    *inputs: Any,
    num_heads: int,
    scale: float = 0,
    unidirectional: int = 0,
    mask_filter_value: float = -10000,
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
) -> Any:
    refuse_if_given(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    x, weight, bias, x_scale, w_scale, mask, x_zero, w_zero, past = _given(inputs, 9, 5, 6, 7, 8)
    projected = MatMulIntegerToFloat(node, x, weight, x_scale, w_scale, x_zero, w_zero, bias)
    return contributed_attention.attention_of_projections(
        node,
        list(node.emit(ops.split(widened(projected), 3, -1))),
        (mask, past, None),
        node.dtype(bias),
        num_heads,
        scale,
        unidirectional,
        mask_filter_value,
    )


def QEmbedLayerNormalization(
    node: Node, ids: Expr, segments: Expr | None, *inputs: Any, epsilon: float = 1e-12
) -> Any:
    tables, mask, scales, zeros = inputs[:5], inputs[5], inputs[6:11], inputs[11:16]
    reals = [x and _real(node, x, *rest) for x, *rest in zip(tables, scales, zeros, strict=True)]
    operands: list[Any] = [ids, segments, *reals, mask]
    return contributed.EmbedLayerNormalization(node, *operands, epsilon=epsilon)


# Weights that are quantised in blocks


def _fields(node: Node, packed: Expr, bits: int) -> Expr:
    """A byte for each of the integers that lie side by side along the last axis of `packed`."""
    if bits == 8:
        return packed
    *rows, length = node.dims(packed)
    shifts = range(0, 8, bits)
    if isinstance(leaf := node.emit(packed), relax.Constant):
        # Folding the calls below would keep every step of a large weight until the import ends.
        return constant(Blocking(len(shifts), bits).unpacked(leaf.data.numpy(), -1))
    mask = relax.const((1 << bits) - 1, "uint8")
    parts = [
        ops.bitwise_and(ops.right_shift(packed, relax.const(n, "uint8")), mask) for n in shifts
    ]
    return node.reshape(ops.stack(parts, -1), [*rows, length * len(shifts)])


def _leading(x: Expr, count: Any) -> Expr:
    return ops.strided_slice(x, [-1], [0], [count], assume_inbound=True)


def _zero_points(node: Node, packed: Expr | None, scales: Expr, bits: int) -> Expr:
    """One for each scale, or else the middle of the range."""
    if packed is None:
        return relax.const(1 << bits - 1, "uint8")
    *rows, blocks = node.dims(scales)
    stored = node.reshape(packed, [*rows, tir.ceildiv(blocks * bits, 8)])
    return _leading(_fields(node, stored, bits), blocks)


def MatMulNBits(
    node: Node,
    x: Expr,
    weight: Expr,
    scales: Expr,
    zeros: Expr | None = None,
    g_idx: Expr | None = None,
    bias: Expr | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Expr:
    refuse_if_given(g_idx=g_idx, weight_prepacked=weight_prepacked)
    if bits not in (2, 4, 8) or block_size < 8 or block_size % 8:
        raise ONNXError(f"blocks of {block_size} integers of {bits} bits are not supported")
    blocks = -(-K // block_size)
    scales = node.reshape(scales, [N, blocks])
    integers = _fields(node, node.reshape(weight, [N, blocks * block_size * bits // 8]), bits)
    if spare := -K % block_size:
        x = ops.nn.pad(x, [*[0, 0] * (node.rank(x) - 1), 0, spare])
    offsets = None
    if zeros is not None and node.dtype(zeros) != "uint8":
        offsets = widened(node.reshape(zeros, [N, blocks])) - (1 << bits - 1)
    zero = _zero_points(node, zeros if offsets is None else None, scales, bits)
    real = casting.dequantized_blocks(node, integers, scales, zero, 1, block_size, bits, "float32")
    rows = wide = widened(x)
    if accuracy_level == _INT8_ACCURACY:
        rows = rounded_to_int8(wide, block_size)
    result = wide_matmul(rows, transposed(real))
    if offsets is not None:
        sums = ops.sum(node.reshape(wide, [*node.dims(x)[:-1], blocks, block_size]), -1)
        result -= sums @ transposed(offsets * widened(scales))
    return narrowed_like(result if bias is None else result + widened(bias), x)


def GatherBlockQuantized(
    node: Node,
    data: Expr,
    indices: Expr,
    scales: Expr,
    zeros: Expr | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Expr:
    if node.dtype(data) == "uint8":
        integers, zero = _fields(node, data, bits), _zero_points(node, zeros, scales, bits)
        real = casting.dequantized_blocks(
            node, integers, scales, zero, -1, block_size, bits, node.dtype(scales)
        )
    else:
        real = casting.DequantizeLinear(
            node, data, scales, zeros, axis=quantize_axis, block_size=block_size
        )
    return ops.take(real, indices, gather_axis)
