"""`weft opt`, the pass flags and `weft reduce`."""

import io
import json
import sys

import pytest

import weft
from support.passes import calls, module
from weft import cli

MODEL = """
    @R.function
    def main(x: VEC):
        with R.dataflow():
            y = R.tanh(R.exp(R.add(x, x)))
            R.output(y)
        return y
"""


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.py").write_text(module(MODEL).script())

    def run(*words):
        return cli.main(words), *capsys.readouterr()

    return run


def test_commands_chain_through_standard_input(command, monkeypatch):
    _, legal, _ = command("opt", "model.py", "-p", "LegalizeOps, AnnotateTIROpPattern")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(legal.encode())))
    code, fused, errors = command("opt", "-p", "FuseOps{fuse_opt_level=2}, FuseTIR")
    assert (code, errors) == (0, "")
    assert calls(weft.parse(fused)) == ["fused_add_exp_tanh"]


@pytest.mark.parametrize(
    ("flags", "shown"),
    [
        (["--print-before", "FuseTIR"], "Print IR before: FuseTIR"),
        (["--print-after=FuseOps,FuseTIR"], "Print IR after: FuseOps"),
        (["--print-before-all"], "Before Running Pass:"),
        (["--print-after-all"], "pass name: _pipeline"),
        (["--print-changed"], "+++ after FuseTIR"),
        (["--time-passes"], "%    LegalizeOps"),
        (["--verify"], "verified: "),
    ],
)
def test_what_flags_print_stays_out_of_the_script(command, flags, shown):
    code, script, errors = command("opt", "model.py", "-p", "zero", *flags)
    assert code == 0 and shown in errors
    assert calls(weft.parse(script)) == ["fused_add_exp_tanh"]


@pytest.mark.parametrize(
    ("flag", "kernels"),
    [
        ("--disable-pass=FuseOps", 3),
        ("--opt-level=0", 3),
        ("--config=relax.FuseOps.max_depth=2", 2),
    ],
)
def test_flags_steer_the_passes(command, flag, kernels):
    assert len(calls(weft.parse(command("opt", "model.py", "-p", "zero", flag)[1]))) == kernels


def test_an_instrument_of_the_users(command, tmp_path):
    (tmp_path / "no_fusion_instrument.py").write_text(
        "import weft\n@weft.passes.pass_instrument\nclass Veto:\n"
        "    def should_run(self, mod, info):\n        return info.name != 'FuseOps'\n"
    )
    _, script, _ = command(
        "opt", "model.py", "-p", "zero", "--instrument=no_fusion_instrument:Veto"
    )
    assert calls(weft.parse(script)) == ["add", "exp", "tanh"]


def test_an_instruments_exception_is_reported_as_its_own(command, tmp_path):
    (tmp_path / "faulty_instrument.py").write_text(
        "import weft\n@weft.passes.pass_instrument\nclass Faulty:\n"
        "    def run_after_pass(self, mod, info):\n        return {}[info.name]\n"
    )
    code, _, errors = command(
        "opt", "model.py", "-p", "FuseOps", "--instrument=faulty_instrument:Faulty"
    )
    assert (
        code == 1 and "`run_after_pass` raised KeyError" in errors and "instrument.py:5" in errors
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--disable-pass=FuseOp"], "did you mean `FuseOps`"),
        (["--instrument=absent_module:X"], "No module named 'absent_module'"),
        (["--instrument=json:JSONDecoder"], "is not an instrument"),
        (["--instrument=json"], "takes MODULE:CLASS"),
        (["--config=relax.nothing=1"], "no pass reads"),
        (["--dump-ir=model.py"], "cannot use the folder"),
    ],
)
def test_wrong_flags_are_named(command, flags, message):
    code, script, errors = command("opt", "model.py", "-p", "zero", *flags)
    assert (code, script) == (1, "") and message in errors


def test_the_list(command):
    assert "FuseOps{fuse_opt_level=-1," in command("opt", "--list")[1]
    listed = json.loads(command("opt", "--list", "--json")[1])
    assert all(entry["summary"] for entries in listed.values() for entry in entries)
    assert any(entry["name"].startswith("tir.") for entry in listed["passes"])


def test_reduce_keeps_what_makes_the_command_fail(command, tmp_path):
    fails_on_exp = "sh -c '! grep R.exp \"$0\"'"
    code, report, _ = command("reduce", "model.py", fails_on_exp, "-o", "small.py", "--json")
    assert code == 0 and calls(weft.parse((tmp_path / "small.py").read_text())) == ["exp"]
    assert json.loads(report)["nodes_after"] < json.loads(report)["nodes_before"]
    _, script, _ = command(
        "reduce", "model.py", "--match=R.add", "--", "sh", "-c", "cat {}; exit 9"
    )
    assert calls(weft.parse(script)) == ["add"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["true"], "does not fail"),
        (["false", "--match=boom"], "does not print 'boom'"),
        (["./no-such-program"], "cannot run"),
    ],
)
def test_reduce_needs_a_failure(command, words, message):
    code, _, errors = command("reduce", "model.py", *words)
    assert code == 1 and message in errors
