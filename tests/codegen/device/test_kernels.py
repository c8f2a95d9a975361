"""Kernels written for a device, on OpenCL and on CUDA. Without a GPU, CUDA's are only compiled."""

import numpy as np
import pytest

import weft
from support.devices import check_on, every_device
from support.kernels import as_module, assert_same, floats, interpreted
from weft.analysis import check_well_formed
from weft.codegen.device import kernel_sources
from weft.ir import assert_structural_equal, find_all, tir
from weft.passes import loop
from weft.testing import requires_opencl

TILED_MATMUL = """
@T.prim_func
def main(a: T.handle, B: T.Buffer((24, 8), "float32"), c: T.handle):
    n = T.int32()
    A = T.match_buffer(a, (n, 24), "float32")
    C = T.match_buffer(c, (n, 8), "float32")
    Rows = T.alloc_buffer((8, 8), scope="shared")
    Columns = T.alloc_buffer((8, 8), scope="shared")
    total = T.alloc_buffer((1,), scope="local")
    block = T.launch_thread("blockIdx.x", (n + 7) // 8)
    y = T.launch_thread("threadIdx.y", 8)
    x = T.launch_thread("threadIdx.x", 8)
    total[0] = T.float32(0)
    for step in range(3):
        Rows[y, x] = T.if_then_else(block * 8 + y < n, A[block * 8 + y, step * 8 + x], 0.0)
        Columns[y, x] = B[step * 8 + y, x]
        BARRIER
        for k in range(8):
            total[0] += Rows[y, k] * Columns[k, x]
        BARRIER
    if block * 8 + y < n:
        C[block * 8 + y, x] = total[0]
"""


def kernel(body):
    lines = "\n".join("    " + line for line in body.strip("\n").splitlines())
    return f"""
@T.prim_func
def main(a: T.handle, b: T.handle):
    n = T.int32()
    A = T.match_buffer(a, (n, 12), "float32")
    B = T.match_buffer(b, (n, 12), "float32")
{lines}
"""


