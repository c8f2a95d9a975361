"""The table of services that a kernel gets as its context. A host may replace any of them.

The loader finds the table and `call_packed` in the same way in the artifacts of every version, so
new services go at the end.

int32 parallel_for(context, task, closure, int64 extent): the first failure, or zero
void *allocate(int64 bytes): aligned to 64 bytes, or null
void  release(void *): null is ignored
int32 call_packed(name, kinds, slots): not zero on failure
"""

from __future__ import annotations

from ..ir_builder import I32
from .allocator import allocate, release
from .language import Int32, Pointer, Static, operand, routine, target
from .pool import parallel_for, run_alone


@routine
def context() -> Pointer:
    """The address of the table. Hexagon has no thread pool, and runs each loop serially."""
    loops = run_alone if target().architecture == "hexagon" else parallel_for
    return Static("context", table=[loops, allocate, release, refuse_packed_call]).address


@routine
def refuse_packed_call(name: Pointer, kinds: Pointer, slots: Pointer) -> Int32:
    """Only a host that has a registry of functions can serve `T.call_packed`."""
    return operand(I32, 1)
