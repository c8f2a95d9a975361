"""Inline the elementwise blocks that cost less to compute again than to store."""

from __future__ import annotations

from contextlib import suppress

from ...analysis.arith import Analyzer
from ...analysis.dependence import Access
from ...ir import find_all, structural_equal, tir, walk
from ..errors import ScheduleError
from ..loop_tree import Site
from ..nest_builders import domain
from ..schedule import Schedule
from .distinct_operands import has_few_rows
from .match_contraction import product_operands
from .stage import variables_of
from .streaming import is_window_over_vectors

_LARGEST_REPEATED_FORMULA = 256
"""In nodes. A chain whose links each read their operand twice would double at each link."""


def inline_elementwise(sch: Schedule) -> None:
    for block in sch.get_child_blocks(sch.get_block("root")):
        if _is_worth_inlining(sch.site(block)):
            with suppress(ScheduleError):
                sch.compute_inline(block)


def _is_worth_inlining(site: Site[tir.Block]) -> bool:
    store, accesses = site.stmt.body, site.outline.accesses
    if site.stmt.is_reduction or not isinstance(store, tir.BufferStore):
        return False
    reads = accesses.reads(store.buffer.data)
    if not accesses.is_intermediate(store.buffer.data) or any(r.block is None for r in reads):
        return False
    if _is_padding_around_vectors(store) and all(
        read.block and (is_window_over_vectors(read.block) or _has_one_filter(read))
        for read in reads
    ):
        return True
    products = [product_operands(read.block) for read in reads if read.block]
    if operands := [load.buffer for loads in products for load in loads or ()]:
        # The two operands of a product stay in two buffers.
        is_shared = any(region.buffer in operands for region in site.stmt.reads)
        stays = is_shared and not all(map(_reads_across_few_results, reads))
        return not stays and _only_permutes(site.stmt, store.value)
    if _only_moves(store.value):
        return True
    size = sum(1 for _ in walk(store.value, lambda node: not isinstance(node, tir.Buffer)))
    if len(reads) > 1 and size * len(reads) > _LARGEST_REPEATED_FORMULA:
        return False
    return all(_reads_each_element_once(read, reads[0]) for read in reads)


def _reads_across_few_results(read: Access) -> bool:
    """Whether a product indexes the last axis of this operand by a short axis of its result."""
    loads = read.block and product_operands(read.block)
    if not read.block or not loads:
        return False
    lasts = [x.indices[-1] for x in loads if x.buffer is read.buffer and x.indices]
    return any(
        axis.kind is tir.IterKind.SPATIAL
        and any(axis.var is last for last in lasts)
        and has_few_rows(axis)
        for axis in read.block.iter_vars
    )


def _is_padding_around_vectors(store: tir.BufferStore) -> bool:
    """Whether one test says, for a whole run of the last axis, if that is copied or filled."""
    value = store.value
    if not isinstance(value, tir.Call) or value.op != "if_then_else" or not store.indices:
        return False
    test, inside, outside = value.args
    last = store.indices[-1]
    is_copy = isinstance(inside, tir.BufferLoad) and inside.indices and inside.indices[-1] is last
    return bool(is_copy) and _only_moves(outside) and last not in variables_of(test)


def _has_one_filter(read: Access) -> bool:
    """Whether a convolution reads its image there, and each result is one dot product with it."""
    axes = read.block.iter_vars if read.block and product_operands(read.block) else ()
    used = variables_of(read.given_indices)
    return bool(axes) and all(a.var in used or tir.is_const(domain(a).extent, 1) for a in axes)


def _only_moves(value: tir.PrimExpr) -> bool:
    while isinstance(value, tir.Cast):
        value = value.value
    if isinstance(value, tir.BufferLoad):
        return not find_all(value.indices, tir.BufferLoad)
    return isinstance(value, (tir.IntImm, tir.FloatImm))


def _only_permutes(block: tir.Block, value: tir.PrimExpr) -> bool:
    """Whether a tile can still step through the operand with constant strides."""
    if not isinstance(value, tir.BufferLoad) or not _only_moves(value):
        return False
    analyzer = Analyzer()
    return all(
        analyzer.stride(index, axis.var) is not None
        for index in value.indices
        for axis in block.iter_vars
    )


def _reads_each_element_once(read: Access, first: Access) -> bool:
    if read.block is None or read.block is not first.block:
        return False
    if not structural_equal(read.given_indices, first.given_indices):
        return False
    axes = {a.var for a in read.block.iter_vars if not (a.dom and tir.is_const(a.dom.extent, 1))}
    overlapping = any(len(variables_of(index) & axes) > 1 for index in read.given_indices)
    return axes <= variables_of(read.given_indices) and not (
        overlapping and read.block.is_reduction
    )
