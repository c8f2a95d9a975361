"""Elementwise operators, reductions and the matrix product. Operands broadcast as in NumPy."""

from __future__ import annotations

from collections.abc import Sequence

from ... import ops
from ..tensor import Tensor
from .emission import emit

Operand = Tensor | int | float
Axes = int | Sequence[int] | None


def add(a: Operand, b: Operand, name: str = "add") -> Tensor:
    """Compute `a + b` for each pair of elements.

    Args:
        a: A tensor, a number or a symbolic size.
        b: Another, which is broadcast against `a`.
        name: The name of the result.

    Examples:
        >>> run(lambda x: op.add(x, 1), [1, 2])
        [2.0, 3.0]
    """
    return emit(name, ops.add, a, b)


def subtract(a: Operand, b: Operand, name: str = "subtract") -> Tensor:
    """Compute `a - b` for each pair of elements.

    Args:
        a: A tensor, a number or a symbolic size.
        b: Another, which is broadcast against `a`.
        name: The name of the result.
    """
    return emit(name, ops.subtract, a, b)


def multiply(a: Operand, b: Operand, name: str = "mul") -> Tensor:
    """Compute `a * b` for each pair of elements.

    Args:
        a: A tensor, a number or a symbolic size.
        b: Another, which is broadcast against `a`.
        name: The name of the result.
    """
    return emit(name, ops.multiply, a, b)


def divide(a: Operand, b: Operand, name: str = "divide") -> Tensor:
    """Compute `a / b` for each pair of elements. Integer quotients are rounded towards zero.

    Args:
        a: A tensor, a number or a symbolic size.
        b: Another, which is broadcast against `a`.
        name: The name of the result.
    """
    return emit(name, ops.divide, a, b)


def maximum(x1: Operand, x2: Operand, name: str = "maximum") -> Tensor:
    """Take the greater of each pair of elements.

    Args:
        x1: A tensor, a number or a symbolic size.
        x2: Another, which is broadcast against `x1`.
        name: The name of the result.
    """
    return emit(name, ops.maximum, x1, x2)


def minimum(x1: Operand, x2: Operand, name: str = "minimum") -> Tensor:
    """Take the lesser of each pair of elements.

    Args:
        x1: A tensor, a number or a symbolic size.
        x2: Another, which is broadcast against `x1`.
        name: The name of the result.
    """
    return emit(name, ops.minimum, x1, x2)


def less(a: Operand, b: Operand, name: str = "less") -> Tensor:
    """Test `a < b` for each pair of elements.

    Args:
        a: A tensor, a number or a symbolic size.
        b: Another, which is broadcast against `a`.
        name: The name of the result.
    """
    return emit(name, ops.less, a, b)


def less_equal(a: Operand, b: Operand, name: str = "less_equal") -> Tensor:
    """Test `a <= b` for each pair of elements.

    Args:
        a: A tensor, a number or a symbolic size.
        b: Another, which is broadcast against `a`.
        name: The name of the result.
    """
    return emit(name, ops.less_equal, a, b)


def greater(a: Operand, b: Operand, name: str = "greater") -> Tensor:
    """Test `a > b` for each pair of elements.

    Args:
        a: A tensor, a number or a symbolic size.
        b: Another, which is broadcast against `a`.
        name: The name of the result.
    """
    return emit(name, ops.greater, a, b)


def greater_equal(a: Operand, b: Operand, name: str = "greater_equal") -> Tensor:
    """Test `a >= b` for each pair of elements.

    Args:
        a: A tensor, a number or a symbolic size.
        b: Another, which is broadcast against `a`.
        name: The name of the result.
    """
    return emit(name, ops.greater_equal, a, b)


def equal(a: Operand, b: Operand, name: str = "equal") -> Tensor:
    """Test `a == b` for each pair of elements.

    Args:
        a: A tensor, a number or a symbolic size.
        b: Another, which is broadcast against `a`.
        name: The name of the result.
    """
    return emit(name, ops.equal, a, b)


def not_equal(a: Operand, b: Operand, name: str = "not_equal") -> Tensor:
    """Test `a != b` for each pair of elements.

    Args:
        a: A tensor, a number or a symbolic size.
        b: Another, which is broadcast against `a`.
        name: The name of the result.
    """
    return emit(name, ops.not_equal, a, b)


def where(condition: Tensor, x1: Operand, x2: Operand, name: str = "where") -> Tensor:
    """Choose each element from one of two operands.

    Args:
        condition: A tensor that is true or nonzero where `x1` is chosen.
        x1: A tensor, a number or a symbolic size.
        x2: Another, which is broadcast against `x1`.
        name: The name of the result.

    Examples:
        >>> run(lambda x: op.where(x > 0, x, 0), [-1, 2])
        [0.0, 2.0]
    """
    return emit(name, ops.where, condition.astype("bool"), x1, x2)


