"""A pipeline put together from TVM's steps, with a `dlight` rule of the user's own."""

import numpy as np
import tvm
from tvm import relax
from tvm.ir.analysis import collect_call_map
from tvm.relax import pipeline
from tvm.s_tir import dlight
from tvm.s_tir.schedule.testing import verify_trace_roundtrip
from tvm.script import ir as I
from tvm.script import relax as R


@I.ir_module
class Model:
    @R.function(private=True)
    def head(x: R.Tensor((3, 8), "float32"), unused: R.Tensor((8, 4), "float32")):
        return R.cumsum(R.exp(x), axis=1)

    @R.function
    def main(x: R.Tensor((3, 4), "float32"), w: R.Tensor((8, 4), "float32")):
        with R.dataflow():
            y = R.matmul(x, R.permute_dims(w))
            R.output(y)
        return Model.head(y, w)


calls = {f.name_hint: [g.name_hint for g in used] for f, used in collect_call_map(Model).items()}
assert calls == {"head": [], "main": ["head"]}
assert {"tir_exp", "transpose"} < set(relax.transform.LegalizeOps()(Model))
assert set(relax.backend.DispatchSortScan()(Model)) == {"head", "main", "cumsum"}
only_head = tvm.transform.ApplyPassToFunction(relax.transform.LegalizeOps(), "he.*")(Model)
assert set(only_head) == {"head", "main", "tir_exp", "cumsum"}
tvm.ir.assert_structural_equal(only_head["main"], Model["main"])

seen = []


class SplitRows(dlight.ScheduleRule):
    def apply(self, func, target, tunable):
        sch = tvm.s_tir.Schedule(func)
        blocks = dlight.normalize_prim_func(sch)
        if blocks is None or not blocks[-1].is_reduction():
            return None
        seen.append(blocks[-1].dom_kind())
        sch.parallel(sch.get_loops(blocks[-1].block_rv)[0])
        verify_trace_roundtrip(sch, func)
        return sch


def steps(target, *rules):
    return tvm.transform.Sequential(
        [
            relax.transform.RemoveUnusedParameters(),
            relax.transform.InlinePrivateFunctions(),
            relax.transform.FuseTransposeMatmul(),
            relax.transform.FastMathTransform(),
            *pipeline.library_dispatch_passes(target),
            *pipeline.legalize_passes(target),
            dlight.ApplyDefaultSchedule(*rules),
            *pipeline.dataflow_lower_passes(target),
            relax.transform.RewriteCUDAGraph(),
            *pipeline.finalize_passes(target),
        ]
    )


rng = np.random.default_rng(0)
x, w = rng.random((3, 4), "float32"), rng.random((8, 4), "float32")
options = {"tirx.disable_vectorize": True, "tirx.StmtSimplify": {}}
with tvm.target.Target("llvm") as target, tvm.transform.PassContext(opt_level=3, config=options):
    assert tvm.transform.PassContext.current().config["tir.disable_vectorize"]
    steps(target, dlight.gpu.Matmul(), SplitRows())(Model)
    assert seen == []
    lowered = steps(target, SplitRows(), dlight.gpu.Fallback())(Model)
    assert seen == ["SSR"]
result = relax.VirtualMachine(tvm.compile(lowered, target), tvm.cpu())["main"](x, w)
np.testing.assert_allclose(result.numpy(), np.exp(x @ w.T).cumsum(1), rtol=1e-5)
