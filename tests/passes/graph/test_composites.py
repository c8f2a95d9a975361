import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import weft
from support.graphs import assert_same_results, graph
from weft.ir import IRModule, assert_structural_equal, relax
from weft.passes.graph.fusion.fuse_by_pattern import FuseOpsByPattern
from weft.passes.graph.fusion.merge_composites import MergeCompositeFunctions
from weft.passes.patterns import is_op, parse_pattern, wildcard


def module(body, outputs="z"):
    return IRModule.from_expr(graph(body, outputs, x=("n", 2)))


def table(**texts):
    return [(name.replace("_", "."), parse_pattern(text).pattern) for name, text in texts.items()]


def steps(mod):
    """What `main` does: each operator's name, or the mark of the function that it calls."""

    def describe(call):
        if isinstance(call.op, relax.Operator):
            return call.op.name
        return mod[call.op].attrs.get("Composite") or mod[call.op].attrs["Codegen"]

    calls = [b.value for b in mod["main"].body.bindings if isinstance(b.value, relax.Call)]
    return " ".join(map(describe, calls))


def test_a_match_becomes_a_codegen_function():
    before = module('z = R.exp(x + R.const([1, 2], "float32"))')
    expected = weft.parse("""
@I.ir_module
class Expected:
    @R.function
    def fused_relax_add_relax_exp_lib(x: R.Tensor(("n", 2), "float32")):
        R.func_attr({"Codegen": "lib"})
        @R.function
        def local(y: R.Tensor(("m", 2), "float32")):
            R.func_attr({"Composite": "lib.shifted"})
            with R.dataflow():
                z = R.exp(y + R.const([1, 2], "float32"))
                R.output(z)
            return z
        return local(x)
    @R.function
    def main(x: R.Tensor(("n", 2), "float32")):
        with R.dataflow():
            z = Expected.fused_relax_add_relax_exp_lib(x)
            R.output(z)
        return z
""")
    patterns = table(lib_shifted="exp(add(_, const))")
    after = FuseOpsByPattern(patterns, annotate_codegen=True)(before)
    assert_structural_equal(after, expected)
    assert_structural_equal(MergeCompositeFunctions()(FuseOpsByPattern(patterns)(before)), expected)
    assert_same_results(before, after)
    unbound = FuseOpsByPattern(patterns, bind_constants=False)(before)
    assert len(unbound["fused_relax_add_relax_exp"].params) == 2


def test_earlier_patterns_win_and_optional_parts_are_taken():
    before = module("z = R.exp(R.sin(R.cos(R.sin(x))))")
    assert (
        steps(FuseOpsByPattern(table(a_long="exp(sin)", a_short="sin"))(before))
        == "a.short cos a.long"
    )
    assert (
        steps(FuseOpsByPattern(table(a_short="sin", a_long="exp(sin)"))(before))
        == "a.short cos a.short exp"
    )
    assert steps(FuseOpsByPattern(table(a_any="sin | exp(sin)"))(before)) == "a.any cos a.any"


def test_checks_see_annotations_and_leaks():
    inner = is_op("sin")(wildcard())

    def check(context):
        assert (
            context.value_to_bound_var[context.annotated_expr["inner"]] in context.matched_bindings
        )
        return not context.has_leaking_intermediates()

    pattern = (
        "a.b",
        is_op("exp")(inner),
        {"inner": inner},
        check,
        lambda parts: {"first": parts["inner"].op.name},
    )
    after = FuseOpsByPattern([pattern])(module("s = R.sin(x)\nz = R.exp(s) + s + R.exp(R.sin(x))"))
    assert steps(after) == "sin exp add a.b add"
    assert after["fused_relax_sin_relax_exp"].attrs["first"] == "sin"


@pytest.mark.parametrize("annotate", [False, True])
@pytest.mark.parametrize(
    ("body", "pattern", "expected"),
    [
        ("s = R.sin(x)\nz = R.exp(s) + s", "exp(sin)", "a add"),
        ("s = R.sin(x)\nz = s + R.cos(s)", "add(sin, _)", "sin cos add"),
        (
            "parts = R.split(x, 2, axis=1)\nz = parts[0] * parts[1]",
            "multiply($s = split.0, _)",
            "split multiply",
        ),
        (
            "parts = R.split(x, 2, axis=1)\nz = parts[0] * parts[1]",
            "multiply(($s = split).0, $s.1)",
            "a",
        ),
        ("n = T.int64()\nz = R.exp(R.reshape(x, (n * 2,)))", "exp", "reshape a"),
    ],
)
def test_grouping_keeps_the_results(body, pattern, expected, annotate):
    before = module(body)
    after = FuseOpsByPattern(table(a=pattern), annotate_codegen=annotate)(before)
    assert steps(after) == expected
    assert_same_results(before, after)


def merged(before):
    return MergeCompositeFunctions()(
        FuseOpsByPattern(table(a_add="add", a_sin="sin", b_cos="cos", b_sub="subtract"))(before)
    )


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("z = R.sin(R.sin(x) + R.sin(x))", "a"),
        ("s = R.sin(x)\nz = s + R.tanh(s)", "a tanh a"),
        ("z = R.sin(x) + R.tanh(x)", "tanh a"),
        ("z = R.sin(x) + R.cos(x)", "b a"),
        ("s = R.sin(x)\nt = R.sin(s)\nz = s * t", "a multiply"),
    ],
)
def test_regions_are_as_large_as_cycles_allow(body, expected):
    after = merged(module(body))
    assert steps(after) == expected
    assert not any("Composite" in func.attrs for _, func in after.items())


STEPS = st.sampled_from(["{} + {}", "{} - {}", "{} * {}", "R.sin({})", "R.cos({})", "R.tanh({})"])


@settings(max_examples=25)
@given(st.lists(st.tuples(STEPS, st.integers(0, 3), st.integers(0, 3)), min_size=2, max_size=9))
def test_merging_keeps_the_results_of_any_graph(program):
    lines = [
        f"v{i + 1} = " + step.format(f"v{max(i - a, 0)}", f"v{max(i - b, 0)}")
        for i, (step, a, b) in enumerate(program)
    ]
    before = module("\n".join(["v0 = x", *lines]), f"v{len(lines)}, v{len(lines) // 2}")
    assert_same_results(before, merged(before))


@pytest.mark.parametrize("bind_constants", [True, False])
def test_groups_of_one_form_keep_their_own_operands(bind_constants):
    lines = ["a = R.exp(x + R.const(1.0))", "b = R.exp(z + R.const(2.0))", "c = R.exp(a + a)"]
    func = graph("\n".join([*lines, "d = R.exp(b + a)", "y = c * d"]), "y", x=(4,), z=(4,))
    pattern = is_op("exp")(is_op("add")(wildcard(), wildcard()))
    before = IRModule.from_expr(func)
    after = FuseOpsByPattern([("library.exp_add", pattern)], bind_constants)(before)
    assert_same_results(before, after)
    assert len(after.functions) == 1 + (4 if bind_constants else 3)
