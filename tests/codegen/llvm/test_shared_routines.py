"""The edge tiles of products are routines that kernels share."""

import numpy as np
import pytest

import weft
from support.kernels import as_module
from support.tiled_matmul import pack, tiled_matmul
from weft.codegen.llvm import compile_kernels, kernel_ir
from weft.passes.loop import lower


def lowered(script):
    with weft.passes.PassContext(config={"tir.checked": False}):
        return lower(as_module(script))["main"]


def routines(*scripts):
    library = compile_kernels({f"kernel{at}": lowered(x) for at, x in enumerate(scripts)})
    return len(library.objects) - len(scripts)


def test_products_of_other_sizes_share_a_routine_unless_their_tiles_differ():
    assert routines(tiled_matmul(32, 40), tiled_matmul(64, 100)) == 1
    assert routines(tiled_matmul(32, 40), tiled_matmul(32, 40, rows=4)) == 2


def test_a_short_loop_and_one_that_may_fail_stay_in_their_kernels():
    assert routines(tiled_matmul(32, 8)) == 0
    dividing = tiled_matmul(32, 40).replace("A[i, r] *", "A[i, r // T.int64(bias[0])] *")
    assert routines(dividing) == 0


def test_a_kernel_has_the_multiply_adds_of_its_full_tile_only():
    own, routine = kernel_ir({"main": lowered(tiled_matmul(32, 40))})["main"].split("\n\n;")
    calls = [text.count('call <16 x float> @"llvm.fmuladd') for text in (own, routine)]
    assert calls == [6, 5 + 4 + 3 + 2 + 1]


@pytest.mark.parametrize("depth", [8, 40])
def test_every_number_of_rows_is_right(depth):
    rng, compiled = np.random.default_rng(0), weft.compile(as_module(tiled_matmul(40, depth)))
    b, bias = rng.normal(size=(depth, 40)).astype("float32"), np.ones(40, "float32")
    for rows in range(14):
        a, c = rng.normal(size=(rows, depth)).astype("float32"), np.empty((rows, 40), "float32")
        compiled(a, pack(b), bias, c)
        np.testing.assert_allclose(c, np.maximum(a @ b + bias, 0), atol=1e-4)


def test_convolutions_pass_the_places_of_their_rows():
    rng = np.random.default_rng(0)
    first, second = (rng.normal(size=(16, n, 3, 3)).astype("float32") for n in (32, 16))
    mod = weft.parse(f"""@R.function
def main(x: R.Tensor((1, 32, "h", "w"), "float32")):
    y = R.nn.conv2d(x, R.const({first.tolist()}, "float32"), padding=1)
    return R.nn.conv2d(y, R.const({second.tolist()}, "float32"), padding=1, strides=2)
""")
    compiled = weft.compile(mod)
    assert any(b"weft_tile_" in code for code in compiled.machine_code.kernels)
    for shape in (1, 1), (2, 4), (3, 3), (5, 2), (1, 11), (7, 5):
        x = rng.normal(size=(1, 32, *shape)).astype("float32")
        np.testing.assert_allclose(compiled(x).numpy(), weft.interpret(mod)(x), 1e-4, 1e-3)


def test_the_blocks_of_a_long_sum_share_the_routine_of_a_short_one():
    def product(depth, target="llvm"):
        a, b = f'R.Tensor(("n", {depth}), "float32")', f'R.Tensor(({depth}, 32), "float32")'
        func = weft.parse(f"@R.function\ndef main(a: {a}, b: {b}):\n    return R.matmul(a, b)")
        return weft.compile(func, target)

    short, long = (product(each, "llvm -mcpu=skylake-avx512") for each in (64, '"k"'))
    assert len(set(short.machine_code.kernels) & set(long.machine_code.kernels)) == 1
    rng, long = np.random.default_rng(0), product('"k"')
    for rows in 1, 3, 11:
        a, b = (rng.standard_normal(shape, "float32") for shape in [(rows, 9001), (9001, 32)])
        np.testing.assert_allclose(long(a, b).numpy(), a.astype("float64") @ b, atol=1e-3)
