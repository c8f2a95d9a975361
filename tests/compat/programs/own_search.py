"""A program that brings its own parts to meta-schedule, and combines databases."""

import tempfile

import numpy as np
import tvm
from tvm import meta_schedule as ms
from tvm import relax, te

a, b, k = te.placeholder((16, 16)), te.placeholder((16, 16)), te.reduce_axis((0, 16))
matmul = te.create_prim_func(
    [a, b, te.compute((16, 16), lambda i, j: te.sum(a[i, k] * b[k, j], k), "C")]
)
target, seen = tvm.target.Target("llvm -num-cores=2"), []


@ms.derived_object
class Note(ms.schedule_rule.PyScheduleRule):
    def _initialize_with_tune_context(self, context):
        seen.append(context.target.kind.name)

    def apply(self, sch, block):
        seen.append(sch.get(block).name_hint)
        return [sch]


@ms.derived_object
class Model(ms.cost_model.PyCostModel):
    def predict(self, context, candidates):
        return np.arange(len(candidates))

    def update(self, context, candidates, results):
        seen.append(len(results))


rules = [Note(), ms.schedule_rule.MultiLevelTiling("SSRSRS", max_innermost_factor=8)]
space = ms.space_generator.PostOrderApply(sch_rules=rules)
quick = ms.runner.EvaluatorConfig(number=1, repeat=1, min_repeat_ms=0)
with tempfile.TemporaryDirectory() as folder:
    options = {"space": space, "cost_model": Model(), "runner": ms.runner.LocalRunner(5, quick)}
    tuned = ms.tune_tir(matmul, target, folder, 3, num_trials_per_iter=2, **options)
assert seen == ["llvm", "C", "root", 2, 1]
best = tuned.query_tuning_record(matmul, target, "main")
copy = ms.database.TuningRecord.from_json(best.as_json(), best.workload)
assert str(copy.trace) == str(best.trace) and "sample_perfect_tile" in str(best.trace)


def by_hand(sch):
    sch.parallel(sch.get_loops("C")[0])
    return sch.mod.attrs["task_name"] == "matmul"


own = ms.database.ScheduleFnDatabase(by_hand)
ordered, fastest = (
    ms.database.OrderedUnionDatabase(own, tuned),
    ms.database.UnionDatabase(own, tuned),
)
assert "T.parallel(16)" in ordered.query_ir_module(matmul, target, "matmul").script()
for database, name in (ordered, "other"), (fastest, "matmul"):
    assert str(database.query_tuning_record(matmul, target, name).trace) == str(best.trace)
with target, ordered:
    mod = relax.transform.MetaScheduleApplyDatabase()(tvm.IRModule({"matmul": matmul}))
assert "T.parallel(16)" in mod.script()

x, y = np.eye(16, dtype="float32") * 2, np.zeros((16, 16), "float32")
tvm.compile(ms.tir_integration.compile_tir(fastest, matmul, target).mod, target)(x, x, y)
np.testing.assert_equal(y, x * 2)
with target:
    assert (
        "tir.is_scheduled" in relax.transform.FewShotTuning()(tvm.IRModule({"f": matmul})).script()
    )
