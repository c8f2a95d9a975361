"""Relay's `nn.`, `image.` and `vision.` operators, as calls of Relax's."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ... import ops
from ...builder import BlockBuilder
from ...ir import ShapeError, tir
from ...ops.linalg.matmul import transposed
from ..composite_ops import (
    depth_to_space,
    local_response_norm,
    narrowed_like,
    space_to_depth,
    widened,
)
from .shapes import agreeing, dims
from .tensor_operators import Converter, axis_of, number

_LAYOUTS = {1: "NCW", 2: "NCHW", 3: "NCDHW"}


def _given(attributes: dict[str, Any], *ignored: str) -> dict[str, Any]:
    """Drop the attributes that are "", which Relay writes for a default."""
    return {key: value for key, value in attributes.items() if value != "" and key not in ignored}


def _convolution(name: str) -> Converter:
    def convert(builder: BlockBuilder, data: Any, weight: Any, **attributes: Any) -> Any:
        options = _given(attributes, "channels", "kernel_size")
        if name == "nn.conv2d":
            weight = _as_grouped(data, weight, options)
        return ops.operator_function(name)(data, weight, **options)

    return convert


def _as_grouped(data: Any, weight: Any, options: dict[str, Any]) -> Any:
    """Reshape a depthwise weight from (channels, multiplier) to (outputs, 1), if needed."""
    groups, layout = options.get("groups", 1), options.get("kernel_layout", "OIHW")
    channels = dims(data)[options.get("data_layout", "NCHW").index("C")]
    sizes, outputs, inputs = list(dims(weight)), layout.index("O"), layout.index("I")
    is_depthwise = groups > 1 and tir.is_const(channels, groups)
    if not is_depthwise or tir.is_const(sizes[inputs], 1) or inputs != outputs + 1:
        return weight
    sizes[outputs], sizes[inputs] = sizes[outputs] * sizes[inputs], 1
    return ops.reshape(weight, sizes)


def _pool(name: str) -> Converter:
    def convert(builder: BlockBuilder, data: Any, **attributes: Any) -> Any:
        options = {"count_include_pad": False, **_given(attributes)}
        pool = ops.operator_function(name)(data, **options).op
        windows = pool.windows()
        if pool.ceil_mode and not pool.count_include_pad and any(w.may_miss for w in windows):
            # Relay keeps a last window that starts in the padding, which Relax would drop.
            padding = [each.before for each in windows] + [each.after for each in windows]
            pool = pool.replace(ceil_mode=False, padding=padding)
        return pool(data)

    return convert


def _spatial_axes(layout: str) -> list[int]:
    return [axis for axis, letter in enumerate(layout) if letter in "DHW"]


def _global_pool(name: str) -> Converter:
    def convert(
        builder: BlockBuilder, data: Any, *, layout: str = "NCHW", out_layout: Any = ""
    ) -> Any:
        return ops.operator_function(name)(data, _spatial_axes(layout), keepdims=True)

    return convert


def _adaptive_pool(builder: BlockBuilder, data: Any, *, rank: int, **attributes: Any) -> Any:
    return ops.operator_function(f"nn.adaptive_avg_pool{rank}d")(data, **_given(attributes))


def _matmul(
    builder: BlockBuilder,
    a: Any,
    b: Any,
    *,
    units: Any = None,
    out_dtype: str = "",
    transpose_a: Any = False,
    transpose_b: Any = False,
) -> Any:
    is_batched = len(dims(a)) == len(dims(b)) == 3 and not tir.is_const(dims(a)[0], 1)
    if is_batched and not isinstance(dims(b)[0], tir.IntImm) and dims(b)[0] is not dims(a)[0]:
        b = builder.match_cast(b, b.struct_info.replace(shape=(dims(a)[0], *dims(b)[1:])))
    a, b = transposed(a) if transpose_a else a, transposed(b) if transpose_b else b
    return ops.matmul(a, b, out_dtype or None)


def _bias_add(builder: BlockBuilder, data: Any, bias: Any, *, axis: int = 1) -> Any:
    trailing = len(dims(data)) - 1 - axis_of(data, axis)
    if trailing:
        bias = builder.emit(ops.expand_dims(bias, list(range(1, 1 + trailing))))
    return ops.add(*agreeing(builder, [data, bias]))


def _norm_options(epsilon: float = 1e-5, center: Any = True, scale: Any = True) -> dict[str, Any]:
    return {"epsilon": epsilon, "center": bool(center), "scale": bool(scale)}


def _batch_norm(builder: BlockBuilder, *operands: Any, axis: int = 1, **options: Any) -> Any:
    return ops.nn.batch_norm(*operands, axis=axis, training=False, **_norm_options(**options))


def _layer_norm(builder: BlockBuilder, *operands: Any, axis: int = -1, **options: Any) -> Any:
    return ops.nn.layer_norm(*operands, axes=[axis], **_norm_options(**options))


def _other_axes(data: Any, axis: int) -> dict[str, Any]:
    channels = axis_of(data, axis)
    axes = [each for each in range(1, len(dims(data))) if each != channels]
    return {"channel_axis": channels, "axes": axes}


def _instance_norm(builder: BlockBuilder, *operands: Any, axis: int = 1, **options: Any) -> Any:
    axes = _other_axes(operands[0], axis)
    return ops.nn.instance_norm(*operands, **axes, **_norm_options(**options))


def _group_norm(
    builder: BlockBuilder, *operands: Any, num_groups: int, axis: int = 1, **options: Any
) -> Any:
    axes = _other_axes(operands[0], axis)
    return ops.nn.group_norm(*operands, num_groups=num_groups, **axes, **_norm_options(**options))


def _l2_normalize(builder: BlockBuilder, data: Any, *, eps: float, axis: Any = None) -> Any:
    wide = builder.emit(widened(data))
    norm = ops.sqrt(ops.maximum(ops.sum(ops.square(wide), axis, keepdims=True), eps))
    return narrowed_like(wide / norm, data)


def _lrn(
    builder: BlockBuilder,
    data: Any,
    *,
    size: int = 5,
    axis: int = 1,
    bias: float = 2.0,
    alpha: float = 1e-4,
    beta: float = 0.75,
) -> Any:
    if not 0 < size < 256:
        raise ShapeError(f"the size of nn.lrn is from 1 to 255, not {size}")
    window = size // 2, (size - 1) // 2
    return local_response_norm(data, axis_of(data, axis), *window, alpha, beta, bias)


def _pad(
    builder: BlockBuilder,
    data: Any,
    pad_value: Any = 0.0,
    *,
    pad_width: Sequence[Sequence[int]],
    pad_mode: str = "constant",
) -> Any:
    widths = [width for pair in pad_width for width in pair]
    mode = "replicate" if pad_mode == "edge" else pad_mode
    return ops.nn.pad(data, widths, mode, float(number(pad_value)))


def _resize(builder: BlockBuilder, data: Any, *, rank: int, size: Any, **attributes: Any) -> Any:
    options = {"rounding_method": "", "cubic_alpha": -0.5, **_given(attributes)}
    return ops.operator_function(f"image.resize{rank}d")(data, size, **options)


def _upsampling(
    builder: BlockBuilder,
    data: Any,
    *,
    scale_h: float = 1.0,
    scale_w: float = 1.0,
    layout: str = "NCHW",
    method: str = "nearest_neighbor",
    align_corners: Any = False,
) -> Any:
    def scaled(size: Any, scale: float) -> Any:
        return size * int(scale) if scale == int(scale) else round(int(size) * scale)

    height, width = (dims(data)[layout.index(letter)] for letter in "HW")
    return _resize(
        builder,
        data,
        rank=2,
        size=(scaled(height, scale_h), scaled(width, scale_w)),
        layout=layout,
        method={"bilinear": "linear", "bicubic": "cubic"}.get(method, method),
        coordinate_transformation_mode="align_corners" if align_corners else "asymmetric",
    )


def _in_blocks(rearrange: Callable[..., Any]) -> Converter:
    def convert(
        builder: BlockBuilder, data: Any, *, block_size: int, layout: str = "NCHW", mode: str = ""
    ) -> Any:
        usual = ops.permute_dims(data, [layout.index(letter) for letter in "NCHW"])
        moved = rearrange(usual, block_size, mode or "DCR")
        return ops.permute_dims(moved, ["NCHW".index(letter) for letter in layout])

    return convert


def _grid_sample(
    builder: BlockBuilder,
    data: Any,
    grid: Any,
    *,
    method: str = "bilinear",
    align_corners: Any = True,
    **attributes: Any,
) -> Any:
    method = {"linear": "bilinear", "cubic": "bicubic"}.get(method, method)
    return ops.image.grid_sample(data, grid, method, align_corners=align_corners, **attributes)


def _dense_pack(
    builder: BlockBuilder, data: Any, weight: Any, *, weight_layout: str, **attributes: Any
) -> Any:
    """The weight is (blocks, inputs, outputs of a block)."""
    blocks, inputs, width = dims(weight)
    plain = ops.reshape(ops.permute_dims(weight, [1, 0, 2]), (inputs, blocks * width))
    return _matmul(builder, data, builder.emit(plain), **attributes)


CONVERTERS: dict[str, Converter] = {
    **{
        name: convert(name)
        for rank in _LAYOUTS
        for name, convert in (
            (f"nn.conv{rank}d", _convolution),
            (f"nn.conv{rank}d_transpose", _convolution),
            (f"nn.avg_pool{rank}d", _pool),
            (f"nn.max_pool{rank}d", _pool),
        )
    },
    **{f"nn.adaptive_avg_pool{rank}d": partial(_adaptive_pool, rank=rank) for rank in _LAYOUTS},
    **{f"image.resize{rank}d": partial(_resize, rank=rank) for rank in _LAYOUTS},
    "image.affine_grid": lambda _, data, *, target_shape: ops.image.affine_grid(data, target_shape),
    "image.grid_sample": _grid_sample,
    "nn.batch_matmul": _matmul,
    "nn.batch_norm": _batch_norm,
    "nn.bias_add": _bias_add,
    "nn.contrib_conv2d_NCHWc": _convolution("nn.conv2d"),
    "nn.contrib_dense_pack": _dense_pack,
    "nn.dense": partial(_matmul, transpose_b=True),
    "nn.depth_to_space": _in_blocks(depth_to_space),
    "nn.dropout": lambda _, data, *, rate=0.5: (data, ops.ones_like(data)),
    "nn.fast_softmax": lambda _, data, *, axis=-1: ops.nn.softmax(data, axis),
    "nn.global_avg_pool2d": _global_pool("mean"),
    "nn.global_max_pool2d": _global_pool("max"),
    "nn.group_norm": _group_norm,
    "nn.instance_norm": _instance_norm,
    "nn.l2_normalize": _l2_normalize,
    "nn.layer_norm": _layer_norm,
    "nn.leaky_relu": lambda _, data, *, alpha=0.25: ops.nn.leakyrelu(data, alpha),
    "nn.log_softmax": lambda _, data, *, axis=-1: ops.nn.log_softmax(data, axis),
    "nn.lrn": _lrn,
    "nn.matmul": _matmul,
    "nn.pad": _pad,
    "nn.prelu": lambda _, data, alpha, *, axis=1: ops.nn.prelu(data, alpha, axis),
    "nn.softmax": lambda _, data, *, axis=-1: ops.nn.softmax(data, axis),
    "nn.space_to_depth": _in_blocks(space_to_depth),
    "nn.upsampling": _upsampling,
    "vision.roi_align": lambda _, data, rois, **options: ops.vision.roi_align(
        data, rois, **options
    ),
}
