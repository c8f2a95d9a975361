"""Transform modules: the pass manager, instruments, the passes of both levels, and pipelines.

Start with `manager.py`, which defines a pass, and `pipelines.py`, which lists the passes in the
order in which they run. `graph/` has the passes over Relax, which are written with `rewriter.py` or
`patterns/`. `loop/` has those over TensorIR, `safety/` checks users' kernels, and `memory/` plans
memory. A pass that is exported here can be named in `weft opt`.
"""

from typing import TYPE_CHECKING

from ..runtime.lazy_imports import lazy_imports

if TYPE_CHECKING:
    from . import loop, patterns
    from .apply_default_schedule import ApplyDefaultSchedule
    from .apply_schedule_rules import ApplyScheduleRules, ScheduleRule
    from .apply_to_function import ApplyPassToFunction
    from .checking.quantization import quantization_report
    from .context import PassContext, PassInfo, PassInstrument, pass_instrument, register_config
    from .graph.algebraic.combine_parallel_matmul import CombineParallelMatmul
    from .graph.algebraic.decompose_norms import DecomposeOpsForInference, DecomposeOpsForTraining
    from .graph.algebraic.fold_batch_norm import FoldBatchnormToConv2D
    from .graph.algebraic.reassociate_matmul import (
        AdjustMatmulOrder,
        ExpandMatmulOfSum,
        ReorderPermuteDimsAfterConcat,
        ReorderTakeAfterMatmul,
    )
    from .graph.algebraic.winograd import RewriteWinograd
    from .graph.autodiff.gradient import Gradient
    from .graph.fusion.fuse_attention import FuseAttention
    from .graph.fusion.fuse_by_pattern import FuseOpsByPattern, FusionPattern, PatternCheckContext
    from .graph.fusion.fuse_fma import FuseFMA, RewriteFMA
    from .graph.fusion.fuse_ops import FuseOps
    from .graph.fusion.fuse_tir import FuseTIR
    from .graph.fusion.fuse_transpose_matmul import FuseTransposeMatmul
    from .graph.fusion.merge_composites import MergeCompositeFunctions
    from .graph.fusion.op_pattern import AnnotateTIROpPattern
    from .graph.interprocedural.bind_params import BindParams, BindSymbolicVars
    from .graph.interprocedural.inline_functions import InlinePrivateFunctions
    from .graph.interprocedural.lambda_lift import LambdaLift
    from .graph.interprocedural.module_interface import NormalizeGlobalVar, UpdateParamStructInfo
    from .graph.interprocedural.simplify_signatures import (
        ExpandTupleArguments,
        RemoveUnusedOutputs,
        RemoveUnusedParameters,
    )
    from .graph.layout.alter_op_impl import AlterOpImpl
    from .graph.layout.convert_layout import ConvertLayout
    from .graph.layout.prepack_weights import AttachAttrLayoutFreeBuffers, SplitLayoutRewritePreproc
    from .graph.layout.remove_redundant_transforms import (
        OptimizeLayoutTransform,
        RemoveRedundantReshape,
    )
    from .graph.lowering.in_place import DataflowUseInplaceCalls
    from .graph.lowering.legalize_ops import LegalizeOps
    from .graph.lowering.optional_steps import (
        ComputePrimValue,
        LowerAllocTensor,
        LowerRuntimeBuiltin,
    )
    from .graph.lowering.remove_purity import RemovePurityChecking
    from .graph.lowering.reshape_to_view import RewriteDataflowReshape
    from .graph.lowering.virtual_devices import RealizeVDevice, UpdateVDevice
    from .graph.parameters.lazy_outputs import LazySetOutput, LazyTransformParams
    from .graph.parameters.lift_params import LiftTransformParams
    from .graph.parameters.model_params import BundleModelParams, LazyGetInput
    from .graph.precision.fuse_quantized import FuseQuantizedOps
    from .graph.precision.mixed_precision import ToMixedPrecision
    from .graph.precision.quantize_weights import QuantizeMatmulInputs, QuantizeWeights
    from .graph.simplify.canonicalize import CanonicalizeBindings, Normalize
    from .graph.simplify.common_subexpr import EliminateCommonSubexpr
    from .graph.simplify.dataflow_blocks import ConvertToDataflow, ToNonDataflow
    from .graph.simplify.dead_code import DeadCodeElimination, RemoveUnusedFunctions
    from .graph.simplify.fold_constant import FoldConstant, FoldLayoutTransforms
    from .graph.simplify.kernel_sizes import SimplifyKernelSizes
    from .graph.simplify.merge_kernels import MergeSimilarKernels
    from .graph.simplify.simplify_ops import SimplifyOps
    from .graph.simplify.topological_sort import TopologicalSort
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
    "AttachAttrLayoutFreeBuffers",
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
    "FuseQuantizedOps",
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
    "MergeSimilarKernels",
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
    "QuantizeMatmulInputs",
    "QuantizeWeights",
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
    "SimplifyKernelSizes",
    "SimplifyOps",
    "SplitLayoutRewritePreproc",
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
    "quantization_report",
    "register_config",
    "register_pipeline",
    "visitor",
]

