"""Adaptive average pooling, whose window sizes follow from the requested output size."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from ... import ops
from ...builder import te
from ...ir import node, tir
from ...ir.relax import Expr, StructInfo, TensorStructInfo
from ...ir.tir import PrimExpr
from ..elementwise.bases import known_dims, tensor_info_of
from ..precision import summand, summand_array
from ..rules import product, replaced, require_kind, tensor_info
from .pooling import Arranged, quotient, quotient_array
from .windows import Spatial


def _bounds(place: Any, length: Any, count: Any) -> tuple[Any, Any]:
    """Where window `place` of `count` starts and stops along `length` elements."""
    return place * length // count, ((place + 1) * length + count - 1) // count


def separable_gradient(
    op: Spatial, upstream: Expr, data: Expr, apply: Callable[[Expr, list[Any]], Expr]
) -> Expr:
    """The gradient of a linear map that treats each spatial axis by itself.

    `apply(x, sides)` is that map to the sizes `sides`. On an identity matrix laid along one
    axis, it gives that axis's own matrix.
    """
    sides = zip(known_dims(op, data)[2:], known_dims(op, upstream)[2:], strict=True)
    ones = [1] * op.rank
    for axis, (length, count) in enumerate(sides):
        identity = ops.eye(length, length, dtype=tensor_info_of(data).dtype)
        images = ops.reshape(identity, (length, 1, *replaced(ones, axis, length)))
        matrix = ops.reshape(apply(images, replaced(ones, axis, count)), (length, count))
        # Each axis in turn goes last, so after all of them they are in order again.
        rotated = ops.permute_dims(upstream, [0, 1, *range(3, op.rank + 2), 2])
        upstream = rotated @ ops.permute_dims(matrix)
    return upstream


class _AdaptiveAvgPool(Arranged):
    output_size: tuple[int, ...] | None

    def normalize(self) -> None:
        super().normalize()
        if self.output_size is not None:
            self.per_axis("output_size")

    def pooled_shape(self, shape: Sequence[Any]) -> list[Any]:
        return [*shape[:2], *(self.output_size or shape[2:])]

    def infer(self, data: TensorStructInfo) -> StructInfo:
        require_kind(self, data, "int uint float")
        of_data, of_result = self.layout_views()
        dims = of_data.dims(data, "the data")
        shape = None if dims is None else of_result.arranged_shape(self.pooled_shape(dims))
        return tensor_info(shape, data.dtype, of_result.ndim)

    def evaluate(self, data: np.ndarray) -> np.ndarray:
        of_data, of_result = self.layout_views()
        total, counts = summand_array(of_data.array(data)), [np.ones((), np.int64)]
        for axis, count in enumerate(self.output_size or (), 2):
            starts, stops = _bounds(np.arange(count), total.shape[axis], count)
            windows = [total.take(range(*each), axis) for each in zip(starts, stops, strict=True)]
            total = np.stack([window.sum(axis) for window in windows], axis)
            counts.append(stops - starts)
        return of_result.arranged_array(quotient_array(total, reduce(np.multiply.outer, counts)))

    def lower(self, data: te.Tensor) -> te.Tensor:
        of_data, of_result = self.layout_views()
        x = of_data.tensor(data)
        if self.output_size is None:
            return of_result.compute(x.shape, x, "pool_avg")
        sides = list(zip(x.shape[2:], self.output_size, strict=True))
        even = [tir.is_const(length % count, 0) or count == 1 for length, count in sides]
        tap = [
            te.reduce_axis((0, length // count + (0 if same else 2)), f"r{letter}")
            for (length, count), same, letter in zip(sides, even, self.letters.lower(), strict=True)
        ]

        def windows(place: Sequence[PrimExpr]) -> list[tuple[PrimExpr, PrimExpr]]:
            """The start and the size of the window along each axis."""
            found = []
            for at, (length, count), same in zip(place, sides, even, strict=True):
                start, stop = _bounds(at, length, count)
                found.append(
                    (at * (length // count), length // count) if same else (start, stop - start)
                )
            return found

        def window_sum(n: PrimExpr, c: PrimExpr, *place: PrimExpr) -> PrimExpr:
            starts, sizes = zip(*windows(place), strict=True)
            inside = [r < size for r, size, same in zip(tap, sizes, even, strict=True) if not same]
            value = summand(x(n, c, *map(tir.add, starts, tap)))
            return te.sum(value, tap, tir.logical_and(*inside) if inside else None)

        def mean(*i: PrimExpr) -> PrimExpr:
            count = product(size for _, size in windows(i[2:]))
            return quotient(total(*i), count).astype(data.dtype)

        total = of_result.tensor(
            of_result.compute(self.pooled_shape(x.shape), window_sum, "pool_sum")
        )
        return of_result.compute(total.shape, mean, "pool_avg")

    def gradient(self, upstream: Expr, data: Expr) -> tuple[Expr]:
        of_data, of_result = self.layout_views()
        pool = ops.operator_function(self.name)
        upstream = of_result.expr(upstream)
        if self.output_size is not None:
            upstream = separable_gradient(self, upstream, of_data.expr(data), pool)
        return (of_data.arranged_expr(upstream),)


@node
class AdaptiveAvgPool1D(_AdaptiveAvgPool):
    """Average one dimension down to `output_size`, with PyTorch's windows."""

    name = "nn.adaptive_avg_pool1d"
    letters = "W"

    output_size: tuple[int, ...] | None = None
    layout: str = "NCW"
    out_layout: str | None = None


@node
class AdaptiveAvgPool2D(_AdaptiveAvgPool):
    """Average two dimensions down to `output_size`, with PyTorch's windows."""

    name = "nn.adaptive_avg_pool2d"
    letters = "HW"

    output_size: tuple[int, ...] | None = None
    layout: str = "NCHW"
    out_layout: str | None = None


@node
class AdaptiveAvgPool3D(_AdaptiveAvgPool):
    """Average three dimensions down to `output_size`, with PyTorch's windows."""

    name = "nn.adaptive_avg_pool3d"
    letters = "DHW"

    output_size: tuple[int, ...] | None = None
    layout: str = "NCDHW"
    out_layout: str | None = None
