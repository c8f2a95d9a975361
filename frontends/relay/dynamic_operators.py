"""Converters of Relay's `dyn.` operators, whose sizes and other options are tensor operands."""

from __future__ import annotations

from typing import Any

from ... import ops
from ...builder import BlockBuilder
from ...ir import relax, tir
from ...ops.legalization import sizes_from_tensor
from ...ops.rules import as_int
from ..composite_ops import resolved_shape
from . import tensor_operators
from .shapes import dims, dtype_of
from .tensor_operators import Converter


def _sizes(builder: BlockBuilder, vector: Any) -> relax.ShapeExpr:
    if isinstance(vector, relax.Constant):
        return relax.ShapeExpr(vector.data.numpy().tolist())
    (count,) = dims(vector)
    return relax.ShapeExpr(sizes_from_tensor(builder, vector.astype("int64"), as_int(count)))


def _vector(sizes: Any) -> Any:
    return ops.shape_to_tensor(relax.ShapeExpr(sizes))


def _reshape(
    builder: BlockBuilder, data: Any, shape: Any, *, newshape: Any = (), allowzero: Any = False
) -> Any:
    if isinstance(shape, relax.Constant):
        wanted = shape.data.numpy().tolist()
        reshape = tensor_operators.CONVERTERS["reshape"]
        return reshape(builder, data, newshape=wanted, allowzero=allowzero)
    sizes = builder.emit(resolved_shape(data, shape.astype("int64"), bool(allowzero)))
    return ops.reshape(data, _sizes(builder, sizes))


def _strided_slice(
    builder: BlockBuilder, data: Any, *bounds: Any, slice_mode: str = "end", **_: Any
) -> Any:
    """The bounds are those of the first axes. The others keep their sizes."""
    count, sizes = as_int(dims(bounds[0])[0]), dims(data)
    begin, end, strides = (each.astype("int64") for each in bounds)
    if slice_mode == "size":
        end = ops.where(end < 0, _vector(sizes[:count]), begin + end)
        strides = ops.ones_like(strides)
    if rest := sizes[count:]:
        whole = [0] * len(rest), rest, [1] * len(rest)
        pairs = zip((begin, end, strides), whole, strict=True)
        begin, end, strides = (ops.concat([given, _vector(more)]) for given, more in pairs)
    sliced = builder.emit(ops.dynamic_strided_slice(data, begin, end, strides))
    named = [*(tir.Var("size", "int64") for _ in range(count)), *rest]
    return builder.match_cast(sliced, relax.TensorStructInfo(named, dtype_of(data)))


def _filled(value: int) -> Converter:
    def convert(builder: BlockBuilder, sizes: Any, *, dtype: str, shape: Any = None) -> Any:
        return ops.full(_sizes(builder, sizes), value, dtype)

    return convert


def _full(
    builder: BlockBuilder, value: Any, sizes: Any, *, dtype: str = "", shape: Any = None
) -> Any:
    return ops.full(_sizes(builder, sizes), value, dtype or dtype_of(value))


def _broadcast_to(builder: BlockBuilder, data: Any, sizes: Any, **_: Any) -> Any:
    return ops.broadcast_to(data, _sizes(builder, sizes))


CONVERTERS: dict[str, Converter] = {
    "dyn.broadcast_to": _broadcast_to,
    "dyn.full": _full,
    "dyn.ones": _filled(1),
    "dyn.reshape": _reshape,
    "dyn.strided_slice": _strided_slice,
    "dyn.zeros": _filled(0),
}
