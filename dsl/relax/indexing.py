"""NumPy's indexing of Relax values: `x[0]`, `x[:, -1]`, `x[..., None]` and `x[ids]`."""

from __future__ import annotations

import numbers
from contextlib import suppress
from typing import Any, cast

from ... import ops
from ...builder.frames.graph import as_scalar, is_scalar
from ...ir import Diagnostic, DiagnosticError, ShapeError, relax, tir
from ...ir.relax import Expr, ShapeStructInfo, TensorStructInfo, TupleStructInfo
from ...ops.signature import struct_info_of

_END = (1 << 63) - 1
"""A bound that is past the end of any axis."""


def subscript(value: Expr, key: Any) -> Any:
    """`value[key]`: a field of a tuple, a size of a shape, or a part of a tensor."""
    info = relax.UNDEDUCED
    with suppress(DiagnosticError):  # Normalising the value reports that, at its own place.
        info = struct_info_of(value)
    key = key.value if isinstance(key, tir.IntImm) else key
    is_number = isinstance(key, numbers.Integral)
    if isinstance(info, ShapeStructInfo) and info.values is not None:
        return info.values[key]
    if isinstance(info, TensorStructInfo):
        return _of_tensor(value, info, key if type(key) is tuple else (key,))
    if info is relax.UNDEDUCED and not is_number:
        return _of_tensor(value, TensorStructInfo(), key if type(key) is tuple else (key,))
    if isinstance(info, TupleStructInfo):
        if isinstance(key, slice):
            positions = range(len(info.fields))[key]
            return relax.Tuple([relax.TupleGetItem(value, each) for each in positions])
        if is_number and key < 0:
            key += len(info.fields)
    return relax.TupleGetItem(value, cast(int, key))


def _of_tensor(tensor: Expr, info: TensorStructInfo, keys: tuple[Any, ...]) -> Expr:
    keys = tuple(as_scalar(key) if is_scalar(key) else key for key in keys)
    _check(keys, info)
    # Axes after `...` count from the end, so the rank need not be known.
    split = next((i for i, key in enumerate(keys) if key is Ellipsis), len(keys))
    before, after = keys[:split], keys[split + 1 :]
    leading, trailing = ([key for key in part if key is not None] for part in (before, after))
    by_axis = dict(enumerate(leading)) | dict(enumerate(trailing, -len(trailing)))
    bounds = [
        (axis, *_bounds(key))
        for axis, key in by_axis.items()
        if isinstance(key, slice)
        and any(part is not None for part in (key.start, key.stop, key.step))
    ]
    if bounds:
        tensor = ops.strided_slice(tensor, *zip(*bounds, strict=True))
    # Working outwards from `...` keeps the numbers of the remaining axes valid.
    for part, sign in ((before, 1), (after[::-1], -1)):
        position = sum(key is not None for key in part)
        for key in reversed(part):
            position -= key is not None
            axis = position if sign > 0 else -1 - position
            if key is None:
                tensor = ops.expand_dims(tensor, [axis])
            elif not isinstance(key, slice):
                tensor = ops.take(tensor, _index(key, info, axis), axis)
    return tensor


def _check(keys: tuple[Any, ...], info: TensorStructInfo) -> None:
    if sum(key is Ellipsis for key in keys) > 1:
        raise ShapeError("an index can hold `...` only once")
    count = sum(key is not None and key is not Ellipsis for key in keys)
    if info.ndim != -1 and count > info.ndim:
        raise ShapeError(f"{count} indices are too many for {info!r}, which has {info.ndim} axes")
    picks = [i for i, key in enumerate(keys) if not isinstance(key, (slice, type(None), type(...)))]
    arrays = [keys[i] for i in picks if not isinstance(keys[i], (numbers.Integral, tir.PrimExpr))]
    # With a slice between an array and another index, NumPy and PyTorch order the axes differently.
    if len(arrays) > 1 or (arrays and picks[-1] - picks[0] >= len(picks)):
        message = "an index can hold one tensor or list, with any integers directly beside it"
        raise ShapeError(Diagnostic(message, help="index in two steps, or use R.index_tensor"))


def _bounds(key: slice) -> tuple[Any, Any, Any]:
    start, stop, step = (
        as_scalar(part) if isinstance(part, Expr) else part
        for part in (key.start, key.stop, key.step)
    )
    step = 1 if step is None else step
    if not isinstance(step, (int, tir.IntImm)) and (start is None or stop is None):
        raise ShapeError("a slice with a symbolic step needs both of its bounds")
    first, last = (
        (_END, -_END) if isinstance(step, (int, tir.IntImm)) and int(step) < 0 else (0, _END)
    )
    return first if start is None else start, last if stop is None else stop, step


def _index(key: Any, info: TensorStructInfo, axis: int) -> Expr:
    if isinstance(key, numbers.Integral) and not isinstance(key, bool):
        key = int(key)
        size = None if info.dims is None else info.dims[axis]
        if isinstance(size, tir.IntImm) and not -size.value <= key < size.value:
            raise ShapeError(f"the index {key} is outside an axis of size {size.value}")
        return relax.PrimValue(key)
    index = relax.as_expr(key) if isinstance(key, (Expr, tir.PrimExpr)) else relax.const(key)
    if getattr(struct_info_of(index), "dtype", "") == "bool":
        help = "choose between values with R.where(mask, x, y), or find positions with R.nonzero"
        raise ShapeError(Diagnostic("a tensor cannot be indexed by a mask", help=help))
    return index
