"""TVM's paths for `meta_schedule`, as 0.23 and 0.26 spell them."""

from __future__ import annotations

from .path import Path, names_from

_ENTRY, _RECORDS, _SPACES = (f"compat.tuning.{n}" for n in ("entry_points", "records", "spaces"))
_MEASURING, _SEARCH, _DESIGN = "compat.tuning.measuring", "compat.tuning.search", "tune.design"
_DATABASES = names_from(
    _RECORDS,
    "Database JSONDatabase MemoryDatabase OrderedUnionDatabase PyDatabase ScheduleFnDatabase "
    "TuningRecord UnionDatabase Workload",
)
_BASES = (
    names_from(_DESIGN, "Mutator Postproc ScheduleRule")
    | names_from(_SEARCH, "MeasureCallback MeasureCandidate SearchStrategy")
    | names_from(_SPACES, "SpaceGenerator TuneContext")
)
_RULES = (
    "AddRFactor ApplyCustomRule AutoBind AutoInline CrossThreadReduction InlineConstantScalars "
    "MultiLevelTiling MultiLevelTilingWideVector MultiLevelTilingWithIntrin "
    "ParallelizeVectorizeUnroll RandomComputeLocation ReuseType ScheduleRule"
)
_POSTPROCESSORS = (
    "DisallowDynamicLoop Postproc RewriteCooperativeFetch RewriteParallelVectorizeUnroll "
    "RewriteReductionBlock RewriteTensorize RewriteUnboundBlock VerifyGPUCode"
)
_MUTATORS = (
    "MutateComputeLocation MutateParallel MutateThreadBinding MutateTileSize MutateUnroll Mutator"
)
_NAMES = {
    ".arg_info": names_from(_RECORDS, "ArgInfo=TensorInfo TensorInfo"),
    ".builder": names_from(_MEASURING, "BuilderInput BuilderResult LocalBuilder PyBuilder"),
    ".cost_model": names_from(_SEARCH, "PyCostModel RandomModel XGBModel"),
    ".database": _DATABASES | names_from(_RECORDS, "create"),
    ".measure_callback": names_from(
        _SEARCH,
        "AddToDatabase MeasureCallback PyMeasureCallback=MeasureCallback RemoveBuildArtifact "
        "UpdateCostModel",
    ),
    ".mutator": names_from(_DESIGN, _MUTATORS) | names_from(_SPACES, "PyMutator"),
    ".postproc": names_from(_DESIGN, _POSTPROCESSORS) | names_from(_SPACES, "PyPostproc"),
    ".runner": names_from(
        _MEASURING,
        "EvaluatorConfig LocalRunner PyRunner PyRunnerFuture=RunnerFuture RPCConfig RPCRunner "
        "RunnerFuture RunnerInput RunnerResult default_alloc_argument",
    ),
    ".schedule_rule": names_from(_DESIGN, _RULES) | names_from(_SPACES, "PyScheduleRule"),
    ".search_strategy": names_from(
        _SEARCH,
        "EvolutionarySearch MeasureCandidate PySearchStrategy ReplayFunc ReplayTrace "
        "SearchStrategy",
    ),
    ".space_generator": names_from(
        _SPACES, "PostOrderApply PySpaceGenerator ScheduleFn SpaceGenerator SpaceGeneratorUnion"
    ),
    ".task_scheduler": names_from(_SEARCH, "GradientBased RoundRobin"),
}
_TOP = Path(
    ("tune", _SPACES),
    names_from(
        _ENTRY,
        "ExtractedTask Profiler compile_relax compile_tir derived_object extract_tasks "
        "extracted_tasks_to_tune_contexts tune_relax tune_tasks tune_tir",
    )
    | _DATABASES
    | _BASES,
)
_PACKAGES = ("tvm.meta_schedule", "tvm.s_tir.meta_schedule")
_PASSES = Path(
    (),
    names_from(
        _ENTRY, "FewShotTuning MetaScheduleApplyDatabase MetaScheduleTuneIRMod MetaScheduleTuneTIR"
    ),
)

TUNING_PATHS = {
    **dict.fromkeys(_PACKAGES, _TOP),
    **{top + rest: Path((), names) for top in _PACKAGES for rest, names in _NAMES.items()},
    "tvm.relax.transform": _PASSES,
    "tvm.relax.transform.transform": _PASSES,
    "tvm.relax.transform.tuning_api": Path((), names_from("tune", "Choice Knob Trace")),
}
TUNING_SUBMODULES = {
    **dict.fromkeys(_PACKAGES, "relax_integration tir_integration tune tune_context utils"),
    **{f"{top}.runner": "config local_runner rpc_runner" for top in _PACKAGES},
}
_LACKING = {
    "feature_extractor": "Weft's cost model reads a schedule's decisions; write a PyCostModel",
    "postproc.RewriteLayout": "the default rules pack weights, and tuning searches their layouts",
    "schedule_rule.MultiLevelTilingTensorCore": "Weft generates no code for tensor cores",
}
TUNING_INSTEAD = {f"{top}.{name}": why for top in _PACKAGES for name, why in _LACKING.items()}
