"""`rfactor` of reductions that select an element, and caches of buffers that have views."""

import numpy as np
import pytest

import weft
from weft.analysis import check_well_formed
from weft.ir import assert_structural_equal
from weft.schedule import Schedule, ScheduleError

SELECTION = """
@T.prim_func
def main(Tag: T.Buffer((16, 10), "int32"), V: T.Buffer((16, 10), "int32"),
         Arg: T.Buffer((16,), "int32"), Best: T.Buffer((16,), "int32")):
    for i, k in T.grid(16, 10):
        with T.block("M"):
            vi, vk = T.axis.remap("SR", [i, k])
            with T.init():
                Arg[vi] = -1
                Best[vi] = 1
            a: T.int32 = {arg}
            b: T.int32 = {best}
            Arg[vi] = a
            Best[vi] = b
"""
LARGER = "T.max(Best[vi], V[vi, vk])"
SELECTIONS = {
    "the first maximum": ("T.Select(Best[vi] >= V[vi, vk], Arg[vi], Tag[vi, vk])", LARGER),
    "the last maximum": ("T.Select(V[vi, vk] >= Best[vi], Tag[vi, vk], Arg[vi])", LARGER),
    "the first minimum": (
        "T.if_then_else(V[vi, vk] < Best[vi], vk, Arg[vi])",
        "T.Select(V[vi, vk] < Best[vi], V[vi, vk], Best[vi])",
    ),
    "the lowest tag of a maximum": (
        "T.Select(Best[vi] > V[vi, vk] or Best[vi] == V[vi, vk] and Arg[vi] < Tag[vi, vk],"
        " Arg[vi], Tag[vi, vk])",
        LARGER,
    ),
}


def assert_same_results(before, after, *arrays):
    check_well_formed(after)
    assert_structural_equal(weft.parse(after.script(), dialect="classic"), after)
    results = []
    for func in before, after:
        results.append([each.copy() for each in arrays])
        weft.interpret(func)(*results[-1])
    np.testing.assert_equal(*results)


@pytest.mark.parametrize("factor, position", [(5, 0), (5, 1), (4, 0), (4, 1), (10, 1)])
@pytest.mark.parametrize("kind", SELECTIONS)
def test_a_factored_selection_breaks_ties_as_before(kind, factor, position):
    arg, best = SELECTIONS[kind]
    before = weft.parse(SELECTION.format(arg=arg, best=best), dialect="classic")
    sch = Schedule(before)
    sch.rfactor(sch.split(sch.get_loops("M")[1], [None, factor])[position], 1)
    rng = np.random.default_rng(0)
    tags, values = rng.permutation(160).reshape(16, 10), rng.integers(0, 3, (16, 10))
    values[:4] = values[:4] % 2
    arrays = [each.astype("int32") for each in (tags, values, np.zeros(16), np.zeros(16))]
    assert_same_results(before, sch.mod["main"], *arrays)
    if kind == "the lowest tag of a maximum" or (kind == "the first maximum" and position == 0):
        assert "position" not in sch.mod.script()


@pytest.mark.parametrize(
    "arg, best",
    [
        ("T.Select(Best[vi] >= V[vi, vk], Tag[vi, vk], Arg[vi])", LARGER),
        ("T.Select(Best[vi] >= Tag[vi, vk], Arg[vi], Tag[vi, vk])", LARGER),
        ("T.Select(Best[vi] >= V[vi, vk] + 1, Arg[vi], Tag[vi, vk])", LARGER),
        ("Arg[vi] + Best[vi]", LARGER),
    ],
)
def test_other_joint_reductions_are_not_factored(arg, best):
    sch = Schedule(weft.parse(SELECTION.format(arg=arg, best=best), dialect="classic"))
    with pytest.raises(ScheduleError, match="or a selection"):
        sch.rfactor(sch.get_loops("M")[1], 1)


VIEWS = """
@T.prim_func
def main(A: T.Buffer((4, 8), "float32"), C: T.Buffer((4, 8), "float32")):
    B = T.alloc_buffer((4, 8), "float32")
    Flat = T.decl_buffer((32,), "float32", data=B.data)
    for i in range(4):
        with T.block("B"):
            vi = T.axis.spatial(4, i)
            Row = T.match_buffer(B[vi, 0:8], (8,), "float32", offset_factor=1)
            Row[T.Ramp(0, 1, 8)] = A[vi, T.Ramp(0, 1, 8)] * T.Broadcast(T.float32(2), 8)
    for i, j in T.grid(4, 8):
        with T.block("C"):
            vi, vj = T.axis.remap("SS", [i, j])
            {read}
            C[vi, vj] = B[vi, vj] + {other}
"""
READS = {
    "matched": ('One = T.match_buffer(B[3 - vi, vj], (), "float32", offset_factor=1)', "One[()]"),
    "a view from outside": ("", "Flat[31 - vi * 8 - vj]"),
    "its own view": ('Own = T.decl_buffer((8, 4), "float32", data=B.data)', "Own[vj, vi]"),
}
STEPS = {
    "cache_read": lambda sch: sch.cache_read("C", "B", "local"),
    "cache_write": lambda sch: sch.cache_write("B", 0, "local"),
    "set_scope": lambda sch: sch.set_scope("B", 0, "local"),
}


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("view", READS)
def test_views_follow_a_buffer_that_is_cached_or_moved(view, step):
    read, other = READS[view]
    before = weft.parse(VIEWS.format(read=read, other=other), dialect="classic")
    sch = Schedule(before)
    STEPS[step](sch)
    after, data = sch.mod["main"], np.arange(32, dtype="float32").reshape(4, 8)
    assert_same_results(before, after, data, np.zeros_like(data))
    user = sch.get(sch.get_block("B" if step == "cache_write" else "C"))
    inner = {
        each.scope()
        for each in weft.ir.find_all(user, weft.ir.tir.Buffer)
        if each not in after.params
    }
    assert inner == {"local"}
    result = np.zeros_like(data)
    weft.compile(after)["main"](data, result)
    weft.interpret(before)(data, data_out := np.zeros_like(data))
    np.testing.assert_equal(result, data_out)


def test_a_pointer_follows_the_cache_of_the_region_that_its_block_declares():
    text = """
@T.prim_func
def main(A: T.Buffer((8, 8), "float32"), B: T.Buffer((8,), "float32")):
    with T.block("B"):
        T.reads(A[2:4, 0:8])
        T.writes(B[0:8])
        T.call_extern("int32", "add_rows", A.access_ptr("r", offset=16), B.data)
    T.evaluate(0)
"""
    sch = Schedule(weft.parse(text, dialect="classic"))
    sch.cache_read("B", 0, "local")
    sch.cache_write("B", 0, "local")
    script = sch.mod.script()
    assert "A_local.data" in script and "B_local.data" in script and "T.grid(2, 8)" in script
    assert "A.data" not in script and "B.data" not in script
