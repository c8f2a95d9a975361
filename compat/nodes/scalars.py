"""Scalar expressions and buffers, where TVM constructs or describes them differently."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import pairwise
from typing import Any

from ...analysis.arith import simplify
from ...builder import te
from ...builder.frames import buffer_views
from ...dsl import T
from ...ir import IRError, relax, tir
from ...ir.tir.buffer import DEFAULT_ALIGNMENT
from ...runtime import register_func
from ..facade import facade
from ..members import extends
from .operators import intrinsic_name
from .types import dtype_of
from .values import Integer


class IterType(enum.IntEnum):
    """TVM's numbers for the kinds of axis."""

    DataPar = 0
    ThreadIndex = 1
    CommReduce = 2
    Ordered = 3
    Opaque = 4


_ITER_KINDS = [tir.IterKind[name] for name in ("SPATIAL", "THREAD", "REDUCE", "SCAN", "OPAQUE")]


@facade(tir.Var)
def Var(name: str, dtype: Any = "int32", span: Any = None, *, ty: Any = None) -> Any:
    """A scalar variable, of a dtype, a `PrimType` or a `PointerType`."""
    dtype = dtype if ty is None else ty
    if isinstance(dtype, tir.PointerType):
        return tir.Var(name, "handle", dtype, span=span)
    return tir.Var(name, dtype_of(dtype), span=span)


@facade(tir.Var, lambda value: isinstance(value, tir.Var) and value.is_size_var)
def SizeVar(name: str, dtype: Any = "int32", span: Any = None) -> Any:
    """A variable that is never negative."""
    return tir.Var(name, dtype_of(dtype), is_size_var=True, span=span)


@facade(tir.IntImm, lambda value: isinstance(value, (tir.IntImm, Integer)))
def IntImm(dtype: Any, value: Any, span: Any = None) -> Any:
    """An integer constant."""
    return tir.IntImm(dtype_of(dtype), value, span=span)


@extends(tir.StringImm)
class _Text:
    def __eq__(self: Any, other: object) -> bool:
        return self.value == getattr(other, "value", other)

    def __ne__(self, other: object) -> bool:
        return not _Text.__eq__(self, other)


@facade(tir.IterVar, None, **IterType.__members__)
def IterVar(dom: Any, var: Any, iter_type: Any, thread_tag: str = "", span: Any = None) -> Any:
    """A variable with its domain, which may be a pair of bounds, and its kind as a number."""
    dom = T.Range(*dom) if isinstance(dom, (tuple, list)) else dom
    if not isinstance(var, tir.Var):
        var = tir.Var(var or "iter", "int32" if dom is None else dom.extent.dtype)
    if dom is not None and dom.extent.dtype != var.dtype:
        raise IRError(f"`{var.name}` is {var.dtype}, but its domain is {dom.extent.dtype}")
    kind = iter_type if isinstance(iter_type, tir.IterKind) else _ITER_KINDS[iter_type]
    return tir.IterVar(dom, var, kind, thread_tag, span=span)


@extends(tir.IterVar)
class _IterVar:
    iter_type = property(lambda axis: IterType(_ITER_KINDS.index(axis.kind)))
    dtype = property(lambda axis: axis.var.dtype)


def thread_axis(dom: Any = None, tag: str = "", name: str = "", span: Any = None) -> tir.IterVar:
    """The axis of a thread, such as "threadIdx.x"."""
    if isinstance(dom, str):
        dom, tag = None, dom
    if not tag:
        raise IRError("a thread's axis needs its tag")
    return IterVar(dom, name or tag, tir.IterKind.THREAD, tag, span)


@facade(tir.Range)
def Range(begin: Any, end: Any = None, span: Any = None) -> Any:
    """The integers from `begin` up to `end`."""
    return T.Range(begin, end)


@facade(tir.Ramp)
def Ramp(base: Any, stride: Any, lanes: Any, span: Any = None) -> Any:
    """A vector of evenly spaced values. `lanes` may be a multiple of `vscale()`."""
    return T.Ramp(base, stride, lanes).replace(span=span)


@facade(tir.Broadcast)
def Broadcast(value: Any, lanes: Any, span: Any = None) -> Any:
    """A vector of equal values. `lanes` may be a multiple of `vscale()`."""
    return T.Broadcast(value, lanes).replace(span=span)


@extends(tir.Ramp, tir.Broadcast)
class _Vector:
    @property
    def lanes(self: Any) -> Any:
        return T.vscale() * self.lanes if self.scalable else Integer(self.lanes)


@facade(tir.Call)
def Call(dtype: Any, op: Any, args: Sequence[Any], attrs: Any = None, span: Any = None) -> Any:
    """A call of an intrinsic, such as "tir.exp", or of a function of the module."""
    return T.Call(dtype_of(dtype), intrinsic_name(op), args, attrs).replace(span=span)