BODIES = {
    "threads of two extents exchange through shared memory": """
Row = T.alloc_buffer((n, 12), scope="shared")
for i in T.thread_binding(n, thread="blockIdx.x"):
    for j in T.thread_binding(12, thread="threadIdx.x"):
        Row[i, j] = A[i, j]
    for j in T.thread_binding(6, thread="threadIdx.x"):
        B[i, j] = Row[i, 11 - j] - Row[i, j]
""",
    "threads exchange through global memory": """
Row = T.alloc_buffer((n, n))
for i in T.thread_binding(n, thread="blockIdx.x"):
    B[i, 0] += 1
    for j in T.thread_binding(n, thread="threadIdx.x"):
        Row[i, j] = A[j, 0] * B[i, 0]
    for j in T.thread_binding(n, thread="threadIdx.x"):
        if j < 12:
            B[i, j] = Row[i, n - 1 - j]
""",
    "a reduction over threads that are no power of two": """
for i0 in T.thread_binding((n + 1) // 2, thread="blockIdx.x"):
    for i1 in T.thread_binding(2, thread="threadIdx.y"):
        for k0 in range(3):
            for k1 in T.thread_binding(5, thread="threadIdx.x"):
                with T.block("sum"):
                    i = T.axis.spatial(n, i0 * 2 + i1)
                    k = T.axis.reduce(12, k0 * 5 + k1)
                    T.where(i0 * 2 + i1 < n and k0 * 5 + k1 < 12)
                    with T.init():
                        B[i, 0] = T.float32(3)
                    B[i, 0] += A[i, k]
""",
    "launches in a loop of the host, with a temporary": """
Next = T.alloc_buffer((n, 12))
for step in range(2):
    for f in T.thread_binding(n * 12, thread="blockIdx.x"):
        Next[f // 12, f % 12] = B[n - 1 - f // 12, f % 12] + A[f // 12, step]
    for i in T.thread_binding(n, thread="blockIdx.x"):
        for v in T.thread_binding(3, thread="vthread.x"):
            B[i, v * 4 : v * 4 + 4] = Next[i, v * 4 : v * 4 + 4]
""",
    "local memory of a symbolic size": """
Column = T.alloc_buffer((n,), scope="local")
for j in T.thread_binding(12, thread="threadIdx.x"):
    for i in range(n):
        Column[i] = A[i, j]
    for i in range(n):
        B[i, j] = Column[n - 1 - i]
""",
    "local memory that crosses threads and kernels": """
First = T.alloc_buffer((n, 12), scope="local")
Second = T.alloc_buffer((n, 12), scope="local")
for i in T.thread_binding(n, thread="blockIdx.x"):
    for j in T.thread_binding(12, thread="threadIdx.x"):
        First[i, j] = A[i, j]
for i in T.thread_binding(n, thread="blockIdx.x"):
    for j in T.thread_binding(3, thread="threadIdx.x"):
        for k in T.thread_binding(4, thread="threadIdx.y"):
            Second[i, j * 4 + k] = First[n - 1 - i, j * 4 + k]
        B[i, j] = Second[i, j * 4] * Second[i, j * 4 + 3]
""",
    "what was loaded is loaded again after a store, a barrier and a turn of a loop": """
Row = T.alloc_buffer((12,), scope="shared")
for j in T.thread_binding(12, thread="threadIdx.x"):
    Row[j] = T.Cast("float32", j)
    for i in range(n):
        B[i, j] = Row[j] + T.if_then_else(j < 6, B[i, j], A[i, j] * A[i, j])
        for k in range(3):
            B[i, j] = B[i, j] + T.if_then_else(j < 6, B[i, j], A[i, j] * A[i, j])
        Row[j] = Row[j] + B[i, j] * T.float32(0.01)
""",
    "a thread continues its own loop": """
for i in range(n):
    for j in T.thread_binding(12, thread="threadIdx.x"):
        if j == i:
            continue
        B[i, j] = A[i, j]
""",
    "no threads at all": """
table = T.allocate_const([2.0, 3.0], "float32", [2])
Table = T.decl_buffer((2,), "float32", data=table)
i = T.decl_buffer((1,), "int32", scope="local")
i[0] = 0
while i[0] < n:
    if i[0] == 4:
        break
    B[i[0], 0] = A[i[0], 1] * Table[i[0] % 2]
    i[0] += 1
""",
}
CASES = [(floats(n, 12), floats(12, n).T.copy()) for n in (0, 5)]


@every_device
@pytest.mark.parametrize("name", BODIES)
def test_a_kernel_means_what_its_loops_mean_in_order(name, device):
    check_on(device, kernel(BODIES[name]), *CASES)


@pytest.mark.parametrize("name", BODIES)
def test_every_stage_prints_and_means_the_same(name):
    mod = as_module(kernel(BODIES[name]))
    expected = interpreted(mod, CASES[1])
    for each in loop.lowering_passes("opencl") * 2:
        before, mod = mod, each(mod)
        if mod["main"] is not before["main"]:
            check_well_formed(mod)
            assert_structural_equal(weft.parse(mod.script()), mod)
            assert_same(interpreted(mod, CASES[1]), expected, 1e-5)


@every_device
@pytest.mark.parametrize("barrier", ['T.tvm_storage_sync("shared")', "T.evaluate(0)"])
def test_a_shared_memory_matmul_with_and_without_its_barriers(barrier, device):
    script = TILED_MATMUL.replace("BARRIER", barrier)
    (source,) = kernel_sources(
        dict(loop.lower(as_module(script), target=device.kind).items())
    ).values()
    assert source.count("barrier(") + source.count("__syncthreads(") == 2
    a, b = floats(13, 24), floats(24, 8)
    check_on(device, script, (a, b, floats(13, 8)), expected=[(a, b, a @ b)])


