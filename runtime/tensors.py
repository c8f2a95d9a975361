"""Tensors at run time, and the ways to make them."""

from __future__ import annotations

import ctypes
import math
import operator
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from . import devices
from .devices import HOST, Device
from .dtypes import DTYPE_CODES, dtype_name, numpy_dtype
from .errors import WeftError

ALIGNMENT = 64
"""The alignment, in bytes, of the memory that Weft allocates."""

_MAX_OVERLAP_WORK = 100_000


def _address(array: Any) -> int:
    try:
        # Several times quicker than `ctypes.data`, for the arrays that it works for.
        return ctypes.addressof(ctypes.c_char.from_buffer(array))
    except (TypeError, ValueError, BufferError):
        return array.ctypes.data


def _sizes(shape: Iterable[int]) -> tuple[int, ...]:
    try:
        return tuple(map(operator.index, shape))
    except TypeError:
        raise WeftError(f"a shape is a sequence of integers, not {shape!r}") from None


class Tensor:
    """A dense, row-major array on some device.

    Make one with `tensor`, `empty` or `from_dlpack`. `np.asarray(t)` and DLPack share a tensor's
    memory, and `t.numpy()` copies it.

    This class holds host memory. A subclass that holds memory elsewhere overrides `shape`, `dtype`,
    `device`, `data_ptr`, `numpy`, `_write` and `_view`.

    Args:
        array: The elements. They must be contiguous, aligned and in native byte order.

    Examples:
        >>> t = runtime.tensor(np.arange(6, dtype="int32"))
        >>> t.shape, t.dtype
        ((6,), 'int32')
        >>> t.view((2, 2), byte_offset=8).numpy().tolist()
        [[2, 3], [4, 5]]
    """

    __slots__ = ("__weakref__", "_array")

    def __init__(self, array: np.ndarray) -> None:
        self._array = array

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each axis."""
        return self._array.shape

    @property
    def dtype(self) -> str:
        """The type of the elements, such as "float32"."""
        return dtype_name(self._array.dtype)

    @property
    def device(self) -> Device:
        """The device that holds the elements."""
        return HOST

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        """The size of the elements in bytes."""
        return math.prod(self.shape) * numpy_dtype(self.dtype).itemsize

    def data_ptr(self) -> int:
        """The address of the first element."""
        return _address(self._array)

    def numpy(self) -> np.ndarray:
        """Return a copy of the elements as a NumPy array."""
        return self._array.copy()

    def copyfrom(self, source_array: Any) -> Tensor:
        """Overwrite the elements, and return this tensor.

        Args:
            source_array: An array or a tensor of the same shape. Its elements are converted to this
                tensor's dtype.

        Raises:
            WeftError: If the shapes differ, or the elements cannot be converted.
        """
        source = host_array(source_array)
        if source.shape != self.shape:
            raise WeftError(f"cannot copy shape {source.shape} into a tensor of shape {self.shape}")
        try:
            self._write(source)
        except (TypeError, ValueError) as error:
            raise WeftError(f"cannot copy into a tensor of {self.dtype}: {error}") from None
        return self

    def _write(self, source: np.ndarray) -> None:
        if not self._array.flags.writeable:
            raise WeftError("cannot copy into a read-only tensor")
        np.copyto(self._array, source, casting="unsafe")

    def __setitem__(self, index: Any, value: Any) -> None:
        """`t[:] = array` is `t.copyfrom(array)`."""
        if index is not Ellipsis and not (isinstance(index, slice) and index == slice(None)):
            raise WeftError("only a whole tensor is assigned, as `t[:]`; for parts, use np.asarray")
        self.copyfrom(value)

    def copyto(self, target: Tensor | Device | str) -> Tensor:
        """Copy the elements into another tensor, and return that.

        Args:
            target: A tensor of the same shape, or a device on which to make a new one.
        """
        if isinstance(target, (Device, str)):
            target = empty(self.shape, self.dtype, target)
        return target.copyfrom(self)

    def view(self, shape: Iterable[int], dtype: str | None = None, byte_offset: int = 0) -> Tensor:
        """Return a tensor that shares this one's memory.

        Args:
            shape: The shape of the view.
            dtype: The dtype of the view, by default this tensor's.
            byte_offset: Where the view starts. It must be a multiple of the size of an element.

        Raises:
            WeftError: If the view does not fit in this tensor's memory.
        """
        element = numpy_dtype(dtype or self.dtype)
        shape, size = _sizes(shape), self._array.nbytes if type(self) is Tensor else self.nbytes
        stop = byte_offset + math.prod(shape) * element.itemsize
        if min((byte_offset, *shape)) < 0 or stop > size or byte_offset % element.itemsize:
            raise WeftError(
                f"cannot view {size} bytes as {element} of shape {shape} at {byte_offset}"
            )
        return self._view(shape, element, byte_offset)

    def _view(self, shape: tuple[int, ...], element: np.dtype, byte_offset: int) -> Tensor:
        return Tensor(
            np.ndarray(shape, element, self._array.reshape(-1).view(np.uint8), byte_offset)
        )

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False and type(self) is not Tensor:
            raise ValueError(f"a tensor on {self.device} becomes an array only as a copy")
        array = self._array if type(self) is Tensor else self.numpy()
        return array if dtype is None and not copy else np.array(array, dtype, copy=copy)

    def _item(self) -> Any:
        if math.prod(self.shape) != 1:
            raise WeftError(f"a tensor of shape {self.shape} is not one number; use `numpy()`")
        return np.asarray(self).item()

    def __bool__(self) -> bool:
        return bool(self._item())

    def __int__(self) -> int:
        return int(self._item())

    def __float__(self) -> float:
        return float(self._item())

    def __dlpack__(self, **options: Any) -> Any:
        from .dlpack import export_array

        if type(self) is Tensor:
            return export_array(self._array, **options)
        if options.get("dl_device") == (HOST.device_type, 0) and options.get("copy") is not False:
            return export_array(self.numpy(), **options | {"copy": True})
        raise BufferError(f"a tensor on {self.device} crosses by DLPack only as a copy on the CPU")

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.device.device_type, self.device.device_id

    def __reduce__(self) -> tuple[Any, ...]:
        return tensor, (np.asarray(self),)

    def __str__(self) -> str:
        return str(np.asarray(self))

    def __repr__(self) -> str:
        return f"<weft.Tensor shape={self.shape}, {self.dtype}, {self.device}>\n{self}"


def empty(shape: Iterable[int], dtype: str = "float32", device: Device | str = HOST) -> Tensor:
    """Allocate a tensor without setting its elements.

    Args:
        shape: The size of each axis.
        dtype: The type of the elements.
        device: Where to allocate it.

    Raises:
        WeftError: If a size is negative, or there is not enough memory.

    Examples:
        >>> runtime.empty((2, 3), "float16").nbytes
        12
    """
    shape = _sizes(shape)
    element = numpy_dtype(dtype if isinstance(dtype, str) else np.dtype(dtype).name)
    if min(shape, default=0) < 0:
        raise WeftError(f"a tensor cannot have the shape {shape}")
    place = HOST if device == "cpu" else devices.device(device)
    if place.kind != "cpu":
        return place.driver.empty(shape, dtype_name(element), place.device_id)
    size = math.prod(shape) * element.itemsize
    try:
        memory = np.empty(size + ALIGNMENT, np.uint8)
        return Tensor(np.ndarray(shape, element, memory, -_address(memory) % ALIGNMENT))
    except (MemoryError, ValueError):
        raise WeftError(f"cannot allocate {size} bytes") from None


def tensor(arr: Any, device: Device | str = HOST) -> Tensor:
    """Make a tensor that holds a copy of an array.

    Args:
        arr: A NumPy array, a DLPack tensor, or nested lists of numbers.
        device: Where to allocate the tensor.

    Examples:
        >>> runtime.tensor(x).numpy()
        array([-1.,  2.], dtype=float32)
    """
    source = host_array(arr)
    return empty(source.shape, dtype_name(source.dtype), device).copyfrom(source)


def from_dlpack(dltensor: Any) -> Tensor:
    """Make a tensor that shares the memory of another library's tensor.

    Strided elements are copied. So are those on a device, into a read-only tensor on the host.

    Args:
        dltensor: An object that supports DLPack, such as a NumPy array or a PyTorch tensor.

    Examples:
        >>> runtime.from_dlpack(x).data_ptr() == x.ctypes.data
        True
    """
    from .dlpack import import_array

    return dltensor if isinstance(dltensor, Tensor) else as_tensor(import_array(dltensor))


def host_array(value: Any) -> np.ndarray:
    """`value` as a NumPy array of any layout, which shares its memory where that can be."""
    if hasattr(value, "__dlpack__") and not isinstance(value, (np.ndarray, Tensor)):
        from .dlpack import import_array

        return import_array(value)
    try:
        return np.asarray(value)
    except ValueError as error:
        raise WeftError(f"cannot make a tensor: {error}") from None


def output_array(value: Any) -> np.ndarray:
    """Like `host_array`, for a value that is about to be written.

    PyTorch is told of the write, so that it refuses a gradient that needs the old elements.
    """
    if getattr(value, "requires_grad", False):
        raise WeftError("it is written, but it requires grad; pass its `detach()` or a copy")
    if (torch := sys.modules.get("torch")) is not None and isinstance(value, torch.Tensor):
        torch.autograd.graph.increment_version(value)
    return host_array(value)


def share_memory(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two arrays of any layout have a byte in common; true if that is hard to decide."""
    try:
        return np.shares_memory(first, second, max_work=_MAX_OVERLAP_WORK)  # pyright: ignore
    except np.exceptions.TooHardError:
        return True


def is_dense(array: np.ndarray) -> bool:
    """Whether a kernel can use `array` where it lies: contiguous, aligned, in native byte order."""
    flags = array.flags
    return flags.c_contiguous and flags.aligned and array.dtype.isnative


def as_tensor(value: Any) -> Tensor:
    """`value` as a tensor, which shares its memory unless the layout is not one for kernels."""
    if isinstance(value, Tensor) and type(value) is not Tensor:
        return value
    array = value._array if type(value) is Tensor else host_array(value)
    if dtype_name(array.dtype) not in DTYPE_CODES:
        raise WeftError(f"a tensor cannot have the dtype {array.dtype}")
    if not is_dense(array):
        return tensor(array)
    return value if type(value) is Tensor else Tensor(array)
