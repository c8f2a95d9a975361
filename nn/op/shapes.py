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
    """Make a tensor of zeros.

    Args:
        shape: The size of each axis.
        dtype: The type of the elements.
        name: The name of the result.
    """
    return emit(name, ops.zeros, shape, dtype)


def ones(shape: Shape, dtype: str = "float32", name: str = "ones") -> Tensor:
    """Make a tensor of ones.

    Args:
        shape: The size of each axis.
        dtype: The type of the elements.
        name: The name of the result.
    """
    return emit(name, ops.ones, shape, dtype)


def empty(shape: Shape, dtype: str = "float32", name: str = "empty") -> Tensor:
    """Make a tensor whose elements are not set.

    Args:
        shape: The size of each axis.
        dtype: The type of the elements.
        name: The name of the result.
    """
    return emit(name, ops.builtin.alloc_tensor, relax.ShapeExpr(shape), dtype, 0)


def full(
    shape: Shape, fill_value: Tensor | float, dtype: str = "float32", name: str = "full"
) -> Tensor:
    """Make a tensor whose elements all have one value.

    Args:
        shape: The size of each axis.
        fill_value: The value: a number, or a tensor of one element.
        dtype: The type of the elements.
        name: The name of the result.
    """
    return emit(name, ops.full, shape, fill_value, dtype)


def arange(
    start: IntExpr,
    end: IntExpr | None = None,
    step: IntExpr = 1,
    dtype: str = "float32",
    name: str = "arange",
) -> Tensor:
    """Make a vector of the numbers in Python's `range(start, end, step)`.

    Args:
        start: The first number. If `end` is omitted, this is the end, and the numbers start at 0.
        end: The end, which is excluded.
        step: The difference between neighbours.
        dtype: The dtype of the result.
        name: The name of the result.

    Examples:
        >>> run(lambda x: x + op.arange(3), [10, 10, 10])
        [10.0, 11.0, 12.0]
    """
    return emit(name, ops.arange, start, end, step, dtype)


def reshape(x: Tensor, shape: Shape, name: str = "reshape") -> Tensor:
    """Give a tensor's elements another shape.

    Args:
        x: The tensor.
        shape: The new sizes, of which one may be -1.
        name: The name of the result.

    Examples:
        >>> run(lambda x: op.reshape(x, (2, -1)), [1, 2, 3, 4])
        [[1.0, 2.0], [3.0, 4.0]]
    """
    return emit(name, ops.reshape, x, shape)


def broadcast_to(x: Tensor, shape: Shape, name: str = "broadcast_to") -> Tensor:
    """Repeat a tensor along the axes that it lacks, or whose size is 1.

    Args:
        x: The tensor.
        shape: The shape of the result.
        name: The name of the result.

    Examples:
        >>> run(lambda x: op.broadcast_to(x, (2, 2)), [1, 2])
        [[1.0, 2.0], [1.0, 2.0]]
    """
    return emit(name, ops.broadcast_to, x, shape)


def unsqueeze(x: Tensor, dim: int, name: str = "unsqueeze") -> Tensor:
    """Insert an axis of size 1.

    Args:
        x: The tensor.
        dim: The position of the new axis.
        name: The name of the result.
    """
    return emit(name, ops.expand_dims, x, dim)


def squeeze(x: Tensor, axis: int | Sequence[int] | None = -1, name: str = "squeeze") -> Tensor:
    """Remove axes of size 1.

    Args:
        x: The tensor.
        axis: The axis or the axes to remove, if their size is 1. None stands for all axes.
        name: The name of the result.
    """
    return emit(name, ops.squeeze, x, axis)


def permute_dims(x: Tensor, axes: Sequence[int] | None = None, name: str | None = None) -> Tensor:
    """Reorder a tensor's axes.

    Args:
        x: The tensor.
        axes: The present position of each axis, in the new order. By default they are reversed.
        name: The name of the result.

    Examples:
        >>> run(op.permute_dims, [[1, 2], [3, 4]])
        [[1.0, 3.0], [2.0, 4.0]]
    """
    if name is None:
        # The transpose of `linear_1_weight` is what a product reads: `matmul_1_weight`.
        own = x._expr.name_hint if isinstance(x._expr, relax.Var) else ""
        name = own.replace("linear", "matmul") if "linear" in own else "permute_dims"
    return emit(name, ops.permute_dims, x, axes)


