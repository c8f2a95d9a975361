"""Weft works when it is installed, away from its checkout."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from support.type_checking import pyright_errors

ROOT = Path(__file__).parents[1]
pytestmark = pytest.mark.download


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def source_files():
    folders = [path.parent for path in ROOT.glob("*/__init__.py")]
    files = [
        p for folder in folders for p in folder.rglob("*") if p.is_file() and p.suffix != ".pyc"
    ]
    files = [p for p in files if ROOT / "editor" / "vscode" not in p.parents]
    return {p.relative_to(ROOT).as_posix() for p in files} | {
        "__init__.py",
        "__main__.py",
        "py.typed",
    }


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A git repository of the sources as they are now, under a name that is no identifier."""
    folder = tmp_path_factory.mktemp("packaging") / "a-checkout"
    for name in [*source_files(), "pyproject.toml", "README.md", "LICENSE", "tests/conftest.py"]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    identity = "-c", "user.name=test", "-c", "user.email=test@example.com"
    for step in (["init"], ["add", "."], [*identity, "commit", "-m", "Sources"]):
        run("git", *step, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(repository):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", repository.parent, repository)
    return next(repository.parent.glob("*.whl"))


def test_the_wheel_holds_every_source_file_and_nothing_else(wheel):
    with zipfile.ZipFile(wheel) as archive:
        held = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert held == {f"weft/{name}" for name in source_files()}


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_demo_runs_without_the_checkout_or_a_c_compiler(origin, wheel, repository, tmp_path):
    source = wheel if origin == "wheel" else f"git+{repository.as_uri()}"
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", tmp_path, source)
    environment = {**os.environ, "PYTHONPATH": str(tmp_path), "PATH": ""}
    where = run(sys.executable, "-c", "import weft; print(weft.__file__)", env=environment, cwd="/")
    assert Path(where.strip()).is_relative_to(tmp_path)
    assert "NumPy" in run(tmp_path / "bin" / "weft", "demo", env=environment, cwd="/")


def test_the_tutorial_and_the_examples_are_clean_under_pyright(wheel, tmp_path):
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", tmp_path / "site", wheel)
    files = {path.name: path.read_text("utf-8") for path in ROOT.glob("examples/*.py")}
    for page in (ROOT / "docs" / "tutorial.md", ROOT / "docs" / "language.md"):
        blocks = re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)
        files[f"{page.stem}.py"] = "\n\n".join(blocks)
    assert pyright_errors(files, tmp_path / "project", tmp_path / "site") == []


def test_a_users_tests_can_import_it_through_pytests_loader(wheel, tmp_path):
    """Pytest rewrites the packages of its plugins, and Weft has two."""
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", tmp_path / "site", wheel)
    (tmp_path / "test_mine.py").write_text("def test_it():\n    from weft import parse\n")
    environment = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
    assert "1 passed" in run(
        sys.executable, "-m", "pytest", "test_mine.py", env=environment, cwd=tmp_path
    )
