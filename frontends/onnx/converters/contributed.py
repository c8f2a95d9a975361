"""The fused layers of ONNX Runtime's domain `com.microsoft`, as its optimisers write them.

Each becomes the operators that it was fused from, and Weft's own passes fuse those again.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnx import TensorProto

from .... import ops
from ....ir.relax import Expr
from ....ops.linalg.matmul import transposed
from ...composite_ops import gemm, narrowed_like, wide_gemm, widened
from ..node import Node, in_float32, refuse_if_given
from . import creation, detection, elementwise, indexing, normalization
from .attention import rows_at
from .convolution_pooling import wide_convolution

# Activations


def Gelu(node: Node, x: Expr) -> Expr:
    return ops.nn.gelu(x)


@in_float32
def BiasGelu(node: Node, x: Expr, bias: Expr) -> Expr:
    return ops.nn.gelu(x + bias)


@in_float32
def FastGelu(node: Node, x: Expr, bias: Expr | None = None) -> Expr:
    return ops.nn.gelu_tanh(x if bias is None else x + bias)


@in_float32
def QuickGelu(node: Node, x: Expr, *, alpha: float = 1.702) -> Expr:
    return ops.nn.silu(x) if alpha == 1 else x * ops.sigmoid(x * alpha)


@in_float32
def BiasSplitGelu(node: Node, x: Expr, bias: Expr) -> Expr:
    values, gates = node.emit(ops.split(x + bias, 2, -1))
    return values * ops.nn.gelu(gates)


@in_float32
def BiasAdd(node: Node, x: Expr, bias: Expr, skip: Expr) -> Expr:
    return x + bias + skip


@in_float32
def ScaledSiLU(node: Node, x: Expr, scale: Expr | None = None, *, alpha: float = 1) -> Expr:
    return ops.nn.silu(x * (alpha if scale is None else node.scalar(scale, node.dtype(x))))


def GatedAdd(node: Node, x: Expr, y: Expr, gate: Expr, gate_weight: Expr | None = None) -> Expr:
    refuse_if_given(gate_weight=gate_weight)
    return x + y * gate  # The definition rounds the product.


# Norms


def _skip_sum(node: Node, x: Expr, skip: Expr, bias: Expr | None) -> Expr:
    total = widened(x) + widened(skip)
    return node.emitter.with_shape(total if bias is None else total + widened(bias), node.dims(x))


def SkipLayerNormalization(
    node: Node,
    x: Expr,
    skip: Expr,
    gamma: Expr,
    beta: Expr | None = None,
    bias: Expr | None = None,
    *,
    epsilon: float = 1e-12,
) -> Any:
    total = _skip_sum(node, x, skip, bias)
    gamma, beta = gamma.astype(node.dtype(total)), beta and beta.astype(node.dtype(total))
    result, *statistics = normalization.LayerNormalization(
        node, total, gamma, beta, axis=-1, epsilon=epsilon, stash_type=TensorProto.FLOAT
    )
    return narrowed_like(result, x), *statistics, narrowed_like(total, x)


def SkipSimplifiedLayerNormalization(
    node: Node,
    x: Expr,
    skip: Expr,
    gamma: Expr,
    bias: Expr | None = None,
    *,
    epsilon: float = 1e-12,
) -> Any:
    total = _skip_sum(node, x, skip, bias)
    result = ops.nn.rms_norm(total, gamma.astype(node.dtype(total)), -1, epsilon)
    factor = ops.rsqrt(ops.mean(total * total, -1, True) + epsilon).astype("float32")
    return narrowed_like(result, x), ops.zeros_like(factor), factor, narrowed_like(total, x)


def EmbedLayerNormalization(
    node: Node,
    tokens: Expr,
    segments: Expr | None,
    word_table: Expr,
    position_table: Expr,
    segment_table: Any,
    gamma: Expr,
    beta: Expr,
    mask: Expr | None = None,
    positions: Expr | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> Any:
    batch, length = node.dims(tokens)
    total = widened(rows_at(node, word_table, tokens))
    total += widened(rows_at(node, position_table, positions or ops.arange(length)))
    if segments is not None:
        total += widened(rows_at(node, segment_table, segments))
    total = node.emitter.with_shape(total, [batch, length, node.dims(word_table)[1]])
    parameters = (each.astype(node.dtype(total)) for each in (gamma, beta))
    result = ops.nn.layer_norm(total, *parameters, -1, epsilon)
    lengths = (
        ops.sum(ops.equal(mask, 1).astype("int32"), 1) if mask else ops.zeros([batch], "int32")
    )
    return narrowed_like(result, word_table), lengths, narrowed_like(total, word_table)


@in_float32
def GatedRMSNorm(
    node: Node, x: Expr, scale: Expr, gate: Expr, *, activation: str = "silu", epsilon: float = 1e-5
) -> Expr:
    (*outer, hidden), (size,) = node.dims(x), node.dims(scale)
    normalized = ops.nn.rms_norm(
        node.reshape(x, [*outer, hidden // size, size]), scale, -1, epsilon
    )
    function = {"silu": ops.nn.silu, "swish": ops.nn.silu, "sigmoid": ops.sigmoid}[activation]
    return node.reshape(normalized, node.dims(x)) * function(gate)


@in_float32
def GroupNorm(
    node: Node,
    x: Expr,
    gamma: Expr,
    beta: Expr,
    *,
    groups: int,
    activation: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> Expr:
    channels, axes = (3, [1, 2]) if channels_last else (1, [2, 3])
    result = ops.nn.group_norm(x, gamma, beta, groups, channels, axes, epsilon)
    return ops.nn.silu(result) if activation else result


@in_float32
def SkipGroupNorm(
    node: Node, x: Expr, gamma: Expr, beta: Expr, skip: Expr, bias: Any = None, **attributes: Any
) -> Any:
    channels = 3 if attributes.get("channels_last", 1) else 1
    if node.rank(skip) == 2:
        skip = ops.expand_dims(skip, [1, 2] if channels == 3 else [2, 3])
    total = _skip_sum(node, x, skip, bias and node.along(bias, channels, 4))
    return GroupNorm(node, total, gamma, beta, **attributes), total


# Products


def FusedMatMul(
    node: Node,
    a: Expr,
    b: Expr,
    *,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Expr:
    def arranged(x: Expr, is_transposed: int, has_batch_inside: int) -> Expr:
        rank = node.rank(x)
        x = ops.permute_dims(x, [*range(1, rank - 1), 0, rank - 1]) if has_batch_inside else x
        return transposed(x) if is_transposed and rank > 1 else x

    return gemm(arranged(a, transA, transBatchA), arranged(b, transB, transBatchB), alpha=alpha)


TransposeMatMul = FusedMatMul


def GemmFastGelu(node: Node, x: Expr, weight: Expr, bias: Expr | None = None) -> Expr:
    return narrowed_like(ops.nn.gelu_tanh(wide_gemm(x, weight, bias)), x)


def FusedGemm(
    node: Node,
    a: Expr,
    b: Expr,
    c: Expr | None = None,
    *,
    activation: str,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
) -> Expr:
    result = wide_gemm(
        transposed(a) if transA else a, transposed(b) if transB else b, c, alpha, beta
    )
    function, defaults = elementwise.activation(activation)
    given = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    parameters = {
        key: value for key, value in given.items() if key in defaults and value is not None
    }
    return narrowed_like(function(node, result, **defaults | parameters), a)


def FusedConv(
    node: Node,
    x: Expr,
    weight: Expr,
    bias: Expr | None = None,
    skip: Expr | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **attributes: Any,
) -> Expr:
    result = wide_convolution(node, x, weight, bias, **attributes)
    result = result if skip is None else result + widened(skip)
    if activation:
        function, defaults = elementwise.activation(activation)
        parameters = dict(zip(defaults, activation_params, strict=False))
        result = function(node, node.emit(result), **defaults | parameters)
    return narrowed_like(result, x)


def NhwcConv(
    node: Node, x: Expr, weight: Expr, bias: Expr | None = None, **attributes: Any
) -> Expr:
    rank = node.rank(x)
    x, weight = (ops.permute_dims(each, [0, rank - 1, *range(1, rank - 1)]) for each in (x, weight))
    result = wide_convolution(node, x, weight, bias, **attributes)
    return narrowed_like(ops.permute_dims(result, [0, *range(2, rank), 1]), x)


# Operators that later became part of ONNX


def GatherND(node: Node, data: Expr, indices: Expr) -> Expr:
    return indexing.GatherND(node, data, indices)


def Trilu(node: Node, x: Expr, k: Expr | None = None, *, upper: int = 1) -> Expr:
    return creation.Trilu(node, x, k, upper=upper)


def GridSample(
    node: Node,
    x: Expr,
    grid: Expr,
    *,
    align_corners: int = 0,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
) -> Expr:
    options = {"align_corners": align_corners, "mode": mode, "padding_mode": padding_mode}
    return detection.GridSample(node, x, grid, **options)
