"""Concatenate, stack and split tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from ... import ops
from ...analysis.arith import Analyzer
from ...builder import te
from ...ir import node, tir
from ...ir.relax import Expr, Fusion, StructInfo, TensorStructInfo, TupleStructInfo
from ...ir.tir import PrimExpr
from ..base import TypedOperator
from ..elementwise.bases import known_dims
from ..rules import (
    ZERO,
    Dims,
    as_int,
    common_dtype,
    normalize_axis,
    replaced,
    require,
    require_equal,
    simplify_size,
    tensor_fields,
    tensor_info,
)


def choose(index: PrimExpr, starts: Sequence[Any], value: Callable[[int], PrimExpr]) -> PrimExpr:
    """Select `value(i)` for the last `i` with `starts[i] <= index`, by a tree of comparisons."""

    def among(first: int, stop: int) -> PrimExpr:
        if stop - first == 1:
            return value(first)
        middle = (first + stop + 1) // 2
        is_later = tir.less_equal(starts[middle], index)
        return tir.if_then_else(is_later, among(middle, stop), among(first, middle))

    return among(0, len(starts))


def _common_rank(op: TypedOperator, tensors: Sequence[TensorStructInfo]) -> int:
    ranks = sorted({each.ndim for each in tensors} - {-1})
    if len(ranks) > 1:
        op.refuse(f"needs tensors with one number of axes, not {ranks[0]} and {ranks[1]}")
    return ranks[0] if ranks else -1


def _common_dims(
    op: TypedOperator, shapes: Sequence[Dims], free_axis: int | None
) -> list[PrimExpr]:
    """The sizes that all `shapes` must have, except along `free_axis`; constants are preferred."""
    common = list(shapes[0])
    for shape in shapes[1:]:
        for axis, size in enumerate(shape):
            if axis != free_axis:
                problem = "cannot join the shapes {} and {}: they differ along axis {}"
                require_equal(op, common[axis], size, problem, shapes[0], shape, axis)
                common[axis] = size if isinstance(size, tir.IntImm) else common[axis]
    return common


def _offsets(sizes: Sequence[PrimExpr]) -> list[PrimExpr]:
    """Return the start of each part, followed by the end of the last."""
    return list(accumulate(sizes, lambda total, size: simplify_size(total + size), initial=ZERO))


@node
class Concat(TypedOperator):
    """Join tensors along `axis`; with None, join vectors."""

    name = "concat"
    fusion = Fusion.INJECTIVE

    axis: int | None = 0

    def infer(self, tensors: TupleStructInfo) -> StructInfo:
        parts = tensor_fields(self, tensors)
        dtype, ndim = common_dtype(self, *parts), _common_rank(self, parts)
        if ndim == -1:
            return tensor_info(None, dtype, 1 if self.axis is None else -1)
        require(self, self.axis is not None or ndim == 1, "without an axis joins only vectors")
        axis = normalize_axis(self, self.axis or 0, ndim)
        shapes = [dims for each in parts if (dims := each.dims) is not None]
        common = _common_dims(self, shapes, axis) if shapes else []
        if len(shapes) < len(parts):
            return tensor_info(None, dtype, ndim)
        total = _offsets([shape[axis] for shape in shapes])[-1]
        return TensorStructInfo(replaced(common, axis, total), dtype)

    def evaluate(self, tensors: Sequence[np.ndarray]) -> np.ndarray:
        return np.concatenate(tensors, self.axis)

    def lower(self, tensors: Sequence[te.Tensor]) -> te.Tensor:
        axis = (self.axis or 0) % tensors[0].ndim
        parts = [x for x in tensors if not tir.is_const(x.shape[axis], 0)] or tensors[:1]
        starts = _offsets([x.shape[axis] for x in parts])[:-1]

        def element(*i: PrimExpr) -> PrimExpr:
            return choose(
                i[axis],
                starts,
                lambda part: parts[part](*replaced(i, axis, i[axis] - starts[part])),
            )

        return te.compute(self.result(tensors).dims, element, "T_concat")

    def gradient(self, upstream: Expr, tensors: Expr) -> tuple[Any]:
        axis = self.axis or 0
        offsets = _offsets([known_dims(self, each)[axis] for each in tensors])
        if len(offsets) > 2 and all(isinstance(each, tir.IntImm) for each in offsets):
            return (ops.split(upstream, list(map(as_int, offsets[1:-1])), axis),)
        bounds = pairwise(offsets)
        slices = [
            ops.strided_slice(upstream, [axis], [start], [stop], assume_inbound=True)
            for start, stop in bounds
        ]
        return (tuple(slices),)


@node
class Stack(TypedOperator):
    """Join tensors of one shape along a new axis, which has the position `axis` in the result."""

    name = "stack"
    fusion = Fusion.INJECTIVE

    axis: int = 0

    def infer(self, tensors: TupleStructInfo) -> StructInfo:
        parts = tensor_fields(self, tensors)
        dtype, ndim = common_dtype(self, *parts), _common_rank(self, parts)
        if ndim == -1:
            return tensor_info(None, dtype)
        axis = normalize_axis(self, self.axis, ndim + 1)
        shapes = [dims for each in parts if (dims := each.dims) is not None]
        if not shapes:
            return tensor_info(None, dtype, ndim + 1)
        common = _common_dims(self, shapes, None)
        return TensorStructInfo([*common[:axis], len(parts), *common[axis:]], dtype)

    def evaluate(self, tensors: Sequence[np.ndarray]) -> np.ndarray:
        return np.stack(tensors, self.axis)

    def lower(self, tensors: Sequence[te.Tensor]) -> te.Tensor:
        axis = self.axis % (tensors[0].ndim + 1)

        def element(*i: PrimExpr) -> PrimExpr:
            return choose(i[axis], range(len(tensors)), lambda n: tensors[n](*replaced(i, axis)))

        return te.compute(self.result(tensors).dims, element, "T_stack")

    def gradient(self, upstream: Expr, tensors: Expr) -> tuple[tuple[Expr, ...]]:
        return (tuple(ops.take(upstream, n, self.axis) for n, _ in enumerate(tensors)),)


MAX_SECTIONS = 1 << 16


@node
class Split(TypedOperator):
    """Cut along `axis` at the given indices, or into that many parts, the last perhaps shorter.

    The result is a tuple, unless there is only one part.
    """

    name = "split"
    fusion = Fusion.INJECTIVE

    indices_or_sections: int | tuple[int, ...]
    axis: int = 0

    def normalize(self) -> None:
        if not 0 < self.count <= MAX_SECTIONS:
            self.refuse(f"makes from 1 to {MAX_SECTIONS} parts, not {self.count}")

    @property
    def count(self) -> int:
        cuts = self.indices_or_sections
        return cuts if isinstance(cuts, int) else len(cuts) + 1

    def parts(self, size: PrimExpr) -> list[tuple[PrimExpr, PrimExpr]]:
        """The start and the length of each part."""
        if isinstance(self.indices_or_sections, int):
            each = simplify_size(tir.ceildiv(size, self.count))
            last = simplify_size(size - each * (self.count - 1))
            require(self, last >= 0, "cannot cut {} elements into {} parts", size, self.count)
            return [(each * n, each if n < self.count - 1 else last) for n in range(self.count)]
        cuts = [tir.minimum(size, max(index, 0)) for index in self.indices_or_sections]
        analyzer = Analyzer()
        analyzer.assume_sizes([size])
        bounds = pairwise([ZERO, *cuts, size])
        return [(start, analyzer.simplify(tir.maximum(stop - start, 0))) for start, stop in bounds]

    def infer(self, x: TensorStructInfo) -> StructInfo:
        axis = 0 if x.ndim == -1 else normalize_axis(self, self.axis, x.ndim)
        if self.count == 1:
            return x
        if x.dims is None:
            return TupleStructInfo([tensor_info(None, x.dtype, x.ndim)] * self.count)
        lengths = [length for _, length in self.parts(x.dims[axis])]
        return TupleStructInfo([tensor_info(replaced(x.dims, axis, n), x.dtype) for n in lengths])

    def evaluate(self, x: np.ndarray) -> Any:
        parts = self.parts(tir.const(x.shape[self.axis], "int64"))
        pieces = tuple(x.take(np.arange(as_int(s), as_int(s + n)), self.axis) for s, n in parts)
        return pieces if self.count > 1 else x

    def lower(self, x: te.Tensor) -> list[te.Tensor]:
        axis = self.axis % x.ndim

        def piece(start: PrimExpr, length: PrimExpr) -> te.Tensor:
            shape = replaced(x.shape, axis, length)
            return te.compute(shape, lambda *i: x(*replaced(i, axis, i[axis] + start)), "T_split")

        return [piece(*part) for part in self.parts(x.shape[axis])]

    def gradient(self, upstream: Expr, x: Expr) -> tuple[Expr]:
        if self.count == 1:
            return (upstream,)
        parts, cuts = [upstream[n] for n in range(self.count)], self.indices_or_sections
        if isinstance(cuts, int) or all(a <= b for a, b in pairwise(cuts)):
            return (ops.concat(parts, self.axis),)
        # Split points that are out of order give overlapping parts.
        places = self.parts(known_dims(self, x)[self.axis])
        spread = [
            ops.slice_scatter(ops.zeros_like(x), part, start, start + length, 1, self.axis)
            for part, (start, length) in zip(parts, places, strict=True)
        ]
        return (reduce(ops.add, spread),)
