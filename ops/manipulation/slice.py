"""Read and replace strided slices of tensors, with Python's slicing rules."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ... import ops
from ...analysis.arith import Analyzer
from ...builder import BlockBuilder, te
from ...ir import node, relax, tir
from ...ir.relax import (
    Call,
    Expr,
    Fusion,
    PrimStructInfo,
    StructInfo,
    TensorStructInfo,
    TupleStructInfo,
)
from ...ir.tir import PrimExpr
from ..base import TypedOperator
from ..elementwise.bases import known_dims, tensor_info_of
from ..legalization import scalar_of, sizes_from_tensor, with_named_sizes
from ..rules import (
    ONE,
    Dims,
    analyzer_of_sizes,
    common_dtype,
    normalize_axes,
    normalize_axis,
    replaced,
    require,
    require_equal,
    require_integer,
    require_rank,
    require_same_sizes,
    tensor_info,
)
from .concat_split import choose

_UNBOUNDED = 1 << 62
"""Bounds beyond this, such as the greatest int64, stand for the ends of any axis."""


class Slice(NamedTuple):
    """The positions `start + i * step` for `i` in `range(length)`."""

    start: PrimExpr
    length: PrimExpr
    step: PrimExpr


def general_slice(size: PrimExpr, begin: PrimExpr, end: PrimExpr, step: PrimExpr) -> Slice:
    """Python's `begin:end:step` of an axis of `size`, assuming nothing about signs."""
    backward = step < 0
    least, greatest = (
        tir.if_then_else(backward, -ONE, 0),
        tir.if_then_else(backward, size - 1, size),
    )

    def position(index: PrimExpr) -> PrimExpr:
        counted = tir.if_then_else(index < 0, index + size, index)
        return tir.minimum(tir.maximum(counted, least), greatest)

    start = position(begin)
    steps = 0 - (start - position(end)) // tir.if_then_else(step == 0, 1, step)
    return Slice(start, tir.maximum(steps, 0), step)


def symbolic_slice(
    op: TypedOperator, size: PrimExpr, bounds: Sequence[PrimExpr], in_bounds: bool = False
) -> Slice:
    """Like `general_slice`, but simplified by assuming that the variables are non-negative."""
    begin, end, step = (each.astype("int64") for each in bounds)
    require(op, step != 0, "needs a step other than zero")
    constants = [each.value for each in (size, begin, end, step) if isinstance(each, tir.IntImm)]
    if len(constants) == 4:
        chosen = range(constants[0])[slice(*constants[1:])]
        return Slice(tir.const(chosen.start, "int64"), tir.const(len(chosen), "int64"), step)
    if not isinstance(step, tir.IntImm):
        return general_slice(size, begin, end, step)
    analyzer = analyzer_of_sizes(size, begin, end)
    analyzer.assume_sizes([size])
    least, greatest = (-ONE, size - 1) if step.value < 0 else (ONE - 1, size)

    def position(index: PrimExpr) -> PrimExpr:
        if isinstance(index, tir.IntImm) and abs(index.value) >= _UNBOUNDED:
            return greatest if index.value > 0 else least
        if analyzer.can_prove(index < 0):
            require(op, index < 0, _NEGATIVE_SIZE, index)
            return index + size
        if in_bounds or analyzer.can_prove(index >= 0):
            require(op, index >= 0, _NEGATIVE_SIZE, index)
            return index
        return tir.select(index < 0, index + size, index)

    start, stop = position(begin), position(end)
    low, high = (start, stop) if step.value > 0 else (stop, start)
    if in_bounds:
        inside = tir.logical_and(least <= low, low <= high, high <= greatest)
        require(op, inside, "is told that {}:{} lies in an axis of {}", begin, end, size)
        distance = high - low
    else:
        low, high = tir.maximum(low, least), tir.minimum(high, greatest)
        distance = tir.maximum(high - low, 0)
    length = analyzer.simplify(tir.ceildiv(distance, min(abs(step.value), _UNBOUNDED)))
    return Slice(analyzer.simplify(low if step.value > 0 else high), length, step)


