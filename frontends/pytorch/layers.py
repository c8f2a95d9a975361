"""Converters of the normalisation layers, softmax, dropout and attention."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ... import ops
from ...ir import structural_equal
from ...ir.relax import Expr
from ...ops.precision import working_dtype
from ...ops.rules import product
from ..composite_ops import wide_matmul, widened
from .converter_context import Converters, Site, dims_of, dtype_of, rank_of, with_an_axis

CONVERTERS = Converters()


@CONVERTERS.of("_softmax", "softmax.int")
def _softmax(site: Site, x: Expr, axis: int, *_: Any) -> Expr:
    return ops.nn.softmax(with_an_axis(site.tensor(x)), axis)


@CONVERTERS.of("_log_softmax", "log_softmax.int")
def _log_softmax(site: Site, x: Expr, axis: int, *_: Any) -> Expr:
    return ops.nn.log_softmax(with_an_axis(site.tensor(x)), axis)


def _in_one_dtype(site: Site, *operands: Any) -> list[Any]:
    """A half input may come with parameters or masks of float32, which must not be rounded."""
    dtypes = {dtype_of(each) for each in operands if each is not None}
    return [each if each is None or len(dtypes) == 1 else site.wide(each) for each in operands]


def _affine(site: Site, x: Expr, dims: Sequence[Any], weight: Any, bias: Any) -> list[Expr]:
    """A norm's input and its two parameters, with neutral ones for those that it lacks."""
    x, weight, bias = _in_one_dtype(site, x, weight, bias)
    pairs = ((weight, 1), (bias, 0))
    return [x, *[site.full(dims, value, dtype_of(x)) if p is None else p for p, value in pairs]]


def _statistics(site: Site, x: Expr, axes: Sequence[int], epsilon: float) -> list[Expr]:
    """The mean and the inverse deviation, which PyTorch keeps for its backward pass."""
    mean, factor = ops.mean(widened(x), axes), ops.rsqrt(ops.variance(widened(x), axes) + epsilon)
    return [ops.reshape(mean, site.dims_at(1)), ops.reshape(factor, site.dims_at(2))]


@CONVERTERS.of("native_layer_norm")
def _layer_norm(site: Site, x: Expr, shape: Any, weight: Any, bias: Any, epsilon: float) -> Any:
    axes = list(range(-len(shape), 0))
    result = ops.nn.layer_norm(*_affine(site, x, shape, weight, bias), axes, epsilon)
    return [result, *_statistics(site, x, axes, epsilon)]


@CONVERTERS.of("rms_norm")
def _rms_norm(site: Site, x: Expr, shape: Any, weight: Any, epsilon: float | None) -> Expr:
    epsilon = float(np.finfo(working_dtype(dtype_of(x))).eps) if epsilon is None else epsilon
    x, weight, _ = _affine(site, x, shape, weight, None)
    return ops.nn.rms_norm(x, weight, range(-len(shape), 0), epsilon)


