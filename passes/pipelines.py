"""The named pipelines, including the default one that `weft.compile` runs."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from ..ir import Diagnostic, IRModule, as_target
from ..ir.diagnostic import did_you_mean
from ..ir.target import TargetLike
from .catalog import check_options, takes_target
from .context import PassContext, PassError, PassInfo
from .manager import Pass, Sequential, make_pass

PHASES = ("start", "before_legalize", "before_fusion", "after_fusion", "after_schedule", "end")
"""Where the option "relax.add_pass", a list of `(phase, pass)`, can add to a pipeline."""


Steps = list[Pass | str]
"""A list of passes and of phase names. A context may add its own passes at each phase."""


class Pipeline(Pass):
    """A pipeline whose steps are computed for each run, since they depend on the context."""

    info = PassInfo(0, "_pipeline")
    runs_others = True

    def __init__(self, list_steps: Callable[[], Steps], is_complete: bool = False) -> None:
        self._list_steps = list_steps
        self.is_complete = is_complete
        """Whether its result is ready for code generation."""

    @property
    def passes(self) -> list[Pass]:
        """The passes under the current context, in order."""
        added = _added_passes(PassContext.current())
        steps = self._list_steps()
        return [
            each for step in steps for each in ([step] if isinstance(step, Pass) else added[step])
        ]

    def apply(self, mod: IRModule, ctx: PassContext) -> IRModule:
        return Sequential(self.passes).apply(mod, ctx)


def is_complete(pipeline: object) -> bool:
    """Whether `pipeline` ends with a pipeline whose result is ready for code generation."""
    while isinstance(pipeline, Sequential) and pipeline.passes:
        pipeline = pipeline.passes[-1]
    return isinstance(pipeline, Pipeline) and pipeline.is_complete


def _added_passes(ctx: PassContext) -> dict[str, list[Pass]]:
    added: dict[str, list[Pass]] = {phase: [] for phase in PHASES}
    for entry in ctx.config.get("relax.add_pass", ()):
        match entry:
            case (str() as phase, Pass() as extra) if phase in added:
                added[phase].append(extra)
            case _:
                message = f'"relax.add_pass" holds pairs of a phase and a pass, not {entry!r}'
                raise PassError(Diagnostic(message, help=f"the phases: {', '.join(PHASES)}"))
    return added


def _made(*names: str) -> Iterator[Pass]:
    return map(make_pass, names)


def _legalizing(target: TargetLike | None, **options: Any) -> Pass:
    chosen = {} if target is None else {"target": as_target(target)}
    return make_pass("LegalizeOps", **options, **chosen)


def zero_pipeline(enable_warning: bool = False, target: TargetLike | None = None) -> Pass:
    """Only legalise and fuse. The resulting kernels have no schedules yet."""
    return Pipeline(
        lambda: [
            "start",
            "before_legalize",
            _legalizing(target, enable_warning=enable_warning),
            *_made("AnnotateTIROpPattern", "FoldConstant"),
            "before_fusion",
            *_made("FuseOps", "FuseTIR"),
            "after_fusion",
            "end",
        ]
    )


def _safety_steps(target: TargetLike | None) -> tuple[Steps, Steps]:
    """The steps that make users' kernels safe: those that come first, and before legalisation.

    All other kernels come from Weft's own operators. There are no such steps without a target.
    """
    from .safety.pipeline import is_checked, safety_passes

    if target is None or not is_checked():
        return [], []
    return [*safety_passes(target)], [make_pass("LegalizeUserOperators", target=as_target(target))]


def _fusion_steps(
    target: TargetLike | None = None, safe_on: TargetLike | None = None, weights_apart: bool = False
) -> Steps:
    """With `weights_apart`, the result is ready for `LiftTransformParams`."""
    at_start, before_legalizing = _safety_steps(safe_on)
    legalizing = {"skip_ops": ["builtin.stop_lift_params"]} if weights_apart else {}
    fusing = {"weights_apart": True} if weights_apart else {}
    wants_winograd = PassContext.current().config.get("relax.conv2d.winograd")
    return [
        "start",
        *at_start,
        *_made("LambdaLift", "ConvertToDataflow"),
        make_pass("CanonicalizeBindings", remove_unused=True),
        *_made("FoldConstant", "FuseQuantizedOps", "FoldBatchnormToConv2D"),
        *_made("SimplifyOps", "FuseAttention"),
        *_made("ConvertLayout", "SimplifyOps", "EliminateCommonSubexpr", "FoldConstant"),
        *(_made("RewriteWinograd") if wants_winograd else ()),
        "before_legalize",
        *before_legalizing,
        _legalizing(target, **legalizing),
        make_pass("AnnotateTIROpPattern"),
        # Make views first, since a reshape fused into a kernel would put divisions in its indices.
        make_pass("RewriteDataflowReshape", outputs=True),
        "before_fusion",
        make_pass("FuseOps", absorb_transposes=True, **fusing),
        *_made("FuseTIR", "DeadCodeElimination"),
        "after_fusion",
    ]


def fuse_pipeline(target: TargetLike | None = None) -> Pass:
    """The first half of "default_build": optimise the graph, legalise it and fuse it.

    Args:
        target: What the kernels will run on, which `LegalizeOps` takes into account.
    """
    return Pipeline(lambda: _fusion_steps(target))


def pack_params_pipeline(target: TargetLike = "llvm", shared_transform: bool = False) -> Pass:
    """Fuse and schedule, and move all work on the weights, packing included, into a function.

    The weights are the parameters after a function's "num_input". The result is a module for
    `weft.compile`, with the functions that `LiftTransformParams` describes.

    Args:
        target: The target that the result will be compiled for.
        shared_transform: Whether all functions take the same weights, from one `transform_params`.
    """
    return Pipeline(lambda: _packing_steps(target, shared_transform))


def _packing_steps(target: TargetLike, shared_transform: bool) -> Steps:
    schedule = make_pass("ApplyDefaultSchedule", target=as_target(target), pack_params=True)
    lift = make_pass("LiftTransformParams", shared_transform=shared_transform, only_common=False)
    return [*_fusion_steps(target, target, weights_apart=True), schedule, "after_schedule", lift]


def _lowering_steps(target: TargetLike) -> Steps:
    from .loop import lowering_passes
    from .memory import memory_passes

    # A user's pass may have added or changed any kernel since the first steps made them safe.
    added = _added_passes(PassContext.current())
    again = _safety_steps(target)[0] if any(added[phase] for phase in PHASES[1:-1]) else []
    return [
        *([*again, _legalizing(target)] if again else []),
        *lowering_passes(as_target(target)),
        *_made("ToNonDataflow", "RemovePurityChecking"),
        *memory_passes(),
        "end",
    ]


def _building_steps(target: TargetLike, safe_on: TargetLike | None) -> Steps:
    schedule = make_pass("ApplyDefaultSchedule", target=as_target(target))
    scheduling: Steps = [schedule, make_pass("FoldLayoutTransforms"), "after_schedule"]
    cheaper = _made("SimplifyKernelSizes", "MergeSimilarKernels")
    return [*_fusion_steps(target, safe_on), *cheaper, *scheduling, *_lowering_steps(target)]


def default_build_pipeline(target: TargetLike = "llvm") -> Pass:
    """The passes that `weft.compile` runs before code generation, on a module at any stage."""
    return Pipeline(lambda: _building_steps(target, target), is_complete=True)


def prepare_params_pipeline(target: TargetLike = "llvm") -> Pass:
    """ "default_build" for a model whose functions all take the same weights as parameters.

    It adds `transform_params`, which does all work on the weights, packing included. The functions
    take its results in the place of the weights.
    """
    return Pipeline(
        lambda: [*_packing_steps(target, True), *_building_steps(target, None)], is_complete=True
    )


def plain_pipeline(target: TargetLike = "llvm") -> Pass:
    """Only what code generation needs: no graph optimisation, no fusion and no schedules."""

    def steps() -> Steps:
        at_start, before_legalizing = _safety_steps(target)
        first = *_made("LambdaLift", "FoldLayoutTransforms"), *before_legalizing
        return ["start", *at_start, *first, make_pass("LegalizeOps"), *_lowering_steps(target)]

    return Pipeline(steps, is_complete=True)


PIPELINES: dict[str, Callable[..., Pass]] = {
    "zero": zero_pipeline,
    "fuse": fuse_pipeline,
    "pack_params": pack_params_pipeline,
    "prepare_params": prepare_params_pipeline,
    "plain": plain_pipeline,
    "default_build": default_build_pipeline,
    "default": default_build_pipeline,
}


def register_pipeline(name: str) -> Callable[[Callable[..., Pass]], Callable[..., Pass]]:
    """Make a decorator that registers a function which returns a pass, for `get_pipeline`.

    Args:
        name: The pipeline's name. `weft.compile` and `weft opt` accept it too.

    Examples:
        >>> @passes.register_pipeline("example_tidy")
        ... def tidy():
        ...     return passes.Sequential([passes.SimplifyOps(), passes.DeadCodeElimination()])
        >>> list(passes.get_pipeline("example_tidy")(Layer))
        ['main']
    """

    def register(factory: Callable[..., Pass]) -> Callable[..., Pass]:
        if PIPELINES.setdefault(name, factory) is not factory:
            raise PassError(f"there is a pipeline called `{name}` already")
        return factory

    return register


def get_pipeline(name: str = "zero", /, **options: Any) -> Pass:
    """Return a named pipeline as a pass.

    Args:
        name: "zero", "fuse", "default_build", "pack_params", "prepare_params", "plain", or a name
            given to `register_pipeline`.
        **options: The pipeline's arguments. Every pipeline accepts `target`.

    Raises:
        PassError: If there is no such pipeline, or it does not take one of the options.

    Examples:
        >>> sorted(passes.get_pipeline("fuse")(Layer))
        ['fused_permute_dims_matmul_relu', 'main']
    """
    if name not in PIPELINES:
        hint = did_you_mean(str(name), PIPELINES) or f"there are: {', '.join(PIPELINES)}"
        raise PassError(Diagnostic(f"there is no pipeline called `{name}`", help=hint))
    factory = PIPELINES[name]
    if not takes_target(factory):
        options.pop("target", None)
    check_options(name, factory, options)
    return factory(**options)
