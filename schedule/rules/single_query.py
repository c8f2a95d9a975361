"""Prepare attention for decoding, in which one query meets a long cache of keys and values.

Packing the cache for a register tile would cost more than the products themselves. So a kernel with
a symbolic number of queries gets a second version for one query, and in that the heads that share
their keys take the place of the rows.
"""

from __future__ import annotations

from typing import Any

from ...analysis.kernel_structure import renew_defs
from ...ir import find_all, rewrite, substitute, tir
from ..loop_tree import with_distinct_block_names
from ..nest_builders import domain
from .match_contraction import product_operands
from .split_divided_axes import constant_divisors, with_axes_split
from .stage import stage_block, variables_of


def _stages(func: tir.PrimFunc) -> list[tir.Block]:
    """The kernel's stages, if it holds only those and allocations, and several are products."""
    parts = [part for part in tir.statements(func.body) if not isinstance(part, tir.AllocBuffer)]
    stages = [block for block in map(stage_block, parts) if block]
    return stages if len(stages) == len(parts) and len(_products(stages)) > 1 else []


def _products(stages: list[tir.Block]) -> list[tir.Block]:
    return [block for block in stages if product_operands(block)]


def _rows(product: tir.Block) -> list[tir.IterVar]:
    """The axes of more than one iteration that only the first operand has."""
    first, second = (variables_of(load.indices) for load in product_operands(product) or ())
    axes = [axis for axis in product.iter_vars if not tir.is_const(domain(axis).extent, 1)]
    return [axis for axis in axes if axis.var in first - second]


def query_count(func: tir.PrimFunc) -> tir.Var | None:
    """The symbolic number of rows that the products and the results have, and no other axis."""
    products = _products(stages := _stages(func))
    counts = {domain(axis).extent for product in products for axis in _rows(product)}
    if len(counts) != 1 or not isinstance(count := counts.pop(), tir.Var):
        return None
    uses = sum(domain(axis).extent is count for each in products for axis in each.iter_vars)
    is_size = any(size is count for buffer in func.buffers for size in buffer.shape)
    last = [each for each in stages if any(r.buffer in func.buffers for r in each.writes)]
    is_empty_without = all(any(count is axis for axis in _spatial_extents(each)) for each in last)
    return count if is_size and is_empty_without and uses == len(products) else None


def _spatial_extents(block: tir.Block) -> list[tir.PrimExpr]:
    return [domain(a).extent for a in block.iter_vars if a.kind is tir.IterKind.SPATIAL]


def for_one_query(func: tir.PrimFunc, count: tir.Var) -> tir.PrimFunc:
    """A copy of `func` on the same memory and sizes, but with one in the place of `count`."""
    one = {count: tir.const(1, count.dtype)}
    fixed = func.specialize({buffer: substitute(buffer, one) for buffer in func.buffers})
    copy = renew_defs(fixed)
    pairs = zip(find_all(copy.params, tir.Var), find_all(fixed.params, tir.Var), strict=True)
    return substitute(copy, dict(pairs))


def with_both_versions(general: tir.PrimFunc, single: tir.PrimFunc, count: tir.Var) -> tir.PrimFunc:
    """The kernel that runs `single` if `count` is one, and `general` if it is more."""
    special = tir.seq([*map(tir.DeclBuffer, single.buffers), single.body])
    body = tir.IfThenElse(count > 1, general.body, tir.IfThenElse(count > 0, special))
    remarks = [each.replace(message=f"{each.message}; for one row") for each in single.remarks]
    both = general.replace(body=body, remarks=[*general.remarks, *remarks])
    return with_distinct_block_names(both)[0]


def with_shared_heads_as_rows(func: tir.PrimFunc) -> tir.PrimFunc:
    """Where products have no rows, split the axis that they divide, in every stage that has it."""
    products = _products(stages := _stages(func))
    if not products or any(map(_rows, products)):
        return func
    divided = [
        (axis.var, extent.value, base)
        for axis in products[0].iter_vars
        if (base := constant_divisors(products[0]).get(axis.var, 0)) > 1
        and isinstance(extent := domain(axis).extent, tir.IntImm)
        and extent.value % base == 0
    ]
    if len(divided) != 1:
        return func
    (head, size, base), parts = divided[0], tir.statements(func.body)
    allocated = {part.buffer for part in parts if isinstance(part, tir.AllocBuffer)}
    heads, positions = _counterparts(head, size, stages, allocated)
    buffers = {
        buffer: buffer.replace(
            shape=[*buffer.shape[:at], buffer.shape[at] // base, base, *buffer.shape[at + 1 :]]
        )
        for buffer, at in positions.items()
    }

    def in_digits(node: Any) -> Any:
        if not isinstance(node, (tir.BufferLoad, tir.BufferStore)) or node.buffer not in buffers:
            return node
        at, indices = positions[node.buffer], list(node.indices)
        indices[at : at + 1] = indices[at] // base, indices[at] % base
        return node.replace(buffer=buffers[node.buffer], indices=indices)

    def rebuilt(stmt: tir.Stmt) -> tir.Stmt:
        if isinstance(stmt, tir.AllocBuffer):
            return stmt.replace(buffer=buffers.get(stmt.buffer, stmt.buffer))
        block = stage_block(stmt)
        assert block is not None
        init, body = rewrite((block.init, block.body), after=in_digits)
        return with_axes_split(block.replace(init=init, body=body), dict.fromkeys(heads, base))

    return func.with_body(tir.seq(map(rebuilt, parts)))


def _counterparts(
    axis: tir.Var, size: int, stages: list[tir.Block], allocated: set[tir.Buffer]
) -> tuple[set[tir.Var], dict[tir.Buffer, int]]:
    """The stages' axes that stand for `axis`, and where the buffers between the stages have it."""
    whole = {a.var for b in stages for a in b.iter_vars if tir.is_const(domain(a).extent, size)}
    uses = [
        (access.buffer, at, index)
        for stage in stages
        for kind in (tir.BufferLoad, tir.BufferStore)
        for access in find_all(stage.body, kind)
        if access.buffer in allocated and not access.buffer.strides
        for at, index in enumerate(access.indices)
        if index in whole and tir.is_const(access.buffer.shape[at], size)
    ]
    axes: set[Any] = {axis}
    positions: dict[tir.Buffer, int] = {}
    for _ in stages:
        positions |= {buffer: at for buffer, at, index in uses if index in axes}
        axes |= {index for buffer, at, index in uses if positions.get(buffer) == at}
    return axes, positions
