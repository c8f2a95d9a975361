"""Activation functions."""

from __future__ import annotations

from ... import ops
from ..tensor import Tensor
from .emission import emit, refuse


def relu(x: Tensor, name: str = "relu") -> Tensor:
    """`max(x, 0)`."""
    return emit(name, ops.nn.relu, x)


def relu6(x: Tensor, name: str = "relu6") -> Tensor:
    """`min(max(x, 0), 6)`."""
    return emit(name, ops.nn.relu6, x)


def silu(x: Tensor, name: str = "silu") -> Tensor:
    """`x * sigmoid(x)`."""
    return emit(name, ops.nn.silu, x)


def gelu(x: Tensor, approximate: str | None = None, name: str = "gelu") -> Tensor:
    """The Gaussian error linear unit of `x`; a quicker form of it if `approximate` is "tanh"."""
    if approximate not in (None, False, "none", "tanh"):
        refuse(f'`approximate` is "tanh" or None, not {approximate!r}')
    return emit(name, ops.nn.gelu_tanh if approximate == "tanh" else ops.nn.gelu, x)


def softmax(x: Tensor, axis: int = -1, name: str = "softmax") -> Tensor:
    """`exp(x)`, divided by its sum along `axis`."""
    return emit(name, ops.nn.softmax, x, axis)


def softplus(
    x: Tensor, beta: float = 1.0, threshold: float = 20.0, name: str = "softplus"
) -> Tensor:
    """`log(1 + exp(beta * x)) / beta`, or just `x` where `beta * x` exceeds `threshold`."""
    return emit(name, ops.nn.softplus, x, beta, threshold)


def prelu(x: Tensor, alpha: Tensor, name: str = "prelu") -> Tensor:
    """`x` with its negative elements scaled by `alpha`, a factor for each channel on axis 1."""
    return emit(name, ops.nn.prelu, x, alpha)
