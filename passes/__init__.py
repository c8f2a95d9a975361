"""Transform modules: the pass manager, instruments, the passes of both levels, and pipelines."""

from typing import TYPE_CHECKING

from ..runtime.lazy_exports import lazy_exports

if TYPE_CHECKING:
    from . import loop, patterns
    from .context import PassContext, PassInfo, PassInstrument, pass_instrument, register_config
    from .graph.alter_kernels import AlterOpImpl
    from .graph.batch_norm import FoldBatchnormToConv2D
    from .graph.bind import BindParams, BindSymbolicVars
    from .graph.canonicalize import CanonicalizeBindings, Normalize
    from .graph.common_subexpr import EliminateCommonSubexpr
    from .graph.convert_layout import ConvertLayout
    from .graph.dataflow import ConvertToDataflow, ToNonDataflow
    from .graph.dead_code import DeadCodeElimination, RemoveUnusedFunctions
    from .graph.decompose import DecomposeOpsForInference, DecomposeOpsForTraining
    from .graph.explicit_steps import ComputePrimValue, LowerAllocTensor, LowerRuntimeBuiltin
    from .graph.fma import FuseFMA, RewriteFMA
    from .graph.fold_constant import FoldConstant, FoldLayoutTransforms
    from .graph.fuse_attention import FuseAttention
    from .graph.fuse_by_pattern import FuseOpsByPattern, FusionPattern, PatternCheckContext
    from .graph.fuse_ops import FuseOps
    from .graph.fuse_tir import FuseTIR
    from .graph.gradient import Gradient
    from .graph.in_place import DataflowUseInplaceCalls
    from .graph.inline_functions import InlinePrivateFunctions
    from .graph.lambda_lift import LambdaLift
    from .graph.lazy_outputs import LazySetOutput, LazyTransformParams
    from .graph.legalize_ops import LegalizeOps
    from .graph.lift_params import LiftTransformParams
    from .graph.matmul_algebra import (
        AdjustMatmulOrder,
        ExpandMatmulOfSum,
        ReorderPermuteDimsAfterConcat,
        ReorderTakeAfterMatmul,
    )
    from .graph.merge_composites import MergeCompositeFunctions
    from .graph.mixed_precision import ToMixedPrecision
    from .graph.module_interface import NormalizeGlobalVar, UpdateParamStructInfo
    from .graph.op_pattern import AnnotateTIROpPattern
    from .graph.parallel_matmul import CombineParallelMatmul
    from .graph.private_signatures import (
        ExpandTupleArguments,
        RemoveUnusedOutputs,
        RemoveUnusedParameters,
    )
    from .graph.purity import RemovePurityChecking
    from .graph.redundant_moves import OptimizeLayoutTransform, RemoveRedundantReshape
    from .graph.reshape_views import RewriteDataflowReshape
    from .graph.simplify_ops import SimplifyOps
    from .graph.topological_sort import TopologicalSort
    from .graph.transpose_matmul import FuseTransposeMatmul
    from .graph.virtual_devices import RealizeVDevice, UpdateVDevice
    from .graph.weights import BundleModelParams, LazyGetInput
    from .graph.winograd import RewriteWinograd
    from .instruments import (
        DumpIR,
        PassPrintingInstrument,
        PassTimingInstrument,
        PrintAfterAll,
        PrintBeforeAll,
        PrintChanged,
        WellFormedInstrument,
    )
    from .manager import (
        DataflowBlockPass,
        FunctionPass,
        ModulePass,
        Pass,
        PrimFuncPass,
        Sequential,
        dataflowblock_pass,
        function_pass,
        module_pass,
        prim_func_pass,
    )
    from .memory import (
        AttachGlobalSymbol,
        CallTIRRewrite,
        KillAfterLastUse,
        StaticPlanBlockMemory,
        VMBuiltinLower,
        VMShapeLower,
    )
    from .nested_msg import NestedMsg
    from .pipeline_text import parse_pipeline
    from .pipelines import get_pipeline, register_pipeline
    from .reproducer import CrashReproducer
    from .rewriter import BindingRewriter
    from .safety.initialization import InitializeOutputs
    from .safety.pipeline import LegalizeUserOperators
    from .schedule_rules import ApplyScheduleRules, ScheduleRule
    from .scheduling import ApplyDefaultSchedule
    from .selection import ApplyPassToFunction
    from .stmt_visitors import (
        PyStmtExprMutator,
        PyStmtExprVisitor,
        mutator,
        post_order_visit,
        visitor,
    )
    from .visitors import PyExprMutator, PyExprVisitor

