"""Sizes at which a tile or a stream is easily several times slower, checked without a clock."""

from functools import partial

import numpy as np
import pytest

import weft
from support.narrow_products import module_of
from weft import ops, passes
from weft.codegen.llvm import kernel_ir
from weft.ir import find_all, relax, tir
from weft.passes.loop.rewriting import walk_statements

AVX2 = "llvm -mtriple=x86_64-unknown-linux-gnu -mcpu=haswell"


def module(result, *shapes):
    params = ", ".join(f'x{i}: R.Tensor({shape!r}, "float32")' for i, shape in enumerate(shapes))
    return weft.IRModule.from_expr(
        weft.parse(f"@R.function\ndef main({params}):\n    return {result}")
    )


def lowered(mod):
    functions = passes.get_pipeline("default", target=AVX2)(mod).items()
    return [func for _, func in functions if isinstance(func, tir.PrimFunc) and func.remarks]


def arrays(*shapes):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape, "float32") for shape in shapes]


@pytest.mark.parametrize("columns", [35, 44, 284, "n"])
def test_a_tile_reads_its_last_panel_without_a_mask(columns):
    mod = module("R.matmul(x0, x1)", (50, 70), (70, columns))
    (kernel,) = lowered(mod)
    stores = [each for each in walk_statements(kernel.body) if isinstance(each, tir.BufferStore)]
    loads = find_all([store.value for store in stores], tir.BufferLoad)
    of_panels = [load for load in loads if load.buffer.name.startswith("x1_global")]
    assert of_panels and all(load.predicate is None for load in of_panels)
    a, b = arrays((50, 70), (70, 21 if columns == "n" else columns))
    np.testing.assert_allclose(weft.compile(mod)(a, b), a @ b, atol=1e-4)


@pytest.mark.parametrize("rows", [2, 3, 4, 5])
def test_a_few_rows_read_a_weight_once(rows):
    mod = module("R.matmul(x0, x1)", (rows, 400), (400, 1000))
    mod = passes.BindParams("main", {"x1": arrays((400, 1000))[0]})(mod)
    (tile,) = [r.details for r in weft.compile(mod, AVX2).remarks if r.rule == "product"]
    assert tile["rows"] == rows


@pytest.mark.parametrize(
    ("shape", "sizes"),
    [
        ((67, 611), [(67, 611)]),
        ((700, 4100), [(700, 4100)]),
        (("m", "n"), [(9, 3), (0, 40), (75, 4111)]),
    ],
)
def test_a_sum_down_long_rows_reads_them_whole(shape, sizes):
    mod = module("(R.matmul(x0, x1), R.exp(R.mean(x1, axis=0)))", (1, shape[0]), shape)
    executable = weft.compile(mod)
    assert sum("8 rows at a time" in remark.message for remark in executable.remarks) == 2
    for rows, columns in sizes:
        a, b = arrays((1, rows), (rows, columns))
        product, mean = executable(a, b)
        np.testing.assert_allclose(product, a.astype("float64") @ b, atol=1e-4)
        if rows:
            np.testing.assert_allclose(mean, np.exp(b.mean(0, "float64")), atol=1e-5)


def test_large_buffers_leave_room_on_the_stack_for_a_tile():
    func = weft.parse("""
@T.prim_func
def main(X: T.Buffer((16384,)), Y: T.Buffer((8,))):
    A, B, tile = T.alloc_buffer((16384,)), T.alloc_buffer((16384,)), T.alloc_buffer((8,))
    for i in range(16384):
        A[i] = X[i] + 1
    for i in range(16384):
        B[i] = A[16383 - i] * A[i]
    for i in range(8):
        tile[i] = B[i * i]
    for i in range(8):
        Y[i] = tile[7 - i]
""")
    text = kernel_ir(dict(weft.lower(func, target=AVX2).items()), AVX2)["main"]
    assert "alloca [32 x i8]" in text and text.count("alloca [65536 x i8]") == 1


