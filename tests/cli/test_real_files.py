"""Users' own files on the command line: Python that must be run, passes, notebooks and Markdown."""

import os
import re
import shlex
import subprocess
import sys
import textwrap

import nbformat
import numpy as np
import pytest

from support.command_line import weft
from weft import parse
from weft.ir import assert_structural_equal

KERNEL = """\
@T.prim_func
def fill(A: T.Buffer((SIZE,), "int32")):
    for i in range(SIZE):
        with T.block("b"):  # every element
            v = T.axis.spatial(SIZE, i)
            A[v] = v
"""
SETUP = "from weft.dsl import I, R, T\nSIZE = 4\n"
OPERATOR = """\
import weft
from weft import ops
from weft.builder import te
from weft.ir import node
from weft.ir.relax import TensorStructInfo

FACTOR = 3

@ops.register_operator
@node
class Triple(ops.TypedOperator):
    name = "triple"

    def infer(self, x: TensorStructInfo):
        return x

    def evaluate(self, x):
        return x * FACTOR

    def lower(self, x):
        return te.compute(x.shape, lambda i: x[i] * FACTOR)
"""
MODEL = """\
import numpy as np
from weft.dsl import I, R
import operators

def make(size=2):
    bias = np.arange(size, dtype="float32")

    @I.ir_module
    class Net:
        @R.function
        def main(x: R.Tensor((size,), "float32")):
            return R.triple(x) + R.const(bias)

    return Net

print("building")
Model = make()
if __name__ == "__main__":
    raise SystemExit("the main program ran")
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield tmp_path
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


def process(*words):
    return subprocess.run([sys.executable, *words], capture_output=True, text=True)


def test_import_brings_closures_and_operators_to_every_command(folder):
    (folder / "operators.py").write_text(OPERATOR)
    (folder / "model.py").write_text(MODEL)
    np.save("x.npy", np.array([1, 2], "float32"))
    lines = [
        "print model.py",
        "check --import model.py",
        "print --import model:make -o printed.py",
        "opt --import model.py:Model -p LegalizeOps -o lowered.py",
        "compile --import model.py -o model.weft",
        "run --import model.py x.npy -o y.npy",
        "explore --import model.py -p LegalizeOps",
    ]
    program = f"from weft.cli import main\nprint([int(main(line.split())) for line in {lines!r}])"
    done = process("-c", program)
    assert done.stdout.splitlines()[-1] == "[1, 0, 0, 0, 0, 0, 0]", done.stderr
    assert "--import" in done.stderr and "building" not in done.stdout
    assert np.load("y.npy").tolist() == [3, 7]
    assert "R.triple" in (folder / "printed.py").read_text()


@pytest.mark.parametrize(
    ("text", "reference", "words"),
    [
        ("x = 1\ny = {}[x]", "bad.py", r"raised KeyError: 1\n --> bad.py:2"),
        ("def f(:", "bad.py", r"bad.py:1"),
        ("import sys\nsys.exit(2)", "bad.py", "exited with 2"),
        ("import absent_module", "bad.py", "No module named 'absent_module'"),
        ("value = 1", "bad:valeu", "did you mean `value`"),
        ("value = 1", "bad:value", "gives a int"),
        ("def make(n): ...", "bad:make", "without arguments"),
        ("value = 1", "bad.py", "defines no module"),
        ("", "absent:Model", "No module named 'absent'"),
        (SETUP + KERNEL.replace("A[v]", "A[w]"), "bad.py", r"`w` is not defined\n --> bad.py:8"),
    ],
)
def test_what_goes_wrong_in_an_import(folder, text, reference, words):
    (folder / "bad.py").write_text(text)
    outcome = weft("print", "--import", reference)
    assert outcome.code == 1 and re.search(words, outcome.err), outcome.err


def test_a_module_is_run_only_with_the_flag(folder):
    (folder / "kernels.py").write_text(f"open('ran', 'w')\n{SETUP}{KERNEL}")
    assert "--import" in weft("print", "kernels:fill").err
    assert weft("print", "kernels.py:fill").code == 0
    assert not (folder / "ran").exists()


@pytest.mark.parametrize("command", ["compile", "explore"])
def test_naming_a_definition_does_not_expose_its_file(folder, command):
    (folder / "kernels.py").write_text(SETUP + KERNEL)
    assert weft(command, "kernels.py:fill", "-o", "kernels.py").code == 2
    assert (folder / "kernels.py").read_text() == SETUP + KERNEL


def test_a_file_of_a_package(folder):
    (folder / "pack").mkdir()
    (folder / "pack" / "__init__.py").write_text("SIZE = 4")
    (folder / "pack" / "json.py").write_text(
        f"from weft.dsl import T\nfrom . import SIZE\n{KERNEL}"
    )
    printed = weft("print", "--import", "pack/json.py").out
    assert_structural_equal(parse(printed), parse(SETUP + KERNEL))


NETWORK = """\
import numpy as np
from weft import nn

