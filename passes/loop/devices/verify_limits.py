"""Keep kernels within a device's limits: cut a grid that is too large, and refuse the rest."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from ....analysis.arith import Analyzer
from ....ir import dtype_info, substitute, tir
from ...manager import Pass, PassError, pass_factory, prim_func_pass
from ..buffer_layout import allocated_memory
from ..rewriting import walk_statements, with_replaced
from .launches import IS_KERNEL, THREAD_AXES, is_thread_loop, launches_in, scope_of, unsupported

DEFAULT_LIMITS = {
    "max_threads_per_block": 1024,
    "max_shared_memory_per_block": 227 << 10,
    "max_local_memory_per_thread": 512 << 10,
    "max_thread_x": 1024,
    "max_thread_y": 1024,
    "max_thread_z": 64,
    "max_blocks_x": (1 << 31) - 1,
    "max_blocks_y": 65535,
    "max_blocks_z": 65535,
}
"""The limits of CUDA's devices. A target's options of the same names override them.

Shared memory differs between devices. This is the most that any has, and the launch checks too.
"""


def device_limits(options: Mapping[str, Any] | None) -> dict[str, int]:
    options = options or {}
    limits = {name: options.get(name, default) for name, default in DEFAULT_LIMITS.items()}
    threads = options.get("max_num_threads", limits["max_threads_per_block"])
    limits["max_threads_per_block"] = threads
    for name, value in limits.items():
        if not isinstance(value, int) or value < 1:
            raise PassError(f"the limit {name} is a positive integer, not {value!r}")
    return limits


@pass_factory
def VerifyGPUCode(constraints: Mapping[str, Any] | None = None) -> Pass:
    """Check that each device kernel stays within limits, such as on threads and shared memory.

    Args:
        constraints: Limits by name, which replace the default ones.
    """
    limits = device_limits(constraints)

    def verify(func: tir.PrimFunc, mod: Any, ctx: Any) -> tir.PrimFunc:
        if func.attrs.get(IS_KERNEL):
            _check_threads(func, limits)
            _check_memory(func, limits)
        return func

    return prim_func_pass(verify, name="tir.VerifyGPUCode")


def within_grid_limits(region: tir.Stmt, limits: Mapping[str, int]) -> tir.Stmt:
    """`region`, under a loop of the host for each axis along which it may have too many blocks."""
    for launch in launches_in(region):
        if launch.thread_tag not in THREAD_AXES or is_thread_loop(launch):
            continue
        limit, var = limits[f"max_blocks_{launch.thread_tag[-1]}"], launch.var
        if Analyzer().const_int_bound(launch.extent).max_value <= limit:
            continue
        # An earlier axis has changed the statement, but not its variable.
        (launch,) = (each for each in launches_in(region) if each.var is var)
        piece, extent = tir.Var(f"{var.name}_piece", "int64"), tir.cast(launch.extent, "int64")
        cut = launch.replace(
            extent=tir.cast(tir.minimum(extent - piece * limit, limit), launch.extent.dtype),
            body=substitute(launch.body, {var: tir.cast(piece * limit, var.dtype) + var}),
        )
        pieces, body = tir.ceildiv(extent, limit), with_replaced(region, launch, cut)
        region = tir.For(piece, 0, pieces, tir.ForKind.SERIAL, body, span=region.span)
    return region


def _require(amount: int, what: str, name: str, limits: dict[str, int], stmt: tir.Stmt) -> None:
    if amount > limits[name]:
        message = f"this kernel needs {amount} {what}, but the limit is {limits[name]}"
        raise unsupported(message, stmt, f"if the device has more, give the target -{name}=N")


def _check_threads(func: tir.PrimFunc, limits: dict[str, int]) -> None:
    """A symbolic extent is left to the driver, which refuses the launch."""
    extents = []
    for launch in launches_in(func.body):
        if is_thread_loop(launch) and isinstance(launch.extent, tir.IntImm):
            extents.append(launch.extent.value)
            tag = launch.thread_tag
            _require(
                math.prod(extents), "threads in a block", "max_threads_per_block", limits, launch
            )
            _require(extents[-1], f"threads along {tag}", f"max_thread_{tag[-1]}", limits, launch)


def _check_memory(func: tir.PrimFunc, limits: dict[str, int]) -> None:
    used = {"shared": 0, "local": 0}
    for stmt in walk_statements(func.body):
        if isinstance(stmt, (tir.AllocBuffer, tir.Allocate)):
            pointer, dtype, count = allocated_memory(stmt)
            scope, owner = (
                ("shared", "block") if scope_of(pointer) == "shared" else ("local", "thread")
            )
            if not isinstance(count, tir.IntImm):
                raise unsupported(f"`{pointer.name}` is {scope}, and needs a constant size", stmt)
            used[scope] += count.value * dtype_info(dtype).itemsize
            limit = f"max_{scope}_memory_per_{owner}"
            _require(used[scope], f"bytes of {scope} memory", limit, limits, stmt)
