"""A KV cache for several sequences, whose keys and values lie in pages that forks share."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any

from ... import ops
from ...builder import te
from ...ir import as_target, relax, structural_key, tir
from ...runtime.devices import DLPACK_DEVICE_TYPES
from ...runtime.dtypes import numpy_dtype
from ...runtime.kv_cache.layout import CREATE, PAGE_SIZE, Fields
from .. import op
from ..op.emission import emit, refuse
from ..tensor import IntExpr, Object, Tensor, unwrap
from ..tracing import emitting
from .position_embedding import llama_rope_with_position_map
from .rotary import Rotary, longrope_divisors, scaling_kind
from .step import Step, cast_field, view

__all__ = [
    "AttnKind",
    "PagedKVCache",
    "RopeMode",
    "TIRPagedKVCache",
    "llama_rope_with_position_map",
]

_OBJECT = relax.ObjectStructInfo()


class AttnKind(IntEnum):
    """What a cache holds: keys and values for each head, or one latent vector for all heads."""

    MHA = 0
    MLA = 1


class RopeMode(IntEnum):
    """Whether a cache rotates queries and keys. NORMAL and INLINE give the same attention."""

    NONE = 0
    NORMAL = 1
    INLINE = 2


@dataclass
class _Unpacked:
    """What the open function has read from a cache so far."""

    fields: Fields
    pools: list[Tensor] = field(default_factory=list)
    """The keys and the values, as the latest write returned them."""
    steps: dict[Any, Step] = field(default_factory=dict)


class PagedKVCache(Object):
    """A cache that a method takes as `spec.Object(PagedKVCache)`; `TIRPagedKVCache` makes one.

    Around each call of such a method, the caller runs `vm.builtin.kv_state_begin_forward` and
    `vm.builtin.kv_state_end_forward`. The first two axes of each tensor here are (1, tokens), with
    the tokens of one sequence after another, or (sequences, 1) for a step that only decodes.
    """

    _unpacked: _Unpacked | None = None

    def attention_with_fused_qkv(
        self, layer_id: IntExpr, qkv: Tensor, num_qo_heads: int, sm_scale: float | None = None
    ) -> Tensor:
        """Rotate the queries and the keys, add the keys and the values to the cache, and attend.

        Args:
            layer_id: The layer.
            qkv: A tensor of (batch, tokens, heads, features), in the dtype of the cache. Its heads
                are those of the queries, then of the keys, and then of the values.
            num_qo_heads: The number of query heads, a multiple of the number of key heads.
            sm_scale: The factor for the scores, by default one over the root of the features.

        Returns:
            A tensor of (batch, tokens, query heads, features).
        """
        step, flat = self._step_for(qkv)
        _, heads, features = flat.shape
        key_heads, odd = divmod(heads - num_qo_heads, 2)
        if odd or key_heads < 1 or num_qo_heads % key_heads:
            refuse(
                f"{heads} heads are not {num_qo_heads} query heads, and then "
                "key heads and as many value heads that those share equally"
            )
        q, k, v = step.split_and_rotate(flat, num_qo_heads, key_heads)
        unpacked = self._with_pools(key_heads, features, features, qkv.dtype)
        unpacked.pools = step.append(unpacked.pools, layer_id, k, v)
        pages = [*_layer_of(unpacked.pools, layer_id), step.plan.page_table]
        scale = features**-0.5 if sm_scale is None else sm_scale
        return _shaped_like(qkv, _attend(step, q, pages, "all", scale))[0]

    def self_attention(
        self, layer_id: IntExpr, q: Tensor, k: Tensor, v: Tensor, sm_scale: float
    ) -> tuple[Tensor, Tensor]:
        """Causal attention among the step's own tokens. It neither rotates nor stores anything.

        Args:
            layer_id: The layer, which has no effect on the result.
            q: The queries, of (batch, tokens, heads, features).
            k: The keys, in the same form.
            v: The values, in the same form.
            sm_scale: The factor for the scores.

        Returns:
            The result, and the base-2 logarithm of each query's sum of exponentials, in float32.
        """
        step, queries = self._step_for(q)
        keys, values = step.as_pages(_flat(k), True), step.as_pages(_flat(v), False)
        pages = [keys, values, step.own_page_table]
        result, lse = _shaped_like(q, _attend(step, queries, pages, "new", sm_scale))
        return result, lse

    def cross_attention(
        self, layer_id: IntExpr, q: Tensor, v_head_dim: int, sm_scale: float
    ) -> tuple[Tensor, Tensor]:
        """Attention to the tokens before the step; in a step that only decodes, to its own too.

        Args:
            layer_id: The layer.
            q: The queries, of (batch, tokens, heads, features), rotated already.
            v_head_dim: The number of features of the values.
            sm_scale: The factor for the scores.

        Returns:
            What `self_attention` returns.
        """
        step, queries = self._step_for(q)
        pools = self._with_pools("key_heads", q.shape[3], v_head_dim, q.dtype).pools
        pages = [*_layer_of(pools, layer_id), step.plan.page_table]
        result, lse = _shaped_like(q, _attend(step, queries, pages, "past", sm_scale))
        return result, lse

    def append_mla_kv(self, layer_id: IntExpr, kv: Tensor) -> PagedKVCache:
        """Add latent vectors to the cache. They are the keys, and their first features the values.

        Args:
            layer_id: The layer.
            kv: The latents, of (batch, tokens, 1, features).

        Returns:
            The cache to use from here on.
        """
        step, latents = self._step_for(kv)
        old = self._with_pools(1, kv.shape[3], "value_features", kv.dtype)
        keys, values = step.append(old.pools, layer_id, latents, latents)
        fields = old.fields._replace(keys=keys._expr, values=values._expr)
        with emitting() as builder:
            var = builder.match_cast(relax.Tuple(fields), _OBJECT, "kv_cache")
        cache = PagedKVCache(_expr=var, _name="kv_cache")
        cache._unpacked = _Unpacked(fields, [keys, values], old.steps)
        return cache

    def merge_attn_output_inplace(
        self,
        o_self_attn: Tensor,
        lse_self_attn: Tensor,
        o_cross_attn: Tensor,
        lse_cross_attn: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """Combine the results of `self_attention` and `cross_attention`.

        Args:
            o_self_attn: The first result of `self_attention`.
            lse_self_attn: Its second result.
            o_cross_attn: The first result of `cross_attention`.
            lse_cross_attn: Its second result.

        Returns:
            The attention over both sets of keys, in the same form.
        """
        greatest = lse_self_attn.maximum(lse_cross_attn)
        own, past = (op.exp((x - greatest) * math.log(2)) for x in (lse_self_attn, lse_cross_attn))
        total = own + past
        parts = [
            result.astype("float32") * op.unsqueeze(weight / total, -1)
            for result, weight in ((o_self_attn, own), (o_cross_attn, past))
        ]
        merged = (parts[0] + parts[1]).astype(o_self_attn.dtype)
        return merged, greatest + op.log(total) / math.log(2)

    def get_query_positions(self, total_length: IntExpr) -> Tensor:
        """Return the position of each of the step's tokens in its sequence, as int32.

        Args:
            total_length: The number of tokens in the step.
        """
        return self._step(total_length, is_decoding=False).positions()

    def _unpack(self) -> _Unpacked:
        if self._unpacked is None:
            with emitting() as builder:
                info = relax.TupleStructInfo([_OBJECT] * len(Fields._fields))
                self._unpacked = _Unpacked(
                    Fields(*builder.match_cast(self._expr, info, "kv_cache"))
                )
        return self._unpacked

    def _step(self, tokens: IntExpr, is_decoding: bool) -> Step:
        unpacked, key = self._unpack(), (structural_key(tokens), is_decoding)
        if key not in unpacked.steps:
            unpacked.steps[key] = Step(unpacked.fields, tokens, is_decoding)
        return unpacked.steps[key]

    def _step_for(self, x: Tensor) -> tuple[Step, Tensor]:
        """The step that has the tokens of `x`, and `x` with those along one axis."""
        flat = _flat(x)
        return self._step(flat.shape[0], type(x.shape[1]) is int and x.shape[1] == 1), flat

    def _with_pools(self, heads: Any, key_size: Any, value_size: Any, dtype: str) -> _Unpacked:
        """Check the pools against these sizes. A string stands for one that is not known here."""
        unpacked = self._unpack()
        sources = unwrap(unpacked.pools) or unpacked.fields[:2]
        known = [each.shape for each in unpacked.pools]
        wanted = [heads, key_size, value_size]
        if known:
            found = [known[0][1], known[0][3], known[1][4]]
            wanted = [
                old if type(new) is str else new for old, new in zip(found, wanted, strict=True)
            ]
            if list(map(str, wanted)) == list(map(str, found)) and dtype == unpacked.pools[0].dtype:
                return unpacked
        shape = ["layers", wanted[0], "pool_pages", wanted[1], PAGE_SIZE]
        keys = cast_field(sources[0], "keys", shape, dtype)
        values = cast_field(sources[1], "values", [*keys.shape[:3], PAGE_SIZE, wanted[2]], dtype)
        unpacked.pools = [keys, values]
        return unpacked


def _flat(x: Tensor) -> Tensor:
    if x.ndim != 4 or not all(isinstance(size, int) for size in x.shape[2:]):
        refuse(f"a KV cache takes (batch, tokens, heads, features) with constant heads, not {x!r}")
    return x.reshape(-1, *x.shape[2:])


def _shaped_like(x: Tensor, results: list[Tensor]) -> list[Tensor]:
    return [each.reshape(*x.shape[:2], *each.shape[1:]) for each in results]


def _layer_of(pools: list[Tensor], layer: IntExpr) -> list[Tensor]:
    return [
        view(pool, name, pool.shape[1:], layer * math.prod(pool.shape[1:]) * _itemsize(pool))
        for pool, name in zip(pools, ("key_pages", "value_pages"), strict=True)
    ]


def _itemsize(tensor: Tensor) -> int:
    return numpy_dtype(tensor.dtype).itemsize


def _attend(step: Step, q: Tensor, pages: list[Tensor], scope: str, scale: float) -> list[Tensor]:
    """The result for each token; unless `scope` is "all", its base-2 log-sum-exp too."""
    heads, key_heads = q.shape[1], pages[0].shape[0]
    group = heads // key_heads
    operands = step.as_rows(q, key_heads, group, scale), *pages, step.mask(scope, group)
    attended = emit("attention", ops.nn.paged_attention, *operands, return_lse=scope != "all")
    if scope == "all":
        return [step.as_tokens(attended, heads, group, q.dtype)]
    result, lse = attended
    return [
        step.as_tokens(result, heads, group, q.dtype),
        step.as_tokens(lse / math.log(2), heads, group, "float32"),
    ]


class TIRPagedKVCache(PagedKVCache):
    """Makes a cache when the exported function runs. Sizes may be symbolic.

    Args:
        attn_kind: "mha", or "mla" for latents that `append_mla_kv` adds; or that for each layer.
        max_batch_size: The most sequences in one step.
        max_total_seq_len: How many tokens all sequences together have room for.
        prefill_chunk_size: Has no effect: a step may have any number of tokens that fits.
        page_size: The unit of `get_num_available_pages`. The pages themselves hold 16 tokens.
        support_sliding_window: Whether sequences may get sliding windows.
        layer_partition: `[0, num_hidden_layers]`, since one cache holds all layers.
        num_hidden_layers: The number of layers.
        num_attention_heads: The number of query heads.
        num_key_value_heads: The number of key heads, and of value heads.
        qk_head_dim: The features of each query and key.
        v_head_dim: The features of each value.
        mla_original_qk_head_dim: Has no effect: `self_attention` takes any sizes.
        mla_original_v_head_dim: Has no effect either.
        rope_mode: Whether `attention_with_fused_qkv` rotates the queries and the keys.
        rope_scale: A factor for the positions.
        rope_theta: The base of the frequencies.
        rope_scaling: How they are stretched; see `position_embedding`.
        rope_ext_factors: For "longrope", a tensor of the factors for long texts and then those for
            short ones. The first apply if `max_total_seq_len` exceeds the model's original length.
        rotary_dim: How many features of each head are rotated, by default all.
        enable_disaggregation: Must be false.
        dtype: The dtype of the keys and the values.
        target: Its device holds the cache.
        name: The name of the variable.
    """

    def __init__(
        self,
        attn_kind: str | Sequence[str] = "mha",
        max_batch_size: IntExpr = 1,
        max_total_seq_len: IntExpr = 2048,
        prefill_chunk_size: IntExpr = 0,
        page_size: IntExpr = PAGE_SIZE,
        support_sliding_window: IntExpr = 0,
        layer_partition: Any = None,
        num_hidden_layers: int = 0,
        num_attention_heads: int = 0,
        num_key_value_heads: int = 0,
        qk_head_dim: int = 0,
        v_head_dim: int = 0,
        mla_original_qk_head_dim: int = 0,
        mla_original_v_head_dim: int = 0,
        rope_mode: int = RopeMode.NORMAL,
        rope_scale: float = 1,
        rope_theta: float = 10000,
        rope_scaling: Mapping[str, Any] | None = None,
        rope_ext_factors: Any = None,
        rotary_dim: int | None = None,
        enable_disaggregation: bool = False,
        dtype: str = "float32",
        target: Any = "llvm",
        name: str = "paged_kv_cache",
    ) -> None:
        kinds = {attn_kind} if isinstance(attn_kind, str) else set(attn_kind)
        if kinds not in ({"mha"}, {"mla"}):
            refuse(f'the layers of a KV cache are all "mha" or all "mla", not {sorted(kinds)}')
        stages = [int(each) for each in layer_partition or (0, num_hidden_layers)]
        if enable_disaggregation or stages != [0, num_hidden_layers]:
            refuse("a KV cache lives in one process, so it has one stage and no disaggregation")
        heads = 1 if kinds == {"mla"} else num_key_value_heads or num_attention_heads
        sizes = [num_hidden_layers, heads, qk_head_dim, v_head_dim or qk_head_dim]
        if min(sizes) < 1:
            refuse("a KV cache needs `num_hidden_layers`, `num_key_value_heads` and `qk_head_dim`")
        width = 0 if rope_mode == RopeMode.NONE else rotary_dim or qk_head_dim
        if width > qk_head_dim:
            refuse(f"cannot rotate {width} features of a head that has {qk_head_dim}")
        rotary = Rotary(width, rope_theta, (width and rope_scaling) or {}, rope_scale)
        device = as_target(target).kind
        call = ops.call_pure_packed(
            CREATE,
            relax.ShapeExpr(
                [max_batch_size, max_total_seq_len, page_size, support_sliding_window + 0]
            ),
            relax.ShapeExpr(sizes),
            relax.StringImm(str(dtype)),
            relax.StringImm(str(device) if device in DLPACK_DEVICE_TYPES else "cpu"),
            *unwrap(_rotation_tables(rotary, qk_head_dim, rope_ext_factors, max_total_seq_len)),
            int(rope_mode == RopeMode.INLINE),
            sinfo_args=_OBJECT,
        )
        super().__init__(_expr=call, _name=name)


def _rotation_tables(rotary: Rotary, features: int, factors: Any, length: IntExpr) -> Any:
    """The fields `rotation` and `partners` of a cache for `length` tokens."""
    is_long = scaling_kind(rotary.scaling) == "longrope"
    info = relax.as_expr(unwrap(factors) if is_long and factors is not None else 0).struct_info
    if is_long and not isinstance(info, relax.TensorStructInfo):
        refuse('the rope type "longrope" needs a tensor of `rope_ext_factors`')

    def compute(length: Any = None, factors: Any = None) -> list[te.Tensor]:
        own = rotary
        if is_long:
            own = replace(
                rotary, divisors=longrope_divisors(own.scaling, factors, own.width, length)
            )

        def entry(row: tir.PrimExpr, d: tir.PrimExpr) -> tir.PrimExpr:
            return tir.select(row == 0, own.signed_frequency(d), own.gain(d))

        partners = te.compute((features,), lambda d: own.partner(d).astype("int32"), "partners")
        return [te.compute((2, features), entry, "rotation"), partners]

    operands = [relax.PrimValue(length), factors] if is_long else []
    return op.tensor_expr_op(compute, "rotation_tables", operands)
