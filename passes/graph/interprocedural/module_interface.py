"""Change the names of a module's functions, and the struct info of their parameters."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ....analysis.variables import all_bindings
from ....builder import BlockBuilder
from ....ir import IRModule, relax, rewrite
from ....ir.relax import UNDEDUCED, Function, StructInfo, Var
from ...manager import Pass, PassError, is_optimized, module_pass, pass_factory
from ...rewriter import relax_functions
from .signatures import require_uncalled


def NormalizeGlobalVar() -> Pass:
    """Rename each public function to its "global_symbol", and any private one that clashes."""
    return module_pass(lambda mod, _: BlockBuilder(mod).finalize(), 0, "NormalizeGlobalVar")


@pass_factory
def UpdateParamStructInfo(sinfo_func: Callable[[Var], StructInfo | None] = lambda _: None) -> Pass:
    """Give parameters other struct info, and deduce that of their functions' bodies again.

    Args:
        sinfo_func: Gives the new struct info of a parameter, or None to keep it.

    Raises:
        PassError: If the module itself calls a function whose parameters change.
        ShapeError: If an operator does not take the new operands.
    """

    def transform(mod: IRModule, _: object) -> IRModule:
        builder = BlockBuilder(mod)
        for name, func in relax_functions(mod):
            given = {param: sinfo_func(param) for param in func.params if is_optimized(func)}
            infos = {param: info for param, info in given.items() if info is not None}
            if not all(isinstance(info, StructInfo) for info in infos.values()):
                raise PassError("`sinfo_func` gives a parameter's struct info, or None")
            if infos:
                require_uncalled(mod, name)
                builder.update_func(name, builder.normalize(_undeduced(func, infos)))
        return builder.get()

    return module_pass(transform, 1, "UpdateParamStructInfo")


def _undeduced(func: Function, params: dict[Var, StructInfo]) -> Function:
    """Give `func` new parameters, and erase the struct info that was deduced from the old ones."""
    plain = [each.var for each in all_bindings(func) if isinstance(each, relax.VarBinding)]
    infos = dict.fromkeys(plain, UNDEDUCED) | params

    def forgotten(node: Any) -> Any:
        is_deduced = isinstance(node, (relax.Call, relax.If, relax.SeqExpr))
        return node.replace(struct_info=UNDEDUCED) if is_deduced else node

    def declared(node: Any) -> Any:
        return node.replace(struct_info=infos[node]) if node in infos else None

    return rewrite(func, before=declared, after=forgotten).replace(ret_struct_info=UNDEDUCED)
