"""Give a product of a tensor with itself, such as a Gram matrix, two operands.

The rules for products lay out each operand in its own way, and know an operand by its buffer.
"""

from __future__ import annotations

from ...analysis.arith import can_prove_equal
from ...analysis.regions import with_inferred_regions
from ...ir import rewrite, tir
from ..nest_builders import buffer_like, copy_block, domain, nest
from .match_contraction import reused_loads
from .stage import stage_block, variables_of

_FEWEST_COPIED_ROWS = 6


def with_distinct_operands(func: tir.PrimFunc) -> tir.PrimFunc:
    """The same kernel, where such products read one factor from a copy that a new stage makes."""
    parts = tir.statements(func.body)
    changed = [new for stmt in parts for new in _with_copy(stmt)]
    return func if len(changed) == len(parts) else func.with_body(tir.seq(changed))


def _with_copy(stmt: tir.Stmt) -> list[tir.Stmt]:
    block = stage_block(stmt, ("int32", "int64"))
    loads = block and reused_loads(block)
    if not block or not loads or loads[0].buffer is not loads[1].buffer:
        return [stmt]
    if _is_quicker_in_place(block, *loads):
        return [stmt]
    buffer = loads[0].buffer
    whole = next((load for load in loads[::-1] if _reads_all(block, load)), None)
    if whole is None or any(region.buffer.data is buffer.data for region in block.writes):
        return [stmt]
    twin = buffer_like(buffer, f"{buffer.name}_twin", "global")
    copy = copy_block(f"{block.name_hint}_operand", buffer, twin, block.span)
    loops = [tir.Var(f"ax{n}", axis.var.dtype) for n, axis in enumerate(copy.iter_vars)]
    copying = nest(zip(loops, buffer.shape, strict=True), copy.replace(iter_values=loops))
    body = rewrite(block.body, before=lambda x: twin[whole.indices] if x is whole else None)
    product = with_inferred_regions(block.replace(body=body))
    changed = rewrite(stmt, before=lambda node: product if node is block else None)
    return [tir.AllocBuffer(twin), copying, changed]


def has_few_rows(axis: tir.IterVar) -> bool:
    """Whether an axis of a product's result is too short to repay a copy of an operand."""
    extent = domain(axis).extent
    return isinstance(extent, tir.IntImm) and extent.value < _FEWEST_COPIED_ROWS


def _is_quicker_in_place(block: tir.Block, a: tir.BufferLoad, b: tir.BufferLoad) -> bool:
    """Whether the result is tiny and the sum runs along memory, which suits a plain reduction."""
    sides = variables_of(a.indices) ^ variables_of(b.indices)
    steps = {axis.var for axis in block.iter_vars if axis.kind is tir.IterKind.REDUCE}
    is_tiny = all(has_few_rows(axis) for axis in block.iter_vars if axis.var in sides)
    return is_tiny and not steps.isdisjoint(variables_of(a.indices[-1:] + b.indices[-1:]))


def _reads_all(block: tir.Block, load: tir.BufferLoad) -> bool:
    """Whether the block reads each element there, so that a copy is small beside its work."""
    extents: dict[tir.PrimExpr, tir.PrimExpr] = {a.var: domain(a).extent for a in block.iter_vars}
    sizes = zip(load.indices, load.buffer.shape, strict=True)
    return all(can_prove_equal(extents.pop(index, 1), size) for index, size in sizes)
