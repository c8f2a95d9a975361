"""TVM's nested statements, their constructors and their visitors, on Weft's flat IR."""

import textwrap

import numpy as np
import pytest

import weft
from weft.dsl import T
from weft.ir import assert_structural_equal


@T.prim_func(private=True)
def blocks(A: T.Buffer((8,), "float32"), B: T.Buffer((8,), "float32")):
    Y = T.alloc_buffer((8,), "float32")
    for i in T.parallel(10, annotations={"level": 3}):
        with T.block("Y"):
            vi = T.axis.spatial(8, i)
            T.where(i < 8)
            Y[vi] = T.exp(A[vi])
    for i in range(8):
        with T.block("B"):
            vi = T.axis.spatial(8, i)
            B[vi] = Y[vi]


@T.prim_func(private=True)
def scoped(A: T.Buffer((4,), "int32")):
    A[0] = 1
    x = A[0] + 1
    assert x > 0, "positive"
    A[1] = x
    A[2] = x


def test_blocks_have_a_root_and_are_realized(tvm):
    tir = tvm.tir
    root = blocks.body.block
    assert (root.name_hint, [each.name for each in root.alloc_buffers]) == ("root", ["Y"])
    loop = root.body[0]
    assert loop.kind == tir.ForKind.PARALLEL == 1 and loop.annotations["level"].value == 3
    realize = loop.body
    assert isinstance(realize, tir.BlockRealize) and not isinstance(realize.block, tir.BlockRealize)
    assert realize.block.iter_vars[0].iter_type == tir.IterVar.DataPar
    assert realize.block.body.value.op == tvm.ir.Op.get("tir.exp")
    assert root.body[1].body.predicate.value == 1 and loop.loop_var.dtype.bits == 32
    assert_structural_equal(blocks.with_body(blocks.body), blocks)


def test_a_block_is_rebuilt_from_its_attributes(tvm):
    def rebuilt(realize):
        old = realize.block
        parts = old.iter_vars, old.reads, old.writes, old.name_hint, old.body, old.init
        block = tvm.tir.Block(*parts, old.alloc_buffers, old.match_buffers, old.annotations)
        return (
            block
            if old.name_hint == "Y"
            else tvm.tir.BlockRealize(realize.iter_values, True, block)
        )

    body = tvm.tir.stmt_functor.ir_transform(blocks.body, None, rebuilt, ["tir.Block"])
    assert body is not blocks.body
    assert_structural_equal(blocks.with_body(body), blocks)
    assert_structural_equal(body.replace(body=body.body), body)


def test_statements_have_bodies(tvm):
    tir = tvm.tir
    first, let = scoped.body
    assert isinstance(let, tir.LetStmt) and not isinstance(let, tir.SeqStmt)
    assert isinstance(let.body, tir.AssertStmt) and let.body.message.value == "positive"
    assert len(let.body.body) == 2
    check = tir.AssertStmt(let.body.condition, tir.StringImm("positive"), let.body.body)
    body = tir.SeqStmt([first, tir.LetStmt(let.var, let.value, check)])
    assert_structural_equal(tir.PrimFunc(scoped.params, body), scoped)
    with pytest.raises(tvm.TVMError, match="a body is a statement"):
        tir.AssertStmt(let.body.condition, "positive", "ValueError")


def test_the_current_version_keeps_statements_flat(tvm):
    from tvm import tirx

    assert len(scoped.body) == 5 and isinstance(scoped.body[1], tirx.Bind)
    check = tirx.AssertStmt(tirx.StringImm("ValueError"), tirx.const(True), [tirx.StringImm("no")])
    assert (check.error_kind.value, check.message_parts[0].value) == ("ValueError", "no")


def test_a_callback_sees_each_statement_with_its_body(tvm):
    def inlined(let):
        return tvm.tir.stmt_functor.substitute(let.body, {let.var: 2})

    body = tvm.tir.stmt_functor.ir_transform(scoped.body, None, inlined, ["tir.LetStmt"])
    array = np.zeros(4, "int32")
    weft.interpret(scoped.with_body(body))(array)
    assert array.tolist() == [1, 2, 2, 0] and "x" not in body.script()


