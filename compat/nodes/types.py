"""TVM's types. Until 0.25 they are a coarser twin of struct info, and from 0.26 its new name."""

from __future__ import annotations

from typing import Any

from ... import analysis
from ...ir import Node, relax, rewrite, structural_equal, tir
from ...ir.relax import UNDEDUCED
from ..facade import facade
from ..members import extends


def dtype_of(given: Any) -> Any:
    """A dtype, from itself or from a `PrimType`."""
    return given.dtype if isinstance(given, relax.PrimStructInfo) else given


@facade(relax.StructInfo, lambda value: isinstance(value, (relax.StructInfo, tir.PointerType)))
def Type() -> Any:
    """The base of all types."""
    return UNDEDUCED


@facade(tir.PointerType)
def PointerType(element_type: Any, storage_scope: str = "") -> Any:
    """The type of a handle that points at elements of a `PrimType`."""
    return tir.PointerType(dtype_of(element_type), storage_scope or "global")


@facade(relax.TensorStructInfo)
def TensorType(
    shape: Any = None, dtype: str = "float32", vdevice: Any = None, ndim: int = -1, span: Any = None
) -> Any:
    """A tensor's type. Until 0.25 the first argument is its rank."""
    if isinstance(shape, int):
        shape, ndim = None, shape
    return relax.TensorStructInfo(shape, dtype, vdevice, ndim, span=span)


@facade(relax.ShapeStructInfo)
def ShapeType(values: Any = None, ndim: int = -1, span: Any = None) -> Any:
    """A shape's type. Until 0.25 the first argument is its length."""
    if isinstance(values, int):
        values, ndim = None, values
    return relax.ShapeStructInfo(values, ndim, span=span)


def _opaque_func(
    *, ret: Any = None, derive_func: Any = None, purity: bool = False, span: Any = None
) -> relax.FuncStructInfo:
    """A function that takes anything."""
    return relax.FuncStructInfo(None, ret or relax.ObjectStructInfo(), purity, derive_func)


@facade(relax.FuncStructInfo, lambda value: getattr(value, "params", ()) is None)
def PackedFuncType(span: Any = None) -> Any:
    """The type of a function that takes anything."""
    return _opaque_func()


@facade(str, get=str)
def EnvFunc(name: str) -> Any:
    """A rule for the results of an opaque function, which Weft knows by its name."""
    return name


def derive_call_ret_struct_info(
    func_sinfo: relax.FuncStructInfo, call: relax.Call, ctx: Any = None
) -> relax.StructInfo:
    """The result of `call`. Weft needs no builder, `ctx`, to find it."""
    return analysis.derive_call_ret_struct_info(func_sinfo, call)


def get_static_type(sinfo: relax.StructInfo) -> relax.StructInfo:
    """`sinfo` without its sizes and values."""

    def erased(info: Any) -> Any:
        match info:
            case relax.TensorStructInfo():
                return relax.TensorStructInfo(None, info.dtype, ndim=info.ndim)
            case relax.ShapeStructInfo():
                return relax.ShapeStructInfo(ndim=info.ndim)
            case relax.PrimStructInfo():
                return relax.PrimStructInfo(info.dtype)
            case relax.FuncStructInfo(params=None):
                return PackedFuncType()
        return None

    return rewrite(sinfo, before=erased)


@extends(relax.StructInfo, tir.PointerType)
class _Type:
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Node) and structural_equal(self, other)


@extends(relax.FuncStructInfo)
class _Function:
    opaque_func = staticmethod(_opaque_func)
    arg_types = property(lambda info: info.params)
    ret_type = property(lambda info: info.ret)


@extends(tir.PointerType)
class _Pointer:
    element_type = property(lambda pointer: relax.PrimStructInfo(pointer.dtype))


@extends(tir.PrimExpr)
class _Scalar:
    @property
    def ty(self: Any) -> Any:
        return getattr(self, "pointer", None) or relax.PrimStructInfo(self.dtype)

    type_annotation = ty


@extends(relax.Expr, relax.MatchCast)
class _Described:
    ty = property(lambda value: value.struct_info)
    checked_type = property(lambda value: get_static_type(value.struct_info))
    struct_info_ = property(
        lambda value: None if value.struct_info is UNDEDUCED else value.struct_info
    )


@extends(tir.PrimFunc)
class _Kernel:
    struct_info = struct_info_ = ty = property(analysis.prim_func_struct_info)

    @property
    def ret_type(self: Any) -> Any:
        if isinstance(self.ret_type, str):
            return relax.PrimStructInfo(self.ret_type)
        return self.ret_type or relax.TupleStructInfo(())


def result_type(given: Any) -> Any:
    """What a prim_func holds for the type of its result."""
    return None if isinstance(given, relax.TupleStructInfo) else dtype_of(given)
