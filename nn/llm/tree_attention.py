"""Attention over trees of draft tokens, as kernels for runtimes that keep their own KV cache.

`TIRPagedKVCache` takes token trees itself and does not need these.

A batch is ragged: sequence `b` has the rows from `indptr[b]` to `indptr[b + 1]`. A tree is a list
of its nodes' intervals in a depth-first traversal, so a node is an ancestor of the nodes that start
in its interval. Its nodes are the last keys of their sequence, and the queries are its last nodes.
A query attends to the keys before the tree, to its ancestors and to itself.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ...builder.te.loops import Local, grid, let, store, when
from ...ir import tir
from ...ir.tir import PrimExpr, intrinsic
from ...runtime.kv_cache.layout import PAGE_SIZE
from ..op.emission import refuse
from .rotary import Rotary


class _Keys(NamedTuple):
    """How a kernel finds the keys and the values of the sequence `b`."""

    length: Callable[[PrimExpr], PrimExpr]
    position: Callable[[PrimExpr, PrimExpr], PrimExpr]
    """The rotary position of `(b, token)`."""
    element: Callable[..., PrimExpr]
    """The element `(b, token, head, feature)` of the keys after a 0, or the values after a 1."""


class _Kernel:
    """The parameters that both layouts of the keys share, and the loops."""

    def __init__(self, h_kv: int, h_q: int, d: int, dtype: str, scaling: Mapping[str, Any]) -> None:
        if h_q % h_kv:
            refuse(f"{h_q} query heads cannot be grouped over {h_kv} key heads")
        self.group, self.bounds, tokens = h_q // h_kv, _size("bounds"), _size("tokens")
        self.q = tir.decl_buffer((tokens, h_q, d), dtype, "q")
        self.output = tir.decl_buffer((tokens, h_q, d), dtype, "output")
        self.lse = tir.decl_buffer((tokens, h_q), "float32", "lse")
        self.q_indptr = _integers("q_indptr", self.bounds)
        self.q_position = _integers("q_rope_position", tokens)
        self.tree_indptr = _integers("tree_indptr", self.bounds)
        self.tree = _integers("tree", _size("nodes"), 2)
        self.rotates = tir.Var("rotary_mode", "int32")
        scale, theta, self.sm_scale = (
            tir.Var(name, "float32") for name in ("rope_scale", "rope_theta", "sm_scale")
        )
        self.results = [self.output, self.lse, self.rotates, scale, theta, self.sm_scale]
        self.rotary = Rotary(d, theta, scaling, scale)

    def function(self, name: str, params: list[Any], keys: _Keys) -> tir.PrimFunc:
        def row(token: PrimExpr, head: PrimExpr) -> list[tir.Stmt]:
            b = Local("sequence")
            passed = lambda i: tir.cast(self.q_indptr[i + 1] <= token, "int64")  # noqa: E731
            found = grid([self.bounds - 1], lambda i: b.set(b.value + passed(i)))
            attend = let("b", b.value, lambda b: self._attend(b, token, head, keys))
            return [b.declare(0), found, when(b.value < self.bounds - 1, attend)]

        body = grid(self.lse.shape, row)
        return tir.PrimFunc(params, body, attrs={"global_symbol": name})

    def _rotated(self, head: Callable[..., PrimExpr], position: PrimExpr, d: PrimExpr) -> PrimExpr:
        real = lambda feature: tir.cast(head(feature), "float32")  # noqa: E731
        return tir.if_then_else(self.rotates == 1, self.rotary.apply(real, position, d), real(d))

    def _is_visible(self, b: PrimExpr, token: PrimExpr, from_end: PrimExpr) -> PrimExpr:
        """Whether the query `token` attends to the key that is `from_end` before the last's end."""
        end = self.tree_indptr[b + 1]
        node, own = end - from_end, self.tree[end - (self.q_indptr[b + 1] - token), 0]
        is_ancestor = tir.logical_and(self.tree[node, 0] <= own, own < self.tree[node, 1])
        return tir.if_then_else(node < self.tree_indptr[b], True, is_ancestor)

    def _attend(self, b: PrimExpr, token: PrimExpr, head: PrimExpr, keys: _Keys) -> list[Any]:
        """One pass over the keys, which rescales the sums whenever the largest score grows."""
        features, shared = self.q.shape[2:], head // self.group
        query, sums = (
            tir.decl_buffer(features, "float32", n, scope="local") for n in ("x", "sums")
        )
        score, peak, total = (Local(name, "float32") for name in ("score", "peak", "total"))

        def start(d: PrimExpr) -> list[tir.Stmt]:
            rotated = self._rotated(lambda f: self.q[token, head, f], self.q_position[token], d)
            return [store(query, [d], rotated * self.sm_scale), store(sums, [d], 0)]

        def visit(j: PrimExpr) -> list[tir.Stmt]:
            def multiply(d: PrimExpr) -> tir.Stmt:
                key = lambda feature: keys.element(0, b, j, shared, feature)  # noqa: E731
                return score.set(
                    score.value + query[d] * self._rotated(key, keys.position(b, j), d)
                )

            def add(kept: PrimExpr, weight: PrimExpr) -> list[tir.Stmt]:
                value = lambda d: tir.cast(keys.element(1, b, j, shared, d), "float32")  # noqa: E731
                summed = grid(
                    features, lambda d: store(sums, [d], sums[d] * kept + value(d) * weight)
                )
                return [summed, total.set(total.value * kept + weight)]

            def rescale(highest: PrimExpr) -> list[tir.Stmt]:
                kept, weight = (intrinsic("exp", each.value - highest) for each in (peak, score))
                added = let("kept", kept, lambda k: let("weight", weight, lambda w: add(k, w)))
                return [added, peak.set(highest)]

            highest = tir.maximum(peak.value, score.value)
            return [score.declare(0), grid(features, multiply), let("highest", highest, rescale)]

        count = tir.cast(keys.length(b), "int64")
        divisor = tir.select(total.value == 0, 1, total.value)
        log_sum = (peak.value + intrinsic("log", total.value)) / math.log(2)
        return [
            tir.AllocBuffer(query),
            tir.AllocBuffer(sums),
            grid(features, start),
            peak.declare(-math.inf),
            total.declare(0),
            grid([count], lambda j: when(self._is_visible(b, token, count - j), visit(j)), "j"),
            grid(features, lambda d: store(self.output, [token, head, d], sums[d] / divisor)),
            store(self.lse, [token, head], log_sum),
        ]


