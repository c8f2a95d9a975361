"""Activation functions."""

from __future__ import annotations

import math

import numpy as np

from ... import ops
from ...builder import te
from ...ir import node, tir
from ...ir.relax import Expr, Fusion, StructInfo, TensorStructInfo
from ...ir.tir import PrimExpr, intrinsic
from ..base import TypedOperator
from ..elementwise.bases import Unary, tensor_info_of
from ..elementwise.unary import erf
from ..precision import widen, widen_array
from ..rules import common_dtype, normalize_axis, require, require_float, require_rank

_SQRT_HALF = math.sqrt(0.5)
_SQRT_2_OVER_PI = math.sqrt(2 / math.pi)
_GELU_CUBIC = 0.044715
_SELU_ALPHA = 1.6732632423543772
_SELU_SCALE = 1.0507009873554805


class Relu(Unary):
    """`max(x, 0)`."""

    name = "nn.relu"
    accepts = "int uint float"

    def element(self, x: PrimExpr) -> PrimExpr:
        return tir.maximum(x, 0)

    def meaning(self, x: np.ndarray) -> np.ndarray:
        return np.maximum(x, 0)

    def gradient(self, upstream: Expr, x: Expr) -> tuple[Expr]:
        return (ops.where(x > 0, upstream, 0),)


def relu6(data: Expr) -> Expr:
    """`min(max(x, 0), 6)`, as a call of `R.clip`."""
    return ops.clip(data, 0, 6)


class _Activation(Unary):
    accepts = "float"


@node
class LeakyRelu(_Activation):
    """Keep positive elements and scale the others by `alpha`."""

    name = "nn.leakyrelu"

    alpha: float = 0.01

    def element(self, x: PrimExpr) -> PrimExpr:
        return tir.select(tir.less(0, x), x, x * self.alpha)

    def meaning(self, x: np.ndarray) -> np.ndarray:
        return np.where(x > 0, x, x * self.alpha)

    def gradient(self, upstream: Expr, x: Expr) -> tuple[Expr]:
        return (ops.where(x > 0, upstream, upstream * self.alpha),)


class Gelu(_Activation):
    """`x` times the normal distribution's cumulative probability at `x`."""

    name = "nn.gelu"

    def element(self, x: PrimExpr) -> PrimExpr:
        return x * (0.5 + intrinsic("erf", x * _SQRT_HALF) * 0.5)

    def meaning(self, x: np.ndarray) -> np.ndarray:
        return x * (0.5 + erf(x * _SQRT_HALF) * 0.5)

    def gradient(self, upstream: Expr, x: Expr) -> tuple[Expr]:
        density = ops.exp(x * x * -0.5) * (1 / math.sqrt(2 * math.pi))
        return (upstream * (ops.erf(x * _SQRT_HALF) * 0.5 + 0.5 + x * density),)


class GeluTanh(_Activation):
    """`R.nn.gelu`, approximated with `tanh`."""

    name = "nn.gelu_tanh"

    def element(self, x: PrimExpr) -> PrimExpr:
        return x * (0.5 + intrinsic("tanh", x * _SQRT_2_OVER_PI * (1 + x * x * _GELU_CUBIC)) * 0.5)

    def meaning(self, x: np.ndarray) -> np.ndarray:
        return x * (0.5 + np.tanh(x * _SQRT_2_OVER_PI * (1 + x * x * _GELU_CUBIC)) * 0.5)

    def gradient(self, upstream: Expr, x: Expr) -> tuple[Expr]:
        square = x * x
        curve = ops.tanh(x * _SQRT_2_OVER_PI * (square * _GELU_CUBIC + 1))
        slope = (1 - curve * curve) * (square * (3 * _GELU_CUBIC) + 1) * _SQRT_2_OVER_PI
        return (upstream * 0.5 * (curve + 1 + x * slope),)


