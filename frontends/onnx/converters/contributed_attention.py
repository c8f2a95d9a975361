"""The attention operators of ONNX Runtime's domain `com.microsoft`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from .... import ops
from ....builder.te.broadcast import same_size
from ....ir import tir
from ....ir.relax import Expr
from ....ops.rules import as_int, product
from ...composite_ops import wide_gemm, widened
from ..errors import ONNXError
from ..node import Node, in_float32, refuse_if_given
from . import attention as standard
from .attention import (
    DotProductAttention,
    merge_heads,
    rotated,
    rows_at,
    split_heads,
    swap_heads,
    with_past,
)
from .shapes import pieces


def _add_padding_mask(
    node: Node, attention: DotProductAttention, mask: Expr | None, penalty: float
) -> None:
    """Zeros mark the padding. A vector holds each example's end, and then perhaps its start."""
    if mask is None:
        return
    batch, dims = node.dims(attention.query)[0], node.dims(mask)
    if len(dims) in (2, 3):
        rows = dims[1] if len(dims) == 3 else 1
        mask = node.emitter.with_shape(mask, [*dims[:-1], attention.columns])
        attention.allow(node.reshape(mask > 0, [dims[0], 1, rows, attention.columns]), penalty)
        return
    if len(dims) != 1:
        raise ONNXError(f"a mask of {len(dims)} axes is not supported")
    length, count = node.scalar(dims[0]), node.scalar(batch)
    if not same_size(dims[0], batch):
        fits = ops.logical_or(ops.equal(length, count), ops.equal(length, count * 2))
        node.emitter.require(fits, "a vector mask has one or two elements for each example")
    bounds = ops.concat([mask, ops.zeros([batch], node.dtype(mask))])
    ends, starts = (ops.take(bounds, ops.arange(batch) + first) for first in (0, count))
    columns = ops.arange(attention.columns)
    is_inside = [columns >= attention.per_example(starts), columns < attention.per_example(ends)]
    attention.allow(ops.logical_and(*is_inside), penalty)


