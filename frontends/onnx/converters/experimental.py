"""Operators of the default domain that the model's opset lacks, but that ONNX Runtime runs.

Some were experimental in early releases of ONNX. Others are written by ONNX Runtime's optimisers.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .... import ops
from ....ir import relax
from ....ir.relax import Expr
from ...composite_ops import widened
from ..loading import dtype_of
from ..node import Node, in_float32
from . import elementwise, normalization, shapes

MemcpyFromHost = MemcpyToHost = elementwise.Identity
DynamicSlice = shapes.Slice


def _activation(name: str) -> Callable[..., Expr]:
    function, defaults = elementwise.activation(name)
    return in_float32(lambda node, x, **attributes: function(node, x, **defaults | attributes))


Affine, ScaledTanh = _activation("Affine"), _activation("ScaledTanh")
ParametricSoftplus = _activation("ParametricSoftplus")
ThresholdedRelu = _activation("ThresholdedRelu")


@in_float32
def Scale(node: Node, x: Expr, *, scale: float = 1) -> Expr:
    return x * scale


@in_float32
def ImageScaler(node: Node, x: Expr, *, scale: float = 1, bias: Sequence[float] = (0,)) -> Expr:
    return x * scale + node.along(relax.const(bias, node.dtype(x)), 1, 4)


def Crop(node: Node, x: Expr, *, border: Sequence[int], scale: Sequence[int] = ()) -> Expr:
    (left, top, right, bottom), (_, _, height, width) = border, node.dims(x)
    stops = [top + scale[0], left + scale[1]] if scale else [height - bottom, width - right]
    return ops.strided_slice(x, [2, 3], [top, left], stops, assume_inbound=True)


@in_float32
def MeanVarianceNormalization(
    node: Node, x: Expr, *, across_channels: int = 0, normalize_variance: int = 1
) -> Expr:
    axes = [0, 1, 2, 3] if across_channels else [0, 2, 3]
    if not normalize_variance:
        return x - ops.mean(x, axes, True)
    return normalization.MeanVarianceNormalization(node, x, axes=axes)


def LayerNormalization(
    node: Node,
    x: Expr,
    scale: Expr,
    bias: Expr | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Any:
    options = {"axis": axis, "epsilon": epsilon, "stash_type": stash_type}
    # Here the result has the dtype of the scale, which may be the wider one.
    same = x if node.dtype(x) == node.dtype(scale) else widened(x)
    results = normalization.LayerNormalization(node, same, scale, bias, **options)
    return results[0].astype(node.dtype(scale)), *results[1:]


def SimplifiedLayerNormalization(
    node: Node, x: Expr, scale: Expr, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Any:
    options = {"axis": axis, "epsilon": epsilon, "stash_type": stash_type}
    squares = ops.mean(ops.square(widened(x)), normalization.axes_from(node, x, axis), True)
    factor = ops.rsqrt(squares + epsilon).astype(dtype_of(stash_type))
    return normalization.RMSNormalization(node, x, scale, **options), factor
