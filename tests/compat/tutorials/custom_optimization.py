"""Offload by pattern, tune the rest, and give what is left the default schedules."""

import tempfile

import numpy as np
import tvm
from tvm import relax
from tvm.relax.dpl import is_op, wildcard
from tvm.relax.frontend import nn


class Model(nn.Module):
    def __init__(self):
        self.first = nn.Linear(16, 32)
        self.second = nn.Linear(32, 8, bias=False)

    def forward(self, x):
        return self.second(nn.relu(self.first(x)))


mod, specs = Model().export_tvm({"forward": {"x": nn.spec.Tensor((4, 16), "float32")}})
product = is_op("relax.matmul")(wildcard(), is_op("relax.permute_dims")(wildcard()))
layer = is_op("relax.nn.relu")(is_op("relax.add")(product, wildcard()))
grouped = relax.transform.FuseOpsByPattern([("library.layer", layer)], annotate_codegen=True)(mod)
assert [func.attrs.get("Codegen") for func in grouped.functions.values()].count("library") == 1

target = tvm.target.Target({"kind": "llvm", "num-cores": 1})
with target, tempfile.TemporaryDirectory() as folder:
    mod = tvm.ir.transform.Sequential(
        [
            relax.get_pipeline("zero"),
            relax.transform.MetaScheduleTuneTIR(work_dir=folder, max_trials_global=0),
            relax.transform.MetaScheduleApplyDatabase(work_dir=folder),
        ]
    )(mod)

x = np.random.randn(4, 16).astype("float32")
weights = [np.random.randn(*spec.shape).astype("float32") for _, spec in specs]
vm = relax.VirtualMachine(tvm.compile(mod, target), tvm.cpu())
result = vm["forward"](*map(tvm.runtime.tensor, (x, *weights))).numpy()
expected = np.maximum(x @ weights[0].T + weights[1], 0) @ weights[2].T
np.testing.assert_allclose(result, expected, atol=1e-4)
