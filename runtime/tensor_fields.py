"""The fields of a tensor's DLPack description, which `R.inspect` reads while a program runs."""

from __future__ import annotations

import math
from typing import Any

from .dtypes import DTYPE_CODES
from .errors import WeftError


def tensor_field(field: str, source: Any, axis: int = 0) -> int:
    """A field of a tensor or an array. A tensor is dense, and begins at its own pointer."""
    if field in ("shape_i", "stride_i"):
        if not -source.ndim <= axis < source.ndim:
            raise WeftError(f"a tensor of {source.ndim} axes has no axis {axis}")
        sizes = source.shape[axis:]
        return sizes[0] if field == "shape_i" else math.prod(sizes[1:])
    bits, code = divmod(DTYPE_CODES[str(source.dtype)], 256)
    fields = {"ndim": source.ndim, "dtype_code": code, "dtype_bits": bits, "dtype_lanes": 1}
    return {**fields, "byte_offset": 0, "elem_offset": 0}[field]
