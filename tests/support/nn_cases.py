"""The table's rows for `R.nn` and `R.grad`."""

import itertools

from support.operator_table import (
    EVERY,
    FLOATS,
    NONEMPTY,
    ODD,
    Case,
    Input,
    indices,
    torch,
)
from weft import ops

nn = ops.nn

IMAGES = (ODD | {"e": 8}, ODD | {"a": 0}, {"a": 1, "b": 1, "c": 5, "d": 3, "e": 6})
"""The sizes for operators with windows, which need room for them."""
POSITIVE = {"low": 0.5, "high": 2}
UNIT = {"low": -1, "high": 1}


def functional(name):
    return lambda *args, **keywords: getattr(torch.nn.functional, name)(*args, **keywords)


def call(name, **attributes):
    return lambda *operands: ops.operator_function(name)(*operands, **attributes)


def twin(name, *after, **keywords):
    return lambda *operands: functional(name)(*operands, *after, **keywords)


def channels_last(function):
    return lambda x, *rest: function(x.movedim(-1, 1), *rest).movedim(1, -1)


def pads(x, before, after, value=0):
    widths = [width for pair in reversed(list(zip(before, after, strict=True))) for width in pair]
    return functional("pad")(x, widths, value=value)


ACTIVATIONS = [
    Case("relu", nn.relu, ["a b"], twin("relu"), dtypes=(*FLOATS, "int8", "uint8", "int64")),
    Case("relu6", nn.relu6, [Input("a b", -8, 8)], twin("relu6")),
    Case("leakyrelu", call("nn.leakyrelu", alpha=0.2), ["a b"], twin("leaky_relu", 0.2)),
    # PyTorch's kernel gives NaN at infinity, unlike its formula.
    Case("gelu", nn.gelu, ["a b"], lambda x: x * torch.special.ndtr(x)),
    Case("gelu_tanh", nn.gelu_tanh, ["a b"], twin("gelu", approximate="tanh")),
    Case("silu", nn.silu, ["a b"], twin("silu")),
    Case("selu", nn.selu, ["a b"], twin("selu")),
    Case("softplus", call("nn.softplus", beta=2, threshold=5), ["a b"], twin("softplus", 2, 5)),
    Case("prelu", nn.prelu, ["a c b", "c"], twin("prelu")),
    Case("prelu-shared", nn.prelu, ["a c", "1"], twin("prelu")),
    Case("softmax", nn.softmax, [Input("a b", 90, 100)], twin("softmax", -1)),
    Case("softmax-first", call("nn.softmax", axis=0), ["a b 2"], twin("softmax", 0)),
    Case(
        "log_softmax",
        call("nn.log_softmax", axis=1),
        [Input("a e b", -60, 60)],
        twin("log_softmax", 1),
    ),
]


def batch_norm_twin(training):
    def run(x, gamma, beta, mean, variance):
        result = functional("batch_norm")(x, mean.clone(), variance.clone(), gamma, beta, training)
        if training:
            # PyTorch moves towards the unbiased variance; TVM, like ONNX, towards the biased one.
            mean = mean * 0.9 + x.mean((0, 2)) * 0.1
            variance = variance * 0.9 + x.var((0, 2), correction=0) * 0.1
        return result, mean, variance

    return run


def layer_norm_twin(x, gamma, beta):
    return functional("layer_norm")(x, gamma.shape, gamma, beta)


STATISTICS = ["a c b", "c", "c", "c", Input("c", **POSITIVE)]
NORMS = [
    Case("layer_norm", call("nn.layer_norm", axes=-1), ["a b e", "e", "e"], layer_norm_twin),
    Case(
        "layer_norm-large-mean",
        call("nn.layer_norm", axes=-1),
        [Input("a e", 999, 1001), "e", "e"],
        lambda *operands: layer_norm_twin(*[each.double() for each in operands]),
        dtypes=FLOATS[:2],
        tolerance=100,
    ),
    Case(
        "layer_norm-permuted",
        call("nn.layer_norm", axes=[2, 0], center=False),
        ["c a e", "e c", "e c"],
        lambda x, g, b: layer_norm_twin(x.permute(1, 2, 0), g, None).permute(2, 0, 1),
    ),
    Case(
        "rms_norm",
        nn.rms_norm,
        ["a e", "e"],
        lambda x, w: functional("rms_norm")(x, w.shape, w, 1e-5),
    ),
    Case(
        "group_norm",
        call("nn.group_norm", num_groups=2, channel_axis=1, axes=[2, 3]),
        ["a 6 c d", "6", "6"],
        lambda x, g, b: functional("group_norm")(x, 2, g, b),
    ),
    Case(
        "instance_norm",
        call("nn.instance_norm", channel_axis=-1, axes=[1]),
        ["a e 3", "3", "3"],
        channels_last(lambda x, g, b: functional("instance_norm")(x, weight=g, bias=b)),
        sizes=IMAGES[::2],
        special=False,
    ),
    Case(
        "batch_norm",
        call("nn.batch_norm", axis=1, training=False),
        STATISTICS,
        batch_norm_twin(False),
        special=False,
    ),
    Case(
        "batch_norm-training",
        call("nn.batch_norm", axis=1),
        STATISTICS,
        batch_norm_twin(True),
        sizes=(ODD,),
        special=False,
    ),
]


