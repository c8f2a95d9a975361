"""Corners of ONNX's operator documents that its own node tests do not reach."""

import numpy as np
import onnx
import pytest

import weft
from support.onnx_models import compiled, model_of
from weft.frontends import from_onnx

GRID = np.float32([[[[0.0, -1.0], [1 / 3000, -1.0]]]])
GREAT = np.float16([[[300, 400]]])

CUBE = np.arange(8, dtype="float32").reshape(2, 2, 2)
PAIR = np.float32([10, 20])
STATISTICS = [np.float32([1, 2]), np.float32([0, 1]), np.float32([2, 4])]

CASES = {
    "Add-6 along an axis": (
        "Add<broadcast = 1, axis = 1>(a, b)",
        6,
        [CUBE, PAIR],
        CUBE + PAIR[:, None],
    ),
    "Pow-1 along an axis": (
        "Pow<broadcast = 1, axis = 0>(a, b)",
        6,
        [CUBE, np.float32([1, 2])],
        [CUBE[0], CUBE[1] ** 2],
    ),
    "Less-1 of one element": (
        "Less<broadcast = 1, axis = 2>(a, b)",
        6,
        [CUBE, np.float32([[3]])],
        CUBE < 3,
    ),
    "PRelu-6 for each channel": ("PRelu(a, b)", 6, [-CUBE, PAIR], -CUBE * PAIR[:, None]),
    "PRelu-7 along the last axis": ("PRelu(a, b)", 7, [-CUBE, PAIR], -CUBE * PAIR),
    "BatchNormalization-6 in test mode": (
        "BatchNormalization<is_test = 1, epsilon = 0.0>(a, b, c, d, e)",
        6,
        [np.float32([[4, 8], [6, 0]]), *STATISTICS, np.float32([4, 16])],
        [[1, 3], [2, -1]],
    ),
    "BatchNormalization-6 in training": (
        "BatchNormalization<epsilon = 0.0>(a, b, c, d, d)",
        6,
        [np.float32([[4, 8], [6, 0]]), *STATISTICS],
        [[-1, 3], [1, -1]],
    ),
    "Resize-10 rounds up to shrink": (
        'Resize<mode = "nearest">(a, b)',
        10,
        [np.float32([[1, 2, 3, 4], [5, 6, 7, 8]]), np.float32([0.6, 0.6])],
        [[1, 3]],
    ),
    "Upsample-9 divides in float32": (
        "Upsample(a, b)",
        9,
        [np.arange(6, dtype="float32"), np.float32([1.2])],
        [0, 0, 1, 2, 3, 4, 5],
    ),
    "Upsample-1 is bilinear": (
        'Upsample<mode = "bilinear", height_scale = 1.0, width_scale = 2.0>(a)',
        6,
        [np.float32([[[[0, 4]]]])],
        [[[[0, 2, 4, 4]]]],
    ),
    "OneHot-9 of a negative index": (
        "OneHot(a, b, c)",
        9,
        [np.int64([-1, 1]), np.int64(2), np.float32([0, 1])],
        [[0, 0], [0, 1]],
    ),
    "Scan-8 has a batch": (
        """Scan<num_scan_inputs = 1, directions = [1],
            body = step(old, x) => (new) { two = Add(old, old) new = Add(two, x) }>("", a, b)""",
        8,
        [np.float32([0, 100]), np.float32([[1, 2, 3], [0, 0, 1]])],
        [17, 804],
    ),
    "LRN of an even size": (
        "LRN<size = 2, alpha = 2.0, beta = 1.0, bias = 0.0>(a)",
        13,
        [np.float32([[[2], [2]]])],
        [[[0.25], [0.5]]],
    ),
    "GridSample of a line": (
        "GridSample<align_corners = 1>(a, b)",
        20,
        [np.float32([[[0, 4, 12]]]), np.float32([[[-0.5], [0.5]]])],
        [[[2, 8]]],
    ),
    "CenterCropPad to an int32 shape": (
        "CenterCropPad(a, b)",
        18,
        [np.float32([[1, 2, 3, 4]]), np.int32([2, 1])],
        [[2], [0]],
    ),
    "Attention with values of another dtype": (
        "Attention(a, a, b)",
        23,
        [np.zeros((1, 1, 2, 1), "float32"), np.float16([[[[1], [2]]]])],
        [[[[1.5], [1.5]]]],
    ),
    "Attention-24 with a short mask": (
        "Attention(a, a, b, c)",
        24,
        [
            np.zeros((1, 1, 2, 1), "float32"),
            np.float32([[[[1], [2]]]]),
            np.bool_([[True], [False]]),
        ],
        [[[[1], [0]]]],
    ),
    "MeanVarianceNormalization far from zero": (
        "MeanVarianceNormalization<axes = [0]>(a)",
        13,
        [np.float32([9999, 10001])],
        [-1, 1],
    ),
    "Gemm of half floats scales first": (
        "Gemm<alpha = 0.125, transB = 1>(a, a)",
        13,
        [np.full((1, 64), 40, "float16")],
        [[12800]],
    ),
    "Conv of half floats adds its bias first": (
        "Conv(a, a, b)",
        18,
        [np.full((1, 64, 1), 40, "float16"), np.float16([-51200])],
        [[[51200]]],
    ),
    "Sum of half floats": (
        "Sum(a, a, b)",
        18,
        [np.float16([49152]), np.float16([-49152])],
        [49152],
    ),
    "Cast-23 of infinity": ("Cast<to = 18>(a)", 23, [np.float32([np.inf, 1e9])], [np.nan, 240]),
    "Cast-24 of infinity": ("Cast<to = 18>(a)", 24, [np.float32([np.inf, 1e9])], [240, 240]),
    "Cast to UINT4 wraps": ("Cast<to = 21>(a)", 21, [np.float32([-9, 3.5, 17])], [7, 3, 1]),
    "Gemm of integers": (
        "Gemm<alpha = 0.5, beta = 2.0>(a, b, c)",
        13,
        [np.int32([[2, 4]]), np.int32([[3], [5]]), np.int32([7])],
        [[27]],
    ),
    "GridSample of integers": (
        "GridSample<align_corners = 1>(a, b)",
        20,
        [np.int32([[[[0, 12002]]]]), GRID],
        [[[[6001, 6003]]]],
    ),
    "GridSample keeps the grid's precision": (
        'GridSample<mode = "nearest", align_corners = 1>(a, b)',
        20,
        [np.float16([[[[1, 2, 3]]]]), np.float32([[[[0.5001, 0], [0.4999, 0], [-0.4999, 0]]]])],
        [[[[3, 2, 2]]]],
    ),
    "LpPool of half floats": ("LpPool<kernel_shape = [2]>(a)", 18, [GREAT], [[[500]]]),
    "GlobalLpPool of half floats": ("GlobalLpPool(a)", 18, [GREAT], [[[500]]]),
    "Mean of half floats": ("Mean(a, a)", 18, [np.float16([49152])], [49152]),
    "QLinearMatMul with half scales": (
        "QLinearMatMul(a, b, c, a, b, c, d, c)",
        21,
        [np.uint8([[200]]), np.float16(2**-13), np.uint8(0), np.float16(2**-16)],
        [[39]],
    ),
    "Resize of uint64": (
        'Resize<mode = "linear">(a, , b)',
        18,
        [np.uint64([4, 4]), np.float32([2])],
        [4] * 4,
    ),
    "RNN keeps the threshold": (
        'RNN<hidden_size = 1, activations = ["ThresholdedRelu"]>(a, a, a)',
        18,
        [np.float32([[[1]]])],
        [[[[1]]]],
    ),
    "ScatterND with a mean": (
        'ScatterND<reduction = "mean">(a, b, c)',
        29,
        [np.int8([100, 1]), np.int64([[0], [0]]), np.int8([100, 103])],
        [101, 1],
    ),
    "ScatterND with empty tuples": (
        'ScatterND<reduction = "add">(a, b, c)',
        29,
        [np.float32([1, 2]), np.zeros((2, 0), "int64"), np.float32([[1, 1], [2, 3]])],
        [4, 6],
    ),
    "Shrink of integers": (
        "Shrink<lambd = 1.5, bias = 1.5>(a)",
        18,
        [np.int32([-3, -1, 3])],
        [-1, 0, 1],
    ),
}


