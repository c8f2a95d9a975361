"""Convolution in one to three dimensions, and its transpose."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from ... import ops
from ...analysis.summation import SUM_BLOCKING
from ...builder import te
from ...ir import IRError, dtype_info, node, relax, structural_equal, tir
from ...ir.node import set_field
from ...ir.relax import Expr, Fusion, StructInfo, TensorStructInfo
from ...ir.tir import PrimExpr
from ..attributes import DType
from ..elementwise.bases import known_dims, tensor_info_of
from ..precision import narrowed, working_dtype
from ..rules import common_dtype, product, require, require_equal, tensor_info
from .layout_view import LayoutView
from .windows import Spatial, Window, margins_of, padded, padded_array, tap_axes, taps, windows_of

_FEW_FILTERS, _FEW_PLACES = 32, 512
"""Fewer filters fill no register tile, and fewer places would not repay rearranging them."""
_MOST_SUMS_PER_ELEMENT = 4
"""The sums for all taps may take this many times the memory of the data and the result."""


class _Convolution(Spatial):
    """The base of convolutions. It converts layouts, so subclasses use the standard axis order."""

    fusion = Fusion.OUT_ELEMENTWISE_FUSABLE
    weight_channels: ClassVar[str]
    """The weight's two leading axes in the usual order."""

    strides: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]
    groups: int
    data_layout: str
    kernel_layout: str
    out_layout: str | None
    out_dtype: str | None

    def normalize(self) -> None:
        self.per_axis("strides")
        self.per_axis("dilation")
        self.per_side("padding")
        if self.groups < 1:
            raise IRError(f"`groups` of R.{self.name} is positive, not {self.groups}")
        if self.out_layout in ("", self.data_layout):
            set_field(self, "out_layout", None)
        self.layout_views()

    def layout_views(self) -> tuple[LayoutView, LayoutView, LayoutView]:
        """Return the layout views of the data, the weight and the result."""
        return (
            LayoutView(self, self.data_layout, "NC" + self.letters),
            LayoutView(self, self.kernel_layout, self.weight_channels + self.letters),
            LayoutView(self, self.out_layout or self.data_layout, "NC" + self.letters),
        )

    def windows(self, weight_shape: Sequence[Any]) -> list[Window]:
        return windows_of(weight_shape[2:], self.strides, self.dilation, self.padding)

    def result_shape(self, data: Sequence[Any], weight: Sequence[Any]) -> list[Any]:
        raise NotImplementedError

    def convolve_arrays(self, data: np.ndarray, weight: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def convolve(self, data: te.Tensor, weight: te.Tensor, wide: str) -> te.Tensor:
        raise NotImplementedError

    def gradients(self, upstream: Expr, data: Expr, weight: Expr) -> tuple[Expr, Expr]:
        raise NotImplementedError

    def infer(self, data: TensorStructInfo, weight: TensorStructInfo) -> StructInfo:
        dtype = self.out_dtype or common_dtype(self, data, weight)
        of_data, of_weight, of_result = self.layout_views()
        data_dims, weight_dims = (
            of_data.dims(data, "the data"),
            of_weight.dims(weight, "the weight"),
        )
        if data_dims is None or weight_dims is None:
            return tensor_info(None, dtype, of_result.ndim)
        problem = f"cannot divide the weight's {{}} channels into {self.groups} groups"
        require_equal(self, weight_dims[0] % self.groups, 0, problem, weight_dims[0])
        shape = self.result_shape(data_dims, weight_dims)
        for size in shape[2:]:
            require(self, size >= 0, "cannot fit the weight {} on the data {}", weight, data)
        return tensor_info(of_result.arranged_shape(shape), dtype)

    def check_channels(self, given: Any, needed: Any) -> None:
        problem = f"has data of {{}} channels, but its weight in {self.groups} group(s) takes {{}}"
        require_equal(self, given, needed, problem, given, needed)

    def evaluate(self, data: np.ndarray, weight: np.ndarray) -> np.ndarray:
        of_data, of_weight, of_result = self.layout_views()
        wide = working_dtype(self.out_dtype or data.dtype.name)
        tap_count = math.prod(of_weight.array(weight).shape[2:])
        if wide == "float32" and tap_count > SUM_BLOCKING.short:
            wide = "float64"  # The taps are added one at a time.
        operands = of_data.array(data.astype(wide)), of_weight.array(weight.astype(wide))
        return of_result.arranged_array(self.convolve_arrays(*operands))

    def lower(self, data: te.Tensor, weight: te.Tensor) -> te.Tensor:
        dtype = self.out_dtype or data.dtype
        return narrowed(self.convolve(data, weight, working_dtype(dtype)), dtype)

    def gradient(self, upstream: Expr, data: Expr, weight: Expr) -> tuple[Expr, Expr]:
        of_data, of_weight, of_result = self.layout_views()
        if self.out_dtype:
            upstream = upstream.astype(tensor_info_of(data).dtype)
        by_data, by_weight = self.gradients(
            of_result.expr(upstream), of_data.expr(data), of_weight.expr(weight)
        )
        return of_data.arranged_expr(by_data), of_weight.arranged_expr(by_weight)

    def cropped(self, tensor: Expr, like: Expr) -> Expr:
        """The leading part of `tensor` that has the shape of `like`."""
        dims = known_dims(self, like)
        if structural_equal(known_dims(self, tensor), dims):
            return tensor
        axes = list(range(2, len(dims)))
        return ops.strided_slice(tensor, axes, [0] * self.rank, list(dims[2:]), assume_inbound=True)

    def correlation(self, image: Expr, features: Expr, weight: Expr) -> Expr:
        """The weight's gradient: each window of `image` times the `features` at its place."""
        batch, channels, *sides = known_dims(self, image)
        if self.groups > 1:
            split = ops.reshape(image, (batch, self.groups, channels // self.groups, *sides))
            moved = ops.permute_dims(split, [1, 0, *range(2, self.rank + 3)])
            image = ops.reshape(moved, (self.groups * batch, channels // self.groups, *sides))
        # The batch axis is summed over, so it plays the role of the input channels.
        layouts = "CN" + self.letters, "IO" + self.letters
        convolve = ops.operator_function(f"nn.conv{self.rank}d")
        whole = convolve(
            image, features, self.dilation, self.padding, self.strides, self.groups, *layouts
        )
        return self.cropped(whole, weight)


class _Forward(_Convolution):
    weight_channels = "OI"

    def result_shape(self, data: Sequence[Any], weight: Sequence[Any]) -> list[Any]:
        self.check_channels(data[1], weight[1] * self.groups)
        return [data[0], weight[0], *map(Window.places, self.windows(weight), data[2:])]

    def convolve_arrays(self, data: np.ndarray, weight: np.ndarray) -> np.ndarray:
        windows, shape = self.windows(weight.shape), self.result_shape(data.shape, weight.shape)
        image = padded_array(data, margins_of(windows), 0)
        by_group = (shape[0], self.groups, weight.shape[1], int(np.prod(shape[2:])))
        filters = weight.reshape(self.groups, shape[1] // self.groups, *weight.shape[1:])
        result = np.zeros(shape, data.dtype)
        for tap, under in taps(windows, shape[2:]):
            result += (filters[(..., *tap)] @ image[under].reshape(by_group)).reshape(shape)
        return result

    def convolve(self, data: te.Tensor, weight: te.Tensor, wide: str) -> te.Tensor:
        of_data, of_weight, of_result = self.layout_views()
        weight = of_weight.tensor(weight)
        windows = self.windows(weight.shape)
        shape = self.result_shape(of_data.tensor(data).shape, weight.shape)
        image = of_data.tensor(padded(data, of_data.arranged_margins(margins_of(windows)), 0))
        channel = te.reduce_axis((0, weight.shape[1]), "rc")
        tap = tap_axes(windows, self.letters)

        def element(n: PrimExpr, f: PrimExpr, *place: PrimExpr) -> PrimExpr:
            source = _in_group(f, shape[1], channel, self.groups)
            value = image(n, source, *map(Window.position, windows, place, tap))
            return te.sum(
                value.astype(wide) * weight(f, channel, *tap).astype(wide), [channel, *tap]
            )

        return of_result.compute(shape, element, f"conv{self.rank}d")

    def gradients(self, upstream: Expr, data: Expr, weight: Expr) -> tuple[Expr, Expr]:
        windows = self.windows(known_dims(self, weight))
        unused = [
            (length + (window.before + window.after - window.reach)) % window.stride
            for window, length in zip(windows, known_dims(self, data)[2:], strict=True)
        ]
        extra = [
            each.value if isinstance(each, tir.IntImm) else stride - 1
            for each, stride in zip(unused, self.strides, strict=True)
        ]
        transposed = ops.operator_function(f"nn.conv{self.rank}d_transpose")
        by_data = transposed(
            upstream, weight, self.strides, self.padding, extra, self.dilation, self.groups
        )
        return self.cropped(by_data, data), self.correlation(data, upstream, weight)


def _gains_from_tap_sums(weight: Sequence[PrimExpr], phases: int, places: PrimExpr) -> bool:
    """Whether a weight of this shape has few filters, and few enough taps to store their sums."""
    sizes = [each.value for each in weight if isinstance(each, tir.IntImm)]
    if len(sizes) < len(weight) or (isinstance(places, tir.IntImm) and places.value < _FEW_PLACES):
        return False
    channels, filters, *reaches = sizes
    room = _MOST_SUMS_PER_ELEMENT * (channels + filters * phases)
    return 0 < filters < _FEW_FILTERS and filters * math.prod(reaches) <= room


def _sums_for_each_tap(data: te.Tensor, weight: te.Tensor, wide: str) -> Callable[..., PrimExpr]:
    """Sum over the channels in one product, which has a column for each tap of each filter."""
    channels, filters, *reaches = weight.shape
    periods = [product([filters, *reaches[axis + 1 :]]) for axis in range(len(reaches))]
    count, channel = product([filters, *reaches]), te.reduce_axis((0, channels), "rc")

    def factor(c: PrimExpr, column: PrimExpr) -> PrimExpr:
        tap = [column // period % reach for period, reach in zip(periods, reaches, strict=True)]
        return weight(c, column % filters, *tap)

    def total(n: PrimExpr, *i: PrimExpr) -> PrimExpr:
        value = data(n, channel, *i[:-1]).astype(wide)
        return te.sum(value * columns(channel, i[-1]).astype(wide), [channel])

    columns = te.compute((channels, count), factor, "columns")
    sums = te.compute((data.shape[0], *data.shape[2:], count), total, "tap_sums")
    return lambda n, place, tap, f: sums(n, *place, sum(map(tir.multiply, tap, periods), f))


def _in_group(output: PrimExpr, outputs: PrimExpr, channel: tir.IterVar, groups: int) -> PrimExpr:
    """The input channel that is number `channel` of the group that `output` belongs to."""
    if groups == 1 or channel.dom is None:
        return channel.var
    return output // (outputs // groups) * channel.dom.extent + channel.var


class _Transposed(_Convolution):
    weight_channels = "IO"

    output_padding: tuple[int, ...]

    def normalize(self) -> None:
        super().normalize()
        self.per_axis("output_padding", least=0)
        if any(map(int.__ge__, self.output_padding, map(max, self.strides, self.dilation))):
            raise IRError(f"`output_padding` of R.{self.name} is below the stride or the dilation")

    def result_shape(self, data: Sequence[Any], weight: Sequence[Any]) -> list[Any]:
        self.check_channels(data[1], weight[0])
        parts = zip(self.windows(weight), data[2:], self.output_padding, strict=True)
        sides = [
            (length - 1) * window.stride + (window.reach - window.before - window.after + extra)
            for window, length, extra in parts
        ]
        return [data[0], weight[1] * self.groups, *sides]

    def convolve_arrays(self, data: np.ndarray, weight: np.ndarray) -> np.ndarray:
        windows, shape = self.windows(weight.shape), self.result_shape(data.shape, weight.shape)
        per_group = data.shape[1] // self.groups
        features = data.reshape(shape[0], self.groups, per_group, int(np.prod(data.shape[2:])))
        filters = weight.reshape(self.groups, per_group, *weight.shape[1:]).swapaxes(1, 2)
        margins = margins_of(windows)
        result = padded_array(np.zeros(shape, data.dtype), margins, 0)
        for tap, under in taps(windows, data.shape[2:]):
            result[under] += (filters[(..., *tap)] @ features).reshape(result[under].shape)
        return padded_array(result, [(-before, -after) for before, after in margins], 0)

    def facts_for_lowering(self, operands: Sequence[Expr]) -> dict[str, bool]:
        if not isinstance(weight := operands[1], relax.Constant):
            return {}
        wide = working_dtype(self.out_dtype or weight.data.dtype)
        with np.errstate(all="ignore"):
            factors = weight.data.numpy().astype(wide, copy=False)
        return {"has_finite_weight": bool(np.isfinite(factors).all())}

    def lower(
        self, data: te.Tensor, weight: te.Tensor, has_finite_weight: bool = False
    ) -> te.Tensor:
        dtype = self.out_dtype or data.dtype
        skips_margins = dtype_info(weight.dtype).is_float and not has_finite_weight
        return narrowed(self.convolve(data, weight, working_dtype(dtype), skips_margins), dtype)

    def convolve(
        self, data: te.Tensor, weight: te.Tensor, wide: str, skips_margins: bool = True
    ) -> te.Tensor:
        """The outputs of one phase, `position % stride`, are a plain convolution of the data.

        That reads margins of zeros. They are no terms of the sum, and with an infinite weight they
        would add NaN, which `skips_margins` prevents at some cost.
        """
        of_data, of_weight, of_result = self.layout_views()
        weight, sizes = of_weight.tensor(weight), of_data.tensor(data).shape
        windows, shape = self.windows(weight.shape), self.result_shape(sizes, weight.shape)
        spans = [tir.ceildiv(window.reach, window.stride) for window in windows]
        places = [
            tir.ceildiv(size + window.before, window.stride)
            for size, window in zip(shape[2:], windows, strict=True)
        ]
        sides = zip(spans, places, sizes[2:], strict=True)
        margins = [(span - 1, count - length) for span, count, length in sides]
        all_margins = of_data.arranged_margins([(0, 0), (0, 0), *margins])
        features = of_data.tensor(padded(data, all_margins, 0))
        channel = te.reduce_axis((0, weight.shape[0] // self.groups), "rc")
        steps = [te.reduce_axis((0, span), "step") for span in spans]
        of_tap, phase_count = None, math.prod(self.strides)
        if self.groups == 1 and _gains_from_tap_sums(weight.shape, phase_count, product(places)):
            of_tap = _sums_for_each_tap(features, weight, wide)

        def phase_sum(*i: PrimExpr) -> PrimExpr:
            phases, (n, *place, f) = i[: self.rank], i[self.rank :]
            tap, exists = [], []
            for window, phase, step, span in zip(windows, phases, steps, spans, strict=True):
                offset = phase + (span - 1 - step) * window.stride
                tap.append(offset // window.dilation)
                if window.dilation > 1 or not tir.is_const(window.reach % window.stride, 0):
                    exists += [offset < window.reach, offset % window.dilation == 0]
            for at, step, span, length in zip(place, steps, spans, sizes[2:], strict=True):
                if skips_margins:
                    exists += [at + step >= span - 1, at + step < length + (span - 1)]
            condition = tir.logical_and(*exists) if exists else None
            if of_tap is not None:
                return te.sum(of_tap(n, map(tir.add, place, steps), tap, f), steps, condition)
            source = _in_group(f, shape[1], channel, self.groups)
            value = features(n, source, *map(tir.add, place, steps)).astype(wide)
            factor = weight(source, f if self.groups == 1 else f % weight.shape[1], *tap)
            return te.sum(value * factor.astype(wide), [channel, *steps], condition)

        phased = te.compute((*self.strides, shape[0], *places, shape[1]), phase_sum, "phases")

        def element(n: PrimExpr, f: PrimExpr, *i: PrimExpr) -> PrimExpr:
            whole = list(map(tir.add, i, self.padding))
            phases = map(tir.floormod, whole, self.strides)
            return phased(*phases, n, *map(tir.floordiv, whole, self.strides), f)

        return of_result.compute(shape, element, f"conv{self.rank}d_transpose")

    def gradients(self, upstream: Expr, data: Expr, weight: Expr) -> tuple[Expr, Expr]:
        convolve = ops.operator_function(f"nn.conv{self.rank}d")
        by_data = convolve(upstream, weight, self.strides, self.padding, self.dilation, self.groups)
        return self.cropped(by_data, data), self.correlation(upstream, data, weight)


@node
class Conv1D(_Forward):
    """Convolve in one dimension. `padding` gives the start of each axis, then its end."""

    name = "nn.conv1d"
    letters = "W"

    strides: tuple[int, ...] = (1,)
    padding: tuple[int, ...] = (0, 0)
    dilation: tuple[int, ...] = (1,)
    groups: int = 1
    data_layout: str = "NCW"
    kernel_layout: str = "OIW"
    out_layout: str | None = None
    out_dtype: DType | None = None


@node
class Conv1DTranspose(_Transposed):
    """The transpose of `R.nn.conv1d`; `output_padding` lengthens the end of each axis."""

    name = "nn.conv1d_transpose"
    letters = "W"

    strides: tuple[int, ...] = (1,)
    padding: tuple[int, ...] = (0, 0)
    output_padding: tuple[int, ...] = (0,)
    dilation: tuple[int, ...] = (1,)
    groups: int = 1
    data_layout: str = "NCW"
    kernel_layout: str = "IOW"
    out_layout: str | None = None
    out_dtype: DType | None = None


@node
class Conv2D(_Forward):
    """Convolve in two dimensions. `padding` gives the start of each axis, then its end."""

    name = "nn.conv2d"
    letters = "HW"

    strides: tuple[int, ...] = (1, 1)
    padding: tuple[int, ...] = (0, 0, 0, 0)
    dilation: tuple[int, ...] = (1, 1)
    groups: int = 1
    data_layout: str = "NCHW"
    kernel_layout: str = "OIHW"
    out_layout: str | None = None
    out_dtype: DType | None = None


@node
class Conv2DTranspose(_Transposed):
    """The transpose of `R.nn.conv2d`; `output_padding` lengthens the end of each axis."""

    name = "nn.conv2d_transpose"
    letters = "HW"

    strides: tuple[int, ...] = (1, 1)
    padding: tuple[int, ...] = (0, 0, 0, 0)
    output_padding: tuple[int, ...] = (0, 0)
    dilation: tuple[int, ...] = (1, 1)
    groups: int = 1
    data_layout: str = "NCHW"
    kernel_layout: str = "IOHW"
    out_layout: str | None = None
    out_dtype: DType | None = None


@node
class Conv3D(_Forward):
    """Convolve in three dimensions. `padding` gives the start of each axis, then its end."""

    name = "nn.conv3d"
    letters = "DHW"

    strides: tuple[int, ...] = (1, 1, 1)
    padding: tuple[int, ...] = (0, 0, 0, 0, 0, 0)
    dilation: tuple[int, ...] = (1, 1, 1)
    groups: int = 1
    data_layout: str = "NCDHW"
    kernel_layout: str = "OIDHW"
    out_layout: str | None = None
    out_dtype: DType | None = None


@node
class Conv3DTranspose(_Transposed):
    """The transpose of `R.nn.conv3d`; `output_padding` lengthens the end of each axis."""

    name = "nn.conv3d_transpose"
    letters = "DHW"

    strides: tuple[int, ...] = (1, 1, 1)
    padding: tuple[int, ...] = (0, 0, 0, 0, 0, 0)
    output_padding: tuple[int, ...] = (0, 0, 0)
    dilation: tuple[int, ...] = (1, 1, 1)
    groups: int = 1
    data_layout: str = "NCDHW"
    kernel_layout: str = "IODHW"
    out_layout: str | None = None
    out_dtype: DType | None = None
