"""Turn Python's objects into a compiled program's values."""

from __future__ import annotations

from ....runtime.vm.bytecode import Kind
from ..ir_builder import I64, POINTER
from . import externals as c
from .language import (
    Array,
    Int64,
    Pointer,
    as_integer,
    for_range,
    if_,
    is_null,
    noinline_routine,
    return_,
    return_if,
    routine,
    variable,
)
from .python_objects import (
    CONTIGUOUS_AND_ALIGNED,
    WRITEABLE,
    Bridge,
    NumPyArray,
    find_dtype,
    holding_the_gil,
    one_level_deeper,
)
from .values import Boxed, Machine, new, release


@routine
def new_empty(kind: Int64, count: Int64) -> Boxed:
    """A value whose items are null, so that it can be released before they are all set."""
    value = new(kind, count, 0)
    with if_(is_null(value)):
        return_(c.PyErr_NoMemory())
    c.clear_bytes(value.items, count * 8)
    return value


@routine
def hold(python: Pointer, kind: Int64, count: Int64) -> Boxed:
    """A new value that keeps a Python object alive."""
    value = new_empty(kind, count)
    with if_(~is_null(value)):
        c.Py_IncRef(python)
        value.handle, value.finalizer = python, drop
    return value


@routine
def drop(python: Pointer) -> None:
    """The finalizer of such a value, which any thread may run."""
    with holding_the_gil():
        c.Py_DecRef(python)


@noinline_routine
def to_value(machine: Machine, python: Pointer) -> Boxed:
    """A new value for any Python object."""
    bridge, its_type = Bridge(machine.bridge), NumPyArray(python).head[1]
    with if_(its_type.equals(bridge.array_type)):
        return_(from_array(machine, python))
    with if_(its_type.equals(bridge.tuple_type)):
        return_(from_tuple(machine, python))
    with if_(~its_type.equals(bridge.tensor_type)):
        return_(encode(machine, python))
    array = c.PyObject_GetAttr(python, bridge.array_attribute)
    return_if(is_null(array), None)
    value = to_value(machine, array)
    c.Py_DecRef(array)
    return value


@noinline_routine
def encode(machine: Machine, python: Pointer) -> Boxed:
    """Let Python make the value."""
    address = c.PyObject_CallFunctionObjArgs(
        Bridge(machine.bridge).encode, machine.engine, python, None
    )
    return_if(is_null(address), None)
    value = Boxed(c.PyLong_AsVoidPtr(address))
    c.Py_DecRef(address)
    return value


@routine
def from_array(machine: Machine, array: NumPyArray) -> Boxed:
    """A tensor over an array's own memory, if that is compact and of one of NumPy's own dtypes."""
    bridge = Bridge(machine.bridge)
    position = find_dtype(bridge.descriptors, as_integer(array.descriptor))
    is_compact = (array.flags & CONTIGUOUS_AND_ALIGNED).equals(CONTIGUOUS_AND_ALIGNED)
    with if_((position < 0) | ~is_compact):
        return_(encode(machine, array))
    rank = array.rank.resize("i64")
    tensor = hold(array, Kind.TENSOR, rank)
    return_if(is_null(tensor), None)
    tensor.dtype, tensor.data = bridge.codes[position], as_integer(array.elements)
    tensor.read_only = (array.flags & WRITEABLE).equals(0).resize("i64", signed=False)
    bits = tensor.dtype >> 8
    size = variable(I64, bits >> 3)
    with for_range(rank) as axis:
        tensor.items[axis] = length = Array(array.sizes, I64)[axis]
        size.value *= length
    tensor.bytes = size.value
    return tensor


@noinline_routine
def from_tuple(machine: Machine, python: Pointer) -> Boxed:
    """A tuple of the values for a Python tuple's items."""
    with one_level_deeper():
        result = variable(POINTER, new_empty(Kind.TUPLE, count := c.PyTuple_Size(python)))
        with for_range(count) as i, if_(~is_null(result.value)):
            Boxed(result.value).fields[i] = field = to_value(machine, c.PyTuple_GetItem(python, i))
            with if_(is_null(field)):
                release(None, result.value)
                result.value = None
    return Boxed(result.value)
