"""Draw ONNX models of one layer, at sizes that come from a seed.

`draw_layers` goes through the kinds in turn. A kind is a function that adds a layer to a `Builder`,
and returns its result with a description of the sizes that it drew.
"""

import math
from typing import NamedTuple

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

MAX_PRODUCTS, MAX_ELEMENTS = 1.5e9, 6e6
"""A layer with more multiplications, or with a larger tensor, is drawn again."""
MIN_PRODUCTS, MIN_ELEMENTS = 1e7, 2e5
"""So is one that reaches neither of these, since its time would be the cost of a call."""


class Layer(NamedTuple):
    """`symbolic_shapes` are the inputs' shapes with names for the sizes that vary in use."""

    kind: str
    sizes: str
    model: ModelProto
    inputs: dict[str, np.ndarray]
    symbolic_shapes: dict[str, list]


class TooLarge(Exception):
    pass


class Varying(int):
    """A size, such as a sequence's length, that a model may leave symbolic."""


class Builder:
    def __init__(self, rng, shrink):
        self.rng, self.shrink, self.is_large_enough = rng, shrink, shrink > 1
        self.nodes, self.constants, self.inputs, self.symbolic_shapes = [], [], {}, {}

    def size(self, least, greatest):
        """An integer whose logarithm is uniform."""
        greatest = max(least, greatest / self.shrink)
        return round(math.exp(self.rng.uniform(math.log(least), math.log(greatest))))

    def length(self, least, greatest):
        return Varying(self.size(least, greatest))

    def channels(self, least, greatest):
        """A multiple of 8 three times in four, as in published models."""
        size = self.size(least, greatest)
        return size if self.rng.random() < 0.25 else -(-size // 8) * 8

    def choice(self, *options):
        return options[self.rng.integers(len(options))]

    def limit(self, products=0, elements=0):
        if products > MAX_PRODUCTS or elements > MAX_ELEMENTS:
            raise TooLarge
        self.is_large_enough |= products >= MIN_PRODUCTS or elements >= MIN_ELEMENTS

    def input(self, *shape):
        self.limit(elements=math.prod(shape))
        name = f"x{len(self.inputs)}"
        self.inputs[name] = self.rng.standard_normal(shape, "float32")
        self.symbolic_shapes[name] = [f"n{n}" if type(n) is Varying else n for n in shape]
        return name

    def constant(self, array):
        self.constants.append(numpy_helper.from_array(np.asarray(array), f"w{len(self.constants)}"))
        return self.constants[-1].name

    def weight(self, *shape):
        self.limit(elements=math.prod(shape) / 5)
        return self.constant(self.rng.standard_normal(shape, "float32") / 8)

    def node(self, operator, *operands, **attributes):
        name = f"y{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, operands, [name], **attributes))
        return name

    def model(self, result):
        declare = helper.make_tensor_value_info
        inputs = [declare(name, TensorProto.FLOAT, x.shape) for name, x in self.inputs.items()]
        output = helper.make_empty_tensor_value_info(result)
        graph = helper.make_graph(self.nodes, "layer", inputs, [output], self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)


def text(*shape):
    return "x".join(map(str, shape))


def dense(b, rows=None, columns=None):
    rows, columns = rows or b.length(2, 1500), columns or b.channels(16, 4096)
    depth = b.channels(32, 3072)
    b.limit(rows * depth * columns, rows * columns)
    y = b.node(
        "Add",
        b.node("MatMul", b.input(1, rows, depth), b.weight(depth, columns)),
        b.weight(columns),
    )
    activation = b.choice(None, "Relu", "Gelu")
    return b.node(activation, y) if activation else y, text(rows, depth, columns)


def matrix_vector(b):
    return dense(b, rows=1)


def output_layer(b):
    rows, depth, words = b.choice(1, b.length(2, 64)), b.channels(128, 768), b.size(5000, 50_000)
    b.limit(rows * depth * words)
    return b.node("Gemm", b.input(rows, depth), b.weight(words, depth), transB=1), text(
        rows, depth, words
    )


def matmul(b):
    rows, depth, columns = b.choice(1, *[b.length(2, 1000)] * 3), b.size(16, 1500), b.size(16, 1500)
    b.limit(rows * depth * columns)
    transposed = b.choice(0, 1)
    right = b.input(columns, depth) if transposed else b.input(depth, columns)
    y = b.node("Gemm", b.input(rows, depth), right, transB=transposed)
    return y, text(rows, depth, columns) + ", transposed" * transposed


def batched_matmul(b):
    batch, rows, depth, columns = b.size(2, 48), b.length(8, 400), b.size(16, 200), b.size(16, 400)
    b.limit(batch * rows * depth * columns, batch * rows * columns)
    y = b.node("MatMul", b.input(batch, rows, depth), b.input(batch, depth, columns))
    return y, text(batch, rows, depth, columns)


def attention(b, mask=None, sharing=1, queries=None):
    heads, keys, features = (
        b.size(2, 12 / sharing),
        b.length(16, 1600),
        b.choice(32, 48, 64, 64, 80, 128),
    )
    queries = queries or keys
    b.limit(2 * heads * sharing * queries * keys * features)

    def shared():
        x = b.input(1, heads, keys, features)
        if sharing == 1:
            return x
        x = b.node("Unsqueeze", x, b.constant([2]))
        x = b.node("Expand", x, b.constant([1, 1, sharing, 1, 1]))
        return b.node("Reshape", x, b.constant([1, heads * sharing, -1, features]))

    q, k, v = b.input(1, heads * sharing, queries, features), shared(), shared()
    scores = b.node("MatMul", q, b.node("Transpose", k, perm=[0, 1, 3, 2]))
    scores = b.node("Mul", scores, b.constant(np.float32(features**-0.5)))
    if mask == "bias":
        scores = b.node("Add", scores, b.input(1, heads, queries, keys))
    elif mask == "padding":
        scores = b.node("Add", scores, b.input(1, 1, 1, keys))
    elif mask == "causal":
        b.symbolic_shapes.clear()
        seen = b.constant(np.tri(keys, dtype=bool))
        scores = b.node("Where", seen, scores, b.constant(np.float32(-np.inf)))
    y = b.node("MatMul", b.node("Softmax", scores), v)
    return y, text(heads * sharing, queries, keys, features) + (f", {mask}" if mask else "")


def masked_attention(b):
    return attention(b, b.choice("bias", "padding", "causal"))


def grouped_attention(b):
    return attention(b, sharing=b.choice(2, 3, 4), queries=b.choice(None, 1))


def convolve(b, sides, inputs, outputs, kernel, stride=1, dilation=1, groups=1, operator="Conv"):
    rank, is_transposed = len(sides), operator != "Conv"
    places = math.prod(sides) / (1 if is_transposed else stride**rank)
    results = outputs * places * (stride**rank if is_transposed else 1)
    b.limit(places * inputs * outputs * kernel**rank / groups, results)
    leading = (inputs, outputs // groups) if is_transposed else (outputs, inputs // groups)
    margin = (kernel - stride) // 2 if is_transposed else dilation * (kernel - 1) // 2
    y = b.node(
        operator,
        b.input(1, inputs, *sides),
        b.weight(*leading, *[kernel] * rank),
        b.weight(outputs),
        strides=[stride] * rank,
        dilations=[dilation] * rank,
        pads=[margin] * 2 * rank,
        group=groups,
    )
    options = {"stride": stride, "dilation": dilation, "groups": groups}
    sizes = [f"{text(inputs, *sides)} to {outputs}", f"kernel {kernel}"]
    return y, ", ".join([*sizes, *[f"{name} {n}" for name, n in options.items() if n > 1]])


def image(b, least=7, greatest=112):
    height = b.length(least, greatest)
    return height, Varying(round(height * b.rng.uniform(0.8, 1.5)))


def pointwise_conv(b):
    return convolve(
        b, image(b), b.channels(16, 1024), b.channels(16, 1024), 1, b.choice(1, 1, 1, 2)
    )


def conv2d(b):
    stride, dilation = b.choice((1, 1), (1, 1), (2, 1), (1, 2))
    channels = b.channels(16, 512), b.channels(16, 512)
    y, sizes = convolve(b, image(b), *channels, b.choice(3, 3, 3, 5), stride, dilation)
    return b.node("Relu", y), sizes


def few_channel_conv2d(b):
    kernel, stride = b.choice((3, 1), (3, 2), (5, 1), (7, 2), (4, 4))
    few, many = b.choice(1, 3, 3, 4), b.channels(16, 96)
    channels = (many, few) if stride == 1 and b.choice(0, 1) else (few, many)
    return convolve(b, image(b, 48, 320), *channels, kernel, stride)


def grouped_conv(b):
    groups, each = b.choice(2, 4, 8, 32), b.choice(4, 8, 12, 16, 32, 48)
    return convolve(
        b, image(b, 7, 64), groups * each, groups * each, 3, b.choice(1, 1, 2), 1, groups
    )


def depthwise_conv(b):
    channels, kernel, stride = b.channels(16, 960), b.choice(3, 3, 5, 7), b.choice(1, 1, 2)
    return convolve(b, image(b), channels, channels, kernel, stride, groups=channels)


def conv1d(b):
    channels, (stride, dilation) = b.channels(16, 512), b.choice((1, 1), (1, 3), (2, 1))
    outputs = b.choice(channels, b.channels(16, 512))
    kernel = b.choice(1, 3, 3, 5, 7, 11)
    y, sizes = convolve(b, [b.length(50, 70_000)], channels, outputs, kernel, stride, dilation)
    if outputs == channels and stride == 1:
        return b.node("Add", y, "x0"), f"{sizes}, residual"
    return y, sizes


def few_channel_conv1d(b):
    few, many = b.choice(1, 1, 2), b.channels(16, 512)
    channels, kernel, stride = b.choice(
        ((few, many), 7, 1), ((few, many), 10, 5), ((many, few), 7, 1)
    )
    return convolve(b, [b.length(2000, 80_000)], *channels, kernel, stride)


def depthwise_conv1d(b):
    channels, kernel = b.channels(32, 768), b.choice(3, 5, 15, 31)
    return convolve(b, [b.length(50, 4000)], channels, channels, kernel, groups=channels)


def conv3d(b):
    sides = b.length(4, 16), *image(b, 7, 40)
    return convolve(b, sides, b.channels(3, 64), b.channels(16, 64), 3)


def transposed_conv1d(b):
    channels, stride = b.channels(32, 512), b.choice(2, 4, 8)
    sides = [b.length(50, 10_000)]
    return convolve(b, sides, channels, channels // 2, 2 * stride, stride, operator="ConvTranspose")


def transposed_conv2d(b):
    channels = b.channels(16, 256), b.channels(8, 128)
    return convolve(b, image(b, 7, 64), *channels, b.choice(2, 3, 4), 2, operator="ConvTranspose")


def pool(b, operator):
    sides = b.choice(*[image(b, 12, 128)] * 3, [b.length(200, 8000)])
    shape, rank = (1, b.channels(16, 256), *sides), len(sides)
    kernel, stride, margin = b.choice((2, 2, 0), (3, 2, 1), (3, 2, 0), (3, 1, 1), (5, 1, 2))
    window = {
        "kernel_shape": [kernel] * rank,
        "strides": [stride] * rank,
        "pads": [margin] * 2 * rank,
    }
    y = b.node(operator, b.input(*shape), **window)
    return y, f"{text(*shape[1:])}, kernel {kernel}, stride {stride}"


def max_pool(b):
    return pool(b, "MaxPool")


def average_pool(b):
    return pool(b, "AveragePool")


def global_pool(b):
    shape, kind = (1, b.channels(32, 2048), *image(b, 5, 56)), b.choice("Average", "Max")
    return b.node(f"Global{kind}Pool", b.input(*shape)), f"{kind.lower()} of {text(*shape[1:])}"


def box(b):
    return b.size(4, 100), b.length(8, 400), b.size(8, 800)


def reduction(b):
    shape, operator = box(b), b.choice("Sum", "Mean", "Max", "Min", "L2")
    axes = b.choice([0], [1], [1], [2], [0, 2], [1, 2])
    y = b.node(f"Reduce{operator}", b.input(*shape), b.constant(axes), keepdims=b.choice(0, 1))
    return y, f"{operator.lower()} of {text(*shape)} over {axes}"


def along_an_axis(b, operator, axes=(1, 2, 2)):
    shape, axis = box(b), b.choice(*axes)
    return b.node(operator, b.input(*shape), axis=axis), f"{text(*shape)} along {axis}"


def argmax(b):
    return along_an_axis(b, "ArgMax")


def softmax(b):
    return along_an_axis(b, b.choice("Softmax", "Softmax", "LogSoftmax"))


def layer_norm(b):
    rows, width = b.length(16, 2000), b.channels(64, 4096)
    y = b.node("LayerNormalization", b.input(1, rows, width), b.weight(width), b.weight(width))
    return y, text(rows, width)


def instance_norm(b):
    shape = 1, b.channels(16, 512), *b.choice(image(b), [b.length(100, 10_000)])
    y = b.node("InstanceNormalization", b.input(*shape), b.weight(shape[1]), b.weight(shape[1]))
    return y, text(*shape[1:])


def activation(b):
    shape, operator = box(b), b.choice("Gelu", "Sigmoid", "Tanh", "Erf", "HardSwish", "Softplus")
    return b.node(operator, b.input(*shape)), f"{operator} of {text(*shape)}"


def broadcast(b):
    shape, axis = box(b), b.choice(0, 1, 2)
    smaller = [1 if at == axis else size for at, size in enumerate(shape)]
    return b.node("Mul", b.input(*shape), b.input(*smaller)), f"{text(*shape)} along {axis}"


def transpose(b):
    shape, order = box(b), b.choice([0, 2, 1], [1, 0, 2], [2, 0, 1], [1, 2, 0], [2, 1, 0])
    return b.node("Transpose", b.input(*shape), perm=order), f"{text(*shape)} to {order}"


def concat(b):
    shape, axis = box(b), b.choice(0, 1, 2)
    parts = [b.input(*shape) for _ in range(b.choice(2, 3))]
    return b.node("Concat", *parts, axis=axis), f"{len(parts)} of {text(*shape)} along {axis}"


def resize(b):
    shape, mode = (1, b.channels(8, 256), *image(b, 10, 80)), b.choice("nearest", "linear")
    b.limit(elements=4 * math.prod(shape))
    y = b.node("Resize", b.input(*shape), "", b.constant(np.float32([1, 1, 2, 2])), mode=mode)
    return y, f"{text(*shape[1:])}, {mode}"


KINDS = (
    *(dense, matrix_vector, output_layer, matmul, batched_matmul),
    *(attention, masked_attention, grouped_attention),
    *(pointwise_conv, conv2d, few_channel_conv2d, grouped_conv, depthwise_conv, conv3d),
    *(conv1d, few_channel_conv1d, depthwise_conv1d, transposed_conv1d, transposed_conv2d),
    *(max_pool, average_pool, global_pool, reduction, argmax, softmax, layer_norm, instance_norm),
    *(activation, broadcast, transpose, concat, resize),
)


def draw_layer(kind, seed, shrink=1):
    """A layer of one kind. The greatest value of each size is divided by `shrink`."""
    rng = np.random.default_rng([seed, *kind.__name__.encode()])
    while True:
        builder = Builder(rng, shrink)
        try:
            result, sizes = kind(builder)
        except TooLarge:
            continue
        if builder.is_large_enough:
            name, model = kind.__name__.replace("_", " "), builder.model(result)
            return Layer(name, sizes, model, builder.inputs, builder.symbolic_shapes)


def draw_layers(rounds, seed, kinds=KINDS):
    """`rounds` layers of each kind."""
    for kind in kinds:
        for number in range(rounds):
            yield draw_layer(kind, seed * 1000 + number)
