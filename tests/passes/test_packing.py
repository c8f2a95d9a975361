"""Weights are packed by layout transforms, which are folded or lifted out of the model."""

import numpy as np
import pytest

import weft
from support.passes import calls, module, run
from weft import passes
from weft.ir import assert_structural_equal, find_all, relax, tir
from weft.ops.manipulation.layout_transform import LayoutTransform
from weft.passes.checking.results import as_numpy

RANDOM = np.random.default_rng(0)
WEIGHTS = 'w: R.Tensor((70, 24), "float32"), b: R.Tensor((70,), "float32")'


def normal(*shape):
    return RANDOM.standard_normal(shape, "float32")


def linear(name, rows, weights=WEIGHTS, weight="w"):
    return f"""
    @R.function
    def {name}(x: R.Tensor(({rows}, 24), "float32"), {weights}):
        R.func_attr({{"num_input": 1}})
        return R.linear(x, {weight}, R.exp(b))
    """


def with_constant_weights(*functions):
    mod, values = module(*functions), {"w": relax.const(normal(70, 24)), "b": normal(70)}
    for name in list(mod):
        mod = passes.BindParams(name, values)(mod)
    return mod


def test_the_schedule_asks_for_a_layout_that_folding_makes():
    before = passes.get_pipeline("fuse")(with_constant_weights(linear("main", 9)))
    scheduled = passes.ApplyDefaultSchedule()(before)
    assert calls(scheduled)[0] == "layout_transform"
    assert_structural_equal(weft.parse(scheduled.script()), scheduled)
    folded = passes.FoldLayoutTransforms()(scheduled)
    assert calls(folded) == calls(scheduled)[1:]
    x = normal(9, 24)
    for mod in (scheduled, folded):
        np.testing.assert_allclose(run(mod, [x]), run(before, [x]), atol=1e-4)
    assert len(weft.compile(scheduled, pipeline="plain").program.kernels) == 1


def test_functions_with_different_rows_share_one_packed_constant():
    mod = with_constant_weights(linear("main", '"n"'), linear("decode", 1))
    constants = weft.compile(mod).program.constants
    assert sum(getattr(each, "nbytes", 0) >= 70 * 24 * 4 for each in constants) == 1


def test_parameters_are_packed_once_for_all_functions():
    mod = module(linear("main", '"n"'), linear("decode", 1))
    packed = passes.get_pipeline("pack_params", shared_transform=True)(mod)
    assert_structural_equal(weft.parse(packed.script()), packed)
    assert calls(packed, "transform_params").count("layout_transform") == 1
    assert [len(calls(packed, name)) for name in ("main", "decode")] == [1, 1]
    vm, w, b = weft.VirtualMachine(weft.compile(packed)), normal(70, 24), normal(70)
    weights = vm["transform_params"]((w, b))
    for name, x in (("main", normal(13, 24)), ("decode", normal(1, 24))):
        np.testing.assert_allclose(as_numpy(vm[name](x, *weights)), x @ w.T + np.exp(b), atol=1e-4)


def test_a_weight_that_one_function_uses_is_packed_ahead_too():
    other = f"""
    @R.function
    def other(x: R.Tensor((70,), "float32"), {WEIGHTS}):
        R.func_attr({{"num_input": 1}})
        return x + b
    """
    mod = module(linear("main", 5), other)
    packed = passes.get_pipeline("pack_params", shared_transform=True)(mod)
    assert "layout_transform" in calls(packed, "transform_params")
    assert len(calls(packed)) == 1


def test_a_cache_that_is_written_in_place_leaves_the_weights_liftable():
    mod = module(f"""
    @T.prim_func(private=True)
    def bump(A: T.Buffer((5, 24), "float32")):
        for i, j in T.grid(5, 24):
            A[i, j] = A[i, j] + T.float32(1)

    @R.function
    def main(cache: R.Tensor((5, 24), "float32"), {WEIGHTS}):
        R.func_attr({{"num_input": 1}})
        x = R.call_tir_inplace(Module.bump, (cache,), [0], R.Tensor((5, 24), "float32"))
        return R.linear(x, w, b)
    """)
    packed = passes.get_pipeline("pack_params")(mod)
    assert "layout_transform" in calls(packed, "main_transform_params")


def test_what_cannot_be_lifted_is_not_packed():
    stopped = module(linear("main", 5, weight="R.builtin.stop_lift_params(w)"))
    assert "layout_transform" not in passes.get_pipeline("pack_params")(stopped).script()
    scheduled = passes.ApplyDefaultSchedule()(
        passes.get_pipeline("fuse")(module(linear("main", 5)))
    )
    assert not [
        each for each in find_all(scheduled, relax.Call) if type(each.op) is LayoutTransform
    ]


@pytest.mark.parametrize(
    "mapping",
    [
        lambda i, j: (j // 4, i, j % 4),
        lambda i, j: (j // 16, i // 2, j % 16, i % 2),
        lambda i, j: (i, j // 6, j // 2 % 3, j % 2),
        lambda i, j: (j, i // 8, i % 8),
        lambda i, j: (i, j // 4, j),
        lambda i, j: (i + j, j),
    ],
)
def test_a_layout_transform_moves_each_element_where_its_map_says(mapping):
    x = normal(5, 11)
    result = LayoutTransform(tir.IndexMap.from_func(mapping), -1).evaluate(x)
    expected = np.full_like(result, -1)
    expected[mapping(*np.indices(x.shape))] = x
    np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("shape", [(8, 12), (9, 12), (8, 13), (11, 17), (3, 2), (1, 25), (0, 7)])
@pytest.mark.parametrize(
    "index_map",
    [
        lambda i, j: (j // 6, i, j % 6),
        lambda i, j: (j // 6, i // 4, j % 6, i % 4),
        lambda i, j: (i % 4, j // 6, i // 4, j // 2 % 3, j % 2),
    ],
)
def test_packing_pads_the_last_block_of_each_axis(shape, index_map):
    x = normal(*shape)
    packed = LayoutTransform(tir.IndexMap.from_func(index_map), 7).evaluate(x)
    expected = np.full(packed.shape, 7, "float32")
    expected[index_map(*np.indices(shape))] = x
    np.testing.assert_array_equal(packed, expected)
