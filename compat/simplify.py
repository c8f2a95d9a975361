"""`tir.transform.Simplify`, whose result is for people to read, and not for the later passes."""

from __future__ import annotations

from typing import Any

from .. import passes
from ..analysis.arith import Analyzer, analyzer_for, simplify_stmt
from ..analysis.arith.overflow import is_marked, mark_wrapping
from ..ir import dtype_info, find_all, rewrite, structural_equal, substitute, tir, walk
from ..passes.loop.optional.scoped_rewriting import map_in_scope
from ..passes.loop.rewriting import body_pass, rewrite_statements
from .arith_comparisons import mirrored

_DIVISIONS = (tir.FloorDiv, tir.FloorMod, tir.Div, tir.Mod)
_HIDDEN = "weft.hidden_condition"


def Simplify() -> passes.Pass:
    """Weft's `Simplify`. As in TVM, it inlines bindings, and keeps `i` under `if i == 5`."""

    def simplified(func: tir.PrimFunc) -> tir.Stmt:
        body = mark_wrapping(func.with_body(_without_bindings(func.body))).body
        body = _Decider(analyzer_for(func)).decided(body)
        return rewrite(simplify_stmt(body, analyzer_for(func)), after=_readable)

    return body_pass("Simplify", simplified)


def _is_fixed(expr: tir.PrimExpr) -> bool:
    """Whether `expr` has the same value wherever its variables are in scope, and cannot fail."""
    for each in walk(expr):
        if isinstance(each, (tir.BufferLoad, tir.Call)):
            return False
        if isinstance(each, _DIVISIONS) and not (
            isinstance(each.b, tir.IntImm) and each.b.value > 0
        ):
            return False
    return True


def _without_bindings(body: tir.Stmt) -> tir.Stmt:
    """`body`, with the value of each integer binding in its uses, unless a buffer is one."""
    in_buffers = set(find_all(tuple(find_all(body, tir.Buffer)), tir.Var))
    values: dict[tir.Var, tir.PrimExpr] = {}

    def dropped(stmt: tir.Stmt) -> tir.Stmt:
        if not isinstance(stmt, tir.Bind) or stmt.var in in_buffers:
            return stmt
        value = substitute(stmt.value, values)
        is_small = len(find_all(value, tir.BinaryOp)) <= 8
        if not (dtype_info(stmt.var.dtype).is_integer and is_small and _is_fixed(value)):
            return stmt
        values[stmt.var] = value
        return tir.Evaluate(0)

    return substitute(rewrite_statements(body, dropped), values)


class _Decider:
    """Takes the branches whose condition is known, and hides the equations among the others."""

    def __init__(self, analyzer: Analyzer) -> None:
        self._analyzer = analyzer
        self._known: list[tuple[tir.PrimExpr, bool]] = []

    def decided(self, stmt: tir.Stmt) -> tir.Stmt:
        if isinstance(stmt, (tir.BufferStore, tir.Evaluate, tir.Bind)):
            return rewrite(stmt, before=self._as_constant)
        if not isinstance(stmt, tir.IfThenElse) or not _is_fixed(stmt.condition):
            return map_in_scope(stmt, self._analyzer, self.decided)
        condition = self._analyzer.simplify(stmt.condition)
        if (holds := self._outcome(condition)) is not None:
            taken = stmt.then_case if holds else stmt.else_case
            return tir.Evaluate(0) if taken is None else self.decided(taken)
        cases = {"then_case": self._under(condition, True, stmt.then_case)}
        if stmt.else_case is not None:
            cases["else_case"] = self._under(condition, False, stmt.else_case)
        return stmt.replace(condition=_hidden(condition), **cases)

    def _as_constant(self, node: Any) -> Any:
        if isinstance(node, tir.Comparison) and node.dtype == "bool" and _is_fixed(node):
            holds = self._outcome(self._analyzer.simplify(node))
            return node if holds is None else tir.convert(holds)
        return node if isinstance(node, tir.Buffer) else None

    def _outcome(self, condition: tir.PrimExpr) -> bool | None:
        if isinstance(condition, tir.IntImm):
            return bool(condition.value)
        form, holds = _as_equation(condition, True)
        return next((holds == was for old, was in self._known if structural_equal(old, form)), None)

    def _under(self, condition: tir.PrimExpr, holds: bool, stmt: tir.Stmt) -> tir.Stmt:
        self._known.append(_as_equation(condition, holds))
        with self._analyzer.constraint_scope(condition if holds else tir.Not(condition)):
            result = self.decided(stmt)
        self._known.pop()
        return result


def _hidden(condition: tir.PrimExpr) -> tir.PrimExpr:
    """`condition`, with its equations in calls that the analyzer learns nothing from."""
    if isinstance(condition, tir.Logical):
        return condition.replace(a=_hidden(condition.a), b=_hidden(condition.b))
    if isinstance(condition, (tir.EQ, tir.NE)):
        return tir.Call("bool", "call_pure_extern", [tir.StringImm(_HIDDEN), condition])
    return condition


def _as_equation(condition: tir.PrimExpr, holds: bool) -> tuple[tir.PrimExpr, bool]:
    """That `a != b` holds is that `a == b` does not."""
    if isinstance(condition, tir.NE):
        return tir.EQ(condition.a, condition.b), not holds
    return condition, holds


def _readable(node: Any) -> Any:
    """`node` without marks, `>`, `>=`, or a store that does nothing."""
    match node:
        case tir.Cast(value=tir.Cast(value=value)) if is_marked(node):
            return value
        case tir.Call(args=(tir.StringImm(value=name), condition)) if name == _HIDDEN:
            return condition
        case tir.Comparison() if not tir.has_effects(node):
            return mirrored(node)
        case tir.BufferStore(value=tir.BufferLoad(predicate=None) as load):
            is_same = load.buffer is node.buffer and structural_equal(load.indices, node.indices)
            return tir.Evaluate(0) if is_same and not tir.has_effects(load) else node
        case tir.For(body=tir.Evaluate(value=tir.IntImm())):
            return node if tir.has_effects(node.min + node.extent) else node.body
    return node
