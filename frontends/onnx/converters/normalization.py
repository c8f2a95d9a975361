"""Converters of the normalisation layers, and of softmax and its variants."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .... import ops
from ....builder.te.broadcast import same_shape
from ....ir import dtype_info
from ....ir.relax import Expr
from ....ops.rules import product
from ...composite_ops import local_response_norm, widened
from ..errors import ONNXError
from ..loading import dtype_of
from ..node import Node, in_float32


def _along_axis(function: Callable[[Node, Expr, int], Expr]) -> Callable[..., Expr]:
    def convert(node: Node, x: Expr, *, axis: int) -> Expr:
        dims = node.dims(x)
        if node.version >= 13 or node.axis(axis, len(dims)) == len(dims) - 1:
            return function(node, x, axis)
        # Earlier opsets treat all the axes from `axis` on as one.
        flat = node.reshape(x, [*dims[:axis], product(dims[axis:])])
        return node.reshape(function(node, flat, -1), dims)

    return convert


def _hardmax(node: Node, x: Expr, axis: int) -> Expr:
    positions = node.along(ops.arange(node.dims(x)[axis]), axis, node.rank(x))
    return ops.equal(positions, ops.argmax(x, axis, keepdims=True)).astype(node.dtype(x))


Softmax = _along_axis(lambda _, x, axis: ops.nn.softmax(x, axis))
LogSoftmax = _along_axis(lambda _, x, axis: ops.nn.log_softmax(x, axis))
Hardmax = _along_axis(_hardmax)


def BatchNormalization(
    node: Node,
    x: Expr,
    *parameters: Expr,
    epsilon: float,
    momentum: float,
    training_mode: int | None = None,
    is_test: int | None = None,
    spatial: int = 1,
) -> Any:
    # From opset 7 to 13, only a node's outputs tell that it is training.
    training = not is_test if node.version < 7 else training_mode
    training = any(node.outputs[1:]) if training is None else bool(training)
    dims, statistics = list(node.dims(x)), node.dims(parameters[-1])
    channels = x if len(dims) > 1 else ops.expand_dims(x, 1)
    if not spatial and (training or len(statistics) > 1):
        channels = node.reshape(x, [dims[0], product(dims[1:])])
    # The parameters may be of a wider dtype, and too great for that of `x`.
    wide = max(map(node.dtype, (x, *parameters)), key=lambda each: dtype_info(each).bits)
    operands = [each.astype(wide) for each in (channels, *map(ops.flatten, parameters))]
    results = ops.nn.batch_norm(*operands, 1, epsilon, momentum=1 - momentum, training=training)
    normalized = node.reshape(results[0], dims).astype(node.dtype(x))
    if not training:
        return normalized
    moved = [node.reshape(results[n], statistics) for n in (1, 2)]
    return normalized, *[each.astype(node.dtype(parameters[-1])) for each in moved]


def InstanceNormalization(node: Node, x: Expr, scale: Expr, bias: Expr, *, epsilon: float) -> Expr:
    return ops.nn.instance_norm(x, scale, bias, 1, range(2, node.rank(x)), epsilon)


def _fits_axes(node: Node, x: Expr, axis: int, *parameters: Expr) -> bool:
    """Whether each parameter has exactly the sizes from `axis` on, and the dtype of `x`."""
    dims = node.dims(x)[node.axis(axis, node.rank(x)) :]
    return all(
        node.dtype(each) == node.dtype(x) and same_shape(node.dims(each), dims)
        for each in parameters
    )


def axes_from(node: Node, x: Expr, axis: int) -> range:
    return range(node.axis(axis, node.rank(x)) - node.rank(x), 0)


def _standardized(
    node: Node, x: Expr, scale: Expr, shift: Expr | None, axis: int, epsilon: float
) -> Expr:
    """A layer norm, or an RMS norm if there is no `shift`, whose parameters may broadcast."""
    axes, parameters = axes_from(node, x, axis), [scale] if shift is None else [scale, shift]
    norm = ops.nn.rms_norm if shift is None else ops.nn.layer_norm
    if _fits_axes(node, x, axis, *parameters):
        return norm(x, *parameters, axes, epsilon)
    wide = node.emit(widened(x))
    sizes, dtype = node.dims(x)[axes[0] :], node.dtype(wide)
    neutral = [ops.ones(sizes, dtype), ops.zeros(sizes, dtype)][: len(parameters)]
    scaled = norm(wide, *neutral, axes, epsilon) * scale.astype(dtype)
    return scaled if shift is None else scaled + shift.astype(dtype)


def LayerNormalization(
    node: Node,
    x: Expr,
    scale: Expr,
    bias: Expr | None = None,
    *,
    axis: int,
    epsilon: float,
    stash_type: int,
) -> Any:
    result = _standardized(node, x, scale, bias or ops.zeros_like(scale), axis, epsilon)
    result = result.astype(node.dtype(x))
    wide, axes = widened(x), axes_from(node, x, axis)
    statistics = ops.mean(wide, axes, True), ops.rsqrt(ops.variance(wide, axes, True) + epsilon)
    return result, *[each.astype(dtype_of(stash_type)) for each in statistics]


def RMSNormalization(
    node: Node, x: Expr, scale: Expr, *, axis: int, epsilon: float, stash_type: int
) -> Expr:
    return _standardized(node, x, scale, None, axis, epsilon).astype(node.dtype(scale))


@in_float32
def MeanVarianceNormalization(node: Node, x: Expr, *, axes: Any, epsilon: float = 1e-9) -> Expr:
    # ONNX's own function subtracts the squared mean from the mean square, which cancels.
    return (x - ops.mean(x, axes or None, True)) / (ops.std(x, axes or None, True) + epsilon)


def GroupNormalization(
    node: Node,
    x: Expr,
    scale: Expr,
    bias: Expr,
    *,
    num_groups: int,
    epsilon: float,
    stash_type: int = 1,
) -> Expr:
    if node.version < 21:  # The parameters have one element for each group.
        groups = ops.arange(node.dims(x)[1]) // node.scalar(node.dims(x)[1] // num_groups)
        scale, bias = ops.take(scale, groups), ops.take(bias, groups)
    return ops.nn.group_norm(x, scale, bias, num_groups, 1, range(2, node.rank(x)), epsilon)


@in_float32
def LpNormalization(node: Node, x: Expr, *, axis: int, p: int) -> Expr:
    if p not in (1, 2):
        raise ONNXError(f"`p` is 1 or 2, not {p}")
    total = ops.sum(ops.abs(x) if p == 1 else x * x, axis, True)
    norm = total if p == 1 else ops.sqrt(total)
    return ops.where(ops.equal(norm, 0), 0, x / norm)


def LRN(node: Node, x: Expr, *, size: int, alpha: float, beta: float, bias: float) -> Expr:
    return local_response_norm(x, 1, (size - 1) // 2, size // 2, alpha, beta, bias)
