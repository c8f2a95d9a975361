"""`cache_read` and `cache_write`: stage a buffer through a copy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...analysis.dependence import Access, Dependence, union_bounds
from ...ir import find_all, tir
from ..errors import refusal
from ..legality import (
    require_loops_still_independent,
    require_no_exit_between,
    require_placed_accesses,
    writes_of,
)
from ..loop_tree import Outline, Site, common_depth
from ..nest_builders import (
    buffer_like,
    copy_block,
    mentions,
    moved_to,
    narrowed,
    over_box,
    scoped_name,
)


def cache_read(
    site: Site[tir.Block], buffer: tir.Buffer, scope: str, consumers: Sequence[Site[tir.Block]]
) -> tuple[Outline, str]:
    outline = site.outline
    accesses = require_placed_accesses(outline, buffer)
    writes = [access for access in accesses if access.writes]
    siblings = site.siblings()
    candidates = consumers or [each for each in siblings if not writes_of(each, buffer.data)]
    readers = [each for each in candidates if _inside(accesses, [each])]
    reads = _inside(accesses, readers)
    if not (reads and (consumers or site in readers) and set(readers) <= set(siblings)):
        raise refusal(
            f"the copy of `{buffer.name}` is for blocks of this scope that only read it",
            site.stmt,
            help="for a block that also writes it, use cache_inplace",
        )
    start = _statement_holding(site, reads[0], [*reads, *writes] if writes else [])
    for write in writes:
        if write.order >= start.accesses[0].order:
            reason = f"`{buffer.name}` is written after the copy would be made"
            raise refusal(reason, site.stmt, Dependence(write, reads[0]))
    cache = _cache_of(buffer, scope, readers)
    name = outline.unused_name(cache.name)
    placed = start.replaced(_copy(name, buffer, cache, start, reads), start.stmt)
    return _finished(_redirected(placed, readers, buffer, cache), cache), name


def cache_write(
    site: Site[tir.Block], buffer: tir.Buffer, scope: str, consumers: Sequence[Site[tir.Block]]
) -> tuple[Outline, str]:
    outline, block = site.outline, site.stmt
    accesses = require_placed_accesses(outline, buffer)
    own, writes = _inside(accesses, [site]), writes_of(site, buffer.data)
    readers = [each for each in consumers if each.stmt is not block]
    if not all(map(site.shares_scope_with, readers)):
        raise refusal("the consumers must be in the block's own scope", block)
    if not writes:
        raise refusal(f"the block does not write `{buffer.name}`", block)
    for read in _inside(accesses, [site, *readers]):
        if not read.writes and not outline.accesses.is_covered(read, 0, by=block):
            reason = f"the old content of `{buffer.name}` is read, which the copy would not hold"
            raise refusal(reason, read.block, help="use cache_inplace")
    for other in accesses:
        interferes = other not in own and (other.writes or other.order < own[0].order)
        if interferes and (readers or _repeat_together(other, site)):
            reason = f"`{buffer.name}` must be written by this block alone, and read only later"
            raise refusal(reason, block, Dependence(writes[0], other))
    served = _inside(accesses, readers)
    later = [each for each in accesses if each.order > own[-1].order and each not in served]
    nearest = max(later, key=lambda a: common_depth([a.path, site.path]), default=None)
    end = _statement_holding(site, own[0], [] if nearest is None else [own[0], nearest])
    require_no_exit_between(end, site)
    cache = _cache_of(buffer, scope, [site, *readers])
    name = outline.unused_name(cache.name)
    placed = end.replaced(end.stmt, _copy(name, cache, buffer, end, writes))
    changed = _redirected(placed, [site, *readers], buffer, cache)
    copied = next(access for access in changed.blocks[name].accesses if not access.writes)
    if not changed.accesses.is_covered(copied, 0):
        raise refusal(f"cannot show that the block writes a whole box of `{buffer.name}`", block)
    return _finished(changed, cache), name


def cache_inplace(
    site: Site[tir.Block], buffer: tir.Buffer, scope: str
) -> tuple[Outline, list[str]]:
    """The new function, and the names of the blocks that copy in and out."""
    own = _inside(require_placed_accesses(site.outline, buffer), [site])
    if not writes_of(site, buffer.data):
        raise refusal(f"the block only reads `{buffer.name}`", site.stmt, help="use cache_read")
    top = site.own_nest
    require_no_exit_between(top, site)
    cache = _cache_of(buffer, scope, [site])
    before, after = (site.outline.unused_name(f"{cache.name}_{way}") for way in ("in", "out"))
    placed = top.replaced(
        _copy(before, buffer, cache, top, own), top.stmt, _copy(after, cache, buffer, top, own)
    )
    return _finished(_redirected(placed, [site], buffer, cache), cache), [before, after]


def _cache_of(buffer: tir.Buffer, scope: str, users: Sequence[Site[tir.Block]]) -> tir.Buffer:
    """A buffer that can take the place of `buffer` in `users`, also where they take its address."""
    for user in users if buffer.strides or buffer.elem_offset is not None else ():
        if _uses_layout(user.stmt, buffer):
            reason = f"the block relies on the strides or the offset of `{buffer.name}`"
            raise refusal(reason, user.stmt)
    return buffer_like(buffer, scoped_name(buffer, scope), scope)


def _views_in(root: Any, buffer: tir.Buffer) -> list[tir.Buffer]:
    """The other buffers that share the memory of `buffer`."""
    return [b for b in find_all(root, tir.Buffer) if b.data is buffer.data and b is not buffer]


def _uses_layout(block: tir.Block, buffer: tir.Buffer) -> bool:
    """Whether a block computes addresses in a buffer, for a view or to pass on a pointer."""
    matched = (m for m in find_all(block, tir.MatchBufferRegion) if m.source.buffer is buffer)
    pointers = {buffer.data, *(each.buffer.data for each in matched)}
    calls = find_all(block, tir.Call)
    passed = any(c.op == "address_of" or not pointers.isdisjoint(c.args) for c in calls)
    return passed or bool(_views_in(block, buffer))


def _inside(accesses: Sequence[Access], sites: Sequence[Site[Any]]) -> list[Access]:
    return [access for access in accesses if any(access.is_inside(each.stmt) for each in sites)]


def _repeat_together(access: Access, site: Site[Any]) -> bool:
    shared = site.path[: common_depth([access.path, site.path])]
    return any(isinstance(stmt, (tir.For, tir.While, tir.LaunchThread)) for stmt in shared)


def _copy(
    name: str, source: tir.Buffer, target: tir.Buffer, beside: Site[Any], accesses: Sequence[Access]
) -> tir.Stmt:
    """Build loops, to be placed next to `beside`, that copy the region that `accesses` touch."""
    block = copy_block(name, source, target, accesses[0].path[-1].span)
    cached = source if source.data is accesses[0].buffer.data else target
    return over_box(block, _touched_box(beside, cached, accesses), beside.place.analyzer())


def _redirected(
    outline: Outline, users: Sequence[Site[tir.Block]], buffer: tir.Buffer, cache: tir.Buffer
) -> Outline:
    """Make `users` use `cache`, which is allocated in their scope, in the place of `buffer`."""
    names = [each.stmt.name_hint for each in users]
    outline = outline.allocating(cache, names[0])
    sites = [outline.blocks[name] for name in names]
    blocks = [each.stmt for each in sites]
    own = {each.buffer for each in find_all(blocks, tir.DeclBuffer)}
    views = [each for each in _views_in(blocks, buffer) if each not in own]
    allocation = outline.allocation_of(cache.data)
    assert allocation is not None
    inner = {var for s in sites for var in (*s.place.depths, *s.place.values)}
    if mentions(views, inner.difference(allocation.place.depths, allocation.place.values)):
        raise refusal(f"a view of `{buffer.name}` moves with the loops", blocks[0])
    declared, moved = moved_to(([*map(tir.DeclBuffer, views)], blocks), buffer, cache)
    edits = [(site, [block]) for site, block in zip(sites, moved, strict=True)]
    return outline.edited([*edits, (allocation, [allocation.stmt, *declared])])


def _finished(changed: Outline, cache: tir.Buffer) -> Outline:
    for access in changed.accesses.writes(cache.data)[-1:]:
        require_loops_still_independent(changed, Site(changed, access.path))
    return changed


def _statement_holding(
    site: Site[tir.Block], access: Access, related: Sequence[Access]
) -> Site[Any]:
    """The statement around `access` in the innermost sequence that holds all of `related`.

    That sequence is never outside the scope of `site`.
    """
    depth = common_depth([each.path for each in related]) if related else 0
    while depth > site.scope_depth and not isinstance(access.path[depth - 1], tir.SeqStmt):
        depth -= 1
    depth = max(depth, site.scope_depth)
    return Site(
        site.outline, access.path[: depth + 1 + isinstance(access.path[depth], tir.SeqStmt)]
    )


def _touched_box(
    statement: Site[Any], buffer: tir.Buffer, accesses: Sequence[Access]
) -> list[tir.Range]:
    """A box around what `accesses` touch during one run of the sequence that holds `statement`."""
    if any(access.buffer is not buffer for access in accesses):
        return list(buffer.full_region().region)
    analyzer, depth = statement.place.analyzer(), len(statement.place.loops)
    box = []
    for axis, size in enumerate(buffer.shape):
        ends = union_bounds(analyzer, [(a.indices[axis], a.place) for a in accesses], depth)
        box.append(narrowed(tir.Range(0, size), ends, statement, analyzer))
    return box
