"""Compile a language model with a pipeline of one's own, and decode with its paged cache."""

import numpy as np
import tvm
from tvm import relax
from tvm.relax.frontend import nn
from tvm.relax.frontend.nn import op
from tvm.relax.frontend.nn.llm.kv_cache import PagedKVCache, RopeMode, TIRPagedKVCache
from tvm.s_tir import dlight
from tvm_ffi import Shape

target = tvm.target.Target("llvm")


class Model(nn.Module):
    def __init__(self):
        self.dtype = "float32"
        self.table, self.qkv = nn.Embedding(11, 16), nn.Linear(16, 32, bias=False)

    def embed(self, ids):
        return self.table(ids)

    def prefill(self, x, cache):
        batch, length, _ = x.shape
        qkv = op.reshape(self.qkv(x), (batch, length, 4, 8))
        mixed = cache.attention_with_fused_qkv(0, qkv, 2, sm_scale=0.3)
        return op.reshape(mixed, (batch, length, 16)).astype("float32"), cache

    def create(self, max_batch_size, max_total_seq_len, prefill_chunk_size, page_size):
        sizes = max_batch_size, max_total_seq_len, prefill_chunk_size, page_size
        heads = {"num_attention_heads": 2, "num_key_value_heads": 1, "qk_head_dim": 8}
        return TIRPagedKVCache(
            "mha",
            *sizes,
            layer_partition=relax.ShapeExpr([0, 1]),
            num_hidden_layers=1,
            **heads,
            rope_mode=RopeMode.NORMAL,
            rope_ext_factors=relax.prim_value(0),
            dtype=self.dtype,
            target=target,
        )


model = Model()
model.to("float16")
packed = {"$": {"param_mode": "packed", "effect_mode": "none"}}
limits = ["max_batch_size", "max_total_seq_len", "prefill_chunk_size", "page_size"]
methods = {
    "embed": {"ids": nn.spec.Tensor(["length"], "int32"), **packed},
    "prefill": {
        "x": nn.spec.Tensor([1, "length", 16], model.dtype),
        "cache": nn.spec.Object(object_type=PagedKVCache),
        **packed,
    },
    "create": {**dict.fromkeys(limits, int), "$": {"param_mode": "none", "effect_mode": "none"}},
}
mod, named = model.export_tvm(spec=nn.spec.ModuleSpec.from_raw(methods, model))


def steps(names):
    return [getattr(relax.transform, name)() for name in names.split()]


pipeline = tvm.transform.Sequential(
    [
        *steps("LegalizeOps AnnotateTIROpPattern FoldConstant FuseOps FuseTIR DeadCodeElimination"),
        dlight.ApplyDefaultSchedule(dlight.gpu.Matmul(), dlight.gpu.Fallback()),
        *steps("RewriteDataflowReshape ToNonDataflow RemovePurityChecking CallTIRRewrite"),
        *steps("StaticPlanBlockMemory RewriteCUDAGraph LowerAllocTensor KillAfterLastUse"),
        *steps("LowerRuntimeBuiltin VMShapeLower AttachGlobalSymbol"),
        relax.transform.AttachExternModules([]),
    ]
)
with target:
    vm = relax.VirtualMachine(tvm.compile(mod, target, relax_pipeline=pipeline), tvm.cpu())

rng = np.random.default_rng(0)
params = [tvm.runtime.tensor(rng.normal(0, 0.5, p.shape).astype("float16")) for _, p in named]
cache = vm["create"](*(Shape([each]) for each in (1, 64, 64, 16)))


def builtin(name, *args):
    return tvm.get_global_func(f"vm.builtin.{name}")(*args)


def run(sequence, ids):
    global cache
    x = vm["embed"](tvm.runtime.tensor(np.array(ids, "int32")), params)
    builtin("kv_state_begin_forward", cache, Shape([sequence]), Shape([len(ids)]))
    result, cache = vm["prefill"](builtin("reshape", x, Shape([1, *x.shape])), cache, params)
    builtin("kv_state_end_forward", cache)
    return result.numpy()[0]


for sequence in (0, 1):
    builtin("kv_state_add_sequence", cache, sequence)
at_once = run(0, [3, 1, 4, 1, 5])
one_by_one = np.concatenate([run(1, [token]) for token in (3, 1, 4, 1, 5)])
np.testing.assert_allclose(at_once, one_by_one, atol=1e-2)
np.testing.assert_allclose(at_once[0, :8], params[1].numpy()[24:] @ params[0].numpy()[3], atol=1e-2)