@every_device
def test_allreduce_gives_every_thread_the_greatest_value_and_its_place(device):
    body = """
i = T.launch_thread("blockIdx.x", n)
j = T.launch_thread("threadIdx.x", 12)
best = T.decl_buffer((1,), scope="local")
place = T.decl_buffer((1,), "int32", scope="local")
with T.attr(
    T.comm_reducer(lambda x, p, y, q: (T.max(x, y), T.Select(x >= y, p, q)), [T.float32(-9), -1]),
    "reduce_scope", T.reinterpret("handle", T.uint64(0)),
):
    T.tvm_thread_allreduce(T.uint32(2), A[i, j], j, j > 0, best[0], place[0], j)
B[i, j] = best[0] + T.Cast("float32", place[0])
"""
    a, b = CASES[1]
    wanted = np.broadcast_to((a[:, 1:].max(1) + a[:, 1:].argmax(1) + 1)[:, None], b.shape)
    check_on(device, kernel(body), (a, b), expected=[(a, wanted)])


@requires_opencl
@pytest.mark.parametrize("barrier", ["T.evaluate(0)", 'T.tvm_storage_sync("shared")'])
def test_a_failed_check_on_the_device_names_its_line(barrier):
    body = f"""
for i in T.thread_binding(n, thread="threadIdx.x"):
    B[i, 0] = T.Cast("float32", 7 // T.Cast("int32", A[i, 0]))
    {barrier}
    B[i, T.Cast("int32", A[i, 1])] = T.float32(1)
"""
    main = weft.compile(weft.parse(kernel(body)), "opencl")
    a, b = np.ones((3, 12), "float32"), floats(3, 12)
    for column, value, words in ((0, 0, "(?s)division by zero.*:8:"), (1, 1e9, "(?s)bounds.*:10:")):
        bad = a.copy()
        bad[2, column] = value
        with pytest.raises(weft.WeftError, match=words):
            main(bad, b)
    main(a, b)
    assert (b[:, :2] == [7, 1]).all()


@requires_opencl
def test_a_thread_that_fails_leaves_its_while_loop():
    body = """
t = T.launch_thread("threadIdx.x", 2)
i = T.decl_buffer((1,), "int32", scope="local")
i[0] = 0
while i[0] < 3:
    assert A[0, t] > 0, "not positive"
    i[0] += 1
T.tvm_storage_sync("shared")
"""
    with pytest.raises(weft.WeftError, match="not positive"):
        weft.compile(weft.parse(kernel(body)), "opencl")(
            -np.ones((1, 12), "float32"), floats(1, 12)
        )


@every_device
def test_one_memory_may_be_seen_as_two_dtypes(device):
    """C's compilers assume that a store of an integer leaves every float as it was."""
    script = """
@T.prim_func
def main(A: T.Buffer((4,), "float32"), At: T.Buffer((2,), "int64")):
    Bits = T.decl_buffer((4,), "int32", data=A.data)
    t = T.launch_thread("threadIdx.x", 1)
    A[At[0]] = T.float32(1)
    Bits[At[1]] = 0x40400000
    A[3] = A[At[0]]
"""
    places = np.zeros(2, "int64")
    expected = [(np.array([3, 0, 0, 3], "float32"), places)]
    check_on(device, script, (np.zeros(4, "float32"), places), expected=expected)


@requires_opencl
def test_an_input_that_overlaps_the_output_is_copied_as_on_the_host():
    body = "for i in range(n):\n    B[i, 0] = A[n - 1 - i, 0]"
    both = weft.runtime.tensor(floats(5, 12), "opencl")
    weft.compile(weft.parse(kernel(body)), "opencl -opt-level=0")(both, both)
    np.testing.assert_array_equal(both.numpy()[:, 0], floats(5, 12)[::-1, 0])


@requires_opencl
def test_more_shared_memory_than_the_device_has_is_an_error():
    body = """
S = T.alloc_buffer((1 << 26,), scope="shared")
t = T.launch_thread("threadIdx.x", 2)
S[T.Cast("int32", A[0, t])] = A[0, 2]
B[0, t] = S[T.Cast("int32", A[0, 1 - t])]
"""
    target = f"opencl -max_shared_memory_per_block={1 << 30}"
    main = weft.compile(weft.parse(kernel(body)), target, checked=False)
    with pytest.raises(weft.WeftError, match="bytes of shared memory, but the device has"):
        main(np.zeros((1, 12), "float32"), floats(1, 12))


