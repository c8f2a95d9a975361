"""A compiled program's calls: of its functions, of its kernels, and of the host."""

from __future__ import annotations

from ....runtime.vm import abi
from ....runtime.vm.bytecode import MAX_CALL_DEPTH, Kind
from ....runtime.vm.failures import Reason
from ..ir_builder import I32, I64, POINTER
from . import externals as c
from .language import (
    Array,
    Flag,
    Int64,
    Pointer,
    Signature,
    if_,
    is_null,
    local_array,
    return_,
    return_if,
    routine,
)
from .values import (
    Boxed,
    Machine,
    check,
    make,
    release,
    release_all,
    require,
    result_in,
    retain,
    set_result,
)

FUNCTION = Signature(POINTER, POINTER, POINTER)
"""`result = function(machine, arguments)`, as `abi.FUNCTION_TABLE` describes it."""
_KERNEL = Signature(I32, POINTER, POINTER)
_CALL_HOST = Signature(POINTER, POINTER, POINTER, POINTER)
_POLL = Signature(I32)
_NO_SITE = -1
_CLOCK_MONOTONIC_COARSE = 6
"""Reading it costs a few nanoseconds."""


@routine
def enter(machine: Machine, words: Int64) -> Pointer:
    """A function's registers, or null. They are on the heap, so recursion needs little stack."""
    frame = c.calloc(words, 8)
    check(machine, ~is_null(frame), Reason.MEMORY, _NO_SITE, words * 8, 0, None)
    return frame


@routine
def leave(machine: Machine, frame: Pointer, values: Int64, result: Boxed) -> Boxed:
    """Free a frame, whose first registers hold `values`, and return a new reference to `result`."""
    retain(result)
    release_all(machine, frame, values)
    c.free(frame)
    return result


@routine
def poll(machine: Machine) -> Flag:
    """Let the host see its signals now and then, and fail if it asks for that."""
    return_if(is_null(machine.poll), True)
    time = local_array(I64, 2)
    c.clock_gettime(_CLOCK_MONOTONIC_COARSE, time)
    now = time[0] * 1_000_000_000 + time[1]
    return_if(now < machine.deadline, True)
    machine.deadline = now + abi.POLL_NANOSECONDS
    return check(machine, _POLL.call(machine.poll).equals(0), Reason.HOST, _NO_SITE, 0, 0, None)


@routine
def launch(machine: Machine, kernel: Pointer, slots: Pointer, number: Int64, site: Int64) -> Flag:
    """Run the kernel that has `number` in the program."""
    status = _KERNEL.call(kernel, slots, machine.context)
    require(machine, status.equals(0), Reason.KERNEL, site, number, status.resize("i64"))
    return poll(machine)


@routine
def call(
    machine: Machine, out: Pointer, function: Pointer, arguments: Pointer, site: Int64
) -> Flag:
    """Call a function of the program."""
    depth = machine.depth
    require(machine, depth + 1 < MAX_CALL_DEPTH, Reason.DEPTH, site)
    return_if(~poll(machine), False)
    machine.depth = depth + 1
    result = FUNCTION.call(function, machine, arguments)
    machine.depth = depth
    set_result(out, result)
    return ~is_null(result)


@routine
def call_value(
    machine: Machine,
    out: Pointer,
    callee: Boxed,
    count: Int64,
    arguments: Pointer,
    table: Pointer,
    site: Int64,
) -> Flag:
    """Call a closure of the program, whose functions are in `table`, or a function of the host.

    After its `count` values, `arguments` has room for the most that any closure captures.
    """
    with if_(callee.data.equals(abi.HOST_FUNCTION)):
        return_(call_host(machine, out, callee, count, arguments, site))
    function, parameters = (
        Array(table, POINTER)[callee.data * 2],
        Array(table, I64)[callee.data * 2 + 1],
    )
    arity = parameters - callee.count
    require(machine, count.equals(arity), Reason.ARITY, site, count, arity)
    c.copy_bytes(Array(arguments, POINTER).cell(count), callee.fields, callee.count * 8)
    return call(machine, out, function, arguments, site)


@routine
def call_host(
    machine: Machine, out: Pointer, callee: Boxed, count: Int64, arguments: Pointer, site: Int64
) -> Flag:
    """Give the machine's `call_host` a function of the host, and its arguments as a tuple."""
    return_if(~make(machine, out, Kind.TUPLE, count, arguments, 0, 0, site), False)
    packed = result_in(out)
    result = _CALL_HOST.call(machine.call_host, machine, callee, packed)
    set_result(out, result)
    release(machine, packed)
    return check(machine, ~is_null(result), Reason.HOST, site, 0, 0, None)
