"""Uses of the operators that ONNX Runtime defines, and runs on the CPU. See `onnx_draws`."""

import numpy as np

from support import onnx_cases
from support.onnx_draws import Fixed, Static, Use

CASES = {}


def case(names, domain="com.microsoft"):
    def register(function):
        CASES.update({(domain, name): function for name in names.split()})
        return function

    return register


case("Trilu")(onnx_cases.trilu)
case("GatherND")(onnx_cases.gather_nd)
case("GridSample")(onnx_cases.grid_sample)
case("DynamicSlice", "")(onnx_cases.slice_of)


@case("Gelu QuickGelu ScaledSiLU")
@case("Affine ParametricSoftplus ScaledTanh ThresholdedRelu", "")
def activation(d):
    return Use(d.floats(d.shape()), alpha=d.choice(1.0, 0.7), beta=0.4)


@case("Scale ImageScaler", "")
def scaler(d):
    return Use(d.floats([2, 3, 2, 4]), scale=d.maybe(0.3), bias=d.floats([3]))


@case("Crop", "")
def crop(d):
    return Use(d.floats([1, 2, 7, 8]), border=d.ints(4, 0, 2), scale=d.maybe(d.ints(2, 1, 3)))


@case("MeanVarianceNormalization", "")
def standardize(d):
    options = {"across_channels": d.coin(), "normalize_variance": d.coin()}
    return Use(d.floats(d.ints(4, 2, 4)), **options)


@case("LayerNormalization SimplifiedLayerNormalization", "")
def layer_norm(d):
    shape = [*d.shape(0, 3), d.int(3, 6)]
    axis = d.axis(len(shape), 0)
    bias = d.maybe(d.floats(shape[axis:]))
    return Use(d.floats(shape), d.floats(shape[axis:]), B=bias, axis=axis, epsilon=d.maybe(0.1))


@case("BiasGelu FastGelu")
def bias_gelu(d):
    shape = d.shape()
    bias = d.floats(shape[-1:])
    return Use(d.floats(shape), bias if d.schema.name == "BiasGelu" else d.maybe(bias))


@case("GatedAdd")
def gated_add(d):
    shape = d.shape(2)
    return Use(d.floats(shape), d.floats(shape), 2 ** d.indices([*shape[:-1], 1], 0, 2, "float32"))


@case("GatedRMSNorm")
def gated_norm(d):
    shape, options = (
        [*d.shape(1, 2), 6],
        {"activation": d.maybe("sigmoid"), "epsilon": d.maybe(0.1)},
    )
    return Use(d.floats(shape), d.floats([3]), d.floats(shape), **options)


@case("SkipLayerNormalization SkipSimplifiedLayerNormalization")
def skip_norm(d):
    shape = [*d.ints(2, 1, 3), d.int(3, 6)]
    return Use(
        d.floats(shape),
        d.floats(d.choice(shape, shape[1:], [1, *shape[1:]])),
        d.floats(shape[2:]),
        beta=d.maybe(d.floats(shape[2:])),
        bias=d.maybe(d.floats(shape[2:])),
        epsilon=d.maybe(0.1),
        outputs=d.choice(1, 4, [True, False, False, True]),
    )


@case("EmbedLayerNormalization")
def embedding(d):
    shape, has_segments = d.ints(2, 1, 4), d.coin()
    return Use(
        d.indices(shape, 0, 8, "int32"),
        d.indices(shape, 0, 1, "int32") if has_segments else None,
        Static(d.floats([9, 5])),
        Static(d.floats([6, 5])),
        Static(d.floats([2, 5])) if has_segments else None,
        Static(d.floats([5])),
        Static(d.floats([5])),
        d.maybe(-np.sort(-d.indices(shape, 0, 1, "int32"))),
        d.maybe(d.indices([d.choice(1, shape[0]), shape[1]], 0, 5, "int32")),
        epsilon=d.maybe(0.1),
        mask_index_type=d.maybe(1),
        outputs=d.int(2, 3),
    )


@case("FusedMatMul TransposeMatMul")
def fused_matmul(d):
    batch, (m, k, n), named, operands = d.shape(1, 2), d.ints(3, 1, 4), {}, []
    for letter, sizes in (("A", [m, k]), ("B", [k, n])):
        flipped = named[f"trans{letter}"] = d.maybe(1)
        inside = named[f"transBatch{letter}"] = d.option("transBatchA", 1)
        rows, columns = sizes[::-1] if flipped else sizes
        operands.append(d.floats([rows, *batch, columns] if inside else [*batch, rows, columns]))
    return Use(*operands, alpha=d.maybe(0.3), **named)


@case("FusedGemm")
def fused_gemm(d):
    use = onnx_cases.gemm(d)
    name, parameters = d.choice(
        *((each, []) for each in ("Relu", "Sigmoid", "Softplus", "Softsign", "Tanh")),
        *((each, ["alpha"]) for each in ("Elu", "LeakyRelu", "ThresholdedRelu")),
        *((each, ["alpha", "beta"]) for each in ("HardSigmoid", "ScaledTanh")),
        ("Selu", ["alpha", "gamma"]),
    )
    use.named |= {f"activation_{each}": d.choice(0.3, 0.8) for each in parameters}
    return Use(*use.inputs, activation=name, **use.named)


