"""Merge connected calls of one back end's composite functions into one function for it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ....analysis import UseDef
from ....analysis.variables import used_vars
from ....ir import IRModule, relax
from ....ir.relax import Binding, BindingBlock, Call, DataflowBlock, Function, GlobalVar, Var
from ...manager import Pass, module_pass
from ...patterns.ordering import dependencies, in_dependency_order
from ...rewriter import BindingRewriter
from ..alias_analysis import Aliases
from ..outline import outline
from ..simplify.dead_code import without_orphans
from .composites import (
    CodegenFunctions,
    backend_of,
    bindings_of_call,
    group_outputs,
    is_grouped,
    with_local_composites,
)

Edges = Mapping[Var, Sequence[Var]]


def MergeCompositeFunctions() -> Pass:
    """Make a "Codegen" function of each region of composite calls that one back end can run.

    Calls join a region unless some path between them leaves it, which would make a cycle.
    """

    def transform(mod: IRModule, _: object) -> IRModule:
        return without_orphans(mod, _Merge(mod).rewrite_module())

    return module_pass(transform, 0, "MergeCompositeFunctions")


class _Merge(BindingRewriter):
    def __init__(self, mod: IRModule) -> None:
        super().__init__(mod)
        self._aliases = Aliases(mod)
        self._codegen = CodegenFunctions(self.builder)

    def rewrite_function(self, func: Function) -> Function:
        return func if is_grouped(func) else super().rewrite_function(func)

    def rewrite_block(self, block: BindingBlock) -> BindingBlock:
        block = super().rewrite_block(block)
        backends = self._backends(block.bindings) if isinstance(block, DataflowBlock) else {}
        if not backends:
            return block
        if any(self._aliases.may_be_written(*used_vars(each)) for each in block.bindings):
            # Nothing may move past a write, so each call is a region of its own.
            leaders = {b.var: b.var for b in block.bindings if b.var in backends and _callee(b)}
        else:
            leaders = _regions(dependencies(block.bindings), backends)
        regions: dict[Var, list[Binding]] = {}
        for binding in block.bindings:
            if binding.var in leaders:
                regions.setdefault(leaders[binding.var], []).append(binding)
        chains = UseDef(block)
        calls = {r[-1].var: self._call_of(r, backends[r[0].var], chains) for r in regions.values()}
        bindings = [
            new
            for old in block.bindings
            for new in (calls.get(old.var, ()) if old.var in leaders else (old,))
        ]
        return block.replace(bindings=in_dependency_order(bindings))

    def _backends(self, bindings: Sequence[Binding]) -> dict[Var, str]:
        """The back end of each composite call, and of each field of such a call's results."""
        backends: dict[Var, str] = {}
        for binding in bindings:
            value = binding.value
            if (name := _callee(binding)) and "Composite" in self.mod[name].attrs:
                backends[binding.var] = backend_of(self.mod[name].attrs["Composite"])
            elif (
                isinstance(source := getattr(value, "tuple_value", None), Var)
                and source in backends
            ):
                backends[binding.var] = backends[source]
        return backends

    def _call_of(self, region: Sequence[Binding], backend: str, chains: UseDef) -> list[Binding]:
        outputs = group_outputs(region, chains)
        function, arguments = outline(region, {}, outputs=outputs, bind_constants=True)
        names = [name.removeprefix("fused_") for name in map(_callee, region) if name]
        function = with_local_composites(function, self.mod)
        callee = self._codegen.add(function, backend, "_".join(["fused", *names]))
        return bindings_of_call(callee, arguments, outputs, region[0])


def _callee(binding: Binding) -> str | None:
    call = binding.value
    is_call = isinstance(binding, relax.VarBinding) and isinstance(call, Call)
    callee = getattr(call, "op", None) if is_call else None
    return callee.name_hint if isinstance(callee, GlobalVar) else None


def _regions(needs: Edges, backends: Mapping[Var, str]) -> dict[Var, Var]:
    """Map each offloaded binding to the representative of its region.

    The block is divided into stages. Each stage runs the operators that are not offloaded, and then
    its regions. A value that leaves its back end is ready in the next stage, so edges between
    regions only go forwards.
    """
    users: dict[Var, list[Var]] = {var: [] for var in needs}
    stages: dict[Var, int] = {}
    for var, sources in needs.items():
        for source in sources:
            users[source].append(var)
        crossings = (
            stages[source] + (source in backends and backends[source] != backends.get(var))
            for source in sources
        )
        stages[var] = max(crossings, default=0)
    # Merge a region into a later one of its back end, if nothing needs its results before that.
    members: dict[Var, list[Var]] = {}
    for var, leader in _components(needs, users, backends, stages).items():
        members.setdefault(leader, []).append(var)
    for leader in sorted(members, key=stages.__getitem__, reverse=True):
        own = set(members[leader])
        outside = [user for var in own for user in users[var] if user not in own]
        first = min((stages[user] for user in outside), default=stages[leader])
        if all(backends.get(u) == backends[leader] for u in outside if stages[u] == first):
            stages.update(dict.fromkeys(own, first))
    return _components(needs, users, backends, stages)


def _components(
    needs: Edges, users: Edges, backends: Mapping[Var, str], stages: Mapping[Var, int]
) -> dict[Var, Var]:
    """Merge neighbouring bindings that have the same back end and the same stage."""
    leaders: dict[Var, Var] = {}
    for start, backend in backends.items():
        pending = [start]
        while pending:
            var = pending.pop()
            if var not in leaders and backends.get(var) == backend and stages[var] == stages[start]:
                leaders[var] = start
                pending += [*needs[var], *users[var]]
    return leaders