def attention_twin(q, k, v, bias=None, **options):
    q, k, v = (each.transpose(1, 2) for each in (q, k, v))
    attend = functional("scaled_dot_product_attention")
    return attend(q, k, v, bias, enable_gqa=True, **options).transpose(1, 2)


def windowed_twin(q, k, v):
    last = k.shape[1] - q.shape[1]
    seen = torch.ones(q.shape[1], k.shape[1], dtype=torch.bool).tril(last).triu(last - 2)
    return attention_twin(q, k, v, seen)


def packed_twin(q, k, v, starts, _):
    ends = itertools.pairwise(starts)
    parts = [attention_twin(q[:, i:j], k[:, i:j], v[:, i:j], is_causal=True) for i, j in ends]
    return torch.cat(parts, 1)


def attends(name, function, shapes, reference, **options):
    inputs = [Input(each, **UNIT) if isinstance(each, str) else each for each in shapes]
    return Case(name, function, inputs, reference, special=False, **options)


def fixed(*values, dtype="int32"):
    return Input(str(len(values)), dtype=dtype, make=lambda *_: values)


def paged_twin(q, key_pages, value_pages, table, mask):
    keys = key_pages[:, table].permute(1, 0, 2, 4, 3).flatten(2, 3)
    values = value_pages[:, table].transpose(0, 1).flatten(2, 3)
    logits = (q @ keys.mT).masked_fill(~mask.flatten(2)[:, None], -torch.inf)
    return logits.softmax(-1).nan_to_num() @ values, logits.logsumexp(-1)


PAGED = [
    "a 2 c d",
    "2 e d 4",
    "2 e 4 3",
    indices("a b", "e", False),
    Input("a c b 4", dtype="bool"),
]
ATTENTION = [
    attends(
        "paged_attention",
        nn.paged_attention,
        PAGED,
        lambda *operands: paged_twin(*operands)[0],
        differentiable=False,
    ),
    attends(
        "paged_attention-lse",
        call("nn.paged_attention", return_lse=True),
        PAGED,
        paged_twin,
        differentiable=False,
    ),
    attends(
        "attention", nn.attention, ["a b 2 d", "a c 2 d", "a c 2 3", "a 1 1 c"], attention_twin
    ),
    attends(
        "attention-grouped-causal",
        call("nn.attention", scale=0.3, causal_mask="TopLeft"),
        ["a b 4 8", "a c 2 8", "a c 2 8"],
        lambda *x: attention_twin(*x, scale=0.3, is_causal=True),
    ),
    attends(
        "attention-window-and-blind-rows",
        call("nn.attention", causal_mask="BottomRight", window_size=3),
        ["a c 2 4", "a b 2 4", "a b 2 4"],
        windowed_twin,
        sizes=NONEMPTY,
    ),
    attends(
        "attention_var_len",
        call("nn.attention_var_len", causal_mask="TopLeft"),
        [*["1 9 d 4"] * 3, fixed(0, 2, 3, 9), Input("", 6, 6, "int32")],
        packed_twin,
        differentiable=False,
    ),
]


def convolves(name, shapes, reference, **attributes):
    inputs = [Input(each, **UNIT) for each in shapes]
    function = call(f"nn.{name.partition('-')[0]}", **attributes)
    return Case(
        name, function, inputs, reference, dtypes=(*FLOATS, "int32"), sizes=IMAGES, special=False
    )


def blocked_twin(x, w):
    result = functional("conv2d")(x.movedim(-1, 2).flatten(1, 2), w.movedim(-1, 1).flatten(0, 1))
    return result.unflatten(1, (2, 3)).movedim(2, -1)


