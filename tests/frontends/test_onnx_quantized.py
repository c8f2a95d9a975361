"""Quantised ONNX models, as ONNX Runtime's tools write them, against ONNX Runtime."""

import logging

import ml_dtypes
import numpy as np
import onnx
import pytest

import weft
from support.narrow_products import drawn
from support.onnx_models import floats, model_of, operators
from weft.frontends import from_onnx
from weft.ir import find_all, relax
from weft.passes import FoldConstant, FuseQuantizedOps

onnxruntime = pytest.importorskip("onnxruntime")

RNG = np.random.default_rng(0)
VALUES = {
    **{name: np.float32(scale) for name, scale in {"s": 0.013, "t": 0.021, "r": 0.043}.items()},
    "big": np.float32(3.1),
    "fine": np.float32(1 / 256),
    **{name: np.uint8(zero) for name, zero in {"z": 117, "o": 3, "nil": 0}.items()},
    # Without VNNI, ONNX Runtime's sums of pairs saturate unless the weights have only 7 bits.
    "w": drawn(RNG, (8, 24), "int8") // 2,
    "wt": drawn(RNG, (24, 8), "int8") // 2,
    "kernel": drawn(RNG, (24, 8, 2, 3), "int8") // 2,
    "ws": np.abs(floats(24)) / 70,
    "wz": np.zeros(24, "int8"),
    "wz3": np.int8(3),
    "ibias": RNG.integers(-900, 900, 24).astype("int32"),
    "bias": floats(24),
    "other": drawn(RNG, 8, "uint8"),
    "picks": RNG.random(8) < 0.5,
    "table": drawn(RNG, (256, 8), "uint8"),
}
ON_BYTES = {
    "QLinearAdd": "y = com.microsoft.QLinearAdd(x, s, z, other, t, o, r, z)",
    "QLinearMul": "y = com.microsoft.QLinearMul(x, s, z, other, t, o, r, z)",
    "no last zero point": "y = com.microsoft.QLinearAdd(x, s, z, other, t, o, r)",
    "QLinearSigmoid": "y = com.microsoft.QLinearSigmoid(x, r, z, fine, nil)",
    "QLinearLeakyRelu": "y = com.microsoft.QLinearLeakyRelu<alpha = 0.3>(x, s, z, t, z)",
    "QLinearSoftmax": "y = com.microsoft.QLinearSoftmax<opset = 13, axis = 2>(x, r, z, fine, nil)",
    "at opset 11": "y = com.microsoft.QLinearSoftmax<opset = 11, axis = 2>(x, r, z, fine, nil)",
    "QLinearGlobalAveragePool": "y = com.microsoft.QLinearGlobalAveragePool(x, s, z, s, z)",
    "in NHWC": "y = com.microsoft.QLinearGlobalAveragePool<channels_last = 1>(x, s, z, s, z)",
    "QLinearAveragePool": """y = com.microsoft.QLinearAveragePool
        <kernel_shape = [3, 2], pads = [1, 0, 1, 1], channels_last = 1>(x, s, z, t, z)""",
    "QLinearConcat": "y = com.microsoft.QLinearConcat<axis = 1>(t, z, x, s, z, x, t, o)",
    "QLinearWhere": "y = com.microsoft.QLinearWhere(picks, x, s, z, other, t, o, r, z)",
    "QLinearConv": """y = com.microsoft.QLinearConv<channels_last = 1, pads = [1, 1, 0, 1]>
        (x, s, z, kernel, ws, wz, r, z, ibias)""",
    "QGemm": """f = Flatten<axis = 3>(x)
        y = com.microsoft.QGemm<transB = 1, alpha = 0.5>(f, s, z, wt, ws, wz, ibias, r, z)""",
    "QGemm to floats": "f = Flatten<axis = 3>(x) y = com.microsoft.QGemm(f, s, z, w, t, wz3)",
    "MatMulIntegerToFloat": "y = com.microsoft.MatMulIntegerToFloat(x, w, s, ws, z, wz, bias)",
    "DynamicQuantizeMatMul": """f = com.microsoft.DequantizeLinear(x, s, z)
        y = com.microsoft.DynamicQuantizeMatMul(f, w, t, wz3, bias)""",
    "QuantizeLinear": "f = DequantizeLinear(x, s, z) y = com.microsoft.QuantizeLinear(f, r, o)",
    "QAttention": """shape = Constant<value_ints = [2, 15, 8]>() f = Reshape(x, shape)
        y = com.microsoft.QAttention<num_heads = 2>(f, w, bias, s, ws, , z, wz)""",
    "QEmbedLayerNormalization": """f = Flatten(x) ids = Cast<to = 6>(f)
        y, m = com.microsoft.QEmbedLayerNormalization(ids, , table, table, , other, other, ,
            s, t, , s, r, z, z, , o, z)""",
}


