"""Converters of the operators that read elements by index, such as `gather` and `embedding`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ... import ops
from ...ir import relax, tir
from ...ir.relax import Expr, TensorStructInfo
from .converter_context import Converters, Site, dims_of, dtype_of, permuted, rank_of, with_an_axis
from .shapes import section
from .symbols import read_sizes

CONVERTERS = Converters({"take": lambda site, x, index: ops.take(x, index)})


@CONVERTERS.of("embedding")
def _embedding(site: Site, table: Expr, indices: Expr, *_: Any) -> Expr:
    return ops.take(table, site.from_front(indices, dims_of(table)[0]), 0)


@CONVERTERS.of("index_select")
def _index_select(site: Site, x: Expr, axis: int, index: Expr) -> Expr:
    x = with_an_axis(x)
    return ops.take(x, site.from_front(with_an_axis(index), dims_of(x)[axis]), axis)


@CONVERTERS.of("gather")
def _gather(site: Site, x: Expr, axis: int, index: Expr, *_: Any) -> Expr:
    x = with_an_axis(x)
    return ops.gather_elements(x, site.from_front(with_an_axis(index), dims_of(x)[axis]), axis)


@CONVERTERS.of("one_hot")
def _one_hot(site: Site, indices: Expr, _: Any) -> Expr:
    classes = ops.arange(site.dims[-1])
    # Taking from the classes checks the indices.
    checked = ops.take(classes, site.from_front(indices, site.dims[-1]), 0)
    return ops.equal(ops.expand_dims(checked, -1), classes)


def positions_of(site: Site, mask: Expr, count: Any = None) -> Expr:
    """The indices of the true elements, with a row for each axis."""
    count = tir.Var("count", "int64") if count is None else count
    return site.builder.match_cast(
        ops.nonzero(mask), TensorStructInfo((rank_of(mask), count), "int64")
    )


@CONVERTERS.of("nonzero")
def _nonzero(site: Site, x: Expr) -> Expr:
    rows = positions_of(site, with_an_axis(x), site.dims[0])
    return ops.permute_dims(rows) if rank_of(x) else site.full(site.dims, 0)


@CONVERTERS.of("nonzero_static")
def _first_nonzero(site: Site, x: Expr, count: Any, filler: int) -> Expr:
    rows = ops.concat([positions_of(site, x), site.full([rank_of(x), 1], filler)], 1)
    return ops.permute_dims(ops.take(rows, ops.arange(count), 1, "clip"))


class Selection:
    """NumPy's advanced indexing, by way of an order of axes with the indexed ones first."""

    def __init__(self, site: Site, x: Expr, indices: Sequence[Expr | None]) -> None:
        expanded: list[Expr | None] = []
        for index in indices:
            if index is None or dtype_of(index) not in ("bool", "uint8"):
                expanded.append(index)
            else:
                rows = positions_of(site, index)
                expanded += [ops.take(rows, relax.PrimValue(n), 0) for n in range(rank_of(index))]
        axes = [axis for axis, index in enumerate(expanded) if index is not None]
        self.indices = [index for index in expanded if index is not None]
        self.order = axes + [axis for axis in range(rank_of(x)) if axis not in axes]
        count = max(map(rank_of, self.indices))
        # The axes of the indices stay in place only if the indexed axes are neighbours.
        place = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
        others = range(count, count + rank_of(x) - len(axes))
        self.result_order = [*others[:place], *range(count), *others[place:]]


@CONVERTERS.of("index.Tensor", "_unsafe_index")
def _index(site: Site, x: Expr, indices: Sequence[Expr | None]) -> Expr:
    selection = Selection(site, x, indices)
    if len(selection.indices) == 1:
        return ops.take(x, selection.indices[0], selection.order[0])
    chosen = ops.index_tensor(permuted(x, selection.order), selection.indices)
    return permuted(chosen, selection.result_order)


def diagonal_places(
    x: Expr, length: Any, offset: int, axes: Sequence[int]
) -> tuple[list[int], list[Expr]]:
    """An order of axes with the two `axes` first, and the indices of a diagonal along those."""
    first = [axis % rank_of(x) for axis in axes]
    order = first + [axis for axis in range(rank_of(x)) if axis not in first]
    return order, [ops.arange(length) + max(shift, 0) for shift in (-offset, offset)]


@CONVERTERS.of("diagonal")
def _diagonal(site: Site, x: Expr, offset: int, *axes: int) -> Expr:
    order, indices = diagonal_places(x, site.dims[-1], offset, axes)
    return permuted(ops.index_tensor(permuted(x, order), indices), [*range(1, rank_of(x) - 1), 0])


@CONVERTERS.of("masked_select")
def _masked_select(site: Site, x: Expr, mask: Expr) -> Expr:
    # The sizes of the two may be unrelated symbols, and then only the run decides their broadcast.
    mask, x = ops.logical_and(mask, ops.ones_like(x, "bool")), ops.where(mask, x, x)
    places = positions_of(site, ops.flatten(mask), site.dims[0])
    return ops.take(ops.flatten(x), ops.flatten(places), 0)


@CONVERTERS.of("repeat_interleave.Tensor")
def _owners(site: Site, counts: Expr, _: Any) -> Expr:
    """For each place in the result, the position in `counts` that it repeats."""
    counts = site.tensor(counts, "int64")
    site.require(counts >= 0, "repeats can not be negative")
    # This defines the size, or checks it if it was given.
    read_sizes(site.builder, [ops.sum(counts)], site.dims)
    return ops.bucketize(ops.arange(site.dims[0]), ops.cumsum(counts, 0, "int64"), right=True)


@CONVERTERS.of("_embedding_bag", "_embedding_bag_forward_only")
def _embedding_bag(site: Site, table: Expr, indices: Expr, starts: Expr, *options: Any) -> Any:
    _, mode, _, weights, _, padding = options
    if any(each.args[1] and each.users for each in site.node.users):
        site.refuse("is supported only in inference")
    bags = (
        ops.bucketize(ops.arange(dims_of(indices)[0]), site.tensor(starts, "int64"), right=True) - 1
    )
    counted = ops.expand_dims(ops.not_equal(indices, padding), 1)

    def combined(rows: Expr, reduction: str = "add", neutral: float = 0) -> Expr:
        empty = site.full([dims_of(starts)[0], dims_of(rows)[1]], neutral, dtype_of(rows))
        rows = ops.where(counted, rows, neutral)
        return section(
            ops.scatter_nd(empty, ops.expand_dims(bags, 1), rows, reduction), 0, 0, site.dims[0]
        )

    rows, counts = site.wide(_embedding(site, table, indices)), combined(site.wide(counted))
    if mode == 2:
        return [ops.where(counts > 0, combined(rows, "max", -math.inf), 0)]
    total = combined(rows if weights is None else rows * ops.expand_dims(site.wide(weights), 1))
    return [total / ops.maximum(counts, 1) if mode == 1 else total]
