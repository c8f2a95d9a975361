"""Converters of the Fourier transforms.

In ONNX, the last axis has size 1 for a real signal, and 2 for the parts of a complex one.
"""

from __future__ import annotations

from typing import Any

from .... import ops
from ....ir.relax import Expr
from ....ops.rules import as_int
from ...composite_ops import widened
from ...fourier import dft, inverse_real_dft
from ..errors import ONNXError
from ..loading import dtype_of
from ..node import Node


def _parts(node: Node, signal: Expr) -> tuple[Expr, Expr | None]:
    """The real and the imaginary part, which the last axis holds."""
    count = as_int(node.dims(signal)[-1])
    if count not in (1, 2):
        raise ONNXError(f"the last axis of a signal has the size 1 or 2, not {count}")
    return ops.take(signal, 0, -1), None if count == 1 else ops.take(signal, 1, -1)


def DFT(
    node: Node, x: Expr, length: Expr | None = None, axis: Any = -2, *, inverse: int, onesided: int
) -> Expr:
    rank = node.rank(x)
    axis = node.axis(
        node.ints(axis, "`axis`")[0] if isinstance(axis, Expr) else -2 if axis is None else axis,
        rank,
    )
    order = [*(other for other in range(rank - 1) if other != axis), axis, rank - 1]
    given, halved = node.dims(x)[axis], inverse and onesided
    (size,) = [(given - 1) * 2 if halved else given] if length is None else node.sizes(length)
    parts = _parts(node, ops.permute_dims(x, order))
    if halved:
        result = ops.expand_dims(inverse_real_dft(*parts, size), -1)
    else:
        result = ops.stack(dft(*parts, size, bool(inverse), bool(onesided)), -1)
    result = result / node.scalar(size, "float64") if inverse else result
    return ops.permute_dims(
        result.astype(node.dtype(x)), [order.index(each) for each in range(rank)]
    )


def STFT(
    node: Node,
    signal: Expr,
    step: Expr,
    window: Expr | None = None,
    length: Expr | None = None,
    *,
    onesided: int,
) -> Expr:
    if node.rank(signal) == 2:
        # PyTorch exports a real signal without its last axis, and ONNX Runtime takes that.
        signal = ops.expand_dims(signal, -1)
    samples = node.dims(signal)[1]
    size = node.dims(window)[0] if window else node.sizes(length)[0] if length else samples
    (count,) = node.sizes((node.scalar(samples) - node.scalar(size)) // node.scalar(step) + 1)
    starts = ops.expand_dims(ops.arange(count) * node.scalar(step), 1)
    frames = widened(ops.take(signal, starts + ops.arange(size), 1))
    frames = frames * ops.expand_dims(widened(window), 1) if window else frames
    parts = dft(*_parts(node, frames), size, onesided=bool(onesided))
    return ops.stack(parts, -1).astype(node.dtype(signal))


def MelWeightMatrix(node: Node, *inputs: Expr, output_datatype: int) -> Expr:
    (bands,), (length,) = map(node.sizes, inputs[:2])
    rate, lowest, highest = (node.scalar(each, "float64") for each in inputs[2:])
    # The edges of the bands are evenly spaced in log(1 + hertz / 700), which is the mel scale.
    low, high = (ops.log(hertz / 700 + 1) for hertz in (lowest, highest))
    steps = (
        ops.arange(bands + 2, dtype="float64") * (high - low) / node.scalar(bands + 2, "float64")
    )
    hertz = (ops.exp(low + steps) - 1) * 700
    edges = ops.floor(hertz * node.scalar(length + 1, "float64") / rate)
    left, peak, right = (ops.take(edges, ops.arange(bands) + n) for n in range(3))
    bins = ops.expand_dims(ops.arange(length // 2 + 1, dtype="float64"), 1)
    slopes = ops.where(bins < peak, (bins - left) / (peak - left), (right - bins) / (right - peak))
    weights = ops.where(ops.equal(bins, peak), 1, ops.maximum(slopes, 0))
    return weights.astype(dtype_of(output_datatype))
