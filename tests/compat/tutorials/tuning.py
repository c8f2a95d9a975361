"""Tune on a CPU: a kernel in a space of one's own, and then a model's tasks."""

import numpy as np
import tvm
from tvm import relax
from tvm.s_tir import meta_schedule as ms
from tvm.s_tir.meta_schedule.relax_integration import extract_tasks
from tvm.script import ir as I
from tvm.script import relax as R


@I.ir_module
class Model:
    @R.function
    def main(x: R.Tensor((32, 32), "float32"), w: R.Tensor((32, 32), "float32")):
        with R.dataflow():
            y = R.matmul(R.matmul(x, w), w)
            R.output(y)
        return y


target = tvm.target.Target({"kind": "llvm", "num-cores": 1})
mod = relax.get_pipeline("zero")(Model)
(task,) = extract_tasks(mod, target)
assert (task.task_name, task.weight) == ("matmul", 2)


def tiled(sch):
    _, j, k = sch.get_loops(sch.get_sblock("matmul"))
    outer, inner = sch.split(j, sch.sample_perfect_tile(j, n=2))
    sch.reorder(outer, k, inner)


options = {
    "builder": ms.builder.LocalBuilder(max_workers=1),
    "cost_model": "random",
    "strategy": "replay-trace",
}
database = ms.tune_tir(
    task.dispatched[0], target, "own", 2, space=ms.space_generator.ScheduleFn(tiled), **options
)
records = database.get_all_tuning_records()
assert len(records) == 2 and all(float(each.run_secs[0]) > 0 for each in records)
assert "sample_perfect_tile" in str(records[0].trace)
ms.tir_integration.compile_tir(database, task.dispatched[0], target).trace.show()

contexts, weights = ms.relax_integration.extracted_tasks_to_tune_contexts([task], "all")
del options["strategy"]
ms.tune_tasks(tasks=contexts, task_weights=weights, work_dir="all", max_trials_global=2, **options)
database = ms.database.JSONDatabase(work_dir="all")
assert database.has_workload(task.dispatched[0])
best = database.query_tuning_record(task.dispatched[0], target, task.task_name)
assert float(best.run_secs[0]) == min(
    float(r.run_secs[0]) for r in database.get_top_k(best.workload, 2)
)
for record in database.get_all_tuning_records():
    assert "split" in str(record.trace) and record.args_info[0].shape == [32, 32]
    tvm.ir.assert_structural_equal(record.workload.mod, task.dispatched[0])
with target, database:
    applied = relax.transform.MetaScheduleApplyDatabase()(mod)

x, w = np.random.randn(2, 32, 32).astype("float32")
for executable in (
    tvm.compile(applied, target),
    ms.relax_integration.compile_relax(database, mod, target, None),
):
    result = relax.VirtualMachine(executable, tvm.cpu())["main"](*map(tvm.runtime.tensor, (x, w)))
    np.testing.assert_allclose(result.numpy(), x @ w @ w, atol=1e-3)
