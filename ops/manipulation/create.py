"""Operators that make tensors from sizes and scalars."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import numpy as np

from ... import ops
from ...builder import te
from ...ir import dtype_info, node, relax, tir
from ...ir.relax import (
    Call,
    Expr,
    Fusion,
    PrimStructInfo,
    ShapeStructInfo,
    StructInfo,
    TensorStructInfo,
    TupleStructInfo,
)
from ...ir.tir import PrimExpr
from ..attributes import DType
from ..base import ShapedByOperand, TypedOperator
from ..elementwise.bases import TensorOrScalar
from ..precision import widen_array
from ..rules import (
    Dims,
    analyzer_of_sizes,
    common_dtype,
    normalize_axis,
    product,
    require,
    require_integer,
    require_kind,
    require_rank,
    simplify_size,
    tensor_fields,
    tensor_info,
    with_dtype,
)
from ..signature import struct_info_of


def _filled(shape: Sequence[Any], value: Any, dtype: str) -> te.Tensor:
    scalar = value() if isinstance(value, te.Tensor) else value
    return te.compute(shape, lambda *_: tir.cast(scalar, dtype), "T_full")


def _fill_operand(value: Any, dtype: str | None) -> Any:
    """A Python number as a constant of the result's dtype, so that it is rounded only once."""
    return relax.const(value, dtype) if isinstance(value, (int, float)) else value


def _check_fill(op: TypedOperator, fill_value: TensorOrScalar) -> None:
    if isinstance(fill_value, TensorStructInfo):
        require_rank(op, fill_value, 0, "`fill_value`")


def _fill_gradient(upstream: Expr, fill_value: Expr) -> Expr | None:
    info = fill_value.struct_info
    if isinstance(info, TensorStructInfo) and dtype_info(info.dtype).is_float:
        return ops.sum(upstream).astype(info.dtype)
    return None


@node
class Full(ShapedByOperand):
    """A tensor of `shape` whose elements are `fill_value`, in its dtype unless one is given."""

    name = "full"
    fusion = Fusion.BROADCAST
    shape_operand = 0

    dtype: DType | None = None

    @classmethod
    def build(cls, shape: Any, fill_value: Any, dtype: str | None = None) -> Call:
        operator = cls(dtype)
        return operator(shape, _fill_operand(fill_value, operator.dtype))

    def infer(self, shape: ShapeStructInfo, fill_value: TensorOrScalar) -> StructInfo:
        _check_fill(self, fill_value)
        return TensorStructInfo(shape.values, self.dtype or fill_value.dtype, ndim=shape.ndim)

    def evaluate(self, shape: tuple[int, ...], fill_value: Any) -> np.ndarray:
        return np.full(shape, widen_array(fill_value))

    def lower(self, shape: Dims, fill_value: Any) -> te.Tensor:
        return _filled(shape, fill_value, self.dtype or fill_value.dtype)

    def gradient(self, upstream: Expr, shape: Expr, fill_value: Expr) -> tuple[None, Expr | None]:
        return None, _fill_gradient(upstream, fill_value)


@node
class FullLike(TypedOperator):
    """A tensor like `x` whose elements are `fill_value`."""

    name = "full_like"
    fusion = Fusion.BROADCAST

    dtype: DType | None = None

    @classmethod
    def build(cls, x: Expr, fill_value: Any, dtype: str | None = None) -> Call:
        operator = cls(dtype)
        if isinstance(fill_value, (int, float)):
            like = struct_info_of(x)
            known = like.dtype if isinstance(like, TensorStructInfo) else ""
            fill_value = _fill_operand(fill_value, operator.dtype or known or None)
        return operator(x, fill_value)

    def infer(self, x: TensorStructInfo, fill_value: TensorOrScalar) -> StructInfo:
        _check_fill(self, fill_value)
        return with_dtype(x, self.dtype or x.dtype)

    def evaluate(self, x: np.ndarray, fill_value: Any) -> np.ndarray:
        return np.full(x.shape, widen_array(fill_value))

    def lower(self, x: te.Tensor, fill_value: Any) -> te.Tensor:
        return _filled(x.shape, fill_value, self.dtype or x.dtype)

    def gradient(self, upstream: Expr, x: Expr, fill_value: Expr) -> tuple[None, Expr | None]:
        return None, _fill_gradient(upstream, fill_value)