@case("FusedConv")
def fused_convolution(d):
    sizes, named = onnx_cases.window(d, 2, ())
    name, parameters = d.choice(
        *((each, None) for each in ("Relu", "Sigmoid", "Tanh")),
        ("LeakyRelu", [0.2]),
        ("Clip", [-1.0, 2.0]),
        ("HardSigmoid", [0.3, 0.4]),
    )
    return Use(
        d.floats([2, 4, *sizes]),
        Static(d.floats([6, 2, *named["kernel_shape"]])),
        d.maybe(d.floats([6])),
        d.maybe(d.floats([2, 6, *onnx_cases.window_counts(sizes, named)])),
        group=2,
        activation=name,
        activation_params=parameters,
        **named,
    )


def attention_options(d, batch, heads, rows, columns, with_starts=False):
    ends = d.indices([batch], 1, columns, "int32")
    masks = [ends, d.indices([batch, columns], 0, 1, "int32")]
    masks.append(d.indices([batch, rows, columns], 0, 1, "int32"))
    for mask in masks[1:]:
        mask[..., 0] = 1  # Adding the penalty to a whole row leaves only rounding error.
    masks += [Fixed(np.concatenate([ends, ends // 2 * (rows > 1)]))] * with_starts
    bias = d.floats([d.choice(1, batch), d.choice(1, heads), rows, columns])
    return d.choice(None, *masks), {
        "attention_bias": d.maybe(bias),
        "num_heads": heads,
        "scale": d.maybe(0.4),
        "unidirectional": d.maybe(1),
        "mask_filter_value": d.maybe(-1e6),
    }


@case("Attention")
def attention(d):
    batch, length, heads, features, size = d.ints(5, 1, 4)
    past = d.choice(0, 0, 3)
    hidden = [heads * features] * 2 + [heads * (features if past else d.choice(features, 5))]
    mask, named = attention_options(d, batch, heads, length, past + length, True)
    if past:  # ONNX Runtime refuses the two together.
        named["attention_bias"] = None
    return Use(
        d.floats([batch, length, size], -1, 1),
        Static(d.floats([size, sum(hidden)], -1, 1)),
        d.floats([sum(hidden)]),
        mask,
        d.floats([2, batch, heads, past, features]) if past else None,
        qkv_hidden_sizes=hidden if hidden[0] != hidden[2] else None,
        outputs=2 if past else 1,
        **named,
    )


@case("MultiHeadAttention")
def multi_head(d):
    batch, rows, columns, heads, features = d.ints(5, 1, 4)
    past, is_cached = d.choice((0, False), (0, True), (3, False))
    mask, named = attention_options(d, batch, heads, rows, past + columns)
    keys = [batch, heads, columns, features] if is_cached else [batch, columns, heads * features]
    if past:
        named |= {f"past_{x}": d.floats([batch, heads, past, features]) for x in ("key", "value")}
    return Use(
        d.floats([batch, rows, heads * features]),
        d.floats(keys),
        d.floats(keys),
        d.maybe(d.floats([3 * heads * features])),
        mask,
        outputs=1 if is_cached else d.choice(3, 3 if past else 1),
        **named,
    )


@case("GroupQueryAttention")
def group_query(d):
    """A prompt, perhaps with padding; one more token for each example; or a further prompt."""
    batch, length, past = d.choice((d.int(1, 3), 4, 0), (d.int(1, 3), 1, 5), (1, 3, 4))
    shared, total = d.int(1, 2), past + length
    heads, ends = shared * d.int(1, 3), d.indices([batch], 1, total, "int32")
    ends[0] = total
    operands = [d.floats([batch, length, count * 16], -1, 1) for count in (heads, shared, shared)]
    operands = d.choice(operands, [np.concatenate(operands, 2), None, None])
    capacity = d.choice(past, total + 2)
    caches = [d.floats([batch, shared, capacity, 16], -1, 1) for _ in "kv"]
    is_padded = ends.min() < length  # With a window, the rows of padding are unspecified.
    named = {"causal": d.maybe(1), "local_window_size": None if is_padded else d.maybe(2)}
    if d.coin():
        table = [12, 8]
        named |= {
            "do_rotary": 1,
            "cos_cache": d.floats(table, -1, 1),
            "sin_cache": d.floats(table, -1, 1),
        }
        named["rotary_interleaved"] = d.maybe(1)
        named["position_ids"] = d.maybe(d.indices([batch, length], 0, 6))
    return Use(
        *operands,
        *caches,
        ends - 1,
        np.int32(total),
        attention_bias=d.maybe(d.floats([batch, d.choice(1, heads), length, total])),
        head_sink=d.choice(None, None, d.floats([heads])),
        num_heads=heads,
        kv_num_heads=shared,
        scale=d.maybe(0.4),
        softcap=d.choice(None, None, 2.0),
        smooth_softmax=d.choice(None, None, 0, 1),
        outputs=3,
        **named,
    )


@case("RotaryEmbedding")
def rotary(d):
    (batch, length, heads), used = d.ints(3, 1, 3), d.maybe(4)
    return Use(
        d.floats(d.choice([batch, heads, length, 6], [batch, length, heads * 6])),
        d.choice(Fixed([2]), d.indices([1], 0, 3), d.indices([batch, length], 0, 6)),
        d.floats([7, (used or 6) // 2]),
        d.floats([7, (used or 6) // 2]),
        num_heads=heads if used else d.maybe(heads),
        rotary_embedding_dim=used,
        interleaved=d.maybe(1),
    )
