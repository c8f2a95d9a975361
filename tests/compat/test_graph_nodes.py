"""TVM's operators, attributes and types, and who gets to see them."""

import pickle

import numpy as np
import pytest

import weft
from weft import compat
from weft.dsl import I, R
from weft.ir import Node, relax


@I.ir_module
class Model:
    @R.function
    def main(x: R.Tensor((2, 3), "float32")):
        R.func_attr({"num_input": 1, "tir.note": [1, 2.5]})
        return R.nn.softmax(R.add(x, x), axis=0)


def calls(mod):
    return [binding.value for binding in mod["main"].body.bindings]


def test_an_operator_has_its_full_name(tvm):
    add, softmax = calls(Model)
    assert {"relax.add": 1}[add.op.name] == {tvm.ir.Op.get("relax.add"): 1}[add.op] == 1
    assert softmax.op == tvm.ir.Op.get("relax.nn.softmax") != add.op
    assert tvm.relax.op.astype(add, "int8").op.same_as(tvm.ir.Op.get("relax.astype"))
    assert add.attrs is None and softmax.attrs.axis.value == 0
    for op in (softmax.op, tvm.ir.Op.get("relax.nn.softmax")):
        tvm.ir.assert_structural_equal(tvm.relax.Call(op, softmax.args, softmax.attrs), softmax)


def test_attributes_have_values_and_go_back_as_they_were(tvm):
    func = Model["main"]
    assert func.attrs["num_input"].value == 1 and func.attrs["tirx.note"] == [1, 2.5]
    assert isinstance(func.attrs["tir.note"], tvm.ir.Array)
    again = func.with_attrs(dict(func.attrs.items()))
    for copy in (
        again,
        tvm.ir.load_json(tvm.ir.save_json(again)),
        pickle.loads(pickle.dumps(again)),
    ):
        tvm.ir.assert_structural_equal(copy, func)
        assert tvm.ir.structural_hash(copy) == tvm.ir.structural_hash(func)
    assert "'num_input': 1" in again.script().replace('"', "'")


def test_types_compare_by_structure(tvm):
    info = Model["main"].ret_struct_info
    assert info == tvm.relax.TensorStructInfo([2, 3], info.dtype) != tvm.relax.TensorStructInfo([2])
    assert tvm.relax.analysis.get_static_type(info) == tvm.relax.TensorType(2, "float32")
    assert (info.dtype.type_code, info.dtype.bits) == (tvm.DataTypeCode.FLOAT, 32)
    assert tvm.DataType("float8_e5m2x4").type_code == tvm.DataTypeCode.Float8E5M2


def test_a_fault_is_each_of_tvms_errors(tvm):
    x = Model["main"].params[0]
    for error in (tvm.TVMError, ValueError, RuntimeError):
        with pytest.raises(error, match="matmul"):
            tvm.relax.BlockBuilder().normalize(tvm.relax.op.matmul(x, x))


def test_weft_sees_its_own_attributes_and_gets_its_classes_back():
    def state():
        classes = [Node]
        for cls in classes:
            classes += type.__subclasses__(cls)
        return {cls: dict(vars(cls)) for cls in classes}

    text, lowered, before = Model.script(), weft.passes.get_pipeline("default")(Model), state()
    compat.install()
    try:
        import tvm

        assert weft.printer.script(Model) == text
        tvm.ir.assert_structural_equal(weft.passes.get_pipeline("default")(Model), lowered)
    finally:
        compat.uninstall()
    after = state()
    assert all(after[cls].keys() == members.keys() for cls, members in before.items())
    assert calls(Model)[0].op.name == "add" != "relax.add"
    assert not issubclass(weft.ir.ShapeError, ValueError)


