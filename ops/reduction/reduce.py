"""Reductions over axes: sums, minima and maxima, argmin and argmax, and statistics."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from ... import ops
from ...builder import te
from ...builder.te.broadcast import same_size
from ...ir import node, relax, tir
from ...ir.relax import Expr, Fusion, ShapeStructInfo, StructInfo, TensorStructInfo
from ...ir.tir import PrimExpr, highest, lowest
from ..base import ShapedByOperand, TypedOperator
from ..elementwise.bases import shape_of, tensor_info_of
from ..manipulation.reshape import ravel
from ..precision import is_float, narrowed, sum_array, summand, widen, widen_array, working_dtype
from ..rules import ONE, Dims, normalize_axes, product, require, require_broadcasts, tensor_info


def reduced_dims(dims: Sequence[Any], axes: Sequence[int], keepdims: bool) -> list[Any]:
    """The sizes that remain after reducing `axes`; with `keepdims`, those become 1."""
    if keepdims:
        return [ONE if axis in axes else size for axis, size in enumerate(dims)]
    return [size for axis, size in enumerate(dims) if axis not in axes]


def reduce_over(
    reducer: Callable[..., Any],
    shape: Sequence[PrimExpr],
    axes: Sequence[int],
    element: Callable[..., Any],
    name: str,
    keepdims: bool = False,
) -> te.Tensor:
    """Reduce `element(*index)`, for the indices of `shape`, over `axes`."""
    running = {axis: te.reduce_axis((0, shape[axis]), f"k{axis}") for axis in sorted(axes)}
    kept = [axis for axis in range(len(shape)) if keepdims or axis not in running]

    def reduction(*indices: PrimExpr) -> PrimExpr:
        at = dict(zip(kept, indices, strict=True)) | {a: k.var for a, k in running.items()}
        return reducer(element(*[at[axis] for axis in range(len(shape))]), list(running.values()))

    return te.compute(reduced_dims(shape, axes, keepdims), reduction, name)


def outside(indices: Sequence[PrimExpr], axes: Sequence[int]) -> list[PrimExpr]:
    """Drop the reduced `axes` from `indices`, to index a result computed without `keepdims`."""
    return reduced_dims(indices, axes, False)


def _reduced_info(
    op: TypedOperator, x: TensorStructInfo, axes: Sequence[int] | None, keepdims: bool, dtype: str
) -> TensorStructInfo:
    if axes is None and not keepdims:
        return tensor_info((), dtype)
    if x.ndim == -1:
        return tensor_info(None, dtype)
    counted = normalize_axes(op, axes, x.ndim)
    if x.dims is None and len(counted) < x.ndim:
        return tensor_info(None, dtype, x.ndim - (0 if keepdims else len(counted)))
    return tensor_info(reduced_dims(x.dims or [ONE] * x.ndim, counted, keepdims), dtype)


@node
class Reduction(TypedOperator):
    """A reduction over `axis`, or over all axes if that is None. It keeps the dtype."""

    fusion = Fusion.REDUCTION
    reducer: ClassVar[Any]

    axis: tuple[int, ...] | None = None
    keepdims: bool = False

    def infer(self, x: TensorStructInfo) -> StructInfo:
        return _reduced_info(self, x, self.axis, self.keepdims, x.dtype)

    def axes(self, ndim: int) -> list[int]:
        return normalize_axes(self, self.axis, ndim)

    def reduce(self, x: te.Tensor, element: Callable[..., Any]) -> te.Tensor:
        name = f"{x.name}_red"
        return reduce_over(self.reducer, x.shape, self.axes(x.ndim), element, name, self.keepdims)

    def lower(self, x: te.Tensor) -> te.Tensor:
        return narrowed(self.reduce(x, lambda *i: widen(x(*i))), x.dtype)

    def kept(self, reduced: Expr) -> Expr:
        """Reshape a tensor of the result's shape to broadcast against the input."""
        if self.keepdims or not self.axis:
            return reduced
        return ops.expand_dims(reduced, self.axis)

    def split_among_ties(self, upstream: Expr, x: Expr, result: Expr) -> Expr:
        """Split the gradient of a minimum or maximum equally among the elements that attain it."""
        chosen = ops.equal(x, self.kept(result)).astype(tensor_info_of(x).dtype)
        return self.kept(upstream) * chosen / ops.sum(chosen, self.axis, keepdims=True)


