"""Models that are written once and exported by both Weft and TVM.

Run as a program, this prints the script of each as JSON, from whatever `import tvm` gives.
"""

# ruff: noqa: E501

import json
import sys

import numpy as np

MATRICES = [(2, 4), (2, 4)]
IMAGE = [(1, 4, 8, 8), (4,)]

# fmt: off
FUNCTIONS = {
    "operators": (MATRICES, lambda nn, x, y: (
        x + y, 1 + x, x - y, 1 - x, x * y, 2 * x, x / y, x / 2, x < y, x <= 1, x > y, x >= y,
        x.maximum(y), x.minimum(0), x.astype("float16"), x.astype("float32"), x.reshape(4, 2),
        x.reshape(-1), x.permute_dims(1, 0), x.repeat(2), x.repeat(2, 1),
    )),
    "arithmetic": (MATRICES, lambda nn, x, y: (
        nn.add(x, y), nn.subtract(x, y), nn.multiply(x, y), nn.divide(x, y), nn.maximum(x, y),
        nn.minimum(x, y), nn.equal(x, y), nn.not_equal(x, y), nn.less(x, y), nn.less_equal(x, y),
        nn.greater(x, y), nn.greater_equal(x, y), nn.where(x < y, x, y), nn.where(x, x, y),
        nn.negative(x), nn.square(x), nn.sqrt(x), nn.exp(x), nn.log(x), nn.floor(x), nn.tanh(x),
        nn.sigmoid(x), nn.astype(x, "int32"), nn.matmul(x, nn.permute_dims(y), "float16"),
    )),
    "reductions": (MATRICES, lambda nn, x, y: (
        nn.sum(x, 1), nn.max(x, [0], True), nn.min(x), nn.cumsum(x), nn.cumsum(x, 1, "int32", True),
        nn.sort(x), nn.argsort(x, 0, True), nn.topk(x, 2), nn.topk(x, 2, ret_type="values"),
    )),
    "shapes": (MATRICES, lambda nn, x, y: (
        nn.squeeze(nn.unsqueeze(x, 0), 0), nn.concat([x, y], 1), nn.chunk(x, 2, 1), nn.split(x, [1], 1),
        nn.permute(x, [1, 0]), nn.broadcast_to(x, [3, 2, 4]), nn.reshape(x, [8]), nn.repeat(x, 2, 0),
        nn.triu(x, 1), nn.pad(x, [0, 1, 2, 3]), nn.pad(x, [0, 1, 1, 1], "reflect"),
        nn.take(x, y.astype("int32"), 1), [x, [y]],
    )),
    "creation": (MATRICES, lambda nn, x, y: (
        nn.arange(5), nn.arange(1, 7, 2, "int32"), nn.full([2, 3], 1.5), nn.full([2], 3, "int32"),
        nn.full([2], nn.Tensor.from_scalar(1, "float32")), nn.zeros([2]), nn.ones([2], "int8"),
        nn.empty([2, 3]), nn.Tensor.from_const(np.ones(4, "float32")) + x,
    )),
    "activations": (IMAGE, lambda nn, x, y: (
        nn.relu(x), nn.relu6(x), nn.silu(x), nn.gelu(x), nn.gelu(x, "tanh"), nn.softmax(x, 2),
        nn.softplus(x), nn.prelu(x, y),
    )),
    "norms": (IMAGE, lambda nn, x, y: (
        nn.layer_norm(x, [8, 8]), nn.rms_norm(x, y, [1]), nn.group_norm(x, 2, y, y),
        nn.scaled_dot_product_attention(x, x, x),
        nn.scaled_dot_product_attention(x, x, x, is_causal=True, scale=0.5),
        nn.get_timestep_embedding(y, 10), nn.get_timestep_embedding(y, 6, True, 0, 2, 100),
    )),
    "interpolate": (IMAGE, lambda nn, x, y: (
        nn.interpolate(x, size=4), nn.interpolate(x, size=(3, 5), mode="bilinear"),
        nn.interpolate(x, scale_factor=2.5, mode="linear", align_corners=True),
        nn.interpolate(x, scale_factor=(2, 3), data_layout="NHWC"),
    )),
    "multinomial": ([(2, 4), (2, 1)], lambda nn, x, y: nn.multinomial_from_uniform(x, y)),
    "extern": (MATRICES, lambda nn, x, y: nn.extern(
        "f", [x, 1, 2.5, "text", [y, 2]], nn.Tensor.placeholder((2,), "float32")
    )),
}

