import numpy as np
import pytest

import weft
from support.passes import calls, check, function
from weft import passes
from weft.ir import assert_structural_equal

torch = pytest.importorskip("torch")
RANDOM = np.random.default_rng(0)


def convolution(sides=(7, 8), weight=(3, 3, 48, 50), options="", dtype="float32", bind=True):
    mod = function(
        f'x: R.Tensor({("n", *sides, 48)}, "{dtype}"), w: R.Tensor({weight}, "{dtype}")',
        f'y = R.nn.relu(R.nn.conv2d(x, w, data_layout="NHWC", kernel_layout="HWIO", {options}))',
    )
    taps = RANDOM.normal(size=weight).astype(dtype)
    return passes.BindParams("main", {"w": taps})(mod) if bind else mod, taps


def reference(images, taps, padding):
    top, left, bottom, right = padding
    x = torch.tensor(images).double().permute(0, 3, 1, 2)
    padded = torch.nn.functional.pad(x, (left, right, top, bottom))
    result = torch.conv2d(padded, torch.tensor(taps).double().permute(3, 2, 0, 1))
    return result.relu().permute(0, 2, 3, 1).numpy()


@pytest.mark.parametrize("padding", [(1, 1, 1, 1), (0, 0, 0, 0), (3, 0, 0, 2)])
def test_results_and_the_reach_of_a_nan_are_those_of_the_plain_convolution(padding):
    mod, taps = convolution((9, 10), options=f"padding={padding}")
    assert "winograd_products" in calls(passes.RewriteWinograd()(mod))
    images = RANDOM.normal(size=(2, 9, 10, 48)).astype("float32")
    images[1, 4, 3, 7] = np.nan
    expected = reference(images, taps, padding)
    tolerance = 1e-6 * np.nanmax(expected)
    with passes.PassContext(config={"relax.conv2d.winograd": True}):
        assert "winograd_products" in passes.get_pipeline("fuse")(mod).script()
        compiled = weft.compile(mod)
    np.testing.assert_allclose(compiled(images), expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("opt_level", [2, 3])
def test_by_default_an_infinite_pixel_gives_infinities(opt_level):
    mod, taps = convolution((9, 10), options="padding=1")
    images = RANDOM.normal(size=(1, 9, 10, 48)).astype("float32")
    images[0, 4, 3, 7] = np.inf
    with passes.PassContext(opt_level):
        actual = weft.compile(mod)(images)
    assert np.isinf(actual).any()
    np.testing.assert_allclose(actual, reference(images, taps, (1, 1, 1, 1)), atol=1e-3)


def test_the_result_prints_and_is_interpreted_like_any_module():
    mod, _ = convolution(weight=(3, 3, 48, 48), options="padding=1")
    images = RANDOM.integers(-4, 4, (1, 7, 8, 48)).astype("float32") / 64
    assert "nn.conv2d" not in calls(check(passes.RewriteWinograd(), mod, arguments=[images]))


@pytest.mark.parametrize(
    "change",
    [
        {"options": "padding=4, strides=2"},
        {"options": "padding=2, dilation=2"},
        {"options": "padding=0"},
        {"options": 'padding=1, out_layout="NCHW"'},
        {"options": 'padding=1, out_dtype="float64"'},
        {"weight": (3, 1, 48, 48)},
        {"weight": (3, 3, 48, 16)},
        {"dtype": "float16"},
        {"sides": ("n", 8)},
        {"bind": False},
    ],
)
def test_other_convolutions_stay(change):
    mod, _ = convolution(**{"options": "padding=1", **change})
    assert_structural_equal(passes.RewriteWinograd()(mod), mod)
