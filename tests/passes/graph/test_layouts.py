"""ConvertLayout, FuseAttention, and transposes that join a product."""

import numpy as np
import pytest

import weft
from support.passes import calls, check, function, run
from weft import WeftError, passes

CHANNELS_LAST = passes.ConvertLayout({"relax.nn.conv2d": ["NHWC", "HWIO"]})
IMAGE = (
    'x: R.Tensor(("n", 2, 6, 5), "float32"), w: R.Tensor((2, 2, 1, 1), "float32"), '
    'b: R.Tensor((2, 1, 1), "float32")'
)


def test_a_convolution_is_put_between_transposes():
    expected = function(
        IMAGE,
        "d = R.permute_dims(x, [0, 2, 3, 1])",
        "weight = R.permute_dims(w, [2, 3, 1, 0])",
        'c = R.nn.conv2d(d, weight, data_layout="NHWC", kernel_layout="HWIO", out_layout="NHWC")',
        "y = R.permute_dims(R.nn.relu(c), [0, 3, 1, 2])",
    )
    after = check(CHANNELS_LAST, function(IMAGE, "y = R.nn.relu(R.nn.conv2d(x, w))"), expected)
    check(CHANNELS_LAST, after, after)


CARRIED = [
    "c * c + R.const(1.0)",
    "R.where(c > R.const(0.0), c, R.clip(c, -0.1, 0.1))",
    "R.nn.max_pool2d(c, (3, 2), strides=(2, 1), padding=(1, 0))",
    "R.nn.adaptive_avg_pool2d(c, (2, 1))",
    "R.nn.pad(c, [0, 0, 0, 0, 1, 2, 0, 3])",
    "R.concat([c, R.exp(c)], axis=-2)",
    "R.nn.softmax(c, axis=2)",
    "R.image.resize2d(c, (3, 7))",
    "c * R.mean(c, axis=[2, 3], keepdims=True)",
]
BLOCKED = passes.ConvertLayout({"nn.conv2d": ["NCHW2c", "OIHW2i2o"]})
STEM = (
    'x: R.Tensor(("n", 3, 6, 5), "float32"), stem: R.Tensor((4, 3, 1, 1), "float32"), '
    'w: R.Tensor((4, 4, 1, 1), "float32"), b: R.Tensor((4, 1, 1), "float32"), '
    'row: R.Tensor((5,), "float32")'
)


def convolution_layouts(mod):
    found = [
        binding.value.op for binding in mod["main"].body.bindings if hasattr(binding.value, "op")
    ]
    return [(op.data_layout, op.kernel_layout) for op in found if op.name == "nn.conv2d"]


@pytest.mark.parametrize("middle", CARRIED)
def test_blocks_are_carried_to_the_next_convolution(middle):
    before = function(STEM, "c = R.nn.conv2d(x, stem)", f"y = R.nn.conv2d({middle}, w)")
    after = check(BLOCKED, before)
    assert convolution_layouts(after) == [("NCHW", "OIHW2o"), ("NCHW2c", "OIHW2i2o")]
    # One for each weight, and one for the result.
    assert calls(after).count("permute_dims") == 3


@pytest.mark.parametrize(
    "last",
    [
        "c + b",
        "c * row",
        "R.nn.softmax(c, axis=1)",
        "R.nn.pad(c, [0, 0, 1, 1, 0, 0, 0, 0])",
        "R.concat([c, x], axis=1)",
        "R.concat([c, c], axis=1)",
        "R.sum(c, axis=[0, 2])",
        "R.max(c, axis=[1])",
        "R.nn.conv2d(c, R.reshape(w, (8, 2, 1, 1)), groups=2)",
    ],
)
def test_blocks_are_undone_where_they_would_change_the_meaning(last):
    check(BLOCKED, function(STEM, "c = R.nn.conv2d(x, stem)", f"y = {last}"))


@pytest.mark.parametrize("middle", [*CARRIED, "R.nn.softmax(c, axis=1)"])
def test_the_layout_is_carried_to_the_next_convolution(middle):
    before = function(IMAGE, "c = R.nn.conv2d(x, w)", f"y = R.nn.conv2d({middle}, w)")
    # One for the image, one for each use of the weights, and one for the result.
    assert calls(check(CHANNELS_LAST, before)).count("permute_dims") == 4


