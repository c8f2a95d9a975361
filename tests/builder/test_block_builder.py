import numpy as np
import pytest

import weft
from weft import analysis, ops, parse
from weft.builder import BlockBuilder, te
from weft.ir import IRError, IRModule, ShapeError, assert_structural_equal, relax, tir

n = tir.Var("n", "int64")
x = relax.Var("x", relax.TensorStructInfo([n, 4]))
DATA = np.arange(12, dtype="float32").reshape(3, 4)


def built(make, params=(x,)):
    builder = BlockBuilder()
    with builder.function("main", params):
        builder.emit_func_output(make(builder))
    mod = builder.finalize()
    analysis.check_well_formed(mod)
    return mod


def test_nested_operands_are_bound_once_each():
    def make(builder):
        with builder.dataflow():
            shared = ops.exp(x)
            return builder.emit_output((shared * shared, builder.emit(shared + x)))

    expected = """
@R.function
def main(x: R.Tensor(("n", 4), "float32")):
    with R.dataflow():
        a = R.exp(x)
        b = a + x
        c = a * a
        d = (c, b)
        R.output(d)
    return d
"""
    assert_structural_equal(built(make)["main"], parse(expected))


def test_a_nested_operand_is_computed_again_after_an_effect():
    def make(builder):
        shared = ops.exp(x)
        before = builder.emit(-shared)
        builder.emit(relax.ExternFunc("overwrite")(x))
        return before + shared

    builder = BlockBuilder()
    with builder.function("main", [x], pure=False):
        builder.emit_func_output(make(builder))
    assert builder.get().script().count("R.exp(x)") == 2


def test_sizes_from_a_cast_end_with_their_scope():
    m = tir.Var("m", "int64")
    mod = built(
        lambda b: (b.match_cast(x, relax.TensorStructInfo([m, 4])), b.match_cast(x, x.struct_info))
    )
    expected = relax.TupleStructInfo([relax.TensorStructInfo(ndim=2), x.struct_info])
    assert_structural_equal(mod["main"].ret_struct_info, expected)


def test_a_cast_that_ends_both_branches_gives_the_shape_and_stays():
    func = parse("""
@R.function
def main(c: R.Prim("bool"), v: R.Tensor(dtype="float32")):
    if c:
        y = R.match_cast(v, R.Tensor((4,), "float32"))
    else:
        y = R.match_cast(v, R.Tensor((4,), "float32"))
    return y
""")
    assert_structural_equal(func.ret_struct_info, relax.TensorStructInfo([4]))
    with pytest.raises(weft.WeftError):
        weft.interpret(func)(True, np.zeros(5, "float32"))


def test_an_annotation_is_checked_and_then_wins():
    def make(builder):
        with pytest.raises(ShapeError, match="axis 1 is 4, not 5"):
            builder.emit(ops.exp(x), struct_info=relax.TensorStructInfo([n, 5]))
        with pytest.raises(ShapeError, match="can never be cast"):
            builder.match_cast(x, relax.TensorStructInfo([n + 1, 4]))
        return builder.emit(ops.exp(x), struct_info=relax.ObjectStructInfo())

    assert isinstance(built(make)["main"].ret_struct_info, relax.ObjectStructInfo)


def test_normalising_hand_built_ir():
    y, z = relax.Var("y"), relax.Var("z")
    nested = relax.SeqExpr([relax.BindingBlock([relax.VarBinding(y, ops.exp(x))])], y + y)
    func = relax.Function(
        [x], relax.SeqExpr([relax.BindingBlock([relax.VarBinding(z, nested)])], -z)
    )
    expected = """
@R.function(private=True)
def main(x: R.Tensor(("n", 4), "float32")):
    y = R.exp(x)
    total = y + y
    z = total
    return R.negative(z)
"""
    assert_structural_equal(BlockBuilder().normalize(func), parse(expected))


def test_the_builder_recovers_after_an_error():
    builder = BlockBuilder()
    with (
        pytest.raises(ShapeError, match=r"`x` is R\.Tensor"),
        builder.function("bad", [x]),
        builder.dataflow(),
    ):
        builder.emit(ops.matmul(x, relax.const(np.zeros((5, 2), "float32"))))
    with pytest.raises(IRError, match="no block is open"):
        builder.emit(x)
    with pytest.raises(IRError, match="has no result"), builder.function("bad", [x]):
        pass
    with builder.function("main"):
        builder.emit_func_output(ops.exp(x), [x])
    assert list(builder.get()) == ["main"]
    assert_structural_equal(builder.get()["main"].ret_struct_info, x.struct_info)


