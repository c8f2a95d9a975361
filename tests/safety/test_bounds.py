"""A kernel never touches memory outside its buffers, and a check refuses no valid call."""

import textwrap

import numpy as np
import pytest

import weft
from support.callers import guarded
from weft.ir import IRModule, assert_structural_equal, find_all, tir
from weft.passes import get_pipeline
from weft.passes.loop import InsertBoundChecks
from weft.passes.loop.schedule_status import is_check
from weft.testing import requires_opencl

HELPERS = """
    @T.prim_func(private=True)
    def fill(X: T.Buffer((4,), "int32")):
        for i in range(4):
            X[i] = 5

    @T.prim_func(private=True)
    def advance(X: T.Buffer((1,), "int32"), step: T.int32) -> T.int32:
        X[0] = X[0] + step
        return X[0]
"""


def script(body, size="int32"):
    """`main(A, B, k)`, where `A` has `n` elements and `B` has `m`. `body` starts at line 9."""
    return f"""
@I.ir_module
class Module:
    @T.prim_func
    def main(a: T.handle, b: T.handle, k: T.{size}):
        n, m = T.{size}(), T.{size}()
        A = T.match_buffer(a, (n,), "int32")
        B = T.match_buffer(b, (m,), "int32")
{textwrap.indent(body, " " * 8)}
{HELPERS if "Module." in body else ""}"""


def call(main, a, m, k):
    """`B` afterwards, or None for an error. Nothing around either array may change."""
    (a, a_is_safe), (b, b_is_safe) = guarded(a), guarded([0] * m)
    try:
        main(a, b, k)
        result = b.tolist()
    except weft.WeftError as error:
        assert "out of bounds" in str(error) or "leaves its domain" in str(error)
        result = None
    assert a_is_safe() and b_is_safe()
    return result


def test_the_error_names_the_line_and_nothing_is_written(caller):
    main = caller(script("for i in range(n):\n    B[i] = A[i]"))
    b, is_safe = guarded([0] * 4)
    with pytest.raises(weft.WeftError, match=r"(?s)out of bounds.*:10:"):
        main(np.arange(1, 9, dtype="int32"), b, 0)
    assert is_safe() and not b.any()
    assert call(main, [1, 2], 3, 0) == [1, 2, 0]


def test_indices_from_data_are_checked(caller):
    main = caller(script("for i in range(n):\n    B[A[i]] += 1"))
    for bins in ([0, 8], [-1, 0], [3, 12], [2**31 - 1]):
        assert call(main, bins, 8, 0) is None
    assert call(main, [0, 7, 7], 8, 0) == [1, 0, 0, 0, 0, 0, 0, 2]


def test_an_index_is_not_narrowed_before_it_is_checked(caller):
    main = caller("""
@T.prim_func
def main(Bins: T.Buffer((1,), "int64"), Counts: T.Buffer((8,), "int32")):
    Counts[Bins[0]] += 1
""")
    with pytest.raises(weft.WeftError, match="out of bounds"):
        main(np.array([2**40]), np.zeros(8, "int32"))


