"""Converters of the operators that read shapes, or reshape, slice, join and pad tensors."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from .... import ops
from ....builder.te.broadcast import broadcast_shape, same_size
from ....ir import relax, tir
from ....ir.relax import Expr
from ....ops.rules import as_int, product, replaced
from ...composite_ops import depth_to_space, resolved_shape, space_to_depth
from ..emitter import unclamped
from ..errors import ONNXError
from ..loops import branch
from ..node import Node

_END = 2**63 - 1
_MAX_OPEN = 4
"""The most symbolic sizes on which a Squeeze may branch, since each doubles the branches."""


def Shape(node: Node, x: Expr, *, start: int = 0, end: int | None = None) -> Expr:
    return node.vector(node.dims(x)[start:end])


def Size(node: Node, x: Expr) -> Expr:
    return node.scalar(product(node.dims(x)))


def Reshape(node: Node, x: Expr, shape: Expr, *, allowzero: int = 0) -> Expr:
    if not node.is_known(shape):
        return node.reshape(x, node.sizes(resolved_shape(x, shape, bool(allowzero))))
    sizes = node.sizes(shape)
    for axis, size in enumerate(() if allowzero else node.dims(x)[: len(sizes)]):
        sizes[axis] = size if tir.is_const(sizes[axis], 0) else sizes[axis]
    return node.reshape(x, sizes)


def Flatten(node: Node, x: Expr, *, axis: int) -> Expr:
    dims = node.dims(x)
    axis = axis if axis == len(dims) else node.axis(axis, len(dims))
    return node.reshape(x, [product(dims[:axis]), product(dims[axis:])])


def Squeeze(node: Node, x: Expr, axes: Any = None) -> Expr:
    dims = node.dims(x)
    listed = [] if axes is None else node.ints(axes, "`axes`")
    if listed:
        dropped = [node.axis(axis, len(dims)) for axis in listed]
        return node.reshape(x, [size for axis, size in enumerate(dims) if axis not in dropped])
    if axes is not None:
        problem = "Squeeze has empty `axes`, for which ONNX Runtime drops an axis of size 1, "
        problem += "and ONNX keeps it; list the axes, or leave `axes` out"
        _require_no_ones(node, dims, problem)
        return x
    kept = [size for size in dims if not tir.is_const(size, 1)]
    if not node.is_read and sum(not isinstance(size, tir.IntImm) for size in kept) <= _MAX_OPEN:
        return _without_ones(node, x, [], kept)
    problem = "Squeeze without `axes` would drop an axis whose symbolic size is 1, but later nodes "
    problem += "need a fixed rank; give the node `axes`, or fix the size with shape_dict"
    _require_no_ones(node, kept, problem)
    return node.reshape(x, kept)


def _require_no_ones(node: Node, sizes: Sequence[tir.PrimExpr], problem: str) -> None:
    for size in sizes:
        node.emitter.require(ops.not_equal(node.scalar(size), 1), problem)


def _without_ones(node: Node, x: Expr, kept: list[Any], sizes: list[tir.PrimExpr]) -> Expr:
    """`x` with the sizes `kept`, and then those of `sizes` that are not 1 when the program runs."""
    if not sizes:
        return node.reshape(x, kept)
    (result,) = branch(
        node,
        ops.equal(node.scalar(sizes[0]), 1),
        lambda: [_without_ones(node, x, kept, sizes[1:])],
        lambda: [_without_ones(node, x, [*kept, sizes[0]], sizes[1:])],
    )
    return result


def Unsqueeze(node: Node, x: Expr, axes: Any) -> Expr:
    return ops.expand_dims(x, node.ints(axes, "`axes`"))


def Transpose(node: Node, x: Expr, *, perm: Any = None) -> Expr:
    return ops.permute_dims(x, perm)


def Concat(node: Node, first: Expr, *others: Expr, axis: int) -> Expr:
    return ops.concat([first, *others], axis) if others else first


def Expand(node: Node, x: Expr, shape: Expr) -> Expr:
    own, wanted = node.dims(x), node.sizes(shape)
    dims, _ = broadcast_shape([own, wanted])
    for axis, size, goal in zip(
        range(-1, -len(dims) - 1, -1), reversed(own), reversed(wanted), strict=False
    ):
        if same_size(unclamped(size), goal):
            dims[axis] = goal
    return ops.broadcast_to(x, dims)


def Tile(node: Node, x: Expr, repeats: Expr) -> Expr:
    pairs = list(zip(node.sizes(repeats), node.dims(x), strict=True))
    if all(isinstance(count, tir.IntImm) for count, _ in pairs):
        return ops.tile(x, [count for count, _ in pairs])
    spaced = ops.expand_dims(x, range(0, 2 * len(pairs), 2))
    copies = ops.broadcast_to(spaced, [size for pair in pairs for size in pair])
    return node.reshape(copies, [count * size for count, size in pairs])


def pieces(node: Node, x: Expr, lengths: list[Any], axis: int) -> list[Expr]:
    """`x` cut along `axis` into parts of the given lengths."""
    starts = list(accumulate(lengths, initial=tir.const(0, "int64")))
    if len(lengths) > 1 and all(isinstance(each, tir.IntImm) for each in lengths):
        dims = node.dims(x)
        whole = node.emitter.with_shape(x, replaced(dims, node.axis(axis, len(dims)), starts[-1]))
        parts = ops.split(whole, starts[1:-1], axis)
        return [relax.TupleGetItem(parts, position) for position in range(len(lengths))]
    return [
        ops.strided_slice(x, [axis], [start], [start + length], assume_inbound=True)
        for start, length in zip(starts, lengths, strict=False)
    ]


def Split(node: Node, x: Expr, split: Any = None, *, axis: int, num_outputs: int = 0) -> Any:
    size, count = node.dims(x)[axis], len(node.outputs)
    if num_outputs not in (0, count):
        raise ONNXError(f"`num_outputs` is {num_outputs}, but the node has {count} outputs")
    if split is not None and (lengths := node.sizes(split)):
        return tuple(pieces(node, x, lengths, axis))
    each = tir.ceildiv(size, count)
    return tuple(pieces(node, x, [*[each] * (count - 1), size - each * (count - 1)], axis))


def _bound(size: tir.PrimExpr) -> Any:
    """Normalise a slice bound. Exporters also write the limits of int32 for the ends of an axis."""
    endless = isinstance(size, tir.IntImm) and abs(size.value) >= 2**31 - 1
    return (_END if as_int(size) > 0 else -_END) if endless else size


def _first(start: Any, step: Any, size: tir.PrimExpr) -> Any:
    """Going backwards from before the axis, ONNX takes its first element; NumPy takes none."""
    start, step = tir.cast(start, "int64"), tir.cast(step, "int64")
    is_forward = isinstance(step, tir.IntImm) and step.value > 0
    is_within = isinstance(start, tir.IntImm) and start.value >= -1
    return start if is_forward or is_within else tir.maximum(start, -size)


def _check_backward_ends(node: Node, ends: Expr, steps: Expr) -> None:
    """Refuse the one slice on which ONNX and ONNX Runtime disagree."""
    for n in range(as_int(node.dims(steps)[0])):
        end, step = (ops.take(each, n).astype("int64") for each in (ends, steps))
        # A symbolic end is computed from sizes, and is never the greatest integer.
        if (node.number(step) or 0) > 0 or (node.is_known(end) and node.number(end) is None):
            continue
        is_usual = ops.logical_and(ops.not_equal(end, _END), ops.not_equal(end, 2**31 - 1))
        if not node.number(is_usual):
            problem = "Slice goes backwards to the greatest integer, which ONNX Runtime takes for "
            problem += "the start of the axis and ONNX for its end; use the least integer"
            node.emitter.require(ops.logical_or(is_usual, step > 0), problem)


def Slice(node: Node, x: Expr, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Expr:
    rank = node.rank(x)
    count = as_int(node.dims(starts)[0]) if isinstance(starts, Expr) else len(starts)
    axes = range(count) if axes is None else node.ints(axes, "`axes`")
    axes = [node.axis(axis, rank) for axis in axes]
    if steps is not None:
        _check_backward_ends(node, ends, steps)
    if node.is_known(starts, ends, steps):
        begin, end = (list(map(_bound, node.sizes(each))) for each in (starts, ends))
        if steps is None or all(tir.is_const(each, 1) for each in node.sizes(steps)):
            return ops.strided_slice(x, axes, begin, end)
        strides = node.sizes(steps)
        begin = list(map(_first, begin, strides, [node.dims(x)[axis] for axis in axes]))
        return ops.strided_slice(x, axes, begin, end, strides)
    # Each axis picks its bound, or else the default that follows those.
    picks = node.vector([axes.index(axis) if axis in axes else count for axis in range(rank)])
    bounds = [
        ops.take(ops.concat([node.vector(given), node.vector([default])]), picks)
        for given, default in ((starts, 0), (ends, _END), (steps or [1] * count, 1))
    ]
    bounds[0] = ops.maximum(bounds[0], -node.vector(node.dims(x))) if steps else bounds[0]
    sliced = ops.dynamic_strided_slice(x, *bounds)
    sizes = zip(node.dims(sliced), node.dims(x), strict=True)
    return node.emitter.with_shape(
        sliced, [new if a in axes else old for a, (new, old) in enumerate(sizes)]
    )


def padded(
    node: Node, x: Expr, widths: dict[int, tuple[Expr, Expr]], mode: str, value: Expr
) -> Expr:
    """`x` with elements added before and after some axes, or removed if a width is negative."""
    numbers = {axis: [node.number(each) for each in pair] for axis, pair in widths.items()}
    flat = [width for axis in range(node.rank(x)) for width in numbers.get(axis, (0, 0))]
    fill = _exact_float(node, value)
    if None not in flat and fill is not None and (mode == "constant" or min(flat) >= 0):
        names = {"edge": "replicate", "wrap": "circular"}
        fits = mode != "reflect" or not any(
            isinstance(size, tir.IntImm) and max(numbers.get(axis, [0])) >= size.value
            for axis, size in enumerate(node.dims(x))
        )
        if fits:
            return ops.nn.pad(x, flat, names.get(mode, mode), fill) if any(flat) else x
    for axis, (before, after) in widths.items():
        if numbers[axis] != [0, 0]:
            x = node.emit(_padded_axis(node, x, axis, before, after, mode, value))
    return x


def _exact_float(node: Node, value: Expr) -> float | None:
    """The element of a constant, if a float can stand for it."""
    number = node.number(value)
    return float(number) if number is not None and float(number) == number else None


def _padded_axis(
    node: Node, x: Expr, axis: int, before: Expr, after: Expr, mode: str, value: Expr
) -> Expr:
    whole = node.scalar(node.dims(x)[axis])
    source = ops.arange(*node.sizes(whole + before + after))
    if mode == "constant":
        # Positions outside are clipped to a margin of one element, which even an empty axis has.
        fill, rank = _exact_float(node, value), node.rank(x)
        margins = [int(each == axis) for each in range(rank) for _ in range(2)]
        framed = ops.nn.pad(x, margins, "constant", 0.0 if fill is None else fill)
        taken = ops.take(framed, source - before + 1, axis, "clip")
        if fill is not None:
            return taken
        inside = ops.logical_and(source >= before, source < whole + before)
        return ops.where(node.along(inside, axis, rank), taken, value)
    # Elements are removed first, and what remains is what the padding repeats.
    first = ops.maximum(-before, 0)
    size, source = whole - first - ops.maximum(-after, 0), source - ops.maximum(before, 0)
    if mode == "reflect":
        period = ops.maximum(size * 2 - 2, 1)
        source = ops.minimum(ops.floor_mod(source, period), ops.floor_mod(-source, period))
    elif mode == "wrap":
        source = ops.floor_mod(source, size)
    elif mode != "edge":
        raise ONNXError(f"the mode {mode!r} is not supported")
    return ops.take(x, ops.maximum(ops.minimum(source, size - 1), 0) + first, axis)


def Pad(node: Node, x: Expr, pads: Any, value: Any = None, axes: Any = None, *, mode: str) -> Expr:
    rank = node.rank(x)
    axes = range(rank) if axes is None else node.ints(axes, "`axes`")
    columns = node.reshape(node.vector(pads), [2, len(axes)])
    widths = {
        node.axis(axis, rank): (ops.take(columns, n), ops.take(columns, n + len(axes)))
        for n, axis in enumerate(axes)
    }
    fill = (
        node.reshape(value, [])
        if isinstance(value, Expr)
        else relax.const(value or 0, node.dtype(x))
    )
    return padded(node, x, widths, mode, fill)


def CenterCropPad(node: Node, x: Expr, shape: Expr, *, axes: Sequence[int] = ()) -> Expr:
    dims, widths = list(node.dims(x)), {}
    for axis, size in zip(axes or range(len(dims)), node.sizes(shape), strict=True):
        axis = node.axis(axis, len(dims))
        added = node.scalar(size - dims[axis])
        widths[axis], dims[axis] = (added / 2, added - added / 2), size
    result = padded(node, x, widths, "constant", relax.const(0, node.dtype(x)))
    return node.emitter.with_shape(result, dims)


def DepthToSpace(node: Node, x: Expr, *, blocksize: int, mode: str = "DCR") -> Expr:
    return depth_to_space(x, blocksize, mode)


def SpaceToDepth(node: Node, x: Expr, *, blocksize: int, mode: str = "DCR") -> Expr:
    return space_to_depth(x, blocksize, mode)


def ReverseSequence(node: Node, x: Expr, lengths: Expr, *, batch_axis: int, time_axis: int) -> Expr:
    return ops.reverse_sequence(x, lengths, time_axis, batch_axis)
