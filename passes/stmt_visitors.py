"""Visitors and mutators of kernels with one method for each kind of node, under TVM's names."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from ..ir import Node, children, map_children, relax, rewrite, tir
from .context import PassError
from .visitors import PyExprMutator, PyExprVisitor, hook_name

_C = TypeVar("_C", bound=type)
_KINDS = [
    kind
    for kind in (getattr(tir, name) for name in tir.__all__)
    if isinstance(kind, type) and issubclass(kind, (tir.Stmt, tir.PrimExpr))
]


def _with_hooks(cls: _C) -> _C:
    """Give `cls` a method for each kind of node, each of which visits the node's parts."""
    for kind in _KINDS:
        setattr(cls, hook_name(kind), vars(cls)["visit_parts"])
    return cls


class _Dispatch:
    def visit_stmt(self, stmt: tir.Stmt) -> Any:
        return getattr(self, hook_name(type(stmt)))(stmt)

    def visit_expr(self, expr: tir.PrimExpr) -> Any:
        return getattr(self, hook_name(type(expr)))(expr)

    def _visit(self, part: Node, visit_parts: Callable[[Node], Any]) -> Any:
        if isinstance(part, tir.Stmt):
            return self.visit_stmt(part)
        if isinstance(part, tir.PrimExpr):
            return self.visit_expr(part)
        # Buffers compare by identity, so they are neither entered nor rebuilt.
        return part if isinstance(part, tir.Buffer) else visit_parts(part)


def _definition(op: Node) -> Node | None:
    """The variable that `op` defines. It is not a use, so it is not visited."""
    return op.loop_var if isinstance(op, tir.For) else getattr(op, "var", None)


@_with_hooks
class PyStmtExprVisitor(_Dispatch):
    """Visits a kernel's body. Override `visit_for_` and the like; `super()` goes inside."""

    def visit_parts(self, op: Node) -> None:
        """Visit a node's children. Each `visit_*_` method does this by default.

        Args:
            op: The node.
        """
        for part in children(op):
            if part is not _definition(op):
                self._visit(part, self.visit_parts)


@_with_hooks
class PyStmtExprMutator(_Dispatch):
    """Rebuilds a kernel's body from what `visit_for_` and the like return."""

    def visit_parts(self, op: Any) -> Any:
        """Rebuild a node from its visited children. Each `visit_*_` method does this by default.

        Args:
            op: The node.
        """
        defined = _definition(op)
        return map_children(op, lambda p: p if p is defined else self._visit(p, self.visit_parts))


def _checked(cls: _C, *bases: type) -> _C:
    if not isinstance(cls, type) or not issubclass(cls, bases):
        names = " or ".join(base.__name__ for base in bases)
        raise PassError(f"{getattr(cls, '__name__', cls)!r} must inherit from {names}")
    return cls


def visitor(cls: _C) -> _C:
    """Mark a class as a visitor, as TVM's programs do. This only checks its base class.

    Args:
        cls: A subclass of `PyExprVisitor` or `PyStmtExprVisitor`.
    """
    return _checked(cls, PyExprVisitor, PyStmtExprVisitor)


def mutator(cls: _C) -> _C:
    """Mark a class as a mutator, as TVM's programs do. This only checks its base class.

    Args:
        cls: A subclass of `PyExprMutator` or `PyStmtExprMutator`.
    """
    return _checked(cls, PyExprMutator, PyStmtExprMutator)


def post_order_visit(root: Node, fvisit: Callable[[Any], Any]) -> None:
    """Call a function once on each distinct node of a graph or a kernel, children first.

    Args:
        root: Where to start.
        fvisit: The function, which takes one node.
    """

    def visit(node: Node) -> Node:
        fvisit(node)
        return node

    opaque = (relax.StructInfo, tir.Buffer)
    rewrite(root, before=lambda node: node if isinstance(node, opaque) else None, after=visit)
