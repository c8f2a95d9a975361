"""Buffer operations other than indexing: vector accesses, pointers and mutable local scalars."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

from ...ir import IRError, dtype_info, tir
from .core import UNNAMED
from .statements import emit, store
from .types import string


class MutableLocal:
    """A mutable scalar variable, which is stored as the only element of `buffer`."""

    def __init__(self, buffer: tir.Buffer) -> None:
        self.buffer = buffer

    @staticmethod
    def allocate(dtype: str, scope: str = "local") -> MutableLocal:
        buffer = tir.decl_buffer((1,), dtype, UNNAMED, scope=string(scope, "a scope"))
        emit(tir.AllocBuffer(buffer))
        return MutableLocal(buffer)

    def as_prim_expr(self) -> tir.PrimExpr:
        return tir.BufferLoad(self.buffer, (0,))

    def assign(self, value: Any) -> None:
        store(self.buffer, value, 0)


def _indices(begin: Any) -> list[Any]:
    return list(begin) if isinstance(begin, (list, tuple)) else [begin]


def _widened(buffer: tir.Buffer, indices: list[Any], dtype: str) -> list[Any]:
    """Make a scalar last index a ramp, if `dtype` spans several elements."""
    lanes = dtype_info(dtype).lanes // dtype_info(buffer.dtype).lanes
    if lanes <= 1 or not indices or dtype_info(tir.convert(indices[-1]).dtype).is_vector:
        return indices
    return [*indices[:-1], tir.Ramp(indices[-1], 1, lanes)]


def vload(buffer: tir.Buffer, begin: Any, dtype: str | None = None, predicate: Any = None) -> Any:
    indices = _widened(buffer, _indices(begin), dtype or buffer.dtype)
    return tir.BufferLoad(buffer, indices, predicate)


def vstore(buffer: tir.Buffer, begin: Any, value: Any, predicate: Any = None) -> None:
    dtype = tir.convert(value).dtype
    store(buffer, value, _widened(buffer, _indices(begin), dtype), predicate)


def elem_offset(buffer: tir.Buffer) -> tir.PrimExpr:
    if buffer.elem_offset is not None:
        return buffer.elem_offset
    return tir.IntImm(buffer.shape[0].dtype if buffer.shape else "int32", 0)


def offset_of(buffer: tir.Buffer, indices: Sequence[Any]) -> list[tir.PrimExpr]:
    """How many elements after `buffer.data` the one at `indices` lies."""
    indices = tir.BufferLoad(buffer, _indices(indices)).indices
    offset: Any = 0
    for axis, index in enumerate(indices):
        if buffer.strides:
            offset = offset + index * buffer.strides[axis]
        else:
            offset = offset * buffer.shape[axis] + index
    return [elem_offset(buffer) + offset]


def _element_count(buffer: tir.Buffer) -> tir.PrimExpr:
    if buffer.strides:
        return buffer.strides[0] * buffer.shape[0]
    return reduce(tir.multiply, buffer.shape, tir.convert(1))


def access_ptr(
    buffer: tir.Buffer,
    access_mask: int | str,
    ptr_type: str = "handle",
    content_lanes: int = 1,
    offset: Any = 0,
    extent: Any = None,
) -> tir.PrimExpr:
    """A pointer into the buffer, marked as read ("r", 1), written ("w", 2) or both."""
    if isinstance(access_mask, str):
        if set(access_mask) - set("rw"):
            raise IRError(f'an access mask is "r", "w" or "rw", not {access_mask!r}')
        access_mask = ("r" in access_mask) + 2 * ("w" in access_mask)
    element = dtype_info(buffer.dtype)
    dtype = element._replace(lanes=element.lanes * content_lanes).name
    start = (elem_offset(buffer) + offset) // content_lanes
    if extent is None:
        extent = (_element_count(buffer) - offset) // content_lanes
    marker = tir.Call(dtype, "type_annotation", ())
    return tir.Call(ptr_type, "tvm_access_ptr", (marker, buffer.data, start, extent, access_mask))


def ptr_to(buffer: tir.Buffer, indices: Sequence[Any]) -> tir.PrimExpr:
    return tir.Call("handle", "address_of", (tir.BufferLoad(buffer, _indices(indices)),))


def view(buffer: tir.Buffer, *shape: Any) -> tir.Buffer:
    """Declare a view of the same memory with another shape, or with another dtype."""
    if buffer.strides:
        raise IRError(f"buffer `{buffer.name}` has strides, so it has no view of another shape")
    dtype, offset = buffer.dtype, buffer.elem_offset
    if len(shape) == 1 and isinstance(shape[0], str):
        dtype = shape[0]
        old, new = (each.bits * each.lanes for each in map(dtype_info, (buffer.dtype, dtype)))

        def rescaled(count: Any) -> Any:
            return count * (old // new) if old >= new else count // (new // old)

        shape = (*buffer.shape[:-1], *map(rescaled, buffer.shape[-1:]))
        offset = None if offset is None else rescaled(offset)
    other = buffer.replace(
        name=UNNAMED, shape=shape, dtype=dtype, elem_offset=offset, axis_separators=(), span=None
    )
    emit(tir.DeclBuffer(other))
    return other


def get_flattened_buffer(buffer: tir.Buffer) -> tir.Buffer:
    return view(buffer.replace(strides=()), _element_count(buffer))


BUFFER_METHODS = {
    method.__name__: method
    for method in (vload, vstore, offset_of, access_ptr, ptr_to, view, get_flattened_buffer)
}
