"""Strings and floats as Python literals that read back exactly."""

from __future__ import annotations

import math
import struct
from functools import lru_cache

from ..ir import IRError
from ..ir.dtype import round_float

_NAN_PREFIX = "nan:0x"
_NEAR_FLOAT32_LIMIT = 3e38


def quoted(text: str) -> str:
    """`text` in double quotes, with every character that is not printable escaped."""
    if text.isprintable() and '"' not in text and "\\" not in text:
        return f'"{text}"'
    return '"' + "".join('\\"' if each == '"' else repr(each)[1:-1] for each in text) + '"'


def _bits(value: float) -> bytes:
    return struct.pack(">d", value)


def float_text(value: float) -> str:
    """Format `value` so that `read_float` recovers every bit of it."""
    if not math.isnan(value):
        return repr(value)
    plain = next((name for name in ("nan", "-nan") if _bits(float(name)) == _bits(value)), None)
    return plain or _NAN_PREFIX + _bits(value).hex()


def read_float(text: str) -> float:
    """Read what Python's `float` reads, or a NaN with its bits: "nan:0x7ff8000000000001"."""
    try:
        if not text.startswith(_NAN_PREFIX):
            return float(text)
        value = struct.unpack(">d", bytes.fromhex(text.removeprefix(_NAN_PREFIX)))[0]
        if math.isnan(value):
            return value
    except (ValueError, struct.error):
        pass
    raise IRError(f"{text[:40]!r} is not a floating-point number")


def float_literal(value: float, dtype: str) -> str:
    """A short literal that rounds to `value` in `dtype`; a string if it is not finite."""
    if not math.isfinite(value):
        return quoted(float_text(value))
    # Fewer digits could round past the greatest float32, which TVM refuses.
    exact = dtype not in ("float16", "bfloat16", "float32") or abs(value) > _NEAR_FLOAT32_LIMIT
    if exact or (value.is_integer() and abs(value) < 1e9):
        return repr(value)
    return _fewest_digits(value, dtype)


@lru_cache(maxsize=1024)
def _fewest_digits(value: float, dtype: str) -> str:
    candidates = (float(f"{value:.{digits}e}") for digits in range(9))
    return repr(next((each for each in candidates if round_float(each, dtype) == value), value))
