"""The worked examples of `docs/extending.md` apply to the source, and their tests then pass."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import weft
from support.manual import ROOT

GUIDE = (ROOT / "docs" / "extending.md").read_text()


def fenced(language):
    return re.findall(rf"^```{language}\n(.*?)^```", GUIDE, re.MULTILINE | re.DOTALL)


def apply_diff(diff, root):
    """Apply a diff without line numbers: `+++ PATH`, and then hunks that `@@` separates."""
    heading, _, body = diff.partition("\n")
    path = root / heading.removeprefix("+++ ")
    text = path.read_text()
    for hunk in body.split("@@\n"):
        lines = hunk.splitlines(keepends=True)
        old, new = ("".join(x[1:] for x in lines if x[0] != dropped) for dropped in "+-")
        assert text.count(old) == 1, f"the guide expects these lines once in {heading}:\n{old}"
        text = text.replace(old, new)
    path.write_text(text)


def test_the_guide_can_be_followed(tmp_path):
    clone = tmp_path / "weft"
    unneeded = shutil.ignore_patterns(
        ".*", "build", "docs", "node_modules", "site", "tests", "venv"
    )
    shutil.copytree(Path(weft.__file__).parent, clone, ignore=unneeded)
    shutil.copytree(ROOT / "tests", clone / "tests")
    shutil.copy(ROOT / "pyproject.toml", clone)

    for diff in fenced("diff"):
        apply_diff(diff, clone)
    for new_file in fenced("py"):
        heading, _, text = new_file.partition("\n")
        (clone / heading.removeprefix("# ")).write_text(text)

    commands = [shlex.split(each) for each in fenced("sh") if each.startswith("pytest")]
    files = [word for command in commands for word in command if word.endswith(".py")]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-v", *files, "-k", "softsign or to_square or tiny"],
        cwd=clone,
        env={**os.environ, "PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert len(commands) == 3
    assert [file for file in files if f"{file}::" not in done.stdout] == []
