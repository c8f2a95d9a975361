import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from weft.dsl import I, T, parse
from weft.interpreter import InterpreterError, interpret, kernel, run_prim_func

RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.standard_normal(shape).astype("float32")


@T.prim_func
def tiled_matmul(a: T.handle, b: T.handle, c: T.handle):
    n, k = T.int32(), T.int32()
    A, B, C = T.match_buffer(a, (n, k)), T.match_buffer(b, (k, 70)), T.match_buffer(c, (n, 70))
    for i0, r, i1, j in T.grid((n + 5) // 6, k, 6, 70):
        with T.block("C"):
            vi = T.axis.spatial(n, i0 * 6 + i1)
            vj, vk = T.axis.remap("SR", [j, r])
            T.where(i0 * 6 + i1 < n)
            with T.init():
                C[vi, vj] = T.float32(0)
            C[vi, vj] += A[vi, vk] * B[vk, vj]


@pytest.mark.parametrize(("rows", "inner"), [(1, 1), (13, 5), (120, 9), (0, 3), (7, 0)])
def test_tiles_with_tails_and_empty_reductions(rows, inner):
    a, b, c = floats(rows, inner), floats(inner, 70), floats(rows, 70)
    run_prim_func(tiled_matmul, a, b, c)
    np.testing.assert_allclose(c, a @ b, atol=1e-5)


def test_only_the_reduction_runs_step_by_step(monkeypatch):
    stores = []
    store = kernel._Kernel._store
    monkeypatch.setattr(kernel._Kernel, "_store", lambda *args: stores.append(store(*args)))
    run_prim_func(tiled_matmul, floats(100, 9), floats(9, 70), floats(100, 70))
    assert len(stores) == 1 + 9


INDEX = st.builds(
    "({} * i + {} * j + {}) % {}".format,
    *[st.integers(0, 5)] * 3,
    st.sampled_from([3, 7, 32]),
)


@settings(max_examples=60)
@given(INDEX, INDEX, INDEX, st.sampled_from(["True", "i < j", "A[i] % 2 == 0"]))
def test_running_at_once_equals_running_in_order(written, read, other, condition):
    body = (
        "    for i in range(4):\n"
        "        for j in range(5):\n"
        f"            if {condition}:\n"
        f"                A[{written}] = A[{read}] * 3 + i\n"
        f"            B[{other}] = B[{other}] + A[{written}]\n"
    )
    signature = '@T.prim_func\ndef f(A: T.Buffer((32,), "int64"), B: T.Buffer((32,), "int64")):\n'
    expected = {"A": np.arange(32), "B": np.arange(32)}
    exec("if True:\n" + body, expected)
    a, b = np.arange(32), np.arange(32)
    run_prim_func(parse(signature + body), a, b)
    assert (a.tolist(), b.tolist()) == (expected["A"].tolist(), expected["B"].tolist())


def test_an_input_that_overlaps_an_output_is_read_as_it_was():
    @T.prim_func
    def copy(A: T.Buffer((4,), "int64"), B: T.Buffer((4,), "int64")):
        for i in range(4):
            B[i] = A[i]

    memory = np.arange(1, 6)
    run_prim_func(copy, memory[:4], memory[1:])
    assert memory.tolist() == [1, 1, 2, 3, 4]


def test_each_iteration_has_its_own_allocation_and_trip_count():
    @T.prim_func
    def prefix_sums(A: T.Buffer((6,), "float32"), B: T.Buffer((6,), "float32")):
        for i in range(6):
            total = T.decl_buffer((1,), "float32", scope="local")
            total[0] = T.float32(0)
            for j in range(i + 1):
                total[0] += A[j]
            B[i] = total[0]

    a, b = floats(6), floats(6)
    run_prim_func(prefix_sums, a, b)
    np.testing.assert_array_equal(b, a.cumsum())


def test_vectors_masks_and_shuffles():
    @T.prim_func
    def f(
        A: T.Buffer((10,), "float32"), B: T.Buffer((10,), "float32"), C: T.Buffer((2,), "int32x2")
    ):
        for i in range(3):
            inside = T.Ramp(i * 4, 1, 4) < T.Broadcast(10, 4)
            value = A.vload([T.Ramp(i * 4, 1, 4)], predicate=inside)
            B.vstore([T.Ramp(i * 4, 1, 4)], value * T.Broadcast(T.float32(2), 4), predicate=inside)
        for i in range(2):
            C[i] = T.Shuffle([T.Ramp(i, 10, 4)], [3, 1])

    a, b, c = floats(10), floats(10), np.zeros((2, 2), "int32")
    run_prim_func(f, a, b, c)
    np.testing.assert_array_equal(b, a * 2)
    assert c.tolist() == [[30, 10], [31, 11]]


def test_a_matched_region_and_a_strided_argument():
    @T.prim_func
    def f(A: T.Buffer((4, 6), "int64")):
        for i in range(2):
            with T.block("tile"):
                vi = T.axis.spatial(2, i)
                tile = T.match_buffer(A[vi * 2 : vi * 2 + 2, 1:3], (2, 2), "int64", offset_factor=1)
                for y, x in T.grid(2, 2):
                    tile[y, x] = T.Cast("int64", vi + 1)

    a = np.zeros((6, 4), "int64").T
    run_prim_func(f, a)
    assert a.tolist() == [[0, 1, 1, 0, 0, 0]] * 2 + [[0, 2, 2, 0, 0, 0]] * 2


def test_threads_that_share_memory_advance_together():
    @T.prim_func
    def reverse(A: T.Buffer((2, 4), "float32"), B: T.Buffer((2, 4), "float32")):
        block = T.launch_thread("blockIdx.x", 2)
        thread = T.launch_thread("threadIdx.x", 4)
        staged = T.decl_buffer((4,), "float32", scope="shared")
        staged[thread] = A[block, thread]
        T.tvm_storage_sync("shared")
        B[block, thread] = staged[3 - thread]

    a, b = floats(2, 4), floats(2, 4)
    run_prim_func(reverse, a, b)
    np.testing.assert_array_equal(b, a[:, ::-1])


def test_while_return_and_calls_between_kernels():
    @I.ir_module
    class Module:
        @T.prim_func
        def steps(start: T.int32) -> T.int32:
            state = T.alloc_buffer((2,), "int32")
            state[0] = start
            state[1] = 0
            while state[0] != 1:
                state[0] = T.if_then_else(state[0] % 2 == 0, state[0] // 2, 3 * state[0] + 1)
                state[1] += 1
            return state[1]

        @T.prim_func
        def main(A: T.Buffer((3,), "int32")):
            for i in range(3):
                A[i] = Module.steps(A[i])

    a = np.array([1, 6, 27], "int32")
    interpret(Module)["main"](a)
    assert a.tolist() == [0, 8, 111]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("T.truncdiv(x, 2)", -3),
        ("T.truncmod(x, 2)", -1),
        ("x // 2", -4),
        ("x % 2", 1),
        ("x * 2147483647", -2147483641),
        ('T.Cast("int32", T.Cast("uint8", x))', 249),
        ('T.Cast("int32", T.Cast("float32", x) / T.float32(2))', -3),
        ('T.Cast("int32", T.round(T.Cast("float32", x) / T.float32(2)))', -4),
        ('T.Cast("int32", T.Cast("bfloat16", x * 37))', -260),
        ("T.shift_right(x, 1)", -4),
        ("T.popcount(x)", 30),
        ("T.clz(0 - x)", 29),
        ('T.reinterpret("int32", T.Cast("float32", x + 8))', 0x3F800000),
        ("T.q_multiply_shift(x, 1073741824, 31, 0)", -3),
        ("T.if_then_else(x < 0, 5, 1 // (x + 7))", 5),
    ],
)
def test_scalar_arithmetic(expression, expected):
    func = parse(f"@T.prim_func\ndef f(x: T.int32) -> T.int32:\n    return {expression}\n")
    assert run_prim_func(func, -7) == expected


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("A[i, 0] = A[i + 1, 0]", r"read of `A\[4, 0\]` is out of bounds"),
        ("A[0, i - 1] = 0", r"write of `A\[0, -1\]` is out of bounds"),
        ("A[0, A[i, 0] + 4] = 0", r"write of `A\[0, 4\]` is out of bounds"),
        ("V[i + 14] = 0", r"`V\[16\]` is out of bounds: its memory has 64 bytes"),
        ("A[i, 0] = 1 // (i - 2)", "division by zero"),
        ('assert i < 3, "too far"', "too far"),
        ('T.call_extern("int32", "unknown")', "cannot call `unknown`"),
    ],
)
def test_a_fault_names_its_line(statement, message):
    func = parse(
        '@T.prim_func\ndef f(A: T.Buffer((4, 4), "int32")):\n'
        '    V = T.decl_buffer((20,), "int32", data=A.data)\n'
        f"    for i in range(4):\n        {statement}\n"
    )
    with pytest.raises(InterpreterError, match=message) as raised:
        run_prim_func(func, np.zeros((4, 4), "int32"))
    assert raised.value.diagnostics[0].span.line == 5


