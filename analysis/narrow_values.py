"""Find the narrow values under widening casts, and how large integers from memory can be."""

from __future__ import annotations

from ..ir import dtype_info, tir
from ..ir.dtype import integer_range

Interval = tuple[int, int]


def fits(values: Interval, dtype: str) -> bool:
    """Whether an integer dtype has all these values."""
    least, greatest = integer_range(dtype)
    return least <= values[0] and values[1] <= greatest


def holds_every(wide: str, narrow: str) -> bool:
    """Whether the dtype `wide` has every value of `narrow`."""
    outer, inner = dtype_info(wide), dtype_info(narrow)
    if outer.is_integer and inner.is_integer:
        return fits(integer_range(narrow), wide)
    return outer.is_float and inner.is_float and outer.bits >= 32 and outer.bits >= inner.bits


def unwidened(value: tir.PrimExpr) -> tir.PrimExpr:
    """`value` without the casts around it that change no number."""
    match value:
        case tir.Cast() if holds_every(value.dtype, value.value.dtype):
            return unwidened(value.value)
        case tir.Broadcast() if (inner := unwidened(value.value)) is not value.value:
            return tir.Broadcast(inner, value.lanes)
    return value


def value_range(value: tir.PrimExpr) -> Interval:
    """Bounds on every lane of an integer, from dtypes, masks and constants alone."""
    whole = found = integer_range(value.dtype)
    match value:
        case tir.IntImm():
            found = value.value, value.value
        case tir.Broadcast() | tir.Cast() if dtype_info(value.value.dtype).is_integer:
            found = value_range(value.value)
        case tir.Add():
            a, b = value_range(value.a), value_range(value.b)
            found = a[0] + b[0], a[1] + b[1]
        case tir.Sub():
            a, b = value_range(value.a), value_range(value.b)
            found = a[0] - b[1], a[1] - b[0]
        case tir.Call(op="bitwise_and"):
            limits = [greatest for least, greatest in map(value_range, value.args) if least >= 0]
            found = (0, min(limits)) if limits else whole
        case tir.Call(op="shift_right", args=(shifted, count)):
            (least, greatest), fewest = value_range(shifted), max(value_range(count)[0], 0)
            found = min(least >> fewest, 0), max(greatest >> fewest, 0)
    return found if fits(found, value.dtype) else whole


def greatest_product(a: tir.PrimExpr, b: tir.PrimExpr) -> int:
    """A bound on the magnitude of the exact product of two integers."""
    return max(map(abs, value_range(a))) * max(map(abs, value_range(b)))


def has_values_of(value: tir.PrimExpr, dtype: str) -> bool:
    """Whether `value` can be converted to `dtype` and stay as it is."""
    info = dtype_info(value.dtype)
    if info.is_integer and dtype_info(dtype).is_integer:
        return fits(value_range(value), dtype)
    return info.scalar == dtype
