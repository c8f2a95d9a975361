"""Calls across the bridge: from Python into a compiled program, and back."""

from __future__ import annotations

from ....runtime.vm.failures import Reason
from ..ir_builder import POINTER
from . import externals as c
from .calls import FUNCTION
from .from_python import from_tuple, to_value
from .language import Int32, Pointer, if_, is_null, return_, return_if, routine, variable
from .python_objects import Bridge, holding_the_gil
from .to_python import to_python, to_tuple
from .values import Boxed, Machine, release


@routine
def run(machine: Machine, function: Pointer, arguments: Pointer) -> Pointer:
    """Call a function of the program on a Python tuple, and let go of the GIL while it runs."""
    machine.cell("reason").value = 0
    values = from_tuple(machine, arguments)
    return_if(is_null(values), None)
    thread = c.PyEval_SaveThread()
    result = FUNCTION.call(function, machine, values.fields)
    c.PyEval_RestoreThread(thread)
    release(machine, values)
    with if_(is_null(result)):
        # A failure of the host has set its own exception.
        with if_(~machine.reason.equals(Reason.HOST)):
            c.PyErr_SetNone(Bridge(machine.bridge).failure_type)
        return_(None)
    python = to_python(machine, result)
    release(machine, result)
    return python


@routine
def call(machine: Machine, callee: Boxed, arguments: Boxed) -> Boxed:
    """The machine's `call_host`. An exception stays set until `run` returns."""
    result = variable(POINTER, None)
    with holding_the_gil():
        given = to_tuple(machine, arguments)
        with if_(~is_null(given)):
            returned = c.PyObject_CallObject(callee.handle, given)
            c.Py_DecRef(given)
            with if_(~is_null(returned)):
                result.value = to_value(machine, returned)
                c.Py_DecRef(returned)
    return Boxed(result.value)


@routine
def poll() -> Int32:
    """The machine's `poll`: run Python's signal handlers, which is how Ctrl-C ends a call."""
    with holding_the_gil():
        raised = c.PyErr_CheckSignals()
    return raised
