"""The reference-counted values of a compiled program, and how its routines fail.

A routine that can fail puts its result in `out`, and returns false if it has recorded a failure in
the machine. Counts are atomic, since the host may hold a value on another thread.
"""

from __future__ import annotations

import ctypes
from typing import Any

from ....runtime.vm import abi
from ....runtime.vm.bytecode import Kind
from ....runtime.vm.failures import Reason
from ..ir_builder import I1, POINTER, VOID, Value
from . import externals as c
from .language import (
    Array,
    Cell,
    Flag,
    Int64,
    Pointer,
    Signature,
    Struct,
    as_integer,
    for_range,
    if_,
    is_null,
    noinline_routine,
    operand,
    return_,
    return_if,
    routine,
)

HEADER_BYTES = ctypes.sizeof(abi.Value)
_HUGE_BYTES, _PAGE_BYTES, _MADV_HUGEPAGE = 4 << 20, 64 << 10, 14
_FINALIZER = Signature(VOID, POINTER)


class Machine(Struct):
    layout = abi.Machine


class Boxed(Struct):
    layout = abi.Value

    @property
    def fields(self) -> Array:
        """The items of a tuple or a closure, which are values."""
        return Array(self.items, POINTER)

    @property
    def has_fields(self) -> Value:
        return self.kind >= Kind.TUPLE


def set_result(out: Value, result: Any) -> None:
    """Store a word or a value's address in a routine's `out`."""
    Cell(out, result.type if isinstance(result, Value) else POINTER).value = result


def result_in(out: Value) -> Boxed:
    return Boxed(Cell(out, POINTER).value)


def succeeded() -> Value:
    return operand(I1, True)


# Failures


@noinline_routine
def fail(machine: Machine, reason: Int64, site: Int64, a: Int64, b: Int64, culprit: Boxed) -> Flag:
    """Record a failure, with a reference to `culprit` unless that is null."""
    machine.reason, machine.site, machine.a, machine.b = reason, site, a, b
    retain(culprit)
    machine.culprit = culprit
    return operand(I1, False)


@routine
def check(
    machine: Machine, holds: Flag, reason: Int64, site: Int64, a: Int64, b: Int64, culprit: Boxed
) -> Flag:
    """Fail unless `holds`."""
    return_if(holds, True)
    return fail(machine, reason, site, a, b, culprit)


def require(
    machine: Machine,
    holds: Value,
    reason: Reason,
    site: Any,
    a: Any = 0,
    b: Any = 0,
    culprit: Any = None,
) -> None:
    """Make the current routine fail unless `holds`."""
    with if_(~holds):
        return_(fail(machine, reason, site, a, b, culprit))


# References


@noinline_routine
def new(kind: Int64, count: Int64, extra: Int64) -> Boxed:
    """A value with one reference, `count` items that are not set, and `extra` bytes; or null."""
    value = Boxed(c.malloc(count * 8 + HEADER_BYTES + extra))
    return_if(is_null(value), None)
    with if_(~extra.below(_HUGE_BYTES)):
        # Ask for huge pages, as NumPy does: a large result would otherwise fault at every 4 KiB.
        first_page = (as_integer(value) + (_PAGE_BYTES - 1)) & -_PAGE_BYTES
        c.madvise(first_page, extra - 2 * _PAGE_BYTES, _MADV_HUGEPAGE)
    c.clear_bytes(value, HEADER_BYTES)
    value.references, value.kind, value.count = 1, kind, count
    return value


@routine
def retain(value: Boxed) -> None:
    """Add a reference. Null is ignored."""
    with if_(~is_null(value)):
        value.cell("references").update("add", 1, "monotonic")


@routine
def release(machine: Machine, value: Boxed) -> None:
    """Drop a reference. The machine keeps the memory of storage for reuse. Either may be null."""
    return_if(is_null(value))
    with if_(value.cell("references").update("sub", 1, "acq_rel").equals(1)):
        destroy(machine, value)


@noinline_routine
def release_all(machine: Machine, values: Pointer, count: Int64) -> None:
    with for_range(count) as i:
        release(machine, Array(values, POINTER)[i])


@noinline_routine
def destroy(machine: Machine, value: Boxed) -> None:
    """Let go of all that a value holds, and free it or keep it as a spare block."""
    release_all(machine, value.fields, value.has_fields.select(value.count, 0))
    release(machine, value.owner)
    is_hosts = ~is_null(value.finalizer)
    with if_(~is_hosts & ~value.capacity.equals(0) & ~is_null(machine)):
        spares = machine.spare_count
        with if_(spares < abi.SPARE_BLOCKS):
            machine.spare[spares], machine.spare_count = value, spares + 1
            return_()
    with if_(is_hosts):
        _FINALIZER.call(value.finalizer, value.handle)
    c.free(value)


# Making values


@noinline_routine
def make(
    machine: Machine,
    out: Pointer,
    kind: Int64,
    count: Int64,
    items: Pointer,
    dtype: Int64,
    data: Int64,
    site: Int64,
) -> Flag:
    """A new value with a copy of `items`. If those are values, it holds references to them."""
    value = new(kind, count, 0)
    require(machine, ~is_null(value), Reason.MEMORY, site, HEADER_BYTES)
    value.dtype, value.data = dtype, data
    with for_range(count) as i:
        value.fields[i] = item = Array(items, POINTER)[i]
        with if_(kind >= Kind.TUPLE):
            retain(item)
    set_result(out, value)
    return succeeded()


@routine
def view(
    machine: Machine,
    out: Pointer,
    source: Boxed,
    offset: Int64,
    count: Int64,
    sizes: Pointer,
    dtype: Int64,
    size: Int64,
    site: Int64,
) -> Flag:
    """A tensor over the `size` bytes that begin `offset` bytes into the tensor `source`."""
    made = make(machine, out, Kind.TENSOR, count, sizes, dtype, source.data + offset, site)
    return_if(~made, False)
    result = result_in(out)
    result.bytes, result.read_only = size, source.read_only
    # A view of a view refers to the first owner, so that no chain grows with the program.
    result.owner = owner = is_null(source.owner).select(source.address, source.owner)
    retain(owner)
    return succeeded()
