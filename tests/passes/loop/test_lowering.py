"""The loop passes: what they do, what they leave alone, and that the meaning stays."""

import random
import runpy
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import weft
from support import loop_nests
from support.kernels import as_module, assert_same, check_every_stage, floats, interpreted, native
from weft.ir import assert_structural_equal, find_all, tir
from weft.passes import PassContext, Sequential, loop, prim_func_pass
from weft.schedule import Schedule, ScheduleError

SIGNATURE = """
@T.prim_func(private=True)
def main(a: T.handle, b: T.handle):
    n = T.int32()
    A = T.match_buffer(a, (n, 8), "float32")
    B = T.match_buffer(b, (n, 8), "float32")
"""
CASES = [(floats(n, 8), floats(8, n).T.copy()) for n in (0, 3, 21)]


def kernel(body):
    return SIGNATURE + "\n".join("    " + line for line in body.strip("\n").splitlines()) + "\n"


def after(passes, body):
    return Sequential([each() for each in passes])(as_module(kernel(body)))["main"]


def test_an_init_moves_out_of_its_reduction_and_runs_when_that_is_empty():
    body = """
Sum = T.alloc_buffer((8,))
for k, j in T.grid(n, 8):
    with T.block("sum"):
        vk, vj = T.axis.remap("RS", [k, j])
        with T.init():
            Sum[vj] = T.float32(0)
        Sum[vj] += A[vk, vj]
"""
    expected = """
Sum = T.alloc_buffer((8,))
for j in range(8):
    Sum[j] = T.float32(0)
for k, j in T.grid(n, 8):
    Sum[j] += A[k, j]
"""
    actual = after([loop.LowerOpaqueBlock, loop.Simplify], body)
    assert_structural_equal(actual, weft.parse(kernel(expected)))


def test_an_init_under_a_loop_of_both_kinds_is_tested_for():
    body = """
for f in range(n * 8):
    with T.block("sum"):
        vi = T.axis.spatial(n, f // 8)
        vk = T.axis.reduce(8, f % 8)
        with T.init():
            B[vi, 0] = T.float32(0)
        B[vi, 0] += A[vi, vk]
"""
    check_every_stage(kernel(body), *CASES)


PLACEMENT = [loop.PlanAndUpdateBufferAllocationLocation, loop.CompactBufferAllocation]


def test_a_buffer_sinks_and_shrinks_to_what_an_iteration_uses():
    body = """
Row = T.alloc_buffer((n, 8))
for i in range(n - 1):
    for r, j in T.grid(2, 8):
        Row[i + r, j] = A[i + r, j] * 2
    for j in range(8):
        B[i, j] = Row[i, j] + Row[i + 1, 7 - j]
"""
    lowered = after(PLACEMENT, body)
    allocation = lowered.body.body[0]
    assert [int(size) for size in allocation.buffer.shape] == [2, 8]
    check_every_stage(kernel(body), *CASES)


CARRIED = {
    "a scan": """
Sum = T.alloc_buffer((n,))
for i in range(n):
    Sum[i] = A[i, 0] + T.if_then_else(i > 0, Sum[i - 1], 0.0)
    B[i, 0] = Sum[i]
""",
    "written only at first": """
First = T.alloc_buffer((8,))
for i in range(n):
    for j in T.parallel(8):
        if i == 0:
            First[j] = A[i, j]
        B[i, j] = First[j]
""",
    "written where the data says": """
Last = T.alloc_buffer((1,))
for i in range(n):
    if i == 0 or A[i, 0] > 0:
        Last[0] = A[i, 1]
    B[i, 0] = Last[0]
""",
    "half written": """
Pair = T.alloc_buffer((2,))
for i in range(n):
    Pair[i % 2] = A[i, 0]
    if i > 0:
        B[i, 0] = Pair[0] - Pair[1]
""",
    "seen through a view": """
Cell = T.alloc_buffer((4,))
View = T.decl_buffer((2, 2), data=Cell.data)
for i in range(n):
    Cell[3] = A[i, 0]
    B[i, 0] = View[1, 1]
""",
}


