"""After any edit the analysis is that of a fresh one, and only what changed is read again."""

import gc
import random
import re
import subprocess
import sys
import textwrap

import pytest
from lsprotocol import types

import weft
from support.editing import MODEL
from support.mutation import mutate
from support.scripts import SCRIPTS
from weft.editor.diagnostics import diagnostics_by_uri
from weft.editor.document import Document
from weft.editor.hover import inlay_hints
from weft.ir import assert_structural_equal

URI = "file:///model.py"
EVERYTHING = types.Range(types.Position(0, 0), types.Position(10**6, 0))


def analysed(text, document=None):
    return (document or Document("model.py")).analyse([(URI, text)])


def errors(analysis):
    found = diagnostics_by_uri(analysis, URI).get(URI, [])
    return sorted((each.range.start.line, re.sub("0x\\w+", "", each.message)) for each in found)


def assert_as_if_fresh(text, document):
    kept, fresh = analysed(text, document), analysed(text)
    assert errors(kept) == errors(fresh), text
    assert inlay_hints(kept, URI, EVERYTHING) == inlay_hints(fresh, URI, EVERYTHING), text
    for one, other in zip(kept.reading.definitions, fresh.reading.definitions, strict=True):
        assert_structural_equal(one.value, other.value)


def test_pieces_mean_what_the_whole_text_means():
    for text in [MODEL, *SCRIPTS.values()]:
        whole = weft.dsl.read(text, nested=True).definitions
        in_pieces = analysed(text).reading.definitions
        assert [each.name for each in in_pieces] == [each.name for each in whole]
        assert_structural_equal(
            [each.value for each in in_pieces], [each.value for each in whole], True
        )


CHANGES = [
    ("WIDTH = 4", "WIDTH = 5"),
    ("(WIDTH, 3)", "(WIDTH, 2)"),
    ("WIDTH = 4", "from config import WIDTH"),
    ("R.nn.relu(R.matmul(x, w))", "R.matmul(w, x)"),
    ("T.float32(0)", "nothing"),
    ("(rows, 3), ", "(rows, 5), "),
    ("def total", "def renamed"),
    ("T.grid(rows, 3)", "T.grid(rows - 1, 3)"),
    ("[v, v]", "[v, v, v]"),
    ("[v, v]", "[v, v"),
    ("A[vi, vk]", "A[vi, vk + 1]"),
    ("A[vi, vk]", "A[vi, "),
    ("    @R.function(private=True)\n", "    @R.function(private=True, pure=False)\n"),
    ("    @T.prim_func(private=True)\n", ""),
    ("class Model:", "class Model"),
    ("import numpy as np", "import numpy as np\n\n\n"),
    ("def dense", 'SHAPES["weight"] = 1, 1\ndef dense'),
]


def test_each_kind_of_dependency():
    document = Document("model.py")
    assert errors(analysed(MODEL, document)) == []
    for old, new in CHANGES:
        assert old in MODEL
        assert_as_if_fresh(MODEL.replace(old, new, 1), document)
        assert errors(analysed(MODEL, document)) == []


@pytest.mark.parametrize("seeds", [range(3), pytest.param(range(3, 100), marks=pytest.mark.slow)])
def test_random_edits(seeds):
    for generator in map(random.Random, seeds):
        document, text = Document("model.py"), MODEL
        for _ in range(25):
            text = mutate(text if generator.random() < 0.5 else MODEL, generator)
            assert_as_if_fresh(text, document)


def many(count):
    kernel = '@T.prim_func\ndef k{0}(A: T.Buffer((4,), "int32")):\n    A[0] = {0} + 1\n'
    kernels = "".join(map(kernel.format, range(count)))
    calls = "".join(f'    y = R.call_tir(M.k{i}, (), R.Tensor((4,), "int32"))\n' for i in range(9))
    members = kernels.replace("A[0]", "for i in range(4): A[i]")
    members += f"@R.function\ndef main():\n{calls}    return y\n"
    tests = "".join(
        f"def test{i}():\n{textwrap.indent(kernel.format(i), '    ')}" for i in range(count)
    )
    return f"{kernels}@I.ir_module\nclass M:\n{textwrap.indent(members, '    ')}{tests}"