@pytest.mark.parametrize(
    "last",
    [
        "c + b",
        "c + x",
        "R.sum(c, axis=[2, 3])",
        "R.max(c, axis=2)",
        "R.sum(c)",
        "R.argmax(c, axis=1)",
        "R.flatten(c)",
    ],
)
def test_other_operands_and_users_see_their_own_order(last):
    check(passes.get_pipeline("fuse"), function(IMAGE, "c = R.nn.conv2d(x, w)", f"y = {last}"))


@pytest.mark.parametrize(
    ("layouts", "message"),
    [
        ({"nn.relu": ["NHWC", "HWIO"]}, "starts from convolutions"),
        ({"nn.conv2d": "NHWC"}, "two or three layouts"),
        ({"nn.conv2d": ["NC4cHW", "default"]}, "no order of the axes"),
        ({"nn.conv2d": ["NCHWD", "default"]}, "an axis that"),
    ],
)
def test_wrong_layouts_are_refused(layouts, message):
    with pytest.raises(WeftError, match=message):
        passes.ConvertLayout(layouts)(function(IMAGE, "y = R.nn.conv2d(x, w)"))


def heads(lead, mask):
    shapes = {"q": '"n", 4', "k": "4, 6", "v": "6, 3"}
    tensors = [f'{name}: R.Tensor(({lead}{shape}), "float32")' for name, shape in shapes.items()]
    return ", ".join([*tensors, f'm: R.Tensor({mask}, "float32")'])


@pytest.mark.parametrize(
    ("lead", "mask"), [("2, 5, ", "(2, 1, 1, 6)"), ("2, ", '(2, "n", 6)'), ("2, ", "(6,)")]
)
@pytest.mark.parametrize(
    "logits",
    [
        "q @ k",
        "m + (q @ k + m)",
        "m + q @ k / R.const(3.0)",
        "(q * R.const(0.5)) @ (R.const(3.0) * k) + m",
    ],
)
def test_attention_is_recognised(lead, mask, logits):
    before = function(heads(lead, mask), f"y = R.nn.softmax({logits}) @ v")
    names = set(calls(check(passes.FuseAttention(), before)))
    assert names - {"permute_dims", "expand_dims", "squeeze", "add", "multiply"} == {"nn.attention"}


@pytest.mark.parametrize(
    "lines",
    [
        ["y = R.nn.softmax(q @ k, axis=-2) @ v"],
        ["y = R.nn.softmax((q @ k + m) * R.const(2.0)) @ v"],
        ["y = R.nn.softmax(R.const(2.0) / R.exp(q @ k)) @ v"],
        ["p = R.nn.softmax(q @ k)", "y = (p @ v, p)"],
        ["y = R.nn.softmax(q @ k) @ R.sum(v, axis=0, keepdims=True)"],
    ],
    ids=["other axis", "scaled bias", "not a scale", "weights are used", "broadcast"],
)
def test_what_is_not_attention_stays(lines):
    before = function(heads("2, 5, ", "(6,)"), *lines)
    check(passes.FuseAttention(), before, before)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("weights", ["p", "R.where(R.isnan(p), R.const(0.0, 'float32'), p)"])
