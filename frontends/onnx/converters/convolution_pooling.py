"""Converters of convolution and pooling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

from .... import ops
from ....analysis.arith import simplify
from ....ir import relax, tir
from ....ir.relax import Expr
from ....ir.tir import lowest
from ....ops.rules import as_int, product
from ...composite_ops import narrowed_like, widened
from ..errors import ONNXError
from ..node import Node, in_float32, is_half
from .casting import quantized
from .matmul import centred
from .shapes import padded


@dataclass(frozen=True)
class _Window:
    """The attributes that place a window, with one value for each spatial axis."""

    kernel_shape: Sequence[Any]
    strides: Sequence[int]
    dilations: Sequence[int]
    pads: Sequence[Any]
    """The start of each axis and then its end; sizes may be symbolic."""

    @staticmethod
    def of(
        sizes: Sequence[tir.PrimExpr],
        kernel_shape: Sequence[Any],
        strides: Sequence[int] = (),
        dilations: Sequence[int] = (),
        pads: Sequence[int] = (),
        auto_pad: str = "NOTSET",
    ) -> _Window:
        ones = [1] * len(sizes)
        window = _Window(
            kernel_shape, strides or ones, dilations or ones, pads or [0] * 2 * len(sizes)
        )
        if auto_pad in ("NOTSET", "", "VALID"):
            return window
        totals = [
            tir.maximum(span - 1 - (size - 1) % stride, 0) if stride > 1 else span - 1
            for size, span, stride in zip(sizes, window.spans, window.strides, strict=True)
        ]
        return replace(
            window, pads=_halves(totals, {"SAME_UPPER": True, "SAME_LOWER": False}[auto_pad])
        )

    @property
    def spans(self) -> list[int]:
        return [(k - 1) * d + 1 for k, d in zip(self.kernel_shape, self.dilations, strict=True)]

    @property
    def has_constant_pads(self) -> bool:
        return all(isinstance(each, (int, tir.IntImm)) for each in self.pads)

    def counts(self, sizes: Sequence[tir.PrimExpr]) -> list[tir.PrimExpr]:
        """How many whole windows fit along each axis."""
        rank = len(sizes)
        return [
            (size + self.pads[axis] + self.pads[axis + rank] - self.spans[axis])
            // self.strides[axis]
            + 1
            for axis, size in enumerate(sizes)
        ]

    def positions(self, node: Node, axis: int, counts: Sequence[tir.PrimExpr]) -> Expr:
        """Where the windows read along `axis`, shaped to broadcast to (*kernel, *counts)."""
        rank = len(counts)
        taps = ops.arange(self.kernel_shape[axis]) * self.dilations[axis]
        starts = ops.arange(counts[axis]) * self.strides[axis] - self.pads[axis]
        return node.along(taps, axis, 2 * rank) + node.along(starts, rank + axis, 2 * rank)

    def with_ceiling(self, sizes: Sequence[tir.PrimExpr]) -> _Window:
        """The window whose longer end pads let in what `ceil_mode` adds."""
        rank, ends = len(sizes), []
        for axis, (size, span, stride) in enumerate(
            zip(sizes, self.spans, self.strides, strict=True)
        ):
            before, after = self.pads[axis], self.pads[axis + rank]
            last = tir.minimum(
                tir.ceildiv(size + before + after - span, stride), (size + before - 1) // stride
            )
            ends.append(tir.maximum(last * stride + span - size - before, after))
        return replace(self, pads=[*self.pads[:rank], *ends])

    def pad(self, node: Node, x: Expr, value: Any) -> Expr:
        rank = len(self.kernel_shape)
        widths = {
            2 + a: (node.scalar(self.pads[a]), node.scalar(self.pads[a + rank]))
            for a in range(rank)
        }
        return padded(node, x, widths, "constant", relax.const(value, node.dtype(x)))

    def unpadded(self) -> _Window:
        return replace(self, pads=[0] * len(self.pads))

    def elements(self, node: Node, x: Expr) -> Expr:
        """Each window's elements along a new last axis, for an `x` that is padded already."""
        counts = self.unpadded().counts(node.dims(x)[2:])
        for axis, count in enumerate(counts):
            starts = ops.expand_dims(ops.arange(count) * self.strides[axis], 1)
            offsets = ops.arange(self.kernel_shape[axis]) * self.dilations[axis]
            x = ops.take(x, starts + offsets, 2 + 2 * axis)
        rank = 2 + 2 * len(counts)
        x = ops.permute_dims(x, [0, 1, *range(2, rank, 2), *range(3, rank, 2)])
        return node.reshape(x, [*node.dims(x)[: 2 + len(counts)], math.prod(self.kernel_shape)])


