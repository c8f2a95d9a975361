"""Replace calls of Relax functions with copies of their bodies."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping
from itertools import groupby
from typing import Any

from ....analysis.call_graph import detect_recursion
from ....analysis.graph_checker import FORCE_PURE
from ....analysis.struct_info import is_base_of
from ....analysis.symbolic_vars import match_symbolic_vars
from ....ir import Diagnostic, IRModule, Variable, relax, rewrite
from ....ir.relax import Binding, BindingBlock, Call, DataflowBlock, Function, GlobalVar, SeqExpr
from ...manager import Pass, PassError, module_pass
from ...rewriter import BindingRewriter, inner_sequences, relax_functions
from ..simplify.canonicalize import canonicalize_changed
from ..simplify.dead_code import without_orphans
from ..symbolic_sizes import substitute_sizes
from .signatures import only_called


def InlinePrivateFunctions() -> Pass:
    """Replace each call of a private Relax function with its body, and remove the function.

    A function stays if it is recursive, offloaded, or marked "relax.force_pure". A callee that has
    branches splits the dataflow block in which it was called.
    """

    def transform(mod: IRModule, _: object) -> IRModule:
        recursive = {each.name_hint for group in detect_recursion(mod) for each in group}
        callees = {
            name: func
            for name, func in relax_functions(mod)
            if func.is_private and name not in recursive and _may_move(func)
        }
        doomed = {callees[name] for name in only_called(mod) if name in callees}
        inlined = _Inline(mod, callees, doomed).rewrite_module()
        return canonicalize_changed(mod, without_orphans(mod, inlined))

    return module_pass(transform, 0, "InlinePrivateFunctions")


def inline_functions(func: Function, function_map: Mapping[Any, Function]) -> Function:
    """Inline the calls in `func` of the functions in `function_map`, whose keys are names."""
    callees = {getattr(key, "name_hint", key): each for key, each in function_map.items()}
    if len(callees) < len(function_map):
        raise PassError("a function to inline is given twice, by its name and as a GlobalVar")
    library = IRModule(callees)
    for first, *_ in detect_recursion(library):
        message = f"`{first.name_hint}` cannot be inlined, because it is recursive"
        raise PassError(Diagnostic(message, callees[first.name_hint].span))
    inlined = IRModule({"": _Inline(library, callees).rewrite_function(func)})
    return canonicalize_changed(IRModule({"": func}), inlined)[""]


def _may_move(func: Function) -> bool:
    return not func.attrs.get(FORCE_PURE) and "Codegen" not in func.attrs


class _Inline(BindingRewriter):
    """Inlines top-down with a worklist, so that the time is linear in the size of the result."""

    def __init__(
        self, mod: IRModule, callees: Mapping[str, Function], doomed: Container[Function] = ()
    ) -> None:
        super().__init__(mod)
        self._callees = callees
        self._to_remove = doomed
        self._pending: list[tuple[Binding, bool]] = []
        """Bindings of inlined bodies, last first, each with whether it is in a dataflow block."""
        self._dataflow_vars: set[relax.Var] = set()
        """The variables that callees bound in dataflow blocks."""

    def skips(self, func: Function) -> bool:
        # A callee is about to be removed, and inlining into it would make a chain of calls
        # quadratic.
        return super().skips(func) or func in self._to_remove

    def rewrite_block(self, block: BindingBlock) -> BindingBlock:
        outer, self._pending = self._pending, []
        block = super().rewrite_block(block)
        self._pending = outer
        return block

    def rewrite_binding(self, binding: Binding) -> None:
        self._expand(binding, self.in_dataflow)
        while self._pending:
            inner, flows = self._pending.pop()
            self._expand(self.updated(inner), flows)

    def _expand(self, binding: Binding, flows: bool) -> None:
        call = binding.value
        callee = None
        if isinstance(call, Call) and isinstance(call.op, GlobalVar):
            callee = self._callees.get(call.op.name_hint)
        if callee is None:
            self.keep(binding)
            if flows:
                self._dataflow_vars.add(binding.var)
            return
        assert isinstance(call, Call)
        *body, (result, _) = self._instantiated(callee, call, binding)
        stays_inside = flows and _fits_in_dataflow(callee)
        self._pending += [(result, flows), *((b, stays_inside or own) for b, own in body[::-1])]

    def _instantiated(
        self, callee: Function, call: Call, binding: Binding
    ) -> Iterator[tuple[Binding, bool]]:
        """Copy the callee's bindings, from binding its parameters to binding its result."""
        callee = rewrite(
            callee,
            before=lambda node: node if isinstance(node, GlobalVar) else None,
            after=lambda node: node.replace() if isinstance(node, Variable) else node,
        )
        given = [arg.struct_info for arg in call.args]
        sizes = match_symbolic_vars([param.struct_info for param in callee.params], given)
        callee = substitute_sizes(callee, sizes)
        span = call.span or binding.span
        for param, arg in zip(callee.params, call.args, strict=True):
            if is_base_of(param.struct_info, arg.struct_info):
                self.replace_uses(param, arg)
            else:
                # The call would have checked this struct info, and perhaps defined sizes from it.
                yield relax.MatchCast(param, arg, param.struct_info, span=span), False
        for block in callee.body.blocks:
            yield from ((each, isinstance(block, DataflowBlock)) for each in block.bindings)
        yield binding.replace(value=callee.body.body, span=span), False

    def rewrite_sequence(self, seq: SeqExpr) -> SeqExpr:
        result = super().rewrite_sequence(seq)
        if result is seq:
            return seq
        runs = groupby(result.bindings, lambda binding: binding.var in self._dataflow_vars)
        blocks = [(DataflowBlock if flows else BindingBlock)(run) for flows, run in runs]
        return result.replace(blocks=blocks)


def _fits_in_dataflow(func: Function) -> bool:
    """Whether a dataflow block can hold the bindings of `func`."""
    return not any(inner_sequences(binding.value) for binding in func.body.bindings)
