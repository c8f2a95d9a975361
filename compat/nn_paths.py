"""`tvm.relax.frontend.nn` and its submodules, whose names are those of `weft.nn`."""

from __future__ import annotations

from .path import Path, names_from

_LAYERS = (
    "Attention Conv1D Conv2D Conv3D ConvTranspose1D Effect Embedding GELU GroupNorm IOEffect "
    "Identity KVCache LayerNorm Linear Module ModuleList Parameter RMSNorm ReLU SiLU Tensor "
    "TimestepEmbedding Timesteps"
)
_CORE = (
    "Effect Module ModuleDict ModuleList Object Parameter ParameterDict ParameterList Tensor "
    "get_default_dtype set_default_dtype wrap_nested"
)
_TREE_KERNELS = {
    name + suffix: f"nn.llm.tree_attention:{name}"
    for name in ("tree_attn", "tree_attn_with_paged_kv_cache")
    for suffix in ("", "_cpu")
}
_SUBMODULES = {
    "": Path(("nn",), names_from("nn", "extern")),
    ".core": Path((), names_from("nn", _CORE)),
    ".exporter": Path((), names_from("nn", "add_extern")),
    ".extern": Path((), names_from("nn", "ExternModule ObjectModule SourceModule")),
    ".llm": Path(("nn.llm",)),
    ".llm.kv_cache": Path(("nn.llm.kv_cache",), _TREE_KERNELS),
    ".llm.tree_attn": Path((), _TREE_KERNELS),
    ".llm.position_embedding": Path(("nn.llm.position_embedding",)),
    ".modules": Path((), names_from("nn", _LAYERS)),
    ".op": Path(("nn.op",), names_from("nn", "IntExpr Tensor get_default_dtype")),
    ".spec": Path(("nn.spec",), is_alias=True),
    ".subroutine": Path((), names_from("nn", "SubroutineMixin")),
    ".torch": Path((), names_from("nn", "TorchModule=CompiledModel")),
    ".visitor": Path((), names_from("nn", "Mutator")),
}

NN_PATHS = {f"tvm.relax.frontend.nn{rest}": row for rest, row in _SUBMODULES.items()}

NN_INSTEAD = {
    **{
        f"tvm.relax.frontend.nn{package}.ccl_{name}": "a model runs on one device"
        for package in ("", ".op")
        for name in ("allgather", "allreduce", "broadcast_from_worker0")
    },
    "tvm.relax.frontend.nn.llm.kv_cache.FlashInferPagedKVCache": "use TIRPagedKVCache",
}
"""What serves only TVM's own runtime: its cache's kernels, and its collectives."""
