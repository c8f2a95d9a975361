"""A compiled program's arithmetic on sizes, which fails where it would overflow."""

from __future__ import annotations

from ....runtime.vm.failures import Reason
from ..ir_builder import I64, Value
from .language import Flag, Int64, Pointer, external, if_, pair_of, parts_of, return_, routine
from .values import Machine, check, require, set_result, succeeded


def _exactly(name: str, machine: Machine, out: Value, a: Value, b: Value, site: Value) -> Value:
    operation = external(f"llvm.s{name}.with.overflow.i64", pair_of(I64), I64, I64)
    result, overflows = parts_of(operation(a, b), I64)
    set_result(out, result)
    return check(machine, ~overflows, Reason.OVERFLOW, site, a, b, None)


@routine
def add(machine: Machine, out: Pointer, a: Int64, b: Int64, site: Int64) -> Flag:
    return _exactly("add", machine, out, a, b, site)


@routine
def sub(machine: Machine, out: Pointer, a: Int64, b: Int64, site: Int64) -> Flag:
    return _exactly("sub", machine, out, a, b, site)


@routine
def mul(machine: Machine, out: Pointer, a: Int64, b: Int64, site: Int64) -> Flag:
    return _exactly("mul", machine, out, a, b, site)


@routine
def extent(machine: Machine, out: Pointer, a: Int64, b: Int64, site: Int64) -> Flag:
    """The product of two sizes, of which neither may be negative."""
    least = a.intrinsic("smin", b)
    require(machine, least >= 0, Reason.NEGATIVE, site, least)
    return mul(machine, out, a, b, site)


@routine
def divide(
    machine: Machine,
    out: Pointer,
    a: Int64,
    b: Int64,
    site: Int64,
    floors: Flag,
    wants_remainder: Flag,
) -> Flag:
    """A quotient or a remainder, rounded down or else towards zero."""
    require(machine, ~b.equals(0), Reason.DIVISION, site)
    with if_(b.equals(-1)):
        # The processor would trap on the least integer.
        return_(mul(machine, out, wants_remainder.select(0, a), -1, site))
    quotient, remainder = a.apply("sdiv", b), a.apply("srem", b)
    was_rounded_up = floors & ~remainder.equals(0) & ((remainder ^ b) < 0)
    quotient = was_rounded_up.select(quotient - 1, quotient)
    remainder = was_rounded_up.select(remainder + b, remainder)
    set_result(out, wants_remainder.select(remainder, quotient))
    return succeeded()
