"""Converters of the operators that create, reshape, slice, join and pad tensors.

They take their sizes from the shape that PyTorch traced for the result. Unlike the operator's
arguments, that shape never holds a -1 or an omitted bound.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ... import ops
from ...analysis.arith import can_prove_equal, simplify
from ...ir import dtype_info, relax, tir
from ...ir.relax import Expr
from ...ops.manipulation.slice import general_slice
from ...ops.rules import replaced
from .converter_context import Converters, Site, dims_of, permuted, rank_of
from .internals import example_of

CONVERTERS = Converters(
    {
        "permute": lambda site, x, order: permuted(x, [axis % len(order) for axis in order]),
        "t": lambda site, x: permuted(x, range(rank_of(x))[::-1]),
        "stack": lambda site, xs, axis: ops.stack(list(map(site.tensor, xs)), axis),
        "unsqueeze": lambda site, x, axis: ops.expand_dims(x, axis),
        "tril": lambda site, x, diagonal: ops.tril(x, diagonal),
        "triu": lambda site, x, diagonal: ops.triu(x, diagonal),
        "pixel_shuffle": lambda site, x, factor: ops.nn.pixel_shuffle(x, factor),
        "view.dtype": lambda site, x, _: ops.memory.view(x, site.dims, site.dtype),
        "scalar_tensor": lambda site, value, *_: site.tensor(value),
        "eye": lambda site, *_: ops.eye(*site.dims, dtype=site.dtype),
    }
)


def _has_shape(x: Expr, dims: Sequence[Any]) -> bool:
    return rank_of(x) == len(dims) and all(map(can_prove_equal, dims_of(x), dims))


@CONVERTERS.of("view.default", "_unsafe_view", "squeeze")
def _reshape(site: Site, x: Expr, *_: Any) -> Expr:
    return x if _has_shape(x, site.dims) else ops.reshape(x, site.dims)


@CONVERTERS.of("transpose.int")
def _transpose(site: Site, x: Expr, first: int, second: int) -> Expr:
    order = list(range(rank_of(x)))
    if order:
        order[first], order[second] = order[second], order[first]
    return permuted(x, order)


@CONVERTERS.of("expand")
def _expand(site: Site, x: Expr, *_: Any) -> Expr:
    return x if _has_shape(x, site.dims) else ops.broadcast_to(x, site.dims)


@CONVERTERS.of("full", "full_like", "fill")
def _full(site: Site, _: Any, value: Any, *options: Any) -> Expr:
    return site.full(site.dims, value)


@CONVERTERS.of("zeros", "zeros_like", "new_zeros", "new_empty", "new_empty_strided")
@CONVERTERS.of("empty", "empty_like", "empty_strided", "empty_permuted")
def _zeros(site: Site, *_: Any) -> Expr:
    return site.full(site.dims, 0)


@CONVERTERS.of("ones", "ones_like", "new_ones")
def _ones(site: Site, *_: Any) -> Expr:
    return site.full(site.dims, 1)


@CONVERTERS.of("arange.default")
def _count_to(site: Site, end: Any, *_: Any) -> Expr:
    return _arange(site, 0, end, 1)


@CONVERTERS.of("arange.start")
def _count_from(site: Site, start: Any, end: Any, *_: Any) -> Expr:
    return _arange(site, start, end, 1)


@CONVERTERS.of("arange.start_step")
def _arange(site: Site, start: Any, end: Any, step: Any, *_: Any) -> Expr:
    wide = "float64" if dtype_info(site.dtype).is_float else "int64"
    numbers = ops.arange(site.dims[0], dtype=wide)
    numbers = numbers if step == 1 else numbers * site.tensor(step, wide)
    return numbers if start == 0 else numbers + site.tensor(start, wide)


@CONVERTERS.of("cat")
def _concatenate(site: Site, tensors: Sequence[Expr], axis: int) -> Expr:
    # An empty vector may be joined to a tensor of any rank.
    parts = [
        x for x in tensors if rank_of(x) == len(site.dims) and not tir.is_const(dims_of(x)[axis], 0)
    ]
    if len(parts) < 2:
        return parts[0] if parts else site.full(site.dims, 0)
    return ops.concat(list(map(site.tensor, parts)), axis)


@CONVERTERS.of("repeat")
def _repeat(site: Site, x: Expr, counts: Sequence[Any]) -> Expr:
    if all(isinstance(count, int) for count in counts):
        return ops.tile(x, counts)
    dims = [1] * (len(counts) - rank_of(x)) + dims_of(x)
    spaced = ops.reshape(x, [each for size in dims for each in (1, size)])
    copies = [each for pair in zip(counts, dims, strict=True) for each in pair]
    return ops.reshape(ops.broadcast_to(spaced, copies), site.dims)


@CONVERTERS.of("flip")
def _flip(site: Site, x: Expr, axes: Sequence[int]) -> Expr:
    for axis in axes if rank_of(x) else ():
        x = ops.flip(x, axis)
    return x


def section(x: Expr, axis: int, start: Any, length: Any, step: Any = 1) -> Expr:
    """`length` positions along `axis`, which the kernel checks to lie inside it."""
    if can_prove_equal(length, dims_of(x)[axis]):
        return x
    end = start + length
    if not can_prove_equal(step, 1):
        end = start + tir.maximum((length - 1) * step + 1, 0)
    return ops.strided_slice(x, [axis], [start], [end], [step], assume_inbound=True)


@CONVERTERS.of("slice.Tensor")
def _slice(site: Site, x: Expr, axis: int, start: Any, end: Any, step: Any) -> Expr:
    size, start = dims_of(x)[axis], 0 if start is None else start
    example = 0 if site.traced(2) is None else example_of(site.traced(2))
    lengths = [each.shape[axis] for each in (site.traced(0), site.node.meta["val"])]
    if None in (example, *map(example_of, lengths)):
        # Nothing is known about bounds that depend on data: neither their signs nor their order.
        bounds = [tir.cast(each, "int64") for each in (start, size if end is None else end, step)]
        part = general_slice(size, *bounds)
        return section(x, axis, *map(simplify, part))
    if tir.is_const(site.dims[axis], 0):
        return site.full(site.dims, 0)
    # A guard holds the program to the sign that the bound had when it was traced.
    start = tir.maximum(size + start, 0) if example < 0 else start
    return section(x, axis, start, site.dims[axis], step)


@CONVERTERS.of("split_with_sizes", "split.Tensor")
def _split(site: Site, x: Expr, _: Any, axis: int) -> list[Expr]:
    parts, start = [], 0
    for position in range(len(site.node.meta["val"])):
        size = site.dims_at(position)[axis]
        parts.append(section(x, axis, start, size))
        start += size
    return parts


@CONVERTERS.of("select.int")
def _select(site: Site, x: Expr, axis: int, index: Any) -> Expr:
    return ops.take(x, relax.PrimValue(index), axis)


@CONVERTERS.of("slice_scatter")
def _slice_scatter(
    site: Site, x: Expr, source: Expr, axis: int, start: Any, end: Any, step: Any
) -> Expr:
    start, end = 0 if start is None else start, dims_of(x)[axis] if end is None else end
    return ops.slice_scatter(x, site.tensor(source), start, end, step, axis)


@CONVERTERS.of("select_scatter")
def _select_scatter(site: Site, x: Expr, source: Expr, axis: int, index: Any) -> Expr:
    size = dims_of(x)[axis]
    start = simplify(tir.select(tir.cast(index, "int64") < 0, index + size, index))
    part = ops.reshape(source, replaced(dims_of(x), axis % rank_of(x), 1))
    return _slice_scatter(site, x, part, axis, start, start + 1, 1)


def _widths(x: Expr, pad: Sequence[Any]) -> list[Any]:
    """PyTorch lists the last axis first, and leaves out the axes that it does not pad."""
    pairs = list(zip(pad[::2], pad[1::2], strict=True))
    return [0, 0] * (rank_of(x) - len(pairs)) + [width for pair in pairs[::-1] for width in pair]


@CONVERTERS.of("constant_pad_nd")
def _pad(site: Site, x: Expr, pad: Sequence[Any], value: Any) -> Expr:
    widths = _widths(x, pad)
    if all(isinstance(each, (int, float)) for each in (*widths, value)):
        return ops.nn.pad(x, widths, "constant", value) if any(widths) else x
    for axis, (before, after) in enumerate(zip(widths[::2], widths[1::2], strict=True)):
        if not (before == 0 and after == 0):
            # One element of `value` follows the data, and stands for all that lie outside it.
            size, length = dims_of(x)[axis], site.dims[axis]
            x = ops.concat([x, site.full(replaced(dims_of(x), axis, 1), value)], axis)
            places = ops.arange(length) - site.tensor(before, "int64")
            places = ops.where(places < 0, site.tensor(size, "int64"), places)
            x = site.builder.emit(ops.take(x, places, axis, "clip"))
    return x


@CONVERTERS.of(*[f"{kind}_pad{rank}d" for kind in ("reflection", "replication") for rank in "123"])
def _continue_edges(site: Site, x: Expr, pad: Sequence[Any]) -> Expr:
    is_mirror, widths = "reflection" in str(site.node.target), _widths(x, pad)
    if all(isinstance(each, int) and each >= 0 for each in widths):
        return ops.nn.pad(x, widths, "reflect" if is_mirror else "replicate")
    for axis in range(rank_of(x) - len(pad) // 2, rank_of(x)):
        places = ops.arange(site.dims[axis]) - site.tensor(widths[2 * axis], "int64")
        if is_mirror:
            last = site.tensor(dims_of(x)[axis] - 1, "int64")
            places = last - ops.abs(last - ops.abs(places))
        x = ops.take(x, places, axis, "clip")
    return x
