"""Check values against struct info and buffers, and read symbolic sizes from them."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from ..ir import dtype_info, find_all, relax, tir
from ..ir.dtype import integer_range
from ..runtime.tensors import host_array
from ..runtime.values import ShapeTuple
from .errors import InterpreterError
from .expressions import Evaluator
from .memory import Pointer
from .scalars import Value, convert


def as_array(value: Any, what: str) -> np.ndarray:
    """A tensor as an array that shares its memory."""
    if hasattr(value, "__array__") or hasattr(value, "__dlpack__"):
        return host_array(value)
    raise InterpreterError(f"{what} must be a tensor, not {type(value).__name__}")


def as_scalar(value: Any, dtype: str, what: str) -> Value:
    """A number as a scalar of `dtype`, or for a handle the pointer to a tensor's memory."""
    info = dtype_info(dtype)
    if info.kind == "handle":
        return Pointer.to(host_array(value)) if hasattr(value, "__array__") else value
    if info.is_vector:
        return convert(value, dtype)
    number: Any = value.item() if isinstance(value, np.generic) else value
    if not issubclass(type(number), Real if info.is_float else Integral):
        raise InterpreterError(
            f"{what} must be a scalar of dtype {dtype}, not {type(value).__name__}"
        )
    if not info.is_float and not integer_range(dtype)[0] <= number <= integer_range(dtype)[1]:
        raise InterpreterError(f"{what} is {number}, which does not fit in {dtype}")
    return convert(number, dtype)


class Matcher:
    """Match several values together, since one may define a size that an earlier one uses."""

    def __init__(self, values: dict[Any, Value]) -> None:
        self._values = values
        self._pending: list[tuple[tir.PrimExpr, Any, str]] = []

    def finish(self) -> None:
        """Solve the sizes that have one unknown, such as `2 * n + 1`, and then compare all."""
        while any(self._solve(expr, actual, what) for expr, actual, what in self._pending):
            continue
        evaluator = Evaluator(self._values)
        for expr, actual, what in self._pending:
            expected = evaluator.evaluate(expr)
            if expected != actual and not (expected != expected and actual != actual):
                symbolic = f"{expr.name} = " if isinstance(expr, tir.Var) else ""
                raise InterpreterError(f"{what} must be {symbolic}{expected}, not {actual}")

    def _solve(self, size: tir.PrimExpr, actual: Any, what: str) -> bool:
        if isinstance(size, (tir.IntImm, tir.Var)):
            return False
        unknowns = [var for var in find_all(size, tir.Var) if var not in self._values]
        if len(unknowns) != 1:
            return False
        (var,) = unknowns
        at_zero, at_one = (
            int(Evaluator({**self._values, var: convert(guess, var.dtype)}).evaluate(size))
            for guess in (0, 1)
        )
        solution = (int(actual) - at_zero) // (at_one - at_zero or 1)
        self._values[var] = as_scalar(solution, var.dtype, what)
        return True

    def match(self, info: relax.StructInfo, value: Any, what: str) -> Any:
        """`value` in the interpreter's own form, if it is of the kind that `info` describes."""
        match info:
            case relax.TensorStructInfo():
                array = np.asarray(as_array(value, what), order="C")
                self._match_dtype(info.dtype, array, what)
                self._match_sizes(self._sizes_of(info), info.ndim, array.shape, what)
                return array
            case relax.ShapeStructInfo():
                if not isinstance(value, Sequence) or not all(
                    isinstance(s, Integral) for s in value
                ):
                    raise InterpreterError(f"{what} must be a shape, not {type(value).__name__}")
                shape = ShapeTuple(value)
                self._match_sizes(info.values, info.ndim, shape, what)
                return shape
            case relax.PrimStructInfo():
                scalar = as_scalar(value, info.dtype, what)
                if info.value is not None:
                    self._match_size(info.value, scalar, what)
                return scalar
            case relax.TupleStructInfo(fields=fields):
                if not isinstance(value, (tuple, list)) or len(value) != len(fields):
                    raise InterpreterError(f"{what} must be a tuple of {len(fields)} values")
                return tuple(
                    self.match(field, item, f"field {position} of {what}")
                    for position, (field, item) in enumerate(zip(fields, value, strict=True))
                )
            case relax.FuncStructInfo() if not callable(value):
                raise InterpreterError(f"{what} must be a function, not {type(value).__name__}")
        return value

    def match_buffer(self, buffer: tir.Buffer, array: np.ndarray, what: str) -> None:
        """Point `buffer` at `array`. The lanes of a vector dtype are the array's last axis."""
        info = dtype_info(buffer.dtype)
        lanes = (tir.const(info.lanes),) if info.is_vector else ()
        sizes = (*buffer.shape, *lanes)
        self._match_dtype(info.scalar, array, what)
        self._match_sizes(sizes, len(sizes), array.shape, what)
        for axis, stride in enumerate(buffer.strides):
            # NumPy's stride is arbitrary for an axis with fewer than two elements.
            if (array.size and array.shape[axis] > 1) or isinstance(stride, tir.Var):
                actual = array.strides[axis] // info.itemsize
                self._match_size(stride, actual, f"stride {axis} of {what}")
        if isinstance(buffer.elem_offset, tir.Var):
            self._match_size(buffer.elem_offset, 0, f"the offset of {what}")
        self._values[buffer.data] = Pointer.to(array)

    def _sizes_of(self, info: relax.TensorStructInfo) -> Sequence[tir.PrimExpr] | None:
        if isinstance(info.shape, relax.Var) and info.shape in self._values:
            return [tir.const(size, "int64") for size in self._values[info.shape]]
        return info.dims

    def _match_dtype(self, dtype: str, array: np.ndarray, what: str) -> None:
        if dtype and array.dtype.name != dtype:
            raise InterpreterError(f"{what} must have dtype {dtype}, not {array.dtype.name}")

    def _match_sizes(
        self, sizes: Sequence[tir.PrimExpr] | None, ndim: int, shape: tuple[int, ...], what: str
    ) -> None:
        ndim = ndim if sizes is None else len(sizes)
        if ndim not in (-1, len(shape)):
            raise InterpreterError(f"{what} must have {ndim} axes, but its shape is {shape}")
        for axis, size in enumerate(sizes or ()):
            self._match_size(size, shape[axis], f"axis {axis} of {what}")

    def _match_size(self, size: tir.PrimExpr, actual: Any, what: str) -> None:
        if isinstance(size, tir.Var) and size not in self._values:
            self._values[size] = as_scalar(actual, size.dtype, what)
        else:
            self._pending.append((size, actual, what))
