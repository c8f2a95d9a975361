"""Where the tensors of a program for a device live, and when they are copied."""

import numpy as np
import pytest

import weft
from support.passes import module
from weft.runtime import opencl, tensor
from weft.runtime.vm import bytecode as bc
from weft.testing import requires_opencl

pytestmark = requires_opencl.marks()

V = np.array([3, -1, 4, -1], "float32")

PROGRAM = """
    @R.function
    def main(x: VEC):
        a = R.exp(x)
        b = R.negative(a)
        c = R.call_dps_packed("test.placement.reverse", (b,), out_sinfo=VEC)
        return R.add(c, a)
"""


@pytest.fixture(scope="module")
def exe():
    def reverse(source, target):
        np.asarray(target)[...] = source.numpy()[::-1]

    weft.register_func("test.placement.reverse", reverse)
    yield weft.compile(module(PROGRAM), "opencl")
    weft.runtime.remove_global_func("test.placement.reverse")


def test_a_tensor_is_allocated_where_its_first_user_runs(exe):
    (main,) = exe.program.functions
    allocations = [op for op in main.code if isinstance(op, (bc.AllocStorage, bc.AllocTensor))]
    assert [op.device for op in allocations] == ["opencl", "opencl", "cpu", "opencl"]


@pytest.mark.parametrize("place", ["cpu", opencl()], ids=str)
def test_arguments_may_live_anywhere(exe, place):
    result = exe(tensor(V, place))
    assert result.device == opencl()
    np.testing.assert_allclose(result.numpy(), np.exp(V) - np.exp(V)[::-1], rtol=1e-5)


def test_a_device_tensor_crosses_by_dlpack_only_as_a_copy():
    held = tensor(V, opencl())
    assert np.from_dlpack(held, device="cpu").tolist() == V.tolist()
    with pytest.raises(BufferError, match="only as a copy"):
        np.from_dlpack(held)
