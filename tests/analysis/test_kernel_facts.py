import math

import pytest

import weft
from support.loop_nests import dense_relu, matmul, softmax
from support.passes import function
from weft import analysis
from weft.analysis.arith import Analyzer
from weft.analysis.narrowing import narrowed
from weft.dsl import T
from weft.ir import IRModule, assert_structural_equal, find_all, tir


@T.prim_func
def staged(A: T.Buffer((8, 4)), B: T.Buffer((8,)), C: T.Buffer((2,))):
    Whole = T.alloc_buffer((8,))
    for i in range(0, 8, 2):
        Row = T.decl_buffer((4,), "float16", scope="local")
        for j in range(4):
            Row[j] = T.Cast("float16", A[i, j] * A[i, j] + T.float32(1))
        if i < 4:
            Whole[i] = T.Cast("float32", Row[0] + Row[1] + Row[2])
        else:
            Whole[i] = T.Cast("float32", Row[0] + Row[1])
    for i in range(8):
        Wide = T.decl_buffer((3,), "float64", scope="local")
        with T.block("B"):
            vi = T.axis.spatial(8, i)
            T.evaluate(T.call_extern("int32", "look", C.data))
            B[vi] = Whole[vi] + T.Cast("float32", Wide[0])


def test_operations_are_counted():
    assert analysis.estimate_tir_flops(matmul) == 2 * 8 * 16 * 12
    assert analysis.estimate_tir_flops(staged.body) == 4 * (4 * 2 + 2) + 8
    assert analysis.estimate_tir_flops(softmax) == math.inf
    stated = softmax.with_attr("estimated_flops", 5)
    assert analysis.estimate_tir_flops(IRModule({"a": matmul, "b": stated})) == 3077


@pytest.mark.oracle
def test_operations_are_counted_as_tvm_does():
    from tvm.s_tir.analysis import estimate_tir_flops

    from support.cases import to_tvm

    mod = IRModule({"matmul": matmul})
    assert analysis.estimate_tir_flops(mod) == estimate_tir_flops(to_tvm(mod))


def test_the_anchor_is_the_costliest_reduction():
    assert analysis.find_anchor_block(IRModule({"f": dense_relu})).name_hint == "C"
    assert analysis.find_anchor_block(IRModule({"main": staged})) is None


def test_memory_that_is_not_held_at_once_is_not_added():
    assert analysis.calculate_allocated_bytes(staged) == {"main": {"global": 32, "local": 24}}


def test_the_statement_around_all_accesses():
    found = {b.name: s for b, s in analysis.detect_buffer_access_lca(staged).items()}
    first, inner, _ = find_all(staged.body, tir.For)
    assert (found["Whole"], found["Row"], found["A"]) == (None, first, inner)
    assert found["B"].name_hint == "B"


def test_accesses_through_pointers_are_listed_apart():
    (block,) = find_all(staged.body, tir.Block)
    buffers = {buffer.data: buffer for buffer in staged.buffers}

    def names(groups):
        return [[region.buffer.name for region in group] for group in groups]

    assert names(analysis.get_block_access_region(block, buffers)) == [[], ["B"], ["C"]]
    assert names(analysis.get_block_read_write_region(block, buffers)) == [["C"], ["C", "B"]]


def test_a_copy_shares_no_variable():
    copy = analysis.renew_defs(softmax)
    assert_structural_equal(copy, softmax)
    assert set(find_all(copy, tir.Var)).isdisjoint(find_all(softmax, tir.Var))
    assert analysis.verify_ssa(softmax)
    assert not analysis.verify_ssa(matmul.with_body(tir.seq([matmul.body, matmul.body])))


def test_purity_is_asserted():
    assert analysis.assert_pure_function(weft.parse("@T.prim_func\ndef f():\n    T.evaluate(0)"))
    with pytest.raises(AssertionError, match="writes memory that is not its own"):
        analysis.assert_pure_function(matmul)


def test_what_the_weights_decide():
    func = function(
        'x: R.Tensor(("n",), "float32"), w: VEC',
        'R.func_attr({"num_input": 1})',
        "a = w + w",
        'b = R.zeros([n], "float32")',
        'c = R.ones([4], "float32")',
        "y = (a, x + b)",
    )["main"]
    assert [var.name_hint for var in analysis.computable_at_compile_time(func)] == ["w", "a", "c"]
    sizes = analysis.collect_non_negative_expressions(func.ret_struct_info)
    assert [size.name for size in sizes] == ["n"]


def test_a_division_is_narrowed_only_if_its_operands_fit():
    i, analyzer = tir.Var("i", "int32"), Analyzer()
    wide = tir.cast(i, "int64") * 1000
    assert_structural_equal(narrowed(wide + 1, "int32", analyzer), i * 1000 + 1)
    assert_structural_equal(narrowed(wide // 7, "int32", analyzer), tir.cast(wide // 7, "int32"))
    analyzer.bind(i, tir.Range(0, 1000))
    assert_structural_equal(narrowed(wide // 7, "int32", analyzer), i * 1000 // 7)
