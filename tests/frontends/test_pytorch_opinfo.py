"""A seeded draw from PyTorch's operator samples. Importing those changes PyTorch's settings, so
the runner gets a process of its own."""

import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

pytest.importorskip("torch")
pytest.importorskip("expecttest")


def verdicts(folder, *arguments, before=""):
    file, program = (
        folder / "results.jsonl",
        f"from support.opinfo import *\n{before}\nexit(main())",
    )
    command = [sys.executable, "-c", program, file, "--samples", "1", *arguments]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert file.exists(), done.stderr
    lines = map(json.loads, file.read_text().splitlines())
    return Counter(result[2] for line in lines for result in line["results"]), done


@pytest.mark.parametrize("cases", ["12", pytest.param("200", marks=pytest.mark.slow)])
def test_nothing_is_wrong_and_nothing_crashes(tmp_path, cases):
    counts, done = verdicts(tmp_path, "--draw", cases)
    assert done.returncode == 0, done.stdout
    assert counts["native"] > counts.total() / 2


@pytest.mark.slow
def test_the_runner_finds_a_wrong_converter_and_survives_a_crash(tmp_path):
    sabotage = (
        "import os; from weft.frontends.pytorch.graph import _BUILT_IN as table\n"
        "table['sin'], table['tan'] = table['cos'], lambda *_: os.abort()"
    )
    arguments = "--operators", "sin|tan|exp", "--shapes", "static"
    counts, done = verdicts(tmp_path, *arguments, before=sabotage)
    assert counts == {"native": 6, "wrong": 6, "crashed": 2} and done.returncode == 1
