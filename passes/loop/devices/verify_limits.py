"""Reject kernels that need more threads or memory than the device has."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from ....ir import dtype_info, tir
from ...manager import Pass, PassError, pass_factory, prim_func_pass
from ..buffer_layout import allocated_memory
from ..rewriting import walk_statements
from .launches import IS_KERNEL, is_thread_loop, launches_in, scope_of, unsupported

DEFAULT_LIMITS = {
    "max_threads_per_block": 1024,
    "max_shared_memory_per_block": 48 << 10,
    "max_local_memory_per_thread": 512 << 10,
    "max_thread_x": 1024,
    "max_thread_y": 1024,
    "max_thread_z": 64,
}
"""The limits that every CUDA device meets. A target's options of the same names override them."""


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
