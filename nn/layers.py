"""The standard layers. Their parameters have PyTorch's names and shapes.

A layer's `dtype` is that of its parameters, by default `get_default_dtype()`.
A size that is a string is symbolic.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from . import op
from .module import Module
from .op.convolutions import Window
from .op.emission import refuse
from .tensor import IntExpr, Parameter, Tensor

Size = IntExpr | str


class Identity(Module):
    """Returns its input."""

    def forward(self, x: Tensor) -> Tensor:
        return x


class ReLU(Module):
    """Applies `op.relu`."""

    def forward(self, x: Tensor) -> Tensor:
        return op.relu(x)


class SiLU(Module):
    """Applies `op.silu`."""

    def forward(self, x: Tensor) -> Tensor:
        return op.silu(x)


class GELU(Module):
    """Applies `op.gelu`."""

    def forward(self, x: Tensor) -> Tensor:
        return op.gelu(x)


class Linear(Module):
    """`x @ weight.T + bias`.

    Args:
        in_features: The size of the input's last axis.
        out_features: The size of the result's last axis.
        bias: Whether it has a bias.
        dtype: The dtype of the parameters.
        out_dtype: A dtype to sum in, which the bias and the result then have.

    Examples:
        >>> shapes(nn.Linear(4, 8))
        {'weight': [8, 4], 'bias': [8]}
    """

    def __init__(
        self,
        in_features: Size,
        out_features: Size,
        bias: bool = True,
        dtype: str | None = None,
        out_dtype: str | None = None,
    ) -> None:
        self.in_features, self.out_features, self.out_dtype = in_features, out_features, out_dtype
        self.weight = Parameter((out_features, in_features), dtype)
        self.bias = Parameter((out_features,), out_dtype or dtype) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        product = op.matmul(x, op.permute_dims(self.weight), self.out_dtype)
        return product if self.bias is None else product + self.bias

    def to(self, dtype: str | None = None) -> None:
        """Convert the parameters to another dtype. A bias that has `out_dtype` keeps it.

        Args:
            dtype: The new dtype. None changes nothing.
        """
        self.weight.to(dtype)
        if self.bias is not None and self.out_dtype is None:
            self.bias.to(dtype)


class Embedding(Module):
    """Looks up each integer of its input in a table.

    Args:
        num: The number of rows of the table.
        dim: The length of each row.
        dtype: The dtype of the table.

    Examples:
        >>> shapes(nn.Embedding(100, 16))
        {'weight': [100, 16]}
    """

    def __init__(self, num: Size, dim: Size, dtype: str | None = None) -> None:
        self.num, self.dim = num, dim
        self.weight = Parameter((num, dim), dtype)

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim == 1:
            return op.take(self.weight, x, axis=0)
        return op.take(self.weight, x.reshape(-1), axis=0).reshape(*x.shape, self.weight.shape[1])


class _Convolution(Module):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        stride: Window,
        padding: Window,
        dilation: Window,
        groups: int,
    ) -> None:
        if groups < 1 or in_channels % groups or out_channels % groups:
            refuse(f"{in_channels} and {out_channels} channels do not both form {groups} groups")
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.stride, self.padding, self.dilation = stride, padding, dilation

    def _add_parameters(self, window: Sequence[int], bias: bool, dtype: str | None) -> None:
        self.weight = Parameter((*self._filter_channels(), *window), dtype)
        self.bias = Parameter((self.out_channels,), dtype) if bias else None

    def _filter_channels(self) -> tuple[int, int]:
        return self.out_channels, self.in_channels // self.groups

    def _arguments(self) -> dict[str, Any]:
        names = ("weight", "bias", "stride", "padding", "dilation", "groups")
        return {name: getattr(self, name) for name in names}


def _window(size: Window, rank: int) -> list[int]:
    return [size] * rank if isinstance(size, int) else list(size)


class Conv1D(_Convolution):
    """Applies `op.conv1d` to an input of (batch, channels, width).

    Args:
        in_channels: The number of channels of the input.
        out_channels: The number of channels of the result.
        kernel_size: The width of a filter.
        stride: The step from one window to the next.
        padding: The zeros to add on each side.
        dilation: The step between a window's elements.
        groups: The number of groups of channels, which do not mix.
        bias: Whether it has a bias.
        dtype: The dtype of the parameters.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        stride: int = 1,
        padding: Window = 0,
        dilation: int = 1,
        groups: int = 1,
        bias: bool = True,
        dtype: str | None = None,
    ) -> None:
        super().__init__(in_channels, out_channels, stride, padding, dilation, groups)
        self.kernel_size = kernel_size
        self._add_parameters(_window(kernel_size, 1), bias, dtype)

    def forward(self, x: Tensor) -> Tensor:
        return op.conv1d(x, **self._arguments())


