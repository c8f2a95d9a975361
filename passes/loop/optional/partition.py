"""Loop partitioning: split a loop's range so that its conditions are constant in the main part."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from ....analysis.arith import Analyzer, analyzer_for, conjuncts, simplify_stmt
from ....ir import Node, children, rewrite, substitute, tir
from ...manager import Pass, pass_factory
from ..rewriting import defined_in, is_stable, jumps, may_fail, variables_in
from .scoped_rewriting import map_in_scope, options_of, proving_pass, separate_copy

_HINT = "pragma_loop_partition_hint"
_MAX_CUTS = 16
"""The most splits of one nest. Each split makes up to three copies of the loop's body."""


@pass_factory
def LoopPartition(
    partition_const_loop: bool | None = None, no_unroll_loop_with_extent_one: bool | None = None
) -> Pass:
    """Split each loop where its `T.likely` conditions change, and drop them from the main part.

    In a loop with the annotation "pragma_loop_partition_hint", every condition counts. A
    condition must compare integers and be linear in the loop's variable. An argument that is None
    comes from the option "tir.LoopPartition", or else is false.

    Args:
        partition_const_loop: Whether to split loops of constant extent, too, without a hint.
        no_unroll_loop_with_extent_one: Whether a part of one iteration remains a loop.
    """

    def partitioned(func: tir.PrimFunc) -> tir.Stmt:
        given = {
            "partition_const_loop": partition_const_loop,
            "no_unroll_loop_with_extent_one": no_unroll_loop_with_extent_one,
        }
        options = options_of("LoopPartition", dict.fromkeys(given, False), **given)
        body = _Partitioner(analyzer_for(func), *options.values()).visit(func.body)
        return rewrite(body, after=_without_hints)

    return proving_pass("LoopPartition", partitioned)


def _without_hints(node: Any) -> Any:
    match node:
        case tir.Call(op="likely", args=(condition,)):
            return condition
        case tir.For() if _HINT in node.annotations:
            return node.replace(annotations=node.annotations.without(_HINT))
        case _:
            return node


class _Test(NamedTuple):
    """A condition, with the loops between it and the loop that is being cut."""

    condition: tir.PrimExpr
    ranges: dict[tir.Var, tir.Range]


