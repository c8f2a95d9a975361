"""Load linked code into executable memory. This is the part that is specific to Linux."""

from __future__ import annotations

import ctypes
import mmap
import os
import sys
from collections.abc import Sequence
from functools import cache

from ..cpu import host_cpu
from ..errors import WeftError
from .linker import Image

_ARCHITECTURES = ("x86_64", "aarch64")
_LIBRARIES = (None, "libm.so.6", "libpthread.so.0", "libgcc_s.so.1")


@cache
def _library(name: str | None) -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL(name, use_errno=True)
    except OSError:
        return None


def find_symbol(name: str) -> int:
    """The address of a function or a variable of this process, or of the C library."""
    for library in filter(None, map(_library, _LIBRARIES)):
        try:
            return ctypes.addressof(ctypes.c_char.in_dll(library, name))
        except ValueError:
            continue
    raise WeftError(
        f"a kernel calls `{name}`, which this process does not have; "
        "load its library first, with ctypes.CDLL(path, ctypes.RTLD_GLOBAL)"
    )


def native_code_problem() -> str | None:
    """Why this process cannot run native code, such as another system; None if it can."""
    try:
        _require_supported_system()
        with _private_memory(mmap.PAGESIZE) as page:
            _make_executable(_address_of(page), mmap.PAGESIZE)
    except WeftError as error:
        return str(error)
    return None


def _require_supported_system() -> None:
    if sys.platform != "linux":
        raise WeftError(f"Weft runs native code only on Linux, not on {sys.platform}")
    if (architecture := host_cpu().architecture) not in _ARCHITECTURES:
        known = " and ".join(_ARCHITECTURES)
        raise WeftError(f"Weft runs native code only on {known}, not on {architecture}")


def _private_memory(size: int) -> mmap.mmap:
    """Memory of which a forked child gets its own copy."""
    return mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)


def _address_of(memory: mmap.mmap) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(memory))


def _make_executable(address: int, size: int) -> None:
    signature = ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    protect = ctypes.CFUNCTYPE(*signature, use_errno=True)(find_symbol("mprotect"))
    if protect(address, size, mmap.PROT_READ | mmap.PROT_EXEC):
        raise WeftError(f"Weft cannot make memory executable: {os.strerror(ctypes.get_errno())}")


class LoadedImage:
    """Objects that are ready to run, for as long as this lives."""

    def __init__(self, objects: Sequence[bytes]) -> None:
        _require_supported_system()
        image = Image(objects, host_cpu().architecture)
        self._memory = _private_memory(image.size)
        self._base = _address_of(self._memory)
        self._exports = image.exports
        self._memory[:] = image.link(self._base, find_symbol)
        _make_executable(self._base, image.data_start)

    def address(self, symbol: str) -> int:
        if symbol not in self._exports:
            raise WeftError(f"the object code has no symbol `{symbol}`")
        return self._base + self._exports[symbol]
