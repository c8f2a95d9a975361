"""Where LLVM's rules leave a result undefined, a kernel has a meaning or fails with an error."""

import re
import threading

import numpy as np
import pytest

import weft
from support.kernels import KernelFailure, as_module, check, native
from weft.codegen.llvm import kernel_ir, target_machine
from weft.runtime.cpu import host_cpu
from weft.runtime.registry import register_func, remove_global_func

COUNTING = """
@T.prim_func
def main(Seen: T.Buffer((256,), "int32"), start: T.{dtype}, stop: T.{dtype}):
    for i in T.{kind}(start, stop):
        Seen[T.Cast("int64", i) % 256] += 1
"""


@pytest.mark.parametrize("kind", ["serial", "parallel"])
@pytest.mark.parametrize(
    ("dtype", "start", "stop"), [("uint32", 5, 3), ("int8", -100, 100), ("int8", 100, -100)]
)
def test_a_loop_follows_its_bounds_though_their_difference_wraps(kind, dtype, start, stop):
    func = weft.parse(COUNTING.format(kind=kind, dtype=dtype))
    for run in (weft.interpret(func), native(func)):
        seen = np.zeros(256, "int32")
        run(seen, start, stop)
        assert list(np.flatnonzero(seen)) == sorted(i % 256 for i in range(start, stop))


@pytest.mark.parametrize("shape", ["(n, n)", "(n, 4, n)", "(n, 1073741824, 4)"])
def test_an_allocation_whose_size_would_wrap_is_refused(shape):
    first, anywhere = ("0" + ", 0" * shape.count(",")), ("A[0]" + ", 0" * shape.count(","))
    run = native(f"""
@T.prim_func
def main(A: T.Buffer((2,), "int64"), n: T.int64):
    B = T.alloc_buffer({shape}, "int8")
    for i in T.grid(*B.shape):
        B[i] = T.Cast("int8", i[0])
    A[1] = T.Cast("int64", B[{anywhere}] + B[{first}])
""")
    with pytest.raises(KernelFailure, match="cannot allocate"):
        run(np.zeros(2, "int64"), 1 << 32)


def test_a_store_to_a_constant_is_refused():
    with pytest.raises(weft.WeftError, match="cannot write `C`: its memory is constant"):
        native("""
@T.prim_func
def main(A: T.Buffer((2,), "int32")):
    constant = T.allocate_const([1, 2], "int32", [2])
    C = T.decl_buffer((2,), "int32", data=constant)
    C[A[0]] = 5
    A[1] = C[0]
""")


def test_a_computed_pointer_may_lie_outside_its_memory():
    mod = as_module("""
@T.prim_func
def main(A: T.Buffer((4,), "int32"), i: T.int64):
    before: T.handle("int32") = T.handle_add_byte_offset(A.data, -8)
    Padded = T.decl_buffer((6,), "int32", data=before)
    Padded[i] = 3
""")
    check(mod, (np.zeros(4, "int32"), 2))
    assert "inbounds" not in kernel_ir(dict(weft.lower(mod).items()))["main"]


def test_a_variadic_c_function_gets_its_floats():
    mod = as_module("""
@T.prim_func
def main(Text: T.Buffer((16,), "uint8"), x: T.float64):
    T.call_extern("int32", "snprintf", Text.data, T.int64(16), "%.1f %d", x, 7)
""")
    text = np.zeros(16, "uint8")
    native(mod)(text, 2.5)
    assert bytes(text).rstrip(b"\0") == b"2.5 7"
    target = "llvm -mtriple=x86_64-linux-gnu"
    code = kernel_ir(dict(weft.lower(mod, target=target).items()), target)["main"]
    assert re.search(r'call i32 \(\.\.\.\) @"snprintf"', code)


def test_a_parallel_loop_reaches_python_only_from_the_calling_thread():
    mod = weft.parse("""
@I.ir_module
class Module:
    @T.prim_func(private=True)
    def note():
        T.call_packed("note_thread")

    @T.prim_func
    def main(n: T.int64):
        for i in T.parallel(n):
            Module.note()
""")
    threads = set()
    register_func("note_thread", lambda: threads.add(threading.get_ident()))
    try:
        weft.compile(mod)["main"](2000)
    finally:
        remove_global_func("note_thread")
    assert threads == {threading.get_ident()}
    assert ".task" not in kernel_ir(dict(weft.lower(mod).items()))["main"]


def test_kernels_recurse_as_deep_in_the_interpreter_as_in_native_code():
    mod = weft.parse("""
@I.ir_module
class Module:
    @T.prim_func
    def main(depth: T.int32) -> T.int32:
        if depth <= 0:
            return 0
        return T.bitwise_or(Module.main(depth - 1), 0) + 1
""")
    for run in (weft.interpret(mod)["main"], weft.compile(mod)["main"]):
        assert run(256) == 256
        with pytest.raises(weft.WeftError, match="nested more than 256 deep"):
            run(257)


def test_halves_of_vectors_and_bits_of_small_integers_mean_the_same_in_the_interpreter():
    program = """
@T.prim_func
def main(A: T.Buffer((4,), "int32")):
    v = A[0:4]
    A[0:4] = T.vectorcombine("int32x4", T.vectorhigh("int32x2", v), T.vectorlow("int32x2", v))
    A[3] = T.Cast("int32", T.clz(T.Cast("uint4", A[3])))
"""
    values = np.arange(4, dtype="int32")
    check(program, (values,))
    native(program)(values)
    assert list(values) == [2, 3, 0, 3]


def test_the_optimiser_is_freed(monkeypatch):
    library, freed = target_machine.llvm.ffi.lib, []
    dispose = library.LLVMPY_DisposeNewModulePassManger
    monkeypatch.setitem(
        library._fntab, "LLVMPY_DisposeNewModulePassManger", lambda it: freed.append(dispose(it))
    )
    target_machine.object_code("define void @nothing() {\n  ret void\n}", host_cpu())
    assert len(freed) == 1
