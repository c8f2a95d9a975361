"""Models become IR modules that read like ones written by hand."""

import copy
import json
import os
import subprocess
import sys

import numpy as np
import pytest

import weft
from support import nn_exports
from weft import compat, nn
from weft.dsl import I, R, T
from weft.ir import DiagnosticError, assert_structural_equal, tir
from weft.nn import op, spec


def tensor(*shape, dtype="float32"):
    return spec.Tensor(shape, dtype)


@pytest.fixture(scope="module")
def exported():
    compat.install()
    try:
        return dict(nn_exports.exports())
    finally:
        compat.uninstall()


def test_every_export_survives_printing(exported):
    for mod in exported.values():
        assert_structural_equal(weft.parse(mod.script(show_meta=True)), mod)


@pytest.mark.oracle
def test_every_export_is_the_module_that_tvm_exports(exported):
    """`WEFT_TVM_PYTHON` may name the interpreter of another environment, which has TVM.

    It cannot be 0.26, which crashes when it prints a constant.
    """
    python = os.environ.get("WEFT_TVM_PYTHON", sys.executable)
    scripts = json.loads(subprocess.check_output([python, nn_exports.__file__]))
    assert list(scripts) == list(exported)
    for name, script in scripts.items():
        assert_structural_equal(exported[name], weft.parse(script))


class MLP(nn.Module):
    def __init__(self, hidden=8):
        self.fc1 = nn.Linear(4, 8)
        self.fc2 = nn.Linear(hidden, 2, bias=False)

    def forward(self, x):
        return self.fc2(op.relu(self.fc1(x)))


def test_weights_are_named_after_the_attributes():
    @I.ir_module
    class Expected:
        @R.function
        def forward(
            x: R.Tensor(("n", 4), "float32"),
            fc1_weight: R.Tensor((8, 4), "float32"),
            fc1_bias: R.Tensor((8,), "float32"),
            fc2_weight: R.Tensor((2, 8), "float32"),
        ):
            R.func_attr({"num_input": 1})
            with R.dataflow():
                permute_dims = R.permute_dims(fc1_weight)
                matmul = R.matmul(x, permute_dims)
                add = R.add(matmul, fc1_bias)
                relu = R.nn.relu(add)
                permute_dims1 = R.permute_dims(fc2_weight)
                matmul1 = R.matmul(relu, permute_dims1)
                gv = matmul1
                R.output(gv)
            return gv

    model = MLP()
    mod, parameters = model.export_tvm({"forward": {"x": tensor("n", 4)}})
    assert mod["forward"].script() == Expected["forward"].script()
    assert parameters == list(model.state_dict().items())
    assert [name for name, _ in parameters] == ["fc1.weight", "fc1.bias", "fc2.weight"]


def test_methods_may_share_a_symbolic_size_and_a_model_may_be_copied_and_exported_again():
    class Model(MLP):
        def flat(self, x):
            return op.reshape(x, [rows * 4])

    rows = tir.Var("rows", "int64")
    methods = {name: {"x": tensor(rows, 4)} for name in ("forward", "flat")}
    model = Model()
    first = model.export_tvm(methods)[0]
    assert_structural_equal(copy.deepcopy(model).export_tvm(methods)[0], first)
    assert_structural_equal(weft.parse(first.script()), first)


def test_a_shape_error_shows_the_line_and_the_modules_that_led_there():
    class Block(nn.Module):
        def __init__(self, hidden):
            self.mlp = MLP(hidden)

        def run(self, x):
            return op.concat([self.mlp(x)] * 2, 1)

    class Model(nn.Module):
        def __init__(self):
            self.blocks = nn.ModuleList([Block(8), Block(7)])

        def forward(self, x):
            for block in self.blocks:
                x = block.run(x)
            return x

    with pytest.raises(weft.ir.ShapeError) as caught:
        Model().export_tvm({"forward": {"x": tensor("n", 4)}})
    (fault,) = caught.value.diagnostics
    assert "self.fc2(op.relu" in fault.span.source.line(fault.span.line)
    path = [note for note in fault.notes if note.message.startswith("in ")]
    assert [note.message for note in path] == [
        "in `blocks.1.mlp.fc2` (Linear)",
        "in `blocks.1.mlp` (MLP), called here",
        "in `blocks.1` (Block), called here",
        "in Model",
    ]
    assert "block.run(x)" in path[2].span.source.line(path[2].span.line)


def test_an_error_at_run_time_shows_the_line_of_forward():
    class Model(nn.Module):
        def __init__(self):
            self.table = nn.Embedding(3, 2)

        def forward(self, x):
            return self.table(x)

    mod, _ = Model().export_tvm({"forward": {"x": tensor("n", dtype="int32")}})
    with pytest.raises(weft.WeftError, match=r"return self.table\(x\)"):
        weft.compile(mod)["forward"](np.array([3], "int32"), np.zeros((3, 2), "float32"))


class Faulty(nn.Module):
    def __init__(self, body):
        self.body = body
        self.weight = nn.Parameter((4,))
        self.hidden = [nn.Linear(4, 4)]
        self.cache = nn.KVCache(2, [3])

    def forward(self, x):
        return self.body(self, x)


