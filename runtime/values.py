"""The values of a running program other than tensors, and conversions from Python to them.

A Relax tuple is a `tuple`, a scalar is an `int`, a `float` or a `bool`, and a function
is any callable. Every other object passes through a program untouched.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from .errors import WeftError
from .tensors import as_tensor


class ShapeTuple(tuple[int, ...]):
    """A tuple of sizes: the value of an `R.Shape`.

    Args:
        shape: The sizes.
    """

    __slots__ = ()

    def __new__(cls, shape: Iterable[int] = ()) -> ShapeTuple:
        try:
            sizes = super().__new__(cls, map(operator.index, shape))
        except TypeError as error:
            raise WeftError(f"a shape is a sequence of integers: {error}") from None
        if any(size.bit_length() > 63 for size in sizes):
            raise WeftError("each size of a shape must fit in int64")
        return sizes

    def __repr__(self) -> str:
        return f"ShapeTuple({list(self)})"


def as_value(value: Any) -> Any:
    """`value` as a program holds it: arrays become tensors, and lists tuples."""
    if isinstance(value, ShapeTuple):
        return value
    if isinstance(value, (tuple, list)):
        return tuple([as_value(each) for each in value])
    return as_tensor(value) if is_array(value) else value


def is_array(value: Any) -> bool:
    """Whether `value` is a tensor, or a NumPy or DLPack array that stands for one."""
    return isinstance(value, (np.ndarray, np.generic)) or hasattr(type(value), "__dlpack__")
