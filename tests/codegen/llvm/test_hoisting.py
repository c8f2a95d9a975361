"""What the writer of LLVM IR moves out of loops, and which kernels need LLVM's full pipeline."""

import numpy as np
import pytest

import weft
from weft.codegen.llvm import kernel_ir
from weft.codegen.llvm.ir_builder import LIGHT_OPTIMIZATION
from weft.passes.loop import lower

HEADING = """@T.prim_func
def main(A: T.Buffer((4, 64), "int32"), B: T.Buffer((4, 64), "int32"), n: T.int32, d: T.int32):
    T.func_attr({"tir.noalias": True, "tir.is_scheduled": True})
    for i in range(4):
        for j in range(n):
"""
LANES = "for v in T.vectorized(8): B[i, j * 8 + v] = "


def kernel(*lines, dtype="int32"):
    heading = HEADING.replace('"int32"', f'"{dtype}"')
    return weft.parse(heading + "".join(f"            {line}\n" for line in lines))


@pytest.mark.parametrize(
    "lines",
    [
        [LANES + "A[i, j * 8 + v] * A[i, 0]"],
        ["B[i, 63] = B[i, 63] + 1", LANES + "B[i, 63]"],
        ["if d != 0:", "    " + LANES + "i // d"],
        ["if d > 0:", "    " + LANES + "A[i * (1 - d) * 10000000, 0]"],
        ["if d == 0:", "    break", LANES + "A[i * (1 - d) * 10000000, 0]"],
        [LANES + "A[i * (1 - T.min(n, 1)) * 10000000, 0]"],
        ["if j > 2:", "    " + LANES + "j * d", "B[i, 63] = B[i, 63] + j * d"],
    ],
)
def test_nothing_moves_past_a_store_a_guard_or_the_test_for_an_empty_loop(lines):
    func, a = kernel(*lines), np.arange(256, dtype="int32").reshape(4, 64)
    compiled = weft.compile(func, checked=False)
    for n, d in ((7, 1), (7, 0), (0, 1)):
        actual, expected = a[::-1].copy(), a[::-1].copy()
        compiled(a, actual, n, d)
        weft.interpret(func)(a, expected, n, d)
        np.testing.assert_array_equal(actual, expected)


def text_of(*lines, dtype="float32"):
    with weft.passes.PassContext(config={"tir.checked": False}):
        target = "llvm -mtriple=x86_64-unknown-linux-gnu -mcpu=haswell"
        return kernel_ir(dict(lower(kernel(*lines, dtype=dtype), target=target).items()), target)[
            "main"
        ]


def test_a_load_and_the_arithmetic_on_it_go_before_the_loop():
    text = text_of(LANES + "A[i, j * 8 + v] + T.sqrt(A[i, 0])")
    assert text.rindex("llvm.sqrt") < text.rindex("\nloop")
    assert text.startswith(LIGHT_OPTIMIZATION)


@pytest.mark.parametrize(
    "lines",
    [
        ["B[i, j] = A[i, j]"],
        ["if j < d:", "    " + LANES + "1", "if j < i:", "    " + LANES + "2"],
        ["for v in T.vectorized(8): B[i, v] = B[i, v] + A[i, j * 8 + v]"],
    ],
)
def test_scalar_loops_branches_and_sums_in_memory_get_the_full_pipeline(lines):
    assert not text_of(*lines).startswith(LIGHT_OPTIMIZATION)


def test_a_loop_that_only_checks_gets_the_light_pipeline():
    assert text_of('assert A[i, j] < 3, "too large"').startswith(LIGHT_OPTIMIZATION)
