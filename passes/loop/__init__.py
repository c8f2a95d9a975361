"""Loop passes, which lower blocks and schedules to flat buffers, vectors and plain loops.

Start with `pipeline.py`, which lists them in order. `rewriting.py` has their shared helpers, and
`unroll.py` is a short example. `devices/` has the passes for accelerators, and `optional/` those
that only users' own pipelines run.
"""

from typing import TYPE_CHECKING

from ...runtime.lazy_imports import lazy_imports

if TYPE_CHECKING:
    from ..safety.bounds import InsertBoundChecks, InstrumentBoundCheckers
    from ..safety.initialization import ClearAllocations, InitializeAllocations
    from ..safety.overlapping_arguments import SeparateCallArguments
    from ..safety.races import SerializeDependentLoops
    from .block_long_sums import BlockLongSums
    from .compact_buffers import CompactBufferAllocation
    from .devices.barriers import ThreadSync
    from .devices.cross_thread_reduction import LowerCrossThreadReduction
    from .devices.split_host_device import (
        AnnotateDeviceRegions,
        DecorateDeviceScope,
        SplitHostDevice,
    )
    from .devices.unify_threads import UnifyThreadBinding
    from .devices.verify_limits import VerifyGPUCode
    from .eliminate_tail_masks import FillSpareLanes
    from .flatten_buffers import FlattenBuffer, Simplify
    from .form_dot_products import FormDotProducts
    from .guard_subnormals import GuardSubnormals
    from .hoist_divisions import HoistDivisions
    from .lower_blocks import LowerOpaqueBlock
    from .mark_wrapping import MarkWrapping
    from .normalize_vector_loops import NormalizeVectorLoops
    from .optional.block_steps import (
        AnnotateIrregularLoop,
        CanonicalizeLoop,
        ConvertBlocksToOpaque,
        ConvertForLoopsToSerial,
        LowerInitBlock,
        LowerMatchBuffer,
    )
    from .optional.common_subexpr import CommonSubexprElim
    from .optional.device_steps import InjectVirtualThread, LowerThreadAllreduce
    from .optional.legalize_arithmetic import (
        BF16ComputeLegalize,
        BF16StorageLegalize,
        FP8ComputeLegalize,
        FP8StorageLegalize,
        LowerIntrin,
        RenormalizeSplitPattern,
    )
    from .optional.module_passes import (
        AnnotateEntryFunc,
        Apply,
        BindTarget,
        ConvertSSA,
        Filter,
        InlinePrivateFunctions,
    )
    from .optional.narrow_indices import ForceNarrowIndexToInt32, NarrowDataType
    from .optional.partition import LoopPartition
    from .optional.remove_hints import (
        RemoveAssume,
        RemoveStoreUndef,
        RewriteUnsafeSelect,
        SkipAssert,
    )
    from .optional.remove_no_op import RemoveNoOp
    from .optional.reuse_storage import StorageRewrite
    from .optional.software_pipeline import InjectDoubleBuffer, InjectSoftwarePipeline
    from .optional.unswitch import (
        HoistedConditionals,
        HoistedLetBindings,
        HoistExpression,
        HoistIfThenElse,
    )
    from .partition_vector_loops import PartitionVectorLoops
    from .pipeline import lower, lowering_passes, target_cpu
    from .place_allocations import PlanAndUpdateBufferAllocationLocation
    from .skip_masked_tiles import SkipMaskedTiles
    from .transpose_tiles import TransposeTiles
    from .unroll import UnrollLoop
    from .vectorize import VectorizeLoop
    from .version_tiles import VersionTiles