@pytest.mark.parametrize("seed", range(8))
def test_a_transposed_convolution_to_few_channels_has_one_tile_for_all_taps(seed):
    torch = pytest.importorskip("torch")
    rng, rank = np.random.default_rng(seed), 1 + seed % 2
    strides, filters = rng.integers(2, 4, rank), int(rng.integers(2, 8))
    kernel = (strides * rng.integers(1, 3, rank) + seed // 2 % 2).tolist()
    options = strides.tolist(), rng.integers(0, 2, rank).tolist(), rng.integers(0, 2, rank).tolist()
    shapes = (2, 24, *[(600,), (23, 29)][rank - 1]), (24, filters, *kernel)
    mod = module(f"R.nn.conv{rank}d_transpose(x0, x1, *{options!r})", *shapes)
    executable, inputs = weft.compile(mod), arrays(*shapes)
    inputs[0].flat[rng.integers(0, 6000, 5)] = np.inf
    peer = getattr(torch.nn.functional, f"conv_transpose{rank}d")
    expected = peer(*map(torch.from_numpy, inputs), None, *options)
    np.testing.assert_allclose(executable(*inputs), expected, atol=1e-4)
    (tile,) = [r.details for r in weft.compile(mod, AVX2).remarks if r.rule == "product"]
    assert tile["columns"] > filters


def test_a_transposed_convolution_with_many_taps_does_not_store_a_sum_for_each():
    torch = pytest.importorskip("torch")
    shapes = (1, 2, 40, 40), (2, 3, 15, 15)
    mod, inputs = module("R.nn.conv2d_transpose(x0, x1)", *shapes), arrays(*shapes)
    expected = torch.conv_transpose2d(*map(torch.from_numpy, inputs))
    np.testing.assert_allclose(weft.compile(mod)(*inputs), expected, atol=1e-3)
    buffers = find_all(weft.passes.LegalizeOps()(mod), tir.Buffer)
    assert max(np.prod([size.value for size in x.shape]) for x in buffers) < 4 * expected.numel()


@pytest.mark.parametrize(("filters", "groups"), [(3, 1), (40, 1), (1, 16)])
def test_an_infinite_tap_of_a_transposed_convolution_spoils_only_its_own_results(filters, groups):
    shapes = (1, 16, 23, 25), (16, filters, 3, 4)
    x, finite = arrays(*shapes)
    weight, call = finite.copy(), partial(ops.nn.conv2d_transpose, strides=2, groups=groups)
    weight[0, 0, 0, 0], weight[5, -1, 2, 3] = np.inf, np.nan
    expected = np.zeros((16, filters, 47, 52), "float32")
    for h, w in np.ndindex(3, 4):
        terms = x[0, :, None] * weight[:, :, h, w, None, None]
        expected[..., h : h + 45 : 2, w : w + 49 : 2] += terms
    expected = expected.reshape(groups, -1, filters, 47, 52).sum(1).reshape(1, -1, 47, 52)
    given = module_of(call, x, weight)
    fixed = module_of(lambda y: relax.Tuple([call(y, relax.const(w)) for w in (finite, weight)]), x)
    for result in weft.compile(given)(x, weight), weft.compile(fixed)(x)[1]:
        np.testing.assert_allclose(result, expected, atol=1e-4)


def test_a_few_rows_read_a_transposed_operand_in_place():
    shapes = (3, 700), (50, 700)
    executable = weft.compile(module("x0 @ R.permute_dims(x1)", *shapes))
    assert [each.rule for each in executable.remarks] == ["dot product"]
    a, b = arrays(*shapes)
    np.testing.assert_allclose(executable(a, b), a @ b.T, atol=1e-3)


@pytest.mark.parametrize("width", [2, 71])
def test_the_middle_of_a_reflected_row_is_copied_in_vectors(width):
    mod = module("R.nn.pad(x0, [1, 0, 3, 4], 'reflect')", (9, width))
    (x,) = arrays((9, width))
    np.testing.assert_array_equal(weft.compile(mod)(x), np.pad(x, [(1, 0), (3, 4)], "reflect"))
    loads = find_all(lowered(mod)[0].body, tir.BufferLoad)
    assert any(isinstance(each.indices[0], tir.Ramp) for each in loads)


@pytest.mark.parametrize("size", [45, "n"])
@pytest.mark.parametrize(
    ("formula", "reference"),
    [
        ("R.matmul(x0, x0)", lambda x: x @ x),
        ("R.matmul(x0, R.permute_dims(x0))", lambda x: x @ x.T),
        ("R.matmul(R.permute_dims(x0), x0)", lambda x: x.T @ x),
        ('R.einsum((x0, x0), "ki,jk->ij")', lambda x: x.T @ x.T),
    ],
)
def test_a_tensor_times_itself_has_a_tile(formula, reference, size):
    mod = module(formula, (size, size))
    executable = weft.compile(mod)
    assert [each.kind for each in executable.remarks if each.rule == "product"] == ["applied"]
    (x,) = arrays((45, 45))
    np.testing.assert_allclose(executable(x), reference(x), atol=1e-4)


@pytest.mark.parametrize("rows", [2, 5])
def test_a_few_long_rows_times_their_transpose_are_read_in_place(rows):
    mod = module("R.matmul(x0, R.permute_dims(x0))", (rows, 999))
    (kernel,) = lowered(mod)
    copies = [x for x in find_all(kernel.body, tir.AllocBuffer) if x.buffer.scope() == "global"]
    assert not copies
    (x,) = arrays((rows, 999))
    np.testing.assert_allclose(weft.compile(mod)(x), x @ x.T, atol=1e-3)


def gram_matrix(rows, depth, dtype):
    kernel = weft.parse(f"""
@T.prim_func
def main(A: T.Buffer(({rows}, {depth}), "{dtype}"), C: T.Buffer(({rows}, {rows}), "{dtype}")):
    for i, j in T.grid({rows}, {rows}):
        C[i, j] = 0
        for k in range({depth}):
            C[i, j] += A[i, k] * A[j, k]
""")
    return weft.compile(weft.IRModule({"main": kernel}))


def test_a_users_gram_matrix_has_a_tile():
    executable = gram_matrix(37, 50, "int32")
    assert [each.kind for each in executable.remarks if each.rule == "product"] == ["applied"]
    a = np.random.default_rng(0).integers(-99, 99, (37, 50), "int32")
    c = np.empty((37, 37), "int32")
    executable(a, c)
    np.testing.assert_array_equal(c, a @ a.T)


def test_a_users_gram_matrix_of_a_few_long_rows_copies_nothing():
    executable = gram_matrix(4, 999, "float32")
    applied = [each.rule for each in executable.remarks if each.kind == "applied"]
    assert "reduction" in applied and "product" not in applied
    a, c = arrays((4, 999), (4, 4))
    executable(a, c)
    np.testing.assert_allclose(c, a @ a.T, atol=1e-3)
