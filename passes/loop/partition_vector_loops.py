"""Give each part of a row that is padded or joined a vector loop of its own, without masks."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from ...analysis.arith import Analyzer, analyzer_for, conjuncts
from ...ir import find_all, rewrite, tir
from ...schedule.rules.streaming import has_few_long_periods
from ..manager import Pass
from .rewriting import (
    body_pass,
    constant_extent,
    fresh_copy,
    is_stable,
    may_fail,
    rewrite_statements,
    variables_in,
    walk_code,
)

_MAX_LOOPS = 16
"""A loop becomes about this many at most; the rest of its choices are left to masks."""
_WIDEST_TILE = 128


class _Choice(NamedTuple):
    """An expression that equals `if_then_else(condition, inside, outside)`."""

    whole: tir.PrimExpr
    condition: tir.PrimExpr
    inside: tir.PrimExpr
    outside: tir.PrimExpr


def PartitionVectorLoops() -> Pass:
    """Split each vectorised loop around one store where a choice in it changes its value.

    The loops of a register tile are left alone, since they must keep a constant extent.
    """

    def partition(func: tir.PrimFunc) -> tir.Stmt:
        return rewrite_statements(func.body, _Partitioner(func).partitioned)

    return body_pass("PartitionVectorLoops", partition)


class _Partitioner:
    def __init__(self, func: tir.PrimFunc) -> None:
        self._func = func

    @cached_property
    def _analyzer(self) -> Analyzer:
        return analyzer_for(self._func)

    @cached_property
    def _sizes(self) -> set[tir.Var]:
        return set(find_all([buffer.shape for buffer in self._func.buffers], tir.Var))

    @cached_property
    def _indices(self) -> set[tir.Var]:
        """The sizes and the loops' variables. A limit from any other integer might wrap."""
        return {*self._sizes, *(loop.loop_var for loop in find_all(self._func.body, tir.For))}

    def partitioned(self, loop: tir.Stmt) -> tir.Stmt:
        if not isinstance(loop, tir.For) or not _is_plain_row(loop):
            return loop
        pending, done = [loop], []
        for _ in range(4 * _MAX_LOOPS):
            if not pending or len(pending) + len(done) >= _MAX_LOOPS:
                break
            first = pending.pop(0)
            parts = next(filter(None, (self._parts(first, x) for x in self._choices(first))), [])
            pending[:0] = parts
            done += [] if parts else [first]
        return loop if done == [loop] else tir.seq(map(fresh_copy, [*done, *pending]))

    def _choices(self, loop: tir.For) -> Iterator[_Choice]:
        """The choices in the loop's store, outermost first. A clamp is one, as is a remainder."""
        for node in walk_code(loop.body):
            match node:
                case tir.Call(op="if_then_else"):
                    yield _Choice(node, *node.args)
                case tir.Min(dtype="int64"):
                    yield _Choice(node, node.a < node.b, node.a, node.b)
                case tir.Max(dtype="int64"):
                    yield _Choice(node, node.a < node.b, node.b, node.a)
                case tir.FloorMod(dtype="int64", a=a, b=period) if has_few_long_periods(
                    loop.extent, period
                ):
                    yield _Choice(node, tir.And(a >= 0, a < period), a, (a - period) % period)

    def _parts(self, loop: tir.For, choice: _Choice) -> list[tir.For]:
        """The loops before, in and after the range where `choice` may take its first value."""
        (whole, condition, inside, outside), simplify = choice, self._analyzer.simplify
        if loop.loop_var not in variables_in(condition):
            return []
        if not is_stable(condition) or may_fail(condition):
            return []
        first, end = loop.min, simplify(loop.min + loop.extent)
        start, stop, others, tests = first, end, [], conjuncts(condition)
        for test in tests:
            match self._limit_of(test, loop.loop_var):
                case None:
                    others.append(test)
                case limit, True:
                    stop = tir.minimum(stop, limit)
                case limit, _:
                    start = tir.maximum(start, limit)
        start = simplify(tir.minimum(start, end))
        # A range that moves from piece to piece of a long row mostly covers them whole.
        if len(others) == len(tests) or not variables_in(simplify(start - first)) <= self._sizes:
            return []
        stop = simplify(tir.maximum(stop, start))
        is_tile = (constant_extent(loop) or math.inf) <= _WIDEST_TILE
        if is_tile and not variables_in(simplify(stop - first)) <= self._sizes:
            return []
        middle = tir.if_then_else(tir.logical_and(*others), inside, outside)

        def part(begin: tir.PrimExpr, finish: tir.PrimExpr, value: tir.PrimExpr) -> tir.For:
            body = rewrite(loop.body, before=lambda node: value if node is whole else None)
            return loop.replace(min=begin, extent=simplify(finish - begin), body=body)

        parts = part(first, start, outside), part(start, stop, middle), part(stop, end, outside)
        return [each for each in parts if not tir.is_const(each.extent, 0)]

    def _limit_of(self, test: tir.PrimExpr, var: tir.Var) -> tuple[tir.PrimExpr, bool] | None:
        """The limit for which `test` is `var < limit`, with True; or `var >= limit`, with False."""
        if not isinstance(test, (tir.LT, tir.LE, tir.GT, tir.GE)) or test.a.dtype != "int64":
            return None
        if find_all(test, tir.Call) or not variables_in(test) <= self._indices:
            return None
        less, more = (test.a, test.b) if isinstance(test, (tir.LT, tir.LE)) else (test.b, test.a)
        # The test holds where this is positive.
        room = more - less + int(isinstance(test, (tir.LE, tir.GE)))
        match self._analyzer.stride(room, var):
            case tir.IntImm(value=-1):
                limit, is_upper = self._analyzer.simplify(room + var), True
            case tir.IntImm(value=1):
                limit, is_upper = self._analyzer.simplify(var + 1 - room), False
            case _:
                return None
        return None if var in variables_in(limit) else (limit, is_upper)


def _is_plain_row(loop: tir.For) -> bool:
    """Whether each iteration stores an element of its own, and none touches a register tile."""
    store = loop.body
    if loop.kind is not tir.ForKind.VECTORIZED or not isinstance(store, tir.BufferStore):
        return False
    is_counted = loop.step is None and loop.loop_var.dtype == "int64"
    return (
        is_counted
        and is_stable([loop.min, loop.extent])
        and loop.loop_var in variables_in(store.indices)
        and not any(each.scope() == "local" for each in find_all(store, tir.Buffer))
        and not find_all(store, tir.Let)
    )
