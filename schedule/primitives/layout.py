"""Transform the layout of a buffer, or the iteration space of a block, by an index map."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...analysis.narrow_values import holds_every
from ...analysis.regions import with_inferred_regions
from ...ir import rewrite, structural_equal, substitute, tir
from ..errors import refusal
from ..index_map_inverse import InvertibleIndexMap
from ..legality import (
    is_indexed_by_axes,
    is_pure_reduction,
    outputs_of,
    require_each_step_once,
    require_loops_still_independent,
    require_plain_accesses,
    require_stage,
    require_whole_domain,
    solve_axes,
)
from ..loop_tree import Outline, Site
from ..nest_builders import (
    at_point,
    domain,
    mentions,
    moved_to,
    nest,
    scoped_name,
    spatial_axis,
    with_accesses_changed,
)
from .layout_padding import with_padding


def transform_layout(
    site: Site[tir.Block],
    buffer: tir.Buffer,
    index_map: tir.IndexMap,
    pad_value: Any = None,
    separators: Sequence[int] = (),
) -> Outline:
    outline = site.outline
    require_plain_accesses(outline, buffer)
    if buffer.strides:
        raise refusal(f"`{buffer.name}` has strides of its own", site.stmt)
    layout = InvertibleIndexMap(outline.func, index_map, buffer.full_region().region)
    changed = buffer.replace(shape=layout.shape, axis_separators=separators)
    _require_separators(site, changed)
    func = with_accesses_changed(outline.func, buffer, lambda at: (changed, layout.forward(at)))
    outline = Outline(rewrite(func, before=lambda node: changed if node is buffer else None))
    _require_sizes_defined(outline.func, buffer)
    return outline if pad_value is None else with_padding(outline, changed, layout, pad_value)


def set_axis_separator(
    site: Site[tir.Block], buffer: tir.Buffer, separators: Sequence[int]
) -> Outline:
    changed = buffer.replace(axis_separators=separators)
    _require_separators(site, changed)
    return Outline(substitute(site.outline.func, {buffer: changed}))


def _require_separators(site: Site[tir.Block], buffer: tir.Buffer) -> None:
    ends = [0, *buffer.axis_separators, len(buffer.shape)]
    if not all(type(each) is int for each in ends) or ends != sorted(ends):
        reason = f"axis separators are integers in ascending order, from 0 to {len(buffer.shape)}"
        raise refusal(reason, site.stmt)


def _require_sizes_defined(func: tir.PrimFunc, old: tir.Buffer) -> None:
    """Require each symbolic size that a parameter's shape defined to be still defined by one."""
    if not any(param.data is old.data for param in func.buffers):
        return
    defined = {size for b in func.buffers for size in b.shape if isinstance(size, tir.Var)}
    defined |= {param for param in func.params if isinstance(param, tir.Var)}
    for size in old.shape:
        if isinstance(size, tir.Var) and size not in defined:
            raise refusal(f"only the shape of `{old.name}` tells the size `{size.name}`")


def transform_block_layout(site: Site[tir.Block], index_map: tir.IndexMap) -> Outline:
    block, top = site.stmt, site.own_nest
    require_stage(site, within=top.stmt)
    ranges = [
        (each.min, each.extent)
        for each in site.path[len(top.path) - 1 :]
        if isinstance(each, tir.For)
    ]
    if mentions((block.iter_values, block.predicate, ranges), top.place.depths):
        raise refusal(f"block `{block.name_hint}` must have its loops to itself", block)
    require_whole_domain(site, block.iter_vars)
    if block.is_reduction:
        require_each_step_once(site)
        if not is_pure_reduction([a for a in site.accesses if a.buffer.data in outputs_of(site)]):
            raise refusal("the order of this reduction's steps matters", block)
    layout = InvertibleIndexMap(site.outline.func, index_map, list(map(domain, block.iter_vars)))
    kinds = dict(zip(index_map.initial_indices, block.iter_vars, strict=True))
    axes = []
    for number, (index, size) in enumerate(zip(index_map.final_indices, layout.shape, strict=True)):
        used = {axis.kind for var, axis in kinds.items() if mentions(index, {var})}
        if len(used) > 1:
            raise refusal(f"the index {index!r} mixes spatial and reduced axes", block)
        axes.append(
            spatial_axis(f"v{number}", size).replace(kind=next(iter(used), tir.IterKind.SPATIAL))
        )
    old_values, exists = layout.backward([axis.var for axis in axes])
    starts = layout.forward([domain(axis).min for axis in block.iter_vars])
    if any(
        a.kind is tir.IterKind.REDUCE and not tir.is_const(s, 0)
        for a, s in zip(axes, starts, strict=True)
    ):
        raise refusal("the map must keep the reduction's first step first", block)
    values = dict(zip([axis.var for axis in block.iter_vars], old_values, strict=True))
    loops = {axis.var: tir.Var(f"ax{index}", axis.var.dtype) for index, axis in enumerate(axes)}
    body, init, matches = substitute((block.body, block.init, block.match_buffers), values)
    renumbered = block.replace(
        iter_vars=axes,
        iter_values=loops.values(),
        body=body,
        init=init,
        match_buffers=matches,
        predicate=substitute(exists, loops),
    )
    sized = zip(loops.values(), layout.shape, strict=True)
    changed = top.replaced(nest(sized, with_inferred_regions(renumbered)))
    require_loops_still_independent(changed, changed.blocks[block.name_hint])
    return changed


