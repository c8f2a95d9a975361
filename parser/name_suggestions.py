"""Suggest Weft's name for a function that users know from NumPy, PyTorch or `math`."""

from __future__ import annotations

from .. import ops
from ..ir.tir.intrinsics import ELEMENTWISE_INTRINSICS

_GRAPH = {
    "absolute": "abs",
    "cast": "astype",
    "cat": "concat",
    "clamp": "clip",
    "concatenate": "concat",
    "div": "divide",
    "dot": "matmul",
    "gather": "gather_elements",
    "leaky_relu": "nn.leakyrelu",
    "mm": "matmul",
    "mul": "multiply",
    "neg": "negative",
    "permute": "permute_dims",
    "pow": "power",
    "sub": "subtract",
    "swapaxes": "permute_dims",
    "to": "astype",
    "transpose": "permute_dims",
    "unsqueeze": "expand_dims",
    "var": "variance",
    "view": "reshape",
}
_KERNEL = {
    "abs": "abs",
    "absolute": "abs",
    "maximum": "max",
    "minimum": "min",
    "where": "if_then_else",
}


def graph_spelling(name: str) -> str | None:
    """What follows `R.` in the operator that another library calls `name`, if there is one."""
    name = _GRAPH.get(name, name)
    return next((each for each in (name, f"nn.{name}") if ops.is_operator_name(each)), None)


def kernel_spelling(name: str) -> str | None:
    """What follows `T.` in the scalar function that another library calls `name`."""
    return _KERNEL.get(name, name if name in ELEMENTWISE_INTRINSICS else None)
