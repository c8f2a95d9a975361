import numpy as np
import pytest

import weft
from weft import ops
from weft.analysis import check_well_formed
from weft.dsl import I, R, T
from weft.ir import assert_structural_equal, find_all, relax
from weft.passes.graph.lowering.legalize_ops import LegalizeOps


def operators(mod):
    calls = find_all(mod["main"], relax.Call)
    return [call.op.name for call in calls]


@I.ir_module
class Twice:
    @R.function
    def main(x: R.Tensor(("n",), "float32"), y: R.Tensor(("n",), "float32")):
        with R.dataflow():
            a = R.add(x, y)
            b = R.add(y, a)
            c = R.multiply(b, R.const(2.0))
            R.output(c)
        return c


def test_equal_calls_share_a_kernel_and_scalars_are_written_into_it():
    @I.ir_module
    class Expected:
        @R.function
        def main(x: R.Tensor(("n",), "float32"), y: R.Tensor(("n",), "float32")):
            n = T.int64()
            with R.dataflow():
                a = R.call_tir(Expected.add, (x, y), R.Tensor((n,), "float32"))
                b = R.call_tir(Expected.add, (y, a), R.Tensor((n,), "float32"))
                c = R.call_tir(Expected.multiply, (b,), R.Tensor((n,), "float32"))
                R.output(c)
            return c

        @T.prim_func(private=True)
        def add(a: T.handle, b: T.handle, c: T.handle):
            T.func_attr({"tir.noalias": True})
            n = T.int64()
            A = T.match_buffer(a, (n,))
            B = T.match_buffer(b, (n,))
            C = T.match_buffer(c, (n,))
            for i in range(n):
                with T.block("T_add"):
                    vi = T.axis.spatial(n, i)
                    C[vi] = A[vi] + B[vi]

        @T.prim_func(private=True)
        def multiply(a: T.handle, b: T.handle):
            T.func_attr({"tir.noalias": True})
            n = T.int64()
            A = T.match_buffer(a, (n,))
            B = T.match_buffer(b, (n,))
            for i in range(n):
                with T.block("T_multiply"):
                    vi = T.axis.spatial(n, i)
                    B[vi] = A[vi] * T.float32(2)

    after = LegalizeOps()(Twice)
    assert_structural_equal(after, Expected)
    assert_structural_equal(LegalizeOps()(after), Expected)
    assert [b.value.span for b in after["main"].body.bindings] == [
        b.value.span for b in Twice["main"].body.bindings
    ]


def test_override_may_give_operators_itself_among_them():
    def negated_sum(builder, call):
        total = builder.emit(ops.add(*call.args))
        return ops.negative(total)

    after = LegalizeOps({"relax.add": negated_sum, "multiply": lambda _, call: call})(Twice)
    check_well_formed(after)
    assert operators(after) == ["call_tir"] * 4 + ["multiply"]
    x, y = np.float32([1, 2]), np.float32([5, 3])
    np.testing.assert_array_equal(weft.interpret(after)["main"](x, y), -(y - (x + y)) * 2)


def test_skipped_operators_stay():
    assert operators(LegalizeOps(skip_ops=["relax.add"])(Twice)) == ["add", "add", "call_tir"]


def test_unknown_sizes_get_names_but_an_unknown_rank_stays():
    @I.ir_module
    class Vague:
        @R.function
        def main(x: R.Tensor(ndim=2, dtype="float32"), y: R.Tensor(dtype="float32")):
            return (R.sum(R.exp(x), axis=0), R.exp(y))

    with pytest.warns(UserWarning, match="R.exp stays"):
        after = LegalizeOps(enable_warning=True)(Vague)
    check_well_formed(after)
    assert operators(after) == ["call_tir", "call_tir", "exp"]
    x = np.float32([[0, 1, 2], [3, 4, 5]])
    np.testing.assert_allclose(weft.interpret(after)["main"](x, x)[0], np.exp(x).sum(0), 1e-6)


def test_scalars_without_symbolic_values_may_be_negative():
    @I.ir_module
    class Scalars:
        @R.function
        def main(x: R.Tensor((6,), "int64"), i: R.Prim("int64"), j: R.Prim("int64")):
            return (R.strided_slice(x, [0], [i], [j]), R.add(x, R.multiply(i, j)), R.arange(i, j))

    after = LegalizeOps()(Scalars)
    check_well_formed(after)
    results = weft.interpret(after)["main"](np.arange(6), -4, -1)
    assert [each.tolist() for each in results] == [[2, 3, 4], [4, 5, 6, 7, 8, 9], [-4, -3, -2]]
