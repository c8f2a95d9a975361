"""Buffers in scripts: parameters, views and allocations."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ...builder.frames import IRBuilder
from ...builder.frames.buffer_views import MutableLocal
from ...builder.frames.core import UNNAMED, enclosing, innermost
from ...builder.frames.kernel import BlockFrame, PrimFuncFrame, allocate_at_top
from ...builder.frames.statements import BodyFrame, FlatFrame, emit, store
from ...builder.frames.types import dtype_name, string
from ...ir import ArrayData, Diagnostic, IRError, dtype_info, tir
from ...ir.attrs import as_attrs
from ...ir.diagnostic import did_you_mean
from ...ir.node import set_child
from ...ir.tir.buffer import DEFAULT_ALIGNMENT
from ..shared import Subscriptable, annotation, as_size, constant, out_of_scope


def _sizes(sizes: Any) -> list[Any]:
    return [as_size(each) for each in (sizes if isinstance(sizes, (list, tuple)) else (sizes,))]


def _pointer(data: Any) -> tir.Var:
    if not isinstance(data, tir.PrimExpr) or data.dtype != "handle":
        help = "write `A.data` for the memory of a buffer `A`"
        raise IRError(Diagnostic("`data` must be a pointer", help=help))
    if isinstance(data, tir.Var):
        return data
    pointer = tir.Var(UNNAMED, "handle")
    emit(tir.Bind(pointer, data))
    return pointer


def _describe(
    shape: Any,
    dtype: Any = "float32",
    data: Any = None,
    strides: Sequence[Any] | None = None,
    elem_offset: Any = None,
    scope: str = "global",
    align: int = 0,
    offset_factor: int = 0,
    buffer_type: str = "",
    axis_separators: Sequence[int] | None = None,
    layout: Any = None,
    allocated_addr: Any = None,
    byte_offset: Any = None,
    **unknown: Any,
) -> tir.Buffer:
    """A new buffer, from the arguments that all the ways to make one share."""
    buffer_type = unknown.pop("type", buffer_type)  # As the early dialect prints it.
    for key in unknown:
        help = did_you_mean(key, [*_KEYWORDS, "buffer_type", "axis_separators"])
        raise IRError(Diagnostic(f"a buffer has no argument `{key}`", help=help))
    if layout not in (None, "default") or allocated_addr is not None:
        raise out_of_scope("layout=" if layout else "allocated_addr=", "the tile primitives")
    scope, buffer_type = string(scope, "a scope"), string(buffer_type, "`buffer_type`")
    dtype = dtype_name(dtype)
    if byte_offset is not None:
        if elem_offset is not None:
            raise IRError("a buffer takes `elem_offset` or `byte_offset`, not both")
        elem_offset = _elements_in(byte_offset, dtype)
    if data is None:
        data = _new_pointer(dtype, scope)
    return tir.Buffer(
        UNNAMED,
        dtype,
        _sizes(shape),
        _pointer(data),
        _sizes(strides) if strides else (),
        None if elem_offset is None else as_size(elem_offset),
        int(align) if int(align) > 0 else DEFAULT_ALIGNMENT,
        int(offset_factor) or 1,
        "default" if buffer_type in ("", "default") else buffer_type,
        [int(each) for each in axis_separators or ()],
    )


def _elements_in(byte_count: Any, dtype: str) -> Any:
    element = dtype_info(dtype)
    bits, width = byte_count * 8, element.bits * element.lanes
    if isinstance(bits, (int, tir.IntImm)) and int(bits) % width:
        raise IRError(f"{byte_count} bytes are no whole number of {dtype} elements")
    return bits // width


def _matching(args: Sequence[Any], keywords: Mapping[str, Any]) -> tir.Buffer:
    """Describe a buffer for external memory. With an `offset_factor`, its offset is symbolic."""
    buffer = _describe(*args, **keywords)
    given = {**dict(zip(_KEYWORDS, args, strict=False)), **keywords}
    if given.get("offset_factor") and given.get("elem_offset") is None:
        dtype = buffer.shape[0].dtype if buffer.shape else "int32"
        set_child(buffer, "elem_offset", tir.Var(UNNAMED, dtype))
    return buffer


_KEYWORDS = ("shape", "dtype", "data", "strides", "elem_offset", "scope", "align", "offset_factor")


@annotation
def buffer(shape: Any, dtype: Any = "float32", *args: Any, **keywords: Any) -> Any:
    """The type of a buffer parameter; with `data=`, in a body, a view of other memory.

    Further arguments: `data`, `strides`, `elem_offset`, `scope`, `align`, `offset_factor`,
    `buffer_type` and `axis_separators`.
    """
    if not args and not keywords:
        return _describe(shape, dtype)
    function = innermost(PrimFuncFrame)
    if (args[0] if args else keywords.get("data")) is None or function is None:
        return _matching((shape, dtype, *args), keywords)
    view = _describe(shape, dtype, *args, **keywords)
    function.undeclared_views.add(view)
    return view


class _BufferType(Subscriptable):
    def __getitem__(self, key: Any) -> Any:
        has_dtype = isinstance(key, tuple) and len(key) > 1 and isinstance(dtype_name(key[1]), str)
        return self(*key) if has_dtype else self(key)


Buffer = _BufferType(buffer)
"""`T.Buffer(shape, dtype)`: the type of a buffer parameter. With `data=`, a view in a body."""

buffer_decl = buffer


def match_buffer(param: Any, shape: Any = None, *args: Any, **keywords: Any) -> Any:
    """Give a `T.handle` parameter its shape and dtype, or name a region inside a block.

    After `shape` come `dtype` and the other arguments of `T.Buffer`.
    """
    if isinstance(param, tir.Buffer) and innermost(BlockFrame) is None:
        dtype = args[0] if args else keywords.get("dtype", param.dtype)
        return decl_buffer(param.shape if shape is None else shape, dtype, param.data).__enter__()
    if isinstance(param, (tir.BufferLoad, tir.BufferRegion, tir.Buffer)):
        source = as_region(param)
        if not args:
            keywords.setdefault("dtype", source.buffer.dtype)
        if len(args) < 5:
            keywords.setdefault("scope", source.buffer.scope())
        shape = [each.extent for each in source.region] if shape is None else shape
        matched = _matching((shape, *args), keywords)
        block = enclosing(BlockFrame, "T.match_buffer of a region")
        block.match_buffers.append(tir.MatchBufferRegion(matched, source, span=block.builder.span))
        return matched
    if not isinstance(param, tir.Var):
        raise IRError(f"T.match_buffer takes a T.handle or a region, not {type(param).__name__}")
    if shape is None:
        raise IRError("T.match_buffer of a parameter needs a shape")
    function = enclosing(PrimFuncFrame, "T.match_buffer")
    return function.match_parameter(param, _matching((shape, *args), keywords))


def preflattened_buffer(postflattened: tir.Buffer, shape: Any, *args: Any, **keywords: Any) -> None:
    """In the early dialect, the shape that callers see for a parameter that the body uses flat."""
    function = enclosing(PrimFuncFrame, "T.preflattened_buffer")
    position = function.position_of(postflattened)
    if position is None:
        raise IRError("T.preflattened_buffer takes a buffer parameter")
    keywords["data"] = postflattened.data
    outer = _describe(shape, *args[:1], **keywords)
    function.params[position] = outer.replace(name=postflattened.name, span=postflattened.span)
    function.allocations.append(tir.DeclBuffer(postflattened, span=function.builder.span))


def as_region(access: Any) -> tir.BufferRegion:
    """The elements that `A`, `A[i, j]` or `A[i, 0:4]` stands for."""
    if isinstance(access, tir.BufferRegion):
        return access
    if isinstance(access, tir.Buffer):
        return access.full_region()
    if not isinstance(access, tir.BufferLoad):
        raise IRError(f"expected a region such as A[i, 0:4], not {type(access).__name__}")
    return tir.BufferRegion(access.buffer, map(_covered, access.indices), span=access.span)


def _covered(index: tir.PrimExpr) -> tir.Range:
    if isinstance(index, tir.Ramp):
        return tir.Range(index.base, index.stride * (index.lanes - 1) + 1)
    return tir.Range(index, tir.IntImm(index.dtype, 1))


def _allocation(args: Sequence[Any], keywords: dict[str, Any]) -> tir.AllocBuffer:
    annotations = dict(as_attrs(keywords.pop("annotations", None)))
    if (
        keywords.get("data") is None
        and (address := keywords.pop("allocated_addr", None)) is not None
    ):
        parts = address if isinstance(address, (list, tuple)) else [address]
        if not all(isinstance(each, (int, tir.IntImm)) for each in parts):
            raise IRError("`allocated_addr` holds constant integers")
        annotations["buffer_allocated_addr"] = parts
    return tir.AllocBuffer(_describe(*args, **keywords), annotations)


def sblock_alloc_buffer(shape: Any, *args: Any, **keywords: Any) -> Any:
    """Allocate a buffer for the whole block or function. The arguments are those of `T.Buffer`."""
    allocation = _allocation((shape, *args), keywords)
    allocate_at_top(allocation)
    return allocation.buffer


def alloc_buffer(shape: Any, *args: Any, **keywords: Any) -> Any:
    """Allocate a buffer: for the whole block or function, or in the current dialect from here on.

    The arguments are those of `T.Buffer`, and `annotations`.
    """
    if IRBuilder.current().dialect != "current":
        return sblock_alloc_buffer(shape, *args, **keywords)
    return _allocate_here((shape, *args), keywords)


def _allocate_here(args: Sequence[Any], keywords: dict[str, Any]) -> tir.Buffer:
    allocation = _allocation(args, keywords)
    emit(allocation)
    return allocation.buffer


def alloc_local(shape: Any, *args: Any, **keywords: Any) -> Any:
    """Allocate a buffer in the scope "local", from here on."""
    return _allocate_here((shape, *args), {"scope": "local", **keywords})


def alloc_shared(shape: Any, *args: Any, **keywords: Any) -> Any:
    """Allocate a buffer in the scope "shared", from here on."""
    return _allocate_here((shape, *args), {"scope": "shared", **keywords})


def alloc_scalar(dtype: Any = "float32", scope: str = "global") -> Any:
    """A scalar that can be assigned to."""
    return MutableLocal.allocate(dtype_name(dtype), scope)


def decl_scalar(dtype: Any, data: Any, scope: str, *args: Any, **keywords: Any) -> Any:
    """A scalar that can be assigned to, in the memory at `data`, after an optional offset."""
    view = decl_buffer((1,), dtype, data, None, *args, scope=scope, **keywords)
    return MutableLocal(view.__enter__())


def local_scalar(dtype: Any = "float32") -> Any:
    """A mutable local in any dialect: after `x = T.local_scalar("int32")`, `x = 1` updates it."""
    return alloc_scalar(dtype, "local")


def shared_scalar(dtype: Any = "float32") -> Any:
    """A scalar that can be assigned to, in the scope "shared"."""
    return alloc_scalar(dtype, "shared")


def decl_buffer(shape: Any, *args: Any, allocate: bool = False, **keywords: Any) -> Any:
    """Declare a view of the memory at `data`; without `data`, allocate a buffer here.

    The arguments are those of `T.Buffer`.
    """
    has_data = (args[1] if len(args) > 1 else keywords.get("data")) is not None
    allocation = _allocation((shape, *args), keywords)
    statement = tir.DeclBuffer(allocation.buffer) if has_data and not allocate else allocation
    return FlatFrame(statement, allocation.buffer)


def allocate(
    extents: Any,
    dtype: Any = "float32",
    scope: str = "global",
    condition: Any = None,
    annotations: Mapping[str, Any] | None = None,
    *,
    data: tir.Var | None = None,
) -> Any:
    """Allocate memory, and give a pointer to it for `T.decl_buffer(..., data=)`."""
    dtype = dtype_name(dtype)
    pointer = _new_pointer(dtype, scope) if data is None else _pointer(data)
    return FlatFrame(tir.Allocate(pointer, dtype, _sizes(extents), condition, annotations), pointer)


def _new_pointer(dtype: str, scope: str) -> tir.Var:
    return tir.Var(UNNAMED, "handle", tir.PointerType(dtype, string(scope, "a scope") or "global"))


def allocate_const(
    values: Any,
    dtype: Any,
    extents: Sequence[Any],
    annotations: Mapping[str, Any] | None = None,
    *,
    data: tir.Var | None = None,
) -> Any:
    """Give a pointer to constant `values`, which have the shape `extents`."""
    dtype = dtype_name(dtype)
    flat = constant(values, dtype)
    shape = [int(each) for each in _sizes(extents)]
    elements = flat.data.numpy()
    try:
        array = ArrayData(elements.reshape(shape), copy=False)
    except ValueError:
        raise IRError(f"{elements.size} values do not fill the shape {shape}") from None
    pointer = _new_pointer(dtype, "global") if data is None else _pointer(data)
    return FlatFrame(tir.AllocateConst(pointer, array, annotations), pointer)


def realize(buffer_slice: Any, storage_scope: str = "", condition: Any = True) -> Any:
    """Say that the statements which follow use only a region of a buffer."""
    region, storage_scope = as_region(buffer_slice), string(storage_scope, "a scope")
    if not enclosing(PrimFuncFrame, "T.realize").has_declared(region.buffer):
        emit(tir.AllocBuffer(region.buffer))
    return BodyFrame(lambda body: tir.BufferRealize(region, storage_scope, body, condition))


def buffer_store(buffer: tir.Buffer, value: Any, indices: Any, predicate: Any = None) -> None:
    """`buffer[indices] = value`, for use with an `IRBuilder`."""
    store(buffer, value, indices, predicate)
