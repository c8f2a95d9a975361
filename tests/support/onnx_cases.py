"""For each operator of ONNX, a function that draws a use of it. See `onnx_draws`.

A draw avoids what the definition leaves open, and the faults of the peers that comments name.
"""

import math

import numpy as np
from onnx import TensorProto, numpy_helper

from support.onnx_draws import Fixed, Static, Use

CASES = {}


def case(names):
    def register(function):
        CASES.update(dict.fromkeys(names.split(), function))
        return function

    return register


# Elementwise operators


@case(
    """Abs Asinh Atan BitwiseNot Ceil Cos Cosh Erf Exp Expm1 Floor HardSwish Identity IsNaN Mish Neg
    Not Relu Round Sigmoid Sign Sin Sinh Size Softplus Softsign Tanh"""
)
def unary(d):
    # The reference fails on a scalar Softsign.
    return Use(d.data(d.shape(int(d.schema.name == "Softsign"))))


@case("Acos Asin Atanh Log1p Tan")
def within_one(d):
    return Use(d.data(d.shape(0), -0.99, 0.99))


@case("Acosh Log Reciprocal Sqrt")
def above_one(d):
    return Use(d.data(d.shape(0), 1, 9))


@case("Celu Elu Gelu HardSigmoid LeakyRelu Selu Shrink Swish ThresholdedRelu")
def activation(d):
    numbers = {name: d.option(name, 0.3, 1.7) for name in "alpha beta gamma bias lambd".split()}
    x = d.floats(d.shape(0))
    return Use(x, approximate=d.option("approximate", "none", "tanh"), **numbers)


@case("GeGLU SwiGLU")
def gated(d):
    shape = d.shape()
    options = {"alpha": d.option("alpha", 1.7), "approximate": d.option("approximate", "tanh")}
    return Use(d.floats(shape), d.floats(shape), **options)


@case("IsInf")
def is_inf(d):
    x = d.rng.choice(np.float32([np.inf, -np.inf, np.nan, 1]), d.shape())
    return Use(x, detect_negative=d.maybe(0), detect_positive=d.maybe(0))


@case(
    """Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less
    LessOrEqual Mod Mul Or Pow Sub Xor"""
)
def binary(d):
    shape, name = d.shape(0), d.schema.name
    shapes = [d.broadcasting(shape), d.broadcasting(shape)]
    named = {"direction": d.choice("LEFT", "RIGHT")}
    if d.has("broadcast"):  # Neither peer reads `axis`; see test_onnx_definitions.
        shapes, named["broadcast"] = [shape, shape[d.int(0, len(shape)) :]], 1
    named["fmod"] = 1 if d.dtype.startswith("float") and d.version < 28 else d.maybe(1)
    first = d.data(shapes[0], *((1, 3) if name == "Pow" else (-9, 9)))
    second = d.data(shapes[1], *((1, 4) if name in ("BitShift", "Div", "Mod", "Pow") else (-3, 3)))
    if name in ("Div", "Mod") and not d.dtype.startswith("u"):
        second = np.asarray(second * d.choice(1, -1))
    return Use(first, second, **named)


@case("Max Mean Min Sum")
def variadic(d):
    shape = d.shape(0)
    others = [d.broadcasting(shape) if d.version >= 8 else shape for _ in range(d.int(0, 3))]
    return Use(*map(d.data, [shape, *others]))


@case("Where")
def where(d):
    shape = d.shape(0)
    return Use(d.data(d.broadcasting(shape)), *(d.floats(d.broadcasting(shape)) for _ in "xy"))


@case("Clip")
def clip(d):
    low, high = (d.maybe(d.data(())) for _ in "ab")
    if d.version < 13 and low is not None and high is not None:
        low, high = np.asarray(min(low, high)), np.asarray(max(low, high))
    return Use(d.data(d.shape()), min=low, max=high)


@case("PRelu")
def prelu(d):
    shape = d.shape()
    return Use(d.data(shape), d.data(d.broadcasting(shape) if d.version >= 7 else [1]))


@case("Cast CastLike")
def cast(d):
    to, like = d.choice(
        (TensorProto.FLOAT, "float32"), (TensorProto.INT32, "int32"), (TensorProto.BOOL, "bool")
    )
    inputs = [d.data(d.shape(0))] + [np.zeros(1, like)] * (d.schema.name == "CastLike")
    return Use(*inputs, to=to, saturate=d.maybe(1), round_mode=d.maybe("up"))


