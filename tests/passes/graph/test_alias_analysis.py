"""Writes in place keep their meaning through every pass that removes, merges or folds."""

from textwrap import dedent

import numpy as np
import pytest

import weft
from support.passes import BUMP, calls, check, function, module
from weft import passes

CALLEE = """
    @R.function(private=True)
    def bumped(a: VEC):
        return R.call_tir_inplace(Module.bump, (a,), [0], VEC)
"""
WRITES = {
    "call": ["unused = R.call_tir_inplace(Module.bump, (y,), [0], VEC)"],
    "callee": ["unused = Module.bumped(y)"],
    "branch": [
        "if R.const(True):",
        "    unused = R.call_tir_inplace(Module.bump, (y,), [0], VEC)",
        "else:",
        "    unused = x",
    ],
}


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("pipeline", ["DeadCodeElimination", "FoldConstant", "fuse"])
def test_a_write_whose_result_is_unused_still_happens(pipeline, write):
    first = "y = x * R.exp(R.const(1.0))"
    before = function("x: VEC", first, *WRITES[write], extra=BUMP + "\n" + dedent(CALLEE))
    check(passes.parse_pipeline(pipeline), before)


def test_results_that_another_function_may_write_stay_apart():
    caches = """
        @R.function
        def empty():
            return (R.zeros((4,), "float32"), R.zeros((4,), "float32"))
        @R.function
        def main(cache: VEC):
            return R.call_tir_inplace(Module.bump, (cache,), [0], VEC)
    """
    after = passes.parse_pipeline("EliminateCommonSubexpr, FoldConstant")(module(BUMP, caches))
    assert calls(after, "empty") == ["zeros", "zeros"]
    program = weft.interpret(after)
    keys, values = program["empty"]()
    program["main"](keys)
    np.testing.assert_array_equal(values, np.zeros(4))
