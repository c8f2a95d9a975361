"""`unique` and `nonzero`, whose result size depends on the data.

Each is lowered to a kernel that counts, a `match_cast` that binds the count to a symbolic size, and
a kernel that fills the result.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...builder import BlockBuilder, te
from ...builder.te.loops import Local, as_stmt, grid, store, when
from ...ir import node, relax, tir
from ...ir.relax import Call, Expr, StructInfo, TensorStructInfo, TupleStructInfo
from ...ir.tir import PrimExpr
from ..base import TypedOperator
from ..legalization import sizes_from_tensor, with_named_sizes
from ..manipulation.reshape import unravel
from ..precision import widen_array
from ..reduction.reduce import reduce_over
from ..rules import ONE, Dims, normalize_axis, product, replaced, tensor_info
from .sort_loops import precedes, sorting_order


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


class NonZero(TypedOperator):
    """The indices of the nonzero elements: a row for each axis, a column for each element."""

    name = "nonzero"

    def infer(self, x: TensorStructInfo) -> StructInfo:
        return tensor_info(None, "int64", 2)

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return np.array(np.nonzero(np.atleast_1d(widen_array(x))))

    def legalize(self, builder: BlockBuilder, call: Call) -> Expr:
        x = with_named_sizes(builder, call.args[0])
        counted = builder.emit_te(_count_nonzero, x, primfunc_name_hint="count_nonzero")
        count = relax.ShapeExpr(sizes_from_tensor(builder, counted, 1))
        return builder.call_te(_nonzero, x, count, primfunc_name_hint="nonzero")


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


@node
class Unique(TypedOperator):
    """The distinct elements, or slices along `axis`: sorted, or else in order of appearance.

    On request a tuple adds where each first appears, which one each of the input's is,
    and how often each appears. NaNs are equal to one another.
    """

    name = "unique"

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

    def _fill(self, x: te.Tensor, order: te.Tensor, leaders: te.Tensor, count: Dims) -> Any:
        firsts, groups, sizes = _number_groups(order, leaders, count, self.sorted)
        if self.axis is None:
            values = te.compute(count, lambda i: x(*unravel(firsts(i), x.shape)), "unique")
        else:
            axis = self.axis % x.ndim
            shape: Sequence[PrimExpr] = replaced(x.shape, axis, *count)
            values = te.compute(shape, lambda *i: x(*replaced(i, axis, firsts(i[axis]))), "unique")
        return self._requested(values, firsts, groups, sizes)

    def legalize(self, builder: BlockBuilder, call: Call) -> Expr:
        x = with_named_sizes(builder, call.args[0])
        order, leaders, counted = builder.emit_te(
            lambda x: _first_occurrences(self._rows(x)), x, primfunc_name_hint="count_unique"
        )
        count = relax.ShapeExpr(sizes_from_tensor(builder, counted, 1))
        return builder.call_te(self._fill, x, order, leaders, count, primfunc_name_hint="unique")
