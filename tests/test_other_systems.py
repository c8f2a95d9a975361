"""All but native code works without what only POSIX systems have."""

import asyncio
import ctypes
import json
import subprocess

import numpy as np
import pytest
import pytest_lsp
from lsprotocol import types

import weft
from support.without_posix import command
from weft.cli import fallback, main
from weft.runtime import cpu
from weft.runtime.native import loader

NOTE = "note: Weft runs native code only on Linux, not on elsewhere; using the reference interp"
DOUBLE = """
@R.function
def main(x: R.Tensor(("n",), "float32")):
    return R.add(x, x)
"""


def run(*arguments, status=0):
    done = subprocess.run(command(*arguments), capture_output=True, text=True, timeout=300)
    assert done.returncode == status, done.stderr
    return done


@pytest.fixture
def double(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "double.py").write_text(DOUBLE)
    np.save("x.npy", np.array([1, 2], "float32"))
    return "double.py"


def test_posix_is_hidden():
    assert "fcntl" in run("-c", "import fcntl", status=1).stderr


def test_a_module_is_parsed_lowered_printed_and_interpreted():
    code = """
import pkgutil, numpy as np, weft
from weft.cli import demo_model
folders = "analysis builder dsl editor interpreter ir ops parser passes printer schedule"
for folder in folders.split():
    package = importlib.import_module(f"weft.{folder}")
    for module in pkgutil.walk_packages(package.__path__, f"weft.{folder}."):
        importlib.import_module(module.name)
lowered = weft.passes.get_pipeline("default_build")(weft.parse(demo_model.SCRIPT))
again = weft.parse(lowered.script())
weft.ir.assert_structural_equal(again, lowered)
arrays = demo_model.inputs(1)
result = weft.interpret(again)["main"](*arrays)
np.testing.assert_allclose(result, demo_model.reference(*arrays), atol=1e-4)
"""
    run("-c", code)


def test_the_demo_says_why_it_uses_the_interpreter():
    done = run("demo", "--json")
    record = json.loads(done.stdout)
    assert record["ok"] and record["compile_seconds"] is None
    assert done.stderr.startswith(NOTE)


def test_run_says_why_it_uses_the_interpreter(double):
    assert run("run", double, "x.npy", "-o", "y.npy").stderr.startswith(NOTE)
    assert np.load("y.npy").tolist() == [2, 4]


@pytest.mark.slow
def test_the_interpreter_is_not_timed_in_the_place_of_native_code(double):
    assert "Linux" in run("run", double, "x.npy", "--time", status=1).stderr


@pytest.mark.slow
def test_a_program_is_compiled_for_linux(double):
    run("compile", double, "-o", "double.weft", "--target", "llvm -mtriple=aarch64-linux-gnu")
    assert weft.runtime.is_artifact("double.weft")


def another_processor(monkeypatch):
    monkeypatch.setattr(loader, "host_cpu", lambda: cpu.CPU("riscv64-linux-gnu", "", frozenset()))
    return "not on riscv64"


def no_executable_memory(monkeypatch):
    refuse = ctypes.CFUNCTYPE(ctypes.c_int)(lambda: -1)
    monkeypatch.setattr(loader, "find_symbol", lambda _: ctypes.cast(refuse, ctypes.c_void_p).value)
    return "cannot make memory executable"


def no_llvm(monkeypatch):
    monkeypatch.setattr(fallback, "find_spec", lambda _: None)
    return "llvmlite"


@pytest.mark.parametrize("obstacle", [another_processor, no_executable_memory, no_llvm])
def test_run_names_any_other_obstacle(obstacle, double, monkeypatch, capsys):
    assert loader.native_code_problem() is None
    words = obstacle(monkeypatch)
    assert main(["run", double, "x.npy", "-o", "y.npy"]) == 0
    assert words in capsys.readouterr().err
    assert np.load("y.npy").tolist() == [2, 4]


@pytest_lsp.fixture(config=pytest_lsp.ClientServerConfig(server_command=command("lsp")))
async def client(lsp_client: pytest_lsp.LanguageClient):
    await lsp_client.initialize_session(types.InitializeParams(types.ClientCapabilities()))
    yield
    await lsp_client.shutdown_session()


@pytest.mark.asyncio
async def test_the_language_server_reports_a_mistake(client):
    item = types.TextDocumentItem("file:///a.py", "python", 0, DOUBLE.replace("x, x", "x, y"))
    client.text_document_did_open(types.DidOpenTextDocumentParams(item))
    await asyncio.wait_for(client.wait_for_notification("textDocument/publishDiagnostics"), 60)
    [mistake] = client.diagnostics[item.uri]
    assert "`y`" in mistake.message and mistake.range.start.line == 3