def permute(x: Tensor, axes: Sequence[int] | None, name: str = "permute") -> Tensor:
    """Reorder a tensor's axes. This is PyTorch's name for `permute_dims`.

    Args:
        x: The tensor.
        axes: The present position of each axis, in the new order. None reverses them.
        name: The name of the result.
    """
    return permute_dims(x, axes, name)


def repeat(x: Tensor, repeats: int, axis: int | None = None, name: str = "repeat") -> Tensor:
    """Repeat each element of a tensor along an axis.

    Args:
        x: The tensor.
        repeats: How many times each element appears.
        axis: The axis. With None, `x` is flattened first.
        name: The name of the result.

    Examples:
        >>> run(lambda x: op.repeat(x, 2), [1, 2])
        [1.0, 1.0, 2.0, 2.0]
    """
    return emit(name, ops.repeat, x, repeats, axis)


def take(x: Tensor, indices: Tensor, axis: int | None = None, name: str = "take") -> Tensor:
    """Select slices of a tensor by their indices.

    Args:
        x: The tensor.
        indices: A tensor of integers, whose axes replace `axis` in the result.
        axis: The axis to select along. With None, `x` is flattened first.
        name: The name of the result.

    Examples:
        >>> run(lambda x: op.take(x, nn.Tensor.from_const([2, 0]), 0), [5, 6, 7])
        [7.0, 5.0]
    """
    return emit(name, ops.take, x, indices, axis)


def concat(x: Sequence[Tensor], dim: int, name: str = "concat") -> Tensor:
    """Concatenate tensors.

    Args:
        x: The tensors, whose shapes may differ only along `dim`.
        dim: The axis to join them along.
        name: The name of the result.

    Examples:
        >>> run(lambda x: op.concat([x, x], 0), [1, 2])
        [1.0, 2.0, 1.0, 2.0]
    """
    return emit(name, ops.concat, x, dim)


def split(
    ary: Tensor, indices_or_sections: int | Sequence[int], axis: int = 0, name: str = "split"
) -> Any:
    """Cut a tensor into parts.

    Args:
        ary: The tensor.
        indices_or_sections: The number of equal parts, or the indices at which to cut.
        axis: The axis to cut along.
        name: The name of the results.

    Returns:
        A tuple of the parts.

    Examples:
        >>> run(lambda x: op.split(x, [1])[1], [1, 2, 3])
        [2.0, 3.0]
    """
    return emit(name, ops.split, ary, indices_or_sections, axis)


def chunk(x: Tensor, chunks: int, dim: int = 0, name: str = "chunk") -> Any:
    """Cut a tensor into equal parts.

    Args:
        x: The tensor.
        chunks: The number of parts.
        dim: The axis to cut along.
        name: The name of the results.

    Returns:
        A tuple of the parts.

    Examples:
        >>> run(lambda x: op.chunk(x, 2)[1], [1, 2, 3, 4])
        [3.0, 4.0]
    """
    return split(x, chunks, dim, name)


def triu(x: Tensor, diagonal: int = 0, name: str = "triu") -> Tensor:
    """Zero the elements below a diagonal of the last two axes.

    Args:
        x: The tensor.
        diagonal: The lowest diagonal to keep. 0 is the main one, and those above it are positive.
        name: The name of the result.

    Examples:
        >>> run(op.triu, [[1, 2], [3, 4]])
        [[1.0, 2.0], [0.0, 4.0]]
    """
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

    Examples:
        >>> run(lambda x: op.pad(x, [1, 2]), [5])
        [0.0, 5.0, 0.0, 0.0]
    """
    return emit(name, ops.nn.pad, x, pad, mode, value)
