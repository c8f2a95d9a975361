"""Export a model and its weights, load them again, and run them through a session."""

from pathlib import Path

import numpy as np
import torch
import tvm
import tvm_ffi
from tvm import relax, rpc, te
from tvm.relax.frontend.torch import from_exported_program
from tvm.support import utils

model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(12, 5), torch.nn.ReLU()).eval()
x = torch.randn(1, 3, 4)
with torch.no_grad():
    mod = from_exported_program(torch.export.export(model, (x,)), keep_params_as_input=True)
    expected = model(x).numpy()
mod, params = relax.frontend.detach_params(mod)

target = tvm.target.Target("llvm")
with target:
    built = relax.get_pipeline()(mod)
library = Path("model.so").absolute()
tvm.compile(built, target=target).export_library(str(library))
np.savez("weights.npz", **{f"p_{i}": each.numpy() for i, each in enumerate(params["main"])})
stored = np.load("weights.npz")
arrays = [x.numpy(), *(stored[f"p_{i}"] for i in range(len(stored)))]

vm = relax.VirtualMachine(tvm.runtime.load_module(str(library)), tvm.cpu(0))
result = vm["main"](*[tvm.runtime.tensor(each, tvm.cpu(0)) for each in arrays])
assert isinstance(result, tvm_ffi.Array) and len(result) == 1
np.testing.assert_allclose(result[0].numpy(), expected, atol=1e-5)

n = tvm.runtime.convert(64)
A = te.placeholder((n,), name="A")
B = te.compute((n,), lambda i: A[i] + 1.0, name="B")
kernel = tvm.IRModule.from_expr(te.create_prim_func([A, B]).with_attr("global_symbol", "add_one"))
folder = utils.tempdir()
tvm.compile(kernel, target="llvm").export_library(folder.relpath("lib.tar"))
board = {"kind": "llvm", "mtriple": "aarch64-linux-gnu", "mattr": ["+neon"]}
tvm.compile(kernel, target=tvm.target.Target(board)).export_library(folder.relpath("board.tar"))


def check(session):
    device = session.cpu()
    session.upload(folder.relpath("lib.tar"))
    add_one = session.load_module("lib.tar")
    a = tvm.runtime.tensor(np.random.rand(64).astype("float32"), device)
    b = tvm.runtime.tensor(np.zeros(64, dtype="float32"), device)
    add_one["add_one"](a, b)
    np.testing.assert_equal(b.numpy(), a.numpy() + 1)
    assert add_one.time_evaluator("add_one", device, number=3)(a, b).mean > 0

    session.upload(str(library))
    session.upload("weights.npz")
    vm = relax.VirtualMachine(session.load_module("model.so"), device)
    vm.set_input("main", *[tvm.runtime.tensor(each, device) for each in arrays])
    vm.invoke_stateful("main")
    np.testing.assert_allclose(vm.get_outputs("main")[0].numpy(), expected, atol=1e-5)
    assert vm.time_evaluator("invoke_stateful", device, number=2, repeat=2)("main").std >= 0


check(rpc.LocalSession())
server = rpc.Server("127.0.0.1")
try:
    check(rpc.connect(server.host, server.port))
finally:
    server.terminate()
