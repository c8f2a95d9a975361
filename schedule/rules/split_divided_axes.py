"""Split an axis that a reduction's indices divide, into a quotient axis and a remainder axis.

The rules need constant strides. Indices such as `c // 16` and `c % 16` in a blocked layout, or the
group of a convolution's output, do not have them.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from ...analysis.arith import Analyzer, simplify_stmt
from ...analysis.regions import with_inferred_regions
from ...ir import find_all, rewrite, substitute, tir
from ..nest_builders import domain, nest, renamed
from .match_contraction import product_operands
from .stage import stage_block

_FEWEST_LANES = 4
"""A spatial axis is not split into pieces shorter than this, which would not fill a vector."""


def with_digit_axes(func: tir.PrimFunc) -> tir.PrimFunc:
    """The same kernel, without the divisions in its reductions that splitting an axis removes."""
    parts = tir.statements(func.body)
    # Several products share their outer loops, which needs the same axes in all the stages.
    is_alone = sum(bool(block and product_operands(block)) for block in map(stage_block, parts)) < 2
    changed = [_without_divisions(_simplified(part), is_alone) for part in parts]
    return func if changed == list(parts) else func.with_body(tir.seq(changed))


def _simplified(stmt: tir.Stmt) -> tir.Stmt:
    """Drop what hides constant strides: a clamp or a remainder that never changes an axis.

    Also put zero for each reduced axis of one step, so that a 1 x 1 convolution is a matmul.
    """
    block = stmt
    while isinstance(block, tir.For):
        block = block.body
    if not isinstance(block, tir.Block) or not isinstance(block.body, tir.BufferStore):
        return stmt
    ranges: dict[tir.PrimExpr, tir.Range] = {axis.var: domain(axis) for axis in block.iter_vars}
    zeros = {
        axis.var: tir.const(0, axis.var.dtype)
        for axis in (block.iter_vars if stage_block(stmt) else ())
        if axis.kind is tir.IterKind.REDUCE and tir.is_const(domain(axis).extent, 1)
    }

    def unlimited(node: Any) -> Any:
        if not isinstance(node, (tir.Min, tir.FloorMod)) or (span := ranges.get(node.a)) is None:
            return node
        limit = node.b + 1 if isinstance(node, tir.Min) else node.b
        is_inside = tir.is_const(span.min, 0) and Analyzer().can_prove(span.extent <= limit)
        return node.a if is_inside else node

    init, body = rewrite((block.init, block.body), after=unlimited)
    if zeros:
        body = simplify_stmt(substitute(body, zeros))
    elif init is block.init and body is block.body:
        return stmt
    plain = with_inferred_regions(block.replace(init=init, body=body))
    return rewrite(stmt, before=lambda node: plain if node is block else None)


def _without_divisions(stmt: tir.Stmt, splits_spatial_axes: bool) -> tir.Stmt:
    block = stage_block(stmt)
    if block is None or not block.is_reduction or not find_all(block.body, tir.FloorDiv):
        return stmt
    divisors, bases = constant_divisors(block), {}
    least_spatial = _FEWEST_LANES if splits_spatial_axes else math.inf
    for axis in block.iter_vars:
        base, extent = divisors.get(axis.var, 0), domain(axis).extent
        least = 2 if axis.kind is tir.IterKind.REDUCE else least_spatial
        if isinstance(extent, tir.IntImm) and base >= least and extent.value % base == 0:
            bases[axis.var] = base
    return with_axes_split(block, bases)


def constant_divisors(block: tir.Block) -> dict[tir.PrimExpr, int]:
    """What the block divides by a constant, and by which."""
    quotients = find_all(block.body, tir.FloorDiv)
    return {each.a: each.b.value for each in quotients if isinstance(each.b, tir.IntImm)}


def with_axes_split(block: tir.Block, bases: Mapping[tir.Var, int]) -> tir.Stmt:
    """Loops that run `block` with two digits for each axis in `bases`, which divide the extents."""
    axes: list[tir.IterVar] = []
    values: dict[tir.Var, tir.PrimExpr] = {}
    for axis in block.iter_vars:
        if (base := bases.get(axis.var)) is None:
            axes.append(axis)
            continue
        extent = domain(axis).extent
        high, low = renamed(axis.var, "_high"), renamed(axis.var, "_low")
        for digit, count in ((high, extent // base), (low, tir.const(base, extent.dtype))):
            axes.append(axis.replace(var=digit, dom=tir.Range(0, count)))
        values[axis.var] = high * base + low
    loops = [
        (tir.Var(axis.var.name.removeprefix("v_"), "int64"), domain(axis).extent) for axis in axes
    ]
    body, init = substitute((block.body, block.init), values)
    split = block.replace(
        iter_vars=axes, iter_values=[var for var, _ in loops], body=body, init=init
    )
    simplified = simplify_stmt(split)
    assert isinstance(simplified, tir.Block)
    return nest(loops, with_inferred_regions(simplified))
