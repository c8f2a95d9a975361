"""Exported models compute what PyTorch or NumPy does, with their effects and extern functions."""

import numpy as np
import pytest

import weft
from weft import nn
from weft.nn import op, spec
from weft.runtime import get_global_func

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape, "float32")


def interpreted(model, *inputs):
    method = spec.MethodSpec.from_torch(inputs, model.forward)
    mod, parameters = model.export_tvm({"forward": method})
    return weft.interpret(mod)["forward"](*inputs, *nn.values_of(parameters))


class Function(nn.Module):
    def __init__(self, body):
        self.body = body

    def forward(self, inputs):
        return self.body(*inputs)


def evaluate(body, *inputs):
    return interpreted(Function(body), inputs)


@pytest.mark.parametrize(
    ("name", "theirs", "arguments", "shape"),
    [
        ("Linear", "Linear", (5, 3), (2, 4, 5)),
        ("Conv1D", "Conv1d", (4, 6, 3, 2, 1, 2, 2), (2, 4, 11)),
        ("Conv2D", "Conv2d", (4, 6, (3, 2), (2, 1), (1, 0), 1, 2), (2, 4, 7, 6)),
        ("Conv3D", "Conv3d", (4, 6, 2, 1, 1, 1, 2), (1, 4, 3, 4, 5)),
        ("ConvTranspose1D", "ConvTranspose1d", (4, 6, 3, 2, 1, 1), (2, 4, 5)),
        ("LayerNorm", "LayerNorm", ((4, 5),), (2, 4, 5)),
        ("GroupNorm", "GroupNorm", (2, 4), (2, 4, 5)),
        ("GroupNorm", "GroupNorm", (2, 4, 1e-3, False), (2, 4, 5, 3)),
        ("GELU", "GELU", (), (7,)),
    ],
)
def test_a_layer_with_pytorchs_weights_gives_pytorchs_result(name, theirs, arguments, shape):
    torch = pytest.importorskip("torch")
    reference, layer = getattr(torch.nn, theirs)(*arguments), getattr(nn, name)(*arguments)
    for parameter in reference.requires_grad_(False).parameters():
        parameter.copy_(torch.from_numpy(normal(*parameter.shape)))
    layer.load_state_dict(reference.state_dict())
    x = normal(*shape)
    np.testing.assert_allclose(interpreted(layer, x), reference(torch.from_numpy(x)), atol=1e-5)


def test_attention_takes_masks_of_bools_and_of_floats():
    torch = pytest.importorskip("torch")
    q, k, v = normal(2, 3, 2, 4), normal(2, 5, 2, 4), normal(2, 5, 2, 4)
    heads_first = [torch.from_numpy(x).transpose(1, 2) for x in (q, k, v)]
    for mask in (normal(3, 5), normal(3, 5) > -0.5):
        attend = torch.nn.functional.scaled_dot_product_attention
        expected = attend(*heads_first, torch.from_numpy(mask)).transpose(1, 2)
        actual = evaluate(op.scaled_dot_product_attention, q, k, v, mask)
        np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_an_odd_timestep_embedding_ends_with_a_column_of_zeros():
    steps = np.array([0, 3, 50], "float32")
    angles = steps[:, None] * 10000 ** (-np.arange(3) / 2)
    expected = np.concatenate([np.sin(angles), np.cos(angles), np.zeros((3, 1))], 1)
    actual = evaluate(lambda x: op.get_timestep_embedding(x, 7), steps)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_tensors_mix_with_numbers_and_symbolic_sizes():
    class Model(nn.Module):
        def forward(self, x):
            return (np.float64(2) / x**2 - 1) / x.shape[0] @ -x.permute_dims()

    x = normal(3, 4) + 5
    compiled = Model().jit({"forward": {"x": spec.Tensor(("n", 4), "float32")}}, out_format="numpy")
    np.testing.assert_allclose(compiled["forward"](x), (2 / x**2 - 1) / 3 @ -x.T, rtol=1e-5)


def test_tensors_are_indexed_as_arrays_are():
    def parts(x, rows):
        return x[:, -1], x[1:, ::2, None], x[rows], x[..., 0]

    x, rows = normal(3, 5, 2), np.array([2, 0])
    for actual, expected in zip(evaluate(parts, x, rows), parts(x, rows), strict=True):
        np.testing.assert_array_equal(actual, expected)


