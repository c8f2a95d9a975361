"""A loop runs concurrently only if its iterations are independent."""

import textwrap

import numpy as np
import pytest

import weft
from weft.ir import KernelWarning, find_all, tir
from weft.passes.loop import SerializeDependentLoops
from weft.testing import requires_opencl

SIZE = 1 << 14
ON_OPENCL = requires_opencl.marks()


def kernel(loop, body, options=""):
    return weft.parse(f"""
@T.prim_func
def main(A: T.Buffer(({SIZE},), "int32"), B: T.Buffer(({SIZE},), "int32")):
    C = T.alloc_buffer((2,), "int32")
    for i in T.{loop}({SIZE - 1}{options}):
{textwrap.indent(body, " " * 8)}
""")


LOOPS = [
    ("parallel", "", "llvm"),
    ("vectorized", "", "llvm"),
    pytest.param("thread_binding", ", thread='blockIdx.x'", "opencl", marks=ON_OPENCL),
]
VALUES = np.random.default_rng(0).integers(0, 4, SIZE).astype("int32")


@pytest.mark.parametrize(("loop", "options", "target"), LOOPS)
@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("B[i + 1] = B[i] + A[i]", np.cumsum([0, *VALUES[:-1]])),
        ("B[A[i]] += 1", np.bincount(VALUES[:-1], minlength=SIZE)),
    ],
)
def test_a_dependent_loop_runs_in_order_with_a_warning(loop, options, target, body, expected):
    with pytest.warns(KernelWarning, match=r"(?s)`i` runs serially.*write of B.*:5:"):
        main = weft.compile(kernel(loop, body, options), target)
    main(VALUES, result := np.zeros(SIZE, "int32"))
    assert np.array_equal(result, expected)


@pytest.mark.parametrize(
    "body",
    [
        "B[i] = A[A[i]] + B[i]",
        "B[A[i]] = 7",
        f"B[{SIZE - 1} - i] = A[i]",
        "C[0] = A[i]\nC[1] = C[0] * 2\nB[i] = C[1]",
        "D = T.decl_buffer((1,), 'int32')\nD[0] = A[i]\nB[i] = D[0]",
    ],
)
def test_an_independent_loop_stays_parallel(body):
    func = kernel("parallel", body)
    assert SerializeDependentLoops()(weft.IRModule.from_expr(func))["main"].body is func.body
    compiled, interpreted = np.ones((2, SIZE), "int32")
    weft.compile(func)(VALUES, compiled)
    weft.interpret(func)(VALUES, interpreted)
    assert np.array_equal(compiled, interpreted)


def test_a_user_can_vouch_for_a_scatter():
    func = kernel("parallel", "B[A[i]] = i", ", annotations={'independent': True}")
    assert any(loop.kind is tir.ForKind.PARALLEL for loop in find_all(weft.lower(func), tir.For))
    order = np.random.default_rng(0).permutation(SIZE).astype("int32")
    weft.compile(func)(order, result := np.full(SIZE, SIZE - 1, "int32"))
    assert np.array_equal(result, np.argsort(order))


def test_threads_that_wait_for_each_other_cannot_all_update_one_element():
    func = weft.parse("""
@T.prim_func
def main(A: T.Buffer((8,), "int32"), B: T.Buffer((1,), "int32")):
    for t in T.thread_binding(8, thread="threadIdx.x"):
        T.tvm_storage_sync("shared")
        B[0] += A[t]
""")
    with pytest.raises(weft.WeftError, match=r"(?s)update one element of `B`.*:6:"):
        weft.compile(func, "opencl")


MODEL = """
@R.function
def main(x: R.Tensor(("n", 3, 20, 20), "float32"), k: R.Tensor((16, 3, 3, 3), "float32"),
         w: R.Tensor((18, 70), "float32")):
    y = R.nn.softmax(R.matmul(R.nn.relu(R.nn.conv2d(x, k)), w))
    return R.sum(R.permute_dims(y), axis=1)
"""


@pytest.mark.parametrize("target", ["llvm", "opencl"])
def test_the_loops_of_the_default_schedules_are_proved_independent(target):
    fused = weft.passes.get_pipeline("fuse")(weft.IRModule.from_expr(weft.parse(MODEL)))
    mod = weft.passes.ApplyDefaultSchedule(target)(fused)
    assert any(loop.kind is not tir.ForKind.SERIAL for loop in find_all(mod, tir.For))
    weft.ir.assert_structural_equal(SerializeDependentLoops(target)(mod), mod)
