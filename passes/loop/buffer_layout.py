"""Strides, flat indices and sizes of buffers. All offsets are int64, and count elements."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

from ...ir import dtype_info, find_all, tir
from ...ir.dtype import with_lanes

DIM_ALIGN = "buffer_dim_align"
"""The annotation that asks for an axis's stride to be `offset` modulo `factor`."""
_MAX_BYTES = 2.0**60


def _wide(value: tir.PrimExpr) -> tir.PrimExpr:
    info = dtype_info(value.dtype)
    return tir.cast(value, with_lanes("int64", info.lanes, info.scalable))


def strides_of(buffer: tir.Buffer) -> list[tir.PrimExpr]:
    """Return the stride of each axis, in elements."""
    return list(map(_wide, buffer.strides)) or aligned_strides(buffer.shape, ())


def aligned_strides(shape: Sequence[tir.PrimExpr], alignments: Any) -> list[tir.PrimExpr]:
    """Return the smallest strides that satisfy each `(axis, factor, offset)` of `alignments`."""
    strides: list[tir.PrimExpr] = []
    running = tir.const(1, "int64")
    for axis in reversed(range(len(shape))):
        for alignment in alignments if isinstance(alignments, tuple) else ():
            match alignment:
                case (int(aligned), int(factor), int(offset)) if aligned == axis and factor > 0:
                    running = running + (offset - running) % factor
        strides.append(running)
        running = running * _wide(shape[axis])
    return strides[::-1]


def flat_index(buffer: tir.Buffer, indices: Sequence[tir.PrimExpr]) -> tir.PrimExpr:
    """The offset from `buffer.data` of the element at `indices`; a ramp stays a ramp."""
    offset = tir.const(0, "int64") if buffer.elem_offset is None else _wide(buffer.elem_offset)
    for index, stride in zip(indices, strides_of(buffer), strict=True):
        if isinstance(index, tir.Ramp):
            base = offset + _wide(index.base) * stride
            offset = index.replace(base=base, stride=_wide(index.stride) * stride)
        elif isinstance(index, tir.Broadcast):
            offset = index.replace(value=offset + _wide(index.value) * stride)
        else:
            offset = offset + _wide(index) * stride
    return offset


def flat_size(buffer: tir.Buffer) -> tir.PrimExpr:
    """Count the elements from `buffer.data` to the end of the buffer."""
    if buffer.strides:
        return flat_index(buffer, [size - 1 for size in buffer.shape]) + 1
    count = (
        strides_of(buffer)[0] * _wide(buffer.shape[0]) if buffer.shape else tir.const(1, "int64")
    )
    return count if buffer.elem_offset is None else count + _wide(buffer.elem_offset)


def symbolic_sizes(func: tir.PrimFunc) -> tuple[tir.Var, ...]:
    """The variables of the buffers' shapes, strides and offsets that are not parameters."""
    layouts = [(buffer.shape, buffer.strides, buffer.elem_offset) for buffer in func.buffers]
    parameters = set(func.params)
    return tuple(var for var in find_all(layouts, tir.Var) if var not in parameters)


def is_flat(buffer: tir.Buffer) -> bool:
    return len(buffer.shape) == 1 and not buffer.strides and buffer.elem_offset is None


def allocated_memory(stmt: tir.AllocBuffer | tir.Allocate) -> tuple[tir.Var, str, tir.PrimExpr]:
    """The pointer that `stmt` defines, the dtype of the elements, and how many there are."""
    if isinstance(stmt, tir.AllocBuffer):
        return stmt.buffer.data, stmt.buffer.dtype, flat_size(stmt.buffer)
    count = reduce(tir.multiply, map(_wide, stmt.extents), tir.const(1, "int64"))
    return stmt.buffer_var, stmt.dtype, count


def byte_size(buffer: tir.Buffer) -> tir.PrimExpr:
    """Count the bytes from `buffer.data` to the end of the buffer, or 0 if it is empty."""
    size = flat_size(buffer) * dtype_info(buffer.dtype).itemsize
    if not buffer.strides and buffer.elem_offset is None:
        return size
    return tir.if_then_else(tir.logical_and(*[each != 0 for each in buffer.shape]), size, 0)


def fits_in(buffer: tir.Buffer, available: tir.PrimExpr) -> tir.PrimExpr:
    """Whether `buffer` is empty, or has all its elements in the `available` bytes at its `data`."""
    offset = 0 if buffer.elem_offset is None else buffer.elem_offset
    layout = [_wide(tir.convert(each)) for each in (offset, *buffer.shape, *buffer.strides)]
    # The size is first estimated in floats, since it might wrap as an integer.
    start, *rest = (tir.cast(each, "float32") for each in layout)
    sizes, strides = rest[: len(buffer.shape)], rest[len(buffer.shape) :]
    reach = sum(map(tir.multiply, sizes, strides)) if strides else math.prod(sizes)
    is_small = (start + reach) * dtype_info(buffer.dtype).itemsize < _MAX_BYTES
    inside = tir.if_then_else(is_small, byte_size(buffer) <= available, False)
    is_empty = tir.logical_or(*[size == 0 for size in buffer.shape])
    return tir.logical_and(*[each >= 0 for each in layout], tir.logical_or(is_empty, inside))