def test_attention_keeps_infinities_and_nan(weights, dtype):
    half = f"R.const(0.5, '{dtype}')"
    lines = f"p = R.nn.softmax((q * {half}) @ k + m)", f"y = {weights} @ v"
    texts = (each.replace("float32", dtype) for each in (heads("9, 1, ", "(9, 1, 1, 6)"), *lines))
    before = function(*texts)
    assert "nn.attention" in calls(passes.FuseAttention()(before))
    random, greatest = np.random.default_rng(0), np.finfo(dtype).max
    shapes = (3, 4), (4, 6), (6, 3), (1, 6)
    q, k, v, m = arguments = [random.normal(size=(9, 1, *each)).astype(dtype) for each in shapes]
    m[0], m[1, ..., 2], q[2, 0, 1, 0], k[3, 0, 1, 2] = -np.inf, np.inf, np.nan, -np.inf
    m[4], v[4, 0, 0, 1] = -np.inf, np.inf  # no key is seen, and zero times infinity is NaN
    q[5], v[5] = 0, greatest / 1.25  # a mean of huge values
    q[6], k[6] = greatest**0.5, greatest**0.5 / 3  # scores that overflow unless q is scaled first
    q[7], k[7] = greatest**0.5, greatest**0.5  # scores that overflow
    expected = run(before, arguments)
    assert np.isnan(expected[4]).any() and np.isfinite(expected[5:7]).all()
    for actual in run(passes.FuseAttention()(before), arguments), weft.compile(before)(*arguments):
        np.testing.assert_allclose(actual, expected, rtol=1e-2, atol=1e-2)


REPEATS = {
    "R.repeat({}, 3, axis=1)": True,
    "R.reshape(R.broadcast_to(R.expand_dims({}, 2), (1, 2, 3, n, 4)), (1, 6, n, 4))": True,
    "R.reshape(R.broadcast_to(R.expand_dims({}, 1), (1, 3, 2, n, 4)), (1, 6, n, 4))": False,
    "R.reshape(R.broadcast_to(R.expand_dims({}, 3), (1, 2, n, 3, 4)), (1, 6, n, 4))": False,
}


@pytest.mark.parametrize("repeat", REPEATS)
def test_attention_reads_shared_heads_without_their_copies(repeat):
    shared = 'R.Tensor((1, 2, "n", 4), "float32")'
    before = function(
        f'q: R.Tensor((1, 6, 5, 4), "float32"), k: {shared}, v: {shared}',
        f"t = R.permute_dims({repeat.format('k')}, [0, 1, 3, 2]) * R.const(0.5)",
        f"y = R.nn.softmax(q @ t) @ {repeat.format('v')}",
    )
    names = set(calls(check(passes.FuseAttention(), before)))
    assert "nn.attention" in names
    assert names.isdisjoint({"repeat", "broadcast_to"}) == REPEATS[repeat]


def test_a_scale_of_the_queries_joins_their_projection():
    before = function(
        'x: R.Tensor((2, "n", 12), "float32"), w: R.Tensor((12, 12), "float32")',
        "q = R.permute_dims(R.reshape(x @ w, (2, n, 3, 4)), [0, 2, 1, 3]) * R.const(0.5)",
        "k = R.reshape(x, (2, n, 3, 4))",
        "p = R.nn.softmax(q @ R.permute_dims(k, [0, 2, 3, 1]))",
        "y = R.permute_dims(p @ R.permute_dims(k, [0, 2, 1, 3]), [0, 2, 1, 3])",
    )
    kernels = calls(check(passes.get_pipeline("fuse"), before))
    assert [each for each in kernels if each != "reshape"] == ["fused_matmul_multiply", "attention"]


def test_the_transposes_around_attention_cancel():
    params = ", ".join(f'{name}: R.Tensor((2, "n", 3, 4), "float32")' for name in "qkv")
    before = function(
        params,
        "scores = R.permute_dims(q, [0, 2, 1, 3]) @ R.permute_dims(k, [0, 2, 3, 1])",
        "y = R.permute_dims(R.nn.softmax(scores) @ R.permute_dims(v, [0, 2, 1, 3]), [0, 2, 1, 3])",
    )
    assert calls(check(passes.get_pipeline("fuse"), before)) == ["attention"]


def test_a_transpose_joins_only_a_product():
    params = 'x: R.Tensor(("n", 4), "float32"), w: R.Tensor((3, 4), "float32")'
    before = function(params, "y = R.exp(x @ R.permute_dims(w))")
    assert calls(check(passes.get_pipeline("fuse"), before)) == ["fused_permute_dims_matmul_exp"]
    before = function(params, "y = R.nn.softmax(R.permute_dims(w))")
    assert calls(check(passes.get_pipeline("fuse"), before)) == ["permute_dims", "softmax"]


