"""Every gradient against central finite differences, and the pass's own rules."""

import numpy as np
import pytest

import weft
from support.operator_table import all_cases
from weft import ops
from weft.analysis import check_well_formed
from weft.builder import BlockBuilder, te
from weft.dsl import I, R, T
from weft.ir import assert_structural_equal, find_all, relax, tir
from weft.passes.graph.autodiff.gradient import Gradient, GradientError, register_te_gradient

STEP = 1e-6


def assert_matches_differences(mod, inputs, build=weft.interpret):
    """Compare along one random direction for each float input, which any wrong element upsets."""
    floats = [n for n, each in enumerate(inputs) if each.dtype == "float64"]
    adjoint = Gradient("main", [mod["main"].params[n] for n in floats])(mod)
    check_well_formed(adjoint)
    forward = weft.interpret(mod)["main"]
    value, gradients = build(adjoint)["main_adjoint"](*inputs)
    np.testing.assert_allclose(np.asarray(value), forward(*inputs), 1e-9, 1e-9)
    rng = np.random.default_rng(0)
    for n, gradient in zip(floats, map(np.asarray, gradients), strict=True):
        assert gradient.shape == inputs[n].shape
        direction = rng.standard_normal(gradient.shape)
        high, low = (
            forward(*inputs[:n], np.asarray(inputs[n] + direction * step), *inputs[n + 1 :])
            for step in (STEP, -STEP)
        )
        np.testing.assert_allclose(
            np.sum(gradient * direction), (high - low) / (2 * STEP), 1e-4, 1e-5
        )


def with_scalar_result(func):
    """A module whose result depends in another way on each float element of that of `func`."""
    builder = BlockBuilder()
    callee = builder.add_func(func.without_attr("global_symbol"), "operator")
    params = [param.replace() for param in func.params]
    with builder.function("main", params):
        result = builder.emit(callee(*params))
        fields = result if isinstance(result.struct_info, relax.TupleStructInfo) else [result]
        total = relax.const(0, "float64")
        for field in map(builder.emit, fields):
            if getattr(field.struct_info, "dtype", "").startswith("float"):
                count = tir.Var("count", "int64")
                flat = builder.match_cast(
                    ops.flatten(field).astype("float64"), relax.TensorStructInfo([count], "float64")
                )
                finite = ops.where(ops.isfinite(flat), flat, 0)
                total += ops.sum(finite * ops.cos(ops.arange(count).astype("float64")))
        builder.emit_func_output(total)
    return builder.get()


def differentiable_cases():
    for case in all_cases():
        takes_floats = "float64" in case.dtypes and any(each.dtype is None for each in case.inputs)
        if case.differentiable and takes_floats:
            yield pytest.param(case, id=case.name)


@pytest.mark.parametrize("case", list(differentiable_cases()))
def test_each_operator(case):
    _, inputs = next(case.runs("float64"))
    assert_matches_differences(with_scalar_result(case.module("float64")["main"]), inputs)


def randoms(*shapes):
    rng = np.random.default_rng(1)
    return [rng.standard_normal(shape) for shape in shapes]


@pytest.mark.parametrize(
    "expression",
    [
        "R.split(x, [3, 1], 1)[0] + R.split(x, [3, 1], 1)[2] * 2",
        "R.scatter_elements(x, R.const([[1] * 4, [-2] * 4], 'int64'), y)",
        "R.scatter_nd(x, R.const([[1], [1]], 'int64'), y)",
        "R.index_put(x, (R.const([0, 0], 'int64'),), y)",
        "R.index_put(x, (R.const([0, 2, 0], 'int64'),), R.sum(y))",
    ],
)
def test_parts_that_overlap_and_updates_that_collide(expression):
    mod = weft.parse(f"""
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor(("n", 4), "float64"), y: R.Tensor((2, 4), "float64")):
        return R.sum(R.sin({expression}))
""")
    assert_matches_differences(mod, randoms((3, 4), (2, 4)))


@I.ir_module
class Network:
    @R.function(private=True)
    def layer(x: R.Tensor(("m", "k"), "float64"), w: R.Tensor(("k", "k"), "float64")):
        return R.tanh(R.matmul(x, w))

    @R.function
    def main(
        image: R.Tensor(("n", 2, 6, 6), "float64"),
        kernel: R.Tensor((4, 2, 3, 3), "float64"),
        w: R.Tensor((8, 8), "float64"),
        unused: R.Tensor((3,), "float64"),
    ):
        n = T.int64()
        with R.dataflow():
            features = R.nn.max_pool2d(R.nn.conv2d(image, kernel, padding=1), 3, 3)
            halves = R.split(R.reshape(features, (n, 16)), 2, axis=1)
            nested = (halves, halves[0])
            mixed = Network.layer(Network.layer(nested[0][1], w) + nested[1], w)
            loss = R.mean(R.nn.log_softmax(R.concat((mixed, halves[0]), axis=1)) * R.sum(w))
            R.output(loss)
        return loss


