"""Single layers by the default rules, beside ONNX Runtime; and one convolution in three forms.

python benchmarks/layers.py
"""

import json
import sys

import numpy as np
from harness import in_fresh_process, print_table, race, thread_counts
from onnx import TensorProto, helper, numpy_helper
from peers import onnx_runtime

import weft
from weft.passes import ConvertLayout, PassContext

RANDOM = np.random.default_rng(0)
SAME = {"pads": [1, 1, 1, 1]}
# The operator, the shapes of its inputs and of its weights, and its attributes.
LAYERS = {
    "GEMV, 4096 x 1024": ("MatMul", [(1, 1024)], [(1024, 4096)], {}),
    "GEMV, transposed input": ("Gemm", [(1, 1024), (4096, 1024)], [], {"transB": 1}),
    "matmul, transposed, 512": ("Gemm", [(512, 512), (512, 512)], [], {"transB": 1}),
    "matmul, 48 batches of 128": ("MatMul", [(48, 128, 64), (48, 64, 128)], [], {}),
    "1 x 1 convolution": ("Conv", [(1, 256, 28, 28)], [(128, 256, 1, 1)], {}),
    "3 x 3 convolution": ("Conv", [(1, 128, 28, 28)], [(128, 128, 3, 3)], SAME),
    "in 4 groups": ("Conv", [(1, 128, 28, 28)], [(128, 32, 3, 3)], {**SAME, "group": 4}),
    "depthwise": ("Conv", [(1, 144, 56, 56)], [(144, 1, 3, 3)], {**SAME, "group": 144}),
    "1-D convolution": ("Conv", [(1, 80, 3000)], [(384, 80, 3)], {"pads": [1, 1]}),
    "transposed convolution": (
        "ConvTranspose",
        [(1, 128, 28, 28)],
        [(128, 64, 4, 4)],
        {**SAME, "strides": [2, 2]},
    ),
    "max pooling": (
        "MaxPool",
        [(1, 64, 112, 112)],
        [],
        {**SAME, "kernel_shape": [3, 3], "strides": [2, 2]},
    ),
    "global average pooling": ("GlobalAveragePool", [(1, 2048, 7, 7)], [], {}),
    "transpose, 1024 x 1024": ("Transpose", [(1024, 1024)], [], {}),
}


def normal(shape):
    return RANDOM.standard_normal(shape, "float32")


def one_layer(operator, inputs, weights, attributes):
    """An ONNX model, and values for its inputs."""
    feed = {f"x{i}": normal(shape) for i, shape in enumerate(inputs)}
    constants = [numpy_helper.from_array(normal(s), f"w{i}") for i, s in enumerate(weights)]
    node = helper.make_node(operator, [*feed, *[c.name for c in constants]], ["y"], **attributes)
    declared = [
        helper.make_tensor_value_info(name, TensorProto.FLOAT, x.shape) for name, x in feed.items()
    ]
    result = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
    graph = helper.make_graph([node], operator, declared, [result], constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    return model, feed


def checked_race(contenders):
    first, *others = (call() for call in contenders.values())
    for other in others:
        np.testing.assert_allclose(other, first, rtol=0, atol=1e-4 * np.abs(first).max())
    return race(contenders, seconds=0.05, pause=0.02)


def runner(mod, feed):
    main = weft.VirtualMachine(weft.compile(mod))["main"]
    return lambda: np.asarray(main(*feed.values()))


def beside_peer(layer):
    model, feed = one_layer(*layer)
    session = onnx_runtime(model.SerializeToString())
    ours = runner(weft.frontends.from_onnx(model), feed)
    return checked_race({"weft": ours, "peer": lambda: session.run(None, feed)[0]})


def convolution_forms():
    """Each takes and gives NCHW, so each pays for its own layout."""
    model, feed = one_layer(*LAYERS["3 x 3 convolution"])
    mod = weft.frontends.from_onnx(model)
    blocked = ConvertLayout({"nn.conv2d": ["NCHW16c", "OIHW16i16o"]})(mod)
    with PassContext(config={"relax.conv2d.winograd": True}):
        winograd = runner(mod, feed)
    forms = {"NHWC": runner(mod, feed), "NCHW16c": runner(blocked, feed), "Winograd": winograd}
    return checked_race(forms)


def main():
    layers, forms = [], []
    for count in thread_counts():
        times, convolution = in_fresh_process(__file__, "--measure", threads=count)[0]
        for name, each in times.items():
            layers.append([name, count, each["weft"] * 1e6, each["weft"] / each["peer"]])
        forms += [
            [name, count, t * 1e6, t / convolution["NHWC"]] for name, t in convolution.items()
        ]
    print_table("Layers", ["layer", "threads", "µs", "of ONNX Runtime's time"], layers)
    print_table("The 3 x 3 convolution", ["form", "threads", "µs", "of NHWC's time"], forms)


if __name__ == "__main__":
    if "--measure" in sys.argv:
        times = {name: beside_peer(layer) for name, layer in LAYERS.items()}
        print(json.dumps([times, convolution_forms()]))
    else:
        main()
