"""The loop passes that work on whole tiles: transposing, skipping, and dividing once."""

import numpy as np
import pytest

import weft
from support.graphs import assert_same_results, graph, random_inputs
from weft import passes
from weft.analysis import check_well_formed
from weft.interpreter import run_prim_func
from weft.ir import assert_structural_equal, dtype_info, find_all, tir
from weft.passes.loop.rewriting import is_integer_division, walk_code, walk_statements


def lowered(func):
    mod = passes.get_pipeline("fuse")(weft.IRModule.from_expr(func))
    mod = passes.FoldLayoutTransforms()(passes.ApplyDefaultSchedule()(mod))
    mod = passes.loop.lower(mod)
    check_well_formed(mod)
    assert_structural_equal(weft.parse(mod.script()), mod)
    return mod


@pytest.mark.parametrize("dtype", ["uint8", "float32", "int64"])
@pytest.mark.parametrize("shape", [(64, 16), (37, 45), (9, 300), ("n", "m")], ids=str)
def test_a_transpose_shuffles_whole_vectors(shape, dtype):
    func = weft.parse(f"""
@R.function
def main(x: R.Tensor({shape}, "{dtype}")):
    return R.permute_dims(x)
""")
    loads = [each.indices[0] for each in find_all(lowered(func), tir.BufferLoad)]
    assert all(isinstance(index, tir.Ramp) and int(index.stride) == 1 for index in loads)
    sizes = (150, 13) if shape[0] == "n" else shape
    x = np.random.default_rng(0).integers(0, 100, sizes).astype(dtype)
    np.testing.assert_array_equal(np.asarray(weft.compile(func)(x)), x.T)


def test_a_turned_square_means_the_same_to_the_interpreter():
    func = graph("return R.permute_dims(R.nn.pad(x, [1, 2, 3, 0])) + y", x=(30, 37), y=(40, 33))
    assert find_all(lowered(func), tir.Shuffle)
    assert_same_results(func, lowered(func))


ROWS = {
    "R.tile(x, [1, 3])": lambda x: np.tile(x, (1, 3)),
    'R.nn.pad(x, [0, 0, 2, 3], "replicate")': lambda x: np.pad(x, [(0, 0), (2, 3)], "edge"),
    "R.nn.pad(x, [1, 1, 2, 3])": lambda x: np.pad(x, [(1, 1), (2, 3)]),
    "R.concat([x, -x, x], axis=1) * R.const(2.0)": lambda x: np.concatenate([x, -x, x], 1) * 2,
    "R.nn.pad(R.concat([x, -x], axis=1), [0, 0, 1, 1])": lambda x: np.pad(
        np.concatenate([x, -x], 1), [(0, 0), (1, 1)]
    ),
}


@pytest.mark.parametrize("width", [150, "n"])
@pytest.mark.parametrize("expression", ROWS)
def test_each_part_of_a_row_gets_a_loop_without_choices(expression, width):
    func = weft.parse(f"""
@R.function
def main(x: R.Tensor((9, {width!r}), "float32")):
    return {expression}
""")
    code = lowered(func)
    assert not find_all(code, tir.Select)
    indices = [load.indices[0] for load in find_all(code, tir.BufferLoad)]
    vectors = [index for index in indices if dtype_info(index.dtype).is_vector]
    assert vectors and all(isinstance(index, (tir.Ramp, tir.Broadcast)) for index in vectors)
    compiled = weft.compile(func)
    for size in (int("replicate" in expression), 2, 37) if width == "n" else (width,):
        x = np.random.default_rng(size).normal(size=(9, size)).astype("float32")
        np.testing.assert_array_equal(np.asarray(compiled(x)), ROWS[expression](x))


def test_a_row_is_not_partitioned_at_a_limit_that_might_wrap():
    func = weft.parse("""
@T.prim_func
def main(A: T.Buffer((20,)), B: T.Buffer((20,)), last: T.int64):
    for i in T.vectorized(T.int64(20)):
        B[i] = T.if_then_else(i <= last, A[i], T.float32(0))
""")
    compiled, result = weft.compile(func), np.empty(20, "float32")
    for last, count in (4, 5), (2**63 - 1, 20), (-(2**63), 0):
        compiled(np.ones(20, "float32"), result, last)
        assert result.sum() == count


@pytest.mark.parametrize("stride", [2, 3, 4])
@pytest.mark.parametrize("lanes", [3, 8, 16, "n"])
def test_strided_loads_stay_inside_their_buffer(stride, lanes):
    func = weft.parse(f"""
@T.prim_func
def main(x: T.handle, y: T.handle):
    m, n = T.int64(), T.int64()
    X, Y = T.match_buffer(x, (m,)), T.match_buffer(y, (n,))
    for i in T.vectorized({lanes}):
        Y[i] = X[i * {stride}]
""")
    count = 21 if lanes == "n" else lanes
    x, y = np.arange((count - 1) * stride + 1, dtype="float32"), np.zeros(count, "float32")
    weft.compile(func)(x, y)
    np.testing.assert_array_equal(y, x[::stride])


