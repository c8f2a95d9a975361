"""Compiled mode: a call of a program is one call of machine code, made without the GIL.

The bridge, which is machine code too, converts plain arrays, tensors and tuples by itself.
For any other value it calls back to `_encode` and `_decode` here.
"""

from __future__ import annotations

import ctypes
import sys
import weakref
from ctypes import PYFUNCTYPE, c_int64, c_uint, c_void_p, py_object
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import native
from ..dtypes import DTYPE_CODES, DTYPE_NAMES, NUMPY_OWN_DTYPES, numpy_dtype
from ..errors import ExecutionError, WeftError
from ..tensors import Tensor
from ..values import ShapeTuple, as_value
from . import abi
from .arithmetic import INT64_MAX, INT64_MIN, from_bits, to_bits
from .bytecode import Kind
from .call_arguments import explain_bad_argument
from .closures import Closure
from .failures import Reason, failure, locate

if TYPE_CHECKING:
    from .linking import LinkedProgram

_NUMPY_ABI = 0x02000000
"""The version of NumPy's binary interface that `abi.Array` and the positions below belong to."""
_ABI_VERSION, _NEW_FROM_DESCR, _SET_BASE_OBJECT = 0, 94, 282


class _Failed(Exception):
    """The program failed, and its machine holds the reason."""


@cache
def is_supported() -> bool:
    """Whether Python and NumPy are as the bridge expects. If not, programs run as bytecode."""
    # A free-threaded or a tracing build of CPython has longer headers on its objects.
    if sys.implementation.name != "cpython" or object.__basicsize__ != abi.Array.elements.offset:
        return False
    functions = _numpy_functions()
    return functions is not None and PYFUNCTYPE(c_uint)(functions[_ABI_VERSION])() == _NUMPY_ABI


def _numpy_functions() -> Any:
    """NumPy's table of C functions, from where its own headers take it; None if it has moved."""
    try:
        capsule = import_module("numpy._core._multiarray_umath")._ARRAY_API
    except (ImportError, AttributeError):
        return None
    signature = PYFUNCTYPE(ctypes.POINTER(c_void_p), py_object, c_void_p)
    return signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, None)


class _Bridge:
    """The bridge's entry points."""

    def __init__(self, code: native.NativeCode) -> None:
        def entry(name: str, result: Any, *parameters: Any) -> Any:
            return PYFUNCTYPE(result, *parameters)(code.address(name))

        self.code = code
        self.run = entry("weft_py_run", py_object, c_void_p, c_void_p, py_object)
        self.to_value = entry("weft_py_to_value", c_void_p, c_void_p, py_object)
        self.to_python = entry("weft_py_to_python", py_object, c_void_p, c_void_p)
        self.hold = entry("weft_py_hold", c_void_p, py_object, c_int64, c_int64)
        self.release = entry("weft_vm_release", None, c_void_p, c_void_p)
        self.trim = entry("weft_vm_trim", None, c_void_p)
        self.table = abi.Bridge(
            array_type=np.ndarray,
            tensor_type=Tensor,
            tuple_type=tuple,
            array_attribute="_array",
            failure_type=_Failed,
            encode=_encode,
            decode=_decode,
            decode_dtype=lambda code: numpy_dtype(DTYPE_NAMES[code]),
            new_array=_numpy_functions()[_NEW_FROM_DESCR],
            set_base=_numpy_functions()[_SET_BASE_OBJECT],
            descriptors=tuple(map(numpy_dtype, NUMPY_OWN_DTYPES)),
            codes=tuple(DTYPE_CODES[name] for name in NUMPY_OWN_DTYPES),
        )


@cache
def _load_bridge(objects: tuple[bytes, ...], support: bytes) -> _Bridge:
    bridge = _Bridge(native.NativeCode(objects, support))
    # Results free their memory through this code, even while Python shuts down.
    ctypes.pythonapi.Py_IncRef(py_object(bridge))
    return bridge