_EXPORTS = {
    "..safety.bounds": "InsertBoundChecks InstrumentBoundCheckers",
    "..safety.initialization": "ClearAllocations InitializeAllocations",
    "..safety.overlapping_arguments": "SeparateCallArguments",
    "..safety.races": "SerializeDependentLoops",
    ".block_long_sums": "BlockLongSums",
    ".compact_buffers": "CompactBufferAllocation",
    ".devices.barriers": "ThreadSync",
    ".devices.cross_thread_reduction": "LowerCrossThreadReduction",
    ".devices.split_host_device": "AnnotateDeviceRegions DecorateDeviceScope SplitHostDevice",
    ".devices.unify_threads": "UnifyThreadBinding",
    ".devices.verify_limits": "VerifyGPUCode",
    ".eliminate_tail_masks": "FillSpareLanes",
    ".flatten_buffers": "FlattenBuffer Simplify",
    ".form_dot_products": "FormDotProducts",
    ".guard_subnormals": "GuardSubnormals",
    ".hoist_divisions": "HoistDivisions",
    ".lower_blocks": "LowerOpaqueBlock",
    ".mark_wrapping": "MarkWrapping",
    ".normalize_vector_loops": "NormalizeVectorLoops",
    ".optional.block_steps": """AnnotateIrregularLoop CanonicalizeLoop ConvertBlocksToOpaque
        ConvertForLoopsToSerial LowerInitBlock LowerMatchBuffer""",
    ".optional.common_subexpr": "CommonSubexprElim",
    ".optional.device_steps": "InjectVirtualThread LowerThreadAllreduce",
    ".optional.legalize_arithmetic": """BF16ComputeLegalize BF16StorageLegalize FP8ComputeLegalize
        FP8StorageLegalize LowerIntrin RenormalizeSplitPattern""",
    ".optional.module_passes": """AnnotateEntryFunc Apply BindTarget ConvertSSA Filter
        InlinePrivateFunctions""",
    ".optional.narrow_indices": "ForceNarrowIndexToInt32 NarrowDataType",
    ".optional.partition": "LoopPartition",
    ".optional.remove_hints": "RemoveAssume RemoveStoreUndef RewriteUnsafeSelect SkipAssert",
    ".optional.remove_no_op": "RemoveNoOp",
    ".optional.reuse_storage": "StorageRewrite",
    ".optional.software_pipeline": "InjectDoubleBuffer InjectSoftwarePipeline",
    ".optional.unswitch": "HoistedConditionals HoistedLetBindings HoistExpression HoistIfThenElse",
    ".partition_vector_loops": "PartitionVectorLoops",
    ".pipeline": "lower lowering_passes target_cpu",
    ".place_allocations": "PlanAndUpdateBufferAllocationLocation",
    ".skip_masked_tiles": "SkipMaskedTiles",
    ".transpose_tiles": "TransposeTiles",
    ".unroll": "UnrollLoop",
    ".vectorize": "VectorizeLoop",
    ".version_tiles": "VersionTiles",
}
__getattr__, __dir__ = lazy_imports(__name__, _EXPORTS)

__all__ = [
    "AnnotateDeviceRegions",
    "AnnotateEntryFunc",
    "AnnotateIrregularLoop",
    "Apply",
    "BF16ComputeLegalize",
    "BF16StorageLegalize",
    "BindTarget",
    "BlockLongSums",
    "CanonicalizeLoop",
    "ClearAllocations",
    "CommonSubexprElim",
    "CompactBufferAllocation",
    "ConvertBlocksToOpaque",
    "ConvertForLoopsToSerial",
    "ConvertSSA",
    "DecorateDeviceScope",
    "FP8ComputeLegalize",
    "FP8StorageLegalize",
    "FillSpareLanes",
    "Filter",
    "FlattenBuffer",
    "ForceNarrowIndexToInt32",
    "FormDotProducts",
    "GuardSubnormals",
    "HoistDivisions",
    "HoistExpression",
    "HoistIfThenElse",
    "HoistedConditionals",
    "HoistedLetBindings",
    "InitializeAllocations",
    "InjectDoubleBuffer",
    "InjectSoftwarePipeline",
    "InjectVirtualThread",
    "InlinePrivateFunctions",
    "InsertBoundChecks",
    "InstrumentBoundCheckers",
    "LoopPartition",
    "LowerCrossThreadReduction",
    "LowerInitBlock",
    "LowerIntrin",
    "LowerMatchBuffer",
    "LowerOpaqueBlock",
    "LowerThreadAllreduce",
    "MarkWrapping",
    "NarrowDataType",
    "NormalizeVectorLoops",
    "PartitionVectorLoops",
    "PlanAndUpdateBufferAllocationLocation",
    "RemoveAssume",
    "RemoveNoOp",
    "RemoveStoreUndef",
    "RenormalizeSplitPattern",
    "RewriteUnsafeSelect",
    "SeparateCallArguments",
    "SerializeDependentLoops",
    "Simplify",
    "SkipAssert",
    "SkipMaskedTiles",
    "SplitHostDevice",
    "StorageRewrite",
    "ThreadSync",
    "TransposeTiles",
    "UnifyThreadBinding",
    "UnrollLoop",
    "VectorizeLoop",
    "VerifyGPUCode",
    "VersionTiles",
    "lower",
    "lowering_passes",
    "target_cpu",
]
