import numpy as np
import pytest

import weft
from weft.builder import te
from weft.interpreter import run_prim_func
from weft.ops import topi

RNG = np.random.default_rng(0)
X, W = RNG.normal(size=(2, 3, 4, 4)).astype("float32"), RNG.normal(size=(5, 4)).astype("float32")
PAIRS = np.array([[0, 1, 1], [2, 0, 1]])


def computed(function, *arrays):
    inputs = [te.placeholder(each.shape, each.dtype.name) for each in arrays]
    output = function(*inputs)
    result = np.empty([int(size) for size in output.shape], output.dtype)
    run_prim_func(te.create_prim_func([*inputs, output]), *arrays, result)
    return result


@pytest.mark.parametrize(
    ("function", "arrays", "expected"),
    [
        (topi.add, (X, W[0]), X + W[0]),
        (lambda x: topi.multiply(2, x), (X,), 2 * X),
        (lambda x: topi.sum(x, axis=1, keepdims=True), (X,), X.sum(1, keepdims=True)),
        (topi.nn.relu, (X,), X.clip(0)),
        (topi.nn.relu6, (X * 9,), (X * 9).clip(0, 6)),
        (lambda x: topi.transpose(x, (1, 0, 3, 2)), (X,), X.transpose(1, 0, 3, 2)),
        (lambda x: topi.expand_dims(x, -1, 2), (W,), W[..., None, None]),
        (lambda x: topi.concatenate([x, x], 1), (W,), np.hstack([W, W])),
        (lambda x: topi.strided_slice(x, [1], [5], [2]), (W,), W[1:5:2]),
        (lambda x: topi.all(topi.greater(x, -1), 0), (W,), (W > -1).all(0)),
        (lambda x: topi.reinterpret(x, "int32"), (W,), W.view("int32")),
        (topi.gather_nd, (X, PAIRS), X[PAIRS[0], PAIRS[1]]),
        (lambda a, b: topi.matmul(a, b, transp_a=True), (W, W), W.T @ W),
        (topi.nn.dense, (X[0, 0], W, W[:, 0].copy()), X[0, 0] @ W.T + W[:, 0]),
        (lambda x: topi.sort(x, 0, is_ascend=False), (W,), -np.sort(-W, 0)),
        (lambda x: topi.layout_transform(x, "NC", "CN2c"), (W,), W.reshape(5, 2, 2).swapaxes(0, 1)),
        (lambda x: topi.nn.pad(x, [1, 0], [0, 2]), (W,), np.pad(W, [(1, 0), (0, 2)])),
        (topi.nn.conv2d_nchw, (X, X), np.einsum("nchw,ochw->no", X, X)[..., None, None]),
        (
            lambda x: topi.nn.pool2d(x, (2, 2), (2, 2), (1, 1), (0, 0, 0, 0), "max"),
            (X,),
            X.reshape(2, 3, 2, 2, 2, 2).max((3, 5)),
        ),
    ],
)
def test_lowering_has_its_topi_name_and_arguments(function, arrays, expected):
    np.testing.assert_allclose(computed(function, *arrays), expected, rtol=1e-5, atol=1e-5)


def test_operator_that_is_not_one_kernel_is_refused():
    with pytest.raises(weft.WeftError, match="not one kernel"):
        topi.unique(te.placeholder((3,)))
    assert not hasattr(topi, "no_such_operator")


def test_squeeze_keeps_a_symbolic_size():
    n = te.var("n", "int64")
    assert topi.squeeze(te.placeholder((n, 1))).shape == (n,)
