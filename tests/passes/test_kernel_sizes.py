import numpy as np
import pytest

import weft
from weft import passes
from weft.ir import find_all, tir

SCRIPT = """
@I.ir_module
class Module:
    @T.prim_func(private=True)
    def kernel(a: T.handle, b: T.handle, h: T.int64):
        A = T.match_buffer(a, ((h + 3) // 4,), "float32")
        B = T.match_buffer(b, ({size},), "float32")
        for i in range({size}):
            B[i] = A[i * 2] + T.Cast("float32", {value})

    @R.function
    def main(image: R.Tensor(("h",), "float32"), x: R.Tensor(({given},), "float32")):
        h = T.int64()
        return R.call_tir(Module.kernel, (x,), R.Tensor(({size},), "float32"), R.shape([h]))
"""


def module(size="(h + 7) // 8", value="(h + 3) // 4", given='"(h + 3) // 4"'):
    return weft.parse(SCRIPT.format(size=size, value=value, given=given))


def test_quotients_become_a_variable_and_the_results_stay():
    before = module()
    after = passes.SimplifyKernelSizes()(before)
    a, b, h = after["kernel"].params
    assert isinstance(a.shape[0], tir.Var)
    assert not any(var is h for var in find_all((a, b, after["kernel"].body), tir.Var))
    compiled = weft.compile(after)
    for h in range(20):
        x = np.arange((h + 3) // 4, dtype="float32")
        result = compiled(np.zeros(h, "float32"), x).numpy()
        np.testing.assert_array_equal(result, x[::2] + len(x))


@pytest.mark.parametrize(
    "change", [{"value": "h"}, {"size": "(h + 6) // 8"}, {"value": "h // 6"}, {"given": '"n"'}]
)
def test_a_kernel_that_needs_more_or_must_check_its_caller_is_left_alone(change):
    before = module(**change)
    assert passes.SimplifyKernelSizes()(before)["kernel"] is before["kernel"]
