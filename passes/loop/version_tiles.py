"""Loop versioning: give interior tiles a copy of the body without the boundary checks."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from operator import is_
from typing import Any, NamedTuple, TypeGuard

from ...analysis.arith import INDEX_DTYPES, Analyzer, conjuncts
from ...ir import children, may_hold, rewrite, structural_equal, structural_key, substitute, tir
from ...ir.tir.stmt import is_no_op
from ...schedule.primitives.annotate import EDGE_ROWS
from ..manager import Pass
from .rewriting import (
    body_pass,
    constant_extent,
    defined_in,
    fresh_copy,
    is_stable,
    jumps,
    loop_range,
    map_statements,
    may_fail,
    variables_in,
    walk_statements,
    with_replaced,
)

_TILE_KINDS = (tir.ForKind.VECTORIZED, tir.ForKind.UNROLLED)
_TESTING = (tir.IfThenElse, tir.Call)
_TRUE = tir.convert(True)
_MAX_ROW_COUNTS = 8
_MAX_SHORT_STEPS = 64
_MIN_STEPS_PER_TEST = 32


def VersionTiles() -> Pass:
    """Test once, outside a loop nest, whether all the guards of its tile hold.

    A tile is made of unrolled and vectorised loops. A nest gets one version for the full tile, one
    with masks, and one inside an unrolled loop over each smaller number of full rows.
    """
    return body_pass("VersionTiles", lambda func: _version(func.body))


def _is_tile_loop(stmt: tir.Stmt) -> bool:
    return isinstance(stmt, tir.For) and stmt.kind in _TILE_KINDS and bool(constant_extent(stmt))


def _is_inner_nest(stmt: tir.Stmt) -> bool:
    """Whether `stmt` is perfectly nested loops around nothing but tiles."""
    while isinstance(stmt, tir.For) and stmt.kind in (tir.ForKind.SERIAL, *_TILE_KINDS):
        stmt = stmt.body
    return all(_is_tile_loop(each) for each in walk_statements(stmt) if isinstance(each, tir.For))


def _sums_short_nests(stmt: tir.Stmt) -> bool:
    """Whether a loop adds up tiles that take so few steps that a test for each would show."""
    if not isinstance(stmt, tir.For) or not isinstance(stmt.body, tir.SeqStmt):
        return False
    inner = [each for each in walk_statements(stmt.body) if isinstance(each, tir.For)]
    steps = [constant_extent(each) or math.inf for each in inner if not _is_tile_loop(each)]
    return bool(inner) and math.prod(steps) <= _MAX_SHORT_STEPS and _accumulates(stmt)


class _Guard(NamedTuple):
    """A comparison, the loops of the tile that it depends on, and when it holds in all of them."""

    test: tir.Comparison
    loops: list[tir.For]
    always: tir.PrimExpr


def _version(stmt: tir.Stmt, rows: bool = True) -> tir.Stmt:
    if isinstance(stmt, tir.SeqStmt):
        parts = [stmt.seq[0], *map(_filled_whole, stmt.seq, stmt.seq[1:])]
        stmt = stmt if all(map(is_, parts, stmt.seq)) else stmt.replace(seq=parts)
    if isinstance(stmt, tir.For) and (_is_inner_nest(stmt) or _sums_short_nests(stmt)):
        guards = _guards(stmt)
        if on_lanes := [guard for guard in guards if any(map(_is_vector_loop, guard.loops))]:
            on_rows = [
                guard
                for guard in guards
                if not any(guard is each for each in on_lanes) and _accumulates(stmt)
            ]
            edge = _choose(on_rows, _assuming(stmt, on_rows), stmt) if on_rows else stmt
            return _choose(on_lanes, _version(_assuming(stmt, on_lanes), rows), edge)
        if guards and rows and not _is_tile_loop(stmt):
            edge = _accumulates(stmt) and _by_row_count(stmt, guards)
            full = _version(_assuming(stmt, guards))
            return _choose(guards, full, edge or _version(stmt, rows=False))
    versioned = map_statements(stmt, lambda inner: _version(inner, rows))
    if isinstance(stmt, tir.For) and _is_tile_loop(stmt.body) and isinstance(versioned, tir.For):
        return _peeled(versioned) or versioned
    return versioned


def _filled_whole(previous: tir.Stmt, fill: tir.Stmt) -> tir.Stmt:
    """Drop the guard from a tile's initialisation, if `previous` is the tile's allocation."""
    if not isinstance(previous, tir.AllocBuffer) or previous.annotations:
        return fill
    loops: list[tir.For] = []
    inner = fill
    while isinstance(inner, tir.For) and _is_tile_loop(inner):
        loops, inner = [*loops, inner], inner.body
    match inner, previous.buffer.shape:
        case tir.IfThenElse(
            then_case=tir.BufferStore(
                value=tir.IntImm() | tir.FloatImm(), indices=(index,)
            ) as store,
            else_case=None,
        ), (tir.IntImm(value=size),) if loops and store.buffer is previous.buffer:
            analyzer = Analyzer()
            for loop in loops:
                analyzer.bind(loop.loop_var, loop_range(loop))
            least, greatest = analyzer.const_int_bound(index)
            is_inside = least >= 0 and greatest < size and is_stable(index)
            if is_inside and not may_fail([inner.condition, store]):
                return with_replaced(fill, inner, store)
    return fill


def _accumulates(nest: tir.For) -> bool:
    """Whether a loop updates one tile repeatedly, which makes more versions worth their size."""
    stores = [each for each in walk_statements(nest) if isinstance(each, tir.BufferStore)]
    is_rolled = nest.kind is tir.ForKind.SERIAL
    return is_rolled and all(nest.loop_var not in variables_in(each.indices) for each in stores)


def _peeled(loop: tir.For) -> tir.Stmt | None:
    """Peel the partial tiles off the end of `loop`, if the full tiles come first."""
    branch = loop.body
    if loop.kind is not tir.ForKind.SERIAL or jumps(loop) or not is_stable([loop.min, loop.extent]):
        return None
    if not isinstance(branch, tir.IfThenElse) or not isinstance(test := branch.condition, tir.LT):
        return None
    analyzer = Analyzer()
    stride = analyzer.stride(test.a - test.b, loop.loop_var)
    if not isinstance(stride, tir.IntImm) or stride.value <= 0 or branch.else_case is None:
        return None
    if constant_extent(loop) is None and _only_last_may_fail(test, loop, analyzer):
        return _last_peeled(loop, branch.condition, branch.then_case, branch.else_case)
    first, limit = substitute((test.a, test.b), {loop.loop_var: loop.min})
    # If this wraps, it is negative, and the second loop takes every tile.
    room = tir.maximum(analyzer.simplify(tir.maximum(limit, first) - first), 0)
    count = tir.minimum(tir.ceildiv(room, stride), loop.extent)
    count = tir.cast(count, loop.loop_var.dtype)
    rest = loop.replace(min=loop.min + count, extent=loop.extent - count, body=branch.else_case)
    return tir.seq([loop.replace(extent=count, body=branch.then_case), fresh_copy(rest)])


def _only_last_may_fail(test: tir.PrimExpr, loop: tir.For, analyzer: Analyzer) -> bool:
    with analyzer.constraint_scope():
        analyzer.enter_loop(loop.loop_var, tir.Range(loop.min, loop.extent - 1))
        return loop.step is None and not may_fail(test) and analyzer.can_prove(test)


def _last_peeled(loop: tir.For, test: tir.PrimExpr, full: tir.Stmt, edge: tir.Stmt) -> tir.Stmt:
    """A branch after the loop is less code than a second loop, and much less work for LLVM."""
    var, last = loop.loop_var, loop.min + loop.extent - 1
    has_edge = tir.Var("has_edge", "bool")
    is_partial = tir.And(loop.extent > 0, tir.Not(substitute(test, {var: last})))
    return tir.seq(
        [
            tir.Bind(has_edge, is_partial),
            loop.replace(extent=loop.extent - tir.cast(has_edge, var.dtype), body=full),
            tir.IfThenElse(has_edge, fresh_copy(tir.seq([tir.Bind(var, last), edge]))),
        ]
    )


def _is_vector_loop(loop: tir.For) -> bool:
    return loop.kind is tir.ForKind.VECTORIZED


def _choose(guards: list[_Guard], full: tir.Stmt, edge: tir.Stmt) -> tir.Stmt:
    distinct = {structural_key(guard.always): guard.always for guard in guards}
    condition = tir.logical_and(*distinct.values())
    if tir.is_const(condition, 1):
        return full
    return tir.IfThenElse(condition, full, fresh_copy(edge), span=edge.span)


def _by_row_count(nest: tir.For, guards: list[_Guard]) -> tir.Stmt | None:
    """A version of `nest` for each number of rows that an edge can have, if they are few."""
    analyzer = Analyzer()
    found = [_rows_left(each, analyzer) for each in guards]
    if found[0] is None or not all(structural_equal(each, found[0]) for each in found):
        return None
    count, left = found[0]
    terms, offset = analyzer.linear_form(left)
    period = math.gcd(*[weight for _, weight in terms]) or count
    counts = [rows for rows in range(1, count) if (rows - offset) % period == 0]
    if not counts:
        return tir.Evaluate(0)
    version = tir.Var("version", left.dtype)
    rows = version * period + counts[0]
    tests = {test: loop.loop_var < loop.min + rows for test, (loop,), _ in guards}

    def versions(inner: tir.For) -> tir.Stmt:
        # The fewer loops the versions hold, the smaller they are, and the more kernels share them.
        if _repays_a_test(inner.body):
            return inner.replace(body=versions(inner.body))
        body = tir.IfThenElse(left == rows, _replacing(inner, tests), span=nest.span)
        annotations = {EDGE_ROWS: counts[0]}
        return tir.For(version, 0, len(counts), tir.ForKind.UNROLLED, body, annotations=annotations)

    return versions(nest)


def _repays_a_test(stmt: tir.Stmt) -> TypeGuard[tir.For]:
    """Whether `stmt` is a nest with so many steps that a test or a call before it does not show."""
    steps: float = 1
    while isinstance(stmt, tir.For) and stmt.kind is tir.ForKind.SERIAL:
        steps, stmt = steps * (constant_extent(stmt) or math.inf), stmt.body
    return steps >= _MIN_STEPS_PER_TEST


def _rows_left(guard: _Guard, analyzer: Analyzer) -> tuple[int, tir.PrimExpr] | None:
    """The rows of a full tile, and how many are left, if the guard tests just that."""
    test, (loop, *more), _ = guard
    count = constant_extent(loop) or 0
    if more or not isinstance(test, tir.LT) or count > _MAX_ROW_COUNTS:
        return None
    if not tir.is_const(analyzer.stride(test.b - test.a, loop.loop_var), -1):
        return None
    return count, analyzer.simplify(substitute(test.b - test.a, {loop.loop_var: loop.min}))


def _tested(node: Any) -> tir.PrimExpr | None:
    if isinstance(node, tir.IfThenElse):
        return node.condition
    return node.args[0] if isinstance(node, tir.Call) and node.op == "if_then_else" else None


def _guards(nest: tir.For) -> list[_Guard]:
    """The guards in `nest` that can be decided for whole tiles before it starts."""
    found = []
    inner = defined_in(nest)
    pending: list[tuple[Any, tuple[tir.For, ...]]] = [(nest, ())]
    while pending:
        node, tile = pending.pop()
        if isinstance(node, (tir.Buffer, tir.Let)) or not may_hold(node, _TESTING):
            continue
        if _is_tile_loop(node):
            tile = (*tile, node)
        if tile and (condition := _tested(node)) is not None:
            for test in conjuncts(condition):
                used = variables_in(test)
                loops = [loop for loop in tile if loop.loop_var in used]
                if loops and isinstance(test, (tir.LT, tir.LE, tir.GT, tir.GE)):
                    always = holds_throughout(test, loops)
                    is_possible = always is not None and not tir.is_const(always, 0)
                    if (
                        always is not None
                        and is_possible
                        and variables_in(always).isdisjoint(inner)
                    ):
                        found.append(_Guard(test, loops, always))
        pending += [(child, tile) for child in reversed(children(node))]
    return found


def holds_throughout(test: tir.PrimExpr, loops: Sequence[tir.For]) -> tir.PrimExpr | None:
    """Find a sufficient condition for `test` to hold in every iteration of `loops`."""
    return _at_extreme(test, loops, worst=True)


def holds_somewhere(test: tir.PrimExpr, loops: Sequence[tir.For]) -> tir.PrimExpr | None:
    """Find a necessary condition for `test` to hold in some iteration of `loops`."""
    return _at_extreme(test, loops, worst=False)


def _at_extreme(test: tir.PrimExpr, loops: Sequence[tir.For], worst: bool) -> tir.PrimExpr | None:
    return _bounded(test, tuple((each.loop_var, each.min, each.extent) for each in loops), worst)


@lru_cache(maxsize=256)
def _bounded(test: tir.PrimExpr, loops: tuple[Any, ...], worst: bool) -> tir.PrimExpr | None:
    """The versions of a nest share their tests, so each is asked about several times."""
    ranges = {var: tir.Range(start, extent) for var, start, extent in loops}
    if not is_stable(test) or may_fail(test):
        return None
    if variables_in(test).isdisjoint(ranges):
        return test
    if not isinstance(test, (tir.LT, tir.LE, tir.GT, tir.GE)) or test.a.dtype not in INDEX_DTYPES:
        return None
    # Each side is bounded on its own, since their difference might wrap.
    analyzer = Analyzer()
    left, right = analyzer.bounds(test.a, ranges), analyzer.bounds(test.b, ranges)
    if left is None or right is None:
        return None
    raises_left = isinstance(test, (tir.LT, tir.LE)) == worst
    return analyzer.simplify(type(test)(left[raises_left], right[not raises_left]))


def _assuming(nest: tir.For, guards: list[_Guard]) -> tir.Stmt:
    return _replacing(nest, {guard.test: _TRUE for guard in guards})


def _replacing(nest: tir.For, tests: dict[Any, tir.PrimExpr]) -> tir.Stmt:
    def fold(node: Any) -> Any:
        match node:
            case tir.And(a=tir.IntImm()) | tir.And(b=tir.IntImm()) if not may_fail(node):
                return tir.logical_and(node.a, node.b)
            case tir.Call(op="likely", args=(tir.IntImm() as known,)):
                return known
            case tir.Call(op="if_then_else", args=(tir.IntImm(), *_)):
                return tir.if_then_else(*node.args)
            case tir.IfThenElse(condition=tir.IntImm(value=holds)):
                return node.then_case if holds else node.else_case or tir.Evaluate(0)
            case tir.For() if is_no_op(node.body) and not may_fail([node.min, node.extent]):
                return node.body
            case _:
                return node

    return rewrite(nest, before=tests.get, after=fold)
