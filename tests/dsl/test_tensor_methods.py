"""Slices and methods of Relax tensors give what NumPy's give."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import basic_indices

import weft
from weft.builder import BlockBuilder
from weft.dsl import ParseError
from weft.ir import assert_structural_equal, relax, tir

X = np.arange(60, dtype="float32").reshape(3, 4, 5)
IDS = np.array([[2, 0], [1, 1]])
HEADING = """
@R.function
def main(x: R.Tensor(("n", 4, 5), "float32"), ids: R.Tensor((2, 2), "int64")):
    n = T.int64()
"""


def function(expression):
    return weft.parse(f"{HEADING}    return {expression}")


@settings(max_examples=150)
@given(
    key=basic_indices(X.shape, allow_newaxis=True),
    shape=st.sampled_from([X.shape, (tir.Var("n", "int64"), 4, tir.Var("m", "int64")), None]),
)
def test_basic_indexing(key, shape):
    builder, x = BlockBuilder(), relax.Var("x", relax.TensorStructInfo(shape, "float32"))
    with builder.function("main", [x]):
        builder.emit_func_output(x[key])
    result = weft.interpret(builder.get())["main"](X)
    np.testing.assert_array_equal(result, X[key], strict=True)


SAME_IN_NUMPY = [
    "x[:, -1]",
    "x[n - 1, ::-2, None, 1:n]",
    "x[..., ids]",
    "x[1, ids]",
    "x[[2, 0]][:, 1:]",
    "(x + x)[-1][0]",
    "x.reshape(n, -1).T",
    "x.reshape((2, 2, x.shape[0], 5)).astype('int32')",
    "x[:, :1].squeeze(1).flatten()",
    "abs(-x).sum(axis=1, keepdims=True) + x.mean(0) * x.max() - x.min(axis=(0, 1))",
    "x[0, :, :2].prod(1) * (x * 2).ndim",
    "x.argmax(-1) - x.argmin(-1)",
]
SPELT_OTHERWISE = {
    "x.permute_dims(2, 0, 1)": X.transpose(2, 0, 1),
    "x.permute_dims(axes=[1, 0, 2]).permute_dims()": X.transpose(1, 0, 2).T,
    "x[0].expand_dims(0).broadcast_to(2, 4, 5)": np.stack([X[0], X[0]]),
    "R.split(x, 5, axis=2)[1:3][-1]": X[..., 2:3],
}


def test_expressions_compile_and_round_trip():
    names = {"x": X, "ids": IDS, "n": 3}
    cases = {each: eval(each, names) for each in SAME_IN_NUMPY} | SPELT_OTHERWISE
    main = function(", ".join(cases))
    assert_structural_equal(weft.parse(main.script()), main)
    results = weft.compile(main)(X, IDS)
    for (text, expected), result in zip(cases.items(), results, strict=True):
        np.testing.assert_allclose(result.numpy(), expected, rtol=1e-6, strict=True, err_msg=text)


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("x[0, 0, 0, 0]", "4 indices are too many"),
        ("x[:, 4]", "outside an axis of size 4"),
        ("x[..., 0, ...]", "only once"),
        ("x[x > 0]", "R.where"),
        ("x[ids, ids]", "R.index_tensor"),
        ("x[0, :, ids]", "two steps"),
        ("x[0.5]", "kind int"),
        ("R.split(x, 5, axis=2).shape", "only a tensor has `.shape`"),
    ],
)
def test_what_is_refused(expression, words):
    with pytest.raises(ParseError, match=words):
        function(expression)
