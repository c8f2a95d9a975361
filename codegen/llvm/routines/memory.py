"""Allocate and copy a compiled program's tensors, and keep freed storage for reuse."""

from __future__ import annotations

from ....runtime.dtypes import DTYPE_CODES
from ....runtime.tensors import ALIGNMENT
from ....runtime.vm.bytecode import Kind
from ....runtime.vm.failures import Reason
from ..ir_builder import I64
from . import externals as c
from .language import (
    Flag,
    Int64,
    Pointer,
    as_integer,
    as_pointer,
    for_range,
    if_,
    is_null,
    noinline_routine,
    return_,
    return_if,
    routine,
    variable,
)
from .values import Boxed, Machine, new, require, result_in, retain, set_result, succeeded


@noinline_routine
def alloc_tensor(
    machine: Machine,
    out: Pointer,
    count: Int64,
    sizes: Pointer,
    dtype: Int64,
    size: Int64,
    site: Int64,
) -> Flag:
    """A tensor of `size` bytes, whose elements follow it in the same block."""
    tensor = new(Kind.TENSOR, count, size + ALIGNMENT)
    require(machine, ~is_null(tensor), Reason.MEMORY, site, size)
    c.copy_bytes(tensor.items, sizes, count * 8)
    tensor.data = (as_integer(tensor.items.cell(count)) + ALIGNMENT) & -ALIGNMENT
    tensor.dtype, tensor.bytes = dtype, size
    set_result(out, tensor)
    return succeeded()


@routine
def overlap(a: Boxed, b: Boxed) -> Int64:
    """1 if two tensors have a byte in common, and else 0."""
    start = a.data.intrinsic("umax", b.data)
    stop = (a.data + a.bytes).intrinsic("umin", b.data + b.bytes)
    return start.below(stop).resize("i64", signed=False)


@routine
def copy_if(machine: Machine, out: Pointer, copies: Flag, source: Boxed, site: Int64) -> Flag:
    """A copy of a tensor, or else another reference to it."""
    with if_(~copies):
        retain(source)
        set_result(out, source)
        return_(True)
    made = alloc_tensor(machine, out, source.count, source.items, source.dtype, source.bytes, site)
    with if_(made):
        c.copy_bytes(as_pointer(result_in(out).data), as_pointer(source.data), source.bytes)
    return made


@routine
def take_spare(machine: Machine, size: Int64) -> Boxed:
    """Take the smallest spare block that has `size` bytes, or else the largest; null if none."""
    count = machine.spare_count
    return_if(count.equals(0), None)
    best = variable(I64, 0)
    with for_range(count, start=1) as i:
        ours, theirs = (Boxed(machine.spare[at]).capacity for at in (best.value, i))
        is_better = (ours < size).select(theirs > ours, (theirs >= size) & (theirs < ours))
        best.value = is_better.select(i, best.value)
    block = Boxed(machine.spare[best.value])
    machine.spare[best.value], machine.spare_count = machine.spare[count - 1], count - 1
    return block


@routine
def alloc_storage(machine: Machine, out: Pointer, size: Int64, site: Int64) -> Flag:
    """A vector of `size` bytes, whose memory the machine keeps when it is released.

    If no spare block is large enough, a new one replaces the largest. So the spares settle at what
    the largest call needs at one time.
    """
    block = take_spare(machine, size)
    with if_(~is_null(block)):
        with if_(block.capacity >= size):
            block.references, block.bytes, block.items[0] = 1, size, size
            set_result(out, block)
            return_(True)
        c.free(block)
    made = alloc_tensor(machine, out, 1, variable(I64, size), DTYPE_CODES["uint8"], size, site)
    with if_(made):
        result_in(out).capacity = size
    return made


@routine
def trim(machine: Machine) -> None:
    """Free a machine's spare blocks."""
    with for_range(machine.spare_count) as i:
        c.free(machine.spare[i])
    machine.spare_count = 0
