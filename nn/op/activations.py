"""Activation functions."""

from __future__ import annotations

from ... import ops
from ..tensor import Tensor
from .emission import emit, refuse


def relu(x: Tensor, name: str = "relu") -> Tensor:
    """Compute `max(x, 0)` for each element.

    Args:
        x: The tensor.
        name: The name of the result.

    Examples:
        >>> run(op.relu, [-1, 2])
        [0.0, 2.0]
    """
    return emit(name, ops.nn.relu, x)


def relu6(x: Tensor, name: str = "relu6") -> Tensor:
    """Compute `min(max(x, 0), 6)` for each element.

    Args:
        x: The tensor.
        name: The name of the result.
    """
    return emit(name, ops.nn.relu6, x)


def silu(x: Tensor, name: str = "silu") -> Tensor:
    """Compute `x * sigmoid(x)` for each element.

    Args:
        x: The tensor.
        name: The name of the result.
    """
    return emit(name, ops.nn.silu, x)


def gelu(x: Tensor, approximate: str | None = None, name: str = "gelu") -> Tensor:
    """Apply the Gaussian error linear unit to each element.

    Args:
        x: The tensor.
        approximate: "tanh" for the quicker approximation by a hyperbolic tangent, or None.
        name: The name of the result.
    """
    if approximate not in (None, False, "none", "tanh"):
        refuse(f'`approximate` is "tanh" or None, not {approximate!r}')
    return emit(name, ops.nn.gelu_tanh if approximate == "tanh" else ops.nn.gelu, x)


def softmax(x: Tensor, axis: int = -1, name: str = "softmax") -> Tensor:
    """Compute `exp(x)`, divided by its sum along an axis.

    Args:
        x: The tensor.
        axis: The axis along which the result sums to 1.
        name: The name of the result.

    Examples:
        >>> run(op.softmax, [7, 7])
        [0.5, 0.5]
    """
    return emit(name, ops.nn.softmax, x, axis)


def softplus(
    x: Tensor, beta: float = 1.0, threshold: float = 20.0, name: str = "softplus"
) -> Tensor:
    """Compute `log(1 + exp(beta * x)) / beta` for each element.

    Args:
        x: The tensor.
        beta: The sharpness of the bend.
        threshold: Where `beta * x` exceeds this, the result is `x` itself.
        name: The name of the result.
    """
    return emit(name, ops.nn.softplus, x, beta, threshold)


def prelu(x: Tensor, alpha: Tensor, name: str = "prelu") -> Tensor:
    """Scale the negative elements of a tensor by a factor for each channel.

    Args:
        x: The tensor, whose channels are axis 1.
        alpha: The factors.
        name: The name of the result.
    """
    return emit(name, ops.nn.prelu, x, alpha)
