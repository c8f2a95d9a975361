"""Scripts that were printed without their constants."""

import numpy as np
import pytest

import weft
from weft.ir import assert_structural_equal

SCRIPT = """
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((1, 64), "float32")) -> R.Tensor((1, 32), "float32"):
        with R.dataflow():
            w: R.Tensor((64, 32), "float32") = R.permute_dims(%s[3], axes=None)
            y: R.Tensor((1, 32), "float32") = R.matmul(x, w)
            R.output(y)
        return y
"""


@pytest.mark.parametrize("table", ['metadata["relax.expr.Constant"]', "meta[relay.Constant]"])
def test_it_round_trips_and_says_why_it_cannot_run(table):
    mod = weft.parse(SCRIPT % table, filename="pasted.py")
    assert_structural_equal(weft.parse(mod.script()), mod)
    for run in (weft.compile, lambda mod: weft.interpret(mod)["main"](np.ones((1, 64), "float32"))):
        with pytest.raises(weft.WeftError, match=r"(?s)constant 3 has no.*pasted.py:7.*show_meta"):
            run(mod)


def test_what_weft_prints_without_constants_is_read_too():
    weight = weft.ir.relax.const(np.ones((32, 64), "float32"))
    whole = weft.parse(SCRIPT.replace("%s[3]", "c").replace("main(", "main(c: R.Tensor, "))
    bound = weft.passes.BindParams("main", {"c": weight.data.numpy()})(whole)
    assert "R.omitted_constant(" in weft.parse(bound.script(show_meta=False)).script()
