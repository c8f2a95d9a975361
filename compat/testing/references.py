"""`tvm.topi.testing` and related modules: expected results, computed with NumPy."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ... import ops
from ...analysis.arith import simplify
from ...ir import relax, substitute, tir


def _evaluated(name: str, *arrays: Any, **attributes: Any) -> Any:
    call = ops.operator_function(name)(*map(relax.const, arrays), **attributes)
    return call.op.run(*map(np.asarray, arrays))


def attention_python(
    q: np.ndarray,
    k: np.ndarray,
    v: np.ndarray,
    bias: np.ndarray | None,
    qk_scale: Any,
    causal: str,
    window_size: Any = None,
    layout: str = "BSNH",
) -> np.ndarray:
    """Attention, for operands whose batch, sequence, heads and size come as `layout` says."""
    order = [layout.index(axis) for axis in "BSNH"]
    operands = [each.transpose(order) for each in (q, k, v)] + ([] if bias is None else [bias])
    scale, mask, window = (None if x == "none" else x for x in (qk_scale, causal, window_size))
    result = _evaluated(
        "nn.attention", *operands, scale=scale, causal_mask=mask, window_size=window
    )
    return result.transpose(np.argsort(order))


def strided_slice_python(
    data: np.ndarray,
    begin: Sequence[int],
    end: Sequence[int],
    strides: Sequence[int] | None,
    slice_mode: str = "end",
    axes: Sequence[int] | None = None,
) -> np.ndarray:
    """A slice. With the mode "size", `end` holds lengths, where a negative one takes the rest."""
    key = [slice(None)] * data.ndim
    bounds = itertools.zip_longest(begin, end, strides or ())
    for axis, (start, stop, step) in zip(axes or range(data.ndim), bounds, strict=False):
        if slice_mode == "size":
            stop, step = None if stop is None or stop < 0 else (start or 0) + stop, 1
        key[axis] = slice(start, stop, step)
    return data[tuple(key)]


def _convolution(name: str, data_layout: str, kernel_layout: str) -> Callable[..., np.ndarray]:
    def convolve(a_np: Any, w_np: Any, stride: Any, padding: Any, groups: int = 1) -> np.ndarray:
        layouts = {"data_layout": data_layout, "kernel_layout": kernel_layout}
        padding = 0 if padding == "VALID" else padding
        return _evaluated(
            name, a_np, w_np, strides=stride, padding=padding, groups=groups, **layouts
        )

    return convolve


conv2d_nchw_python = _convolution("nn.conv2d", "NCHW", "OIHW")
conv2d_nhwc_python = _convolution("nn.conv2d", "NHWC", "HWIO")
conv3d_ncdhw_python = _convolution("nn.conv3d", "NCDHW", "OIDHW")
conv3d_ndhwc_python = _convolution("nn.conv3d", "NDHWC", "DHWIO")


def softmax_python(a_np: np.ndarray, axis: int = 1) -> np.ndarray:
    return _evaluated("nn.softmax", a_np, axis=axis)


def log_softmax_python(a_np: np.ndarray, axis: int = 1) -> np.ndarray:
    return _evaluated("nn.log_softmax", a_np, axis=axis)


def check_bool_expr_is_true(
    bool_expr: tir.PrimExpr, vranges: Mapping[tir.Var, tir.Range], cond: Any = None
) -> None:
    """Try `bool_expr` at every point of the variables' ranges at which `cond` holds."""
    claim = bool_expr if cond is None else tir.logical_or(tir.logical_not(cond), bool_expr)
    bounds: list[Any] = [(simplify(span.min), simplify(span.stop)) for span in vranges.values()]
    for point in itertools.product(*itertools.starmap(range, bounds)):
        values = dict(zip(vranges, point, strict=True))
        if not tir.is_const(simplify(substitute(claim, values)), 1):
            raise AssertionError(f"{claim!r} does not hold at {values}")