def test_arguments_are_checked():
    with pytest.raises(InterpreterError, match="axis 0 of argument `B` must be k = 3, not 4"):
        run_prim_func(tiled_matmul, floats(2, 3), floats(4, 70), floats(2, 70))
    with pytest.raises(InterpreterError, match="`A` must have dtype float32, not float64"):
        run_prim_func(tiled_matmul, np.zeros((2, 3)), floats(3, 70), floats(2, 70))
    with pytest.raises(InterpreterError, match="takes 3 arguments"):
        run_prim_func(tiled_matmul)


def test_a_size_is_solved_for_its_one_unknown():
    @T.prim_func
    def halve(a: T.handle, b: T.handle):
        n = T.int64()
        A, B = T.match_buffer(a, (2 * n + 2,)), T.match_buffer(b, (n + 1,))
        for i in range(n + 1):
            B[i] = A[2 * i]

    a, b = floats(6), floats(3)
    run_prim_func(halve, a, b)
    np.testing.assert_array_equal(b, a[::2])
    with pytest.raises(InterpreterError, match="axis 0 of argument `A` must be 6, not 7"):
        run_prim_func(halve, floats(7), b)


def test_a_scatter_into_an_empty_axis_is_out_of_bounds():
    func = parse("""
@T.prim_func
def main(At: T.Buffer((4,), "int32"), b: T.handle):
    m = T.int64()
    B = T.match_buffer(b, (m, 4), "int32")
    for i in range(4):
        B[At[i], i] = 1
""")
    with pytest.raises(InterpreterError, match="out of bounds"):
        interpret(func)(np.zeros(4, "int32"), np.zeros((0, 4), "int32"))


@pytest.mark.parametrize(
    "dtype", ["bfloat16", "float8_e5m2", "float8_e4m3fn", "float4_e2m1fn", "int4", "bool"]
)
def test_a_large_transpose_of_each_narrow_dtype(dtype):
    func = parse(f"""
@T.prim_func
def main(A: T.Buffer((70, 90), "{dtype}"), B: T.Buffer((90, 70), "{dtype}")):
    for i, j in T.grid(70, 90):
        B[j, i] = A[i, j]
""")
    a, b = RANDOM.integers(0, 4, (70, 90)).astype(dtype), np.zeros((90, 70), dtype)
    run_prim_func(func, a, b)
    np.testing.assert_array_equal(b.astype("float32"), a.T.astype("float32"))
