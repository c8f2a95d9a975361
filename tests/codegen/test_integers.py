"""Integers and loops mean what they do in NumPy and Python, however a kernel is run."""

import math
from fractions import Fraction

import numpy as np
import pytest

import weft
from support.devices import every_device
from support.operator_table import all_cases
from weft import passes
from weft.analysis.arith import check_or_mark_wrapping, is_marked
from weft.ir import assert_structural_equal, find_all, tir
from weft.schedule import Schedule

pytestmark = pytest.mark.filterwarnings("ignore:overflow encountered")

MOST, LEAST = 2**31 - 1, -(2**31)


def kernel(body, dtype="int32", size="int32"):
    """A kernel of the vectors `A` and `Y`, of the length `n`, and of the scalar `x`."""
    lines = "".join(f"    {line}\n" for line in body.strip().splitlines())
    return weft.parse(f"""
@T.prim_func
def main(a: T.handle, y: T.handle, x: T.{dtype}):
    n = T.{size}()
    A = T.match_buffer(a, (n,), "{dtype}")
    Y = T.match_buffer(y, (n,), "{dtype}")
{lines}""")


def ways_to_run(func):
    assert_structural_equal(weft.parse(func.script()), func)
    simplified = passes.loop.Simplify()(weft.IRModule({"main": func}))["main"]
    compiled = [weft.compile(func, pipeline=each) for each in ("default", "plain")]
    return [weft.interpret(func), weft.interpret(simplified), *compiled]


def assert_gives(runs, expected, data, *scalars):
    for run in runs:
        result = np.zeros_like(data)
        run(data, result, *scalars)
        np.testing.assert_array_equal(result, expected)


WRAPPING = [
    "(i * 1664525 + 12345) % 1000",
    "(x * 1664525 + 12345) % 1000 + i",
    "(n * 1664525 + i) // 1664525",
    "(i * i * i * i * i * i) // (i + 1)",
    "(x * 4 + i) // 4",
    "(x // 4 + 1) // 8 + (x - 1) // 4",
    "i // (n * 22) // (n * 22 + 1) + (x + i > x) * n",
    "(i * 1000000 >= 0) * n + (i < x) * n",
    "A[(i * 1664525 + 12345) % 1000]",
    "A[i * 1664525 - i * 1664525 // 1000 * 1000]",
]


@pytest.mark.parametrize("formula", WRAPPING)
def test_arithmetic_wraps_as_in_numpy(formula):
    runs = ways_to_run(kernel(f"for i in range(n):\n    Y[i] = {formula}"))
    i = np.arange(3000, dtype="int32")
    for x in (5, MOST, LEAST, MOST - 1500):
        expected = eval(formula, {"i": i, "A": 7 * i, "n": np.int32(3000), "x": np.int32(x)})
        assert_gives(runs, expected, 7 * i, x)


@every_device
def test_arithmetic_wraps_on_a_device(device):
    formula = " + ".join(f"({each})" for each in WRAPPING)
    run = weft.compile(kernel(f"for i in range(n):\n    Y[i] = {formula}"), device.kind)
    i = np.arange(3000, dtype="int32")
    expected = eval(formula, {"i": i, "A": i, "n": np.int32(3000), "x": np.int32(MOST)})
    assert_gives([run] * device.runs, expected, i, MOST)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_a_named_value_and_a_guard_wrap_in_a_vector_loop(dtype):
    body = """
for i in T.vectorized(n):
    h = T.bind(x + i)
    if h > x - 1 and i < x:
        Y[i] = T.min(h, 9) + T.Cast("int32", T.Cast("int64", h) // 4294967296)
"""
    runs, limits = ways_to_run(kernel(body, dtype, dtype)), np.iinfo(dtype)
    i = np.arange(50, dtype=dtype)
    for x in np.array([20, limits.max - 20, limits.min, limits.min + 3], dtype):
        h = x + i
        value = np.minimum(h, 9) + (h.astype("int64") >> 32).astype("int32")
        assert_gives(runs, np.where((h > x - 1) & (i < x), value, 0), i, x)


