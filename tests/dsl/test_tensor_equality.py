"""`==` and `!=` compare the elements of tensors wherever a user writes a graph."""

import numpy as np
import pytest

import weft
from weft import nn
from weft.builder import BlockBuilder
from weft.dsl import R
from weft.ir import DiagnosticError, relax

X, Y = np.float32([0, 2, np.nan, 4]), np.float32([0, 1, 3, 4])
FORMULAS = ["x == 0", "x != 0", "2 == x", "x == y", "x != x", "(x + y) != y"]
SCRIPT = """
def helper(x, y):
    return {}

@R.function
def main(x: R.Tensor((4,), "float32"), y: R.Tensor((4,), "float32")):
    return helper(x, y)
"""


def python_helper(formula):
    return eval(f"lambda x, y: {formula}")


def from_decorators(formula):
    helper = python_helper(formula)

    @R.function
    def main(x: R.Tensor((4,), "float32"), y: R.Tensor((4,), "float32")):
        return helper(x, y)

    return main


def from_text(formula):
    return weft.parse(SCRIPT.format(formula))


def from_model(formula):
    class Model(nn.Module):
        def main(self, x, y):
            return python_helper(formula)(x, y)

    vector = nn.spec.Tensor([4], "float32")
    return Model().export_tvm({"main": {"x": vector, "y": vector}})[0]["main"]


def from_builder(formula):
    builder = BlockBuilder()
    x, y = (relax.Var(name, relax.TensorStructInfo([4], "float32")) for name in "xy")
    with builder.function("main", [x, y]):
        assert x in [y, x] and x != y
        builder.emit_func_output(python_helper(formula)(x, y))
    return builder.get()["main"]


@pytest.mark.parametrize(
    ("build", "formula"),
    [(build, each) for build in (from_decorators, from_text, from_model) for each in FORMULAS]
    + [(from_builder, each) for each in FORMULAS[:3]],
)
def test_equality_compares_elements(build, formula):
    result = weft.interpret(build(formula))(X, Y)
    np.testing.assert_array_equal(result, python_helper(formula)(X, Y), strict=True)


@pytest.mark.parametrize("build", [from_decorators, from_text, from_model, from_builder])
def test_a_branch_on_equality_is_refused(build):
    with pytest.raises(DiagnosticError, match="no truth value"):
        build("x if x == 0 else y")


def test_equality_is_identity_elsewhere():
    x, y = (relax.Var(name, relax.TensorStructInfo([4], "float32")) for name in "xy")
    assert [x == x, x == y, x != y, x == 0, x != 0] == [True, False, True, False, True]
    assert relax.GlobalVar("f") == relax.GlobalVar("f") != relax.GlobalVar("g")
