import re

import numpy as np
import pytest

import weft
from support.kernels import as_module, check, check_every_stage, floats, native
from support.tiled_matmul import pack, tiled_matmul
from weft.codegen.llvm import kernel_assembly
from weft.passes.loop import lower


def test_tiled_matmul_means_the_same_after_every_pass():
    cases = [(floats(n, 5), pack(floats(5, 20)), floats(20), floats(n, 20)) for n in (0, 7)]
    check_every_stage(tiled_matmul(20, 5), *cases)


@pytest.mark.parametrize("columns", [48, 37])
def test_tiled_matmul_matches_numpy_for_every_tail(columns):
    kernel = native(tiled_matmul(columns, 33))
    b, bias = floats(33, columns), floats(columns)
    for rows in range(14):
        a, c = floats(rows, 33), floats(rows, columns)
        kernel(a, pack(b), bias, c)
        np.testing.assert_allclose(c, np.maximum(a @ b + bias, 0), atol=1e-5)


def assembly(script, processor="haswell"):
    target = f"llvm -mtriple=x86_64-linux-gnu -mcpu={processor}"
    return kernel_assembly(dict(lower(as_module(script), target=target).items()), target)["main"]


@pytest.mark.parametrize(
    ("processor", "columns", "rows", "width", "products"),
    [
        ("haswell", 48, 6, 16, 12),
        ("haswell", 37, 6, 16, 12),
        ("haswell", 21, 4, 24, 12),
        ("skylake-avx512", 100, 6, 64, 24),
        ("skylake-avx512", 96, 8, 48, 24),
    ],
)
def test_the_full_tile_stays_in_registers(processor, columns, rows, width, products):
    text = assembly(tiled_matmul(columns, 64, rows, width), processor)
    blocks = [block.partition("\tj")[0] for block in re.split(r"\n\.LBB", text)]
    loop = max(blocks, key=lambda block: block.count("vfmadd"))
    assert loop.count("vfmadd") == products
    assert not re.search(r"mm\d+, \d*\(%rsp|\(%rsp\), %[yz]mm|mask|blend", loop)


def test_a_loop_prefetches_only_when_it_asks_to():
    script = tiled_matmul(48, 64)
    loop = 'T.serial(T.int64(64), annotations={"prefetch_ahead": 4096})'
    prefetching = script.replace("range(T.int64(64))", loop)
    assert "prefetch" not in assembly(script)
    assert "prefetcht1" in assembly(prefetching)
    check(prefetching, (floats(7, 64), pack(floats(64, 48)), floats(48), floats(7, 48)))


def test_a_copy_through_a_masked_load_does_not_abort_llvm():
    mod = weft.parse("""
@R.function
def main(x: R.Tensor((1, 1, 10, 11, 12), "int64"), w: R.Tensor((1, 1, 1, 2, 5), "int64")):
    return R.nn.conv3d(x, w, padding=[0, 1, 4], dilation=[2, 2, 2])
""")
    # The input lies between numbers that are not zero, so a stray read changes the result.
    x = np.arange(1, 1449)[64:-64].reshape(1, 1, 10, 11, 12)
    w = np.arange(1, 11).reshape(1, 1, 1, 2, 5)
    result = weft.VirtualMachine(weft.compile(mod))["main"](x, w)
    np.testing.assert_array_equal(result, weft.interpret(mod)(x, w))
