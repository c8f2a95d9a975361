"""Normalise a kernel's statements so that a check can be inserted before each of them."""

from __future__ import annotations

from collections import Counter
from itertools import pairwise
from typing import Any

from ...analysis.arith import has_effects, is_marked, mark_wrapping
from ...ir import children, dtype_info, map_children, rewrite, substitute, tir
from ..loop.rewriting import (
    eager_operands,
    escaping_pointers,
    is_stable,
    map_statements,
    walk_code,
    walk_statements,
)


def for_proofs(func: tir.PrimFunc) -> tir.PrimFunc:
    """Rewrite `func` to an equivalent form about which the analyzer's proofs are sound."""
    return mark_wrapping(func.with_body(_with_constant_locals_bound(func.body)))


def without_marks(node: Any) -> Any:
    """Remove the casts that `mark_wrapping` added to `node`. The meaning does not change."""
    return rewrite(node, after=lambda each: each.value.value if is_marked(each) else each)


def _with_constant_locals_bound(body: tir.Stmt) -> tir.Stmt:
    """`body`, with a `Bind` for each mutable integer or bool local that is assigned only once."""
    stores: Counter[tir.Var] = Counter()
    scalars = set()
    for stmt in walk_statements(body):
        if isinstance(stmt, tir.BufferStore):
            stores[stmt.buffer.data] += 1
        elif isinstance(stmt, tir.AllocBuffer) and _is_integer_scalar(stmt.buffer):
            scalars.add(stmt.buffer)
    if not (scalars := {each for each in scalars if stores[each.data] == 1}):
        return body
    exposed = escaping_pointers(body)
    for node in walk_code(body):
        if isinstance(node, (tir.BufferLoad, tir.BufferStore)):
            is_plain = node.predicate is None and all(tir.is_const(i, 0) for i in node.indices)
            if not is_plain:
                exposed.add(node.buffer.data)
        elif isinstance(node, (tir.DeclBuffer, tir.BufferRegion)):
            exposed.add(node.buffer.data)
    values: dict[tir.Buffer, tir.Var] = {}
    for sequence in walk_statements(body):
        parts = sequence.seq if isinstance(sequence, tir.SeqStmt) else ()
        for first, second in pairwise(parts):
            match first, second:
                case tir.AllocBuffer(buffer=buffer), tir.BufferStore() if (
                    buffer in scalars
                    and buffer.data not in exposed
                    and second.buffer is buffer
                    and not any(each is buffer for each in walk_code(second.value))
                ):
                    values[buffer] = tir.Var(buffer.name, buffer.dtype)

    def bound(node: Any) -> Any:
        if getattr(node, "buffer", None) not in values:
            return node
        if isinstance(node, tir.BufferStore):
            return tir.Bind(values[node.buffer], node.value, span=node.span)
        return values[node.buffer] if isinstance(node, tir.BufferLoad) else tir.Evaluate(0)

    return rewrite(body, after=bound) if values else body


def _is_integer_scalar(buffer: tir.Buffer) -> bool:
    info = dtype_info(buffer.dtype)
    is_integer = (info.is_integer or info.kind == "bool") and not info.is_vector
    return is_integer and all(tir.is_const(size, 1) for size in buffer.shape)


def without_nested_effects(stmt: tir.Stmt) -> tir.Stmt:
    """Rewrite `stmt` so that each expression can be evaluated early, just before its statement.

    A call with effects becomes a statement of its own. A value that a pointer or a buffer's shape
    reads from memory is read once, into a variable. A `while` tests its condition inside its body.
    """
    if isinstance(stmt, tir.While) and not is_stable(stmt.condition):
        leave = tir.IfThenElse(tir.Not(stmt.condition), tir.Break(), span=stmt.span)
        stmt = stmt.replace(condition=True, body=tir.seq([leave, stmt.body]))
    if not isinstance(stmt, tir.SeqStmt):
        return _with_operands_bound(map_statements(stmt, without_nested_effects))
    parts: list[tir.Stmt] = []
    declared: dict[tir.Buffer, tir.Buffer] = {}
    for part in stmt.seq:
        parts.append(without_nested_effects(substitute(part, declared)))
        if isinstance(part, (tir.AllocBuffer, tir.DeclBuffer)):
            last: Any = tir.statements(parts[-1])[-1]
            if last.buffer is not part.buffer:
                declared[part.buffer] = last.buffer
    return tir.seq(parts)