TOKENS = 'x: R.Tensor(("n", 30, 8), "float32"), w: R.Tensor((8, 8, 1, 1), "float32")'
AS_IMAGE = "image = R.reshape(R.permute_dims(x, [0, 2, 1]), (-1, 8, 6, 5))"


def transposes_left(before):
    steps = [passes.ConvertLayout(), passes.SimplifyOps(), passes.DeadCodeElimination()]
    return calls(check(passes.Sequential(steps), before)).count("permute_dims")


@pytest.mark.parametrize(
    "middle",
    [
        "image",
        "R.concat([R.image.resize2d(R.nn.max_pool2d(image, 2), (6, 5)), image], axis=2)",
        "R.expand_dims(R.reshape(image, (-1, 8, 30)), 2)",
    ],
)
def test_tokens_become_an_image_and_tokens_again_without_a_transpose(middle):
    before = function(
        TOKENS,
        AS_IMAGE,
        f"c = R.nn.conv2d({middle}, w)",
        "flat = R.reshape(c, (n, 8, -1))",
        "y = R.nn.softmax(R.permute_dims(flat, [0, 2, 1]))",
    )
    assert transposes_left(before) == 1  # That of the weights.


@pytest.mark.parametrize("seed", range(12))
def test_any_reshape_between_convolutions_keeps_the_order_of_the_elements(seed):
    rng = np.random.default_rng(seed)
    factors = rng.permutation([2, 2, 2, 2, 3, 5]) if seed % 2 else [2, 2, 2, 2, 3, 5]
    cuts = np.sort(rng.integers(0, 7, rng.integers(0, 4)))
    shape = ", ".join(str(int(np.prod(part))) for part in np.split(np.array(factors), cuts))
    other = f"R.nn.softmax(R.reshape(R.nn.conv2d(image, w), (n, {shape})), axis=1)"
    transposes_left(
        function(TOKENS, AS_IMAGE, f"y = R.nn.conv2d(R.reshape({other}, (n, 8, 3, 10)), w)")
    )


def test_the_layout_passes_a_broadcast_whose_sizes_are_named_afterwards():
    images = 'x: R.Tensor((1, 8, "n", 5), "float32"), z: R.Tensor((1, 8, "m", 5), "float32")'
    before = function(
        f'{images}, w: R.Tensor((8, 8, 1, 1), "float32")',
        "k = T.int64()",
        "total = R.nn.conv2d(x, w) + R.nn.conv2d(z, w)",
        'both = R.match_cast(total, R.Tensor((1, 8, k, 5), "float32"))',
        "y = R.nn.conv2d(R.nn.relu(both), w)",
    )
    rng = np.random.default_rng(0)
    shapes = (1, 8, 1, 5), (1, 8, 3, 5), (8, 8, 1, 1)
    arguments = [rng.standard_normal(shape, "float32") for shape in shapes]
    after = calls(check(passes.ConvertLayout(), before, arguments=arguments))
    assert after[after.index("add") :] == [
        "add",
        "nn.relu",
        "permute_dims",
        "nn.conv2d",
        "permute_dims",
    ]


def test_a_conversion_to_a_wider_dtype_joins_its_user():
    params = 'x: R.Tensor((4, 4), "float32"), w: R.Tensor((4, 4), "float32")'
    lines = [f'{name} = R.astype(R.astype({name} @ {name}, "float16"), "float32")' for name in "xw"]
    after = check(passes.get_pipeline("fuse"), function(params, *lines, "y = x + w"))
    assert [each.var.struct_info.dtype for each in after["main"].body.bindings] == [
        "float16",
        "float32",
    ]


def test_a_callback_chooses_for_each_convolution():
    def choose(call):
        return {"relax.nn.conv2d": ["NHWC", "HWIO"]} if call.attrs.strides[0] == 2 else {}

    before = function(IMAGE, "y = R.nn.conv2d(R.nn.conv2d(x, w), w, strides=2)")
    after = check(passes.ConvertLayout({}, choose), before)
    assert calls(after)[:4] == ["nn.conv2d", "permute_dims", "permute_dims", "nn.conv2d"]