def _halves(totals: Sequence[Any], more_at_end: bool) -> list[Any]:
    lesser = [total // 2 for total in totals]
    greater = [total - half for total, half in zip(totals, lesser, strict=True)]
    return lesser + greater if more_at_end else greater + lesser


def _operator(name: str, rank: int) -> Any:
    if not 1 <= rank <= 3:
        raise ONNXError(f"windows have 1 to 3 spatial axes, not {rank}")
    return ops.operator_function(name.format(rank))


def _with_bias(node: Node, result: Expr, bias: Expr | None) -> Expr:
    if bias is None:
        return result
    return result + node.along(bias.astype(node.dtype(result)), 1, node.rank(result))


def wide_convolution(
    node: Node, x: Expr, weight: Expr, bias: Expr | None, group: int = 1, **attributes: Any
) -> Expr:
    """The result of `Conv`, left in float32 if `x` has half floats."""
    attributes["kernel_shape"] = list(map(as_int, node.dims(weight)[2:]))
    window = _Window.of(node.dims(x)[2:], **attributes)
    if not window.has_constant_pads:
        x, window = window.pad(node, x, 0), window.unpadded()
    convolve = partial(_operator("nn.conv{}d", node.rank(x) - 2), out_dtype=_sum_dtype(x))
    return _with_bias(
        node, convolve(x, weight, window.strides, window.pads, window.dilations, group), bias
    )


def _sum_dtype(x: Expr) -> str | None:
    return "float32" if is_half(x) else None


def Conv(node: Node, x: Expr, weight: Expr, bias: Expr | None = None, **attributes: Any) -> Expr:
    return narrowed_like(wide_convolution(node, x, weight, bias, **attributes), x)


@in_float32
def DeformConv(
    node: Node,
    x: Expr,
    weight: Expr,
    offsets: Expr,
    bias: Expr | None = None,
    mask: Expr | None = None,
    *,
    group: int,
    offset_group: int,
    **attributes: Any,
) -> Expr:
    (batch, channels, *sizes), (filters, _, *kernel) = node.dims(x), node.dims(weight)
    attributes["kernel_shape"] = list(map(as_int, kernel))
    window = _Window.of(sizes, **attributes)
    counts, rank, dtype = window.counts(sizes), len(sizes), node.dtype(x)
    # Each sample belongs to a tap of the kernel and to a place of the result.
    samples = [batch, offset_group, 1, product(kernel) * product(counts)]
    offsets = node.reshape(offsets, [batch, offset_group, *kernel, rank, *counts])
    corners: list[tuple[Expr, Expr]] = [(relax.const(0, "int64"), relax.const(1, dtype))]
    for axis, size in enumerate(map(node.scalar, sizes)):
        at = window.positions(node, axis, counts).astype(dtype) + ops.take(offsets, axis, 2 + rank)
        at = node.reshape(at, samples)
        below = ops.floor(at)
        neighbours = [
            (whole.astype("int64"), ops.where(_is_within(whole, size.astype(dtype)), share, 0))
            for whole, share in ((below, 1 - (at - below)), (below + 1, at - below))
        ]
        corners = [
            (place * size + ops.maximum(ops.minimum(index, size - 1), 0), factor * share)
            for place, factor in corners
            for index, share in neighbours
        ]
    spread = [batch, offset_group, channels // offset_group, samples[-1]]
    images = node.reshape(x, [*spread[:3], product(sizes)])
    terms = [
        ops.gather_elements(images, ops.broadcast_to(place, spread), 3) * factor
        for place, factor in corners
    ]
    columns = reduce(ops.add, terms)
    columns = columns if mask is None else columns * node.reshape(mask, samples)
    inner = channels // group * product(kernel)
    columns = node.reshape(columns, [batch, group, inner, product(counts)])
    result = node.reshape(weight, [group, filters // group, inner]) @ columns
    return _with_bias(node, node.reshape(result, [batch, filters, *counts]), bias)


def _is_within(position: Expr, size: Expr) -> Expr:
    return ops.logical_and(position >= 0, position < size)


def _per_filter(node: Node, parameter: Expr, axis: int, rank: int) -> Expr:
    return node.along(parameter, axis, rank) if node.rank(parameter) else parameter


def ConvInteger(
    node: Node,
    x: Expr,
    weight: Expr,
    x_zero: Expr | None = None,
    w_zero: Expr | None = None,
    **attributes: Any,
) -> Expr:
    w_zero = w_zero and _per_filter(node, w_zero, 0, node.rank(weight))
    return Conv(node, centred(x, x_zero), centred(weight, w_zero), **attributes)


def QLinearConv(node: Node, *inputs: Expr, **attributes: Any) -> Expr:
    x, x_scale, x_zero, weight, w_scale, w_zero, scale, zero, *bias = inputs
    total = ConvInteger(node, x, weight, x_zero, w_zero, **attributes)
    total = _with_bias(node, total, bias[0] if bias else None)
    factor = x_scale * _per_filter(node, w_scale, 1, node.rank(x)) / scale
    return quantized(node, total.astype("float32") * factor, zero, node.dtype(zero))


def ConvTranspose(
    node: Node,
    x: Expr,
    weight: Expr,
    bias: Expr | None = None,
    *,
    group: int,
    auto_pad: str,
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    **attributes: Any,
) -> Expr:
    sizes = node.dims(x)[2:]
    attributes["kernel_shape"] = list(map(as_int, node.dims(weight)[2:]))
    window = _Window.of(sizes, **attributes)
    extra = output_padding or [0] * len(sizes)
    if output_shape or auto_pad.startswith("SAME"):
        wanted = output_shape[-len(sizes) :] or [
            n * s for n, s in zip(sizes, window.strides, strict=True)
        ]
        rows = zip(sizes, window.strides, window.spans, extra, wanted, strict=True)
        totals = [
            simplify(stride * (size - 1) + span + more - goal)
            for size, stride, span, more, goal in rows
        ]
        # A result longer than the windows reach has its zeros at the end.
        pads = _halves([tir.maximum(total, 0) for total in totals], auto_pad == "SAME_UPPER")
        ends = [
            pad + tir.minimum(total, 0)
            for pad, total in zip(pads[len(sizes) :], totals, strict=True)
        ]
        window = replace(window, pads=[*pads[: len(sizes)], *ends])
    convolve = partial(_operator("nn.conv{}d_transpose", len(sizes)), out_dtype=_sum_dtype(x))
    simple = window.has_constant_pads and all(int(each) >= 0 for each in window.pads)
    if simple and all(more < stride for more, stride in zip(extra, window.strides, strict=True)):
        result = convolve(x, weight, window.strides, window.pads, extra, window.dilations, group)
    else:
        whole = convolve(x, weight, window.strides, dilation=window.dilations, groups=group)
        added = [
            more - pad
            for more, pad in zip([0] * len(sizes) + list(extra), window.pads, strict=True)
        ]
        result = replace(window, pads=added).pad(node, whole, 0)
    return narrowed_like(_with_bias(node, result, bias), x)


def _pooled(
    node: Node, name: str, x: Expr, window: _Window, ceil_mode: int, **options: Any
) -> Expr:
    pool = _operator(f"nn.{name}_pool{{}}d", node.rank(x) - 2)
    return pool(
        x, window.kernel_shape, window.strides, window.pads, window.dilations, ceil_mode, **options
    )


def _window_for_pooling(
    node: Node, x: Expr, ceil_mode: int, attributes: dict[str, Any]
) -> tuple[_Window, int]:
    """Return the window, and its `ceil_mode`, which is ignored with `auto_pad`."""
    sizes, auto_pad = node.dims(x)[2:], attributes.get("auto_pad") or "NOTSET"
    window = _Window.of(sizes, **attributes)
    if ceil_mode and auto_pad == "VALID":
        problem = "with `auto_pad` VALID and `ceil_mode`, ONNX Runtime pools one more window than "
        problem += "ONNX defines; leave `auto_pad` out for the first, or `ceil_mode` for the second"
        for pair in zip(
            window.counts(sizes), window.with_ceiling(sizes).counts(sizes), strict=True
        ):
            node.emitter.require(ops.equal(*map(node.scalar, pair)), problem)
    return window, ceil_mode if auto_pad == "NOTSET" else 0


def MaxPool(
    node: Node, x: Expr, *, ceil_mode: int = 0, storage_order: int = 0, **attributes: Any
) -> Any:
    window, ceil_mode = _window_for_pooling(node, x, ceil_mode, attributes)
    if window.has_constant_pads and not node.wants(1):
        return _pooled(node, "max", x, window, ceil_mode)
    dims = node.dims(x)
    window = window.with_ceiling(dims[2:]) if ceil_mode else window
    values = window.elements(node, window.pad(node, x, lowest(node.dtype(x))))
    greatest = ops.max(values, -1)
    if not node.wants(1):
        return greatest
    serial = node.reshape(
        ops.arange(product(dims)), [*dims[:2], *dims[2:][:: -1 if storage_order else 1]]
    )
    if storage_order:
        serial = ops.permute_dims(serial, [0, 1, *reversed(range(2, len(dims)))])
    places = window.elements(node, window.pad(node, serial, -1))
    # Padding may equal the maximum, but it has no index.
    is_best = ops.logical_or(ops.equal(values, ops.expand_dims(greatest, -1)), ops.isnan(values))
    first = ops.argmax(ops.logical_and(is_best, places >= 0), -1, keepdims=True)
    return greatest, ops.squeeze(ops.gather_elements(places, first, -1), -1)


def AveragePool(
    node: Node, x: Expr, *, ceil_mode: int = 0, count_include_pad: int = 0, **attributes: Any
) -> Expr:
    window, ceil_mode = _window_for_pooling(node, x, ceil_mode, attributes)
    if ceil_mode and count_include_pad and max(window.dilations) > 1:
        # Without dilation, PyTorch settles whether the last window's overhang is counted.
        raise ONNXError(
            "`dilations` with `ceil_mode` and `count_include_pad` is not supported: "
            "ONNX's reference and ONNX Runtime divide by different counts"
        )
    if window.has_constant_pads:
        return _pooled(node, "avg", x, window, ceil_mode, count_include_pad=count_include_pad)
    mean, share = (
        _pooled(node, "avg", window.pad(node, y, 0), window.unpadded(), 0)
        for y in (widened(x), ops.ones_like(widened(x)))
    )
    return narrowed_like(mean if count_include_pad else mean / share, x)


@in_float32
def LpPool(node: Node, x: Expr, *, p: int, ceil_mode: int = 0, **attributes: Any) -> Expr:
    window, ceil_mode = _window_for_pooling(node, x, ceil_mode, attributes)
    window = window.with_ceiling(node.dims(x)[2:]) if ceil_mode else window
    powers = window.elements(node, window.pad(node, ops.abs(x) ** p, 0))
    return ops.sum(powers, -1) ** (1 / p)


def GlobalAveragePool(node: Node, x: Expr) -> Expr:
    return ops.mean(x, range(2, node.rank(x)), keepdims=True)


def GlobalMaxPool(node: Node, x: Expr) -> Expr:
    return ops.max(x, range(2, node.rank(x)), keepdims=True)


@in_float32
def GlobalLpPool(node: Node, x: Expr, *, p: int) -> Expr:
    total = ops.sum(ops.abs(x) ** p, range(2, node.rank(x)), keepdims=True)
    return total ** (1 / p)


def MaxUnpool(
    node: Node, x: Expr, places: Expr, output_shape: Expr | None = None, **attributes: Any
) -> Expr:
    batch, channels, *sizes = node.dims(x)
    window = _Window.of(sizes, **attributes)
    dims = [batch, channels] + [
        (size - 1) * window.strides[a]
        + window.spans[a]
        - window.pads[a]
        - window.pads[a + len(sizes)]
        for a, size in enumerate(sizes)
    ]
    dims = dims if output_shape is None else node.sizes(output_shape)
    zeros = ops.zeros([product(dims)], node.dtype(x))
    return node.reshape(ops.scatter_elements(zeros, ops.flatten(places), ops.flatten(x)), dims)


@in_float32
def Col2Im(node: Node, x: Expr, image_shape: Expr, block_shape: Expr, **attributes: Any) -> Expr:
    sizes, blocks = node.sizes(image_shape), node.sizes(block_shape)
    window = _Window.of(sizes, blocks, **attributes)
    places, inside = relax.const(0, "int64"), relax.const(True)
    for axis, size in enumerate(map(node.scalar, sizes)):
        position = window.positions(node, axis, window.counts(sizes))
        inside = ops.logical_and(inside, _is_within(position, size))
        places = places * size + position
    batch, depth, count = node.dims(x)
    channels, area, length = depth // product(blocks), product(sizes), product(blocks) * count
    # Values that fall in the padding are summed into one extra position, which is dropped.
    places = node.reshape(ops.where(inside, places, node.scalar(area)), [length])
    updates = node.reshape(x, [batch, channels, length])
    zeros = ops.zeros([batch, channels, area + 1], node.dtype(x))
    summed = ops.scatter_elements(
        zeros, ops.broadcast_to(places, node.dims(updates)), updates, 2, "add"
    )
    image = ops.strided_slice(summed, [2], [0], [area], assume_inbound=True)
    return node.reshape(image, [batch, channels, *sizes])
