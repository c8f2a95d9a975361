"""Normalisation, attention and the sinusoidal embedding of timesteps."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ... import ops
from ...ir import relax
from ..tensor import IntExpr, Tensor, get_default_dtype, wrap_nested
from . import arithmetic, shapes
from .emission import emit


def _or_filled(given: Tensor | None, shape: Sequence[IntExpr], value: int, dtype: str) -> Tensor:
    if given is not None:
        return given
    sizes = [size for size in shape if isinstance(size, int)]
    if len(sizes) < len(shape):
        return shapes.full(shape, value, dtype)
    return Tensor(_expr=relax.const(np.full(sizes, value), dtype))


def layer_norm(
    x: Tensor,
    normalized_shape: IntExpr | Sequence[IntExpr],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    name: str = "layer_norm",
) -> Tensor:
    """Standardise the last axes of a tensor.

    Args:
        x: The tensor.
        normalized_shape: The sizes of those axes.
        weight: The factors for the result, of that shape.
        bias: What to add to it, of that shape.
        eps: What to add to the variance.
        name: The name of the result.
    """
    shape = normalized_shape if isinstance(normalized_shape, Sequence) else [normalized_shape]
    affine = _or_filled(weight, shape, 1, x.dtype), _or_filled(bias, shape, 0, x.dtype)
    return emit(name, ops.nn.layer_norm, x, *affine, list(range(-len(shape), 0)), eps)


def rms_norm(
    x: Tensor,
    weight: Tensor,
    axes: int | Sequence[int],
    epsilon: float = 1e-5,
    name: str = "rms_norm",
) -> Tensor:
    """Compute `x / sqrt(mean(x * x) + epsilon) * weight`.

    Args:
        x: The tensor.
        weight: The factors for the result.
        axes: The axes that the mean covers.
        epsilon: What to add to the mean square.
        name: The name of the result.
    """
    return emit(name, ops.nn.rms_norm, x, weight, axes, epsilon)


def group_norm(
    x: Tensor,
    num_groups: int,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float = 1e-5,
    channel_axis: int = 1,
    axes: Sequence[int] | None = None,
    name: str = "group_norm",
) -> Tensor:
    """Standardise each group of channels.

    Args:
        x: The tensor.
        num_groups: The number of groups.
        weight: The factor for each channel of the result.
        bias: What to add to each channel.
        eps: What to add to the variance.
        channel_axis: The axis of the channels.
        axes: The other axes that the statistics cover; by default all but the first.
        name: The name of the result.
    """
    if axes is None:
        axes = [axis for axis in range(1, x.ndim) if axis != channel_axis % x.ndim]
    channels = x.shape[channel_axis:][:1]
    affine = _or_filled(weight, channels, 1, x.dtype), _or_filled(bias, channels, 0, x.dtype)
    return emit(name, ops.nn.group_norm, x, *affine, num_groups, channel_axis, axes, eps)


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    is_causal: bool | None = False,
    scale: float | None = None,
    name: str = "scaled_dot_product_attention",
) -> Tensor:
    """`softmax(query @ key.T * scale + attn_mask) @ value`, for each head.

    Args:
        query: A tensor of (batch, queries, heads, features).
        key: A tensor of (batch, keys, heads, features). Several query heads may share a head.
        value: A tensor with the first three sizes of `key`.
        attn_mask: Broadcasts to (batch, heads, queries, keys). If it holds bools, a query sees
            the keys for which it is true.
        is_causal: Whether the query at position `i` sees only the keys up to position `i`.
        scale: By default one over the root of the number of features.
        name: The name of the result.
    """
    if attn_mask is not None and attn_mask.dtype == "bool":
        seen, hidden = (Tensor.from_scalar(each, query.dtype) for each in (0, -math.inf))
        attn_mask = arithmetic.where(attn_mask, seen, hidden)
    causal_mask = "TopLeft" if is_causal else None
    return emit(name, ops.nn.attention, query, key, value, attn_mask, scale, causal_mask)


def get_timestep_embedding(
    x: Tensor,
    embedding_dim: int,
    flip_sin_to_cos: bool = False,
    downscale_freq_shift: float = 1,
    scale: float = 1,
    max_period: int = 10000,
    name: str = "get_timestep_embedding",
) -> Tensor:
    """The sines and cosines that diffusion models use for timesteps, in the default dtype.

    Args:
        x: A vector of timesteps.
        embedding_dim: The length of each row of the result. An odd one ends with a zero.
        flip_sin_to_cos: Whether the cosines come first.
        downscale_freq_shift: Frequency `i` of `n` is `max_period ** (-i / (n - this))`.
        scale: A factor for the angles.
        max_period: Sets the lowest frequency.
        name: The name of the result.
    """
    count = embedding_dim // 2
    steps = ops.expand_dims(ops.astype(x._expr, "float32"), 1)
    exponents = relax.const(-math.log(max_period)) * ops.arange(count, dtype="float32")
    frequencies = ops.exp(exponents / relax.const(count - downscale_freq_shift, "float32"))
    angles = steps * ops.expand_dims(frequencies, 0)
    if scale != 1:
        angles = relax.const(scale, "float32") * angles
    halves = [ops.sin(angles), ops.cos(angles)]
    embedding = ops.concat(halves[::-1] if flip_sin_to_cos else halves, -1)
    if embedding_dim % 2:
        embedding = ops.nn.pad(embedding, [0, 0, 0, 1])
    return wrap_nested(ops.astype(embedding, get_default_dtype()), name)
