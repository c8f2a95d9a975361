"""Encode constant arrays as bytes and as text, for the formats that store them."""

from __future__ import annotations

import base64
import math
from typing import TYPE_CHECKING, Any

from .attrs import ArrayData
from .diagnostic import IRError
from .dtype import dtype_info

if TYPE_CHECKING:
    import numpy as np

Entry = tuple[str, tuple[int, ...], str]
"""A constant as text: its dtype, its shape, and its little-endian bytes in base64."""


def raw_bytes(data: ArrayData) -> np.ndarray:
    """The bytes of the elements, little-endian and in row-major order."""
    array = data.numpy()
    if array.dtype.byteorder == "=":
        array = array.astype(array.dtype.newbyteorder("<"), copy=False)
    return array.reshape(-1).view("uint8")


def from_raw_bytes(dtype: Any, shape: Any, raw: bytes | memoryview) -> ArrayData:
    """The inverse of `raw_bytes`, for a dtype and a shape that came from a file."""
    import ml_dtypes  # noqa: F401  # gives NumPy the names of bfloat16 and float8
    import numpy as np

    if not isinstance(dtype, str) or not isinstance(shape, (tuple, list)):
        raise IRError("a constant has a dtype, which is a string, and a shape, which is a tuple")
    if not all(type(size) is int and size >= 0 for size in shape):
        raise IRError("the shape of a constant holds integers that are not negative")
    info = dtype_info(dtype)
    try:
        element = np.dtype(info.name)
        if len(raw) != math.prod(shape) * element.itemsize:
            raise ValueError(f"it has {len(raw)} bytes")
        element = element.newbyteorder("<") if element.byteorder == "=" else element
        array = np.frombuffer(raw, element).reshape(shape)
    except (TypeError, ValueError) as error:
        raise IRError(f"this is no {dtype} constant of shape {tuple(shape)}: {error}") from None
    return ArrayData(array, copy=False)


def decode_base64(text: Any) -> bytes:
    try:
        return base64.b64decode(text, validate=True)
    except (TypeError, ValueError) as error:
        raise IRError(f"the data of a constant is not base64: {error}") from None


def encode_entry(data: ArrayData) -> Entry:
    return data.dtype, data.shape, base64.b64encode(raw_bytes(data).data).decode()


def decode_entry(entry: Any) -> ArrayData:
    if not isinstance(entry, (tuple, list)) or len(entry) != 3:
        raise IRError('a constant is given as (dtype, shape, "base64")')
    return from_raw_bytes(entry[0], entry[1], decode_base64(entry[2]))


def has_standard_dtype(array: np.ndarray) -> bool:
    """Whether NumPy itself defines the dtype, which it does not for bfloat16 and float8."""
    return array.dtype.type.__module__ == "numpy"
