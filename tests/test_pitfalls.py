"""Faults that compilers of this kind have had, and that only a whole compile would show."""

import numpy as np
import pytest

import weft
from support.graphs import graph
from weft import passes

FIRST_FIVE = """
@I.ir_module
class Module:
    @T.prim_func(private=True)
    def first_five(A: T.Buffer((8,), "float32"), B: T.Buffer((5,), "float32")):
        for i in range(5):
            with T.block("B"):
                vi = T.axis.spatial(5, i)
                B[vi] = A[vi]

    @R.function
    def main(x: R.Tensor((8,), "float32")):
        with R.dataflow():
            part = R.call_tir(Module.first_five, (x,), R.Tensor((5,), "float32"))
            y = R.add(part, part)
            R.output(y)
        return y
"""


def test_a_copy_of_the_first_elements_is_no_reshape():
    mod = passes.RewriteDataflowReshape()(weft.parse(FIRST_FIVE))
    assert "R.reshape" not in mod.script()
    assert list(weft.compile(mod)(np.arange(8, dtype="float32")).numpy()) == [0, 2, 4, 6, 8]


@pytest.mark.parametrize("size", [3, 40])
def test_a_fused_kernel_may_read_one_buffer_in_two_patterns(size):
    executable = weft.compile(graph("y = R.add(m, R.permute_dims(m))", "y", m=(size, size)))
    m = np.arange(size * size, dtype="float32").reshape(size, size)
    assert len(executable.program.kernels) == 1
    np.testing.assert_array_equal(executable(m).numpy(), m + m.T)
