import numpy as np
import tvm
from tvm import relax, topi
from tvm.relax.frontend import nn
from tvm.relax.frontend.nn.extern import SourceModule
from tvm.script import tir as T

assert issubclass(SourceModule, nn.ExternModule) and nn.core.Tensor is nn.Tensor


@tvm.register_func("tests.halve", override=True)
def halve(source, target):
    target.copyfrom(source.numpy() / 2)


@T.prim_func
def row_sums(a: T.handle, b: T.handle):
    rows, columns = T.int64(), T.int64()
    A, B = T.match_buffer(a, (rows, columns), "float32"), T.match_buffer(b, (rows,), "float32")
    for i, j in T.grid(rows, columns):
        with T.block("sum"):
            vi, vj = T.axis.remap("SR", [i, j])
            with T.init():
                B[vi] = T.float32(0)
            B[vi] += A[vi, vj]


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.activation = nn.Linear(6, 5), nn.ReLU()

    def forward(self, x):
        x = nn.tensor_expr_op(topi.nn.relu, "relu", [self.activation(self.first(x))])
        x = nn.extern("tests.halve", [x], out=nn.Tensor.placeholder(x.shape, "float32"))
        return nn.tensor_ir_op(row_sums, "sums", [x], out=nn.Tensor.placeholder(["n"], "float32"))


mod, named = Network().export_tvm(spec={"forward": {"x": nn.spec.Tensor(("n", 6), "float32")}})
mod.show()
executable = tvm.compile(relax.get_pipeline("zero")(mod), tvm.target.Target("llvm"))
rng = np.random.default_rng(0)
x, w, b = (rng.standard_normal(s, "float32") for s in [(3, 6), *(p.shape for _, p in named)])
result = relax.VirtualMachine(executable, tvm.cpu())["forward"](*map(tvm.runtime.tensor, (x, w, b)))
np.testing.assert_allclose(result.numpy(), np.maximum(x @ w.T + b, 0).sum(1) / 2, rtol=1e-5)