class _Partitioner:
    def __init__(self, analyzer: Analyzer, cuts_constants: bool, keeps_units: bool) -> None:
        self._analyzer = analyzer
        self._cuts_constants, self._keeps_units = cuts_constants, keeps_units
        self._cuts_left: int | None = None
        self._finished: set[tir.Stmt] = set()

    def visit(self, stmt: tir.Stmt) -> tir.Stmt:
        is_outermost = isinstance(stmt, tir.For) and self._cuts_left is None
        if is_outermost:
            self._cuts_left = _MAX_CUTS
        parts = self._parts(stmt) if isinstance(stmt, tir.For) and self._cuts_left else None
        if parts is None:
            stmt = map_in_scope(stmt, self._analyzer, self.visit)
        else:
            self._cuts_left = (self._cuts_left or 1) - 1
            stmt = tir.seq(map(self.visit, parts))
        if is_outermost:
            self._cuts_left = None
        return stmt

    def _parts(self, loop: tir.For) -> list[tir.Stmt] | None:
        is_hinted = bool(loop.annotations.get(_HINT))
        is_constant = isinstance(loop.min, tir.IntImm) and isinstance(loop.extent, tir.IntImm)
        if (
            (is_constant and not is_hinted and not self._cuts_constants)
            or loop.kind not in (tir.ForKind.SERIAL, tir.ForKind.PARALLEL, tir.ForKind.UNROLLED)
            or loop in self._finished
            or loop.step is not None
            or not self._analyzer.is_index_arithmetic(loop.min + loop.extent)
            or jumps(loop.body)
        ):
            return None
        simplify, stop = self._analyzer.simplify, loop.min + loop.extent
        inside = defined_in(loop.body)
        first, end, decided = loop.min, stop, set[tir.PrimExpr]()
        for test in _tests(loop.body, {}, is_hinted):
            span = self._where_true(loop, test, inside)
            if span is None:
                continue
            narrowed = simplify(tir.maximum(first, span[0])), simplify(tir.minimum(end, span[1]))
            if not self._analyzer.can_prove(narrowed[0] >= narrowed[1]):
                first, end = narrowed
                decided.add(test.condition)
        if not decided:
            return None
        first = simplify(tir.minimum(first, tir.maximum(stop, loop.min)))
        end = simplify(tir.maximum(end, first))
        main = rewrite(loop.body, before=lambda n: tir.convert(True) if n in decided else None)
        pieces = [(loop.min, first, loop.body), (first, end, main), (end, stop, loop.body)]
        # After a symbolic cut, the conditions that remain would only give the same cut again.
        is_final = not isinstance(first, tir.IntImm) or not isinstance(end, tir.IntImm)
        return [self._piece(loop, low, high, body, is_final) for low, high, body in pieces]

    def _where_true(
        self, loop: tir.For, test: _Test, inside: set[Any]
    ) -> tuple[tir.PrimExpr, tir.PrimExpr] | None:
        """Find the range of the loop's variable in which `test` holds in all inner loops."""
        analyzer, var, condition = self._analyzer, loop.loop_var, test.condition
        used = variables_in([condition, *test.ranges.values()])
        if (
            not isinstance(condition, tir.Comparison)
            or var not in variables_in(condition)
            or condition.a.dtype != var.dtype
            or not analyzer.is_index_arithmetic(condition)
            or may_fail([condition, *test.ranges.values()])
            or not inside.isdisjoint(used - test.ranges.keys())
        ):
            return None
        first, end = loop.min, loop.min + loop.extent
        margins = _margins(condition)
        for margin in margins:
            ends = analyzer.bounds(margin, test.ranges)
            stride = None if ends is None else analyzer.stride(ends[0], var)
            if ends is None or not isinstance(stride, tir.IntImm) or not stride.value:
                return None
            rest, step = analyzer.simplify(substitute(ends[0], {var: 0})), abs(stride.value)
            if stride.value > 0:
                first = (step - 1 - rest) // step
            else:
                end = (rest + step) // step
        return (first, end) if margins else None

    def _piece(
        self, loop: tir.For, first: tir.PrimExpr, end: tir.PrimExpr, body: tir.Stmt, is_final: bool
    ) -> tir.Stmt:
        """The iterations from `first` to `end`, counted from zero."""
        analyzer = self._analyzer
        extent = analyzer.simplify(end - first)
        if analyzer.can_prove(extent <= 0):
            return tir.Evaluate(0)
        if tir.is_const(extent, 1) and not self._keeps_units:
            piece = substitute(body, {loop.loop_var: first})
        else:
            body = substitute(body, {loop.loop_var: loop.loop_var + first})
            piece = loop.replace(min=0, extent=extent, body=body)
            if not isinstance(extent, tir.IntImm) and loop.kind is tir.ForKind.UNROLLED:
                piece = piece.replace(kind=tir.ForKind.SERIAL)
        piece = simplify_stmt(separate_copy(piece), analyzer)
        if is_final:
            self._finished.update(tir.statements(piece))
        return piece


def _margins(condition: tir.Comparison) -> list[tir.PrimExpr]:
    """Return integer expressions that are all non-negative exactly where `condition` holds."""
    a, b = condition.a, condition.b
    return {
        tir.LT: [b - a - 1],
        tir.LE: [b - a],
        tir.GT: [a - b - 1],
        tir.GE: [a - b],
        tir.EQ: [a - b, b - a],
    }.get(type(condition), [])


def _tests(node: Node, ranges: dict[tir.Var, tir.Range], takes_all: bool) -> Iterator[_Test]:
    """The comparisons under `T.likely` in `node`; with `takes_all`, those of every branch."""
    pending: list[Node] = [node]
    while pending:
        match current := pending.pop():
            case tir.Buffer() | tir.Var():
                continue
            case tir.For():
                if is_stable([current.min, current.extent]):
                    yield from _tests(
                        current.body, ranges | {current.loop_var: current.hull}, takes_all
                    )
                continue
            case tir.Call(op="likely"):
                yield from (_Test(each, ranges) for each in conjuncts(current))
            case tir.IfThenElse(condition=test) | tir.Call(op="if_then_else", args=(test, *_)):
                yield from (_Test(each, ranges) for each in conjuncts(test) if takes_all)
            case tir.Block():
                yield from (
                    _Test(each, ranges) for each in conjuncts(current.predicate) if takes_all
                )
                continue
        pending += reversed(children(current))
