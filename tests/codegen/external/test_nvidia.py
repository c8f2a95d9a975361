import sys
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest

import weft
from support.graphs import graph, random_inputs
from support.offloading import composite_names, matched_names, offloaded, only_partition
from weft.codegen.external import OffloadError
from weft.codegen.external.cutlass import generate_source
from weft.ir import IRModule
from weft.passes import FuseOpsByPattern
from weft.passes.patterns import is_op, wildcard
from weft.runtime import Tensor, cuda
from weft.runtime.external import ExternalError, Graph, cudnn, cutlass, modules_in
from weft.runtime.external.cuda_graph import StepwiseEngine
from weft.runtime.external.epilogue import as_fused
from weft.testing import requires_cudnn, requires_cutlass

NHWC = 'data_layout="NHWC", kernel_layout="OHWI"'
SHAPES = {"x": ("n", 8, 8, 8), "w": (8, 8, 3, 3), "v": (8, 3, 3, 8), "b": (8,), "m": (8, 8)}


def network(expression, dtype="float32"):
    text = graph(f"z = {expression}", "z", **SHAPES).script()
    return weft.parse(text.replace("float32", dtype))


@pytest.mark.parametrize(
    ("backend", "expression", "expected"),
    [
        ("cudnn", "R.nn.relu(R.nn.conv2d(x, w) + R.reshape(b, (8, 1, 1)))", ["conv2d_bias_relu"]),
        ("cudnn", f"R.nn.conv2d(x, v, {NHWC}) + b", ["conv2d_bias"]),
        ("cudnn", "R.nn.conv2d(x, w, padding=1) + b", ["conv2d"]),
        ("cudnn", "R.nn.conv2d(x, w, padding=(1, 1, 0, 0))", []),
        ("cudnn", 'R.nn.conv2d(x, v, kernel_layout="OHWI")', []),
        (
            "cutlass",
            f"R.nn.silu(R.nn.conv2d(x, v, {NHWC}) @ m + b)",
            ["conv2d", "matmul_bias_silu"],
        ),
        ("cutlass", "R.nn.conv2d(x, w)", []),
        ("cutlass", "x @ x", []),
        (
            "tensorrt",
            "R.nn.softmax(R.nn.conv2d(x, w)) * R.cos(R.sum(b))",
            ["sum", "nn.conv2d", "nn.softmax", "multiply"],
        ),
    ],
)
def test_partitioning(backend, expression, expected):
    assert sorted(matched_names(network(expression), backend)) == sorted(expected)


def test_cudnn_refuses_a_composite_that_it_would_get_wrong():
    pattern = is_op("tanh")(is_op("nn.conv2d")(wildcard(), wildcard()))
    mod = IRModule.from_expr(network("R.tanh(R.nn.conv2d(x, w))"))
    with pytest.raises(OffloadError, match=r"cannot run `cudnn\.tanh`"):
        weft.compile(FuseOpsByPattern([("cudnn.tanh", pattern)], annotate_codegen=True)(mod))


@pytest.mark.skipif(cuda().exist, reason="this machine has a GPU")
def test_running_without_a_gpu_is_an_error():
    func = network("R.nn.conv2d(x, w)")
    with pytest.raises(weft.WeftError, match="offloaded to cudnn, needs an NVIDIA GPU"):
        weft.interpret(offloaded(func, "cudnn"))["main"](*random_inputs(func))


class PretendDeviceTensor(Tensor):
    device = cuda()