def test_tuples_calls_and_shared_values_when_compiled():
    inputs = randoms((3, 2, 6, 6), (4, 2, 3, 3), (8, 8), (3,))
    assert_matches_differences(Network, inputs, lambda mod: weft.VirtualMachine(weft.compile(mod)))


def test_the_result_round_trips_and_the_original_stays():
    result = Gradient("main")(Network)
    assert result["main"] is Network["main"] and "main_adjoint" not in Network
    assert_structural_equal(weft.parse(result.script()), result)


def calls(func, name):
    return [each for each in find_all(func, relax.Call) if getattr(each.op, "name", "") == name]


@I.ir_module
class Several:
    @R.function
    def main(
        pair: R.Tuple(R.Tensor((3,), "float64"), R.Tensor((3,), "float64")),
        y: R.Tensor((3,), "float64"),
    ):
        e = R.exp(pair[0])
        return (e, R.sum(e * y + R.grad.no_grad(pair[1] * y)))


def test_chosen_parameters_and_target():
    a, b, y = randoms(3, 3, 3)
    mod = Gradient("main", ["y", Several["main"].params[0]], target_index=1)(Several)
    (e, _), (by_y, (by_a, by_b)) = weft.interpret(mod)["main_adjoint"]((a, b), y)
    np.testing.assert_allclose(
        [e, by_y, by_a, by_b], [np.exp(a), np.exp(a), np.exp(a) * y, [0] * 3]
    )
    assert len(calls(mod["main_adjoint"], "exp")) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "a float tensor without axes"),
        ({"target_index": 2}, "has 2 result"),
        ({"target_index": 1, "require_grads": "yy"}, "`yy` is not a parameter"),
    ],
)
def test_wrong_options(options, message):
    with pytest.raises(GradientError, match=message):
        Gradient("main", **options)(Several)


def test_values_between_checkpoints_are_recomputed():
    @R.function
    def main(x: R.Tensor((3,), "float64")):
        inner = R.sin(R.exp(R.grad.start_checkpoint(x)))
        return R.sum(R.tanh(R.grad.end_checkpoint(inner)))

    mod = weft.IRModule({"main": main})
    adjoint = Gradient("main")(mod)["main_adjoint"]
    assert [len(calls(adjoint, name)) for name in ("exp", "tanh")] == [2, 1]
    assert_matches_differences(mod, randoms(3))


def test_a_kernel_with_a_registered_gradient():
    @register_te_gradient("test_scaled_product")
    def gradient(upstream, a, b, factor):
        return [te.compute(a.shape, lambda i, x=x: upstream[i] * x[i] * factor) for x in (b, a)]

    @I.ir_module
    class Module:
        @T.prim_func(private=True)
        def product(
            A: T.Buffer((3,), "float64"), B: T.Buffer((3,), "float64"), C: T.Buffer((3,), "float64")
        ):
            for i in range(3):
                C[i] = A[i] * B[i] * T.float64(2)

        @R.function
        def main(a: R.Tensor((3,), "float64"), b: R.Tensor((3,), "float64")):
            c = R.call_tir_with_grad(
                Module.product,
                (a, b),
                R.Tensor((3,), "float64"),
                "test_scaled_product",
                {"factor": 2},
            )
            return R.sum(c * c)

    assert_matches_differences(Module, randoms(3, 3))


def test_every_operator_without_a_gradient_is_named_with_its_line():
    mod = weft.parse(
        """
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((1, 2, 3), "float32"), image: R.Tensor((1, 1, 4, 4), "float32")):
        grid = R.image.affine_grid(x, (2, 2))
        sampled = R.image.grid_sample(image, grid)
        return R.sum(sampled)
"""
    )
    with pytest.raises(GradientError) as raised:
        Gradient("main")(mod)
    assert [(each.message, each.span.line) for each in raised.value.diagnostics] == [
        ("R.image.affine_grid has no gradient", 6),
        ("R.image.grid_sample has no gradient", 7),
    ]
