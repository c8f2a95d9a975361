"""Converters of the loss functions that check their operands.

PyTorch's decompositions of these leave the checks out, and would accept a label of -1.
"""

from __future__ import annotations

from typing import Any

from ... import ops
from ...ir.relax import Expr
from ..composite_ops import log1p
from .converter_context import Converters, Site, rank_of

CONVERTERS = Converters()

_REDUCTIONS = ("none", "mean", "sum")


@CONVERTERS.of("nll_loss_forward", "nll_loss2d_forward")
def _likelihood(site: Site, x: Expr, targets: Expr, weights: Any, *options: Any) -> list[Expr]:
    """The second result, for the backward pass, is the sum of the targets' weights."""
    reduction, ignored = _REDUCTIONS[options[0]], site.constant(options[1], "`ignore_index`")
    targets = site.tensor(targets if rank_of(x) > 1 else ops.reshape(targets, []), "int64")
    loss = ops.nn.nll_loss(x, targets, weights, reduction, ignored)
    if reduction == "none" and rank_of(x) > 1:
        return [loss, site.tensor(0)]
    return [loss, -ops.nn.nll_loss(ops.ones_like(x), targets, weights, "sum", ignored)]


@CONVERTERS.of("binary_cross_entropy")
def _binary_entropy(site: Site, x: Expr, targets: Expr, weights: Any, reduction: int) -> Expr:
    x, targets = site.wide(x), site.wide(targets)
    for name, each in (("input", x), ("target", targets)):
        message = f"all elements of {name} should be between 0 and 1"
        site.require(ops.logical_and(each >= 0, each <= 1), message)
    loss = (targets - 1) * ops.maximum(log1p(-x), -100) - targets * ops.maximum(ops.log(x), -100)
    loss = loss if weights is None else loss * site.wide(weights)
    return [loss, ops.mean(loss), ops.sum(loss)][reduction]
