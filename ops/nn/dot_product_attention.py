"""Scaled dot-product attention, on tensors laid out as (batch, sequence, heads, features).

A query that may see no key at all gives zeros, as in PyTorch.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import numpy as np

from ... import ops
from ...builder import te
from ...builder.te.broadcast import broadcast_indices, same_size
from ...ir import IRError, node, relax, tir
from ...ir.relax import Expr, Fusion, StructInfo, TensorStructInfo
from ...ir.tir import PrimExpr, intrinsic, lowest
from ..base import TypedOperator
from ..elementwise.bases import known_dims, tensor_info_of, unbroadcast
from ..linalg.matmul import transposed
from ..precision import matmul_arrays, sum_array, widen, widen_array, working_dtype
from ..rules import (
    common_dtype,
    require,
    require_broadcasts,
    require_equal,
    require_float,
    require_integer,
    require_rank,
    tensor_info,
)
from ..signature import struct_info_of

UndefinedWeights = Literal["nan", "zero"] | None


@node
class _Attending(TypedOperator):
    fusion = Fusion.OUT_ELEMENTWISE_FUSABLE

    scale: float | None = None
    causal_mask: Literal["TopLeft", "BottomRight"] | None = None
    window_size: int | None = None

    def normalize(self) -> None:
        if self.window_size is not None and (self.window_size < 1 or self.causal_mask is None):
            raise IRError(f"`window_size` of R.{self.name} is positive and needs a `causal_mask`")

    def attended(self, q: TensorStructInfo, k: TensorStructInfo, v: TensorStructInfo) -> StructInfo:
        for name, info in (("the query", q), ("the key", k), ("the value", v)):
            require_rank(self, info, 4, name)
            require_float(self, info, name)
        dtype = common_dtype(self, q, k, v)
        if q.dims is None or k.dims is None or v.dims is None:
            return tensor_info(None, dtype, 4)
        for axis, what in ((0, "batch size"), (3, "number of features")):
            problem = f"needs one {what} in the query {{}} and the key {{}}"
            require_equal(self, q.dims[axis], k.dims[axis], problem, q, k)
        for axis, what in enumerate(("batch size", "length", "number of heads")):
            problem = f"needs one {what} in the key {{}} and the value {{}}"
            require_equal(self, k.dims[axis], v.dims[axis], problem, k, v)
        if not same_size(q.dims[2], k.dims[2]):
            problem = "needs the query's {} heads to be a multiple of the key's {}"
            require_equal(self, q.dims[2] % k.dims[2], 0, problem, q.dims[2], k.dims[2])
        return TensorStructInfo((*q.dims[:3], v.dims[3]), dtype)

    def limits(self, row: Any, column: Any, rows: Any, columns: Any) -> list[Any]:
        """List the conditions under which query `row` attends to key `column`."""
        if self.causal_mask is None:
            return []
        own = row if self.causal_mask == "TopLeft" else row + (columns - rows)
        return [column <= own] + ([column > own - self.window_size] if self.window_size else [])

    def attend_arrays(
        self, q: Any, k: Any, v: Any, bias: Any = None, undefined: UndefinedWeights = None
    ) -> np.ndarray:
        stored = q.dtype

        def rounded(x: np.ndarray) -> np.ndarray:
            return widen_array(x.astype(stored)) if undefined else x

        sharing = q.shape[2] // max(k.shape[2], 1)
        q, k, v = (widen_array(each).transpose(0, 2, 1, 3) for each in (q, k, v))
        k, v = k.repeat(sharing, 1), v.repeat(sharing, 1)
        scale = 1 / np.sqrt(q.dtype.type(q.shape[3])) if self.scale is None else self.scale
        logits = rounded(rounded(q @ k.swapaxes(2, 3)) * scale)
        if bias is not None:
            logits = rounded(logits + widen_array(bias))
        rows, columns = logits.shape[2:]
        seen = np.ones((rows, columns), bool)
        for limit in self.limits(np.arange(rows)[:, None], np.arange(columns), rows, columns):
            seen &= limit
        logits = np.where(seen, logits, -np.inf)
        limits = np.finfo(logits.dtype)
        greatest = logits.max(-1, keepdims=True, initial=-np.inf if undefined else limits.min)
        powers = np.exp(logits - greatest)
        if undefined == "zero":
            powers = np.where(np.isfinite(greatest), powers, 0)
        weights = powers / np.maximum(sum_array(powers, -1, keepdims=True), limits.tiny)
        if seen.all() or np.isfinite(v).all():
            return matmul_arrays(weights, v).transpose(0, 2, 1, 3)
        by_row = [
            matmul_arrays(weights[:, :, [row]][..., own], v[:, :, own])
            for row, own in enumerate(seen)
        ]
        return np.concatenate(by_row, 2).transpose(0, 2, 1, 3)

    def attend(
        self,
        q: te.Tensor,
        k: te.Tensor,
        v: te.Tensor,
        bias: Any,
        limits: Callable[..., list[Any]],
        undefined: UndefinedWeights = None,
    ) -> te.Tensor:
        batch, rows, heads, features = q.shape
        columns, shared_heads = k.shape[1:3]
        wide = working_dtype(q.dtype)
        shape = (batch, heads, rows, columns)
        scale = 1 / intrinsic("sqrt", features.astype(wide)) if self.scale is None else self.scale
        if self.scale is None and isinstance(features, tir.IntImm):
            scale = max(features.value, 1) ** -0.5
        d = te.reduce_axis((0, features), "d")
        j = te.reduce_axis((0, columns), "j")

        def shared(h: PrimExpr) -> PrimExpr:
            return h if same_size(heads, shared_heads) else h // (heads // shared_heads)

        def rounded(x: PrimExpr) -> PrimExpr:
            return widen(x.astype(q.dtype)) if undefined else x

        def score(b: PrimExpr, h: PrimExpr, i: PrimExpr, j: PrimExpr) -> PrimExpr:
            return te.sum(widen(q(b, i, h, d)) * widen(k(b, j, shared(h), d)), d)

        def logit(b: PrimExpr, h: PrimExpr, i: PrimExpr, j: PrimExpr) -> PrimExpr:
            value = rounded(rounded(scores(b, h, i, j)) * scale)
            if bias is not None:
                term = bias(*broadcast_indices(bias.shape, shape, (b, h, i, j)))
                value = rounded(value + widen(term))
            seen = limits(i, j)
            return tir.select(tir.logical_and(*seen), value, lowest(wide)) if seen else value

        def row_max(b: PrimExpr, h: PrimExpr, i: PrimExpr) -> PrimExpr:
            # Starting from a finite value keeps a row of minus infinity from giving NaN.
            return te.max(logits(b, h, i, j), j, init=None if undefined else tir.min_value(wide))

        def power(b: PrimExpr, h: PrimExpr, i: PrimExpr, j: PrimExpr) -> PrimExpr:
            # With exponentials that add up to at most one, a weighted sum of finite values cannot
            # overflow.
            margin = intrinsic("log", tir.maximum(columns, 1).astype(wide))
            exponent = logits(b, h, i, j) - greatest(b, h, i) - margin
            # A power that is nearly subnormal becomes zero, since some processors multiply those
            # a hundred times slower. In a row that is undefined, no exponent is a number above it.
            least = math.ceil(math.log(np.finfo(wide).tiny)) + 1
            is_zero = tir.Not(exponent >= least) if undefined == "zero" else exponent < least
            return tir.select(is_zero, 0, intrinsic("exp", tir.select(is_zero, 0, exponent)))

        def weighted_sum(b: PrimExpr, i: PrimExpr, h: PrimExpr, e: PrimExpr) -> PrimExpr:
            seen = limits(i, j.var)
            term = powers(b, h, i, j) * widen(v(b, j, shared(h), e))
            return te.sum(term, j, tir.logical_and(*seen) if seen else None)

        def row_factor(b: PrimExpr, h: PrimExpr, i: PrimExpr) -> PrimExpr:
            return 1 / tir.maximum(total(b, h, i), float(np.finfo(wide).tiny))

        def result(b: PrimExpr, i: PrimExpr, h: PrimExpr, e: PrimExpr) -> PrimExpr:
            return (weighted(b, i, h, e) * factor(b, h, i)).astype(q.dtype)

        scores = te.compute(shape, score, "scores")
        logits = te.compute(shape, logit, "logits")
        greatest = te.compute(shape[:3], row_max, "row_max")
        powers = te.compute(shape, power, "powers")
        total = te.compute(shape[:3], lambda b, h, i: te.sum(powers(b, h, i, j), j), "row_sum")
        factor = te.compute(shape[:3], row_factor, "row_factor")
        weighted = te.compute((batch, rows, heads, v.shape[3]), weighted_sum, "weighted")
        return te.compute(weighted.shape, result, "attention")


@node
class Attention(_Attending):
    """`softmax(query @ key.T * scale + bias) @ value` for each head.

    Tensors are (batch, sequence, heads, features), and `bias` broadcasts to (batch, heads,
    queries, keys). Several query heads may share a key head. `scale` defaults to one over
    the root of the features. A `causal_mask` aligns the first ("TopLeft") or the last
    ("BottomRight") query and key; a query then sees `window_size` keys, up to its own.
    The keys that it does not see add nothing to its result, even if their values are not finite.

    With `undefined_weights`, infinities and NaN behave as in the separate operators. The scores
    are rounded to the query's dtype after each step. Where a row's softmax is undefined, since a
    score is NaN or infinity or all are minus infinity, its weights are all "nan" or all "zero".
    """

    name = "nn.attention"

    undefined_weights: Literal["nan", "zero"] | None = None

    def infer(
        self,
        query: TensorStructInfo,
        key: TensorStructInfo,
        value: TensorStructInfo,
        bias: TensorStructInfo | None = None,
    ) -> StructInfo:
        result = self.attended(query, key, value)
        if bias is not None and bias.dims is not None and query.dims and key.dims:
            require_float(self, bias, "`bias`")
            full = (query.dims[0], query.dims[2], query.dims[1], key.dims[1])
            problem = "cannot broadcast the bias {} to {}"
            require(self, bias.ndim <= 4, problem, bias, full)
            require_broadcasts(self, bias.dims, full, problem, bias, full)
        return result

    def evaluate(self, query: Any, key: Any, value: Any, bias: Any = None) -> np.ndarray:
        return self.attend_arrays(query, key, value, bias, self.undefined_weights)

    def lower(
        self, query: te.Tensor, key: te.Tensor, value: te.Tensor, bias: te.Tensor | None = None
    ) -> te.Tensor:
        limits = partial(self.limits, rows=query.shape[1], columns=key.shape[1])
        return self.attend(query, key, value, bias, limits, self.undefined_weights)

    def gradient(
        self, upstream: Expr, query: Expr, key: Expr, value: Expr, bias: Expr | None = None
    ) -> tuple[Expr | None, ...]:
        dtype = tensor_info_of(query).dtype
        batch, rows, heads, features = known_dims(self, query)
        columns, shared_heads = known_dims(self, key)[1:3]
        sharing = None if same_size(heads, shared_heads) else heads // shared_heads

        def by_head(x: Expr, repeats: Any = None) -> Expr:
            x = ops.permute_dims(x, [0, 2, 1, 3])
            if repeats is None:
                return x
            rest = known_dims(self, x)[2:]
            copies = ops.broadcast_to(ops.expand_dims(x, 2), (batch, shared_heads, repeats, *rest))
            return ops.reshape(copies, (batch, heads, *rest))

        def by_position(x: Expr, repeats: Any = None) -> Expr:
            if repeats is not None:
                x = ops.sum(ops.reshape(x, (batch, shared_heads, repeats, columns, -1)), 2)
            return ops.permute_dims(x, [0, 2, 1, 3])

        q, k, v, above = (
            by_head(query),
            by_head(key, sharing),
            by_head(value, sharing),
            by_head(upstream),
        )
        scale = ops.rsqrt(ops.full((), features, dtype)) if self.scale is None else self.scale
        logits = q @ transposed(k) * scale
        logits = logits if bias is None else logits + bias
        row = ops.expand_dims(ops.arange(rows, dtype="int64"), 1)
        lengths = [ops.full((), size, "int64") for size in (rows, columns)]
        for seen in self.limits(row, ops.arange(columns, dtype="int64"), *lengths):
            logits = ops.where(seen, logits, -np.inf)
        weights = ops.nn.softmax(logits)
        if self.undefined_weights == "zero":
            weights = ops.where(ops.isnan(weights), 0, weights)
        elif self.undefined_weights is None:
            weights = ops.where(logits > -np.inf, weights, 0)
        by_weights = above @ transposed(v)
        by_logits = (by_weights - ops.sum(by_weights * weights, -1, keepdims=True)) * weights
        return (
            by_position(by_logits @ k * scale),
            by_position(transposed(by_logits) @ q * scale, sharing),
            by_position(transposed(weights) @ above, sharing),
            *([] if bias is None else [unbroadcast(by_logits, bias)]),
        )


def attention_bias(
    query: Expr,
    key: Expr,
    value: Expr,
    bias: Expr | None = None,
    scale: float | None = None,
    causal_mask: str | None = None,
    window_size: int | None = None,
) -> Expr:
    """Another name for `R.nn.attention`."""
    return ops.nn.attention(query, key, value, bias, scale, causal_mask, window_size)


def _rank(operand: Any) -> int:
    info = struct_info_of(relax.as_expr(operand))
    return info.ndim if isinstance(info, TensorStructInfo) else 0


class AttentionVarLen(_Attending):
    """`R.nn.attention` within each of several sequences that are packed end to end.

    The batch size is 1. `seqstart_q` and `seqstart_k` hold where each sequence starts, and
    then where the last one ends. The two greatest lengths do not affect the result.
    """

    name = "nn.attention_var_len"

    @classmethod
    def build(
        cls,
        queries: Expr,
        keys: Expr,
        values: Expr,
        seqstart_q: Expr,
        max_seqlen_q: Any,
        seqstart_k: Expr | None = None,
        max_seqlen_k: Any = None,
        scale: float | None = None,
        causal_mask: Any = None,
        window_size: int | None = None,
    ) -> Expr:
        seqstart_k = seqstart_q if seqstart_k is None else seqstart_k
        max_seqlen_k = max_seqlen_q if max_seqlen_k is None else max_seqlen_k
        if _rank(max_seqlen_q) == 1 and _rank(seqstart_k) != 1:
            # TVM prints both lists of starts before the lengths, unlike its own signature.
            max_seqlen_q, seqstart_k = seqstart_k, max_seqlen_q
        operands = (queries, keys, values, seqstart_q, max_seqlen_q, seqstart_k, max_seqlen_k)
        return relax.Call(cls(scale, causal_mask, window_size), operands)

    def infer(
        self,
        queries: TensorStructInfo,
        keys: TensorStructInfo,
        values: TensorStructInfo,
        seqstart_q: TensorStructInfo,
        max_seqlen_q: StructInfo,
        seqstart_k: TensorStructInfo,
        max_seqlen_k: StructInfo,
    ) -> StructInfo:
        result = self.attended(queries, keys, values)
        if queries.dims is not None:
            require_equal(self, queries.dims[0], 1, "needs a batch size of 1, not {}", queries)
        for name, starts in (("`seqstart_q`", seqstart_q), ("`seqstart_k`", seqstart_k)):
            require_integer(self, starts, name)
            require_rank(self, starts, 1, name)
        if seqstart_q.dims and seqstart_k.dims:
            problem = "needs as many starts of keys as of queries"
            require_equal(self, seqstart_q.dims[0], seqstart_k.dims[0], problem)
        return result

    def evaluate(self, q: Any, k: Any, v: Any, *layout: Any) -> np.ndarray:
        result = np.zeros((*q.shape[:3], v.shape[3]), working_dtype(q.dtype.name))
        seqstart_q, _, seqstart_k, _ = layout
        for index in range(len(seqstart_q) - 1):
            own, seen = slice(*seqstart_q[index : index + 2]), slice(*seqstart_k[index : index + 2])
            result[:, own] = self.attend_arrays(q[:, own], k[:, seen], v[:, seen])
        return result

    def lower(self, q: te.Tensor, k: te.Tensor, v: te.Tensor, *layout: Any) -> te.Tensor:
        seqstart_q, _, seqstart_k, _ = layout
        s = te.reduce_axis((0, seqstart_q.shape[0] - 1), "s")

        def for_each_query(starts: te.Tensor, end: int, name: str) -> te.Tensor:
            """One end of the sequence that each query is in; 0 if it is in none."""

            def bound(i: PrimExpr) -> PrimExpr:
                inside = tir.logical_and(seqstart_q(s) <= i, i < seqstart_q(s + 1))
                return te.sum(tir.select(inside, starts(s + end).astype("int64"), 0), s)

            return te.compute(q.shape[1:2], bound, name)

        first_row = for_each_query(seqstart_q, 0, "first_row")
        row_end = for_each_query(seqstart_q, 1, "row_end")
        first_column = for_each_query(seqstart_k, 0, "first_column")
        column_end = for_each_query(seqstart_k, 1, "column_end")

        def limits(i: PrimExpr, j: PrimExpr) -> list[Any]:
            rows, columns = row_end(i) - first_row(i), column_end(i) - first_column(i)
            column = j - first_column(i)
            return [
                column >= 0,
                column < columns,
                *self.limits(i - first_row(i), column, rows, columns),
            ]

        return self.attend(q, k, v, None, limits)
