"""`cache_read` and `cache_write`: stage a buffer through a copy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...analysis.dependence import Access, Dependence, union_bounds
from ...ir import substitute, tir
from ..errors import refusal
from ..legality import (
    require_loops_still_independent,
    require_no_exit_between,
    require_plain_accesses,
    writes_of,
)
from ..loop_tree import Outline, Site, common_depth
from ..nest_builders import buffer_like, copy_block, narrowed, over_box, scoped_name


def cache_read(
    site: Site[tir.Block], buffer: tir.Buffer, scope: str, consumers: Sequence[Site[tir.Block]]
) -> tuple[Outline, str]:
    outline = site.outline
    accesses = require_plain_accesses(outline, buffer)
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
    cache = buffer_like(buffer, scoped_name(buffer, scope), scope)
    name = outline.unused_name(cache.name)
    placed = start.replaced(_copy(name, buffer, cache, start, reads), start.stmt)
    return _finished(_redirected(placed, readers, buffer, cache), cache, name), name


def cache_write(
    site: Site[tir.Block], buffer: tir.Buffer, scope: str, consumers: Sequence[Site[tir.Block]]
) -> tuple[Outline, str]:
    outline, block = site.outline, site.stmt
    accesses = require_plain_accesses(outline, buffer)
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
    cache = buffer_like(buffer, scoped_name(buffer, scope), scope)
    name = outline.unused_name(cache.name)
    placed = end.replaced(end.stmt, _copy(name, cache, buffer, end, writes))
    changed = _redirected(placed, [site, *readers], buffer, cache)
    copied = next(access for access in changed.blocks[name].accesses if not access.writes)
    if not changed.accesses.is_covered(copied, 0):
        raise refusal(f"cannot show that the block writes a whole box of `{buffer.name}`", block)
    return _finished(changed, cache, name), name


def cache_inplace(
    site: Site[tir.Block], buffer: tir.Buffer, scope: str
) -> tuple[Outline, list[str]]:
    """The new function, and the names of the blocks that copy in and out."""
    own = _inside(require_plain_accesses(site.outline, buffer), [site])
    if not writes_of(site, buffer.data):
        raise refusal(f"the block only reads `{buffer.name}`", site.stmt, help="use cache_read")
    top = site.own_nest
    require_no_exit_between(top, site)
    cache = buffer_like(buffer, scoped_name(buffer, scope), scope)
    before, after = (site.outline.unused_name(f"{cache.name}_{way}") for way in ("in", "out"))
    placed = top.replaced(
        _copy(before, buffer, cache, top, own), top.stmt, _copy(after, cache, buffer, top, own)
    )
    return _finished(_redirected(placed, [site], buffer, cache), cache, before), [before, after]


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
    return over_box(block, _touched_box(beside, accesses), beside.place.analyzer())


def _redirected(
    outline: Outline, users: Sequence[Site[tir.Block]], buffer: tir.Buffer, cache: tir.Buffer
) -> Outline:
    sites = [outline.blocks[each.stmt.name_hint] for each in users]
    return outline.edited([(each, [substitute(each.stmt, {buffer: cache})]) for each in sites])


def _finished(outline: Outline, cache: tir.Buffer, name: str) -> Outline:
    changed = outline.allocating(cache, name)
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


def _touched_box(statement: Site[Any], accesses: Sequence[Access]) -> list[tir.Range]:
    """A box around what `accesses` touch during one run of the sequence that holds `statement`."""
    analyzer, depth = statement.place.analyzer(), len(statement.place.loops)
    box = []
    for axis, size in enumerate(accesses[0].buffer.shape):
        ends = union_bounds(analyzer, [(a.indices[axis], a.place) for a in accesses], depth)
        box.append(narrowed(tir.Range(0, size), ends, statement, analyzer))
    return box