class Net(nn.Module):
    def __init__(self):
        self.layer = nn.Linear(2, 1)
        self.layer.weight.data = np.array([[1, 10]], "float32")

    def forward(self, x):
        return self.layer(x)

class Described(Net):
    def get_default_spec(self):
        return {"forward": {"x": nn.spec.Tensor(["n", 2], "float32")}}

model = Described()
"""


@pytest.mark.parametrize("reference", ["network.py", "network:Described"])
def test_a_model_of_weft_nn(folder, reference):
    (folder / "network.py").write_text(NETWORK)
    np.save("x.npy", np.array([[1, 2]], "float32"))
    np.save("bias.npy", np.array([100], "float32"))
    outcome = weft("run", "--import", reference, "x.npy", "bias.npy", "--interpret", "--json")
    assert outcome.json["outputs"][0]["value"] == [[121]]
    assert "get_default_spec" in weft("check", "--import", "network:Net").err


PASSES = """\
import weft

@weft.passes.module_pass
class Tag:
    def __init__(self, value=1):
        self.value = value

    def transform_module(self, mod, ctx):
        return mod.with_attr("tag", self.value)

instance = Tag(2)

def plain(mod):
    return mod.with_attr("tag", 3)

def crash(mod):
    return mod.attrs["absent"]

