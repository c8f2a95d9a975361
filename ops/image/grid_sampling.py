"""Sample images at given coordinates, which run from -1 to 1 across each axis.

A grid is (batch, coordinate, ...), with the coordinate of the last image axis first.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from functools import reduce
from operator import add, and_, mul
from typing import Any, Literal

import numpy as np

from ...builder import te
from ...ir import node, tir
from ...ir.relax import Call, Fusion, ShapeStructInfo, StructInfo, TensorStructInfo
from ...ir.tir import PrimExpr
from ..base import TypedOperator
from ..nn.layout_view import LayoutView
from ..precision import widen, widen_array, working_dtype
from ..rules import Dims, product, require, require_equal, require_float, require_rank, tensor_info
from .interpolation import (
    ARRAYS,
    EXPRESSIONS,
    Arithmetic,
    cubic_taps,
    linear_taps,
    with_size_per_axis,
)


@node
class AffineGrid(TypedOperator):
    """The grid of `size` that a batch of 2x3 or 3x4 affine matrices makes, for `grid_sample`."""

    name = "image.affine_grid"
    fusion = Fusion.INJECTIVE

    align_corners: bool = True

    @classmethod
    def build(cls, data: Any, size: Any, align_corners: bool = True) -> Call:
        return with_size_per_axis(cls(align_corners)(data, size), 2)

    def infer(self, data: TensorStructInfo, size: ShapeStructInfo) -> StructInfo:
        require_float(self, data)
        require_rank(self, data, 3)
        if data.dims is None or size.values is None:
            return tensor_info(None, data.dtype, -1 if size.ndim == -1 else size.ndim + 2)
        sides = size.values
        problem = f"needs matrices of {len(sides)} rows and {len(sides) + 1} columns, not {{}}"
        require_equal(self, data.dims[1], len(sides), problem, data)
        require_equal(self, data.dims[2], len(sides) + 1, problem, data)
        return tensor_info((data.dims[0], len(sides), *sides), data.dtype)

    def _mapped(
        self, m: Arithmetic, column: Callable[[int], Any], place: Any, sides: Any, dtype: str
    ) -> Any:
        terms = [column(len(sides))]
        for number, (index, count) in enumerate(zip(place[::-1], sides[::-1], strict=True)):
            span = m.maximum(count - 1, 1) if self.align_corners else count
            terms.append(
                column(number) * (m.cast(2 * index + 1 - count, dtype) / m.cast(span, dtype))
            )
        return reduce(add, terms)

    def evaluate(self, data: np.ndarray, sides: tuple[int, ...]) -> np.ndarray:
        matrices = widen_array(data).reshape(*data.shape, *[1] * len(sides))
        place = np.indices(sides, sparse=True)
        return self._mapped(ARRAYS, lambda k: matrices[:, :, k], place, sides, matrices.dtype.name)

    def lower(self, data: te.Tensor, sides: Dims) -> te.Tensor:
        wide = working_dtype(data.dtype)

        def element(n: PrimExpr, row: PrimExpr, *place: PrimExpr) -> PrimExpr:
            value = self._mapped(EXPRESSIONS, lambda k: widen(data(n, row, k)), place, sides, wide)
            return value.astype(data.dtype)

        return te.compute((data.shape[0], len(sides), *sides), element, "affine_grid")


_COORDINATES_FIRST = "if the coordinates are last, as in PyTorch, move them with R.permute_dims"


@node
class GridSample(TypedOperator):
    """Interpolate `data` at the coordinates of `grid`, which is (batch, 2 or 3, ...)."""

    name = "image.grid_sample"

    method: Literal["bilinear", "nearest", "bicubic"] = "bilinear"
    layout: str = "NCHW"
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros"
    align_corners: bool = False

    def normalize(self) -> None:
        self.arrangement()

    @property
    def letters(self) -> str:
        return "DHW" if "D" in self.layout else "HW"

    def arrangement(self) -> LayoutView:
        return LayoutView(self, self.layout, "NC" + self.letters)

    def infer(self, data: TensorStructInfo, grid: TensorStructInfo) -> StructInfo:
        arrangement, rank = self.arrangement(), len(self.letters)
        require_float(self, data)
        require_float(self, grid, "`grid`")
        require_rank(self, grid, rank + 2, "`grid`")
        dims = arrangement.dims(data, "the data")
        if dims is None or grid.dims is None:
            return tensor_info(None, data.dtype, arrangement.ndim)
        require_equal(self, dims[0], grid.dims[0], "needs one batch size in {} and {}", data, grid)
        problem = f"needs a grid of {rank} coordinates along axis 1, not {{}}"
        require_equal(self, grid.dims[1], rank, problem, grid, help=_COORDINATES_FIRST)
        require(self, product(dims[2:]) > 0, "cannot sample the empty images of {}", data)
        return tensor_info(arrangement.arranged_shape((*dims[:2], *grid.dims[2:])), data.dtype)

    def _folded(self, m: Arithmetic, x: Any, length: Any) -> Any:
        """Bring a pixel coordinate inside the image, according to `padding_mode`."""
        if self.padding_mode == "reflection":
            edge, span = (0.0, length - 1) if self.align_corners else (-0.5, length)
            period = 2 * m.maximum(span, 1)
            distance = m.abs(x - edge)
            distance = distance - m.floor(distance / period) * period
            x = m.minimum(distance, period - distance) + edge
        return x if self.padding_mode == "zeros" else m.clip(x, 0, length - 1)

    def _taps(self, m: Arithmetic, coordinate: Any, length: Any, dtype: str) -> list[Any]:
        """Along one axis, each index to read, its weight, and whether it is in the image."""
        size = m.cast(length, dtype)
        x = (
            (coordinate + 1) / 2 * (size - 1)
            if self.align_corners
            else ((coordinate + 1) * size - 1) / 2
        )
        if self.method == "bicubic":
            taps = [(self._folded(m, at, size), weight) for at, weight in cubic_taps(m, x, -0.75)]
        else:
            x = self._folded(m, x, size)
            taps = linear_taps(m, x) if self.method == "bilinear" else [(m.round(x), 1)]
        return [
            (m.nearest_index(at, length), weight, (at >= 0) & (at < size)) for at, weight in taps
        ]

    def _sample(self, m: Arithmetic, read: Any, coordinates: Any, lengths: Any, dtype: str) -> Any:
        axes = [
            self._taps(m, *each, dtype) for each in zip(coordinates[::-1], lengths, strict=True)
        ]
        terms = []
        for corner in itertools.product(*axes):
            indices, weights, inside = zip(*corner, strict=True)
            terms.append(m.where(reduce(and_, inside), reduce(mul, weights, read(*indices)), 0))
        return reduce(add, terms)

    def evaluate(self, data: np.ndarray, grid: np.ndarray) -> np.ndarray:
        x, grid = widen_array(self.arrangement().array(data)), widen_array(grid)
        n, c = np.indices((*x.shape[:2], *[1] * len(self.letters)), sparse=True)[:2]
        coordinates = [grid[:, [k]] for k in range(len(self.letters))]
        result = self._sample(
            ARRAYS, lambda *i: x[(n, c, *i)], coordinates, x.shape[2:], grid.dtype.name
        )
        return self.arrangement().arranged_array(result)

    def lower(self, data: te.Tensor, grid: te.Tensor) -> te.Tensor:
        x, rank = self.arrangement().tensor(data), len(self.letters)

        def element(n: PrimExpr, c: PrimExpr, *place: PrimExpr) -> PrimExpr:
            coordinates = [widen(grid(n, k, *place)) for k in range(rank)]
            dtype = coordinates[0].dtype
            value = self._sample(
                EXPRESSIONS, lambda *i: widen(x(n, c, *i)), coordinates, x.shape[2:], dtype
            )
            return tir.cast(value, data.dtype)

        return self.arrangement().compute((*x.shape[:2], *grid.shape[2:]), element, "grid_sample")
