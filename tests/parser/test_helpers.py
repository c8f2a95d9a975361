"""A text's constants and helpers mean what they mean when Python runs the same file."""

import runpy
import textwrap

import pytest

import weft
from weft.dsl import ParseError, read
from weft.ir import assert_structural_equal, relax, tir

HEADER = "import math\nimport numpy as np\nfrom weft.dsl import I, R, T\n"
GRAPH = """
@R.function
def main(x: R.Tensor(("n", 4), "float32"), w: R.Tensor((4, 4), "float32")):
    return {}
"""
KERNEL = """
@T.prim_func
def main(A: T.Buffer((8,), "int32")):
    for i in range(8):
        A[i] = {}
"""

UNDERSTOOD = {
    "an expression": (
        "def dense(x, w): return R.nn.relu(R.matmul(x, w))",
        GRAPH.format("dense(dense(x, w), w=w)"),
    ),
    "a residual stack, whose shared values are bound once": (
        """
        def block(h, w, scale=2.0):
            y = R.matmul(h, w) * scale
            return h + R.nn.gelu(y)

        def stack(h, w, layers):
            for _ in range(layers):
                h = block(h, w)
            return h
        """,
        GRAPH.format("stack(x, w, 60)"),
    ),
    "shapes of intermediate values": (
        """
        def heads(x, w, count):
            y = R.matmul(x, w)
            rows, width = y.shape
            assert width.value % count == 0, "uneven"
            return y.reshape(rows, count, width // count).permute_dims(1, 0, 2)[:, -1]
        """,
        GRAPH.format("heads(x, w, 2)"),
    ),
    "lists, dictionaries and closures": (
        """
        ACTIVATIONS = {"relu": R.nn.relu, "tanh": R.tanh}
        ACTIVATIONS["square"] = lambda v: v * v

        def branches(x, *names, **options):
            def apply(name):
                return ACTIVATIONS[name](x)
            parts = []
            for name in sorted(names):
                if name.startswith("_"):
                    continue
                parts.append(apply(name))
            return R.concat(parts, axis=options.get("axis", 0))
        """,
        GRAPH.format('branches(x, "tanh", "_no", "square", "relu", axis=1)'),
    ),
    "the identity of tensors": (
        "def pick(a, b): return a if a is b else b",
        GRAPH.format("pick(x, w)"),
    ),
    "recursion and while": (
        """
        def power(v, k): return v if k == 1 else v * power(v, k - 1)
        def log2(n):
            k = 0
            while True:
                if n <= 1:
                    break
                n, k = n // 2, k + 1
            return k
        """,
        KERNEL.format("power(A[i], log2(8))"),
    ),
    "constants that statements build": (
        """
        SIZES, TOTAL = [2], 1
        ALIAS = SIZES
        SIZES.append(3)
        ALIAS += [4]
        for size in SIZES:
            TOTAL += size
        if TOTAL > 5:
            TOTAL *= math.prod(SIZES)
        def grow(values): values.append(7)
        grow(SIZES)
        print(SIZES)
        """,
        KERNEL.format("TOTAL + SIZES[-1]"),
    ),
    "a helper that is defined after another uses it": (
        "def first(v): return second(v) + N\ndef second(v): return v * 2\nN = 3",
        KERNEL.format("first(A[i])"),
    ),
    "frames": (
        """
        def clear(A):
            with T.serial(8) as j:
                T.buffer_store(A, 0, [j])
            return 1
        """,
        KERNEL.format("clear(A)"),
    ),
    "a kernel from a factory": (
        """
        def scaling(factor):
            @T.prim_func(private=True)
            def scale(A: T.Buffer((4,), "float32"), B: T.Buffer((4,), "float32")):
                for i in range(4):
                    B[i] = A[i] * factor
            return scale
        """,
        """
        @I.ir_module
        class main:
            double = scaling(2.0)
            triple = scaling(3.0)
        """,
    ),
    "costly Python that no script uses": (
        "big = [i for i in range(10**6)]\nother = [0] * 10**7\nN = len([1, 2] * 2)",
        KERNEL.format("N"),
    ),
}


def program(python, script):
    return HEADER + textwrap.dedent(python) + "\n" + textwrap.dedent(script)


@pytest.mark.parametrize("case", UNDERSTOOD)
def test_text_agrees_with_python(case, tmp_path):
    path = tmp_path / "model.py"
    path.write_text(program(*UNDERSTOOD[case]))
    assert_structural_equal(weft.parse(path.read_text()), runpy.run_path(str(path))["main"])


def test_a_helpers_bindings_have_the_line_of_its_call():
    main = weft.parse(program(*UNDERSTOOD["an expression"]))
    assert [each.span.line for each in main.body.bindings] == [8] * 4