number = 3
"""


@pytest.mark.parametrize(
    ("pipeline", "tag"),
    [
        ("mine:Tag", 1),
        ("LegalizeOps,mine:Tag{value=7}", 7),
        ("mine.py:instance", 2),
        ("./mine.py:plain, zero", 3),
    ],
)
def test_a_users_pass(folder, pipeline, tag):
    (folder / "mine.py").write_text(PASSES)
    outcome = weft("opt", "-p", pipeline, stdin=SETUP + KERNEL)
    assert parse(outcome.out).attrs["tag"] == tag


def test_a_users_pass_that_fails_is_theirs_and_can_be_repeated(folder):
    (folder / "mine.py").write_text(PASSES)
    assert "is not a pass" in weft("opt", "-p", "mine:number", stdin=SETUP + KERNEL).err
    first = weft("opt", "-p", "mine:crash", stdin=SETUP + KERNEL)
    again = weft(*shlex.split(re.search("run: weft (.*)", first.err)[1]))
    for outcome in (first, again):
        assert outcome.code == 1 and re.search(
            r"`crash` raised KeyError.*\n.*mine.py:17", outcome.err
        )


@pytest.mark.parametrize("is_in_main", [False, True])
def test_the_reproducer_of_a_module_with_a_users_operator(folder, is_in_main):
    faulty = OPERATOR.replace("x[i] * FACTOR", "x[i] * {}[FACTOR]")
    (folder / "operators.py").write_text(faulty)
    script = '@R.function\ndef main(x: R.Tensor((2,), "float32")):\n    return R.triple(x)\n'
    program = f"open('runs', 'a').write('.')\nweft.compile(weft.parse({script!r}))"
    (folder / "main.py").write_text(
        (faulty if is_in_main else "import weft, operators\n") + program
    )
    command = re.search("run: weft (.*)", process("main.py").stderr)[1]
    os.chdir(folder.parent)
    done = process("-m", "weft", *shlex.split(command))
    assert "raised KeyError: 3" in done.stderr and "{}[FACTOR]" in done.stderr
    assert (folder / "runs").read_text() == "."


def prompted(code):
    return "".join(
        ("... " if line.startswith((" ", "def")) else ">>> ") + line
        for line in code.splitlines(True)
    )


def notebook(setup, kernel):
    cells = [
        nbformat.v4.new_markdown_cell("A *lesson* é", id="a"),
        nbformat.v4.new_code_cell(f"!pip install weft\nfiles = !ls\n{setup}T.grid?", id="b"),
        nbformat.v4.new_code_cell("%%bash\nfor f in *; do echo $f; done", id="c"),
        nbformat.v4.new_code_cell(f"%%time\n{kernel.rstrip()}", id="d"),
    ]
    return nbformat.writes(nbformat.v4.new_notebook(cells=cells)) + "\n"


def fenced(code, language="python"):
    return f"```{language}\n{code}```\n"


SHELL = fenced("$ ls (\n", "")
DOCUMENTS = {
    "lesson.ipynb": (notebook, "lesson.ipynb:cell 4:7"),
    "page.md": (
        lambda setup, kernel: f"# It's\n{fenced(setup)}{SHELL}\n{fenced(kernel)}",
        "page.md:16",
    ),
    "list.md": (
        lambda setup, kernel: f"1. Do\n\n{textwrap.indent(fenced(setup + kernel, 'py'), '   ')}",
        "list.md:11",
    ),
    "quote.md": (lambda *code: textwrap.indent(fenced("".join(code)), "> "), "quote.md:9"),
    "session.md": (
        lambda *code: fenced(prompted("".join(code)) + "...\n>>> 1\n1\n", "pycon"),
        "session.md:9",
    ),
    "session.py": (lambda *code: prompted("".join(code)) + "...\nAn output.\n", "session.py:8"),
    "pasted.py": (
        lambda *code: "!pip install weft\n%time 1\n" + fenced("".join(code)),
        "pasted.py:11",
    ),
}


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("name", DOCUMENTS)
def test_documents(folder, name, newline):
    make, place = DOCUMENTS[name]

    def saved(kernel):
        return make(SETUP, kernel).replace("\n", newline).encode()

    (folder / name).write_bytes(saved(KERNEL))
    printed = weft("print", name).out
    assert_structural_equal(parse(printed), parse(SETUP + KERNEL))
    assert weft("print", stdin=saved(KERNEL).decode()).out == printed or name == "quote.md"
    assert weft("print", "--import", name).out == printed or name.endswith(".py")

    assert weft("migrate", "--to", "current", "--check", name).code == 1
    assert weft("migrate", "--to", "current", name).code == 0
    current = KERNEL.replace("T.block", "T.sblock").replace("prim_func", "prim_func(s_tir=True)")
    assert (folder / name).read_bytes() == saved(current)

    for wrong in ("A[v] = w", "A[v] = = v"):
        (folder / name).write_bytes(saved(KERNEL.replace("A[v] = v", wrong)))
        outcome = weft("check", name)
        assert outcome.code == 1 and outcome.err.count("error:") == 1 and place in outcome.err


def test_json_names_the_cell(folder):
    (folder / "n.ipynb").write_text(notebook(SETUP, KERNEL.replace("= v", "= w")))
    (error,) = weft("check", "--json", "n.ipynb").json["errors"]
    assert (error["file"], error["cell"], error["line"]) == ("n.ipynb", 4, 7)


@pytest.mark.parametrize("text", ["{", "[]", '{"nbformat": 4}', '{"nbformat": 4, "cells": [1]}'])
def test_a_damaged_notebook(folder, text):
    (folder / "n.ipynb").write_text(text)
    for command in (["check"], ["migrate", "--to", "current"]):
        outcome = weft(*command, "n.ipynb")
        assert outcome.code == 1 and "n.ipynb is not a notebook" in outcome.err


def test_a_definition_that_is_printed_afresh_keeps_its_prompts(folder):
    body = "    s = T.int32(0)\n    for i in range(4):\n        s += A[i]\n    A[0] = s\n"
    code = f'@T.prim_func(s_tir=True)\ndef f(A: T.Buffer((4,), "int32")):\n{body}'
    (folder / "page.md").write_text(fenced(prompted(code), "pycon"))
    assert "printed afresh: f" in weft("migrate", "--to", "classic", "page.md").err
    text = (folder / "page.md").read_text()
    assert text.count(">>>") == 1 and "s_tir" not in text
    assert_structural_equal(parse(text, filename="page.md"), parse(code))


@pytest.mark.parametrize(
    ("name", "text", "place"),
    [
        ("strings.py", f'import weft\nweft.parse("""\n{KERNEL}""")\n', "line 3"),
        ("other.md", fenced(KERNEL, "text"), "line 2"),
        ("prose.ipynb", notebook("", "").replace("A *lesson*", "@T.prim_func\\ndef f"), "cell 1"),
    ],
)
def test_migrate_names_what_it_did_not_read(folder, name, text, place):
    (folder / name).write_text(text, "utf-8")
    outcome = weft("migrate", "--to", "current", name)
    assert "unchanged" not in outcome.err and re.search(f"not read.*{place}", outcome.err)


def test_check_as_a_hook_passes_over_what_it_cannot_know(folder):
    unknown = "from config import SIZE\n" + KERNEL
    nested = "def test():\n" + textwrap.indent(KERNEL.replace("= v", "= w"), "    ")
    files = {"plain.py": "print(1", "unknown.py": unknown, "README.md": "Words."}
    for name, text in (files | {"nested.py": SETUP + KERNEL + nested}).items():
        (folder / name).write_text(text)
    assert weft("check", "--skip-unknown", "--quiet", *files) == (0, "", "")
    assert weft("check", "unknown.py").code == 1
    assert "`w` is not defined" in weft("check", "--skip-unknown", "nested.py").err
