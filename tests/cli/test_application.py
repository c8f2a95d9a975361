import shlex
import subprocess
import sys
from importlib import import_module

import pytest

from support.command_line import weft
from weft import __version__
from weft.cli import application, output
from weft.cli.commands import check

NAMES = application.command_names()


def test_the_overview_lists_every_command():
    outcome = weft()
    assert outcome.code == 0
    assert all(f"\n    {name}" in outcome.out for name in NAMES)
    assert weft("--version").out == f"weft {__version__}\n"


@pytest.mark.parametrize("name", NAMES)
def test_help_has_examples_that_the_command_accepts(name):
    assert "examples:" in weft(name, "--help").out
    lines = import_module(f"weft.cli.commands.{name}").EXAMPLES.replace("\\\n", "").splitlines()
    examples = [shlex.split(line, comments=True) for line in lines if f"weft {name}" in line]
    assert examples
    for words in examples:
        start = next(i for i in range(len(words)) if words[i : i + 2] == ["weft", name])
        ends = [i for i in range(start, len(words)) if words[i] in ("|", "<", ">", "&")]
        assert application._parse(words[start + 1 : min(ends, default=None)]).run_command


@pytest.mark.parametrize("arguments", [["frobnicate"], ["print", "--frobnicate"], ["run"]])
def test_a_wrong_command_line_is_code_2(arguments):
    outcome = weft(*arguments)
    assert (outcome.code, outcome.out) == (2, "")
    assert "usage: weft" in outcome.err


def test_a_fault_of_weft_is_code_3_without_a_traceback(monkeypatch):
    monkeypatch.setattr(check, "definitions", lambda *_, **__: 1 / 0)
    monkeypatch.delenv("WEFT_TRACEBACK", raising=False)
    outcome = weft("check", "model.py")
    assert outcome.code == 3
    assert outcome.err.startswith("internal error: ZeroDivisionError")
    monkeypatch.setenv("WEFT_TRACEBACK", "1")
    with pytest.raises(ZeroDivisionError):
        weft("check", "model.py")


def test_a_reader_that_leaves_early_causes_no_noise(tmp_path):
    stores = "".join(f"    A[0] = {i}\n" for i in range(8000))
    (tmp_path / "long.py").write_text(f'@T.prim_func\ndef f(A: T.Buffer((1,), "int32")):\n{stores}')
    command = [sys.executable, "-m", "weft", "print", "long.py"]
    with subprocess.Popen(
        command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 141


@pytest.mark.parametrize("name", [name for name in NAMES if name not in ("lsp", "serve")])
def test_a_script_can_read_what_a_command_says(name):
    assert "--json" in weft(name, "--help").out


def test_long_work_leaves_a_line_in_a_log_now_and_then(monkeypatch, capsys):
    seconds = 0
    monkeypatch.setattr(output, "monotonic", lambda: seconds)
    with output.progress("working") as show:
        for seconds in range(0, 70, 10):
            show(f"step {seconds}")
    assert capsys.readouterr().err.splitlines() == ["step 30", "step 60"]
