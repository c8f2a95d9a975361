"""Converters of grid sampling, pooling of regions of interest, and non-maximum suppression."""

from __future__ import annotations

from .... import ops
from ....ir import dtype_info, relax
from ....ir.relax import Expr
from ..errors import ONNXError
from ..node import Node, in_float32

_METHODS = {"linear": "bilinear", "cubic": "bicubic"}


def GridSample(
    node: Node, x: Expr, grid: Expr, *, align_corners: int, mode: str, padding_mode: str
) -> Expr:
    rank, dtype = node.rank(x), node.dtype(x)
    if rank == 3:  # A line is an image of one row.
        points = ops.expand_dims(ops.concat([grid, ops.zeros_like(grid)], -1), 1)
        options = {"align_corners": align_corners, "mode": mode, "padding_mode": padding_mode}
        return ops.squeeze(GridSample(node, ops.expand_dims(x, 2), points, **options), 2)
    if rank not in (4, 5):
        raise ONNXError(f"images of 1 to 3 spatial axes can be sampled, not of {rank - 2}")
    coordinates = ops.permute_dims(grid, [0, rank - 1, *range(1, rank - 1)])
    image = x if dtype_info(dtype).is_float else x.astype("float64")
    layout = "NCDHW" if rank == 5 else "NCHW"
    return ops.image.grid_sample(
        image, coordinates, _METHODS.get(mode, mode), layout, padding_mode, align_corners
    ).astype(dtype)


def AffineGrid(node: Node, theta: Expr, size: Expr, *, align_corners: int) -> Expr:
    grid = ops.image.affine_grid(theta, node.sizes(size)[2:], align_corners)
    return ops.permute_dims(grid, [0, *range(2, node.rank(grid)), 1])


@in_float32
def RoiAlign(
    node: Node,
    x: Expr,
    rois: Expr,
    batch_indices: Expr,
    *,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: str = "output_half_pixel",
) -> Expr:
    if mode != "avg":
        # ONNX takes the greatest of each sample's four weighted corners.
        raise ONNXError(f"the mode {mode!r} is not supported")
    aligned = coordinate_transformation_mode == "half_pixel"
    rois = rois - 0.5 / spatial_scale if aligned else rois
    regions = ops.concat([ops.expand_dims(batch_indices.astype(node.dtype(rois)), 1), rois], 1)
    return ops.vision.roi_align(
        x, regions, [output_height, output_width], spatial_scale, sampling_ratio, aligned
    )


def MaxRoiPool(
    node: Node, x: Expr, rois: Expr, *, pooled_shape: tuple[int, ...], spatial_scale: float
) -> Expr:
    return ops.vision.roi_pool(x, rois, pooled_shape, spatial_scale)


def NonMaxSuppression(
    node: Node,
    boxes: Expr,
    scores: Expr,
    limit: Expr | None = None,
    iou_threshold: Expr | None = None,
    score_threshold: Expr | None = None,
    *,
    center_point_box: int,
) -> Expr:
    if center_point_box:
        centres, sides = node.emit(ops.split(boxes, 2, -1))
        boxes = ops.concat([centres - sides / 2, centres + sides / 2], -1)
    most = node.scalar(limit or 0)
    overlap = node.scalar(iou_threshold or relax.const(0.0), "float32")
    least = node.scalar(score_threshold or relax.const(float("-inf")), "float32")
    rows, count = node.emit(
        ops.vision.all_class_non_max_suppression(boxes, scores, most, overlap, least)
    )
    (kept,) = node.sizes(ops.where(most > 0, node.scalar(count), 0))
    first = ops.strided_slice(rows, [0], [0], [kept], assume_inbound=True)
    return node.emitter.with_shape(first, [kept, 3])