def test_visitors_have_tvms_methods(tvm):
    @tvm.tir.functor.visitor
    class Log(tvm.tir.PyStmtExprVisitor):
        def __init__(self):
            self.seen = []

        def visit_block_(self, op):
            self.seen.append(op.name_hint)
            super().visit_block_(op)

        def visit_let_stmt_(self, op):
            self.seen.append(op.var.name)
            self.visit_stmt(op.body)

        def visit_buffer_store_(self, op):
            self.seen.append(op.buffer.name.lower())

    @tvm.tir.functor.mutator
    class Serial(tvm.tir.PyStmtExprMutator):
        def visit_for_(self, op):
            body = self.visit_stmt(op.body)
            return tvm.tir.For(op.loop_var, op.min, op.extent, 0, body, None, op.annotations)

        def visit_call_(self, op):
            return tvm.tir.Call(op.dtype, tvm.ir.Op.get("tir.tanh"), op.args)

    log = Log()
    log.visit_stmt(blocks.body)
    log.visit_stmt(scoped.body)
    assert log.seen == ["root", "Y", "y", "B", "b", "a", "x", "a", "a"]
    expected = blocks.script().replace("T.parallel", "T.serial").replace("T.exp", "T.tanh")
    assert_structural_equal(
        blocks.with_body(Serial().visit_stmt(blocks.body)), weft.parse(expected)
    )


def test_the_ir_builder_makes_a_kernel(tvm):
    ib, n = tvm.tir.ir_builder.create(), tvm.te.size_var("n")
    source, out = tvm.tir.decl_buffer((n, 2), "int32"), ib.pointer("int32", "out")
    with ib.for_range(0, n * 2, name="i") as i:
        steps = ib.allocate("int32", 1, scope="local")
        steps[0] = 0
        value = ib.let("value", ib.buffer_ptr(source)[i])
        with ib.while_loop(steps[0] * steps[0] < value):
            steps[0] += 1
        with ib.if_scope(i % 2 == 0):
            out[i] = steps[0]
        with ib.else_scope():
            out[i] = -1
    body = ib.get()
    assert isinstance(body.body, tvm.tir.Allocate) and body.body.extents[0].value == 1
    assert isinstance(body.body.body[0], tvm.tir.BufferStore)
    result = np.zeros(4, "int32")
    tvm.build(tvm.tir.PrimFunc([source, out], body))(np.int32([[9, 1], [17, 1]]), result)
    assert result.tolist() == [3, -1, 5, -1]


def test_a_threads_extent_launches_it(tvm):
    ib, thread = tvm.tir.ir_builder.create(), tvm.te.thread_axis("threadIdx.x")
    ib.scope_attr(thread, "thread_extent", 4)
    ib.emit(thread + 1)
    launch = ib.get()
    assert isinstance(launch, tvm.tir.AttrStmt) and isinstance(launch, weft.ir.tir.LaunchThread)
    assert (launch.attr_key, launch.node.thread_tag) == ("thread_extent", "threadIdx.x")