def Attention(
    node: Node,
    x: Expr,
    weights: Expr,
    bias: Expr | None = None,
    mask: Expr | None = None,
    past: Expr | None = None,
    attention_bias: Expr | None = None,
    past_sequence_length: Expr | None = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Sequence[int] = (),
    scale: float = 0,
    unidirectional: int = 0,
    mask_filter_value: float = -10000,
    do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
    past_present_share_buffer: int = 0,
) -> Any:
    refuse_if_given(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    sizes = node.sizes(qkv_hidden_sizes or [node.dims(weights)[1] // 3] * 3)
    biases = [None] * 3 if bias is None else pieces(node, bias, sizes, 0)
    projections = [
        wide_gemm(x, *each) for each in zip(pieces(node, weights, sizes, 1), biases, strict=True)
    ]
    options = num_heads, scale, unidirectional, mask_filter_value
    extras = mask, past, attention_bias
    return attention_of_projections(node, projections, extras, node.dtype(x), *options)


def attention_of_projections(
    node: Node,
    projections: Sequence[Expr],
    extras: Sequence[Any],
    dtype: str,
    num_heads: int,
    scale: float,
    unidirectional: int,
    mask_filter_value: float,
) -> tuple[Expr, Expr]:
    """The rest of `Attention`, whose `extras` are its mask, its past and its bias on the scores."""
    query, key, value = (split_heads(node, each, num_heads) for each in projections)
    mask, past, attention_bias = extras
    key, present_key = with_past(past and widened(ops.take(past, 0, 0)), key)
    value, present_value = with_past(past and widened(ops.take(past, 1, 0)), value)
    attention = DotProductAttention(node, query, key, value, scale or None)
    _add_padding_mask(node, attention, mask, mask_filter_value)
    attention.add_bias(attention_bias)
    if unidirectional:
        attention.allow_window(attention.columns - attention.rows)
    result = merge_heads(node, attention.result())
    return result.astype(dtype), ops.stack([present_key, present_value]).astype(dtype)


@in_float32
def MultiHeadAttention(
    node: Node,
    query: Expr,
    key: Any = None,
    value: Any = None,
    bias: Expr | None = None,
    mask: Expr | None = None,
    attention_bias: Expr | None = None,
    past_key: Expr | None = None,
    past_value: Expr | None = None,
    past_sequence_length: Expr | None = None,
    cache_indirection: Expr | None = None,
    *,
    num_heads: int,
    scale: float = 0,
    unidirectional: int = 0,
    mask_filter_value: float = -10000,
) -> Any:
    refuse_if_given(past_sequence_length=past_sequence_length, cache_indirection=cache_indirection)
    if key is None:  # The three are packed, along an axis before the features.
        query, key, value = (merge_heads(node, ops.take(query, n, 3)) for n in range(3))
    elif value is None:
        key, value = (merge_heads(node, ops.take(key, n, 3)) for n in range(2))
    operands = [query, key, value]
    if bias is not None:
        hidden = node.dims(query)[2]
        biases = pieces(node, bias, [hidden, hidden, node.dims(bias)[0] - hidden * 2], 0)
        # Keys and values with an axis for the heads come from a cache, and have their bias.
        operands = [
            x + b if node.rank(x) == 3 else x for x, b in zip(operands, biases, strict=True)
        ]
    query, key, value = (
        split_heads(node, x, num_heads) if node.rank(x) == 3 else swap_heads(x) for x in operands
    )
    (key, present_key), (value, present_value) = (
        with_past(past_key, key),
        with_past(past_value, value),
    )
    attention = DotProductAttention(node, query, key, value, scale or None)
    _add_padding_mask(node, attention, mask, mask_filter_value)
    attention.add_bias(attention_bias)
    if unidirectional:
        offset: Any = tir.cast(0 if past_key is None else node.dims(past_key)[2], "int64")
        if not same_size(offset + attention.rows, attention.columns):
            # In ONNX Runtime the last query sees every key, however many there are.
            is_last = ops.equal(ops.arange(attention.rows), node.scalar(attention.rows - 1))
            offsets = ops.where(is_last, node.scalar(attention.columns), node.scalar(offset))
            offset = ops.expand_dims(offsets, 1)
        attention.allow_window(offset)
    outputs = merge_heads(node, attention.result()), present_key, present_value
    return (*outputs, attention.logits()) if node.wants(3) else outputs


def _appended(node: Node, past: Expr | None, new: Expr, starts: Expr, capacity: Any) -> Expr:
    """A cache of `capacity` rows: each example's past up to its start, then `new`, then zeros."""
    batch, length, heads, features = node.dims(new)
    parts = [swap_heads(new), ops.zeros([batch, heads, 1, features], node.dtype(new))]
    rows, starts = ops.expand_dims(ops.arange(capacity), 1), node.reshape(starts, [batch, 1, 1, 1])
    # A row of `past` that does not exist gets an index that is out of bounds.
    held = node.scalar(0 if past is None else node.dims(past)[2])
    old = ops.where(rows < held, rows + node.scalar(length + 1), held + node.scalar(length + 1))
    sources = ops.where(rows < starts, old, ops.minimum(rows - starts, node.scalar(length)))
    joined = ops.concat(parts if past is None else [*parts, past], 2)
    return ops.gather_nd(joined, ops.broadcast_to(sources, [batch, heads, capacity, 1]), 2)


@in_float32
def GroupQueryAttention(
    node: Node,
    query: Expr,
    key: Any,
    value: Any,
    past_key: Expr | None,
    past_value: Expr | None,
    last_positions: Expr,
    total_length: Expr,
    cosines: Any = None,
    sines: Any = None,
    positions: Expr | None = None,
    attention_bias: Expr | None = None,
    head_sink: Expr | None = None,
    k_scale: Expr | None = None,
    v_scale: Expr | None = None,
    q_norm_weight: Expr | None = None,
    k_norm_weight: Expr | None = None,
    query_seqlens: Expr | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0,
    softcap: float = 0,
    causal: int = 1,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = -1,
    qk_output: int = 0,
    qk_norm_epsilon: float = 1e-6,
    q_norm_epsilon: float = 0,
    k_norm_epsilon: float = 0,
    sliding_window_cache: int = 0,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
) -> Any:
    refuse_if_given(
        k_quant_type=k_quant_type != "NONE",
        v_quant_type=v_quant_type != "NONE",
        sliding_window_cache=sliding_window_cache,
        query_seqlens=query_seqlens,
        qk_output=qk_output,
    )
    batch, length, hidden = node.dims(query)
    if key is None:  # The three are packed end to end.
        features = hidden // (num_heads + 2 * kv_num_heads)
        sizes = [features * heads for heads in (num_heads, kv_num_heads, kv_num_heads)]
        query, key, value = pieces(node, query, sizes, 2)
    query = split_heads(node, query, num_heads)
    key, value = (
        split_heads(
            node, node.emitter.with_shape(x, [batch, length, node.dims(x)[2]]), kv_num_heads
        )
        for x in (key, value)
    )
    if q_norm_weight is not None:
        query = ops.nn.rms_norm(query, q_norm_weight, -1, q_norm_epsilon or qk_norm_epsilon)
        key = ops.nn.rms_norm(key, k_norm_weight, -1, k_norm_epsilon or qk_norm_epsilon)
    # An example that is shorter than this step is a prompt, with padding at its end.
    ends = node.reshape(last_positions.astype("int64"), [batch, 1]) + 1
    starts = ops.maximum(ends - node.scalar(length), 0)
    (total,) = node.sizes(total_length)
    if do_rotary:
        counted = starts + ops.arange(length)
        if positions is not None:
            # For a prompt, ONNX Runtime counts up from the first of the given positions.
            is_prompt = ops.equal(node.scalar(total), node.scalar(length))
            given = node.emitter.with_shape(positions, [batch, length])
            counted = ops.where(is_prompt, counted + ops.take(given, 0), given)
        tables = rows_at(node, cosines, counted), rows_at(node, sines, counted)
        query, key = (rotated(node, x, *tables, rotary_interleaved) for x in (query, key))
    capacity = total if past_key is None else tir.maximum(total, node.dims(past_key)[2])
    present_key = node.emit(_appended(node, past_key, key, starts, capacity))
    present_value = node.emit(_appended(node, past_value, value, starts, capacity))
    key, value = (
        swap_heads(ops.strided_slice(x, [2], [0], [total], assume_inbound=True))
        for x in (present_key, present_value)
    )
    if head_sink is None and smooth_softmax == 1:
        head_sink = ops.zeros([1], "float32")
    attention = DotProductAttention(node, query, key, value, scale or None, softcap, head_sink)
    attention.add_bias(attention_bias)
    attention.allow(ops.arange(attention.columns) < attention.per_example(ends))
    before = local_window_size - 1 if local_window_size > 0 else -1
    attention.allow_window(attention.per_example(starts), before, 0 if causal else -1)
    return merge_heads(node, attention.result()), present_key, present_value


def RotaryEmbedding(
    node: Node,
    x: Expr,
    positions: Expr,
    cosines: Expr,
    sines: Expr,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1,
    is_packed_batching: int = 0,
) -> Expr:
    refuse_if_given(scale=scale != 1, is_packed_batching=is_packed_batching)
    if node.rank(positions) < 2 or tir.is_const(product(node.dims(positions)), 1):
        positions = node.scalar(positions) + ops.arange(node.dims(x)[-2])
    return standard.RotaryEmbedding(
        node,
        x,
        cosines,
        sines,
        positions,
        interleaved=interleaved,
        rotary_embedding_dim=rotary_embedding_dim,
        num_heads=num_heads or node.dims(x)[-1] // (node.dims(cosines)[1] * 2),
    )


def RelativePositionBias(
    node: Node,
    table: Expr,
    query_length: Expr,
    key_length: Expr,
    *,
    max_distance: int,
    is_bidirectional: int = 0,
) -> Expr:
    """T5's bias. Near distances have a bucket each, and far ones share logarithmic buckets."""
    (length,), (buckets, heads) = node.sizes(query_length), map(as_int, node.dims(table))
    problem = "RelativePositionBias needs as many keys as queries"
    node.emitter.require(ops.equal(node.scalar(length), node.scalar(key_length)), problem)
    ahead = ops.arange(length) - ops.expand_dims(ops.arange(length), 1)
    count = buckets // 2 if is_bidirectional else buckets
    distance, exact = ops.abs(ahead) if is_bidirectional else ops.maximum(-ahead, 0), count // 2
    ratio = ops.maximum(distance, exact).astype("float32") / exact
    far = (ops.log(ratio) / math.log(max_distance / exact) * (count - exact)).astype("int64")
    bucket = ops.where(distance < exact, distance, ops.minimum(far + exact, count - 1))
    bucket = ops.where(ahead > 0, bucket + count, bucket) if is_bidirectional else bucket
    # The table's elements are in column-major order.
    return ops.take(node.reshape(table, [1, heads, buckets]), bucket, 2)
