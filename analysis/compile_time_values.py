"""Find the values of a graph that can be computed at compile time."""

from __future__ import annotations

from ..ir import relax, structural_key, tir
from .purity import contains_impure_call
from .symbolic_vars import (
    definable_tir_vars_in_struct_info,
    leaf_infos,
    stated_values,
    used_symbolic_vars,
)
from .variables import free_vars


def computable_at_compile_time(func: relax.Function) -> list[relax.Var]:
    """Find the variables of a function that depend on its weights and on constants alone.

    Args:
        func: A function, whose weights are the parameters after the first "num_input". Without
            that attribute it has no weights.

    Returns:
        The weights, and the variables of the body's own pure bindings that need nothing else.
    """
    weights = func.params[func.attrs.get("num_input", len(func.params)) :]
    known = dict.fromkeys(weights)
    sizes = set(definable_tir_vars_in_struct_info([each.struct_info for each in weights]))
    for binding in func.body.bindings:
        value = binding.value
        if (
            all(var in known for var in free_vars(value))
            and sizes.issuperset(used_symbolic_vars(value))
            and not contains_impure_call(value)
        ):
            known[binding.var] = None
            if isinstance(binding, relax.MatchCast):
                sizes.update(definable_tir_vars_in_struct_info(binding.struct_info))
    return list(known)


def collect_non_negative_expressions(sinfo: relax.StructInfo) -> list[tir.PrimExpr]:
    """The symbolic sizes of the tensors and shapes in `sinfo`, each once, in order."""
    sizes = {
        structural_key(size): size
        for info in leaf_infos(sinfo)
        if not isinstance(info, relax.PrimStructInfo)
        for size in stated_values(info)
        if not isinstance(size, tir.IntImm)
    }
    return list(sizes.values())