@case("BitCast")
def bit_cast(d):
    return Use(d.indices(d.shape(), 0, 2**30, "int32"), to=TensorProto.FLOAT)


# Reductions


@case(
    """ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd
    ReduceSum ReduceSumSquare"""
)
def reduce(d):
    shape, name = d.shape(1, 3), d.schema.name
    x = d.floats(shape, 1, 3) if "Log" in name or name == "ReduceL2" else d.data(shape, -2, 2)
    x = x.clip(-1, 1) if name == "ReduceProd" and x.dtype.kind != "f" else x
    return Use(
        x,
        axes=d.maybe(Fixed(d.axes(len(shape)))),
        keepdims=d.maybe(0),
        noop_with_empty_axes=d.maybe(1),
    )


@case("ArgMax ArgMin")
def search(d):
    shape = d.shape()
    options = {"keepdims": d.maybe(0), "select_last_index": d.maybe(1)}
    return Use(d.data(shape).round(), axis=d.maybe(d.axis(len(shape))), **options)


@case("CumProd CumSum LogCumSumExp")
def scan(d):
    shape = d.shape()
    options = {"exclusive": d.maybe(1), "reverse": d.maybe(1)}
    return Use(d.data(shape), axis=Fixed(d.axis(len(shape))), **options)


@case("TopK")
def top_k(d):
    shape = d.shape()
    axis = d.axis(len(shape))
    k = d.int(1, shape[axis])
    options = {"largest": d.maybe(0), "sorted": d.maybe(1)}
    return Use(d.data(shape), k=k, K=Static([k]), axis=axis, outputs=2, **options)


@case("Unique")
def unique(d):
    shape = d.shape(1, 3)
    x = d.indices(shape, 0, 2)
    return Use(x, axis=d.maybe(d.axis(len(shape))), sorted=d.maybe(0))


# Norms


@case("Hardmax LogSoftmax Softmax LpNormalization")
def along_axis(d):
    shape = d.shape(2)
    return Use(d.floats(shape), axis=d.maybe(d.axis(len(shape))), p=d.maybe(1))


@case("BatchNormalization")
def batch_norm(d):
    shape = [d.int(2, 4), *d.shape(1, 3)]
    spatial = d.option("spatial", 0) if d.version >= 7 else d.maybe(1)
    training = d.option("training_mode", 1)
    parameters = [d.floats(shape[1 : None if spatial == 0 else 2], 0.5) for _ in range(4)]
    return Use(
        d.floats(shape),
        *parameters,
        epsilon=d.maybe(0.1),
        momentum=d.maybe(0.7) if training or d.version < 9 else d.maybe(0.9),
        spatial=spatial,
        is_test=1,
        training_mode=training,
        outputs=3 if training else 1,
    )


@case("GroupNormalization InstanceNormalization")
def group_norm(d):
    groups = d.int(1, 3)
    shape = [d.int(1, 3), groups * d.int(1, 3), d.int(2, 4), *d.shape(0, 2)]
    count = groups if d.version == 18 else shape[1]
    options = {"num_groups": groups, "epsilon": d.maybe(0.1), "stash_type": d.maybe(1)}
    return Use(d.floats(shape), d.floats([count]), d.floats([count]), **options)


@case("LayerNormalization RMSNormalization")
def layer_norm(d):
    shape = [*d.shape(0, 3), d.int(3, 6)]
    axis = d.axis(len(shape), 0)
    sizes = d.choice(shape[axis:], d.broadcasting(shape[axis:]) or [1])
    options = {"axis": axis, "epsilon": d.maybe(0.1), "stash_type": d.maybe(1)}
    return Use(d.floats(shape), d.floats(sizes), B=d.maybe(d.floats(sizes)), **options)


@case("MeanVarianceNormalization")
def standardize(d):
    return Use(d.floats(d.ints(4, 3, 5)), axes=d.maybe([1, 3]), epsilon=d.maybe(0.1))


