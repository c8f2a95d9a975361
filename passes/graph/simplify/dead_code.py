"""Dead-code elimination: remove unused pure bindings and unreachable functions."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from functools import cached_property

from ....analysis.call_graph import reachable_functions, referenced_functions
from ....analysis.purity import is_impure_call
from ....analysis.variables import graph_parts, used_vars
from ....ir import IRModule, relax
from ....ir.relax import Binding, Call, Expr, Function, If, SeqExpr, Var
from ...manager import Pass, is_optimized, module_pass, pass_factory
from ...rewriter import BindingRewriter, branches, nested_bindings, relax_functions
from ..alias_analysis import is_function_call, is_in_place


@pass_factory
def DeadCodeElimination(entry_functions: Iterable[str] | None = None) -> Pass:
    """Remove unused pure bindings, and then the private functions that nothing calls.

    A `match_cast` stays, because it is a check that the user asked for. So does a call that may
    write in place.

    Args:
        entry_functions: The names of private functions to keep, as if they were public.

    Examples:
        >>> operators(passes.DeadCodeElimination()(module("a = R.exp(x)", "y = x + x")))
        ['add']
    """

    def transform(mod: IRModule, _: object) -> IRModule:
        return without_unused_functions(without_dead_bindings(mod), entry_functions)

    return module_pass(transform, 1, "DeadCodeElimination")


@pass_factory
def RemoveUnusedFunctions(entry_functions: Iterable[str] | None = None) -> Pass:
    """Remove the private functions that no public function calls, directly or indirectly.

    Args:
        entry_functions: The names of private functions to keep, as if they were public.
    """
    return module_pass(
        lambda mod, _: without_unused_functions(mod, entry_functions), 1, "RemoveUnusedFunctions"
    )


def without_dead_bindings(mod: IRModule, spare_casts: Collection[Var] = ()) -> IRModule:
    """Remove the unused pure bindings of `mod`, and the unused casts among `spare_casts`."""
    liveness = _Liveness(mod, spare_casts)
    functions = {}
    for name, func in relax_functions(mod):
        if is_optimized(func) and (dead := set(liveness.dead_bindings(func.body, set()))):
            functions[name] = _Remove(dead).rewrite_function(func)
    return mod.with_functions(functions)


class _Remove(BindingRewriter):
    def __init__(self, dead: Collection[Binding]) -> None:
        super().__init__()
        self._dead = dead

    def rewrite_binding(self, binding: Binding) -> None:
        if binding not in self._dead:
            self.keep(binding)


class _Liveness:
    """A backward analysis that finds the bindings that no result and no effect needs."""

    def __init__(self, mod: IRModule, spare_casts: Collection[Var]) -> None:
        self._mod, self._spare_casts = mod, spare_casts

    def dead_bindings(self, seq: SeqExpr, live: set[Var]) -> Iterator[Binding]:
        """Yield the dead bindings of `seq`, and add the variables that the rest use to `live`."""
        live.update(used_vars(seq.body))
        for block in reversed(seq.blocks):
            for binding in reversed(block.bindings):
                if binding.var not in live and not self._has_effects(binding):
                    yield binding
                elif not isinstance(binding.value, (If, Function)):
                    live.update(used_vars(binding))
                else:
                    for part in (*graph_parts(binding), *graph_parts(binding.value)):
                        if isinstance(part, SeqExpr):
                            yield from self.dead_bindings(part, live)
                        elif part is not binding.value:
                            live.update(used_vars(part))

    def _has_effects(self, binding: Binding) -> bool:
        if isinstance(binding, relax.MatchCast):
            return binding.var not in self._spare_casts
        return self._must_run(binding.value)

    def _must_run(self, value: Expr) -> bool:
        if isinstance(value, If):
            return any(self._must_run(b.value) for arm in branches(value) for b in arm.bindings)
        if not isinstance(value, Call):
            return False
        if is_impure_call(value) or is_in_place(value):
            return True
        return is_function_call(value) and self._some_function_writes

    @cached_property
    def _some_function_writes(self) -> bool:
        bodies = (func.body for _, func in relax_functions(self._mod))
        return any(is_in_place(each.value) for body in bodies for each in nested_bindings(body))


def without_unused_functions(mod: IRModule, entries: Iterable[str] | None = None) -> IRModule:
    """Remove the functions that no entry point reaches. A module without any is left whole."""
    names = [entries] if isinstance(entries, str) else list(entries or ())
    roots = [mod.get_global_var(name).name_hint for name in names]
    roots += [name for name, func in mod.items() if not func.is_private or name == "main"]
    reached = reachable_functions(mod, roots)
    return mod.without_functions(*(name for name in mod if reached and name not in reached))


def without_orphans(before: IRModule, after: IRModule) -> IRModule:
    """Remove the private functions that graphs used in `before` and nothing uses in `after`.

    A pass that replaces calls cleans up with this, and leaves the user's unused functions alone.
    """
    if not any(func.is_private for _, func in after.items()):
        return after
    used = {name for _, func in relax_functions(before) for name in referenced_functions(func)}
    entries = [name for name in after if name in before and name not in used]
    return without_unused_functions(after, entries)
