"""The kernels in TVM's form compute what the operators do, and have TVM's stages."""

import numpy as np
import pytest

import weft
from weft import ops
from weft.ir import find_all, relax, tir

CALLS = {
    "silu": (ops.nn.silu, [(2, 3)]),
    "gelu": (ops.nn.gelu, [(2, 3)]),
    "gelu_tanh": (ops.nn.gelu_tanh, [(2, 3)]),
    "selu": (ops.nn.selu, [(2, 3)]),
    "clip": (lambda x: ops.clip(x, -0.5, 0.7), [(2, 3)]),
    "crossed clip": (lambda x: ops.clip(x, 1, 0), [(2, 3)]),
    "where": (lambda x, y: ops.where(ops.logical_or(x > 0, y > 1), x, y), [(2, 1), (3,)]),
    "finite": (lambda x: ops.logical_and(ops.isfinite(ops.log(x)), x < 1), [(2, 3)]),
    "infinite": (lambda x: ops.isinf(1 / ops.nn.relu(x)), [(2, 3)]),
    "like": (
        lambda x, v: ops.full_like(x, v) + ops.ones_like(x) + ops.eye_like(x, 1),
        [(2, 3), ()],
    ),
    "eye": (lambda x: x + ops.eye(2, 3, -1), [(2, 3)]),
    "arange": (lambda x: x + ops.arange(0.5, 2, 0.5), [(3,)]),
    **{f"tril {k}": (lambda x, k=k: ops.tril(x, k), [(2, 4, 5)]) for k in (-1, 0, 2)},
    **{f"triu {k}": (lambda x, k=k: ops.triu(x, k), [(2, 4, 5)]) for k in (-1, 1, 2)},
    "reshape": (lambda x: ops.reshape(x, (4, 1, -1, 3)), [(2, 6, 1, 4)]),
    "split rows": (lambda x: ops.reshape(x, (2, -1, 2)), [(4, 6)]),
    "repeat": (lambda x: ops.repeat(ops.repeat(x, 2, -1), 3), [(2, 3)]),
    "tile": (lambda x: ops.flip(ops.tile(x, (2, 1, 3)), 1), [(2, 3)]),
    "stack": (lambda x, y: ops.stack((x, y, x), -2), [(2, 3), (2, 3)]),
    "concat": (lambda x, y: ops.concat((x, y, x), 1), [(2, 3), (2, 4)]),
    "collapse": (ops.collapse_sum_like, [(4, 2, 3), (2, 1)]),
    "variance": (lambda x: ops.variance(x, [0, -1], keepdims=True) + ops.std(x), [(2, 3, 4)]),
    "cross entropy": (ops.nn.cross_entropy_with_logits, [(2, 3), (2, 3)]),
    "softmax": (lambda x: ops.nn.softmax(x, 1) + ops.nn.log_softmax(x, 0), [(2, 3, 4)]),
    "rms_norm": (lambda x, w: ops.nn.rms_norm(x, w, [-2, -1]), [(2, 3, 4), (3, 4)]),
    "conv1d": (lambda x, w: ops.nn.conv1d(x, w, 2, (0, 2), 2, 1, "NWC"), [(2, 9, 4), (5, 4, 3)]),
    "conv2d": (
        lambda x, w: ops.nn.conv2d(x, w, (1, 2), (1, 0, 2, 1)),
        [(2, 3, 5, 6), (4, 3, 3, 2)],
    ),
    "pool": (lambda x: ops.nn.adaptive_avg_pool2d(x, (2, 3), "NHWC"), [(2, 4, 9, 3)]),
}


def module_of(call, shapes):
    builder = weft.builder.BlockBuilder()
    params = [relax.Var("x", relax.TensorStructInfo(shape, "float32")) for shape in shapes]
    with builder.function("main", params):
        builder.emit_func_output(builder.emit(call(*params)))
    return builder.get()