@CONVERTERS.of("native_group_norm")
def _group_norm(site: Site, x: Expr, weight: Any, bias: Any, *sizes: Any) -> list[Expr]:
    batch, channels, area, groups, epsilon = sizes
    operands = _affine(site, x, [channels], weight, bias)
    groups = site.constant(groups, "number of groups")
    result = ops.nn.group_norm(*operands, groups, 1, range(2, rank_of(x)), epsilon)
    grouped = ops.reshape(x, (batch, groups, channels // groups * area))
    return [result, *_statistics(site, grouped, [2], epsilon)]


@CONVERTERS.of("_native_batch_norm_legit_functional", "_native_batch_norm_legit.default")
def _batch_norm(site: Site, x: Expr, weight: Any, bias: Any, *rest: Any) -> list[Expr]:
    mean, variance, training, momentum, epsilon = rest
    x, weight, bias, mean, variance = _in_one_dtype(site, x, weight, bias, mean, variance)
    operands = (*_affine(site, x, dims_of(x)[1:2], weight, bias), mean, variance)
    result = site.builder.emit(ops.nn.batch_norm(*operands, 1, epsilon, training=training))[0]
    if not training:
        return [
            result,
            site.full(site.dims_at(1), 0),
            site.full(site.dims_at(2), 0),
            mean,
            variance,
        ]
    axes = [0, *range(2, rank_of(x))]
    count = product(dims_of(x)[axis] for axis in axes).astype("float64")
    unbiased = ops.variance(site.wide(x), axes) * site.wide(count / (count - 1))
    pairs = ((site.wide(mean), ops.mean(site.wide(x), axes)), (site.wide(variance), unbiased))
    moved = [old * (1 - momentum) + new * momentum for old, new in pairs]
    return [result, *_statistics(site, x, axes, epsilon), *moved]


@CONVERTERS.of("_native_batch_norm_legit_no_training")
def _frozen_batch_norm(site: Site, *operands: Any) -> list[Expr]:
    return _batch_norm(site, *operands[:5], False, *operands[5:])[:3]


@CONVERTERS.of("_native_batch_norm_legit.no_stats")
def _stateless_batch_norm(site: Site, x: Expr, weight: Any, bias: Any, *options: Any) -> Any:
    axes, epsilon = [0, *range(2, rank_of(x))], options[-1]
    result = ops.nn.instance_norm(
        *_affine(site, x, dims_of(x)[1:2], weight, bias), 1, axes, epsilon
    )
    return [result, *_statistics(site, x, axes, epsilon)]


@CONVERTERS.of("native_dropout")
def _dropout(site: Site, x: Expr, rate: float, training: bool | None) -> list[Expr]:
    if training is not False and rate:
        site.refuse("is random; call `eval()` on the model first")
    return [x, site.full(site.dims, True, "bool")]


def _additive(site: Site, mask: Expr) -> Expr:
    is_bool = dtype_of(mask) == "bool"
    return ops.where(mask, site.tensor(0), site.tensor(-math.inf)) if is_bool else mask


@CONVERTERS.of("scaled_dot_product_attention")
def _attention(site: Site, q: Expr, k: Expr, v: Expr, mask: Any, *options: Any) -> Expr:
    rate, is_causal, scale = options[:3]
    if rate:
        site.refuse("is random with dropout; call `eval()` on the model first")
    *batch, _ = site.dims[:-2] or [1]
    q, k, v, mask = _in_one_dtype(site, q, k, v, None if mask is None else _additive(site, mask))

    def by_head(x: Expr) -> Expr:
        """`x` as (batch, heads, rows, columns)."""
        last = ([1] * 3 + dims_of(x))[-3:]
        if rank_of(x) == len(site.dims) == 4 and (
            x is mask or structural_equal(dims_of(x)[:1], batch)
        ):
            return x
        return ops.reshape(ops.broadcast_to(x, batch + last), [product(batch), *last])

    operands = [ops.permute_dims(by_head(each), [0, 2, 1, 3]) for each in (q, k, v)]
    bias = mask if mask is None or rank_of(mask) <= 3 else by_head(mask)
    causal_mask = "TopLeft" if is_causal else None
    result = ops.nn.attention(*operands, bias, site.constant(scale, "scale"), causal_mask)
    result = ops.permute_dims(result, [0, 2, 1, 3])
    return result if len(site.dims) == 4 else ops.reshape(result, site.dims)


@CONVERTERS.of("_scaled_dot_product_flash_attention_for_cpu")
def _flash_attention(site: Site, q: Expr, k: Expr, v: Expr, *options: Any) -> list[Expr]:
    """The second result, for the backward pass, is the logarithm of each softmax's divisor."""
    rate, is_causal, mask, scale = options
    batch, heads, rows, features = dims_of(q)
    _, shared, columns, _ = dims_of(k)
    grouped = ops.reshape(q, (batch, shared, heads // shared * rows, features))
    scores = wide_matmul(grouped, ops.permute_dims(k, [0, 1, 3, 2]))
    logits = ops.reshape(scores, (batch, heads, rows, columns))
    logits *= ops.rsqrt(site.wide(features)) if scale is None else site.wide(scale)
    logits = logits if mask is None else logits + site.wide(_additive(site, mask))
    if is_causal:
        logits += site.wide(_additive(site, ops.tril(ops.ones((rows, columns), "bool"))))
    greatest = ops.max(logits, -1)
    divisor = ops.sum(ops.exp(logits - ops.expand_dims(greatest, -1)), -1)
    logarithm = ops.where(greatest > -math.inf, greatest + ops.log(divisor), 0)
    return [_attention(site, q, k, v, mask, rate, is_causal, scale), logarithm]
