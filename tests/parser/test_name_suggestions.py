"""A rare spelling gives the same IR as the usual one."""

import textwrap

import pytest

import weft
from weft.dsl import ParseError
from weft.ir import assert_structural_equal


def kernel(body):
    heading = '@T.prim_func\ndef f(A: T.Buffer((4,), "float32"), K: T.Buffer((4,), "int32")):\n'
    return heading + textwrap.indent(body, "    ") + "\n"


def graph(body, annotation='R.Tensor((4,), "float32")'):
    body = textwrap.indent(body, "    ")
    return f"@R.function\ndef f(x: {annotation}):\n{body}\n    return y\n"


def assert_same(rare, usual):
    parsed = weft.parse(rare)
    assert_structural_equal(parsed, weft.parse(usual))
    assert_structural_equal(weft.parse(parsed.script()), parsed)


BLOCK = "with T.block():\n    j = K[0]\n    T.reads({})\n    A[0] = A[j]"
THREAD = 't = T.env_thread("threadIdx.x")\n{}\nA[t] = 0'


@pytest.mark.parametrize(
    ("rare", "usual"),
    [
        ("A[0] = abs(A[1]) + abs(K[0])", "A[0] = T.abs(A[1]) + T.abs(K[0])"),
        ("K[0] = round(2.6) + pow(2, 3) + divmod(7, 2)[1] + len(str(10))", "K[0] = 14"),
        ("K[0] = math.ceil(math.log2(5)) + math.floor(np.pi)", "K[0] = 6"),
        ("if A[0]:\n    A[K[0] > 0] = 1", 'if A[0] != 0:\n    A[T.Cast("int32", K[0] > 0)] = 1'),
        ("A[0] = T.max(T.float16(A[0]), -1e9)", "A[0] = T.max(T.float32(T.float16(A[0])), -1e9)"),
        ("T.prefetch(A, [T.Range(1, 4)])", "T.prefetch(A.data, 1, 3)"),
        ("A[0] = T.float32(-inf)", 'A[0] = T.float32("-inf")'),
        ("A[0] = te.exp(A[1]) + tvm.runtime.const(1.0)", "A[0] = T.exp(A[1]) + 1.0"),
        ("K[0] = K[1].equal(T.LShift(K[2], 1))", "K[0] = K[1] == K[2] << 1"),
        (BLOCK.format("[K[0]], [A[j]]"), BLOCK.format("K[0], A[0:4]")),
        (THREAD.format('T.attr(t, "thread_extent", 4)'), THREAD.format("T.launch_thread(t, 4)")),
        (
            'x = T.decl_scalar("int16", K.data, "global", byte_offset=6)\nx = 1',
            'X = T.decl_buffer(1, "int16", K.data, elem_offset=3)\nX[0] = 1',
        ),
        (
            'T.block_attr({"a": {"x": 1}})\nT.block_attr({"a": {"y": 2}})',
            'T.block_attr({"a": {"x": 1, "y": 2}})',
        ),
        ('X = T.alloc_buffer(4, type="auto")', 'X = T.alloc_buffer(4, buffer_type="auto")'),
    ],
)
def test_in_kernels(rare, usual):
    assert_same(kernel(rare), kernel(usual))


def test_early_shape_matching():
    rare = 'y: Tensor[(n, _), "float32"] = relax.match_shape(x, (n, m))'
    usual = (
        'y: R.Tensor(dtype="float32", ndim=2) = R.match_cast(x, R.Tensor(("n", "m"), "float32"))'
    )
    assert_same(graph(rare, 'Tensor[_, "float32"]'), graph(usual, 'R.Tensor(dtype="float32")'))
    assert_same(
        graph("R.match_shape(x, (n,))\ny = R.shape([n])", "R.Shape"),
        graph('R.match_cast(x, R.Shape(["n"]))\ny = R.shape(["n"])', "R.Shape"),
    )


@pytest.mark.parametrize(
    "arguments", ["R.const(2), pad_width=[1, 1]", "[1, 1], pad_value=R.const(2.0)"]
)
def test_padding_with_a_constant_tensor(arguments):
    usual = graph("y = R.nn.pad(x, [1, 1], pad_value=2.0)")
    assert_same(graph(f"y = R.nn.pad(x, {arguments})"), usual)


@pytest.mark.parametrize(
    "holder", ["def test():", "class Case(Base):", 'if __name__ == "__main__":', "with scope():"]
)
def test_a_script_inside_python_is_found(holder):
    inner = "size = 3\n@staticmethod\n" + kernel("K[0] = size") + "run(f)\n"
    assert_same(f"{holder}\n{textwrap.indent(inner, '  ')}", kernel("K[0] = 3"))


@pytest.mark.parametrize(
    "text",
    [
        "size = 3\ndef make(size):\n" + textwrap.indent(kernel("K[0] = size"), "  "),
        "size = 3\nwhile size < 6:\n    size *= 2\n" + kernel("K[0] = size"),
        "size = 3\ntry:\n    from config import size\nfinally:\n    pass\n" + kernel("K[0] = size"),
    ],
)
def test_a_value_that_only_running_would_give_is_refused(text):
    with pytest.raises(ParseError, match="`size` is not available"):
        weft.parse(text)


def test_an_address_is_a_constant():
    with pytest.raises(ParseError, match="constant integers"):
        weft.parse(kernel('S = T.alloc_shared((4,), "float32", allocated_addr=["x"])'))
