"""Call a C function of a shared library that an external module holds, with DLPack's tensors."""

from __future__ import annotations

import ctypes
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..dtypes import DTYPE_CODES
from ..tensors import Tensor
from .modules import ExternalError, ExternalModule


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code_and_bits", ctypes.c_uint16),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.c_void_p),
        ("byte_offset", ctypes.c_uint64),
    )


def open_library(module: ExternalModule) -> ctypes.CDLL:
    """Load the shared library that is the module's last array."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernels.so")
        path.write_bytes(module.arrays[-1].tobytes())
        try:
            return ctypes.CDLL(str(path))
        except OSError as error:
            raise ExternalError(f"cannot load the kernels of `{module.symbol}`: {error}") from None


def load(module: ExternalModule) -> Callable[..., None]:
    try:
        function = open_library(module)[module.symbol]
    except AttributeError:
        message = f'the extern module lacks `{module.symbol}`; in C++, declare it `extern "C"`'
        raise ExternalError(message) from None

    def call(*arguments: Any) -> None:
        if status := function(*map(_c_value, arguments)):
            raise ExternalError(f"`{module.symbol}` failed: it returned {status}")

    return call


def _c_value(value: Any) -> Any:
    match value:
        case Tensor():
            shape = (ctypes.c_int64 * value.ndim)(*value.shape)
            place = value.data_ptr(), *value.__dlpack_device__()
            return ctypes.byref(_DLTensor(*place, value.ndim, DTYPE_CODES[value.dtype], 1, shape))
        case int():
            return ctypes.c_int64(value)
        case float():
            return ctypes.c_double(value)
        case str():
            return value.encode()
        case _:
            raise ExternalError(f"a C function cannot be given a {type(value).__name__}")