def test_a_declared_operator_is_deduced_legalised_and_compiled(tvm):
    from tvm.relax.transform.legalize_ops.common import register_legalize

    name = "squared_by_its_attributes"
    tvm.ir.register_op_attr(name, "FInferStructInfo", lambda call, _: call.args[0].struct_info)
    register_legalize(name, lambda _, call: call.args[0] * call.args[0])
    builder, x = tvm.relax.BlockBuilder(), relax.Var("x", R.Tensor((2,), "float32"))
    with builder.function("main", [x]):
        builder.emit_func_output(tvm.relax.Call(tvm.ir.Op.get(name), [x]))
    try:
        assert tvm.compile(builder.get())(np.float32([2, 3])).numpy().tolist() == [4, 9]
    finally:
        tvm.ir.Op.get(name).reset_attr("FLegalize")
        del weft.ops.registry._registered[name]


def test_an_operators_gradient_is_an_attribute(tvm):
    x, upstream = (relax.Var(name, R.Tensor((3,), "float64")) for name in "xg")
    builder = tvm.relax.BlockBuilder()
    with builder.function("main", [x, upstream]):
        call = builder.normalize(tvm.relax.op.tanh(x))
        rule = call.op.get_attr("FPrimalGradient")
        builder.emit_func_output(rule(builder.emit(call), call, upstream, builder))
    point = np.float64([-1, 0, 2])
    (slopes,) = weft.interpret(builder.get())["main"](point, np.ones(3))
    np.testing.assert_allclose(slopes, 1 / np.cosh(point) ** 2)


def test_the_layers_for_tests_make_a_model(tvm):
    from tvm.relax.testing import nn

    builder = tvm.relax.BlockBuilder()
    with builder.function("main"):
        model, data = nn.Sequential(nn.Linear(3, 4), nn.ReLU()), nn.Placeholder((2, 3))
        result = nn.emit_checkpoint_sequential(model.modules, 2, data)
        builder.emit_func_output(result, [data, *model.parameters()])
    assert [each.shape for each in nn.init_params(builder.get())] == [(3, 4), (4,)]
    assert builder.get().script().count("R.grad.start_checkpoint") == 1
    x, w, b = (np.random.default_rng(0).normal(size=s).astype("f") for s in ((2, 3), (3, 4), 4))
    np.testing.assert_allclose(tvm.compile(builder.get())(x, w, b), (x @ w + b).clip(0), atol=1e-6)


def test_a_python_float_has_the_dtype_of_the_release_with_that_spelling(tvm):
    assert tvm.relax.PrimValue(0.5).value.dtype == "float32"
    assert tvm.relax.prim_value(0.5).dtype == "float64"


def test_normalize_does_not_look_into_a_shape_variable(tvm):
    relax = tvm.relax
    shape = relax.Var("shape", relax.ShapeStructInfo([2, 3]))
    x, builder = relax.Var("x", relax.TensorStructInfo(shape)), relax.BlockBuilder()
    assert builder.normalize(relax.op.sum(x, 0)).struct_info == relax.TensorStructInfo(ndim=1)
    assert builder.normalize(relax.op.exp(x)).struct_info == x.struct_info
    assert builder.normalize(relax.op.ones(shape, "float32")).struct_info == x.struct_info


def test_dump_ast_names_tvms_fields(tvm):
    x = tvm.relax.Var("x", tvm.relax.TensorStructInfo([2]))
    text = tvm.relax.testing.dump_ast(tvm.relax.op.flip(x, 0), " ", False)
    assert text.splitlines() == [
        "Call(",
        ' op=Op(name="relax.flip"),',
        ' args=[Var(name_hint="x")],',
        ' attrs={"axis": 0}',
        ")",
    ]
    assert "values=[PrimExpr(value=`T.int64(2)`)]" in tvm.relax.testing.dump_ast(x)


def test_a_results_annotation_gives_way_to_the_deduced_one(tvm):
    def result(annotation):
        text = f"@R.function\ndef f(x: R.Tensor((2,))) -> {annotation}:\n    return x"
        return repr(tvm.script.from_source(text).ret_struct_info)

    assert result("R.Tensor(ndim=1)") == "R.Tensor((2,))"
    assert result('R.Tensor((2,), "int8")') == 'R.Tensor((2,), dtype="int8")'
    with pytest.warns(UserWarning, match="is ignored") as caught:
        assert result("R.Tensor((3,))") == "R.Tensor((2,))"
    assert caught[0].lineno == 2
    compat.uninstall()
    assert (
        repr(
            weft.parse(
                "@R.function\ndef f(x: R.Tensor((2,))) -> R.Tensor:\n    return x"
            ).ret_struct_info
        )
        == "R.Tensor"
    )


