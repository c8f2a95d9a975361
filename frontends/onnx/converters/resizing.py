"""The converter of `Resize`.

It uses one of Relax's image operators where that has the same meaning. Otherwise it gathers and
weights the neighbours along one axis at a time.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .... import ops
from ....analysis.arith import simplify
from ....builder.te.broadcast import same_size
from ....ir import dtype_info, relax, tir
from ....ir.dtype import integer_range
from ....ir.relax import Expr
from ....ops.precision import working_dtype
from ..errors import ONNXError
from ..node import Node

_REAL = "float64"
_CEIL_IF_SHRINKING = "opset 10"
"""The rounding before there was `nearest_mode`: up on an axis that shrinks, and otherwise down."""


@dataclass(frozen=True)
class _Axis:
    """One axis to resize. `scale` and the ends of the region are tensors without axes."""

    position: int
    length: tir.PrimExpr
    scale: Expr
    start: Expr
    end: Expr


@dataclass(frozen=True)
class _Sampling:
    """The attributes that say where and how the input is sampled."""

    mode: str = "nearest"
    coordinate_transformation_mode: str = "asymmetric"
    nearest_mode: str = "floor"
    cubic_coeff_a: float = -0.75
    exclude_outside: int = 0
    extrapolation_value: float = 0.0
    antialias: int = 0

    def coordinates(self, node: Node, axis: _Axis, size: Expr, by_scales: bool) -> Expr:
        """Where each position of the result lies in an input axis of `size`."""
        index, length = ops.arange(axis.length, dtype=_REAL), node.scalar(axis.length, _REAL)

        def unscaled(position: Expr) -> Expr:
            if not by_scales:  # One division gives a whole coordinate exactly.
                return position * size / length
            # A scale is a float32, and 6 / 1.2 is 5 only at that precision.
            quotient = position / axis.scale
            return quotient.astype("float32").astype(_REAL) if self.mode == "nearest" else quotient

        centred, steps = unscaled(index + 0.5) - 0.5, ops.maximum(length - 1, 1)
        match self.coordinate_transformation_mode:
            case "half_pixel":
                return centred
            case "half_pixel_symmetric":
                return centred + (size - length / axis.scale) / 2
            case "pytorch_half_pixel":
                return ops.where(length > 1, centred, 0)
            case "asymmetric":
                return unscaled(index)
            case "tf_half_pixel_for_nn":
                return ops.where(ops.equal(axis.scale, 1), index, centred + 0.5)
            case "align_corners":
                return index * (size - 1) / steps
            case "tf_crop_and_resize":
                along = ops.where(
                    length > 1, index * (axis.end - axis.start) / steps, (axis.end - axis.start) / 2
                )
                return (axis.start + along) * (size - 1)
            case other:
                raise ONNXError(f"the coordinate_transformation_mode {other!r} is not supported")

    def nearest(self, at: Expr, scale: Expr) -> Expr:
        return {
            _CEIL_IF_SHRINKING: ops.where(scale < 1, ops.ceil(at), ops.floor(at)),
            "round_prefer_floor": ops.ceil(at - 0.5),
            "round_prefer_ceil": ops.floor(at + 0.5),
            "floor": ops.floor(at),
            "ceil": ops.ceil(at),
        }[self.nearest_mode]

    def weights(self, distance: Expr) -> Expr:
        if self.mode == "linear":
            return ops.maximum(1 - distance, 0)
        a = self.cubic_coeff_a
        near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
        far = ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a
        return ops.where(distance <= 1, near, ops.where(distance < 2, far, 0))

    def interpolated(self, node: Node, x: Expr, axis: _Axis, at: Expr, size: Expr) -> Expr:
        squeeze = ops.minimum(axis.scale, 1) if self.antialias else relax.const(1, _REAL)
        reach = ops.ceil({"linear": 1, "cubic": 2}[self.mode] / squeeze)
        (taps,) = node.sizes(reach.astype("int64") * 2)
        at = ops.expand_dims(at, 1)
        sources = ops.floor(at) + (ops.arange(taps, dtype=_REAL) - reach + 1)
        weights = self.weights(ops.abs(sources - at) * squeeze)
        if self.exclude_outside:
            weights = ops.where(ops.logical_and(sources >= 0, sources < size), weights, 0)
        weights = (weights / ops.sum(weights, 1, keepdims=True)).astype(node.dtype(x))
        samples = ops.take(x, sources.astype("int64"), axis.position, "clip")
        spread = ops.expand_dims(weights, range(axis.position + 1 - node.rank(x), 0))
        return ops.sum(samples * spread, axis.position + 1)

    def resized(self, node: Node, x: Expr, axes: Sequence[_Axis], by_scales: bool) -> Expr:
        dtype, dims = node.dtype(x), node.dims(x)
        is_float = dtype_info(dtype).is_float
        if self.mode != "nearest":
            x = x.astype(working_dtype(dtype) if is_float else _REAL)
        outside = relax.const(False)
        for axis in axes:
            size = node.scalar(dims[axis.position], _REAL)
            at = self.coordinates(node, axis, size, by_scales)
            beyond = ops.logical_or(at < 0, at > size - 1)
            outside = ops.logical_or(outside, node.along(beyond, axis.position, len(dims)))
            if self.mode == "nearest":
                sources = self.nearest(at, axis.scale).astype("int64")
                x = node.emit(ops.take(x, sources, axis.position, "clip"))
            else:
                x = node.emit(self.interpolated(node, x, axis, at, size))
        if self.coordinate_transformation_mode == "tf_crop_and_resize":
            x = ops.where(outside, relax.const(self.extrapolation_value, node.dtype(x)), x)
        if not is_float and self.mode != "nearest":
            x = ops.clip(ops.round(x), *map(float, integer_range(dtype)))
        return x.astype(dtype)

    def as_image_operator(
        self, node: Node, x: Expr, axes: Sequence[_Axis], by_scales: bool
    ) -> Expr | None:
        dims = node.dims(x)
        lengths = {axis.position: axis.length for axis in axes}
        scales = {axis.position: node.number(axis.scale) for axis in axes}
        special = self.antialias or self.coordinate_transformation_mode.startswith("tf_")
        if special or not 3 <= len(dims) <= 5 or min(lengths, default=0) < 2:
            return None
        if (by_scales and None in scales.values()) or not dtype_info(node.dtype(x)).is_float:
            return None
        is_old = self.nearest_mode == _CEIL_IF_SHRINKING
        # The image operator divides in float64, and has one rounding for all axes.
        if (self.mode == "nearest" and by_scales) and any(
            not _is_exact(scale) or (is_old and scale < 1) for scale in scales.values()
        ):
            return None
        spatial = range(2, len(dims))
        return ops.operator_function(f"image.resize{len(spatial)}d")(
            x,
            [lengths.get(axis, dims[axis]) for axis in spatial],
            method="nearest_neighbor" if self.mode == "nearest" else self.mode,
            coordinate_transformation_mode=self.coordinate_transformation_mode,
            rounding_method="floor" if is_old else self.nearest_mode,
            cubic_alpha=self.cubic_coeff_a,
            cubic_exclude=self.exclude_outside,
            scales=[scales.get(axis, 1.0) for axis in spatial] if by_scales else None,
        )


def _given(node: Node, tensor: Expr | None) -> Expr | None:
    """Opset 11 has an empty tensor for an input that is left out."""
    return None if tensor is None or tir.is_const(node.dims(tensor)[0], 0) else tensor


def _is_exact(scale: float) -> bool:
    """Whether a scale is a short binary fraction, which float32 has not rounded."""
    return (scale * 64).is_integer()


def _scaled_length(node: Node, size: tir.PrimExpr, scale: Expr) -> tir.PrimExpr:
    if (factor := node.number(scale)) is not None and _is_exact(factor):
        numerator, denominator = factor.as_integer_ratio()
        return simplify(size * numerator // denominator)
    return node.sizes(ops.floor(node.scalar(size, "float32") * scale.astype("float32")))[0]


def Resize(
    node: Node,
    x: Expr,
    roi: Expr | None = None,
    scales: Expr | None = None,
    sizes: Expr | None = None,
    *,
    axes: Sequence[int] = (),
    keep_aspect_ratio_policy: str = "stretch",
    **attributes: Any,
) -> Expr:
    if node.version < 11:
        roi, scales = None, roi
        attributes["nearest_mode"] = _CEIL_IF_SHRINKING
    sampling, dims = _Sampling(**attributes), node.dims(x)
    positions = [node.axis(axis, len(dims)) for axis in axes or range(len(dims))]
    old, count = [dims[position] for position in positions], len(positions)
    if (scales := _given(node, scales)) is not None:
        ratios = scales.astype(_REAL)
        lengths = [_scaled_length(node, size, ops.take(ratios, n)) for n, size in enumerate(old)]
    else:
        lengths = node.sizes(_given(node, sizes))
        ratios = node.vector(lengths).astype(_REAL) / node.vector(old).astype(_REAL)
        if keep_aspect_ratio_policy != "stretch":
            common = {"not_larger": ops.min, "not_smaller": ops.max}[keep_aspect_ratio_policy](
                ratios
            )
            ratios = ops.broadcast_to(common, [count])
            lengths = node.sizes(ops.floor(ratios * node.vector(old).astype(_REAL) + 0.5))
    crops = sampling.coordinate_transformation_mode == "tf_crop_and_resize"
    region = (_given(node, roi) if crops else None) or relax.const([0] * count + [1] * count)
    region = region.astype(_REAL)
    by_scales = scales is not None or keep_aspect_ratio_policy != "stretch"
    changed = [
        _Axis(
            position,
            lengths[n],
            ops.take(ratios, n),
            ops.take(region, n),
            ops.take(region, n + count),
        )
        for n, position in enumerate(positions)
        if crops
        or not (
            node.number(ops.take(ratios, n)) == 1 if by_scales else same_size(lengths[n], old[n])
        )
    ]
    return sampling.as_image_operator(node, x, changed, by_scales) or sampling.resized(
        node, x, changed, by_scales
    )


def Upsample(
    node: Node,
    x: Expr,
    scales: Any = None,
    *,
    mode: str,
    height_scale: float = 1,
    width_scale: float = 1,
) -> Expr:
    scales = scales or [1, 1, height_scale, width_scale]
    factors = scales if isinstance(scales, Expr) else relax.const(scales, "float32")
    return Resize(node, x, factors, mode="linear" if mode == "bilinear" else mode)
