"""Serve a kernel's `T.call_packed` from the registry.

The kernel passes a name, a string of kinds and an array of 64-bit slots. The first kind and the
first slot are the result's. A tensor's kind is "DTYPE:RANK", and its slots hold its address and
its shape; every other argument has one slot.
"""

from __future__ import annotations

import ctypes
import math
import threading
from collections.abc import Iterator
from typing import Any

_SLOT_TYPES = {
    "int": ctypes.c_int64,
    "uint": ctypes.c_uint64,
    "bool": ctypes.c_bool,
    "float": ctypes.c_double,
    "handle": ctypes.c_void_p,
    "string": ctypes.c_char_p,
}
_pending = threading.local()


def take_packed_error() -> BaseException | None:
    """What this thread's latest failed packed call raised, once. Call it after any failure."""
    from ..drivers.services import release_all

    release_all()
    return _pending.__dict__.pop("error", None)


@ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_char_p, ctypes.c_char_p, ctypes.c_void_p)
def call_packed(name: bytes, kinds: bytes, address: int) -> int:
    try:
        from ..drivers.services import SERVICES
        from ..registry import get_global_func

        function = SERVICES.get(name.decode()) or get_global_func(name.decode())
        returned, *passed = kinds.decode().split()
        slots = iter(range(address + 8, 1 << 64, 8))
        result = function(*[_argument(kind, slots) for kind in passed])
        if returned != "void" and result is not None:
            _SLOT_TYPES[returned].from_address(address).value = result
    except BaseException as error:
        # It cannot unwind through native code; the kernel fails, and its caller raises it.
        _pending.error = error
        return 1
    return 0


def _argument(kind: str, slots: Iterator[int]) -> Any:
    if kind in _SLOT_TYPES:
        value = _SLOT_TYPES[kind].from_address(next(slots)).value
        return value.decode() if isinstance(value, bytes) else value
    import numpy as np

    from ..dtypes import numpy_dtype
    from ..tensors import as_tensor

    name, _, rank = kind.partition(":")
    data, *shape = (_argument("int", slots) for _ in range(1 + int(rank)))
    dtype = numpy_dtype(name)
    memory = (ctypes.c_char * (math.prod(shape) * dtype.itemsize)).from_address(data)
    return as_tensor(np.ndarray(shape, dtype, memoryview(memory)))