UNKNOWN = {
    "an import": ("from config import N", "N"),
    "a library's function": ("N = int(np.prod([2, 3]))", "N"),
    "a built-in function": ("def size(v): return 1 if isinstance(v, int) else 2", "size(3)"),
    "a decorated helper": ("import functools\n@functools.cache\ndef size(): return 3", "size()"),
    "a class": ("class Config:\n    n = 3", "Config.n"),
    "a star import": ("from config import *", "N"),
    "a global statement": ("N = 1\ndef change():\n    global N\n    N = 2\nchange()", "N"),
    "a list that skipped code changes": ("S = [1]\nwith open('f'):\n    S[0] = 2", "S[0]"),
    "a list that a helper changes": (
        "import os\nS = [1]\ndef change(v): v.append(os.sep)\nchange(S)",
        "len(S)",
    ),
    "a list that a library changes": ("import random\nS = [1, 2]\nrandom.shuffle(S)", "S[0]"),
    "a list that NumPy changes": ("import numpy as np\nS = [1, 2]\nnp.random.shuffle(S)", "S[0]"),
    "a list that gives up an item": ("import heapq\nS = [1, 2]\nx = heapq.heappop(S)", "S[0]"),
    "another name for such a list": (
        "S = [1]\nD = {0: S}\nwith open('f'):\n    S[0] = 2",
        "D[0][0]",
    ),
    "a condition": ("import os\nN = 1\nif os.environ:\n    N = 2", "N"),
    "a generator": ("def sizes():\n    yield 1", "sum(sizes())"),
    "too much work": ("N = len([i for i in range(10**6)])", "N"),
}


@pytest.mark.parametrize("case", UNKNOWN)
def test_what_needs_python_is_unknown_and_no_error(case):
    python, use = UNKNOWN[case]
    reading = read(program(python, KERNEL.format(use)))
    assert reading.diagnostics == []
    assert len(reading.unknowns) == 1
    with pytest.raises(ParseError, match="limit" if "work" in case else "--import"):
        weft.parse(program(python, KERNEL.format(use)))


def test_a_branch_on_an_unknown_value_is_left_unread():
    reading = read(
        "from config import FLAT\n"
        + KERNEL.format("0")
        + "    if FLAT:\n        A[0] = 1\n    else:\n        A[0, 0] = 1\n    A[0] = nope\n"
        + GRAPH.format("x").replace("    return", "    if FLAT:\n        x = x + x\n    return")
    )
    assert [each.message for each in reading.diagnostics] == ["`nope` is not defined"]


def test_a_users_operator_is_unknown_but_a_misspelt_one_is_an_error(tmp_path):
    (tmp_path / "my_ops.py").write_text('class Mine:\n    name = "mine"\nraise SystemExit\n')
    own = 'class Own:\n    name: str = "own.first"\n'
    text = f"import my_ops\n{own}" + GRAPH.format("y").replace(
        "    return", "    a = R.mine(x)\n    b = R.own.first(x)\n    y = R.nein(x)\n    return"
    )
    reading = read(text, filename=tmp_path / "model.py")
    assert [each.message for each in reading.diagnostics] == ["there is no `R.nein`"]
    assert len(reading.unknowns) == 2


def test_an_error_in_a_helper_shows_the_call_and_each_helper(tmp_path):
    python = "def inner(a, b):\n    return R.matmul(b, a)\ndef outer(a, b):\n    return inner(a, b)"
    path = tmp_path / "model.py"
    path.write_text(program(python, GRAPH.format("outer(w, R.zeros((2, 3), 'float32'))")))
    for reader in (lambda: weft.parse(path.read_text()), lambda: runpy.run_path(str(path))):
        with pytest.raises(ParseError) as caught:
            reader()
        (fault,) = caught.value.diagnostics
        assert [each.span.line for each in (fault, *fault.notes[:2])] == [11, 7, 5]


@pytest.mark.parametrize(
    "body",
    [
        "while True: pass",
        "return helper(x)",
        "s = [0]\n    while True: s += s",
        "s = [0]\n    s.append(s)\n    return s",
        "s = [0] * 50_000\n    copy = s.copy\n    while True: copy()",
        "for _ in range(99): x = (x, x)",
        "for _ in range(99): x = R.flatten(R.outer(x, x))",
        "for _ in range(99): x = R.call_packed('f', x, x, sinfo_args=R.Object)",
    ],
)
def test_a_helpers_work_is_bounded(body):
    text = f"def helper(x):\n    {body}\n" + GRAPH.format("helper(x[:, 0])")
    with pytest.raises(ParseError, match=r"limit|nested too deeply"):
        weft.parse(text)


def test_a_reading_has_definitions_errors_and_values_together():
    reading = read(
        textwrap.dedent("""
        @I.ir_module
        class M:
            @T.prim_func
            def good(A: T.Buffer((4,), "int32")):
                A[0] = 1

            @R.function
            def bad(x: R.Tensor((2, 3), "float32")):
                half = R.exp(x,
                y = R.permute_dims(x)
                return y + x + half
        """),
        index=True,
    )
    (module,) = reading.definitions
    assert (list(module.value), module.is_complete) == (["good"], False)
    assert [each.span.line for each in reading.diagnostics] == [10]
    values = {(each.span.line, each.span.column): each.value for each in reading.index}
    assert isinstance(values[6, 8], tir.Buffer)
    assert_structural_equal(values[11, 8].struct_info, relax.TensorStructInfo((3, 2), "float32"))
