"""Elementwise operators, reductions and the matrix product. Operands broadcast as in NumPy."""

from __future__ import annotations

from collections.abc import Sequence

from ... import ops
from ..tensor import Tensor
from .emission import emit

Operand = Tensor | int | float
Axes = int | Sequence[int] | None


def add(a: Operand, b: Operand, name: str = "add") -> Tensor:
    """`a + b`."""
    return emit(name, ops.add, a, b)


def subtract(a: Operand, b: Operand, name: str = "subtract") -> Tensor:
    """`a - b`."""
    return emit(name, ops.subtract, a, b)


def multiply(a: Operand, b: Operand, name: str = "mul") -> Tensor:
    """`a * b`."""
    return emit(name, ops.multiply, a, b)


def divide(a: Operand, b: Operand, name: str = "divide") -> Tensor:
    """`a / b`. A quotient of integers is rounded towards zero."""
    return emit(name, ops.divide, a, b)


def maximum(x1: Operand, x2: Operand, name: str = "maximum") -> Tensor:
    """The greater element of `x1` and `x2`."""
    return emit(name, ops.maximum, x1, x2)


def minimum(x1: Operand, x2: Operand, name: str = "minimum") -> Tensor:
    """The lesser element of `x1` and `x2`."""
    return emit(name, ops.minimum, x1, x2)


def less(a: Operand, b: Operand, name: str = "less") -> Tensor:
    """Whether `a < b`, for each element."""
    return emit(name, ops.less, a, b)


def less_equal(a: Operand, b: Operand, name: str = "less_equal") -> Tensor:
    """Whether `a <= b`, for each element."""
    return emit(name, ops.less_equal, a, b)


def greater(a: Operand, b: Operand, name: str = "greater") -> Tensor:
    """Whether `a > b`, for each element."""
    return emit(name, ops.greater, a, b)


def greater_equal(a: Operand, b: Operand, name: str = "greater_equal") -> Tensor:
    """Whether `a >= b`, for each element."""
    return emit(name, ops.greater_equal, a, b)


def equal(a: Operand, b: Operand, name: str = "equal") -> Tensor:
    """Whether `a == b`, for each element."""
    return emit(name, ops.equal, a, b)


def not_equal(a: Operand, b: Operand, name: str = "not_equal") -> Tensor:
    """Whether `a != b`, for each element."""
    return emit(name, ops.not_equal, a, b)


def where(condition: Tensor, x1: Operand, x2: Operand, name: str = "where") -> Tensor:
    """`x1` where `condition` is true or nonzero, and `x2` elsewhere."""
    return emit(name, ops.where, condition.astype("bool"), x1, x2)


def astype(x: Tensor, dtype: str, name: str = "astype") -> Tensor:
    """`x` converted to `dtype`; `x` itself if it has that dtype."""
    return x if x.dtype == dtype else emit(name, ops.astype, x, dtype)


def negative(x: Tensor, name: str = "neg") -> Tensor:
    """`-x`."""
    return emit(name, ops.negative, x)


def square(x: Tensor, name: str = "square") -> Tensor:
    """`x * x`."""
    return emit(name, ops.square, x)


def sqrt(x: Tensor, name: str = "sqrt") -> Tensor:
    """The square root of `x`."""
    return emit(name, ops.sqrt, x)


def exp(x: Tensor, name: str = "exp") -> Tensor:
    """The exponential of `x`."""
    return emit(name, ops.exp, x)


def log(x: Tensor, name: str = "log") -> Tensor:
    """The natural logarithm of `x`."""
    return emit(name, ops.log, x)


def floor(x: Tensor, name: str = "floor") -> Tensor:
    """`x` rounded down."""
    return emit(name, ops.floor, x)


def tanh(x: Tensor, name: str = "tanh") -> Tensor:
    """The hyperbolic tangent of `x`."""
    return emit(name, ops.tanh, x)


def sigmoid(x: Tensor, name: str = "sigmoid") -> Tensor:
    """`1 / (1 + exp(-x))`."""
    return emit(name, ops.sigmoid, x)


def sum(x: Tensor, axis: Axes = None, keepdims: bool = False, name: str = "sum") -> Tensor:
    """The sum of `x` over `axis` (None: all), which `keepdims` keeps with size 1."""
    return emit(name, ops.sum, x, axis, keepdims)


def max(x: Tensor, axis: Axes = None, keepdims: bool = False, name: str = "max") -> Tensor:
    """The greatest element of `x` over `axis` (None: all), which `keepdims` keeps with size 1."""
    return emit(name, ops.max, x, axis, keepdims)


def min(x: Tensor, axis: Axes = None, keepdims: bool = False, name: str = "min") -> Tensor:
    """The least element of `x` over `axis` (None: all), which `keepdims` keeps with size 1."""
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
    """
    return emit(name, ops.cumsum, data, axis, dtype, bool(exclusive))


def matmul(a: Tensor, b: Tensor, out_dtype: str | None = None, name: str = "matmul") -> Tensor:
    """NumPy's `a @ b`, summed in `out_dtype` if that is given."""
    return emit(name, ops.matmul, a, b, out_dtype)
