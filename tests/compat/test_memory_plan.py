"""The memory plan in TVM's form reuses whole storages, and keeps a program's values."""

import re

import numpy as np
import pytest

import weft

CHAIN = """
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor(("n", 4), "float32")):
        R.func_attr(ATTRIBUTES)
        a = R.exp(x)
        b = R.negative(a)
        c = R.concat((b, b))
        d = R.sum(c, axis=[0])
        e = R.abs(d)
        return R.add(b, e)
"""


def planned(tvm, attributes):
    mod = tvm.script.from_source(CHAIN.replace("ATTRIBUTES", attributes))
    for name in "LegalizeOps RemovePurityChecking CallTIRRewrite StaticPlanBlockMemory".split():
        mod = getattr(tvm.relax.transform, name)()(mod)
    return mod


@pytest.mark.parametrize("mode", ["bytecode", "compiled"])
@pytest.mark.parametrize(
    ("attributes", "sizes"),
    [
        ('{"tir_var_upper_bound": {"n": 3}}', ["96", "48", "16"]),
        ('{"tir_var_upper_bound": {"m": 3}}', ["16 * n", "16 * n", "16 * (n * 2)", "16", "16"]),
    ],
)
def test_storages_are_reused(tvm, attributes, sizes, mode):
    mod = planned(tvm, attributes)
    assert re.findall(r"alloc_storage\(R.shape\(\[(.*?)\]", mod.script()) == sizes
    x = np.random.default_rng(0).normal(size=(3, 4)).astype("float32")
    found = weft.compile(mod, exec_mode=mode)["main"](x).numpy()
    np.testing.assert_allclose(found, 2 * np.exp(x).sum(0) - np.exp(x), rtol=1e-5)


@pytest.mark.parametrize("mode", ["bytecode", "compiled"])
def test_a_size_beyond_its_bound_is_an_error(tvm, mode):
    main = weft.compile(planned(tvm, '{"tir_var_upper_bound": {"n": 3}}'), exec_mode=mode)["main"]
    with pytest.raises(weft.WeftError, match="storage"):
        main(np.ones((4, 4), "float32"))
