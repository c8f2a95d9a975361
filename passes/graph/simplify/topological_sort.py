"""Put the bindings of dataflow blocks in a chosen order."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Mapping, Sequence

from ....analysis.variables import all_vars, used_vars
from ....ir import Diagnostic, IRModule
from ....ir.relax import Binding, BindingBlock, DataflowBlock, DataflowVar, Function, Var
from ...manager import Pass, PassError, pass_factory
from ...patterns.ordering import dependencies
from ...rewriter import BindingRewriter, rewriting_pass, same_items
from ..alias_analysis import Aliases

_ORDERS = ("depth-first", "breadth-first")
_DIRECTIONS = ("from-inputs", "from-outputs")

Edges = Mapping[Var, Sequence[Var]]


@pass_factory
def TopologicalSort(order: str = "depth-first", direction: str = "from-inputs") -> Pass:
    """Reorder the bindings of each dataflow block, except among those that touch written memory.

    Args:
        order: "depth-first" follows a chain of uses as far as it can, which keeps few tensors
            alive. "breadth-first" goes level by level.
        direction: "from-inputs" computes a value as soon as its operands exist, and
            "from-outputs" just before it is needed.

    Raises:
        PassError: If an argument is none of those.
    """
    for value, known in ((order, _ORDERS), (direction, _DIRECTIONS)):
        if value not in known:
            raise PassError(Diagnostic(f'expected "{known[0]}" or "{known[1]}", not {value!r}'))
    options = order == "depth-first", direction == "from-inputs"
    return rewriting_pass(lambda mod: _Sort(mod, *options), "TopologicalSort")


class _Sort(BindingRewriter):
    def __init__(self, mod: IRModule, depth_first: bool, forwards: bool) -> None:
        super().__init__(mod)
        self._depth_first, self._forwards = depth_first, forwards
        self._aliases = Aliases(mod)
        self._ranks: dict[Var, int] = {}
        """The order in which the function returns its variables, or else that of their names."""

    def rewrite_function(self, func: Function) -> Function:
        outer = self._ranks
        named = all_vars(func) if self._forwards else [*used_vars(func.body.body), *all_vars(func)]
        self._ranks = {var: rank for rank, var in enumerate(dict.fromkeys(named))}
        func = super().rewrite_function(func)
        self._ranks = outer
        return func

    def rewrite_block(self, block: BindingBlock) -> BindingBlock:
        block = super().rewrite_block(block)
        if not isinstance(block, DataflowBlock):
            return block
        by_var = {binding.var: binding for binding in block.bindings}
        needs = self._needs(block.bindings)
        order = self._from_inputs(needs, by_var) if self._forwards else self._from_outputs(needs)
        bindings = [by_var[var] for var in order if var in by_var]
        return block if same_items(bindings, block.bindings) else block.replace(bindings=bindings)

    def _needs(self, bindings: Sequence[Binding]) -> dict[Var, list[Var]]:
        needs, previous = dependencies(bindings), []
        for binding in bindings:
            if self._aliases.may_be_written(binding.var, *used_vars(binding)):
                needs[binding.var] += previous
                previous = [binding.var]
        return {
            var: [x for x in dict.fromkeys(each) if x is not var] for var, each in needs.items()
        }

    def _from_inputs(self, needs: Edges, bindings: Mapping[Var, Binding]) -> Iterator[Var]:
        operands = {
            var: [*needs[var], *(x for x in used_vars(binding) if x not in bindings)]
            for var, binding in bindings.items()
        }
        inputs = {x for each in operands.values() for x in each if x not in bindings}
        roots = sorted(inputs, key=self._ranks.__getitem__)
        users: dict[Var, list[Var]] = {var: [] for var in (*roots, *bindings)}
        for var, each in operands.items():
            for operand in each:
                users[operand].append(var)
        return _visit(
            roots + [var for var in bindings if not operands[var]], users, self._depth_first
        )

    def _from_outputs(self, needs: Edges) -> list[Var]:
        outputs = [var for var in needs if not isinstance(var, DataflowVar)]
        needed = {operand for each in needs.values() for operand in each}
        end = Var("end")
        edges = {**needs, end: sorted(outputs, key=self._ranks.__getitem__)}
        if self._depth_first:
            # The result is reversed, so the first operand is visited last.
            edges = {var: each[::-1] for var, each in edges.items()}
        unused = [var for var in needs if var not in needed and isinstance(var, DataflowVar)]
        return list(_visit([end, *unused], edges, self._depth_first))[::-1]


def _visit(roots: Sequence[Var], edges: Edges, depth_first: bool) -> Iterator[Var]:
    """Yield the nodes of a graph in topological order."""
    waiting = dict.fromkeys(edges, 0)
    for targets in edges.values():
        for target in targets:
            waiting[target] += 1
    pending = deque(roots)
    while pending:
        yield (current := pending.popleft())
        ready = []
        for target in edges[current]:
            waiting[target] -= 1
            if not waiting[target]:
                ready.append(target)
        pending.extendleft(reversed(ready)) if depth_first else pending.extend(ready)
