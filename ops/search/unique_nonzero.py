"""`unique` and `nonzero`, whose result size depends on the data.

Each is lowered to a kernel that counts, a `match_cast` that binds the count to a symbolic size, and
a kernel that fills the result.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ...builder import BlockBuilder, te
from ...builder.te.loops import Local, as_stmt, grid, store, when
from ...ir import node, relax, tir
from ...ir.relax import Call, Expr, StructInfo, TensorStructInfo, TupleStructInfo
from ...ir.tir import PrimExpr
from ..base import TypedOperator
from ..legalization import sizes_from_tensor, with_named_sizes
from ..manipulation.reshape import flattened, unravel
from ..parallel import sorting as parallel
from ..parallel.scans import positions_where
from ..precision import widen_array
from ..reduction.reduce import reduce_over
from ..rules import ONE, ZERO, Dims, normalize_axis, product, replaced, tensor_info
from .sort_loops import bisect, precedes, sorting_order


def _count_nonzero(x: te.Tensor) -> te.Tensor:
    def is_counted(*i: PrimExpr) -> PrimExpr:
        return x(*i[1:]).astype("bool").astype("int64")

    return reduce_over(te.sum, (ONE, *x.shape), range(1, x.ndim + 1), is_counted, "count")


def _nonzero(x: te.Tensor, count: Dims) -> te.Tensor:
    def body(_: Any, outputs: list[tir.Buffer]) -> tir.Stmt:
        found = Local("found")

        def visit(*i: PrimExpr) -> tir.Stmt:
            column = [
                store(outputs[0], (axis, found.value), at) for axis, at in enumerate(i or [0])
            ]
            return when(x(*i).astype("bool"), [column, found.set(found.value + 1)])

        return as_stmt([found.declare(0), grid(x.shape, visit)])

    return te.extern((max(x.ndim, 1), *count), [x], body, "nonzero", "int64")


def _nonzero_in_parallel(x: te.Tensor, count: Dims) -> te.Tensor:
    elements = flattened(x)
    found = positions_where(elements.shape, lambda i: elements(i).astype("bool"), count[0], "found")

    def index(axis: PrimExpr, column: PrimExpr) -> PrimExpr:
        chosen = ZERO
        for number, digit in enumerate(unravel(found(column), x.shape)):
            chosen = tir.select(axis == number, digit, chosen)
        return chosen

    return te.compute((max(x.ndim, 1), *count), index, "nonzero")


class NonZero(TypedOperator):
    """The indices of the nonzero elements: a row for each axis, a column for each element."""

    name = "nonzero"
    lowers_for_devices = True

    def infer(self, x: TensorStructInfo) -> StructInfo:
        return tensor_info(None, "int64", 2)

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return np.array(np.nonzero(np.atleast_1d(widen_array(x))))

    def legalize(self, builder: BlockBuilder, call: Call, on_device: bool = False) -> Expr:
        x = with_named_sizes(builder, call.args[0])
        counted = builder.emit_te(_count_nonzero, x, primfunc_name_hint="count_nonzero")
        count = relax.ShapeExpr(sizes_from_tensor(builder, counted, 1))
        fill = _nonzero_in_parallel if on_device else _nonzero
        return builder.call_te(fill, x, count, primfunc_name_hint="nonzero")


def _row_precedes(rows: te.Tensor, first: PrimExpr, second: PrimExpr) -> tuple[list[Any], PrimExpr]:
    """Statements that compare two rows, and then whether `first` sorts before `second`."""
    if tir.is_const(rows.shape[1], 1):
        return [], precedes(rows(first, 0), rows(second, 0))
    verdict = Local("verdict", "int32")

    def compare(column: PrimExpr) -> tir.Stmt:
        a, b = rows(first, column), rows(second, column)
        sign = precedes(b, a).astype("int32") - precedes(a, b).astype("int32")
        return when(verdict.value == 0, verdict.set(sign))

    return [verdict.declare(0), grid(rows.shape[1:], compare, "column")], verdict.value < 0


def _first_occurrences(rows: te.Tensor) -> tuple[te.Tensor, te.Tensor, te.Tensor]:
    """Sort the rows. Return their order, each row's first equal row, and the distinct count."""
    length = rows.shape[:1]
    order = sorting_order(length, 0, lambda i, j: _row_precedes(rows, i[0], j[0]))

    def body(_: Any, outputs: list[tir.Buffer]) -> tir.Stmt:
        leaders, count = outputs
        leader = Local("leader")

        def visit(k: PrimExpr) -> list[Any]:
            steps, differs = _row_precedes(rows, order(tir.maximum(k - 1, 0)), order(k))
            start_group = [leader.set(order(k)), store(count, [0], count[0] + 1)]
            return [
                steps,
                when(tir.logical_or(k == 0, differs), start_group),
                store(leaders, [order(k)], leader.value),
            ]

        return as_stmt([store(count, [0], 0), leader.declare(0), grid(length, visit, "k")])

    leaders, count = te.extern([length, (1,)], [order], body, "leaders", "int64")
    return order, leaders, count


