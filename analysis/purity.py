"""Purity analysis: find the calls and kernels that have side effects."""

from __future__ import annotations

from ..ir import Node, relax, tir, walk
from ..ir.tir.intrinsics import PURE_INTRINSICS
from .variables import graph_parts


def is_impure_call(expr: Node) -> bool:
    """Whether `expr` is a call that may have effects, so that it must stay where it is."""
    if not isinstance(expr, relax.Call):
        return False
    if isinstance(expr.op, relax.Operator):
        return not expr.op.pure
    callee = expr.op.struct_info
    return not (isinstance(callee, relax.FuncStructInfo) and callee.purity)


def find_impure_call(expr: Node, own_name: relax.Expr | None = None) -> relax.Call | None:
    """Find the first impure call in evaluating `expr`, or in calling it if it is a function.

    Defining a local function has no effects. Calls of `own_name` are ignored, so that a recursive
    function can be analysed.
    """
    stack = [expr.body if isinstance(expr, relax.Function) else expr]
    while stack:
        current = stack.pop()
        if isinstance(current, relax.Call) and current.op != own_name and is_impure_call(current):
            return current
        if not isinstance(current, (relax.Var, relax.Function, relax.StructInfo)):
            stack += reversed(graph_parts(current))
    return None


def contains_impure_call(expr: Node, own_name: relax.Expr | None = None) -> bool:
    """Whether `find_impure_call` finds a call."""
    return find_impure_call(expr, own_name) is not None


def is_pure_function(func: tir.PrimFunc) -> bool:
    """Whether a kernel writes only memory of its own, asserts nothing and calls nothing impure."""
    own: set[tir.Var] = set()
    for each in walk(func.body, toward=(tir.Stmt, tir.MatchBufferRegion, tir.Call)):
        match each:
            case tir.AllocBuffer():
                own.add(each.buffer.data)
            case tir.Allocate():
                own.add(each.buffer_var)
            case tir.MatchBufferRegion() if each.source.buffer.data in own:
                own.add(each.buffer.data)
            case tir.BufferStore() if each.buffer.data not in own:
                return False
            case tir.Call() if each.op not in PURE_INTRINSICS:
                return False
            case tir.AssertStmt():
                return False
    return True
