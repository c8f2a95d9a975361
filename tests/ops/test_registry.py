import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import weft
from weft import ops
from weft.builder import te
from weft.ir import assert_structural_equal, load_json, node, relax, save_json, structural_equal
from weft.ops import registry
from weft.ops.reference import operator_table

X = relax.Var("x", relax.TensorStructInfo((2, 3), "float16"))


def test_manual_has_the_current_table():
    page = Path(__file__).parents[2] / "docs" / "operator-table.md"
    command = "python -m weft.ops.reference > docs/operator-table.md"
    assert page.read_text("utf-8") == operator_table(), f"run: {command}"


def test_every_name_has_a_documented_function():
    assert all(ops.operator_function(name).__doc__ for name in ops.operator_names())


def test_one_operator_loads_only_its_family():
    code = "import sys, weft; weft.ops.exp; print('weft.ops.search.sort' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_spellings_of_one_call_are_equal():
    calls = [ops.sum(X, 1), ops.sum(X, axis=[1]), ops.sum(x=X, axis=np.int64(1), keepdims=0)]
    assert all(structural_equal(call, calls[0]) for call in calls)
    assert structural_equal(ops.matmul(X, X, "void"), ops.matmul(X, X))


def test_number_takes_the_dtype_beside_it():
    assert (ops.exp(X) * 2).args[1].struct_info.dtype == "float16"
    assert ops.where(X > 0, 1, X).args[1].struct_info.dtype == "float16"
    count = relax.Var("count", relax.PrimStructInfo("int32"))
    assert structural_equal((count + 1).args[1], relax.PrimValue(weft.ir.tir.const(1, "int32")))


def test_unknown_name_offers_the_nearest():
    with pytest.raises(weft.WeftError, match=r"did you mean `R\.nn\.relu`"):
        ops.find_operator("nn.rleu")
    assert not hasattr(ops.nn, "rleu")


@node
class Shift(ops.TypedOperator):
    """Add `amount`."""

    name = "shift_by"

    amount: float = 1.0

    def infer(self, x: relax.TensorStructInfo) -> relax.StructInfo:
        return x

    def evaluate(self, x):
        return x + self.amount

    def lower(self, x):
        return te.compute(x.shape, lambda *i: x(*i) + self.amount)


def test_registered_operator_parses_prints_saves_and_runs(monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})
    ops.register_operator(Shift)
    func = weft.parse(
        '@R.function\ndef main(x: R.Tensor(("n",), "float32")):\n    return R.shift_by(x, amount=2)'
    )
    mod = weft.IRModule.from_expr(func)
    assert_structural_equal(weft.parse(mod.script()), mod)
    assert_structural_equal(load_json(save_json(mod)), mod)
    for runner in (weft.interpret(mod), weft.VirtualMachine(weft.compile(mod))):
        assert np.asarray(runner["main"](np.float32([1, 5]))).tolist() == [3, 7]


def test_a_field_without_the_decorator_is_explained():
    class Scaled(Shift):
        factor: float = 2.0

    with pytest.raises(weft.WeftError, match="decorate Scaled with @node"):
        Scaled.build(X, factor=3)


def test_a_listed_name_without_a_class_is_explained(monkeypatch):
    monkeypatch.setitem(registry._listing("nn"), "nn.absent", "weft.ops.nn.activations")
    with pytest.raises(weft.WeftError, match=r'needs the line `name = "nn\.absent"`'):
        ops.nn.absent(X)


def test_own_operators_cannot_be_replaced():
    class Other(Shift):
        name = "add"

    with pytest.raises(weft.WeftError, match="one of Weft's own"):
        ops.register_operator(Other)
