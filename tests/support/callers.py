"""Every way to call a module, each as a function from the module to its `main`."""

import ctypes
import shutil
from contextlib import ExitStack

import numpy as np
import pytest

import weft
from weft.runtime.dtypes import DTYPE_CODES


def _library(exe, folder):
    """`main` of an exported library, for calls whose arguments are dense arrays and integers."""
    exe.export_library(folder / "libmodel.so")
    library = ctypes.CDLL(str(folder / "libmodel.so"))
    for name in ("tensor", "integer", "call_main"):
        getattr(library, f"model_{name}").restype = ctypes.c_void_p
    library.model_last_error.restype = ctypes.c_char_p

    def value(given):
        if isinstance(given, int):
            return library.model_integer(ctypes.c_int64(given))
        if not given.flags.c_contiguous:
            pytest.skip("C has only dense tensors")
        sizes = (ctypes.c_int64 * given.ndim)(*given.shape)
        data = ctypes.c_void_p(given.ctypes.data)
        return library.model_tensor(data, DTYPE_CODES[given.dtype.name], given.ndim, sizes)

    def main(*args):
        if not library.model_call_main(*[ctypes.c_void_p(value(each)) for each in args]):
            raise weft.WeftError(library.model_last_error().decode())

    return main


@pytest.fixture(scope="module")
def session():
    pytest.importorskip("grpc")
    from weft.runtime.remote import Server, connect

    token = "a-token-for-the-tests"
    with ExitStack() as stack:
        server = stack.enter_context(Server(port=0, token=token))
        yield stack.enter_context(connect(server.address, token=token))


@pytest.fixture(params=["interpreter", "bytecode", "compiled", "opencl", "c", "server"])
def caller(request, tmp_path_factory):
    """Makes a Python function of a script's `main`. Tests read what it writes in its arguments."""
    way = request.param
    if way == "c" and not shutil.which("cc"):
        pytest.skip("needs cc")
    if way == "opencl" and not weft.runtime.opencl().exist:
        pytest.skip("needs an OpenCL device")

    def make(text):
        mod = weft.parse(text)
        if way == "interpreter":
            return (
                weft.interpret(mod)["main"]
                if isinstance(mod, weft.IRModule)
                else weft.interpret(mod)
            )
        if way == "opencl":
            return weft.compile(mod, "opencl")
        exe = weft.compile(mod, exec_mode="bytecode" if way == "bytecode" else "compiled")
        if way == "server":
            return request.getfixturevalue("session").load(exe)["main"]
        return _library(exe, tmp_path_factory.mktemp("library")) if way == "c" else exe

    return make


def guarded(values, dtype="int32"):
    """An array inside a larger one, and a function that says if the rest is as it was."""
    values = np.asarray(values, dtype)
    whole = np.full(values.size + 64, 77, dtype)
    inner = whole[32:-32].reshape(values.shape)
    inner[...] = values
    return inner, lambda: bool((whole[:32] == 77).all() and (whole[-32:] == 77).all())
