"""Weft loses no file of the user's, and puts nothing private into the files that get shared."""

import os
import stat

import numpy as np
import pytest

import weft
from weft.cli import main
from weft.frontends import from_relay
from weft.passes import CrashReproducer, DumpIR, PassContext, get_pipeline, module_pass
from weft.runtime import ExecutionError, load_module
from weft.runtime.files import replacing

SCRIPT = """@R.function
def main(x: R.Tensor(("n",), "float32"), at: R.Tensor((1,), "int64")):  # private note
    y = R.take(x, at, axis=0)  # it's a "private note"
    return R.add(  # private note
        y, y)
"""
ARGUMENTS = np.ones(2, "float32"), np.array([5])


@pytest.fixture
def script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.py").write_text(SCRIPT)
    return tmp_path / "model.py"


@pytest.mark.parametrize(
    ("command", "preferred", "spare"),
    [("compile", "model.weft", "model-1.weft"), ("explore", "report.html", "report-1.html")],
)
def test_a_default_output_replaces_only_what_weft_generated(
    script, capsys, command, preferred, spare
):
    script.with_name(preferred).write_text("mine")
    for _ in range(2):
        assert main([command, "model.py"]) == 0
        assert capsys.readouterr().out.startswith(spare)
    assert sorted(os.listdir()) == sorted(["model.py", preferred, spare])
    assert script.with_name(preferred).read_text() == "mine"
    assert main([command, "model.py", "-o", preferred]) == 0
    assert script.with_name(preferred).stat().st_size > 1000


@weft.testing.requires_c_compiler
def test_exporting_keeps_the_users_header(script):
    executable, header = weft.compile(weft.parse(SCRIPT)), script.with_name("model.h")
    for _ in range(2):
        executable.export_library("model.so")
    assert sorted(os.listdir()) == ["model.h", "model.py", "model.so"]
    header.write_text("int mine;")
    with pytest.warns(UserWarning, match=r"model\.h, so it is kept; the header is model-1\.h"):
        executable.export_library("model.so")
    executable.export_library("model.so", header="api.h")
    assert header.read_text() == "int mine;"
    assert "model_call_main" in script.with_name("api.h").read_text()
    assert script.with_name("model-1.h").read_text() == script.with_name("api.h").read_text()


def test_dumping_neither_replaces_nor_removes_the_users_scripts(tmp_path):
    mine = [tmp_path / "000_LegalizeOps.py", tmp_path / "001_lesson.py"]
    for path in mine:
        path.write_text("mine")
    with PassContext(instruments=[DumpIR(tmp_path, refresh=True)]):
        get_pipeline("zero")(weft.IRModule.from_expr(weft.parse(SCRIPT)))
    assert [path.read_text() for path in mine] == ["mine", "mine"]
    assert "call_tir" in (tmp_path / "000_LegalizeOps-1.py").read_text()


def test_a_reproducer_is_private_and_keeps_the_users_file(tmp_path):
    (tmp_path / "Crash.py").write_text("mine")
    reproducer = CrashReproducer(tmp_path)
    with PassContext(instruments=[reproducer]), pytest.raises(ZeroDivisionError):
        module_pass(lambda *_: 1 / 0, name="Crash")(weft.IRModule.from_expr(weft.parse(SCRIPT)))
    assert (tmp_path / "Crash.py").read_text() == "mine"
    assert stat.S_IMODE(reproducer.path.stat().st_mode) == 0o600


def test_the_new_content_of_a_private_file_is_never_readable_by_others(tmp_path):
    (path := tmp_path / "secret").touch(0o600)
    with replacing(path) as file:
        assert stat.S_IMODE(os.fstat(file.fileno()).st_mode) == 0o600


@pytest.mark.parametrize(
    "name", ["model.weft", pytest.param("model.so", marks=weft.testing.requires_c_compiler.marks())]
)
@pytest.mark.parametrize("strip", [False, True])
def test_an_artifact_holds_no_folder_and_no_comment(script, name, strip):
    assert main(["compile", str(script), "-o", name, *["--strip"] * strip]) == 0
    content = script.with_name(name).read_bytes()
    assert b"private note" not in content and script.parent.name.encode() not in content
    assert (b"R.take(x, at" in content) == (b"model.py" in content) == (not strip)
    with pytest.raises(ExecutionError, match="index") as caught:
        load_module(name)(*ARGUMENTS)
    assert ("--> model.py:3:9\n3 |     y = R.take(x, at, axis=0)\n" in str(caught.value)) != strip


def test_errors_in_the_compiling_process_keep_the_folder_also_from_the_cache(script):
    for _ in range(2):
        with pytest.raises(ExecutionError) as caught:
            weft.compile(weft.parse(SCRIPT, filename=str(script)))(*ARGUMENTS)
        assert caught.value.location.file == str(script)


def test_an_artifact_of_relay_text_holds_no_comment(tmp_path):
    text = """#[version = "0.0.5"]
def @main(%x: Tensor[(?), float32], %at: Tensor[(1), int64]) { /* a private
  note */ take(%x, /* private note */ %at, axis=0, mode="fast") // private note
}"""
    weft.compile(from_relay(text)).save(tmp_path / "model.weft")
    content = (tmp_path / "model.weft").read_bytes()
    assert b"take(%x," in content and b"private" not in content and b"note *" not in content
