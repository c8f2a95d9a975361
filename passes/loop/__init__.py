"""Loop passes: from blocks and schedules to flat buffers, vectors and plain loops."""

from typing import TYPE_CHECKING

from ...runtime.lazy_exports import lazy_exports

if TYPE_CHECKING:
    from .blocks import LowerOpaqueBlock
    from .bound_checks import InstrumentBoundCheckers
    from .compaction import CompactBufferAllocation
    from .devices.barriers import ThreadSync
    from .devices.limits import VerifyGPUCode
    from .devices.reductions import LowerCrossThreadReduction
    from .devices.splitting import AnnotateDeviceRegions, DecorateDeviceScope, SplitHostDevice
    from .devices.threads import UnifyThreadBinding
    from .flatten import FlattenBuffer, Simplify
    from .hoisting import HoistDivisions
    from .overflow import MarkWrapping
    from .pipeline import lower, lowering_passes, target_cpu
    from .placement import PlanAndUpdateBufferAllocationLocation
    from .spare_lanes import FillSpareLanes
    from .unroll import UnrollLoop
    from .vector_loops import NormalizeVectorLoops
    from .vectorize import VectorizeLoop
    from .versioning import VersionTiles

__getattr__, __dir__ = lazy_exports(__name__)

__all__ = [
    "AnnotateDeviceRegions",
    "CompactBufferAllocation",
    "DecorateDeviceScope",
    "FillSpareLanes",
    "FlattenBuffer",
    "HoistDivisions",
    "InstrumentBoundCheckers",
    "LowerCrossThreadReduction",
    "LowerOpaqueBlock",
    "MarkWrapping",
    "NormalizeVectorLoops",
    "PlanAndUpdateBufferAllocationLocation",
    "Simplify",
    "SplitHostDevice",
    "ThreadSync",
    "UnifyThreadBinding",
    "UnrollLoop",
    "VectorizeLoop",
    "VerifyGPUCode",
    "VersionTiles",
    "lower",
    "lowering_passes",
    "target_cpu",
]
