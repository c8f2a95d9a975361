"""Estimate the memory that graph functions allocate, with and without planning."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..ir import IRModule, dtype_info, relax, tir
from .symbolic_vars import leaf_infos
from .variables import all_bindings


class Allocations(NamedTuple):
    """Some allocations: the number and total bytes of those of constant size, and the others."""

    constant_count: int
    constant_bytes: int
    dynamic_count: int

    def __str__(self) -> str:
        dynamic = f", and {self.dynamic_count} of dynamic size" if self.dynamic_count else ""
        return (
            f"{self.constant_count} allocation(s) of {self.constant_bytes:,} bytes in all{dynamic}"
        )


class MemoryUsage(NamedTuple):
    """What one call of a function allocates, its results included and its callees' not."""

    unplanned: Allocations
    """The allocations if each tensor had its own memory."""
    planned: Allocations
    """The allocations as the function stands, where planned tensors share storage."""


def memory_usage(func: relax.Function) -> MemoryUsage:
    """Count the allocations of a function at any stage. Both arms of an `if` are counted."""
    unplanned: list[int | None] = []
    planned: list[int | None] = []
    for binding in all_bindings(func):
        call = binding.value
        if not isinstance(call, relax.Call) or not isinstance(call.op, relax.Operator):
            continue
        if call.op.name.endswith(".alloc_storage"):
            size = call.args[0].struct_info
            planned.append(_byte_count(getattr(size, "values", None), "uint8"))
            continue
        sizes = [_byte_count(info.dims, info.dtype) for info in _new_tensors(call, call.op)]
        unplanned += sizes
        if call.op.name not in ("memory.alloc_tensor", "vm.alloc_tensor"):
            planned += sizes
    return MemoryUsage(_totals(unplanned), _totals(planned))


def _new_tensors(call: relax.Call, op: relax.Operator) -> Iterator[relax.TensorStructInfo]:
    if op.name in ("memory.view", "call_inplace_packed"):
        return
    for index, info in enumerate(leaf_infos(call.struct_info)):
        is_reused = isinstance(op, relax.CallTIRInplace) and op.inplace_indices[index] != -1
        if isinstance(info, relax.TensorStructInfo) and not is_reused:
            yield info


def _byte_count(shape: Sequence[tir.PrimExpr] | None, dtype: str) -> int | None:
    sizes = [size.value for size in shape or () if isinstance(size, tir.IntImm)]
    if shape is None or not dtype or len(sizes) < len(shape):
        return None
    return math.prod(sizes) * dtype_info(dtype).itemsize


def _totals(sizes: Sequence[int | None]) -> Allocations:
    known = [size for size in sizes if size is not None]
    return Allocations(len(known), sum(known), len(sizes) - len(known))


def estimate_memory_usage(mod: IRModule | relax.Function) -> str:
    """A report of `memory_usage` for each graph function."""
    functions = mod.items() if isinstance(mod, IRModule) else IRModule.from_expr(mod).items()
    lines = ["Memory usage estimation:"]
    for name, func in functions:
        if isinstance(func, relax.Function):
            unplanned, planned = memory_usage(func)
            lines.append(f"- Function {name}:")
            lines.append(f" * Without memory planning: {unplanned}.")
            lines.append(f" * With memory planning: {planned}.")
            if unplanned.constant_bytes:
                share = planned.constant_bytes / unplanned.constant_bytes
                lines.append(f" * Memory planning reduces constant memory size to {share:.1%}.")
    return "\n".join(lines)
