import io
import pathlib
import shlex

import pytest

import weft
from support.passes import calls, module
from weft import cli, passes
from weft.ir import assert_structural_equal
from weft.passes import PassContext

MODEL = """
    @R.function
    def main(x: VEC):
        with R.dataflow():
            y = R.exp(R.add(x, x))
            R.output(y)
        return y
"""


def watched(instrument, transform=None):
    with PassContext(instruments=[instrument]):
        return (transform or passes.get_pipeline("zero"))(module(MODEL))


def test_printing_before_and_after_all(capsys):
    watched(passes.PrintBeforeAll())
    output = capsys.readouterr().out
    assert output.startswith(
        "Before Running Pass: The meta data of the pass - pass name: _pipeline,"
    )
    assert output.count("@I.ir_module") == output.count("Before Running Pass:") == 6
    watched(passes.PrintAfterAll())
    last = capsys.readouterr().out.split("After Running Pass:")[-1]
    assert "pass name: _pipeline" in last and "def fused_add_exp" in last


def test_printing_by_name_and_only_changes():
    named, changed = io.StringIO(), io.StringIO()
    watched(passes.PassPrintingInstrument(["FuseOps"], ["FuseTIR"], named))
    headings = [line for line in named.getvalue().splitlines() if line.startswith("Print IR")]
    assert headings == ["Print IR before: FuseOps", "Print IR after: FuseTIR"]
    watched(passes.PrintChanged(changed))
    names = [line.split()[-1] for line in changed.getvalue().splitlines() if line.startswith("+++")]
    assert [n for n in names if n != "AnnotateTIROpPattern"] == [
        "LegalizeOps",
        "FuseOps",
        "FuseTIR",
    ]


def test_times_nest():
    timing = passes.PassTimingInstrument()
    watched(timing)
    (whole,) = timing.times
    assert whole.seconds >= sum(each.seconds for each in whole.children) > 0
    assert timing.render().splitlines()[-1].endswith("%    FuseTIR")
    assert passes.PassTimingInstrument.render() == timing.render()


@passes.function_pass(opt_level=0)
def LoseBindings(func, mod, ctx):
    return func.replace(body=func.body.replace(blocks=()))


def test_the_pass_that_breaks_the_rules_is_named():
    watched(passes.WellFormedInstrument())
    with pytest.raises(weft.WeftError, match="ill-formed after the pass LoseBindings"):
        watched(
            passes.WellFormedInstrument(), passes.Sequential([passes.FoldConstant(), LoseBindings])
        )


def test_dumps_parse_back(tmp_path):
    (tmp_path / "099_Stale.py").write_text("# weft script 1\n")
    (tmp_path / "mine.py").touch()
    result = watched(passes.DumpIR(tmp_path, refresh=True))
    names = sorted(path.name for path in tmp_path.iterdir())
    assert names[0] == "000_LegalizeOps.py" and names[-2:] == ["004_FuseTIR.py", "mine.py"]
    assert_structural_equal(weft.parse((tmp_path / names[-2]).read_text()), result)


def test_a_crash_leaves_a_command_that_repeats_it(tmp_path, monkeypatch, capsys):
    def broken(*_):
        raise KeyError("lost\nprint('text, not code')")

    monkeypatch.setattr("weft.passes.graph.fusion.fuse_ops.partition", broken)
    reproducer = passes.CrashReproducer(tmp_path / "a folder")
    pipeline = passes.parse_pipeline("LegalizeOps, FuseOps{fuse_opt_level=1}")
    context = PassContext(3, instruments=[reproducer], config={"relax.FuseOps.max_depth": 7})
    with pytest.raises(KeyError), context:
        pipeline(module(MODEL))
    assert f"# $ {reproducer.command}" in reproducer.path.read_text()
    assert calls(weft.parse(reproducer.path.read_text())) == ["add", "exp"]
    _, *words = shlex.split(reproducer.command)
    assert words[3:] == [
        "FuseOps{fuse_opt_level=1}",
        "--opt-level=3",
        "--config=relax.FuseOps.max_depth=7",
    ]
    assert cli.main([*words, "--reproducer", str(tmp_path)]) == 3
    assert "to see that again, run: weft opt" in capsys.readouterr().err


def crash_note(run, folder, monkeypatch):
    """What the error of `run` says to do, and the files that it leaves in `folder`."""
    monkeypatch.setenv("WEFT_CRASH_DIR", str(folder))
    with pytest.raises(ZeroDivisionError) as caught:
        run(module(MODEL))
    (note,) = caught.value.__notes__
    return note.partition("run: ")[2], [path.name for path in folder.glob("*/*")]


@pytest.mark.parametrize(
    ("run", "pipeline"),
    [
        (weft.compile, "FuseOps{absorb_transposes=true}"),
        (passes.FuseOps(1), "FuseOps{fuse_opt_level=1}"),
        (
            passes.Sequential([passes.Sequential([passes.LegalizeOps(), passes.FuseOps()])]),
            "FuseOps",
        ),
    ],
)
def test_a_crash_in_python_names_its_reproducer(run, pipeline, tmp_path, monkeypatch):
    monkeypatch.setattr("weft.passes.graph.fusion.fuse_ops.partition", lambda *_: 1 / 0)
    command, files = crash_note(run, tmp_path, monkeypatch)
    assert files == ["FuseOps.py"]
    _, *words = shlex.split(command)
    assert words[2:] == ["-p", pipeline]
    assert cli.main(words) == 3


def test_a_pass_that_text_cannot_make_is_repeated_in_python(tmp_path, monkeypatch):
    mine = passes.module_pass(lambda mod, ctx: len(calls(mod)) / 0, name="Mine")
    command, files = crash_note(passes.Sequential([mine]), tmp_path / "a", monkeypatch)
    assert files == ["Mine.py"]
    with pytest.raises(ZeroDivisionError):
        eval(command, {"Mine": mine, "weft": weft, "pathlib": pathlib})
    legalize = passes.LegalizeOps({"exp": lambda builder, call: 1 / 0})
    assert crash_note(legalize, tmp_path / "b", monkeypatch)[0].startswith("LegalizeOps(...)(weft")


def test_reproducers_can_be_turned_off_and_an_error_of_the_input_leaves_none(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.delenv("WEFT_CRASH_DIR", raising=False)
    with pytest.raises(weft.WeftError):
        passes.BindParams("absent", {})(module(MODEL))
    monkeypatch.setenv("WEFT_CRASH_DIR", "")
    with pytest.raises(ZeroDivisionError):
        passes.module_pass(lambda mod, ctx: 1 / 0)(module(MODEL))
    assert not list(tmp_path.iterdir())


def test_a_pass_of_the_users_runs_at_its_phase():
    seen = []
    peek = passes.module_pass(lambda mod, ctx: seen.append(calls(mod)) or mod, name="Peek")
    with PassContext(config={"relax.add_pass": [("after_fusion", peek), ("before_fusion", peek)]}):
        passes.get_pipeline("zero")(module(MODEL))
    assert seen == [["add", "exp"], ["fused_add_exp"]]
    context = PassContext(config={"relax.add_pass": [("late", peek)]})
    with context, pytest.raises(weft.WeftError, match="the phases: start"):
        passes.get_pipeline("zero")(module(MODEL))
