"""`R`: the names of Relax scripts. Every operator is also a member.

Start with `functions.py`, which has `R.function`. `struct_info.py` has the annotations, and
`operators.py` looks up operators in `weft.ops`.
"""

import builtins
import typing

from .functions import (
    Else,
    If,
    Then,
    arg,
    dataflow,
    emit,
    emit_match_cast,
    emit_te,
    emit_var_binding,
    emit_with_sinfo,
    emit_with_ty,
    emit_with_type,
    func_attr,
    func_name,
    func_ret_struct_info,
    func_ret_ty,
    func_ret_type,
    func_ret_value,
    function,
    macro,
    match_cast,
    match_shape,
    output,
    rewriter,
)
from .operators import find_member, member_names
from .struct_info import Callable, Object, Prim, Shape, Tensor, Tuple
from .values import (
    ExternFunc,
    TupleGetItem,
    call_dps_packed,
    call_inplace_packed,
    call_packed,
    call_pure_packed,
    call_tir,
    call_tir_inplace,
    call_tir_with_grad,
    const,
    cpu,
    cuda,
    device,
    dtype,
    metal,
    opencl,
    prim_value,
    rocm,
    shape,
    str,
    tuple,
    vulkan,
    webgpu,
)

Any = Object
ShapeExpr = shape

__all__ = [
    "Any",
    "Callable",
    "Else",
    "ExternFunc",
    "If",
    "Object",
    "Prim",
    "Shape",
    "ShapeExpr",
    "Tensor",
    "Then",
    "Tuple",
    "TupleGetItem",
    "arg",
    "call_dps_packed",
    "call_inplace_packed",
    "call_packed",
    "call_pure_packed",
    "call_tir",
    "call_tir_inplace",
    "call_tir_with_grad",
    "const",
    "cpu",
    "cuda",
    "dataflow",
    "device",
    "dtype",
    "emit",
    "emit_match_cast",
    "emit_te",
    "emit_var_binding",
    "emit_with_sinfo",
    "emit_with_ty",
    "emit_with_type",
    "func_attr",
    "func_name",
    "func_ret_struct_info",
    "func_ret_ty",
    "func_ret_type",
    "func_ret_value",
    "function",
    "macro",
    "match_cast",
    "match_shape",
    "metal",
    "opencl",
    "output",
    "prim_value",
    "rewriter",
    "rocm",
    "shape",
    "str",
    "tuple",
    "vulkan",
    "webgpu",
]

if typing.TYPE_CHECKING:
    from . import signatures
    from .signatures import *  # noqa: F403

    __all__ += signatures.__all__


def __getattr__(name: builtins.str) -> typing.Any:
    return find_member(name, __all__)


def __dir__() -> list[builtins.str]:
    return sorted({*__all__, *member_names("")})
