"""Remove the statements that change nothing."""

from __future__ import annotations

from collections import Counter
from typing import Any

from ....analysis.arith import Analyzer, analyzer_for
from ....analysis.dependence import Access, Accesses, union_bounds
from ....analysis.dependence.collect import OUTSIDE_WORLD
from ....ir import Variable, children, tir, walk
from ....ir.tir.stmt import is_no_op
from ...manager import Pass, pass_factory
from ..rewriting import rewrite_statements, walk_statements
from .scoped_rewriting import map_in_scope, options_of, proving_pass

_DEFINITIONS = (tir.Bind, tir.AllocBuffer, tir.DeclBuffer, tir.Allocate, tir.AllocateConst)


@pass_factory
def RemoveNoOp(use_dataflow_analysis: bool | None = None) -> Pass:
    """Remove empty loops and branches, unused definitions, and stores of what an element holds.

    A call with effects stays. An unused value is not computed, so it can no longer fail.

    Args:
        use_dataflow_analysis: Whether to remove also the stores that are provably overwritten
            before anything reads them. By default, as the option "tir.RemoveNoOp" says, or not.
    """

    def cleaned(func: tir.PrimFunc) -> tir.Stmt:
        defaults = {"use_dataflow_analysis": False}
        options = options_of("RemoveNoOp", defaults, use_dataflow_analysis=use_dataflow_analysis)
        body = _without_overwritten(func) if options["use_dataflow_analysis"] else func.body
        return _Cleaner(func).cleaned(body)

    return proving_pass("RemoveNoOp", cleaned)


def _effects_of(*values: tir.PrimExpr | None) -> tir.Stmt:
    return tir.seq(tir.Evaluate(x) for x in values if x is not None and tir.has_effects(x))


class _Cleaner:
    def __init__(self, func: tir.PrimFunc) -> None:
        self._analyzer = analyzer_for(func)

    def cleaned(self, stmt: tir.Stmt) -> tir.Stmt:
        if isinstance(stmt, tir.For) and self._never_runs(stmt):
            return _effects_of(stmt.min, stmt.step)
        stmt = map_in_scope(stmt, self._analyzer, self.cleaned)
        match stmt:
            case tir.SeqStmt():
                return stmt if (kept := _needed(stmt.seq)) is stmt.seq else tir.seq(kept)
            case tir.Evaluate() if not tir.has_effects(stmt.value):
                return stmt if is_no_op(stmt) else tir.Evaluate(0)
            case tir.BufferStore() if self._stores_what_is_there(stmt):
                return tir.Evaluate(0)
            case tir.For() if _is_empty(stmt.body):
                return _effects_of(stmt.min, stmt.extent, stmt.step)
            case tir.LaunchThread() | tir.AttrStmt() | tir.BufferRealize() if _is_empty(stmt.body):
                return _effects_of(*[x for x in children(stmt) if isinstance(x, tir.PrimExpr)])
            case tir.Block() if _is_empty(stmt.body) and _is_empty(stmt.init):
                is_pure = is_no_op(_effects_of(stmt.predicate, *stmt.iter_values))
                return tir.Evaluate(0) if is_pure else stmt
            case tir.IfThenElse():
                return _shortest_branch(stmt)
            case _:
                return stmt

    def _never_runs(self, loop: tir.For) -> bool:
        return loop.counts_up and self._analyzer.can_prove(loop.extent <= 0)

    def _stores_what_is_there(self, store: tir.BufferStore) -> bool:
        analyzer = self._analyzer
        value = analyzer.simplify(store.value)
        return (
            isinstance(value, tir.BufferLoad)
            and value.buffer is store.buffer
            and value.predicate is None
            and is_no_op(_effects_of(store.value, store.predicate, *store.indices))
            and all(map(analyzer.can_prove_equal, value.indices, store.indices))
        )


def _is_empty(stmt: tir.Stmt | None) -> bool:
    return stmt is None or not _needed(tir.statements(stmt))


