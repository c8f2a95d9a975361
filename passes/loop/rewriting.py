"""Queries and rewrites that the loop passes share."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeGuard, TypeVar

from ...ir import (
    Node,
    Variable,
    children,
    dtype_info,
    find_all,
    map_children,
    may_hold,
    rewrite,
    structural_key,
    tir,
    walk,
)
from ...ir.node import gather_nodes
from ...ir.tir.intrinsics import PURE_INTRINSICS
from ...ir.tir.stmt import is_no_op
from ..manager import Pass, prim_func_pass

_T = TypeVar("_T")
Loop = tir.For | tir.LaunchThread
DIVISIONS = (tir.Div, tir.Mod, tir.FloorDiv, tir.FloorMod)


def body_pass(name: str, change: Callable[[tir.PrimFunc], tir.Stmt]) -> Pass:
    """Make the pass "tir.NAME", which gives each prim_func the body that `change` returns."""
    return prim_func_pass(lambda func, mod, ctx: func.with_body(change(func)), name=f"tir.{name}")


def walk_code(root: Any, toward: Sequence[type] | None = None) -> Iterator[Node]:
    """Like `walk`, without entering variables: a buffer's pointer and shape are left out."""
    return walk(root, _is_code, toward=toward)


def _is_code(node: Node) -> bool:
    return not isinstance(node, Variable)


def walk_statements(root: tir.Stmt) -> Iterator[tir.Stmt]:
    """The statements of `root`, parents first."""
    stack = [root]
    while stack:
        current = stack.pop()
        yield current
        if isinstance(current, tir.For):
            stack.append(current.body)
        elif not isinstance(current, tir.BufferStore):
            stack += [each for each in reversed(children(current)) if isinstance(each, tir.Stmt)]


def map_statements(parent: tir.Stmt, change: Callable[[tir.Stmt], tir.Stmt]) -> tir.Stmt:
    """Apply `change` to the statements directly inside `parent`."""
    if isinstance(parent, tir.BufferStore):
        return parent
    if isinstance(parent, tir.For):
        return parent if (body := change(parent.body)) is parent.body else parent.replace(body=body)
    return map_children(parent, lambda part: change(part) if isinstance(part, tir.Stmt) else part)


def rewrite_statements(root: tir.Stmt, visit: Callable[[tir.Stmt], tir.Stmt]) -> tir.Stmt:
    """Replace each statement with `visit(statement)`, children first."""
    return visit(map_statements(root, lambda inner: rewrite_statements(inner, visit)))


def with_replaced(root: tir.Stmt, old: tir.Stmt, new: tir.Stmt) -> tir.Stmt:
    return rewrite_statements(root, lambda stmt: new if stmt is old else stmt)


def variables_in(root: Any) -> set[tir.Var]:
    return {node for node in _distinct_code(root) if isinstance(node, tir.Var)}


def _distinct_code(root: Any) -> set[Any]:
    """The nodes that `walk_code` yields. Versions of a nest share most of them."""
    found: set[Any] = set()
    pending: list[Any] = []
    gather_nodes([root], pending)
    for node in pending:
        if node not in found:
            found.add(node)
            if not isinstance(node, Variable):
                pending += children(node)
    return found


def is_stable(expr: Any) -> bool:
    """Whether `expr` has the same value wherever its variables are in scope, and no effects."""
    if isinstance(expr, Node) and not may_hold(expr, (tir.BufferLoad, tir.Call)):
        return True
    return not any(
        isinstance(node, tir.BufferLoad)
        or (isinstance(node, tir.Call) and node.op not in PURE_INTRINSICS)
        for node in walk_code(expr, (tir.BufferLoad, tir.Call))
    )


def may_fail(expr: Any) -> bool:
    """Whether evaluating `expr` may have effects, or divide an integer by zero."""
    return any(
        (isinstance(node, tir.Call) and node.op not in PURE_INTRINSICS)
        or (is_integer_division(node) and not (isinstance(node.b, tir.IntImm) and node.b.value))
        for node in walk_code(expr, (tir.Call, *DIVISIONS))
    )


def is_integer_division(node: Any) -> TypeGuard[tir.BinaryOp]:
    divides = isinstance(node, DIVISIONS)
    return divides and not dtype_info(node.dtype).is_float


def escaping_pointers(root: Any) -> set[tir.Var]:
    """Find the pointers that `root` uses as values, and through which their memory may escape."""
    escaping = set()
    for node in _distinct_code(root):
        match node:
            case tir.Var(dtype="handle"):
                escaping.add(node)
            case tir.Call(op="address_of", args=(tir.BufferLoad() as element,)):
                escaping.add(element.buffer.data)
    return escaping


