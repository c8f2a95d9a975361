"""Converters of the operators that create tensors, such as `Constant`, `Range` and `OneHot`."""

from __future__ import annotations

from typing import Any

from .... import ops
from ....ir import dtype_info, relax
from ....ir.relax import Expr
from ..errors import ONNXError
from ..loading import dtype_of
from ..node import Node


def Constant(node: Node, **forms: Any) -> Expr:
    ((form, value),) = forms.items()
    if isinstance(value, Expr):
        return value
    if "string" in form:
        raise ONNXError("tensors of the ONNX type STRING are not supported")
    return relax.const(value, "float32" if "float" in form else "int64")


def ConstantOfShape(node: Node, shape: Expr, *, value: Expr | None = None) -> Expr:
    fill = node.emit(node.reshape(value or relax.const(0.0), []))
    sizes = node.sizes(shape)
    return ops.broadcast_to(fill, sizes) if node.is_known(shape) else ops.full(sizes, fill)


def EyeLike(node: Node, x: Expr, *, k: int, dtype: int | None = None) -> Expr:
    return ops.eye(*node.dims(x), k, dtype_of(dtype) if dtype else node.dtype(x))


def Range(node: Node, start: Expr, limit: Expr, delta: Expr, *, stash_type: int = 1) -> Expr:
    dtype = node.dtype(start)
    is_float = dtype_info(dtype).is_float
    if not is_float and node.is_known(start, limit, delta):
        return ops.arange(*[node.sizes(each)[0] for each in (start, limit, delta)], dtype)
    wide = "float64" if is_float else "int64"
    first, last, step = (node.scalar(each, wide) for each in (start, limit, delta))
    steps = (
        ops.ceil((last - first) / step).astype("int64") if is_float else -((first - last) // step)
    )
    (count,) = node.sizes(ops.maximum(steps, 0))
    return (first + ops.arange(count, dtype=wide) * step).astype(dtype)


def OneHot(node: Node, indices: Expr, depth: Expr, values: Expr, *, axis: int) -> Expr:
    depth, indices = node.scalar(depth), indices.astype("int64")
    rank = node.rank(indices) + 1
    classes = node.along(ops.arange(*node.sizes(depth)), axis, rank)
    if node.version >= 11:
        indices = ops.where(indices < 0, indices + depth, indices)
    counted = ops.expand_dims(indices, axis)
    return ops.where(ops.equal(counted, classes), ops.take(values, 1), ops.take(values, 0))


def Trilu(node: Node, x: Expr, k: Expr | None = None, *, upper: int) -> Expr:
    if k is None or node.is_known(k):
        return (ops.triu if upper else ops.tril)(x, 0 if k is None else node.sizes(k)[0])
    rows, columns = node.dims(x)[-2:]
    diagonal = ops.arange(columns) - ops.expand_dims(ops.arange(rows), 1)
    kept = diagonal >= node.scalar(k) if upper else diagonal <= node.scalar(k)
    return ops.where(kept, x, relax.const(0, node.dtype(x)))
