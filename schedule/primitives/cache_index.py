"""Compute a block's index expressions ahead of it, into tables."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from typing import Any

from ...analysis.arith import Analyzer
from ...analysis.regions import with_inferred_regions
from ...ir import Node, dtype_info, find_all, rewrite, structural_key, tir, walk
from ..loop_tree import Outline, Site, unused_name
from ..nest_builders import domain, mentions, over_box, with_fresh_axes

_DIVISIONS = (tir.Div, tir.Mod, tir.FloorDiv, tir.FloorMod)


def cache_index(site: Site[tir.Block], scope: str, threshold: int) -> tuple[Outline, list[str]]:
    block = site.stmt
    accesses = [n for n in walk(block.body) if isinstance(n, (tir.BufferLoad, tir.BufferStore))]
    parts = [n for access in accesses for n in walk(access.indices, _is_operation)]
    counts = Counter(structural_key(each) for each in parts if _can_tabulate(each, site))
    tables: dict[Hashable, tuple[tir.BufferLoad, tir.Block]] = {}
    names: list[str] = []

    def looked_up(node: Node) -> Node | None:
        if not _is_operation(node):
            return node
        assert isinstance(node, tir.PrimExpr)
        if counts[key := structural_key(node)] < max(threshold, 1):
            return None
        if key not in tables:
            names.append(unused_name(f"index_{len(names)}", {*site.outline.blocks, *names}))
            tables[key] = _table(block, node, names[-1], scope)
        return tables[key][0]

    def cached(node: Any) -> Any:
        if isinstance(node, (tir.BufferLoad, tir.BufferStore)):
            return node.replace(indices=rewrite(node.indices, before=looked_up))
        return node

    reader = block.replace(body=rewrite(block.body, after=cached))
    changed = site.replaced(reader).blocks[block.name_hint]
    top = changed.loops[0] if changed.loops else changed
    analyzer = top.place.analyzer()
    fills = [
        over_box(b, list(map(domain, b.iter_vars)), analyzer, True) for _, b in tables.values()
    ]
    outline = top.replaced(*fills, top.stmt)
    for (element, _), name in zip(tables.values(), names, strict=True):
        outline = outline.allocating(element.buffer, name)
    return outline, names


def _is_operation(node: Node) -> bool:
    return isinstance(node, tir.PrimExpr) and not isinstance(node, (tir.Var, tir.BufferLoad))


def _can_tabulate(node: Node, site: Site[tir.Block]) -> bool:
    """Whether `node` is an integer that the block's axes decide, anywhere in their domains."""
    if not isinstance(node, tir.PrimExpr) or not _is_operation(node):
        return False
    info, axes = dtype_info(node.dtype), site.stmt.bindings
    known = {*axes, *find_all(site.outline.func.params, tir.Var)}
    used = [axis for axis in site.stmt.iter_vars if mentions(node, {axis.var})]
    divisors = [
        each.b
        for each in walk(node)
        if isinstance(each, _DIVISIONS) and not dtype_info(each.dtype).is_float
    ]
    return (
        info.is_integer
        and not info.is_vector
        and bool(used)
        and Analyzer().is_index_arithmetic(node)
        and known.issuperset(find_all([node, *map(domain, used)], tir.Var))
        and not mentions(list(map(domain, used)), axes)
        and all(tir.is_const(domain(axis).min, 0) for axis in used)
        and all(isinstance(each, tir.IntImm) and each.value for each in divisors)
    )


def _table(
    block: tir.Block, index: tir.PrimExpr, name: str, scope: str
) -> tuple[tir.BufferLoad, tir.Block]:
    """Return the load that replaces `index`, and the block that fills its table."""
    axes = [
        axis.replace(kind=tir.IterKind.SPATIAL)
        for axis in block.iter_vars
        if mentions(index, {axis.var})
    ]
    point = [axis.var for axis in axes]
    shape = [domain(axis).extent for axis in axes]
    table = tir.decl_buffer(shape, index.dtype, f"{name}_table", scope=scope)
    store = tir.BufferStore(table, index, point, span=block.span)
    filling = tir.Block(name, axes, [0] * len(axes), store, span=block.span)
    return table[point], with_fresh_axes(with_inferred_regions(filling))
