import numpy as np
import tvm
from tvm import dlight, relax, tir, topi
from tvm.relax.backend.cuda.cutlass import partition_for_cutlass
from tvm.relax.testing import dump_ast
from tvm.relax.utils import copy_with_new_vars
from tvm.script import ir as I
from tvm.script import relax as R


@I.ir_module
class Layer:
    @R.function
    def main(x: R.Tensor((2, 4), "float32"), w: R.Tensor((4, 4), "float32")):
        with R.dataflow():
            y = R.exp(R.matmul(x, w))
            R.output(y)
        return y


RECIPES = {tvm.ir.Op.get("relax.matmul"): topi.nn.matmul, tvm.ir.Op.get("relax.exp"): topi.exp}


@relax.expr_functor.mutator
class ByRecipe(relax.PyExprMutator):
    def visit_call_(self, call):
        call = self.visit_expr_post_order(call)
        return self.builder_.call_te(RECIPES[call.op], *call.args) if call.op in RECIPES else call


mutator = ByRecipe()
mutator.builder_.update_func(Layer.get_global_var("main"), mutator.visit_expr(Layer["main"]))
lowered = mutator.builder_.get()
assert dump_ast(lowered["main"]).count('Op(name="relax.call_tir")') == 2


class UnrollElementwise(dlight.ScheduleRule):
    def apply(self, func, target, tunable):
        if len(func.params) != 2:
            return None
        sch = tir.Schedule(func)
        (block,) = sch.get_child_blocks(sch.get_block("root"))
        sch.unroll(sch.get_loops(block)[-1])
        return sch


with tvm.target.Target("llvm"):
    scheduled = dlight.ApplyDefaultSchedule(UnrollElementwise(), dlight.cpu.GEMV())(lowered)
assert "T.unroll(T.int64(4))" in scheduled["exp"].script()
assert scheduled["matmul"].attrs["tir.is_scheduled"]
built = tvm.compile(scheduled, "llvm")
x, w = np.ones((2, 4), "float32"), np.eye(4, dtype="float32")
result = relax.VirtualMachine(built, tvm.cpu())["main"](tvm.nd.array(x), tvm.nd.array(w))
np.testing.assert_allclose(result.numpy(), np.exp(x), rtol=1e-5)
relax.build(Layer, "llvm").export_library("layer.so")
loaded = relax.VirtualMachine(tvm.runtime.load_module("layer.so"), tvm.cpu())
np.testing.assert_allclose(loaded["main"](x, w).numpy(), np.exp(x), rtol=1e-5)
source = tvm.te.placeholder((2, 4))
negated = np.empty((2, 4), "int8")
tvm.build(tvm.te.create_prim_func([source, (-source).astype("int8")]))(x, negated)
assert (negated == -1).all()
assert "define" in built.mod.get_source()
assert "ret" in built.inspect_source("asm")
assert built.imported_modules == []

with tvm.target.Target("opencl") as target:
    kernel = dlight.ApplyDefaultSchedule(dlight.gpu.Matmul(), dlight.gpu.Fallback())(lowered)["exp"]
assert "threadIdx.x" in kernel.script()
assert "__kernel" in tvm.build(kernel, target=target).imported_modules[0].get_source()

assert '"Codegen": "cutlass"' in partition_for_cutlass(Layer).script()
card = tvm.target.Target("nvidia/nvidia-a100")
assert (card.kind.name, card.max_num_threads) == ("cuda", 1024)
both = tvm.IRModule({"a": Layer["main"].without_attr("global_symbol")})
both["b"] = copy_with_new_vars(Layer["main"])
assert relax.analysis.well_formed(both)
