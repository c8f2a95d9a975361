"""The functions of `tvm.topi` and `tvm.topi.nn` whose stages are those of the table."""

from __future__ import annotations

from typing import Any

from ...builder import te
from . import lowered


def _as_operator(name: str) -> Any:
    def function(*args: Any, **keywords: Any) -> te.Tensor:
        return lowered(name, *args, **keywords)

    function.__name__ = name
    return function


isfinite, isinf, logical_and, logical_or, repeat, stack, where = map(
    _as_operator, ("isfinite", "isinf", "logical_and", "logical_or", "repeat", "stack", "where")
)


def clip(x: te.Tensor, a_min: Any, a_max: Any) -> te.Tensor:
    return lowered("clip", x, a_min, a_max)


def concatenate(a_tuple: Any, axis: int = 0) -> te.Tensor:
    return lowered("concat", a_tuple, axis)


def flip(a: te.Tensor, axis: int = 0) -> te.Tensor:
    return lowered("flip", a, axis)


def reshape(a: te.Tensor, newshape: Any) -> te.Tensor:
    return lowered("reshape", a, newshape)


def tile(a: te.Tensor, reps: Any) -> te.Tensor:
    return lowered("tile", a, reps)


def softmax(x: te.Tensor, axis: int = -1) -> te.Tensor:
    return lowered("nn.softmax", x, axis)


def log_softmax(x: te.Tensor, axis: int = -1) -> te.Tensor:
    return lowered("nn.log_softmax", x, axis)


def rms_norm(data: te.Tensor, weight: te.Tensor, axis: Any, epsilon: float = 1e-5) -> te.Tensor:
    return lowered("nn.rms_norm", data, weight, axis, epsilon)


def conv2d(
    input: te.Tensor,
    filter: te.Tensor,
    strides: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    data_layout: str = "NCHW",
    kernel_layout: str = "",
    out_dtype: str | None = None,
) -> te.Tensor:
    """A convolution. `padding` may be "VALID", and the kernel's layout follows from the data's."""
    layouts = data_layout, kernel_layout or ("OIHW" if data_layout == "NCHW" else "HWIO")
    window = strides, 0 if padding == "VALID" else padding, dilation
    return lowered("nn.conv2d", input, filter, *window, 1, *layouts, out_dtype=out_dtype)


def _in_layout(layout: str) -> Any:
    def conv2d_in(
        data: te.Tensor,
        kernel: te.Tensor,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        out_dtype: str | None = None,
    ) -> te.Tensor:
        return conv2d(data, kernel, stride, padding, dilation, layout, "", out_dtype)

    conv2d_in.__name__ = "conv2d"
    return conv2d_in


conv2d_nchw, conv2d_nhwc = _in_layout("NCHW"), _in_layout("NHWC")