@pytest.mark.parametrize("name", CARRIED)
def test_a_buffer_that_outlives_an_iteration_stays(name):
    assert isinstance(after(PLACEMENT, CARRIED[name]).body[0], tir.AllocBuffer)
    check_every_stage(kernel(CARRIED[name]), *CASES)


VECTOR_LOOPS = {
    "a symbolic extent": "for i in T.vectorized(n):\n    B[i, 1] = A[i, 2] + A[n - 1 - i, 0]",
    "both arms of a branch": """
for i in range(n):
    for j in T.vectorized(8):
        if B[i, j] > 0:
            B[i, j] = T.float32(-1)
        else:
            B[i, j] = A[i, j]
""",
    "padding": """
for i in range(n):
    for j in T.vectorized(8):
        B[i, j] = T.if_then_else(j >= 2 and i > 0, A[i - 1, j - 2] + A[i - 1, 0], 0.0)
""",
    "locals and an inner loop": """
for i in T.vectorized(n):
    total = T.decl_buffer((1,), scope="local")
    scale: T.float32 = A[i, 0]
    total[0] = T.float32(0)
    for j in range(8):
        total[0] += A[i, j] * scale
    B[i, 0] = total[0]
""",
    "a gather": """
for i in range(n):
    for j in T.vectorized(8):
        B[i, j] = A[i, T.Cast("int32", A[i, j] * 10) % 8]
""",
    "a sum over two loops": """
for i in range(n):
    for j in T.vectorized(7):
        if n > 0:
            B[0, 0] += A[i, j]
""",
    "a maximum with a tail": """
for j in range(8):
    if n > 0:
        for i in T.vectorized(n):
            B[0, j] = T.max(B[0, j], A[i, j])
""",
}


@pytest.mark.parametrize("name", VECTOR_LOOPS)
def test_a_vectorized_loop_becomes_vector_code(name):
    lowered = check_every_stage(kernel(VECTOR_LOOPS[name]), *CASES)
    loads = [each for each in find_all(lowered, tir.BufferLoad) if each.buffer.name == "A"]
    assert any("x" in load.dtype for load in loads)


def test_a_loop_whose_lanes_share_a_store_stays_serial():
    body = """
last = T.alloc_buffer((1,))
for i in range(n):
    for j in T.vectorized(8):
        last[0] = A[i, j]
        B[i, j] = last[0]
"""
    assert not find_all(check_every_stage(kernel(body), *CASES), tir.Ramp)


def test_spare_lanes_are_filled_only_if_nothing_reads_them():
    template = """
Cell = T.alloc_buffer((8,))
for j in range(8):
    Cell[j] = T.float32(9)
for j in T.vectorized(8):
    if j < n:
        Cell[j] = A[j, 0]
for j in range({}):
    if n > 0:
        B[0, j] = Cell[j]
"""
    for extent, guards in (("T.min(n, 8)", 0), ("8", 1)):
        body = template.format(extent)
        branches = find_all(after([loop.FillSpareLanes], body), tir.IfThenElse)
        assert [repr(each.condition) for each in branches].count("j < n") == guards
        check_every_stage(kernel(body), *CASES)


def test_the_unroll_pragma_marks_inner_loops_up_to_its_limit():
    body = """
for i in T.serial(n, annotations={"pragma_auto_unroll_max_step": 4}):
    for j, k in T.grid(2, 4):
        B[i, j * 4 + k] = A[i, k]
"""
    kinds = [each.kind.value for each in find_all(after([loop.UnrollLoop], body), tir.For)]
    assert kinds == ["serial", "serial", "unroll"]


def test_lowering_again_keeps_the_meaning():
    once = loop.lower(as_module(kernel(VECTOR_LOOPS["a sum over two loops"])))
    check_every_stage(once, *CASES)


def test_users_passes_run_at_their_phase():
    ranks = []

    @prim_func_pass
    def note(func, mod, ctx):
        ranks.append(len(find_all(func, tir.BufferStore)[0].indices))
        return func

    with PassContext(config={"tir.add_lower_pass": [(1, note), (0, note)]}):
        loop.lower(weft.parse(kernel("B[0, 0] = A[0, 0]")))
    assert ranks == [2, 1]