class Silu(_Activation):
    """`x * sigmoid(x)`."""

    name = "nn.silu"

    def element(self, x: PrimExpr) -> PrimExpr:
        return x * intrinsic("sigmoid", x)

    def meaning(self, x: np.ndarray) -> np.ndarray:
        return x / (1 + np.exp(-x))

    def gradient(self, upstream: Expr, x: Expr) -> tuple[Expr]:
        gate = ops.sigmoid(x)
        return (upstream * gate * (x * (1 - gate) + 1),)


class Selu(_Activation):
    """The scaled exponential linear unit."""

    name = "nn.selu"

    def element(self, x: PrimExpr) -> PrimExpr:
        return tir.select(x > 0, x, (intrinsic("exp", x) - 1) * _SELU_ALPHA) * _SELU_SCALE

    def meaning(self, x: np.ndarray) -> np.ndarray:
        return np.where(x > 0, x, np.expm1(x) * _SELU_ALPHA) * _SELU_SCALE

    def gradient(self, upstream: Expr, x: Expr) -> tuple[Expr]:
        return (upstream * ops.where(x > 0, 1, ops.exp(x) * _SELU_ALPHA) * _SELU_SCALE,)


@node
class Softplus(_Activation):
    """`log(1 + exp(beta * x)) / beta`, or just `x` where `beta * x` exceeds `threshold`."""

    name = "nn.softplus"

    beta: float = 1.0
    threshold: float = 20.0

    def element(self, x: PrimExpr) -> PrimExpr:
        smooth = intrinsic("log1p", intrinsic("exp", x * self.beta)) / self.beta
        return tir.select(x * self.beta > self.threshold, x, smooth)

    def meaning(self, x: np.ndarray) -> np.ndarray:
        smooth = np.log1p(np.exp(x * self.beta)) / self.beta
        return np.where(x * self.beta > self.threshold, x, smooth)

    def gradient(self, upstream: Expr, x: Expr) -> tuple[Expr]:
        scaled = x * self.beta
        return (ops.where(scaled > self.threshold, upstream, upstream * ops.sigmoid(scaled)),)


@node
class Prelu(TypedOperator):
    """Scale the negative elements by `alpha`: a factor for each place along `axis`, or just one."""

    name = "nn.prelu"
    fusion = Fusion.BROADCAST

    axis: int = 1

    def infer(self, data: TensorStructInfo, alpha: TensorStructInfo) -> StructInfo:
        require_float(self, data)
        common_dtype(self, data, alpha)
        require_rank(self, alpha, 1, "`alpha`")
        if data.dims is not None and alpha.dims is not None and not tir.is_const(alpha.dims[0], 1):
            channels, count = data.dims[normalize_axis(self, self.axis, data.ndim)], alpha.dims[0]
            fits = tir.logical_or(count == channels, count == 1)
            require(self, fits, "needs 1 or {} factors, not {}", channels, count)
        return data

    def _after_axis(self, ndim: int) -> int:
        return ndim - 1 - self.axis % ndim if ndim else 0

    def evaluate(self, data: np.ndarray, alpha: np.ndarray) -> np.ndarray:
        factors = widen_array(alpha).reshape(-1, *[1] * self._after_axis(data.ndim))
        x = widen_array(data)
        return np.where(x > 0, x, x * factors).reshape(x.shape)

    def lower(self, data: te.Tensor, alpha: te.Tensor) -> te.Tensor:
        (count,) = alpha.shape

        def element(*i: PrimExpr) -> PrimExpr:
            x = widen(data(*i))
            channel = 0 if tir.is_const(count, 1) else i[self.axis]
            if not isinstance(count, tir.IntImm):
                channel = tir.minimum(channel, count - 1)
            return tir.select(tir.less(0, x), x, x * widen(alpha(channel))).astype(data.dtype)

        return te.compute(data.shape, element, "prelu")

    def gradient(self, upstream: Expr, data: Expr, alpha: Expr) -> tuple[Expr, Expr]:
        ndim = tensor_info_of(data).ndim
        factors = ops.reshape(alpha, (-1, *[1] * self._after_axis(ndim)))
        by_factors = ops.collapse_sum_like(ops.where(data > 0, 0, upstream * data), factors)
        return ops.where(data > 0, upstream, upstream * factors), ops.flatten(by_factors)
