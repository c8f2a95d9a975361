"""Relax's literal values, and its calls of kernels and of external functions."""

from __future__ import annotations

import builtins
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from ...builder.frames.graph import call_with_keywords, note_early_dialect, take_results
from ...builder.frames.struct_info import as_own_struct_info
from ...builder.frames.types import dtype_name, string
from ...ir import Diagnostic, IRError, relax, tir
from ...parser.module import Renamed
from ..shared import as_size, constant

const = constant


def shape(value: Sequence[Any]) -> relax.ShapeExpr:
    """A tuple of sizes as a value: `R.shape([n, 4])`."""
    if not isinstance(value, (list, builtins.tuple, relax.ShapeExpr)):
        raise IRError(Diagnostic("R.shape takes a list of sizes", help="write R.shape([n, 4])"))
    return relax.ShapeExpr([as_size(each) for each in value])


def prim_value(value: Any) -> relax.PrimValue:
    """A scalar as a value. Python's ints are int64."""
    return value if isinstance(value, relax.PrimValue) else relax.PrimValue(as_size(value))


def str(value: builtins.str) -> relax.StringImm:
    """A string as a value."""
    return relax.StringImm(string(value, "the argument of R.str"))


def dtype(value: Any) -> relax.DataTypeImm:
    """A dtype as a value."""
    return relax.DataTypeImm(dtype_name(value))


def tuple(*fields: Any) -> relax.Tuple:
    """Several values as one; `R.tuple()` is the value that says nothing."""
    return relax.Tuple(fields)


def TupleGetItem(tuple_value: Any, index: int) -> relax.TupleGetItem:
    """`tuple_value[index]`, even of a tuple that is written out."""
    return relax.TupleGetItem(tuple_value, index)


def ExternFunc(
    global_symbol: builtins.str, struct_info: Any = None, *, name: Any = None, attrs: Any = None
) -> Any:
    """A function that is found by its name when the program runs; an `R.Callable` describes it."""
    function = relax.ExternFunc(string(global_symbol, "a symbol"), attrs)
    if struct_info is not None:
        function = function.replace(struct_info=as_own_struct_info(struct_info))
    return function if name is None else Renamed(string(name, "a name"), function)


def _callee(func: Any) -> relax.Expr:
    if isinstance(func, (builtins.str, relax.StringImm)):
        return relax.ExternFunc(func if isinstance(func, builtins.str) else func.value)
    if isinstance(func, tir.PrimFunc):
        help = "put it in the module, as `name = kernel` in the class, and call `cls.name`"
        raise IRError(Diagnostic("a kernel is called through its module", help=help))
    return relax.as_expr(func)


def _outputs(out_sinfo: Any, out_ty: Any) -> Any:
    written = out_ty if out_sinfo is None else out_sinfo
    if written is None:
        raise IRError(
            Diagnostic("the outputs are not described", help="add out_sinfo=R.Tensor(...)")
        )
    if isinstance(written, (list, builtins.tuple)):
        return [as_own_struct_info(each) for each in written]
    return as_own_struct_info(written)


def _passing_destinations(
    operator: relax.Operator, func: Any, args: Any, outputs: Any, tir_vars: Any = None
) -> relax.Call:
    sizes = shape(tir_vars) if isinstance(tir_vars, (list, builtins.tuple)) else tir_vars
    call = relax.call_tir(_callee(func), args, outputs, sizes)
    return call if type(operator) is relax.CallTIR else call.replace(op=operator)


def _early_outputs(sizes: Any, dtype: Any) -> Any:
    """The early dialect describes outputs by their shapes and dtypes."""
    note_early_dialect()
    if isinstance(dtype, (list, builtins.tuple)):
        return [_early_outputs(*each) for each in zip(sizes, dtype, strict=True)]
    return relax.TensorStructInfo(sizes if isinstance(sizes, relax.Expr) else shape(sizes), dtype)


