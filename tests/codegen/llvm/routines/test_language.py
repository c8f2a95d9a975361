"""The small language in which the routines are written."""

import ctypes

import pytest

from support.routines import load, words
from weft.codegen.llvm.ir_builder import I64
from weft.codegen.llvm.routines.language import (
    Array,
    Cell,
    Flag,
    Int32,
    Int64,
    Pointer,
    Static,
    Struct,
    for_range,
    if_,
    loop,
    noinline_routine,
    object_text,
    return_if,
    routine,
    variable,
)
from weft.runtime.cpu import host_cpu


class Fields(ctypes.Structure):
    _fields_ = (("short", ctypes.c_int32), ("next", ctypes.c_void_p), ("row", ctypes.c_int64 * 2))


class Link(Struct):
    layout = Fields


@routine
def greatest(numbers: Pointer, count: Int64) -> Int64:
    best = variable(I64, 0)
    with for_range(count) as i:
        number = Array(numbers, I64)[i]
        with if_(number > best.value):
            best.value = number
    return best.value


@noinline_routine
def factorial(n: Int64) -> Int64:
    return_if(n <= 1, 1)
    return n * factorial(n - 1)


@routine
def halvings(n: Int64) -> Int64:
    rest, count = variable(I64, n), variable(I64, 0)
    with loop() as break_if:
        break_if(rest.value.equals(0))
        rest.value, count.value = rest.value >> 1, count.value + 1
    return count.value


@routine
def follow(link: Link) -> Int32:
    Link(link.next).row[1] = link.row[0]
    return link.short


TICKETS = Cell(Static("tickets"), I64)


@routine
def ticket() -> Int64:
    return TICKETS.update("add", 1, "monotonic")


@routine
def swap(cell: Pointer, expected: Int64, new: Int64) -> Flag:
    return Cell(cell, I64).replace(expected, new, "seq_cst")


def test_control_flow_memory_and_atomics():
    code = load([greatest, factorial, halvings, follow, ticket, swap])
    assert [code.greatest(words(3, 9, 4), count) for count in (0, 1, 3)] == [0, 3, 9]
    assert (code.factorial(10), code.halvings(0), code.halvings(1000)) == (3628800, 0, 10)
    second = Fields()
    assert code.follow(Fields(-7, ctypes.addressof(second), (5, 6))) == -7
    assert list(second.row) == [0, 5]
    assert [code.ticket() for _ in range(3)] == [0, 1, 2]
    cell = words(1)
    assert (code.swap(cell, 2, 5), code.swap(cell, 1, 7), cell[0]) == (False, True, 7)


def test_a_routine_of_another_object_is_declared_and_not_copied():
    @routine
    def twice(n: Int64) -> Int64:
        return factorial(n) * 2

    alone = object_text(host_cpu(), {"twice": twice})
    linked = object_text(host_cpu(), {"twice": twice}, {"factorial": factorial})
    assert (alone.count("define "), linked.count("define ")) == (2, 1)
    assert 'declare i64 @"factorial"(i64)' in linked


def test_a_wrong_argument_is_refused_while_the_routine_is_written():
    @routine
    def wrong_type(address: Pointer) -> Int64:
        return factorial(address)

    @routine
    def wrong_count(n: Int64) -> Int64:
        return factorial(n, n)

    with pytest.raises(TypeError, match="`f` has a value of type ptr where it needs i64"):
        object_text(host_cpu(), {"f": wrong_type})
    with pytest.raises(TypeError, match="takes 1 arguments, not 2"):
        object_text(host_cpu(), {"f": wrong_count})
