"""The passes that keep quantised tensors small, and the one that makes them."""

import json

import numpy as np
import pytest

import weft
from support.command_line import weft as run_weft
from support.narrow_products import drawn, module_of
from support.onnx_models import floats, operators
from weft import nn, ops, passes
from weft.analysis import check_well_formed
from weft.ir import assert_structural_equal, find_all, relax
from weft.nn import op, spec

RNG = np.random.default_rng(0)
C = relax.const


def fused(mod):
    result = passes.FoldConstant()(passes.FuseQuantizedOps()(passes.FoldConstant()(mod)))
    check_well_formed(result)
    return result


def run(mod, *inputs):
    return weft.interpret(mod)["main"](*inputs)


def product_dtypes(mod):
    calls = [each for each in find_all(mod, relax.Call) if each.op.name in ("matmul", "nn.conv2d")]
    return {arg.struct_info.dtype for each in calls for arg in each.args}


def centred(x, zero):
    return x.astype("int32") - zero.astype("int32")


@pytest.mark.parametrize("seed", range(16))
def test_integer_products_with_zero_points_stay_exact(seed):
    rng = np.random.default_rng(seed)
    left, right = map(str, rng.choice(["int8", "uint8"], 2))
    if seed % 2:
        shapes = [(2, 5, 7), (7, 6) if seed % 4 == 1 else (2, 7, 6)]
        zeros = [[(), (5, 1)][rng.integers(2)], [(), (6,)][rng.integers(2)]]
        product = ops.matmul
    else:
        groups = int(rng.choice([1, 1, 2, 6]))
        shapes = [(2, 6, 7, 5), (6, 6 // groups, 3, 2)]
        zeros = [(), [(), (6, 1, 1, 1)][rng.integers(2)]]
        stride, padding = int(rng.integers(1, 3)), rng.integers(0, 3, 4).tolist()

        def product(x, w):
            return ops.nn.conv2d(x, w, stride, padding, (2, 1), groups)

    arrays = [drawn(rng, *each) for each in zip([*shapes, *zeros], [left, right] * 2, strict=True)]
    is_constant = rng.random(4) < 0.6

    def function(*given):
        _, w, p, q = (C(a) if c else g for g, a, c in zip(given, arrays, is_constant, strict=True))
        return product(centred(given[0], p), centred(w, q))

    mod = module_of(function, *arrays, symbolic=(0,) if len(shapes[1]) != 3 else ())
    assert product_dtypes(fused(mod)) <= {"int8", "uint8"}
    np.testing.assert_array_equal(run(fused(mod), *arrays), run(mod, *arrays), strict=True)


BYTES, SCALES = drawn(RNG, (6, 8), "int8"), np.abs(floats(8)) + 0.1
ZERO = C(3, "int8")


def real(x, scale=0.5):
    return ops.dequantize(x, C(scale), ZERO)


KEPT = {
    "a scale along the sum": lambda x: real(x) @ ops.dequantize(C(BYTES.T), C(SCALES), ZERO, 0),
    "a zero point along the sum": lambda x: centred(x, C(BYTES[0])) @ centred(C(BYTES.T), ZERO),
    "a zero point that no byte can pad with": lambda x: ops.nn.conv2d(
        centred(ops.reshape(x, [1, 1, 6, 8]), C(300)), C(BYTES[None, None]).astype("int32"), 1, 1
    ),
    "a sum that could overflow": lambda x: (
        real(ops.tile(x, [1, 5000])) @ real(C(np.tile(BYTES.T, [5000, 1])))
    ),
}


@pytest.mark.parametrize("function", KEPT.values(), ids=KEPT)
def test_a_product_that_has_no_exact_integer_form_is_kept(function):
    mod = module_of(function, BYTES)
    assert not product_dtypes(fused(mod)) & {"int8", "uint8"}
    np.testing.assert_array_equal(run(fused(mod), BYTES), run(mod, BYTES))


def pooled(x, scale):
    return ops.nn.max_pool2d(ops.reshape(real(x, scale), [1, 1, 6, 8]), 2, padding=1)


def in_blocks(rows):
    return ops.dequantize(rows, C(floats(6, 4)), C(8, "uint8"), block_size=4, bits=4)


PICKS = C([[5, -1], [0, 2]])
MOVED = {
    "pooling": (lambda x: ops.quantize(pooled(x, 0.3), C(0.3), ZERO), "nn.max_pool2d"),
    "pooling of a negative scale": (lambda x: pooled(x, -0.3), "nn.max_pool2d"),
    "another scale": (lambda x: ops.quantize(real(x), C(0.3), ZERO), "quantize"),
    "rows": (lambda x: ops.take(real(x), PICKS, 0), "dequantize"),
    "scaled rows": (lambda x: ops.take(ops.dequantize(x, C(SCALES), ZERO), PICKS, 1), "dequantize"),
    "scaled columns": (lambda x: ops.take(ops.dequantize(x, C(SCALES), ZERO), 2, 0), "dequantize"),
    "rows of blocks": (lambda x: ops.take(in_blocks(x.astype("uint8")), PICKS, 0), "dequantize"),
    "columns of blocks": (lambda x: ops.take(in_blocks(x.astype("uint8")), PICKS, 1), "take"),
    "joined blocks": (lambda x: ops.concat([in_blocks(x.astype("uint8"))] * 2), "dequantize"),
    "joined along the blocks": (
        lambda x: ops.concat([in_blocks(x.astype("uint8"))] * 2, 1),
        "concat",
    ),
}


@pytest.mark.parametrize(("function", "last"), MOVED.values(), ids=MOVED)
def test_moving_a_dequantisation_keeps_every_value(function, last):
    mod = module_of(function, BYTES)
    assert operators(fused(mod))[-1] == last
    np.testing.assert_array_equal(run(fused(mod), BYTES), run(mod, BYTES), strict=True)


QNN = """#[version = "0.0.5"]
def @main(%x: Tensor[(1, 6, 5, 8), uint8], %w: Tensor[(4, 6, 3, 3), int8],
          %d: Tensor[(7, 8), int8]) {
  (qnn.conv2d(%x, %w, 120, 0, 1f, 1f, padding=[1, 1, 1, 1], channels=4, kernel_size=[3, 3],
              out_dtype="int32"),
   qnn.dense(reshape(%x, newshape=[30, 8]), %d, 120, 3, 1f, 1f, units=7, out_dtype="int32"))
}"""


def test_relays_quantised_products_multiply_bytes_too():
    mod = weft.frontends.from_relay(QNN)
    inputs = (
        drawn(RNG, (1, 6, 5, 8), "uint8"),
        *(drawn(RNG, x, "int8") for x in [(4, 6, 3, 3), (7, 8)]),
    )
    assert product_dtypes(fused(mod)) == {"int8", "uint8"}
    np.testing.assert_equal(run(fused(mod), *inputs), run(mod, *inputs))


@pytest.mark.parametrize("is_between", [False, True])
def test_a_dequantisation_moves_beside_a_write_and_never_past_it(is_between):
    lines = ["y = R.dequantize(x, R.const(0.5), R.const(3, 'int8'))", "z = R.permute_dims(y)"]
    lines.insert(is_between, "R.call_packed('overwrite', x, sinfo_args=R.Tuple())")
    head = "@R.function(pure=False)\ndef main(x: R.Tensor((6, 8), 'int8')):"
    mod = weft.IRModule.from_expr(weft.parse("\n    ".join([head, *lines, "return z"])))
    last = find_all(passes.FuseQuantizedOps()(mod), relax.Call)[-1]
    assert last.op.name == ("permute_dims" if is_between else "dequantize")


@pytest.mark.parametrize("pipeline", ["default", "zero", "plain"])
def test_no_pipeline_expands_a_quantised_weight(pipeline):
    weight, x = drawn(RNG, (32, 48), "int8"), floats(3, 32)
    executable = weft.compile(module_of(lambda x: x @ real(C(weight)), x), pipeline=pipeline)
    held = [each.nbytes for each in executable.program.constants if hasattr(each, "nbytes")]
    assert sum(held) < 1.4 * weight.nbytes
    np.testing.assert_allclose(executable(x).numpy(), x @ ((weight - 3.0) / 2), atol=1e-3)


def test_nan_quantises_to_the_least_integer_and_spoils_only_its_own_row():
    x, weight = floats(3, 64), floats(64, 32)
    x[1, 5], x[2] = np.nan, 0
    mod = passes.QuantizeWeights("q8")(module_of(lambda x: x @ C(weight), x))
    plain = module_of(lambda x: ops.quantize(x, C(0.1), ZERO), x)
    for build in (weft.interpret, weft.compile):
        result = np.asarray(build(mod)["main"](x))
        assert np.isfinite(result[0]).all() and np.isnan(result[1]).all() and not result[2].any()
        assert np.asarray(build(plain)["main"](x))[1, 5] == -128


@pytest.mark.parametrize(("dtype", "zero"), [("uint8", 3), ("uint8", 0), ("int16", -32768)])
def test_compiled_rounding_takes_ties_to_even_and_saturates(dtype, zero):
    limits = np.iinfo(dtype)
    ends = np.add.outer([limits.min - zero, 0, limits.max - zero], np.arange(-2, 2, 0.25))
    x = np.float32([*ends.ravel(), 0.49999997, np.inf, -np.inf, 3e9, -3e9, 2**22, -(2**23)])
    mod = module_of(lambda x: ops.quantize(x, C(1.0), C(zero, dtype), out_dtype=dtype), x)
    expected = (np.rint(x) + zero).clip(limits.min, limits.max).astype(dtype)
    np.testing.assert_array_equal(weft.compile(mod)(x).numpy(), expected, strict=True)


class Model(nn.Module):
    def __init__(self):
        self.embed = nn.Embedding(50, 64)
        self.conv = nn.Conv1D(64, 48, 3, padding=1)
        self.left, self.right = nn.Linear(48, 40), nn.Linear(48, 32, bias=False)
        self.odd, self.tiny = nn.Linear(72, 64), nn.Linear(64, 2)
        self.head = nn.Linear(64, 50, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, tokens):
        x = self.conv(self.embed(tokens).permute_dims(0, 2, 1)).permute_dims(0, 2, 1)
        x = self.odd(
            op.relu(x @ op.concat([self.left.weight, self.right.weight], 0).permute_dims())
        )
        return self.head(x), self.tiny(x)


SPEC = {"forward": {"tokens": spec.Tensor((1, "n"), "int64")}}
TOKENS = RNG.integers(0, 50, (1, 9))
LIMITS = {"q8": (0.001, 0.03), "q4": (0.03, 0.3)}


def trained():
    model = Model()
    model.load_state_dict({name: floats(*x.shape) / 8 for name, x in model.named_parameters()})
    return model


def with_constants(model):
    mod, parameters = model.export_tvm(SPEC)
    values = {name.replace(".", "_"): C(np.asarray(each.data)) for name, each in parameters}
    return passes.BindParams("forward", values)(mod)


@pytest.mark.parametrize("scheme", [pytest.param("q8", marks=pytest.mark.slow), "q4"])
def test_constants_parameters_and_the_mutator_are_quantised_alike(scheme):
    model, (least, most) = trained(), LIMITS[scheme]
    before = with_constants(model)
    after = passes.QuantizeWeights(scheme)(before)
    assert_structural_equal(weft.parse(after.script(show_meta=True)), after)
    report = passes.quantization_report(before, after, [TOKENS], "forward")
    assert report.bytes_after < report.bytes_before * {"q8": 0.3, "q4": 0.23}[scheme]
    assert all(least < each.relative_error < most for each in report.outputs)
    exact, expected = (weft.interpret(each)["forward"](TOKENS)[0] for each in (before, after))
    change = np.linalg.norm(expected - exact) / np.linalg.norm(exact)
    assert report.outputs[0].relative_error == pytest.approx(change, 1e-4)

    mod, parameters = model.export_tvm(SPEC)
    weights = nn.values_of(parameters)
    from_parameters = weft.interpret(passes.QuantizeWeights(scheme)(mod))["forward"](
        TOKENS, *weights
    )
    nn.Quantize(scheme).visit("", model)
    assert model.head.weight is model.embed.weight and isinstance(model.tiny.weight, nn.Parameter)
    compiled = model.jit(SPEC, out_format="numpy")
    for result in (from_parameters, compiled["forward"](TOKENS)):
        assert np.abs(result[0] - expected).max() <= 5e-3 * np.abs(expected).max()
    assert max(each.nbytes for each in compiled._weights) < 64 * 48 * 3 * 1.2
    assert operators(fused(model.export_tvm(SPEC)[0])).count("quantized_matmul") == 2


def test_a_quantised_state_loads_into_a_fresh_model():
    source, fresh = (nn.Quantize("q4").visit("", each) for each in (trained(), Model()))
    assert fresh.load_state_dict(source.state_dict()) == ([], [])
    assert fresh.left.weight.integers.data.shape == (40, 24)
    fresh.to("float16")
    assert (fresh.left.weight.dtype, fresh.left.weight.scale.dtype) == ("float16", "bfloat16")


def test_the_mutator_reports():
    model = nn.Linear(64, 32)
    model.load_state_dict({"weight": floats(32, 64), "bias": floats(32)})
    methods = {"forward": {"x": spec.Tensor((3, 64), "float32")}}
    report = nn.Quantize("q8").measure(model, methods, floats(3, 64))
    assert (report.bytes_before, report.bytes_after) == (32 * 65 * 4, 32 * (68 + 4))
    assert 0 < report.outputs[0].relative_error < 0.02 and "relative error" in str(report)


@pytest.mark.parametrize("size", [1e-20, 1, 1e20])
def test_weights_of_any_magnitude_keep_their_precision(size):
    weight, x = floats(64, 32) * np.float32(size), floats(3, 64)
    result = run(passes.QuantizeWeights("q8")(module_of(lambda x: x @ C(weight), x)), x)
    assert np.abs(result - x @ weight).max() < 0.02 * np.abs(x @ weight).max()


def test_a_table_that_holds_infinity_stays_as_it_is():
    table = np.triu(np.full((40, 40), -np.inf, "float32"), 1)
    mod = module_of(lambda rows: ops.take(C(table), rows, 0), TOKENS % 40)
    assert operators(passes.QuantizeWeights()(mod)) == ["take"]


def test_an_unknown_scheme_is_refused():
    with pytest.raises(weft.WeftError, match=r"no quantisation scheme 'q5'(.|\n)*q8, q4"):
        nn.Quantize("q5")


def test_the_command_line_quantises_and_reports(tmp_path):
    x, weight = floats(3, 128), floats(128, 96)
    model, artifact = tmp_path / "model.py", tmp_path / "model.weft"
    model.write_text(module_of(lambda x: x @ C(weight), x).script(show_meta=True))
    np.save(tmp_path / "x.npy", x)
    done = run_weft("compile", model, "--quantize", "q4", "--inputs", tmp_path / "x.npy", "--json")
    report = json.loads(done.out)["quantization"]
    assert (report["bytes_before"], report["bytes_after"] // 100) == (weight.nbytes, 69)
    change = weft.runtime.load_module(artifact)(x).numpy() - x @ weight
    assert report["outputs"][0]["greatest_error"] == pytest.approx(np.abs(change).max(), 1e-3)
    assert "--inputs needs --quantize" in run_weft("compile", model, "--inputs", "x.npy").err
