"""A model that does nothing but attend through a paged KV cache, for Weft and for TVM.

Run as a program, it plays `STORY` on whatever `import tvm` gives, and prints the results as JSON.
"""

import json
import sys

import numpy as np

LAYERS, HEADS, KEY_HEADS, FEATURES = 2, 4, 2, 16


def export(nn, kv_cache, layer_partition, target="llvm", methods=("prefill", "decode"), **options):
    sizes = {"qk_head_dim": FEATURES, "v_head_dim": FEATURES, "rotary_dim": FEATURES}
    settings = sizes | {
        "attn_kind": "mha",
        "page_size": 16,
        "layer_partition": layer_partition([0, LAYERS]),
        "num_hidden_layers": LAYERS,
        "num_attention_heads": HEADS,
        "num_key_value_heads": KEY_HEADS,
        "mla_original_qk_head_dim": 0,
        "mla_original_v_head_dim": 0,
        "rope_mode": kv_cache.RopeMode.NORMAL,
        "rope_scale": 1,
        "rope_theta": 100,
        "rope_scaling": {},
        "rope_ext_factors": 0,
        "enable_disaggregation": False,
        "dtype": "float32",
        "target": target,
    }
    settings |= options

    class Model(nn.Module):
        def create(self, batch, tokens, slides):
            limits = {"max_batch_size": batch, "max_total_seq_len": tokens}
            return kv_cache.TIRPagedKVCache(
                **limits, prefill_chunk_size=tokens, support_sliding_window=slides, **settings
            )

        def prefill(self, qkv, cache):
            attend = cache.attention_with_fused_qkv
            results = [attend(layer, qkv * (1 + layer), HEADS, 0.2) for layer in range(LAYERS)]
            return nn.concat(results, 2), cache.get_query_positions(qkv.shape[0] * qkv.shape[1])

        decode = prefill

        def in_parts(self, qkv, cache):
            q, k, v = nn.split(qkv, [HEADS, HEADS + KEY_HEADS], 2)
            return *cache.self_attention(1, q, k, v, 0.2), *cache.cross_attention(
                1, q, FEATURES, 0.2
            )

    def step(*tokens):
        qkv = nn.spec.Tensor([*tokens, HEADS + 2 * KEY_HEADS, FEATURES], settings["dtype"])
        return {"qkv": qkv, "cache": nn.spec.Object(kv_cache.PagedKVCache)}

    steps = {name: step("n", 1) if name == "decode" else step(1, "n") for name in methods}
    limits = dict.fromkeys(["batch", "tokens", "slides"], int)
    return Model().export_tvm({"create": limits, **steps})[0]


STORY = [
    ("create", 3, 256, 0),
    ("kv_state_add_sequence", 0),
    ("prefill", [0], [21]),
    ("kv_state_fork_sequence", 0, 1, 18),
    ("kv_state_fork_sequence", 0, 2, -1),
    ("prefill", [2, 1, 0], [3, 17, 1]),
    ("decode", [0, 1, 2], [1, 1, 1]),
    ("kv_state_popn", 1, 5),
    ("kv_state_remove_sequence", 0),
    ("decode", [2, 1], [1, 1]),
    ("attention_kv_cache_get_total_sequence_length",),
    ("kv_state_popn", 1, 1),
    ("in_parts", [1], [1]),
    ("kv_state_popn", 1, 1),
    ("in_parts", [1, 2], [3, 2]),
    ("create", 1, 256, 1),
    ("kv_state_add_sequence", 7),
    ("attention_kv_cache_enable_sliding_window_for_seq", 7, 20, 3),
    *[("prefill", [7], [count]) for count in (15, 9, 1, 1, 30, 1, 4)],
    ("attention_kv_cache_get_total_sequence_length",),
]


def play():
    import tvm
    from tvm import relax
    from tvm.relax.frontend import nn
    from tvm.relax.frontend.nn.llm import kv_cache

    target, rng, results = tvm.target.Target("llvm"), np.random.default_rng(0), []
    mod = export(nn, kv_cache, relax.ShapeExpr, target, ["prefill", "decode", "in_parts"])
    vm = relax.VirtualMachine(tvm.compile(mod, target), tvm.cpu())
    shape = getattr(tvm.runtime, "ShapeTuple", None) or __import__("tvm_ffi").Shape

    def call(name, *args):
        function = tvm.get_global_func(f"vm.builtin.{name}")
        return function(cache, *(shape(x) if isinstance(x, list) else x for x in args))

    for name, *args in STORY:
        if name == "create":
            cache = vm[name](*(shape([each]) for each in args))
        elif "_kv_" in f"_{name}":
            results.append([call(name, *args) or 0])
        else:
            tokens = (sum(args[1]), 1) if name == "decode" else (1, sum(args[1]))
            qkv = rng.standard_normal((*tokens, HEADS + 2 * KEY_HEADS, FEATURES), "float32")
            call("kv_state_begin_forward", *args)
            results.append([x.numpy().tolist() for x in vm[name](tvm.runtime.tensor(qkv), cache)])
            call("kv_state_end_forward")
    return results


if __name__ == "__main__":
    json.dump(play(), sys.stdout)
