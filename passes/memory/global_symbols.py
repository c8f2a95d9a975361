"""Attach a global symbol to each function of a module, which makes it public."""

from __future__ import annotations

from ...ir import IRModule, relax
from ..manager import Pass, module_pass


def AttachGlobalSymbol() -> Pass:
    """Make every function public, by setting a missing "global_symbol" to the function's name."""

    def transform(mod: IRModule, _: object) -> IRModule:
        return mod.with_functions(
            {
                name: func.with_attr("global_symbol", name)
                for name, func in mod.items()
                if func.is_private and not isinstance(func, relax.ExternFunc)
            }
        )

    return module_pass(transform, 0, "AttachGlobalSymbol")
