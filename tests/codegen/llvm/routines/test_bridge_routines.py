"""The routines between Python's objects and a program's values, each called directly."""

import ctypes
import signal
import sys
from functools import cache

import numpy as np
import pytest

import weft
from support.routines import address_of, items_of, load, routines_of, value_at, words
from weft.codegen.llvm.ir_builder import I32, I64
from weft.codegen.llvm.routines import from_python, python_calls, python_objects, to_python
from weft.codegen.llvm.routines.language import Cell, Pointer, external, routine
from weft.runtime import Tensor
from weft.runtime.dtypes import DTYPE_CODES, NUMPY_OWN_DTYPES
from weft.runtime.vm import abi, compiled
from weft.runtime.vm.bytecode import Kind
from weft.runtime.vm.failures import Reason

IDENTITY = "@R.function\ndef main(x: R.Object):\n    return x"
FUNCTION = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)


@cache
def loaded():
    routines = routines_of(python_objects, from_python, to_python, python_calls)
    engine = compiled.CompiledEngine(weft.compile(weft.parse(IDENTITY)).linked)
    return load(routines, ctypes.PYFUNCTYPE), engine


@pytest.fixture
def code():
    return loaded()[0]


@pytest.fixture
def machine():
    """One whose bridge calls back to the runtime's own `encode` and `decode`."""
    return abi.Machine.from_address(loaded()[1].converter)


def taken(address):
    """The object at `address`, whose new reference this takes over."""
    python = ctypes.cast(address, ctypes.py_object).value
    ctypes.pythonapi.Py_DecRef(ctypes.c_void_p(address))
    return python


def test_a_value_keeps_its_object_alive_until_it_is_released(code):
    python = object()
    before = sys.getrefcount(python)
    value = value_at(code.hold(id(python), Kind.TUPLE, 3))
    assert (sys.getrefcount(python), items_of(value)) == (before + 1, [0, 0, 0])
    assert value.finalizer == code.drop.address
    code.release(None, value)
    assert sys.getrefcount(python) == before
    with pytest.raises(MemoryError):
        code.new_empty(Kind.TUPLE, 1 << 58)


def test_dtypes_are_found_in_the_tables_or_else_by_python(code, machine):
    table = words(*range(100, 100 + len(NUMPY_OWN_DTYPES)))
    assert [code.find_dtype(table, word) for word in (100, table[-1], 5)] == [0, len(table) - 1, -1]
    for name in (*NUMPY_OWN_DTYPES, "bfloat16"):
        assert taken(code.to_descriptor(machine.bridge, DTYPE_CODES[name])).name == name


@pytest.mark.parametrize("dtype", NUMPY_OWN_DTYPES)
@pytest.mark.parametrize("shape", [(), (0,), (2, 3)])
def test_an_array_becomes_a_tensor_over_its_own_memory(code, machine, dtype, shape):
    array = np.zeros(shape, dtype)
    array.flags.writeable = bool(shape)
    tensor = value_at(code.from_array(machine, id(array)))
    assert (tensor.kind, tensor.dtype, items_of(tensor)) == (
        Kind.TENSOR,
        DTYPE_CODES[dtype],
        [*shape],
    )
    assert (tensor.data, tensor.bytes, tensor.read_only) == (
        array.ctypes.data,
        array.nbytes,
        not shape,
    )
    assert taken(code.to_array(machine.bridge, tensor)) is array
    code.release(None, tensor)


def test_python_encodes_what_the_bridge_does_not_know(code, machine):
    strided = np.arange(6, dtype="int32")[::2]
    tensor = value_at(code.to_value(machine, id(strided)))
    assert ctypes.string_at(tensor.data, tensor.bytes) == strided.tobytes()
    number = value_at(code.encode(machine, id(5)))
    assert (number.kind, number.data) == (Kind.INTEGER, 5)
    code.release(None, tensor), code.release(None, number)


@pytest.mark.parametrize("read_only", [0, 1])
def test_an_array_holds_the_tensor_that_a_program_made(code, machine, read_only):
    memory = np.arange(6, dtype="int16")
    tensor = value_at(code.new(Kind.TENSOR, 2, 0))
    ctypes.memmove(address_of(tensor) + abi.Value.items.offset, words(2, 3), 16)
    tensor.dtype, tensor.data, tensor.read_only = (
        DTYPE_CODES["int16"],
        memory.ctypes.data,
        read_only,
    )
    result = taken(code.to_tensor(machine.bridge, tensor))
    assert type(result) is Tensor and np.asarray(result).tolist() == [[0, 1, 2], [3, 4, 5]]
    assert (np.asarray(result).flags.writeable, tensor.references) == (not read_only, 2)
    del result
    assert tensor.references == 1
    code.release(None, tensor)


