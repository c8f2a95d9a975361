"""Max pooling and average pooling, in one to three dimensions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from ... import ops
from ...builder import BlockBuilder, te
from ...ir import node, tir
from ...ir.node import set_field
from ...ir.relax import Call, Expr, Fusion, ShapeExpr, StructInfo, TensorStructInfo
from ...ir.tir import PrimExpr, lowest
from ..attributes import python_value
from ..legalization import lower_with_checks, with_named_sizes
from ..precision import is_float, narrowed, summand, summand_array, widen, widen_array
from ..rules import product, require, require_kind, tensor_info
from .layout_view import LayoutView
from .windows import Spatial, Window, margins_of, padded, padded_array, tap_axes, taps, windows_of


class Arranged(Spatial):
    """An operator whose data has a `layout`, and whose result may have another."""

    fusion = Fusion.OUT_ELEMENTWISE_FUSABLE

    layout: str
    out_layout: str | None

    def normalize(self) -> None:
        if self.out_layout in ("", self.layout):
            set_field(self, "out_layout", None)
        self.layout_views()

    def layout_views(self) -> tuple[LayoutView, LayoutView]:
        """Return the layout views of the data and the result."""
        usual = "NC" + self.letters
        of_data = LayoutView(self, self.layout, usual)
        return of_data, LayoutView(self, self.out_layout or self.layout, usual)


def quotient(total: PrimExpr, count: PrimExpr) -> PrimExpr:
    """A mean; that of integers is rounded towards zero."""
    return tir.truncdiv(total, tir.maximum(count, 1).astype(total.dtype))


def quotient_array(total: np.ndarray, count: Any) -> np.ndarray:
    count = np.maximum(count, 1).astype(total.dtype)
    return total / count if total.dtype.kind == "f" else np.sign(total) * (np.abs(total) // count)


class Pooling(Arranged):
    """The windows of a pooling operator, or of its gradient."""

    pool_size: tuple[int | PrimExpr, ...]
    strides: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]
    ceil_mode: bool
    count_include_pad: bool

    def normalize(self) -> None:
        super().normalize()
        for name in ("pool_size", "strides", "dilation"):
            self.per_axis(name)
        self.per_side("padding")

    @property
    def symbolic_sizes(self) -> list[PrimExpr]:
        return [size for size in self.pool_size if isinstance(size, PrimExpr)]

    def windows(self) -> list[Window]:
        """With `ceil_mode`, the padding at the end grows to admit one last, partial window."""
        windows = windows_of(self.pool_size, self.strides, self.dilation, self.padding)
        if not self.ceil_mode:
            return windows
        return [each._replace(after=each.after + each.stride - 1) for each in windows]

    def pooled_shape(self, shape: Sequence[Any]) -> list[Any]:
        sides = []
        for window, length in zip(self.windows(), shape[2:], strict=True):
            count = window.places(length)
            if self.ceil_mode and window.may_miss:
                # That last window must not start in the padding.
                starts_inside = (count - 1) * window.stride < length + window.before
                is_number = isinstance(length, int)
                count = count - 1 + (starts_inside if is_number else starts_inside.astype("int64"))
            sides.append(count)
        return [*shape[:2], *sides]

    def pooled_info(self, data: TensorStructInfo) -> TensorStructInfo:
        require_kind(self, data, "int uint float")
        of_data, of_result = self.layout_views()
        dims = of_data.dims(data, "the data")
        if dims is None:
            return tensor_info(None, data.dtype, of_result.ndim)
        for size in self.symbolic_sizes:
            require(self, size >= 1, "needs a window of at least one element, not {}", size)
        shape = self.pooled_shape(dims)
        for size in shape[2:]:
            require(
                self, size >= 0, "cannot fit the window {} on the data {}", self.pool_size, data
            )
        return tensor_info(of_result.arranged_shape(shape), data.dtype)

    def padded_image(self, data: te.Tensor, value: Any) -> te.Tensor:
        of_data, _ = self.layout_views()
        return of_data.tensor(
            padded(data, of_data.arranged_margins(margins_of(self.windows())), value)
        )

    def _counted_range(self, axis: int, length: Any) -> tuple[int, Any]:
        """Which positions of the padded axis count towards a mean."""
        before, after = self.padding[axis], self.padding[self.rank + axis]
        return (
            (0, length + (before + after)) if self.count_include_pad else (before, length + before)
        )

    @property
    def has_one_count(self) -> bool:
        return not self.ceil_mode and (self.count_include_pad or not any(self.padding))

    def count(self, shape: Sequence[PrimExpr], place: Sequence[PrimExpr]) -> PrimExpr:
        """How many elements the mean at `place` is taken over."""
        if self.has_one_count:
            return product(self.pool_size)
        counts = []
        for axis, window in enumerate(self.windows()):
            first, stop = (
                tir.ceildiv(bound - place[axis] * window.stride, window.dilation)
                for bound in self._counted_range(axis, shape[2 + axis])
            )
            counts.append(tir.maximum(tir.minimum(stop, window.size) - tir.maximum(first, 0), 0))
        return product(counts)

    def count_array(self, shape: Sequence[int]) -> np.ndarray:
        counts = []
        for axis, (window, places) in enumerate(
            zip(self.windows(), self.pooled_shape(shape)[2:], strict=True)
        ):
            first, stop = self._counted_range(axis, shape[2 + axis])
            positions = window.position(np.arange(places)[:, None], np.arange(window.size))
            counts.append(((first <= positions) & (positions < stop)).sum(1))
        return reduce(np.multiply.outer, counts)


def _gains_from_two_passes(windows: Sequence[Window]) -> bool:
    """Whether windows overlap so much that pooling the first axis apart saves most of the work."""
    sizes: Any = [each.size for each in windows]
    if not all(isinstance(size, int) for size in sizes):
        return False
    apart = sizes[0] * math.prod(each.stride for each in windows[1:]) + math.prod(sizes[1:])
    return math.prod(sizes) > 2 * apart


class _Pool(Pooling):
    def infer(self, data: TensorStructInfo) -> StructInfo:
        return self.pooled_info(data)

    def legalize(self, builder: BlockBuilder, call: Call) -> Expr | None:
        """Pass a symbolic window size to the kernel as an ordinary shape operand."""
        if not self.symbolic_sizes:
            return None

        def pool(data: te.Tensor, sizes: Any) -> Any:
            return lower_with_checks(self.replace(pool_size=sizes), data)

        return builder.call_te(
            pool, with_named_sizes(builder, call.args[0]), ShapeExpr(self.pool_size)
        )

    def pool_array(self, x: np.ndarray, combine: np.ufunc, identity: Any) -> np.ndarray:
        shape, windows = self.pooled_shape(x.shape), self.windows()
        image = padded_array(x, margins_of(windows), identity)
        return reduce(combine, (image[under] for _, under in taps(windows, shape[2:])))

    def pool(self, data: te.Tensor, reducer: Any, identity: Any, convert: Any, name: str) -> Any:
        of_data, of_result = self.layout_views()
        image, windows = self.padded_image(data, identity), self.windows()
        shape, tap = self.pooled_shape(of_data.tensor(data).shape), tap_axes(windows, self.letters)

        def pooled(source: te.Tensor, axes: range, *at: PrimExpr) -> PrimExpr:
            index = list(at)
            for axis in axes:
                index[2 + axis] = windows[axis].position(at[2 + axis], tap[axis])
            return reducer(convert(source(*index)), [tap[axis] for axis in axes])

        axes = range(self.rank)
        if _gains_from_two_passes(windows):
            down = partial(pooled, image, axes[:1])
            rows = of_data.compute([*shape[:3], *image.shape[3:]], down, f"{name}_rows")
            image, axes = of_data.tensor(rows), axes[1:]
        return of_result.compute(shape, partial(pooled, image, axes), name)

    def gradient(self, upstream: Expr, data: Expr) -> tuple[Expr]:
        backward = ops.operator_function(f"grad.{self.name.removeprefix('nn.')}_backward")
        return (backward(upstream, data, **self.attributes()),)


class _MaxPool(_Pool):
    def evaluate(self, data: np.ndarray) -> np.ndarray:
        of_data, of_result = self.layout_views()
        x, least = widen_array(of_data.array(data)), python_value(lowest(data.dtype.name))
        return of_result.arranged_array(self.pool_array(x, np.maximum, least))

    def lower(self, data: te.Tensor) -> te.Tensor:
        return narrowed(self.pool(data, te.max, lowest(data.dtype), widen, "pool_max"), data.dtype)


class _AvgPool(_Pool):
    def evaluate(self, data: np.ndarray) -> np.ndarray:
        of_data, of_result = self.layout_views()
        x = summand_array(of_data.array(data))
        mean = quotient_array(self.pool_array(x, np.add, 0), self.count_array(x.shape))
        return of_result.arranged_array(mean)

    def lower(self, data: te.Tensor) -> te.Tensor:
        of_data, of_result = self.layout_views()
        shape = of_data.tensor(data).shape
        total = of_result.tensor(self.pool(data, te.sum, 0, summand, "pool_sum"))

        def element(*i: PrimExpr) -> PrimExpr:
            return quotient(total(*i), self.count(shape, i[2:])).astype(data.dtype)

        def element_from_table(*i: PrimExpr) -> PrimExpr:
            return (total(*i) / counts(*i[2:])).astype(data.dtype)

        if is_float(total) and not self.has_one_count:
            # The counts need index arithmetic, which is slow in vectors, so compute them once.
            counts = te.compute(
                total.shape[2:],
                lambda *place: tir.maximum(self.count(shape, place), 1).astype(total.dtype),
                "pool_count",
            )
            return of_result.compute(total.shape, element_from_table, "pool_avg")
        return of_result.compute(total.shape, element, "pool_avg")


@node
class Pooling1D(Pooling):
    letters = "W"

    pool_size: tuple[int | PrimExpr, ...] = (1,)
    strides: tuple[int, ...] = (1,)
    padding: tuple[int, ...] = (0, 0)
    dilation: tuple[int, ...] = (1,)
    ceil_mode: bool = False
    count_include_pad: bool = False
    layout: str = "NCW"
    out_layout: str | None = None


@node
class Pooling2D(Pooling):
    letters = "HW"

    pool_size: tuple[int | PrimExpr, ...] = (1, 1)
    strides: tuple[int, ...] = (1, 1)
    padding: tuple[int, ...] = (0, 0, 0, 0)
    dilation: tuple[int, ...] = (1, 1)
    ceil_mode: bool = False
    count_include_pad: bool = False
    layout: str = "NCHW"
    out_layout: str | None = None


@node
class Pooling3D(Pooling):
    letters = "DHW"

    pool_size: tuple[int | PrimExpr, ...] = (1, 1, 1)
    strides: tuple[int, ...] = (1, 1, 1)
    padding: tuple[int, ...] = (0, 0, 0, 0, 0, 0)
    dilation: tuple[int, ...] = (1, 1, 1)
    ceil_mode: bool = False
    count_include_pad: bool = False
    layout: str = "NCDHW"
    out_layout: str | None = None


class MaxPool1D(_MaxPool, Pooling1D):
    """The greatest element of each window, in one dimension."""

    name = "nn.max_pool1d"


class MaxPool2D(_MaxPool, Pooling2D):
    """The greatest element of each window, in two dimensions."""

    name = "nn.max_pool2d"


class MaxPool3D(_MaxPool, Pooling3D):
    """The greatest element of each window, in three dimensions."""

    name = "nn.max_pool3d"


@node
class AvgPool1D(_AvgPool, Pooling1D):
    """The mean of each window, in one dimension."""

    name = "nn.avg_pool1d"

    count_include_pad: bool = True


class AvgPool2D(_AvgPool, Pooling2D):
    """The mean of each window, in two dimensions."""

    name = "nn.avg_pool2d"


@node
class AvgPool3D(_AvgPool, Pooling3D):
    """The mean of each window, in three dimensions."""

    name = "nn.avg_pool3d"

    count_include_pad: bool = True
