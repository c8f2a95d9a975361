"""The last passes before code generation, which make memory and run-time checks explicit.

`memory_passes` below gives their order. Start with `call_tir.py`, which allocates kernels' outputs,
and then `plan.py`, which places them in arenas.
"""

from ..manager import Pass
from .builtin_lower import VMBuiltinLower
from .call_tir import CallTIRRewrite
from .global_symbols import AttachGlobalSymbol
from .kill_after_last_use import KillAfterLastUse
from .plan import StaticPlanBlockMemory
from .shape_lower import VMShapeLower

__all__ = [
    "AttachGlobalSymbol",
    "CallTIRRewrite",
    "KillAfterLastUse",
    "StaticPlanBlockMemory",
    "VMBuiltinLower",
    "VMShapeLower",
    "memory_passes",
]


def memory_passes() -> list[Pass]:
    """Return the passes that lower legalised graph functions for the VM's code generator."""
    return [
        CallTIRRewrite(),
        StaticPlanBlockMemory(),
        VMShapeLower(),
        KillAfterLastUse(),
        VMBuiltinLower(),
    ]
