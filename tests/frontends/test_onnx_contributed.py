"""ONNX Runtime's own operators, beyond the drawn uses of `test_onnx_schemas`."""

import numpy as np
import pytest

import weft
from support.onnx_models import check_against_runtime, compiled, floats, model_of, operators
from weft.frontends import from_onnx

onnxruntime = pytest.importorskip("onnxruntime")

WEIGHTS = {
    "c": floats(4),
    "d": floats(5)[1:],
    "square": floats(4, 4),
    "kernel": floats(4, 4, 3, 3),
    "packed": np.int64([0, 0, 2, 3, 4]),
    "flat": np.int64([0, 0, -1]),
    "rows": np.int64([1, 2]),
    "last": np.int32([2, 2]),
    "total": np.int32(3),
    "gain": floats(16),
    **{name: np.int64(n) for n, name in enumerate(["zero", "one", "two"])},
}
FIRST, LAST = "Transpose<perm = [0, 3, 1, 2]>", "Transpose<perm = [0, 2, 3, 1]>"
NORMED = f"t = {FIRST}(s) n = GroupNormalization<num_groups = 2>(t, c, d) normed = {LAST}(n)"

# ONNX Runtime has no kernel on the CPU for these uses, so it runs what they stand for.
EQUIVALENTS = {
    "BiasAdd": ((2, 3, 4), "y = com.microsoft.BiasAdd(x, c, x)", "y = Sum(x, c, x)"),
    "BiasSplitGelu": (
        (2, 3, 4),
        "y = com.microsoft.BiasSplitGelu(x, c)",
        "s = Add(x, c) a, b = Split<axis = 2, num_outputs = 2>(s) e = Gelu(b) y = Mul(a, e)",
    ),
    "GemmFastGelu": (
        (2, 3, 4),
        "y = com.microsoft.GemmFastGelu(x, square, c)",
        'p = MatMul(x, square) s = Add(p, c) y = Gelu<approximate = "tanh">(s)',
    ),
    "GroupNorm": (
        (2, 3, 5, 4),
        "y = com.microsoft.GroupNorm<groups = 2, activation = 1>(x, c, d)",
        f"s = Identity(x) {NORMED} e = Sigmoid(normed) y = Mul(normed, e)",
    ),
    "SkipGroupNorm": (
        (4, 3, 5, 4),
        "n, s = com.microsoft.SkipGroupNorm<groups = 2, activation = 0>(x, c, d, square, c) "
        "y = Mul(n, s)",
        f"u = Unsqueeze(square, rows) s = Sum(x, u, c) {NORMED} y = Mul(normed, s)",
    ),
    "NhwcConv": (
        (2, 5, 6, 4),
        f"w = {LAST}(kernel) y = com.microsoft.NhwcConv<strides = [2, 1]>(x, w, c)",
        f"t = {FIRST}(x) n = Conv<strides = [2, 1]>(t, kernel, c) y = {LAST}(n)",
    ),
    "MultiHeadAttention of one packed input": (
        (2, 3, 24),
        "p = Reshape(x, packed) y = com.microsoft.MultiHeadAttention<num_heads = 2>(p)",
        """p = Reshape(x, packed)
        a = Gather<axis = 3>(p, zero) b = Gather<axis = 3>(p, one) e = Gather<axis = 3>(p, two)
        q = Reshape(a, flat) k = Reshape(b, flat) v = Reshape(e, flat)
        y = com.microsoft.MultiHeadAttention<num_heads = 2>(q, k, v)""",
    ),
    "GroupQueryAttention with norms": (
        (2, 3, 16),
        """y, k, v = com.microsoft.GroupQueryAttention<num_heads = 1, kv_num_heads = 1>(
            x, x, x, , , last, total, , , , , , , , gain, gain)""",
        """n = RMSNormalization<epsilon = 1e-6>(x, gain)
        y = Attention<q_num_heads = 1, kv_num_heads = 1, is_causal = 1>(n, n, x)""",
    ),
    "GroupQueryAttention in both directions": (
        (2, 3, 16),
        """y, k, v = com.microsoft.GroupQueryAttention<num_heads = 1, kv_num_heads = 1, causal = 0>(
            x, x, x, , , last, total)""",
        "y = Attention<q_num_heads = 1, kv_num_heads = 1>(x, x, x)",
    ),
}