@pytest.mark.parametrize("is_symbolic", [False, True])
@pytest.mark.parametrize("name", CALLS)
def test_a_legalised_call_keeps_its_value(tvm, name, is_symbolic):
    call, shapes = CALLS[name]
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=shape).astype("float32") for shape in shapes]
    if is_symbolic:
        sizes = {size: tir.Var(f"n{size}", "int64") for size in range(2, 10)}
        shapes = [[sizes.get(size, size) for size in shape] for shape in shapes]
    mod = module_of(call, shapes)
    found, expected = (
        np.asarray(weft.interpret(each)["main"](*arrays))
        for each in (tvm.relax.transform.LegalizeOps()(mod), mod)
    )
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5, strict=True)


def block_names(func):
    return [block.name_hint for block in find_all(func, tir.Block)]


def test_topi_and_legalisation_give_the_same_stages(tvm):
    mod = tvm.relax.transform.LegalizeOps()(module_of(ops.nn.softmax, [(2, 3)]))
    x = tvm.te.placeholder((2, 3))
    stages = [f"T_softmax_{step}" for step in ("maxelem", "exp", "expsum", "norm")]
    assert block_names(mod["softmax"]) == stages
    assert block_names(tvm.te.create_prim_func([x, tvm.topi.nn.softmax(x)])) == stages


def test_a_maximum_of_infinities_is_still_infinite(tvm):
    mod = tvm.relax.transform.LegalizeOps()(module_of(ops.max, [(3,)]))
    assert weft.interpret(mod)["main"](np.full(3, -np.inf, "float32")) == -np.inf


def test_a_rule_of_ones_own_comes_first(tvm):
    own = {"relax.nn.silu": lambda builder, call: call.args[0]}
    mod = tvm.relax.transform.LegalizeOps(own)(module_of(ops.nn.silu, [(3,)]))
    assert list(mod) == ["main"]


def test_a_reshape_is_recognised_as_one(tvm):
    mod = module_of(lambda x: ops.reshape(x, (4, 6)), [(2, 3, 4)])
    assert weft.analysis.has_reshape_pattern(tvm.relax.transform.LegalizeOps()(mod)["reshape"])


AFTER_A_CONVOLUTION = {
    "transpose": lambda c, g: ops.permute_dims(c, [3, 2, 0, 1]),
    "new axes": lambda c, g: ops.squeeze(ops.nn.relu(ops.expand_dims(c, [-3, 1])), [3]),
    "batch norm": lambda c, g: ops.nn.batch_norm(c, g, g, g, g * g, 1, training=False)[0],
    "group norm": lambda c, g: ops.nn.group_norm(c, g, g, 2, 1, [2, 3]),
    "split": lambda c, g: ops.split(c, 2, 1)[1],
    "bias": lambda c, g: ops.sum(c + ops.reshape(g, (4, 1, 1)), [2]),
}


@pytest.mark.parametrize("layouts", [["NHWC", "OHWI"], ["NCHW2c", "OIHW2i2o"]], ids=str)
@pytest.mark.parametrize("name", AFTER_A_CONVOLUTION)
def test_a_converted_layout_keeps_the_value(tvm, name, layouts):
    shapes = [(2, 4, 5, 7), (4, 4, 3, 3), (4,)]
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=shape).astype("float32") for shape in shapes]
    mod = module_of(lambda x, w, g: AFTER_A_CONVOLUTION[name](ops.nn.conv2d(x, w), g), shapes)
    mod = weft.passes.ConvertToDataflow(1)(mod)
    converted = tvm.relax.transform.ConvertLayout({"relax.nn.conv2d": layouts})(mod)
    assert f'data_layout="{layouts[0]}"' in converted.script()
    assert ("layout_transform" in converted.script()) == (layouts[0] == "NCHW2c")
    legal = tvm.relax.transform.LegalizeOps()(converted)
    found, expected = (weft.interpret(each)["main"](*arrays) for each in (legal, mod))
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4, strict=True)