@node
class _Uniform(ShapedByOperand):
    fusion = Fusion.BROADCAST
    shape_operand = 0
    value: ClassVar[int]

    dtype: DType

    def infer(self, shape: ShapeStructInfo) -> StructInfo:
        return TensorStructInfo(shape.values, self.dtype, ndim=shape.ndim)

    def evaluate(self, shape: tuple[int, ...]) -> np.ndarray:
        return np.full(shape, self.value, self.dtype)

    def lower(self, shape: Dims) -> te.Tensor:
        return _filled(shape, self.value, self.dtype)


class Zeros(_Uniform):
    """A tensor of zeros."""

    name = "zeros"
    value = 0


class Ones(_Uniform):
    """A tensor of ones."""

    name = "ones"
    value = 1


@node
class _UniformLike(TypedOperator):
    fusion = Fusion.BROADCAST
    value: ClassVar[int]

    dtype: DType | None = None

    def infer(self, x: TensorStructInfo) -> StructInfo:
        return with_dtype(x, self.dtype or x.dtype)

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return np.full(x.shape, self.value, self.dtype or x.dtype)

    def lower(self, x: te.Tensor) -> te.Tensor:
        return _filled(x.shape, self.value, self.dtype or x.dtype)

    def gradient(self, upstream: Expr, x: Expr) -> tuple[None]:
        return (None,)


class ZerosLike(_UniformLike):
    """A tensor of zeros with the shape of `x`, and its dtype unless one is given."""

    name = "zeros_like"
    value = 0


class OnesLike(_UniformLike):
    """A tensor of ones with the shape of `x`, and its dtype unless one is given."""

    name = "ones_like"
    value = 1


@node
class Arange(TypedOperator):
    """The numbers from `start`, by `step`, up to but not including `end`.

    Given one number, that is the end. The dtype is int64, or float32 if any is a float.
    """

    name = "arange"
    fusion = Fusion.INJECTIVE

    dtype: DType

    @classmethod
    def build(cls, start: Any, end: Any = None, step: Any = 1, dtype: str | None = None) -> Call:
        bounds = [
            relax.as_expr(x) for x in ((0, start, step) if end is None else (start, end, step))
        ]
        infos = [struct_info_of(each) for each in bounds]
        floats = any(isinstance(i, PrimStructInfo) and dtype_info(i.dtype).is_float for i in infos)
        return cls(dtype or ("float32" if floats else "int64"))(*bounds)

    def length(self, start: PrimExpr, end: PrimExpr, step: PrimExpr) -> PrimExpr:
        require(self, step != 0, "needs a step other than zero")
        if not any(dtype_info(each.dtype).is_float for each in (start, end, step)):
            start, end, step = (each.astype("int64") for each in (start, end, step))
            if isinstance(step, tir.IntImm):
                distance = end - start if step.value > 0 else start - end
                count = tir.ceildiv(distance, abs(step.value))
            else:
                count = 0 - (start - end) // tir.select(step == 0, 1, step)
            count = simplify_size(count)
            if analyzer_of_sizes(count).can_prove(count >= 0):
                require(self, count >= 0, "needs the length {} not to be negative", count)
                return count
            return tir.maximum(count, 0)
        steps = (end.astype("float64") - start.astype("float64")) / step.astype("float64")
        if isinstance(steps, tir.FloatImm):
            require(self, math.isfinite(steps.value), "needs finite bounds")
            return tir.const(max(math.ceil(steps.value), 0), "int64")
        return tir.maximum(tir.intrinsic("ceil", steps).astype("int64"), 0)

    def infer(self, start: PrimStructInfo, end: PrimStructInfo, step: PrimStructInfo) -> StructInfo:
        if start.value is None or end.value is None or step.value is None:
            return tensor_info(None, self.dtype, 1)
        return tensor_info([self.length(start.value, end.value, step.value)], self.dtype)

    def evaluate(self, start: Any, end: Any, step: Any) -> np.ndarray:
        (length,) = self.result(start, end, step).dims
        return start + np.arange(int(length)) * step

    def lower(self, start: PrimExpr, end: PrimExpr, step: PrimExpr) -> te.Tensor:
        floats = any(dtype_info(each.dtype).is_float for each in (start, step))
        first, stride = (each.astype("float64" if floats else "int64") for each in (start, step))
        shape = self.result(start, end, step).dims
        return te.compute(shape, lambda i: (first + i * stride).astype(self.dtype), "T_arange")


