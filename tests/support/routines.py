"""Call any routine of `weft.codegen.llvm.routines` from Python, exported or not."""

import ctypes
from functools import cache
from types import SimpleNamespace

from weft.codegen.llvm import compile_ir
from weft.codegen.llvm.routines.language import Routine, object_text
from weft.runtime.cpu import host_cpu
from weft.runtime.native.loader import LoadedImage
from weft.runtime.vm import abi

_C_TYPES = {
    "void": None,
    "i1": ctypes.c_uint8,
    "i32": ctypes.c_int32,
    "i64": ctypes.c_int64,
    "ptr": ctypes.c_void_p,
}
_LOADED = []
"""Threads and capsules may outlive a test, so the code is never unloaded."""


def load(routines, function_type=ctypes.CFUNCTYPE):
    """A function for each routine, by name. Structures and arrays are passed by address."""
    exports = {f"tested_{each.name}": each for each in routines}
    assert len(exports) == len(routines)
    image = LoadedImage([compile_ir(object_text(host_cpu(), exports), host_cpu())])
    _LOADED.append(image)

    def wrapped(symbol, routine):
        types = routine.signature.result, *routine.signature.parameters
        function = function_type(*[_C_TYPES[str(each)] for each in types])(image.address(symbol))

        def call(*arguments):
            result = function(*map(address_of, arguments))
            # Only the lowest bit of a flag is defined.
            return bool(result & 1) if str(types[0]) == "i1" else result

        call.address = image.address(symbol)
        return call

    return SimpleNamespace(**{each.name: wrapped(name, each) for name, each in exports.items()})


def routines_of(*modules):
    found = [each for module in modules for each in vars(module).values()]
    return list(dict.fromkeys(each for each in found if isinstance(each, Routine)))


@cache
def program_routines():
    from weft.codegen.llvm.routines import arithmetic, calls, checks, memory, values

    return load(routines_of(values, memory, checks, arithmetic, calls))


def address_of(value):
    is_memory = isinstance(value, (ctypes.Structure, ctypes.Array, ctypes.c_int64))
    return ctypes.addressof(value) if is_memory else value


def words(*items):
    return (ctypes.c_int64 * len(items))(*map(address_of, items))


def value_at(address):
    return abi.Value.from_address(address)


def items_of(value):
    start = ctypes.addressof(value) + abi.Value.items.offset
    return list((ctypes.c_int64 * value.count).from_address(start))
