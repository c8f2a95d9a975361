"""The passes that change what functions take: binding, and lifting closures and weights."""

import numpy as np
import pytest

import weft
from support.passes import calls, check, module, run
from weft import passes, testing
from weft.analysis import check_well_formed
from weft.ir import assert_structural_equal, find_all, relax

MODEL = """
    @R.function
    def main(x: R.Tensor(("b", "k"), "float32"), w: R.Tensor(("k", "m"), "float32")):
        b, m = T.int64(), T.int64()
        y = R.matmul(x, w)
        z = R.reshape(y, (b * m,))
        return z
"""
WEIGHT = np.array([[1, 2, 3], [4, 5, 6]], "float32")


def test_binding_a_parameter_fixes_its_sizes():
    expected = module("""
        @R.function
        def main(x: R.Tensor(("b", 2), "float32")):
            b = T.int64()
            y = R.matmul(x, R.const([[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]))
            z = R.reshape(y, (b * 3,))
            return z
    """)
    after = passes.BindParams("main", {"w": WEIGHT})(module(MODEL))
    assert_structural_equal(after, expected)
    x = np.ones((5, 2), "float32")
    np.testing.assert_array_equal(run(after, [x]), (x @ WEIGHT).ravel())


def test_scalars_shapes_and_tuples_can_be_bound():
    before = module("""
        @R.function
        def main(t: R.Tuple(VEC), s: R.Shape(ndim=2), p: R.Prim("float32")):
            return (R.reshape(t[0], s), p)
    """)
    values = {"t": (np.arange(4, dtype="float32"),), "s": (2, 2), "p": 0.5}
    after = passes.BindParams("main", values)(before)
    check_well_formed(after)
    testing.assert_allclose(run(after, []), ([[0, 1], [2, 3]], 0.5))


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (passes.BindParams("main", {"ww": WEIGHT}), "did you mean `w`"),
        (passes.BindParams("main", {"w": WEIGHT.astype("float64")}), "its dtype is float64"),
        (passes.BindParams("main", {"w": WEIGHT, "x": WEIGHT}), "`x` is .* but is given"),
        (passes.BindParams("mian", {}), "did you mean `main`"),
        (passes.BindSymbolicVars({"z": 1}), "no symbolic size `z`"),
        (passes.BindSymbolicVars({"b": 1.5}), "takes an integer"),
        (passes.BindSymbolicVars({"b": -1}), "negative"),
    ],
)
def test_wrong_values_are_refused(transform, message):
    with pytest.raises(weft.WeftError, match=message):
        transform(module(MODEL))


def test_binding_sizes_simplifies_shapes():
    expected = module("""
        @R.function
        def main(x: R.Tensor((5, "k"), "float32"), w: R.Tensor(("k", 3), "float32")):
            y = R.matmul(x, w)
            z = R.reshape(y, (15,))
            return z
    """)
    arguments = [np.ones((5, 2), "float32"), WEIGHT]
    check(passes.BindSymbolicVars({"b": 5, "m": 3}), module(MODEL), expected, arguments)


def test_a_function_without_captures_is_lifted_as_it_is():
    before = module("""
        @R.function
        def main(x: VEC):
            @R.function
            def double(a: VEC):
                return R.add(a, a)
            return double(x)
    """)
    expected = module("""
        @R.function(private=True)
        def main_double(a: VEC):
            return R.add(a, a)
        @R.function
        def main(x: VEC):
            return Module.main_double(x)
    """)
    check(passes.LambdaLift(), before, expected)


CLOSURES = {
    "called": """
        @R.function
        def main(x: R.Tensor(("n",), "float32"), s: R.Shape(["m"])):
            n, m = T.int64(), T.int64()
            @R.function
            def outer(a: R.Tensor((n,), "float32")):
                @R.function
                def inner(b: R.Tensor((n,), "float32")):
                    return (a * b + x, R.ones((m,), "int32"))
                return inner(R.exp(a))
            return outer(R.negative(x))
    """,
    "passed": """
        @R.function(private=True)
        def twice(f: R.Callable((VEC,), VEC), a: VEC):
            return f(f(a))
        @R.function
        def main(x: VEC):
            @R.function
            def shift(a: VEC):
                return a + x
            return Module.twice(shift, R.exp(x))
    """,
    "recursive": """
        @R.function(private=True)
        def apply(f: R.Callable((VEC,), VEC), a: VEC):
            return f(a)
        @R.function
        def main(x: VEC):
            step = R.abs(x) + R.const(0.5)
            @R.function
            def grow(a: VEC) -> VEC:
                if R.sum(a) > R.const(20.0):
                    result = a
                else:
                    if R.sum(a) > R.const(10.0):
                        inner = grow(a + step)
                    else:
                        inner = Module.apply(grow, a + step)
                    result = inner
                return result
            return grow(x)
    """,
}


@pytest.mark.parametrize("name", CLOSURES)
def test_closures_are_lifted(name):
    after = check(passes.LambdaLift(), module(CLOSURES[name]))
    assert len(find_all(after, relax.Function)) == len(list(after))
    assert ("make_closure" in calls(after)) == (name == "passed")