def defined_in(root: tir.Stmt) -> set[Any]:
    """The variables and buffers that the statements of `root` define."""
    defined: set[Any] = set()
    for stmt in walk_statements(root):
        match stmt:
            case tir.For():
                defined.add(stmt.loop_var)
            case tir.Bind() | tir.LaunchThread():
                defined.add(stmt.var)
            case tir.AllocBuffer():
                defined.update((stmt.buffer, stmt.buffer.data))
            case tir.DeclBuffer():
                defined.add(stmt.buffer)
            case tir.Allocate() | tir.AllocateConst():
                defined.add(stmt.buffer_var)
    return defined


def fresh_copy(root: tir.Stmt) -> tir.Stmt:
    """Copy `root` with fresh variables, so that the copy and the original can share a function."""
    defined = defined_in(root) | {each.var for each in find_all(root, tir.Let)}
    return rewrite(
        root, after=lambda node: node.replace() if node in defined else node, toward=defined
    )


def jumps(root: tir.Stmt) -> bool:
    """Whether `root` holds a `break`, a `continue` or a `return`."""
    kinds = tir.Break, tir.Continue, tir.Return
    return any(isinstance(each, kinds) for each in walk(root, toward=kinds))


def guarded(condition: tir.PrimExpr | None, stmt: tir.Stmt) -> tir.Stmt:
    """Wrap `stmt` in an `if` on `condition`."""
    if condition is None or tir.is_const(condition, 1) or is_no_op(stmt):
        return stmt
    if tir.is_const(condition, 0):
        return tir.Evaluate(0)
    return tir.IfThenElse(condition, stmt, span=stmt.span)


def loop_variable(loop: Loop) -> tir.Var:
    return loop.loop_var if isinstance(loop, tir.For) else loop.var


def thread_of(loop: Loop) -> str | None:
    """The name of the thread axis that `loop` is bound to, such as "blockIdx.x"."""
    return loop.thread_binding if isinstance(loop, tir.For) else loop.thread_tag


def is_concurrent(loop: Loop) -> bool:
    """Whether the iterations of `loop` may run at the same time, on different threads."""
    is_parallel = isinstance(loop, tir.For) and loop.kind is tir.ForKind.PARALLEL
    return is_parallel or thread_of(loop) is not None


def loop_range(loop: tir.For) -> tir.Range:
    return tir.Range(loop.min, loop.extent)


def constant_extent(loop: tir.For) -> int | None:
    """Return the trip count of `loop`, if it is a constant."""
    return loop.extent.value if isinstance(loop.extent, tir.IntImm) and loop.step is None else None


def short_circuits(connective: tir.Logical) -> bool:
    """Whether the second operand must be evaluated lazily: it may fail, or read other elements."""
    if connective.dtype != "bool" or may_fail(connective.b):
        return connective.dtype == "bool"
    loads = {structural_key(n) for n in walk_code(connective.b) if isinstance(n, tir.BufferLoad)}
    pending = [connective.a]
    while loads and pending:
        current = pending.pop()
        if isinstance(current, tir.BufferLoad):
            loads.discard(structural_key(current))
        pending += (current.a,) if isinstance(current, tir.Logical) else eager_operands(current)
    return bool(loads)


def eager_operands(expr: tir.PrimExpr) -> Sequence[tir.PrimExpr]:
    """The operands that are always evaluated before `expr` itself."""
    match expr:
        case tir.Logical() if short_circuits(expr):
            return (expr.a,)
        case tir.BinaryOp():
            return expr.a, expr.b
        case tir.Var() | tir.IntImm() | tir.FloatImm():
            return ()
        case tir.Let():
            return (expr.value,)
        case tir.Call(op="if_then_else"):
            return expr.args[:1]
        case _:
            return [each for each in children(expr) if isinstance(each, tir.PrimExpr)]


def signed_terms(total: tir.PrimExpr) -> Iterator[tuple[tir.PrimExpr, int]]:
    """The terms of a sum from left to right, each with 1 if it is added and -1 if subtracted."""
    pending = [(total, 1)]
    while pending:
        current, sign = pending.pop()
        if isinstance(current, (tir.Add, tir.Sub)):
            pending += (current.b, sign if type(current) is tir.Add else -sign), (current.a, sign)
        else:
            yield current, sign


def fold_expression(
    root: tir.PrimExpr,
    combine: Callable[[tir.PrimExpr, list[_T]], _T],
    operands: Callable[[tir.PrimExpr], Sequence[tir.PrimExpr]] = eager_operands,
) -> _T:
    """Compute `combine(expr, results of its operands)` from the leaves up, without recursion."""
    results: list[_T] = []
    # An expression stays on the stack, under the number of its operands, while they are computed.
    pending: list[Any] = [root]
    while pending:
        current = pending.pop()
        if type(current) is int:
            results[-current:] = [combine(pending.pop(), results[-current:])]
        elif parts := operands(current):
            pending += current, len(parts), *parts[::-1]
        else:
            results.append(combine(current, []))
    return results[0]
