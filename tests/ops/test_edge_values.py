"""Values at the ends of their dtypes, which the table's small inputs do not reach."""

import numpy as np
import pytest

import weft

SCRIPT = """
@I.ir_module
class Module:
    @R.function
    def main({}):
        n = T.int64()
        return {}
"""


def module(call, *arrays):
    """The parameters are `a`, `b` and so on; the first axis of `a` has the size `n`."""
    shapes = [("n", *arrays[0].shape[1:]), *[x.shape for x in arrays[1:]]]
    params = [
        f"{name}: R.Tensor({shape}, '{x.dtype}')"
        for name, shape, x in zip("abcd", shapes, arrays, strict=False)
    ]
    return weft.parse(SCRIPT.format(", ".join(params), call))


def results(mod, *arrays, name="main"):
    runners = weft.interpret(mod), weft.VirtualMachine(weft.compile(mod))
    return [each[name](*arrays) for each in runners]


@pytest.mark.parametrize(
    ("call", "arrays", "expected"),
    [
        ("R.clip(a, 0 - n, n)", [np.full(300, 100, "int8")], [100] * 300),
        ("R.clip(a, 0, T.Cast('float32', n))", [np.full(300, 100, "int8")], [100] * 300),
        ("R.clip(a, T.float64('nan'), 2.0)", [np.int8([-5, 5])], [-5, 2]),
        (
            "R.scatter_elements(a, b, c, reduction='mean')",
            [np.int8([100]), np.zeros(255, "int64"), np.full(255, 100, "int8")],
            [100],
        ),
        (
            "R.dequantize(a, b, c, out_dtype='float64')",
            [np.uint32([2**32 - 1]), np.float32([1]), np.uint32([1])],
            [2**32 - 2],
        ),
        (
            "R.nn.nll_loss(a, b, c, reduction='sum')",
            [np.float32([[-np.inf, 0]]), np.int64([0]), np.float32([0, 1])],
            np.nan,
        ),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_interpreter_and_kernel_give(call, arrays, expected):
    for result in results(module(call, *arrays), *arrays):
        np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize(
    ("name", "twin"), [("floor_mod", np.mod), ("floor_divide", np.floor_divide)]
)
def test_zeros_of_floored_division_have_numpy_s_signs(name, twin):
    a, b = np.float32([0, -0.0, 6, -6, -1, 1]), np.float32([-3, 3, -3, 3, -3, 0.1])
    for result in results(module(f"R.{name}(a, b)", a, b), a, b):
        assert np.asarray(result).tobytes() == twin(a, b).tobytes()


def test_gradient_of_a_mean_of_more_elements_than_float16_counts():
    x = np.ones(1 << 17, "float16")
    mod = weft.passes.Gradient("main")(module("R.mean(a)", x))
    for _, (slopes,) in results(mod, x, name="main_adjoint"):
        assert (np.asarray(slopes) == 2**-17).all()


def test_gradient_of_attention_with_a_symbolic_number_of_heads():
    text = """
@I.ir_module
class Module:
    @R.function
    def main(q: R.Tensor((1, 3, {}, 2), "float32"), k: R.Tensor((1, 5, 2, 2), "float32")):
        return R.sum(R.nn.attention(q, k, k))
"""
    rng = np.random.default_rng(0)
    q, k = rng.random((1, 3, 4, 2), "float32"), rng.random((1, 5, 2, 2), "float32")
    constant, symbolic = (
        weft.interpret(weft.passes.Gradient("main")(weft.parse(text.format(heads))))["main_adjoint"]
        for heads in (4, "'heads'")
    )
    for actual, expected in zip(symbolic(q, k)[1], constant(q, k)[1], strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-6)


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize(("k", "axis"), [(1, 0), (2, 1), (13, 0), (40, 0)])
def test_topk_is_the_start_of_a_stable_sort(k, axis, largest):
    rng = np.random.default_rng(k)
    values = np.float32([-np.inf, -1, -0.0, 0, 1, 2, 3, 4, 5, np.inf, np.nan])
    mod = module(f"R.topk(a, {k}, {axis}, 'indices', {largest})", np.zeros((1, 6), "float32"))
    compiled = weft.compile(mod)
    for rows in (0, 1, 2, 14, 40, 300):
        drawn = rng.choice(values, (rows, 6))
        for x in (drawn, np.sort(drawn, axis), np.flip(np.sort(drawn, axis), axis).copy()):
            ranks = np.nan_to_num(x, nan=99, posinf=9, neginf=-9)
            order = np.argsort(-ranks if largest else ranks, axis, kind="stable")
            np.testing.assert_array_equal(compiled(x), order[:, :k] if axis else order[:k])


@pytest.mark.parametrize("shape", [(300, 1), (70, 515), (3, 2, 1024), (0, 9), (5, 0)])
@pytest.mark.parametrize(
    ("call", "reference"),
    [
        ("R.cumsum(a, 0)", lambda x: x.cumsum(0)),
        ("R.cumsum(a, 0, exclusive=True)", lambda x: x.cumsum(0) - x),
        ("R.cummax(a, -2)", lambda x: np.maximum.accumulate(x, -2)),
    ],
)
def test_a_scan_down_strips_of_columns(call, reference, shape):
    x = np.random.default_rng(0).integers(-9, 9, shape).astype("float32")
    for result in results(module(call, x), x):
        np.testing.assert_array_equal(result, reference(x))


def test_a_scan_down_any_number_of_columns():
    compiled = weft.compile(
        weft.parse(SCRIPT.format("a: R.Tensor(('n', 'm'), 'float32')", "R.cumsum(a, 0)"))
    )
    for columns in (0, 1, 3, 7, 8, 515):
        x = np.random.default_rng(0).integers(-9, 9, (700, columns)).astype("float32")
        np.testing.assert_array_equal(compiled(x), x.cumsum(0))


@pytest.mark.parametrize("exponent", [0.5, -0.5, -1.0])
def test_a_constant_power_keeps_the_special_values_of_pow(exponent):
    x = np.float32([0, -0.0, np.inf, -np.inf, np.nan, -2, 1e-42, 3e38, 2, 0.3] * 4)
    with np.errstate(all="ignore"):
        expected = np.power(x, np.full_like(x, exponent))
    mod, numbers = module(f"R.power(a, R.const({exponent}))", x), ~np.isnan(expected)
    as_kernel = weft.interpret(weft.passes.LegalizeOps()(mod))["main"](x)
    for result in map(np.asarray, [*results(mod, x), as_kernel]):
        np.testing.assert_allclose(result, expected, rtol=3e-7, atol=1e-44)
        np.testing.assert_array_equal(np.signbit(result[numbers]), np.signbit(expected[numbers]))


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("kind", ["max", "avg"])
@pytest.mark.parametrize(("size", "stride", "ceil"), [((5, 5), 1, False), ((9, 13), 2, True)])
def test_large_windows_are_pooled_in_two_passes(size, stride, ceil, kind, layout):
    torch = pytest.importorskip("torch")
    x = np.random.default_rng(0).standard_normal((2, 19, 23, 30), "float32")
    x[0, 3, 4, 5] = np.nan
    counting = {"count_include_pad": False} if kind == "avg" else {}
    pool = getattr(torch.nn.functional, f"{kind}_pool2d")
    expected = pool(torch.from_numpy(x), size, stride, 2, ceil_mode=ceil, **counting).numpy()
    order = ["NCHW".index(letter) for letter in layout]
    x = x.transpose(order).copy()
    call = f"R.nn.{kind}_pool2d(a, {size}, {stride}, padding=2, ceil_mode={ceil}, {layout=})"
    executable = weft.compile(module(call, x))
    assert [each.kind for each in executable.remarks if each.rule == "window"] == ["applied"] * 2
    np.testing.assert_allclose(executable(x), expected.transpose(order), atol=1e-6)
