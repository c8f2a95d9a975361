"""Hand schedules are kept, and the default rules do no harm to kernels that they cannot improve."""

import numpy as np
import pytest

import weft
from support import loop_nests
from support.command_line import weft as run_weft
from weft import compat, passes
from weft.dsl import T
from weft.ir import assert_structural_equal, find_all, load_json, save_json, tir, walk
from weft.runtime.cpu import host_cpu
from weft.schedule.rules import schedule_for_cpu


@T.prim_func
def matmul(A: T.Buffer((24, 16)), B: T.Buffer((16, 32)), C: T.Buffer((24, 32))):
    for i, j, k in T.grid(24, 32, 16):
        with T.block("C"):
            vi, vj, vk = T.axis.remap("SSR", [i, j, k])
            with T.init():
                C[vi, vj] = T.float32(0)
            C[vi, vj] += A[vi, vk] * B[vk, vj]


def rules(executable):
    return [remark.rule for remark in executable.remarks]


@pytest.mark.parametrize(
    "step",
    [
        lambda sch, i, j, k: sch.reorder(i, k, j),
        lambda sch, i, j, k: sch.split(j, [None, 8]),
        lambda sch, i, j, k: sch.cache_write("C", 0, "local"),
        lambda sch, i, j, k: sch.annotate(k, "note", 1),
    ],
)
def test_a_changed_function_is_left_alone_however_it_travels(step):
    sch = weft.Schedule(matmul)
    step(sch, *sch.get_loops("C"))
    for func in (
        sch.func,
        sch.mod["main"],
        weft.parse(sch.func.script()),
        load_json(save_json(sch.func)),
    ):
        assert_structural_equal(
            passes.ApplyDefaultSchedule()(weft.IRModule({"f": func}))["f"], func
        )
    assert rules(weft.compile(sch.func)) == ["own schedule"]


def test_looking_at_a_function_does_not_keep_it_from_the_rules():
    sch = weft.Schedule(matmul)
    sch.get_loops("C")
    assert rules(weft.compile(sch.func)) == ["product"]


def test_the_mark_is_not_compared_but_the_cache_tells_it_apart():
    marked = matmul.with_attr("tir.is_scheduled", True)
    assert_structural_equal(marked, matmul)
    assert [rules(weft.compile(each)) for each in (matmul, marked)] == [
        ["product"],
        ["own schedule"],
    ]


def test_one_switch_compiles_loops_as_written(tmp_path):
    assert rules(weft.compile(matmul, schedule=False)) == ["own schedule"]
    (path := tmp_path / "matmul.py").write_text(matmul.script())
    assert "own schedule" in run_weft("compile", path, "--remarks", "--no-schedule").out
    assert "own schedule" not in run_weft("compile", path, "--remarks").out
    try:
        compat.install(schedule=False)
        import tvm

        with tvm.transform.PassContext(opt_level=3):
            built = tvm.build(matmul)
        assert rules(built) == ["own schedule"] and "x float>" not in built.get_source()
        assert rules(tvm.compile(matmul, schedule=True)) == ["product"]
    finally:
        compat.uninstall()


def kernel(params, *lines):
    return weft.parse("\n    ".join([f"@T.prim_func\ndef main({params}):", *lines]))


def assert_no_arrays(func, size=7):
    """The scheduled kernel allocates only tiles, and computes the same."""
    scheduled = schedule_for_cpu(func, host_cpu()).func
    lowered = passes.loop.lower(scheduled)
    assert all(int(each.buffer.shape[0]) <= 256 for each in find_all(lowered, tir.AllocBuffer))
    expected, actual = loop_nests.arguments(func, size), loop_nests.arguments(func, size)
    weft.compile(func, pipeline="plain")(*expected)
    weft.compile(func)(*actual)
    np.testing.assert_allclose(actual[-1], expected[-1], rtol=1e-5, atol=1e-5)
    return scheduled


def is_vectorized(func):
    return tir.ForKind.VECTORIZED in [loop.kind for loop in find_all(func, tir.For)]


