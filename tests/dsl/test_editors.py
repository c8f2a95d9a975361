"""What pyright and ruff make of a typical module, with the settings that the manual gives."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import weft
from support.scripts import CALLS
from support.type_checking import pyright_errors
from weft.dsl import I, R, T

MODULE = """\
import weft
from weft.dsl import I, R, T


@I.ir_module
class Tiny:
    @T.prim_func(private=True)
    def mm(a: T.handle, W: T.Buffer((4, 3), "float32"), c: T.handle):
        rows = T.int64()
        X = T.match_buffer(a, (rows, 4), "float32")
        Y = T.match_buffer(c, (rows, 3), "float32")
        for r, o, j in T.grid(rows, 3, 4):
            with T.block("dot"):
                vr, vo, vk = T.axis.remap("SSR", [r, o, j])
                with T.init():
                    Y[vr, vo] = T.float32(0)
                Y[vr, vo] += T.exp(X[vr, vk]) * W[vk, vo] / 2

    @R.function
    def main(x: R.Tensor(("rows", 4), "float32"), w: R.Tensor((4, 3), "float32")) -> R.Tensor:
        rows = T.int64()
        cls = Tiny
        with R.dataflow():
            h = R.call_tir(cls.mm, (x, w), out_sinfo=R.Tensor((rows, 3), "float32"))
            y = R.nn.softmax(R.nn.relu(h) + R.sum(h, axis=[0]), axis=-1)
            R.output(y)
        return y


weft.compile(Tiny)
"""


def test_pyright_is_content_and_knows_the_operators(tmp_path):
    """The package is found as an installed one, of which only exported names may be used."""
    pytest.importorskip("pyright")
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "weft").symlink_to(Path(weft.__file__).parent)
    wrong = [
        "R.nn.softmax(x, axes=0)",
        "T.exp()",
        "R.sum(x, axis='0')",
        "R.nn.pad(x, [1, 1], 'mirror')",
        "R.matmul(x, x).reshap",
        "R.exp('x')",
    ]
    typed = "".join(f"    {name} = R.exp(1.0)\n" for name in "xwvsmgdk")
    files = {
        "module.py": MODULE,
        "calls.py": f"from weft.dsl import R, T\ndef f():\n    n = T.int64()\n{typed}"
        + "".join(f"    y = {call}\n" for call in CALLS if "(*" not in call),
        "wrong.py": "\n".join(["from weft.dsl import R, T; x = R.exp(1.0)", *wrong]),
    }
    found = pyright_errors(files, tmp_path / "project", tmp_path / "site")
    assert [place for place, _ in found] == [f"wrong.py:{n + 2}" for n in range(len(wrong))], str(
        found
    )


def test_ruff_is_content(tmp_path):
    pytest.importorskip("ruff")
    (tmp_path / "module.py").write_text(MODULE)
    command = [sys.executable, "-m", "ruff", "check", "--isolated", "--ignore=F722,F821", "."]
    assert subprocess.run(command, cwd=tmp_path).returncode == 0


def test_the_stubs_name_every_operator():
    """If this fails, run `python -m weft.dsl.relax.signatures`."""
    stubs = ast.parse(Path(R.__file__).with_name("signatures.pyi").read_text()).body
    named = {each.name for each in stubs if isinstance(each, ast.FunctionDef)} | set(R.__all__)
    for group in (each for each in stubs if isinstance(each, ast.ClassDef)):
        named |= {f"{group.name}.{each.name}" for each in group.body}
    own = [n for n in weft.ops.operator_names() if not is_a_users(n)]
    assert [name for name in own if name not in named] == []


def is_a_users(name):
    try:
        return not weft.ops.find_operator(name).__module__.startswith("weft.")
    except weft.WeftError:
        return False


@pytest.mark.parametrize("namespace", [I, R, T])
def test_every_name_is_completed_and_explained(namespace):
    assert set(namespace.__all__) <= set(dir(namespace))
    assert [name for name in namespace.__all__ if not getattr(namespace, name).__doc__] == []


def test_groups_are_completed():
    assert "relu" in dir(R.nn) and "nn" in dir(R) and "tvm_storage_sync" in dir(T)
