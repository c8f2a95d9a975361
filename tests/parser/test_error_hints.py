"""A new user's mistakes. Each message has the line, the cause and a fix, in Python and in text."""

import runpy
import textwrap

import pytest

import weft
from weft.dsl import ParseError

HEADER = "import math\nimport numpy as np\nfrom weft.dsl import I, R, T\n"
OUT = 'R.Tensor((8,), "float32")'


def indented(text):
    return textwrap.indent(text, "    ")


def graph(body, before=""):
    heading = 'def main(x: R.Tensor(("n", 4), "float32"), w: R.Tensor((4, 4), "float32")):'
    return f"{before}\n@R.function\n{heading}\n{indented(body)}\n"


def kernel(body, before=""):
    heading = 'def kern(A: T.Buffer((8, 8), "float32"), B: T.Buffer((8,), "float32")):'
    return f"{before}\n@T.prim_func\n{heading}\n{indented(body)}\n"


def loop(body, before=""):
    return kernel("for i in range(8):\n" + indented(body), before)


def signature(decorator, parameters, body="pass"):
    return f"@{decorator}\ndef f({parameters}):  # here\n{indented(body)}\n"


KERNEL = kernel("B[0] = A[0, 0]")
UNDECORATED = KERNEL.replace("@T.prim_func\n", "")


def module(result, member=KERNEL, before=""):
    main = f'@R.function\ndef main(x: R.Tensor((8, 8), "float32")):\n    return {result}\n'
    return f"{before}\n@I.ir_module\nclass M:\n{indented(member + main)}"


def helper(parameters, body):
    return f"def f({parameters}):\n{indented(body)}"


