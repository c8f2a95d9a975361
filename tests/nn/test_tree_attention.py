"""The kernels for attention over token trees, against NumPy."""

import numpy as np
import pytest

import weft
from weft import runtime
from weft.ir import assert_structural_equal
from weft.nn.llm.tree_attention import tree_attn, tree_attn_with_paged_kv_cache
from weft.testing import requires_opencl

PARENTS = [[-1, 0, 1, 0], [-1, 0, 0]]
INTERVALS = [[0, 4], [1, 3], [2, 3], [3, 4], [0, 3], [1, 2], [2, 3]]
LENGTHS, QUERIES, SCALE = [18, 3], [2, 3], 0.3


def integers(values):
    return np.array(values, "int32")


def reference(q, keys, values):
    rows = iter(q)
    for parents, count, k, v in zip(PARENTS, QUERIES, keys, values, strict=True):
        before = len(k) - len(parents)
        for node in range(len(parents) - count, len(parents)):
            seen = list(range(before))
            while node >= 0:
                seen.append(before + node)
                node = parents[node]
            powers = np.exp(np.einsum("hd,jhd->hj", next(rows), k[seen].repeat(2, 1)) * SCALE)
            total = powers.sum(1, keepdims=True)
            yield (
                np.einsum("hj,jhd->hd", powers / total, v[seen].repeat(2, 1)),
                np.log2(total[:, 0]),
            )


@pytest.mark.parametrize("target", ["llvm", pytest.param("opencl", marks=requires_opencl.marks())])
@pytest.mark.parametrize("paged", [False, True])
def test_a_query_attends_to_the_past_and_to_its_ancestors(paged, target):
    random = lambda *shape: np.random.default_rng(shape).standard_normal(shape, "float32")  # noqa: E731
    q, pages = random(5, 4, 8), random(4, 2, 2, 16, 8)
    k, v = (
        [
            np.hstack(pages[own, side]).swapaxes(0, 1)[:n]
            for own, n in zip([[3, 1], [0]], LENGTHS, strict=True)
        ]
        for side in (0, 1)
    )
    results = [np.zeros_like(q), np.zeros((5, 4), "float32"), 0, 1.0, 1e4, SCALE]
    tree, positions = [integers([0, 4, 7]), integers(INTERVALS)], integers(range(5))
    if paged:
        table = map(integers, ([0, 2, 3], [3, 1, 0], [2, 3], [0, 0]))
        args = [q, integers([0, 2, 5]), pages, *table, positions, *results, *tree]
    else:
        stored = np.vstack(k), np.vstack(v), integers([0, 18, 21])
        args = [q, integers([0, 2, 5]), *stored, positions, *tree, *results]
    kernel = (tree_attn_with_paged_kv_cache if paged else tree_attn)(2, 4, 8, "float32", {})
    assert_structural_equal(weft.parse(kernel.script()), kernel)
    device = runtime.device("cpu" if target == "llvm" else target)
    args = [runtime.tensor(x, device) if isinstance(x, np.ndarray) else x for x in args]
    weft.compile(kernel, target)(*args)
    for got, expected in zip(args[8:10], zip(*reference(q, k, v), strict=True), strict=True):
        np.testing.assert_allclose(got.numpy(), expected, rtol=1e-4, atol=1e-5)
