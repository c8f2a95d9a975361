"""Import a convolutional network, tune it with the standard pipeline, and run it."""

import numpy as np
import torch
import tvm
from tvm import relax
from tvm.relax.frontend.torch import from_exported_program

layers = torch.nn.Conv2d(3, 8, 3), torch.nn.BatchNorm2d(8), torch.nn.ReLU(), torch.nn.Flatten()
model = torch.nn.Sequential(*layers).eval()
x = torch.randn(1, 3, 10, 10)
with torch.no_grad():
    mod = from_exported_program(torch.export.export(model, (x,)), keep_params_as_input=True)
    expected = model(x).numpy()
mod, params = relax.frontend.detach_params(mod)

target = tvm.target.Target({"kind": "llvm", "num-cores": 1})
mod = relax.get_pipeline("static_shape_tuning", target=target, total_trials=0, work_dir="logs")(mod)
mod["main"].show()
device = tvm.device("cpu", 0)
vm = relax.VirtualMachine(tvm.compile(mod, target=target), device)
weights = [tvm.runtime.tensor(each, device) for each in params["main"]]
result = vm["main"](tvm.runtime.tensor(x.numpy(), device), *weights)
np.testing.assert_allclose(result[0].numpy(), expected, atol=1e-5)
