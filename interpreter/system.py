"""The semantics of the operators that manage memory or have effects.

Each rule takes the operator and the values of its operands.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..ir import dtype_info
from ..runtime.builtins import format_values
from . import packed
from .errors import InterpreterError
from .memory import poisoned_bytes
from .scalars import numpy_dtype


def allocate(shape: Sequence[int], dtype: str) -> np.ndarray:
    """A tensor that nothing has written yet."""
    return _view_of_storage(poisoned_bytes(_byte_count(shape, dtype), dtype), 0, shape, dtype)


def _byte_count(shape: Sequence[int], dtype: str) -> int:
    if any(size < 0 for size in shape):
        raise InterpreterError(f"a tensor cannot have the shape {tuple(shape)}")
    return math.prod(shape) * dtype_info(dtype).itemsize


def _view_of_storage(
    storage: np.ndarray, offset: Any, shape: Sequence[int], dtype: str
) -> np.ndarray:
    """A tensor that lies in the bytes of `storage`."""
    stop = int(offset) + _byte_count(shape, dtype)
    if offset < 0 or stop > storage.size:
        raise InterpreterError(
            f"a {dtype} tensor of shape {tuple(shape)} at byte {offset} "
            f"is out of bounds: its storage has {storage.size} bytes"
        )
    info = dtype_info(dtype)
    lanes = (info.lanes,) if info.is_vector else ()
    return storage[int(offset) : stop].view(numpy_dtype(dtype)).reshape((*shape, *lanes))


def _tensor_in_storage(
    _: Any, storage: np.ndarray, offset: Any, shape: Sequence[int], dtype: str, *rest: Any
) -> np.ndarray:
    return _view_of_storage(storage, offset, shape, dtype)


def _view(
    _: Any, data: np.ndarray, shape: Any = None, dtype: Any = None, offset: Any = None
) -> np.ndarray:
    def given(value: Any) -> bool:
        # An omitted operand is an empty tuple, which is distinct from an empty shape.
        return value is not None and type(value) is not tuple

    return _view_of_storage(
        data.reshape(-1).view(np.uint8),
        offset if given(offset) else 0,
        shape if given(shape) else data.shape,
        dtype if given(dtype) and dtype != "void" else data.dtype.name,
    )


def _print(_: Any, template: str, *values: Any) -> tuple[()]:
    print(format_values(template, packed.to_runtime(values)))
    return ()


def _assert(_: Any, condition: Any, template: str = "", *values: Any) -> tuple[()]:
    if not truth(condition):
        shown = format_values(template, packed.to_runtime(values), ", ")
        raise InterpreterError(shown or "an assertion failed")
    return ()


def truth(condition: Any) -> bool:
    """The value of a condition, which is a scalar or a tensor of one element."""
    if np.size(condition) != 1:
        raise InterpreterError(f"a condition has one element, not the shape {np.shape(condition)}")
    return bool(np.asarray(condition).item())


def _nothing(*_: Any) -> tuple[()]:
    return ()


SYSTEM_RULES: Mapping[str, Callable[..., Any]] = {
    "builtin.alloc_tensor": lambda _, shape, dtype, *rest: allocate(shape, dtype),
    "memory.alloc_storage": lambda _, size, *rest: poisoned_bytes(_byte_count(size, "uint8")),
    "vm.alloc_storage": lambda _, shape, device, dtype, *rest: poisoned_bytes(
        _byte_count(shape, dtype)
    ),
    "memory.alloc_tensor": _tensor_in_storage,
    "vm.alloc_tensor": _tensor_in_storage,
    "memory.view": _view,
    "memory.ensure_zero_offset": lambda _, data: data,
    "null_value": lambda _: None,
    "print": _print,
    "assert_op": _assert,
    **dict.fromkeys(("memory.kill_tensor", "memory.kill_storage", "vm.kill_object"), _nothing),
}