@every_device
def test_a_grid_past_the_limit_is_launched_in_pieces(device):
    body = """
for i in T.thread_binding(n, thread="blockIdx.y"):
    for j in T.thread_binding(12, thread="blockIdx.x"):
        B[i, j] += A[i, j]
"""
    a, b = floats(7, 12), np.ones((7, 12), "float32")
    target = f"{device.kind} -max_blocks_x=5 -max_blocks_y=3 -opt-level=0"
    lowered = loop.lower(as_module(kernel(body)), target=target)
    assert len(find_all(lowered["main"], tir.For)) == 2
    main = weft.compile(weft.parse(kernel(body)), target)
    if device.runs:
        main(a, b)
        np.testing.assert_array_equal(b, a + 1)


def test_a_formula_that_repeats_itself_is_written_once():
    data, result = (tir.decl_buffer([4], "float32", name) for name in "AB")
    thread = tir.Var("t", "int32")
    value = data[thread]
    for _ in range(8):
        value = value * value - value
    launch = tir.LaunchThread(thread, "threadIdx.x", 4, tir.BufferStore(result, value, [thread]))
    lowered = loop.lower(tir.PrimFunc([data, result], launch), target="cuda")
    [source] = kernel_sources(dict(lowered.items())).values()
    assert source.count(" - ") == 8
    assert "__launch_bounds__(4)" in source


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ('t = T.launch_thread("threadIdx.x", 2048)\nB[0, 0] = 0', "2048 threads in a block"),
        ('t = T.launch_thread("threadIdx.z", 65)\nB[0, 0] = 0', "65 threads along threadIdx.z"),
        ('t = T.launch_thread("lane", 2)\nB[0, 0] = 0', "no thread axis 'lane'"),
        (
            'S = T.alloc_buffer((99999,), scope="shared")\n'
            't = T.launch_thread("threadIdx.x", 2)\nS[t * 90000] = 0',
            "bytes of shared memory",
        ),
        (
            'S = T.alloc_buffer((n,), scope="shared")\n'
            't = T.launch_thread("threadIdx.x", n)\nS[t] = 0',
            "needs a constant size",
        ),
        (
            't = T.launch_thread("threadIdx.x", 4)\n'
            'for i in range(t):\n    T.tvm_storage_sync("shared")',
            "different numbers of times",
        ),
        (
            't = T.launch_thread("threadIdx.x", 4)\nfor i in range(n):\n'
            '    if t < i:\n        break\n    T.tvm_storage_sync("shared")',
            "miss a barrier",
        ),
        (
            't = T.launch_thread("threadIdx.x", 4)\n'
            'if t < n:\n    return\nT.tvm_storage_sync("shared")',
            "miss a barrier",
        ),
        (
            't = T.launch_thread("threadIdx.x", 4)\nB[0, 0] = T.call_extern("float32", "f")',
            "cannot call T.call_extern",
        ),
    ],
)
def test_what_a_device_cannot_do_is_refused_at_its_line(body, words):
    with pytest.raises(weft.ir.DiagnosticError, match=words) as caught:
        weft.compile(weft.parse(kernel(body)), "opencl")
    assert caught.value.diagnostics[0].span.line >= 7


def test_threads_may_return_after_their_last_barrier():
    body = """
t = T.launch_thread("threadIdx.x", 12)
T.tvm_storage_sync("shared")
if t >= n:
    return
B[t, 0] = A[t, 0]
"""
    lowered = loop.lower(as_module(kernel(body)), target="opencl")
    assert "return;" in kernel_sources(dict(lowered.items()))["main_kernel"]


def test_a_decorated_body_splits_into_a_kernel_and_its_launcher():
    mod = as_module(kernel("for i in range(n):\n    B[i, 0] = A[i, 1]"))
    split = loop.SplitHostDevice()(loop.DecorateDeviceScope()(mod))
    assert list(split) == ["main", "main_kernel"]
    assert not find_all(split["main"], tir.BufferStore)
    assert_structural_equal(weft.parse(split.script()), split)
    assert_same(interpreted(split, CASES[1]), interpreted(mod, CASES[1]), 0)
    a, b = CASES[1][0], CASES[1][1].copy()
    weft.compile(split)(a, b)
    assert (b[:, 0] == a[:, 1]).all()
