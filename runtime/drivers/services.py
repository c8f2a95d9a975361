"""The functions that host code calls to allocate device memory and launch kernels."""

from __future__ import annotations

import ctypes
import threading
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ..devices import Device
from ..tensors import Tensor, empty, tensor
from . import (
    ALLOCATE,
    KERNEL_NAME,
    LAUNCH,
    LAUNCH_EXTERNAL,
    LAUNCH_WITH_SHARED,
    RELEASE,
    DeviceProgram,
)
from .memory import DeviceError


class _Temporaries(threading.local):
    def __init__(self) -> None:
        self.held: dict[int, Tensor] = {}


class Offer:
    """While this exists, the first launch of a kernel of `programs` builds its whole program."""

    def __init__(self, programs: Iterable[DeviceProgram]) -> None:
        self.programs = {digest: each for each in programs for digest in each.names}
        _offers.update(dict.fromkeys(self.programs, self))


_temporaries = _Temporaries()
_offers: weakref.WeakValueDictionary[str, Offer] = weakref.WeakValueDictionary()
_kernels: dict[str, Callable[..., None]] = {}


def _build(program: DeviceProgram) -> None:
    driver: Any = Device(program.kind).driver
    _kernels.update(zip(program.names, driver.load_program(program), strict=True))


def _kernel(kind: str, digest: str, source: int) -> Callable[..., None]:
    if digest not in _kernels and (offer := _offers.get(digest)):
        try:
            _build(offer.programs[digest])
        except DeviceError:
            # The fault may be another kernel's, such as float64 on a device that lacks it.
            for each in offer.programs[digest].names:
                _offers.pop(each, None)
    if digest not in _kernels:
        _build(DeviceProgram(kind, ctypes.string_at(source).decode(), {digest: KERNEL_NAME}))
    return _kernels[digest]


def allocate(kind: str, size: int) -> int:
    memory = empty((size,), "uint8", Device(kind))
    _temporaries.held[memory.data_ptr()] = memory
    return memory.data_ptr()


def release(address: int) -> None:
    _temporaries.held.pop(address, None)


def release_all() -> None:
    """Free what a launcher on this thread held when it failed."""
    _temporaries.held.clear()


def launch(
    kind: str, digest: str, source: int, signature: str, can_fail: bool, *rest: Any, **options: Any
) -> int:
    """Run a kernel on three counts of blocks, three of threads, and its arguments.

    Gives the number of a check that failed, or 0. Only a kernel that can fail is waited for.
    """
    blocks, threads, values = rest[:3], rest[3:6], rest[6:]
    if min(*blocks, *threads) <= 0:
        return 0
    kernel = _kernel(kind, digest, source)
    arguments = [
        value or 0 if dtype == "handle" else np.dtype(dtype).type(value)
        for dtype, value in zip(signature.split(), values, strict=True)
    ]
    status = tensor(np.int32(0), Device(kind)) if can_fail else None
    kernel(blocks, threads, arguments, None if status is None else status.data_ptr(), **options)
    return 0 if status is None else int(status.numpy())


def launch_with_shared_memory(shared_bytes: int, *arguments: Any) -> int:
    return launch(*arguments, shared_bytes=shared_bytes)


def launch_external(
    kind: str, digest: str, language: str, code: int, name: str, signature: str, *rest: Any
) -> None:
    """Like `launch`. The bytes of dynamic shared memory follow the counts of threads."""
    blocks, threads, shared_bytes, values = rest[:3], rest[3:6], rest[6], rest[7:]
    if min(*blocks, *threads) <= 0:
        return
    driver: Any = Device(kind).driver
    if digest not in _kernels:
        program = DeviceProgram(kind, ctypes.string_at(code).decode(), {digest: name})
        load = driver.load_ptx if language == "ptx" else driver.load_program
        [_kernels[digest]] = load(program)
    arguments = [
        driver.plain_pointer(value or 0) if dtype == "handle" else np.array(value).astype(dtype)[()]
        for dtype, value in zip(signature.split(), values, strict=True)
    ]
    options = {"shared_bytes": shared_bytes} if shared_bytes else {}
    _kernels[digest](blocks, threads, arguments, None, **options)


SERVICES: dict[str, Callable[..., Any]] = {
    ALLOCATE: allocate,
    RELEASE: release,
    LAUNCH: launch,
    LAUNCH_EXTERNAL: launch_external,
    LAUNCH_WITH_SHARED: launch_with_shared_memory,
}
