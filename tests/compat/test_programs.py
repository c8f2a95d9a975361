"""Programs in the manner of TVM's tutorials, which check their own results."""

import re
import runpy
from pathlib import Path

import pytest

from weft import compat

HERE = Path(__file__).parent
CLASSIC_SPELLINGS = {
    "(s_tir=True)": "",
    "from tvm.s_tir import": "from tvm import",
    "from tvm_ffi import Shape": "from tvm.runtime import ShapeTuple as Shape",
    "relax.prim_value": "relax.PrimValue",
    "s_tir.meta_schedule": "meta_schedule",
    "s_tir": "tir",
    "tirx": "tir",
    "sblock_alloc_buffer": "alloc_buffer",
    "sblock": "block",
    "out_ty": "out_sinfo",
    "TensorType": "TensorStructInfo",
    "import tvm_ffi\n": "",
    "tvm_ffi": "tvm.ir",
    "tvm.support": "tvm.contrib",
}
"""What turns a program for TVM 0.26 into one for 0.23."""


def run(path, text, folder, monkeypatch):
    for package in {"torch", "onnx"} & set(re.findall(r"^import (\w+)", text, re.MULTILINE)):
        pytest.importorskip(package)
    monkeypatch.chdir(folder)
    Path(f"program_{path.name}").write_text(text)
    compat.install()
    try:
        runpy.run_path(str(folder / f"program_{path.name}"), run_name="__main__")
    finally:
        compat.uninstall()


@pytest.mark.parametrize("path", sorted(HERE.glob("programs/*.py")), ids=lambda path: path.stem)
def test_program(path, tmp_path, monkeypatch):
    run(path, path.read_text(), tmp_path, monkeypatch)


def tutorials():
    for path in sorted(HERE.glob("tutorials/*.py")):
        is_long = path.stem in ("language_model", "tuning")
        yield pytest.param(path, "0.26", id=f"{path.stem}-0.26")
        yield pytest.param(path, "0.23", id=f"{path.stem}-0.23", marks=[pytest.mark.slow] * is_long)


@pytest.mark.parametrize(("path", "version"), list(tutorials()))
def test_tutorial(path, version, tmp_path, monkeypatch):
    text = path.read_text()
    for current, classic in CLASSIC_SPELLINGS.items() if version == "0.23" else ():
        text = text.replace(current, classic)
    run(path, text, tmp_path, monkeypatch)