def call_tir(
    gvar: Any,
    args: Any,
    out_sinfo: Any = None,
    tir_vars: Any = None,
    *,
    out_ty: Any = None,
    dtype: Any = None,
    shape: Any = None,
) -> relax.Call:
    """Call a prim_func of the module on `args`; it writes outputs that `out_sinfo` describes.

    `tir_vars` are sizes for its scalar parameters, which come after the outputs.
    """
    is_dtype = isinstance(tir_vars, builtins.str)
    if dtype is not None or is_dtype:
        dtype, tir_vars = (tir_vars, None) if is_dtype else (dtype, tir_vars)
        out_sinfo = _early_outputs(out_sinfo if shape is None else shape, dtype)
    operator = relax.CallDPSPacked() if isinstance(gvar, builtins.str) else relax.CallTIR()
    return _passing_destinations(operator, gvar, args, _outputs(out_sinfo, out_ty), tir_vars)


def _indices(inplace_indices: Any) -> list[int]:
    is_several = isinstance(inplace_indices, (list, builtins.tuple))
    return [int(each) for each in (inplace_indices if is_several else [inplace_indices])]


def call_tir_inplace(
    gvar: Any,
    args: Any,
    inplace_indices: int | Sequence[int],
    out_sinfo: Any = None,
    tir_vars: Any = None,
    *,
    out_ty: Any = None,
) -> relax.Call:
    """Like `R.call_tir`; output `i` overwrites input `inplace_indices[i]`, unless that is -1."""
    operator = relax.CallTIRInplace(_indices(inplace_indices))
    return _passing_destinations(operator, gvar, args, _outputs(out_sinfo, out_ty), tir_vars)


def call_tir_with_grad(
    gvar: Any,
    args: Any,
    out_sinfo: Any = None,
    te_grad_name: builtins.str = "",
    te_grad_kwargs: Mapping[builtins.str, Any] | None = None,
    tir_vars: Any = None,
    *,
    out_ty: Any = None,
) -> relax.Call:
    """Like `R.call_tir`, naming the registered function that gives the call's gradient."""
    operator = relax.CallTIRWithGrad(string(te_grad_name, "`te_grad_name`"), te_grad_kwargs)
    return _passing_destinations(operator, gvar, args, _outputs(out_sinfo, out_ty), tir_vars)


def call_dps_packed(
    func: Any, args: Any, out_sinfo: Any = None, *, out_ty: Any = None
) -> relax.Call:
    """Call a registered function that writes the outputs which `out_sinfo` describes."""
    return _passing_destinations(relax.CallDPSPacked(), func, args, _outputs(out_sinfo, out_ty))


def call_packed(func: Any, *args: Any, **keywords: Any) -> relax.Call:
    """Call a registered function, which may have effects. `sinfo_args=` describes its result."""
    keywords.pop("attrs_type_key", None)
    return call_with_keywords(_callee(func), args, keywords)


def _calling(operator: relax.Operator, func: Any, args: Any, keywords: Any) -> relax.Call:
    results = take_results(keywords)
    if keywords:
        raise IRError(f"R.{operator.name} has no argument `{next(iter(keywords))}`")
    return relax.Call(operator, (_callee(func), *args), results)


def call_pure_packed(func: Any, *args: Any, **keywords: Any) -> relax.Call:
    """Call a registered function that has no effects. `sinfo_args=` describes its result."""
    return _calling(relax.CallPurePacked(), func, args, keywords)


def call_inplace_packed(func: Any, *args: Any, inplace_indices: Any, **keywords: Any) -> relax.Call:
    """Call a registered function that changes and returns the arguments at `inplace_indices`."""
    return _calling(relax.CallInplacePacked(_indices(inplace_indices)), func, args, keywords)


_DEVICE_KINDS = {
    1: "cpu",
    2: "cuda",
    4: "opencl",
    7: "vulkan",
    8: "metal",
    10: "rocm",
    15: "webgpu",
}
"""The kinds of device, by DLPack's numbers."""


def device(
    dev_type: Any = None, dev_id: int = 0, *, device_type: Any = None, index: int = 0
) -> Any:
    """A device for `R.hint_on_device`, from its kind or DLPack's number for that."""
    given = device_type if dev_type is None else dev_type
    kind = given if isinstance(given, builtins.str) else _DEVICE_KINDS.get(given)
    if kind is None:
        raise IRError(f"{given!r} is not a kind of device")
    return f"{kind}:{int(dev_id or index)}"


cpu, cuda, metal = partial(device, "cpu"), partial(device, "cuda"), partial(device, "metal")
opencl, rocm = partial(device, "opencl"), partial(device, "rocm")
vulkan, webgpu = partial(device, "vulkan"), partial(device, "webgpu")
