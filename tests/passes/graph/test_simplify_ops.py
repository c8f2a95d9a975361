"""SimplifyOps, and the passes for batch norms."""

import numpy as np
import pytest

from support.passes import BUMP, calls, check, function, run
from weft import passes

BOX = 'x: R.Tensor(("n", 2, 6), "float32")'


@pytest.mark.parametrize(
    ("before", "expected"),
    [
        ('R.astype(x, "float32")', "x"),
        ("R.reshape(R.flatten(x), (n, 2, 6))", "x"),
        ("R.broadcast_to(x, (n, 2, 6))", "x"),
        ("R.permute_dims(R.permute_dims(x, [1, 2, 0]), [2, 0, 1])", "x"),
        ("R.permute_dims(R.permute_dims(x, [1, 2, 0]), [0, 2, 1])", "R.permute_dims(x, [1, 0, 2])"),
        ("R.reshape(R.expand_dims(x, 0), (n, 12))", "R.reshape(x, (n, 12))"),
        ('R.astype(R.astype(x, "int8"), "float32")', 'R.astype(R.astype(x, "int8"), "float32")'),
    ],
)
def test_no_ops_go_and_chains_join(before, expected):
    check(passes.SimplifyOps(), *(function(BOX, f"y = R.sum({e}, 0)") for e in (before, expected)))


def test_a_copy_that_is_returned_or_written_stays():
    returned = function(BOX, 'y = R.astype(x, "float32")')
    check(passes.SimplifyOps(), returned, returned)
    lines = 'c = R.astype(x, "float32")', "y = R.call_tir_inplace(Module.bump, (c,), [0], VEC) + x"
    written = function("x: VEC", *lines, extra=BUMP)
    check(passes.SimplifyOps(), written, written)


LINEAR = f'{BOX}, w: R.Tensor((6, 6), "float32"), b: R.Tensor({{}}, "float32")'
PRODUCT = "m = R.reshape(R.matmul(R.reshape(x, (n * 2, 6)), w), (n, 2, 6))"


@pytest.mark.parametrize("bias", ["(6,)", "(1, 1, 6)", "()"])
def test_an_epilogue_behind_a_reshape_fuses_with_its_matmul(bias):
    before = function(LINEAR.format(bias), PRODUCT, "y = R.nn.relu(m + b) + x")
    after = check(passes.get_pipeline("fuse"), before)
    assert [name for name in calls(after) if name != "reshape"] == ["fused_matmul_add_relu_add1"]


def test_a_residual_follows_the_later_operand_and_stays_there():
    product = PRODUCT.replace("(x,", "(R.nn.softmax(r),")
    before = function(LINEAR.format("()"), "r = R.exp(x)", product, "y = r + m")
    once = check(passes.SimplifyOps(), before)
    check(passes.SimplifyOps(), once, once)
    assert "fused_matmul_add" in passes.get_pipeline("fuse")(once)


def test_a_reshape_stays_before_an_operand_that_needs_its_axes():
    before = function(LINEAR.format("(2, 1)"), PRODUCT, "y = m + b")
    check(passes.SimplifyOps(), before, before)


def constant(shape, seed, dtype="float32"):
    return f'R.const({np.random.default_rng(seed).uniform(0.5, 1.5, shape).tolist()}, "{dtype}")'


def norm(data, options="axis=1, training=False", dtype="float32"):
    statistics = ", ".join(constant(3, seed, dtype) for seed in range(4))
    return f"y = R.nn.batch_norm({data}, {statistics}, {options})[0]"


IMAGE = 'x: R.Tensor(("n", 3, 3, 3), "float32")'
CONV = f"R.nn.conv2d(x, {constant((3, 3, 1, 1), 5)})"
CHANNELS_LAST = (
    f'R.nn.conv2d(x, {constant((1, 1, 3, 3), 5)}, data_layout="NHWC", kernel_layout="HWIO")'
)


@pytest.mark.parametrize(
    ("line", "product"),
    [
        (norm(CONV), "nn.conv2d"),
        (norm(f"{CONV} + {constant((1, 3, 1, 1), 6)}"), "nn.conv2d"),
        (norm(CONV, "axis=1, training=False, center=False, scale=False"), "nn.conv2d"),
        (norm(f"R.nn.conv2d(x, {constant((3, 1, 2, 2), 5)}, groups=3)"), "nn.conv2d"),
        (norm(CHANNELS_LAST, "axis=-1, training=False"), "nn.conv2d"),
        (norm(f"R.matmul(x, {constant((3, 3), 5)})", "axis=3, training=False"), "matmul"),
    ],
    ids=["plain", "bias", "no affine", "depthwise", "channels last", "matmul"],
)
def test_a_batch_norm_folds_into_the_weights(line, product):
    folded = check(passes.FoldBatchnormToConv2D(), function(IMAGE, line))
    assert calls(passes.FoldConstant()(folded)) == [product, "add"]


@pytest.mark.parametrize(
    "lines",
    [
        [norm(CONV, "axis=1, training=True")],
        [norm(CONV, "axis=2, training=False")],
        [f"c = {CONV}", norm("c") + " + c"],
    ],
    ids=["training", "other axis", "shared"],
)
def test_other_batch_norms_are_not_folded(lines):
    before = function(IMAGE, *lines)
    check(passes.FoldBatchnormToConv2D(), before, before)
    check(passes.get_pipeline("fuse"), before)


@pytest.mark.parametrize(
    ("dtype", "weight", "gamma", "variance", "pixel"),
    [
        ("float32", 1e30, 1e10, 1.0, 1e-30),
        ("float32", 1e-30, 1e-20, 1.0, np.inf),
        ("float32", 1.0, 1.0, 0.0, 0.25),
        ("float16", 300.0, 0.01, 1.0, 300.0),
    ],
    ids=["overflow", "underflow", "no variance", "narrow"],
)
def test_folding_a_batch_norm_keeps_infinities_and_nan(dtype, weight, gamma, variance, pixel):
    statistics = ", ".join(f'R.const([{each}], "{dtype}")' for each in (gamma, 0.0, 0.5, variance))
    product = f'R.matmul(x, R.const([[{weight}]], "{dtype}"))'
    line = f"y = R.nn.batch_norm({product}, {statistics}, axis=1, epsilon=0.0, training=False)[0]"
    before = function(f'x: R.Tensor((1, 1), "{dtype}")', line)
    check(passes.get_pipeline("fuse"), before, arguments=[np.full((1, 1), pixel, dtype)])


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_decomposing_gives_the_inference_result(dtype):
    image = IMAGE.replace("float32", dtype)
    inference = function(image, norm("x", dtype=dtype))
    after = check(passes.DecomposeOpsForInference(), inference)
    assert "nn.batch_norm" not in calls(after)
    training = function(image, norm("x", "axis=1, training=True", dtype))
    x = [np.random.default_rng(0).random((2, 3, 3, 3)).astype(dtype)]
    decomposed = passes.DecomposeOpsForInference("main")(training)
    np.testing.assert_array_equal(run(decomposed, x), run(after, x))
