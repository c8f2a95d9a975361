"""Converters of convolution, pooling and resampling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ... import ops
from ...ir import dtype_info, relax, tir
from ...ir.relax import Expr
from ...ir.tir import lowest
from ...ops.attributes import python_value
from ...ops.precision import working_dtype
from ...ops.rules import product
from .converter_context import Converter, Converters, Site, as_array, dims_of, permuted, rank_of
from .internals import real_tensors, torch
from .shapes import section


def _convolution(site: Site, x: Expr, weight: Expr, bias: Any, *options: Any) -> Expr:
    strides, padding, dilation, transposed, output_padding, groups = options
    rank = rank_of(weight) - 2
    attributes = {"strides": strides, "padding": padding, "dilation": dilation, "groups": groups}
    if transposed:
        attributes["output_padding"] = output_padding
    attributes = {key: site.constant(value, key) for key, value in attributes.items()}
    if bias is not None and working_dtype(site.dtype) != site.dtype:
        attributes["out_dtype"] = working_dtype(site.dtype)
    convolve = ops.operator_function(f"nn.conv{rank}d{'_transpose' if transposed else ''}")
    result = convolve(x, weight, **attributes)
    if bias is None:
        return result
    return result + ops.reshape(site.wide(bias), dims_of(bias) + [1] * rank)


def _batched(site: Site, name: str, rank: int, x: Expr, *args: Any, **keywords: Any) -> Expr:
    """Call an operator that needs a batch axis, which PyTorch's input may lack."""
    function = ops.operator_function(name.format(rank))
    if rank_of(x) == rank + 2:
        return function(x, *args, **keywords)
    return ops.squeeze(function(ops.expand_dims(x, 0), *args, **keywords), 0)