class Conv2D(_Convolution):
    """Applies `op.conv2d`.

    Args:
        in_channels: The number of channels of the input.
        out_channels: The number of channels of the result.
        kernel_size: The height and the width of a filter, or one number for both.
        stride: The step from one window to the next.
        padding: The zeros to add on each side.
        dilation: The step between a window's elements.
        groups: The number of groups of channels, which do not mix.
        bias: Whether it has a bias.
        dtype: The dtype of the parameters.
        data_layout: The order of the axes of the input and of the result, such as "NHWC".

    Examples:
        >>> shapes(nn.Conv2D(3, 16, kernel_size=5))
        {'weight': [16, 3, 5, 5], 'bias': [16]}
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Window,
        stride: Window = 1,
        padding: Window = 0,
        dilation: Window = 1,
        groups: int = 1,
        bias: bool = True,
        dtype: str | None = None,
        data_layout: str = "NCHW",
    ) -> None:
        super().__init__(in_channels, out_channels, stride, padding, dilation, groups)
        self.kernel_size, self.data_layout = _window(kernel_size, 2), data_layout
        self._add_parameters(self.kernel_size, bias, dtype)

    def forward(self, x: Tensor) -> Tensor:
        return op.conv2d(x, **self._arguments(), data_layout=self.data_layout)


class Conv3D(_Convolution):
    """Applies `op.conv3d` to an input of (batch, channels, depth, height, width).

    Args:
        in_channels: The number of channels of the input.
        out_channels: The number of channels of the result.
        kernel_size: The depth, the height and the width of a filter, or one number for all.
        stride: The step from one window to the next.
        padding: The zeros to add on each side.
        dilation: The step between a window's elements.
        groups: The number of groups of channels, which do not mix.
        bias: Whether it has a bias.
        dtype: The dtype of the parameters.
        data_layout: The order of the axes of the input and of the result, such as "NDHWC".
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Window,
        stride: Window = 1,
        padding: Window = 0,
        dilation: Window = 1,
        groups: int = 1,
        bias: bool = True,
        dtype: str | None = None,
        data_layout: str = "NCDHW",
    ) -> None:
        super().__init__(in_channels, out_channels, stride, padding, dilation, groups)
        self.kernel_size, self.data_layout = _window(kernel_size, 3), data_layout
        self._add_parameters(self.kernel_size, bias, dtype)

    def forward(self, x: Tensor) -> Tensor:
        return op.conv3d(x, **self._arguments(), data_layout=self.data_layout)


class ConvTranspose1D(_Convolution):
    """Applies `op.conv1d_transpose` to an input of (batch, channels, width).

    Args:
        in_channels: The number of channels of the input.
        out_channels: The number of channels of the result.
        kernel_size: The width of a filter.
        stride: The factor by which the input is upsampled.
        padding: The number of elements to remove from each end of the result.
        output_padding: The number of elements to add at the end of the result.
        dilation: The step between a window's elements.
        groups: The number of groups of channels, which do not mix.
        bias: Whether it has a bias.
        dtype: The dtype of the parameters.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        stride: int = 1,
        padding: Window = 0,
        output_padding: int = 0,
        dilation: int = 1,
        groups: int = 1,
        bias: bool = True,
        dtype: str | None = None,
    ) -> None:
        super().__init__(in_channels, out_channels, stride, padding, dilation, groups)
        self.kernel_size, self.output_padding = kernel_size, output_padding
        self._add_parameters(_window(kernel_size, 1), bias, dtype)

    def _filter_channels(self) -> tuple[int, int]:
        return self.in_channels, self.out_channels // self.groups

    def forward(self, x: Tensor) -> Tensor:
        return op.conv1d_transpose(x, **self._arguments(), output_padding=self.output_padding)


class LayerNorm(Module):
    """Applies `op.layer_norm`.

    Args:
        normalized_shape: The size of the last axis, or the sizes of the last few.
        eps: What to add to the variance.
        elementwise_affine: Whether it has a weight and a bias.
        dtype: The dtype of the parameters.
    """

    def __init__(
        self,
        normalized_shape: Window,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        dtype: str | None = None,
    ) -> None:
        self.normalized_shape, self.eps = normalized_shape, eps
        self.elementwise_affine = elementwise_affine
        shape = _window(normalized_shape, 1)
        self.weight = Parameter(shape, dtype) if elementwise_affine else None
        self.bias = Parameter(shape, dtype) if elementwise_affine else None

    def forward(self, x: Tensor) -> Tensor:
        return op.layer_norm(x, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(Module):
    """Applies `op.rms_norm`.

    Args:
        hidden_size: The length of the weight.
        axes: The axes that the mean square covers.
        epsilon: What to add to the mean square.
        bias: Whether it has a bias, which is added last.
        dtype: The dtype of the parameters.
    """

    def __init__(
        self,
        hidden_size: Size,
        axes: int | Sequence[int],
        epsilon: float = 1e-5,
        bias: bool = True,
        dtype: str | None = None,
    ) -> None:
        self.epsilon, self.axes = epsilon, axes
        self.weight = Parameter((hidden_size,), dtype)
        self.bias = Parameter((hidden_size,), dtype) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        normalized = op.rms_norm(x, self.weight, self.axes, self.epsilon)
        return normalized if self.bias is None else normalized + self.bias


class GroupNorm(Module):
    """Applies `op.group_norm`.

    Args:
        num_groups: The number of groups.
        num_channels: The number of channels.
        eps: What to add to the variance.
        affine: Whether it has a weight and a bias for each channel.
        dtype: The dtype of the parameters.
    """

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        dtype: str | None = None,
    ) -> None:
        self.num_groups, self.num_channels, self.eps = num_groups, num_channels, eps
        self.weight = Parameter((num_channels,), dtype) if affine else None
        self.bias = Parameter((num_channels,), dtype) if affine else None

    def forward(self, x: Tensor, channel_axis: int = 1, axes: list[int] | None = None) -> Tensor:
        affine = self.weight, self.bias
        return op.group_norm(x, self.num_groups, *affine, self.eps, channel_axis, axes)
