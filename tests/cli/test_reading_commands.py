"""`weft print`, `check` and `diff`, and the loader that all commands share."""

import numpy as np
import pytest

from support.command_line import weft
from weft.cli.demo_model import SCRIPT
from weft.dsl import parse
from weft.ir import assert_structural_equal
from weft.ir.serialize import save_json

PRINTED = parse(SCRIPT).script() + "\n"
OUT_OF_BOUNDS = '@T.prim_func\ndef f(A: T.Buffer((4,), "int32")):\n    A[4] = 0\n'


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    (tmp_path / "model.py").write_text(SCRIPT)
    return tmp_path


@pytest.mark.parametrize(
    "content",
    [
        SCRIPT.encode(),
        SCRIPT.encode("utf-8-sig"),
        SCRIPT.encode("utf-16"),
        SCRIPT.replace("\n", "\r\n").encode(),
    ],
    ids=["plain", "bom", "utf-16", "crlf"],
)
def test_scripts_as_editors_save_them(folder, content):
    (folder / "saved.py").write_bytes(content)
    assert weft("print", "saved.py") == (0, PRINTED, "")


@pytest.mark.parametrize("command", [["print"], ["check"], ["migrate", "--to", "current"]])
def test_another_encoding_is_named_with_its_line(folder, command):
    (folder / "saved.py").write_bytes(f"# one\n# café\n{SCRIPT}".encode("cp1252"))
    outcome = weft(*command, "saved.py")
    assert outcome.code == 1
    assert "saved.py:2: the byte 0xe9 is not UTF-8" in outcome.err


@pytest.mark.parametrize("form", ["classic", "current", "json"])
def test_every_output_is_an_input(form):
    assert weft("print", "-", stdin=weft("print", "model.py", "--to", form).out).out == PRINTED


def test_onnx_with_its_weights_in_a_file(folder):
    onnx = pytest.importorskip("onnx")
    weight = onnx.numpy_helper.from_array(np.arange(24, dtype="float32").reshape(4, 6), "w")
    x, y = (
        onnx.helper.make_tensor_value_info(name, 1, ["n", size])
        for name, size in (("x", 4), ("y", 6))
    )
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node("MatMul", ["x", "w"], ["y"])], "g", [x], [y], [weight]
    )
    onnx.save(onnx.helper.make_model(graph), folder / "net.onnx")
    assert weft("print", "net.onnx", "-o", "net.py", "--constants", "net.safetensors").code == 0
    assert 'file="net.safetensors"' in (folder / "net.py").read_text()
    assert weft("diff", "net.onnx", "net.py") == (0, "structurally equal\n", "")


def test_print_one_function():
    assert_structural_equal(
        parse(weft("print", "model.py", "-f", "swish").out), parse(SCRIPT)["swish"]
    )
    assert "did you mean `swish`" in weft("print", "model.py", "-f", "swis").err


def test_print_is_coloured_only_on_request(monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    assert "\x1b[" in weft("print", "model.py").out
    monkeypatch.setenv("NO_COLOR", "1")
    assert weft("print", "model.py").out == PRINTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "cannot read bad.py: No such file"),
        (b"", "bad.py defines no module"),
        (b"\x80\x03\xff\x00binary", "bad.py:1: the byte 0x80 is not UTF-8"),
        (b'{"format": "weft-ir", "version": 9}', "bad.py: this is version 9"),
        (
            save_json(3).encode(),
            "not a module",
        ),
    ],
)
def test_unreadable_files(folder, content, message):
    if content is not None:
        (folder / "bad.py").write_bytes(content)
    outcome = weft("print", "bad.py")
    assert (outcome.code, outcome.out) == (1, "")
    assert outcome.err.startswith("error: ")
    assert message in outcome.err


def test_check_goes_on_after_a_bad_file(folder):
    (folder / "bad.py").write_text(OUT_OF_BOUNDS)
    outcome = weft("check", "bad.py", "model.py")
    assert (outcome.code, outcome.out) == (1, "model.py: ok (2 functions)\n")
    assert "out of bounds" in outcome.err
    assert "bad.py:3:" in outcome.err


def test_check_as_json():
    assert weft("check", "--json", "model.py").json == {"ok": True, "errors": []}
    outcome = weft("check", "--json", stdin=SCRIPT.replace("softmax", "softmaks"))
    (error,) = outcome.json["errors"]
    assert (outcome.code, error["file"], error["line"]) == (1, "<stdin>", 25)
    assert "R.nn.softmax" in error["help"]


def test_diff_ignores_names_and_layout():
    assert weft("diff", "model.py", "-", stdin=PRINTED.replace("hidden", "h")).code == 0


def test_diff_shows_each_function_that_differs():
    changed = SCRIPT.replace("(1 + ", "(2 + ").replace("def main", "def other")
    outcome = weft("diff", "model.py", "-", stdin=changed)
    assert outcome.code == 1
    assert "function swish: first differs at <root>.body" in outcome.out
    assert "^^^^" in outcome.out
    differences = weft("diff", "model.py", "-", "--json", stdin=changed).json["differences"]
    assert [(each["part"], each["only_in"]) for each in differences] == [
        ("function swish", None),
        ("function main", "model.py"),
        ("function other", "-"),
    ]
    assert "\n  +            B[vi, vj]" in weft("diff", "-u", "model.py", "-", stdin=changed).out


def test_a_file_with_several_definitions():
    text = OUT_OF_BOUNDS + SCRIPT
    assert weft("print", stdin=text).out == PRINTED
    assert weft("print", "--definition", "f", stdin=text).out.endswith(OUT_OF_BOUNDS)
    assert "out of bounds" in weft("check", stdin=text).err


def test_relay_text():
    text = '#[version = "0.0.5"]\ndef @main(%x: Tensor[(2,), float32]) { exp(%x) }'
    assert "R.exp(x)" in weft("print", stdin=text).out