@case("LRN")
def lrn(d):
    options = {name: d.maybe(0.6) for name in ("alpha", "beta", "bias")}
    # ONNX Runtime takes only odd sizes and images.
    return Use(d.floats(d.shape(4, 4)), size=d.choice(1, 3, 5), **options)


@case("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def loss(d):
    batch, classes, *rest = [d.int(4, 6), d.int(2, 4), *d.shape(0, 2)]
    targets = d.indices([batch, *rest], 0, classes - 1)
    targets.flat[0] = 1
    return Use(
        d.floats([batch, classes, *rest]),
        targets,
        d.maybe(d.floats([classes], 0.5)),
        reduction=d.option("reduction", "none", "sum"),
        ignore_index=d.maybe(0),
    )


# Products


@case("MatMul")
def matmul(d):
    batch, (m, k, n) = d.shape(0, 2), d.ints(3, 1, 5)
    a = d.choice([k], [*d.broadcasting(batch), m, k], [*batch, m, k])
    return Use(d.data(a), d.data(d.choice([k], [k, n], [*d.broadcasting(batch), k, n])))


@case("Gemm")
def gemm(d):
    (m, k, n), flips = d.ints(3, 1, 5), [d.maybe(1), d.maybe(1)]
    a, b = (d.floats(s[::-1] if f else s) for s, f in zip(([m, k], [k, n]), flips, strict=True))
    c = d.floats(d.broadcasting([m, n]))
    return Use(
        a,
        b,
        d.maybe(c) if d.version >= 11 else c,
        alpha=d.maybe(0.3),
        beta=d.option("beta", 0.0, 1.7),
        transA=flips[0],
        transB=flips[1],
        broadcast=1,
    )


@case("Einsum")
def einsum(d):
    equation = d.choice("ij,jk", "bij, bjk -> bki", "ii->i", "...i,...i", "ij,jk,kl->li", "ij->")
    sizes = {letter: d.int(1, 4) for letter in "bijkl."}
    terms = equation.replace("...", ".").replace(" ", "").partition("->")[0].split(",")
    return Use(*(d.floats([sizes[each] for each in term]) for term in terms), equation=equation)


# Windows


def window(d, rank, automatic=("VALID", "SAME_UPPER", "SAME_LOWER")):
    """The sizes of an image, and the attributes of a window that fits it."""
    kernel, strides = d.ints(rank, 1, 3), d.maybe(d.ints(rank, 1, 3))
    named = {
        "kernel_shape": kernel,
        "strides": strides,
        "auto_pad": d.option("auto_pad", *automatic),
    }
    if d.coin():
        named["auto_pad"], named["pads"] = None, [d.int(0, size - 1) for size in kernel * 2]
    if str(named["auto_pad"]).startswith("SAME"):
        # ONNX Runtime is wrong here with dilations, and if a stride is longer than the window.
        named["strides"] = strides and list(map(min, strides, kernel))
    else:
        named["dilations"] = d.option("dilations", d.ints(rank, 1, 2))
    return d.ints(rank, 5, 8), named


@case("Conv ConvTranspose")
def convolution(d):
    rank, group = d.int(1, 3), d.int(1, 2)
    sizes, named = window(d, rank)
    inputs, outputs, kernel = d.int(1, 3), d.int(1, 3), named["kernel_shape"]
    weight = [outputs * group, inputs, *kernel]
    if d.schema.name == "ConvTranspose":
        weight, strides = [inputs * group, outputs, *kernel], named["strides"] or [1] * rank
        if not named["auto_pad"]:
            named["output_padding"] = d.maybe([d.int(0, stride - 1) for stride in strides])
        if not named.get("pads") and named["auto_pad"] != "VALID" and d.coin():
            rows = zip(sizes, strides, kernel, strict=True)
            named["output_shape"] = [(n - 1) * s + k - d.int(0, 3) for n, s, k in rows]
    named["kernel_shape"] = d.maybe(kernel)
    x, bias = d.floats([d.int(1, 2), inputs * group, *sizes]), d.floats([outputs * group])
    return Use(x, Static(d.floats(weight)), d.maybe(bias), group=group, **named)


def window_counts(sizes, named):
    rank = len(sizes)
    pads = named.get("pads") or [0] * 2 * rank
    steps = [named.get(name) or [1] * rank for name in ("strides", "dilations")]
    rows = zip(sizes, pads, pads[rank:], named["kernel_shape"], *steps, strict=False)
    return [(n + a + b - (k - 1) * gap - 1) // s + 1 for n, a, b, k, s, gap in rows]


@case("DeformConv")
def deformable(d):
    sizes, named = window(d, 2, ())
    batch, group, offset_group = d.ints(3, 1, 2)
    taps, counts = offset_group * math.prod(named["kernel_shape"]), window_counts(sizes, named)
    return Use(
        d.floats([batch, 4, *sizes]),
        Static(d.floats([2, 4 // group, *named["kernel_shape"]])),
        d.floats([batch, taps * 2, *counts]),
        d.maybe(d.floats([2])),
        d.maybe(d.floats([batch, taps, *counts])),
        group=group,
        offset_group=offset_group,
        **named,
    )


@case("AveragePool LpPool MaxPool")
def pool(d):
    sizes, named = window(d, d.int(1, 3))
    named |= {name: d.option(name, 1) for name in ("count_include_pad", "storage_order")}
    is_refused = named["auto_pad"] == "VALID" or (
        named["count_include_pad"] and named.get("dilations")
    )
    x = d.floats([*d.ints(2, 1, 2), *sizes])
    return Use(x, ceil_mode=None if is_refused else d.maybe(1), p=d.option("p", 1, 3), **named)


@case("GlobalAveragePool GlobalLpPool GlobalMaxPool")
def global_pool(d):
    return Use(d.floats(d.shape(3, 5)), p=d.option("p", 1, 3))


@case("MaxUnpool")
def unpool(d):
    shape, pads = [*d.ints(2, 1, 2), *d.ints(2, 2, 4)], d.maybe([1, 0, 0, 1])
    full = [*shape[:2], *(size * 2 - bool(pads) for size in shape[2:])]
    places = d.rng.permutation(math.prod(full))[: math.prod(shape)].reshape(shape)
    options = {"kernel_shape": [2, 2], "strides": [2, 2], "pads": pads}
    return Use(d.floats(shape), places, d.maybe(Static(full)), **options)


@case("Col2Im")
def col2im(d):
    sizes, named = window(d, 2, ())  # In three dimensions, ONNX Runtime differs from the reference.
    kernel, count = named["kernel_shape"], math.prod(window_counts(sizes, named))
    x = d.floats([d.int(1, 2), d.int(1, 2) * math.prod(kernel), count])
    return Use(x, Static(sizes), Static(kernel), **named)


# Sampling of images


@case("Resize Upsample")
def resize(d):
    shape, grows = [*d.ints(2, 1, 2), *d.ints(2, 5, 9)], d.schema.name == "Upsample"
    factors = [1.0, 1.2, 1.5, 2.0, 3.0] + [0.5, 0.6, 0.75] * (not grows)
    scales = np.float32([1, 1, d.choice(*factors), d.choice(*factors)])
    # Images are large enough to change their size. If it stays, ONNX Runtime only copies.
    if d.version < 11:
        named = {"height_scale": float(scales[2]), "width_scale": float(scales[3])}
        return Use(d.floats(shape), scales=Static(scales), mode=d.maybe("linear"), **named)
    modes = [
        "half_pixel",
        "pytorch_half_pixel",
        "align_corners",
        "asymmetric",
        "tf_crop_and_resize",
    ]
    modes += {11: ["tf_half_pixel_for_nn"], 19: ["half_pixel_symmetric"]}.get(d.version, [])
    named = {
        "mode": d.option("mode", "linear", "cubic"),
        "coordinate_transformation_mode": d.choice(None, *modes),
        "nearest_mode": d.option("nearest_mode", "floor", "ceil", "round_prefer_ceil"),
        "cubic_coeff_a": d.maybe(-0.5),
        "axes": d.option("axes", [2, 3], [3, 2]),
    }
    if named["coordinate_transformation_mode"] == "half_pixel_symmetric":
        named["mode"] = named["mode"] or "linear"  # Rounding errors would decide its many ties.
    named["antialias"] = d.maybe(1) if named["mode"] else None
    named["exclude_outside"] = d.maybe(1) if named["mode"] == "cubic" else None
    chosen, nothing = named["axes"] or [0, 1, 2, 3], Static(np.float32([]))
    if named["coordinate_transformation_mode"] == "tf_crop_and_resize":
        scales[2:] = np.where(scales[2:] == 1, 2, scales[2:])  # ONNX Runtime would skip the axis.
        roi = np.float32([[0, 0, 0.13, -0.21], [1, 1, 0.87, 1.17]])[:, chosen].ravel()
        named |= {
            "roi": Fixed(roi.astype("float16").astype("float32")),
            "extrapolation_value": d.maybe(7.0),
        }
    elif d.version == 11:
        named["roi"] = nothing
    if d.coin():
        return Use(d.floats(shape), scales=Static(scales[chosen]), **named)
    if named["axes"]:
        named["keep_aspect_ratio_policy"] = d.choice(None, "not_larger", "not_smaller")
    changed = [size + d.choice(-3, -1, 2, 7) for size in shape[2:]]
    sizes = Static(np.int64([*shape[:2], *changed])[chosen])
    return Use(d.floats(shape), scales=nothing if d.version == 11 else None, sizes=sizes, **named)


@case("GridSample")
def grid_sample(d):
    rank = d.int(2, 3) if d.version >= 20 else 2
    modes = (
        ["linear", "nearest", "cubic"] if d.version >= 20 else ["bilinear", "nearest", "bicubic"]
    )
    return Use(
        d.floats([2, d.int(1, 2), *d.ints(rank, 2, 5)]),
        Static(d.floats([2, *d.ints(rank, 1, 3), rank], -1.4, 1.4)),
        mode=d.choice(None, *modes[: 5 - rank]),
        padding_mode=d.choice(None, "border", "reflection"),
        align_corners=d.maybe(1),
    )


@case("AffineGrid")
def affine_grid(d):
    rank = d.int(2, 3)
    size = Static([2, 1, *d.ints(rank, 2, 4)])
    return Use(Static(d.floats([2, rank, rank + 1])), size, align_corners=d.maybe(1))


def boxes(d, count, limit):
    corners = d.floats([count, 2], 0, limit / 2)
    far = corners + d.floats([count, 2], 1, limit / 2)
    return np.concatenate([corners, far], 1).astype("float16").astype("float32")


@case("RoiAlign")
def roi_align(d):
    return Use(
        d.floats([2, 2, 8, 9]),
        boxes(d, 3, 10),
        d.indices([3], 0, 1),
        mode=d.maybe("avg"),
        output_height=d.maybe(3),
        output_width=d.maybe(2),
        sampling_ratio=d.maybe(2),
        spatial_scale=d.maybe(0.75),
        coordinate_transformation_mode=d.maybe("output_half_pixel"),
    )


@case("MaxRoiPool")
def roi_pool(d):
    rois = np.concatenate([d.indices([3, 1], 0, 1, "float32"), boxes(d, 3, 10)], 1)
    options = {"pooled_shape": d.ints(2, 1, 3), "spatial_scale": d.maybe(0.75)}
    return Use(d.floats([2, 2, 8, 9]), rois, **options)


@case("NonMaxSuppression")
def suppress(d):
    return Use(
        boxes(d, 14, 10).reshape(2, 7, 4),
        d.floats([2, 3, 7], 0, 1),
        d.maybe(Static([d.int(1, 5)])),
        d.maybe(Static(np.float32([0.3]))),
        d.maybe(Static(np.float32([0.4]))),
        center_point_box=d.maybe(1),
    )


# Shapes


@case("Shape")
def shape_of(d):
    return Use(d.data(d.shape()), start=d.maybe(d.int(-5, 5)), end=d.maybe(d.int(-5, 5)))


@case("Reshape")
def reshape(d):
    shape, allowzero = d.shape(2), d.option("allowzero", 1)
    wanted = d.choice([-1], shape[::-1], [shape[0], -1, 1], [shape[0] if allowzero else 0, -1])
    if allowzero and d.coin():
        shape, wanted = [*shape, 0], [0, 7]
    return Use(d.data(shape), Static(wanted), allowzero=allowzero)


@case("Flatten")
def flatten(d):
    shape = d.shape()
    return Use(d.data(shape), axis=d.maybe(d.choice(len(shape), d.axis(len(shape)))))


@case("Squeeze Unsqueeze")
def squeeze(d):
    shape = d.shape()
    axes = d.axes(len(shape))
    if d.schema.name == "Unsqueeze":
        return Use(d.data(shape[len(axes) :]), axes=Fixed(axes))
    for axis in axes:
        shape[axis] = 1
    return Use(d.data(shape), axes=d.maybe(Fixed(axes)))


@case("Transpose")
def transpose(d):
    shape = d.shape()
    return Use(d.data(shape), perm=d.maybe(d.rng.permutation(len(shape))))


@case("Concat")
def concat(d):
    shape = d.shape()
    axis = d.axis(len(shape))
    shapes = [
        np.where(np.arange(len(shape)) == axis % len(shape), n, shape) for n in d.ints(3, 0, 3)
    ]
    return Use(*map(d.data, shapes[: d.int(1, 3)]), axis=axis)


@case("Split")
def split(d):
    shape, lengths = d.shape(), d.maybe(d.ints(3, 0, 3))
    axis, is_counted = d.axis(len(shape)), d.has("num_outputs") and not lengths
    shape[axis] = sum(lengths) if lengths else 3 * d.int(3, 4) - is_counted * d.coin()
    options = {"split": lengths and Static(lengths), "num_outputs": 3 if is_counted else None}
    return Use(d.data(shape), axis=axis, outputs=3, **options)


@case("Expand")
def expand(d):
    shape = d.shape()
    return Use(d.data(d.broadcasting(shape)), Static(np.int64(d.broadcasting(shape))))


@case("Tile")
def tile(d):
    shape = d.shape()
    return Use(d.data(shape), Static(d.ints(len(shape), 0, 3)))


@case("Slice")
def slice_of(d):
    shape = d.shape()
    axes = d.maybe(d.axes(len(shape)))
    count = len(axes or shape)
    steps = d.option("steps", [d.choice(-3, -1, 1, 2) for _ in range(count)])
    starts = [d.choice(d.int(-7, 7), 0, 2**63 - 1) for _ in range(count)]
    ends = [
        d.choice(d.int(-7, 7), 2**63 * np.sign(s).item() - (s > 0)) for s in steps or [1] * count
    ]
    named = {"axes": axes and Fixed(axes), "steps": steps and Static(steps)}
    return Use(d.data(shape), starts=Static(starts), ends=Static(ends), **named)


@case("Pad")
def pad(d):
    shape = d.ints(d.int(1, 3), 4, 6)
    axes = d.option("axes", d.axes(len(shape)))
    mode = d.choice(None, "reflect", "edge", *["wrap"] * (d.version >= 19))
    pads = d.ints(2 * len(axes or shape), -1, 2)
    named = {"axes": axes and Fixed(axes), "value": d.maybe(1.5)}
    x = d.floats(shape)
    return Use(x, pads=Static(pads), constant_value=d.maybe(d.floats(())), mode=mode, **named)


@case("CenterCropPad")
def center_crop_pad(d):
    shape = d.shape()
    axes = d.maybe(d.axes(len(shape)))
    return Use(d.floats(shape), Static(d.ints(len(axes or shape), 1, 7)), axes=axes)


@case("DepthToSpace SpaceToDepth")
def blocks(d):
    size = d.int(1, 3)
    shape = np.multiply(d.ints(4, 1, 2), [1, size * size, size, size])
    return Use(d.floats(shape), blocksize=size, mode=d.maybe("CRD"))


@case("ReverseSequence")
def reverse_sequence(d):
    shape, batch = d.shape(2), d.coin()
    lengths = d.indices([shape[batch]], 1, shape[1 - batch])
    return Use(d.data(shape), lengths, batch_axis=batch, time_axis=1 - batch)


# Indexing


def index_type(d):
    return d.choice("int32", "int64")


@case("Gather")
def gather(d):
    shape = d.shape()
    axis = d.axis(len(shape))
    indices = d.indices(d.shape(0, 2), -shape[axis], shape[axis] - 1, index_type(d))
    return Use(d.data(shape), indices, axis=axis)


@case("GatherElements Scatter ScatterElements")
def elements(d):
    shape = d.shape()
    axis = d.axis(len(shape))
    distinct = d.rng.random(shape).argsort(axis) - shape[axis] * d.coin()
    indices = distinct[tuple(slice(d.int(1, size)) for size in shape)].astype(index_type(d))
    updates = None if d.schema.name == "GatherElements" else d.floats(indices.shape)
    return Use(d.floats(shape), indices, updates, axis=axis, reduction=reduction(d))


def reduction(d):
    return d.option("reduction", "add", "mul", *["max", "min"] * (d.version >= 18))


@case("GatherND")
def gather_nd(d):
    shape, batch = d.shape(2), d.option("batch_dims", 1)
    outer = [*shape[: batch or 0], *d.shape(0, 2)]
    sizes = shape[batch or 0 :][: d.int(1, 3)]
    indices = np.stack([d.indices(outer, -size, size - 1) for size in sizes], -1)
    return Use(d.data(shape), Static(indices), batch_dims=batch)


@case("ScatterND")
def scatter_nd(d):
    shape = d.shape()
    depth = d.int(1, len(shape))
    indices = d.rng.permutation(list(np.ndindex(*shape[:depth])))[:3]
    updates = d.floats([len(indices), *shape[depth:]])
    return Use(d.floats(shape), Static(indices), updates, reduction=reduction(d))


@case("TensorScatter")
def tensor_scatter(d):
    mode, axis = d.maybe("circular"), d.maybe(1)
    update = d.floats([2, 2, 5, 3] if axis else [2, 5, 2, 3])
    starts = d.maybe(d.indices([2], 0, 9 if mode else 3))
    return Use(d.floats([2, 5, 5, 3]), update, starts, mode=mode, axis=axis)


@case("NonZero")
def non_zero(d):
    return Use(d.data(d.shape(), -1, 1).round() if d.dtype != "bool" else d.data(d.shape()))


@case("Compress")
def compress(d):
    shape = d.shape()
    axis = d.maybe(d.axis(len(shape)))
    size = math.prod(shape) if axis is None else shape[axis]
    return Use(d.data(shape), d.indices([d.int(1, size)], 0, 1, "bool"), axis=axis)


# Creation


@case("ConstantOfShape")
def constant_of_shape(d):
    value = d.maybe(numpy_helper.from_array(np.int32([7])))
    return Use(Static(np.int64(d.ints(d.int(0, 3), 0, 3))), value=value)


@case("EyeLike")
def eye_like(d):
    return Use(d.floats(d.shape(2, 2)), k=d.maybe(d.int(-3, 3)), dtype=d.maybe(TensorProto.INT64))


@case("Range")
def range_of(d):
    step = np.asarray(d.data((), 1, 2) * d.choice(1, -1))
    return Use(d.data((), -9, 9), d.data((), -9, 9), step, stash_type=d.maybe(1))


@case("OneHot")
def one_hot(d):
    shape = d.shape(1, 3)
    indices = d.indices(shape, -5 if d.version >= 11 else 0, 5)
    axis = d.maybe(d.axis(len(shape) + 1))
    return Use(indices, np.int64(4), Static(d.floats([2])), axis=axis)


@case("Trilu")
def trilu(d):
    return Use(d.data(d.shape(2)), d.maybe(d.indices((), -4, 4)), upper=d.maybe(0))


# Signals


@case("BlackmanWindow HammingWindow HannWindow")
def cosine_window(d):
    named = {"alpha": d.maybe(0.6), "beta": d.maybe(0.3), "periodic": d.maybe(0)}
    return Use(d.indices((), 3, 20), output_datatype=d.maybe(TensorProto.DOUBLE), **named)


@case("MelWeightMatrix")
def mel(d):
    sizes = d.indices((), 4, 20), np.int64(d.choice(16, 64, 400)), np.int64(8000)
    edges = d.floats((), 0, 300), d.floats((), 2000, 4000)
    return Use(*sizes, *edges, output_datatype=d.maybe(TensorProto.DOUBLE))


@case("DFT")
def dft(d):
    shape, inverse, onesided = d.ints(3, 2, 9), d.maybe(1), d.maybe(1)
    parts, length = (2 if inverse else 1) if onesided else d.int(1, 2), d.indices((), 2, 12)
    if inverse and onesided:  # ONNX Runtime is wrong where it has to drop bins or add some.
        shape = [length // 2 + 1] * 3
    return Use(
        Static(d.floats([*shape, parts])),
        d.maybe(length),
        axis=d.maybe(Fixed(d.choice(1, 2, -2))),
        inverse=inverse,
        onesided=onesided,
    )


@case("STFT")
def stft(d):
    length, onesided = d.int(2, 9), d.maybe(0)
    window = d.maybe(d.floats([length]))
    frame = np.int64(length) if window is None else d.maybe(np.int64(length))
    signal = Static(d.floats([2, d.int(9, 30), 1]))
    return Use(signal, d.indices((), 1, 4), window, frame, onesided=onesided)


# Sequence models


@case("GRU LSTM RNN")
def recurrent(d):
    gates, functions = {"RNN": (1, 1), "GRU": (3, 2), "LSTM": (4, 3)}[d.schema.name]
    steps, batch, size, hidden = d.int(1, 7), *d.ints(3, 1, 3)
    direction = d.choice(None, "reverse", "bidirectional")
    ways = 1 + (direction == "bidirectional")
    named = {name: d.maybe(d.floats([ways, batch, hidden])) for name in ("initial_h", "initial_c")}
    if d.coin():
        named["activations"] = ["HardSigmoid"] * functions * ways
        named["activation_alpha"] = d.floats([functions * ways], 0.1, 0.5)
        named["activation_beta"] = d.floats([functions * ways], 0.1, 0.5)
    return Use(
        d.floats([steps, batch, size]),
        Static(d.floats([ways, gates * hidden, size], -1, 1)),
        Static(d.floats([ways, gates * hidden, hidden], -1, 1)),
        d.maybe(d.floats([ways, 2 * gates * hidden], -1, 1)),
        d.maybe(d.indices([batch], 0, steps, "int32")),
        P=d.maybe(d.floats([ways, 3 * hidden], -1, 1)),
        hidden_size=hidden,
        direction=direction,
        clip=d.maybe(1.5),
        input_forget=d.maybe(1),
        linear_before_reset=d.maybe(1),
        layout=d.maybe(0),  # ONNX Runtime has no other; ONNX's node tests have.
        output_sequence=d.maybe(1),
        **named,
    )


@case("Attention")
def attention(d):
    batch, shared, rows, columns, features, width = d.ints(6, 1, 4)
    heads, past, is_flat = shared * d.int(1, 2), d.choice(0, 0, 3), d.coin()

    rows = max(rows, min(columns, 2))  # ONNX Runtime does not mask a single query's new keys.

    def operand(count, length, size):
        return d.floats([batch, length, count * size] if is_flat else [batch, count, length, size])

    sizes = [*d.broadcasting([batch, heads]), rows, past + columns]
    named = {"attn_mask": d.choice(None, d.floats(sizes), d.indices(sizes, 0, 3, "bool"))}
    if past:
        named["past_key"] = d.floats([batch, shared, past, features])
        named["past_value"] = d.floats([batch, shared, past, width])
    else:
        named["nonpad_kv_seqlen"] = d.maybe(d.indices([batch], 1, columns))
    if is_flat:
        named |= {"q_num_heads": heads, "kv_num_heads": shared}
    causal = d.maybe(1)
    return Use(
        operand(heads, rows, features),
        operand(shared, columns, features),
        operand(shared, columns, width),
        is_causal=causal,
        scale=d.maybe(0.4),
        softcap=d.choice(None, None, 2.0),
        softmax_precision=d.maybe(TensorProto.FLOAT),
        qk_matmul_output_mode=d.choice(None, 1, 3),
        left_window_size=d.maybe(1),
        right_window_size=None if causal else d.maybe(1),
        outputs=[True, bool(past), bool(past), True] if d.coin() else 3 if past else 1,
        **named,
    )


@case("RotaryEmbedding")
def rotary(d):
    batch, length, heads = d.ints(3, 1, 3)
    used, positions = d.maybe(4), d.maybe(d.indices([batch, length], 0, 6))
    table = [*([batch, length] if positions is None else [7]), (used or 6) // 2]
    return Use(
        d.floats(d.choice([batch, heads, length, 6], [batch, length, heads * 6])),
        d.floats(table),
        d.floats(table),
        positions,
        num_heads=heads,
        rotary_embedding_dim=used,
        interleaved=d.maybe(1),
    )
