"""Replace the gathers of a transposing tile with whole loads and shuffles."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ...analysis.arith import Analyzer
from ...ir import children, dtype_info, rewrite, substitute, tir
from ...schedule.primitives.annotate import TRANSPOSED_SIDE, WIDEST_SHUFFLED_STRIDE
from ..manager import Pass
from .buffer_layout import is_flat
from .rewriting import (
    body_pass,
    constant_extent,
    defined_in,
    is_stable,
    may_fail,
    rewrite_statements,
    variables_in,
    walk_statements,
)

# Each round combines the rows at some distance with one of x86's two-operand shuffles.
_ROUNDS = (
    (1, (0, 8, 1, 9, 4, 12, 5, 13), (2, 10, 3, 11, 6, 14, 7, 15)),
    (2, (0, 1, 8, 9, 4, 5, 12, 13), (2, 3, 10, 11, 6, 7, 14, 15)),
    (4, (0, 1, 2, 3, 8, 9, 10, 11), (4, 5, 6, 7, 12, 13, 14, 15)),
)
_COLUMN_IN_ROW = (0, 2, 1, 3, 4, 6, 5, 7)
"""Which column of the square each row holds after the rounds."""


def TransposeTiles() -> Pass:
    """Transpose in registers where an unrolled loop of 8 runs around a vectorised loop of 8.

    That applies to each load that is contiguous along the outer loop and strided along the inner.
    """
    return body_pass("TransposeTiles", lambda func: rewrite_statements(func.body, _visit))


def _is_side(stmt: tir.Stmt, kind: tir.ForKind) -> bool:
    if not isinstance(stmt, tir.For) or stmt.kind is not kind or stmt.step is not None:
        return False
    return tir.is_const(stmt.min, 0) and constant_extent(stmt) == TRANSPOSED_SIDE


def _visit(rows: tir.Stmt) -> tir.Stmt:
    if not isinstance(rows, tir.For) or not _is_side(rows, tir.ForKind.UNROLLED):
        return rows
    if not isinstance(lanes := rows.body, tir.For) or not _is_side(lanes, tir.ForKind.VECTORIZED):
        return rows
    written = {
        each.buffer.data for each in walk_statements(rows) if isinstance(each, tir.BufferStore)
    }
    inner, analyzer = defined_in(lanes.body), Analyzer()
    before: list[tir.Stmt] = []
    turned: dict[Any, tir.PrimExpr] = {}
    for load, conditions in _loads(lanes.body, ()):
        index, parts = load.indices[0], [load.indices, conditions]
        if load.buffer.data in written or not is_stable(parts) or may_fail(parts):
            continue
        if not variables_in(parts).isdisjoint(inner) or load in turned:
            return rows
        along, across = (analyzer.stride(index, loop.loop_var) for loop in (lanes, rows))
        is_near = isinstance(along, tir.IntImm) and 0 <= along.value <= WIDEST_SHUFFLED_STRIDE
        if tir.is_const(across, 1) and not is_near:
            square = tir.decl_buffer([TRANSPOSED_SIDE**2], load.dtype, "square", scope="local")
            value = tir.if_then_else(tir.logical_and(*conditions), load, tir.const(0, load.dtype))
            before += [
                tir.AllocBuffer(square),
                _read(square, value, rows, lanes),
                *_transpose_in_place(square),
            ]
            turned[load] = _element(square, rows.loop_var, lanes.loop_var)
    return tir.seq([*before, rewrite(rows, before=turned.get)]) if turned else rows


def _loads(
    node: Any, conditions: tuple[tir.PrimExpr, ...]
) -> Iterator[tuple[tir.BufferLoad, tuple[tir.PrimExpr, ...]]]:
    """The scalar loads of a guarded store, each with the conditions under which it runs."""
    match node:
        case tir.IfThenElse(else_case=None):
            yield from _loads(node.then_case, (*conditions, node.condition))
        case tir.Call(op="if_then_else", args=(test, taken, other)):
            yield from _loads(taken, (*conditions, test))
            yield from _loads(other, (*conditions, tir.Not(test)))
        case tir.BufferLoad(predicate=None):
            if is_flat(node.buffer) and not dtype_info(node.dtype).is_vector:
                yield node, conditions
        case tir.BufferStore():
            yield from _loads(node.value, conditions)
        case tir.BinaryOp() | tir.Cast() | tir.Select() | tir.Call() if not isinstance(
            node, tir.Logical
        ):
            for child in children(node):
                yield from _loads(child, conditions)


def _element(square: tir.Buffer, row: tir.PrimExpr, column: tir.PrimExpr) -> tir.BufferLoad:
    return square[tir.cast(row * TRANSPOSED_SIDE + column, "int64")]


def _read(square: tir.Buffer, value: tir.PrimExpr, rows: tir.For, lanes: tir.For) -> tir.Stmt:
    """Load the square tile with the two loops interchanged, so that the loads are contiguous."""
    i, j = (loop.loop_var.replace() for loop in (rows, lanes))
    value = substitute(value, {rows.loop_var: i, lanes.loop_var: j})
    store = tir.BufferStore(square, value, _element(square, j, i).indices, span=rows.span)
    return rows.replace(loop_var=j, body=lanes.replace(loop_var=i, body=store))


def _transpose_in_place(square: tir.Buffer) -> list[tir.Stmt]:
    """Transpose the square tile in place."""
    side, steps = TRANSPOSED_SIDE, []

    def bound(value: tir.PrimExpr) -> tir.Var:
        steps.append(tir.Bind(tir.Var("row", value.dtype), value))
        return steps[-1].var

    places = [tir.Ramp(tir.const(side * row, "int64"), 1, side) for row in range(side)]
    vectors = [bound(square[place]) for place in places]
    for distance, low, high in _ROUNDS:
        for row in (each for each in range(side) if not each & distance):
            pair = [vectors[row], vectors[row + distance]]
            vectors[row], vectors[row + distance] = (
                bound(tir.Shuffle(pair, x)) for x in (low, high)
            )
    stores = [
        tir.BufferStore(square, v, [places[at]])
        for v, at in zip(vectors, _COLUMN_IN_ROW, strict=True)
    ]
    return [*steps, *stores]