@pytest.mark.parametrize(("call", "opset", "inputs", "expected"), CASES.values(), ids=CASES)
def test_value_is_the_documented_one(call, opset, inputs, expected):
    if opset > onnx.defs.onnx_opset_version():
        pytest.skip(f"needs opset {opset}")
    model = model_of(f"g() => (y) {{ y = {call} }}", opset)
    for name, x in zip("abcde", inputs, strict=False):
        code = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, code, x.shape))
    mod = from_onnx(model)
    for build in (weft.interpret, compiled):
        result = np.asarray(build(mod)["main"](*map(np.asarray, inputs)))
        np.testing.assert_array_equal(result.astype("float64"), expected)


EDGES = np.float32([1e-30, 1e-6, 0.5, 20, 80, 1e4, 1e30, np.inf])
FORMULAS = {
    "Celu<alpha = 2.0>": lambda x: np.where(x < 0, 2 * np.expm1(x / 2), x),
    "Elu": lambda x: np.where(x < 0, np.expm1(x), x),
    "Expm1": np.expm1,
    "HardSigmoid": lambda x: np.clip(x * 0.2 + 0.5, 0, 1),
    "HardSwish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "Log1p": np.log1p,
    "Mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
    "Selu": lambda x: 1.0507009873554805 * np.where(x < 0, 1.6732632423543772 * np.expm1(x), x),
    "Sigmoid": lambda x: np.exp(-np.logaddexp(-x, 0)),
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Softsign": lambda x: x / (1 + abs(x)),
    "Swish": lambda x: x * np.exp(-np.logaddexp(-x, 0)),
}


@pytest.mark.parametrize("call", FORMULAS)
def test_formula_keeps_its_relative_precision_at_the_edges(call):
    newest, x = onnx.defs.onnx_opset_version(), np.float32([*EDGES, *-EDGES, 0, np.nan])
    if not onnx.defs.has(call.partition("<")[0]):
        pytest.skip("needs a later opset")
    mod = from_onnx(model_of(f"g(float[n] x) => (y) {{ y = {call}(x) }}", newest))
    with np.errstate(all="ignore"):
        expected = FORMULAS[call](x.astype("float64")).astype("float32")
    for build in (weft.interpret, compiled):
        np.testing.assert_allclose(build(mod)["main"](x), expected, rtol=2e-6, atol=1e-37)
