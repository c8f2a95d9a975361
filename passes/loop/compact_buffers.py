"""Shrink each allocation to the region that is accessed during its life."""

from __future__ import annotations

from functools import reduce
from operator import is_not
from typing import Any

from ...analysis.arith import Analyzer, can_prove, simplify
from ...analysis.dependence import Access
from ...analysis.narrowing import narrowed
from ...ir import rewrite, tir
from ..manager import Pass
from .buffer_layout import DIM_ALIGN, aligned_strides
from .devices.launches import is_bound, is_thread_loop, scope_of
from .normalize_vector_loops import MAX_LANES
from .private_allocations import Allocation, private_allocations
from .rewriting import body_pass, is_stable, loop_variable, may_fail, variables_in

_LONGEST_CONSTANT_AXIS = 1 << 14
"""A symbolic axis with a larger bound, such as the range of int32, keeps a symbolic size."""

_Window = tuple[tir.PrimExpr, tir.PrimExpr]
"""The start and the extent of the part of an axis that is kept."""


def CompactBufferAllocation() -> Pass:
    """Give each buffer the shape of its accessed region, constant wherever that is bounded."""
    return body_pass("CompactBufferAllocation", _compact)


def _compact(func: tir.PrimFunc) -> tir.Stmt:
    plans: dict[tir.Buffer, tuple[tir.Buffer, list[_Window]]] = {}
    for allocation in private_allocations(func):
        if any(block.iter_vars for block in allocation.blocks):
            continue  # A window is in terms of loops, which a block with axes may not name.
        buffer, analyzer = allocation.buffer, allocation.place.analyzer()
        windows = [_window(analyzer, allocation, axis) for axis in range(len(buffer.shape))]
        shape = [size for _, size in windows]
        alignments = allocation.statement.annotations.get(DIM_ALIGN)
        if alignments or any(map(is_not, shape, buffer.shape)):
            strides = aligned_strides(shape, alignments) if alignments else ()
            plans[buffer] = buffer.replace(shape=shape, strides=strides), windows

    def shift(node: Any) -> Any:
        if isinstance(node, (tir.BufferLoad, tir.BufferStore)) and node.buffer in plans:
            compact, windows = plans[node.buffer]
            indices = [_from(first, i) for i, (first, _) in zip(node.indices, windows, strict=True)]
            return node.replace(buffer=compact, indices=indices)
        if isinstance(node, tir.BufferRegion) and node.buffer in plans:
            compact, windows = plans[node.buffer]
            return tir.BufferRegion(compact, map(_within, node.region, windows))
        if isinstance(node, tir.AllocBuffer) and node.buffer in plans:
            return node.replace(
                buffer=plans[node.buffer][0], annotations=node.annotations.without(DIM_ALIGN)
            )
        return node

    return rewrite(func.body, after=shift, toward=plans) if plans else func.body


def _from(first: tir.PrimExpr, index: tir.PrimExpr) -> tir.PrimExpr:
    """Make an index relative to its window's start, in its own dtype if that needs no cast."""
    start = narrowed(first, index.dtype, Analyzer())
    return index - (first if isinstance(start, tir.Cast) else start)


def _within(span: tir.Range, window: _Window) -> tir.Range:
    """The part of a window that a block's region covers; all of it if the region is no shorter."""
    first, size = window
    if not tir.is_const(span.extent, 1) and can_prove(span.extent >= size):
        return tir.Range(0, size)
    return tir.Range(simplify(_from(first, span.min)), span.extent)


def _window(analyzer: Analyzer, allocation: Allocation, axis: int) -> _Window:
    size = allocation.buffer.shape[axis]
    whole = tir.const(0, size.dtype), size
    if tir.is_const(size, 1):
        return whole
    ends = []
    for access in allocation.accesses:
        index, ranges = access.indices[axis], _varying(allocation, access)
        bounds = analyzer.bounds(tir.cast(index, "int64"), ranges) if is_stable(index) else None
        if bounds is None or not is_stable(bounds):
            return whole
        ends.append(bounds)
    first = analyzer.simplify(reduce(tir.minimum, [least for least, _ in ends]))
    lengths = [analyzer.simplify(greatest - first + 1) for _, greatest in ends]
    longest = max(analyzer.const_int_bound(length).max_value for length in lengths)
    if isinstance(size, tir.IntImm):
        is_wanted = longest < size.value or (
            longest <= MAX_LANES and _is_vector_axis(allocation, axis)
        )
        return (first, tir.const(max(longest, 1), size.dtype)) if is_wanted else whole
    if longest <= _LONGEST_CONSTANT_AXIS:
        return first, tir.const(max(longest, 1), size.dtype)
    length = analyzer.simplify(reduce(tir.maximum, lengths))
    # The size is computed even when the loops are empty, where one of their divisors may be zero.
    if may_fail([first, length]) or analyzer.can_prove(length >= size):
        return whole
    return tir.maximum(first, 0), tir.maximum(tir.minimum(length, size), 0)


def _is_vector_axis(allocation: Allocation, axis: int) -> bool:
    """Whether vectors run along `axis`, which then keeps padding for the lanes past its end."""
    return any(
        stmt.loop_var in variables_in(access.indices[axis])
        for access in allocation.accesses
        for stmt in access.path
        if isinstance(stmt, tir.For) and stmt.kind is tir.ForKind.VECTORIZED
    )


def _varying(allocation: Allocation, access: Access) -> dict[tir.Var, tir.Range]:
    """Find the loops that run while the buffer is live.

    Shared memory spans a whole thread block.
    """
    inner = access.place.ranges_from(allocation.depth)
    if scope_of(allocation.buffer.data) != "shared":
        return inner
    bound = filter(is_bound, access.path)
    threads = {loop_variable(loop) for loop in bound if is_thread_loop(loop)}
    return {var: span for var, span in access.place.loops if var in inner or var in threads}