def _needed(parts: tuple[tir.Stmt, ...]) -> tuple[tir.Stmt, ...]:
    """Drop the unused definitions from `parts`. Return `parts` itself if there are none."""
    if not any(isinstance(each, _DEFINITIONS) for each in parts):
        return parts
    used: set[Any] = set()
    kept: list[tir.Stmt] = []
    for stmt in reversed(parts):
        if isinstance(stmt, _DEFINITIONS) and _defined_by(stmt) not in used:
            values = [each for each in children(stmt)[1:] if isinstance(each, tir.PrimExpr)]
            stmt = _effects_of(*values)
        used.update(each for each in walk(stmt) if isinstance(each, Variable))
        kept += tir.statements(stmt)[::-1]
    is_same = Counter(map(id, kept)) == Counter(map(id, parts))
    return parts if is_same else tuple(kept[::-1])


def _defined_by(stmt: Any) -> Variable:
    if isinstance(stmt, tir.AllocBuffer):
        return stmt.buffer.data
    return children(stmt)[0]  # pyright: ignore[reportReturnType]


def _shortest_branch(branch: tir.IfThenElse) -> tir.Stmt:
    if _is_empty(branch.then_case):
        if branch.else_case is None or _is_empty(branch.else_case):
            return _effects_of(branch.condition)
        negated = tir.logical_not(branch.condition)
        return branch.replace(condition=negated, then_case=branch.else_case, else_case=None)
    is_spare = branch.else_case is not None and _is_empty(branch.else_case)
    return branch.replace(else_case=None) if is_spare else branch


def _without_overwritten(func: tir.PrimFunc) -> tir.Stmt:
    accesses = Accesses(func)
    statements = list(walk_statements(func.body))
    # An error, a jump or a call with effects could make the earlier value observable.
    if accesses.of(OUTSIDE_WORLD.data) or any(
        isinstance(each, (tir.AssertStmt, tir.While)) for each in statements
    ):
        return func.body
    occurrences = Counter(statements)
    dead = {
        store
        for write in accesses.all
        if write.writes and isinstance(store := write.path[-1], tir.BufferStore)
        if occurrences[store] == 1 and _is_overwritten(write, accesses)
    }
    return rewrite_statements(func.body, lambda stmt: tir.Evaluate(0) if stmt in dead else stmt)


def _is_overwritten(write: Access, accesses: Accesses) -> bool:
    """Whether a later store replaces each element of `write` before anything reads it."""
    others = accesses.of(write.buffer.data)
    analyzer = write.place.analyzer()
    if any(each.opaque or each.buffer is not write.buffer for each in others) or not all(
        map(analyzer.is_index_arithmetic, write.indices)
    ):
        return False
    for later in others:
        depth = later.place.shared_depth(write.place)
        if not later.writes or later.order <= write.order or later.in_init:
            continue
        if later.place.reaches(later.indices, write.indices, depth, analyzer):
            between = [each for each in others if _may_come_between(each, write, later, depth)]
            return all(each.writes or _are_apart(each, write, depth) for each in between)
    return False


def _may_come_between(access: Access, first: Access, last: Access, depth: int) -> bool:
    """Whether `access` is between two others in the text, or in an inner loop with one of them."""
    shares_a_loop = max(access.place.shared_depth(each.place) for each in (first, last)) > depth
    return shares_a_loop or first.order < access.order < last.order


def _are_apart(first: Access, second: Access, depth: int) -> bool:
    """Whether two accesses touch different elements in one iteration of `depth` outer loops."""
    analyzer: Analyzer = second.place.analyzer(depth)
    for ours, theirs in zip(first.indices, second.indices, strict=True):
        a = union_bounds(analyzer, [(ours, first.place)], depth)
        b = union_bounds(analyzer, [(theirs, second.place)], depth)
        if a and b and (analyzer.can_prove(a[1] < b[0]) or analyzer.can_prove(b[1] < a[0])):
            return True
    return False
