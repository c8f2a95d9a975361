"""Operators that several importers need and Relax lacks, built from Relax's operators.

Each computes half-precision floats in float32, and rounds only its result.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from .. import ops
from ..ir import dtype_info
from ..ir.relax import Expr, ShapeExpr
from ..ops.elementwise.bases import tensor_info_of
from ..ops.precision import working_dtype
from ..ops.rules import as_int, product


def widened(x: Expr) -> Expr:
    """`x`, as float32 if it is a narrower float."""
    dtype = tensor_info_of(x).dtype
    return _as(x, working_dtype(dtype))


def narrowed_like(result: Expr, x: Expr) -> Expr:
    """`result`, which was computed from `widened(x)`, in the dtype of `x`."""
    return _as(result, tensor_info_of(x).dtype)


def _as(x: Expr, dtype: str) -> Expr:
    return x if tensor_info_of(x).dtype == dtype else x.astype(dtype)


def log1p(x: Expr) -> Expr:
    """`log(1 + x)` in Kahan's form: the error of rounding `1 + x` cancels in the quotient."""
    wide = widened(x)
    rounded = wide + 1
    exact = ops.logical_or(ops.equal(rounded, 1), ops.equal(wide, math.inf))
    result = ops.where(exact, wide, ops.log(rounded) * (wide / (rounded - 1)))
    return narrowed_like(result, x)


def expm1(x: Expr) -> Expr:
    """`exp(x) - 1`, without its cancellation near zero."""
    wide = widened(x)
    half = ops.tanh(wide * 0.5)
    result = ops.where(ops.abs(wide) < 1, half * 2 / (1 - half), ops.exp(wide) - 1)
    return narrowed_like(result, x)


def wide_matmul(a: Expr, b: Expr) -> Expr:
    """`a @ b`, left in float32 if the operands are narrower floats."""
    dtype = tensor_info_of(a).dtype
    wide = working_dtype(dtype)
    return ops.matmul(a, b, None if wide == dtype else wide)


def gemm(a: Expr, b: Expr, c: Expr | None = None, alpha: float = 1, beta: float = 1) -> Expr:
    """`alpha * (a @ b) + beta * c`. If `beta` is zero, `c` is not read."""
    if alpha == 1 and (c is None or beta == 0):
        return ops.matmul(a, b)
    return narrowed_like(wide_gemm(a, b, c, alpha, beta), a)


def wide_gemm(a: Expr, b: Expr, c: Expr | None = None, alpha: float = 1, beta: float = 1) -> Expr:
    """`gemm` before its result is rounded, for a layer that has further steps."""
    dtype = tensor_info_of(a).dtype
    scales_integers = not dtype_info(dtype).is_float and (alpha % 1 or beta % 1)
    wide = "float64" if scales_integers else working_dtype(dtype)

    def scaled(x: Expr, factor: Any) -> Expr:
        factor = factor if dtype_info(wide).is_float else int(factor)
        return _as(x, wide) if factor == 1 else _as(x, wide) * factor

    result = scaled(wide_matmul(a, b), alpha)
    return result if c is None or beta == 0 else result + scaled(c, beta)


def local_response_norm(
    x: Expr, axis: int, before: int, after: int, alpha: float, beta: float, bias: float
) -> Expr:
    """`x / (bias + alpha * mean) ** beta`, with the mean of the squares in a window on `axis`.

    The window has `before` positions before each element and `after` positions after it.
    """
    info, wide = tensor_info_of(x), widened(x)
    dims = list(info.dims or ())
    images = ShapeExpr([product(dims[:axis]), 1, dims[axis], product(dims[axis + 1 :])])
    means = ops.nn.avg_pool2d(
        ops.reshape(wide * wide, images),
        [before + 1 + after, 1],
        padding=[before, 0, after, 0],
        count_include_pad=True,
    )
    return _as(wide / (ops.reshape(means, ShapeExpr(dims)) * alpha + bias) ** beta, info.dtype)


def arg_extreme(
    find: Callable[..., Expr], x: Expr, axis: int | None, keepdims: bool, last: bool
) -> Expr:
    """`find`, which is `R.argmax` or `R.argmin`. With `last`, a tie gives the last position."""
    if not last:
        return find(x, axis, keepdims)
    dims = list(tensor_info_of(x).dims or ())
    count = product(dims) if axis is None else dims[axis]
    return ops.full((), count - 1, "int64") - find(ops.flip(x, axis), axis, keepdims)


def resolved_shape(x: Expr, shape: Expr, allow_zero: bool) -> Expr:
    """The sizes for a reshape of `x` by an int64 vector that is known only at run time.

    There, -1 stands for the remaining size. Zero copies a size of `x`, unless `allow_zero`.
    """
    dims, (length,) = tensor_info_of(x).dims or (), list(tensor_info_of(shape).dims or ())
    if not allow_zero:
        copied = ShapeExpr([*dims, *[0] * as_int(length)][: as_int(length)])
        shape = ops.where(ops.equal(shape, 0), ops.shape_to_tensor(copied), shape)
    is_rest = ops.equal(shape, -1)
    others = ops.maximum(ops.prod(ops.where(is_rest, 1, shape)), 1)
    return ops.where(is_rest, ops.full((), product(dims), "int64") // others, shape)


def depth_to_space(x: Expr, block: int, mode: str) -> Expr:
    """Move channels into squares of NCHW images. In "DCR" a square's channels lie apart."""
    batch, depth, height, width = list(tensor_info_of(x).dims or ())
    channels = depth // block**2
    parts, order = {
        "DCR": ([block, block, channels], [0, 3, 4, 1, 5, 2]),
        "CRD": ([channels, block, block], [0, 1, 4, 2, 5, 3]),
    }[mode]
    moved = ops.permute_dims(ops.reshape(x, ShapeExpr([batch, *parts, height, width])), order)
    return ops.reshape(moved, ShapeExpr([batch, channels, height * block, width * block]))


def space_to_depth(x: Expr, block: int, mode: str) -> Expr:
    """The inverse of `depth_to_space`."""
    batch, channels, height, width = list(tensor_info_of(x).dims or ())
    rows, columns = height // block, width // block
    squares = ops.reshape(x, ShapeExpr([batch, channels, rows, block, columns, block]))
    moved = ops.permute_dims(squares, {"DCR": [0, 3, 5, 1, 2, 4], "CRD": [0, 1, 3, 5, 2, 4]}[mode])
    return ops.reshape(moved, ShapeExpr([batch, channels * block**2, rows, columns]))
