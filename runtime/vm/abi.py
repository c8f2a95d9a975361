"""The structures that compiled mode shares between machine code, Python and C.

This is their one definition: the code generator and the C exporter read their fields from here.
Saved artifacts hold machine code that reads them, so a field never moves; add new ones at the end
of `Machine` or `Bridge`. The fields of `Value` and `Machine` are 64-bit words.
"""

from __future__ import annotations

import ctypes
from ctypes import c_int64, c_void_p, py_object

from ..dtypes import NUMPY_OWN_DTYPES

SPARE_BLOCKS = 32
POLL_NANOSECONDS = 100_000_000
HOST_FUNCTION = -1
"""The `data` of a function that belongs to the host, and not to the program."""
FUNCTION_TABLE = "weft_vm_functions"
"""The symbol of a program's table, which holds each function's address and then its arity.

A function is `Value *f(Machine *, Value **arguments)`. It borrows its arguments, and gives
a new reference, or null after recording a failure in the machine.
"""


class Value(ctypes.Structure):
    """A counted reference to a value. `count` items follow it: sizes, or more values."""

    _fields_ = (
        ("references", c_int64),
        ("kind", c_int64),
        ("count", c_int64),
        ("dtype", c_int64),
        # A tensor's address, a scalar's bits, or a closure's function.
        ("data", c_int64),
        ("bytes", c_int64),
        ("read_only", c_int64),
        # The value whose memory this one views.
        ("owner", c_void_p),
        # The host's own object, and the function that releases it.
        ("handle", c_void_p),
        ("finalizer", c_void_p),
        # Not zero if the memory is kept for reuse when the last reference goes.
        ("capacity", c_int64),
        ("items", c_int64 * 0),
    )


class Machine(ctypes.Structure):
    """The state of one call in progress. Later calls reuse it, with its spare memory."""

    _fields_ = (
        ("context", c_void_p),
        ("constants", c_void_p),
        # Value *call_host(Machine *, Value *callee, Value *arguments)
        ("call_host", c_void_p),
        # int poll(void), which gives zero to go on; it may be null.
        ("poll", c_void_p),
        ("bridge", c_void_p),
        ("engine", c_void_p),
        ("depth", c_int64),
        ("deadline", c_int64),
        ("reason", c_int64),
        ("site", c_int64),
        ("a", c_int64),
        ("b", c_int64),
        ("culprit", c_void_p),
        ("spare_count", c_int64),
        ("spare", c_void_p * SPARE_BLOCKS),
    )


class Bridge(ctypes.Structure):
    """The Python objects, and the functions of NumPy's C interface, that the bridge uses."""

    _fields_ = (
        ("array_type", py_object),
        ("tensor_type", py_object),
        ("tuple_type", py_object),
        ("array_attribute", py_object),
        ("failure_type", py_object),
        ("encode", py_object),
        ("decode", py_object),
        ("decode_dtype", py_object),
        ("new_array", c_void_p),
        ("set_base", c_void_p),
        ("descriptors", py_object * len(NUMPY_OWN_DTYPES)),
        ("codes", c_int64 * len(NUMPY_OWN_DTYPES)),
    )


class Array(ctypes.Structure):
    """The start of NumPy's `PyArrayObject`, in version 2 of its binary interface."""

    _fields_ = (
        ("head", c_void_p * 2),
        ("elements", c_void_p),
        ("rank", ctypes.c_int),
        ("sizes", c_void_p),
        ("strides", c_void_p),
        ("base", c_void_p),
        ("descriptor", c_void_p),
        ("flags", ctypes.c_int),
    )
