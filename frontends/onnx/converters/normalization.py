"""Norms, softmax and its relatives, and dropout."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .... import ops
from ....builder.te.broadcast import same_shape
from ....ir import dtype_info
from ....ir.relax import Expr
from ....ops.rules import product
from ...formulas import local_response_norm, widened
from ..errors import ONNXError
from ..loading import dtype_of
from ..node import Node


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
    node: Node, x: Expr, *parameters: Expr, epsilon: float, momentum: float, training_mode: int = 0
) -> Any:
    # The parameters may be of a wider dtype, and too great for that of `x`.
    dtype = node.dtype(x)
    wide = max(map(node.dtype, (x, *parameters)), key=lambda each: dtype_info(each).bits)
    channels = x if node.rank(x) > 1 else ops.expand_dims(x, 1)
    operands = [each.astype(wide) for each in (channels, *parameters)]
    results = ops.nn.batch_norm(
        *operands, 1, epsilon, momentum=1 - momentum, training=training_mode
    )
    normalized = node.reshape(results[0], node.dims(x)).astype(dtype)
    if not training_mode:
        return normalized
    return normalized, *[results[n].astype(node.dtype(parameters[-1])) for n in (1, 2)]


def InstanceNormalization(node: Node, x: Expr, scale: Expr, bias: Expr, *, epsilon: float) -> Expr:
    return ops.nn.instance_norm(x, scale, bias, 1, range(2, node.rank(x)), epsilon)


def _fits_axes(node: Node, x: Expr, axis: int, *parameters: Expr) -> bool:
    """Whether each parameter has exactly the sizes from `axis` on, and the dtype of `x`."""
    dims = node.dims(x)[node.axis(axis, node.rank(x)) :]
    return all(
        node.dtype(each) == node.dtype(x) and same_shape(node.dims(each), dims)
        for each in parameters
    )


def _axes_from(node: Node, x: Expr, axis: int) -> range:
    return range(node.axis(axis, node.rank(x)) - node.rank(x), 0)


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
    axes, dtype = _axes_from(node, x, axis), node.dtype(x)
    shift = bias or ops.zeros_like(scale)
    if _fits_axes(node, x, axis, scale, shift):
        result = ops.nn.layer_norm(x, scale, shift, axes, epsilon)
    else:
        sizes = node.dims(x)[axes[0] :]
        standard = ops.nn.layer_norm(
            x, ops.ones(sizes, dtype), ops.zeros(sizes, dtype), axes, epsilon
        )
        result = standard * scale + shift
    if not (node.wants(1) or node.wants(2)):
        return result
    stashed = x.astype(dtype_of(stash_type))
    return (
        result,
        ops.mean(stashed, axes, True),
        ops.rsqrt(ops.variance(stashed, axes, True) + epsilon),
    )


def RMSNormalization(
    node: Node, x: Expr, scale: Expr, *, axis: int, epsilon: float, stash_type: int
) -> Expr:
    if not _fits_axes(node, x, axis, scale):
        return NotImplemented
    return ops.nn.rms_norm(x, scale, _axes_from(node, x, axis), epsilon)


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
    if node.version < 21:
        return NotImplemented
    return ops.nn.group_norm(x, scale, bias, num_groups, 1, range(2, node.rank(x)), epsilon)


def LpNormalization(node: Node, x: Expr, *, axis: int, p: int) -> Expr:
    if p not in (1, 2):
        raise ONNXError(f"`p` is 1 or 2, not {p}")
    wide = widened(x)
    total = ops.sum(ops.abs(wide) if p == 1 else wide * wide, axis, True)
    norm = total if p == 1 else ops.sqrt(total)
    return ops.where(ops.equal(norm, 0), 0, wide / norm).astype(node.dtype(x))


def LRN(node: Node, x: Expr, *, size: int, alpha: float, beta: float, bias: float) -> Expr:
    return local_response_norm(x, 1, (size - 1) // 2, size // 2, alpha, beta, bias)


def Dropout(
    node: Node, x: Expr, ratio: Any = 0.5, training: Expr | None = None, *, seed: int = 0
) -> Any:
    mask = ops.ones_like(x, "bool" if node.version >= 10 else None)
    if (
        training is None
        or node.number(training) is False
        or (isinstance(ratio, Expr) and node.number(ratio) == 0)
    ):
        return (x, mask) if node.wants(1) else x
    raise ONNXError("Dropout that may be in training mode is random, which is not supported")