_NEGATIVE_SIZE = "takes the symbolic variables of the bound {} to be sizes, but one is negative"


def sliced(x: te.Tensor, slices: Mapping[int, Slice]) -> te.Tensor:
    """`x` with each of the given axes sliced."""
    shape = [slices[a].length if a in slices else size for a, size in enumerate(x.shape)]

    def element(*indices: PrimExpr) -> PrimExpr:
        at = list(indices)
        for axis, part in slices.items():
            at[axis] = at[axis] * part.step + part.start
        return x(*at)

    return te.compute(shape, element, "T_strided_slice")


def _scalars(values: Any) -> Any:
    """A sequence of bounds as a tuple of int64 scalars."""
    if isinstance(values, Expr) and not isinstance(values, relax.ShapeExpr):
        return values
    listed = values if isinstance(values, (tuple, list, relax.ShapeExpr)) else (values,)
    return [each if isinstance(each, Expr) else tir.cast(each, "int64") for each in listed]


@node
class StridedSlice(TypedOperator):
    """Python's `begin[i]:end[i]:strides[i]` along each `axes[i]`.

    With `assume_inbound`, symbolic bounds are not clamped, which gives simpler sizes;
    the kernel checks them instead.
    """

    name = "strided_slice"
    fusion = Fusion.INJECTIVE

    assume_inbound: bool = False

    @classmethod
    def build(
        cls,
        x: Expr,
        axes: Any,
        begin: Any,
        end: Any,
        strides: Any = None,
        assume_inbound: bool = False,
    ) -> Call:
        bounds = (axes, begin, end) if strides is None else (axes, begin, end, strides)
        return cls(assume_inbound)(x, *map(_scalars, bounds))

    def script_arguments(self, call: Call) -> tuple[Sequence[Any], dict[str, Any]]:
        names = ("axes", "begin", "end", "strides")
        named = {name: _plain(arg) for name, arg in zip(names, call.args[1:], strict=False)}
        return call.args[:1], named | ({"assume_inbound": True} if self.assume_inbound else {})

    def _values(self, info: TupleStructInfo, count: int) -> list[PrimExpr | None]:
        scalars = [each for each in info.fields if isinstance(each, PrimStructInfo)]
        if len(info.fields) != count or len(scalars) != count:
            self.refuse(f"needs {count} scalars in each of its tuples, not {info!r}")
        for each in scalars:
            require_integer(self, each, "its bounds")
        return [each.value for each in scalars]

    def infer(
        self,
        x: TensorStructInfo,
        axes: TupleStructInfo,
        begin: TupleStructInfo,
        end: TupleStructInfo,
        strides: TupleStructInfo | None = None,
    ) -> StructInfo:
        given = (axes, begin, end, strides) if strides else (axes, begin, end)
        columns: list[Any] = [self._values(each, len(axes.fields)) for each in given]
        if not all(isinstance(axis, tir.IntImm) for axis in columns[0]):
            self.refuse("needs constant axes")
        if x.ndim != -1:
            normalize_axes(self, map(int, columns[0]), x.ndim)
        if x.dims is None or any(value is None for column in columns for value in column):
            return tensor_info(None, x.dtype, x.ndim)
        slices = self.slices(x.dims, *columns)
        dims = [slices[a].length if a in slices else size for a, size in enumerate(x.dims)]
        return TensorStructInfo(dims, x.dtype)

    def slices(
        self, dims: Dims, axes: Any, begin: Any, end: Any, strides: Any = None
    ) -> dict[int, Slice]:
        rows = zip(map(int, axes), begin, end, strides or [ONE] * len(axes), strict=True)
        return {
            axis % len(dims): symbolic_slice(self, dims[axis], bounds, self.assume_inbound)
            for axis, *bounds in rows
        }

    def evaluate(self, x: np.ndarray, axes: Any, begin: Any, end: Any, strides: Any = None) -> Any:
        key = [slice(None)] * x.ndim
        for axis, *bounds in zip(axes, begin, end, strides or [1] * len(axes), strict=True):
            key[axis] = slice(*bounds)
        return x[tuple(key)]

    def lower(self, x: te.Tensor, *bounds: Any) -> te.Tensor:
        return sliced(x, self.slices(x.shape, *bounds))

    def legalize(self, builder: BlockBuilder, call: Call) -> Expr | None:
        x, axes, *bounds = call.args
        if all(each.struct_info.value is not None for column in bounds for each in column):
            return None
        # A scalar without a symbolic value is not a size, so it may be negative.
        columns = [[scalar_of(builder, builder.normalize_argument(b)) for b in c] for c in bounds]
        rows = {int(a.struct_info.value): r for a, *r in zip(axes, *columns, strict=True)}

        def strided_slice(x: te.Tensor, rows: dict[int, list[PrimExpr]]) -> te.Tensor:
            slices = {
                axis % x.ndim: general_slice(x.shape[axis], *[*row, ONE][:3])
                for axis, row in rows.items()
            }
            checks = [
                te.Check(each.step != 0, _ZERO_STEP.format(self.name)) for each in slices.values()
            ]
            return te.checked(sliced(x, slices), *checks)

        return builder.call_te(strided_slice, with_named_sizes(builder, x), rows)

    def gradient(self, upstream: Expr, x: Expr, axes: Expr, *bounds: Expr) -> tuple[Any, ...]:
        dims = known_dims(self, x)
        for position, axis in enumerate(int(each.struct_info.value) for each in axes):
            sizes = replaced(known_dims(self, upstream), axis % len(dims), dims[axis])
            zeros = ops.zeros(sizes, tensor_info_of(x).dtype)
            start, end, step = [*(column[position] for column in bounds), 1][:3]
            upstream = ops.slice_scatter(zeros, upstream, start, end, step, axis)
        return upstream, None, *[None] * len(bounds)


