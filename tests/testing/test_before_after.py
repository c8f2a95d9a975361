import numpy as np
import pytest

import weft
from weft.dsl import T
from weft.ir.structural import StructuralMismatch
from weft.testing import CompareBeforeAfter, check_numerical_grads


class Simplified(CompareBeforeAfter):
    transform = weft.passes.loop.Simplify()


class TestUndecoratedKernels(Simplified):
    def before(A: T.Buffer((4,), "int32")):
        for i in range(4):
            A[i] = i // 4

    def expected(A: T.Buffer((4,), "int32")):
        for i in range(4):
            A[i] = 0


class TestAClassIsAModule(Simplified):
    class Before:
        def kernel(A: T.Buffer((1,), "int32")):
            A[0] = 1

    Expected = Before


class TestFixturesAndMethods(CompareBeforeAfter):
    size = weft.testing.parameter(2, 3)

    @pytest.fixture
    def before(self, size):
        @T.prim_func
        def kernel(A: T.Buffer((size,), "int32")):
            A[0] = 1

        return kernel

    def transform(self):
        return lambda mod: weft.IRModule({"main": mod["main"]})["other"]

    expected = KeyError


def test_a_difference_fails():
    @T.prim_func
    def first(A: T.Buffer((1,), "int32")):
        A[0] = 1

    with pytest.raises(StructuralMismatch):
        CompareBeforeAfter().test_compare(first, first.replace(params=()), lambda mod: mod)


def test_gradients_are_checked_by_finite_differences():
    x, y = np.float64([-1, 0, 2]), np.float64([1, 2, 3])

    def function(x, y):
        return np.sum(np.abs(x) * y**2)

    check_numerical_grads(function, [x, y], [np.sign(x) * y**2, 2 * np.abs(x) * y])
    check_numerical_grads(function, {"y": y, "x": x}, {"x": np.float64([-1, 4, 9])})
    for wrong in (y**2, np.float64([-1, np.nan, 9]), np.zeros(2)):
        with pytest.raises(AssertionError, match="the gradient of x"):
            check_numerical_grads(function, {"x": x, "y": y}, {"x": wrong})
