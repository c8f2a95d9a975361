"""Turn a compiled program's values into Python's objects."""

from __future__ import annotations

from ....runtime.vm.bytecode import Kind
from ..ir_builder import I32, POINTER
from . import externals as c
from .language import (
    Int64,
    Pointer,
    Signature,
    as_pointer,
    for_range,
    if_,
    is_null,
    noinline_routine,
    operand,
    return_,
    return_if,
    routine,
    string,
    variable,
)
from .python_objects import CONTIGUOUS_AND_ALIGNED, WRITEABLE, Bridge, find_dtype, one_level_deeper
from .values import Boxed, Machine, release, retain

_NEW_FROM_DESCR = Signature(POINTER, POINTER, POINTER, I32, POINTER, POINTER, POINTER, I32, POINTER)
"""NumPy's `PyArray_NewFromDescr(type, descriptor, rank, sizes, strides, data, flags, parent)`."""
_SET_BASE_OBJECT = Signature(I32, POINTER, POINTER)


def _return_original_object(value: Boxed) -> None:
    """A value that was made from a Python object goes back as that object."""
    with if_(~is_null(value.handle)):
        c.Py_IncRef(value.handle)
        return_(value.handle)


@noinline_routine
def to_python(machine: Machine, value: Boxed) -> Pointer:
    """A new reference to a Python object for any value."""
    with if_(value.kind.equals(Kind.TENSOR)):
        return_(to_tensor(Bridge(machine.bridge), value))
    with if_(value.kind.equals(Kind.TUPLE)):
        return_(to_tuple(machine, value))
    _return_original_object(value)
    decode = Bridge(machine.bridge).decode
    return c.PyObject_CallFunction(decode, string("OK"), machine.engine, value)


@routine
def to_tensor(bridge: Bridge, value: Boxed) -> Pointer:
    array = to_array(bridge, value)
    return_if(is_null(array), None)
    tensor = c.PyObject_CallFunctionObjArgs(bridge.tensor_type, array, None)
    c.Py_DecRef(array)
    return tensor


@routine
def to_descriptor(bridge: Bridge, dtype: Int64) -> Pointer:
    """A new reference to NumPy's object for the code of a dtype."""
    position = find_dtype(bridge.codes, dtype)
    with if_(position < 0):
        return_(c.PyObject_CallFunction(bridge.decode_dtype, string("L"), dtype))
    descriptor = bridge.descriptors[position]
    c.Py_IncRef(descriptor)
    return descriptor


@routine
def to_array(bridge: Bridge, value: Boxed) -> Pointer:
    """An array over a tensor's memory. Its base is a capsule with a reference to the value."""
    _return_original_object(value)
    descriptor = to_descriptor(bridge, value.dtype)
    return_if(is_null(descriptor), None)
    flags = value.read_only.equals(0).select(operand(I32, WRITEABLE), 0) | CONTIGUOUS_AND_ALIGNED
    memory = value.count.resize("i32"), value.items, None, as_pointer(value.data), flags
    array = _NEW_FROM_DESCR.call(bridge.new_array, bridge.array_type, descriptor, *memory, None)
    return_if(is_null(array), None)
    capsule = c.PyCapsule_New(value, None, release_capsule)
    with if_(~is_null(capsule)):
        retain(value)
        return_if(_SET_BASE_OBJECT.call(bridge.set_base, array, capsule).equals(0), array)
    c.Py_DecRef(array)
    return operand(POINTER, None)


@routine
def release_capsule(capsule: Pointer) -> None:
    release(None, c.PyCapsule_GetPointer(capsule, None))


@noinline_routine
def to_tuple(machine: Machine, value: Boxed) -> Pointer:
    """A Python tuple of the objects for a value's fields."""
    with one_level_deeper():
        result = variable(POINTER, c.PyTuple_New(value.count))
        with for_range(value.count) as i, if_(~is_null(result.value)):
            item = to_python(machine, value.fields[i])
            with if_(~is_null(item)):
                c.PyTuple_SetItem(result.value, i, item)
            with if_(is_null(item)):
                c.Py_DecRef(result.value)
                result.value = None
    return result.value
