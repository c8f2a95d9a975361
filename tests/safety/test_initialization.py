"""Memory that a kernel has not written is zero, and a certain mistake is reported."""

import re
import textwrap
import warnings

import numpy as np
import pytest

import weft
from weft.analysis import find_mistakes
from weft.cli import main as run_command
from weft.ir import KernelWarning
from weft.passes.safety.pipeline import safety_passes
from weft.testing import requires_opencl

TARGETS = ["llvm", pytest.param("opencl", marks=requires_opencl.marks())]


def script(body):
    """`main(x)` is `kernel(A, B)` on two tensors of `n` by 8. `body` starts at line 9."""
    return f"""
@I.ir_module
class Module:
    @T.prim_func(private=True)
    def kernel(a: T.handle, b: T.handle):
        n = T.int64()
        A = T.match_buffer(a, (n, 8), "float32")
        B = T.match_buffer(b, (n, 8), "float32")
{textwrap.indent(textwrap.dedent(body).strip(), " " * 8)}

    @R.function
    def main(x: R.Tensor(("n", 8), "float32")):
        n = T.int64()
        return R.negative(R.call_tir(Module.kernel, (x,), R.Tensor((n, 8), "float32")))
"""


POSITIVE_PART = {
    "output": """
        for i, j in T.grid(n, 8):
            if A[i, j] > 0:
                B[i, j] = A[i, j]""",
    "predicate": """
        for i, j in T.grid(n, 8):
            with T.block():
                vi, vj = T.axis.remap("SS", [i, j])
                if A[vi, vj] > 0:
                    B[vi, vj] = A[vi, vj]""",
    "continue": """
        for i, j in T.grid(n, 8):
            if A[i, j] <= 0:
                continue
            B[i, j] = A[i, j]""",
    "allocation": """
        C = T.alloc_buffer((n, 8), "float32")
        for i, j in T.grid(n, 8):
            if A[i, j] > 0:
                C[i, j] = A[i, j]
        for i, j in T.grid(n, 8):
            B[i, j] = C[i, j]""",
    "allocation in a loop": """
        for i in range(n):
            C = T.decl_buffer((8,), "float32", scope="local")
            for j in range(8):
                if A[i, j] > 0:
                    C[j] = A[i, j]
            for j in range(8):
                B[i, j] = C[j]""",
    "scalar": """
        for i, j in T.grid(n, 8):
            value = T.local_scalar("float32")
            if A[i, j] > 0:
                value = A[i, j]
            B[i, j] = value""",
    "parallel": """
        C = T.alloc_buffer((n, 8), "float32")
        for i in T.parallel(n):
            for j in range(8):
                if A[i, j] > 0:
                    C[i, j] = A[i, j]
            for j in T.vectorized(8):
                B[i, j] = C[i, j]""",
    "shared": """
        for i in T.thread_binding(n, thread="blockIdx.x"):
            C = T.decl_buffer((8,), "float32", scope="shared")
            for j in T.thread_binding(8, thread="threadIdx.x"):
                if A[i, 7 - j] > 0:
                    C[7 - j] = A[i, 7 - j]
            for j in T.thread_binding(8, thread="threadIdx.x"):
                B[i, j] = C[j]""",
    "shared, with a view": """
        C = T.alloc_buffer((2, 4), "float32", scope="shared")
        V = T.decl_buffer((8,), "float32", data=C.data, scope="shared")
        i = T.launch_thread("blockIdx.x", n)
        j = T.launch_thread("threadIdx.x", 8)
        if A[i, 7 - j] > 0:
            V[7 - j] = A[i, 7 - j]
        T.tvm_storage_sync("shared")
        B[i, j] = C[j // 4, j % 4]""",
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", POSITIVE_PART)
def test_no_result_holds_what_an_earlier_call_left(name, target):
    if "shared" in name and target == "llvm":
        pytest.skip("a CPU has no threads to bind")
    main = weft.compile(weft.parse(script(POSITIVE_PART[name])), target)
    mixed = np.random.default_rng(0).normal(size=(40, 8)).astype("float32")
    for x in (np.abs(mixed), mixed, -mixed):
        assert np.array_equal(main(x).numpy(), -np.maximum(x, 0))


WELL_DEFINED = {
    "init": """
        for i, j, k in T.grid(n, 8, 8):
            with T.block():
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                with T.init():
                    B[vi, vj] = 0.0
                B[vi, vj] += A[vi, vk]""",
    "first value": """
        for i, j in T.grid(n, 8):
            B[i, j] = 0.0
            for k in range(8):
                B[i, j] += A[i, k]""",
    "both arms": """
        for i, j in T.grid(n, 8):
            if A[i, j] > 0:
                B[i, j] = A[i, j]
            else:
                B[i, j] = 0.0""",
    "tiles": """
        for i, j, k in T.grid(T.ceildiv(n, 4), 4, 8):
            if i * 4 + j < n:
                B[i * 4 + j, k] = A[i * 4 + j, k]""",
    "stages": """
        C = T.alloc_buffer((8, n), "float32")
        for i, j in T.grid(n, 8):
            C[j, i] = A[i, j]
        for i, j in T.grid(n, 8):
            B[i, j] = C[7 - j, i]""",
}


@pytest.mark.parametrize("name", WELL_DEFINED)
def test_memory_that_is_proved_written_is_not_filled(name):
    mod = weft.parse(script(WELL_DEFINED[name]))
    weft.ir.assert_structural_equal(weft.passes.Sequential(safety_passes("llvm"))(mod), mod)


SCAN = """
    for i in range(n):
        B[i, 0] = A[i, 0]
        for j in range(1, 8):
            B[i, j] = B[i, j - 1] + A[i, j]"""


@pytest.mark.parametrize("body", [*POSITIVE_PART.values(), *WELL_DEFINED.values(), SCAN])
def test_a_kernel_that_may_be_right_is_not_reported(body):
    assert find_mistakes(weft.parse(script(body))) == []


MISTAKES = {
    "reduces over its spatial axis `vk`": WELL_DEFINED["init"].replace("SSR", "SSS"),
    "the output `B` is read before it is written": """
        for i, j, k in T.grid(n, 8, 8):
            with T.block():
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                B[vi, vj] += A[vi, vk]""",
    "leaves a part of its output `B` unwritten": """
        for i, j in T.grid(n, 4):
            B[i, j] = A[i, j]""",
    "the buffer `C` is read before it is written": """
        C = T.alloc_buffer((1,), "float32")
        for i, j in T.grid(n, 8):
            C[0] += A[i, j]
            B[i, j] = C[0]""",
    "writes its input `A`": """
        for i, j in T.grid(n, 8):
            A[i, j] += 1.0
            B[i, j] = A[i, j]""",
}


@pytest.mark.parametrize("message", MISTAKES)
def test_check_fails_and_each_compile_warns(message, tmp_path, capsys):
    (path := tmp_path / "model.py").write_text(script(MISTAKES[message]))
    assert run_command(["check", str(path)]) == 1
    assert message in (report := capsys.readouterr().err) and "model.py:" in report
    assert run_command(["compile", str(path), "-o", str(tmp_path / "model.weft")]) == 0
    assert re.match(f"warning: .*{message}", capsys.readouterr().err)
    for _ in range(2):
        with pytest.warns(KernelWarning, match=message):
            weft.compile(weft.parse(path.read_text()))


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("the output `B` is read before it is written", [-8] * 8),
        ("leaves a part of its output `B` unwritten", [-1] * 4 + [0] * 4),
        ("the buffer `C` is read before it is written", list(range(-1, -9, -1))),
    ],
)
def test_a_mistake_gives_zeros_and_is_never_verified(message, expected, tmp_path, capsys):
    (path := tmp_path / "model.py").write_text(script(MISTAKES[message]))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", KernelWarning)
        main = weft.compile(weft.parse(path.read_text()))
        assert run_command(["opt", str(path), "-p", "default_build", "--verify"]) == 1
    assert "memory that nothing has written" in capsys.readouterr().err
    for _ in range(3):
        assert main(np.ones((1, 8), "float32")).numpy().tolist() == [expected]


