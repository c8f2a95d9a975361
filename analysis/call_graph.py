"""The call graph of a module: which functions refer to which."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from ..ir import BaseFunc, GlobalVar, IRModule, Node, relax, tir, walk
from .variables import walk_graph

EXTERN_CALLS = ("call_extern", "call_pure_extern")

_Size = TypeVar("_Size")


def referenced_functions(func: BaseFunc) -> list[str]:
    """The names of the globals that a function of either level calls or passes on."""
    nodes = walk_graph(func) if isinstance(func, relax.Function) else walk(func, toward=[GlobalVar])
    return list({each.name_hint: None for each in nodes if isinstance(each, GlobalVar)})


def reachable_functions(mod: IRModule, entries: Iterable[str]) -> set[str]:
    """The names of `entries` and of all the functions that they need."""
    reached: set[str] = set()
    pending = list(entries)
    while pending:
        name = pending.pop()
        if name not in reached and name in mod:
            reached.add(name)
            pending += referenced_functions(mod[name])
    return reached


def detect_recursion(mod: IRModule) -> list[list[GlobalVar]]:
    """The groups of functions that reach each other, in the module's order.

    A function that only calls itself is a group of one.
    """
    callees = {name: [c for c in referenced_functions(f) if c in mod] for name, f in mod.items()}
    callers: dict[str, list[str]] = {name: [] for name in callees}
    for name, called in callees.items():
        for callee in called:
            callers[callee].append(name)
    # Kosaraju: in reverse order of finishing, each search against the edges finds one component.
    seen: set[str] = set()
    finished = [each for name in callees for each in _post_order(name, callees, seen)]
    seen.clear()
    leaders = {each: name for name in finished[::-1] for each in _post_order(name, callers, seen)}
    groups: dict[str, list[str]] = {}
    for name in callees:
        groups.setdefault(leaders[name], []).append(name)
    recursive = [g for g in groups.values() if len(g) > 1 or g[0] in callees[g[0]]]
    return [[GlobalVar(name) for name in group] for group in recursive]


def _post_order(start: str, edges: Mapping[str, Sequence[str]], seen: set[str]) -> Iterator[str]:
    stack = [(start, False)]
    while stack:
        name, is_finished = stack.pop()
        if is_finished:
            yield name
        elif name not in seen:
            seen.add(name)
            stack += [(name, True), *((each, False) for each in edges[name])]


def _is_code(node: Node) -> bool:
    return not isinstance(node, (tir.Buffer, tir.Var))


class CallGraph:
    """Finds the prim_funcs of a module that other prim_funcs call, by name or by global symbol."""

    def __init__(self, functions: Mapping[str, BaseFunc]) -> None:
        funcs = {name: func for name, func in functions.items() if isinstance(func, tir.PrimFunc)}
        symbols = {func.attrs.get("global_symbol"): func for func in funcs.values()}
        self._funcs = {**symbols, **funcs}

    @staticmethod
    def callee_name(call: tir.Call) -> str | None:
        """The name or the symbol that `call` goes to; None for an intrinsic."""
        if not isinstance(call.op, str):
            return call.op.name_hint
        if call.op in EXTERN_CALLS and call.args and isinstance(call.args[0], tir.StringImm):
            return call.args[0].value
        return None

    @staticmethod
    def arguments(call: tir.Call) -> tuple[tir.PrimExpr, ...]:
        """The arguments of a call of a prim_func, without the symbol that names it."""
        return call.args[1:] if isinstance(call.op, str) else call.args

    @staticmethod
    def callee_sizes(
        callee: tir.PrimFunc,
        arguments: Sequence[tir.PrimExpr],
        shapes: Mapping[tir.Var, Sequence[_Size]],
    ) -> dict[tir.Var, _Size]:
        """The symbolic sizes that `callee` takes from buffers of the same rank as its own.

        `shapes` are those of the caller's parameters and allocations, by their pointers.
        """
        sizes = {}
        for param, argument in zip(callee.params, arguments, strict=False):
            shape = shapes.get(argument) if isinstance(argument, tir.Var) else None
            if isinstance(param, tir.Buffer) and shape and len(shape) == len(param.shape):
                sizes.update(zip(param.shape, shape, strict=True))
        scalars = set(callee.params)
        return {v: s for v, s in sizes.items() if isinstance(v, tir.Var) and v not in scalars}

    def callee(self, call: tir.Call) -> tir.PrimFunc | None:
        name = self.callee_name(call)
        return None if name is None else self._funcs.get(name)

    def reached_from(self, body: tir.Stmt) -> list[tir.PrimFunc]:
        """The functions that `body` may call, at any depth."""
        reached: dict[tir.PrimFunc, None] = {}
        pending = [body]
        while pending:
            for node in walk(pending.pop(), _is_code, toward=[tir.Call]):
                callee = self.callee(node) if isinstance(node, tir.Call) else None
                if callee is not None and callee not in reached:
                    reached[callee] = None
                    pending.append(callee.body)
        return list(reached)
