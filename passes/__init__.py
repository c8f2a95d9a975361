"""Transform modules: the pass manager, instruments, the passes of both levels, and pipelines."""

from typing import TYPE_CHECKING

from ..runtime.lazy_exports import lazy_exports

if TYPE_CHECKING:
    from . import loop, patterns
    from .context import PassContext, PassInfo, PassInstrument, pass_instrument, register_config
    from .graph.batch_norm import DecomposeOpsForInference, FoldBatchnormToConv2D
    from .graph.bind import BindParams, BindSymbolicVars
    from .graph.canonicalize import CanonicalizeBindings, Normalize
    from .graph.common_subexpr import EliminateCommonSubexpr
    from .graph.convert_layout import ConvertLayout
    from .graph.dataflow import ConvertToDataflow, ToNonDataflow
    from .graph.dead_code import DeadCodeElimination, RemoveUnusedFunctions
    from .graph.fma import FuseFMA, RewriteFMA
    from .graph.fold_constant import FoldConstant, FoldLayoutTransforms
    from .graph.fuse_attention import FuseAttention
    from .graph.fuse_by_pattern import FuseOpsByPattern, FusionPattern, PatternCheckContext
    from .graph.fuse_ops import FuseOps
    from .graph.fuse_tir import FuseTIR
    from .graph.gradient import Gradient
    from .graph.lambda_lift import LambdaLift
    from .graph.legalize_ops import LegalizeOps
    from .graph.lift_params import LiftTransformParams
    from .graph.merge_composites import MergeCompositeFunctions
    from .graph.op_pattern import AnnotateTIROpPattern
    from .graph.parallel_matmul import CombineParallelMatmul
    from .graph.purity import RemovePurityChecking
    from .graph.reshape_views import RewriteDataflowReshape
    from .graph.simplify_ops import SimplifyOps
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
    from .scheduling import ApplyDefaultSchedule
    from .stmt_visitors import (
        PyStmtExprMutator,
        PyStmtExprVisitor,
        mutator,
        post_order_visit,
        visitor,
    )
    from .visitors import PyExprMutator, PyExprVisitor

__all__ = [
    "AnnotateTIROpPattern",
    "ApplyDefaultSchedule",
    "AttachGlobalSymbol",
    "BindParams",
    "BindSymbolicVars",
    "BindingRewriter",
    "CallTIRRewrite",
    "CanonicalizeBindings",
    "CombineParallelMatmul",
    "ConvertLayout",
    "ConvertToDataflow",
    "CrashReproducer",
    "DataflowBlockPass",
    "DeadCodeElimination",
    "DecomposeOpsForInference",
    "DumpIR",
    "EliminateCommonSubexpr",
    "FoldBatchnormToConv2D",
    "FoldConstant",
    "FoldLayoutTransforms",
    "FunctionPass",
    "FuseAttention",
    "FuseFMA",
    "FuseOps",
    "FuseOpsByPattern",
    "FuseTIR",
    "FusionPattern",
    "Gradient",
    "KillAfterLastUse",
    "LambdaLift",
    "LegalizeOps",
    "LiftTransformParams",
    "MergeCompositeFunctions",
    "ModulePass",
    "NestedMsg",
    "Normalize",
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
    "RemovePurityChecking",
    "RemoveUnusedFunctions",
    "RewriteDataflowReshape",
    "RewriteFMA",
    "RewriteWinograd",
    "Sequential",
    "SimplifyOps",
    "StaticPlanBlockMemory",
    "ToNonDataflow",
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
