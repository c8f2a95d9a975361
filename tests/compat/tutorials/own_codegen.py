"""Partition a model for an accelerator, as far as that goes without its compiler."""

import tvm
import tvm.relax.backend.contrib.example_npu
from tvm.relax.backend.contrib.tensorrt import partition_for_tensorrt
from tvm.relax.backend.pattern_registry import get_patterns_with_prefix
from tvm.relax.transform import FuseOpsByPattern, MergeCompositeFunctions
from tvm.script import relax as R


@tvm.script.ir_module
class Model:
    @R.function
    def main(x: R.Tensor((1, 3, 8, 8), "float32"), w: R.Tensor((4, 3, 3, 3), "float32")):
        with R.dataflow():
            y = R.nn.relu(R.nn.conv2d(x, w))
            R.output(y)
        return y


patterns = get_patterns_with_prefix("example_npu")
assert "example_npu.matmul_relu_fused" in [each.name for each in patterns]
for annotates in (True, False):
    mod = FuseOpsByPattern(patterns, bind_constants=False, annotate_codegen=annotates)(Model)
    mod = MergeCompositeFunctions()(mod)
    assert "example_npu.conv2d_relu_fused" in mod.script()
    assert "example_npu" in [func.attrs.get("Codegen") for func in mod.functions.values()]

assert tvm.get_global_func("relax.ext.example_npu", True) is None
assert "tensorrt" in partition_for_tensorrt(Model).script()
assert tvm.cuda(0).exist in (True, False)