# The line of the error ends in "# here", unless it is the last. Each case has a cause and a fix.
MISTAKES = [
    # Helpers
    (graph("y = f(x)\nreturn y", helper("v", "v + v")), "`f` returned nothing", "with `return`"),
    (graph("return R.exp(f(x))", helper("v", "v + v")), "`f` returned nothing", "with `return`"),
    (graph("return f(x) + x", helper("v", "v + v")), "`f` returned nothing", "with `return`"),
    (loop("B[i] = f(B[i])", helper("v", "v * 2")), "`f` returned nothing", "with `return`"),
    (graph("return R.exp(f)", helper("v", "return v")), "`f` is a function", "f(...)"),
    (graph("return f(x)", helper("v, w", "return v")), "missing a required", "v, w"),
    (graph("return f(x)  # here") + "def f(v): return v", "not defined", "move that definition"),
    (graph("return f(x)", helper("v", "return R.relu(v)")), "no `R.relu`", "`R.nn.relu`"),
    (graph("return f(x)", helper("v", "return v @ v[:, :3].T")), "inner sizes", "R.linear"),
    (loop("B[i] = f(B[i])", helper("v", "return max(v, 0) if v > 1 else v")), "truth", "T.if_then"),
    (graph("return f(x)", helper("v", "return v if R.sum(v) > 0 else -v")), "truth", "R.where"),
    (loop("f(B, i)", helper("B, i", "B[i] = 0")), "cannot store", "@T.macro"),
    (kernel("f()", helper("", "for i, j in T.grid(8, 8): pass")), "kernel's loop", "@T.macro"),
    (
        graph("return f(x)", helper("v", "with R.dataflow():\n    R.output(v + v)")),
        "makes no bindings",
        "@R.macro",
    ),
    (graph("return f(x.shape[0])", helper("n", "return range(n)")), "plain number", "unrolled"),
    (graph("return f(x)", helper("v", "return v.view(-1)")), "no `view`", "`reshape`"),
    # Decorators, modules and signatures
    (
        module(f"R.call_tir(M.kern, x, {OUT})", UNDECORATED.replace("):", "):  # here")),
        "has no decorator",
        "add @T.prim_func",
    ),
    (module(f"R.call_tir(kern, x, {OUT})", "", UNDECORATED), "not a kernel", "@T.prim_func"),
    (module("x", "def __init__(self):  # here\n    pass\n"), "has no decorator", "weft.nn"),
    (signature("R.function", "self, x: R.Tensor", "return x"), "take no `self`", "remove `self`"),
    (module(f"R.call_tir(self.kern, x, {OUT})"), "`self` is not defined", "`M`"),
    (module(f"R.call_tir(cls.kern, x, {OUT})"), "`cls` is not defined", "`cls = M`"),
    (signature("R.function", "A: T.Buffer((4,))", "return A"), "of @T.prim_func", "decorate"),
    (signature("T.prim_func", "A: R.Tensor, B: R.Tensor"), "of @R.function", "decorate"),
    (signature("T.prim_func", "n: int"), "Python's own types", "T.int32"),
    (signature("R.function", "x: float", "return x"), "Python's own types", "R.Prim"),
    (signature("R.function", 'x: R.Tensor((4,), "fp16")', "return x"), "'fp16'", '"float16"'),
    (signature("R.function", 'x: R.Tensor(4, 8, "int8")', "return x"), "one argument", "tuple"),
    (signature("T.prim_func", 'A: T.Buffer(4, 8, "int8")'), "one argument", "tuple"),
    (signature("R.function", "x: R.Tensor((8 / 2,))", "return x"), "an integer", "`//`"),
    (module("M.kern(x)"), "takes 2 argument(s)", "R.call_tir(M.kern,"),
    (module(f"R.call_tir(M.kern(x), x, {OUT})"), "takes 2 argument(s)", "R.call_tir(M.kern,"),
    (module(f"R.call_tir(M.kern, x, x, out_sinfo={OUT})"), "wrong arguments", "in a tuple"),
    (kernel("kern(A, B)", KERNEL), "cannot be called", "one @I.ir_module"),
    # Other libraries' habits
    (loop("B[i] = np.exp(B[i])"), "`np.exp` computes at once", "`T.exp`"),
    (loop("B[i] = math.sqrt(B[i])"), "`math.sqrt` computes at once", "`T.sqrt`"),
    (loop("B[i] = np.maximum(B[i], 0)"), "computes at once", "`T.max`"),
    (loop("B[i] = f(B[i])", helper("v", "return np.tanh(v)")), "computes at once", "`T.tanh`"),
    (graph("return np.matmul(x, w)"), "computes at once", "`R.matmul`"),
    (graph("return np.sum(x)"), "computes at once", "`R.sum`"),
    (graph("return np.concatenate([x, x])"), "computes at once", "`R.concat`"),
    (graph("return x.transpose(0, 1)"), "no `transpose`", "`permute_dims`"),
    (graph("return x.relu()"), "no `relu`", "R.nn.relu"),
    (graph("return x.numpy()"), "no `numpy`", "R.print"),
    (graph("return x.reshape(x.size(0), 4)"), "no `size`", ".shape[axis]"),
    (graph("return x.to('float16')"), "no `to`", "`astype`"),
    (graph("return R.transpose(x)"), "no `R.transpose`", "`R.permute_dims`"),
    (graph("return R.dot(x, w)"), "no `R.dot`", "`R.matmul`"),
    (graph("return R.mul(x, x)"), "no `R.mul`", "`R.multiply`"),
    (graph("return R.nn.softmax(x, dim=1)"), "no argument `dim`", "`axis`"),
    (graph("return R.concat(x, x)"), "in one list", "[a, b]"),
    (graph("return R.reshape(x, 2, 2)"), "too many", "in a tuple"),
    (graph("return R.max(x, w)"), "reduces one tensor", "`R.maximum`"),
    (graph("return R.sum(x, axis=2)"), "axis 2", "from 0"),
    # Graphs
    (graph("return T.exp(x)"), "scalars of a kernel", "the `R.` operator"),
    (graph("x[0] = 1  # here\nreturn x"), "in place", "R.where"),
    (graph("return R.reshape(x, (len(x), 4))"), "`len`", ".shape[0]"),
    (graph("return R.reshape(x, ('n', 2, 2))"), "only in an annotation", "without quotes"),
    (graph("return R.reshape(x, (m, 4))"), "`m` is not defined", 'as "m"'),
    (graph("for v in x:  # here\n    w = v\nreturn w"), "unpacked", "x[i]"),
    (graph("for _ in range(n):  # here\n    x = x\nreturn x"), "plain number", "unrolled"),
    (graph("if x > 0:  # here\n    y = x\nelse:\n    y = w\nreturn y"), "single value", "R.where"),
    (graph("if n > 2:  # here\n    return x\nreturn -x"), "needs an `else`", "both branches"),
    (graph("assert n == 4  # here\nreturn x"), "`assert`", "R.match_cast"),
    (graph("return {'y': x}"), "dict", "as a tuple"),
    (graph("with R.dataflow:  # here\n    y = x\nreturn y"), "must be called", "R.dataflow()"),
    (graph("with R.dataflow():\n    y = -x\nR.output(y)  # here\nreturn y"), "outside", "indent"),
    (
        graph("with R.dataflow():\n    y = -x\n    R.output([y])  # here\nreturn y"),
        "takes variables",
        "without brackets",
    ),
    # Kernels
    (loop("B[i] = R.exp(B[i])"), "tensors of a graph", "`T.` functions"),
    (loop("B[i] = A[i][0]"), "has 2 axes", "A[i, j]"),
    (loop("B[i * 0.5] = 0"), "must be an integer", "`//`"),
    (loop("B[int(B[i])] = 0"), "plain number", "T.int32"),
    (loop("B[i] = float(i)"), "plain number", "T.float32"),
    (loop("B[i] = T.sum(A[i, 0])"), "no `T.sum`", "T.axis.reduce"),
    (loop("B[i] = T.maximum(B[i], 0)"), "no `T.maximum`", "`T.max`"),
    (loop("B[i] = B[i] ^ 2"), "needs integers", "`**`"),
    (loop("B[i] = TABLE[i]", "TABLE = [1] * 8"), "Python sequence", "as a buffer"),
    (kernel("C = [0] * 8\nC[0] = B[0]"), "only a buffer", "T.alloc_buffer"),
    (kernel("for i in range(len(B)):  # here\n    B[i] = 0"), "`len`", ".shape[0]"),
    (kernel("for i, j in T.grid((4, 8)):  # here\n    B[i] = 0"), "2 name(s)", "one extent"),
    (kernel("return B"), "cannot return a buffer", "remove the `return`"),
    (loop("with T.block:  # here\n    B[i] = 0"), "must be called", "T.block()"),
    (loop("with T.block('b'):\n    v = T.axis.remap('SS', [i])"), "2 axes", "one letter"),
    (kernel("n = T.int64\nC = T.alloc_buffer((n,))"), "the type T.int64", "T.int64()"),
    ("@T.prim_func\ndef f(a: T.handle):\n    n = a.shape[0]", "no `shape`", "T.match_buffer"),
]


@pytest.mark.parametrize("as_text", [False, True], ids=["python", "text"])
@pytest.mark.parametrize(("program", "cause", "fix"), MISTAKES, ids=[row[1] for row in MISTAKES])
def test_the_message(program, cause, fix, as_text, tmp_path):
    text, path = HEADER + program.rstrip() + "\n", tmp_path / "model.py"
    path.write_text(text)
    with pytest.raises(ParseError) as caught:
        weft.parse(text) if as_text else runpy.run_path(str(path))
    (fault,) = caught.value.diagnostics
    assert fault.span.line == text.partition("# here")[0].rstrip().count("\n") + 1
    assert cause in fault.message
    assert fix in fault.help


def test_a_module_says_how_to_reach_its_function():
    with pytest.raises(AttributeError, match=r'mod\["main"\]'):
        weft.parse(module("x")).main  # noqa: B018
