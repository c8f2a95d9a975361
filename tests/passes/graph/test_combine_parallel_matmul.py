import pytest

from support.graphs import assert_same_results, graph
from weft.ir import IRModule, assert_structural_equal
from weft.passes.graph.algebraic.combine_parallel_matmul import CombineParallelMatmul

SHAPES = {
    "x": ("n", 4),
    "u": (4, 2),
    "v": (4, 3),
    "w": (4, 4),
    "b": (2,),
    "c": (3,),
    "batch": (2, 4, 3),
}


def module(body, outputs="p, q"):
    return IRModule.from_expr(graph(body, outputs, **SHAPES))


def test_a_shared_bias_and_activation_are_applied_once():
    before = module("p = R.nn.relu(x @ u + b)\nq = R.nn.relu(c + x @ v)")
    expected = module("""
        product = R.matmul(x, R.concat((u, v), axis=1), out_dtype="float32")
        wide = R.nn.relu(product + R.concat((b, c), axis=0))
        parts = R.split(wide, [2], axis=1)
        p = parts[0]
        q = parts[1]
    """)
    after = CombineParallelMatmul()(before)
    assert_structural_equal(after, expected)
    assert_same_results(before, after)


@pytest.mark.parametrize(
    ("body", "products"),
    [
        ("p = R.nn.relu(x @ u + b)\nq = R.nn.silu(x @ v + c)", 1),
        ("a = x @ u\np = (a + b) * a\nq = x @ v + c", 1),
        ("p = R.exp(x @ u)\nlate = R.sin(v)\nq = x @ late", 1),
        ("p = x @ u + b\nq = x @ v + R.sum(p) * c", 1),
        ("p = (w @ w) @ u\nq = w @ (w @ v)", 3),
        ("p = x @ v\nq = x @ batch", 2),
        ("p = x @ batch\nq = x @ R.exp(batch)", 1),
    ],
)
def test_results_are_kept(body, products):
    before = module(body)
    after = CombineParallelMatmul()(before)
    assert after.script().count("R.matmul") == products
    assert_same_results(before, after)


def test_the_check_may_decline():
    before = module("p = x @ u\nq = x @ v")
    assert_structural_equal(
        CombineParallelMatmul(lambda x, weights, *_: len(weights) > 2)(before), before
    )
