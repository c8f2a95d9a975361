"""Element types. Nodes hold them as strings, such as "float32" and "int8x4"."""

from __future__ import annotations

import math
import re
import struct
from functools import cache
from typing import Literal, NamedTuple

from .diagnostic import Diagnostic, IRError, did_you_mean

Kind = Literal["bool", "int", "uint", "float", "handle", "void"]

FLOAT_BITS = {
    "float16": 16,
    "float32": 32,
    "float64": 64,
    "bfloat16": 16,
    "float8_e3m4": 8,
    "float8_e4m3": 8,
    "float8_e4m3b11fnuz": 8,
    "float8_e4m3fn": 8,
    "float8_e4m3fnuz": 8,
    "float8_e5m2": 8,
    "float8_e5m2fnuz": 8,
    "float8_e8m0fnu": 8,
    "float6_e2m3fn": 6,
    "float6_e3m2fn": 6,
    "float4_e2m1fn": 4,
}
_SCALARS: dict[str, tuple[Kind, int]] = {
    "bool": ("bool", 8),
    "handle": ("handle", 64),
    "void": ("void", 0),
    **{f"int{bits}": ("int", bits) for bits in (1, 2, 4, 8, 16, 32, 64)},
    **{f"uint{bits}": ("uint", bits) for bits in (2, 4, 8, 16, 32, 64)},
    **{name: ("float", bits) for name, bits in FLOAT_BITS.items()},
}
_ALIASES = {
    "": "void",
    "uint1": "bool",
    "int": "int32",
    "uint": "uint32",
    "float": "float32",
    "e4m3_float8": "float8_e4m3fn",
    "e5m2_float8": "float8_e5m2",
}
_STRUCT_CODES = {"float16": "e", "float32": "f"}


class DataType(NamedTuple):
    """What a dtype string says. A scalable vector has `lanes` times `T.vscale()` elements."""

    scalar: str
    kind: Kind
    bits: int
    lanes: int = 1
    scalable: bool = False

    @property
    def name(self) -> str:
        return with_lanes(self.scalar, self.lanes, self.scalable)

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def is_integer(self) -> bool:
        """Signed or unsigned; bool is not an integer."""
        return self.kind in ("int", "uint")

    @property
    def is_vector(self) -> bool:
        return self.lanes > 1 or self.scalable

    @property
    def itemsize(self) -> int:
        """Bytes in memory, where no lane takes less than one."""
        return -(-self.bits // 8) * self.lanes


def scalar_dtypes() -> list[str]:
    """The name of every dtype that is not a vector."""
    return list(_SCALARS)


@cache
def dtype_info(dtype: str) -> DataType:
    """Read a dtype string."""
    vector = re.fullmatch(r"(.+?)x(vscalex)?([1-9]\d{0,4})", dtype)
    scalar = vector[1] if vector else dtype
    scalar = _ALIASES.get(scalar, scalar)
    if scalar not in _SCALARS:
        raise IRError(Diagnostic(f"unknown dtype {dtype!r}", help=did_you_mean(scalar, _SCALARS)))
    lanes, scalable = (int(vector[3]), bool(vector[2])) if vector else (1, False)
    return DataType(scalar, *_SCALARS[scalar], lanes, scalable)


class _CanonicalNames(dict[str, str]):
    def __missing__(self, dtype: str) -> str:
        self[dtype] = name = dtype_info(dtype).name
        return name


_CANONICAL = _CanonicalNames()


def canonical_dtype(dtype: str) -> str:
    """The one spelling of `dtype` that nodes hold."""
    if not isinstance(dtype, str):
        raise IRError(f'a dtype is a string such as "float32", not {type(dtype).__name__}')
    return _CANONICAL[dtype]


def with_lanes(scalar: str, lanes: int, scalable: bool = False) -> str:
    """The dtype of `lanes` elements of `scalar`."""
    if scalable:
        return f"{scalar}xvscalex{lanes}"
    return scalar if lanes == 1 else f"{scalar}x{lanes}"


@cache
def integer_range(dtype: str) -> tuple[int, int]:
    """The least and the greatest value of an integer or bool dtype."""
    info = dtype_info(dtype)
    if info.kind == "bool":
        return 0, 1
    if info.kind == "uint":
        return 0, (1 << info.bits) - 1
    if info.kind == "int":
        return -(1 << (info.bits - 1)), (1 << (info.bits - 1)) - 1
    raise IRError(f"{dtype} is not an integer dtype")


def wrap_integer(value: int, dtype: str) -> int:
    """`value` after two's-complement overflow in `dtype`."""
    least, greatest = integer_range(dtype)
    return (value - least) % (greatest - least + 1) + least


def round_float(value: float, dtype: str) -> float:
    """The value of `dtype` nearest to `value`. NaN keeps its bits."""
    if dtype == "float64" or math.isnan(value):
        return value
    if code := _STRUCT_CODES.get(dtype):
        try:
            return struct.unpack("<" + code, struct.pack("<" + code, value))[0]
        except OverflowError:
            return math.copysign(math.inf, value)
    import ml_dtypes

    return float(getattr(ml_dtypes, dtype)(value))


def truncation_bits(dtype: str) -> int:
    """The width of the signed integer through which a float converts to the integer `dtype`.

    NaN, and a float beyond that width, give its least value, which then wraps as any other does.
    That is what NumPy and PyTorch give on x86-64. Only uint64 also takes the floats up to 2**64.
    """
    info = dtype_info(dtype)
    return 32 if info.bits < 32 or info.scalar == "int32" else 64