def _per_axis(values: Sequence[int], rank: int) -> list[int]:
    return list(values) * (rank // len(values))


def _max_pool(rank: int) -> Converter:
    def convert(site: Site, x: Expr, size: Any, strides: Any, *options: Any) -> list[Expr]:
        padding, dilation, ceil_mode = options
        window = [
            site.constant(each, "window") for each in (size, strides or size, padding, dilation)
        ]
        greatest = _batched(site, "nn.max_pool{}d", rank, x, *window, ceil_mode)
        places = map(
            _sliding_places, site.dims[-rank:], *[_per_axis(each, rank) for each in window]
        )
        return [greatest, _greatest(site, x, list(places))[1]]

    return convert


def _sliding_places(count: Any, size: int, stride: int, before: int, dilation: int) -> Expr:
    return ops.expand_dims(ops.arange(count) * stride - before, 1) + ops.arange(size) * dilation


def _greatest(site: Site, x: Expr, places: Sequence[Expr]) -> list[Expr]:
    """The greatest element of each window, and where in its image that is.

    `places` has a matrix for each spatial axis, with a row of positions for each window.
    Positions outside the axis do not count.
    """
    outer = rank_of(x) - len(places)
    image = dims_of(x)[outer:]

    def unfolded(tensor: Expr, value: float) -> Expr:
        """Each window, flattened along a last axis."""
        for axis, (length, at) in enumerate(zip(image, places, strict=True), outer):
            widths = [int(side == 2 * axis + 1) for side in range(2 * rank_of(tensor))]
            at = ops.where(at < 0, site.tensor(length, "int64"), at)
            tensor = ops.take(ops.nn.pad(tensor, widths, "constant", value), at, axis, "clip")
            tensor = permuted(
                tensor, [*range(axis + 1), *range(axis + 2, rank_of(tensor)), axis + 1]
            )
        return ops.reshape(tensor, [*site.dims, product(dims_of(at)[1] for at in places)])

    numbers = ops.broadcast_to(ops.reshape(ops.arange(product(image)), image), dims_of(x))
    windows = unfolded(x, python_value(lowest(site.dtype)))
    winners = ops.gather_elements(unfolded(numbers, 0), ops.argmax(windows, -1, True), -1)
    return [ops.max(windows, -1), ops.reshape(winners, site.dims)]


def _adaptive_max_pool(site: Site, x: Expr, counts: Sequence[Any]) -> list[Expr]:
    places = []
    for length, count in zip(dims_of(x)[-len(counts) :], counts, strict=True):
        window = ops.expand_dims(ops.arange(count), 1)
        total, parts = site.tensor(length, "int64"), site.tensor(count, "int64")
        at = window * total // parts + ops.arange(length // count + 2)
        places.append(ops.where(at * parts < (window + 1) * total, at, -1))
    return _greatest(site, x, places)


def _resize_smoothly(site: Site, x: Expr, *options: Any) -> Expr:
    """With antialiasing: a product along each axis, with what PyTorch makes of the identity."""
    mode = "bicubic" if "bicubic" in str(site.node.target) else "bilinear"
    if not dtype_info(site.dtype).is_float:
        site.refuse("needs floats")
    corners, *scales = options[1:]
    scales = scales[0] if isinstance(scales[0], (list, tuple)) else scales
    resize = getattr(torch.ops.aten, f"_upsample_{mode}2d_aa")
    for length, count, scale in zip(
        dims_of(x)[2:], site.dims[2:], [*scales, None][:2], strict=True
    ):
        if not (isinstance(length, tir.IntImm) and isinstance(count, tir.IntImm)):
            site.refuse("needs constant sizes")
        with real_tensors():
            identity = torch.eye(length.value, dtype=torch.float64)[None, :, None]
            matrix = as_array(resize(identity, [1, count.value], corners, None, scale)[0, :, 0])
        x = ops.permute_dims(site.wide(x), [0, 1, 3, 2]) @ site.wide(relax.const(matrix))
    return x


def _average_pool(rank: int) -> Converter:
    def convert(site: Site, x: Expr, size: Any, strides: Any, padding: Any, *options: Any) -> Expr:
        ceil_mode, counts_padding, divisor = (*options, None)[:3]
        name = "nn.avg_pool{}d"
        window = [site.constant(each, "window") for each in (size, strides or size, padding)]
        if divisor is None:
            return _batched(site, name, rank, x, *window, 1, ceil_mode, counts_padding)
        if not dtype_info(site.dtype).is_float:
            site.refuse("needs floats for `divisor_override`")
        # With enough zeros after the data, every window is whole, so its mean gives its sum.
        size, strides, before = (_per_axis(each, rank) for each in window)
        after = [
            width + (step - 1) * ceil_mode for width, step in zip(before, strides, strict=True)
        ]
        mean = _batched(
            site, name, rank, site.wide(x), size, strides, before + after, 1, False, True
        )
        for axis in range(-rank, 0):
            mean = section(mean, axis, 0, site.dims[axis])
        return mean * (math.prod(size) / divisor)

    return convert


def _adaptive_pool(rank: int) -> Converter:
    def convert(site: Site, x: Expr, size: Any) -> Expr:
        return _batched(site, "nn.adaptive_avg_pool{}d", rank, x, site.constant(size, "size"))

    return convert


def _resize(method: str, coordinates: str) -> Converter:
    def convert(site: Site, x: Expr, size: Any, *options: Any) -> Expr:
        rank = rank_of(x) - 2
        corners, *scales = (False, *options) if method == "nearest_neighbor" else options
        scales = scales[0] if isinstance(scales[0], (list, tuple)) else scales
        known = not corners and all(isinstance(each, float) and each > 0 for each in scales)
        # A whole factor is the ratio of the sizes anyway.
        needed = known and not all(each.is_integer() for each in scales)
        return ops.operator_function(f"image.resize{rank}d")(
            x,
            site.dims[2:],
            method=method,
            coordinate_transformation_mode="align_corners" if corners else coordinates,
            rounding_method="floor",
            scales=scales if needed else None,
        )

    return convert


def _grid_sample(site: Site, x: Expr, grid: Expr, method: int, padding: int, corners: bool) -> Expr:
    last = rank_of(grid) - 1
    return ops.image.grid_sample(
        x,
        ops.permute_dims(grid, [0, last, *range(1, last)]),
        ("bilinear", "nearest", "bicubic")[method],
        "NCHW" if last == 3 else "NCDHW",
        ("zeros", "border", "reflection")[padding],
        corners,
    )


def _of_rank(rank: int, linear: str) -> dict[str, Converter]:
    return {
        f"max_pool{rank}d_with_indices": _max_pool(rank),
        f"adaptive_max_pool{rank}d": _adaptive_max_pool,
        f"avg_pool{rank}d": _average_pool(rank),
        f"adaptive_avg_pool{rank}d": _adaptive_pool(rank),
        f"_adaptive_avg_pool{rank}d": _adaptive_pool(rank),
        f"upsample_nearest{rank}d": _resize("nearest_neighbor", "asymmetric"),
        f"_upsample_nearest_exact{rank}d": _resize("nearest_neighbor", "tf_half_pixel_for_nn"),
        f"upsample_{linear}{rank}d": _resize("linear", "half_pixel"),
    }


CONVERTERS = Converters(
    {
        "convolution": _convolution,
        **_of_rank(1, "linear"),
        **_of_rank(2, "bilinear"),
        **_of_rank(3, "trilinear"),
        "upsample_bicubic2d": _resize("cubic", "half_pixel"),
        "_upsample_bilinear2d_aa": _resize_smoothly,
        "_upsample_bicubic2d_aa": _resize_smoothly,
        "grid_sampler_2d": _grid_sample,
        "grid_sampler_3d": _grid_sample,
    }
)
