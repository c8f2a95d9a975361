"""Release each value after its last use."""

from __future__ import annotations

from ...analysis.variables import used_vars
from ...ir import IRModule, relax
from ...ir.relax import Binding, Call, SeqExpr, StructInfo, Var
from ..manager import Pass
from ..rewriter import operator_name
from .effect_rewriter import EffectRewriter, lowering_pass
from .liveness import KILLS


def KillAfterLastUse() -> Pass:
    """Kill each variable that may hold memory after its last use, unless it is the result.

    A kill drops one reference, so the memory lasts while a view or a tuple still has another.
    """
    return lowering_pass(_Kill, "KillAfterLastUse")


def _may_hold_memory(info: StructInfo) -> bool:
    if isinstance(info, relax.TupleStructInfo):
        return any(map(_may_hold_memory, info.fields))
    return not isinstance(info, (relax.ShapeStructInfo, relax.PrimStructInfo))


def _kill_operator(binding: Binding) -> str:
    if isinstance(binding.var.struct_info, relax.TensorStructInfo):
        return "memory.kill_tensor"
    is_storage = operator_name(binding.value) == "memory.alloc_storage"
    return "memory.kill_storage" if is_storage else "vm.kill_object"


class _Kill(EffectRewriter):
    def __init__(self, mod: IRModule) -> None:
        super().__init__(mod)
        self._last_uses: dict[Var, list[Binding]] = {}
        """For each binding's variable, the bindings whose last use is that binding."""

    def rewrite_sequence(self, seq: SeqExpr) -> SeqExpr:
        bindings = seq.bindings
        alive = {each.var: each for each in bindings if _may_hold_memory(each.var.struct_info)}
        for var in used_vars(seq.body):
            alive.pop(var, None)
        for binding in reversed(bindings):
            dying = [alive.pop(var) for var in (*used_vars(binding), binding.var) if var in alive]
            if isinstance(binding.value, Call) and operator_name(binding.value) in KILLS:
                continue
            self._last_uses[binding.var] = dying
        return super().rewrite_sequence(seq)

    def rewrite_binding(self, binding: Binding) -> None:
        self.keep(binding)
        for dead in self._last_uses.pop(binding.var, ()):
            self.bind(self.system_call(_kill_operator(dead), dead.var))