KERNELS = {
    "window": "for i in range(n - 2):\n    for j in range(3):\n        B[i] += A[i + j]",
    "offset": "for i in range(n):\n    B[i + k] = A[i]",
    "stride": "for i in range(n):\n    B[i * k] = A[i]",
    "reversed": "for i in range(m):\n    B[i] = A[n - 1 - i]",
    "guard": "for i in range(n):\n    if i < k:\n        B[i] = A[i]",
    "odd guard": "for i in range(n):\n    if i % 3 == 1:\n        B[i] = A[i]",
    "data guard": "for i in range(n):\n    if A[i] > 2:\n        B[i] = 1",
    "triangle": "for i in range(n):\n    for j in range(n - i):\n        B[i + j] += A[j]",
    "step": "for i in range(0, n, 3):\n    B[i] = A[i]",
    "choice": "for i in range(m):\n    B[i] = T.if_then_else(i < k, A[i], -1)",
    "select": "for i in range(m):\n    B[i] = T.Select(i < k, A[i], -1)",
    "gather": "for i in range(m):\n    B[i] = A[A[i]]",
    "written index": "for i in range(n):\n    B[B[0]] = A[i]",
    "lengths": "for i in range(n):\n    for j in range(A[i]):\n        B[j] += 1",
    "break": "for i in range(9):\n    if i == k:\n        break\n    B[i] = 1",
    "continue": "for i in range(6):\n    if i >= k:\n        continue\n    B[i] = 1",
    "return": "if n > m:\n    return\nfor i in range(n):\n    B[i + k] = A[i]",
    "while": "while A[B[0]] > 0 and B[0] < 20:\n    B[0] += 1",
    "local": "at = T.local_scalar('int32')\nat = k + 1\nB[at] = 1",
    "cursor": "at = T.local_scalar('int32')\nat = 0\nfor i in range(n):\n"
    "    if A[i] > 1:\n        B[at] = i\n        at = at + 1",
    "vector": "B[k : k + 2] = A[0:2]",
    "masked": "B.vstore([T.Ramp(0, 1, 4)], T.Broadcast(3, 4), "
    "predicate=T.Ramp(0, 1, 4) < T.Broadcast(k, 4))",
    "scatter": "B[A[0:2]] = T.Broadcast(1, 2)",
    "vectorized": "for i in T.vectorized(n):\n    B[i] = A[i]",
    "parallel": "for i in T.parallel(n):\n    B[i] = A[A[i]]",
    "view": "V = T.decl_buffer((4, 2), 'int32', data=B.data)\n"
    "for i in range(T.min(k, 4)):\n    V[i, 1] = 1",
    "bytes": "V = T.decl_buffer((99,), 'uint8', data=B.data, elem_offset=k)\nV[9] = T.uint8(1)",
    "pointer": "V = T.decl_buffer((2,), 'int32', data=T.address_of(B[k]))\nV[1] = 1",
    "backwards": "V = T.decl_buffer((3,), 'int32', data=B.data, strides=[k - 1])\nV[2] = 1",
    "region": "with T.block():\n    V = T.match_buffer(B[k : k + 2], (2,), 'int32')\n"
    "    V[0] = 1\n    V[1] = 2",
    "allocation": "C = T.alloc_buffer((4,), 'int32')\nfor i in range(n):\n    C[i] = A[i]\n"
    "for i in range(T.min(n, m)):\n    B[i] = C[i]",
    "init": "for i, j in T.grid(n, k):\n    with T.block():\n"
    "        vi, vj = T.axis.remap('SR', [i, j])\n"
    "        with T.init():\n            B[vi] = 7\n        B[vi] += 1",
    "domain": "for i in range(T.min(n, m)):\n    with T.block():\n"
    "        v = T.axis.spatial(k, i)\n        B[v] = A[v]",
    "data in a block": "for i in range(0, n, 2):\n    at = i - k\n    B[at + B[0]] = 1\n"
    "    with T.block():\n        v = T.axis.spatial(n + 1, i + 1)\n        B[at + v - B[0]] = 1",
    "callee": "Module.fill(T.address_of(B[k]))",
    "effects": "B[Module.advance(B.data, k)] += Module.advance(B.data, 1) if n > 2 else A[n - 1]",
}
CALLS = [
    (a, m, k)
    for a in ([], [1], [0, 1, 2], [3, 1, 0, 2, 1], [1, 0, 7, -1, 2, 2, 0])
    for m in (0, 1, 3, 5, 8)
    for k in (-1, 0, 1, 2, 4, 7)
]


@pytest.mark.parametrize("name", KERNELS)
def test_a_kernel_fails_exactly_where_the_interpreter_does(name):
    mod = weft.parse(script(KERNELS[name]))
    expected = [call(weft.interpret(mod)["main"], *each) for each in CALLS]
    assert None in expected and any(expected)
    weft.analysis.check_well_formed(InsertBoundChecks()(mod))
    main = weft.compile(mod)
    assert [call(main, *each) for each in CALLS] == expected


@pytest.mark.parametrize("name", ["offset", "gather", "cursor", "masked", "pointer"])
def test_checked_kernels_print_and_are_checked_once(name):
    checked = InsertBoundChecks()(weft.parse(script(KERNELS[name], "int64")))
    assert_structural_equal(weft.parse(checked.script()), checked)
    assert_structural_equal(InsertBoundChecks()(checked), checked)


