"""Decode and filter the boxes that a detector proposes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...builder import te
from ...builder.te.loops import Local, grid, store, when
from ...ir import IRError, node, tir
from ...ir.relax import StructInfo, TensorStructInfo, TupleStructInfo
from ...ir.tir import PrimExpr
from ..base import TypedOperator
from ..image.interpolation import ARRAYS, EXPRESSIONS, Arithmetic
from ..nn.softmax_ops import Softmax
from ..parallel.scans import positions_where
from ..precision import narrowed, widen, widen_array
from ..rules import (
    common_dtype,
    require,
    require_float,
    require_rank,
    require_same_sizes,
    tensor_info,
)


def require_columns(op: TypedOperator, data: TensorStructInfo, *columns: int) -> None:
    """`data` is (batch, boxes, values), and each box has the given values."""
    require_float(op, data)
    require_rank(op, data, 3, "`data`")
    if min(columns) < 0:
        op.refuse(f"cannot read value {min(columns)} of a box")
    if data.dims is not None:
        require(op, data.dims[2] > max(columns), f"cannot read value {max(columns)} of {{}}", data)


def gathered_rows(data: te.Tensor, rows: te.Tensor, name: str) -> te.Tensor:
    """The boxes that `rows` name in each batch; a negative row gives a box of -1."""

    def element(b: PrimExpr, i: PrimExpr, k: PrimExpr) -> PrimExpr:
        row = rows(b, i).astype("int64")
        return tir.if_then_else(row >= 0, data(b, row, k), tir.const(-1, data.dtype))

    return te.compute(data.shape, element, name)


def count_rows(rows: te.Tensor, dtype: str) -> te.Tensor:
    """How many of the `rows` along the last axis are not negative."""
    k = te.reduce_axis((0, rows.shape[-1]), "k")
    return te.compute(
        rows.shape[:-1], lambda *i: te.sum((rows(*i, k) >= 0).astype(dtype), k), "kept"
    )


@node
class GetValidCounts(TypedOperator):
    """Move to the front the boxes that score above the threshold and have a class of 0 or more.

    Gives their number in each batch, the boxes, and where each was; -1 fills the rest.
    """

    name = "vision.get_valid_counts"
    lowers_for_devices = True

    score_threshold: float = 0.0
    id_index: int = 0
    score_index: int = 1

    def infer(self, data: TensorStructInfo) -> StructInfo:
        require_columns(self, data, self.score_index, max(self.id_index, 0))
        counts, places = (tensor_info(data.dims and data.dims[:n], "int32", n) for n in (1, 2))
        return TupleStructInfo([counts, data, places])

    def _is_valid(self, value: Any) -> Any:
        scores = value(self.score_index) > self.score_threshold
        return scores if self.id_index < 0 else scores & (value(self.id_index) >= 0)

    def evaluate(self, data: np.ndarray) -> tuple[np.ndarray, ...]:
        valid = self._is_valid(lambda k: widen_array(data[..., k]))
        boxes, places = np.full_like(data, -1), np.full(valid.shape, -1)
        for b, rows in enumerate(map(np.flatnonzero, valid)):
            boxes[b, : len(rows)], places[b, : len(rows)] = data[b, rows], rows
        return valid.sum(1), boxes, places

    def lower(self, data: te.Tensor, on_device: bool = False) -> tuple[te.Tensor, ...]:
        batch, count, _ = data.shape

        def is_valid(b: PrimExpr, i: PrimExpr) -> PrimExpr:
            return self._is_valid(lambda k: widen(data(b, i, k)))

        def compact(_: Any, outputs: Sequence[tir.Buffer]) -> tir.Stmt:
            counts, places = outputs
            found = Local("found")

            def visit(b: PrimExpr, i: PrimExpr) -> list[tir.Stmt]:
                keep = [store(places, (b, found.value), i), found.set(found.value + 1)]
                return [store(places, (b, i), -1), when(is_valid(b, i), keep)]

            return grid(
                [batch],
                lambda b: [
                    found.declare(0),
                    grid([count], lambda i: visit(b, i)),
                    store(counts, [b], found.value),
                ],
                "b",
            )

        if on_device:
            places = narrowed(positions_where([batch, count], is_valid, count, "valid"), "int32")
            counts = count_rows(places, "int32")
        else:
            counts, places = te.extern([[batch], [batch, count]], [data], compact, "valid", "int32")
        return counts, gathered_rows(data, places, "valid_boxes"), places


@node
class MultiboxTransformLoc(TypedOperator):
    """Decode an SSD detector's output into boxes (ymin, xmin, ymax, xmax) and class scores.

    `cls_pred` is (batch, classes, boxes), `loc_pred` is (batch, 4 * boxes) as (x, y, w, h),
    and `anchor` is (1, boxes, 4) as (left, top, right, bottom).
    """

    name = "vision.multibox_transform_loc"

    clip: bool = False
    threshold: float = 0.0
    variances: tuple[float, ...] = (1.0, 1.0, 1.0, 1.0)
    keep_background: bool = True
    apply_softmax: bool = True

    def normalize(self) -> None:
        if len(self.variances) != 4:
            raise IRError(f"`variances` of R.{self.name} has 4 numbers, not {len(self.variances)}")

    def infer(
        self, cls_pred: TensorStructInfo, loc_pred: TensorStructInfo, anchor: TensorStructInfo
    ) -> StructInfo:
        require_float(self, cls_pred, "`cls_pred`")
        require_rank(self, cls_pred, 3, "`cls_pred`")
        require_rank(self, loc_pred, 2, "`loc_pred`")
        require_rank(self, anchor, 3, "`anchor`")
        dtype, dims = common_dtype(self, cls_pred, loc_pred, anchor), None
        if cls_pred.dims is not None:
            batch, _, count = cls_pred.dims
            dims = (batch, count, 4)
            for given, shape in ((loc_pred, (batch, count * 4)), (anchor, (1, count, 4))):
                problem = "needs the shape {}, not {}"
                require_same_sizes(self, given.dims, shape, problem, shape, given)
        return TupleStructInfo([tensor_info(dims, dtype, 3), cls_pred])

    def _corners(self, m: Arithmetic, offsets: Sequence[Any], anchor: Sequence[Any]) -> list[Any]:
        sides = []
        for axis in (1, 0):
            size = anchor[axis + 2] - anchor[axis]
            shift = offsets[axis] * self.variances[axis] * size
            centre = (anchor[axis] + anchor[axis + 2]) / 2 + shift
            half = m.exp(offsets[axis + 2] * self.variances[axis + 2]) * size / 2
            sides.append((centre - half, centre + half))
        corners = [side[end] for end in (0, 1) for side in sides]
        return [m.clip(each, 0, 1) for each in corners] if self.clip else corners

    def _score(self, m: Arithmetic, probability: Any, category: Any) -> Any:
        kept = probability >= self.threshold
        return m.where(kept if self.keep_background else kept & (category > 0), probability, 0)

    def evaluate(self, cls_pred: np.ndarray, loc_pred: np.ndarray, anchor: np.ndarray) -> Any:
        offsets = widen_array(loc_pred).reshape(len(loc_pred), anchor.shape[1], 4)
        columns = (list(np.moveaxis(each, -1, 0)) for each in (offsets, widen_array(anchor)))
        scores = Softmax(1).run(cls_pred) if self.apply_softmax else cls_pred
        scores = self._score(ARRAYS, widen_array(scores), np.arange(scores.shape[1])[:, None])
        return np.stack(self._corners(ARRAYS, *columns), -1), scores

    def lower(self, cls_pred: te.Tensor, loc_pred: te.Tensor, anchor: te.Tensor) -> Any:
        batch, _, count = cls_pred.shape
        scores = Softmax(1).lower(cls_pred) if self.apply_softmax else cls_pred

        def corner(b: PrimExpr, i: PrimExpr, which: PrimExpr) -> PrimExpr:
            offsets = [widen(loc_pred(b, i * 4 + k)) for k in range(4)]
            value, *others = self._corners(
                EXPRESSIONS, offsets, [widen(anchor(0, i, k)) for k in range(4)]
            )
            for number, other in enumerate(others, 1):
                value = tir.select(which == number, other, value)
            return value.astype(cls_pred.dtype)

        def score(b: PrimExpr, c: PrimExpr, i: PrimExpr) -> PrimExpr:
            return self._score(EXPRESSIONS, widen(scores(b, c, i)), c).astype(cls_pred.dtype)

        boxes = te.compute((batch, count, 4), corner, "boxes")
        return boxes, te.compute(scores.shape, score, "scores")