def _diagonal(shape: Sequence[Any], k: PrimExpr, dtype: str) -> te.Tensor:
    return te.compute(shape, lambda i, j: (j == i + k).astype(dtype), "eye")


@node
class Eye(TypedOperator):
    """An `n` by `m` matrix with ones on its `k`th diagonal and zeros elsewhere."""

    name = "eye"
    fusion = Fusion.INJECTIVE

    dtype: DType = "float32"

    @classmethod
    def build(cls, n: Any, m: Any = None, k: Any = 0, dtype: str = "float32") -> Call:
        return cls(dtype)(n, n if m is None else m, k)

    def infer(self, n: PrimStructInfo, m: PrimStructInfo, k: PrimStructInfo) -> StructInfo:
        for each in (n, m, k):
            require_kind(self, each, "int", "its sizes")
        known = n.value is not None and m.value is not None
        return tensor_info((n.value, m.value) if known else None, self.dtype, 2)

    def evaluate(self, n: int, m: int, k: int) -> np.ndarray:
        return np.eye(n, m, k)

    def lower(self, n: PrimExpr, m: PrimExpr, k: PrimExpr) -> te.Tensor:
        return _diagonal(self.result(n, m, k).dims, k, self.dtype)


@node
class EyeLike(TypedOperator):
    """`R.eye` with the shape of the matrix `x`, and its dtype unless one is given."""

    name = "eye_like"
    fusion = Fusion.INJECTIVE

    dtype: DType | None = None

    @classmethod
    def build(cls, x: Expr, k: Any = 0, dtype: str | None = None) -> Call:
        return cls(dtype)(x, k)

    def infer(self, x: TensorStructInfo, k: PrimStructInfo) -> StructInfo:
        require_rank(self, x, 2)
        return with_dtype(x, self.dtype or x.dtype)

    def evaluate(self, x: np.ndarray, k: int) -> np.ndarray:
        return np.eye(x.shape[0], x.shape[1], k)

    def lower(self, x: te.Tensor, k: PrimExpr) -> te.Tensor:
        return _diagonal(x.shape, k, self.dtype or x.dtype)

    def gradient(self, upstream: Expr, x: Expr, k: Expr) -> tuple[None, None]:
        return None, None


@node
class HammingWindow(TypedOperator):
    """`alpha - beta * cos(2 pi i / N)`, where N is `window_size`, less one unless `periodic`."""

    name = "hamming_window"
    fusion = Fusion.INJECTIVE

    periodic: bool
    alpha: float
    beta: float
    dtype: DType

    def infer(self, window_size: PrimStructInfo) -> StructInfo:
        require_kind(self, window_size, "int", "its size")
        size = window_size.value
        return tensor_info(None if size is None else [size], self.dtype, 1)

    def evaluate(self, window_size: int) -> np.ndarray:
        if window_size == 1:
            return np.ones(1)
        period = window_size - (not self.periodic)
        return self.alpha - self.beta * np.cos(2 * np.pi * np.arange(window_size) / period)

    def lower(self, window_size: PrimExpr) -> te.Tensor:
        period = (window_size - int(not self.periodic)).astype("float64")

        def element(i: PrimExpr) -> PrimExpr:
            cosine = tir.intrinsic("cos", i.astype("float64") * (2 * math.pi) / period)
            return tir.select(window_size == 1, 1, self.alpha - cosine * self.beta).astype(
                self.dtype
            )

        return te.compute([window_size.astype("int64")], element, "T_hamming_window")


