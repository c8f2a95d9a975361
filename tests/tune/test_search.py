"""The search and the sharing of the budget, with made-up times."""

import csv
import random
from collections import Counter
from math import log2

import numpy as np
import pytest

import weft
from support.passes import module
from support.tuning import Scripted, model
from weft import passes, tune
from weft.ir import assert_structural_equal
from weft.tune.machine_id import machine_key
from weft.tune.report import Report
from weft.tune.search import Search
from weft.tune.spaces import Candidate

pytest.importorskip("sklearn")


class Grid:
    def __init__(self, axes, values):
        self.names, self.values = [f"axis {i}" for i in range(axes)], values

    def sample(self, rng):
        return {name: rng.choice(self.values) for name in self.names}

    def mutate(self, point, rng):
        return {**point, rng.choice(self.names): rng.choice(self.values)}

    def realize(self, point):
        return Candidate(point, None)


def test_the_model_leads_past_what_sampling_finds():
    def speed(point):
        return 1 / (1 + sum(abs(log2(value) - 4) for value in point.values()))

    space, rng = Grid(5, [2**power for power in range(8)]), random.Random(0)
    search, found = Search(space, rng), []
    for _ in range(10):
        for candidate in search.propose(8):
            found.append(speed(candidate.decisions))
            search.learn(candidate.decisions, found[-1])
    assert max(found) > max(speed(space.sample(rng)) for _ in range(10 * len(found)))


def test_a_small_space_is_tried_once_and_ends():
    search = Search(Grid(2, [1, 2]), random.Random(0))
    assert len({str(each.decisions) for each in search.propose(100)}) == 4
    assert search.propose(1) == []


def test_tasks_have_weights_constants_and_sizes():
    tasks = tune.extract_tasks(model(), {"n": 7})
    assert [(t.weight, set(t.constants), t.sizes) for t in tasks] == [
        (3, set(), [7]),
        (1, {1}, [7]),
    ]
    with pytest.raises(weft.WeftError, match="no symbolic size `m`"):
        tune.extract_tasks(model(), {"m": 7})


def test_the_budget_follows_the_weights_and_a_rerun_resumes(tmp_path):
    options = {"work_dir": tmp_path, "num_trials_per_iter": 1, "seed": 0}
    tune.tune_relax(model(), max_trials_global=7, executor=Scripted(1.0), **options)
    second = Scripted(1.0)
    database = tune.tune_relax(model(), max_trials_global=12, executor=second, **options)
    assert second.trials == 5
    assert sorted(Counter(each.task for each in database.records).values()) == [3, 9]
    assert len({str((each.task, each.decisions)) for each in database.records}) == 12


def test_round_robin_shares_the_budget_evenly(tmp_path):
    options = {"num_trials_per_iter": 1, "round_robin": True, "executor": Scripted(1.0)}
    database = tune.tune_relax(model(), None, None, tmp_path, 12, **options)
    assert sorted(Counter(each.task for each in database.records).values()) == [6, 6]


@pytest.mark.parametrize(("strategy", "mutates"), [("random", False), ("unguided", True)])
def test_the_plainer_strategies_use_no_cost_model(strategy, mutates, monkeypatch):
    monkeypatch.setattr("weft.tune.search.CostModel", None)
    space, parents = Grid(5, range(8)), []
    space.mutate = lambda point, rng: parents.append(point) or space.sample(rng)
    search = Search(space, random.Random(0), strategy)
    for _ in range(3):
        for candidate in search.propose(8):
            search.learn(candidate.decisions, 1.0)
    assert bool(parents) == mutates


def scheduled_kernels(mod):
    return [name for name, func in mod.items() if func.attrs.get("tir.is_scheduled")]


def test_the_best_from_history_is_applied_and_computes_the_same(tmp_path):
    database = tune.tune_relax(model(), None, "llvm", tmp_path, 4, executor=Scripted(), seed=0)
    fused = passes.get_pipeline("fuse")(model())
    with database:
        tuned = tune.MetaScheduleApplyDatabase()(fused)
    assert len(scheduled_kernels(tuned)) == 2
    assert_structural_equal(tune.MetaScheduleApplyDatabase(tmp_path)(fused), tuned)
    x, w = weft.testing.random_arguments(model()["main"], {"n": 13})
    expected = weft.interpret(model())["main"](x, w)
    np.testing.assert_allclose(tune.compile_relax(database, model())(x, w), expected, 1e-4, 1e-4)
    elsewhere = tune.MetaScheduleApplyDatabase(tmp_path, True, "llvm -model=another")
    with pytest.warns(UserWarning, match="no tuned schedule"):
        assert scheduled_kernels(elsewhere(fused)) == []