def _number_groups(
    order: te.Tensor, leaders: te.Tensor, count: Dims, in_sorted_order: bool
) -> list[te.Tensor]:
    """Each group's first row, each row's group, and each group's size."""

    def body(_: Any, outputs: list[tir.Buffer]) -> tir.Stmt:
        firsts, groups, sizes = outputs
        opened = Local("opened")

        def visit(k: PrimExpr) -> list[Any]:
            # In either order a leader comes before the rest of its group.
            row = order(k) if in_sorted_order else k
            open_group = [
                store(groups, [row], opened.value),
                store(firsts, [opened.value], row),
                store(sizes, [opened.value], 0),
                opened.set(opened.value + 1),
            ]
            return [
                when(leaders(row) == row, open_group, store(groups, [row], groups[leaders(row)])),
                store(sizes, [groups[row]], sizes[groups[row]] + 1),
            ]

        return as_stmt([opened.declare(0), grid(order.shape, visit, "k")])

    return te.extern([count, order.shape, count], [leaders], body, "groups", "int64")


def _find_starts(rows: te.Tensor) -> tuple[te.Tensor, te.Tensor, te.Tensor]:
    """In parallel: the rows' sorted order, where in it a group starts, and how many groups do."""
    length = rows.shape[:1]
    order = parallel.sorting_order(length, 0, lambda i, j: _row_precedes(rows, i[0], j[0]))

    def mark(starts: tir.Buffer, k: PrimExpr) -> list[Any]:
        steps, differs = _row_precedes(rows, order(tir.maximum(k - 1, 0)), order(k))
        return [steps, store(starts, [k], tir.logical_or(k == 0, differs))]

    starts = te.extern(
        length, [], lambda _, out: grid(length, lambda k: mark(out[0], k)), "starts", "bool"
    )
    return order, starts, _count_nonzero(starts)


def _groups_in_parallel(
    rows: te.Tensor, order: te.Tensor, starts: te.Tensor, count: Dims, in_sorted_order: bool
) -> list[te.Tensor]:
    """Like `_number_groups`, for the results of `_find_starts`."""
    begins = positions_where(order.shape, starts, count[0] + 1, "begins")
    firsts = te.compute(count, lambda group: order(begins(group)), "firsts")

    def size(group: PrimExpr) -> PrimExpr:
        end = begins(group + 1)
        return tir.select(end < 0, order.shape[0], end) - begins(group)

    def find_group(groups: tir.Buffer, row: PrimExpr) -> list[Any]:
        return bisect(
            count[0],
            lambda group: _row_precedes(rows, firsts(group), row),
            lambda group: store(groups, [row], group),
        )

    def body(_: Any, outputs: list[tir.Buffer]) -> tir.Stmt:
        return grid(order.shape, lambda row: find_group(outputs[0], row))

    groups, sizes = (
        te.extern(order.shape, [], body, "groups", "int64"),
        te.compute(count, size, "sizes"),
    )
    if in_sorted_order:
        return [firsts, groups, sizes]
    appearance = parallel.sorting_order(count, 0, lambda i, j: firsts(*i) < firsts(*j))
    number = parallel.sorting_order(count, 0, lambda i, j: appearance(*i) < appearance(*j))
    return [
        te.compute(count, lambda group: firsts(appearance(group)), "firsts"),
        te.compute(order.shape, lambda row: number(groups(row)), "groups"),
        te.compute(count, lambda group: sizes(appearance(group)), "sizes"),
    ]


