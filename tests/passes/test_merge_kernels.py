"""Kernels that differ only in constants are compiled once, and give what each gave alone."""

import numpy as np
import pytest

import weft
from weft import ops, passes
from weft.builder import BlockBuilder
from weft.ir import assert_structural_equal, relax, tir

X = np.random.default_rng(0).standard_normal((5, 37), "float32")


def module(*expressions, dtype="float32"):
    lines = "".join(f"    y{at} = {each}\n" for at, each in enumerate(expressions))
    results = ", ".join(f"y{at}" for at in range(len(expressions)))
    text = f'@R.function\ndef main(x: R.Tensor(("n", 37), "{dtype}")):\n{lines}    return {results}'
    return weft.IRModule.from_expr(weft.parse(text))


def kernels(mod):
    return [func for _, func in mod.items() if isinstance(func, tir.PrimFunc)]


def fused(mod):
    return passes.get_pipeline("fuse")(mod)


@pytest.mark.parametrize("exec_mode", ["bytecode", "compiled"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_one_kernel_takes_the_constants_that_differ(dtype, exec_mode):
    pairs = [(0.3, 7.5), (-2.5, 7.5), (0.1, 1e-3)]
    form = 'R.abs(x * R.const({}, "{d}") + R.const({}, "{d}")) - R.const(4.25, "{d}")'
    mod, x = module(*[form.format(*pair, d=dtype) for pair in pairs], dtype=dtype), X.astype(dtype)
    merged = passes.MergeSimilarKernels()(fused(mod))
    (kernel,) = kernels(merged)
    assert sum(isinstance(each, tir.Var) for each in kernel.params) == 2
    assert_structural_equal(weft.parse(merged.script()), merged)
    executable = weft.compile(mod, exec_mode=exec_mode)
    assert len(executable.program.kernels) == 1
    compiled = [each.numpy() for each in executable(x)]
    expected = [abs(x * scale + shift) - 4.25 for scale, shift in pairs]
    for results in compiled, weft.interpret(merged)["main"](x):
        np.testing.assert_allclose(results, expected, atol=10 * np.finfo(dtype).resolution)


def test_products_that_differ_in_a_slope_keep_their_tile_and_their_packed_weights():
    weights = np.random.default_rng(1).standard_normal((2, 37, 37), "float32")
    x = relax.Var("x", relax.TensorStructInfo((5, 37), "float32"))
    builder, y, expected = BlockBuilder(), x, X
    with builder.function("main", [x]):
        for weight, slope in zip(weights, (0.1, 0.3), strict=True):
            product = ops.matmul(y, relax.const(weight))
            y = builder.emit(ops.nn.leakyrelu(product, slope))
            expected = np.where((z := expected @ weight) > 0, z, z * slope)
        builder.emit_func_output(y)
    executable = weft.compile(builder.get())
    (tile,) = [each for each in executable.remarks if each.rule == "product"]
    assert "packed" in tile.message and len(executable.program.kernels) == 1
    np.testing.assert_allclose(executable(X).numpy(), expected, atol=1e-4)


@pytest.mark.parametrize(
    "pair",
    [
        ("x / R.const(2.0)", "x / R.const(3.0)"),
        ("R.power(x, R.const(2.0))", "R.power(x, R.const(3.0))"),
        ("x + R.const(-3e38)", "x + R.const(2.0)"),
        ("x + R.const(2.0)", "x * R.const(3.0)"),
    ],
)
def test_kernels_stay_if_they_differ_in_more_or_gain_from_their_constants(pair):
    before = fused(module(*pair))
    assert len(kernels(before)) == 2
    assert_structural_equal(passes.MergeSimilarKernels()(before), before)


def test_public_kernels_keep_their_parameters():
    before = fused(module("x + R.const(2.0)", "x + R.const(3.0)", "x + R.const(4.0)"))
    name = next(name for name, func in before.items() if isinstance(func, tir.PrimFunc))
    before = before.with_functions({name: before[name].with_attr("global_symbol", name)})
    after = passes.MergeSimilarKernels()(before)
    assert after[name] is before[name] and len(kernels(after)) == 2


@pytest.mark.parametrize("value", ["A[I[i]]", "T.float32(8 // I[i])", "A[8 // I[i] % 4]"])
def test_an_error_shows_the_line_of_the_kernel_that_failed(value):
    def kernel(name, scale):
        return f"""
    @T.prim_func(private=True)
    def {name}(A: T.Buffer((4,)), I: T.Buffer((4,), "int32"), B: T.Buffer((4,))):
        for i in range(4):
            B[i] = {value} * T.float32({scale})"""

    mod = weft.parse(f"""
@I.ir_module
class Module:{kernel("first", 2.5)}{kernel("second", 3.5)}
    @R.function
    def main(x: R.Tensor((4,), "float32"), i: R.Tensor((4,), "int32"), j: R.Tensor((4,), "int32")):
        a = R.call_tir(Module.first, (x, i), R.Tensor((4,), "float32"))
        b = R.call_tir(Module.second, (x, j), R.Tensor((4,), "float32"))
        return a, b
""")
    with pytest.raises(weft.WeftError, match=r"(?s)T\.float32\(3\.5\).*the kernel `second`"):
        weft.compile(mod)(X[0, :4], np.int32([1, 2, 3, 1]), np.int32([1, 2, 0, 4]))
