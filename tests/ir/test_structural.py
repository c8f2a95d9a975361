import copy
import pickle

import numpy as np
import pytest

from weft.ir import IRModule, relax, structural_equal, structural_hash, substitute, tir
from weft.ir.structural import first_difference, format_path, stored_digest


def copy_kernel(size=None, value=1.0, name="i"):
    size = tir.Var("n", "int64") if size is None else size
    source, target = tir.decl_buffer([size], name="A"), tir.decl_buffer([size], name="B")
    i = tir.Var(name, "int64")
    store = tir.BufferStore(target, source[i] + value, [i])
    return tir.PrimFunc([source, target], tir.For(i, 0, size, tir.ForKind.SERIAL, store))


def test_bound_variables_are_equal_up_to_renaming():
    left, right = copy_kernel(name="i"), copy_kernel(name="j")
    assert structural_equal(left, right)
    assert structural_hash(left) == structural_hash(right)


def test_first_difference_names_the_path():
    left, right = copy_kernel(value=1.0), copy_kernel(value=2.0)
    assert format_path(left, first_difference(left, right)) == "<root>.body.body.value.b.value"
    assert structural_hash(left) != structural_hash(right)


def test_free_variables_pair_up_only_on_request():
    x, y = tir.Var("x"), tir.Var("y")
    assert not structural_equal(x + 1, y + 1)
    assert structural_equal(x + 1, y + 1, map_free_vars=True)
    assert not structural_equal(x + x, x + y, map_free_vars=True)


def test_a_size_shared_by_two_functions_is_defined_in_each():
    n = tir.Var("n", "int64")
    shared = IRModule({"f": copy_kernel(n), "g": copy_kernel(n)})
    assert structural_equal(shared, IRModule({"g": copy_kernel(), "f": copy_kernel()}))


@pytest.mark.parametrize(
    ("a", "b", "equal"), [(0.0, -0.0, False), (np.nan, np.nan, True), (0.1, np.float32(0.1), True)]
)
def test_floats_are_compared_by_their_bits(a, b, equal):
    assert structural_equal(tir.FloatImm("float32", a), tir.FloatImm("float32", b)) == equal


def test_substituting_a_size_rebuilds_its_buffers_once():
    generic = copy_kernel()
    assert structural_equal(
        substitute(generic, {generic.params[0].shape[0]: 8}), copy_kernel(tir.IntImm("int64", 8))
    )


def test_deep_expressions_need_no_recursion():
    x, y = tir.Var("x"), tir.Var("y")
    total = x
    for _ in range(5000):
        total = total + x
    assert structural_equal(total, substitute(total, {x: y}), map_free_vars=True)


def test_pickle_and_copy_keep_the_structure():
    x = relax.Var("x", relax.TensorStructInfo([4], "float32"))
    main = relax.Function([x], relax.Tuple([x, relax.const([1.0, 2.0])]))
    mod = IRModule({"main": main, "kernel": copy_kernel()}, {"answer": [4, 2]})
    assert structural_equal(pickle.loads(pickle.dumps(mod)), mod)
    clone = copy.deepcopy(mod)
    del clone["kernel"]
    assert list(mod) == ["main", "kernel"]
    assert list(clone) == ["main"]


def test_nodes_are_immutable():
    with pytest.raises(AttributeError):
        copy_kernel().body.extent = 3


def test_a_stored_digest_is_that_of_the_first_release():
    value = relax.const(np.arange(6, dtype="int32")), "x"
    assert stored_digest(value) == "07b0cf3e91969fef674af9fb04069dff"
