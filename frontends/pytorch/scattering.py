"""Converters of the operators that write elements by index, such as `scatter` and `index_put`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ... import ops
from ...ir import dtype_info, tir
from ...ir.relax import Expr
from ...ops.rules import product, replaced
from .converter_context import (
    Converters,
    Site,
    dims_of,
    dtype_of,
    permuted,
    rank_of,
    unpermuted,
    with_an_axis,
)
from .indexing import Selection, diagonal_places
from .shapes import section

CONVERTERS = Converters()

_REDUCTIONS = {
    None: "update",
    **dict.fromkeys(("add", "sum", "mean"), "add"),
    **dict.fromkeys(("multiply", "prod"), "mul"),
    "amax": "max",
    "amin": "min",
}


@CONVERTERS.of("index_put", "_unsafe_index_put")
def _index_put(site: Site, x: Expr, indices: Sequence[Any], values: Expr, accumulate: bool) -> Expr:
    values, (mask, *others) = site.tensor(values), indices
    if mask is not None and dtype_of(mask) == "bool" and not others and not rank_of(values):
        mask = ops.reshape(mask, dims_of(mask) + [1] * (rank_of(x) - rank_of(mask)))
        return ops.where(mask, x + values if accumulate else values, x)
    selection = Selection(site, x, indices)
    rank = len(selection.result_order)
    values = ops.reshape(values, ([1] * rank + dims_of(values))[-rank:] if rank else [])
    values = unpermuted(values, selection.result_order)
    written = ops.index_put(permuted(x, selection.order), selection.indices, values, accumulate)
    return unpermuted(written, selection.order)


def _scatterer(site: Site, x: Expr, axis: int, index: Expr) -> Callable[[Expr, Any, str], Expr]:
    """A function that scatters a tensor or a number into a tensor like `x`, with a reduction."""
    index = site.from_front(with_an_axis(index), dims_of(with_an_axis(x))[axis])
    dims = dims_of(index)

    def scatter(target: Expr, source: Any, reduction: str) -> Expr:
        target = with_an_axis(target)
        if any(tir.is_const(size, 0) for size in dims):
            return target
        if isinstance(source, Expr) and rank_of(source):
            for each, size in enumerate(dims):
                source = section(source, each, 0, size)
        else:
            source = site.full(dims, source, dtype_of(target))
        return ops.scatter_elements(target, index, source, axis, reduction)

    return scatter


@CONVERTERS.of("scatter")
def _scatter(site: Site, x: Expr, axis: int, index: Expr, source: Any, reduce: Any = None) -> Expr:
    return _scatterer(site, x, axis, index)(x, source, _REDUCTIONS[reduce])


@CONVERTERS.of("scatter_add")
def _scatter_add(site: Site, x: Expr, axis: int, index: Expr, source: Expr) -> Expr:
    return _scatter(site, x, axis, index, source, "add")


@CONVERTERS.of("scatter_reduce")
def _scatter_reduce(
    site: Site, x: Expr, axis: int, index: Expr, source: Expr, reduce: str, include_self: bool
) -> Expr:
    scatter, reduction = _scatterer(site, x, axis, index), _REDUCTIONS[reduce]
    x, source = site.wide(x), site.wide(source)
    if not include_self:
        # An extreme is unchanged by one of its own candidates.
        x = scatter(x, {"add": 0, "mul": 1}.get(reduction, source), "update")
    result = scatter(x, source, reduction)
    if reduce != "mean":
        return result
    count = ops.maximum(scatter(site.full(site.dims, include_self, "int64"), 1, "add"), 1)
    divide = ops.divide if dtype_info(site.dtype).is_float else ops.floor_divide
    return divide(result, site.wide(count))


def _require_slices(site: Site, x: Expr, axis: int, index: Expr, source: Expr) -> None:
    """Check that `source` has one slice of `x` for each index. Tracing does not check that."""
    if rank_of(source) != rank_of(x):
        site.refuse("needs a source with as many axes as its input")
    expected = replaced(dims_of(x), axis % rank_of(x), product(dims_of(index)))
    for size, wanted in zip(dims_of(source), expected, strict=True):
        site.require(tir.equal(size, wanted), "the source must have one slice for each index")


@CONVERTERS.of("index_reduce")
def _index_reduce(site: Site, x: Expr, axis: int, index: Expr, source: Expr, *options: Any) -> Expr:
    source = with_an_axis(source)
    _require_slices(site, with_an_axis(x), axis, index, source)
    spread = ops.reshape(index, [product(dims_of(index))] + [1] * (~axis % rank_of(source)))
    index = ops.broadcast_to(spread, dims_of(source))
    return _scatter_reduce(site, x, axis, index, source, *options)


def _put_slices(site: Site, x: Expr, axis: int, index: Expr, source: Expr, add: bool) -> Expr:
    x, source = with_an_axis(x), with_an_axis(source)
    axis %= rank_of(x)
    index = site.from_front(with_an_axis(index), dims_of(x)[axis])
    _require_slices(site, x, axis, index, source)
    # Counting through the axes before `axis` saves transposing all of `x`, such as a KV cache.
    leading = [
        ops.reshape(ops.arange(size), [size] + [1] * (axis - each))
        for each, size in enumerate(dims_of(x)[:axis])
    ]
    return ops.index_put(x, [*leading, index], source, add)


@CONVERTERS.of("index_copy")
def _index_copy(site: Site, x: Expr, axis: int, index: Expr, source: Expr) -> Expr:
    return _put_slices(site, x, axis, index, source, False)


@CONVERTERS.of("index_add")
def _index_add(site: Site, x: Expr, axis: int, index: Expr, source: Expr, alpha: Any) -> Expr:
    source = site.wide(source) if alpha == 1 else site.wide(source) * site.wide(alpha)
    return _put_slices(site, site.wide(x), axis, index, source, True)


@CONVERTERS.of("put")
def _put(site: Site, x: Expr, index: Expr, source: Expr, accumulate: bool) -> Expr:
    written = ops.index_put(ops.flatten(x), [ops.flatten(index)], ops.flatten(source), accumulate)
    return ops.reshape(written, site.dims)


@CONVERTERS.of("masked_scatter")
def _masked_scatter(site: Site, x: Expr, mask: Expr, source: Expr) -> Expr:
    mask = ops.broadcast_to(mask, site.dims)
    places = ops.reshape(ops.cumsum(mask, dtype="int64", exclusive=True), site.dims)
    # Places that the mask leaves alone read a first, added element, so `source` may be empty.
    padded = ops.concat([site.full([1], 0), ops.flatten(source)])
    return ops.where(mask, ops.take(padded, ops.where(mask, places + 1, 0)), x)


@CONVERTERS.of("diagonal_scatter")
def _diagonal_scatter(site: Site, x: Expr, source: Expr, offset: int, *axes: int) -> Expr:
    order, indices = diagonal_places(x, dims_of(source)[-1], offset, axes)
    last = rank_of(source) - 1
    values = permuted(site.tensor(source), [last, *range(last)])
    return unpermuted(ops.index_put(permuted(x, order), indices, values), order)


@CONVERTERS.of("max_unpool2d", "max_unpool3d")
def _max_unpool(site: Site, x: Expr, index: Expr, size: Sequence[Any], *_: Any) -> Expr:
    outer = site.dims[: -len(size)]
    zeros = site.full([*outer, product(site.dims[-len(size) :])], 0)
    lines = [*outer, product(dims_of(x)[-len(size) :])]
    written = _scatter(site, zeros, -1, ops.reshape(index, lines), ops.reshape(x, lines))
    return ops.reshape(written, site.dims)
