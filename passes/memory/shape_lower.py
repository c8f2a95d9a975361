"""Insert run-time checks for the struct info that a program declares but does not prove."""

from __future__ import annotations

from itertools import chain

from ...analysis import is_base_of
from ...analysis.variables import used_vars
from ...ir import IRModule, relax
from ...ir.relax import Binding, Call, Expr, Function, MatchCast, SeqExpr, Var, VarBinding
from ..manager import Pass
from ..rewriter import nested_bindings, operator_name
from .effect_rewriter import EffectRewriter, lowering_pass
from .liveness import KILLS

_OPAQUE_CALLS = frozenset(
    {
        "call_builtin_with_ctx",
        "call_inplace_packed",
        "call_pure_packed",
        "invoke_closure",
        "invoke_pure_closure",
    }
)


def VMShapeLower() -> Pass:
    """Add a `match_cast` wherever the compiler cannot prove the declared struct info.

    That applies to annotations that are more precise than their values, and to the declared results
    of external functions and closures. Code generation turns each cast into checks of sizes.
    """
    return lowering_pass(_Check, "VMShapeLower")


def _is_opaque_call(value: Expr) -> bool:
    if not isinstance(value, Call):
        return False
    return isinstance(value.op, (Var, relax.ExternFunc)) or operator_name(value) in _OPAQUE_CALLS


def _needs_no_check(info: relax.StructInfo) -> bool:
    """Whether `info` needs no check. An empty tuple declares a function without a result."""
    is_empty = isinstance(info, relax.TupleStructInfo) and not info.fields
    return is_empty or isinstance(info, relax.ObjectStructInfo)


class _Check(EffectRewriter):
    def __init__(self, mod: IRModule) -> None:
        super().__init__(mod)
        self._relied_on: set[Var] = set()
        """The results of opaque calls that something besides a cast or a kill uses."""
        self._results: dict[SeqExpr, relax.StructInfo] = {}

    def rewrite_function(self, func: Function) -> Function:
        bindings = [each for each in nested_bindings(func.body) if isinstance(each, VarBinding)]
        if claimed := {each.var for each in bindings if _is_opaque_call(each.value)}:
            users = (each.value for each in bindings if operator_name(each.value) not in KILLS)
            for user in chain([func.body.body], users):
                self._relied_on.update(claimed.intersection(used_vars(user)))
        self._results[func.body] = func.ret_struct_info
        return super().rewrite_function(func)

    def rewrite_sequence(self, seq: SeqExpr) -> SeqExpr:
        declared = self._results.pop(seq, None)
        seq = super().rewrite_sequence(seq)
        if declared is None or is_base_of(declared, seq.body.struct_info):
            return seq
        span = declared.span or seq.body.span
        result = Var("result", declared, span=span)
        check = relax.BindingBlock([MatchCast(result, seq.body, declared, span=span)])
        return SeqExpr([*seq.blocks, check], result, declared, span=seq.span)

    def rewrite_binding(self, binding: Binding) -> None:
        var, value = binding.var, binding.value
        if not isinstance(binding, VarBinding) or _needs_no_check(var.struct_info):
            self.keep(binding)
        elif self._is_unproven(var, value):
            leaf = value if isinstance(value, Var) else self.bind(value, var.name_hint)
            self.keep(MatchCast(var, leaf, var.struct_info, span=binding.span or self.span))
        else:
            self.keep(binding)

    def _is_unproven(self, var: Var, value: Expr) -> bool:
        if isinstance(value, Function) or operator_name(value).endswith("alloc_tensor"):
            return False
        return var in self._relied_on or not is_base_of(var.struct_info, value.struct_info)
