"""NumPy-style broadcasting for tensor expressions, including sizes that may be 1 at run time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ...analysis.arith import can_prove_equal
from ...ir import ShapeError, tir
from .stages import checked, compute
from .tensor import Check, Tensor

Shape = Sequence[tir.PrimExpr]


def same_size(a: tir.PrimExpr, b: tir.PrimExpr) -> bool:
    """Whether two sizes are known to be equal."""
    if isinstance(a, tir.IntImm) and isinstance(b, tir.IntImm):
        return a.value == b.value
    return a is b or can_prove_equal(a, b)


def same_shape(a: Shape | None, b: Shape | None) -> bool:
    """Whether two shapes are known, and known to be equal."""
    return a is not None and b is not None and len(a) == len(b) and all(map(same_size, a, b))


def broadcast_shape(shapes: Sequence[Shape]) -> tuple[list[tir.PrimExpr], list[Check]]:
    """Return the broadcast shape of `shapes`, and the run-time checks that it needs."""
    result: list[tir.PrimExpr] = []
    checks: list[Check] = []
    for axis in range(-max(map(len, shapes)), 0):
        size, *others = [shape[axis] for shape in shapes if len(shape) >= -axis]
        for other in others:
            if tir.is_const(size, 1):
                size = other
            elif not (tir.is_const(other, 1) or same_size(size, other)):
                fits = tir.logical_or(size == other, size == 1, other == 1)
                if tir.is_const(fits, 0):
                    raise ShapeError(f"cannot broadcast the sizes {size!r} and {other!r}")
                checks.append(Check(fits, f"the sizes of axis {axis} cannot be broadcast"))
                constants = [each for each in (size, other) if isinstance(each, tir.IntImm)]
                size = constants[0] if constants else tir.select(size == 1, other, size)
        result.append(size)
    return result, checks


def broadcast_indices(shape: Shape, to_shape: Shape, indices: Shape) -> list[Any]:
    """Map `indices` into `to_shape` to the indices into a broadcast operand of `shape`."""
    skipped = len(to_shape) - len(shape)
    return [
        _broadcast_index(*each)
        for each in zip(shape, to_shape[skipped:], indices[skipped:], strict=True)
    ]


def _broadcast_index(size: tir.PrimExpr, to_size: tir.PrimExpr, index: tir.PrimExpr) -> Any:
    if same_size(size, to_size):
        return index
    if isinstance(size, tir.IntImm):
        return 0 if size.value == 1 else index
    return tir.minimum(index, size - 1)


def broadcast_map(element: Callable[..., Any], operands: Sequence[Any], name: str) -> Tensor:
    """Apply `element` to the matching elements of tensors and scalars."""
    shape, checks = broadcast_shape([x.shape if isinstance(x, Tensor) else () for x in operands])

    def load(x: Any, indices: Shape) -> Any:
        return x(*broadcast_indices(x.shape, shape, indices)) if isinstance(x, Tensor) else x

    result = compute(shape, lambda *indices: element(*[load(x, indices) for x in operands]), name)
    return checked(result, *checks)
