"""The attributes and subscripts that scripts can use on IR nodes, beyond the nodes' own."""

from __future__ import annotations

from functools import partial
from typing import Any

from ..builder.frames.buffer_views import BUFFER_METHODS, elem_offset
from ..builder.frames.types import ScalarType
from ..ir import Diagnostic, IRError, Node, dtype_info, relax, tir
from .scope import MISSING
from .tensor_members import tensor_member


def script_member(owner: Node, name: str) -> Any:
    """`owner.name`, or `MISSING` if that is not one of the additions."""
    if isinstance(owner, tir.Buffer):
        if name in BUFFER_METHODS:
            return partial(BUFFER_METHODS[name], owner)
        if name == "elem_offset":
            return elem_offset(owner)
        if name in ("ty", "source"):
            return owner
    elif isinstance(owner, tir.PrimExpr):
        if name == "ty":
            return ScalarType(owner.dtype)
        if name == "data" and owner.dtype == "handle":
            return owner
    elif isinstance(owner, relax.Expr):
        return owner.struct_info if name == "ty" else tensor_member(owner, name)
    return MISSING


def lane(vector: tir.PrimExpr, index: Any) -> tir.PrimExpr:
    if not dtype_info(vector.dtype).is_vector:
        help = "give it a shape with T.match_buffer or T.decl_buffer" * (vector.dtype == "handle")
        message = f"only a buffer can be indexed, and this is a value of {vector.dtype}"
        raise IRError(Diagnostic(message, help=help))
    return tir.Shuffle([vector], [index])