@pytest.mark.parametrize(
    ("body", "options", "message"),
    [
        (lambda m, x: m.hidden[0](x), {}, "not a plain list"),
        (lambda m, x: x + m.weight, {"param_mode": "none"}, "is not given this parameter"),
        (lambda m, x: m.cache.view(1), {"effect_mode": "none"}, "is not given this KVCache"),
        (lambda m, x: m.cache.append(x), {}, r"cannot append Tensor\(\[2, 4\]"),
        (lambda m, x: x if x > 0 else -x, {}, "no truth value"),
        (lambda m, x: [*x], {}, "it is one tensor"),
        (lambda m, x: x[2], {}, "out of"),
        (lambda m, x: op.print_(x), {}, "debug=True"),
        (lambda m, x: x.reshape(3, -1), {}, "reshape"),
        (lambda m, x: x.astype("int32") * 0.5, {}, "0.5"),
        (lambda m, x: op.gelu(x, "fast"), {}, "not 'fast'"),
        (lambda m, x: op.interpolate(x), {}, "either `size` or"),
    ],
)
def test_mistakes_in_forward_are_explained_at_their_line(body, options, message):
    with pytest.raises(DiagnosticError, match=message) as caught:
        Faulty(body).export_tvm({"forward": {"x": tensor(2, 4), "$": options}})
    span = caught.value.diagnostics[0].span
    assert (span.source.name, span.line) == (__file__, body.__code__.co_firstlineno)


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"foward": {}}, "did you mean `forward`"),
        ({"forward": {"y": tensor(1)}}, "lacks its argument `x`; it has `y`"),
        ({"forward": {"x": (2, 4)}}, "`x_0` is 2, which describes no argument"),
        ({"forward": tensor(2, 4)}, "a dictionary of its arguments"),
        ({"forward": {"x": tensor(1), "$": {"param_mode": "tuple"}}}, "not 'tuple'"),
        ({"forward": {"x": tensor(1), "$": {"mode": "none"}}}, "not 'mode'"),
        ({"forward": {"x": tensor(-1, 4)}}, "name a size that varies with a string"),
        ([tensor(1)], "a dictionary of methods"),
        ({"forward": {"x": tensor(1)}}, "does it lack a `return`"),
    ],
)
def test_a_faulty_spec_is_explained(methods, message):
    with pytest.raises(nn.ModelError, match=message):
        Faulty(lambda m, x: None).export_tvm(methods)


def test_tensors_compute_only_during_an_export():
    with pytest.raises(nn.ModelError, match="export_tvm"):
        nn.ReLU()(nn.Tensor.placeholder((1,), "float32"))


def test_constants_have_the_dtypes_of_models_unless_told_otherwise():
    assert repr(nn.Tensor.from_const(np.zeros((1, 10)))) == 'Tensor([1, 10], "float32")'
    assert nn.Tensor.from_const([1 << 40], "int64").dtype == "int64"
    with pytest.raises(DiagnosticError, match="int32"):
        nn.Tensor.from_const([1 << 40])


class Scaled(nn.Module):
    define_subroutine = True

    def __init__(self, factor):
        self.factor = factor
        self.linear = nn.Linear(4, 4, bias=False)

    def forward(self, x, extra):
        return [self.linear(x) * self.factor, op.zeros([extra])]


def test_equal_subroutines_are_shared_and_unequal_ones_are_not():
    class Model(nn.Module):
        def __init__(self):
            self.layers = nn.ModuleList([Scaled(2), Scaled(2), Scaled(3)])

        def forward(self, x, count):
            for layer in self.layers:
                x, zeros = layer(x, extra=count)
            return x, zeros

    mod, _ = Model().export_tvm({"forward": {"x": tensor("n", 4), "count": int}})
    assert sorted(mod) == ["forward", "scaled", "scaled1"]
    assert_structural_equal(weft.parse(mod.script()), mod)
    x, weights = np.ones((2, 4), "float32"), [np.eye(4, dtype="float32") * k for k in (1, 5, 7)]
    result, zeros = weft.compile(mod)["forward"](x, [3], *weights)
    assert (result.numpy() == 2 * 2 * 3 * 5 * 7).all() and zeros.shape == (3,)


def test_kernels_take_their_sizes_last_or_in_place():
    @T.prim_func(private=True)
    def shifted(A: T.Buffer((4,), "float32"), B: T.Buffer((4,), "float32"), by: T.int64):
        for i in range(4):
            B[i] = A[i] + T.Cast("float32", by)

    @T.prim_func(private=True)
    def scaled(by: T.int64, A: T.Buffer((4,), "float32")):
        for i in range(4):
            A[i] = A[i] * T.Cast("float32", by)

    class Model(nn.Module):
        def forward(self, x, by):
            out = nn.Tensor.placeholder(x.shape, x.dtype)
            x = op.tensor_ir_op(shifted, "shifted", [x, by], out)
            return op.tensor_ir_inplace_op(scaled, "scaled", [by, x], 1, out)

    compiled = Model().jit({"forward": {"x": tensor(4), "by": int}}, out_format="numpy")
    assert compiled["forward"](np.arange(4, dtype="float32"), 3).tolist() == [9, 12, 15, 18]
    with pytest.raises(nn.ModelError, match="has 3 parameter"):
        Faulty(lambda m, x: op.tensor_ir_op(shifted, "f", x, x)).export_tvm(
            {"forward": {"x": tensor(4)}}
        )
