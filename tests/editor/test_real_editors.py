"""The manual's settings work in Neovim and Helix themselves, and the hook works in pre-commit."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.editing import MODEL
from weft import testing

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs" / "editor.md").read_text("utf-8")


def is_recent_neovim():
    if shutil.which("nvim") is None:
        return "nvim is not installed"
    version = subprocess.check_output(["nvim", "--version"], text=True).split()[1]
    return tuple(map(int, re.findall(r"\d+", version)[:2])) >= (0, 11) or f"it is {version}"


requires_neovim = testing.Feature("neovim", "Neovim 0.11", run_time_check=is_recent_neovim)
requires_helix = testing.Feature("helix", "Helix", run_time_check=lambda: bool(shutil.which("hx")))


def settings(heading):
    """The first code block under a heading of the manual."""
    return re.search(r"```\w+\n(.*?)```", MANUAL.partition(f"## {heading}\n")[2], re.DOTALL)[1]


def run(*command, home, cwd=None):
    """Run a program with this Python's `weft`, and with none of the user's own settings."""
    folders = ("XDG_CONFIG_HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME")
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    environment = {**os.environ, **dict.fromkeys(folders, str(home)), "PATH": path}
    options = {"capture_output": True, "encoding": "utf-8", "stdin": subprocess.DEVNULL}
    return subprocess.run(command, env=environment, cwd=cwd or home, timeout=600, **options)


@requires_neovim
def test_a_session_in_neovim(tmp_path):
    (tmp_path / "init.lua").write_text(settings("Neovim"))
    (tmp_path / "model.py").write_text(MODEL.replace("R.exp(", "R.expp("), "utf-8")
    session = f"autocmd VimEnter * ++nested luafile {Path(__file__).with_name('session.lua')}"
    done = run(
        "nvim", "--headless", "-n", "-u", "init.lua", "-c", session, "model.py", home=tmp_path
    )
    seen = json.loads(done.stdout)
    assert "failure" not in seen, done.stderr
    assert seen["error"] == "there is no `R.expp`\nhelp: did you mean `R.exp`?"
    assert seen["fixed"] == "result = R.exp(both)"
    assert "reads A[vi, vk]; writes B[vi]" in seen["hints"]
    assert seen["renamed"] == 'R.func_attr({"😀": "n", "tir_var_upper_bound": {"batch": 64}})'
    assert "R.call_tir" in seen["listing"]


@requires_helix
def test_helix_finds_the_server(tmp_path):
    (tmp_path / "helix").mkdir()
    (tmp_path / "helix" / "languages.toml").write_text(settings("Helix"))
    assert re.search(r"✓.* weft: .*weft", run("hx", "--health", "python", home=tmp_path).stdout)


@pytest.mark.download
def test_the_hook_in_pre_commit(tmp_path):
    pytest.importorskip("pre_commit")
    project = tmp_path / "project"
    project.mkdir()
    (project / "right.py").write_text(MODEL, "utf-8")
    (project / "wrong.md").write_text(
        f"```python\n{MODEL.replace('R.exp', 'R.expp')}```\n", "utf-8"
    )
    for step in (["init"], ["add", "."]):
        run("git", *step, home=tmp_path, cwd=project)
    words = sys.executable, "-m", "pre_commit", "try-repo", ROOT, "weft-check", "--all-files"
    done = run(*words, home=tmp_path, cwd=project)
    assert done.returncode == 1 and done.stdout.count("error:") == 1, done.stdout
    assert "wrong.md:50" in done.stdout
