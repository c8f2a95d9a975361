"""Call kernels, graphs and PyTorch from one module, and run a graph at two stages."""

import torch
import tvm
from tvm import relax
from tvm.relax.base_py_module import BasePyModule
from tvm.relax.relax_to_pyfunc_converter import RelaxToPyFuncConverter
from tvm.script import ir as I
from tvm.script import relax as R
from tvm.script import tirx as T


@tvm.register_global_func("tutorial.add_bias", override=True)
def add_bias(x, bias, out):
    out[:] = x.numpy() + bias.numpy()


@I.ir_module
class Mixed(BasePyModule):
    @T.prim_func(s_tir=True)
    def triple(x: T.handle, y: T.handle):
        n = T.int64()
        X = T.match_buffer(x, (n,), "float32")
        Y = T.match_buffer(y, (n,), "float32")
        for i in T.serial(n):
            Y[i] = X[i] * T.float32(3)

    @R.function
    def plus(x: R.Tensor(("n",), "float32"), y: R.Tensor(("n",), "float32")):
        return R.add(x, y)

    @I.pyfunc
    def squash(self, x):
        return torch.tanh(x)

    @I.pyfunc
    def forward(self, x):
        like = R.Tensor((x.shape[0],), "float32")
        y = self.call_tir(self.triple, [self._convert_pytorch_to_tvm(x)], out_ty=like)
        y = self.call_dps_packed("tutorial.add_bias", [y, x], out_ty=like)
        return self.squash(self._convert_tvm_to_pytorch(y))


module, x = Mixed(device=tvm.cpu(0), target="llvm"), torch.randn(5)
assert torch.allclose(module.forward(x), torch.tanh(4 * x), atol=1e-6)
assert torch.allclose(module.plus(x, x), 2 * x)
assert torch.allclose(module.call_py_func("squash", [x]), torch.tanh(x))
symbolic = relax.TensorType((T.int64(),), "float32")
assert torch.allclose(module.call_tir("triple", [x], symbolic), 3 * x)
assert module.call_tir("triple", [[1, 2]], symbolic).tolist() == [3, 6]
assert module._infer_concrete_shape_from_args([T.int64(), 2], [torch.ones(5, 2)]) == [5, 2]
assert module.list_functions()["tirx"] == ["triple"]
print(module.script())


@I.ir_module
class Dense:
    @R.function
    def main(x: R.Tensor((2, 4), "float32"), w: R.Tensor((4, 4), "float32")):
        return R.nn.relu(R.matmul(x, w))


x, w = torch.randn(2, 4), torch.randn(4, 4)
for stage in (Dense, relax.transform.LegalizeOps()(Dense)):
    converted = RelaxToPyFuncConverter(stage).convert(["main"])
    assert torch.allclose(converted.pyfuncs["main"](x, w), torch.relu(x @ w), atol=1e-5)

taller = torch.randn(5, 4, dtype=torch.float64)
dense = RelaxToPyFuncConverter(Dense).convert("main").pyfuncs["main"]
assert torch.allclose(dense(taller, w.double()), torch.relu(taller @ w.double()))