def test_rounds_of_a_hash_do_not_multiply():
    rounds = [
        f"    {line}"
        for n in range(20)
        for line in (
            f"a{n + 1}: T.uint32 = a{n} + b{n}",
            f"b{n + 1}: T.uint32 = (b{n} << T.uint32(13) | b{n} >> T.uint32(19)) ^ a{n + 1}",
        )
    ]
    start = ["    a0: T.uint32 = T.Cast('uint32', i)", "    b0: T.uint32 = T.uint32(7)"]
    func = kernel(
        'Y: T.Buffer((40000,), "uint32")',
        "for i in range(40000):",
        *start,
        *rounds,
        "    Y[i] = b20",
    )
    scheduled = assert_no_arrays(func)
    assert is_vectorized(scheduled)
    assert sum(1 for _ in walk(scheduled)) < 2 * sum(1 for _ in walk(func))


def local(name):
    return f'{name} = T.alloc_buffer((1,), "float32", scope="local")'


def test_reassigned_locals_stay_scalars():
    body = [local("a"), local("b"), 'a[0] = T.Cast("float32", X[i])', "b[0] = a[0] * a[0]"]
    body += [
        "a[0] = a[0] + b[0]",
        "b[0] = T.min(b[0] + a[0], T.float32(9))",
        'Y[i] = T.Cast("uint8", b[0])',
    ]
    params = 'X: T.Buffer((50000,), "uint8"), Y: T.Buffer((50000,), "uint8")'
    func = kernel(params, "for i in range(50000):", *[f"    {line}" for line in body])
    assert is_vectorized(assert_no_arrays(func))


def test_accumulators_over_a_short_loop_stay_scalars():
    lines = [
        local("s"),
        local("t"),
        "s[0] = T.float32(0)",
        "t[0] = T.float32(1)",
        "for c in range(3):",
    ]
    lines += ["    s[0] = s[0] + X[i, c]", "    t[0] = t[0] * X[i, c]", "Y[i] = s[0] - t[0]"]
    params = "X: T.Buffer((9000, 3)), Y: T.Buffer((9000,))"
    assert_no_arrays(kernel(params, "for i in range(9000):", *[f"    {line}" for line in lines]))


@pytest.mark.parametrize(
    "lines",
    [
        [
            "for i, k, j in T.grid(30, 20, 16):",
            f"    {local('a')}",
            "    a[0] = A[i, k]",
            "    C[i, j] += a[0] * B[k, j]",
        ],
        [
            "for i, k in T.grid(30, 20):",
            "    a: T.float32 = A[i, k]",
            "    for j in range(16):",
            "        C[i, j] += a * B[k, j]",
        ],
        [
            "for i, j in T.grid(30, 16):",
            f"    {local('s')}",
            "    s[0] = T.float32(0)",
            "    for k in range(20):",
            "        s[0] += A[i, k] * B[k, j]",
            "    C[i, j] = s[0]",
        ],
    ],
)
def test_a_matmul_with_locals_gets_its_tile(lines):
    func = kernel("A: T.Buffer((30, 20)), B: T.Buffer((20, 16)), C: T.Buffer((30, 16))", *lines)
    scheduled = schedule_for_cpu(func, host_cpu()).func
    assert "product" in [remark.rule for remark in scheduled.remarks if remark.kind == "applied"]
    loop_nests.assert_sound(scheduled, func)


def test_axes_merge_in_an_image_that_is_also_added_to_its_convolution():
    func = kernel(
        "X: T.Buffer((7, 5, 64)), W: T.Buffer((3, 64, 64)), Y: T.Buffer((5, 5, 64))",
        "S = T.alloc_buffer((5, 5, 64))",
        "for h, w, f in T.grid(T.int64(5), T.int64(5), T.int64(64)):",
        "    S[h, w, f] = T.float32(0)",
        "    for k, c in T.grid(T.int64(3), T.int64(64)):",
        "        S[h, w, f] += X[h + k, w, c] * W[k, c, f]",
        "for h, w, f in T.grid(T.int64(5), T.int64(5), T.int64(64)):",
        "    Y[h, w, f] = S[h, w, f] + X[h, w, f]",
    )
    expected, actual = loop_nests.arguments(func), loop_nests.arguments(func)
    weft.compile(func, pipeline="plain")(*expected)
    weft.compile(func)(*actual)
    np.testing.assert_allclose(actual[-1], expected[-1], atol=1e-3)
