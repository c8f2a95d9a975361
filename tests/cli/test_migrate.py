import pytest

from support.command_line import weft
from support.migration_cases import CLASSIC, CURRENT, TYPE_VARS
from weft.cli.migration import lacking_names, migrate
from weft.dsl import parse
from weft.ir import DiagnosticError, assert_structural_equal


def kernel(*lines):
    body = "".join(f"    {line}\n" for line in lines)
    return f'@T.prim_func\ndef f(A: T.Buffer((4,), "int32")):\n{body}'


def test_only_the_spellings_change():
    assert migrate(CLASSIC, "current") == (CURRENT, [], ["scaled"])
    assert migrate(CURRENT, "classic") == (CLASSIC, [], ["scaled"])


def test_a_file_in_the_new_dialect_stays():
    assert migrate(CURRENT, "current").text == CURRENT
    assert migrate(CLASSIC, "classic").text == CLASSIC


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("x: T.int32 = A[0]", "x: T.let[T.int32] = A[0]"),
        ('B = T.decl_buffer((2,), "int32")', 'B = T.alloc_buffer((2,), "int32")'),
        (
            'B = T.Buffer((2,), "int32", data=A.data)',
            'B = T.decl_buffer((2,), "int32", data=A.data)',
        ),
        ("T.evaluate(T.ret(0))", "return 0"),
        ('n = T.var("int64")', "n = T.int64()"),
        ("T.ptx_commit_group()", "T.ptx.cp_async.commit_group()"),
    ],
)
def test_statements_for_the_current_dialect(old, new):
    assert migrate(kernel(old, "A[0] = 1"), "current") == (kernel(new, "A[0] = 1"), [], [])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("from tvm.script import ir as I, tir as T", "from tvm.script import ir as I, tirx as T"),
        ("from tvm.script import tir", "from tvm.script import tirx as tir"),
        (
            "from tvm.script import (\n    tir as T,\n)",
            "from tvm.script import (\n    tirx as T,\n)",
        ),
        ("# from tvm.script import tir as T", "# from tvm.script import tirx as T"),
        ("import tvm.script.tir as T", "import tvm.script.tirx as T"),
        (
            "from tvm.script import tir as T  # the tir level",
            "from tvm.script import tirx as T  # the tir level",
        ),
    ],
)
def test_imports(old, new):
    assert migrate(old, "current").text == new
    assert migrate(new, "classic", dialect="current").text == old


def test_mutable_locals_are_printed_afresh_with_their_comments():
    old = kernel(
        "total = 0  # starts empty",
        "for i in range(4):",
        "    # add up",
        "    total += A[i]",
        "A[0] = total",
    )
    text, reprinted, _ = migrate(f"# before\n{old}# after\n", "classic", dialect="current")
    assert reprinted == ["f"]
    assert (
        text
        == "# before\n"
        + kernel(
            'total = T.decl_buffer((1,), "int32", scope="local")  # starts empty',
            "total[0] = 0",
            "for i in range(4):",
            "    # add up",
            "    total[0] = total[0] + A[i]",
            "A[0] = total[0]",
        ).replace("T.decl_buffer", "T.alloc_buffer")
        + "# after\n"
    )
    assert_structural_equal(parse(text, "classic"), parse(old, "current"))


def test_type_vars_become_quoted_sizes():
    text = migrate(TYPE_VARS, "classic").text
    assert 'R.Tensor(("rows", 4)' in text
    assert "T.match_buffer" in text
    assert_structural_equal(parse(text), parse(TYPE_VARS))


def test_a_table_of_constants_is_converted():
    module = parse(f'@R.function\ndef f():\n    return R.const({[*range(40)]}, "int32")')
    text = migrate(module.script(), "current").text
    assert "I.constants" not in text
    assert_structural_equal(parse(text), module)
    assert migrate(text, "classic").text.split() == module.script().split()


def test_what_the_dialect_lacks_is_named():
    with pytest.raises(DiagnosticError, match=r"(?s)cannot spell T\.allocate.*k\.py:3:"):
        migrate(kernel('p = T.allocate([4], "int32", "global")'), "current", filename="k.py")


def test_a_mutable_local_in_a_generated_kernel_is_refused():
    text = "def make(n):\n" + "".join(
        f"    {line}\n" for line in kernel("x = 0", "x += n").splitlines()
    )
    with pytest.raises(DiagnosticError, match="the mutable local `x` cannot be rewritten"):
        migrate(text, "classic", dialect="current")


def test_the_command_keeps_encoding_and_line_ends(tmp_path):
    path = tmp_path / "model.py"
    path.write_bytes(CLASSIC.replace("\n", "\r\n").encode("utf-8-sig"))
    assert weft("migrate", "--to", "current", path).code == 0
    assert path.read_bytes() == CURRENT.replace("\n", "\r\n").encode("utf-8-sig")
    assert weft("migrate", "--to", "current", "--check", path).code == 0


def test_check_and_diff_write_nothing(tmp_path):
    path = tmp_path / "model.py"
    path.write_text(CLASSIC, encoding="utf-8")
    assert weft("migrate", "--to", "current", "--check", "--json", path).json["files"][0]["changed"]
    outcome = weft("migrate", "--to", "current", "--diff", path)
    assert outcome.code == 1
    assert '\n+            with T.sblock("é"):' in outcome.out
    assert path.read_text(encoding="utf-8") == CLASSIC


def test_a_bad_file_does_not_stop_the_others(tmp_path):
    (tmp_path / "bad.py").write_text("def f(:\n")
    outcome = weft("migrate", "--to", "current", tmp_path / "bad.py", "-", stdin=CLASSIC)
    assert (outcome.code, outcome.out) == (1, CURRENT)
    assert "bad.py:1" in outcome.err


def test_uses_that_the_other_version_lacks_are_listed():
    text = (
        "import tvm, tvm.contrib.utils as utils\n"
        "from tvm import relax, tir as loops\n"
        "from tvm.script import tir as T\n"
        "@T.prim_func\n"
        "def f(A: T.Buffer((1,), 'int32')):\n"
        "    A[0] = tvm.tir.const(1)\n"
        "sch = loops.Schedule(f)\n"
        "tvm.tir.ir_builder.create(), relax.TensorStructInfo, relax.Var, loops.Schedule\n"
    )
    assert [tuple(use.values()) for use in lacking_names(text, "current")] == [
        ("tvm.contrib.utils", "tvm.support.utils", "line 1"),
        ("tvm.tir", "tvm.tirx", "line 2"),
        ("tvm.tir.Schedule", "tvm.s_tir.Schedule", "line 7"),
        ("tvm.relax.TensorStructInfo", "tvm.relax.TensorType", "line 8"),
        ("tvm.tir.ir_builder.create", None, "line 8"),
    ]
    assert lacking_names(text, "classic") == []
    (use,) = lacking_names("import tvm\ntvm.s_tir.dlight.gpu", "classic")
    assert use["replacement"] == "tvm.dlight.gpu"
