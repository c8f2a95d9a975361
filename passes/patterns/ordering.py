"""Sort the bindings of a dataflow block topologically after a rewrite."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...analysis import definable_tir_vars_in_struct_info, free_vars, used_vars
from ...analysis.symbolic_vars import used_symbolic_vars
from ...ir import Diagnostic, IRError
from ...ir.relax import Binding, MatchCast, Var
from ..rewriter import inner_sequences


def dependencies(bindings: Sequence[Binding]) -> dict[Var, list[Var]]:
    """For each binding, those of `bindings` that define the variables and sizes that it uses."""
    sources: dict[Any, Var] = {binding.var: binding.var for binding in bindings}
    casts = [binding for binding in bindings if isinstance(binding, MatchCast)]
    for cast in casts:
        for size in definable_tir_vars_in_struct_info(cast.struct_info):
            sources.setdefault(size, cast.var)
    needs: dict[Var, list[Var]] = {}
    seen: set[Var] = set()
    for binding in bindings:
        sizes = used_symbolic_vars(binding) if casts else ()
        # A size that is in use before the first cast to mention it comes from outside.
        definers = [sources[size] for size in sizes if sources.get(size) in seen]
        operands = (free_vars if inner_sequences(binding.value) else used_vars)(binding)
        needs[binding.var] = [var for var in operands if var in sources] + definers
        seen.add(binding.var)
    return needs


def in_dependency_order(bindings: Sequence[Binding]) -> list[Binding]:
    """Sort `bindings` topologically, moving one only when an earlier binding depends on it."""
    needs = dependencies(bindings)
    by_var = {binding.var: binding for binding in bindings}
    ordered: dict[Var, Binding] = {}
    started: set[Var] = set()
    stack = [(binding.var, False) for binding in reversed(bindings)]
    while stack:
        var, is_ready = stack.pop()
        if is_ready:
            ordered[var] = by_var[var]
        elif var not in started:
            started.add(var)
            stack += [(var, True), *((each, False) for each in reversed(needs[var]))]
        elif var not in ordered:
            message = f"the rewrite makes `{var.name_hint}` depend on itself"
            raise IRError(Diagnostic(message, by_var[var].span))
    return list(ordered.values())
