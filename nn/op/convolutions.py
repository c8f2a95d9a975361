"""Convolutions and resizing.

A `stride`, `padding` or `dilation` is one number, or one for each spatial axis.
"""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from ... import ops
from ...ir import relax
from ..tensor import Tensor, wrap_nested
from .emission import emit, refuse

Window = int | Sequence[int]


def _with_bias(result: relax.Expr, bias: Tensor | None, layout: str, name: str) -> Tensor:
    if bias is not None:
        shape = [-1 if axis == "C" else 1 for axis in layout]
        result = ops.add(result, ops.reshape(bias._expr, shape))
    return wrap_nested(result, name)


def conv1d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Window = 1,
    padding: Window = 0,
    dilation: Window = 1,
    groups: int = 1,
    name: str = "conv1d",
) -> Tensor:
    """Convolve sequences.

    Args:
        x: The input, of (batch, channels, width).
        weight: The filters, of (output channels, input channels / groups, width).
        bias: What to add to each output channel.
        stride: The step from one window to the next.
        padding: The zeros to add on each side.
        dilation: The step between a window's elements.
        groups: The number of groups of channels, which do not mix.
        name: The name of the result.

    Examples:
        >>> run(lambda x: op.conv1d(x, op.ones((1, 1, 2))), [[[1, 2, 3]]])
        [[[3.0, 5.0]]]
    """
    result = ops.nn.conv1d(x._expr, weight._expr, stride, padding, dilation, groups)
    return _with_bias(result, bias, "NCW", name)


def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Window = 1,
    padding: Window = 0,
    dilation: Window = 1,
    groups: int = 1,
    data_layout: str = "NCHW",
    name: str = "conv2d",
) -> Tensor:
    """Convolve images.

    Args:
        x: The images.
        weight: The filters, of (output channels, input channels / groups, height, width).
        bias: What to add to each output channel.
        stride: The step from one window to the next.
        padding: The zeros to add on each side.
        dilation: The step between a window's elements.
        groups: The number of groups of channels, which do not mix.
        data_layout: The order of the axes of `x` and of the result, such as "NHWC".
        name: The name of the result.
    """
    result = ops.nn.conv2d(x._expr, weight._expr, stride, padding, dilation, groups, data_layout)
    return _with_bias(result, bias, data_layout, name)


def conv3d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Window = 1,
    padding: Window = 0,
    dilation: Window = 1,
    groups: int = 1,
    data_layout: str = "NCDHW",
    name: str = "conv3d",
) -> Tensor:
    """Convolve volumes.

    Args:
        x: The volumes.
        weight: The filters, of (output channels, input channels / groups, depth, height, width).
        bias: What to add to each output channel.
        stride: The step from one window to the next.
        padding: The zeros to add on each side.
        dilation: The step between a window's elements.
        groups: The number of groups of channels, which do not mix.
        data_layout: The order of the axes of `x` and of the result, such as "NDHWC".
        name: The name of the result.
    """
    result = ops.nn.conv3d(x._expr, weight._expr, stride, padding, dilation, groups, data_layout)
    return _with_bias(result, bias, data_layout, name)


def conv1d_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Window = 1,
    padding: Window = 0,
    output_padding: Window = 0,
    dilation: Window = 1,
    groups: int = 1,
    name: str = "conv1d_transpose",
) -> Tensor:
    """Apply the transpose of `conv1d`, which upsamples sequences.

    Args:
        x: The input, of (batch, channels, width).
        weight: The filters, of (input channels, output channels / groups, width).
        bias: What to add to each output channel.
        stride: The factor by which the input is upsampled.
        padding: The number of elements to remove from each end of the result.
        output_padding: The number of elements to add at the end of the result.
        dilation: The step between a window's elements.
        groups: The number of groups of channels, which do not mix.
        name: The name of the result.
    """
    window = stride, padding, output_padding, dilation, groups
    return _with_bias(ops.nn.conv1d_transpose(x._expr, weight._expr, *window), bias, "NCW", name)


_METHODS = {
    **dict.fromkeys(("nearest", "nearest_neighbor"), "nearest_neighbor"),
    **dict.fromkeys(("linear", "bilinear"), "linear"),
    **dict.fromkeys(("cubic", "bicubic"), "cubic"),
}


def interpolate(
    x: Tensor,
    size: Any = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool | None = None,
    data_layout: str = "NCHW",
    name: str = "interpolate",
) -> Tensor:
    """Resize images.

    Args:
        x: The images.
        size: The new height and width, or one number for both.
        scale_factor: In the place of `size`, the factor for each or for both.
        mode: "nearest", "linear" or "cubic". "nearest" rounds each coordinate as TVM does,
            where PyTorch rounds it down.
        align_corners: Whether the centres of the corner pixels stay where they are.
        recompute_scale_factor: Has no effect: the scale is always the ratio of the sizes.
        antialias: Must be false.
        data_layout: The order of the axes, such as "NHWC".
        name: The name of the result.
    """
    if (size is None) == (scale_factor is None):
        refuse("`interpolate` takes either `size` or `scale_factor`")
    if antialias:
        refuse("`interpolate` has no antialiasing")
    if mode not in _METHODS:
        refuse(f'the mode of `interpolate` is "nearest", "linear" or "cubic", not {mode!r}')
    if size is None:
        old = [n for n, axis in zip(x.shape, data_layout, strict=False) if axis in "HW"]
        size = [_scaled(n, factor) for n, factor in zip(old, _pair(scale_factor), strict=False)]
    coordinates = "align_corners" if align_corners else "half_pixel"
    return emit(
        name,
        ops.image.resize2d,
        x,
        _pair(size),
        layout=data_layout,
        method=_METHODS[mode],
        coordinate_transformation_mode="asymmetric" if "nearest" in mode else coordinates,
    )


def _pair(value: Any) -> Sequence[Any]:
    return value if isinstance(value, (tuple, list)) else (value, value)


def _scaled(size: Any, factor: float) -> Any:
    if isinstance(size, int):
        return int(size * factor)
    ratio = Fraction(factor).limit_denominator()
    return size * ratio.numerator // ratio.denominator
