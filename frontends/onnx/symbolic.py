"""Evaluate operators on small integer tensors whose elements are symbolic sizes.

This is how `Shape`, `Gather`, `Concat` and arithmetic fold into the shape of a `Reshape`.
Such a tensor is a NumPy array of expressions. Those of an int32 tensor are int64 too: TensorFlow
keeps shapes as int32, and a size that it narrows and widens again must stay the same size.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from ...ir import dtype_info, tir
from ...ir.relax import Operator, TensorStructInfo
from ...ops.base import TypedOperator
from ...ops.elementwise.bases import Elementwise
from ...runtime.dtypes import dtype_name

MAX_ELEMENTS = 64

_MOVING = frozenset(
    {
        "broadcast_to",
        "concat",
        "expand_dims",
        "flatten",
        "flip",
        "gather_elements",
        "permute_dims",
        "repeat",
        "reshape",
        "split",
        "squeeze",
        "stack",
        "strided_slice",
        "take",
        "tile",
    }
)
"""Operators whose results are elements of their first operand."""
_REDUCING = {"sum": tir.add, "prod": tir.multiply, "max": tir.maximum, "min": tir.minimum}


def can_hold(info: TensorStructInfo) -> bool:
    """Whether a tensor is small enough, and of a dtype, to be symbolic."""
    sizes = [size.value for size in info.dims or () if isinstance(size, tir.IntImm)]
    small = len(sizes) == info.ndim and math.prod(sizes) <= MAX_ELEMENTS
    return bool(small) and not dtype_info(info.dtype).is_float


def elements(values: Sequence[Any], shape: Sequence[int] | None = None) -> np.ndarray:
    """An array that holds the expressions `values`."""
    array = np.empty(len(values), object)
    for position, value in enumerate(values):
        array[position] = value
    return array if shape is None else array.reshape(shape)


def _held_as(dtype: str) -> str:
    return "int64" if dtype == "int32" else dtype


def lifted(array: np.ndarray) -> np.ndarray:
    """An array of numbers as one of expressions."""
    if array.dtype == object:
        return array
    return elements(
        [tir.const(int(value), _held_as(dtype_name(array.dtype))) for value in array.flat],
        array.shape,
    )


def is_symbolic(value: Any) -> bool:
    """Whether an operand, or anything in a tuple of them, holds expressions."""
    if isinstance(value, tuple):
        return any(map(is_symbolic, value))
    return isinstance(value, tir.PrimExpr) or getattr(value, "dtype", None) == np.dtype(object)


def _mapped(function: Any, operands: Sequence[Any]) -> np.ndarray:
    arrays = [lifted(x) if isinstance(x, np.ndarray) else elements([x], ()) for x in operands]
    together = np.broadcast_arrays(*arrays)
    rows = zip(*[each.flat for each in together], strict=True)
    return elements([function(*row) for row in rows], together[0].shape)


def _moved(op: TypedOperator, data: Any, others: Sequence[Any]) -> Any:
    """Run `op` on the elements' serial numbers, and look up those of its result."""
    table: list[Any] = []

    def numbered(array: np.ndarray) -> np.ndarray:
        first = len(table)
        table.extend(lifted(array).flat)
        return np.arange(first, len(table)).reshape(array.shape)

    def looked_up(numbers: np.ndarray) -> np.ndarray:
        return elements([table[number] for number in numbers.flat], numbers.shape)

    result = op.run(
        tuple(map(numbered, data)) if isinstance(data, tuple) else numbered(data), *others
    )
    return tuple(map(looked_up, result)) if isinstance(result, tuple) else looked_up(result)


def evaluate(op: Operator, operands: Sequence[Any], dtype: str) -> Any:
    """The result of `op` as arrays of expressions of `dtype`, or None if it has no such form."""
    first, *others = operands
    if isinstance(op, TypedOperator) and op.name in _MOVING:
        return None if is_symbolic(tuple(others)) else _moved(op, first, others)
    if any(isinstance(x, np.ndarray) and x.dtype.kind in "fV" for x in operands):
        return None
    if op.name == "where":
        return _mapped(tir.select, operands)
    if op.name == "astype":
        return _mapped(lambda value: tir.cast(value, _held_as(dtype)), operands)
    if op.name == "power":
        return None
    if isinstance(op, Elementwise):
        return _mapped(op.rounded_element, operands)
    if op.name in _REDUCING and first.ndim == 1 and first.size and op.attributes()["axis"] != ():
        shape = [1] if op.attributes()["keepdims"] else []
        return elements([reduce(_REDUCING[op.name], first)], shape)
    return None