CONVOLUTIONS = [
    convolves(
        "conv1d",
        ["a b e", "d b 3"],
        twin("conv1d", None, 2, 1, 2),
        strides=2,
        padding=1,
        dilation=2,
    ),
    convolves("conv2d", ["a b c e", "4 b 3 3"], twin("conv2d", padding=1), padding=1),
    convolves(
        "conv2d-groups",
        ["a 4 c e", "6 2 3 2"],
        lambda x, w: functional("conv2d")(pads(x, (1, 0), (2, 1)), w, None, (2, 3), 0, (1, 2), 2),
        strides=(2, 3),
        padding=(1, 0, 2, 1),
        dilation=(1, 2),
        groups=2,
    ),
    convolves(
        "conv2d-depthwise-NHWC",
        ["a c e 3", "3 3 1 3"],
        channels_last(lambda x, w: functional("conv2d")(x, w.permute(3, 2, 0, 1), groups=3)),
        groups=3,
        data_layout="NHWC",
        kernel_layout="HWIO",
    ),
    Case(
        "conv2d-blocked",
        call("nn.conv2d", data_layout="NCHW2c", kernel_layout="OIHW3o", out_layout="NCHW3c"),
        ["a 2 c e 2", "2 4 2 2 3"],
        blocked_twin,
        sizes=IMAGES,
        special=False,
        differentiable=False,
    ),
    Case(
        "conv2d-out_dtype",
        call("nn.conv2d", out_dtype="int32"),
        [Input("a 3 c e", -128, 127), Input("2 3 2 2", -128, 127)],
        lambda x, w: functional("conv2d")(x.int(), w.int()),
        dtypes=("int8",),
        sizes=IMAGES,
    ),
    convolves(
        "conv3d",
        ["a 2 d c e", "3 2 2 2 2"],
        twin("conv3d", None, 2, (0, 1, 0)),
        strides=2,
        padding=(0, 1, 0),
    ),
    convolves(
        "conv1d_transpose",
        ["a b e", "b d 4"],
        twin("conv_transpose1d", None, 2, 1),
        strides=2,
        padding=1,
    ),
    convolves(
        "conv2d_transpose",
        ["a 4 c e", "4 3 3 2"],
        twin("conv_transpose2d", None, (2, 3), (1, 2), (1, 2), 2, (1, 2)),
        strides=(2, 3),
        padding=(1, 2),
        output_padding=(1, 2),
        dilation=(1, 2),
        groups=2,
    ),
    convolves(
        "conv3d_transpose-NDHWC",
        ["a d 3 c 2", "2 3 1 2 2"],
        channels_last(twin("conv_transpose3d", None, (2, 1, 2))),
        strides=(2, 1, 2),
        data_layout="NDHWC",
    ),
]


def pools(name, shape, reference, **attributes):
    function = call(f"nn.{name.partition('-')[0]}", **attributes)
    return Case(name, function, [shape], reference, dtypes=(*FLOATS, "int8"), sizes=IMAGES)


def backward(name, shape, result_shape, forward, **attributes):
    def reference(upstream, x, *rest):
        return torch.autograd.grad(forward(x.requires_grad_(), *rest), x, upstream)[0]

    inputs = [result_shape, *([shape] if isinstance(shape, str) else shape)]
    function = call(f"grad.{name.partition('-')[0]}", **attributes)
    return Case(
        name, function, inputs, reference, sizes=IMAGES, special=False, differentiable=False
    )