def test_top_p_and_top_k_keep_the_likeliest_tokens():
    prob = RANDOM.dirichlet(np.ones(9), 40).astype("float32")
    order = np.argsort(-prob, 1)
    ranked = np.take_along_axis(prob, order, 1)
    top_p, top_k = (
        RANDOM.uniform(0, 1.1, (40, 1)).astype("float32"),
        RANDOM.integers(1, 12, (40, 1)),
    )
    kept = (ranked.cumsum(1) - ranked < top_p) & (np.arange(9) < top_k)
    shares = ranked * kept / (ranked * kept).sum(1, keepdims=True)
    actual = evaluate(op.renormalize_top_p_top_k_prob, prob, ranked, top_p, top_k)
    np.testing.assert_allclose(np.take_along_axis(actual, order, 1), shares, atol=1e-6)

    uniform, rows = RANDOM.random((90, 1), "float32"), RANDOM.integers(0, 40, (90, 1))
    draw = op.sample_top_p_top_k_from_sorted_prob
    expected = [
        [order[row, np.searchsorted(shares[row].cumsum(), u)]]
        for (row,), (u,) in zip(rows, uniform, strict=True)
    ]
    assert evaluate(draw, ranked, order, top_p, top_k, uniform, rows).tolist() == expected
    greedy = evaluate(draw, ranked, order, top_p, np.ones_like(top_k), uniform[:40])
    assert greedy.tolist() == order[:, :1].tolist()


class Remembering(nn.Module):
    def __init__(self):
        self.keys, self.values = nn.KVCache(2, [3]), nn.KVCache(2, [3])

    def forward(self, x, length):
        self.keys.append(x)
        self.values.append(-x)
        return self.keys.view(length) + 0, self.values.view(length) + 0


@pytest.mark.parametrize("way", ["interpreter", "bytecode", "compiled", "subroutine"])
def test_two_caches_with_one_shape_grow_apart(way, tmp_path):
    model = Remembering()
    model.define_subroutine = way == "subroutine"
    mod, _ = model.export_tvm({"forward": {"x": spec.Tensor(("n", 3), "float32"), "length": int}})
    vm = weft.interpret(mod)
    if way != "interpreter":
        weft.compile(mod, exec_mode=None if way == "subroutine" else way).save(tmp_path / "m.weft")
        vm = weft.VirtualMachine(weft.runtime.load_module(tmp_path / "m.weft"))
    state, x, length = vm["_initialize_effect"](), normal(9, 3), weft.runtime.ShapeTuple
    for start, stop in ((0, 1), (1, 6), (6, 9)):
        (keys, values), state = vm["forward"](x[start:stop], length([stop]), *state)
        np.testing.assert_array_equal(keys, x[:stop])
        np.testing.assert_array_equal(values, -x[:stop])
    get_global_func("vm.builtin.attention_kv_cache_array_popn")(state, 4)
    (keys, _), state = vm["forward"](x[:1], length([2]), *state)
    np.testing.assert_array_equal(keys, x[[4, 0]])
    with pytest.raises(weft.WeftError, match="cannot view 8 entries of a cache that has 7"):
        vm["forward"](x[:1], length([8]), *state)


def test_a_window_replaces_its_oldest_entries_but_not_the_sinks():
    def call(name, *args):
        return get_global_func(f"vm.builtin.attention_kv_cache_{name}")(*args)

    cache, entries = call("create", np.zeros(8, "int64"), (8,), 0), np.arange(1, 20)
    for part in np.split(entries, [1, 4, 6, 9, 13, 14]):
        call("window_override_with_sinks", cache, part, 8, 2)
    assert call("view", cache).numpy().tolist() == [1, 2, 15, 16, 17, 18, 19, 14]
    assert call("view", call("update", cache, entries[:8])).numpy().tolist() == [*range(1, 9)]
    call("array_clear", [cache])
    assert call("view", cache).shape == (0,)