@pytest.mark.parametrize(
    ("size", "body", "k"),
    [
        ("int32", "for i in range(n):\n    B[i * k] = 1", 2**30),
        ("int64", "for i in range(n):\n    B[i * k] = 1", 2**62),
        ("int32", "for i in range(n):\n    if i + k < m:\n        B[i + k] = 1", 2**31 - 2),
        ("int64", "for i in range(n):\n    if i + k < m:\n        B[i + k] = 1", 2**63 - 2),
        ("int32", "if k >= 0 and k + 4 <= m:\n    B[k] = 1", 2**31 - 2),
        ("int64", "if k >= 0 and k * 4 < m:\n    B[k] = 1", 2**62),
        ("int32", "at = k * 4\nB[at] = 1", 2**30),
        ("int64", "B[T.Cast('int32', k)] = 1", 2**32),
        ("int64", "if k >= 0:\n    B[k * 2] = 1", 2**62 + 2**61),
        ("int32", "if A[0] >= 0 and A[0] + 4 <= m:\n    B[A[0]] = 1", 2**31 - 2),
        ("int32", "if m - k <= n:\n    for i in range(k, m):\n        A[i - k] = 1", 1 - 2**31),
        ("int32", "if k >= 0:\n    B[T.min(k * 2, m - 1)] = 1", 2**30 + 5),
        ("int64", "V = T.decl_buffer((k, 4), 'int32', data=B.data)\nV[k // 2 + 9, 0] = 1", 2**62),
    ],
)
def test_a_proof_holds_when_integers_wrap(size, body, k):
    main = weft.compile(weft.parse(script(body, size)))
    b, is_safe = guarded([0] * 4)
    with pytest.raises(weft.WeftError, match=r"out of bounds|overflows"):
        main(np.full(5, 2**31 - 2, "int32"), b, k)
    assert is_safe()


@pytest.mark.parametrize(
    "body",
    [
        "for i in range(T.min(n, m)):\n    B[i] = A[n - 1 - i]",
        "for i in range(m):\n    B[i] = T.if_then_else(0 < i and i <= n, A[i - 1], 0)",
        "for i in range(n):\n    if 0 <= A[i] and A[i] < m:\n        B[A[i]] += 1",
        "assert n <= m\nfor i in range(n):\n    B[i] = A[i]",
        "if m > 0:\n    for i in range(n):\n        B[A[i] % m] = 1",
    ],
)
def test_what_is_proved_is_not_checked(body):
    mod = weft.parse(script(body, "int64"))
    assert InsertBoundChecks()(mod)["main"] is mod["main"]


def test_checks_can_be_turned_off():
    mod = weft.parse(script("for i in range(n):\n    B[i] = A[i]", "int64"))
    assert weft.compile(mod).program.kernels[0].checks
    assert not weft.compile(mod, checked=False).program.kernels[0].checks


def test_the_views_of_a_handle_must_fit_its_tensor(caller):
    main = caller("""
@T.prim_func
def main(p: T.handle("int32"), n: T.int32):
    V = T.decl_buffer((n,), "int32", data=p)
    for i in range(n):
        V[i] = 1
""")
    values, is_safe = guarded([0] * 4)
    with pytest.raises(weft.WeftError, match="`V` is out of bounds"):
        main(values, 5)
    main(values, 3)
    assert is_safe() and values.tolist() == [1, 1, 1, 0]


def test_memory_of_unknown_size_is_refused_with_advice():
    func = weft.parse("""
@T.prim_func
def main(p: T.handle("int32"), Count: T.Buffer((1,), "int32")):
    V = T.decl_buffer((Count[0],), "int32", data=p)
    V[0] = 1
""")
    with pytest.raises(weft.WeftError, match=r"(?s)how much memory.*:5:.*checked=False"):
        weft.compile(func)
    weft.compile(func, checked=False)(values := np.zeros(1, "int32"), np.ones(1, "int32"))
    assert values[0] == 1


MATMUL = """
@I.ir_module
class Module:
    @T.prim_func(private=True)
    def matmul(a: T.handle, b: T.handle, c: T.handle):
        n, k, l, m = T.int64(), T.int64(), T.int64(), T.int64()
        A = T.match_buffer(a, (n, k), "float32")
        B = T.match_buffer(b, (l, m), "float32")
        C = T.match_buffer(c, (n, m), "float32")
        for i, j in T.grid(n, m):
            C[i, j] = T.float32(0)
            for r in range(k):
                C[i, j] += A[i, r] * B[r, j]

    @R.function
    def main(x: R.Tensor(("n", "k"), "float32"), w: R.Tensor(("l", "m"), "float32")):
        n, m = T.int64(), T.int64()
        return R.nn.relu(R.call_tir(Module.matmul, (x, w), R.Tensor((n, m), "float32")))
"""


def loops_of(mod):
    kernels = [func for _, func in mod.items() if isinstance(func, tir.PrimFunc)]
    work = [s for func in kernels for s in tir.statements(func.body) if not is_check(s)]
    return [(loop.kind, repr(loop.extent)) for loop in find_all(work, tir.For)]


