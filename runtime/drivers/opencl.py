"""OpenCL devices, through `pyopencl`. They are numbered across platforms, GPUs first."""

from __future__ import annotations

import itertools
import threading
import warnings
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import numpy as np

from ..devices import Device
from ..extras import import_extra
from ..tensors import Tensor
from . import DeviceProgram
from .memory import DeviceError, DeviceTensor, byte_count, require_shared_memory

cl = import_extra("pyopencl", "opencl")

_OFFSET_BITS = 36
"""OpenCL has no addresses, so one is formed from a buffer's number and a byte offset."""
_MAX_BUFFERS = (1 << (63 - _OFFSET_BITS)) - 1
_serials = itertools.count()
_buffers: weakref.WeakValueDictionary[int, _Buffer] = weakref.WeakValueDictionary()


@contextmanager
def _reporting(action: str) -> Iterator[None]:
    try:
        yield
    except (cl.Error, OverflowError, TypeError) as error:
        raise DeviceError(f"OpenCL cannot {action}: {error}") from None


@cache
def _search() -> tuple[list[Any], list[str]]:
    """The devices, and what went wrong in looking for more."""
    found, problems = [], []
    try:
        platforms = cl.get_platforms()
    except cl.Error as error:
        return [], [f"no OpenCL driver could be loaded: {error}"]
    for platform in platforms:
        # One broken driver does not hide the others.
        try:
            found += platform.get_devices()
        except cl.Error as error:
            problems.append(f"{platform.name}: {error}")
    return sorted(found, key=lambda device: not device.type & cl.device_type.GPU), problems


_queues: dict[int, Any] = {}
_lock = threading.RLock()


def _queue(index: int) -> Any:
    with _lock:
        if index not in _queues:
            require(index)
            with _reporting("open the device"):
                _queues[index] = cl.CommandQueue(cl.Context([_search()[0][index]]))
        return _queues[index]


def require(index: int) -> None:
    devices, problems = _search()
    if not 0 <= index < len(devices):
        missing = f"there is no OpenCL device {index}; found {len(devices)}"
        raise DeviceError("; ".join([missing, *problems]))


def release_memory(index: int) -> None:
    """Nothing is kept: OpenCL frees a buffer as soon as its last kernel has ended."""
    synchronize(index)


def synchronize(index: int) -> None:
    with _reporting("finish its work"):
        _queue(index).finish()


class _Buffer:
    def __init__(self, size: int, index: int) -> None:
        self.device, self._queue = Device("opencl", index), _queue(index)
        if size >> _OFFSET_BITS:
            raise DeviceError(f"OpenCL cannot allocate {size} bytes")
        with _reporting(f"allocate {size} bytes"):
            self.buffer = cl.Buffer(self._queue.context, cl.mem_flags.READ_WRITE, size)
        with _lock:
            numbers = (1 + serial % _MAX_BUFFERS for serial in _serials)
            number = next(each for each in numbers if each not in _buffers)
            _buffers[number] = self
        self.address = number << _OFFSET_BITS

    def read(self, array: np.ndarray, offset: int) -> None:
        with _reporting("copy from the device"):
            cl.enqueue_copy(self._queue, array, self.buffer, src_offset=offset)

    def write(self, array: np.ndarray, offset: int) -> None:
        with _reporting("copy to the device"):
            cl.enqueue_copy(self._queue, self.buffer, array, dst_offset=offset)


def empty(shape: tuple[int, ...], dtype: str, index: int) -> Tensor:
    return DeviceTensor(_Buffer(byte_count(shape, dtype), index), shape, dtype)


def _resolve(address: int) -> tuple[Any, np.int64]:
    number, offset = divmod(address, 1 << _OFFSET_BITS)
    if (memory := _buffers.get(number)) is None or memory.device.device_id != 0:
        raise DeviceError("a kernel was given memory that is not on the device opencl:0")
    return memory.buffer, np.int64(offset)


def plain_pointer(address: int) -> Any:
    """An address as the argument of a kernel that takes no byte offset with it."""
    buffer, offset = _resolve(address)
    with _reporting(f"pass a pointer {offset} bytes into a tensor to an external kernel"):
        return buffer.get_sub_region(int(offset), buffer.size - int(offset)) if offset else buffer


def load_program(program: DeviceProgram) -> list[Callable[..., None]]:
    """Build a program for device 0. Each of the results launches one of its kernels."""
    queue, options = _queue(0), ["-w"]
    if queue.device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
        options.append("-cl-fp32-correctly-rounded-divide-sqrt")
    if not program.optimize:
        options.append("-cl-opt-disable")
    with _reporting("build a kernel"), warnings.catch_warnings():
        warnings.simplefilter("ignore", cl.CompilerWarning)
        built = cl.Program(queue.context, program.source).build(options)
        return [
            partial(_launch, _fitting(cl.Kernel(built, name))) for name in program.names.values()
        ]


def _fitting(kernel: Any) -> Any:
    """Check a kernel's shared memory. OpenCL promises only 32 KiB, and PoCL crashes on too much."""
    device = _queue(0).device
    needed = kernel.get_work_group_info(cl.kernel_work_group_info.LOCAL_MEM_SIZE, device)
    require_shared_memory(needed, device.local_mem_size)
    return kernel


def _launch(
    kernel: Any,
    blocks: Sequence[int],
    threads: Sequence[int],
    values: Sequence[Any],
    status: int | None,
) -> None:
    arguments = [p for v in values for p in (_resolve(v) if type(v) is int else (v,))]
    arguments += [] if status is None else _resolve(status)[:1]
    items = [count * size for count, size in zip(blocks, threads, strict=True)]
    # A kernel object holds its arguments, so threads take turns.
    with _lock, _reporting(f"launch {tuple(blocks)} blocks of {tuple(threads)} threads"):
        for position, argument in enumerate(arguments):
            kernel.set_arg(position, argument)
        cl.enqueue_nd_range_kernel(_queue(0), kernel, items, threads)
