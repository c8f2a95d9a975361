"""A program that uses TVM's smaller conveniences."""

import ctypes
import subprocess
import sys
from typing import List, Optional  # noqa: UP035

import numpy as np
import tvm
from tvm import relax, te, tir
from tvm.contrib import utils
from tvm.relax import testing
from tvm.relax.frontend.common import autopad
from tvm.relax.frontend.nn.llm import kv_cache
from tvm.relax.utils import args_converter
from tvm.script import relax as R


def run(mod, *arrays):
    return relax.VirtualMachine(tvm.compile(mod, "llvm"), tvm.cpu())["main"](*arrays).numpy()


image, builder = np.arange(56, dtype="float32").reshape(1, 1, 7, 8), relax.BlockBuilder()
with builder.function("main", [x := relax.Var("x", R.Tensor(image.shape, "float32"))]):
    builder.emit_func_output(
        autopad(builder, x, (2, 3), (4, 3), pad_type="edge", mode="SAME_LOWER")
    )
padded = np.pad(image, [(0, 0), (0, 0), (2, 1), (1, 0)], "edge")
np.testing.assert_equal(run(builder.get(), image), padded)

square = image[0, 0, :, :7]
layer = testing.get_relax_matmul_module(
    (7, 7), (7, 7), "float32", None, True, None, R.negative, R.add
)
np.testing.assert_allclose(run(layer, square, square), square - square @ square.T)
qkv = np.zeros((2, 3, 4 * 16), "float32")
for op in "split", "strided_slice":
    stacked = testing.get_relax_stacked_attention_module(qkv, 2, 3, 4, 5, 6, op)
    plain = testing.get_relax_attention_module(
        (2, 3, 4, 5), (2, 3, 4, 5), (2, 3, 4, 6), dtype="float32"
    )
    assert stacked["main"].ret_struct_info == plain["main"].ret_struct_info

if sys.platform == "linux" and utils.which("cc"):
    folder = utils.tempdir()
    library = tvm.compile(layer.with_attr("system_lib_prefix", "layer_"), "llvm")
    library.export_library(folder.relpath("layer.so"))
    ctypes.CDLL(folder.relpath("layer.so"))
    vm = relax.VirtualMachine(tvm.runtime.system_lib("layer_"), tvm.cpu())
    np.testing.assert_allclose(vm["main"](square, square).numpy(), square - square @ square.T)

    with open(folder.relpath("seven.c"), "w") as source:
        source.write("int seven(float **out) { **out = 7; return 0; }")
    subprocess.run(["cc", "-fPIC", "-c", "seven.c"], cwd=folder.path, check=True)
    builder = relax.BlockBuilder()
    with builder.function("main", []):
        builder.emit_func_output(relax.call_dps_packed("seven", [], R.Tensor((), "float32")))
    static = tvm.runtime.load_static_library(folder.relpath("seven.o"), ["seven"])
    assert run(builder.get().with_attr("external_mods", [static])) == 7

traced = []
tvm.register_global_func("helpers.note", lambda *values: traced.append(values), override=True)
a = te.placeholder((3,), "int32")
kernel = te.create_prim_func(
    [a, te.compute((3,), lambda i: tir.trace([i, a[i] * 2], "helpers.note"))]
)
tvm.compile(kernel)(np.array([4, 5, 6], "int32"), result := np.zeros(3, "int32"))
assert sorted(traced) == [(0, 8), (1, 10), (2, 12)] and list(result) == [8, 10, 12]


@args_converter.auto
def converted(one: relax.Expr, many: Optional[List[relax.Expr]], plain: int):  # noqa: UP006, UP045
    return type(one).__name__, type(many[0]).__name__, plain


assert converted((x, x), ["name"], 3) == ("Tuple", "StringImm", 3)
assert tvm.target.mali().attrs["device"] == "mali"
assert tvm.target.Target.canon_multi_target_and_host(["cuda"], "llvm")[0].host.kind.name == "llvm"
assert tvm.target.VirtualDevice(tvm.cuda(1)).virtual_device_id == 1
assert len(kv_cache.tree_attn_cpu(1, 2, 8, "float32", {}).params) == 14