_ZERO_STEP = "R.{} needs a step other than zero"


def _plain(bounds: Expr) -> Any:
    """A tuple of int64 scalars as the list that `build` takes."""
    if not isinstance(bounds, relax.Tuple):
        return bounds
    return tuple(
        each.value.as_attribute()
        if isinstance(each, relax.PrimValue) and each.value.dtype == "int64"
        else each
        for each in bounds
    )


class DynamicStridedSlice(TypedOperator):
    """`R.strided_slice` of every axis, with the bounds in three integer vectors."""

    name = "dynamic_strided_slice"

    def infer(
        self,
        x: TensorStructInfo,
        begin: TensorStructInfo,
        end: TensorStructInfo,
        strides: TensorStructInfo,
    ) -> StructInfo:
        for each in (begin, end, strides):
            require_rank(self, each, 1, "its bounds")
            require_integer(self, each, "its bounds")
            if each.dims and x.ndim != -1:
                problem = "needs a bound for each of {} axes, not {}"
                require_equal(self, each.dims[0], x.ndim, problem, x.ndim, each.dims[0])
        return tensor_info(None, x.dtype, x.ndim)

    def evaluate(self, x: np.ndarray, begin: Any, end: Any, strides: Any) -> np.ndarray:
        require(self, bool(np.all(strides)), "needs a step other than zero")
        return x[tuple(map(slice, begin.tolist(), end.tolist(), strides.tolist()))]

    def legalize(self, builder: BlockBuilder, call: Call) -> Expr:
        ndim = tensor_info_of(call.args[0]).ndim
        if ndim == 0:
            return call.args[0]
        x = with_named_sizes(builder, call.args[0])
        bounds = [
            builder.match_cast(b, tensor_info_of(b).replace(shape=[ndim])) for b in call.args[1:]
        ]

        def slices(shape: Dims, *vectors: te.Tensor) -> list[Slice]:
            return [
                general_slice(size, *[each(axis).astype("int64") for each in vectors])
                for axis, size in enumerate(shape)
            ]

        def slice_lengths(shape: Dims, *vectors: te.Tensor) -> te.Tensor:
            parts = slices(shape, *vectors)
            lengths = te.compute(
                [ndim], lambda i: choose(i, range(ndim), lambda a: parts[a].length)
            )
            steps = te.check([ndim], lambda i: vectors[2](i) != 0, _ZERO_STEP.format(self.name))
            return te.checked(lengths, steps)

        def dynamic_strided_slice(x: te.Tensor, lengths: Dims, *vectors: te.Tensor) -> te.Tensor:
            pairs = enumerate(zip(slices(x.shape, *vectors), lengths, strict=True))
            return sliced(x, {axis: part._replace(length=n) for axis, (part, n) in pairs})

        counted = builder.emit_te(slice_lengths, known_dims(self, x), *bounds)
        lengths = sizes_from_tensor(builder, counted, ndim)
        return builder.call_te(dynamic_strided_slice, x, lengths, *bounds)