def test_equal_kernels_are_added_once_and_others_get_new_names():
    def scale(a, factor):
        return te.compute(a.shape, lambda i, j: a[i, j] * factor)

    def make(builder):
        return builder.emit_te(
            scale, builder.emit_te(scale, builder.emit_te(scale, x, 2.0), 2.0), 3.0
        )

    mod = built(make)
    assert sorted(mod) == ["main", "scale", "scale1"]
    np.testing.assert_array_equal(weft.interpret(mod)["main"](DATA), DATA * 12)


def test_sizes_and_scalars_that_no_shape_gives_reach_the_kernel():
    k = tir.Var("k", "int64")
    shape, offset = (
        relax.Var("s", relax.ShapeStructInfo([k])),
        relax.Var("o", relax.PrimStructInfo("float32")),
    )

    def pad(a, extra, value):
        rows = a.shape[0]
        return te.compute(
            (rows + extra[0],), lambda i: tir.if_then_else(i < rows, a[i, 0], value)
        ), a

    mod = built(lambda builder: builder.emit_te(pad, x, shape, offset), [x, shape, offset])
    padded, copy = weft.interpret(mod)["main"](DATA, (2,), 0.5)
    np.testing.assert_array_equal(padded, [0, 4, 8, 0.5, 0.5])
    np.testing.assert_array_equal(copy, DATA)


def test_a_kernel_needs_known_shapes():
    unknown = relax.Var("u", relax.TensorStructInfo(ndim=2))
    with pytest.raises(ShapeError, match="match_cast"):
        built(lambda builder: builder.emit_te(lambda a: a, unknown), [unknown])


def test_finalize_names_public_functions_by_their_symbols():
    identity = relax.Function([x], x, x.struct_info)
    builder = BlockBuilder(IRModule({"run": identity}))
    with builder.function("main", [x]):
        builder.emit_func_output(relax.GlobalVar("run")(x))
    builder.update_func("main", builder.get()["main"].with_attr("global_symbol", "run"))
    mod = builder.finalize()
    assert [each.name_hint for each in analysis.called_global_vars(mod["run"])] == ["run1"]
    assert mod["run1"] is identity


KERNEL = """
@T.prim_func
def f(a: T.handle, b: T.handle{parameter}):
    n = T.int32()
    A = T.match_buffer(a, ({n},), "int32")
    B = T.match_buffer(b, ({twice},), "int32")
    for i in range({n}):
        B[i + {n}] = A[i] * {k}
"""
GENERAL = KERNEL.format(parameter=", k: T.int32", n="n", twice="n * 2", k="(k + 1)")


def test_specialize_folds_what_becomes_constant():
    func = parse(GENERAL)
    a, _, k = func.params
    special = func.specialize({a: tir.decl_buffer([8], "int32"), k: 2})
    assert_structural_equal(special, parse(KERNEL.format(parameter="", n=8, twice=16, k=3)))


def test_specialize_refuses_what_cannot_hold():
    func = parse(GENERAL)
    a, b, k = func.params
    eight = tir.decl_buffer([8], "int32")
    for values in ({a: eight, b: eight}, {a: tir.decl_buffer([8])}, {k: eight}, {a: 3}, {n: 3}):
        with pytest.raises(IRError):
            func.specialize(values)


def test_the_current_builder_is_that_of_the_open_function():
    builder = BlockBuilder()
    with pytest.raises(IRError, match="outside the dataflow block"), builder.function("f", [x]):
        assert BlockBuilder.current() is builder
        with builder.dataflow():
            local = builder.emit(x + x)
        builder.emit_func_output((x, local))
    assert BlockBuilder.current() is None
    with builder.testing_scope([n]):
        assert_structural_equal(builder.emit(x + x).struct_info, x.struct_info)
    assert not list(builder.get().items())


@pytest.mark.parametrize(
    "mistake",
    [
        lambda builder: builder.add_func(3, "f"),
        lambda builder: builder.update_func("f", x),
        lambda builder: builder.match_cast(x, (2, 4)),
    ],
)
def test_arguments_of_the_wrong_kind_are_named(mistake):
    with pytest.raises(IRError, match=r"not (to )?(int|Var|tuple)"):
        built(mistake)


@pytest.mark.parametrize("as_tuple", [False, True])
def test_a_dataflow_variable_that_was_made_an_output_can_be_the_result(as_tuple):
    builder, x = BlockBuilder(), relax.Var("x", relax.TensorStructInfo((2,), "int32"))
    with builder.function("main", [x]):
        with builder.dataflow():
            y = builder.emit(x + x)
            builder.emit_output((x, y) if as_tuple else y)
        builder.emit_func_output(y)
    weft.analysis.check_well_formed(builder.get())
    assert weft.interpret(builder.get())["main"](np.array([1, 2], "int32")).tolist() == [2, 4]
