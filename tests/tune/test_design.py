"""Spaces that are made of rules: every candidate computes what the kernel does."""

import random

import numpy as np
import pytest

import weft
from weft import runtime, testing, tune
from weft.builder import te
from weft.compat import tensor_intrinsics
from weft.ir import assert_structural_equal
from weft.schedule import Schedule
from weft.tune import design


def dense(rows=16, columns=32, depth=24, dtypes=("float32",) * 3, epilogue=True):
    a, b = (te.placeholder((n, depth), t) for n, t in zip((rows, columns), dtypes, strict=False))
    k = te.reduce_axis((0, depth))
    product = lambda i, j: te.sum(a[i, k].astype(dtypes[2]) * b[j, k].astype(dtypes[2]), k)  # noqa: E731
    c = te.compute((rows, columns), product, "C")
    if epilogue:
        twice = te.compute(c.shape, lambda i, j: c[i, j] * 2, "twice")
        c = te.compute(c.shape, lambda i, j: twice[i, j] + 1, "D")
    return te.create_prim_func([a, b, c])


def assert_same_results(func, scheduled, target="llvm"):
    given = testing.random_arguments(func, seed=1)
    expected = [np.array(each) for each in given]
    weft.interpret(func)(*expected)
    device = runtime.device("cpu" if target == "llvm" else target)
    actual = [runtime.tensor(each, device) for each in given]
    weft.compile(scheduled, target, schedule=False)(*actual)
    np.testing.assert_allclose(actual[-1].numpy(), expected[-1], rtol=1e-4, atol=1e-4)


def steps(sch):
    return [each.name for each in sch.trace.insts]


def test_the_default_rules_offer_each_way_to_fuse_the_epilogue():
    func, space = dense(), design.DesignSpace(target="llvm -num-cores=2")
    sketches = space.sketches(Schedule(func, seed=0))
    assert [steps(each).count("reverse_compute_at") for each in sketches] == [1, 1, 0]
    for sch in map(space.finished, sketches):
        assert {"compute_inline", "parallel", "decompose_reduction"} <= set(steps(sch))
        assert "meta_schedule.parallel" not in sch.mod.script()
    assert_same_results(func, sketches[0].func)


def test_a_long_reduction_with_few_results_is_also_factored():
    func = dense(2, 2, 256, epilogue=False)
    rules = [design.AddRFactor(), design.RandomComputeLocation()]
    sketches = design.DesignSpace(rules).sketches(Schedule(func, seed=0))
    assert ["rfactor" in steps(each) for each in sketches] == [True, True, False]
    assert_same_results(func, sketches[1].func)


@testing.requires_opencl
@pytest.mark.parametrize("sizes", [(16, 32, 24), (2, 1, 512)])
def test_the_rules_for_a_gpu_bind_every_block(sizes):
    func, space = dense(*sizes), design.DesignSpace(target="opencl")
    if sizes[1] == 1:
        del space.rules[2]
    sch = space.finished(space.sketches(Schedule(func, seed=0))[0])
    assert "threadIdx.x" in sch.mod.script()
    assert_same_results(func, sch.func, "opencl")


def test_a_kernel_that_needs_too_many_threads_is_rejected():
    sch, verify = Schedule(dense(2048, 1, 2, epilogue=False)), design.VerifyGPUCode()
    sch.bind(sch.get_loops("C")[0], "threadIdx.x")
    assert not verify.apply(sch)


def test_tiles_end_in_an_intrinsic_or_in_a_whole_vector():
    func = dense(4, 32, 16, ("uint8", "int8", "int32"), epilogue=False)
    rule = design.MultiLevelTilingWithIntrin(tensor_intrinsics.VNNI_DOT_16x4_INTRIN, "SSRSRS")
    sch = design.DesignSpace([rule])(Schedule(func, seed=0))
    assert "T.dot_product" in sch.mod.script()
    assert_same_results(func, sch.func)
    sch = design.DesignSpace([design.MultiLevelTilingWideVector("SRS", 256)], [])(Schedule(func))
    assert sch.get(sch.get_loops("C")[-1]).extent.value == 8


@pytest.mark.parametrize(
    "mutator",
    [design.MutateTileSize(), design.MutateUnroll(), design.MutateParallel(16)],
    ids=lambda each: type(each).__name__,
)
def test_a_mutator_changes_one_step(mutator):
    func = dense()
    before = design.DesignSpace()(Schedule(func, seed=0)).trace
    after = mutator.apply(before, random.Random(0))
    pairs = zip(before.simplified(remove_postproc=True).insts, after.insts, strict=True)
    assert sum(a != b for a, b in pairs) == 1
    after.apply_to_schedule(Schedule(func))


def test_the_tuner_searches_a_design_space_and_its_records_replay():
    func = dense()
    database = tune.tune_tir(
        func, None, None, 4, space=design.DesignSpace(), seed=0, strategy="unguided"
    )
    assert len({repr(each.decisions) for each in database.records}) == 4
    for record in database.records:
        assert record.error is None
        first, second = Schedule(func), Schedule(func)
        for sch in first, second:
            weft.schedule.Trace.from_json(record.trace).apply_to_schedule(sch)
        assert_structural_equal(first.mod, second.mod)
