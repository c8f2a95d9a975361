"""Converters of `as_strided` and `unfold`, which select elements by strides and an offset."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ... import ops
from ...ir.relax import Expr
from .converter_context import (
    Converters,
    Site,
    dims_of,
    permuted,
    rank_of,
    unpermuted,
    with_an_axis,
)
from .internals import example_of
from .layouts import base_of, memory_order

CONVERTERS = Converters()


def _lattice(site: Site, sizes: Sequence[Any], steps: Sequence[Any], offset: Any = 0) -> Expr:
    """The numbers `offset + sum(index * steps)`, at each index of `sizes`."""
    total = site.tensor(offset, "int64")
    for size, step in zip(sizes, steps, strict=True):
        total = ops.expand_dims(total, -1) + ops.arange(size) * site.tensor(step, "int64")
    return total


def _storage(site: Site, owner: Any, *view: Any) -> tuple[list[int], Expr, Expr]:
    """For a strided `view` of the node `owner`: its memory order, its memory, and the places read.

    The memory is that of the example that was traced. Weft's own tensors have no strides.
    """
    sizes, strides, offset = view
    traced = owner.meta["val"]
    order = memory_order(traced)
    if order is None or example_of(traced.storage_offset()) != 0:
        site.refuse("can view only a tensor whose elements fill its storage")
    if traced.dtype != site.traced(0).dtype:
        site.refuse("cannot view a tensor that is itself a view of another dtype")
    offset = site.symbols.scalar(site.traced(0).storage_offset()) if offset is None else offset
    memory = ops.flatten(permuted(site.value_of(owner), order))
    return order, memory, _lattice(site, sizes, strides, offset)


@CONVERTERS.of("as_strided", "as_strided_copy")
def _as_strided(site: Site, x: Expr, *view: Any) -> Expr:
    _, memory, places = _storage(site, base_of(site.node.args[0]), *view)
    return ops.take(memory, places, 0)


@CONVERTERS.of("as_strided_scatter")
def _as_strided_scatter(site: Site, x: Expr, source: Expr, *view: Any) -> Expr:
    order, memory, places = _storage(site, site.node.args[0], *view)
    written = ops.index_put(memory, [places], site.tensor(source))
    return unpermuted(ops.reshape(written, dims_of(permuted(x, order))), order)


@CONVERTERS.of("unfold")
def _unfold(site: Site, x: Expr, axis: int, size: Any, step: Any) -> Expr:
    if not rank_of(x):
        return ops.take(with_an_axis(x), ops.arange(size), 0)
    axis %= rank_of(x)
    windows = ops.take(x, _lattice(site, (site.dims[axis], size), (step, 1)), axis)
    return permuted(windows, [*range(axis + 1), *range(axis + 2, rank_of(x) + 1), axis + 1])