def test_the_engine_moves_tensors_and_launches_in_order(monkeypatch):
    driver = SimpleNamespace(
        selected=nullcontext,
        require=lambda index: None,
        synchronize=lambda index: None,
        empty=lambda shape, dtype, index: PretendDeviceTensor(np.empty(shape, dtype)),
    )
    monkeypatch.setitem(sys.modules, "weft.runtime.drivers.cuda", driver)

    class OnNumPy(StepwiseEngine):
        def launch(self, index, node, tensors):
            assert all(tensors[number].device == cuda() for number in (*node.inputs, node.output))
            data, weight = (tensors[number].numpy() for number in node.operands)
            bias = 0 if node.bias is None else tensors[node.bias].numpy()
            tensors[node.output].copyfrom(data @ weight + bias)

    func = graph('z = (x @ m) @ m + R.const([1, 2], "float32")', "z", x=("n", 2), m=(2, 2))
    result, inputs = np.empty((3, 2), "float32"), random_inputs(func)
    OnNumPy(only_partition(func, "cutlass").as_graph_module("cutlass"))(*inputs, result)
    np.testing.assert_allclose(result, weft.interpret(func)(*inputs), 1e-5)


CONVOLUTIONS = [
    "R.nn.relu(R.nn.conv2d(x, w, strides=(2, 1), padding=(1, 2), dilation=(1, 2)))",
    f"R.nn.conv2d(x, v, {NHWC}, strides=(1, 3), padding=(0, 1)) + b",
]


@requires_cudnn(support_required="compile-only")
@pytest.mark.parametrize("expression", CONVOLUTIONS)
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_cudnn_accepts_the_descriptors_and_deduces_the_same_shape(expression, dtype):
    [module] = modules_in(offloaded(network(expression, dtype), "cudnn").attrs)
    described = Graph.from_json(module.source)
    shapes = {n: [2 if s == "n" else s for s in v.shape] for n, v in enumerate(described.values)}
    node = as_fused(described.nodes[0], described)
    cudnn.Convolution(node, shapes, dtype)
    shapes[node.output][2] += 1
    with pytest.raises(ExternalError, match="gives the NCHW shape"):
        cudnn.Convolution(node, shapes, dtype)


def check_on_gpu(func, backend):
    inputs = random_inputs(func)
    actual = weft.VirtualMachine(weft.compile(offloaded(func, backend)))["main"](*inputs)
    tolerance = 1e-4 if inputs[0].dtype == "float32" else 5e-2
    np.testing.assert_allclose(actual.numpy(), weft.interpret(func)(*inputs), tolerance, tolerance)


@requires_cudnn
@pytest.mark.parametrize("expression", CONVOLUTIONS)
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_cudnn_on_a_gpu(expression, dtype):
    check_on_gpu(network(expression, dtype), "cudnn")


CHAIN = f"R.nn.gelu(R.nn.relu(R.nn.conv2d(x, v, {NHWC}, padding=(1, 0)) + b) @ m + b)"


@pytest.mark.parametrize(
    ("dtype", "sm", "kernel"),
    [
        ("float16", 80, "half_t, TensorOp"),
        ("float16", 75, "half_t, Simt"),
        ("float32", 90, "float, Simt"),
    ],
)
def test_cutlass_chooses_cores_by_dtype_and_architecture(dtype, sm, kernel):
    described, _ = only_partition(network(CHAIN, dtype), "cutlass").to_graph()
    _, source = generate_source(described, sm)
    assert f"{kernel}, ReLu)" in source and f"{kernel}, GELU)" in source


@requires_cutlass(support_required="compile-only")
def test_cutlass_kernels_compile_and_check_their_sizes():
    mod = offloaded(network(CHAIN, "float16"), "cutlass")
    assert composite_names(mod) == [["conv2d_bias_relu", "matmul_bias_gelu"]]
    engine = modules_in(mod.attrs)[0].instantiate()
    shapes = {n: [2 if s == "n" else s for s in v.shape] for n, v in enumerate(engine.graph.values)}
    for index, node in enumerate(engine.graph.nodes):
        engine.check(index, cutlass.problem_sizes(as_fused(node, engine.graph), shapes))
    with pytest.raises(ExternalError, match="Misaligned"):
        engine.check(1, [4, 8, 7])


@requires_cutlass
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_cutlass_on_a_gpu(dtype):
    check_on_gpu(network(CHAIN, dtype), "cutlass")
