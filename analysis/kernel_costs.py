"""Estimate a kernel's arithmetic operations and allocated memory."""

from __future__ import annotations

import math
from collections import Counter
from typing import Any

from ..ir import IRModule, children, dtype_info, find_all, tir, walk
from .arith import Analyzer

_FLOPS_ATTRIBUTE = "estimated_flops"


def estimate_tir_flops(stmt_or_mod: tir.Stmt | tir.PrimFunc | IRModule) -> float:
    """Count the arithmetic operations on the values that a kernel stores.

    Indices, comparisons and intrinsics such as `exp` count as nothing. A branch counts as its
    costlier side, and a `while` loop as one iteration.

    Args:
        stmt_or_mod: A statement, a kernel, or a module, whose kernels are added up. A kernel with
            the attribute "estimated_flops" is taken at its word.

    Returns:
        The count, which is infinite if a loop has no constant bound.
    """
    match stmt_or_mod:
        case IRModule():
            kernels = (func for _, func in stmt_or_mod.items() if isinstance(func, tir.PrimFunc))
            return float(sum(map(estimate_tir_flops, kernels)))
        case tir.PrimFunc():
            stated = stmt_or_mod.attrs.get(_FLOPS_ATTRIBUTE)
            return estimate_tir_flops(stmt_or_mod.body) if stated is None else float(stated)
        case _:
            return float(_flops(stmt_or_mod, Analyzer()))


def _flops(stmt: tir.Stmt | None, analyzer: Analyzer) -> float:
    match stmt:
        case None:
            return 0
        case tir.For():
            trips = _trip_count(stmt, analyzer)
            with analyzer.constraint_scope():
                analyzer.enter_loop(stmt.loop_var, stmt.hull)
                each = _flops(stmt.body, analyzer)
            return each and trips and each * trips
        case tir.LaunchThread():
            each = _flops(stmt.body, analyzer)
            return each and each * _greatest(stmt.extent, analyzer)
        case tir.IfThenElse():
            return max(_flops(stmt.then_case, analyzer), _flops(stmt.else_case, analyzer))
        case tir.Block():
            return _flops(stmt.body, analyzer)
        case tir.BufferStore() | tir.Bind() | tir.Evaluate():
            return _operations(stmt.value)
        case _:
            return sum(_flops(s, analyzer) for s in children(stmt) if isinstance(s, tir.Stmt))


def _greatest(extent: tir.PrimExpr, analyzer: Analyzer) -> float:
    greatest = analyzer.const_int_bound(extent).max_value
    return max(greatest, 0) if greatest < int(tir.max_value("int32")) else math.inf  # pyright: ignore[reportArgumentType]


def _trip_count(loop: tir.For, analyzer: Analyzer) -> float:
    span = _greatest(loop.hull.extent, analyzer)
    is_strided = isinstance(loop.step, tir.IntImm) and math.isfinite(span)
    return math.ceil(span / int(loop.step)) if is_strided else span  # pyright: ignore[reportArgumentType]


def _operations(value: tir.PrimExpr) -> int:
    free = (tir.Comparison, tir.BufferLoad)
    return sum(
        dtype_info(each.dtype).lanes
        for each in walk(value, lambda node: not isinstance(node, free))
        if isinstance(each, tir.BinaryOp) and not isinstance(each, free)
    )


def find_anchor_block(mod: IRModule) -> tir.Block | None:
    """Find the reduction that dominates a kernel's work.

    Args:
        mod: A module whose kernel is "main", or is its only function.

    Returns:
        Among the blocks with `T.init()`, the one that does the most operations; None if there
        is no such block.
    """
    func = mod["main" if "main" in mod else next(iter(mod), "main")]

    def work(block: tir.Block) -> float:
        analyzer = Analyzer()
        instances = [_greatest(axis.dom.extent, analyzer) for axis in block.iter_vars if axis.dom]
        return math.prod(instances) * max(_flops(block, analyzer), 1)

    reductions = [block for block in find_all(func.body, tir.Block) if block.init is not None]
    return max(reductions, key=work, default=None)


def calculate_allocated_bytes(func_or_mod: tir.PrimFunc | IRModule) -> dict[str, dict[str, int]]:
    """Find the most memory that each kernel holds at once, in each storage scope.

    Args:
        func_or_mod: A module, or one kernel, which is reported as "main".

    Returns:
        For each kernel's name, the bytes in each scope. Allocations of a symbolic size are left
        out.
    """
    kernels = func_or_mod.items() if isinstance(func_or_mod, IRModule) else [("main", func_or_mod)]
    return {name: dict(_peak(f.body)) for name, f in kernels if isinstance(f, tir.PrimFunc)}


def _peak(body: tir.Stmt) -> Counter[str]:
    held, peak = Counter[str](), Counter[str]()
    for stmt in tir.statements(body):
        if isinstance(stmt, tir.AllocBuffer):
            held[stmt.buffer.scope()] += _byte_count(stmt.buffer.shape, stmt.buffer.dtype)
        elif isinstance(stmt, tir.Allocate):
            pointer = stmt.buffer_var.pointer
            scope = pointer.storage_scope if pointer else "global"
            held[scope] += _byte_count(stmt.extents, stmt.dtype)
        peak |= held
        for inner in children(stmt):
            if isinstance(inner, tir.Stmt):
                peak |= held + _peak(inner)
    return peak


def _byte_count(shape: Any, dtype: str) -> int:
    info = dtype_info(dtype)
    count = math.prod(size.value if isinstance(size, tir.IntImm) else 0 for size in shape)
    return count * math.ceil(info.bits * info.lanes / 8)
