"""Make a module from PyTorch, look inside it, transform it, and run it."""

import numpy as np
import torch
import tvm
from tvm import relax
from tvm.relax.frontend.torch import from_exported_program
from tvm.script import ir as I
from tvm.script import relax as R

model = torch.nn.Sequential(torch.nn.Linear(12, 8), torch.nn.ReLU(), torch.nn.Linear(8, 3)).eval()
x = torch.randn(1, 12)
with torch.no_grad():
    program = torch.export.export(model, (x,))
    mod = from_exported_program(program, keep_params_as_input=True, unwrap_unit_return_tuple=True)
    expected = model(x).numpy()
mod, params = relax.frontend.detach_params(mod)
mod.show()

(entry,) = mod.get_global_vars()
assert mod[entry] == mod["main"] and entry.name_hint == "main"
assert mod["main"].attrs["num_input"] == 1

legal = relax.transform.LegalizeOps()(mod)
assert len(legal.get_global_vars()) > 1
print(legal.get_global_vars())
fused = relax.get_pipeline("zero")(legal)
vm = relax.VirtualMachine(tvm.compile(fused, target="llvm"), tvm.cpu())
result = vm["main"](tvm.runtime.tensor(x.numpy(), tvm.cpu()), *params["main"])
np.testing.assert_allclose(result.numpy(), expected, atol=1e-5)


@I.ir_module
class Written:
    @R.function
    def main(x: R.Tensor((1, 12), dtype="float32"), w: R.Tensor((8, 12), dtype="float32")):
        R.func_attr({"num_input": 1})
        with R.dataflow():
            y = R.matmul(x, R.permute_dims(w, axes=None))
            z = R.nn.relu(y)
            R.output(z)
        return z


tvm.ir.assert_structural_equal(tvm.script.from_source(Written.script()), Written)