def test_nested_tuples_cross_both_ways_and_leak_nothing(code, machine):
    array, other = np.ones(2, "float32"), object()
    given = (Tensor(array), ((), other))
    before = sys.getrefcount(array), sys.getrefcount(other)
    value = code.from_tuple(machine, id(given))
    for convert in (code.to_tuple, code.to_python):
        result = taken(convert(machine, value))
        assert np.shares_memory(result[0], array) and result[1] == ((), other)
    del result
    code.release(None, value)
    assert (sys.getrefcount(array), sys.getrefcount(other)) == before


def test_a_tuple_that_fails_halfway_releases_what_it_has_converted(code, machine):
    array, deep = np.ones(2), ()
    for _ in range(200_000):
        deep = (deep,)
    given = (array, deep, array)
    before = sys.getrefcount(array)
    with pytest.raises(RecursionError, match="in a nested tuple"):
        code.from_tuple(machine, id(given))
    assert sys.getrefcount(array) == before


def test_a_result_that_numpy_cannot_hold_fails_its_whole_tuple(code, machine):
    tensor, whole = (
        value_at(code.new_empty(Kind.TENSOR, 100)),
        value_at(code.new_empty(Kind.TUPLE, 1)),
    )
    tensor.dtype = DTYPE_CODES["int8"]
    ctypes.memmove(address_of(whole) + abi.Value.items.offset, words(tensor), 8)
    with pytest.raises(ValueError, match="dimensions"):
        code.to_tuple(machine, whole)
    assert tensor.references == 1
    code.release(None, whole)


def test_run_gives_the_result_or_raises_the_failure(code, machine):
    def first(_, arguments):
        value = ctypes.c_void_p.from_address(arguments).value
        value_at(value).references += 1
        return value

    arguments, functions = ("text",), (FUNCTION(first), FUNCTION(lambda *_: None))
    succeeds, fails = (ctypes.cast(each, ctypes.c_void_p).value for each in functions)
    machine.reason = Reason.HOST
    assert taken(code.run(machine, succeeds, id(arguments))) == "text" and machine.reason == 0
    with pytest.raises(compiled._Failed):
        code.run(machine, fails, id(arguments))


def test_a_python_function_is_called_with_converted_values(code, machine):
    callee = code.hold(id(divmod), Kind.FUNCTION, 0)
    pairs = (7, 2), (7, 0)
    good, bad = (code.from_tuple(machine, id(each)) for each in pairs)
    result = code.call(machine, callee, good)
    assert taken(code.to_python(machine, result)) == (3, 1)
    with pytest.raises(ZeroDivisionError):
        code.call(machine, callee, bad)
    for value in (callee, good, bad, result):
        code.release(None, value)


def test_polling_reports_a_signal_handlers_exception(code):
    statuses = words(0)

    @routine
    def interrupted(status: Pointer) -> None:
        external("raise", I32, I32)(signal.SIGUSR1)
        Cell(status, I64).value = python_calls.poll().resize("i64")

    assert code.poll() == 0
    earlier = signal.signal(signal.SIGUSR1, lambda *_: 1 // 0)
    try:
        with pytest.raises(ZeroDivisionError):
            load([interrupted], ctypes.PYFUNCTYPE).interrupted(statuses)
    finally:
        signal.signal(signal.SIGUSR1, earlier)
    assert statuses[0] == -1


@pytest.mark.parametrize("change", ["another ABI", "no table"])
def test_under_another_numpy_a_program_runs_as_bytecode(monkeypatch, change):
    if change == "another ABI":
        monkeypatch.setattr(compiled, "_NUMPY_ABI", 0x03000000)
    else:
        monkeypatch.delattr("numpy._core._multiarray_umath._ARRAY_API")
    monkeypatch.setattr(compiled, "is_supported", compiled.is_supported.__wrapped__)
    monkeypatch.setattr(compiled, "CompiledEngine", None)
    executable = weft.compile(weft.parse(IDENTITY), exec_mode="compiled")
    assert executable(np.arange(3)).numpy().tolist() == [0, 1, 2]