OVERLAPPING = {"pool_size": 3, "strides": 2, "padding": 1}
POOLING = [
    pools(
        "max_pool1d",
        "a b e",
        lambda x: functional("max_pool2d")(x[:, :, None], (1, 2), 1, 0, (1, 3))[:, :, 0],
        pool_size=2,
        dilation=3,
    ),
    pools(
        "max_pool2d",
        "a b c e",
        twin("max_pool2d", 3, 2, 1, ceil_mode=True),
        **OVERLAPPING,
        ceil_mode=True,
    ),
    pools(
        "max_pool2d-last-window",
        "a c e 3",
        channels_last(twin("max_pool2d", 2, 2, 1, ceil_mode=True)),
        pool_size=2,
        strides=2,
        padding=1,
        ceil_mode=True,
        layout="NHWC",
    ),
    pools("max_pool3d", "a 2 d c e", twin("max_pool3d", 2, 2), pool_size=2, strides=2),
    pools("avg_pool1d", "a b e", twin("avg_pool1d", 3, 2, 1, True), **OVERLAPPING, ceil_mode=True),
    pools(
        "avg_pool2d",
        "a b c e",
        twin("avg_pool2d", 3, 2, 1, True, False),
        **OVERLAPPING,
        ceil_mode=True,
    ),
    pools(
        "avg_pool3d",
        "a 2 d c e",
        twin("avg_pool3d", 2, 1, (0, 1, 1)),
        pool_size=2,
        padding=(0, 1, 1),
    ),
    pools("adaptive_avg_pool1d", "a b e", twin("adaptive_avg_pool1d", 11), output_size=11),
    pools(
        "adaptive_avg_pool2d", "a b c e", twin("adaptive_avg_pool2d", (3, 4)), output_size=(3, 4)
    ),
    pools(
        "adaptive_avg_pool2d-global",
        "a c e 3",
        channels_last(twin("adaptive_avg_pool2d", 1)),
        output_size=1,
        layout="NHWC",
    ),
    pools("adaptive_avg_pool3d", "a 2 d c 4", twin("adaptive_avg_pool3d", 2), output_size=2),
    *[
        backward(
            f"{kind}_pool{rank}d_backward",
            "a d" + " 6" * rank,
            "a d" + " 3" * rank,
            forward,
            **OVERLAPPING,
        )
        for rank in (1, 2, 3)
        for kind, forward in [
            ("max", twin(f"max_pool{rank}d", 3, 2, 1)),
            ("avg", twin(f"avg_pool{rank}d", 3, 2, 1, count_include_pad=False)),
        ]
    ],
]

REARRANGING = [
    Case(
        "pad",
        call("nn.pad", pad_width=[1, 2, -1, 3], pad_value=1),
        ["a c"],
        twin("pad", (-1, 3, 1, 2), value=1),
        dtypes=EVERY,
    ),
    *[
        Case(
            f"pad-{mode}",
            call("nn.pad", pad_width=[0, 0, 2, 1, 0, 4], pad_mode=mode),
            ["b c e"],
            twin("pad", (0, 4, 2, 1), mode),
            dtypes=EVERY,
            sizes=IMAGES,
        )
        for mode in ("reflect", "replicate", "circular")
    ],
    Case(
        "pixel_shuffle",
        call("nn.pixel_shuffle", upscale_factor=2),
        ["a 8 c d"],
        twin("pixel_shuffle", 2),
        dtypes=EVERY,
    ),
    Case("batch_flatten", nn.batch_flatten, ["a b c"], lambda x: x.flatten(1), dtypes=EVERY),
    Case("dropout", nn.dropout, ["a b"], lambda x: (x, torch.ones_like(x))),
]

TARGETS = [Input("a c d"), indices("a d", "c", negative=False), Input("c", **POSITIVE)]
LOSSES = [
    Case(
        "cross_entropy_with_logits",
        lambda x, y: nn.cross_entropy_with_logits(nn.log_softmax(x), y),
        ["a c", Input("a c", 0, 1)],
        twin("cross_entropy"),
        sizes=NONEMPTY,
    ),
    Case("nll_loss", nn.nll_loss, ["a c", indices("a", "c", negative=False)], twin("nll_loss")),
    Case("nll_loss-one", nn.nll_loss, ["c", indices("", "c", negative=False)], twin("nll_loss")),
    *[
        Case(
            f"nll_loss-{reduction}",
            call("nn.nll_loss", reduction=reduction, ignore_index=1),
            TARGETS,
            twin("nll_loss", reduction=reduction, ignore_index=1),
        )
        for reduction in ("none", "sum", "mean")
    ],
    backward("nll_loss_backward", TARGETS, "", twin("nll_loss", ignore_index=1), ignore_index=1),
    backward(
        "nll_loss_backward-none",
        TARGETS[:2],
        "a d",
        twin("nll_loss", reduction="none"),
        reduction="none",
    ),
    backward("take_backward", ["a c", indices("b d", "c")], "a b d", lambda x, i: x[:, i], axis=1),
    Case(
        "checkpoints",
        lambda x: ops.grad.end_checkpoint(ops.tanh(ops.grad.start_checkpoint(x))),
        ["a b"],
        lambda x: x.tanh(),
    ),
]

CASES = [*ACTIVATIONS, *NORMS, *ATTENTION, *CONVOLUTIONS, *POOLING, *REARRANGING, *LOSSES]
