"""Steps of `UnifyThreadBinding` as separate passes, and a test of a device's limits."""

from __future__ import annotations

from collections.abc import Mapping

from ....ir import DiagnosticError, IRModule, tir
from ...context import PassContext
from ...manager import Pass, Sequential
from ..compact_buffers import CompactBufferAllocation
from ..devices.cross_thread_reduction import LowerCrossThreadReduction, expand_allreduce
from ..devices.launches import is_thread_loop
from ..devices.split_host_device import AnnotateDeviceRegions, SplitHostDevice
from ..devices.unify_threads import UnifyThreadBinding, without_virtual_threads
from ..devices.verify_limits import VerifyGPUCode
from ..lower_blocks import LowerOpaqueBlock
from ..place_allocations import PlanAndUpdateBufferAllocationLocation
from ..rewriting import body_pass, map_statements, rewrite_statements, walk_statements


def InjectVirtualThread() -> Pass:
    """Turn each loop over a virtual thread into an unrolled loop."""
    return body_pass(
        "InjectVirtualThread", lambda func: rewrite_statements(func.body, without_virtual_threads)
    )


def LowerThreadAllreduce() -> Pass:
    """Expand each `T.tvm_thread_allreduce` under thread launches into a tree in shared memory."""

    def expand(stmt: tir.Stmt, threads: list[tir.LaunchThread]) -> tir.Stmt:
        if not any(map(is_thread_loop, walk_statements(stmt))):
            return expand_allreduce(stmt, threads) if threads else stmt
        if isinstance(stmt, tir.LaunchThread) and is_thread_loop(stmt):
            threads = [*threads, stmt]
        return map_statements(stmt, lambda inner: expand(inner, threads))

    return body_pass("LowerThreadAllreduce", lambda func: expand(func.body, []))


def fits_limits(func: tir.PrimFunc, limits: Mapping[str, int]) -> bool:
    """Whether each kernel that `func` launches passes `VerifyGPUCode(limits)`."""
    steps = [
        LowerCrossThreadReduction(),
        PlanAndUpdateBufferAllocationLocation(),
        CompactBufferAllocation(),
        LowerOpaqueBlock(),
        UnifyThreadBinding(),
        AnnotateDeviceRegions(),
        SplitHostDevice(),
    ]
    with PassContext():
        kernels = Sequential(steps)(IRModule({"main": func}))
        try:
            VerifyGPUCode(limits)(kernels)
        except DiagnosticError:
            return False
    return True
