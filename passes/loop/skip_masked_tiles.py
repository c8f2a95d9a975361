"""Skip the tiles of a matrix product that are entirely masked, as in causal attention."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...analysis.arith import conjuncts
from ...ir import rewrite, structural_equal, tir
from ..manager import Pass
from .rewriting import (
    body_pass,
    defined_in,
    fresh_copy,
    guarded,
    is_stable,
    map_statements,
    may_fail,
    variables_in,
    walk_code,
)
from .version_tiles import holds_somewhere, holds_throughout


def SkipMaskedTiles() -> Pass:
    """Skip the work on a local tile of accumulators that a condition on the indices masks out.

    This applies to the steps of `tile += if_then_else(test, term, 0)` in which the test is false
    for the whole tile, and to all the steps if the tile is then read as
    `Select(test, tile, other)`.
    """
    return body_pass("SkipMaskedTiles", lambda func: _visit(func.body))


def _visit(stmt: tir.Stmt) -> tir.Stmt:
    match stmt:
        case tir.For(kind=tir.ForKind.SERIAL | tir.ForKind.UNROLLED):
            stmt = _without_zero_terms(stmt)
        case tir.SeqStmt():
            stmt = _without_unread_tile(stmt)
    return map_statements(stmt, _visit)


def _nest(stmt: tir.Stmt) -> tuple[list[tir.For], tir.Stmt]:
    """The loops around one statement, which may have guards, and that statement."""
    loops = []
    while isinstance(stmt, tir.For) or (isinstance(stmt, tir.IfThenElse) and not stmt.else_case):
        loops += [stmt] if isinstance(stmt, tir.For) else []
        stmt = stmt.body if isinstance(stmt, tir.For) else stmt.then_case
    return loops, stmt


def _is_index_test(test: tir.PrimExpr) -> bool:
    return is_stable(test) and not may_fail(test)


def _without_zero_terms(loop: tir.For) -> tir.For:
    """Hoist to the top of `loop` the parts of a mask that no rolled inner loop changes."""
    inner, store = _nest(loop.body)
    match store:
        case tir.BufferStore(
            value=tir.Add(
                a=tir.BufferLoad() as kept,
                b=tir.Call(op="if_then_else", args=(mask, term, tir.FloatImm(value=0))),
            )
        ) if store.buffer.scope() == "local" and kept.buffer is store.buffer:
            pass
        case _:
            return loop
    rolled = {each.loop_var for each in inner if each.kind is tir.ForKind.SERIAL}
    tests = [
        test
        for test in conjuncts(mask)
        if _is_index_test(test) and variables_in(test) & {loop.loop_var, *rolled} == {loop.loop_var}
    ]
    is_step = loop.loop_var not in variables_in(store.indices)
    if not tests or not is_step or not structural_equal(kept.indices, store.indices):
        return loop
    others = [test for test in conjuncts(mask) if all(test is not each for each in tests)]
    rest = tir.if_then_else(tir.logical_and(*others), term, tir.const(0, term.dtype))
    unmasked = store.replace(value=kept + rest)
    throughout = [holds_throughout(test, inner) for test in tests]
    if any(each is None for each in throughout):
        return loop
    always, sometimes = tir.logical_and(*throughout), _somewhere(tests, inner)

    def body(new: tir.Stmt) -> tir.Stmt:
        return rewrite(loop.body, before=lambda node: new if node is store else None)

    if structural_equal(always, sometimes):
        return loop.replace(body=guarded(always, body(unmasked)))
    edge = guarded(sometimes, fresh_copy(body(guarded(tir.logical_and(*tests), unmasked))))
    return loop.replace(body=tir.IfThenElse(always, body(unmasked), edge, span=loop.span))


def _somewhere(tests: Sequence[tir.PrimExpr], loops: Sequence[tir.For]) -> tir.PrimExpr:
    """A condition that holds if all of `tests` do in some iteration of `loops`."""
    found = (holds_somewhere(test, loops) for test in tests if _is_index_test(test))
    return tir.logical_and(*[each for each in found if each is not None])


def _without_unread_tile(seq: tir.SeqStmt) -> tir.Stmt:
    """Guard the nest that fills a tile, if the following nest may read none of the tile."""
    if len(seq.seq) < 3:
        return seq
    *first, filling, reading = seq.seq
    loops, store = _nest(reading)
    match _nest(filling)[1], store:
        case tir.BufferStore(buffer=tile) as update, tir.BufferStore(value=tir.Select() as choice):
            is_own = any(isinstance(x, tir.AllocBuffer) and x.buffer is tile for x in first)
        case _:
            return seq
    if (
        not is_own
        or may_fail(update.value)
        or _reads(reading, tile) != _reads(choice.true_value, tile)
    ):
        return seq
    needed = _somewhere(conjuncts(choice.condition), loops)
    if not variables_in(needed).isdisjoint(defined_in(reading)):
        return seq
    return tir.seq([*first, guarded(needed, filling), reading])


def _reads(root: Any, buffer: tir.Buffer) -> int:
    return sum(
        isinstance(n, tir.BufferLoad) and n.buffer.data is buffer.data for n in walk_code(root)
    )
