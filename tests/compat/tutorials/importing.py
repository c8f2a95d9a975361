"""Import from PyTorch, with a converter of one's own, and from ONNX."""

import numpy as np
import onnx
import torch
import tvm
from tvm import relax
from tvm.relax.frontend.onnx import from_onnx
from tvm.relax.frontend.torch import from_exported_program
from tvm.relax.frontend.torch.exported_program_translator import ExportedProgramImporter


def run(mod, *arrays):
    mod = relax.get_pipeline("zero")(mod)
    vm = relax.VirtualMachine(tvm.compile(mod, target="llvm"), tvm.cpu())
    return vm["main"](*map(tvm.runtime.tensor, arrays))


def tanh_instead(node: torch.fx.Node, importer: ExportedProgramImporter) -> relax.Var:
    (operand,) = importer.retrieve_args(node)
    assert operand.same_as(importer.env[node.args[0]])
    return importer.block_builder.emit(relax.op.tanh(operand))


x = torch.randn(2, 4)
program = torch.export.export(torch.nn.Sigmoid(), (x,))
mod = from_exported_program(
    program, unwrap_unit_return_tuple=True, custom_convert_map={"sigmoid.default": tanh_instead}
)
np.testing.assert_allclose(run(mod, x.numpy()).numpy(), np.tanh(x.numpy()), atol=1e-5)

w = np.random.randn(4, 3).astype("float32")
graph = onnx.helper.make_graph(
    [onnx.helper.make_node("MatMul", ["x", "w"], ["y"])],
    "product",
    [onnx.helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [2, 4])],
    [onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [2, 3])],
    [onnx.numpy_helper.from_array(w, "w")],
)
model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)])
mod, params = relax.frontend.detach_params(from_onnx(model, keep_params_in_input=True))
np.testing.assert_allclose(run(mod, x.numpy(), *params["main"]).numpy(), x.numpy() @ w, atol=1e-5)