def with_body(shape, body):
    sizes = ", ".join(map(str, shape))
    return model_of(f"g(float[{sizes}] x) => (y) {{ {body} }}", 23, **WEIGHTS)


@pytest.mark.parametrize(("shape", "fused", "plain"), EQUIVALENTS.values(), ids=EQUIVALENTS)
def test_fused_operator_gives_what_it_stands_for(shape, fused, plain):
    session = onnxruntime.InferenceSession(with_body(shape, plain).SerializeToString())
    (expected,) = session.run(None, {"x": floats(*shape)})
    result = weft.interpret(from_onnx(with_body(shape, fused)))["main"](floats(*shape))
    np.testing.assert_allclose(result, expected, atol=2e-5)


def test_relative_position_bias_has_the_buckets_of_t5():
    node = "com.microsoft.RelativePositionBias<max_distance = 128, is_bidirectional = {}>(t, n, n)"
    column_major = np.arange(64, dtype="float32").reshape(32, 2)  # A bucket's number, for head 0.
    both, causal = (
        weft.interpret(
            from_onnx(model_of(f"g(int64 n) => (y) {{ y = {node.format(way)} }}", t=column_major))
        )["main"](np.array(200))
        for way in (1, 0)
    )
    distances = [0, 1, 7, 8, 11, 12, 20, 100, 199]
    assert both[0, 0, distances, 0].tolist() == [0, 1, 7, 8, 8, 9, 10, 15, 15]
    assert both[0, 0, 0, distances].tolist() == [0, 17, 23, 24, 24, 25, 26, 31, 31]
    assert causal[0, 0, distances, 0].tolist() == [0, 1, 7, 8, 11, 12, 17, 30, 31]
    assert not causal[0, 0, 0].any() and (both[0, 1] == both[0, 0] + 32).all()


def test_model_that_the_runtime_optimised_and_saved(tmp_path):
    model = model_of(
        """g(float[n, 4, 6, 6] x) => (float[?, ?] y) {
            convolved = Conv(x, kernel, c)
            rectified = LeakyRelu<alpha = 0.2>(convolved)
            pooled = GlobalAveragePool(rectified)
            features = Flatten(pooled)
            dense = Gemm(features, square, d)
            squashed = Tanh(dense)
            gate = Sigmoid(squashed)
            gated = Mul(squashed, gate)
            turned = Transpose(gated)
            y = MatMul(gated, turned)
        }""",
        **{name: WEIGHTS[name] for name in ("kernel", "c", "d", "square")},
    )
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "saved.onnx")
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    assert (tmp_path / "saved.onnx").read_bytes().count(b"Fused") >= 3
    check_against_runtime(options.optimized_model_filepath, [floats(3, 4, 6, 6)])


def test_compiled_group_query_attention_over_a_prompt_and_its_steps():
    model = model_of(
        """g(float[b, s, 64] x, float[b, 1, p, 16] past, int32[b] last, int32 total) => (y, k, v) {
            y, k, v = com.microsoft.GroupQueryAttention<
                num_heads = 2, kv_num_heads = 1, do_rotary = 1
            >(x, , , past, past, last, total, t, t)
        }""",
        t=floats(9, 8),
    )
    steps = [
        [floats(2, 4, 64), floats(2, 1, 0, 16), np.int32([3, 1]), np.int32(4)],
        [floats(2, 1, 64), floats(2, 1, 4, 16), np.int32([4, 2]), np.int32(5)],
        [floats(1, 3, 64), floats(1, 1, 9, 16), np.int32([5]), np.int32(6)],
    ]
    mod = check_against_runtime(model, *steps)
    assert "nn.attention" in operators(mod) and "matmul" not in operators(mod)
    with pytest.raises(weft.WeftError, match=r"model\.onnx:1"):  # The cache lacks what `last` says.
        compiled(mod)["main"](floats(1, 1, 64), floats(1, 1, 2, 16), np.int32([6]), np.int32(7))


def test_negative_token_is_an_error():
    model = model_of(
        """g(int32[1, n] tokens) => (y, lengths) {
            y, lengths = com.microsoft.EmbedLayerNormalization(tokens, , square, square, , c, d)
        }""",
        **WEIGHTS,
    )
    with pytest.raises(weft.WeftError, match="index"):
        weft.interpret(from_onnx(model))["main"](np.int32([[1, -1]]))