@node
class SliceScatter(TypedOperator):
    """`input_tensor` with `src` in the place of the slice `start:end:step` along `axis`."""

    name = "slice_scatter"
    fusion = Fusion.INJECTIVE

    axis: int = 0

    def infer(
        self,
        input_tensor: TensorStructInfo,
        src: TensorStructInfo,
        start: PrimStructInfo,
        end: PrimStructInfo,
        step: PrimStructInfo,
    ) -> StructInfo:
        common_dtype(self, input_tensor, src)
        if input_tensor.ndim == -1:
            return input_tensor
        axis = normalize_axis(self, self.axis, input_tensor.ndim)
        require_rank(self, src, input_tensor.ndim, "`src`")
        bounds = [value for each in (start, end, step) if (value := each.value) is not None]
        if input_tensor.dims and src.dims and len(bounds) == 3:
            length = self.slice(input_tensor.dims, bounds).length
            expected = replaced(input_tensor.dims, axis, length)
            problem = "needs `src` of shape {}, not {}"
            require_same_sizes(self, src.dims, expected, problem, expected, src)
        return input_tensor

    def slice(self, dims: Dims, bounds: Sequence[PrimExpr]) -> Slice:
        # The result's shape does not depend on the bounds, so nothing is assumed about them.
        begin, end, step = (each.astype("int64") for each in bounds)
        require(self, step != 0, "needs a step other than zero")
        analyzer = Analyzer()
        analyzer.assume_sizes(dims)
        return Slice(*map(analyzer.simplify, general_slice(dims[self.axis], begin, end, step)))

    def evaluate(self, input_tensor: np.ndarray, src: np.ndarray, *bounds: int) -> np.ndarray:
        result = input_tensor.copy()
        result.swapaxes(self.axis, 0)[slice(*bounds)] = src.swapaxes(self.axis, 0)
        return result

    def lower(self, input_tensor: te.Tensor, src: te.Tensor, *bounds: PrimExpr) -> te.Tensor:
        axis = self.axis % src.ndim
        start, _, step = self.slice(input_tensor.shape, bounds)

        def element(*i: PrimExpr) -> PrimExpr:
            position, between = (i[axis] - start) // step, (i[axis] - start) % step
            aligned = True if tir.is_const(step, 1) else between == 0
            inside = tir.logical_and(position >= 0, position < src.shape[axis], aligned)
            return tir.if_then_else(inside, src(*replaced(i, axis, position)), input_tensor(*i))

        return te.compute(input_tensor.shape, element, "T_slice_scatter")

    def gradient(self, upstream: Expr, data: Expr, src: Expr, *bounds: Expr) -> tuple[Any, ...]:
        part = ops.strided_slice(upstream, [self.axis], *[[each] for each in bounds])
        by_src = ops.reshape(part, relax.ShapeExpr(known_dims(self, src)))
        return self(upstream, ops.zeros_like(src), *bounds), by_src, None, None, None
