"""Convert between float32 and the floats of 16 bits and fewer, which are held as integers.

Rounding is to the nearest, with ties to even. What overflows becomes infinity, or NaN in a
format that has none, or the greatest value in one that has neither.
"""

from __future__ import annotations

import math
from typing import Literal, NamedTuple

from .ir_builder import Value

_SIGN, _MAGNITUDE, _INFINITY = 1 << 31, (1 << 31) - 1, 0xFF << 23


class _Format(NamedTuple):
    exponent_bits: int
    fraction_bits: int
    bias: int
    specials: Literal["ieee", "nan-at-top", "nan-at-minus-zero", "none"]

    @property
    def sign(self) -> int:
        return 1 << (self.exponent_bits + self.fraction_bits)

    @property
    def greatest(self) -> int:
        """The code of the greatest finite value."""
        reserved = {"ieee": 1 << self.fraction_bits, "nan-at-top": 1}.get(self.specials, 0)
        return self.sign - 1 - reserved


_FORMATS = {
    "float16": _Format(5, 10, 15, "ieee"),
    "float8_e3m4": _Format(3, 4, 3, "ieee"),
    "float8_e4m3": _Format(4, 3, 7, "ieee"),
    "float8_e5m2": _Format(5, 2, 15, "ieee"),
    "float8_e4m3fn": _Format(4, 3, 7, "nan-at-top"),
    "float8_e4m3fnuz": _Format(4, 3, 8, "nan-at-minus-zero"),
    "float8_e4m3b11fnuz": _Format(4, 3, 11, "nan-at-minus-zero"),
    "float8_e5m2fnuz": _Format(5, 2, 16, "nan-at-minus-zero"),
    "float6_e2m3fn": _Format(2, 3, 1, "none"),
    "float6_e3m2fn": _Format(3, 2, 3, "none"),
    "float4_e2m1fn": _Format(2, 1, 1, "none"),
}


def _converts_half(value: Value) -> bool:
    cpu = value.code.module.cpu
    return "f16c" in cpu.features or cpu.architecture == "aarch64"


def decode(code: Value, scalar: str) -> Value:
    """The float32 that `code` stands for in the format `scalar`."""
    if scalar == "float16" and _converts_half(code):
        return code.bitcast("half").convert("fpext", "float")
    bits = code.resize("i32", signed=False)
    if scalar == "bfloat16":
        return (bits << 16).bitcast("float")
    if scalar == "float8_e8m0fnu":
        power = bits.equals(0).select(2.0**-127, (bits << 23).bitcast("float"))
        return bits.equals(0xFF).select(math.nan, power)
    form = _FORMATS[scalar]
    magnitude = bits & (form.sign - 1)
    normal = (magnitude << (23 - form.fraction_bits)) + ((127 - form.bias) << 23)
    subnormal = magnitude.convert("sitofp", "float") * 2.0 ** (1 - form.bias - form.fraction_bits)
    size = (magnitude < (1 << form.fraction_bits)).select(subnormal, normal.bitcast("float"))
    size = (magnitude > form.greatest).select(math.nan, size)
    if form.specials == "ieee":
        size = magnitude.equals(form.greatest + 1).select(math.inf, size)
    elif form.specials == "nan-at-minus-zero":
        size = bits.equals(form.sign).select(math.nan, size)
    return (bits & form.sign).equals(0).select(size, -size)


def encode(value: Value, scalar: str) -> Value:
    """The code of the number in the format `scalar` that is nearest to a float or a double."""
    if value.type.scalar == "double":
        value = _rounded_to_odd(value)
    if scalar == "float16" and _converts_half(value):
        return value.convert("fptrunc", "half").bitcast("i16")
    bits = value.bitcast("i32")
    if scalar == "bfloat16":
        return value.is_nan().select((bits >> 16) | 0x40, _rounded(bits, 16)).resize("i16")
    if scalar == "float8_e8m0fnu":
        exponent = (bits + (bits < (1 << 23)).select(1 << 21, bits.like(1 << 22))) >> 23
        return ((value > 0.0) & (value < math.inf)).select(exponent, 0xFF).resize("i8")
    form = _FORMATS[scalar]
    return _encode_bits(bits, form).resize("i16" if form.sign > 0x80 else "i8")


def _rounded(bits: Value, dropped: int) -> Value:
    return (bits + ((1 << (dropped - 1)) - 1) + ((bits >> dropped) & 1)) >> dropped


def _encode_bits(bits: Value, form: _Format) -> Value:
    magnitude = bits & _MAGNITUDE
    size = magnitude.bitcast("float")
    normal = _rounded(magnitude - ((127 - form.bias) << 23), 23 - form.fraction_bits)
    # Adding a power of two whose last place is the format's least step rounds to that step.
    aligner = size.like(2.0 ** (24 - form.bias - form.fraction_bits))
    subnormal = (size + aligner).bitcast("i32") - aligner.bitcast("i32")
    code = (size < 2.0 ** (1 - form.bias)).select(subnormal, normal)
    overflows = code > form.greatest
    sign = (bits & _SIGN).equals(0).select(0, bits.like(form.sign))
    if form.specials == "nan-at-minus-zero":
        return overflows.select(form.sign, code.equals(0).select(0, code | sign))
    code = overflows.select(form.greatest + (form.specials != "none"), code)
    if form.specials == "ieee":
        code = (magnitude > _INFINITY).select(code | (1 << (form.fraction_bits - 1)), code)
    return code | sign


def _rounded_to_odd(value: Value) -> Value:
    """A float from which rounding again gives what rounding the double once would."""
    nearest = value.convert("fptrunc", "float")
    back = nearest.convert("fpext", "double")
    went_up = back.intrinsic("fabs") > value.intrinsic("fabs")
    truncated = nearest.bitcast("i32") - went_up.resize("i32", signed=False)
    return (truncated | back.compare("one", value).resize("i32", signed=False)).bitcast("float")
