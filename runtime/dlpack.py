"""Exchange host arrays by DLPack, with the dtypes that NumPy's own support leaves out.

An array of bfloat16 or float8 passes through NumPy as unsigned integers of the same width,
and the dtype in the capsule is changed on the way.
"""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from .dtypes import DTYPE_CODES, DTYPE_NAMES, NUMPY_OWN_DTYPES, dtype_name, numpy_dtype
from .errors import WeftError

# `DLTensor.dtype` is at byte 20, and the versioned struct has 32 bytes before its `DLTensor`.
_LEGACY, _VERSIONED = b"dltensor", b"dltensor_versioned"
_DTYPE_OFFSETS = {_LEGACY: 20, _VERSIONED: 52}
_MAJOR_VERSION = 1
_FIRST_MINOR_WITH_FLOAT8 = 1
_HOST_MEMORY = (1, 3, 11, 13)
"""The device types whose memory a processor can read: its own, pinned, and CUDA's managed."""

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _dtype_field(capsule: Any) -> ctypes.c_uint16:
    name = _capsule_name(capsule)
    if name not in _DTYPE_OFFSETS:
        raise BufferError("the capsule holds no tensor, or was consumed before")
    address = _capsule_pointer(capsule, name)
    # Under another major version, only the version and the deleter keep their places.
    if name == _VERSIONED and ctypes.c_uint32.from_address(address).value != _MAJOR_VERSION:
        raise BufferError(f"only version {_MAJOR_VERSION} of DLPack is supported")
    return ctypes.c_uint16.from_address(address + _DTYPE_OFFSETS[name])


def _carrier(name: str) -> str | None:
    """The dtype under which NumPy can carry `name`, if it needs another and there is one."""
    bits = DTYPE_CODES.get(name, 0) >> 8
    return f"uint{bits}" if name not in NUMPY_OWN_DTYPES and bits >= 8 else None


def export_array(array: np.ndarray, **options: Any) -> Any:
    """Return the `__dlpack__` capsule of `array`, or of a copy if the array is read-only.

    DLPack has a flag for read-only memory, but consumers such as PyTorch ignore it.
    """
    if not array.flags.writeable:
        if options.get("copy") is False:
            raise BufferError("a read-only tensor crosses by DLPack only as a copy")
        array = array.copy()
    name = dtype_name(array.dtype)
    carrier = _carrier(name)
    if carrier is None:
        return array.__dlpack__(**options)
    capsule = array.view(carrier).__dlpack__(**options)
    _dtype_field(capsule).value = DTYPE_CODES[name]
    if name.startswith("float8") and _capsule_name(capsule) == _VERSIONED:
        minor = ctypes.c_uint32.from_address(_capsule_pointer(capsule, _VERSIONED) + 4)
        minor.value = max(minor.value, _FIRST_MINOR_WITH_FLOAT8)
    return capsule


class _Source:
    """Offers NumPy a producer's capsule, or a bare one, under a dtype that NumPy knows."""

    def __init__(self, producer: Any) -> None:
        self.producer = producer
        self.dtype = ""
        self.is_legacy = self.is_copy = False

    def __dlpack__(self, **options: Any) -> Any:
        export = getattr(self.producer, "__dlpack__", None)
        place = getattr(self.producer, "__dlpack_device__", None)
        if place is not None and place()[0] not in _HOST_MEMORY:
            self.is_copy, options = True, options | {"dl_device": (1, 0), "copy": True}
        capsule = self.producer if export is None else export(**options)
        field = _dtype_field(capsule)
        self.is_legacy = _capsule_name(capsule) == _LEGACY
        self.dtype = DTYPE_NAMES.get(field.value, "")
        if carrier := _carrier(self.dtype):
            field.value = DTYPE_CODES[carrier]
        return capsule

    def restore(self) -> None:
        """Leave a bare capsule that NumPy refused as it was, for another consumer."""
        if _carrier(self.dtype) and not hasattr(self.producer, "__dlpack__"):
            _dtype_field(self.producer).value = DTYPE_CODES[self.dtype]


class _Writable:
    """Marks an unversioned capsule as writable, as DLPack does. NumPy takes it as read-only."""

    def __init__(self, array: np.ndarray) -> None:
        self._owner = array
        self.__array_interface__ = {**array.__array_interface__, "data": (array.ctypes.data, False)}


def _exportable(producer: Any) -> Any:
    """Detach a PyTorch tensor from autograd and resolve a pending negation, for export."""
    if getattr(producer, "requires_grad", False):
        producer = producer.detach()
    return producer.resolve_neg() if hasattr(producer, "resolve_neg") else producer


def import_array(producer: Any) -> np.ndarray:
    """An array over the memory of a DLPack producer or capsule."""
    source = _Source(_exportable(producer))
    try:
        array = np.from_dlpack(source)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        source.restore()
        raise WeftError(f"cannot take a {type(producer).__name__} by DLPack: {error}") from None
    if source.is_copy or getattr(producer, "requires_grad", False):
        # A write would never reach the producer of a copy, and autograd would not notice one.
        array.flags.writeable = False
    elif source.is_legacy and array.size and not array.flags.writeable:
        array = np.asarray(_Writable(array))
    return array.view(numpy_dtype(source.dtype)) if _carrier(source.dtype) else array
