"""Layers of diffusion models, with the parameter names of Hugging Face's diffusers."""

from __future__ import annotations

from typing import Any

from . import op
from .containers import ModuleList
from .layers import GroupNorm, Linear, SiLU
from .module import Module
from .op.emission import refuse
from .tensor import Tensor


class Timesteps(Module):
    """Applies `op.get_timestep_embedding` to a vector of timesteps.

    Args:
        num_channels: The length of each row of the result.
        flip_sin_to_cos: Whether the cosines come first.
        downscale_freq_shift: As for `op.get_timestep_embedding`.
    """

    def __init__(
        self, num_channels: int, flip_sin_to_cos: bool = False, downscale_freq_shift: float = 1
    ) -> None:
        self.num_channels = num_channels
        self.flip_sin_to_cos, self.downscale_freq_shift = flip_sin_to_cos, downscale_freq_shift

    def forward(self, x: Tensor) -> Tensor:
        options = self.flip_sin_to_cos, self.downscale_freq_shift
        return op.get_timestep_embedding(x, self.num_channels, *options)


def _activation(name: str) -> Module:
    if name != "silu":
        refuse(f'the activation of a TimestepEmbedding is "silu", not {name!r}')
    return SiLU()


class TimestepEmbedding(Module):
    """Two linear layers with an activation between them, for the result of `Timesteps`.

    Args:
        in_channels: The width of the input.
        time_embed_dim: The width between the layers.
        act_fn: The activation, which is "silu".
        out_dim: The width of the result, by default `time_embed_dim`.
        post_act_fn: "silu" for an activation after the second layer.
        cond_proj_dim: The width of a `condition`, which is projected and added to the input.
    """

    def __init__(
        self,
        in_channels: int,
        time_embed_dim: int,
        act_fn: str = "silu",
        out_dim: int | None = None,
        post_act_fn: str | None = None,
        cond_proj_dim: int | None = None,
    ) -> None:
        self.linear_1 = Linear(in_channels, time_embed_dim)
        self.cond_proj = Linear(cond_proj_dim, in_channels, bias=False) if cond_proj_dim else None
        self.act = _activation(act_fn)
        self.linear_2 = Linear(time_embed_dim, out_dim or time_embed_dim)
        self.post_act = _activation(post_act_fn) if post_act_fn else None

    def forward(self, sample: Tensor, condition: Tensor | None = None) -> Tensor:
        if condition is not None:
            if self.cond_proj is None:
                refuse("a TimestepEmbedding takes a condition only if it has a `cond_proj_dim`")
            sample = sample + self.cond_proj(condition)
        sample = self.linear_2(self.act(self.linear_1(sample)))
        return sample if self.post_act is None else self.post_act(sample)


class Attention(Module):
    """Multi-head attention with its four projections, as in diffusers.

    Call it as `layer(hidden_states, encoder_hidden_states=None, attention_mask=None)`, on tensors
    of (batch, sequence, channels). Without `encoder_hidden_states` it is self-attention.

    Args:
        query_dim: The channels of `hidden_states` and of the result.
        cross_attention_dim: The channels of `encoder_hidden_states`, by default `query_dim`.
        heads: The number of heads.
        dim_head: The channels of each head.
        bias: Whether the query, key and value projections have biases.
        norm_num_groups: If given, the input first passes a `GroupNorm` with that many groups.
        out_bias: Whether the output projection has a bias.
        scale_qk: Whether scores are divided by the square root of `dim_head`.
    """

    def __init__(
        self,
        query_dim: int,
        cross_attention_dim: int | None = None,
        heads: int = 8,
        dim_head: int = 64,
        bias: bool = False,
        norm_num_groups: int | None = None,
        out_bias: bool = True,
        scale_qk: bool = True,
    ) -> None:
        self.query_dim, self.cross_attention_dim = query_dim, cross_attention_dim or query_dim
        self.heads, self.dim_head, self.inner_dim = heads, dim_head, heads * dim_head
        self.scale_qk = scale_qk
        self.to_q = Linear(query_dim, self.inner_dim, bias)
        self.to_k = Linear(self.cross_attention_dim, self.inner_dim, bias)
        self.to_v = Linear(self.cross_attention_dim, self.inner_dim, bias)
        self.group_norm = GroupNorm(norm_num_groups, query_dim) if norm_num_groups else None
        self.to_out = ModuleList([Linear(self.inner_dim, query_dim, out_bias)])

    def forward(
        self,
        hidden_states: Tensor,
        encoder_hidden_states: Tensor | None = None,
        attention_mask: Tensor | None = None,
        **cross_attention_kwargs: Any,
    ) -> Tensor:
        """Attend to `encoder_hidden_states`, or else to `hidden_states` themselves.

        `attention_mask` is the `attn_mask` of `op.scaled_dot_product_attention`.
        Other keywords are ignored, as diffusers' default processor ignores them.
        """
        if self.group_norm is not None:
            hidden_states = self.group_norm(hidden_states, channel_axis=2, axes=[1])
        context = hidden_states if encoder_hidden_states is None else encoder_hidden_states
        projected = self.to_q(hidden_states), self.to_k(context), self.to_v(context)
        query, key, value = (x.reshape(*x.shape[:2], self.heads, self.dim_head) for x in projected)
        scale = None if self.scale_qk else 1.0
        mixed = op.scaled_dot_product_attention(query, key, value, attention_mask, scale=scale)
        return self.to_out(mixed.reshape(*mixed.shape[:2], self.inner_dim))