def in_runtime(model, *inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return session.run(
        None, {x.name: each for x, each in zip(session.get_inputs(), inputs, strict=True)}
    )[0]


def assert_close(actual, expected, tolerance=1e-5):
    """A few integers may be rounded the other way."""
    actual = np.asarray(actual)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    difference = np.abs(actual.astype("float64") - expected.astype("float64"))
    if expected.dtype.kind == "f":
        assert difference.max() <= tolerance * np.abs(expected).max()
    else:
        assert difference.max() <= 1 and difference.mean() < 0.02


def optimized(mod):
    return FoldConstant()(FuseQuantizedOps()(FoldConstant()(mod)))


@pytest.mark.parametrize("body", ON_BYTES.values(), ids=ON_BYTES)
def test_contributed_operator(body):
    model = model_of(f"g(uint8[2, 3, 5, 8] x) => (y) {{ {body} }}", **VALUES)
    x = np.random.default_rng(1).integers(0, 256, (2, 3, 5, 8), "uint8")
    mod, expected = from_onnx(model), in_runtime(model, x)
    for each in (mod, optimized(mod)):
        assert_close(weft.interpret(each)["main"](x), expected)


def constant_bytes(mod):
    return sum({id(x.data): x.data.numpy().nbytes for x in find_all(mod, relax.Constant)}.values())


@pytest.mark.parametrize("as_parameters", [False, True])
@pytest.mark.parametrize(
    ("bits", "block", "depth", "zeros", "accuracy"),
    [
        (4, 32, 96, None, 0),
        (4, 16, 40, "uint8", 0),
        (4, 32, 96, "float32", 1),
        (4, 64, 100, "uint8", 4),
        (8, 32, 64, "uint8", 4),
        (2, 32, 96, None, 0),
    ],
)
def test_matmul_n_bits(bits, block, depth, zeros, accuracy, as_parameters):
    rng, blocks = np.random.default_rng(bits), -(-depth // block)
    weights = {
        "w": rng.integers(0, 256, (24, blocks, block * bits // 8), "uint8"),
        "s": floats(24 * blocks),
        "bias": floats(24),
    }
    if zeros == "uint8":
        weights["z"] = rng.integers(0, 256, 24 * -(-blocks * bits // 8), "uint8").reshape(24, -1)
    elif zeros:
        weights["z"] = floats(24, blocks) + 7
    sizes = f"K = {depth}, N = 24, bits = {bits}, block_size = {block}, accuracy_level = {accuracy}"
    body = f"y = com.microsoft.MatMulNBits<{sizes}>(x, w, s, {'z' if zeros else ''}, , bias)"
    model, x = (
        model_of(f"g(float[n, 3, {depth}] x) => (y) {{ {body} }}", **weights),
        floats(2, 3, depth),
    )
    mod = from_onnx(model, keep_params_in_input=as_parameters)
    given = [each.numpy() for each in mod["main"].attrs.get("params", ())]
    result = weft.interpret(optimized(mod))["main"](x, *given)
    assert_close(result, in_runtime(model, x), 2e-2 if accuracy == 4 else 1e-5)
    assert ("quantized_matmul" in operators(optimized(mod))) == (accuracy == 4)
    assert constant_bytes(optimized(mod)) < 1.3 * sum(each.nbytes for each in weights.values())


def four_bits(shape, dtype):
    limits = ml_dtypes.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max + 1, shape).astype(dtype)


@pytest.mark.parametrize("dtype", ["int4", "uint4"])
@pytest.mark.parametrize(
    ("scales", "attributes"),
    [
        ((2, 24), "axis = 0, block_size = 32"),
        ((24,), "axis = 1"),
        ((64,), "axis = 0"),
        ((), "axis = 1"),
    ],
)
def test_a_weight_of_four_bits_takes_half_a_byte(dtype, scales, attributes):
    weights = {"w": four_bits((64, 24), dtype), "s": floats(*scales), "z": four_bits(scales, dtype)}
    body = f"f = DequantizeLinear<{attributes}>(w, s, z) y = MatMul(x, f)"
    model = model_of(f"g(float[3, 64] x) => (y) {{ {body} }}", 21, **weights)
    mod = optimized(from_onnx(model))
    assert constant_bytes(mod) <= 64 * 24 // 2 + 5 * weights["s"].size
    assert_close(weft.interpret(mod)["main"](floats(3, 64)), in_runtime(model, floats(3, 64)))


@pytest.mark.parametrize("dtype", ["uint8", "int4"])
def test_gather_block_quantized(dtype):
    rng = np.random.default_rng(0)
    table = four_bits((9, 96), dtype) if dtype == "int4" else drawn(rng, (9, 48), dtype)
    zeros = four_bits((9, 3), dtype) if dtype == "int4" else drawn(rng, (9, 2), dtype)
    body = "y = com.microsoft.GatherBlockQuantized<block_size = 32>(w, x, s, z)"
    model = model_of(f"g(int64[2, n] x) => (y) {{ {body} }}", 21, w=table, s=floats(9, 3), z=zeros)
    mod, x = optimized(from_onnx(model)), np.array([[0, 8, -2], [3, 3, 1]])
    assert operators(mod)[-1] == "dequantize"
    assert_close(weft.interpret(mod)["main"](x), in_runtime(model, x))


NETWORK = """g(float[n, 3, 12, 12] x) => (float[n, 10] y) {
    a = Conv<pads = [1, 1, 1, 1]>(x, first, bias)  b = Relu(a)
    c = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(b)
    d = Conv<pads = [1, 1, 1, 1], group = 16>(c, depthwise, bias)  e = Conv(d, pointwise)
    f = Add(e, c)  h = GlobalAveragePool(f)  i = Flatten(h)  y = Gemm<transB = 1>(i, last) }"""
NETWORK_WEIGHTS = {
    "first": floats(16, 3, 3, 3),
    "bias": floats(16),
    "depthwise": floats(16, 1, 3, 3) / 3,
    "pointwise": floats(16, 16, 1, 1) / 4,
    "last": floats(10, 16),
}


@pytest.mark.parametrize(
    "form", ["QDQ", *(pytest.param(x, marks=pytest.mark.slow) for x in ("QOperator", "dynamic"))]
)
def test_a_network_that_onnx_runtime_quantised(form, tmp_path, caplog):
    tools = pytest.importorskip("onnxruntime.quantization")
    caplog.set_level(logging.ERROR)
    model, path, x = model_of(NETWORK, **NETWORK_WEIGHTS), tmp_path / "q.onnx", floats(4, 3, 12, 12)
    exact = in_runtime(model, x)

    class Samples(tools.CalibrationDataReader):
        samples = iter([{"x": x}])

        def get_next(self):
            return next(self.samples, None)

    if form == "dynamic":
        tools.quantize_dynamic(model, path, weight_type=tools.QuantType.QUInt8)
    else:
        kind = tools.QuantType.QInt8 if form == "QDQ" else tools.QuantType.QUInt8
        options = {"per_channel": True, "reduce_range": True, "activation_type": kind}
        tools.quantize_static(model, path, Samples(), tools.QuantFormat[form], **options)
    mod, theirs = from_onnx(path), in_runtime(onnx.load(path), x)
    executable = weft.compile(mod)
    ours = np.asarray(executable(x))
    assert np.abs(ours - theirs).max() <= 0.02 * np.abs(exact).max()
    if form != "QDQ":
        np.testing.assert_allclose(ours, weft.interpret(mod)["main"](x), rtol=1e-4, atol=1e-4)
    calls = find_all(optimized(mod), relax.Call)
    products = [each for each in calls if each.op.name in ("nn.conv2d", "matmul")]
    assert {arg.struct_info.dtype for each in products for arg in each.args} <= {"int8", "uint8"}


@pytest.mark.download
def test_the_published_int8_minilm_is_as_close_to_the_float_model_as_in_onnx_runtime(tmp_path):
    download = pytest.importorskip("huggingface_hub").hf_hub_download
    paths = [download("Xenova/all-MiniLM-L6-v2", f"onnx/model{x}.onnx") for x in ("", "_quantized")]
    tokens = np.random.default_rng(0).integers(1000, 20000, (2, 37))
    inputs = tokens, np.ones_like(tokens), np.zeros_like(tokens)
    exact, theirs = (in_runtime(onnx.load(path), *inputs) for path in paths)
    executable = weft.compile(from_onnx(paths[1]))
    ours = np.asarray(executable(*inputs))
    assert np.linalg.norm(ours - exact) <= 1.1 * np.linalg.norm(theirs - exact)
    executable.save(tmp_path / "model.weft")
    assert (tmp_path / "model.weft").stat().st_size <= 1.15 * onnx.load(paths[1]).ByteSize()