def scheduled(mod, target, checked=True):
    """`mod` as the default pipeline has it after scheduling."""
    found = []

    @weft.passes.pass_instrument
    class Keep:
        def run_after_pass(self, mod, info):
            if info.name == "ApplyDefaultSchedule":
                found.append(mod)

    with weft.passes.PassContext(config={"tir.checked": checked}, instruments=[Keep()]):
        get_pipeline("default_build", target=target)(mod)
    return found[0]


@pytest.mark.parametrize("target", ["llvm", "opencl"])
@pytest.mark.parametrize("text", [MATMUL, script("for i in range(m):\n    B[i] = A[A[i]]")])
def test_checks_leave_the_default_schedule_as_it_is(text, target):
    mod = weft.parse(text)
    checked, unchecked = (scheduled(mod, target, each) for each in (True, False))
    assert find_all(checked, tir.AssertStmt) and loops_of(checked) == loops_of(unchecked)
    assert any(kind is not tir.ForKind.SERIAL for kind, _ in loops_of(checked))


@pytest.mark.parametrize("stage", ["fuse", "scheduled", "default_build"])
def test_a_module_that_was_printed_at_any_stage_is_checked(stage):
    mod = weft.parse(MATMUL)
    with weft.passes.PassContext(config={"tir.checked": False}):
        mod = scheduled(mod, "llvm", False) if stage == "scheduled" else get_pipeline(stage)(mod)
    main, x = weft.compile(weft.parse(mod.script())), np.ones((9, 5), "float32")
    assert np.array_equal(main(x, np.ones((6, 37), "float32")), np.full((9, 37), 5))
    with pytest.raises(weft.WeftError, match="out of bounds"):
        main(x, np.ones((4, 37), "float32"))


def test_an_edit_to_a_legalised_operator_is_checked():
    mod = weft.parse("""
@R.function
def main(x: R.Tensor(("n",), "float32"), y: R.Tensor(("m",), "float32")):
    return R.concat((x, y))
""")
    text = weft.passes.LegalizeOps()(IRModule.from_expr(mod)).script()
    assert text.count("n <= ") == 1
    x = np.ones(3, "float32")
    with pytest.raises(weft.WeftError, match="out of bounds"):
        weft.compile(weft.parse(text.replace("n <= ", "m <= ")))(x, x[:1])


def test_an_operator_of_a_user_is_checked():
    from weft.builder import BlockBuilder, te
    from weft.ir import node, relax

    @node
    class Shift(relax.Operator):
        name = "test.shift_past_the_end"

        def infer(self, x):
            return x

        def lower(self, x):
            return te.compute(x.shape, lambda i: x[i + 1])

    builder, x = BlockBuilder(), relax.Var("x", relax.TensorStructInfo([4], "float32"))
    with builder.function("main", [x]):
        builder.emit_func_output(builder.emit(relax.Call(Shift(), [x])))
    with pytest.raises(weft.WeftError, match="out of bounds"):
        weft.compile(builder.get())(np.ones(4, "float32"))


@requires_opencl
@pytest.mark.parametrize(
    "around",
    [
        "for r in range(A[0]):",
        "if A[0] > 0:",
        "count = A[0]\n    for r in range(count):",
        "for r in range(9):\n        if r == A[0]:\n            break",
    ],
)
def test_a_thread_that_fails_misses_no_barrier(around):
    body = f"""\
S = T.alloc_buffer((8,), "int32", scope="shared")
for t in T.thread_binding(8, thread="threadIdx.x"):
    B[t] = A[A[t]]
    {around}
        S[t] = B[t]
        T.tvm_storage_sync("shared")
        B[t] += S[7 - t]
        T.tvm_storage_sync("shared")"""
    mod = weft.parse(script(body))
    main, good = weft.compile(mod, "opencl"), [2, 1, 0, 3, 4, 5, 6, 7]
    assert "any_failed" in main.machine_code.device_programs[0].source
    for failing in (1, 7):
        assert call(main, [*good[:failing], 99, *good[failing + 1 :]], 8, 0) is None
    assert call(main, good, 8, 0) == call(weft.interpret(mod)["main"], good, 8, 0)


@requires_opencl
def test_a_reduction_over_threads_may_hold_a_check():
    body = """\
for t in T.thread_binding(8, thread="threadIdx.x"):
    with T.block():
        r = T.axis.reduce(8, t)
        B[0] += A[A[r]]"""
    main = weft.compile(weft.parse(script(body)), "opencl")
    assert call(main, [1, 0, 7, 7, 2, 2, 3, 4], 1, 0) == [0 + 1 + 4 + 4 + 7 + 7 + 7 + 2]
    assert call(main, [1, 0, 7, 7, 2, 8, 3, 4], 1, 0) is None
