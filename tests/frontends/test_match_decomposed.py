import numpy as np
import pytest

import weft
from weft.frontends.match_decomposed import recognize_idioms
from weft.ir import find_all, relax
from weft.passes import DeadCodeElimination

SCRIPT = """
@I.ir_module
class Module:
    @R.function
    def main(
        x: R.Tensor(("n", 2, 3, 4), "float32"),
        w: R.Tensor((4,), "float32"),
    ):
        with R.dataflow():
            d = x - R.mean(x, -1, True)
            y = {}
            R.output(y)
        return y
"""
CUBIC = "R.tanh(0.7978845608 * (x + 0.044715 * x ** 3))"


def recognized(expression):
    """The operators after recognition, which must have kept the values."""
    before = weft.parse(SCRIPT.format(expression))
    after = DeadCodeElimination()(recognize_idioms(before))
    weft.analysis.check_well_formed(after)
    rng = np.random.default_rng(0)
    inputs = [rng.normal(size=shape).astype("float32") for shape in [(2, 2, 3, 4), (4,)]]
    results = [weft.interpret(mod)["main"](*inputs) for mod in (before, after)]
    np.testing.assert_allclose(*results, rtol=1e-4, atol=1e-5)
    return [call.op.name for call in find_all(after, relax.Call)]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("x * (R.erf(x / 1.41421356) + 1) * 0.5", "nn.gelu"),
        ("(0.5 * x) * (1 + R.erf(x * 0.70710678))", "nn.gelu"),
        (f"0.5 * x * (1 + {CUBIC})", "nn.gelu_tanh"),
        ("0.5 * x * (1 + R.tanh(x * 0.7978845608 * (1 + 0.044715 * x * x)))", "nn.gelu_tanh"),
        ("R.sigmoid(x) * x", "nn.silu"),
        ("d / R.sqrt(R.mean(d ** 2, -1, True) + 1e-5) * w + w", "nn.layer_norm"),
        ("w * (x * R.rsqrt(R.mean(x * x, -1, True) + 1e-6))", "nn.rms_norm"),
    ],
)
def test_spelled_out_operator_becomes_one_call(expression, expected):
    assert recognized(expression) == [expected]


def test_norm_keeps_a_weight_of_another_shape_outside():
    found = recognized("d / R.sqrt(R.mean(d * d, -1, True) + 1e-5) * x")
    assert found == ["ones", "zeros", "nn.layer_norm", "multiply"]


@pytest.mark.parametrize(
    "expression",
    [
        "x * (R.erf(x / 1.4) + 1) * 0.5",
        "x * (R.erf(d / 1.41421356) + 1) * 0.5",
        "x * (R.erf(x / 1.41421356) + 2) * 0.5",
        f"0.4 * x * (1 + {CUBIC})",
        "R.sigmoid(x * 1.702) * x",
        "x / R.sqrt(R.mean(x * x, 1, True) + 1e-5)",
        "x / R.sqrt(R.mean(d * d, -1, True) + 1e-5)",
    ],
)
def test_near_miss_is_left_alone(expression):
    assert not [name for name in recognized(expression) if name.startswith("nn.")]
