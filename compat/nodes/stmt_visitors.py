"""Visit and rewrite a kernel as TVM nests it: with callbacks, or with one method for each kind."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import is_
from typing import Any

from ... import passes
from ...ir import Node, map_children, tir
from ...passes.visitors import hook_name
from ...printer.recursion_limit import HIGHER_RECURSION_LIMIT
from ..members import is_current
from .statements import BlockRealize, is_realized, nested_parts, scope_head, unrealized

_BLOCK_KINDS = {"Block", "BlockRealize", "SBlock", "SBlockRealize"}


def _kind(node: Node) -> str:
    """The name of TVM's class for `node`."""
    name = type(scope_head(node) or node).__name__
    if name == "Bind" and not is_current():
        return "LetStmt"
    return {"LaunchThread": "AttrStmt", "TensorLoad": "BufferLoad"}.get(name, name)


def _map_parts(node: Node, change: Callable[[Any], Any]) -> Any:
    """`node` with `change` applied to each statement and expression that TVM has directly in it."""

    def own_parts(parent: Node) -> Any:
        defined = getattr(parent, "loop_var" if isinstance(parent, tir.For) else "var", None)
        if isinstance(parent, (tir.Allocate, tir.AllocateConst)):
            defined = parent.buffer_var

        def visit(part: Node) -> Any:
            if part is defined or isinstance(part, (tir.Buffer, tir.PointerType)):
                return part
            return change(part) if isinstance(part, (tir.Stmt, tir.PrimExpr)) else own_parts(part)

        return map_children(parent, visit)

    if not isinstance(node, tir.SeqStmt):
        return own_parts(node)
    if head := scope_head(node):
        old = head, tir.seq(node.seq[1:])
        new = own_parts(head), change(old[1])
    else:
        new = tuple(map(change, old := nested_parts(node)))
    return node if all(map(is_, new, old)) else tir.seq(new)


def _in_place_of(old: Node, new: Any) -> Any:
    """`new`, which keeps the values of the axes of `old` if it is a block without any."""
    if isinstance(old, tir.Block) and isinstance(new, tir.Block) and not is_realized(new):
        return BlockRealize(old.iter_values, old.predicate, new) if is_realized(old) else new
    return new


def ir_transform(
    stmt: Any, preorder: Any, postorder: Any, only_enable: Sequence[str] | None = None
) -> Any:
    """Rewrite `stmt`. A callback gives a replacement, or None to keep the node."""
    kinds = {name.rpartition(".")[2] for name in only_enable or ()}
    kinds |= {"Block"} if kinds & _BLOCK_KINDS else set()

    def call(callback: Any, node: Node) -> Any:
        is_enabled = not kinds or _kind(node) in kinds
        replacement = callback(node) if callback and is_enabled else None
        return _in_place_of(node, replacement) if isinstance(replacement, Node) else None

    def visit(node: Node) -> Any:
        if (replacement := call(preorder, node)) is not None:
            return replacement
        node = _map_parts(node, visit)
        return node if (replacement := call(postorder, node)) is None else replacement

    with HIGHER_RECURSION_LIMIT:
        return visit(stmt)


def post_order_visit(stmt: Any, fvisit: Callable[[Any], Any]) -> None:
    """Call `fvisit` once on each statement and expression, children first."""
    seen: dict[int, Node] = {}

    def visit(node: Node) -> Node:
        if id(node) not in seen:
            seen[id(node)] = node
            _map_parts(node, visit)
            fvisit(node)
        return node

    with HIGHER_RECURSION_LIMIT:
        visit(stmt)


def pre_order_visit(stmt: Any, fvisit: Callable[[Any], bool]) -> None:
    """Call `fvisit` on each statement and expression, and enter those for which it is true."""
    ir_transform(stmt, lambda node: None if fvisit(node) else node, None)


class _Nested:
    """The methods that TVM's visitors have beyond Weft's. Each goes on to the more general one."""

    def _change(self, part: Node) -> Any:
        raise NotImplementedError

    def _parts(self, op: Node) -> Any:
        return _map_parts(op, self._change)

    def visit_stmt(self, stmt: tir.Stmt) -> Any:
        if is_realized(stmt):
            return self.visit_block_realize_(stmt)
        hook = {"LetStmt": "visit_let_stmt_", "AttrStmt": "visit_attr_stmt_"}.get(_kind(stmt))
        return getattr(self, hook or hook_name(type(scope_head(stmt) or stmt)))(stmt)

    def visit_expr(self, expr: tir.PrimExpr) -> Any:
        if isinstance(expr, tir.Var) and expr.is_size_var:
            return self.visit_size_var_(expr)
        return getattr(self, hook_name(getattr(tir, _kind(expr))))(expr)

    def visit_size_var_(self: Any, op: tir.Var) -> Any:
        return self.visit_var_(op)

    def visit_block_realize_(self, op: Any) -> Any:
        return self.visit_sblock_realize_(op)

    def visit_sblock_realize_(self, op: tir.Block) -> Any:
        values = [self._change(value) for value in op.iter_values]
        predicate = None if op.predicate is None else self._change(op.predicate)
        old = unrealized(op)
        new = self._change(old)
        if all(map(is_, (*values, predicate, new), (*op.iter_values, op.predicate, old))):
            return op
        return BlockRealize(values, predicate, new)

    def visit_block_(self, op: tir.Block) -> Any:
        return self.visit_sblock_(op)

    def visit_sblock_(self, op: tir.Block) -> Any:
        inside = op.replace(iter_vars=(), iter_values=())
        new = self._parts(inside)
        return (
            op if new is inside else new.replace(iter_vars=op.iter_vars, iter_values=op.iter_values)
        )


_HOOKS = [name for name in vars(passes.PyStmtExprVisitor) if name.endswith("_") and name[0] == "v"]
for _hook in {*_HOOKS, "visit_let_stmt_"}.difference(vars(_Nested)):
    setattr(_Nested, _hook, _Nested._parts)


class PyStmtExprVisitor(_Nested, passes.PyStmtExprVisitor):
    """Visits a kernel's body. Override `visit_for_` and the like; `super()` goes inside."""

    def _change(self, part: Any) -> Any:
        self.visit_stmt(part) if isinstance(part, tir.Stmt) else self.visit_expr(part)
        return part


class PyStmtExprMutator(_Nested, passes.PyStmtExprMutator):
    """Rebuilds a kernel's body from what `visit_for_` and the like return."""

    def _change(self, part: Any) -> Any:
        return self.visit_stmt(part) if isinstance(part, tir.Stmt) else self.visit_expr(part)
