"""The steps of TVM's pipelines for which Weft has no pass, or one with other defaults."""

from __future__ import annotations

import re
import sys
from collections.abc import Mapping
from typing import Any

from .. import analysis, passes
from ..ir import GlobalVar, IRError, IRModule, tir
from ..ops.registry import operator_names
from ..passes.graph.simplify.dead_code import without_dead_bindings
from ..passes.loop.devices.verify_limits import DEFAULT_LIMITS
from ..passes.loop.optional.device_steps import fits_limits
from ..passes.rewriter import BindingRewriter, operator_name, relax_functions
from .facade import facade
from .lowerings import legalizations
from .nodes.operators import registered_legalizations
from .target import current_target

_LEVEL = re.compile(r"^(tirx|s_tir)\.")
_TIDYING = "CanonicalizeBindings DeadCodeElimination"
_WITHOUT_EFFECT = {
    "tir.Simplify": None,
    "tir.StmtSimplify": None,
    "tir.LoopPartition": {"unroll_loop_with_partition_hint_no_interval"},
    "tir.UnrollLoop": {"auto_max_depth", "auto_max_extent", "unroll_local_access"},
    "tir.RemoveNoOp": {"max_simplification_steps", "ignore_profiler_call"},
}
"""Options, or entries of options, that only tune the provers and heuristics that TVM has."""

passes.register_config("tir.UnrollLoop", dict)

_UNARY = (
    "abs acos acosh asin asinh atan atanh bitwise_not ceil clip cos cosh exp floor isfinite isinf "
    "isnan log logical_not negative round rsqrt sigmoid sign sin sinh sqrt square tan tanh trunc"
)
_KERNEL_NAMES = {name: f"tir_{name}" for name in _UNARY.split()} | {
    "astype": "cast",
    "collapse_sum_like": "collapse_sum",
    "collapse_sum_to": "collapse_sum",
    "concat": "concatenate",
    "flatten": "reshape",
    "full_like": "full",
    "gather_elements": "gather",
    "layout_transform": "te_layout_transform",
    "nn.leakyrelu": "leaky_relu",
    "ones_like": "ones",
    "permute_dims": "transpose",
    "zeros_like": "zeros",
}


@facade(passes.PassContext)
def PassContext(
    opt_level: int = 2,
    required_pass: Any = None,
    disabled_pass: Any = None,
    instruments: Any = None,
    config: Mapping[str, Any] | None = None,
) -> Any:
    """A context whose options may have the names of any release."""
    options = {}
    for given, value in (config or {}).items():
        key = _LEVEL.sub("tir.", given)
        if key not in _WITHOUT_EFFECT:
            options[key] = value
        elif (ignored := _WITHOUT_EFFECT[key]) is not None:
            options[key] = {name: each for name, each in value.items() if name not in ignored}
    return passes.PassContext(
        opt_level=opt_level,
        required_pass=required_pass,
        disabled_pass=disabled_pass,
        instruments=instruments,
        config=options,
    )


def LegalizeOps(customize_legalize_map: Any = None, *arguments: Any, **options: Any) -> passes.Pass:
    """Weft's `LegalizeOps`, with TVM's names and forms for kernels, for the current target."""
    options = {"kernel_names": _KERNEL_NAMES} | options
    rules = legalizations(options["kernel_names"]) | registered_legalizations()
    rules |= customize_legalize_map or {}

    def legalize(mod: IRModule, context: Any) -> IRModule:
        targeted = {"target": current_target()} | options
        return passes.LegalizeOps(rules, *arguments, **targeted).apply(mod, context)

    made = passes.module_pass(legalize)
    made.info = passes.LegalizeOps(rules, *arguments, **options).info
    return made


def EliminateCommonSubexpr(call_only: bool = False) -> passes.Pass:
    """Weft's `EliminateCommonSubexpr`, which leaves a copy in the place of each repeat."""
    return passes.EliminateCommonSubexpr(call_only, keep_copies=True)


def followed_by(step: passes.Pass, *cleanups: passes.Pass) -> passes.Pass:
    """One pass with the name of `step`, and with the clean-ups that TVM's includes."""

    def run(mod: IRModule, context: passes.PassContext) -> IRModule:
        for each in (step, *cleanups):
            mod = each.apply(mod, context)
        return mod

    return passes.module_pass(run, 0, step.name)


def ConvertToDataflow(min_size: int = 2) -> passes.Pass:
    """Weft's `ConvertToDataflow`, and then `CanonicalizeBindings`."""
    return followed_by(passes.ConvertToDataflow(min_size), passes.CanonicalizeBindings())


def ExpandTupleArguments() -> passes.Pass:
    """Weft's `ExpandTupleArguments`, after which the whole module is tidied."""
    return followed_by(passes.ExpandTupleArguments(), *_made(_TIDYING))


def RemoveUnusedOutputs() -> passes.Pass:
    """Weft's `RemoveUnusedOutputs`, after which the whole module is tidied."""
    return followed_by(passes.RemoveUnusedOutputs(), *_made(_TIDYING))


def InlinePrivateFunctions() -> passes.Pass:
    """Weft's `InlinePrivateFunctions`, which also removes those that nothing calls."""

    def remove(mod: IRModule, _: Any) -> IRModule:
        called = {name for _, func in mod.items() for name in analysis.referenced_functions(func)}
        unused = [name for name, f in relax_functions(mod) if f.is_private and name not in called]
        return mod.without_functions(*unused)

    return followed_by(passes.InlinePrivateFunctions(), passes.module_pass(remove))


