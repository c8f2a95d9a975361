"""Non-maximum suppression: keep the best box, drop those that overlap it, and repeat."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from ...builder import te
from ...builder.te.loops import Local, grid, let, store, when
from ...ir import node, tir
from ...ir.relax import StructInfo, TensorStructInfo, TupleStructInfo
from ...ir.tir import PrimExpr
from ..base import TypedOperator
from ..image.interpolation import ARRAYS, EXPRESSIONS, Arithmetic
from ..precision import widen, widen_array
from ..rules import (
    product,
    require_equal,
    require_float,
    require_integer,
    require_rank,
    require_same_sizes,
    tensor_info,
)
from .boxes import gathered_rows, require_columns

_DROPPED = -np.inf

Rescore = Callable[..., Any]
"""`rescore(*group, chosen, other, score)` is the new score of `other`, once `chosen` is kept."""


def _overlap(m: Arithmetic, one: Sequence[Any], other: Sequence[Any]) -> Any:
    """The intersection over the union of two boxes, each given by two opposite corners."""
    common, first, second = 1, 1, 1
    for axis in (0, 1):
        ends = [(box[axis], box[axis + 2]) for box in (one, other)]
        starts, stops = [m.minimum(*each) for each in ends], [m.maximum(*each) for each in ends]
        common = common * m.maximum(m.minimum(*stops) - m.maximum(*starts), 0)
        first, second = first * (stops[0] - starts[0]), second * (stops[1] - starts[1])
    union = first + second - common
    return m.where(union > 0, common / union, 0)


def _select_arrays(scores: np.ndarray, limit: int, rescore: Rescore) -> tuple[np.ndarray, ...]:
    """Select boxes along the last axis. Return their indices, padded with -1, and final scores."""
    rows, kept_scores = np.full(scores.shape, -1), np.zeros_like(scores)
    everyone = np.arange(scores.shape[-1])
    for group in np.ndindex(scores.shape[:-1]):
        left = scores[group].copy()
        for turn in everyone[:limit] if limit > 0 else everyone:
            best = left.argmax()
            if left[best] == _DROPPED:
                break
            rows[(*group, turn)], kept_scores[(*group, turn)] = best, left[best]
            left[best] = _DROPPED
            left = np.where(left == _DROPPED, left, rescore(*group, best, everyone, left))
    return rows, kept_scores


def _select(scores: te.Tensor, limit: Any, rescore: Rescore) -> list[te.Tensor]:
    """`_select_arrays`, as a kernel."""
    *groups, count = scores.shape
    dropped = tir.const(_DROPPED, scores.dtype)
    turns = tir.select(tir.greater(limit, 0), tir.minimum(limit, count), count)

    def select(_: Any, outputs: Sequence[tir.Buffer]) -> tir.Stmt:
        rows, kept_scores, left = outputs
        best = Local("best")

        def in_group(*group: PrimExpr) -> list[tir.Stmt]:
            def score(i: Any) -> PrimExpr:
                return left[(*group, i)]

            def start(i: PrimExpr) -> list[tir.Stmt]:
                values = (-1, 0, scores(*group, i))
                return [store(to, (*group, i), x) for to, x in zip(outputs, values, strict=True)]

            def keep(turn: PrimExpr, chosen: PrimExpr) -> list[tir.Stmt]:
                def update(i: PrimExpr) -> tir.Stmt:
                    new = rescore(*group, chosen, i, score(i))
                    return when(score(i) != dropped, store(left, (*group, i), new))

                return [
                    store(rows, (*group, turn), chosen),
                    store(kept_scores, (*group, turn), score(chosen)),
                    store(left, (*group, chosen), dropped),
                    grid([count], update),
                ]

            def take_turn(turn: PrimExpr) -> list[tir.Stmt]:
                return [
                    best.declare(0),
                    grid([count], lambda i: when(score(i) > score(best.value), best.set(i))),
                    when(score(best.value) == dropped, tir.Break()),
                    let("chosen", best.value, lambda chosen: keep(turn, chosen)),
                ]

            return [grid([count], start), grid([turns], take_turn, "turn")]

        return grid(groups, in_group, "group")

    dtypes = ["int64", scores.dtype, scores.dtype]
    return te.extern([scores.shape] * 3, [scores], select, "selection", dtypes)[:2]


def _count_kept(rows: te.Tensor, dtype: str) -> te.Tensor:
    k = te.reduce_axis((0, rows.shape[-1]), "k")
    return te.compute(
        rows.shape[:-1], lambda *i: te.sum((rows(*i, k) >= 0).astype(dtype), k), "kept"
    )


@node
class NonMaxSuppression(TypedOperator):
    """Suppress among the first `valid_count` boxes of each batch, as after `get_valid_counts`.

    With `return_indices` it gives the `indices` of the kept boxes and their number; otherwise
    the boxes by falling score, with -1 in the place of those suppressed, or after the others
    if `invalid_to_bottom`. A positive `soft_nms_sigma` also lowers the scores of boxes that
    overlap less, drops them at `score_threshold`, and always gives the boxes first.
    """

    name = "vision.non_max_suppression"

    max_output_size: int = -1
    iou_threshold: float = 0.5
    force_suppress: bool = False
    top_k: int = -1
    coord_start: int = 2
    score_index: int = 1
    id_index: int = 0
    return_indices: bool = True
    invalid_to_bottom: bool = False
    soft_nms_sigma: float = 0.0
    score_threshold: float = 0.0

    @property
    def is_soft(self) -> bool:
        return self.soft_nms_sigma > 0

    def _results(self, boxes: Any, indices: Any, counts: Any) -> Any:
        if not self.return_indices:
            return boxes
        return (boxes, indices, counts) if self.is_soft else (indices, counts)

    def infer(
        self, data: TensorStructInfo, valid_count: TensorStructInfo, indices: TensorStructInfo
    ) -> StructInfo:
        corners = self.coord_start, self.coord_start + 3
        require_columns(self, data, *corners, self.score_index, max(self.id_index, 0))
        for name, given, ndim in (("`valid_count`", valid_count, 1), ("`indices`", indices, 2)):
            require_integer(self, given, name)
            require_rank(self, given, ndim, name)
            problem = f"cannot match {name} {{}} with {{}}"
            require_same_sizes(self, given.dims, data.dims, problem, given, data)
        places = tensor_info(data.dims and data.dims[:2], "int32", 2)
        results = self._results(
            data, places, tensor_info(data.dims and (data.dims[0], 1), "int32", 2)
        )
        return TupleStructInfo(results) if self.return_indices else results

    def _above_threshold(self, m: Arithmetic, score: Any) -> Any:
        return m.where(score > (self.score_threshold if self.is_soft else 0), score, _DROPPED)

    def _rescore(self, m: Arithmetic, value: Callable[..., Any]) -> Rescore:
        def rescore(b: Any, chosen: Any, other: Any, score: Any) -> Any:
            boxes = [[value(b, i, self.coord_start + k) for k in range(4)] for i in (chosen, other)]
            overlap, new = _overlap(m, *boxes), score
            if self.is_soft:
                decay = m.exp(overlap * overlap * (-0.5 / self.soft_nms_sigma))
                new = self._above_threshold(m, score * decay)
            new = m.where(overlap >= self.iou_threshold, _DROPPED, new)
            if self.force_suppress or self.id_index < 0:
                return new
            return m.where(
                value(b, chosen, self.id_index) == value(b, other, self.id_index), new, score
            )

        return rescore

    def evaluate(self, data: np.ndarray, valid_count: np.ndarray, indices: np.ndarray) -> Any:
        wide = widen_array(data)
        scores = self._above_threshold(ARRAYS, wide[..., self.score_index])
        scores[np.arange(data.shape[1]) >= valid_count[:, None]] = _DROPPED
        ranks = np.argsort(np.argsort(-scores, 1, kind="stable"), 1)
        if self.top_k > 0:
            scores[ranks >= self.top_k] = _DROPPED
        rescore = self._rescore(ARRAYS, lambda *i: wide[i])
        rows, final = _select_arrays(scores, self.max_output_size, rescore)
        boxes, places = np.full_like(data, -1), np.full(rows.shape, -1)
        for b, turn in np.argwhere(rows >= 0):
            row = rows[b, turn]
            place = turn if self.invalid_to_bottom or self.is_soft else ranks[b, row]
            boxes[b, place], places[b, turn] = data[b, row], indices[b, row]
            boxes[b, place, self.score_index] = final[b, turn]
        return self._results(boxes, places, (rows >= 0).sum(1, keepdims=True))

    def lower(self, data: te.Tensor, valid_count: te.Tensor, indices: te.Tensor) -> Any:
        shape = data.shape[:2]
        k = te.reduce_axis((0, shape[1]), "k")

        def candidate(b: PrimExpr, i: PrimExpr) -> PrimExpr:
            score = self._above_threshold(EXPRESSIONS, widen(data(b, i, self.score_index)))
            return tir.select(i < valid_count(b), score, _DROPPED)

        def rank(b: PrimExpr, i: PrimExpr) -> PrimExpr:
            own, other = given(b, i), given(b, k)
            return te.sum(((other > own) | ((other == own) & (k < i))).astype("int64"), k)

        def among_best(b: PrimExpr, i: PrimExpr) -> PrimExpr:
            return tir.select(ranks(b, i) < self.top_k, given(b, i), _DROPPED)

        def row_of_rank(b: PrimExpr, i: PrimExpr) -> PrimExpr:
            has_rank = tir.if_then_else(rows(b, k) >= 0, ranks(b, rows(b, k)) == i, False)
            return te.max(tir.select(has_rank, rows(b, k), -1), k)

        def rescored(b: PrimExpr, i: PrimExpr, column: PrimExpr) -> PrimExpr:
            is_score = (column == self.score_index) & (rows(b, i) >= 0)
            return tir.select(is_score, final(b, i).astype(data.dtype), moved(b, i, column))

        def original_index(b: PrimExpr, i: PrimExpr) -> PrimExpr:
            return tir.if_then_else(rows(b, i) >= 0, indices(b, rows(b, i)).astype("int32"), -1)

        given = te.compute(shape, candidate, "candidates")
        ranks = te.compute(shape, rank, "rank")
        scores = te.compute(shape, among_best, "best_candidates") if self.top_k > 0 else given
        rescore = self._rescore(EXPRESSIONS, lambda *i: widen(data(*i)))
        rows, final = _select(scores, self.max_output_size, rescore)
        compact = self.invalid_to_bottom or self.is_soft
        moved = gathered_rows(
            data, rows if compact else te.compute(shape, row_of_rank, "row"), "boxes"
        )
        counts = _count_kept(rows, "int32")
        return self._results(
            te.compute(data.shape, rescored, "rescored") if self.is_soft else moved,
            te.compute(shape, original_index, "kept_indices"),
            te.compute((shape[0], 1), lambda b, _: counts(b), "kept_count"),
        )


@node
class AllClassNonMaxSuppression(TypedOperator):
    """Suppress within each class; `boxes` is (batch, boxes, 4), `scores` (batch, classes, boxes).

    "onnx" gives rows of (batch, class, box) and their number. "tensorflow" gives, for each
    batch, rows of (class, box), their scores and their number. Zeros follow the rows.
    A `max_output_boxes_per_class` that is not positive sets no limit.
    """

    name = "vision.all_class_non_max_suppression"

    output_format: Literal["onnx", "tensorflow"] = "onnx"

    def infer(
        self,
        boxes: TensorStructInfo,
        scores: TensorStructInfo,
        max_output_boxes_per_class: TensorStructInfo,
        iou_threshold: TensorStructInfo,
        score_threshold: TensorStructInfo,
    ) -> StructInfo:
        require_columns(self, boxes, 3)
        require_float(self, scores, "`scores`")
        require_rank(self, scores, 3, "`scores`")
        for each in (max_output_boxes_per_class, iou_threshold, score_threshold):
            require_equal(self, product(each.dims or ()), 1, "needs a single number, not {}", each)
        dims = scores.dims
        problem = "cannot match {} with {}"
        require_same_sizes(self, boxes.dims, dims and (dims[0], dims[2]), problem, boxes, scores)
        if self.output_format == "onnx":
            rows = tensor_info(dims and (product(dims), 3), "int64", 2)
            return TupleStructInfo([rows, tensor_info([1], "int64")])
        shape = dims and (dims[0], dims[1] * dims[2])
        return TupleStructInfo(
            [
                tensor_info(shape and (*shape, 2), "int64", 3),
                tensor_info(shape, scores.dtype, 2),
                tensor_info(dims and dims[:1], "int64", 1),
            ]
        )

    @staticmethod
    def _rescore(m: Arithmetic, value: Callable[..., Any], threshold: Any) -> Rescore:
        def rescore(b: Any, _: Any, chosen: Any, other: Any, score: Any) -> Any:
            boxes = [[value(b, i, k) for k in range(4)] for i in (chosen, other)]
            return m.where(_overlap(m, *boxes) > threshold, _DROPPED, score)

        return rescore

    def evaluate(self, boxes: np.ndarray, scores: np.ndarray, *settings: np.ndarray) -> Any:
        limit, overlap, least = (widen_array(each).reshape(()) for each in settings)
        corners, wide = widen_array(boxes), widen_array(scores)
        rescore = self._rescore(ARRAYS, lambda *i: corners[i], overlap)
        rows, final = _select_arrays(np.where(wide > least, wide, _DROPPED), int(limit), rescore)
        found = np.argwhere(rows >= 0)
        found[:, 2] = rows[rows >= 0]
        if self.output_format == "onnx":
            return np.pad(found, ((0, rows.size - len(found)), (0, 0))), np.array([len(found)])
        batch, most = len(rows), rows.shape[1] * rows.shape[2]
        pairs, kept, counts = (
            np.zeros((batch, most, 2)),
            np.zeros((batch, most)),
            (rows >= 0).sum((1, 2)),
        )
        for b, count in enumerate(counts):
            pairs[b, :count], kept[b, :count] = found[found[:, 0] == b, 1:], final[b][rows[b] >= 0]
        return pairs, kept, counts

    def lower(self, boxes: te.Tensor, scores: te.Tensor, *settings: te.Tensor) -> Any:
        limit, overlap, least = (widen(each(*[0] * each.ndim)) for each in settings)

        def candidate(*i: PrimExpr) -> PrimExpr:
            return tir.select(widen(scores(*i)) > least, widen(scores(*i)), _DROPPED)

        rescore = self._rescore(EXPRESSIONS, lambda *i: widen(boxes(*i)), overlap)
        candidates = te.compute(scores.shape, candidate, "candidates")
        rows, final = _select(candidates, limit.astype("int64"), rescore)

        def collect(_: Any, outputs: Sequence[tir.Buffer]) -> tir.Stmt:
            def append(b: PrimExpr, c: PrimExpr, turn: PrimExpr) -> tir.Stmt:
                onnx, counts = self.output_format == "onnx", outputs[-1]
                counter = [0] if onnx else [b]
                place = [counts[counter]] if onnx else [b, counts[counter]]
                values = [b, c, rows(b, c, turn)][0 if onnx else 1 :]
                steps = [store(outputs[0], [*place, k], value) for k, value in enumerate(values)]
                steps += [] if onnx else [store(outputs[1], place, final(b, c, turn))]
                return when(rows(b, c, turn) >= 0, [*steps, store(counts, counter, place[-1] + 1)])

            def cleared(buffer: tir.Buffer) -> tir.Stmt:
                return grid(buffer.shape, lambda *i: store(buffer, i, 0))

            return tir.seq([*map(cleared, outputs), grid(scores.shape, append)])

        results = self.result(boxes, scores, *settings).fields
        shapes, dtypes = [each.dims for each in results], [each.dtype for each in results]
        return te.extern(shapes, [rows], collect, "selected", dtypes)
