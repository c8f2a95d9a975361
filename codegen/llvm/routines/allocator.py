"""The memory of kernels' temporary buffers, aligned to 64 bytes.

Large blocks are kept for the next kernel: malloc would hand their pages back to the system, and
touching new pages can take longer than the kernel does. Their sizes are rounded up to a power of
two, from 128 KiB to 256 MiB, and each of these size classes has a free list with a few slots.

A header just below each aligned block holds the address from malloc, and the block's free list or
null. The C library's own aligned allocators are slower, and fragment the heap.
"""

from __future__ import annotations

from ..ir_builder import I64, POINTER, Value
from .externals import count_leading_zeros, free, malloc, malloc_on_32_bits
from .language import (
    Array,
    Int64,
    Pointer,
    Static,
    as_integer,
    for_range,
    if_,
    is_null,
    noinline_routine,
    offset_by,
    operand,
    return_,
    return_if,
    routine,
    target,
)

ALIGNMENT = 64
SMALLEST_CLASS_BITS, CLASSES = 17, 12
SLOTS = 32
_BLOCK_FIELD, _LIST_FIELD = -1, -2

_free_lists = Array(Static("free_lists", CLASSES * SLOTS * 8), POINTER)


@routine
def allocate(size: Int64) -> Pointer:
    """A block of at least `size` bytes, or null."""
    size_class = operand(I64, 64 - SMALLEST_CLASS_BITS) - count_leading_zeros(size - 1, False)
    with if_(~size_class.below(CLASSES)):
        return_(new_block(size, None))
    free_list = Array(_free_lists.cell(size_class * SLOTS), POINTER)
    with for_range(SLOTS) as slot:
        spare = free_list.cell(slot).update("xchg", None, "acquire")
        return_if(~is_null(spare), spare)
    return new_block(operand(I64, 1 << SMALLEST_CLASS_BITS) << size_class, free_list)


@noinline_routine
def new_block(size: Int64, free_list: Pointer) -> Pointer:
    """An aligned block from the system, with its header; or null."""
    block = _system_memory(size.intrinsic("uadd.sat", ALIGNMENT))
    return_if(is_null(block), None)
    aligned = offset_by(block, operand(I64, ALIGNMENT) - (as_integer(block) & (ALIGNMENT - 1)))
    header = Array(aligned, POINTER)
    header[_BLOCK_FIELD], header[_LIST_FIELD] = block, free_list
    return aligned


def _system_memory(size: Value) -> Value:
    if target().architecture != "hexagon":
        return malloc(size)
    return malloc_on_32_bits(size.intrinsic("umin", (1 << 32) - 1).resize("i32"))


@routine
def release(aligned: Pointer) -> None:
    """Put a block on its free list if there is room, or else free it. Null is ignored."""
    return_if(is_null(aligned))
    header = Array(aligned, POINTER)
    free_list = Array(header[_LIST_FIELD], POINTER)
    with if_(~is_null(free_list)), for_range(SLOTS) as slot:
        return_if(free_list.cell(slot).replace(None, aligned, "release"))
    free(header[_BLOCK_FIELD])
