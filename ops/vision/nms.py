"""Non-maximum suppression: keep the best box, drop those that overlap it, and repeat."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from ...builder import te
from ...builder.te.loops import Local, cooperatively, grid, let, store, when
from ...ir import node, tir
from ...ir.relax import StructInfo, TensorStructInfo, TupleStructInfo
from ...ir.tir import PrimExpr
from ..base import TypedOperator
from ..image.interpolation import ARRAYS, EXPRESSIONS, Arithmetic
from ..manipulation.reshape import unravel
from ..parallel.scans import positions_where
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
from .boxes import count_rows, gathered_rows, require_columns

_DROPPED = -np.inf
_SEARCHERS = 128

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


def _find_best(
    score: Callable[[Any], PrimExpr], count: PrimExpr, on_device: bool
) -> tuple[Any, Any]:
    """Statements that find the first of the greatest scores, and then its position."""
    best = Local("best")

    def consider(i: PrimExpr) -> tir.Stmt:
        return when(score(i) > score(best.value), best.set(i))

    if not on_device:
        return [best.declare(0), grid([count], consider)], best.value
    # Each thread finds the best of its own share, and the last element is the best of those.
    bests = tir.decl_buffer([_SEARCHERS + 1], "int64", "bests", scope="shared")

    def search(lane: PrimExpr) -> list[tir.Stmt]:
        steps = tir.ceildiv(count - lane, _SEARCHERS)
        share = grid([steps], lambda k: consider(k * _SEARCHERS + lane), "k")
        return [best.declare(0), share, store(bests, [lane], best.value)]

    def compare(lane: PrimExpr) -> tir.Stmt:
        ours, theirs = score(winner.value), score(bests[lane])
        is_better = (theirs > ours) | ((theirs == ours) & (bests[lane] < winner.value))
        return when(is_better, winner.set(bests[lane]))

    winner = Local("winner")
    final = [
        winner.declare(0),
        grid([_SEARCHERS], compare, "lane"),
        store(bests, [_SEARCHERS], winner.value),
    ]
    searches = [cooperatively(_SEARCHERS, search), cooperatively(1, lambda _: final)]
    return [tir.AllocBuffer(bests), searches], bests[_SEARCHERS]


def _select(scores: te.Tensor, limit: Any, rescore: Rescore, on_device: bool) -> list[te.Tensor]:
    """`_select_arrays`, as a kernel. On a device, a block's threads share the work of each turn."""
    *groups, count = scores.shape
    dropped = tir.const(_DROPPED, scores.dtype)
    turns = tir.select(tir.greater(limit, 0), tir.minimum(limit, count), count)

    def for_each_box(body: Callable[[PrimExpr], Any]) -> tir.Stmt:
        return cooperatively(count, body) if on_device else grid([count], body)

    def select(_: Any, outputs: Sequence[tir.Buffer]) -> tir.Stmt:
        rows, kept_scores, left = outputs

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
                    for_each_box(update),
                ]

            def take_turn(turn: PrimExpr) -> list[tir.Stmt]:
                steps, best = _find_best(score, count, on_device)
                return [
                    steps,
                    when(score(best) == dropped, tir.Break()),
                    let("chosen", best, lambda chosen: keep(turn, chosen)),
                ]

            return [for_each_box(start), grid([turns], take_turn, "turn")]

        return grid(groups, in_group, "group")

    dtypes = ["int64", scores.dtype, scores.dtype]
    return te.extern([scores.shape] * 3, [scores], select, "selection", dtypes)[:2]


@node
class NonMaxSuppression(TypedOperator):
    """Suppress among the first `valid_count` boxes of each batch, as after `get_valid_counts`.

    With `return_indices` it gives the `indices` of the kept boxes and their number; otherwise
    the boxes by falling score, with -1 in the place of those suppressed, or after the others
    if `invalid_to_bottom`. A positive `soft_nms_sigma` also lowers the scores of boxes that
    overlap less, drops them at `score_threshold`, and always gives the boxes first.
    """

    name = "vision.non_max_suppression"
    lowers_for_devices = True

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

    def lower(
        self, data: te.Tensor, valid_count: te.Tensor, indices: te.Tensor, on_device: bool = False
    ) -> Any:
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
        rows, final = _select(scores, self.max_output_size, rescore, on_device)
        compact = self.invalid_to_bottom or self.is_soft
        moved = gathered_rows(
            data, rows if compact else te.compute(shape, row_of_rank, "row"), "boxes"
        )
        counts = count_rows(rows, "int32")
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
    lowers_for_devices = True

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

    def lower(
        self, boxes: te.Tensor, scores: te.Tensor, *settings: te.Tensor, on_device: bool = False
    ) -> Any:
        limit, overlap, least = (widen(each(*[0] * each.ndim)) for each in settings)

        def candidate(*i: PrimExpr) -> PrimExpr:
            return tir.select(widen(scores(*i)) > least, widen(scores(*i)), _DROPPED)

        rescore = self._rescore(EXPRESSIONS, lambda *i: widen(boxes(*i)), overlap)
        candidates = te.compute(scores.shape, candidate, "candidates")
        rows, final = _select(candidates, limit.astype("int64"), rescore, on_device)
        if on_device:
            return self._collected_in_parallel(rows, final, scores.dtype)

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

    def _collected_in_parallel(self, rows: te.Tensor, final: te.Tensor, dtype: str) -> list[Any]:
        """The results, from the boxes that `_select` has kept in each class."""
        is_onnx = self.output_format == "onnx"
        lines, inside = ((), rows.shape) if is_onnx else (rows.shape[:1], rows.shape[1:])
        shape = (*lines, product(inside))

        def source(*i: PrimExpr) -> list[PrimExpr]:
            return [*i[:-1], *unravel(i[-1], inside)]

        found = positions_where(shape, lambda *i: rows(*source(*i)) >= 0, shape[-1], "found")

        def if_found(i: Sequence[PrimExpr], value: Callable[..., PrimExpr]) -> PrimExpr:
            return tir.if_then_else(found(*i) >= 0, value(*source(*i[:-1], found(*i))), 0)

        def entry(*i: PrimExpr) -> PrimExpr:
            column = i[-1] + len(lines)
            return if_found(
                i[:-1],
                lambda b, c, turn: tir.select(
                    column == 0, b, tir.select(column == 1, c, rows(b, c, turn))
                ),
            )

        entries, counts = (
            te.compute((*shape, len(inside)), entry, "selected"),
            count_rows(found, "int64"),
        )
        if is_onnx:
            return [entries, te.compute([1], lambda _: counts(), "count")]
        scores = te.compute(shape, lambda *i: if_found(i, final).astype(dtype), "selected_scores")
        return [entries, scores, counts]
