"""Pool regions of interest to one size. A region is (batch index, x1, y1, x2, y2)."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import Any, Literal

import numpy as np

from ...builder import te
from ...builder.te.loops import Local, grid, let, store
from ...ir import node, tir
from ...ir.relax import StructInfo, TensorStructInfo
from ...ir.tir import PrimExpr
from ..image.interpolation import ARRAYS, EXPRESSIONS, Arithmetic, linear_taps
from ..nn.layout_view import LayoutView
from ..nn.windows import Spatial
from ..precision import widen, widen_array, working_dtype
from ..rules import product, require, require_equal, require_float, require_rank, tensor_info

_MAX_SAMPLES = 1 << 14
"""The most samples along one side of a bin, which bounds the time for a huge region."""


class _RegionPool(Spatial):
    """Each bin of a region reduces a grid of samples, whose size depends on the region."""

    letters = "HW"

    pooled_size: tuple[int, ...]
    spatial_scale: float
    layout: str

    @property
    def takes_maximum(self) -> bool:
        return True

    def normalize(self) -> None:
        self.per_axis("pooled_size")
        self.arrangement()

    def arrangement(self) -> LayoutView:
        return LayoutView(self, self.layout, "NCHW")

    def bin(self, m: Arithmetic, start: Any, stop: Any, place: Any, count: int, length: Any) -> Any:
        """Along one axis: the number of samples in a bin, and a function from each to its taps."""
        raise NotImplementedError

    def infer(self, data: TensorStructInfo, rois: TensorStructInfo) -> StructInfo:
        require_float(self, data)
        require_float(self, rois, "`rois`")
        require_rank(self, rois, 2, "`rois`")
        arrangement = self.arrangement()
        dims = arrangement.dims(data, "the data")
        if dims is None or rois.dims is None:
            return tensor_info(None, data.dtype, arrangement.ndim)
        require_equal(self, rois.dims[1], 5, "needs regions of 5 numbers, not {}", rois)
        require(self, product(dims[2:]) > 0, "cannot pool the empty images of {}", data)
        shape = (rois.dims[0], dims[1], *self.pooled_size)
        return tensor_info(arrangement.arranged_shape(shape), data.dtype)

    def _bins(self, m: Arithmetic, region: Sequence[Any], place: Any, lengths: Any) -> list[Any]:
        x1, y1, x2, y2 = (each * self.spatial_scale for each in region)
        parts = zip((y1, x1), (y2, x2), place, self.pooled_size, lengths, strict=True)
        return [self.bin(m, *each) for each in parts]

    @staticmethod
    def _sample(read: Any, rows: Any, columns: Any) -> Any:
        corners = itertools.product(rows, columns)
        return reduce(add, [read(y, x) * (down * across) for (y, down), (x, across) in corners])

    def evaluate(self, data: np.ndarray, rois: np.ndarray) -> np.ndarray:
        images = widen_array(self.arrangement().array(data))
        result = np.zeros((len(rois), images.shape[1], *self.pooled_size), images.dtype)
        for number, (batch, *region) in enumerate(rois.astype(images.dtype)):
            if not 0 <= batch < len(images):
                self.refuse("is given a region whose batch index is out of bounds")
            for y, x in np.ndindex(*self.pooled_size):
                (height, rows), (width, columns) = self._bins(
                    ARRAYS, region, (y, x), images.shape[2:]
                )
                if height > 0 and width > 0:
                    taps = rows(np.arange(height)[:, None]), columns(np.arange(width))
                    samples = self._sample(lambda *i, b=int(batch): images[b][(..., *i)], *taps)
                    pool = np.max if self.takes_maximum else np.mean
                    result[number, :, y, x] = pool(samples, axis=(1, 2))
        return self.arrangement().arranged_array(result)

    def lower(self, data: te.Tensor, rois: te.Tensor) -> te.Tensor:
        arrangement, wide = self.arrangement(), working_dtype(data.dtype)
        images = arrangement.tensor(data)
        shape = (rois.shape[0], images.shape[1], *self.pooled_size)

        def pool_bin(output: tir.Buffer, r: PrimExpr, c: PrimExpr, *place: PrimExpr) -> Any:
            region = [rois(r, k).astype(wide) for k in range(1, 5)]
            (height, rows), (width, columns) = self._bins(
                EXPRESSIONS, region, place, images.shape[2:]
            )
            batch, total = widen(rois(r, 0)).astype("int64"), Local("total", wide)

            def include(y: PrimExpr, x: PrimExpr) -> tir.Stmt:
                value = self._sample(lambda *i: widen(images(batch, c, *i)), rows(y), columns(x))
                return total.set((tir.maximum if self.takes_maximum else add)(total.value, value))

            def finish(count: PrimExpr) -> tir.Stmt:
                value = total.value if self.takes_maximum else total.value / count
                return store(output, (r, c, *place), tir.select(count > 0, value, 0))

            return [
                total.declare(-np.inf if self.takes_maximum else 0),
                grid((height, width), include, "sample"),
                let("count", height * width, finish),
            ]

        def is_valid(r: PrimExpr) -> PrimExpr:
            return tir.logical_and(widen(rois(r, 0)) >= 0, widen(rois(r, 0)) < images.shape[0])

        def fill(_: Any, outputs: Sequence[tir.Buffer]) -> tir.Stmt:
            return grid(shape, lambda *i: pool_bin(outputs[0], *i))

        problem = f"R.{self.name} is given a region whose batch index is out of bounds"
        pooled = te.extern(shape, [data], fill, "pooled", data.dtype)
        pooled = te.checked(pooled, te.check(shape[:1], is_valid, problem))
        return pooled if self.layout == "NCHW" else arrangement.compute(shape, pooled, "arranged")


@node
class RoiAlign(_RegionPool):
    """Pool bilinear samples: `sample_ratio` along each side of a bin, or about one a pixel.

    A region is at least one pixel wide and high, unless `aligned`. Pixels' centres are at whole
    coordinates either way: for PyTorch's `aligned`, also subtract `0.5 / spatial_scale`.
    """

    name = "vision.roi_align"

    pooled_size: tuple[int, ...]
    spatial_scale: float
    sample_ratio: int = -1
    aligned: bool = False
    layout: str = "NCHW"
    mode: Literal["avg", "max"] = "avg"

    @property
    def takes_maximum(self) -> bool:
        return self.mode == "max"

    def bin(self, m: Arithmetic, start: Any, stop: Any, place: Any, count: int, length: Any) -> Any:
        dtype = str(start.dtype)
        size = (stop - start if self.aligned else m.maximum(stop - start, 1)) / count
        samples = (
            self.sample_ratio
            if self.sample_ratio > 0
            else m.nearest_index(m.ceil(size), _MAX_SAMPLES)
        )
        corner = start + size * m.cast(place, dtype)

        def taps(number: Any) -> list[Any]:
            x = corner + (m.cast(number, dtype) + 0.5) * size / m.cast(samples, dtype)
            near = (x >= -1) & (x <= m.cast(length, dtype))
            return [
                (m.nearest_index(at, length), m.where(near, w, 0)) for at, w in linear_taps(m, x)
            ]

        return m.cast(samples, "int64"), taps


@node
class RoiPool(_RegionPool):
    """The greatest pixel of each bin, or 0 if it has none. Regions are rounded to pixels."""

    name = "vision.roi_pool"

    pooled_size: tuple[int, ...]
    spatial_scale: float
    layout: str = "NCHW"

    def bin(self, m: Arithmetic, start: Any, stop: Any, place: Any, count: int, length: Any) -> Any:
        start, stop = (m.where(x < 0, m.ceil(x - 0.5), m.floor(x + 0.5)) for x in (start, stop))
        size, place = m.maximum(stop - start + 1, 1) / count, m.cast(place, str(start.dtype))
        first = m.nearest_index(m.floor(place * size) + start, length + 1)
        end = m.nearest_index(m.ceil((place + 1) * size) + start, length + 1)
        return m.maximum(end - first, 0), lambda number: [(first + number, 1)]
