"""The three ways to make `import tvm` give Weft, and what it then holds."""

import importlib
import subprocess
import sys
import types
from importlib.util import find_spec

import pytest

import weft
from weft import compat
from weft.compat.paths import PATHS

PROGRAM = """\
import sys
import tvm, weft
from tvm.script import tir as T

@T.prim_func
def f(A: T.Buffer((1,), "int32")):
    A[0] = 1

def test_it():
    assert tvm.IRModule is weft.IRModule and isinstance(f, tvm.tir.PrimFunc)

if __name__ == "__main__":
    test_it()
    print(sys.argv[1:])
    from tvm import relay
"""


def test_the_namespaces_are_wefts_own(tvm):
    from tvm.script import relax, tir

    assert (tir, relax, tvm.script.parser.ir) == (weft.dsl.T, weft.dsl.R, weft.dsl.I)


def test_every_name_of_the_table_exists(tvm):
    for path in PATHS:
        if all(find_spec(extra) for extra in {"torch", "onnx"} & set(path.split("."))):
            module = importlib.import_module(path)
            for name in dir(module):
                getattr(module, name)


@pytest.mark.parametrize(
    ("statement", "error", "words"),
    [
        ("import tvm.relay", ImportError, "no `tvm.relay`; weft.frontends.from_relay"),
        ("from tvm import autotvm", ImportError, "Weft has no `tvm.autotvm`"),
        ("from tvm.relax import Blockbuilder", ImportError, "mean `tvm.relax.BlockBuilder`"),
        ("tvm.te.create_schedule", AttributeError, "create_prim_func"),
        ("tvm.arith.deduce_bound", AttributeError, "Weft has no `tvm.arith.deduce_bound`"),
        ("from tvm.contrib import nvcc; nvcc.have_fp16", AttributeError, "Weft has no"),
        ("tvm.script.tir.device_entry", AttributeError, "tile primitives"),
    ],
)
def test_a_missing_name_says_so(tvm, statement, error, words):
    with pytest.raises(error, match=words) as caught:
        exec(statement, {"tvm": tvm})
    assert isinstance(caught.value, weft.WeftError)


def test_installing_displaces_an_imported_tvm_until_it_is_undone(monkeypatch):
    other = type(sys)("tvm")
    monkeypatch.setitem(sys.modules, "tvm", other)
    compat.install()
    compat.install()
    try:
        assert importlib.import_module("tvm").IRModule is weft.IRModule
    finally:
        compat.uninstall()
    assert importlib.import_module("tvm") is other
    assert not compat.is_installed()


@pytest.fixture
def project(tmp_path):
    """A program, beside another package called `tvm`."""
    (tmp_path / "tvm.py").write_text("raise SystemExit('the other tvm')")
    (tmp_path / "test_program.py").write_text(PROGRAM)
    return tmp_path


def run(project, *arguments):
    return subprocess.run([sys.executable, *arguments], cwd=project, capture_output=True, text=True)


def test_running_a_program(project):
    done = run(project, "-m", "weft.compat", "test_program.py", "-m", "--size=3")
    assert (done.returncode, done.stdout.strip()) == (1, "['-m', '--size=3']")
    assert "Weft has no `tvm.relay`" in done.stderr and "runpy" not in done.stderr


def test_the_pytest_flag(project, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    (project / "conftest.py").write_text("import tvm")
    command = "-m", "pytest", "-p", "weft.compat.plugin"
    assert "1 passed" in run(project, *command, "--weft-compat").stdout
    assert "the other tvm" in run(project, *command).stderr


def test_an_internal_fails_where_it_is_used_and_not_where_it_is_imported(tvm):
    assert not hasattr(tvm.tir, "ScheduleState")
    from tvm.script.parser.relax.entry import StructInfoProxy
    from tvm.tir import ScheduleState
    from tvm.tir.schedule.state import CachedFlags
    from tvm.tir.tensor_intrin.cuda import get_wmma_intrin_group

    for use in (
        ScheduleState,
        get_wmma_intrin_group,
        lambda: CachedFlags.x,
        lambda: types.new_class("A", (StructInfoProxy,)),
    ):
        with pytest.raises(compat.NotInWeft, match="Weft has no `tvm"):
            use()