def test_jit_keeps_weights_and_state_and_takes_pytorchs_tensors(capsys):
    torch, calls = pytest.importorskip("torch"), []
    weft.register_func("test.note", lambda *values: calls.append(values), override=True)

    class Model(nn.Module):
        def __init__(self):
            self.linear, self.cache = nn.Linear(3, 20), nn.KVCache(1, [20])

        def forward(self, pair, length):
            self.cache.append(self.linear(pair[0] + pair[1]))
            op.debug_func("test.note", length, 0.5, "text")
            op.print_(pair[0])
            return op.sum(self.cache.view(length), 0)

        def double(self, x):
            return x * 2

    model, reference = Model(), torch.nn.Linear(3, 20).requires_grad_(False)
    model.linear.load_state_dict(reference.state_dict())
    row = spec.Tensor((1, 3), "float32")
    methods = {
        "forward": {"pair": [row, row], "length": int, "$": {"effect_mode": "packed"}},
        "double": {"x": row, "$": {"param_mode": "none", "effect_mode": "none"}},
    }
    compiled, x = model.jit(methods, debug=True), torch.ones(1, 3)
    compiled["forward"]([x, x], 1)
    total = compiled["forward"]([x, -x], length=2)
    torch.testing.assert_close(total, reference(2 * x)[0] + reference.bias)
    assert compiled["double"](x).tolist() == [[2, 2, 2]]
    assert [each[1:] for each in calls] == [(1, 0.5, "text"), (2, 0.5, "text")]
    assert calls[0][0].startswith(f"{__file__}:")
    assert (
        capsys.readouterr().out.count("shape = (1, 3), dtype = float32, data =\n[[1. 1. 1.]]") == 2
    )


@pytest.mark.parametrize("mode", ["plain", "packed"])
def test_prepared_weights_leave_the_kernels_that_constants_would(mode):
    class Model(nn.Module):
        def __init__(self):
            self.a, self.b = nn.Linear(24, 40, bias=False), nn.Linear(24, 30, bias=False)

        def forward(self, x):
            return x @ op.concat([self.a.weight, self.b.weight], 0).permute_dims()

        def without_weights(self, x):
            return x + 1

    def kernel_calls(executable, name):
        (function,) = [each for each in executable.program.functions if each.name == name]
        kernels = executable.program.kernels
        return [kernels[i.kernel].name for i in function.code if type(i).__name__ == "CallKernel"]

    x, rows, weights = (
        normal(5, 24),
        spec.Tensor(("n", 24), "float32"),
        (normal(40, 24), normal(30, 24)),
    )
    plain, _ = Model().export_tvm({"forward": {"x": rows}})
    bound = weft.passes.BindParams(
        "forward", dict(zip(["a_weight", "b_weight"], weights, strict=True))
    )
    mod, _ = Model().export_tvm(
        {
            "forward": {"x": rows, "$": {"param_mode": mode}},
            "without_weights": {"x": rows, "$": {"param_mode": "none"}},
        }
    )
    executable = weft.compile(mod, pipeline="prepare_params")
    prepared = executable["transform_params"](weights if mode == "plain" else [weights])
    actual = executable["forward"](x, *prepared)
    np.testing.assert_allclose(actual, x @ np.concatenate(weights).T, atol=1e-4)
    assert kernel_calls(executable, "forward") == kernel_calls(
        weft.compile(bound(plain)), "forward"
    )
    assert kernel_calls(executable, "forward") == ["matmul_packed"]
    np.testing.assert_array_equal(executable["without_weights"](x), x + 1)


SOURCE = """
#include <dlpack/dlpack.h>
int scale(DLTensor *x, double factor, int64_t status, DLTensor *y) {
  for (int64_t i = 0; i < x->shape[0]; i++) ((float *)y->data)[i] = ((float *)x->data)[i] * factor;
  return x->dtype.code == kDLFloat && x->dtype.bits == 32 && x->ndim == 1 ? status : -1;
}
"""


@weft.testing.requires_c_compiler
def test_an_extern_module_travels_in_the_artifact(tmp_path):
    symbols = {"scale": lambda x, *_: nn.Tensor.placeholder(x.shape, x.dtype)}

    class Model(nn.Module):
        def forward(self, x, status):
            nn.add_extern(library)
            return library["scale"](x, 2.5, status)

    methods = {"forward": {"x": spec.Tensor(["n"], "float32"), "status": int}}
    source, x = nn.SourceModule(symbols, SOURCE, "c"), normal(5)
    source.compile(tmp_path / "scale.o")
    for library in (source, nn.ObjectModule(symbols, tmp_path / "scale.o")):
        mod, _, externs = Model().export_tvm(methods, allow_extern=True)
        weft.compile(nn.AttachExternModules(externs)(mod)).save(tmp_path / "m.weft")
        forward = weft.runtime.load_module(tmp_path / "m.weft")["forward"]
        np.testing.assert_allclose(forward(x, [0]), x * 2.5)
        with pytest.raises(weft.WeftError, match="it returned 3"):
            forward(x, [3])
    with pytest.raises(nn.ModelError, match="allow_extern=True"):
        Model().export_tvm(methods)
    with pytest.raises(weft.WeftError, match=r"(?s)cannot build the extern module.*error"):
        nn.SourceModule(symbols, "int scale(", "c").load()
