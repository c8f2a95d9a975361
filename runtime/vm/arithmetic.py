"""Arithmetic on the VM's scalar registers, and the encoding of numbers in them."""

from __future__ import annotations

import operator
import struct
from collections.abc import Callable
from functools import cache

INT64_MIN, INT64_MAX = -(1 << 63), (1 << 63) - 1


class NegativeSize(ArithmeticError):
    """An operand of "extent" is negative."""


def _truncdiv(a: int, b: int) -> int:
    return a // b if (a < 0) == (b < 0) else -(-a // b)


def _extent(a: int, b: int) -> int:
    if a < 0 or b < 0:
        raise NegativeSize
    return a * b


OPERATIONS: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "extent": _extent,
    "floordiv": operator.floordiv,
    "floormod": operator.mod,
    "truncdiv": _truncdiv,
    "truncmod": lambda a, b: a - _truncdiv(a, b) * b,
    "min": min,
    "max": max,
    "and": operator.and_,
    "or": operator.or_,
    "eq": lambda a, b: int(a == b),
    "ne": lambda a, b: int(a != b),
    "lt": lambda a, b: int(a < b),
    "le": lambda a, b: int(a <= b),
}
"""The operations of `Compute`. "extent" is the product of two sizes, which cannot be negative."""


def compute(operation: str, left: int, right: int) -> int:
    """The result of an operation; an `ArithmeticError` if it has none in 64 bits."""
    result = OPERATIONS[operation](left, right)
    if not INT64_MIN <= result <= INT64_MAX:
        raise OverflowError
    return result


def is_float(dtype: str) -> bool:
    return "float" in dtype


@cache
def integer_limits(dtype: str) -> tuple[int, int]:
    """The least and the greatest value of a bool, an integer dtype or a handle."""
    if dtype in ("bool", "handle"):
        return 0, 1 if dtype == "bool" else (1 << 64) - 1
    bits = int(dtype.partition("int")[2])
    return (0, (1 << bits) - 1) if dtype[0] == "u" else (-(1 << (bits - 1)), (1 << (bits - 1)) - 1)


def to_bits(number: int | float, dtype: str) -> int:
    """A number of `dtype` as a scalar register holds it."""
    if is_float(dtype):
        return struct.unpack("q", struct.pack("d", number))[0]
    return int(number) - (1 << 64) if number > INT64_MAX else int(number)


def from_bits(bits: int, dtype: str) -> int | float:
    """The number of `dtype` that a scalar register holds."""
    if is_float(dtype):
        return struct.unpack("d", struct.pack("q", bits))[0]
    return bool(bits) if dtype == "bool" else bits % (1 << 64) if dtype == "uint64" else bits
