"""Loop passes: from blocks and schedules to flat buffers, vectors and plain loops."""

from typing import TYPE_CHECKING

from ...runtime.lazy_exports import lazy_exports

if TYPE_CHECKING:
    from ..safety.bounds import InsertBoundChecks, InstrumentBoundCheckers
    from ..safety.calls import SeparateCallArguments
    from ..safety.initialization import ClearAllocations, InitializeAllocations
    from ..safety.races import SerializeDependentLoops
    from .blocks import LowerOpaqueBlock
    from .compaction import CompactBufferAllocation
    from .devices.barriers import ThreadSync
    from .devices.limits import VerifyGPUCode
    from .devices.reductions import LowerCrossThreadReduction
    from .devices.splitting import AnnotateDeviceRegions, DecorateDeviceScope, SplitHostDevice
    from .devices.threads import UnifyThreadBinding
    from .flatten import FlattenBuffer, Simplify
    from .hoisting import HoistDivisions
    from .long_sums import BlockLongSums
    from .masked_tiles import SkipMaskedTiles
    from .overflow import MarkWrapping
    from .pipeline import lower, lowering_passes, target_cpu
    from .placement import PlanAndUpdateBufferAllocationLocation
    from .spare_lanes import FillSpareLanes
    from .transposition import TransposeTiles
    from .unroll import UnrollLoop
    from .vector_loops import NormalizeVectorLoops
    from .vectorize import VectorizeLoop
    from .versioning import VersionTiles

__getattr__, __dir__ = lazy_exports(__name__)

__all__ = [
    "AnnotateDeviceRegions",
    "BlockLongSums",
    "ClearAllocations",
    "CompactBufferAllocation",
    "DecorateDeviceScope",
    "FillSpareLanes",
    "FlattenBuffer",
    "HoistDivisions",
    "InitializeAllocations",
    "InsertBoundChecks",
    "InstrumentBoundCheckers",
    "LowerCrossThreadReduction",
    "LowerOpaqueBlock",
    "MarkWrapping",
    "NormalizeVectorLoops",
    "PlanAndUpdateBufferAllocationLocation",
    "SeparateCallArguments",
    "SerializeDependentLoops",
    "Simplify",
    "SkipMaskedTiles",
    "SplitHostDevice",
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
