"""Padding, pixel shuffle, flattening and dropout."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np

from ... import ops
from ...builder import te
from ...ir import IRError, node, relax, tir
from ...ir.relax import Expr, Fusion, StructInfo, TensorStructInfo, TupleStructInfo
from ...ir.tir import PrimExpr
from ..base import TypedOperator
from ..elementwise.bases import known_dims, tensor_info_of
from ..manipulation.reshape import Reshaping
from ..rules import product, replaced, require, require_equal, require_min_rank, tensor_info
from .windows import padded, padded_array

_NUMPY_MODES: dict[str, Any] = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}


@node
class Pad(TypedOperator):
    """Add elements around each axis; `pad_width` is (before, after) for one axis after another.

    They are `pad_value`, or mirror the data, repeat its edge, or wrap around.
    A negative width removes elements.
    """

    name = "nn.pad"
    fusion = Fusion.INJECTIVE

    pad_width: tuple[int, ...]
    pad_mode: Literal["constant", "reflect", "replicate", "circular"] = "constant"
    pad_value: float = 0.0

    @property
    def margins(self) -> list[tuple[int, int]]:
        return list(zip(self.pad_width[::2], self.pad_width[1::2], strict=False))

    def infer(self, data: TensorStructInfo) -> StructInfo:
        if len(self.pad_width) != 2 * (len(self.margins) if data.ndim == -1 else data.ndim):
            self.refuse(f"needs two widths for each axis, not {list(self.pad_width)}")
        if data.dims is None:
            return tensor_info(None, data.dtype, len(self.margins))
        for size, margin in zip(data.dims, self.margins, strict=True):
            if min(margin) < 0:
                removed = -sum(min(each, 0) for each in margin)
                require(self, size >= removed, f"cannot remove {removed} of {{}} elements", size)
            if self.pad_mode != "constant" and max(margin) > 0:
                require(self, size > 0, "cannot continue an empty axis of {}", data)
        return tensor_info(map(tir.add, data.dims, map(sum, self.margins)), data.dtype)

    def evaluate(self, data: np.ndarray) -> np.ndarray:
        if self.pad_mode == "constant":
            return padded_array(data, self.margins, self.pad_value)
        grown = np.pad(data, np.maximum(self.margins, 0), _NUMPY_MODES[self.pad_mode])
        return padded_array(grown, np.minimum(self.margins, 0).tolist(), 0)

    def _source(self, index: PrimExpr, size: PrimExpr, margin: tuple[int, int]) -> PrimExpr:
        index -= margin[0]
        if max(margin) <= 0:
            return index
        if self.pad_mode == "replicate":
            return tir.minimum(tir.maximum(index, 0), size - 1)
        if self.pad_mode == "circular":
            return index % size
        period = tir.maximum(2 * size - 2, 1)
        return tir.minimum(index % period, period - index % period)

    def lower(self, data: te.Tensor) -> te.Tensor:
        if self.pad_mode == "constant":
            return padded(data, self.margins, tir.const(self.pad_value, data.dtype))

        def element(*i: PrimExpr) -> PrimExpr:
            source = list(map(self._source, i, data.shape, self.margins))
            if self.pad_mode != "reflect" or not i or max(self.margins[-1]) <= 0:
                return data(*source)
            # The middle of a row is a plain copy, which gets a vector loop of its own.
            column = i[-1] - self.margins[-1][0]
            is_inside = tir.logical_and(column >= 0, column < data.shape[-1])
            return tir.if_then_else(is_inside, data(*source[:-1], column), data(*source))

        return te.compute(self.result(data).dims, element, "padded")

    def gradient(self, upstream: Expr, data: Expr) -> tuple[Expr]:
        if self.pad_mode == "constant":
            return (ops.nn.pad(upstream, [-width for width in self.pad_width]),)
        dims, dtype = known_dims(self, data), tensor_info_of(data).dtype
        for axis, (size, margin) in enumerate(zip(dims, self.margins, strict=True)):
            if any(margin):
                sources = ops.nn.pad(ops.arange(size, dtype="int64"), margin, self.pad_mode)
                like = ops.zeros(replaced(known_dims(self, upstream), axis, size), dtype)
                upstream = ops.grad.take_backward(upstream, like, sources, axis)
        return (upstream,)


@node
class PixelShuffle(TypedOperator):
    """Move channels into space: (..., C * r * r, H, W) becomes (..., C, H * r, W * r)."""

    name = "nn.pixel_shuffle"
    fusion = Fusion.INJECTIVE

    upscale_factor: int

    def normalize(self) -> None:
        if self.upscale_factor < 1:
            raise IRError(f"`upscale_factor` of R.{self.name} is positive")

    def infer(self, data: TensorStructInfo) -> StructInfo:
        require_min_rank(self, data, 3)
        if data.dims is None:
            return tensor_info(None, data.dtype, data.ndim)
        r, (*outer, channels, height, width) = self.upscale_factor, data.dims
        problem = f"needs a multiple of {r * r} channels, not {{}}"
        require_equal(self, channels % (r * r), 0, problem, channels)
        return tensor_info((*outer, channels // (r * r), height * r, width * r), data.dtype)

    def evaluate(self, data: np.ndarray) -> np.ndarray:
        r, (*outer, channels, height, width) = self.upscale_factor, data.shape
        split = data.reshape(*outer, channels // (r * r), r, r, height, width)
        moved = np.moveaxis(split, (-4, -3), (-3, -1))
        return moved.reshape(*outer, channels // (r * r), height * r, width * r)

    def lower(self, data: te.Tensor) -> te.Tensor:
        def element(*i: PrimExpr) -> PrimExpr:
            r, (*outer, c, y, x) = self.upscale_factor, i
            return data(*outer, (c * r + y % r) * r + x % r, y // r, x // r)

        return te.compute(self.result(data).dims, element, "pixel_shuffle")

    def gradient(self, upstream: Expr, data: Expr) -> tuple[Expr]:
        dims, r = known_dims(self, data), self.upscale_factor
        split = ops.reshape(upstream, (product(dims[:-2]) // (r * r), dims[-2], r, dims[-1], r))
        return (ops.reshape(ops.permute_dims(split, [0, 2, 4, 1, 3]), dims),)


class BatchFlatten(Reshaping):
    """Keep the first axis, and flatten all the others into a second."""

    name = "nn.batch_flatten"

    def infer(self, data: TensorStructInfo) -> StructInfo:
        require_min_rank(self, data, 1)
        return tensor_info(data.dims and (data.dims[0], product(data.dims[1:])), data.dtype, 2)


@node
class Dropout(TypedOperator):
    """Dropout as in inference: the data unchanged, and a mask of ones. Nothing is random."""

    name = "nn.dropout"

    rate: float = 0.5

    def infer(self, data: TensorStructInfo) -> StructInfo:
        return TupleStructInfo([data, data])

    def evaluate(self, data: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return data, np.ones_like(data)

    def lower(self, data: te.Tensor) -> tuple[te.Tensor, te.Tensor]:
        return data, te.compute(data.shape, lambda *_: tir.const(1, data.dtype), "mask")

    def gradient(self, upstream: relax.Tuple, data: Expr) -> tuple[Expr]:
        return (upstream[0],)
