from collections import Counter

import pytest

import weft
from support.passes import module
from weft import ops, passes
from weft.analysis import check_well_formed
from weft.builder import BlockBuilder
from weft.ir import assert_structural_equal, relax, tir
from weft.passes import NestedMsg

PROGRAM = """
    @R.function
    def main(x: VEC, c: R.Tensor((), "bool")):
        with R.dataflow():
            a = R.{0}(x)
            t = (a, x)
            y = t[0]
            R.output(y)
        if c:
            z = R.{0}(y)
        else:
            z = R.{0}(x)
        return z
"""


@passes.visitor
class Census(passes.PyExprVisitor):
    def __init__(self):
        self.seen = Counter()

    def visit_call_(self, call):
        self.seen[call.op.name] += 1
        super().visit_call_(call)

    def visit_dataflow_var_(self, var):
        self.seen[f"use {var.name_hint}"] += 1

    def visit_dataflow_var_def_(self, var):
        self.seen[f"def {var.name_hint}"] += 1


def test_a_visitor_reaches_blocks_and_branches():
    census = Census()
    census.visit_expr(module(PROGRAM.format("exp"))["main"])
    assert census.seen == {"exp": 3, "def a": 1, "def t": 1, "use a": 1, "use t": 1}


@passes.mutator
class Swap(passes.PyExprMutator):
    def __init__(self, make):
        self.make = make

    def visit_call_(self, call):
        return self.make(*self.visit_expr_post_order(call).args)


@pytest.mark.parametrize("name", ["tanh", "sum"])
def test_a_mutator_deduces_the_users_again(name):
    after = Swap(getattr(ops, name)).visit_expr(module(PROGRAM.format("exp"))["main"])
    assert_structural_equal(after, module(PROGRAM.format(name))["main"])


def test_nested_results_are_bound_and_keep_the_span():
    before = module(PROGRAM.format("exp"))["main"]
    after = Swap(lambda x: ops.exp(ops.negative(x))).visit_expr(before)
    check_well_formed(after)
    first, second, *_ = after.body.bindings
    assert first.value.span == second.value.span == before.body.bindings[0].value.span


def test_an_idle_mutator_returns_its_input():
    func = module(PROGRAM.format("exp"))["main"]
    assert passes.PyExprMutator().visit_expr(func) is func


def test_misuse_is_named():
    with pytest.raises(weft.WeftError, match=r"Swap\.visit_call_ must return an expression"):
        Swap(lambda x: None).visit_expr(module(PROGRAM.format("exp"))["main"])
    with pytest.raises(weft.WeftError, match="must inherit from PyExprMutator"):
        passes.mutator(Census)


def long_chain(length):
    builder, y = BlockBuilder(), relax.Var("x", relax.TensorStructInfo((4,), "float32"))
    with builder.function("main", [y]):
        for _ in range(length):
            y = builder.emit(ops.exp(y))
        builder.emit_func_output(y)
    return builder.get()


def test_length_causes_no_recursion():
    mod, census = long_chain(2000), Census()
    census.visit_expr(Swap(ops.tanh).visit_expr(mod["main"]))
    assert census.seen == {"tanh": 2000}
    assert len(passes.get_pipeline("fuse")(mod)["main"].body.bindings) == 8


KERNEL = """
@T.prim_func
def main(A: T.Buffer((4,), "int32")):
    for i in range(4):
        with T.block("b"):
            v = T.axis.spatial(4, i)
            A[v] = A[v] {} 2
"""


def test_kernels_have_visitors_and_mutators():
    @passes.mutator
    class AddToMul(passes.PyStmtExprMutator):
        def visit_add_(self, op):
            return self.visit_expr(op.a) * self.visit_expr(op.b)

    @passes.visitor
    class Loops(passes.PyStmtExprVisitor):
        seen = ()

        def visit_for_(self, op):
            self.seen += (op.loop_var.name,)
            super().visit_for_(op)

        def visit_buffer_load_(self, op):
            self.seen += (op.buffer.name,)

    func, loops = weft.parse(KERNEL.format("+")), Loops()
    after = func.with_body(AddToMul().visit_stmt(func.body))
    assert_structural_equal(after, weft.parse(KERNEL.format("*")))
    loops.visit_stmt(func.body)
    assert loops.seen == ("i", "A")
    order = []
    passes.post_order_visit(func.body, order.append)
    statements = [type(each) for each in order if isinstance(each, tir.Stmt)]
    assert statements == [tir.BufferStore, tir.Block, tir.For]


def test_nested_messages():
    vector = relax.TensorStructInfo((4,), "float32")
    info = relax.TupleStructInfo(
        [vector, relax.TupleStructInfo([relax.ObjectStructInfo(), vector])]
    )
    ones = NestedMsg.from_struct_info(info, lambda leaf: 1 if leaf is vector else None)
    assert ones[1][0].is_null and ones[1][0][5].is_null and ones[0].is_leaf
    partial = NestedMsg.nested([NestedMsg(10), NestedMsg()])
    total = ones.combine(partial, lambda a, b: a + b)
    assert list(total.map(str).leaves()) == ["11", "1"]
    with pytest.raises(weft.WeftError, match="one shape"):
        ones.combine(NestedMsg(1), max)

    value = relax.Var("t", info)
    parts = NestedMsg.from_expr(value, lambda leaf: leaf)
    assert_structural_equal(
        parts.to_expr(lambda leaf: leaf), relax.Tuple([value[0], tuple(value[1])])
    )
    changed = partial.transform(value, lambda leaf, _: ops.exp(leaf))
    assert_structural_equal(changed, relax.Tuple([ops.exp(value[0]), value[1]]))
    assert ones.map(lambda _: None).transform(value, None) is value


def test_a_mutator_may_remap_variables_and_use_the_rewriters_attribute_names():
    @passes.mutator
    class Bypass(passes.PyExprMutator):
        def __init__(self):
            self.mod = self.emit = self.keep = None

        def visit_var_binding_(self, binding):
            if binding.var.name_hint == "a":
                self.set_var_remap(binding.var, binding.value.args[0])
                self.dropped = binding.var
            else:
                super().visit_var_binding_(binding)

    def main(*lines):
        body = "".join(f"        {line}\n" for line in lines)
        return module(f"\n    @R.function\n    def main(x: VEC):\n{body}")["main"]

    bypass, before = Bypass(), main("a = R.exp(x)", "y = R.add(a, x)", "return y")
    assert_structural_equal(bypass.visit_expr(before), main("y = R.add(x, x)", "return y"))
    assert bypass.get_var_remap(bypass.dropped) is before.params[0]
    assert bypass.get_var_remap(before.params[0]) is None
