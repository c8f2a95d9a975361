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
_SUBMODULES = {
    "": Path(("nn",), names_from("nn", "extern")),
    ".core": Path((), names_from("nn", _CORE)),
    ".exporter": Path((), names_from("nn", "add_extern")),
    ".extern": Path((), names_from("nn", "ExternModule ObjectModule SourceModule")),
    ".modules": Path((), names_from("nn", _LAYERS)),
    ".op": Path(("nn.op",), names_from("nn", "IntExpr Tensor get_default_dtype")),
    ".spec": Path(("nn.spec",), is_alias=True),
    ".subroutine": Path((), names_from("nn", "SubroutineMixin")),
    ".torch": Path((), names_from("nn", "TorchModule=CompiledModel")),
    ".visitor": Path((), names_from("nn", "Mutator")),
}

NN_PATHS = {f"tvm.relax.frontend.nn{rest}": row for rest, row in _SUBMODULES.items()}