@pytest.mark.parametrize(
    ("old", "new", "steps"),
    [
        ("A[0] = 12 + 1", "A[0] = 12 + 2", 1),
        ("A[i] = 7 + 1", "A[i] = 7 + 1\n        pass", 2),
        ("A[i] = 7 + 1", "A[i] = 7 +", 2),
        ("        A[0] = 7 + 1", "        A[0] = 8", 1),
        ("@T.prim_func", "\n\n# a comment\nUNUSED = 1\n@T.prim_func", 0),
    ],
)
def test_an_edit_reads_only_its_own_function_again(old, new, steps):
    document, text = Document("model.py"), many(20)
    assert errors(analysed(text, document)) == []
    analysed(text.replace(old, new, 1), document)
    assert document.memo.steps_done == steps


def test_old_versions_are_let_go():
    document, text, counts = Document("model.py"), MODEL, []
    for turn in range(60):
        old, new = CHANGES[turn % 5]
        analysed(text.replace(old, f"{new}{' ' * turn}", 1), document)
        if turn % 20 == 19:
            gc.collect()
            counts.append(sum(type(each) is weft.ir.Source for each in gc.get_objects()))
    assert counts[2] <= counts[0]


def test_an_error_or_a_limit_in_one_function_does_not_silence_another():
    heading = '@T.prim_func\ndef {}(A: T.Buffer((4,), "int32")):\n    '
    bodies = {"half": "A[0] = T.exp(\n", "endless": "A[0] = forever()\n", "last": "A[0] = nope\n"}
    text = "def forever():\n    while True: pass\n"
    text += "".join(heading.format(name) + body for name, body in bodies.items())
    assert [line for line, _ in errors(analysed(text))] == [4, 10]


def test_every_prefix_of_a_typed_line_keeps_the_rest_of_its_function():
    line = '            extra: R.Tensor(("n", 3), "float32") = R.add(hidden, R.exp(hidden[:, :]))'
    document, wrong = Document("model.py"), MODEL.replace("R.exp(both)", "R.exp(botj)")
    for stop in range(13, len(line) + 1):
        text = wrong.replace("            sums =", f"{line[:stop]}\n            sums =")
        found = errors(analysed(text, document))
        assert found[-1][1].startswith("`botj` is not defined"), line[:stop]
        assert {row for row, _ in found[:-1]} <= {46}, line[:stop]


@pytest.mark.parametrize(
    "text",
    [
        "import tensorflow as tf\n@tf.function\ndef f(x):\n    return x +\n",
        "import tilelang.language as T\n@T.prim_func\ndef f(A: T.Tensor((4,))):\n    T.copy(A)\n",
        "import weft\ndef broken(:\n",
    ],
)
def test_other_python_is_left_alone(text):
    assert errors(analysed(text)) == []


def test_nothing_needs_what_only_posix_has():
    program = f"""
import asyncio, numpy, os, sys  # These ask which system they are on, and adapt themselves.
sys.modules.update(dict.fromkeys(["fcntl", "grp", "pwd", "resource", "termios"]))
for name in "fork register_at_fork sched_getaffinity getuid geteuid uname killpg".split():
    delattr(os, name)
import weft.editor.server
from weft.cli import main
analysis = weft.editor.server.Document("m.py").analyse([("u", {MODEL!a})])
print(len(analysis.scripts), analysis.diagnostics, int(main(["check", "--quiet", "-"])))
"""
    done = subprocess.run(
        [sys.executable, "-c", program], input=MODEL.encode(), capture_output=True
    )
    assert done.stdout.split() == [b"4", b"[]", b"0"], done.stderr.decode()
