"""The marks, as a user's project sees them: each case runs pytest in a folder of its own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import weft
from weft import testing

PROJECT = """
import pytest
from weft import testing

board = testing.Feature("board", "the board", run_time_check=lambda: "it is unplugged")
camera = testing.Feature("camera", parent_features="board")
library = testing.Feature("library", compile_time_check=lambda: True)

@camera
def test_photo(): assert False

@camera(support_required="compile-only")
def test_build(): pass

class TestGroup:
    pytestmark = library.marks()
    def test_member(self): pass

@testing.requires_cudnn(support_required="optional")
def test_convolution(): pass

def test_import(): pytest.importorskip("absent_package")

@testing.parametrize_targets("llvm", "vulkan")
def test_listed(target, dev): assert dev.kind == "cpu"

@testing.known_failing_targets("llvm")
def test_implicit(target): assert False

size, dtype = testing.parameters((8, "int8"), (32, "int32"))
flag = testing.parameter(True, False)
made = []
@testing.fixture(cache_return_value=True)
def sizes(size):
    made.append(size)
    return [size]
def test_linked(size, dtype, flag, sizes):
    assert dtype == f"int{size}" and sizes.pop() == size and made.count(size) == 1
"""


@pytest.fixture
def run_project(tmp_path):
    (tmp_path / "test_project.py").write_text(PROJECT)
    (tmp_path / "pytest.ini").write_text("[pytest]\n")
    environment = os.environ | {
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "WEFT_TEST_TARGETS": "llvm",
        "PYTHONPATH": os.pathsep.join([*sys.path, str(Path(weft.__file__).parent.parent)]),
    }

    def run(*flags):
        command = [sys.executable, "-m", "pytest", "-p", "weft.testing.plugin", "--strict-markers"]
        done = subprocess.run(
            [*command, *flags], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        return done.returncode, done.stdout + done.stderr

    return run


def test_skips_are_listed_with_their_reasons(run_project):
    code, output = run_project()
    assert code == 0, output
    assert "8 passed, 3 skipped, 1 xfailed" in output
    assert "1  needs [board, camera]: it is unplugged" in output
    assert "needs [vulkan]: Weft has no such target" in output


def test_a_required_feature_fails_where_it_would_skip(run_project):
    code, output = run_project(
        "--require-feature=board,library", "--require-feature=absent_package", "-k", "photo"
    )
    assert code == 4 and "absent_package: it is not an installed package" in output
    code, output = run_project("--require-feature=board,library")
    assert code == 1 and "--require-feature board, but this needs [board, camera]" in output
    assert "8 passed, 2 skipped" in output


@pytest.mark.parametrize("version", ["pytest.version_tuple", "(99, 0, 0)"])
def test_a_projects_own_target_fixture_wins_in_any_version(version, run_project, tmp_path):
    (tmp_path / "test_project.py").write_text("def test_own(target): assert target == 'mine'")
    (tmp_path / "conftest.py").write_text(f"""
import pytest
pytest.version_tuple = {version}

@pytest.fixture
def target(): return "mine"
""")
    assert "1 passed" in run_project()[1]


def test_a_feature_carries_its_parents_marks(run_project):
    _, output = run_project("-m", "gpu or board", "--collect-only", "-q")
    selected = [line.split("::")[1] for line in output.splitlines() if "::" in line]
    assert selected == ["test_photo", "test_build", "test_convolution"]


def test_unknown_names_are_refused():
    with pytest.raises(weft.WeftError, match="did you mean `cuda`"):
        testing.Feature("child", parent_features="cudaa")
    with pytest.raises(weft.WeftError, match="compile-only"):
        testing.requires_cuda.marks(support_required="compile")