def _with_operands_bound(stmt: tir.Stmt) -> tir.Stmt:
    steps = _Steps(stmt)
    match stmt:
        case tir.AllocBuffer() | tir.DeclBuffer():
            stmt = stmt.replace(buffer=steps.operands_of(stmt.buffer)) if _reads(stmt) else stmt
        case tir.Bind(var=tir.Var(dtype="handle")) | tir.Allocate() if _reads(stmt):
            stmt = steps.operands_of(stmt)
        case tir.Bind(value=tir.Call() as call) | tir.Evaluate(value=tir.Call() as call) if (
            call.op != "if_then_else"
        ):
            if call.op != "tvm_thread_allreduce" and _calls_inside(call):
                stmt = stmt.replace(value=steps.operands_of(call))
        case tir.Block(predicate=None) if _calls_inside(stmt):
            stmt = steps.operands_of(stmt)
        case tir.Block() if _calls_inside(stmt):
            inner = _with_operands_bound(stmt.replace(predicate=None))
            return _with_operands_bound(tir.IfThenElse(stmt.predicate, inner, span=stmt.span))
        case _ if _calls_inside(stmt):
            stmt = steps.operands_of(stmt)
    return tir.seq([*steps.before, stmt]) if steps.before else stmt


def _operands(node: Any) -> list[tir.PrimExpr]:
    inside = children(node.buffer if isinstance(node, (tir.AllocBuffer, tir.DeclBuffer)) else node)
    return [each for each in inside if isinstance(each, tir.PrimExpr)]


def _needs_value(node: Any) -> bool:
    """Whether `node` reads memory or has effects, as opposed to only computing an address."""
    if isinstance(node, tir.Call) and node.dtype == "handle" and isinstance(node.op, str):
        return node.op.startswith(("call_extern", "tvm_call"))
    is_call = isinstance(node, tir.Call) and has_effects(node.replace(args=()))
    return is_call or isinstance(node, tir.BufferLoad)


def _reads(stmt: tir.Stmt) -> bool:
    return any(map(_needs_value, walk_code(_operands(stmt))))


def _calls_inside(node: Any) -> bool:
    return any(isinstance(n, tir.Call) and _needs_value(n) for n in walk_code(_operands(node)))


class _Steps:
    """Evaluates the loads and the calls of one statement's expressions in statements before it."""

    def __init__(self, stmt: tir.Stmt) -> None:
        self.before: list[tir.Stmt] = []
        self._stmt = stmt

    def operands_of(self, node: Any) -> Any:
        return map_children(node, lambda e: self._value(e) if isinstance(e, tir.PrimExpr) else e)

    def _value(self, expr: tir.PrimExpr) -> tir.PrimExpr:
        span = expr.span or self._stmt.span
        match expr:
            case _ if not any(map(_needs_value, walk_code(expr))):
                return expr
            case tir.Call(op="address_of", args=(tir.BufferLoad() as element,)):
                return expr.replace(args=[self.operands_of(element)])
            case tir.Let():
                self.before.append(tir.Bind(expr.var, self._value(expr.value), span=span))
                return self._value(expr.body)
            case tir.Call(op="if_then_else", args=(condition, first, second)) if (
                condition.dtype == "bool"
            ):
                return self._choice(condition, first, second)
            case tir.Logical(dtype="bool") if len(eager_operands(expr)) == 1:
                is_and = isinstance(expr, tir.And)
                arms = (expr.b, tir.convert(False)) if is_and else (tir.convert(True), expr.b)
                return self._choice(expr.a, *arms)
        expr = self.operands_of(expr)
        if not _needs_value(expr):
            return expr
        if expr.dtype == "void":
            self.before.append(tir.Evaluate(expr, span=span))
            return tir.convert(0)
        self.before.append(tir.Bind(var := tir.Var("value", expr.dtype), expr, span=span))
        return var

    def _choice(self, condition: tir.PrimExpr, *arms: tir.PrimExpr) -> tir.PrimExpr:
        """Each arm's steps run only if it is chosen. Its variables are zero otherwise."""
        taken = tir.Var("taken", "bool")
        self.before.append(tir.Bind(taken, self._value(condition), span=self._stmt.span))
        values = []
        for holds, arm in zip((taken, tir.Not(taken)), arms, strict=True):
            inner = _Steps(self._stmt)
            values.append(inner._value(arm))
            for step in inner.before:
                self.before.append(_only_if(holds, step))
        return tir.if_then_else(taken, *values)


def _only_if(condition: tir.PrimExpr, step: tir.Stmt) -> tir.Stmt:
    if not isinstance(step, tir.Bind):
        return tir.IfThenElse(condition, step, span=step.span)
    dtype = step.var.dtype
    null = tir.Call("handle", "reinterpret", [tir.const(0, "uint64")])
    zero = null if dtype == "handle" else tir.const(0, dtype)
    return step.replace(value=tir.if_then_else(condition, step.value, zero))
