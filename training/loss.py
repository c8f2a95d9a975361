"""Loss functions. Calling one with the struct info of its arguments gives a Relax function."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

from .. import ops
from ..builder import BlockBuilder
from ..ir import relax
from ..ir.relax import Expr, StructInfo, Var
from ..ops.elementwise.bases import tensor_info_of
from .errors import TrainingError

__all__ = ["CategoricalCrossEntropyLoss", "CrossEntropyLoss", "L1Loss", "Loss", "MSELoss"]

Reduction = Literal["mean", "sum", "none"]
Argument = Var | StructInfo


class Loss:
    """The base of the losses. A subclass's `__call__` returns `self.function(...)`.

    Args:
        loss_name: The global symbol of the function.
        num_backbone_outputs: How many of the function's first parameters are predictions.
        reduction: How the elements' losses are combined: "mean", "sum" or "none".
    """

    def __init__(
        self, loss_name: str, num_backbone_outputs: int, reduction: Reduction = "mean"
    ) -> None:
        if reduction not in ("mean", "sum", "none"):
            raise TrainingError(f'a reduction is "mean", "sum" or "none", not {reduction!r}')
        self.name = loss_name
        self.num_backbone_outputs = num_backbone_outputs
        self.reduction = reduction

    def __call__(self, *arguments: Any, **keywords: Any) -> relax.Function:
        raise NotImplementedError

    def reduce(self, losses: Expr) -> Expr:
        """Combine the elements' losses as `reduction` says.

        Args:
            losses: A tensor of losses.
        """
        if self.reduction == "none":
            return losses
        return ops.mean(losses) if self.reduction == "mean" else ops.sum(losses)

    def function(self, formula: Callable[..., Expr], **params: Argument | None) -> relax.Function:
        """Build the loss as a Relax function.

        Args:
            formula: A function from the parameters to the loss.
            **params: A variable or struct info for each parameter, by name. None leaves one out.
        """
        variables = [_parameter(name, each) for name, each in params.items() if each is not None]
        builder = BlockBuilder()
        with builder.function(self.name, variables):
            with builder.dataflow():
                loss = builder.emit_output(formula(*variables))
            builder.emit_func_output(loss)
        return builder.get()[self.name]


def _parameter(name: str, given: Argument) -> Var:
    if isinstance(given, Var):
        return Var(given.name_hint, given.struct_info)
    if not isinstance(given, StructInfo):
        raise TrainingError(f"`{name}` is a variable or struct info, not {type(given).__name__}")
    return Var(name, given)


class L1Loss(Loss):
    """The absolute difference of predictions and targets.

    Args:
        reduction: How the elements' losses are combined: "mean", "sum" or "none".
    """

    def __init__(self, reduction: Reduction = "mean") -> None:
        super().__init__("l1_loss", 1, reduction)

    def __call__(self, predictions: Argument, targets: Argument) -> relax.Function:
        return self.function(
            lambda x, y: self.reduce(ops.abs(x - y)), predictions=predictions, targets=targets
        )


class MSELoss(Loss):
    """The squared difference of predictions and targets.

    Args:
        reduction: How the elements' losses are combined: "mean", "sum" or "none".
    """

    def __init__(self, reduction: Reduction = "mean") -> None:
        super().__init__("mse_loss", 1, reduction)

    def __call__(self, predictions: Argument, targets: Argument) -> relax.Function:
        def formula(x: Expr, y: Expr) -> Expr:
            difference = x - y
            return self.reduce(difference * difference)

        return self.function(formula, predictions=predictions, targets=targets)


class CrossEntropyLoss(Loss):
    """The cross entropy of logits, whose classes are axis 1, and the numbers of the right classes.

    Args:
        reduction: "mean", "sum" or "none". The mean is weighted, as in PyTorch.
        ignore_index: Targets of this value add nothing to the loss.
    """

    def __init__(self, reduction: Reduction = "mean", ignore_index: int = -100) -> None:
        super().__init__("cross_entropy_loss", 1, reduction)
        self.ignore_index = ignore_index

    def __call__(
        self, predictions: Argument, targets: Argument, weights: Argument | None = None
    ) -> relax.Function:
        """The loss function. `weights`, if given, has one factor for each class."""
        return self.function(
            self._formula, predictions=predictions, targets=targets, weights=weights
        )

    def _formula(self, logits: Expr, targets: Expr, weights: Expr | None = None) -> Expr:
        scores = ops.nn.log_softmax(logits, _class_axis(logits))
        return ops.nn.nll_loss(scores, targets, weights, self.reduction, self.ignore_index)


def _class_axis(logits: Expr) -> int:
    return 1 if tensor_info_of(logits).ndim > 2 else -1


class CategoricalCrossEntropyLoss(CrossEntropyLoss):
    """The cross entropy of logits and one-hot targets of the same shape.

    Args:
        reduction: "mean", "sum" or "none". The mean is over all elements, classes included.
        ignore_index: If this is a class, the loss is instead `CrossEntropyLoss` of the targets'
            classes, ignoring this one.
    """

    def __init__(self, reduction: Reduction = "mean", ignore_index: int = -100) -> None:
        super().__init__(reduction, ignore_index)
        self.name = "categorical_cross_entropy_loss"

    def _formula(self, logits: Expr, targets: Expr, weights: Expr | None = None) -> Expr:
        axis, info = _class_axis(logits), tensor_info_of(logits)
        if self.ignore_index >= 0:
            return super()._formula(logits, ops.argmax(targets, axis), weights)
        losses = -ops.nn.log_softmax(logits, axis) * targets.astype(info.dtype)
        if weights is not None and info.ndim > 2:
            weights = ops.expand_dims(weights, list(range(1, info.ndim - 1)))
        return self.reduce(losses if weights is None else losses * weights)