LAYERS = {
    "linear": (lambda nn: nn.Linear(4, 8), [("n", 4)]),
    "symbolic linear": (lambda nn: nn.Linear(4, "n", bias=False), [("n", 4)]),
    "identity": (lambda nn: nn.modules.Identity(), [(3,)]),
    "sequence": (lambda nn: nn.ModuleList([nn.ReLU(), nn.ModuleList([nn.SiLU(), nn.GELU()])]), [(3,)]),
    "conv1d": (lambda nn: nn.Conv1D(4, 6, 3, groups=2), [("n", 4, 8)]),
    "conv2d": (lambda nn: nn.Conv2D(4, 6, [3, 2], 2, 1, groups=2), [(1, 4, 8, 8)]),
    "symbolic conv2d": (lambda nn: nn.Conv2D(4, 6, 3), [("n", 4, "h", "w")]),
    "channels last": (lambda nn: nn.Conv2D(4, 6, 3, data_layout="NHWC"), [(1, 8, 8, 4)]),
    "conv3d": (lambda nn: nn.Conv3D(4, 6, 3), [(1, 4, 8, 8, 8)]),
    "transposed": (lambda nn: nn.ConvTranspose1D(4, 6, 3, 2, groups=2), [(1, 4, 8)]),
    "layer norm": (lambda nn: nn.LayerNorm(8), [(2, 8)]),
    "plain layer norm": (lambda nn: nn.LayerNorm(8, elementwise_affine=False), [(2, 8)]),
    "rms norm": (lambda nn: nn.RMSNorm(8, [1]), [(2, 8)]),
    "group norm": (lambda nn: nn.GroupNorm(2, 4), [(2, 4, 8)]),
    "timesteps": (lambda nn: nn.modules.Timesteps(10), [(3,)]),
    "timestep embedding": (
        lambda nn: nn.modules.TimestepEmbedding(8, 6, cond_proj_dim=4), [(2, 8), (2, 4)]
    ),
    "attention": (
        lambda nn: nn.modules.Attention(16, 12, 2, 8, norm_num_groups=4), [(2, 5, 16), (2, 7, 12)]
    ),
}
# fmt: on


def exports():
    """Each model's name and its exported module."""
    import inspect

    from tvm import te
    from tvm.relax.frontend import nn

    def tensors(names, shapes, dtype="float32"):
        return {n: nn.spec.Tensor(shape, dtype) for n, shape in zip(names, shapes, strict=False)}

    class Function(nn.Module):
        def __init__(self, body):
            self.body = body

        def forward(self, x, y):
            return self.body(nn, x, y)

    class Cached(nn.Module):
        def __init__(self):
            self.keys = nn.KVCache(8, [2, 4])
            self.linear = nn.Linear(4, 4)
            self.values = nn.KVCache(8, [2, 4])

        def forward(self, x, length):
            self.keys.append(self.linear(x))
            nn.op.debug_func("note", x, 1, 2.5, "text", length, _line_info="here")
            return self.keys.view(length)

    class Tree(nn.Module):
        def __init__(self):
            self.up = nn.Linear(4, "hidden", bias=False)
            self.named = nn.ModuleDict({"down": nn.Linear("hidden", 4, bias=False)})
            self.scales = nn.ParameterList([nn.Parameter((4,))])

        def first(self, x):
            return self.named["down"](self.up(x)) * self.scales[0]

        def second(self, x, parts, other):
            return x + parts[0] + parts[1][0], other

    class Activation(nn.Module):
        define_subroutine = True

        def forward(self, state):
            return nn.silu(state)

    class HiddenLayer(nn.Module):
        define_subroutine = True

        def __init__(self):
            self.weights = nn.Parameter((4, 8))
            self.activation = Activation()

        def forward(self, x):
            return self.activation(nn.matmul(x, self.weights))

    def export(model, spec, debug=True):
        return model.export_tvm(spec, debug=debug)[0]

    def add_one(nn, x, y):
        total = lambda a: te.compute(a.shape, lambda i, j: a[i, j] + a[i, j])  # noqa: E731
        first = nn.tensor_expr_op(lambda a: a + 1, "add_one", [x])
        return first, nn.tensor_expr_op(total, "total", [x], attrs={"note": 1})

    for name, (shapes, body) in {**FUNCTIONS, "te": (MATRICES, add_one)}.items():
        yield name, export(Function(body), {"forward": tensors("xy", shapes)})
    for name, (make, shapes) in LAYERS.items():
        layer = make(nn)
        spec = tensors(inspect.signature(layer.forward).parameters, shapes)
        yield name, export(layer, {"forward": spec})
    for shape in ((3,), (1, 3)):
        spec = {"forward": tensors("x", [shape], "int32")}
        yield f"embedding {len(shape)}", export(nn.Embedding(5, 8), spec, debug=False)
    for mode in ("plain", "packed"):
        modes = {"$": {"param_mode": mode, "effect_mode": mode}}
        spec = {"forward": {**tensors("x", [(3, 2, 4)]), "length": int, **modes}}
        yield f"{mode} effects", export(Cached(), spec)
        x, vector = nn.spec.Tensor(("n", 4), "float32"), nn.spec.Tensor((4,), "float32")
        second = {"x": x, "parts": (vector, [x]), "other": nn.spec.Object(nn.Object)}
        spec = {"first": {"x": x, **modes}, "second": {**second, "$": {"param_mode": "none"}}}
        yield f"{mode} tree", export(Tree(), spec, debug=False)
    yield "subroutines", export(HiddenLayer(), {"forward": tensors("x", [("n", 4)])})


if __name__ == "__main__":
    json.dump({name: mod.script(show_meta=True) for name, mod in exports()}, sys.stdout)
