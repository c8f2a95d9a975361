"""The pipeline of loop passes that lowers a scheduled kernel for code generation."""

from __future__ import annotations

from ...ir import IRModule, as_target, tir
from ...ir.target import TargetLike
from ...runtime.cpu import CPU, describe_cpu
from ..manager import Pass, PassContext, PassError, Sequential
from ..safety.bounds import InstrumentBoundCheckers
from ..safety.initialization import ClearAllocations
from ..safety.overlapping_arguments import SeparateCallArguments
from ..safety.pipeline import kernel_safety_passes
from .block_long_sums import BlockLongSums
from .compact_buffers import CompactBufferAllocation
from .devices.cross_thread_reduction import LowerCrossThreadReduction
from .devices.launches import DEVICE_KINDS
from .devices.split_host_device import AnnotateDeviceRegions, SplitHostDevice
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
from .partition_vector_loops import PartitionVectorLoops
from .place_allocations import PlanAndUpdateBufferAllocationLocation
from .skip_masked_tiles import SkipMaskedTiles
from .transpose_tiles import TransposeTiles
from .unroll import UnrollLoop
from .vectorize import VectorizeLoop
from .version_tiles import VersionTiles

_LAST_PHASE = 3


def target_cpu(target: TargetLike = "llvm") -> CPU:
    """Describe the processor of a target, or the processor that drives it if it is a device.

    Args:
        target: The target.
    """
    target = as_target(target)
    if target.kind not in ("llvm", *DEVICE_KINDS):
        kinds = ", ".join(("llvm", *DEVICE_KINDS))
        raise PassError(f"there is no target `{target.kind}`; there are: {kinds}")
    if target.kind != "llvm":
        return describe_cpu() if target.host is None else target_cpu(target.host)
    options = target.options
    features = options.get("mattr", ())
    features = features.split(",") if isinstance(features, str) else features
    names = [options.get("mtriple"), options.get("mcpu")]
    if not isinstance(features, (list, tuple)) or not all(
        isinstance(each, str) for each in [*features, *filter(None, names)]
    ):
        raise PassError("a target's mtriple, mcpu and mattr are strings")
    cpu = describe_cpu(*names, features=features)
    cores = options.get("num-cores")
    return cpu._replace(cores=cores) if isinstance(cores, int) and cores > 0 else cpu


def lowering_passes(target: TargetLike = "llvm") -> list[Pass]:
    """List the passes that lower a scheduled prim_func to the input of code generation.

    They include the `(phase, pass)` pairs of the current context's "tir.add_lower_pass".

    Args:
        target: What the kernels will run on.
    """
    added, on_device = _added_passes(), as_target(target).kind in DEVICE_KINDS
    return [
        *added[0],
        MarkWrapping(),
        *([LowerCrossThreadReduction()] if on_device else []),
        LowerOpaqueBlock(),
        InstrumentBoundCheckers(),
        SeparateCallArguments(),
        PlanAndUpdateBufferAllocationLocation(),
        CompactBufferAllocation(),
        ClearAllocations(),
        *([] if on_device else [FillSpareLanes()]),
        FlattenBuffer(),
        *added[1],
        Simplify(wrapping_is_marked=True),
        UnrollLoop(),
        *(
            [AnnotateDeviceRegions(), UnifyThreadBinding(), BlockLongSums(constant_buffers=True)]
            if on_device
            else _vector_passes(target_cpu(target))
        ),
        *added[2],
        *added[3],
        *(_splitting_passes(target) if on_device else []),
    ]


def _vector_passes(cpu: CPU) -> list[Pass]:
    return [
        PartitionVectorLoops(),
        HoistDivisions(),
        SkipMaskedTiles(),
        NormalizeVectorLoops(cpu.vector_bytes // 2),
        BlockLongSums(),
        VersionTiles(),
        TransposeTiles(),
        VectorizeLoop(),
        FormDotProducts(sums_in_int16=next((x.saturates for x in cpu.dot_products), False)),
        *([GuardSubnormals()] if any(x.flushes for x in cpu.dot_products) else []),
    ]


def _splitting_passes(target: TargetLike) -> list[Pass]:
    return [SplitHostDevice(target), VerifyGPUCode(as_target(target).options)]


def _added_passes() -> list[list[Pass]]:
    phases: list[list[Pass]] = [[] for _ in range(_LAST_PHASE + 1)]
    for entry in PassContext.current().config.get("tir.add_lower_pass", ()):
        match entry:
            case (int(phase), Pass() as added) if phase >= 0:
                phases[min(phase, _LAST_PHASE)].append(added)
            case _:
                raise PassError(f'"tir.add_lower_pass" holds (phase, pass) pairs, not {entry!r}')
    return phases


def lower(
    inp: tir.PrimFunc | IRModule, name: str = "main", target: TargetLike = "llvm"
) -> IRModule:
    """Lower kernels to the form from which code is generated, without scheduling them.

    Args:
        inp: A prim_func, or a module, whose prim_funcs are all lowered.
        name: The name that a lone prim_func gets in the result.
        target: What the kernels will run on.

    Returns:
        A module whose prim_funcs have no blocks, and index flat buffers.

    Examples:
        >>> list(weft.lower(double, name="twice"))
        ['twice']
    """
    if isinstance(inp, tir.PrimFunc):
        inp = IRModule({name: inp.with_attr("global_symbol", name)})
    return Sequential([*kernel_safety_passes(target), *lowering_passes(target)], name="tir.lower")(
        inp
    )
