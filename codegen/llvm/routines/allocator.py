"""The memory of kernels' temporary buffers, aligned to 64 bytes.

Large blocks are kept for the next kernel: malloc would hand their pages back to the system, and
touching new pages can take longer than the kernel does. Their sizes are rounded up to a power of
two, from 128 KiB to 256 MiB, and each of these classes has a shelf with a few places.

Two notes stand just below an aligned block: what malloc gave, and its shelf or null. The C
library's own aligned allocators are slower, and fragment the heap.
"""

from __future__ import annotations

from ..text import I64, POINTER, Value
from .externals import count_leading_zeros, free, malloc, malloc_on_32_bits
from .language import (
    Int64,
    Pointer,
    Row,
    Static,
    as_integer,
    counting,
    give,
    give_if,
    is_null,
    offset_by,
    operand,
    routine,
    shared_routine,
    target,
    when,
)

ALIGNMENT = 64
SMALLEST_CLASS_BITS, CLASSES = 17, 12
PLACES = 32
_BLOCK_NOTE, _SHELF_NOTE = -1, -2

_shelves = Row(Static("shelves", CLASSES * PLACES * 8), POINTER)


@routine
def allocate(size: Int64) -> Pointer:
    """A block of at least `size` bytes, or null."""
    size_class = operand(I64, 64 - SMALLEST_CLASS_BITS) - count_leading_zeros(size - 1, False)
    with when(~size_class.below(CLASSES)):
        give(new_block(size, None))
    shelf = Row(_shelves.cell(size_class * PLACES), POINTER)
    with counting(PLACES) as place:
        spare = shelf.cell(place).update("xchg", None, "acquire")
        give_if(~is_null(spare), spare)
    return new_block(operand(I64, 1 << SMALLEST_CLASS_BITS) << size_class, shelf)


@shared_routine
def new_block(size: Int64, shelf: Pointer) -> Pointer:
    """An aligned block from the system, with its notes; or null."""
    block = _system_memory(size.intrinsic("uadd.sat", ALIGNMENT))
    give_if(is_null(block), None)
    aligned = offset_by(block, operand(I64, ALIGNMENT) - (as_integer(block) & (ALIGNMENT - 1)))
    notes = Row(aligned, POINTER)
    notes[_BLOCK_NOTE], notes[_SHELF_NOTE] = block, shelf
    return aligned


def _system_memory(size: Value) -> Value:
    if target().architecture != "hexagon":
        return malloc(size)
    return malloc_on_32_bits(size.intrinsic("umin", (1 << 32) - 1).resize("i32"))


@routine
def release(aligned: Pointer) -> None:
    """Put a block on its shelf if there is room, or else free it. Null is ignored."""
    give_if(is_null(aligned))
    notes = Row(aligned, POINTER)
    shelf = Row(notes[_SHELF_NOTE], POINTER)
    with when(~is_null(shelf)), counting(PLACES) as place:
        give_if(shelf.cell(place).replace(None, aligned, "release"))
    free(notes[_BLOCK_NOTE])
