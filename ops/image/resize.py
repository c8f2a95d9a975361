"""Resize images, one axis after another."""

from __future__ import annotations

from functools import reduce
from operator import add
from typing import Any, Literal

import numpy as np

from ...builder import te
from ...ir import IRError, dtype_info, node, tir
from ...ir.dtype import integer_range
from ...ir.node import set_field
from ...ir.relax import Call, Expr, Fusion, ShapeStructInfo, StructInfo, TensorStructInfo
from ...ir.tir import PrimExpr
from ..attributes import DType
from ..elementwise.bases import tensor_info_of
from ..nn.adaptive_pooling import separable_gradient
from ..nn.layout_view import LayoutView
from ..nn.windows import Spatial
from ..precision import working_dtype
from ..rules import Dims, product, replaced, require, tensor_info
from ..signature import signature_of
from .interpolation import (
    ARRAYS,
    EXPRESSIONS,
    Arithmetic,
    Tap,
    cubic_taps,
    linear_taps,
    with_size_per_axis,
)

Method = Literal["nearest_neighbor", "linear", "cubic"]
Transformation = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]
Rounding = Literal["round", "floor", "ceil", "round_prefer_floor", "round_prefer_ceil", ""]


@node
class _Resize(Spatial):
    fusion = Fusion.OPAQUE

    roi: tuple[float, ...] | None = None
    layout: str = "NCHW"
    method: Method = "linear"
    coordinate_transformation_mode: Transformation = "half_pixel"
    rounding_method: Rounding = "round"
    cubic_alpha: float = -0.75
    cubic_exclude: int = 0
    extrapolation_value: float = 0.0
    out_dtype: DType | None = None
    scales: tuple[float, ...] | None = None

    def normalize(self) -> None:
        if self.roi is not None and not any(self.roi):
            set_field(self, "roi", None)
        for name, length in (("roi", 2 * self.rank), ("scales", self.rank)):
            given = getattr(self, name)
            if given is not None and len(given) not in (1, length):
                raise IRError(f"`{name}` of R.{self.name} has {length} numbers, not {len(given)}")
            set_field(self, name, given and given * (length // len(given)))
        self.arrangement()

    @classmethod
    def build(cls, data: Any, size: Any, *args: Any, **attributes: Any) -> Call:
        return with_size_per_axis(
            signature_of(cls).bind((data, size, *args), attributes), len(cls.letters)
        )

    def arrangement(self) -> LayoutView:
        return LayoutView(self, self.layout, "NC" + self.letters)

    def infer(self, data: TensorStructInfo, size: ShapeStructInfo) -> StructInfo:
        if size.ndim not in (-1, self.rank):
            self.refuse(f"needs {self.rank} sizes, not {size.ndim}")
        arrangement, dtype = self.arrangement(), self.out_dtype or data.dtype
        dims = arrangement.dims(data, "the data")
        if dims is None or size.values is None:
            return tensor_info(None, dtype, arrangement.ndim)
        possible = tir.logical_or(product(dims[2:]) > 0, product(size.values) == 0)
        require(self, possible, "cannot enlarge the empty images of {}", data)
        return tensor_info(arrangement.arranged_shape([*dims[:2], *size.values]), dtype)

    def coordinate(self, m: Arithmetic, axis: int, place: Any, length: Any, count: Any) -> Any:
        """Map output position `place` of `count` to a coordinate in an input axis of `length`.

        Each formula divides once, so integer and half-integer coordinates are exact.
        """
        place, length, count = (m.cast(each, "float64") for each in (place, length, count))
        old, new = (length, count) if self.scales is None else (1.0, self.scales[axis])
        centred = (place + 0.5) * old / new - 0.5
        match self.coordinate_transformation_mode:
            case "half_pixel":
                return centred
            case "half_pixel_symmetric":
                return centred + (length - count * old / new) * 0.5
            case "pytorch_half_pixel":
                return m.where(count > 1, centred, 0)
            case "asymmetric":
                return place * old / new
            case "tf_half_pixel_for_nn":
                return (place + 0.5) * old / new
        stretched = place * (length - 1) / m.maximum(count - 1, 1)
        if self.coordinate_transformation_mode == "align_corners":
            return stretched
        start, stop = self.roi[axis :: self.rank] if self.roi else (0.0, 0.0)
        middle = (length - 1) * ((start + stop) / 2)
        return m.where(count > 1, (length - 1) * start + stretched * (stop - start), middle)

    def nearest(self, m: Arithmetic, x: Any) -> Any:
        corners = self.coordinate_transformation_mode == "align_corners"
        return {
            "round": m.round,
            "floor": m.floor,
            "ceil": m.ceil,
            "round_prefer_floor": lambda x: m.ceil(x - 0.5),
            "round_prefer_ceil": lambda x: m.floor(x + 0.5),
        }[self.rounding_method or ("round" if corners else "floor")](x)

    def taps(self, m: Arithmetic, x: Any, length: Any) -> list[Tap]:
        if self.method == "nearest_neighbor":
            taps = [(self.nearest(m, x), 1)]
        else:
            taps = (
                linear_taps(m, x) if self.method == "linear" else cubic_taps(m, x, self.cubic_alpha)
            )
        if self.method == "cubic" and self.cubic_exclude:
            taps = [(at, m.where((at >= 0) & (at < length), weight, 0)) for at, weight in taps]
            total = reduce(add, [weight for _, weight in taps])
            taps = [(at, weight / total) for at, weight in taps]
        return [(m.nearest_index(at, length), weight) for at, weight in taps]

    def interpolation_dtype(self, dtype: str) -> str:
        if self.method == "nearest_neighbor":
            return dtype
        return working_dtype(dtype) if dtype_info(dtype).is_float else "float64"

    def finished(
        self, m: Arithmetic, value: Any, dtype: str, coordinates: Any, lengths: Any
    ) -> Any:
        if self.method != "nearest_neighbor" and dtype_info(dtype).is_integer:
            value = m.clip(m.round(value), *map(float, integer_range(dtype)))
        value = m.cast(value, dtype)
        if self.coordinate_transformation_mode == "tf_crop_and_resize":
            for x, length in zip(coordinates, lengths, strict=True):
                outside = (x < 0) | (x > length - 1)
                value = m.where(outside, m.cast(self.extrapolation_value, dtype), value)
        return value

    def evaluate(self, data: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
        m, arrangement = ARRAYS, self.arrangement()
        x = arrangement.array(data).astype(self.interpolation_dtype(data.dtype.name))
        lengths, coordinates = x.shape[2:], []
        for axis, (length, count) in enumerate(zip(lengths, size, strict=True)):
            places = np.arange(count).reshape(-1, *[1] * (self.rank - 1 - axis))
            coordinates.append(self.coordinate(m, axis, places, length, count))
            taps = self.taps(m, coordinates[-1], length)
            x = reduce(
                add, [x.take(at.ravel(), 2 + axis) * m.cast(w, x.dtype.name) for at, w in taps]
            )
        dtype = self.out_dtype or data.dtype.name
        return arrangement.arranged_array(self.finished(m, x, dtype, coordinates, lengths))

    def lower(self, data: te.Tensor, size: Dims) -> te.Tensor:
        arrangement = self.arrangement()
        source = x = arrangement.tensor(data)
        for axis, count in enumerate(size):
            x = self._along(x, axis, count, self.interpolation_dtype(data.dtype))

        def element(*i: PrimExpr) -> PrimExpr:
            parts = enumerate(zip(i[2:], source.shape[2:], size, strict=True))
            coordinates = [self.coordinate(EXPRESSIONS, axis, *rest) for axis, rest in parts]
            dtype = self.out_dtype or data.dtype
            return self.finished(EXPRESSIONS, x(*i), dtype, coordinates, source.shape[2:])

        return arrangement.compute(x.shape, element, "resize")

    def _along(self, x: te.Tensor, axis: int, count: PrimExpr, dtype: str) -> te.Tensor:
        """Resize `x` along one axis, using tables of the source positions and their weights."""
        length, letter = x.shape[2 + axis], self.letters[axis].lower()

        def taps(place: PrimExpr) -> list[Tap]:
            coordinate = self.coordinate(EXPRESSIONS, axis, place, length, count)
            return self.taps(EXPRESSIONS, coordinate, length)

        def tables(number: int) -> tuple[te.Tensor, te.Tensor]:
            return (
                te.compute([count], lambda i: taps(i)[number][0], f"source_{letter}"),
                te.compute(
                    [count], lambda i: tir.cast(taps(i)[number][1], dtype), f"weight_{letter}"
                ),
            )

        def element(*i: PrimExpr) -> PrimExpr:
            at = i[2 + axis]
            values = [x(*replaced(i, 2 + axis, source(at))).astype(dtype) for source, _ in parts]
            if len(values) == 1:
                return values[0]
            return reduce(
                add, [v * weight(at) for v, (_, weight) in zip(values, parts, strict=True)]
            )

        parts = [tables(number) for number in range(len(taps(tir.Var("place", "int64"))))]
        shape, name = replaced(x.shape, 2 + axis, count), f"resized_{letter}"
        if len(parts) == 1 or axis == self.rank - 1:
            return te.inlined(shape, element, name)
        arrangement = self.arrangement()
        return arrangement.tensor(arrangement.compute(shape, element, name))

    def gradient(self, upstream: Expr, data: Expr, size: Expr) -> tuple[Expr, None]:
        arrangement = self.arrangement()
        linear = self.replace(layout="NC" + self.letters, extrapolation_value=0, out_dtype=None)
        upstream = arrangement.expr(upstream)
        if self.out_dtype:
            upstream = upstream.astype(tensor_info_of(data).dtype)
        by_data = separable_gradient(self, upstream, arrangement.expr(data), linear)
        return arrangement.arranged_expr(by_data), None


@node
class Resize1D(_Resize):
    """Resize one dimension to `size`. See `R.image.resize2d`."""

    name = "image.resize1d"
    letters = "W"

    layout: str = "NCW"


class Resize2D(_Resize):
    """Resize two dimensions to `size`, with the attributes of ONNX's Resize.

    They are `roi`, `layout`, `method`, `coordinate_transformation_mode`, `rounding_method`,
    `cubic_alpha`, `cubic_exclude`, `extrapolation_value`, `out_dtype` and `scales`.
    Interpolated integers are rounded. `scales`, if given, relate the coordinates
    of the two images in the place of their sizes.
    """

    name = "image.resize2d"
    letters = "HW"


@node
class Resize3D(_Resize):
    """Resize three dimensions to `size`. See `R.image.resize2d`."""

    name = "image.resize3d"
    letters = "DHW"

    layout: str = "NCDHW"
    rounding_method: Rounding = ""