__all__ = [
    "AdjustMatmulOrder",
    "AlterOpImpl",
    "AnnotateTIROpPattern",
    "ApplyDefaultSchedule",
    "ApplyPassToFunction",
    "ApplyScheduleRules",
    "AttachGlobalSymbol",
    "BindParams",
    "BindSymbolicVars",
    "BindingRewriter",
    "BundleModelParams",
    "CallTIRRewrite",
    "CanonicalizeBindings",
    "CombineParallelMatmul",
    "ComputePrimValue",
    "ConvertLayout",
    "ConvertToDataflow",
    "CrashReproducer",
    "DataflowBlockPass",
    "DataflowUseInplaceCalls",
    "DeadCodeElimination",
    "DecomposeOpsForInference",
    "DecomposeOpsForTraining",
    "DumpIR",
    "EliminateCommonSubexpr",
    "ExpandMatmulOfSum",
    "ExpandTupleArguments",
    "FoldBatchnormToConv2D",
    "FoldConstant",
    "FoldLayoutTransforms",
    "FunctionPass",
    "FuseAttention",
    "FuseFMA",
    "FuseOps",
    "FuseOpsByPattern",
    "FuseTIR",
    "FuseTransposeMatmul",
    "FusionPattern",
    "Gradient",
    "InitializeOutputs",
    "InlinePrivateFunctions",
    "KillAfterLastUse",
    "LambdaLift",
    "LazyGetInput",
    "LazySetOutput",
    "LazyTransformParams",
    "LegalizeOps",
    "LegalizeUserOperators",
    "LiftTransformParams",
    "LowerAllocTensor",
    "LowerRuntimeBuiltin",
    "MergeCompositeFunctions",
    "ModulePass",
    "NestedMsg",
    "Normalize",
    "NormalizeGlobalVar",
    "OptimizeLayoutTransform",
    "Pass",
    "PassContext",
    "PassInfo",
    "PassInstrument",
    "PassPrintingInstrument",
    "PassTimingInstrument",
    "PatternCheckContext",
    "PrimFuncPass",
    "PrintAfterAll",
    "PrintBeforeAll",
    "PrintChanged",
    "PyExprMutator",
    "PyExprVisitor",
    "PyStmtExprMutator",
    "PyStmtExprVisitor",
    "RealizeVDevice",
    "RemovePurityChecking",
    "RemoveRedundantReshape",
    "RemoveUnusedFunctions",
    "RemoveUnusedOutputs",
    "RemoveUnusedParameters",
    "ReorderPermuteDimsAfterConcat",
    "ReorderTakeAfterMatmul",
    "RewriteDataflowReshape",
    "RewriteFMA",
    "RewriteWinograd",
    "ScheduleRule",
    "Sequential",
    "SimplifyOps",
    "StaticPlanBlockMemory",
    "ToMixedPrecision",
    "ToNonDataflow",
    "TopologicalSort",
    "UpdateParamStructInfo",
    "UpdateVDevice",
    "VMBuiltinLower",
    "VMShapeLower",
    "WellFormedInstrument",
    "dataflowblock_pass",
    "function_pass",
    "get_pipeline",
    "loop",
    "module_pass",
    "mutator",
    "parse_pipeline",
    "pass_instrument",
    "patterns",
    "post_order_visit",
    "prim_func_pass",
    "register_config",
    "register_pipeline",
    "visitor",
]

__getattr__, __dir__ = lazy_exports(__name__)