def causal(options):
    shape = (1, 100, 1, 16)
    return graph(f"return R.nn.attention(q, k, v, {options})", q=shape, k=shape, v=shape)


def multiplications(func):
    """How many vectors the lowered kernel of `func` multiplies, by counting in the interpreter."""
    (kernel,) = [each for _, each in lowered(func).items() if isinstance(each, tir.PrimFunc)]
    count = tir.decl_buffer([1], "int64")

    def counted(node):
        if (
            isinstance(node, tir.BufferStore)
            and node.buffer.scope() == "local"
            and find_all(node.value, tir.Mul)
        ):
            if isinstance(node.value, tir.Add):
                return tir.BufferStore(count, count[0] + 1, [0])
        return tir.Evaluate(0) if isinstance(node, tir.BufferStore) else None

    total, arguments = np.zeros(1, "int64"), random_inputs(func)
    counting = kernel.replace(
        params=[*kernel.params, count], body=weft.ir.rewrite(kernel.body, before=counted)
    )
    run_prim_func(counting, *arguments, arguments[0].copy(), total)
    return total[0]


def test_causal_attention_skips_what_the_mask_hides():
    whole = multiplications(causal(""))
    assert multiplications(causal('causal_mask="TopLeft"')) < 0.75 * whole
    assert multiplications(causal('causal_mask="TopLeft", window_size=10')) < 0.45 * whole


@pytest.mark.parametrize(
    "options", ['causal_mask="TopLeft"', 'causal_mask="BottomRight", window_size=30']
)
def test_hidden_keys_add_nothing_even_if_they_are_not_finite(options):
    func = causal(options)
    q, k, v = random_inputs(func)
    clean = np.asarray(weft.compile(func)(q, k, v))
    k[:, 70], v[:, 70] = np.nan, np.inf
    for run in (weft.compile(func), weft.interpret(weft.IRModule.from_expr(func))["main"]):
        result = np.asarray(run(q, k, v))
        np.testing.assert_allclose(result[:, :70], clean[:, :70], atol=1e-5)
        assert np.isnan(result[:, 70:]).all()


def test_a_convolution_over_merged_places_divides_once_for_each_tile():
    options = 'padding=(1, 1), data_layout="NHWC", kernel_layout="HWIO"'
    func = graph(f"return R.nn.conv2d(x, w, {options})", x=("b", "h", "w", 32), w=(3, 3, 32, 16))
    (kernel,) = [each for _, each in lowered(func).items() if isinstance(each, tir.PrimFunc)]
    sums = [
        each
        for each in walk_statements(kernel.body)
        if isinstance(each, tir.For) and tir.is_const(each.extent, 32) and find_all(each, tir.Mul)
    ]
    assert sums and not any(map(is_integer_division, walk_code(sums)))
    for sizes in ((2, 5, 7), (1, 3, 0)):
        x, w = np.random.default_rng(0).random((*sizes, 32), "float32"), random_inputs(func)[1]
        expected = weft.interpret(weft.IRModule.from_expr(func))["main"](x, w)
        np.testing.assert_allclose(
            np.asarray(weft.compile(func)(x, w)), np.asarray(expected), atol=1e-4
        )


def test_the_phases_of_a_symbolic_transposed_convolution_divide_outside_their_sums():
    options = 'strides=(2, 2), data_layout="NHWC", kernel_layout="HWIO"'
    text = f"return R.nn.conv2d_transpose(x, w, {options})"
    func = graph(text, x=(1, "h", "w", 56), w=(3, 3, 56, 48))
    (kernel,) = [each for _, each in lowered(func).items() if isinstance(each, tir.PrimFunc)]
    loops = [each for each in walk_statements(kernel.body) if isinstance(each, tir.For)]
    sums = [loop for loop in loops if tir.is_const(loop.extent, 56)]
    assert sums and not any(map(is_integer_division, walk_code(sums)))


def test_a_transpose_into_short_rows_stores_them_without_masks():
    func = graph("return R.permute_dims(x)", x=(7, "n"))
    code = lowered(func)
    assert find_all(code, tir.Shuffle)
    assert all(store.predicate is None for store in find_all(code, tir.BufferStore))
    x = np.random.default_rng(0).random((7, 45), "float32")
    np.testing.assert_array_equal(np.asarray(weft.compile(func)(x)), x.T)
