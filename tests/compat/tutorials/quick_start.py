"""Write a model, optimise it with a named pipeline, and run it."""

import numpy as np
import tvm
from tvm import relax
from tvm.relax.frontend import nn


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden = nn.Linear(20, 16)
        self.activation = nn.ReLU()
        self.scores = nn.Linear(16, 5)

    def forward(self, x):
        return self.scores(self.activation(self.hidden(x)))


mod, specs = Classifier().export_tvm(spec={"forward": {"x": nn.spec.Tensor((1, 20), "float32")}})
mod.show()
mod = relax.get_pipeline("zero")(mod)
device = tvm.cpu()
vm = relax.VirtualMachine(tvm.compile(mod, tvm.target.Target("llvm")), device)

x = np.random.rand(1, 20).astype("float32")
weights = [np.random.rand(*spec.shape).astype("float32") for _, spec in specs]
tensors = [tvm.runtime.tensor(each, device=device) for each in (x, *weights)]
expected = np.maximum(x @ weights[0].T + weights[1], 0) @ weights[2].T + weights[3]
np.testing.assert_allclose(vm["forward"](*tensors).numpy(), expected, rtol=1e-5)