class Sum(Reduction):
    """The sum over `axis`."""

    name = "sum"
    reducer = staticmethod(te.sum)

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return sum_array(widen_array(x), self.axis, keepdims=self.keepdims)

    def gradient(self, upstream: Expr, x: Expr) -> tuple[Expr]:
        return (ops.broadcast_to(self.kept(upstream), shape_of(x)),)


class Prod(Reduction):
    """The product over `axis`."""

    name = "prod"
    reducer = staticmethod(te.prod)

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return np.prod(widen_array(x), self.axis, keepdims=self.keepdims)

    def gradient(self, upstream: Expr, x: Expr) -> tuple[Expr]:
        # The product of the other elements, without dividing by a zero.
        is_zero = ops.equal(x, 0)
        nonzero, zeros = ops.where(is_zero, 1, x), is_zero.astype("int32")
        other_zeros = ops.sum(zeros, self.axis, keepdims=True) - zeros
        others = ops.prod(nonzero, self.axis, keepdims=True) / nonzero
        return (ops.where(other_zeros > 0, 0, self.kept(upstream) * others),)


class _Extreme(Reduction):
    ufunc: ClassVar[np.ufunc]
    identity: ClassVar[Any]

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        wide = widen_array(x)
        first = self.identity(x.dtype.name).value
        return self.ufunc.reduce(wide, self.axis, keepdims=self.keepdims, initial=first)

    def lower(self, x: te.Tensor) -> te.Tensor:
        if x.dtype != "bool":
            return super().lower(x)
        # For an empty reduction, the identity of a wider dtype would convert to true.
        found = self.reduce(x, lambda *i: widen(x(*i)))
        return te.compute(found.shape, lambda *i: found(*i) > 0, self.name)

    def gradient(self, upstream: Expr, x: Expr) -> tuple[Expr]:
        return (self.split_among_ties(upstream, x, self(x)),)


class Max(_Extreme):
    """The greatest element over `axis`: NaN if there is one, the lowest value if none."""

    name = "max"
    reducer = staticmethod(te.max)
    ufunc = np.maximum
    identity = staticmethod(lowest)


class Min(_Extreme):
    """The least element over `axis`: NaN if there is one, the highest value if none."""

    name = "min"
    reducer = staticmethod(te.min)
    ufunc = np.minimum
    identity = staticmethod(highest)


def _average(total: PrimExpr, count: PrimExpr) -> PrimExpr:
    if is_float(total):
        return total / count.astype(total.dtype)
    return tir.truncdiv(total, tir.maximum(count, 1))


