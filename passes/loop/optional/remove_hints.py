"""Remove or rewrite assumptions, undefined stores, assertions and unsafe selects."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ....ir import Diagnostic, rewrite, tir
from ...manager import Pass, PassError, Sequential
from ..rewriting import body_pass, may_fail, rewrite_statements, walk_code, walk_statements
from .remove_no_op import RemoveNoOp


def _dropping(name: str, dropped: Callable[[tir.PrimFunc], set[tir.Stmt]]) -> Pass:
    """Make a pass that removes some statements, and then any loops that are left empty."""

    def change(func: tir.PrimFunc) -> tir.Stmt:
        gone = dropped(func)
        return rewrite_statements(func.body, lambda s: tir.Evaluate(0) if s in gone else s)

    return Sequential([body_pass(f"{name}Statements", change), RemoveNoOp()], name=f"tir.{name}")


def _is_call(node: Any, name: str) -> bool:
    return isinstance(node, tir.Call) and node.op == name


def RemoveAssume() -> Pass:
    """Remove each `T.assume`, and the loops that held nothing else."""

    def assumptions(func: tir.PrimFunc) -> set[tir.Stmt]:
        statements = walk_statements(func.body)
        return {
            s for s in statements if isinstance(s, tir.Evaluate) and _is_call(s.value, "assume")
        }

    return _dropping("RemoveAssume", assumptions)


def RemoveStoreUndef() -> Pass:
    """Remove each store of a value that depends on `T.undef()`, which leaves the element as it is.

    Raises:
        PassError: If `T.undef()` decides anything but a stored value, such as an index.
    """
    return _dropping("RemoveStoreUndef", _undefined_statements)


def _undefined_statements(func: tir.PrimFunc) -> set[tir.Stmt]:
    undefined: set[Any] = set()

    def is_undefined(*values: Any) -> bool:
        return any(each in undefined or _is_call(each, "undef") for each in walk_code(values))

    def is_wholly_undefined(value: tir.PrimExpr) -> bool:
        """Whether nothing need be stored. A select may be defined on one side, and must be kept."""
        chooses = (
            isinstance(n, tir.Select) or _is_call(n, "if_then_else") for n in walk_code(value)
        )
        return is_undefined(value) and not any(chooses)

    found: set[tir.Stmt] = set()
    for stmt in walk_statements(func.body):
        if isinstance(stmt, (tir.Bind, tir.BufferStore)) and is_wholly_undefined(stmt.value):
            found.add(stmt)
            undefined.update([stmt.var] if isinstance(stmt, tir.Bind) else [])
    kept = rewrite_statements(func.body, lambda s: tir.Evaluate(0) if s in found else s)
    accesses = [n for n in walk_code(func.body) if isinstance(n, (tir.BufferLoad, tir.BufferStore))]
    if not undefined.isdisjoint(walk_code(kept)) or any(is_undefined(n.indices) for n in accesses):
        raise PassError(Diagnostic("T.undef() may only be part of a stored value", func.span))
    return found


def SkipAssert() -> Pass:
    """Remove a kernel's own assertions. The checks that Weft adds when it compiles it remain."""

    def skipped(stmt: tir.Stmt) -> tir.Stmt:
        is_pure = isinstance(stmt, tir.AssertStmt) and not tir.has_effects(stmt.condition)
        return tir.Evaluate(0) if is_pure else stmt

    return body_pass("SkipAssert", lambda func: rewrite_statements(func.body, skipped))


def RewriteUnsafeSelect() -> Pass:
    """Make each `T.Select` whose arms read memory or may fail evaluate only the chosen arm."""

    def lazy(node: Any) -> Any:
        if not isinstance(node, tir.Select) or node.condition.dtype != "bool":
            return node
        values = node.true_value, node.false_value
        reads = any(isinstance(each, tir.BufferLoad) for each in walk_code(values))
        if any(map(tir.has_effects, values)) or not (reads or may_fail(values)):
            return node
        return tir.Call(node.dtype, "if_then_else", (node.condition, *values), span=node.span)

    return body_pass("RewriteUnsafeSelect", lambda func: rewrite(func.body, after=lazy))