def test_a_schedule_keeps_a_hashed_index():
    body = """
B = T.alloc_buffer((n,), "int32")
for i in range(n):
    with T.block("B"):
        v = T.axis.spatial(n, i)
        B[v] = A[v] + 1
for i in range(n):
    with T.block("Y"):
        v = T.axis.spatial(n, i)
        Y[v] = B[(v * 1664500 + 12345) // 500 % 1000]
"""
    sch = Schedule(kernel(body))
    sch.compute_inline("B")
    sch.split(sch.get_loops("Y")[0], [None, 8])
    i = np.arange(3000, dtype="int32")
    assert_gives(ways_to_run(sch.func), (i * 1664500 + 12345) // 500 % 1000 + 1, i, 0)


def test_a_graph_wraps_what_it_computes_from_a_size():
    mod = weft.parse("""
@R.function
def main(a: R.Tensor(("n",), "int32"), x: R.Prim(value="k")):
    n, k = T.int64(), T.int64()
    i = R.arange(n, dtype="int32")
    hashed = R.floor_mod(i * R.const(1664525) + R.const(12345), R.const(1000))
    return hashed, R.prim_value((k * 6364136223846793005 + n) % 1000), R.prim_value(k * 4 // 4)
""")
    i, k = np.arange(3000, dtype="int32"), np.int64(2**62 + 3)
    expected = (i * 1664525 + 12345) % 1000, (k * 6364136223846793005 + 3000) % 1000, 3
    bound = passes.BindSymbolicVars({"n": 3000})(weft.IRModule({"main": mod}))
    runs = [weft.compile(mod, exec_mode=mode) for mode in ("bytecode", "compiled")]
    for run in (*runs, weft.interpret(mod), weft.interpret(bound)["main"]):
        for actual, wanted in zip(run(i, int(k)), expected, strict=True):
            np.testing.assert_array_equal(actual, wanted)


def test_a_size_that_overflows_is_an_error():
    mod = weft.parse("""
@R.function
def main(a: R.Tensor(("n",), "int32")):
    n = T.int64()
    return R.shape([n * 4611686018427387904])
""")
    for run in (weft.interpret(mod), weft.compile(mod)):
        with pytest.raises(weft.WeftError, match="overflow"):
            run(np.zeros(4, "int32"))


@pytest.mark.parametrize(
    "body",
    [
        "for i in range(x):\n    if i + 1 >= n:\n        break\n    Y[i + 1] = 1",
        "Y[1] = 1\nif x < n:\n    for i in range(x):\n        Y[(i + 1) // 2] = 2",
        "for i in range(0, x, 1 << 30):\n    Y[(i + 1) // (1 << 30)] = i > 0",
    ],
)
def test_a_huge_bound_that_is_never_counted_up_to_is_no_error(body):
    assert_gives(ways_to_run(kernel(body)), [0, 1], np.zeros(2, "int32"), MOST)


def test_a_product_with_int32_sizes_gets_its_tiles():
    func = weft.parse("""
@T.prim_func
def main(a: T.handle, b: T.handle, c: T.handle):
    n, m = T.int32(), T.int32()
    A = T.match_buffer(a, (n, 8))
    B = T.match_buffer(b, (8, m))
    C = T.match_buffer(c, (n, m))
    for i, j in T.grid(n, m):
        C[i, j] = 0
        for k in range(8):
            C[i, j] += A[i, k] * B[k, j]
""")
    scheduled = passes.ApplyDefaultSchedule()(weft.IRModule({"main": func}))["main"]
    assert tir.ForKind.UNROLLED in {loop.kind for loop in find_all(scheduled, tir.For)}
    assert not any(map(is_marked, find_all(check_or_mark_wrapping(scheduled), tir.Cast)))
    a, c = np.arange(401 * 8, dtype="float32").reshape(401, 8) % 5, np.zeros((401, 37), "float32")
    weft.compile(scheduled)(a, a[:37].T.copy(), c)
    np.testing.assert_array_equal(c, a @ a[:37].T)


def test_fusing_and_splitting_long_int32_loops_do_not_overflow():
    def loops(*extents):
        sch = Schedule(
            kernel(f"for i, j in T.grid{extents}:\n    with T.block('Y'):\n        Y[0] = 1")
        )
        return sch, sch.get_loops("Y")

    sch, both = loops(65536, 65537)
    assert sch.get(sch.fuse(*both)).extent.value == 65536 * 65537
    sch, (first, _) = loops(MOST, 1)
    with pytest.raises(weft.WeftError, match="the last tile of loop `i` would overflow int32"):
        sch.split(first, [None, 6])


def test_index_arithmetic_that_would_overflow_int32_is_refused_at_the_entry():
    body = """
for i, j in T.grid(x, x):
    with T.block("Y"):
        vi, vj = T.axis.remap("RR", [i, j])
        Y[0] += A[(vi + vj) % n]
"""
    sch = Schedule(kernel(body))
    sch.fuse(*sch.get_loops("Y"))
    run, ones = weft.compile(sch.func, pipeline="plain"), np.ones(1, "int32")
    assert_gives([run], [900], ones, 30)
    with pytest.raises(weft.WeftError, match="on `x` overflows int32; declare the sizes as int64"):
        run(ones, ones.copy(), 65536)


@pytest.mark.parametrize(
    "prefix", ["matmul", "conv2d", "attention", "reshape", "max_pool2d", "pad"]
)
def test_the_index_arithmetic_of_operators_is_not_marked(prefix):
    case = next(each for each in all_cases() if each.name.startswith(prefix))
    mod = passes.ApplyDefaultSchedule()(passes.get_pipeline("fuse")(case.module("float32")))
    for _, func in mod.items():
        if isinstance(func, tir.PrimFunc):
            assert not any(map(is_marked, find_all(check_or_mark_wrapping(func), tir.Cast)))


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int32", "int64", "uint64"])
def test_ceildiv_is_right_for_every_sign_and_magnitude(dtype):
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    candidates = [least, least + 1, -9, -4, -1, 0, 1, 2, 9, 16, most - 5, most]
    values = [each for each in candidates if each >= least]
    body = """
for i in range(n):
    Y[i] = T.ceildiv(A[i], x) if A[i] != 0 else T.ceildiv(x, 16)
"""
    runs = ways_to_run(kernel(body, dtype))

    def exact(a, b):
        return (math.ceil(Fraction(a, b)) - least) % (most - least + 1) + least

    for x in filter(None, values):
        expected = np.array([exact(a, x) if a else exact(x, 16) for a in values], dtype)
        assert_gives(runs, expected, np.array(values, dtype), x)
        assert [tir.ceildiv(tir.const(a, dtype), x).value for a in values] == [
            exact(a, x) for a in values
        ]


NESTED_QUOTIENTS = {
    "T.ceildiv(x // 1664525, 2)": lambda x, n: -(-(x // 1664525) // 2),
    "T.ceildiv(T.ceildiv(x, 1000), 7)": lambda x, n: -((-x // 1000) // 7),
    "(T.min(x, 2000000000) // 60000000 + 20) // 30": lambda x, n: (
        (min(x, 2000000000) // 60000000 + 20) // 30
    ),
    "(x % 1000 // 100 + 30000000) // n": lambda x, n: (x % 1000 // 100 + 30000000) // n,
    "(x % 2000000000 // 50000000 + 29) // 30": lambda x, n: (x % 2000000000 // 50000000 + 29) // 30,
}


@pytest.mark.parametrize("formula", NESTED_QUOTIENTS)
def test_nested_quotients_are_not_joined_into_one_that_overflows(formula):
    runs = ways_to_run(kernel(f"for i in range(n):\n    Y[i] = {formula}"))
    for x in (MOST - 1, 1999999999, 999, -5, LEAST):
        assert_gives(runs, [NESTED_QUOTIENTS[formula](x, 3)] * 3, np.zeros(3, "int32"), x)


def test_an_index_near_the_least_integer_does_not_fail_the_check_of_sizes():
    func = kernel("for i in range(n):\n    Y[i] = A[(-9223371985315168257 - i) % n]", size="int64")
    expected = [(-9223371985315168257 - i) % 7 for i in range(7)]
    assert_gives(ways_to_run(func), expected, np.arange(7, dtype="int32"), 0)


def test_ceildiv_of_a_size_prints_as_written_and_is_understood():
    func = kernel("for i in range(T.ceildiv(n, 4)):\n    if i * 4 < n:\n        Y[i * 4] = 1")
    assert "T.ceildiv(n, 4)" in func.script()
    assert not find_all(passes.loop.Simplify()(weft.IRModule({"main": func})), tir.IfThenElse)


SHORT_CIRCUITS = [
    "A[i] != 0 and 12 // A[i] > 2",
    "A[i] == 0 or 12 % A[i] == 0",
    "x != 0 and i < 40 // x",
    "i + 1 < n and A[i + 1] > 2",
    "0 <= A[i] * 1000000 < n and A[A[i] * 1000000] >= 0",
    "not (i == 0 or A[i - 1] == 0 or 7 // A[i - 1] > 1)",
]


@pytest.mark.parametrize("loop", ["range", "T.vectorized"])
@pytest.mark.parametrize("condition", SHORT_CIRCUITS)
def test_and_and_or_short_circuit(condition, loop):
    body = f"for i in {loop}(n):\n    Y[i] = {condition}\n    if {condition}:\n        Y[i] += 2"
    func, data = kernel(body), np.arange(37, dtype="int32") % 6
    runs = ways_to_run(func)
    for x in (0, 3):
        scope = {"A": data.tolist(), "n": 37, "x": x}
        assert_gives(runs, [3 * eval(condition, scope | {"i": i}) for i in range(37)], data, x)


SEARCH = """
for i in T.{loop}:
    k = T.local_scalar("int32")
    k = i
    while k < n and A[k] != 0 and 12 // A[k] > 2:
        k = k + 1
    Y[i] = k
"""


def test_a_search_stops_before_the_end():
    func = kernel(SEARCH.format(loop="serial(n)"))
    assert_gives(ways_to_run(func), [1, 1, 4, 4], np.int32([1, 0, 2, 3]), 0)


@every_device
def test_a_search_stops_before_the_end_on_a_device(device):
    func = kernel(SEARCH.format(loop='thread_binding(n, thread="blockIdx.x")'))
    run = weft.compile(func, device.kind)
    assert_gives([run] * device.runs, [1, 1, 4, 4], np.int32([1, 0, 2, 3]), 0)


def test_a_scalar_of_a_graph_short_circuits():
    mod = weft.parse("""
@R.function
def main(x: R.Prim(value="k")):
    k = T.int64()
    return R.prim_value(k != 0 and 12 // k > 2)
""")
    runs = [weft.compile(mod, exec_mode=mode) for mode in ("bytecode", "compiled")]
    for run in (*runs, weft.interpret(mod)):
        assert [bool(run(k)) for k in (0, 3, 5)] == [False, True, False]


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64"])
@pytest.mark.parametrize("step", ["x", "3 * (A[2] // 3) + A[2] % 3", "-3", "3"])
def test_a_loop_runs_as_pythons_range(step, dtype):
    body = f"""
count = T.local_scalar("int32")
count = 0
for i in range(A[0], A[1], {step}):
    Y[count] = i
    count = count + 1
"""
    runs, most = ways_to_run(kernel(body, dtype)), np.iinfo(dtype).max
    ranges = [(20, 2, -3), (2, 20, 3), (2, 20, -3), (20, 2, 3), (5, 5, 3), (5, 5, -3)]
    ranges += [(most - 4, most, 3), (-most + 3, -most - 1, -3), (-most, most, -3), (most, -most, 3)]
    ranges += [(-most, most, most // 2), (most, -most, -most - 1)]
    for start, stop, stride in ranges:
        if step.lstrip("-") != "3" or stride == int(step):
            expected = [*range(start, stop, stride), *[0] * 8][:8]
            assert_gives(runs, expected, np.array([start, stop, stride, *[0] * 5], dtype), stride)


def test_an_empty_sum_does_not_touch_its_element():
    runs = ways_to_run(kernel("for i in range(n - 1):\n    Y[x] += A[i]", "int64", "int64"))
    assert_gives(runs, [0], np.ones(1, "int64"), 1 << 40)
    assert_gives(runs, [0, 2, 0], np.ones(3, "int64"), 1)


def test_a_step_may_simplify_to_a_negative_constant():
    runs = ways_to_run(kernel("for i in range(n - 1, 0, x - x - 2):\n    Y[i] = i"))
    assert_gives(runs, [0, 0, 2, 0, 4], np.zeros(5, "int32"), 7)


def test_a_step_of_zero_is_an_error():
    for run in ways_to_run(kernel("for i in range(0, n, x):\n    Y[i] = 1")):
        with pytest.raises(weft.WeftError, match="step cannot be zero"):
            run(np.zeros(2, "int32"), np.zeros(2, "int32"), 0)


@pytest.mark.parametrize("size", ["int32", "int64"])
def test_a_negative_extent_is_an_empty_loop(size):
    body = "for i in range(n - 2):\n    for k in range(x):\n        Y[i] += A[i + k]"
    runs = ways_to_run(kernel(body, size=size))
    for length, x in [(0, 3), (1, 3), (40, 3), (40, -3), (1, -3)]:
        data = np.arange(length, dtype="int32")
        expected = [data[i : i + max(x, 0)].sum() * (i < length - 2) for i in range(length)]
        assert_gives(runs, expected, data, x)


@pytest.mark.parametrize("target", ["uint8", "int16", "int32", "uint32", "int64", "uint64"])
def test_a_float_out_of_range_converts_alike_everywhere(target):
    floats = np.float32([np.nan, np.inf, -np.inf, 300.7, -1.5, 3e9, -3e9, 1e19, 1e30] * 3)
    limit = 2 ** (31 if target in ("uint8", "int16", "int32") else 63)
    whole = [
        int(x) if -limit < x < (2**64 if target == "uint64" else limit) else -limit for x in floats
    ]
    expected = np.array([each % 2**64 for each in whole], "uint64").astype(target)
    mod = weft.parse(f"""
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((27,), "float32")):
        return R.astype(x, "{target}")
""")
    folded = passes.BindParams("main", {"x": floats})(mod)
    np.testing.assert_array_equal(weft.compile(folded)(), expected)
    for run in (weft.compile(mod), weft.interpret(passes.LegalizeOps()(mod))["main"]):
        np.testing.assert_array_equal(run(floats), expected)


@every_device
def test_a_division_by_a_size_of_zero_is_an_error_on_a_device(device):
    body = 'for i in T.thread_binding(2, thread="threadIdx.x"):\n    Y[i] = 12 // (n - 2)'
    run = weft.compile(kernel(body), device.kind)
    if device.runs:
        assert_gives([run], [6, 6, 0, 0], np.zeros(4, "int32"), 0)
        with pytest.raises(weft.WeftError, match="division by zero"):
            run(np.zeros(2, "int32"), np.zeros(2, "int32"), 0)
