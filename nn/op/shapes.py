"""Operators that create tensors, or move elements without computing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ... import ops
from ...ir import relax
from ..tensor import IntExpr, Tensor
from .emission import emit

Shape = Sequence[IntExpr]


def zeros(shape: Shape, dtype: str = "float32", name: str = "zeros") -> Tensor:
    """A tensor of `shape` and `dtype` that holds zeros."""
    return emit(name, ops.zeros, shape, dtype)


def ones(shape: Shape, dtype: str = "float32", name: str = "ones") -> Tensor:
    """A tensor of `shape` and `dtype` that holds ones."""
    return emit(name, ops.ones, shape, dtype)


def empty(shape: Shape, dtype: str = "float32", name: str = "empty") -> Tensor:
    """A tensor of `shape` and `dtype` whose elements are not set."""
    return emit(name, ops.builtin.alloc_tensor, relax.ShapeExpr(shape), dtype, 0)


def full(
    shape: Shape, fill_value: Tensor | float, dtype: str = "float32", name: str = "full"
) -> Tensor:
    """A tensor of `shape` and `dtype` full of `fill_value`, a number or a tensor of one."""
    return emit(name, ops.full, shape, fill_value, dtype)


def arange(
    start: IntExpr,
    end: IntExpr | None = None,
    step: IntExpr = 1,
    dtype: str = "float32",
    name: str = "arange",
) -> Tensor:
    """The numbers of Python's `range(start, end, step)` or `range(start)`, as `dtype`."""
    return emit(name, ops.arange, start, end, step, dtype)


def reshape(x: Tensor, shape: Shape, name: str = "reshape") -> Tensor:
    """The elements of `x` with the sizes `shape`, of which one may be -1."""
    return emit(name, ops.reshape, x, shape)


def broadcast_to(x: Tensor, shape: Shape, name: str = "broadcast_to") -> Tensor:
    """`x` repeated along the axes that it lacks or has as 1, to fill `shape`."""
    return emit(name, ops.broadcast_to, x, shape)


def unsqueeze(x: Tensor, dim: int, name: str = "unsqueeze") -> Tensor:
    """`x` with a new axis of size 1 at the position `dim`."""
    return emit(name, ops.expand_dims, x, dim)


def squeeze(x: Tensor, axis: int | Sequence[int] | None = -1, name: str = "squeeze") -> Tensor:
    """`x` without those of the axes `axis` (None: all) whose size is 1."""
    return emit(name, ops.squeeze, x, axis)


def permute_dims(x: Tensor, axes: Sequence[int] | None = None, name: str | None = None) -> Tensor:
    """`x` with its axes in the order `axes`, or reversed for None."""
    if name is None:
        # The transpose of `linear_1_weight` is what a product reads: `matmul_1_weight`.
        own = x._expr.name_hint if isinstance(x._expr, relax.Var) else ""
        name = own.replace("linear", "matmul") if "linear" in own else "permute_dims"
    return emit(name, ops.permute_dims, x, axes)


def permute(x: Tensor, axes: Sequence[int] | None, name: str = "permute") -> Tensor:
    """PyTorch's name for `permute_dims`."""
    return permute_dims(x, axes, name)


def repeat(x: Tensor, repeats: int, axis: int | None = None, name: str = "repeat") -> Tensor:
    """Each element of `x`, `repeats` times along `axis`; None flattens `x`."""
    return emit(name, ops.repeat, x, repeats, axis)


def take(x: Tensor, indices: Tensor, axis: int | None = None, name: str = "take") -> Tensor:
    """The slices of `x` at `indices` along `axis`; None flattens `x`."""
    return emit(name, ops.take, x, indices, axis)


def concat(x: Sequence[Tensor], dim: int, name: str = "concat") -> Tensor:
    """The tensors `x`, joined along the axis `dim`."""
    return emit(name, ops.concat, x, dim)


def split(
    ary: Tensor, indices_or_sections: int | Sequence[int], axis: int = 0, name: str = "split"
) -> Any:
    """The parts of `ary` along `axis`: that many equal ones, or those between these indices."""
    return emit(name, ops.split, ary, indices_or_sections, axis)


def chunk(x: Tensor, chunks: int, dim: int = 0, name: str = "chunk") -> Any:
    """`x` cut into `chunks` equal parts along the axis `dim`."""
    return split(x, chunks, dim, name)


def triu(x: Tensor, diagonal: int = 0, name: str = "triu") -> Tensor:
    """`x` with zeros below the `diagonal`th diagonal of its last two axes."""
    return emit(name, ops.triu, x, diagonal)


def pad(
    x: Tensor, pad: Sequence[int], mode: str = "constant", value: float = 0.0, name: str = "pad"
) -> Tensor:
    """Add elements around each axis.

    Args:
        x: The tensor.
        pad: How many go before and after the first axis, then the second, and so on.
        mode: "constant", "reflect", "replicate" or "circular".
        value: The constant.
        name: The name of the result.
    """
    return emit(name, ops.nn.pad, x, pad, mode, value)
