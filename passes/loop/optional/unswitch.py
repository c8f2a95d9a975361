"""Loop unswitching: hoist loop-invariant conditions and bindings out of loops."""

from __future__ import annotations

import enum
from collections.abc import Iterator
from typing import Any

from ....ir import children, rewrite, structural_equal, tir
from ....ir.tir.stmt import is_no_op
from ...manager import Pass, pass_factory
from ..rewriting import (
    body_pass,
    defined_in,
    is_stable,
    loop_variable,
    map_statements,
    may_fail,
    thread_of,
    variables_in,
    walk_code,
    walk_statements,
)
from .scoped_rewriting import options_of, separate_copy

_MAX_COPIES = 64
"""Each hoisted condition can double a loop nest. None grows beyond this many times its size."""


class HoistedConditionals(enum.IntFlag):
    """The kinds of condition that `HoistExpression` moves."""

    Never = 0
    IfElseStmt = 1
    IfElseExpr = 2
    """Those of `T.if_then_else`."""
    BooleanExpression = 4
    """The operands of `and` and `or` in a condition that cannot move whole."""
    UsingBlockVar = 8
    """Also those that use a thread's index, unless the loop holds a barrier."""
    All = 15


class HoistedLetBindings(enum.IntFlag):
    """The kinds of binding that `HoistExpression` moves."""

    Never = 0
    RequiredByConditional = 1
    Bind = LetStmt = 2
    LetExpr = 4
    All = 7


@pass_factory
def HoistIfThenElse(variant: str | None = None) -> Pass:
    """Move each `if` that is all of a loop's body out of the loops that it does not depend on.

    The loop is copied into each branch. A condition that reads memory, or may fail, stays.

    Args:
        variant: "basic" ignores the option "tir.HoistIfThenElse", whose entry
            "support_block_scope_hoisting" lets conditions on a thread's index move too.
    """

    def hoisted(func: tir.PrimFunc) -> tir.Stmt:
        key = "support_block_scope_hoisting"
        kinds = HoistedConditionals.IfElseStmt
        if variant != "basic" and options_of("HoistIfThenElse", {key: False})[key]:
            kinds |= HoistedConditionals.UsingBlockVar
        return _Hoister(func, kinds, HoistedLetBindings.Never).hoisted(func.body)

    return body_pass("HoistIfThenElse", hoisted)


@pass_factory
def HoistExpression(
    hoisted_conditionals: int | None = None, hoisted_let_bindings: int | None = None
) -> Pass:
    """Like `HoistIfThenElse`, and also move choices, parts of conditions, and bindings.

    An argument that is None comes from the option "tir.HoistExpression", or else has its default.

    Args:
        hoisted_conditionals: A sum of `HoistedConditionals`; all but `UsingBlockVar` by default.
        hoisted_let_bindings: A sum of `HoistedLetBindings`; all by default.
    """

    def hoisted(func: tir.PrimFunc) -> tir.Stmt:
        options = options_of(
            "HoistExpression",
            {"hoisted_conditionals": 7, "hoisted_let_bindings": 7},
            hoisted_conditionals=hoisted_conditionals,
            hoisted_let_bindings=hoisted_let_bindings,
        )
        return _Hoister(func, *options.values()).hoisted(func.body)

    return body_pass("HoistExpression", hoisted)


