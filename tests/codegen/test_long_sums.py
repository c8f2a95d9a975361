"""A long float sum is about as accurate as NumPy's pairwise one, along any axis."""

import numpy as np
import pytest

import weft
from support.devices import every_device
from support.kernels import check_every_stage
from support.passes import function
from weft.ir import find_all, tir

torch = pytest.importorskip("torch")
F = torch.nn.functional

LONG = 300_007
"""Added one at a time, this many tenths are off by 3e-3."""


def tenths(*shape):
    return np.full(shape, 0.1, "float32")


def graph(expression, shape, is_symbolic=False):
    sizes = tuple("n" if is_symbolic and size == LONG else size for size in shape)
    return function(f'x: R.Tensor({sizes}, "float32")', f"y = {expression}")


OPERATORS = {
    "sum": ("R.sum(x)", (LONG,), torch.sum),
    "sum of columns": ("R.sum(x, axis=0)", (LONG, 3), lambda x: x.sum(0)),
    "mean of two axes": ("R.mean(x, axis=[0, 2])", (LONG, 9, 2), lambda x: x.mean((0, 2))),
    "mean of short axes": (
        "R.mean(x, axis=[0, 1, 2])",
        (50, 60, 61, 8),
        lambda x: x.mean((0, 1, 2)),
    ),
    "variance": ("R.variance(x, axis=0)", (LONG, 3), lambda x: x.var(0, unbiased=False)),
    "softmax": ("R.nn.softmax(x, axis=0)", (LONG, 3), lambda x: x.softmax(0)),
    "log_softmax": ("R.nn.log_softmax(x, axis=0)", (LONG, 3), lambda x: x.log_softmax(0)),
    "rms_norm": (
        "R.nn.rms_norm(x, R.ones_like(R.sum(x, axis=1)), axes=[0], epsilon=0.0)",
        (LONG, 3),
        lambda x: x / x.square().mean(0).sqrt(),
    ),
    "cumsum": ("R.cumsum(x, axis=0)", (LONG, 2), lambda x: x.cumsum(0)),
    "global pooling": (
        "R.nn.adaptive_avg_pool1d(x, 1, layout='NWC')",
        (1, LONG, 3),
        lambda x: x.mean(1, keepdim=True),
    ),
    "pooling": (
        "R.nn.avg_pool2d(x, 150, layout='NHWC')",
        (1, 150, 151, 8),
        lambda x: F.avg_pool2d(x.permute(0, 3, 1, 2), 150, 1).permute(0, 2, 3, 1),
    ),
}


def relative_error(actual, expected):
    return np.abs(np.asarray(actual, "float64") / expected.numpy() - 1).max()


@pytest.mark.parametrize("name", OPERATORS)
def test_an_operator_is_accurate(name):
    expression, shape, reference = OPERATORS[name]
    x = tenths(*shape)
    x[::2] *= 3
    expected = reference(torch.tensor(x).double())
    constant, symbolic = (graph(expression, shape, each) for each in (False, True))
    runs = [weft.interpret(constant)["main"], weft.compile(constant), weft.compile(symbolic)]
    for run in (*runs, weft.compile(symbolic, pipeline="plain")):
        assert relative_error(run(x), expected) < 1e-6


@pytest.mark.parametrize("is_symbolic", [False, True])
@pytest.mark.parametrize(
    "product", ["R.permute_dims(x) @ R.abs(x)", "R.einsum((x, x), 'ki,kj->ij')"]
)
def test_a_long_product_is_accurate(product, is_symbolic):
    mod, x = graph(product, (LONG, 19), is_symbolic), tenths(LONG, 19)
    expected = torch.tensor(x).double().T @ torch.tensor(x).double()
    assert relative_error(weft.compile(mod)(x), expected) < 1e-5
    assert relative_error(weft.interpret(mod)["main"](x), expected) < 1e-5


@every_device
def test_a_sum_on_a_device_is_accurate(device):
    run = weft.compile(graph("R.sum(x, axis=0)", (LONG, 300), True), device.kind)
    if device.runs:
        np.testing.assert_allclose(run(tenths(30_000, 300)).numpy(), 3000, rtol=1e-6)


KERNELS = {
    "block": """
    for j, k in T.grid(m, n):
        with T.block("sum"):
            vj, vk = T.axis.remap("SR", [j, k])
            with T.init():
                Y[vj] = 0
            Y[vj] += A[vk, vj]""",
    "rows": """
    for k, j in T.grid(n, m):
        Y[j] += A[k, j]""",
    "two sums and a test": """
    for j in T.parallel(m):
        count = T.alloc_buffer((1,), "float32", scope="local")
        count[0] = 0
        for k in range(n):
            if A[k, j] != 0:
                Y[j] += A[k, j]
                count[0] += A[k, j]
        Y[j] = (Y[j] + count[0]) / 2""",
    "lanes around the sum": """
    for j in T.vectorized(m):
        for k0, k1 in T.grid(T.ceildiv(n, 7), 7):
            if k0 * 7 + k1 < n:
                Y[j] += A[k0 * 7 + k1, j]""",
}


def kernel(body):
    return weft.parse(f"""
@T.prim_func
def main(a: T.handle, y: T.handle):
    n, m = T.int32(), T.int32()
    A = T.match_buffer(a, (n, m), "float32")
    Y = T.match_buffer(y, (m,), "float32"){body}
""")


@pytest.mark.parametrize("name", KERNELS)
def test_a_users_own_sum_is_accurate(name):
    func = kernel(KERNELS[name])
    compiled = [weft.compile(func, pipeline=each) for each in ("default", "plain")]
    for run, length in ((weft.interpret(func), 1500), *((each, LONG) for each in compiled)):
        result = np.zeros(3, "float32")
        run(tenths(length, 3), result)
        np.testing.assert_allclose(result, length * float(np.float32(0.1)), rtol=5e-7)


@pytest.mark.parametrize("name", KERNELS)
def test_blocks_keep_infinities_and_nan_and_every_length(name):
    cases = []
    for length in (0, 1, 64, 65, 97):
        a = np.ones((length, 4), "float32")
        a[:1, 1:], a[-1:, 2], a[40:41, 3] = np.inf, -np.inf, np.nan
        cases.append((a, np.zeros(4, "float32")))
    check_every_stage(kernel(KERNELS[name]), *cases, tolerance=0)


def test_a_compensated_sum_runs_as_written():
    body = """
    for k in range(n):
        old = T.bind(Y[0])
        term = T.bind(A[k, 0] - Y[1])
        Y[0] += term
        Y[1] = (Y[0] - old) - term"""
    result = np.zeros(2, "float32")
    weft.compile(kernel(body))(tenths(LONG, 2), result)
    assert result[0] == np.float32(LONG * float(np.float32(0.1)))


@pytest.mark.parametrize(
    ("expression", "shape"),
    [("R.sum(x, axis=1)", (9, 512)), ("R.permute_dims(x) @ R.abs(x)", (3072, 64))],
)
def test_a_short_sum_and_a_usual_product_get_no_blocks(expression, shape):
    mod = weft.passes.get_pipeline("default")(graph(expression, shape))
    assert not [each for each in find_all(mod, tir.AllocBuffer) if "_total" in each.buffer.name]
