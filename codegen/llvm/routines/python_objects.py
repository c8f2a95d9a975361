"""The layouts of Python's and NumPy's objects, and helpers that both conversions use.

The bridge converts plain arrays, tensors and tuples itself, and calls back to Python for all else.
As in CPython, a null result means that an exception is set.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from ....runtime.dtypes import NUMPY_OWN_DTYPES
from ....runtime.vm import abi
from ..ir_builder import I64
from . import externals as c
from .language import Array, Int64, Pointer, Struct, for_range, operand, return_if, routine, string

CONTIGUOUS_AND_ALIGNED, WRITEABLE = 0x101, 0x400
"""Flags of a NumPy array."""


class Bridge(Struct):
    layout = abi.Bridge


class NumPyArray(Struct):
    layout = abi.Array


@contextmanager
def holding_the_gil() -> Iterator[None]:
    """The statements inside must not return."""
    state = c.PyGILState_Ensure()
    yield
    c.PyGILState_Release(state)


@contextmanager
def one_level_deeper() -> Iterator[None]:
    """Return null at Python's recursion limit. The statements inside must not return."""
    return_if(~c.Py_EnterRecursiveCall(string(" in a nested tuple")).equals(0), None)
    yield
    c.Py_LeaveRecursiveCall()


@routine
def find_dtype(table: Pointer, word: Int64) -> Int64:
    """The position of `word` in one of the bridge's tables of dtypes, or -1."""
    with for_range(len(NUMPY_OWN_DTYPES)) as position:
        return_if(Array(table, I64)[position].equals(word), position)
    return operand(I64, -1)
