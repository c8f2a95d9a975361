"""The pipeline of passes that make users' kernels safe."""

from __future__ import annotations

from ...analysis.variables import all_bindings
from ...ir import IRModule, as_target, relax
from ...ir.target import TargetLike
from ..graph.lowering.legalize_ops import LegalizeOps
from ..manager import Pass, PassContext, module_pass, pass_factory
from ..rewriter import relax_functions
from .bounds import InsertBoundChecks
from .initialization import InitializeAllocations, InitializeOutputs
from .races import SerializeDependentLoops

_OWN_MODULES = str(__package__).partition(".")[0] + "."


def is_checked() -> bool:
    """Whether the current context asks for safety checks. `checked=False` turns them off."""
    return PassContext.current().config.get("tir.checked", True)


def kernel_safety_passes(target: TargetLike) -> list[Pass]:
    """The passes that make each prim_func safe by itself; none if the context is unchecked."""
    if not is_checked():
        return []
    return [
        SerializeDependentLoops(as_target(target)),
        InitializeAllocations(),
        InsertBoundChecks(),
    ]


def safety_passes(target: TargetLike) -> list[Pass]:
    """Return `kernel_safety_passes` and the pass that makes calls safe. Legalisation follows."""
    return [InitializeOutputs(), *kernel_safety_passes(target)] if is_checked() else []


@pass_factory
def LegalizeUserOperators(target: TargetLike = "llvm") -> Pass:
    """Legalise the operators that users defined, and run the safety passes on their kernels.

    Args:
        target: What the kernels will run on.
    """

    def legalize(mod: IRModule, ctx: PassContext) -> IRModule:
        values = (each.value for _, func in relax_functions(mod) for each in all_bindings(func))
        used = {type(each.op) for each in values if isinstance(each, relax.Call)}
        operators = [each for each in used if issubclass(each, relax.Operator)]
        own = [each.name for each in operators if each.__module__.startswith(_OWN_MODULES)]
        if len(own) == len(operators):
            return mod
        for each in (LegalizeOps(skip_ops=own), *safety_passes(target)):
            mod = each.apply(mod, ctx)
        return mod

    return module_pass(legalize, name="LegalizeUserOperators")