def test_a_kernel_that_a_pass_stops_calling_stays(tvm):
    steps = tvm.relax.transform
    text = "@R.function\ndef main():\n    return R.exp(R.const([0.0, 1.0]))"
    folded = steps.FoldConstant()(steps.LegalizeOps()(tvm.IRModule({"main": weft.parse(text)})))
    assert "call_tir" not in folded["main"].script() and sorted(folded) == ["main", "tir_exp"]


def test_new_axes_do_not_keep_a_shape_of_unknown_rank(tvm):
    shape = tvm.relax.Var("shape", tvm.relax.ShapeStructInfo())
    x = tvm.relax.Var("x", tvm.relax.TensorStructInfo(shape, "float32"))
    call = tvm.relax.BlockBuilder().normalize(tvm.relax.op.expand_dims(x, [1]))
    assert (call.struct_info.shape, call.struct_info.ndim) == (None, -1)


WITH_SPARE_PARTS = """
@I.ir_module
class Module:
    @R.function(private=True)
    def spare(x: R.Tensor((2,), "float32")):
        return x

    @R.function
    def main(x: R.Tensor((2,), "float32")):
        with R.dataflow():
            unused = R.exp(x)
            total = R.sum(x)
            R.output(total)
        return total
"""


@pytest.mark.parametrize(
    ("name", "functions", "keeps_unused"),
    [
        ("ExpandTupleArguments", ["main"], False),
        ("RemoveUnusedOutputs", ["main"], False),
        ("InlinePrivateFunctions", ["main"], True),
        ("FoldConstant", ["main", "spare"], False),
        ("LiftTransformParams", ["main", "spare"], True),
    ],
)
def test_passes_tidy_as_tvms_do(tvm, name, functions, keeps_unused):
    mod = getattr(tvm.relax.transform, name)()(tvm.script.from_source(WITH_SPARE_PARTS))
    assert (sorted(mod), "R.exp" in mod.script()) == (functions, keeps_unused)


def test_an_adjoint_has_no_unused_values(tvm):
    mod = tvm.relax.transform.Gradient("main")(tvm.script.from_source(WITH_SPARE_PARTS))
    assert "R.exp" in mod["main"].script() and "R.exp" not in mod["main_adjoint"].script()


def test_calls_take_the_keywords_of_both_releases(tvm):
    from tvm.relax import op

    info = tvm.relax.TensorStructInfo((2,), "float32")
    x, kernel = tvm.relax.Var("x", info), tvm.ir.GlobalVar("kernel")
    for make, keywords in [
        (lambda **k: op.call_tir(kernel, [x], **k), ("out_sinfo", "out_ty")),
        (lambda **k: op.call_dps_packed("f", [x], **k), ("out_sinfo", "out_ty")),
        (lambda **k: op.call_pure_packed("f", x, **k), ("sinfo_args", "ty_args")),
        (lambda **k: op.call_builtin_with_ctx("f", [x], **k), ("sinfo_args", "ty_args")),
        (lambda **k: op.invoke_closure(x, [x], **k), ("sinfo_args", "ty_args")),
    ]:
        for keyword in keywords:
            assert list(make(**{keyword: info}).sinfo_args) == [info]


@pytest.mark.parametrize("indices", [[1], [-2], [-1], [0, 0]], ids=str)
def test_a_packed_call_changes_only_arguments_that_it_has(tvm, indices):
    x = tvm.relax.Var("x", tvm.relax.TensorStructInfo((2,), "float32"))
    call = tvm.relax.op.call_inplace_packed(
        "f", x, inplace_indices=indices, sinfo_args=x.struct_info
    )
    with pytest.raises(tvm.TVMError, match="must name one or more of its 1 argument"):
        tvm.relax.BlockBuilder().normalize(call)
