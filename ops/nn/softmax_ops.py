"""Softmax and log-softmax. Both subtract the maximum first, so that nothing overflows."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ... import ops
from ...builder import te
from ...ir import node
from ...ir.relax import Expr, Fusion, StructInfo, TensorStructInfo
from ...ir.tir import PrimExpr, intrinsic, select
from ..base import TypedOperator
from ..precision import sum_array, widen, widen_array, working_dtype
from ..reduction.reduce import outside, reduce_over
from ..rules import normalize_axis, require_float


@node
class _AlongAxis(TypedOperator):
    fusion = Fusion.OUT_ELEMENTWISE_FUSABLE

    axis: int = -1

    def infer(self, data: TensorStructInfo) -> StructInfo:
        require_float(self, data)
        if data.ndim != -1:
            normalize_axis(self, self.axis, data.ndim)
        return data

    def shifted_array(self, data: np.ndarray) -> np.ndarray:
        x = widen_array(data)
        return x - x.max(self.axis, keepdims=True, initial=-np.inf)

    def shifted(self, data: te.Tensor) -> Callable[..., PrimExpr]:
        """Return a function that gives each element minus the maximum of its row."""
        axes = [self.axis % data.ndim]
        greatest = reduce_over(te.max, data.shape, axes, lambda *i: widen(data(*i)), "row_max")
        return lambda *i: widen(data(*i)) - greatest(*outside(i, axes))


class Softmax(_AlongAxis):
    """`exp(x)`, divided by its sum along `axis`."""

    name = "nn.softmax"

    def evaluate(self, data: np.ndarray) -> np.ndarray:
        powers = np.exp(self.shifted_array(data))
        return powers / sum_array(powers, self.axis, keepdims=True)

    def lower(self, data: te.Tensor) -> te.Tensor:
        axes, shifted = [self.axis % data.ndim], self.shifted(data)
        powers = te.compute(data.shape, lambda *i: intrinsic("exp", shifted(*i)), "powers")
        total = reduce_over(te.sum, data.shape, axes, powers, "row_sum")
        factor = te.compute(total.shape, lambda *i: 1 / total(*i), "row_factor")

        def element(*i: PrimExpr) -> PrimExpr:
            return (powers(*i) * factor(*outside(i, axes))).astype(data.dtype)

        return te.compute(data.shape, element, "softmax")

    def gradient(self, upstream: Expr, data: Expr) -> tuple[Expr]:
        result = self(data)
        return ((upstream - ops.sum(upstream * result, self.axis, keepdims=True)) * result,)


class LogSoftmax(_AlongAxis):
    """The logarithm of `R.nn.softmax`, accurate also where that rounds to 0 or 1."""

    name = "nn.log_softmax"

    def evaluate(self, data: np.ndarray) -> np.ndarray:
        shifted = self.shifted_array(data)
        lesser = sum_array(np.where(shifted == 0, 0, np.exp(shifted)), self.axis, keepdims=True)
        return shifted - np.log1p(lesser + ((shifted == 0).sum(self.axis, keepdims=True) - 1))

    def lower(self, data: te.Tensor) -> te.Tensor:
        axes, shifted = [self.axis % data.ndim], self.shifted(data)

        def lesser_power(*i: PrimExpr) -> PrimExpr:
            return select(shifted(*i) == 0, 0, intrinsic("exp", shifted(*i)))

        def is_greatest(*i: PrimExpr) -> PrimExpr:
            return (shifted(*i) == 0).astype(working_dtype(data.dtype))

        # The maximum's exponential is 1, which would absorb the small terms if added to them.
        lesser = reduce_over(te.sum, data.shape, axes, lesser_power, "row_sum")
        ties = reduce_over(te.sum, data.shape, axes, is_greatest, "row_ties")
        offset = te.compute(
            ties.shape, lambda *i: intrinsic("log1p", lesser(*i) + (ties(*i) - 1)), "row_log"
        )

        def element(*i: PrimExpr) -> PrimExpr:
            return (shifted(*i) - offset(*outside(i, axes))).astype(data.dtype)

        return te.compute(data.shape, element, "log_softmax")

    def gradient(self, upstream: Expr, data: Expr) -> tuple[Expr]:
        return (upstream - ops.sum(upstream, self.axis, keepdims=True) * ops.exp(self(data)),)
