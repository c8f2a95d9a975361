"""Check what kind of value a program was given, and read scalars out of it."""

from __future__ import annotations

from ....runtime.dtypes import DTYPE_CODES
from ....runtime.vm.arithmetic import INT64_MAX
from ....runtime.vm.bytecode import Kind
from ....runtime.vm.failures import Reason
from ..ir_builder import I64
from .externals import copy_bytes
from .language import Cell, Flag, Int64, Pointer, as_pointer, if_, return_, routine, variable
from .values import Boxed, Machine, check, require, set_result, succeeded

_SIGNED, _UNSIGNED, _BOOL = (DTYPE_CODES[name] % 256 for name in ("int8", "uint8", "bool"))
"""The low byte of a dtype's code says its kind, and the next byte its bits."""


@routine
def check_type(
    machine: Machine, value: Boxed, kind: Int64, count: Int64, dtype: Int64, site: Int64
) -> Flag:
    """Fail unless a value has this kind, count and dtype. A count or a dtype of -1 fits any."""
    count_fits = value.count.equals(count) | (count < 0)
    dtype_fits = value.dtype.equals(dtype) | (dtype < 0)
    fits = value.kind.equals(kind) & count_fits & dtype_fits
    return check(machine, fits, Reason.TYPE, site, 0, 0, value)


@routine
def unbox_integer(
    machine: Machine, out: Pointer, value: Boxed, least: Int64, greatest: Int64, site: Int64
) -> Flag:
    """The integer that a value is, which must be from `least`, signed, to `greatest`, unsigned."""
    bits = value.data
    set_result(out, bits)
    is_negative = (bits < 0) & ~value.dtype.equals(DTYPE_CODES["uint64"])
    is_in_range = is_negative.select(bits >= least, ~greatest.below(bits))
    fits = value.kind.equals(Kind.INTEGER) & is_in_range
    return check(machine, fits, Reason.TYPE, site, 0, 0, value)


@routine
def unbox_float(machine: Machine, out: Pointer, value: Boxed, site: Int64) -> Flag:
    """The bits of the double that a value is. An integer is converted."""
    with if_(value.kind.equals(Kind.FLOAT)):
        set_result(out, value.data)
        return_(True)
    is_integer = unbox_integer(machine, out, value, -INT64_MAX, INT64_MAX, site)
    set_result(out, Cell(out, I64).value.convert("sitofp", "double"))
    return is_integer


@routine
def load_element(
    machine: Machine, out: Pointer, value: Boxed, position: Int64, count: Int64, site: Int64
) -> Flag:
    """An element of a tensor of `count` integers or bools. An integer counts as a tensor of one."""
    with if_(value.kind.equals(Kind.INTEGER) & count.equals(1)):
        set_result(out, value.data)
        return_(True)
    code, bits = value.dtype & 255, value.dtype >> 8
    width = bits >> 3
    is_integral = code.equals(_SIGNED) | code.equals(_UNSIGNED) | code.equals(_BOOL)
    has_count = (width > 0) & value.bytes.equals(count * width)
    fits = value.kind.equals(Kind.TENSOR) & is_integral & has_count
    require(machine, fits, Reason.TYPE, site, culprit=value)
    word, unused = variable(I64, 0), bits.like(64) - bits
    copy_bytes(word, as_pointer(value.data + position * width), width)
    extended = (word.value << unused).apply("ashr", unused)
    set_result(out, code.equals(_SIGNED).select(extended, word.value))
    return succeeded()
