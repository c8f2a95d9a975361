"""Write the statements that check a requirement, where it arises or at the kernel's entry.

A check at the entry runs again those loops and conditions around an access that decide its index,
so it fails exactly when the access would. A quick test of the index's extreme values comes first,
and nearly always makes that unnecessary. The kernel's own loops stay as the user wrote them.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

from ...analysis import with_inferred_regions
from ...analysis.arith import has_effects
from ...ir import find_all, structural_key, substitute, tir
from ...schedule.nest_builders import nest
from ..loop.rewriting import (
    fresh_copy,
    guarded,
    is_stable,
    may_fail,
    rewrite_statements,
    variables_in,
    walk_code,
)
from .loop_invariant_checks import quick_test
from .normalize_statements import without_marks
from .scopes import Guard, Irregular, Loop, Scope, Scopes, Value, is_small


def check_in_place(scopes: Sequence[Scope], assertion: tir.AssertStmt) -> tir.Stmt:
    """Wrap `assertion` in the `scopes` that lie between a statement and an access inside it."""
    return fresh_copy(_replayed(_relevant(scopes, assertion), assertion))


def check_at_entry(around: Scopes, assertion: tir.AssertStmt, reads_data: bool) -> tir.Stmt | None:
    """Build a statement for the kernel's entry that checks `assertion` for every execution.

    Return None if the assertion depends on what the kernel computes. The statement may read the
    kernel's inputs only with `reads_data`, and only in loops whose extents do not come from them.
    """
    scopes = _relevant(around.stack, assertion)
    if any(isinstance(each, Irregular) for each in scopes):
        return None
    code = _replayed(scopes, assertion)
    if not _is_known_at_entry(code, around):
        return None
    loops = [each for each in scopes if isinstance(each, Loop)]
    if not is_stable(code) and not (reads_data and is_stable([(e.start, e.extent) for e in loops])):
        return None
    if not find_all(code, tir.For):
        return fresh_copy(code)
    if (passes := quick_test(around.func, scopes, assertion.condition)) is not None:
        return guarded(tir.logical_not(passes), fresh_copy(code))
    return fresh_copy(code if is_stable(code) else _as_stage(scopes, assertion) or code)


def check_key(check: tir.Stmt) -> Hashable:
    """A key that checks of the same condition share, whatever their messages say."""

    def silent(stmt: tir.Stmt) -> tir.Stmt:
        return stmt.replace(message="") if isinstance(stmt, tir.AssertStmt) else stmt

    return structural_key(without_marks(rewrite_statements(check, silent)))


def _relevant(scopes: Sequence[Scope], assertion: tir.AssertStmt) -> list[Scope]:
    """Drop the unused values from `scopes`.

    A loop with an unused variable need only be nonempty.
    """
    needed, kept = variables_in(assertion), []
    for scope in reversed(scopes):
        if isinstance(scope, Value) and scope.var not in needed:
            continue
        if isinstance(scope, Loop) and scope.var not in needed:
            scope = Guard(scope.start < scope.start + scope.extent)
        needed |= variables_in(list(vars(scope).values()))
        kept.append(scope)
    return kept[::-1]


def _replayed(scopes: Sequence[Scope], body: tir.Stmt) -> tir.Stmt:
    for scope in reversed(scopes):
        match scope:
            case Loop():
                serial = tir.ForKind.SERIAL
                body = tir.For(scope.var, scope.start, scope.extent, serial, body, span=body.span)
            case Guard():
                body = guarded(scope.condition, body)
            case Value() if is_small(inlined := substitute(body, {scope.var: scope.value})):
                body = inlined
            case Value():
                body = tir.seq([tir.Bind(scope.var, scope.value, span=body.span), body])
    return body


def _is_known_at_entry(code: tir.Stmt, around: Scopes) -> bool:
    known: set[Any] = set(find_all(around.func.params, tir.Var))
    for node in walk_code(code):
        match node:
            case tir.For():
                known.add(node.loop_var)
            case tir.Bind() | tir.Let():
                known.add(node.var)
            case tir.Var() if node not in known:
                return False
            case tir.Buffer() if node not in around.inputs:
                return False
            case tir.Call() if has_effects(node):
                return False
    return True


def _as_stage(scopes: Sequence[Scope], assertion: tir.AssertStmt) -> tir.Stmt | None:
    """Express the check as a block in rectangular loops, which the default rules parallelise."""
    loops = [each for each in scopes if isinstance(each, Loop)]
    inner = {each.var for each in scopes if isinstance(each, (Loop, Value))}
    extents = [each.extent for each in loops]
    if variables_in(extents) & inner or may_fail(extents):
        return None
    axes = [tir.IterVar(tir.Range(0, each.extent), each.var.replace()) for each in loops]
    starts = {
        loop.var: Value(loop.var, loop.start + axis.var)
        for loop, axis in zip(loops, axes, strict=True)
    }
    body = _replayed([starts[s.var] if isinstance(s, Loop) else s for s in scopes], assertion)
    counters = [each.var.replace() for each in loops]
    block = tir.Block("check", axes, counters, body, span=assertion.span)
    return nest(zip(counters, extents, strict=True), with_inferred_regions(block))