class CompiledEngine:
    """Runs a program's machine code. Each call in progress has a `Machine` to itself."""

    def __init__(self, linked: LinkedProgram) -> None:
        self.program = linked.program
        self.bridge = _load_bridge(linked.machine_code.python_bridge, linked.machine_code.support)
        self._code = linked.code
        self._run = self.bridge.run
        table_type = c_void_p * (2 * len(self.program.functions))
        table = table_type.from_address(linked.code.address(abi.FUNCTION_TABLE))
        self._entries = table[::2]
        self._machines: list[abi.Machine] = []
        self._constants = (c_void_p * len(linked.program.constants))()
        weakref.finalize(self, _free, self.bridge, self._machines, self._constants).atexit = False
        self.converter = self._new_machine()
        """A machine that runs nothing, for converting values outside a call."""
        self._idle: list[int] = []
        for index, constant in enumerate(linked.constants()):
            self._constants[index] = self.bridge.to_value(self.converter, constant)

    def _new_machine(self) -> int:
        machine = abi.Machine(
            context=self._code.context,
            constants=ctypes.addressof(self._constants),
            call_host=self.bridge.code.address("weft_py_call"),
            poll=self.bridge.code.address("weft_py_poll"),
            bridge=ctypes.addressof(self.bridge.table),
            engine=id(self),
        )
        self._machines.append(machine)
        return ctypes.addressof(machine)

    def run(self, function: int, arguments: tuple[Any, ...]) -> Any:
        try:
            machine = self._idle.pop()
        except IndexError:
            machine = self._new_machine()
        try:
            return self._run(machine, self._entries[function], arguments)
        except _Failed:
            raise self._failure(abi.Machine.from_address(machine)) from None
        except Exception as error:
            state = abi.Machine.from_address(machine)
            if state.reason == Reason.HOST:
                # Without a site, it is a signal handler's exception.
                raise error if state.site < 0 else locate(error, self.program.sites[state.site])  # noqa: B904
            if isinstance(error, (WeftError, RecursionError)):
                explain_bad_argument(*self.program.functions[function][:2], arguments)
            elif isinstance(error, ValueError):
                raise ExecutionError(f"NumPy cannot hold a result: {error}") from None
            raise
        finally:
            self._idle.append(machine)

    def _failure(self, machine: abi.Machine) -> BaseException:
        culprit, machine.culprit = machine.culprit, None
        value = self.bridge.to_python(self.converter, culprit) if culprit else None
        self.bridge.release(None, culprit)
        if machine.reason == Reason.KERNEL and (error := native.take_packed_error()) is not None:
            return locate(error, self.program.sites[machine.site])
        return failure(
            self.program, Reason(machine.reason), machine.site, machine.a, machine.b, value
        )


def _free(bridge: _Bridge, machines: list[abi.Machine], constants: Any) -> None:
    for machine in machines:
        bridge.trim(ctypes.addressof(machine))
    for constant in constants:
        bridge.release(None, constant)


def _items(value: abi.Value) -> Any:
    return (c_int64 * value.count).from_address(ctypes.addressof(value) + abi.Value.items.offset)


def _encode(engine: CompiledEngine, given: Any) -> int:
    """The address of a new value that stands for a Python object."""
    bridge, python = engine.bridge, as_value(given)

    def held(handle: Any, kind: Kind, items: Any = (), **fields: int) -> int:
        address = bridge.hold(handle, kind, len(items))
        value = abi.Value.from_address(address)
        _items(value)[:] = items
        for name, word in fields.items():
            setattr(value, name, word)
        return address

    if type(python) is tuple:
        return bridge.to_value(engine.converter, python)
    if type(python) is Tensor:
        array, dtype = np.asarray(python), DTYPE_CODES[python.dtype]
        memory = {"data": python.data_ptr(), "bytes": array.nbytes}
        return held(
            array,
            Kind.TENSOR,
            array.shape,
            dtype=dtype,
            read_only=not array.flags.writeable,
            **memory,
        )
    if isinstance(python, ShapeTuple):
        return held(python, Kind.SHAPE, python)
    if isinstance(python, float):
        return held(python, Kind.FLOAT, data=to_bits(python, "float64"))
    if isinstance(python, int) and INT64_MIN <= python < 1 << 64:
        dtype = "uint64" if python > INT64_MAX else "int64"
        return held(python, Kind.INTEGER, data=to_bits(python, dtype), dtype=DTYPE_CODES[dtype])
    if type(python) is Closure and python.engine.program is engine.program:
        captured = [bridge.to_value(engine.converter, each) for each in python.captured]
        return held(python, Kind.FUNCTION, captured, data=python.function)
    return held(python, Kind.FUNCTION if callable(python) else Kind.OBJECT, data=abi.HOST_FUNCTION)


def _decode(engine: CompiledEngine, address: int) -> Any:
    """The Python object for a shape, a closure or a scalar that a program made."""
    value = abi.Value.from_address(address)
    if value.kind == Kind.SHAPE:
        return ShapeTuple(_items(value))
    if value.kind == Kind.FUNCTION:
        captured = [engine.bridge.to_python(engine.converter, each) for each in _items(value)]
        return Closure(engine, value.data, tuple(captured))
    return from_bits(value.data, DTYPE_NAMES[value.dtype])