@node
class Unique(TypedOperator):
    """The distinct elements, or slices along `axis`: sorted, or else in order of appearance.

    On request a tuple adds where each first appears, which one each of the input's is,
    and how often each appears. NaNs are equal to one another.
    """

    name = "unique"
    lowers_for_devices = True

    sorted: bool = True
    return_index: bool = False
    return_inverse: bool = False
    return_counts: bool = False
    axis: int | None = None

    def _requested(self, values: Any, index: Any, inverse: Any, counts: Any) -> Any:
        wanted = (self.return_index, self.return_inverse, self.return_counts)
        extras = [each for each, on in zip((index, inverse, counts), wanted, strict=True) if on]
        return (values, *extras) if extras else values

    def infer(self, x: TensorStructInfo) -> StructInfo:
        if self.axis is not None and x.ndim != -1:
            normalize_axis(self, self.axis, x.ndim)
        values = tensor_info(None, x.dtype, 1 if self.axis is None else x.ndim)
        result = self._requested(values, *[tensor_info(None, "int64", 1)] * 3)
        return TupleStructInfo(result) if isinstance(result, tuple) else result

    def evaluate(self, x: np.ndarray) -> Any:
        x, axis = (x.ravel(), 0) if self.axis is None else (x, self.axis)
        # Ranks stand in for the elements, since NumPy takes rows with a NaN to be distinct.
        ranks = np.unique(widen_array(x), return_inverse=True)[1].reshape(x.shape)
        _, index, inverse, counts = np.unique(ranks, True, True, True, axis)
        inverse = inverse.ravel()
        if not self.sorted:
            appearance = np.argsort(index)
            index, counts = index[appearance], counts[appearance]
            inverse = np.argsort(appearance)[inverse]
        return self._requested(x.take(index, axis), index, inverse, counts)

    def _rows(self, x: te.Tensor) -> te.Tensor:
        """A matrix with one row for each element or slice."""
        if self.axis is None:
            return te.inlined([product(x.shape), 1], lambda row, _: x(*unravel(row, x.shape)))
        axis = self.axis % x.ndim
        others = replaced(x.shape, axis)

        def element(row: PrimExpr, column: PrimExpr) -> PrimExpr:
            at = unravel(column, others)
            return x(*at[:axis], row, *at[axis:])

        return te.inlined([x.shape[axis], product(others)], element)

    def _fill(
        self, x: te.Tensor, order: te.Tensor, marks: te.Tensor, count: Dims, on_device: bool
    ) -> Any:
        number = partial(_groups_in_parallel, self._rows(x)) if on_device else _number_groups
        firsts, groups, sizes = number(order, marks, count, self.sorted)
        if self.axis is None:
            values = te.compute(count, lambda i: x(*unravel(firsts(i), x.shape)), "unique")
        else:
            axis = self.axis % x.ndim
            shape: Sequence[PrimExpr] = replaced(x.shape, axis, *count)
            values = te.compute(shape, lambda *i: x(*replaced(i, axis, firsts(i[axis]))), "unique")
        return self._requested(values, firsts, groups, sizes)

    def legalize(self, builder: BlockBuilder, call: Call, on_device: bool = False) -> Expr:
        x = with_named_sizes(builder, call.args[0])
        find = _find_starts if on_device else _first_occurrences
        order, marks, counted = builder.emit_te(
            lambda x: find(self._rows(x)), x, primfunc_name_hint="count_unique"
        )
        count = relax.ShapeExpr(sizes_from_tensor(builder, counted, 1))
        fill = partial(self._fill, on_device=on_device)
        return builder.call_te(fill, x, order, marks, count, primfunc_name_hint="unique")