def test_indices_are_flattened_in_64_bits():
    flat = after([loop.FlattenBuffer, loop.Simplify], "B[n - 1, 3] = T.float32(0)")
    (index,) = find_all(flat, tir.BufferStore)[0].indices
    (size,) = find_all(index, tir.Var)
    value = weft.analysis.arith.simplify(weft.ir.substitute(index, {size: np.int32(2**30)}))
    assert int(value) == 2**33 - 5


def test_storage_align_pads_the_rows_of_the_compacted_buffer():
    body = """
Copy = T.alloc_buffer((n, 8))
for i0 in range(n // 3):
    for i1, j in T.grid(3, 8):
        with T.block("copy"):
            vi = T.axis.spatial(n, i0 * 3 + i1)
            vj = T.axis.spatial(8, j)
            T.block_attr({"buffer_dim_align": [[0, 0, 4, 1]]})
            Copy[vi, vj] = A[vi, vj]
    for j, i1 in T.grid(8, 3):
        B[i0 * 3 + i1, j] = Copy[i0 * 3 + i1, j]
"""
    (allocation,) = find_all(after([loop.LowerOpaqueBlock, *PLACEMENT], body), tir.AllocBuffer)
    assert [int(stride) for stride in allocation.buffer.strides] == [9, 1]
    check_every_stage(kernel(body), *CASES)


def test_digits_are_bound_once_unless_their_divisor_may_be_zero():
    body = """
for f in range(n * 2):
    for j in range(8):
        B[f % n, j] += A[f % n, j] * T.Cast("float32", f // n)
        if n > 3:
            B[f % n, j] += T.Cast("float32", f // (n - 3))
"""
    bound = [repr(each.value) for each in find_all(after([loop.HoistDivisions], body), tir.Bind)]
    assert bound == ["f % n", "f // n"]
    check_every_stage(kernel(body), *CASES)


def test_random_schedules_compile_to_what_they_mean():
    steps = runpy.run_path(str(Path(__file__).parents[2] / "schedule/test_random_primitives.py"))
    for seed, name in enumerate(steps["KERNELS"] * 2):
        original, rng = getattr(loop_nests, name), random.Random(seed)
        sch = Schedule(original)
        for _ in range(14):
            steps["random_step"](sch, rng)
        for block in sch.get_child_blocks(sch.get_block("root")):
            for handle, mark in zip(
                sch.get_loops(block)[::-1], (sch.vectorize, sch.unroll), strict=False
            ):
                with suppress(ScheduleError):
                    mark(handle)
        args = loop_nests.arguments(original, rng.randint(1, 9))
        expected = interpreted(as_module(original), args)
        native(sch.func)(*args)
        assert_same(args, expected, 2e-4)


def test_a_compacted_size_never_divides_by_a_size_that_may_be_zero():
    body = """
Square = T.alloc_buffer((n, n))
for f0, f1 in T.grid((n * n + 3) // 4, 4):
    if f0 * 4 + f1 < n * n:
        Square[(f0 * 4 + f1) // n, (f0 * 4 + f1) % n] = A[(f0 * 4 + f1) % n, 0]
if n > 0:
    B[0, 0] = Square[0, n - 1]
"""
    check_every_stage(kernel(body), *CASES)


def test_a_checked_access_may_depend_on_a_prim_func():
    mod = as_module("""
@I.ir_module
class Module:
    @T.prim_func(private=True)
    def odd(i: T.int32) -> T.int32:
        return T.if_then_else(i < 2, i, Module.odd(i - 2))

    @T.prim_func
    def main(A: T.Buffer((2,), "int32"), i: T.int32) -> T.int32:
        return T.if_then_else(Module.odd(i) == 1, A[Module.odd(i) * i], 0)
""")
    run, values = weft.compile(mod), np.int32([5, 6])
    assert (run(values, 1), run(values, 4)) == (6, 0)
    with pytest.raises(weft.WeftError, match="out of bounds"):
        run(values, 3)