def test_a_tensor_that_a_kernel_writes_is_not_shared_with_an_equal_one():
    text = script(MISTAKES["writes its input `A`"]).replace(
        'return R.negative(R.call_tir(Module.kernel, (x,), R.Tensor((n, 8), "float32")))',
        'y = R.call_tir(Module.kernel, (R.abs(x),), R.Tensor((n, 8), "float32"))\n'
        "        return R.add(y, R.abs(x))",
    )
    with pytest.warns(KernelWarning):
        main = weft.compile(weft.parse(text))
    assert main(np.ones((1, 8), "float32")).numpy().tolist() == [[3] * 8]


@pytest.mark.parametrize("mode", ["bytecode", "compiled"])
def test_outputs_of_python_and_memory_that_a_graph_allocates_are_zero(mode):
    @weft.register_func("test.write_if_positive", override=True)
    def write_if_positive(x, out):
        np.copyto(np.asarray(out), np.asarray(x), where=np.asarray(x) > 0)

    mod = weft.parse("""
@R.function(pure=False)
def main(x: R.Tensor((64,), "float32")):
    first = R.call_dps_packed("test.write_if_positive", (x,), R.Tensor((64,), "float32"))
    second = R.builtin.alloc_tensor(R.shape([64]), "float32", 0)
    R.call_packed("test.write_if_positive", x, second, sinfo_args=R.Tuple())
    return R.add(first, second)
""")
    main = weft.compile(mod, exec_mode=mode)
    for value in (3, -1):
        assert set(main(np.full(64, value, "float32")).numpy()) == {2 * max(value, 0)}


def test_a_block_that_passes_an_address_may_write_the_whole_buffer():
    mod = weft.parse("""
@I.ir_module
class Module:
    @T.prim_func(private=True)
    def fill(X: T.Buffer((4,), "int32"), Y: T.Buffer((4,), "int32")):
        for i in range(4):
            Y[i] = X[i] + 7

    @T.prim_func(private=True)
    def kernel(A: T.Buffer((8,), "int32"), B: T.Buffer((8,), "int32")):
        C = T.alloc_buffer((8,), "int32")
        for i in range(2):
            with T.block("fill"):
                v = T.axis.remap("S", [i])
                Module.fill(T.address_of(A[v * 4]), T.address_of(C[v * 4]))
        for i in range(8):
            with T.block("double"):
                v = T.axis.remap("S", [i])
                B[v] = C[v] * 2

    @R.function
    def main(a: R.Tensor((8,), "int32")):
        return R.call_tir(Module.kernel, (a,), R.Tensor((8,), "int32"))
""")
    assert weft.analysis.find_mistakes(mod) == []
    a = np.arange(8, dtype="int32")
    np.testing.assert_array_equal(weft.compile(mod)["main"](a).numpy(), (a + 7) * 2)