class _Hoister:
    """Hoists conditions one loop at a time, from the innermost loop outwards."""

    def __init__(self, func: tir.PrimFunc, conditions: int, bindings: int) -> None:
        self._conditions, self._bindings = conditions, bindings
        loops = [
            s for s in walk_statements(func.body) if isinstance(s, (tir.For, tir.LaunchThread))
        ]
        self._threads = {loop_variable(loop) for loop in loops if thread_of(loop)}

    def hoisted(self, stmt: tir.Stmt) -> tir.Stmt:
        stmt = map_statements(stmt, self.hoisted)
        if not isinstance(stmt, tir.For) or stmt.thread_binding is not None:
            return stmt
        return self._out_of(stmt, _MAX_COPIES)

    def _out_of(self, loop: tir.For, copies: int) -> tir.Stmt:
        before, loop = self._without_invariant_bindings(loop)
        condition = next(self._invariant_conditions(loop), None) if copies > 1 else None
        if condition is None:
            return tir.seq([*before, loop])
        chosen, other = (_assuming(loop, condition, holds) for holds in (True, False))
        share = copies if is_no_op(chosen.body) or is_no_op(other.body) else copies // 2
        branches = [
            None if is_no_op(each.body) else self._out_of(each, share) for each in (chosen, other)
        ]
        return tir.seq([*before, _branch(condition, *branches, span=loop.span)])

    def _without_invariant_bindings(self, loop: tir.For) -> tuple[list[tir.Stmt], tir.For]:
        """The bindings to put before `loop`, and the rest of it."""
        spine = list(_spine(loop.body))
        tested = variables_in(
            [each.condition for each in spine if isinstance(each, tir.IfThenElse)]
        )
        binds = [each for each in spine if isinstance(each, tir.Bind)]
        for bind in reversed(binds):
            tested |= variables_in(bind.value) if bind.var in tested else set()
        candidates: list[tir.Bind | tir.Let] = [
            bind
            for bind in binds
            if self._bindings & HoistedLetBindings.Bind
            or (self._bindings & HoistedLetBindings.RequiredByConditional and bind.var in tested)
        ]
        if self._bindings & HoistedLetBindings.LetExpr:
            candidates += [n for n in _expressions(spine) if isinstance(n, tir.Let)]
        varying, moved = _defined_in(loop), {}
        for each in candidates:
            if _can_move(each.value, varying):
                varying.discard(each.var)
                moved[each.var] = tir.Bind(each.var, each.value, span=each.span)

        def removed(node: Any) -> Any:
            if isinstance(node, (tir.Bind, tir.Let)) and node.var in moved:
                return node.body if isinstance(node, tir.Let) else tir.Evaluate(0)
            return node

        return list(moved.values()), rewrite(loop, after=removed) if moved else loop

    def _invariant_conditions(self, loop: tir.For) -> Iterator[tir.PrimExpr]:
        spine, varying = list(_spine(loop.body)), _defined_in(loop)
        has_barrier = any(getattr(n, "op", None) == "tvm_storage_sync" for n in walk_code(loop))
        if has_barrier or not self._conditions & HoistedConditionals.UsingBlockVar:
            varying |= self._threads
        pending = []
        if self._conditions & HoistedConditionals.IfElseStmt:
            pending += [each.condition for each in spine if isinstance(each, tir.IfThenElse)]
        if self._conditions & HoistedConditionals.IfElseExpr:
            pending += [each.args[0] for each in _expressions(spine) if _is_choice(each)]
        pending.reverse()
        takes_apart = self._conditions & HoistedConditionals.BooleanExpression
        while pending:
            condition = pending.pop()
            if isinstance(condition, tir.IntImm) or condition.dtype != "bool":
                continue
            if _can_move(condition, varying):
                yield condition
            elif takes_apart and isinstance(condition, tir.Logical):
                pending += [condition.b, condition.a]


def _spine(stmt: tir.Stmt) -> Iterator[tir.Stmt]:
    """The statements of `stmt` that stand beside nothing but bindings, outside any block."""
    *leading, last = tir.statements(stmt) or (stmt,)
    if all(isinstance(each, tir.Bind) for each in leading) and not isinstance(last, tir.Block):
        yield from (*leading, last)
        for inner in children(last):
            if isinstance(inner, tir.Stmt):
                yield from _spine(inner)


def _expressions(statements: list[tir.Stmt]) -> Iterator[Any]:
    return walk_code([x for s in statements for x in children(s) if isinstance(x, tir.PrimExpr)])


def _is_choice(node: Any) -> bool:
    return isinstance(node, tir.Call) and node.op == "if_then_else"


def _defined_in(loop: tir.For) -> set[Any]:
    lets = {each.var for each in walk_code(loop) if isinstance(each, tir.Let)}
    return defined_in(loop) | lets


def _can_move(value: tir.PrimExpr, varying: set[Any]) -> bool:
    return is_stable(value) and not may_fail(value) and varying.isdisjoint(variables_in(value))


def _assuming(loop: tir.For, condition: tir.PrimExpr, holds: bool) -> tir.For:
    """Simplify `loop` on the assumption that `condition` has the value `holds`."""

    def decided(node: Any) -> Any:
        if isinstance(node, (tir.Buffer, tir.Var)) and node is not condition:
            return node
        is_same = type(node) is type(condition) and structural_equal(node, condition)
        return tir.convert(holds) if is_same else None

    def folded(node: Any) -> Any:
        match node:
            case tir.And(dtype="bool") | tir.Or(dtype="bool"):
                connect = tir.logical_and if isinstance(node, tir.And) else tir.logical_or
                is_decided = isinstance(node.a, tir.IntImm) or isinstance(node.b, tir.IntImm)
                return connect(node.a, node.b) if is_decided else node
            case tir.Call(op="if_then_else", args=(tir.IntImm() as known, chosen, other)):
                return chosen if known.value else other
            case tir.IfThenElse(condition=tir.IntImm() as known):
                return (node.then_case if known.value else node.else_case) or tir.Evaluate(0)
            case tir.For() if is_no_op(node.body) and is_stable([node.min, node.extent, node.step]):
                return tir.Evaluate(0)
        return node

    return loop.replace(body=rewrite(loop.body, before=decided, after=folded))


def _branch(
    condition: tir.PrimExpr, chosen: tir.Stmt | None, other: tir.Stmt | None, span: Any
) -> tir.Stmt:
    if chosen is None:
        return (
            tir.Evaluate(0)
            if other is None
            else tir.IfThenElse(tir.Not(condition), other, span=span)
        )
    return tir.IfThenElse(condition, chosen, other and separate_copy(other), span=span)
