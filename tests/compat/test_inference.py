"""`BlockBuilder.normalize` follows TVM's rules for struct info."""

import itertools

import pytest

from weft import ops
from weft.analysis.arith import simplify
from weft.ir import ShapeError, relax, substitute, tir

n, k = tir.Var("n", "int64"), tir.Var("k", "int64")


def tensor(shape=None, dtype="float32", **fields):
    return relax.Var("x", relax.TensorStructInfo(shape, dtype, **fields))


@pytest.fixture
def infer(tvm):
    return lambda call: tvm.relax.BlockBuilder().normalize(call).struct_info


@pytest.mark.parametrize(
    "call",
    [
        lambda: ops.permute_dims(tensor(), [1, 0]),
        lambda: ops.full((2,), tensor()),
        lambda: ops.where(tensor((2,), ""), tensor((2,)), tensor((2,))),
        lambda: ops.nn.layer_norm(tensor((2, 3)), tensor((3,), ""), tensor((3,)), -1),
        lambda: ops.take(tensor((2, 3)), tensor((4,), "int64")),
        lambda: ops.collapse_sum_to(tensor((2, n)), (k,)),
    ],
)
def test_what_may_be_invalid_is_refused_but_can_be_emitted(infer, call):
    with pytest.raises(ShapeError):
        infer(call())
    assert isinstance(ops.signature.struct_info_of(call()), relax.TensorStructInfo)


def test_sizes_that_may_differ_are_forgotten(infer):
    result = infer(ops.concat([tensor((n, 2)), tensor((k, 3))], axis=1))
    assert (result.shape, result.ndim, result.dtype) == (None, 2, "float32")


def test_a_shape_variable_stays_only_if_nothing_moves(infer):
    shape = relax.Var("shape", relax.ShapeStructInfo(ndim=2))
    assert infer(ops.permute_dims(tensor(shape), [0, 1])).shape is shape
    assert infer(ops.permute_dims(tensor(shape), [1, 0])).shape is None
    assert infer(ops.squeeze(tensor(shape))).shape is None


def test_symbolic_windows_have_the_right_count(infer):
    for stride, padding, dilation, size in itertools.product((1, 2, 3), (0, 2), (1, 2), (3, k)):
        window = stride, padding, dilation
        symbolic = infer(ops.nn.conv1d(tensor((1, 1, n)), tensor((1, 1, size)), *window)).dims[2]
        for length in (7, 8, 9):
            found = simplify(substitute(symbolic, {n: tir.const(length, "int64"), k: k * 0 + 3}))
            assert int(found) == len(range(0, length + 2 * padding - 2 * dilation, stride))
    assert str(infer(ops.nn.max_pool1d(tensor((1, 1, n)), 3, 2, 1)).dims[2]) == "(n - 1) // 2 + 1"
