"""Attention and rotary embeddings, with the parts that ONNX Runtime's own operators share.

Inside this module, queries, keys and values are (batch, sequence, heads, features), as for
`R.nn.attention`. ONNX's caches have the heads before the sequence.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

from onnx import TensorProto

from .... import ops
from ....builder.te.broadcast import same_size
from ....ir import relax, tir
from ....ir.relax import Expr
from ....ops.precision import working_dtype
from ...composite_ops import narrowed_like, wide_matmul, widened
from ..node import Node
from .shapes import padded


def split_heads(node: Node, x: Expr, heads: Any) -> Expr:
    """(batch, sequence, hidden) as (batch, sequence, heads, features)."""
    batch, length, hidden = node.dims(x)
    return node.reshape(x, [batch, length, heads, hidden // heads])


def merge_heads(node: Node, x: Expr) -> Expr:
    batch, length, heads, features = node.dims(x)
    return node.reshape(x, [batch, length, heads * features])


def swap_heads(x: Expr) -> Expr:
    """Exchange the axes of the heads and of the sequence."""
    return ops.permute_dims(x, [0, 2, 1, 3])


def with_past(past: Expr | None, new: Expr) -> tuple[Expr, Expr]:
    """The keys or values to attend to, and the same in the layout of a cache."""
    if past is None:
        return new, swap_heads(new)
    present = ops.concat([past, swap_heads(new)], 2)
    return swap_heads(present), present


@dataclass
class DotProductAttention:
    """One use of attention. A converter adds its masks, and then asks for `result`."""

    node: Node
    query: Expr
    key: Expr
    value: Expr
    scale: float | None = None
    softcap: float = 0
    sink: Expr | None = None
    """For each head, a logit that takes a share of the softmax and has no value."""
    _biases: list[Expr] = field(default_factory=list)
    _causal_mask: str | None = None

    @property
    def rows(self) -> tir.PrimExpr:
        return self.node.dims(self.query)[1]

    @property
    def columns(self) -> tir.PrimExpr:
        return self.node.dims(self.key)[1]

    @property
    def _dtype(self) -> str:
        return working_dtype(self.node.dtype(self.query))

    def per_example(self, vector: Expr) -> Expr:
        """Integers for each example of the batch, shaped to broadcast against the scores."""
        return self.node.reshape(vector.astype("int64"), [self.node.dims(self.query)[0], 1, 1, 1])

    def add_bias(self, bias: Expr | None) -> None:
        if bias is not None:
            self._biases.append(bias.astype(self._dtype))

    def allow(self, is_seen: Expr, penalty: float = -math.inf) -> None:
        """Add `penalty` to the scores at which `is_seen` is false."""
        self.add_bias(ops.where(is_seen, 0, relax.const(penalty, self._dtype)))

    def allow_window(self, offset: Any, before: int = -1, after: int = 0) -> None:
        """Let query `i` see the keys around `offset + i`; -1 leaves one side unbounded.

        `offset` is a size, or a tensor from `per_example`.
        """
        if not isinstance(offset, Expr):
            offset = tir.cast(offset, "int64")
            is_last = same_size(offset, self.columns - self.rows)
            if (before, after) == (-1, 0) and (is_last or tir.is_const(offset, 0)):
                self._causal_mask = "BottomRight" if is_last else "TopLeft"
                return
            offset = self.node.scalar(offset)
        if before >= 0:
            self.allow(self._distances(offset) >= -before)
        if after >= 0:
            self.allow(self._distances(offset) <= after)

    def _distances(self, offset: Expr) -> Expr:
        return ops.arange(self.columns) - (ops.expand_dims(ops.arange(self.rows), 1) + offset)

    def result(self) -> Expr:
        """The weighted values. `R.nn.attention` computes them, unless it lacks a feature."""
        if not self.softcap and self.sink is None:
            bias = reduce(ops.add, self._biases) if self._biases else None
            operands = self.query, self.key, self.value, bias
            return ops.nn.attention(*operands, self.scale, self._causal_mask)
        weighted = self._by_shared_heads(self.weights(), widened(swap_heads(self.value)))
        return narrowed_like(swap_heads(weighted), self.query)

    # The steps one by one, which some operators have as outputs. None is rounded to a half float.

    def scores(self) -> Expr:
        features = self.node.scalar(self.node.dims(self.query)[3], self._dtype)
        keys = ops.permute_dims(self.key, [0, 2, 3, 1])
        products = self._by_shared_heads(swap_heads(self.query), keys)
        return products * (ops.rsqrt(features) if self.scale is None else self.scale)

    def capped_scores(self) -> Expr:
        scores = self.scores()
        return ops.tanh(scores / self.softcap) * self.softcap if self.softcap else scores

    def logits(self) -> Expr:
        logits = reduce(ops.add, self._biases, self.capped_scores())
        if self._causal_mask is None:
            return logits
        offset = 0 if self._causal_mask == "TopLeft" else self.columns - self.rows
        return ops.where(self._distances(self.node.scalar(offset)) <= 0, logits, -math.inf)

    def weights(self) -> Expr:
        """The softmax of the logits. A row that sees no key has zeros."""
        logits = self.node.emit(self.logits())
        weights = ops.nn.softmax(logits)
        greatest = ops.max(logits, -1, keepdims=True)
        if self.sink is not None:
            total = greatest + ops.log(ops.sum(ops.exp(logits - greatest), -1, keepdims=True))
            sink = self.node.along(self.sink.astype(self._dtype), 1, 4)
            weights = weights * ops.sigmoid(total - sink)
        return ops.where(ops.equal(greatest, -math.inf), 0, weights)

    def _by_shared_heads(self, left: Expr, right: Expr) -> Expr:
        """`left @ right`, where several heads of `left` may share one of `right`."""
        (batch, heads, rows, inner), (_, shared, _, columns) = map(self.node.dims, (left, right))
        grouped = self.node.reshape(left, [batch, shared, heads // shared * rows, inner])
        return self.node.reshape(wide_matmul(grouped, right), [batch, heads, rows, columns])


def Attention(
    node: Node,
    query: Expr,
    key: Expr,
    value: Expr,
    mask: Expr | None = None,
    past_key: Expr | None = None,
    past_value: Expr | None = None,
    key_lengths: Expr | None = None,
    *,
    is_causal: int,
    qk_matmul_output_mode: int,
    softcap: float,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
    softmax_precision: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
) -> Any:
    dtype, is_flat = node.dtype(query), node.rank(query) == 3
    query, key, value = (
        split_heads(node, x, heads) if is_flat else swap_heads(x)
        for x, heads in ((query, q_num_heads), (key, kv_num_heads), (value, kv_num_heads))
    )
    (key, present_key), (value, present_value) = (
        with_past(past_key, key),
        with_past(past_value, value),
    )
    dtypes = {dtype, node.dtype(value)}
    if softmax_precision == TensorProto.DOUBLE or len(dtypes) > 1:
        is_double = softmax_precision == TensorProto.DOUBLE or "float64" in dtypes
        common = "float64" if is_double else "float32"
        query, key, value = (each.astype(common) for each in (query, key, value))
    attention = DotProductAttention(node, query, key, value, scale, softcap)
    if mask is not None:
        _add_mask(node, attention, mask)
    offset = 0 if past_key is None else node.dims(past_key)[2]
    if key_lengths is not None:
        attention.allow(ops.arange(attention.columns) < attention.per_example(key_lengths))
        offset = attention.per_example(key_lengths) - node.scalar(attention.rows)
    attention.allow_window(offset, left_window_size, 0 if is_causal else right_window_size)
    result = attention.result().astype(dtype)
    outputs = (
        merge_heads(node, result) if is_flat else swap_heads(result),
        present_key,
        present_value,
    )
    if not node.wants(3):
        return outputs
    steps = attention.scores, attention.capped_scores, attention.logits, attention.weights
    return *outputs, steps[qk_matmul_output_mode]().astype(dtype)


def _add_mask(node: Node, attention: DotProductAttention, mask: Expr) -> None:
    """From opset 24 on, a mask may be too short, and then hides the last keys."""
    is_bool, dims = node.dtype(mask) == "bool", node.dims(mask)
    mask = mask if is_bool else mask.astype(working_dtype(node.dtype(attention.query)))
    if node.version >= 24 and dims:
        missing = tir.maximum(attention.columns - dims[-1], 0)
        widths = {len(dims) - 1: (node.scalar(0), node.scalar(missing))}
        hidden = relax.const(False if is_bool else -math.inf, node.dtype(mask))
        mask = padded(node, mask, widths, "constant", hidden)
        mask = node.emitter.with_shape(mask, [*dims[:-1], attention.columns])
    (attention.allow if is_bool else attention.add_bias)(mask)


def rotated(node: Node, x: Expr, cosines: Expr, sines: Expr, interleaved: int) -> Expr:
    """`x` with its first features rotated in pairs. The tables are (..., sequence, pairs)."""
    *outer, features = node.dims(x)
    pairs, wide = node.dims(cosines)[-1], node.emit(widened(x))
    cosines, sines = (
        ops.expand_dims(each.astype(node.dtype(wide)), -2) for each in (cosines, sines)
    )

    def part(start: Any, stop: Any, step: int = 1) -> Expr:
        return ops.strided_slice(wide, [3], [start], [stop], [step], assume_inbound=True)

    if interleaved:
        real, imaginary = part(0, pairs * 2, 2), part(1, pairs * 2, 2)
    else:
        real, imaginary = part(0, pairs), part(pairs, pairs * 2)
    parts: list[Expr] = [real * cosines - imaginary * sines, real * sines + imaginary * cosines]
    if interleaved:
        parts = [node.reshape(ops.stack(parts, -1), [*outer, pairs * 2])]
    if not same_size(features, pairs * 2):
        parts.append(part(pairs * 2, features))
    joined = ops.concat(parts, -1) if len(parts) > 1 else parts[0]
    return narrowed_like(node.emitter.with_shape(joined, node.dims(x)), x)


def rows_at(node: Node, table: Expr, positions: Expr) -> Expr:
    """The rows of a table at positions or token numbers. A negative one is an error."""
    beyond = node.scalar(node.dims(table)[0], node.dtype(positions))
    return ops.take(table, ops.where(positions < 0, beyond, positions), 0)


def RotaryEmbedding(
    node: Node,
    x: Expr,
    cosines: Expr,
    sines: Expr,
    positions: Expr | None = None,
    *,
    interleaved: int,
    rotary_embedding_dim: int,
    num_heads: Any = 0,
) -> Expr:
    is_flat = node.rank(x) == 3
    heads = split_heads(node, x, num_heads) if is_flat else swap_heads(x)
    pairs = (rotary_embedding_dim or node.dims(heads)[3]) // 2
    tables = [
        ops.strided_slice(each, [-1], [0], [pairs], assume_inbound=True)
        for each in (cosines, sines)
    ]
    if positions is not None:
        tables = [rows_at(node, each, positions) for each in tables]
    result = rotated(node, heads, tables[0], tables[1], interleaved)
    return merge_heads(node, result) if is_flat else swap_heads(result)