def astype(x: Tensor, dtype: str, name: str = "astype") -> Tensor:
    """Convert a tensor's elements to another type.

    Args:
        x: The tensor.
        dtype: The new type. If `x` has it already, `x` itself is returned.
        name: The name of the result.
    """
    return x if x.dtype == dtype else emit(name, ops.astype, x, dtype)


def negative(x: Tensor, name: str = "neg") -> Tensor:
    """Compute `-x` for each element.

    Args:
        x: The tensor.
        name: The name of the result.
    """
    return emit(name, ops.negative, x)


def square(x: Tensor, name: str = "square") -> Tensor:
    """Compute `x * x` for each element.

    Args:
        x: The tensor.
        name: The name of the result.
    """
    return emit(name, ops.square, x)


def sqrt(x: Tensor, name: str = "sqrt") -> Tensor:
    """Compute the square root of each element.

    Args:
        x: The tensor.
        name: The name of the result.
    """
    return emit(name, ops.sqrt, x)


def exp(x: Tensor, name: str = "exp") -> Tensor:
    """Compute the exponential of each element.

    Args:
        x: The tensor.
        name: The name of the result.
    """
    return emit(name, ops.exp, x)


def log(x: Tensor, name: str = "log") -> Tensor:
    """Compute the natural logarithm of each element.

    Args:
        x: The tensor.
        name: The name of the result.
    """
    return emit(name, ops.log, x)


def floor(x: Tensor, name: str = "floor") -> Tensor:
    """Compute the floor of each element.

    Args:
        x: The tensor.
        name: The name of the result.
    """
    return emit(name, ops.floor, x)


def tanh(x: Tensor, name: str = "tanh") -> Tensor:
    """Compute the hyperbolic tangent of each element.

    Args:
        x: The tensor.
        name: The name of the result.
    """
    return emit(name, ops.tanh, x)


def sigmoid(x: Tensor, name: str = "sigmoid") -> Tensor:
    """Compute `1 / (1 + exp(-x))` for each element.

    Args:
        x: The tensor.
        name: The name of the result.
    """
    return emit(name, ops.sigmoid, x)


def sum(x: Tensor, axis: Axes = None, keepdims: bool = False, name: str = "sum") -> Tensor:
    """Add up the elements along some axes.

    Args:
        x: The tensor.
        axis: The axis or the axes to reduce; all of them by default.
        keepdims: Whether the reduced axes stay, with size 1.
        name: The name of the result.

    Examples:
        >>> run(lambda x: op.sum(x, axis=1), [[1, 2], [3, 4]])
        [3.0, 7.0]
    """
    return emit(name, ops.sum, x, axis, keepdims)


def max(x: Tensor, axis: Axes = None, keepdims: bool = False, name: str = "max") -> Tensor:
    """Find the greatest element along some axes.

    Args:
        x: The tensor.
        axis: The axis or the axes to reduce; all of them by default.
        keepdims: Whether the reduced axes stay, with size 1.
        name: The name of the result.
    """
    return emit(name, ops.max, x, axis, keepdims)


def min(x: Tensor, axis: Axes = None, keepdims: bool = False, name: str = "min") -> Tensor:
    """Find the least element along some axes.

    Args:
        x: The tensor.
        axis: The axis or the axes to reduce; all of them by default.
        keepdims: Whether the reduced axes stay, with size 1.
        name: The name of the result.
    """
    return emit(name, ops.min, x, axis, keepdims)


def cumsum(
    data: Tensor,
    axis: int | None = None,
    dtype: str | None = None,
    exclusive: bool | None = None,
    name: str = "cumsum",
) -> Tensor:
    """The running sum of `data`.

    Args:
        data: The terms.
        axis: The axis to sum along; None flattens `data`.
        dtype: The dtype of the sums, by default that of `data`.
        exclusive: Whether each sum leaves out the element at its own position.
        name: The name of the result.

    Examples:
        >>> run(op.cumsum, [1, 2, 3])
        [1.0, 3.0, 6.0]
    """
    return emit(name, ops.cumsum, data, axis, dtype, bool(exclusive))


def matmul(a: Tensor, b: Tensor, out_dtype: str | None = None, name: str = "matmul") -> Tensor:
    """Multiply matrices, broadcasting their leading axes as NumPy does.

    Args:
        a: The left operand.
        b: The right operand.
        out_dtype: The dtype of the sums and of the result, by default that of the operands.
        name: The name of the result.

    Examples:
        >>> run(lambda x: op.matmul(x, x), [[1, 1], [0, 1]])
        [[1.0, 2.0], [0.0, 1.0]]
    """
    return emit(name, ops.matmul, a, b, out_dtype)
