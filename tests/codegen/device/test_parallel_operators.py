"""The parallel forms of scans, sorts and scatters, at lengths that need several rounds.

The operator table runs them on small inputs only. The references are NumPy's.
"""

import numpy as np
import pytest

import weft
from support.devices import compile_for_both
from support.operator_table import all_cases, assert_same
from weft.analysis import check_well_formed
from weft.ir import assert_structural_equal, find_all, tir
from weft.passes import LegalizeOps, get_pipeline
from weft.testing import requires_nvrtc, requires_opencl

MODULE = """
@I.ir_module
class Module:
    @R.function
    def cumsum(x: R.Tensor((2, "n"), "int32")):
        return R.cumsum(x, axis=1)

    @R.function
    def argsort(x: R.Tensor(("n", 2), "float32")):
        return R.argsort(x, axis=0)

    @R.function
    def topk(x: R.Tensor((2, 1500), "int32")):
        return R.topk(x, k=21)

    @R.function
    def scatter(
        x: R.Tensor(("m",), "int32"), at: R.Tensor(("n",), "int64"), new: R.Tensor(("n",), "int32")
    ):
        return (R.scatter_elements(x, at, new), R.scatter_elements(x, at, new, reduction="add"))
"""
CALLS = [
    "R.cumsum(x, axis=0, exclusive=True)",
    "R.cumsum(x)",
    "R.cumprod(x, axis=1)",
    "R.cummax(x, axis=1)",
    "R.log_cumsum_exp(x, axis=1)",
    "R.argsort(x, descending=True)",
    "R.topk(x, k=3, largest=False)",
    "R.median(x, axis=1)",
    "R.nonzero(x)",
    "R.unique(x, sorted=False, return_index=True, return_inverse=True, return_counts=True)",
    "R.unique(x, axis=1, return_counts=True)",
    "R.scatter_elements(x, at, x, axis=0)",
    *(f'R.scatter_elements(x, at, x, axis=1, reduction="{r}")' for r in ("mul", "mean", "max")),
    "R.index_put(x, (at, at), x, accumulate=True)",
]
LENGTHS = [0, 1, 8, 9, 32, 33, 1024, 1025, 40_001]


@pytest.fixture(scope="module")
def executable():
    return compile_for_both(weft.parse(MODULE), "opencl -opt-level=0")


def on_opencl(test):
    return requires_opencl(requires_nvrtc(test))


def integers(*shape, below=50):
    return np.random.default_rng(shape).integers(0, below, shape, "int32")


@on_opencl
def test_no_work_is_left_to_one_thread(executable):
    rules = {remark.rule for remark in executable.remarks}
    assert "elements" in rules and "one thread" not in rules


@on_opencl
@pytest.mark.parametrize("length", LENGTHS)
def test_a_scan(length, executable):
    x = integers(2, length)
    np.testing.assert_array_equal(executable["cumsum"](x), x.cumsum(1))


@on_opencl
@pytest.mark.parametrize("length", LENGTHS)
def test_a_sort_is_stable_and_puts_nan_last(length, executable):
    x = integers(length, 2).astype("float32")
    x[x == 7] = np.nan
    np.testing.assert_array_equal(executable["argsort"](x), x.argsort(0, kind="stable"))


@on_opencl
def test_topk_prefers_the_earlier_of_equal_elements(executable):
    x = integers(2, 1500, below=400)
    order = (-x).argsort(1, kind="stable")[:, :21]
    values, indices = executable["topk"](x)
    np.testing.assert_array_equal(indices, order)
    np.testing.assert_array_equal(values, np.take_along_axis(x, order, 1))


@on_opencl
@pytest.mark.parametrize("length", LENGTHS)
def test_a_scatter_with_repeated_indices_applies_its_updates_in_order(length, executable):
    x, new = integers(23), integers(length, below=1000)
    at = integers(1, length, below=30)[0].astype("int64") - 15
    last, total = x.copy(), x.copy()
    for index, value in zip(at, new, strict=True):
        last[index] = value
    np.add.at(total, at, new)
    np.testing.assert_array_equal(executable["scatter"](x, at, new), (last, total))


@on_opencl
def test_a_scatter_checks_its_indices(executable):
    with pytest.raises(weft.WeftError, match="out of"):
        executable["scatter"](integers(4), np.array([1, 4]), integers(2))


def test_the_parallel_forms_print_and_mean_the_same_on_the_host():
    mod = LegalizeOps(target="cuda")(weft.parse(MODULE))
    check_well_formed(mod)
    assert_structural_equal(weft.parse(mod.script()), mod)
    x = integers(2, 40)
    np.testing.assert_array_equal(weft.interpret(mod)["cumsum"](x), x.cumsum(1))


@pytest.mark.slow
@on_opencl
@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
@pytest.mark.parametrize("call", CALLS)
def test_the_parallel_form_agrees_with_the_interpreter_on_edge_values(call, dtype):
    if dtype == "int8" and "log_" in call:
        pytest.skip("it is for floats")
    mod = weft.parse(f"""
@R.function
def main(x: R.Tensor(("n", "m"), "{dtype}"), at: R.Tensor(("n", "m"), "int64")):
    return {call}
""")
    compiled, reference = weft.compile(mod, "opencl -opt-level=0"), weft.interpret(mod)
    edges = [0, -128, 127] if dtype == "int8" else [0, -0.0, np.inf, -np.inf, np.nan]
    for seed, shape in enumerate([(1, 5), (3, 70), (40, 33), (6, 1100)]):
        rng = np.random.default_rng(seed)
        # Sums and products of these are exact, so the order of rounding makes no difference.
        x = rng.choice([-1, 1] if "prod" in call or "mul" in call else [-2, -1, 1, 2], shape)
        x = np.where(rng.random(shape) < 1 / shape[1], rng.choice(edges, shape), x).astype(dtype)
        at = rng.integers(-min(shape), min(shape), shape)
        assert_same(compiled(x, at), reference(x, at))


@pytest.mark.slow
@pytest.mark.parametrize("case", all_cases(), ids=lambda case: case.name)
def test_no_operator_loops_on_one_thread(case):
    lowered = get_pipeline("default_build", target="cuda")(case.module(case.dtypes[0]))
    functions = [func for _, func in lowered.items() if isinstance(func, tir.PrimFunc)]
    assert [each for func in functions for each in func.remarks if each.kind == "fallback"] == []
    for kernel in (func for func in functions if func.attrs.get("tir.is_global_func")):
        loops = [each for each in find_all(kernel, tir.For) if find_all(each.extent, tir.Var)]
        assert find_all(kernel, tir.LaunchThread) or not loops
