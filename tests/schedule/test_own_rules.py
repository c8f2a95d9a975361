"""Rules that users write, and the helpers that they are written with."""

import numpy as np
import pytest

import weft
from support.loop_nests import assert_sound, dense_relu, matmul, softmax
from weft import passes, schedule
from weft.dsl import T
from weft.ir import IRModule, assert_structural_equal
from weft.passes.manager import PassError
from weft.schedule import Schedule, ScheduleError, TensorIntrin
from weft.schedule.testing import (
    assert_structural_equal_ignore_global_symbol,
    verify_trace_roundtrip,
)


@T.prim_func
def with_unit_axes(A: T.Buffer((1, 6, 4)), C: T.Buffer((1, 6)), D: T.Buffer((1,))):
    B = T.alloc_buffer((1, 6, 4))
    for n, i, j in T.grid(1, 6, 4):
        with T.block("B"):
            vn, vi, vj = T.axis.remap("SSS", [n, i, j])
            B[vn, vi, vj] = A[vn, vi, vj] * T.float32(2)
    for n, i, k in T.grid(1, 6, 4):
        with T.block("C"):
            vn, vi, vk = T.axis.remap("SSR", [n, i, k])
            with T.init():
                C[vn, vi] = T.float32(0)
            C[vn, vi] += B[vn, vi, vk]
    for n in range(1):
        with T.block("D"):
            vn = T.axis.spatial(1, n)
            D[vn] = A[vn, 0, 0]


def test_normalising_drops_unit_axes():
    sch = Schedule(with_unit_axes)
    blocks = schedule.normalize_prim_func(sch)
    described = [(b.name, b.dom_kind(), b.dom()) for b in blocks]
    assert described == [("B", "SS", [6, 4]), ("C", "SR", [6, 4]), ("D", "S", [1])]
    assert [b.is_elementwise(sch) for b in blocks] == [True, False, False]
    assert [b.is_reduction() for b in blocks] == [False, True, False]
    assert [int(sch.get(loop).extent) for loop in blocks[1].get_loops()] == [6, 4]
    assert_sound(sch.func, with_unit_axes)


def test_a_scheduled_kernel_is_not_normalised():
    sch = Schedule(with_unit_axes)
    sch.split(sch.get_loops("C")[1], [None, 2])
    before = sch.func
    assert schedule.normalize_prim_func(sch) is None
    assert sch.func is before


@pytest.mark.parametrize(
    ("inline", "kernel", "remaining"),
    [
        (schedule.try_inline, softmax, ["M", "S", "Y"]),
        (schedule.try_inline_contiguous_spatial, dense_relu, ["C", "Y"]),
    ],
)
def test_inlining_what_can_be(inline, kernel, remaining):
    sch = Schedule(kernel)
    assert [b.name for b in inline(sch, schedule.normalize_prim_func(sch))] == remaining
    assert schedule.has_block(sch, "Y") and not schedule.has_block(sch, "E")
    assert [schedule.is_output_block(sch, sch.get_block(n)) for n in remaining[-2:]] == [
        False,
        True,
    ]
    assert_sound(sch.func, kernel)


def tile_description(columns):
    @T.prim_func
    def described(a: T.handle, b: T.handle, c: T.handle):
        A = T.match_buffer(a, (4,), offset_factor=1)
        B = T.match_buffer(b, (4, columns), offset_factor=1, strides=[T.int32(), 1])
        C = T.match_buffer(c, (columns,), offset_factor=1)
        for j, k in T.grid(columns, 4):
            with T.block("update"):
                vj, vk = T.axis.remap("SR", [j, k])
                C[vj] = C[vj] + A[vk] * B[vk, vj]

    TensorIntrin.register(f"row_of_{columns}", described, described, override=True)
    return f"row_of_{columns}"


@pytest.mark.parametrize("columns", [8, 5])
def test_tiling_for_an_intrinsic(columns):
    sch, name = Schedule(matmul), tile_description(columns)
    block = sch.get_block("C")
    if columns == 5:
        assert schedule.tile_with_tensor_intrin(sch, block, name) is None
    tile = schedule.tile_with_tensor_intrin(sch, block, name, allow_padding=True)
    assert [int(sch.get(each).extent) for each in sch.get_loops(block)[-2:]] == [columns, 4]
    sch.decompose_reduction(block, sch.get_loops(block)[2])
    sch.tensorize(tile, name)
    assert_sound(sch.func, matmul)


def test_an_intrinsic_that_does_not_fit():
    sch = Schedule(softmax)
    assert schedule.tile_with_tensor_intrin(sch, sch.get_block("S"), tile_description(8)) is None


@passes.ScheduleRule.from_callable("Rows")
def rows(func, target, tunable):
    sch = Schedule(func)
    if not schedule.has_block(sch, "C"):
        return None
    sch.parallel(sch.get_loops("C")[0])
    return [sch]


class OnlyOnDevices(passes.ScheduleRule):
    def is_target_available(self, target):
        return target.kind == "cuda"

    def apply(self, func, target, tunable):
        return func


def test_the_first_rule_that_offers_a_schedule_is_taken():
    mod = IRModule({"matmul": matmul, "softmax": softmax})
    after = passes.ApplyScheduleRules([OnlyOnDevices(), rows])(mod)
    assert after["softmax"] is softmax
    assert after["matmul"].attrs["tir.is_scheduled"] and "T.parallel(8)" in after.script()
    a, b, c = (
        np.ones((8, 12), "float32"),
        np.ones((12, 16), "float32"),
        np.empty((8, 16), "float32"),
    )
    weft.compile(after["matmul"])(a, b, c)
    assert (c == 12).all()


def test_mistakes_in_rules_are_named():
    with pytest.raises(PassError, match="call the class"):
        passes.ApplyScheduleRules([OnlyOnDevices])
    with pytest.raises(PassError, match="OnlyOnDevices returned PrimFunc instead of a Schedule"):
        passes.ApplyScheduleRules([OnlyOnDevices()], "cuda")(IRModule({"main": matmul}))


def test_the_assertions_for_schedules_can_fail():
    sch = Schedule(matmul)
    sch.split(sch.get_loops("C")[0], [None, 2])
    assert_structural_equal(verify_trace_roundtrip(sch, matmul, text_format="json").mod, sch.mod)
    with pytest.raises(AssertionError, match="first difference"):
        verify_trace_roundtrip(sch, matmul.with_attr("note", 1))
    with pytest.raises(ScheduleError, match="not as 'yaml'"):
        verify_trace_roundtrip(sch, matmul, text_format="yaml")
    assert_structural_equal_ignore_global_symbol(matmul, matmul.with_attr("global_symbol", "other"))
    with pytest.raises(AssertionError, match="first difference"):
        assert_structural_equal_ignore_global_symbol(matmul, sch.func)