def _size(name: str) -> tir.Var:
    return tir.Var(name, "int64", is_size_var=True)


def _integers(name: str, *shape: Any) -> tir.Buffer:
    return tir.decl_buffer(shape, "int32", name)


def tree_attn(
    h_kv: int, h_q: int, d: int, dtype: str, rope_scaling: Mapping[str, Any], target: Any = None
) -> tir.PrimFunc:
    """Tree attention over keys and values of the shape (tokens, heads, features).

    Args:
        h_kv: The number of key heads, and of value heads.
        h_q: The number of query heads.
        d: The number of features of a head.
        dtype: The type of the queries, the keys, the values and the output.
        rope_scaling: How the rotary frequencies are stretched.
        target: Not needed, since `weft.compile` schedules the kernel for its own target.

    Returns:
        A kernel `(q, q_indptr, k, v, kv_indptr, q_rope_position, tree_indptr, tree, output, lse,
        rotary_mode, rope_scale, rope_theta, sm_scale)`. `lse` gets the base-2 logarithm of each
        softmax's denominator. With `rotary_mode` 1, queries and keys are rotated, and a key has
        the position of the query in the same row.
    """
    kernel = _Kernel(h_kv, h_q, d, dtype, rope_scaling)
    shape, indptr = (_size("keys"), h_kv, d), _integers("kv_indptr", kernel.bounds)
    stored = [tir.decl_buffer(shape, dtype, name) for name in "kv"]
    keys = _Keys(
        lambda b: indptr[b + 1] - indptr[b],
        lambda b, j: kernel.q_position[indptr[b] + j],
        lambda which, b, j, head, feature: stored[which][indptr[b] + j, head, feature],
    )
    inputs = [kernel.q, kernel.q_indptr, *stored, indptr, kernel.q_position]
    params = [*inputs, kernel.tree_indptr, kernel.tree, *kernel.results]
    return kernel.function("batch_tree_attn", params, keys)


def tree_attn_with_paged_kv_cache(
    h_kv: int, h_q: int, d: int, dtype: str, rope_scaling: Mapping[str, Any], target: Any = None
) -> tir.PrimFunc:
    """`tree_attn` over a pool of the shape (pages, key or value, heads, 16 tokens, features).

    Returns:
        A kernel `(q, q_indptr, pages, page_indptr, page_values, last_page_length,
        k_rope_pos_offset, q_rope_position, output, lse, rotary_mode, rope_scale, rope_theta,
        sm_scale, tree_indptr, tree)`. `page_values` lists the pages of each sequence, and
        `k_rope_pos_offset` has the position of each sequence's first key.
    """
    kernel = _Kernel(h_kv, h_q, d, dtype, rope_scaling)
    pages = tir.decl_buffer((_size("pool"), 2, h_kv, PAGE_SIZE, d), dtype, "pages")
    indptr, table = _integers("page_indptr", kernel.bounds), _integers("page_values", _size("used"))
    last, offset = (
        _integers(name, kernel.bounds - 1) for name in ("last_page_length", "k_rope_pos_offset")
    )

    def count(b: PrimExpr) -> PrimExpr:
        used = indptr[b + 1] - indptr[b]
        return tir.select(used > 0, (used - 1) * PAGE_SIZE + last[b], 0)

    def element(which: int, b: PrimExpr, j: PrimExpr, head: PrimExpr, feature: PrimExpr) -> Any:
        return pages[table[indptr[b] + j // PAGE_SIZE], which, head, j % PAGE_SIZE, feature]

    inputs = [kernel.q, kernel.q_indptr, pages, indptr, table, last, offset, kernel.q_position]
    params = [*inputs, *kernel.results, kernel.tree_indptr, kernel.tree]
    keys = _Keys(count, lambda b, j: offset[b] + j, element)
    return kernel.function("tree_attn_paged_kv", params, keys)
