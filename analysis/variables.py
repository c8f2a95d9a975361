"""Use-def analysis of graphs: bound variables, free variables, and the users of each."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter
from typing import Any

from ..ir import Node, relax
from ..ir.relax import (
    Binding,
    BindingBlock,
    Call,
    Expr,
    FuncStructInfo,
    Function,
    GlobalVar,
    TensorStructInfo,
    TupleStructInfo,
    Var,
)


def _call_parts(call: Call) -> Sequence[Node]:
    parts = call.args + call.sinfo_args
    return (call.op, *parts) if isinstance(call.op, Expr) else parts


_PARTS: dict[type, Callable[[Any], Sequence[Node]]] = {
    Call: _call_parts,
    relax.Tuple: attrgetter("fields"),
    relax.TupleGetItem: lambda item: (item.tuple_value,),
    relax.If: attrgetter("cond", "true_branch", "false_branch"),
    relax.VarBinding: attrgetter("value", "var.struct_info"),
    relax.MatchCast: attrgetter("value", "struct_info", "var.struct_info"),
    BindingBlock: attrgetter("bindings"),
    relax.DataflowBlock: attrgetter("bindings"),
    relax.SeqExpr: lambda seq: (*seq.blocks, seq.body),
    Function: lambda f: (*(param.struct_info for param in f.params), f.body, f.ret_struct_info),
    TensorStructInfo: lambda info: (info.shape,) if isinstance(info.shape, Var) else (),
    TupleStructInfo: attrgetter("fields"),
    FuncStructInfo: lambda info: (*(info.params or ()), info.ret),
}


def graph_parts(node: Node) -> Sequence[Any]:
    """The graph-level nodes directly inside `node`, in the order in which they are evaluated.

    Struct info is included where it is written down, since a shape may be a variable.
    """
    parts = _PARTS.get(type(node))
    return () if parts is None else parts(node)


def walk_graph(root: Node) -> Iterator[Node]:
    """Yield the graph-level nodes of `root`, parents first; a variable at each of its uses.

    This is several times quicker than `ir.walk`, which also enters sizes and attributes.
    """
    stack = [root]
    while stack:
        current = stack.pop()
        yield current
        if parts := _PARTS.get(type(current)):
            stack += parts(current)[::-1]


def _definitions(node: Node) -> tuple[Var, ...]:
    if isinstance(node, Binding):
        return (node.var,)
    return node.params if isinstance(node, Function) else ()


def used_vars(root: Node) -> list[Var]:
    """The variables that `root` reads, each once, in order of first use."""
    # Passes call this for every binding, so it avoids the generator of `walk_graph`.
    found: dict[Var, None] = {}
    stack = [root]
    while stack:
        current = stack.pop()
        if parts := _PARTS.get(type(current)):
            stack += parts(current)[::-1]
        elif isinstance(current, Var):
            found[current] = None
    return list(found)


def bound_vars(expr: Node) -> list[Var]:
    """The parameters and the bound variables of `expr`, in order of definition."""
    return list({var: None for each in walk_graph(expr) for var in _definitions(each)})


def free_vars(expr: Node) -> list[Var]:
    """The variables that `expr` uses and does not bind, in order of first use."""
    bound: set[Var] = set()
    used: dict[Var, None] = {}
    for each in walk_graph(expr):
        if isinstance(each, Var):
            used[each] = None
        else:
            bound.update(_definitions(each))
    return [var for var in used if var not in bound]


def all_vars(expr: Node) -> list[Var]:
    """The variables that `expr` binds or uses, in order of first appearance."""
    found: dict[Var, None] = {}
    for each in walk_graph(expr):
        found.update(dict.fromkeys((each,) if isinstance(each, Var) else _definitions(each)))
    return list(found)


def all_global_vars(expr: Node) -> list[GlobalVar]:
    """The module's functions that a graph mentions, whether it calls them or passes them on."""
    return list({each: None for each in walk_graph(expr) if isinstance(each, GlobalVar)})


def called_global_vars(expr: Node) -> list[GlobalVar]:
    """The module's functions that are the callee of a `Call`. A `call_tir` only passes one."""
    callees = (each.op for each in walk_graph(expr) if isinstance(each, Call))
    return list({callee: None for callee in callees if isinstance(callee, GlobalVar)})


def all_bindings(root: Node) -> list[Binding]:
    """The bindings of `root`, those of branches and local functions included."""
    return [each for each in walk_graph(root) if isinstance(each, Binding)]


def get_var2val(func: Node) -> dict[Var, Expr]:
    """Map each variable that a plain binding defines to its value. Casts are left out."""
    return {b.var: b.value for b in all_bindings(func) if isinstance(b, relax.VarBinding)}


def name_to_binding(func: Node) -> dict[str, list[Binding]]:
    """The bindings of `func` by their variables' names, which need not be unique."""
    named: dict[str, list[Binding]] = {}
    for binding in all_bindings(func):
        named.setdefault(binding.var.name_hint, []).append(binding)
    return named


class UseDef:
    """The use-def chains of a function or a block, found in one pass."""

    def __init__(self, root: Node) -> None:
        self.definitions: dict[Var, Binding] = {}
        """The binding of each variable, in order."""
        self.users: dict[Var, list[Var]] = {}
        """For each variable, the variables of the innermost bindings that use it."""
        self.outputs: set[Var] = set()
        """The variables that are used outside any binding, as the result is."""
        stack: list[tuple[Node, Var | None]] = [(root, None)]
        seen: set[tuple[Var, Var]] = set()
        while stack:
            current, user = stack.pop()
            if isinstance(current, Var):
                users = self.users.setdefault(current, [])
                if user is None:
                    self.outputs.add(current)
                elif (current, user) not in seen:
                    seen.add((current, user))
                    users.append(user)
                continue
            for var in _definitions(current):
                self.users.setdefault(var, [])
            if isinstance(current, Binding):
                user = current.var
                self.definitions[user] = current
            stack += [(part, user) for part in reversed(graph_parts(current))]

    def is_used(self, var: Var) -> bool:
        return bool(self.users.get(var)) or var in self.outputs


def udchain(dfb: BindingBlock | Function) -> dict[Var, list[Var]]:
    """For each variable, the variables whose bindings use it."""
    return UseDef(dfb).users


def post_order_visit(expr: Node, fvisit: Callable[[Expr], object]) -> None:
    """Call `fvisit` on each graph expression in `expr`, after the expressions inside it."""
    stack = [(expr, False)]
    while stack:
        current, is_ready = stack.pop()
        if not is_ready:
            parts = reversed(graph_parts(current))
            stack += [(current, True), *((part, False) for part in parts)]
        elif isinstance(current, Expr):
            fvisit(current)
