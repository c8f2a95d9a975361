"""Converters of the operators that sort, search and count."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from ... import ops
from ...builder import te
from ...builder.te.loops import grid, store
from ...ir import relax, tir
from ...ir.relax import Expr
from ...ops.search.sort_loops import bisect, precedes
from ..composite_ops import widened
from .converter_context import (
    Converters,
    Site,
    dims_of,
    dtype_of,
    positions_along,
    rank_of,
    with_an_axis,
)
from .indexing import positions_of
from .shapes import section
from .symbols import read_sizes

CONVERTERS = Converters()


@CONVERTERS.of("sort")
def _sort(site: Site, x: Expr, *options: Any) -> list[Expr]:
    axis, descending = options[-2:]
    if not rank_of(x):
        return [x, site.tensor(0, "int64")]
    return [ops.sort(x, axis, descending), ops.argsort(x, axis, descending, "int64")]


@CONVERTERS.of("topk")
def _top(site: Site, x: Expr, k: Any, axis: int, largest: bool, _: bool) -> list[Expr]:
    if not rank_of(x):
        return _sort(site, x, axis, largest)
    if isinstance(k, int) and k > 0:
        return list(site.builder.emit(ops.topk(x, k, axis, "both", largest, "int64")))
    ordered = _sort(site, x, axis, largest)
    return [section(each, axis, 0, k) for each in ordered]


@CONVERTERS.of("kthvalue")
def _kth(site: Site, x: Expr, k: Any, axis: int, keep: bool) -> list[Expr]:
    ordered = _sort(site, with_an_axis(x), axis, False)
    chosen = [ops.take(each, relax.PrimValue(k - 1), axis) for each in ordered]
    return [ops.reshape(each, site.dims) for each in chosen]


@CONVERTERS.of("searchsorted")
def _search(site: Site, edges: Expr, x: Any, _: bool, right: bool, side: Any, sorter: Any) -> Expr:
    common = site.common_dtype()
    right, edges, x = right or side == "right", site.tensor(edges, common), site.tensor(x, common)
    if sorter is not None:
        edges = ops.gather_elements(edges, site.from_front(sorter, dims_of(edges)[-1]), -1)
    if rank_of(edges) == 1:
        return ops.bucketize(x, edges, False, right)
    return site.builder.emit_te(_search_rows, widened(edges), widened(x), right)


def _search_rows(edges: te.Tensor, x: te.Tensor, right: bool) -> te.Tensor:
    """A binary search for each element of `x`, in the row of `edges` that has its index."""

    def search(result: tir.Buffer, *i: tir.PrimExpr) -> list[Any]:
        def is_before(position: tir.PrimExpr) -> tir.PrimExpr:
            edge = edges(*i[:-1], position)
            return tir.logical_not(precedes(x(*i), edge)) if right else precedes(edge, x(*i))

        return bisect(edges.shape[-1], is_before, lambda count: store(result, i, count))

    def body(_: Any, outputs: list[tir.Buffer]) -> tir.Stmt:
        return grid(x.shape, partial(search, outputs[0]))

    return te.extern(x.shape, [], body, "searchsorted", "int64")


@CONVERTERS.of("bucketize")
def _bucketize(site: Site, x: Expr, edges: Expr, narrow: bool, right: bool) -> Expr:
    if rank_of(edges) != 1:
        site.refuse("needs boundaries with one axis")
    return _search(site, edges, x, narrow, right, None, None)


def _of_rank(site: Site, x: Expr, axis: int, rank: Callable[[Expr], Expr]) -> list[Expr]:
    """The element that sorts to the position `rank`, and its index. `rank` takes the sorted `x`."""
    ordered = [site.builder.emit(each) for each in _sort(site, x, axis, False)]
    return [
        ops.reshape(ops.gather_elements(each, rank(ordered[0]), axis), site.dims)
        for each in ordered
    ]


@CONVERTERS.of("nanmedian")
def _median_of_numbers(site: Site, x: Expr, axis: int | None = None, *_: Any) -> Any:
    def middle(ordered: Expr) -> Expr:
        count = ops.sum(ops.equal(ordered, ordered).astype("int64"), axis, True)
        return ops.maximum(count - 1, 0) // 2

    results = _of_rank(site, ops.flatten(x) if axis is None else with_an_axis(x), axis or 0, middle)
    return results[0] if axis is None else results


def _starts_of_runs(x: Expr, axis: int) -> Expr:
    """Where an element differs from the one before it along `axis`, or is the first."""
    places = positions_along(x, axis)
    before = ops.take(x, ops.flatten(places) - 1, axis, "clip")
    return ops.logical_or(ops.not_equal(x, before), ops.equal(places, 0))


@CONVERTERS.of("mode")
def _mode(site: Site, x: Expr, axis: int, _: bool) -> list[Expr]:
    def end_of_longest_run(ordered: Expr) -> Expr:
        places = positions_along(ordered, axis)
        starts = ops.cummax(ops.where(_starts_of_runs(ordered, axis), places, 0), axis)
        return ops.argmax(places - starts, axis, True)

    return _of_rank(site, with_an_axis(x), axis, end_of_longest_run)


def _totals(site: Site, count: Any, bins: Expr, weights: Expr) -> Expr:
    return ops.index_put(site.full([count], 0, dtype_of(weights)), [bins], weights, True)


@CONVERTERS.of("bincount")
def _bincount(site: Site, x: Expr, weights: Any, least: Any) -> Expr:
    x = site.tensor(x, "int64")
    site.require(x >= 0, "bincount needs numbers that are not negative")
    read_sizes(site.builder, [ops.maximum(ops.max(x) + 1, site.tensor(least, "int64"))], site.dims)
    return _totals(site, site.dims[0], x, site.tensor(1 if weights is None else weights))


@CONVERTERS.of("histc")
def _histogram(site: Site, x: Expr, count: Any, least: Any, most: Any) -> Expr:
    x = ops.flatten(site.wide(x))
    low, high = site.wide(least), site.wide(most)
    if site.constant(least, "range") == site.constant(most, "range"):
        margin = site.wide(ops.equal(ops.min(x), ops.max(x)))
        low, high = ops.min(x) - margin, ops.max(x) + margin
        site.require(ops.isfinite(high - low), "histc needs a finite range")
    inside = ops.logical_and(x >= low, x <= high)
    bins = ops.where(inside, (x - low) * site.wide(count) / (high - low), 0).astype("int64")
    bins = ops.minimum(bins, site.tensor(count - 1, "int64"))
    return _totals(site, count, bins, inside.astype("int64"))


def _with_extras(site: Site, values: Expr, inverse: Expr, counts: Expr) -> list[Expr]:
    """The results of a `unique`. PyTorch leaves those that were not asked for empty."""
    values = site.builder.match_cast(values, relax.TensorStructInfo(site.dims, site.dtype))
    extras = [(inverse, site.dims_at(1)), (counts, site.dims_at(2))]
    return [
        values,
        *[
            site.full(dims, 0, "int64")
            if any(tir.is_const(n, 0) for n in dims)
            else ops.reshape(x, dims)
            for x, dims in extras
        ],
    ]


@CONVERTERS.of("_unique2")
def _unique(site: Site, x: Expr, *_: bool) -> list[Expr]:
    return _unique_slices(site, ops.flatten(x), 0)


@CONVERTERS.of("unique_dim")
def _unique_slices(site: Site, x: Expr, axis: int, *_: bool) -> list[Expr]:
    return _with_extras(site, *site.builder.emit(ops.unique(x, True, False, True, True, axis)))


@CONVERTERS.of("unique_consecutive")
def _runs(site: Site, x: Expr, _inverse: bool, _counts: bool, axis: int | None) -> list[Expr]:
    x, axis = (ops.flatten(x), 0) if axis is None or not rank_of(x) else (x, axis % rank_of(x))
    others = [each for each in range(rank_of(x)) if each != axis]
    starts = _starts_of_runs(x, axis)
    starts, count = ops.max(starts, others) if others else starts, site.dims[axis]
    values = ops.take(x, ops.flatten(positions_of(site, starts, count)), axis)
    inverse = ops.cumsum(starts, 0, "int64") - 1
    return _with_extras(
        site, values, inverse, _totals(site, count, inverse, site.tensor(1, "int64"))
    )
