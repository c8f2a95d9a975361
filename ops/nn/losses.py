"""Loss functions on log-probabilities."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from ... import ops
from ...builder import te
from ...ir import node, tir
from ...ir.relax import Expr, Fusion, StructInfo, TensorStructInfo
from ...ir.tir import PrimExpr
from ..base import TypedOperator
from ..elementwise.bases import known_dims, tensor_info_of
from ..precision import narrowed, sum_array, widen, widen_array, working_dtype
from ..reduction.reduce import reduce_over
from ..rules import (
    common_dtype,
    replaced,
    require_equal,
    require_float,
    require_integer,
    require_min_rank,
    require_rank,
    require_same_sizes,
    tensor_info,
)


def _total(x: te.Tensor, name: str) -> te.Tensor:
    return reduce_over(te.sum, x.shape, range(x.ndim), x, name)


class CrossEntropyWithLogits(TypedOperator):
    """`-sum(predictions * labels)`, divided by the size of the first axis if there are several.

    Despite the name, `predictions` are logarithms of probabilities: see `R.nn.log_softmax`.
    """

    name = "nn.cross_entropy_with_logits"
    fusion = Fusion.REDUCTION

    def infer(self, predictions: TensorStructInfo, labels: TensorStructInfo) -> StructInfo:
        require_float(self, predictions, "`predictions`")
        if predictions.ndim != -1:
            require_rank(self, labels, predictions.ndim, "`labels`")
        problem = "needs predictions and labels of one shape, not {} and {}"
        require_same_sizes(self, predictions.dims, labels.dims, problem, predictions, labels)
        return tensor_info((), common_dtype(self, predictions, labels))

    def evaluate(self, predictions: np.ndarray, labels: np.ndarray) -> np.ndarray:
        total = np.sum(widen_array(predictions) * widen_array(labels))
        return -total / (len(labels) if labels.ndim > 1 else 1)

    def lower(self, predictions: te.Tensor, labels: te.Tensor) -> te.Tensor:
        terms = te.inlined(labels.shape, lambda *i: widen(predictions(*i)) * widen(labels(*i)))
        total = _total(terms, "total")
        batch = tir.cast(labels.shape[0] if labels.ndim > 1 else 1, total.dtype)
        return te.compute((), lambda: (-total() / batch).astype(labels.dtype), "cross_entropy")

    def gradient(self, upstream: Expr, predictions: Expr, labels: Expr) -> tuple[Expr, Expr]:
        dims, dtype = known_dims(self, labels), tensor_info_of(labels).dtype
        factor = -upstream / ops.full((), dims[0], dtype) if len(dims) > 1 else -upstream
        return factor * labels, factor * predictions


@node
class NllLossBase(TypedOperator):
    """The base of `R.nn.nll_loss` and its gradient."""

    reduction: Literal["none", "mean", "sum"] = "mean"
    ignore_index: int = -100

    @staticmethod
    def class_axis(predictions_ndim: int) -> int:
        return min(1, predictions_ndim - 1)

    def loss_info(
        self,
        predictions: TensorStructInfo,
        targets: TensorStructInfo,
        weights: TensorStructInfo | None,
    ) -> TensorStructInfo:
        require_float(self, predictions, "`predictions`")
        require_min_rank(self, predictions, 1)
        require_integer(self, targets, "`targets`")
        ndim = targets.ndim if predictions.ndim == -1 else predictions.ndim - 1
        require_rank(self, targets, ndim, "`targets`")
        if weights is not None:
            require_rank(self, weights, 1, "`weights`")
            common_dtype(self, predictions, weights)
        dims = targets.dims
        if predictions.dims is not None:
            axis = self.class_axis(predictions.ndim)
            dims = replaced(predictions.dims, axis)
            problem = "cannot match the predictions {} with the targets {}"
            require_same_sizes(self, dims, targets.dims, problem, predictions, targets)
            if weights is not None and weights.dims is not None:
                classes, problem = predictions.dims[axis], "needs a weight for each of {} classes"
                require_equal(self, weights.dims[0], classes, problem, classes)
        if self.reduction == "none":
            return tensor_info(dims, predictions.dtype, ndim)
        return tensor_info((), predictions.dtype)

    @property
    def bad_target(self) -> str:
        return "is given a target that is neither a class nor `ignore_index`"

    def weight_arrays(
        self, predictions: np.ndarray, targets: np.ndarray, weights: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        """Whether each prediction is that of a target, and its weight: zero if it is not."""
        axis = self.class_axis(predictions.ndim)
        classes, targets = predictions.shape[axis], np.expand_dims(targets.astype(np.int64), axis)
        counted = targets != self.ignore_index
        if (counted & ((targets < 0) | (targets >= classes))).any():
            self.refuse(self.bad_target)
        along = (classes, *[1] * (predictions.ndim - 1 - axis))
        weights = np.ones(classes, predictions.dtype) if weights is None else weights
        chosen = counted & (targets == np.arange(classes).reshape(along))
        return chosen, np.where(chosen, widen_array(weights).reshape(along), 0)

    def counts(self, targets: te.Tensor, at: Sequence[PrimExpr]) -> PrimExpr:
        return targets(*at).astype("int64") != self.ignore_index

    def target_weights(self, predictions: te.Tensor, targets: te.Tensor, weights: Any) -> te.Tensor:
        """The weight of each target, once the targets are known to be in range."""
        classes = predictions.shape[self.class_axis(predictions.ndim)]

        def is_valid(*i: PrimExpr) -> PrimExpr:
            target = targets(*i).astype("int64")
            is_class = tir.logical_and(target >= 0, target < classes)
            return tir.logical_or(is_class, target == self.ignore_index)

        def weight(*i: PrimExpr) -> PrimExpr:
            value = 1 if weights is None else weights(targets(*i).astype("int64"))
            wide = tir.cast(value, working_dtype(predictions.dtype))
            return tir.if_then_else(self.counts(targets, i), wide, 0)

        valid = te.check(targets.shape, is_valid, f"R.{self.name} {self.bad_target}")
        return te.checked(te.compute(targets.shape, weight, "target_weight"), valid)

    def total_weight(self, weights: te.Tensor) -> te.Tensor:
        return _total(weights, "total_weight")


class NllLoss(NllLossBase):
    """Minus the prediction of each target class, times that class's weight.

    Classes lie along axis 1 of `predictions`. Targets equal to `ignore_index` do not count,
    and the mean is weighted.
    """

    name = "nn.nll_loss"

    def infer(
        self,
        predictions: TensorStructInfo,
        targets: TensorStructInfo,
        weights: TensorStructInfo | None = None,
    ) -> StructInfo:
        return self.loss_info(predictions, targets, weights)

    def evaluate(self, predictions: np.ndarray, targets: np.ndarray, weights: Any = None) -> Any:
        chosen, factors = self.weight_arrays(predictions, targets, weights)
        terms = np.where(chosen, -widen_array(predictions) * factors, 0)
        if self.reduction == "none":
            return sum_array(terms, self.class_axis(predictions.ndim))
        return terms.sum() / factors.sum() if self.reduction == "mean" else terms.sum()

    def lower(self, predictions: te.Tensor, targets: te.Tensor, weights: Any = None) -> te.Tensor:
        axis = self.class_axis(predictions.ndim)
        factors = self.target_weights(predictions, targets, weights)

        def loss(*i: PrimExpr) -> PrimExpr:
            chosen = predictions(*i[:axis], targets(*i).astype("int64"), *i[axis:])
            return tir.if_then_else(self.counts(targets, i), -widen(chosen) * factors(*i), 0)

        result = te.compute(targets.shape, loss, "loss")
        if self.reduction != "none":
            result = _total(result, "total_loss")
        if self.reduction == "mean":
            total, divisor = result, self.total_weight(factors)
            result = te.compute((), lambda: total() / divisor(), "mean_loss")
        return narrowed(result, predictions.dtype)

    def gradient(
        self, upstream: Expr, predictions: Expr, targets: Expr, weights: Expr | None = None
    ) -> tuple[Expr | None, ...]:
        backward = ops.grad.nll_loss_backward
        by_predictions = backward(upstream, predictions, targets, weights, **self.attributes())
        if weights is None:
            return by_predictions, None
        ndim = tensor_info_of(predictions).ndim
        others = replaced(range(ndim), self.class_axis(ndim))
        reduction = "none" if self.reduction == "none" else "sum"
        chosen = backward(upstream, predictions, targets, None, reduction, self.ignore_index)
        if self.reduction == "mean":
            total = -ops.nn.nll_loss(
                ops.ones_like(predictions), targets, weights, "sum", self.ignore_index
            )
            predictions = (predictions + self(predictions, targets, weights)) / total
        return by_predictions, None, ops.sum(chosen * predictions, others)
