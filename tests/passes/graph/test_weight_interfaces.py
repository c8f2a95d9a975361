"""The passes that change how a function is called give the numbers that it gave before."""

import numpy as np
import pytest

import weft
from support.passes import function, module, run
from weft import passes, testing
from weft.ir import assert_structural_equal, relax
from weft.ir.target import VDevice
from weft.passes.checking.results import as_numpy
from weft.passes.manager import PassError
from weft.runtime import register_func

MODEL = function(
    'x: R.Tensor(("n", 4), "float32"), w: R.Tensor((4, 4), "float32"), b: VEC',
    'R.func_attr({"num_input": 1})',
    "h = R.matmul(x, R.permute_dims(w))",
    "y = (h + R.exp(b), b)",
)
ARGUMENTS = testing.random_arguments(MODEL["main"])
EXPECTED = run(MODEL, ARGUMENTS)


@pytest.fixture(params=["interpreted", "bytecode", "compiled"])
def load(request):
    if request.param == "interpreted":
        return weft.interpret
    return lambda mod: weft.VirtualMachine(weft.compile(mod, exec_mode=request.param))


def assert_expected(actual):
    assert testing.find_difference(EXPECTED, as_numpy(actual)) is None


def test_bundled_weights(load):
    x, *weights = ARGUMENTS
    assert_expected(load(passes.BundleModelParams()(MODEL))["main"](x, tuple(weights)))


def test_weights_are_fetched_once_and_results_handed_over(load):
    lazy = passes.LazySetOutput()(passes.LazyGetInput()(MODEL))
    events, results = [], {}

    def get(index, name):
        events.append(name)
        return weft.runtime.tensor(ARGUMENTS[1 + index])

    def put(index, value):
        events.append(index)
        results[index] = as_numpy(value)

    load(lazy)["main"](ARGUMENTS[0], get, put)
    assert events == ["w", "b", 1, 0]
    assert_expected((results[0], results[1]))


def test_weights_are_transformed_one_at_a_time(load):
    lifted = passes.LiftTransformParams()(MODEL)
    events, prepared = [], {}

    @register_func("test.get_weight", override=True)
    def get(index):
        events.append("get")
        return weft.runtime.tensor(ARGUMENTS[1 + index])

    @register_func("test.set_weight", override=True)
    def put(index, value):
        events.append("set")
        prepared[index] = as_numpy(value)

    machine = load(passes.LazyTransformParams("test.get_weight", "test.set_weight")(lifted))
    machine["main_transform_params"]()
    assert events == ["get", "set", "get", "set", "set"]
    assert_expected(machine["main"](ARGUMENTS[0], *(prepared[i] for i in sorted(prepared))))


def test_half_precision_parameters(load):
    mixed = passes.ToMixedPrecision("float16", ["w", "b"])(passes.ConvertToDataflow()(MODEL))
    x, w, b = ARGUMENTS
    actual = load(mixed)["main"](x, w.astype("float16"), b.astype("float16"))
    assert testing.find_difference(EXPECTED, as_numpy(actual), 2e-2) is None


def test_the_steps_of_a_pipeline_of_ones_own():
    names = (
        "FuseTransposeMatmul ConvertToDataflow DataflowUseInplaceCalls LegalizeOps ToNonDataflow "
        "RemovePurityChecking CallTIRRewrite StaticPlanBlockMemory LowerAllocTensor "
        "KillAfterLastUse LowerRuntimeBuiltin ComputePrimValue VMShapeLower AttachGlobalSymbol"
    )
    lowered = passes.Sequential([getattr(passes, name)() for name in names.split()])(MODEL)
    assert "builtin.alloc_tensor" not in lowered.script()
    assert_expected(weft.VirtualMachine(weft.compile(lowered))["main"](*ARGUMENTS))


@pytest.mark.parametrize("name", ["BundleModelParams", "LazyGetInput", "LazySetOutput"])
def test_a_function_that_the_module_calls_is_refused(name):
    called = module(
        "@R.function\ndef main(x: VEC):\n    return Module.layer(x, x)",
        "@R.function\ndef layer(x: VEC, w: VEC) -> VEC:\n"
        '    R.func_attr({"num_input": 1})\n    return x + w',
    )
    with pytest.raises(PassError, match="`layer` cannot change, because `main` uses it"):
        getattr(passes, name)()(called)


def test_struct_info_is_deduced_from_new_parameters():
    def scaled(dtype, size):
        return function(f'x: R.Tensor(({size},), "{dtype}")', "a = (x, R.exp(x))", "y = a[1] * x")

    before = scaled("float32", 4)
    update = passes.UpdateParamStructInfo(lambda _: relax.TensorStructInfo([7], "float64"))
    after = update(before)
    assert_structural_equal(after, scaled("float64", 7))
    np.testing.assert_allclose(run(after, [np.ones(7)]), np.e)


def test_functions_are_named_by_their_symbols():
    def named(public, private):
        return module(
            f"@R.function(private=True)\ndef {private}(x: VEC) -> VEC:\n    return R.exp(x)",
            f"@R.function\ndef {public}(x: VEC):\n    return Module.{private}(x)",
        )

    before = named("main", "run")
    before["main"] = before["main"].with_attr("global_symbol", "run")
    assert_structural_equal(passes.NormalizeGlobalVar()(before), named("run", "run1"))


def test_a_virtual_device_is_replaced_everywhere():
    def on(number):
        return module(
            f'I.module_global_infos({{"vdevice": [I.vdevice("llvm", {number})]}})',
            '@R.function\ndef main(x: VEC):\n    return R.to_vdevice(x, "llvm:0")',
        )

    assert_structural_equal(passes.UpdateVDevice(VDevice("llvm", 3), 0)(on(0)), on(3))
    with pytest.raises(PassError, match="one of the module's 1"):
        passes.UpdateVDevice(VDevice("llvm"), 1)(on(0))


def test_chosen_functions_are_inlined():
    mod = module(
        "@R.function\ndef main(x: VEC):\n    return Module.step(x)",
        "@R.function\ndef step(v: VEC) -> VEC:\n    return R.exp(v)",
        "@R.function\ndef again(v: VEC) -> VEC:\n    return Module.again(v)",
    )
    expected = module("@R.function\ndef main(x: VEC):\n    return R.exp(x)")
    assert_structural_equal(mod["main"].inline_functions({"step": mod["step"]}), expected["main"])
    with pytest.raises(PassError, match="recursive"):
        mod["main"].inline_functions({"again": mod["again"]})
