"""Loaded kernels, and the thread pool that they share.

Each executable carries the pool that it was compiled with, and runs on that code and no other.
Those of one version of Weft carry the same bytes, so they share their threads.
"""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable, Sequence

from ..cores import usable_cores
from ..errors import WeftError
from .loader import LoadedImage
from .packed_calls import call_packed

MAX_THREADS = 256
_KERNEL = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p)
_CALL_PACKED = 3


class _Pool:
    """A loaded support object. It is never unloaded, since its workers run its code."""

    def __init__(self, support: bytes) -> None:
        self.image = LoadedImage([support])
        # Python frees modules as it exits, while a worker may still be spinning in this code.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self.image))
        self.context: int = ctypes.CFUNCTYPE(ctypes.c_void_p)(self.image.address("weft_context"))()
        services = ctypes.cast(self.context, ctypes.POINTER(ctypes.c_void_p))
        services[_CALL_PACKED] = ctypes.cast(call_packed, ctypes.c_void_p)
        resize = self.image.address("weft_set_num_threads")
        self.resize = ctypes.CFUNCTYPE(None, ctypes.c_int32)(resize)
        self.resize(num_threads())


class _Process:
    def __init__(self) -> None:
        self.threads: int | None = None
        self.pools: dict[bytes, _Pool] = {}
        """By their object code. `setdefault` makes threads that load at once agree on one."""


_process = _Process()


def num_threads() -> int:
    """Return the number of threads that run parallel loops.

    That is the count given to `set_num_threads`, or else `WEFT_NUM_THREADS`, or else the number of
    cores that this process may use.
    """
    if _process.threads is not None:
        return _process.threads
    text = os.environ.get("WEFT_NUM_THREADS", "").strip()
    if not text:
        return min(usable_cores(), MAX_THREADS)
    return _checked(int(text) if text.isdecimal() and len(text) < 9 else text, "WEFT_NUM_THREADS")


def set_num_threads(count: int | None) -> None:
    """Set the number of threads that run parallel loops, for the whole process.

    Args:
        count: The number of threads, or None to restore the default.

    Raises:
        WeftError: If the count is not a positive integer, or is too large.
    """
    _process.threads = None if count is None else _checked(count, "the number of threads")
    for pool in list(_process.pools.values()):
        pool.resize(num_threads())


def _checked(count: object, what: str) -> int:
    if not isinstance(count, int) or not 1 <= count <= MAX_THREADS:
        raise WeftError(f"{what} must be a whole number from 1 to {MAX_THREADS}, not {count!r}")
    return count


class NativeCode:
    """Objects linked with each other and with this process. Freeing this unloads their code."""

    def __init__(self, objects: Sequence[bytes], support: bytes) -> None:
        pool = _process.pools.get(support) or _process.pools.setdefault(support, _Pool(support))
        self._image = LoadedImage(objects)
        self.context = pool.context
        """The second argument of every kernel."""

    def address(self, symbol: str) -> int:
        return self._image.address(symbol)

    def kernel(self, symbol: str) -> Callable[[int, int], int]:
        """A function of the slots' address and the context, which releases the GIL."""
        function = _KERNEL(self.address(symbol))
        vars(function)["code"] = self
        return function
