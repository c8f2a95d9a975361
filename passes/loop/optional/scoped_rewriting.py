"""Helpers for the optional loop passes, which rewrite statements under the facts in scope."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from ....analysis.arith import Analyzer, check_or_mark_wrapping, is_marked, mark_wrapping
from ....ir import Diagnostic, find_all, rewrite, tir
from ....ir.diagnostic import did_you_mean
from ...manager import Pass, PassContext, PassError
from ..rewriting import body_pass, fresh_copy, map_statements, walk_code


def proving_pass(name: str, change: Callable[[tir.PrimFunc], tir.Stmt]) -> Pass:
    """Like `body_pass`, for a `change` that proves things about integers as if they never wrapped.

    The arithmetic that may wrap is hidden from it. If it writes new arithmetic that may wrap,
    the function is left as it was.
    """

    def guarded_change(func: tir.PrimFunc) -> tir.Stmt:
        exact = check_or_mark_wrapping(func)
        changed = exact.with_body(change(exact))
        if changed is exact or _mark_count(mark_wrapping(changed)) > _mark_count(changed):
            return func.body
        if _mark_count(func):
            return changed.body  # Later passes rely on the marks.
        return rewrite(changed.body, after=lambda n: n.value.value if is_marked(n) else n)

    return body_pass(name, guarded_change)


def _mark_count(func: tir.PrimFunc) -> int:
    return sum(map(is_marked, walk_code(func.body)))


def map_in_scope(
    stmt: tir.Stmt, analyzer: Analyzer, change: Callable[[tir.Stmt], tir.Stmt]
) -> tir.Stmt:
    """Like `map_statements`, but tells `analyzer` the facts that hold at each inner statement."""

    def inside(inner: tir.Stmt) -> tir.Stmt:
        if isinstance(stmt, tir.SeqStmt):
            result = change(inner)
            for each in tir.statements(result):
                if isinstance(each, tir.Bind):
                    analyzer.bind_bounds_of(each.var, each.value)
            return result
        with analyzer.constraint_scope():
            _enter(stmt, inner, analyzer)
            return change(inner)

    with analyzer.constraint_scope():
        return map_statements(stmt, inside)


def _enter(parent: tir.Stmt, child: tir.Stmt, analyzer: Analyzer) -> None:
    match parent:
        case tir.For():
            analyzer.enter_loop(parent.loop_var, parent.hull)
        case tir.LaunchThread():
            analyzer.enter_loop(parent.var, tir.Range(0, parent.extent))
        case tir.IfThenElse() if parent.then_case is not parent.else_case:
            analyzer.assume(
                parent.condition if child is parent.then_case else tir.Not(parent.condition)
            )
        case tir.Block():
            analyzer.assume(True if parent.predicate is None else parent.predicate)
            for var, value in parent.bindings.items():
                analyzer.bind_bounds_of(var, value)


def separate_copy(stmt: tir.Stmt) -> tir.Stmt:
    """Like `fresh_copy`, for code that may still hold blocks."""
    own: set[Any] = set()
    for block in find_all(stmt, tir.Block):
        own.update(block.bindings, (match.buffer for match in block.match_buffers))
        own.update(match.buffer.data for match in block.match_buffers)
    return fresh_copy(rewrite(stmt, after=lambda node: node.replace() if node in own else node))


def options_of(name: str, defaults: Mapping[str, Any], **given: Any) -> dict[str, Any]:
    """A pass's options: those that are not None, then the context's "tir.NAME", then `defaults`."""
    configured = PassContext.current().config.get(f"tir.{name}", {})
    for key in configured:
        if key not in defaults:
            hint = did_you_mean(str(key), defaults) or f"there are: {', '.join(defaults)}"
            raise PassError(Diagnostic(f'"tir.{name}" has no option {key!r}', help=hint))
    return {
        **defaults,
        **configured,
        **{k: value for k, value in given.items() if value is not None},
    }