class _Statistic(Reduction):
    """An average. That of integers is summed in int64 and rounded towards zero."""

    reducer = staticmethod(te.sum)

    def average(
        self, x: te.Tensor, element: Callable[..., Any], finish: Callable[[Any], Any] | None = None
    ) -> te.Tensor:
        total = self.reduce(x, element)
        count = product(x.shape[axis] for axis in self.axes(x.ndim))

        def result(*i: PrimExpr) -> PrimExpr:
            mean = _average(total(*i), count)
            return (finish(mean) if finish else mean).astype(x.dtype)

        return te.compute(total.shape, result, f"T_{self.name}")

    def average_array(self, x: np.ndarray, keepdims: bool) -> np.ndarray:
        count = int(np.prod([x.shape[axis] for axis in self.axes(x.ndim)]))
        if x.dtype.kind == "f":
            return sum_array(x, self.axis, keepdims) / x.dtype.type(count)
        total = np.sum(x, self.axis, np.int64, keepdims=keepdims)
        return np.sign(total) * (np.abs(total) // max(count, 1))

    def divided_by_count(self, upstream: Expr, x: Expr) -> Expr:
        """Divide `upstream` by the element count, which a narrow float might not represent."""
        info = tensor_info_of(x)
        wide = working_dtype(info.dtype)
        if info.dims is None:
            count = ops.sum(ops.ones_like(x, wide), self.axis, keepdims=True)
        else:
            size = product(info.dims[axis] for axis in self.axes(info.ndim))
            is_known = isinstance(size, tir.IntImm)
            count = relax.const(size, wide) if is_known else ops.full((), size, wide)
        if wide == info.dtype:
            return self.kept(upstream) / count
        return (self.kept(upstream).astype(wide) / count).astype(info.dtype)


class Mean(_Statistic):
    """The mean over `axis`; of integers, rounded towards zero."""

    name = "mean"

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return self.average_array(widen_array(x), self.keepdims)

    def lower(self, x: te.Tensor) -> te.Tensor:
        return self.average(x, lambda *i: summand(x(*i)))

    def gradient(self, upstream: Expr, x: Expr) -> tuple[Expr]:
        return (ops.broadcast_to(self.divided_by_count(upstream, x), shape_of(x)),)


class Variance(_Statistic):
    """The mean squared distance from the mean over `axis`, without Bessel's correction."""

    name = "variance"

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        wide = widen_array(x)
        return self.average_array(np.square(wide - self.average_array(wide, True)), self.keepdims)

    def squared_distance(self, x: te.Tensor) -> Callable[..., PrimExpr]:
        axes = self.axes(x.ndim)
        total = reduce_over(te.sum, x.shape, axes, lambda *i: summand(x(*i)), f"{x.name}_sum")
        count = product(x.shape[axis] for axis in axes)
        mean = te.compute(total.shape, lambda *i: _average(total(*i), count), f"{x.name}_mean")

        def element(*i: PrimExpr) -> PrimExpr:
            distance = summand(x(*i)) - mean(*outside(i, axes))
            return distance * distance

        return element

    def lower(self, x: te.Tensor) -> te.Tensor:
        return self.average(x, self.squared_distance(x))

    def gradient(self, upstream: Expr, x: Expr) -> tuple[Expr]:
        distance = x - ops.mean(x, self.axis, keepdims=True)
        return (self.divided_by_count(upstream * 2, x) * distance,)


class Std(Variance):
    """The square root of `R.variance`."""

    name = "std"

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return np.sqrt(super().evaluate(x))

    def lower(self, x: te.Tensor) -> te.Tensor:
        return self.average(x, self.squared_distance(x), lambda v: tir.intrinsic("sqrt", v))

    def gradient(self, upstream: Expr, x: Expr) -> tuple[Expr]:
        return super().gradient(upstream / (self(x) * 2), x)


@node
class _ArgExtreme(TypedOperator):
    """The first index of a minimum or maximum along `axis`, or in the flattened tensor."""

    fusion = Fusion.REDUCTION
    reducer: ClassVar[Any]
    finder: ClassVar[Any]

    axis: int | None = None
    keepdims: bool = False

    def infer(self, x: TensorStructInfo) -> StructInfo:
        axes = None if self.axis is None else (self.axis,)
        if x.dims is not None:
            for axis in normalize_axes(self, axes, x.ndim):
                require(self, x.dims[axis] != 0, "cannot search an empty axis of {}", x)
        return _reduced_info(self, x, axes, self.keepdims, "int64")

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return self.finder(widen_array(x), self.axis, keepdims=self.keepdims)

    def lower(self, x: te.Tensor) -> te.Tensor:
        axes = normalize_axes(self, None if self.axis is None else (self.axis,), x.ndim)
        extreme = reduce_over(self.reducer, x.shape, axes, lambda *i: widen(x(*i)), "extreme")

        def position_if_extreme(*i: PrimExpr) -> PrimExpr:
            value = widen(x(*i))
            found = value == extreme(*outside(i, axes))
            if is_float(x):
                found = tir.logical_or(found, tir.intrinsic("isnan", value))
            position = ravel([i[axis] for axis in axes], [x.shape[axis] for axis in axes])
            return tir.select(found, position, tir.max_value("int64"))

        return reduce_over(te.min, x.shape, axes, position_if_extreme, self.name, self.keepdims)


class ArgMax(_ArgExtreme):
    """The first position of the greatest element, or of a NaN, along `axis` (None: flattened)."""

    name = "argmax"
    reducer = staticmethod(te.max)
    finder = staticmethod(np.argmax)


class ArgMin(_ArgExtreme):
    """The first position of the least element, or of a NaN, along `axis` (None: flattened)."""

    name = "argmin"
    reducer = staticmethod(te.min)
    finder = staticmethod(np.argmin)


class CollapseSumTo(ShapedByOperand):
    """Undo a broadcast: sum `data` over the axes that `shape` lacks or has as 1."""

    name = "collapse_sum_to"
    fusion = Fusion.REDUCTION
    shape_operand = 1

    def infer(self, data: TensorStructInfo, shape: ShapeStructInfo) -> StructInfo:
        _check_collapse(self, data, shape.values)
        return tensor_info(shape.values, data.dtype, shape.ndim)

    def evaluate(self, data: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        padded = (1,) * (data.ndim - len(shape)) + tuple(shape)
        axes = tuple(axis for axis, size in enumerate(padded) if size == 1)
        return sum_array(widen_array(data), axes).reshape(shape)

    def lower(self, data: te.Tensor, shape: Dims) -> te.Tensor:
        skipped = data.ndim - len(shape)

        def total(*indices: PrimExpr) -> PrimExpr:
            at: list[Any] = [te.reduce_axis((0, size), "k") for size in data.shape[:skipped]]
            running = list(at)
            for index, size, target in zip(indices, data.shape[skipped:], shape, strict=True):
                if same_size(size, target):
                    at.append(index)
                    continue
                # Whether this axis is summed may be known only at run time.
                summed = size if tir.is_const(target, 1) else tir.select(target == 1, size, 1)
                running.append(te.reduce_axis((0, summed), "k"))
                at.append(running[-1] if tir.is_const(target, 1) else index + running[-1])
            return te.sum(widen(data(*at)), running)

        return narrowed(te.compute(shape, total, f"{data.name}_red"), data.dtype)

    def gradient(self, upstream: Expr, data: Expr, shape: Expr) -> tuple[Expr, None]:
        return ops.broadcast_to(upstream, shape_of(data)), None


class CollapseSumLike(TypedOperator):
    """`R.collapse_sum_to` the shape of `collapse_target`."""

    name = "collapse_sum_like"
    fusion = Fusion.REDUCTION

    def infer(self, data: TensorStructInfo, collapse_target: TensorStructInfo) -> StructInfo:
        _check_collapse(self, data, collapse_target.dims)
        return collapse_target.replace(dtype=data.dtype)

    def evaluate(self, data: np.ndarray, collapse_target: np.ndarray) -> np.ndarray:
        return CollapseSumTo().evaluate(data, collapse_target.shape)

    def lower(self, data: te.Tensor, collapse_target: te.Tensor) -> te.Tensor:
        return CollapseSumTo().lower(data, collapse_target.shape)

    def gradient(self, upstream: Expr, data: Expr, collapse_target: Expr) -> tuple[Expr, None]:
        return ops.broadcast_to(upstream, shape_of(data)), None


def _check_collapse(op: TypedOperator, data: TensorStructInfo, target: Dims | None) -> None:
    if data.dims is None or target is None:
        return
    problem = "cannot collapse the shape {} to {}"
    require(op, len(target) <= data.ndim, problem, data, target)
    require_broadcasts(op, target, data.dims, problem, data, target)
