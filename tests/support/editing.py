"""A typical file for the tests of the language server, and positions in it."""

from lsprotocol import types

MODEL = '''\
"""A model. 😀"""
import numpy as np

from weft.dsl import I, R, T

WIDTH = 4
SHAPES = {"weight": (WIDTH, 3)}


def dense(x, w):
    return R.nn.relu(R.matmul(x, w))


@T.macro
def clear(buffer, *index):
    buffer[index] = T.float32(0)


@I.ir_module
class Model:
    I.module_attrs({"note": "def not_a_function(): ..."})

    @T.prim_func(private=True)
    def total(a: T.handle, b: T.handle):
        rows = T.int64()
        A = T.match_buffer(a, (rows, 3), "float32")
        B = T.match_buffer(b, (rows,), "float32")
        Copy = T.alloc_buffer((2, 2), "int8", scope="local")
        for i, k in T.grid(rows, 3):
            with T.block("sum"):
                vi, vk = T.axis.remap("SR", [i, k])
                with T.init():
                    clear(B, vi)
                B[vi] = B[vi] + A[vi, vk]

    @R.function(private=True)
    def twice(v: R.Tensor(("m",), "float32")):
        return R.concat([v, v])

    @R.function
    def main(x: R.Tensor(("n", WIDTH), "float32"), w: R.Tensor(SHAPES["weight"], "float32")):
        R.func_attr({"😀": "n", "tir_var_upper_bound": {"n": 64}})
        n = T.int64()
        cls = Model
        with R.dataflow():
            hidden = dense(x, w)
            sums = R.call_tir(cls.total, (hidden,), R.Tensor((n,), "float32"))
            both: R.Tensor(("2 * n",), "float32") = Model.twice(sums)
            result = R.exp(both)
            R.output(result)
        return result


print(Model["total"], np.pi)
'''


def position(text, marked):
    """The position of the `|` in `marked`, which is otherwise a part of `text`, in UTF-16 units."""
    before = text[: text.index(marked.replace("|", "")) + marked.index("|")]
    column = len(before.rpartition("\n")[2].encode("utf-16-le")) // 2
    return types.Position(before.count("\n"), column)


def offset(text, at):
    lines = text.split("\n")
    line = lines[at.line].encode("utf-16-le")[: 2 * at.character].decode("utf-16-le")
    return sum(len(each) + 1 for each in lines[: at.line]) + len(line)


def covered(text, place):
    """The text in a range."""
    return text[offset(text, place.start) : offset(text, place.end)]


def edited(text, edits):
    for edit in sorted(edits, key=lambda each: each.range.start, reverse=True):
        start, stop = offset(text, edit.range.start), offset(text, edit.range.end)
        text = text[:start] + edit.new_text + text[stop:]
    return text
