"""Helpers for the operators' struct-info inference: axes, dtypes, broadcasting and size checks.

A condition that cannot be decided for symbolic sizes is collected while the operator is lowered,
and becomes a run-time check at the start of the kernel.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import reduce
from typing import Any

from ..analysis.arith import Analyzer, can_prove, provably_different, simplify
from ..builder.te import Check
from ..builder.te.broadcast import same_size
from ..ir import Diagnostic, ShapeError, dtype_info, find_all, structural_equal, tir
from ..ir.relax import Operator, PrimStructInfo, TensorStructInfo, TupleStructInfo

Dims = tuple[tir.PrimExpr, ...]

ZERO, ONE = tir.IntImm("int64", 0), tir.IntImm("int64", 1)

_open_conditions: ContextVar[list[Check] | None] = ContextVar("open_conditions", default=None)


@contextmanager
def collect_conditions() -> Iterator[list[Check]]:
    """Collect the conditions that `require` can neither prove nor refute."""
    conditions: list[Check] = []
    token = _open_conditions.set(conditions)
    try:
        yield conditions
    finally:
        _open_conditions.reset(token)


def is_collecting_conditions() -> bool:
    return _open_conditions.get() is not None


def _refuse(op: Operator, problem: str, values: Sequence[Any], help: str = "") -> ShapeError:
    return ShapeError(Diagnostic(f"R.{op.name} {problem.format(*map(show, values))}", help=help))


def show(value: Any) -> str:
    """Format a size, a shape or the shape of some struct info for an error message."""
    if isinstance(value, TensorStructInfo) and value.dims is not None:
        value = value.dims
    if isinstance(value, (tuple, list)):
        return f"({', '.join(map(show, value))}{',' * (len(value) == 1)})"
    return str(value.value) if isinstance(value, tir.IntImm) else str(value)


def require(op: Operator, condition: Any, problem: str, *values: Any, help: str = "") -> None:
    """Require `condition`, at compile time if it can be decided, or else at run time.

    The error message is "R.name `problem`". `values` fill the `{}` of `problem`, so that nothing is
    formatted unless there is an error.
    """
    condition = tir.convert(condition)
    if tir.is_const(condition, 1):
        return
    if tir.is_const(condition, 0) or can_prove(tir.logical_not(condition)):
        raise _refuse(op, problem, values, help)
    _leave_open(op, condition, problem, values)


def require_equal(op: Operator, a: Any, b: Any, problem: str, *values: Any, help: str = "") -> None:
    """Require two sizes to be equal, as `require` does."""
    a, b = tir.cast(a, "int64"), tir.cast(b, "int64")
    if same_size(a, b):
        return
    if provably_different(a, b):
        raise _refuse(op, problem, values, help)
    _leave_open(op, a == b, problem, values)


def require_same_sizes(
    op: Operator,
    first: Iterable[Any] | None,
    second: Iterable[Any] | None,
    problem: str,
    *values: Any,
) -> None:
    """Require two shapes to be equal along the axes that both have, if both are known."""
    for one, other in zip(first or (), second or (), strict=False):
        require_equal(op, one, other, problem, *values)


def require_broadcasts(
    op: Operator,
    shape: Sequence[Any] | None,
    goal: Sequence[Any] | None,
    problem: str,
    *values: Any,
) -> None:
    """Require `shape` to broadcast to `goal`: each size, from the last, is 1 or equal."""
    for size, wanted in zip(reversed(shape or ()), reversed(goal or ()), strict=False):
        if not (tir.is_const(size, 1) or same_size(size, wanted)):
            require(op, tir.logical_or(size == 1, size == wanted), problem, *values)


def _leave_open(op: Operator, condition: tir.PrimExpr, problem: str, values: Sequence[Any]) -> None:
    conditions = _open_conditions.get()
    if conditions is None or can_prove(condition):
        return
    check = Check(condition, f"R.{op.name} {problem.format(*map(show, values))}")
    if not any(structural_equal(condition, other.condition) for other in conditions):
        conditions.append(check)


def require_rank(op: Operator, info: TensorStructInfo, ndim: int, what: str = "its input") -> None:
    if info.ndim not in (-1, ndim):
        raise _refuse(op, f"needs {what} to have {ndim} axes, not {info.ndim}", ())


def require_min_rank(op: Operator, info: TensorStructInfo, ndim: int) -> None:
    if 0 <= info.ndim < ndim:
        raise _refuse(op, f"needs a tensor of at least {ndim} axes, not {info.ndim}", ())


def require_kind(
    op: Operator, info: TensorStructInfo | PrimStructInfo, kinds: str, what: str = "its input"
) -> None:
    """Reject a known dtype whose kind is not among `kinds`, such as "int uint"."""
    if info.dtype and dtype_info(info.dtype).kind not in kinds.split():
        expected = " or ".join(kinds.split())
        problem = f"needs {what} to have a dtype of kind {expected}, not {info.dtype}"
        raise _refuse(op, problem, (), "convert it with R.astype")


def require_float(op: Operator, info: TensorStructInfo, what: str = "its input") -> None:
    require_kind(op, info, "float", what)


def require_integer(
    op: Operator, info: TensorStructInfo | PrimStructInfo, what: str = "its indices"
) -> None:
    require_kind(op, info, "int uint", what)


def common_dtype(op: Operator, *infos: TensorStructInfo | PrimStructInfo) -> str:
    """Return the dtype that all `infos` must share, or "" if any of them is unknown."""
    known = list(dict.fromkeys([each.dtype for each in infos if each.dtype]))
    if len(known) > 1:
        problem = f"needs operands of one dtype, not {' and '.join(known)}"
        raise _refuse(op, problem, (), "convert one with R.astype")
    return known[0] if all(each.dtype for each in infos) else ""


def tensor_fields(op: Operator, info: TupleStructInfo) -> list[TensorStructInfo]:
    """The fields of a tuple that must hold one or more tensors."""
    tensors = [each for each in info.fields if isinstance(each, TensorStructInfo)]
    if not tensors or len(tensors) != len(info.fields):
        raise _refuse(op, "needs a tuple of one or more tensors, not {}", (info,))
    return tensors


def normalize_axis(op: Operator, axis: int, ndim: int) -> int:
    """Convert an axis that may be negative to one counted from the front.

    The rank must be known, so `infer` does not call this if `ndim` is -1.
    """
    if not -ndim <= axis < ndim:
        raise _refuse(op, f"cannot use axis {axis} of a tensor with {ndim} axes", ())
    return axis % ndim


def normalize_axes(op: Operator, axes: Iterable[int] | None, ndim: int) -> list[int]:
    """Normalise distinct axes, keeping their order. None means all axes."""
    if axes is None:
        return list(range(ndim))
    counted = [normalize_axis(op, axis, ndim) for axis in axes]
    if len(set(counted)) != len(counted):
        raise _refuse(op, "is given an axis twice in {}", (list(axes),))
    return counted


def tensor_info(dims: Iterable[Any] | None, dtype: str, ndim: int = -1) -> TensorStructInfo:
    """Build the struct info of a tensor from `dims`, which are simplified, or else from `ndim`."""
    if dims is None:
        return TensorStructInfo(None, dtype, ndim=ndim)
    return TensorStructInfo([simplify_size(size) for size in dims], dtype)


def analyzer_of_sizes(*sizes: tir.PrimExpr) -> Analyzer:
    """Make an analyzer that assumes every variable in `sizes` to be non-negative."""
    analyzer = Analyzer()
    analyzer.assume_sizes(find_all(sizes, tir.Var))
    return analyzer


def simplify_size(size: Any) -> Any:
    return simplify(size) if isinstance(size, tir.BinaryOp | tir.Select | tir.Call) else size


def with_dtype(info: TensorStructInfo, dtype: str) -> TensorStructInfo:
    return info if info.dtype == dtype else info.replace(dtype=dtype)


def product(dims: Iterable[Any]) -> tir.PrimExpr:
    return reduce(tir.multiply, dims, ONE)


def as_int(size: tir.PrimExpr) -> int:
    """The value of a size that must be a constant."""
    if not isinstance(size, tir.IntImm):
        raise ShapeError(f"expected a constant size, not {size!r}")
    return size.value


def replaced(items: Sequence[Any], position: int, *values: Any) -> list[Any]:
    """Replace the item at `position` with any number of `values`."""
    return [*items[:position], *values, *items[position + 1 :]]


def broadcast_dims(op: Operator, *shapes: Dims) -> Dims | None:
    """Return the broadcast shape of `shapes`, or None if it is known only at run time."""
    result: list[tir.PrimExpr] = []
    settled = True
    for axis in range(-max(map(len, shapes)), 0):
        size, *others = [shape[axis] for shape in shapes if len(shape) >= -axis]
        for other in others:
            if tir.is_const(size, 1):
                size = other
            elif not (tir.is_const(other, 1) or same_size(size, other)):
                if isinstance(size, tir.IntImm) and isinstance(other, tir.IntImm):
                    listed = " and ".join(["{}"] * len(shapes))
                    problem = f"cannot broadcast the shapes {listed}: {{}} and {{}} differ"
                    raise _refuse(op, problem, (*shapes, size, other))
                settled = False
        result.append(size)
    return tuple(result) if settled else None


def broadcast_info(
    op: Operator, infos: Sequence[TensorStructInfo | PrimStructInfo], dtype: str
) -> TensorStructInfo:
    """Return the struct info of the broadcast of `infos`, with `dtype`. A scalar has rank 0."""
    tensors = [each for each in infos if isinstance(each, TensorStructInfo) and each.ndim != 0]
    if not tensors:
        return TensorStructInfo((), dtype)
    if all(each.shape is tensors[0].shape is not None for each in tensors):
        return with_dtype(tensors[0], dtype)
    ranks = [each.ndim for each in tensors]
    shapes = [dims for each in tensors if (dims := each.dims) is not None]
    dims = broadcast_dims(op, *shapes) if len(shapes) == len(tensors) else None
    return TensorStructInfo(dims, dtype, ndim=-1 if -1 in ranks else max(ranks))
