"""Create TensorIR by script and by tensor expressions, and schedule it."""

import numpy as np
import tvm
import tvm_ffi
from tvm import te
from tvm.script import ir as I
from tvm.script import tirx as T

SIZE = 32


@I.ir_module
class Scripted:
    @T.prim_func(s_tir=True)
    def main(
        A: T.Buffer((SIZE, SIZE), "float32"),
        B: T.Buffer((SIZE, SIZE), "float32"),
        C: T.Buffer((SIZE, SIZE), "float32"),
    ):
        T.func_attr({"tirx.noalias": True})
        Y = T.sblock_alloc_buffer((SIZE, SIZE))
        for i, j, k in T.grid(SIZE, SIZE, SIZE):
            with T.sblock("Y"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                with T.init():
                    Y[vi, vj] = T.float32(0)
                Y[vi, vj] = Y[vi, vj] + A[vi, vk] * B[vk, vj]
        for i, j in T.grid(SIZE, SIZE):
            with T.sblock("C"):
                vi, vj = T.axis.remap("SS", [i, j])
                C[vi, vj] = T.max(Y[vi, vj], T.float32(0))


def by_expressions(size):
    A, B = (te.placeholder((size, size), "float32", name=name) for name in "AB")
    k = te.reduce_axis((0, size), "k")
    Y = te.compute((size, size), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k), name="Y")
    C = te.compute((size, size), lambda i, j: te.max(Y[i, j], 0), name="C")
    return tvm.IRModule({"main": te.create_prim_func([A, B, C]).with_attr("global_symbol", "main")})


assert tvm_ffi.structural_equal(by_expressions(SIZE), Scripted)
assert [buffer.name for buffer in Scripted["main"].body.block.alloc_buffers] == ["Y"]
a, b = np.random.randn(2, SIZE, SIZE).astype("float32")


def evaluate(mod):
    library = tvm.tirx.build(mod, target="llvm")
    tensors = [tvm.runtime.tensor(each) for each in (a, b, np.zeros_like(a))]
    library(*tensors)
    np.testing.assert_allclose(tensors[2].numpy(), np.maximum(a @ b, 0), atol=1e-4)
    print(library.time_evaluator("main", tvm.cpu())(*tensors))


evaluate(by_expressions(te.var("n")))
sch = tvm.s_tir.Schedule(Scripted)
block = sch.get_sblock("Y")
i, j, k = sch.get_loops(block)
outer, inner = sch.split(j, factors=[None, 8])
sch.reorder(outer, k, inner)
sch.reverse_compute_at(sch.get_sblock("C"), outer)
sch.decompose_reduction(block, k)
sch.mod.show()
sch.trace.show()
sch.show()
evaluate(sch.mod)