@node
class OneHot(TypedOperator):
    """A new axis of size `depth`, with `on_value` at each index and `off_value` elsewhere.

    An index outside `range(depth)` gives only `off_value`. Python's floats give float32.
    """

    name = "one_hot"
    fusion = Fusion.INJECTIVE

    depth: int
    axis: int = -1

    @classmethod
    def build(
        cls, indices: Expr, on_value: Any, off_value: Any, depth: int, axis: int = -1
    ) -> Call:
        values = [tir.convert(v) if isinstance(v, float) else v for v in (on_value, off_value)]
        return cls(depth, axis)(indices, *values)

    def infer(
        self, indices: TensorStructInfo, on_value: PrimStructInfo, off_value: PrimStructInfo
    ) -> StructInfo:
        require_integer(self, indices)
        require(self, self.depth > 0, "needs a positive depth, not {}", self.depth)
        dtype = common_dtype(self, on_value, off_value)
        if indices.ndim == -1:
            return tensor_info(None, dtype)
        axis = normalize_axis(self, self.axis, indices.ndim + 1)
        dims = indices.dims
        shape = None if dims is None else (*dims[:axis], self.depth, *dims[axis:])
        return tensor_info(shape, dtype, indices.ndim + 1)

    def evaluate(self, indices: np.ndarray, on_value: Any, off_value: Any) -> np.ndarray:
        hot = np.moveaxis(indices[..., None] == np.arange(self.depth), -1, self.axis)
        return np.where(hot, on_value, off_value)

    def lower(self, indices: te.Tensor, on_value: PrimExpr, off_value: PrimExpr) -> te.Tensor:
        axis = self.axis % (indices.ndim + 1)

        def element(*i: PrimExpr) -> PrimExpr:
            index = indices(*i[:axis], *i[axis + 1 :]).astype("int64")
            return tir.select(index == i[axis], on_value, off_value)

        return te.compute(self.result(indices, on_value, off_value).dims, element, "one_hot")


@node
class Meshgrid(TypedOperator):
    """Each vector repeated along the axes of the others; "xy" swaps the first two axes."""

    name = "meshgrid"
    fusion = Fusion.INJECTIVE

    indexing: Literal["ij", "xy"] = "ij"

    def axes(self, count: int) -> list[int]:
        """The result's axis for each vector, which is also the vector for each axis."""
        return [1, 0, *range(2, count)] if self.indexing == "xy" and count > 1 else [*range(count)]

    def infer(self, tensors: TupleStructInfo) -> StructInfo:
        vectors = tensor_fields(self, tensors)
        for each in vectors:
            require(self, each.ndim <= 1, "takes vectors, not a tensor of shape {}", each)
        sizes = [product(each.dims) for each in vectors if each.dims is not None]
        dims = [sizes[i] for i in self.axes(len(sizes))] if len(sizes) == len(vectors) else None
        grid = tensor_info(dims, common_dtype(self, *vectors), len(vectors))
        return TupleStructInfo([grid] * len(vectors))

    def evaluate(self, tensors: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
        return tuple(np.meshgrid(*tensors, indexing=self.indexing))

    def lower(self, tensors: Sequence[te.Tensor]) -> list[te.Tensor]:
        shape = self.result(tensors).fields[0].dims
        return [
            te.compute(shape, lambda *i, x=x, a=axis: x(*i[a : a + x.ndim]), "T_meshgrid")
            for x, axis in zip(tensors, self.axes(len(tensors)), strict=True)
        ]

    def gradient(self, upstream: Expr, tensors: Expr) -> tuple[tuple[Expr, ...]]:
        axes = self.axes(len(list(tensors)))
        totals = [
            ops.sum(upstream[field], [other for other in axes if other != axis])
            for field, axis in enumerate(axes)
        ]
        return (tuple(map(ops.collapse_sum_like, totals, tensors)),)