@pytest.mark.parametrize("executor", [Scripted(seconds=0.99), Scripted(model_seconds=1.1)])
def test_the_default_stays_unless_kernel_and_model_gain(tmp_path, executor):
    tune.tune_relax(model(), None, "llvm", tmp_path, 2, executor=executor)
    fused = passes.get_pipeline("fuse")(model())
    assert_structural_equal(tune.MetaScheduleApplyDatabase(tmp_path)(fused), fused)


SCALE = """
@T.prim_func
def main(A: T.Buffer((12,), "float32"), B: T.Buffer((12,), "float32")):
    for i in range(12):
        with T.block("B"):
            v = T.axis.spatial(12, i)
            B[v] = A[v] * T.float32(2)
"""


def tile(sch):
    (loop,) = sch.get_loops("B")
    sch.vectorize(sch.split(loop, sch.sample_perfect_tile(loop, 2))[1])


def test_a_space_of_the_users_is_searched_and_replayed(tmp_path):
    func = weft.parse(SCALE)
    tune.tune_tir(func, "llvm", tmp_path, 2, space=tile, executor=Scripted(0.9), seed=0)
    database = tune.tune_tir(func, "llvm", tmp_path, 50, space=tile, executor=Scripted(), seed=0)
    widths = [factors[1] for each in database.records for factors in each.decisions.values()]
    assert sorted(widths) == [1, 2, 3, 4, 6, 12]
    assert "T.vectorized" in tune.compile_tir(database, func).mod.script()
    with pytest.raises(weft.WeftError, match="`C`"):
        tune.tune_tir(
            func,
            "llvm",
            tmp_path / "b",
            2,
            space=lambda sch: sch.get_block("C"),
            executor=Scripted(),
        )


def test_reports(tmp_path):
    pytest.importorskip("matplotlib")
    database = tune.tune_relax(model(), None, "llvm", tmp_path, 4, executor=Scripted())
    tasks = tune.extract_tasks(model())
    tasks[0].name = "=1+1"
    report = Report(tasks, database, machine_key("llvm"))
    assert report.progress() == [4000, 2500, 2500, 2000, 2000]
    report.write(tmp_path)
    with open(tmp_path / "tasks.csv", newline="") as file:
        first, _ = csv.DictReader(file)
    assert (first["task"], first["weight"], first["trials"], first["speedup"]) == (
        "'=1+1",
        "3",
        "2",
        "2",
    )
    assert b"<svg" in (tmp_path / "progress.svg").read_bytes()


def test_knobs_are_traced_constrained_and_remembered(tmp_path):
    mod = module("@R.function\ndef main(x: VEC):\n    return x + R.exp(R.ones((4,), 'float32'))")
    never = tune.Choice(passes.ToNonDataflow(), constr_func_key=lambda mod: False)
    fold = tune.Knob("fold", {"on": tune.Choice(passes.FoldConstant()), "off": tune.Choice()})
    knobs = [fold, tune.Knob("other", [never, tune.Choice()])]
    traces = tune.generate_candidates(knobs, tune.Trace(mod))
    assert [trace.decisions for trace in traces] == [["on", "1"], ["off", "1"]]
    assert_structural_equal(traces[0].out_mod, passes.FoldConstant()(mod))
    with pytest.raises(weft.WeftError, match="does not fit"):
        tune.Trace(mod, knobs, ["on", 0])

    tune.evaluate_traces(traces[:1], tune.Database(tmp_path), executor=Scripted(model_seconds=0.25))
    database = tune.Database(tmp_path)
    best = tune.tune_passes(mod, knobs, database, executor=Scripted(model_seconds=0.5))
    assert (best.perf, repr(best)) == (0.25, "Trace length: 2\n[1] fold: on\n[2] other: 1")
    assert [each.decisions["[1] fold"] for each in database.records] == ["on", "off"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cost_model": "xgb"}, "no option `cost_model`"),
        ({"strategy": "annealing"}, "the strategy is one of"),
        ({"op_names": "matmul"}, "`op_names` is a list"),
        ({"op_names": ["conv2d"]}, "no kernel's name holds"),
    ],
)
def test_wrong_options_are_refused_before_any_work(tmp_path, options, message):
    with pytest.raises(weft.WeftError, match=message):
        tune.tune_relax(model(), work_dir=tmp_path, **options)