def test_work_on_weights_is_split_off():
    before = module("""
        @R.function
        def main(x: VEC, w: R.Tensor((3, 4), "float32"), b: R.Tensor((3,), "float32")):
            R.func_attr({"num_input": 1})
            with R.dataflow():
                t = R.permute_dims(w)
                kept = R.builtin.stop_lift_params(b)
                e = R.exp(kept)
                m = R.matmul(x, t)
                y = R.add(m, e)
                R.output(y)
            return y
    """)
    expected = module("""
        @R.function
        def main(x: VEC, b: R.Tensor((3,), "float32"), t: R.Tensor((4, 3), "float32")):
            R.func_attr({"num_input": 1})
            with R.dataflow():
                kept = b
                e = R.exp(kept)
                m = R.matmul(x, t)
                y = R.add(m, e)
                R.output(y)
            return y
        @R.function
        def main_transform_params(
            params: R.Tuple(R.Tensor((3, 4), "float32"), R.Tensor((3,), "float32"))
        ):
            R.func_attr({"num_input": 0})
            with R.dataflow():
                w = params[0]
                t = R.permute_dims(w)
                b = params[1]
                result = (b, t)
                R.output(result)
            return result
    """)
    assert_structural_equal(check_lifted(before), expected)


def test_a_size_that_only_a_weight_gave_is_passed_on():
    before = module("""
        @R.function
        def main(x: VEC, w: R.Tensor(("m",), "float32")):
            R.func_attr({"num_input": 1})
            m = T.int64()
            return (x * R.sum(w), R.ones((m,), "int32"))
    """)
    assert isinstance(check_lifted(before)["main"].params[-1].struct_info, relax.ShapeStructInfo)


def test_a_weight_that_depends_on_an_input_is_refused():
    before = module("""
        @R.function
        def main(x: R.Tensor(("n",), "float32"), w: R.Tensor(("n * 2",), "float32")):
            R.func_attr({"num_input": 1})
            return R.exp(w)
    """)
    with pytest.raises(weft.WeftError, match="`w` depends on an input"):
        passes.LiftTransformParams()(before)


def check_lifted(before):
    after = passes.LiftTransformParams()(before)
    check_well_formed(after)
    x, *weights = testing.random_arguments(before["main"])
    transformed = weft.interpret(after)["main_transform_params"](tuple(weights))
    testing.assert_allclose(run(after, [x, *transformed]), run(before, [x, *weights]), 1e-6)
    return after


SHARING = """
    @R.function
    def {0}(x: R.Tensor(("n",), "float32"), w: R.Tensor(("n",), "float32"), v: VEC):
        R.func_attr({{"num_input": 1}})
        n = T.int64()
        with R.dataflow():
            common = R.exp(w) + R.ones((n,), "float32")
            y = x * common + R.sum(R.{1}(v))
            R.output(y)
        return y
"""


def test_work_on_weights_and_constants_is_lifted_whole():
    after = check_lifted(module(SHARING.format("main", "abs")))
    assert calls(after, "main_transform_params") == ["exp", "ones", "add", "abs", "sum"]


def test_functions_can_share_one_transform():
    before = module(SHARING.format("main", "abs"), SHARING.format("other", "tanh"))
    after = passes.LiftTransformParams(shared_transform=True)(before)
    check_well_formed(after)
    assert calls(after, "transform_params") == ["exp", "ones", "add"]
    x, *weights = testing.random_arguments(before["main"])
    transformed = weft.interpret(after)["transform_params"](tuple(weights))
    for name in ("main", "other"):
        expected = weft.interpret(before)[name](x, *weights)
        testing.assert_allclose(weft.interpret(after)[name](x, *transformed), expected, 1e-6)
    assert passes.LiftTransformParams(["other"])(before)["main"] is before["main"]


def test_functions_with_other_weights_cannot_share_a_transform():
    other = SHARING.format("other", "abs").replace("v: VEC", 'v: R.Tensor((5,), "float32")')
    with pytest.raises(weft.WeftError, match="their weights differ"):
        passes.LiftTransformParams(True)(module(SHARING.format("main", "abs"), other))


def test_a_result_is_declared_as_exactly_as_it_is_now_known():
    before = module("""
        @R.function
        def main(x: VEC, s: R.Shape(ndim=2)):
            return R.reshape(x, s)
    """)
    after = passes.BindParams("main", {"s": (2, 2)})(before)
    assert_structural_equal(
        after["main"].ret_struct_info, relax.TensorStructInfo((2, 2), "float32")
    )


def test_a_tensor_whose_shape_is_a_variable_is_not_lifted():
    before = module("""
        @R.function
        def main(x: VEC, w: R.Tensor(ndim=1, dtype="float32")):
            R.func_attr({"num_input": 1})
            s = R.shape_of(w)
            return x * R.sum(R.reshape(R.exp(w), s))
    """)
    assert calls(check_lifted(before), "main_transform_params") == ["shape_of", "exp"]
