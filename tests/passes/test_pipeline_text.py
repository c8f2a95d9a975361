import pytest
from hypothesis import given
from hypothesis import strategies as st

from weft import WeftError, passes
from weft.passes.catalog import pass_factories
from weft.passes.reproducer import format_pass

TEXT = """zero, FuseOps{fuse_opt_level=2},
    BindSymbolicVars{binding_map={n: 4, "m": -0}, func_name='main'},
    DeadCodeElimination{entry_functions=[a, "b c"]}, EliminateCommonSubexpr{call_only=true},"""


def test_options_are_read_and_written():
    _, *steps = passes.parse_pipeline(TEXT).passes
    assert [dict(step.info.options) for step in steps] == [
        {"fuse_opt_level": 2},
        {"binding_map": {"n": 4, "m": 0}, "func_name": "main"},
        {"entry_functions": ["a", "b c"]},
        {"call_only": True},
    ]
    again = passes.parse_pipeline(", ".join(format_pass(step.info) for step in steps))
    assert [step.info for step in again.passes] == [step.info for step in steps]


@pytest.mark.parametrize(
    ("text", "message", "column"),
    [
        ("FoldConstant, FuseOp", "did you mean `FuseOps`", 14),
        ("FuseOps{level=2}", "its options: fuse_opt_level", 0),
        ('FuseOps{fuse_opt_level="2"}', "is of type int", 8),
        ("FuseOps{fuse_opt_level=1, fuse_opt_level=2}", "given twice", 26),
        ("DeadCodeElimination{entry_functions=[[]]}", "is of type Iterable", 20),
        ("LegalizeOps{customize_legalize_map={add: 1}}", "is of type Mapping", 12),
        ("FuseOps{", "ends too early", 8),
        ("FuseOps FuseTIR", "cannot read", 8),
        ("BindParams", "missing a required argument", 0),
        ("PassContext", "no pass called", 0),
        ("DeadCodeElimination{entry_functions=" + "[" * 5000 + "]" * 5000 + "}", "nested", 20),
    ],
    ids=lambda value: str(value)[:30],
)
def test_errors_point_into_the_text(text, message, column):
    with pytest.raises(WeftError, match=message) as caught:
        passes.parse_pipeline(text)
    assert caught.value.diagnostics[0].span.column == column


@given(st.integers(0, len(TEXT)), st.integers(0, 4), st.text("{}[],=:'\"\\1e-.x \n\0é", max_size=3))
def test_a_damaged_pipeline_is_read_or_refused(start, length, junk):
    try:
        assert isinstance(
            passes.parse_pipeline(TEXT[:start] + junk + TEXT[start + length :]), passes.Pass
        )
    except WeftError as error:
        assert str(error).startswith("error: ")


def test_each_pass_has_the_name_that_finds_it():
    made = {}
    for name in pass_factories():
        try:
            made[name] = passes.parse_pipeline(name, "llvm").passes[0].name
        except WeftError as error:
            assert "missing a required argument" in str(error)
    assert list(made) == list(made.values()) and len(made) > 20
