"""TVM's paths for passes, analyses, schedules and `dlight`, as 0.23 and 0.26 spell them."""

from __future__ import annotations

from .path import Path, names_from

_MANAGER = Path(
    (),
    names_from(
        "passes",
        "ApplyPassToFunction ModulePass Pass PassInfo Sequential module_pass register_config",
    )
    | names_from("compat.pass_steps", "PassContext")
    | names_from("compat.build_api", "PrintIR"),
)
_GRAPH_PASSES = Path(
    ("passes",),
    names_from("passes", "UpdateParamType=UpdateParamStructInfo")
    | names_from(
        "compat.pass_steps",
        "ConvertToDataflow EliminateCommonSubexpr ExpandTupleArguments FastMathTransform "
        "FoldConstant Gradient InlinePrivateFunctions LegalizeOps LiftTransformParams "
        "RemoveUnusedOutputs RewriteCUDAGraph RewriteDataflowReshape",
    )
    | names_from("compat.layouts", "ConvertLayout")
    | names_from("compat.memory_plan", "StaticPlanBlockMemory")
    | names_from("codegen.external", "RunCodegen")
    | names_from("nn", "AttachExternModules")
    | names_from("tune", "MetaScheduleApplyDatabase MetaScheduleTuneIRMod MetaScheduleTuneTIR"),
)
_LOOP_PASSES = Path(
    ("passes.loop",),
    names_from("passes", "PrimFuncPass prim_func_pass")
    | names_from("compat.loop_steps", "FlattenBuffer HoistExpression HoistIfThenElse")
    | names_from("compat.loop_steps", "LowerOpaqueBlock UnrollLoop")
    | names_from("compat.simplify", "Simplify StmtSimplify=Simplify")
    | names_from("passes.loop.optional.common_subexpr", "CommonSubexprElimTIR=CommonSubexprElim")
    | names_from("passes.loop", "LiftThreadBinding=UnifyThreadBinding")
    | names_from("compat.dlight", "DefaultGPUSchedule=ApplyDefaultSchedule"),
)
_SCHEDULE = Path(("schedule",), names_from("schedule", "SBlockRV=BlockRV"))
_KERNEL_ANALYSES = Path(
    ("analysis",),
    names_from("analysis.kernel_costs", "find_anchor_sblock=find_anchor_block")
    | names_from(
        "analysis.kernel_structure",
        "get_sblock_access_region=get_block_access_region "
        "get_sblock_read_write_region=get_block_read_write_region",
    )
    | names_from("compat.nodes.structural_equal", "expr_deep_equal verify_well_formed")
    | names_from("compat.pass_steps", "OOBChecker verify_gpu_code"),
)
_INTRINSICS = Path(("compat.tensor_intrinsics",))
_KERNEL_PATHS = {
    ".analysis": _KERNEL_ANALYSES,
    ".analysis.analysis": _KERNEL_ANALYSES,
    ".schedule": _SCHEDULE,
    ".schedule.analysis": Path((), names_from("schedule", "has_block is_output_block")),
    ".schedule.schedule": _SCHEDULE,
    ".schedule.testing": Path(("schedule.testing",)),
    ".schedule.trace": Path((), names_from("schedule", "Trace")),
    ".schedule.transform": Path((), names_from("schedule", "tile_with_tensor_intrin")),
    **{f".tensor_intrin{rest}": _INTRINSICS for rest in ("", ".arm_cpu", ".x86")},
    ".transform": _LOOP_PASSES,
    ".transform.transform": _LOOP_PASSES,
}

_RULE = names_from("passes", "ScheduleRule")
_APPLY = names_from("compat.dlight", "ApplyDefaultSchedule")
_INLINING = names_from("schedule", "try_inline try_inline_contiguous_spatial")
_UTILITIES = names_from("compat.dlight", "get_bytes get_extent")
_BLOCKS = names_from(
    "schedule",
    "BlockInfo IterInfo SBlockInfo=BlockInfo get_block_info get_sblock_info=get_block_info "
    "normalize_prim_func",
) | names_from("compat.dlight", "get_root_block")
_DEFAULT_RULES = "Fallback GEMV GeneralReduction LowBatchGEMV Matmul RMSNorm Reduction Transpose"
_DLIGHT_PATHS = {
    "": Path((), _RULE | _APPLY | _INLINING | _BLOCKS),
    ".analysis": Path((), _BLOCKS),
    ".analysis.common_analysis": Path((), _BLOCKS),
    ".base": Path((), _RULE | _APPLY | _INLINING | _UTILITIES),
    ".base.common_schedules": Path((), _INLINING),
    ".base.schedule_rule": Path((), _RULE),
    ".base.transform": Path((), _APPLY),
    ".base.utils": Path((), _UTILITIES),
    ".cpu": Path((), names_from("compat.dlight", _DEFAULT_RULES)),
    ".gpu": Path((), names_from("compat.dlight", _DEFAULT_RULES)),
}

PASS_PATHS = {
    "tvm.ir.analysis": Path((), names_from("compat.pass_steps", "collect_call_map")),
    "tvm.ir.transform": _MANAGER,
    "tvm.transform": _MANAGER,
    "tvm.relax.backend": Path(
        ("codegen.external",), names_from("compat.pass_steps", "DispatchSampling DispatchSortScan")
    ),
    "tvm.relax.pipeline": Path(
        (),
        names_from("passes", "get_pipeline register_pipeline")
        | names_from("compat.build_api", "get_default_pipeline zero_pipeline")
        | names_from(
            "compat.pass_steps",
            "dataflow_lower_passes finalize_passes legalize_passes library_dispatch_passes",
        ),
    ),
    "tvm.relax.transform": _GRAPH_PASSES,
    "tvm.relax.transform.transform": _GRAPH_PASSES,
    **{
        f"tvm.{level}{rest}": row
        for level in ("tir", "tirx", "s_tir")
        for rest, row in _KERNEL_PATHS.items()
    },
    **{
        f"{package}.dlight{rest}": row
        for package in ("tvm", "tvm.s_tir")
        for rest, row in _DLIGHT_PATHS.items()
    },
}

_CODE_GENERATION = (
    "CombineContextCall ExtractPrimFuncConstants InjectPermutedLayout LowerAutoCopy "
    "LowerDeviceKernelLaunch LowerDeviceStorageAccessInfo LowerTVMBuiltin MakePackedAPI "
    "MakeUnpackedAPI ManifestSharedMemoryLocalStage MergeSharedMemoryAllocations "
    "PointerValueTypeRewrite"
)
_LOOP_STEPS = {
    _CODE_GENERATION: "`tvm.compile` lowers a kernel without this step",
    "InjectRollingBuffer": "use the schedule's `rolling_buffer`",
    "InstrumentProfileIntrinsics": "the VM's `profile` times each kernel",
    "ReduceBranchingThroughOvercompute UseAssumeToReduceBranches": "`FillSpareLanes` drops masks",
    "RemoveWeightLayoutRewriteBlock": "use relax.transform.SplitLayoutRewritePreproc",
}
PASS_INSTEAD = {
    "tvm.relax.transform.SpecializePrimFuncBasedOnCallSite": "a graph's tensors have no textures",
    "tvm.relax.transform.AllocateWorkspace": "an offloaded function allocates its own workspace",
    "tvm.relax.transform.legalize_ops": "give LegalizeOps a `customize_legalize_map`",
    **{
        f"tvm.{level}.transform.{name}": advice
        for level in ("tir", "tirx", "s_tir")
        for names, advice in _LOOP_STEPS.items()
        for name in names.split()
    },
}
"""What to do instead of the steps that only TVM's own code generators need."""