def LiftTransformParams(*arguments: Any, **options: Any) -> passes.Pass:
    """Weft's `LiftTransformParams`, and then `CanonicalizeBindings` of what it has changed."""
    lift = passes.LiftTransformParams(*arguments, **options)

    def run(mod: IRModule, context: passes.PassContext) -> IRModule:
        lifted = lift.apply(mod, context)
        tidy = without_dead_bindings(passes.CanonicalizeBindings().apply(lifted, context))
        return tidy.with_functions({n: f for n, f in mod.items() if lifted[n] is f})

    return passes.module_pass(run, 0, lift.name)


class _WithoutCheckpoints(BindingRewriter):
    def rewrite_binding(self, binding: Any) -> None:
        if operator_name(binding.value) in ("grad.start_checkpoint", "grad.end_checkpoint"):
            self.forward(binding, binding.value.args[0])
        else:
            super().rewrite_binding(binding)


def Gradient(func_name: str, require_grads: Any = None, target_index: int = 0) -> passes.Pass:
    """Weft's `Gradient`, whose new function has no checkpoints and no unused values."""

    def tidy(mod: IRModule, _: Any) -> IRModule:
        name = f"{func_name}_adjoint"
        adjoint = _WithoutCheckpoints(mod).rewrite_function(without_dead_bindings(mod)[name])
        return mod.with_functions({name: adjoint})

    differentiate = passes.Gradient(func_name, require_grads, target_index)
    return followed_by(differentiate, passes.module_pass(tidy))


def _keeping_kernels(step: passes.Pass) -> passes.Pass:
    """`step`, after which the kernels that it no longer calls stay in the module, as in TVM."""

    def run(mod: IRModule, context: passes.PassContext) -> IRModule:
        result = step.apply(mod, context)
        return result.with_functions({name: f for name, f in mod.items() if name not in result})

    return passes.module_pass(run, step.info.opt_level, step.name)


def FoldConstant() -> passes.Pass:
    """Weft's `FoldConstant`, which leaves unused kernels to `DeadCodeElimination`."""
    tidy = passes.module_pass(lambda mod, _: without_dead_bindings(mod))
    return _keeping_kernels(followed_by(passes.FoldConstant(), tidy))


def RewriteDataflowReshape() -> passes.Pass:
    """Weft's `RewriteDataflowReshape`, which leaves unused kernels to `DeadCodeElimination`."""
    return _keeping_kernels(passes.RewriteDataflowReshape())


def _legalizing(name: str, *operators: str) -> passes.Pass:
    others = set(operator_names()).difference(operators)
    return passes.Sequential([LegalizeOps(skip_ops=others)], name=name)


def DispatchSortScan() -> passes.Pass:
    """Legalise the sorts and the scans, in the form that suits the current target."""
    return _legalizing("DispatchSortScan", "sort", "argsort", "topk", "cumsum", "cumprod")


def DispatchSampling() -> passes.Pass:
    """Legalise `multinomial_from_uniform`, in the form that suits the current target."""
    return _legalizing("DispatchSampling", "multinomial_from_uniform")


def FastMathTransform() -> passes.Pass:
    """Legalise the operators that TVM approximates here. Weft always uses vector polynomials."""
    return _legalizing("FastMathTransform", "exp", "erf", "tanh", "nn.softmax")


def RewriteCUDAGraph() -> passes.Pass:
    """Do nothing, as in TVM without "relax.backend.use_cuda_graph", an option that Weft refuses."""
    return passes.Sequential([], name="RewriteCUDAGraph")


def OOBChecker() -> passes.Pass:
    """A pass that raises an error for each access that is provably out of bounds."""

    def check(mod: IRModule, _: Any) -> IRModule:
        analysis.check_bounds(mod)
        return mod

    return passes.module_pass(check, 0, "tir.OOBChecker")


def verify_gpu_code(func: tir.PrimFunc, constraints: Mapping[str, int]) -> bool:
    """Whether each kernel that `func` launches stays within the limits that are named."""
    named = {
        key.replace("local_memory_per_block", "local_memory_per_thread"): limit
        for key, limit in constraints.items()
    }
    if unknown := sorted(named.keys() - DEFAULT_LIMITS.keys()):
        raise IRError(f"Weft verifies {', '.join(DEFAULT_LIMITS)}, but not {unknown[0]}")
    return fits_limits(func, dict.fromkeys(DEFAULT_LIMITS, sys.maxsize) | named)


def collect_call_map(module: IRModule) -> dict[GlobalVar, list[GlobalVar]]:
    """The functions that each function of a module refers to."""
    return {
        GlobalVar(name): [GlobalVar(each) for each in analysis.referenced_functions(func)]
        for name, func in module.items()
    }


def _made(names: str) -> list[passes.Pass]:
    return [getattr(passes, name)() for name in names.split()]


def library_dispatch_passes(target: Any) -> list[passes.Pass]:
    return [DispatchSampling(), DispatchSortScan()]


def legalize_passes(target: Any) -> list[passes.Pass]:
    return [LegalizeOps(), *_made("AnnotateTIROpPattern FoldConstant FuseOps FuseTIR")]


def dataflow_lower_passes(target: Any) -> list[passes.Pass]:
    return _made("RewriteDataflowReshape ToNonDataflow RemovePurityChecking CallTIRRewrite")


def finalize_passes(target: Any) -> list[passes.Pass]:
    return _made(
        "StaticPlanBlockMemory LowerAllocTensor KillAfterLastUse "
        "LowerRuntimeBuiltin ComputePrimValue VMShapeLower AttachGlobalSymbol"
    )
