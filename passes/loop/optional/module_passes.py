"""Module-level passes over kernels: set attributes, filter, inline and convert to SSA form."""

from __future__ import annotations

from collections.abc import Callable
from graphlib import TopologicalSorter
from typing import Any

from ....analysis.call_graph import detect_recursion, reachable_functions, referenced_functions
from ....analysis.kernel_structure import renew_defs, verify_ssa
from ....ir import GlobalVar, IRModule, as_target, structural_equal, substitute, tir
from ....ir.target import TargetLike
from ...manager import Pass, module_pass, pass_factory, prim_func_pass
from ..rewriting import is_stable, rewrite_statements, walk_statements
from .scoped_rewriting import separate_copy


def _kernels(mod: IRModule) -> dict[str, tir.PrimFunc]:
    return {name: func for name, func in mod.items() if isinstance(func, tir.PrimFunc)}


@pass_factory
def Apply(ftransform: Callable[[tir.PrimFunc], tir.PrimFunc] = lambda func: func) -> Pass:
    """Replace each kernel with `ftransform(kernel)`.

    Args:
        ftransform: A function from a prim_func to its replacement.
    """
    return prim_func_pass(lambda func, *_: ftransform(func), name="tir.Apply")


@pass_factory
def Filter(fcond: Callable[[tir.PrimFunc], Any] = lambda _: True) -> Pass:
    """Keep only the kernels for which `fcond(kernel)` is true, whatever calls the others.

    Args:
        fcond: A function of a prim_func that says whether to keep it.
    """
    return prim_func_pass(lambda func, *_: func if fcond(func) else None, name="tir.Filter")


def AnnotateEntryFunc() -> Pass:
    """Set "tir.is_entry_func" on the only kernel, or else on the only public kernel."""

    def transform(mod: IRModule, _: object) -> IRModule:
        kernels = _kernels(mod)
        entries = {n: f for n, f in kernels.items() if len(kernels) == 1 or not f.is_private}
        if len(entries) != 1:
            return mod
        return mod.with_functions(
            {n: f.with_attr("tir.is_entry_func", True) for n, f in entries.items()}
        )

    return module_pass(transform, 0, "tir.AnnotateEntryFunc")


@pass_factory
def BindTarget(target: TargetLike = "llvm") -> Pass:
    """Note on each kernel, in the attribute "target", what it is meant for.

    The attribute is for passes of your own: `weft.compile` takes its target as an argument.

    Args:
        target: What a public kernel gets. A private one gets it without its host, and one with
            the attribute "tir.is_host_func" gets the host. A kernel that has a target keeps it,
            and if it is public gains the host.
    """
    chosen = as_target(target)
    host = chosen.host or (chosen if chosen.kind == "llvm" else as_target("llvm"))

    def bound(func: tir.PrimFunc, *_: object) -> tir.PrimFunc:
        if (own := func.attrs.get("target")) is not None:
            lacks_host = not func.is_private and as_target(own).host is None and chosen.host
            return (
                func.with_attr("target", as_target(own).replace(host=host)) if lacks_host else func
            )
        if func.attrs.get("tir.is_host_func"):
            return func.without_attr("tir.is_host_func").with_attr(
                "target", host.replace(host=host)
            )
        return func.with_attr("target", chosen.replace(host=None) if func.is_private else chosen)

    return prim_func_pass(bound, name="tir.BindTarget")


def ConvertSSA() -> Pass:
    """Give each definition a distinct variable, within each kernel and across kernels."""

    def apart(stmt: tir.Stmt) -> tir.Stmt:
        if not isinstance(stmt, tir.SeqStmt):
            return stmt if isinstance(stmt, _OPEN_DEFINITIONS) else separate_copy(stmt)
        renamed: dict[Any, Any] = {}
        parts = []
        for part in stmt.seq:
            if isinstance(part, tir.Bind):
                value = substitute(part.value, renamed)
                renamed[part.var] = part.var.replace()
                parts.append(part.replace(var=renamed[part.var], value=value))
            else:
                parts.append(substitute(part, renamed))
        return tir.seq(parts)

    def converted(func: tir.PrimFunc, *_: object) -> tir.PrimFunc:
        body = func.body if verify_ssa(func) else rewrite_statements(func.body, apart)
        return renew_defs(func.with_body(body))

    return prim_func_pass(converted, name="tir.ConvertSSA")


_OPEN_DEFINITIONS = (tir.Bind, tir.AllocBuffer, tir.DeclBuffer, tir.Allocate, tir.AllocateConst)
"""The statements whose definitions stay in scope to the end of the enclosing sequence."""


def InlinePrivateFunctions() -> Pass:
    """Replace each call of a private kernel that is a statement with the kernel's body.

    The callee must take only scalars and pointers, must not return early or be recursive, and
    must have the caller's "target". It is removed once nothing calls it.
    """

    def transform(mod: IRModule, _: object) -> IRModule:
        recursive = {each.name_hint for group in detect_recursion(mod) for each in group}
        kernels = _kernels(mod)
        calls = {
            n: set(referenced_functions(f)) & (kernels.keys() - recursive)
            for n, f in kernels.items()
        }
        callees: dict[str, tir.PrimFunc] = {}
        for name in TopologicalSorter(calls).static_order():
            kernels[name] = func = _with_calls_inlined(kernels[name], callees)
            if name not in recursive and _can_inline(func):
                callees[name] = func
        after = mod.with_functions(kernels)
        called = {name for each in calls.values() for name in each} & callees.keys()
        kept = [name for name in after if name not in called]
        return after.without_functions(*(called - reachable_functions(after, kept)))

    return module_pass(transform, 0, "tir.InlinePrivateFunctions")


def _can_inline(func: tir.PrimFunc) -> bool:
    returns = any(isinstance(each, tir.Return) for each in walk_statements(func.body))
    return func.is_private and not func.buffers and not returns


def _with_calls_inlined(func: tir.PrimFunc, callees: dict[str, tir.PrimFunc]) -> tir.PrimFunc:
    def inlined(stmt: tir.Stmt) -> tir.Stmt:
        match stmt:
            case tir.Evaluate(value=tir.Call(op=GlobalVar(name_hint=name), args=args)) if (
                name in callees
            ):
                callee = renew_defs(callees[name])
            case _:
                return stmt
        if not structural_equal(*(each.attrs.get("target") for each in (func, callee))):
            return stmt
        # An argument is evaluated once, before the body can change what it reads.
        values: dict[Any, tir.PrimExpr] = dict(zip(callee.params, args, strict=True))
        direct = {
            p: x
            for p, x in values.items()
            if is_stable(x) and (p.dtype != "handle" or isinstance(x, tir.Var))
        }
        bound = [
            tir.Bind(p, p.conform(x), span=stmt.span) for p, x in values.items() if p not in direct
        ]
        return tir.seq([*bound, substitute(callee.body, direct)])

    return func.with_body(rewrite_statements(func.body, inlined))