_EXPORTS = {
    ".": "loop patterns",
    ".apply_default_schedule": "ApplyDefaultSchedule",
    ".apply_schedule_rules": "ApplyScheduleRules ScheduleRule",
    ".apply_to_function": "ApplyPassToFunction",
    ".checking.quantization": "quantization_report",
    ".context": "PassContext PassInfo PassInstrument pass_instrument register_config",
    ".graph.algebraic.combine_parallel_matmul": "CombineParallelMatmul",
    ".graph.algebraic.decompose_norms": "DecomposeOpsForInference DecomposeOpsForTraining",
    ".graph.algebraic.fold_batch_norm": "FoldBatchnormToConv2D",
    ".graph.algebraic.reassociate_matmul": """AdjustMatmulOrder ExpandMatmulOfSum
        ReorderPermuteDimsAfterConcat ReorderTakeAfterMatmul""",
    ".graph.algebraic.winograd": "RewriteWinograd",
    ".graph.autodiff.gradient": "Gradient",
    ".graph.fusion.fuse_attention": "FuseAttention",
    ".graph.fusion.fuse_by_pattern": "FuseOpsByPattern FusionPattern PatternCheckContext",
    ".graph.fusion.fuse_fma": "FuseFMA RewriteFMA",
    ".graph.fusion.fuse_ops": "FuseOps",
    ".graph.fusion.fuse_tir": "FuseTIR",
    ".graph.fusion.fuse_transpose_matmul": "FuseTransposeMatmul",
    ".graph.fusion.merge_composites": "MergeCompositeFunctions",
    ".graph.fusion.op_pattern": "AnnotateTIROpPattern",
    ".graph.interprocedural.bind_params": "BindParams BindSymbolicVars",
    ".graph.interprocedural.inline_functions": "InlinePrivateFunctions",
    ".graph.interprocedural.lambda_lift": "LambdaLift",
    ".graph.interprocedural.module_interface": "NormalizeGlobalVar UpdateParamStructInfo",
    ".graph.interprocedural.simplify_signatures": """ExpandTupleArguments RemoveUnusedOutputs
        RemoveUnusedParameters""",
    ".graph.layout.alter_op_impl": "AlterOpImpl",
    ".graph.layout.convert_layout": "ConvertLayout",
    ".graph.layout.prepack_weights": "AttachAttrLayoutFreeBuffers SplitLayoutRewritePreproc",
    ".graph.layout.remove_redundant_transforms": "OptimizeLayoutTransform RemoveRedundantReshape",
    ".graph.lowering.in_place": "DataflowUseInplaceCalls",
    ".graph.lowering.legalize_ops": "LegalizeOps",
    ".graph.lowering.optional_steps": "ComputePrimValue LowerAllocTensor LowerRuntimeBuiltin",
    ".graph.lowering.remove_purity": "RemovePurityChecking",
    ".graph.lowering.reshape_to_view": "RewriteDataflowReshape",
    ".graph.lowering.virtual_devices": "RealizeVDevice UpdateVDevice",
    ".graph.parameters.lazy_outputs": "LazySetOutput LazyTransformParams",
    ".graph.parameters.lift_params": "LiftTransformParams",
    ".graph.parameters.model_params": "BundleModelParams LazyGetInput",
    ".graph.precision.fuse_quantized": "FuseQuantizedOps",
    ".graph.precision.mixed_precision": "ToMixedPrecision",
    ".graph.precision.quantize_weights": "QuantizeMatmulInputs QuantizeWeights",
    ".graph.simplify.canonicalize": "CanonicalizeBindings Normalize",
    ".graph.simplify.common_subexpr": "EliminateCommonSubexpr",
    ".graph.simplify.dataflow_blocks": "ConvertToDataflow ToNonDataflow",
    ".graph.simplify.dead_code": "DeadCodeElimination RemoveUnusedFunctions",
    ".graph.simplify.fold_constant": "FoldConstant FoldLayoutTransforms",
    ".graph.simplify.kernel_sizes": "SimplifyKernelSizes",
    ".graph.simplify.merge_kernels": "MergeSimilarKernels",
    ".graph.simplify.simplify_ops": "SimplifyOps",
    ".graph.simplify.topological_sort": "TopologicalSort",
    ".instruments": """DumpIR PassPrintingInstrument PassTimingInstrument PrintAfterAll
        PrintBeforeAll PrintChanged WellFormedInstrument""",
    ".manager": """DataflowBlockPass FunctionPass ModulePass Pass PrimFuncPass Sequential
        dataflowblock_pass function_pass module_pass prim_func_pass""",
    ".memory": """AttachGlobalSymbol CallTIRRewrite KillAfterLastUse StaticPlanBlockMemory
        VMBuiltinLower VMShapeLower""",
    ".nested_msg": "NestedMsg",
    ".pipeline_text": "parse_pipeline",
    ".pipelines": "get_pipeline register_pipeline",
    ".reproducer": "CrashReproducer",
    ".rewriter": "BindingRewriter",
    ".safety.initialization": "InitializeOutputs",
    ".safety.pipeline": "LegalizeUserOperators",
    ".stmt_visitors": "PyStmtExprMutator PyStmtExprVisitor mutator post_order_visit visitor",
    ".visitors": "PyExprMutator PyExprVisitor",
}
__getattr__, __dir__ = lazy_imports(__name__, _EXPORTS)