def test_index_maps(tvm):
    blocked = tvm.tir.IndexMap.from_func(lambda i: [i // 4, i % 4], index_dtype="int32")
    assert [int(each) for each in blocked.map_shape([14])] == [4, 4]
    joined = tvm.tir.IndexMap.from_func(lambda a, b: [4 * a + b], index_dtype="int32")
    assert blocked.inverse([16]).is_equivalent_to(joined) and not blocked.is_equivalent_to(joined)
    array = tvm.runtime.tensor(np.arange(8))
    np.testing.assert_equal(blocked.map_tensor(array).numpy(), np.arange(8).reshape(2, 4))
    with pytest.raises(tvm.TVMError, match="no inverse"):
        blocked.inverse([14])


def test_the_analyzer_takes_tvms_arguments(tvm):
    analyzer, x = tvm.arith.Analyzer(), tvm.te.var("x", "int64")
    assert analyzer.const_int_bound(x).max_value == tvm.arith.ConstIntBound.POS_INF
    for bounds in ((0, 9), (-5, 20)):
        analyzer.update(x, tvm.arith.ConstIntBound(*bounds), override=True)
        assert tuple(analyzer.const_int_bound(x * 2)) == (2 * bounds[0], 2 * bounds[1])
    assert analyzer.can_prove(x < 21, tvm.arith.ProofStrength.SYMBOLIC_BOUND)
    assert tuple(analyzer.modular_set(x * 4 + 6)) == (4, 2)


def test_the_inverse_of_a_padding_map_says_where_the_padding_is(tvm):
    shifted = tvm.tir.IndexMap.from_func(lambda i: ((i + 1) // 4, (i + 1) % 4))
    inverse, is_padding = shifted.non_surjective_inverse([14])
    simplify = tvm.arith.Analyzer().simplify
    for place in range(16):
        at = dict(zip(inverse.initial_indices, divmod(place, 4), strict=True))
        index, padded = tvm.tir.stmt_functor.substitute((*inverse.final_indices, is_padding), at)
        assert (int(simplify(index)), bool(simplify(padded))) == (place - 1, place in (0, 15))


def test_simplify_and_unroll_give_what_tvms_give(tvm):
    def kernel(*lines):
        head = "@T.prim_func\ndef main(A: T.Buffer((4,), 'int32'), n: T.int32):"
        return tvm.IRModule({"main": tvm.script.from_source("\n  ".join([head, *lines]))})

    before = kernel("for i in range(2):", "  if n + 1 > n:", "    A[i] = i", "A[3] = A[1 + 2]")
    # `n + 1` may wrap, so the test stays.
    simplified = kernel("for i in range(2):", "  if n < n + 1:", "    A[i] = i")
    unrolled = kernel("if n < n + 1:", "  A[0] = 0", "if n < n + 1:", "  A[1] = 1")
    tvm.ir.assert_structural_equal(tvm.tir.transform.Simplify()(before), simplified)
    with tvm.transform.PassContext(config={"tir.UnrollLoop": {"auto_max_step": 2}}):
        tvm.ir.assert_structural_equal(tvm.tir.transform.UnrollLoop()(simplified), unrolled)


def test_a_buffers_offsets_and_flat_view(tvm):
    x, buffer = tvm.tir.Var("x", "int32"), tvm.tir.decl_buffer((2, 3, 4), axis_separators=[1])
    assert tvm.tir.decl_buffer((8, 4)).offset_of([x // 4, x % 4])[0].same_as(x)
    assert [int(size) for size in buffer.get_flattened_buffer().shape] == [2, 12]


def test_a_stage_has_the_tag_of_its_scope(tvm):
    x = tvm.te.placeholder((2,))
    with tvm.te.tag_scope("copy"):
        inside = tvm.te.compute((2,), x.__call__)
    assert (inside.op.tag, tvm.te.compute((2,), x.__call__, tag="own").op.tag) == ("copy", "own")


def kernel(body, params='A: T.Buffer((16,), "int32"), n: T.int32'):
    lines = textwrap.indent(textwrap.dedent(body), "    ")
    return weft.IRModule({"main": weft.parse(f"@T.prim_func\ndef main({params}):{lines}")})


@pytest.mark.parametrize(
    ("name", "before", "expected"),
    [
        (
            "Simplify",
            """
            for i in range(16):
                if i == 5:
                    if i != 6:
                        A[i] = T.if_then_else(i == 5, i, 0)
                if i != n:
                    if i == n:
                        A[i] = 1
                    else:
                        A[i] = 2
            """,
            """
            for i in range(16):
                if i == 5:
                    A[i] = i
                if i != n:
                    A[i] = 2
            """,
        ),
        (
            "Simplify",
            """
            for i in range(4):
                j = i + 2
                old = A[0]
                A[0] = j + 1
                A[j] = old
            """,
            """
            for i in range(4):
                old = A[0]
                A[0] = i + 3
                A[i + 2] = old
            """,
        ),
        (
            "HoistIfThenElse",
            """
            for i in range(16):
                if n > 0:
                    A[i] = 1
            """,
            """
            if 0 < n:
                for i in range(16):
                    A[i] = 1
            """,
        ),
        (
            "LowerOpaqueBlock",
            """
            for i in T.thread_binding(16, "threadIdx.x"):
                A[i] = 1
            """,
            """
            i = T.launch_thread("threadIdx.x", 16)
            A[i] = 1
            """,
        ),
    ],
)
def test_loop_passes_give_tvms_forms(tvm, name, before, expected):
    result = getattr(tvm.tir.transform, name)()(kernel(before))
    tvm.ir.assert_structural_equal(result, kernel(expected))


def test_flat_indices_stay_narrow(tvm):
    body = """
    spare = T.allocate([2, 3], "int32", "global")
    for i, j in T.grid(4, 4):
        A[i, j] = 1
    """
    text = tvm.tir.transform.FlattenBuffer()(kernel(body, 'A: T.Buffer((4, 4), "int32")')).script()
    assert "[i * 4 + j] = 1" in text and "int64" not in text and "allocate([6]" in text


def test_a_declared_buffer_equals_an_allocation_and_its_whole_view(tvm):
    def allocating(*lines):
        return kernel("".join(f"\n{line}" for line in (*lines, "B[0] = 1")))

    short = allocating('B = T.decl_buffer([8], "int32")')
    view = 'B = T.decl_buffer([8], "int32", data=d)'
    whole, part = (allocating(f'd = T.allocate([{n}], "int32", "global")', view) for n in (8, 9))
    assert tvm.ir.structural_equal(short, whole) and not tvm.ir.structural_equal(short, part)
    assert tvm.ir.structural_hash(short) == tvm.ir.structural_hash(whole)
    tvm.testing.CompareBeforeAfter().test_compare(short, whole, lambda mod: mod)
