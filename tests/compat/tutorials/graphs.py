"""Create Relax functions in three ways, and rewrite them with a pass of one's own."""

import numpy as np
import tvm
from tvm import IRModule, relax, topi
from tvm.relax.expr_functor import PyExprMutator, mutator
from tvm.relax.frontend import nn
from tvm.script import ir as I
from tvm.script import relax as R
from tvm.script import tirx as T


@I.ir_module
class Scripted:
    @T.prim_func(s_tir=True)
    def clamp(x: T.handle, y: T.handle):
        n, m = T.int64(), T.int64()
        X = T.match_buffer(x, (n, m), "float32")
        Y = T.match_buffer(y, (n, m), "float32")
        for i, j in T.grid(n, m):
            with T.sblock("clamp"):
                vi, vj = T.axis.remap("SS", [i, j])
                Y[vi, vj] = T.max(X[vi, vj], T.float32(0))

    @R.function
    def forward(x: R.Tensor(("n", 6), "float32"), w: R.Tensor((4, 6), "float32")):
        n = T.int64()
        cls = Scripted
        with R.dataflow():
            y = R.matmul(x, R.permute_dims(w))
            z = R.call_tir(cls.clamp, y, R.Tensor((n, 4), "float32"))
            R.output(z)
        return z


Scripted["forward"].show()


class Layered(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(6, 4, bias=False)

    def forward(self, x):
        rows = x.shape[0]
        y = nn.extern(
            "tutorial.product",
            [x, self.linear.weight],
            out=nn.Tensor.placeholder((rows, 4), "float32"),
        )
        y = nn.tensor_expr_op(topi.nn.relu, "rectify", [y])
        like = nn.Tensor.placeholder((rows, 4), "float32")
        return nn.tensor_ir_op(Scripted["clamp"], "clamp", [y], out=like)


@tvm.register_global_func("tutorial.product", override=True)
def product(x, w, out):
    out.copyfrom(x.numpy() @ w.numpy().T)


layered, _ = Layered().export_tvm({"forward": {"x": nn.spec.Tensor(("n", 6), "float32")}})

builder, n = relax.BlockBuilder(), T.int64()
x = relax.Var("x", R.Tensor((n, 6), "float32"))
w = relax.Var("w", R.Tensor((4, 6), "float32"))
with builder.function("forward", [x, w]):
    with builder.dataflow():
        y = builder.emit(
            relax.call_dps_packed(
                "tutorial.product", [x, w], out_ty=relax.TensorType((n, 4), "float32")
            )
        )
        y = builder.emit_te(topi.nn.relu, y)
        kernel = builder.add_func(Scripted["clamp"], "clamp")
        z = builder.emit(relax.call_tir(kernel, [y], out_ty=relax.TensorType((n, 4), "float32")))
        builder.emit_output(z)
    builder.emit_func_output(z)

arrays = np.random.randn(3, 6).astype("float32"), np.random.randn(4, 6).astype("float32")


def run(mod):
    vm = relax.VirtualMachine(tvm.compile(mod, "llvm"), tvm.cpu())
    return vm["forward"](*map(tvm.runtime.tensor, arrays)).numpy()


for mod in (Scripted, layered, builder.get()):
    np.testing.assert_allclose(run(mod), np.maximum(arrays[0] @ arrays[1].T, 0), atol=1e-5)


@mutator
class Squash(PyExprMutator):
    def __init__(self, mod):
        super().__init__(mod)

    def visit_call_(self, call: relax.Call) -> relax.Expr:
        if call.op.name in {"relax.matmul"}:
            return relax.op.tanh(call)
        return super().visit_call_(call)


@tvm.transform.module_pass(opt_level=0, name="SquashProducts")
class SquashProducts:
    def transform_module(self, mod: IRModule, _ctx: tvm.transform.PassContext) -> IRModule:
        rewriter = Squash(mod)
        for name, func in mod.functions_items():
            if isinstance(func, relax.Function):
                rewriter.builder_.update_func(name, rewriter.visit_expr(func))
        return rewriter.builder_.get()


steps = [relax.transform.LegalizeOps(), relax.transform.AnnotateTIROpPattern()]
squashed = tvm.ir.transform.Sequential([SquashProducts(), *steps])(Scripted)
np.testing.assert_allclose(run(squashed), np.tanh(arrays[0] @ arrays[1].T).clip(0), atol=1e-5)
