"""Rotary position embeddings, for models that apply them themselves and not through the cache.

A `rope_scaling` is the dictionary of that name in a model's configuration. Its "rope_type" is
"default", "gptj", "linear", "llama3", "llama4", "longrope" or "yarn".
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from ...builder import te
from ...ir import tir
from ...ir.tir import PrimExpr, intrinsic
from .. import op
from ..op.emission import refuse
from ..tensor import IntExpr, Tensor
from .rotary import Rotary, longrope_divisors, scaling_kind, split_heads


def switch_rope_freq_func(rope_scaling: Mapping[str, Any]) -> Callable[..., Any]:
    """The function that gives the cosine and the sine for `rope_scaling`, for your own kernels.

    It takes a position, a feature's index, the number of rotated features, theta and a dtype,
    and for "longrope" a buffer `ext_factors`. It returns the cosine, the sine, and a dictionary
    of variables to bind, which is always empty.
    """
    scaling_kind(rope_scaling)

    def cos_and_sin(
        s: PrimExpr, d: PrimExpr, d_range: int, theta: float, dtype: str, ext_factors: Any = None
    ) -> tuple[PrimExpr, PrimExpr, dict[tir.Var, PrimExpr]]:
        divisors = None if ext_factors is None else lambda pair: ext_factors[pair]
        rotary = Rotary(d_range, theta, rope_scaling, divisors=divisors)
        angle = tir.cast(s, "float32") * rotary.frequency(tir.convert(d))
        cos, sin = (intrinsic(name, angle) * rotary.amplitude for name in ("cos", "sin"))
        return cos.astype(dtype), sin.astype(dtype), {}

    return cos_and_sin


def llama_rope(
    qkv: Tensor,
    total_seq_len: IntExpr,
    theta: float,
    scale: float,
    num_q_heads: int,
    num_kv_heads: int,
    rope_scaling: Mapping[str, Any],
    rotary_dim: int | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Split a fused projection into rotated queries, rotated keys and values.

    Args:
        qkv: A tensor of (batch, tokens, query heads + 2 * key heads, features).
        total_seq_len: The length of the text, which ends with these tokens.
        theta: The base of the frequencies.
        scale: A factor for the positions.
        num_q_heads: The number of query heads.
        num_kv_heads: The number of key heads, and of value heads.
        rope_scaling: How the frequencies are stretched.
        rotary_dim: How many features of each head are rotated, by default all.
    """
    if qkv.ndim != 4 or qkv.shape[2] != num_q_heads + 2 * num_kv_heads:
        refuse(f"{qkv!r} lacks {num_q_heads} + 2 * {num_kv_heads} heads on axis 2 of 4")
    rotary = Rotary(rotary_dim or qkv.shape[-1], theta, rope_scaling, scale)

    def compute(fused: te.Tensor, total: Any) -> list[te.Tensor]:
        def rotate(head: Any, token: PrimExpr, d: PrimExpr) -> PrimExpr:
            return rotary.apply(head, total - fused.shape[1] + token, d)

        return split_heads(fused, num_q_heads, num_kv_heads, rotate)

    return op.tensor_expr_op(compute, "llama_rope", [qkv, total_seq_len])


def _with_position_map(
    rotary: Rotary, head_dim: int, q_heads: int, kv_heads: int, dtype: str
) -> tir.PrimFunc:
    length = tir.Var("seq_len", "int64")
    qkv = te.placeholder((length, q_heads + 2 * kv_heads, head_dim), dtype, "qkv")
    positions = te.placeholder((length,), "int32", "position_map")
    last = is_on = tir.Var("apply_rope", "int64")
    if scaling_kind(rotary.scaling) == "longrope":
        last, is_on = te.placeholder((rotary.width,), "float32", "ext_factors"), tir.const(1)
        divisors = longrope_divisors(rotary.scaling, last, rotary.width, length)
        rotary = replace(rotary, divisors=divisors)

    def rotate(head: Any, token: PrimExpr, d: PrimExpr) -> PrimExpr:
        return tir.if_then_else(is_on > 0, rotary.apply(head, positions(token), d), head(d))

    parts = split_heads(qkv, q_heads, kv_heads, rotate)
    return te.create_prim_func([qkv, positions, *parts, last]).with_attr(
        "global_symbol", "fused_rope"
    )


def llama_rope_with_position_map(
    theta: float,
    scale: float,
    head_dim: int,
    num_q_heads: int,
    num_kv_heads: int,
    dtype: str,
    rope_scaling: Mapping[str, Any],
    rotary_dim: int | None = None,
) -> tir.PrimFunc:
    """`llama_rope` as a kernel `(qkv, position_map, q, k, v, apply_rope)`, without a batch axis.

    `head_dim` and `dtype` describe `qkv`, and the int32 `position_map` has each token's position.
    With `apply_rope` 0 it only splits. For "longrope", the last parameter is the factors instead.
    """
    rotary = Rotary(rotary_dim or head_dim, theta, rope_scaling, scale)
    return _with_position_map(rotary, head_dim, num_q_heads, num_kv_heads, dtype)


def llama4_rope_with_position_map(
    theta: float,
    scale: float,
    head_dim: int,
    num_q_heads: int,
    num_kv_heads: int,
    dtype: str,
    rope_scaling: Mapping[str, Any],
    rotary_dim: int | None = None,
) -> tir.PrimFunc:
    """`llama_rope_with_position_map` as a private kernel that rotates neighbours together."""
    rotary = Rotary(rotary_dim or head_dim, theta, rope_scaling, scale, interleaves=True)
    kernel = _with_position_map(rotary, head_dim, num_q_heads, num_kv_heads, dtype)
    return kernel.without_attr("global_symbol")