def reorder_block_iter_var(site: Site[tir.Block], order: Sequence[int]) -> Outline:
    block = site.stmt
    if sorted(order) != list(range(len(block.iter_vars))):
        raise refusal(f"give each number from 0 to {len(block.iter_vars) - 1} once", block)
    axes, values = ([each[i] for i in order] for each in (block.iter_vars, block.iter_values))
    return site.replaced(block.replace(iter_vars=axes, iter_values=values))


def map_of_elements(
    site: Site[tir.Block], buffer: tir.Buffer, of_axes: tir.IndexMap
) -> tir.IndexMap:
    """A map of the block's axes, as one of the indices at which the block uses `buffer`."""
    block = site.stmt
    uses = [access for access in site.accesses if access.buffer is buffer]
    if not uses or not all(
        is_indexed_by_axes(site, a) and structural_equal(a.given_indices, uses[0].given_indices)
        for a in uses
    ):
        raise refusal(f"the block must use `{buffer.name}` at one index", block)
    targets, solution = solve_axes(site, uses[0].given_indices)
    indices = of_axes.map_indices([axis.var for axis in block.iter_vars])
    if mentions(indices, block.bindings.keys() - solution.keys()):
        raise refusal(
            f"the map may use only axes that an element of `{buffer.name}` decides", block
        )
    return tir.IndexMap(targets, substitute(indices, at_point(solution, targets, targets)))


def set_dtype(site: Site[tir.Block], buffer: tir.Buffer, dtype: str) -> Outline:
    """Store an intermediate buffer in another dtype, with casts at each load and store."""
    _require_intermediate(site, buffer)
    require_plain_accesses(site.outline, buffer)
    pointer = tir.PointerType(dtype, buffer.scope())
    changed = buffer.replace(dtype=dtype, data=tir.Var(buffer.name, "handle", pointer))

    def converted(node: Any) -> Any:
        if isinstance(node, tir.BufferLoad) and node.buffer is buffer:
            return tir.cast(changed[node.indices], buffer.dtype)
        match node:
            # A wider buffer holds only values of the old dtype, so narrowing them does nothing.
            case tir.Cast(value=tir.Cast(value=tir.BufferLoad() as load) as narrowed) if (
                load.buffer is changed
                and narrowed.dtype == buffer.dtype
                and holds_every(dtype, buffer.dtype)
            ):
                return tir.cast(load, node.dtype)
        if isinstance(node, tir.BufferStore) and node.buffer is buffer:
            return node.replace(buffer=changed, value=tir.cast(node.value, changed.dtype))
        return node

    return Outline(substitute(rewrite(site.outline.func, after=converted), {buffer: changed}))


def _require_intermediate(site: Site[tir.Block], buffer: tir.Buffer) -> None:
    if site.outline.allocation_of(buffer.data) is None:
        raise refusal(f"`{buffer.name}` is not allocated by this function", site.stmt)


def set_scope(site: Site[tir.Block], buffer: tir.Buffer, scope: str) -> Outline:
    _require_intermediate(site, buffer)
    name = scoped_name(buffer, scope)
    moved = buffer.replace(
        name=name, data=tir.Var(name, "handle", tir.PointerType(buffer.dtype, scope))
    )
    return Outline(moved_to(site.outline.func, buffer, moved))
