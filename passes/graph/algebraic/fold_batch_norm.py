"""Fold an inference-mode batch norm into the weights and bias of the preceding convolution."""

from __future__ import annotations

from typing import Any

import numpy as np

from .... import ops
from ....ir import dtype_info, relax, tir
from ....ir.relax import Binding, Call, Expr, Var
from ...manager import Pass
from ...rewriter import operator_name, tensor_dims
from ..peephole import Peephole, peephole_pass

_CONVOLUTIONS = ("nn.conv1d", "nn.conv2d", "nn.conv3d")


def FoldBatchnormToConv2D() -> Pass:
    """Fold an inference-mode batch norm with constant statistics into the product before it.

    The convolution or matmul must have constant weights, and may have a constant bias.
    `FoldConstant` then computes the new weights. The norm stays if a weight would overflow or
    underflow. It also stays in floats narrower than float32, whose small range makes the order of
    the two operations matter.
    """
    return peephole_pass(_Fold, "FoldBatchnormToConv2D", 2)


class BatchNorm:
    """A call of `R.nn.batch_norm` whose rank and dtype are known, read as at inference."""

    def __init__(self, call: Call) -> None:
        self.attrs: Any = call.op
        self.data, self._gamma, self._beta, self._mean, self._variance = call.args
        info: Any = self.data.struct_info
        self.ndim: int = info.ndim
        self.dtype: str = info.dtype
        self.axis = self.attrs.axis % self.ndim

    @staticmethod
    def matching(value: Expr) -> BatchNorm | None:
        if not isinstance(value, Call) or operator_name(value) != "nn.batch_norm":
            return None
        info: Any = value.args[0].struct_info
        return BatchNorm(value) if info.dtype and info.ndim > 0 else None

    def widened(self, tensor: Expr) -> Expr:
        """Widen a narrow float, which is too coarse for the statistics."""
        return tensor.astype("float32") if dtype_info(self.dtype).bits < 32 else tensor

    def narrowed(self, tensor: Expr) -> Expr:
        return tensor.astype(self.dtype) if dtype_info(self.dtype).bits < 32 else tensor

    def scale(self) -> Expr:
        """The factor of each channel."""
        epsilon = relax.const(
            self.attrs.epsilon, "float64" if self.dtype == "float64" else "float32"
        )
        factor = ops.rsqrt(self.widened(self._variance) + epsilon)
        return factor * self.widened(self._gamma) if self.attrs.scale else factor

    def applied(self, tensor: Expr, scale: Expr) -> Expr:
        """Apply the norm to `tensor`, which broadcasts against the data."""
        centred = self.widened(tensor) - self.spread(self.widened(self._mean))
        scaled = centred * self.spread(scale)
        shifted = scaled + self.spread(self.widened(self._beta)) if self.attrs.center else scaled
        return self.narrowed(shifted)

    def spread(self, vector: Expr) -> Expr:
        return _along(vector, self.axis, self.ndim)

    def results(self, normalized: Expr) -> Expr:
        return relax.Tuple([normalized, self._mean, self._variance])

    def decomposed(self) -> Expr:
        return self.results(self.applied(self.data, self.scale()))


def _along(vector: Expr, axis: int, ndim: int) -> Expr:
    """Reshape `vector` so that it broadcasts along one axis of a tensor of rank `ndim`."""
    trailing = list(range(1, ndim - axis))
    return ops.expand_dims(vector, trailing) if trailing else vector


class _Fold(Peephole):
    def concerns(self, binding: Binding) -> bool:
        return operator_name(binding.value) == "nn.batch_norm"

    def replacement(self, call: Call, var: Var) -> Expr | None:
        norm = BatchNorm.matching(call)
        if norm is None or norm.attrs.training:
            return None
        unbiased, user, bias = norm.data, var, relax.const(0, norm.dtype)
        if biased := self.source(unbiased, ["add"], user):
            user = unbiased
            unbiased, bias = sorted(biased.args, key=lambda arg: isinstance(arg, relax.Constant))
        product = self.source(unbiased, ["matmul", *_CONVOLUTIONS], user)
        if product is None or not all(
            isinstance(x, relax.Constant) for x in (bias, *call.args[1:])
        ):
            return None
        data, weight = product.args
        if (axis := _weight_axis(product, norm)) is None or not _stays_normal(weight, axis, call):
            return None
        scale = self.emit(norm.scale(), "scale")
        factor = _along(scale, axis, len(tensor_dims(weight) or ()))
        scaled = Call(product.op, (data, weight * factor), span=product.span)
        return norm.results(scaled + norm.applied(bias, scale))


def _stays_normal(weight: Any, axis: int, norm: Any) -> bool:
    """Whether scaling keeps every weight finite, and makes no nonzero weight subnormal."""
    weights, gamma, variance = (each.data.numpy() for each in (weight, norm.args[1], norm.args[4]))
    if weights.itemsize < 4:
        return False
    with np.errstate(all="ignore"):
        scale = (gamma if norm.attrs.scale else 1) / np.sqrt(variance + norm.attrs.epsilon)
        weights = np.moveaxis(weights, axis, -1)
        scaled = np.abs(weights * scale)
    is_lost = (scaled < np.finfo(weights.dtype).tiny) & (weights != 0) & (scale != 0)
    return bool(np.isfinite(scaled).all() and not is_lost.any())


def _weight_axis(product: Call, norm: BatchNorm) -> int | None:
    """The axis of the product's constant weights along which the norm's channels lie."""
    name, attrs = operator_name(product), product.attrs
    weight = product.args[-1]
    if not isinstance(weight, relax.Constant) or weight.data.dtype != norm.dtype:
        return None
    dims, channels = tensor_dims(product), tensor_dims(norm.data)
    if dims is None or channels is None or len(dims) != norm.ndim:
        return None
    if name == "matmul" and len(weight.data.shape) >= 2 and norm.axis == norm.ndim - 1:
        axis = len(weight.data.shape) - 1
    elif name in _CONVOLUTIONS and (attrs.out_layout or attrs.data_layout).find("C") == norm.axis:
        axis = attrs.kernel_layout.find("O")
    else:
        return None
    # In a blocked layout, or after a bias that broadcasts, the axis does not hold every channel.
    return axis if tir.is_const(channels[norm.axis], weight.data.shape[axis]) else None
