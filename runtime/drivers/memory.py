"""Tensors in a device's memory, for any driver."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Protocol

import numpy as np

from ..devices import Device
from ..dtypes import dtype_name, numpy_dtype
from ..errors import WeftError
from ..tensors import Tensor


class DeviceError(WeftError, RuntimeError):
    """A device, or its driver, refused something."""


class Memory(Protocol):
    """One allocation, which is freed with this object. Copies wait for earlier kernels."""

    device: Device
    address: int

    def read(self, array: np.ndarray, offset: int) -> None: ...

    def write(self, array: np.ndarray, offset: int) -> None: ...


class DeviceTensor(Tensor):
    """A compact tensor that starts `offset` bytes into some device memory."""

    __slots__ = ("_dtype", "_memory", "_offset", "_shape")

    def __init__(self, memory: Memory, shape: Iterable[int], dtype: str, offset: int = 0) -> None:
        self._memory, self._offset = memory, offset
        self._shape, self._dtype = tuple(map(int, shape)), dtype_name(numpy_dtype(dtype))

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def dtype(self) -> str:
        return self._dtype

    @property
    def device(self) -> Device:
        return self._memory.device

    @property
    def address(self) -> int:
        """For CUDA, a device pointer; for OpenCL, a number that only its driver can use."""
        return self._memory.address + self._offset

    def data_ptr(self) -> int:
        return self.address

    def numpy(self) -> np.ndarray:
        array = np.empty(self._shape, numpy_dtype(self._dtype))
        if array.size:
            self._memory.read(array.reshape(-1).view(np.uint8), self._offset)
        return array

    def _write(self, source: np.ndarray) -> None:
        source = np.asarray(source, numpy_dtype(self._dtype), order="C")
        if source.size:
            self._memory.write(source.reshape(-1).view(np.uint8), self._offset)

    def _view(self, shape: tuple[int, ...], element: np.dtype, byte_offset: int) -> Tensor:
        return DeviceTensor(self._memory, shape, dtype_name(element), self._offset + byte_offset)


def byte_count(shape: Iterable[int], dtype: str) -> int:
    """Return the bytes to allocate for a tensor. It is never zero, which drivers reject."""
    return max(math.prod(shape) * numpy_dtype(dtype).itemsize, 1)


def require_shared_memory(needed: int, available: int) -> None:
    if needed > available:
        raise DeviceError(
            f"a kernel needs {needed} bytes of shared memory, but the device has {available}"
        )