def call_tir(global_var: relax.GlobalVar, *args: Any) -> tir.PrimExpr:
    """A call of another prim_func of the module."""
    result = getattr(global_var.struct_info, "ret", None)
    return T.Call(getattr(result, "dtype", "void"), global_var, args)


@facade(tir.Reduce)
def Reduce(
    combiner: Any,
    src: Any,
    rdom: Any,
    condition: Any = None,
    value_index: int = 0,
    init: Any = None,
    span: Any = None,
) -> Any:
    """One result of reducing `src` over the axes `rdom`."""
    return tir.Reduce(combiner, src, rdom, condition, value_index, init or (), span=span)


@facade(te.tensor.TensorLoad)
def ProducerLoad(producer: te.Tensor, indices: Sequence[Any], span: Any = None) -> Any:
    """An element of a tensor expression."""
    return producer(*indices)


def _extremum(reduction: Callable[..., Any], of_two: Callable[[Any, Any], Any]) -> Any:
    def choose(expr: Any, axis: Any, *others: Any, **options: Any) -> Any:
        """The extreme of `expr` over reduction axes, or else of the values given."""
        axes = axis if isinstance(axis, (list, tuple)) else [axis]
        if all(getattr(each, "kind", None) is tir.IterKind.REDUCE for each in axes):
            return reduction(expr, axis, *others, **options)
        return reduce(of_two, (axis, *others), expr)

    return choose


maximum, minimum = _extremum(te.max, tir.maximum), _extremum(te.min, tir.minimum)


def const(value: Any, dtype: Any = None, span: Any = None) -> tir.PrimExpr:
    """A constant. Without a dtype, one of NumPy's scalars keeps its own."""
    dtype = dtype_of(dtype) or getattr(value, "dtype", None)
    return tir.convert(value) if dtype is None else tir.const(value, str(dtype))


def decl_buffer(
    shape: Any,
    dtype: Any = None,
    name: str = "buffer",
    data: tir.Var | None = None,
    strides: Sequence[Any] | None = None,
    elem_offset: Any = None,
    scope: str = "",
    data_alignment: int = -1,
    offset_factor: int = 0,
    buffer_type: str = "",
    axis_separators: Sequence[int] | None = None,
    span: Any = None,
) -> tir.Buffer:
    """A buffer. With an `offset_factor`, its offset is a new variable."""
    shape = [tir.convert(each) for each in (shape if hasattr(shape, "__len__") else [shape])]
    if offset_factor and elem_offset is None:
        elem_offset = tir.Var(f"{name}_elem_offset", shape[0].dtype if shape else "int32")
    return tir.decl_buffer(
        shape,
        dtype_of(dtype) or "float32",
        name,
        data,
        scope,
        strides=strides or (),
        elem_offset=elem_offset,
        data_alignment=data_alignment if data_alignment > 0 else DEFAULT_ALIGNMENT,
        offset_factor=offset_factor or 1,
        buffer_type=buffer_type or "default",
        axis_separators=axis_separators or (),
        span=span,
    )


@facade(tir.Buffer)
def Buffer(*args: Any, **keywords: Any) -> Any:
    """A buffer, which only `decl_buffer` makes."""
    raise IRError("make a buffer with tvm.tir.decl_buffer")


@extends(tir.Buffer)
class _Buffer:
    READ, WRITE = 1, 2
    elem_offset = property(buffer_views.elem_offset)
    access_ptr, vload = buffer_views.access_ptr, buffer_views.vload

    def offset_of(self: Any, indices: Sequence[Any]) -> list[tir.PrimExpr]:
        return [simplify(each) for each in buffer_views.offset_of(self, indices)]

    def vstore(self: Any, begin: Any, value: Any, predicate: Any = None) -> tir.Stmt:
        place = buffer_views.vload(self, begin, tir.convert(value).dtype)
        return tir.BufferStore(self, value, place.indices, predicate)

    def get_flattened_buffer(self: Any) -> tir.Buffer:
        """A view with one axis for each run of axes between the separators."""
        ends = (0, *self.axis_separators, len(self.shape))
        if len(self.shape) == len(ends) - 1:
            return self
        if self.strides and not self.axis_separators:
            return self.replace(shape=[self.strides[0] * self.shape[0]], strides=())
        shape = [reduce(tir.multiply, self.shape[start:stop], 1) for start, stop in pairwise(ends)]
        return self.replace(shape=shape, strides=(), axis_separators=range(1, len(shape)))


def trace(args: Sequence[Any], trace_action: str = "tvm.default_trace_action") -> tir.PrimExpr:
    """The last of `args`, after the registered function `trace_action` was called with them all."""
    *others, last = (
        each.data if isinstance(each, tir.Buffer) else tir.convert(each) for each in args
    )
    value, status = tir.Var("traced", last.dtype), tir.Var("status", "int32")
    call = tir.Call("int32", "tvm_call_packed", [trace_action, *others, value])
    return tir.Let(value, last, tir.Let(status, call, value))


register_func("tvm.default_trace_action", print, override=True)
