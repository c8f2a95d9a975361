"""IR that no ordinary script gives, but that is well formed, also reads back exactly."""

import pytest

from weft.analysis import check_well_formed
from weft.dsl import ParseError, parse
from weft.ir import GlobalVar, IRError, IRModule, assert_structural_equal, relax, tir
from weft.ir.nesting import MAX_NESTING
from weft.printer import PrintError

A = tir.decl_buffer((4,), "int32", "A")
n = tir.Var("n")
size = tir.Var("size", is_size_var=True)
wide = tir.Var("wide", "int64")
VECTOR = relax.TensorStructInfo((4,), "float32")


def round_trip(program):
    check_well_formed(program)
    text = program.script()
    again = parse(text)
    assert_structural_equal(program, again)
    assert again.script() == text


def kernel(*body, **attrs):
    return tir.PrimFunc([A, n], tir.seq(body), attrs=attrs)


def store(value):
    return tir.BufferStore(A, value, [0])


def nested(wrap, innermost, depth):
    for _ in range(depth):
        innermost = wrap(innermost)
    return innermost


def let(body):
    var = tir.Var("x")
    return tir.Let(var, n, tir.Add(var, body))


WRAPPERS = {
    "left": lambda x: tir.Add(x, n),
    "right": lambda x: tir.Sub(n, x),
    "by zero": lambda x: tir.Mul(tir.Max(n, x), 0),
    "choice": lambda x: tir.if_then_else(n > 1, n, x),
    "load": lambda x: A[x],
    "let": let,
    "lanes": lambda x: tir.Shuffle([tir.Broadcast(x, 2)], [0]),
}


@pytest.mark.parametrize("name", WRAPPERS)
def test_an_expression_of_any_depth(name):
    deep = nested(WRAPPERS[name], n, 6000 if name == "left" else 250)
    round_trip(kernel(store(deep)))
    with pytest.raises(PrintError, match="cannot spell an expression that is nested"):
        kernel(store(deep)).script(dialect="current")


def test_deep_expressions_in_a_lambda_and_in_a_signature():
    deep = nested(lambda x: tir.Max(wide, x), wide + 1, 250)
    round_trip(kernel(layout=tir.IndexMap([wide], [deep])))
    x = relax.Var("x", relax.TensorStructInfo((wide, deep), "float32"))
    round_trip(relax.Function([x], x, x.struct_info))


@pytest.mark.parametrize(
    "value",
    ['T.part(1, "int32") + T.part(1, "int32"), n', 'T.part(1, "int64"), n', "n, n"],
    ids=["twice", "dtype", "unused"],
)
def test_each_part_is_used_once(value):
    with pytest.raises(ParseError, match="part 1"):
        parse(f"@T.prim_func\ndef f(n: T.int32):\n    T.evaluate(T.assemble({value}))")


def branches(depth):
    condition = relax.Var("c", relax.TensorStructInfo((), "bool"))

    def wrap(body):
        result = relax.Var("y", condition.struct_info)
        choice = relax.If(condition, body, condition, result.struct_info)
        block = relax.BindingBlock([relax.VarBinding(result, choice)])
        return relax.SeqExpr([block], result, result.struct_info)

    return relax.Function([condition], nested(wrap, condition, depth), condition.struct_info)


def tuples(depth):
    x = relax.Var("x", nested(lambda info: relax.TupleStructInfo([info]), VECTOR, depth))
    return relax.Function([x], x, x.struct_info)


DEEP_VALUE = nested(let, n, 100)
NESTS = {
    "loops": lambda depth: kernel(nested(lambda s: tir.While(n > 0, s), store(DEEP_VALUE), depth)),
    "elifs": lambda depth: kernel(
        nested(lambda s: tir.IfThenElse(n > 0, store(1), s), store(DEEP_VALUE), 5 * depth - 4)
    ),
    "branches": lambda depth: branches(depth + 1),
    "tuples": lambda depth: tuples(depth + 1),
}


@pytest.mark.parametrize("name", NESTS)
def test_other_nesting_reads_back_up_to_its_limit(name):
    round_trip(IRModule({"f": NESTS[name](MAX_NESTING)}))
    with pytest.raises(IRError, match="past the limit of 90 levels"):
        check_well_formed(NESTS[name](MAX_NESTING + 1))


def block(var, kind=tir.IterKind.SPATIAL, tag=""):
    axis = tir.IterVar(tir.Range(0, 4), var, kind, tag)
    return tir.Block("b", [axis], [n], store(var))


thread = tir.Var("thread")
STATEMENTS = {
    **{
        f"size in a {kind.value} loop": tir.For(
            size, 0, 4, kind, store(size), "threadIdx.x" if kind.value[0] == "t" else None
        )
        for kind in tir.ForKind
    },
    "size as an axis": block(size),
    "size as a thread": tir.LaunchThread(size, "threadIdx.x", 4, store(size)),
    "thread as an axis": block(thread, tir.IterKind.THREAD, "threadIdx.x"),
    "attribute of a thread": tir.AttrStmt(
        tir.IterVar(None, thread, tir.IterKind.THREAD, "blockIdx.x"),
        "thread_extent",
        4,
        store(thread),
    ),
    "attribute of no buffer": tir.AttrStmt(tir.decl_buffer((2,)), "note", 1, store(1)),
    "current key": tir.AttrStmt(0, "tirx.note", 1, store(1)),
    "allocation of a loaded size": tir.seq(
        [tir.AllocBuffer(tir.decl_buffer((A[0],))), tir.AllocBuffer(tir.decl_buffer((2,)))]
    ),
}


@pytest.mark.parametrize("name", STATEMENTS)
def test_statements(name):
    round_trip(kernel(STATEMENTS[name]))


@pytest.mark.parametrize(
    "value",
    [
        tir.IndexMap([size], [size + 1]),
        tir.IndexMap([thread, wide], [wide, thread]),
        tir.IndexMap([wide], [wide], tir.IndexMap([thread], [thread])),
        tir.CommReducer([size], [thread], [size + thread], [0]),
    ],
)
def test_lambdas_with_special_variables(value):
    round_trip(kernel(value=value))


def test_the_current_spelling_of_an_attribute_is_the_same_attribute():
    func = kernel().with_attr("tirx.noalias", True)
    assert dict(func.attrs) == {"tir.noalias": True}
    assert not func.without_attr("tirx.noalias").attrs
    round_trip(IRModule({"f": func}, {"tirx.note": 1, "entry": GlobalVar("f")}))


@pytest.mark.parametrize("callee", ['R.ExternFunc("f")', "Module.external", "g"])
def test_calls_with_results_and_odd_keywords(callee):
    module = parse(f"""
@I.ir_module
class Module:
    external = R.ExternFunc("f")

    @R.function(pure=False)
    def main(x: R.Tensor((4,), "float32")):
        g = R.ExternFunc("f")
        y = {callee}(x, sinfo_args=R.Tensor((2,), "int8"), **{{"a.b": 1, "class": 2}})
        return y
""")
    assert module["main"].ret_struct_info.dtype == "int8"
    round_trip(module)


def test_what_no_script_could_say_cannot_be_built():
    with pytest.raises(IRError, match="only a handle"):
        tir.Var("p", "int32", tir.PointerType("int8"))
