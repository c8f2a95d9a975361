import numpy as np
import pytest

import weft
from weft import tune

MODEL = weft.parse("""
@I.ir_module
class Model:
    @R.function
    def main(x: R.Tensor((8, 32), "float32"), w: R.Tensor((48, 32), "float32")):
        R.func_attr({"num_input": 1})
        return R.nn.relu(R.linear(x, w))
""")


@pytest.mark.parametrize(("trials", "packs"), [(2, False), (0, True)])
def test_the_pipeline_tunes_and_keeps_the_result(trials, packs, tmp_path):
    pytest.importorskip("sklearn")
    mod = tune.static_shape_tuning_pipeline(trials, "llvm", str(tmp_path), packs)(MODEL)
    assert sum(not record.veto for record in tune.Database(tmp_path).records) == trials
    vm, rng = weft.VirtualMachine(weft.compile(mod)), np.random.default_rng(0)
    x, w = rng.standard_normal((8, 32), "float32"), rng.standard_normal((48, 32), "float32")
    weights = vm["main_transform_params"]([w]) if packs else [w]
    np.testing.assert_allclose(vm["main"](x, *weights).numpy(), (x @ w.T).clip(0), atol=1e-4)
