"""Wrap a loop and the block in it into an outer block, which works on a whole tile."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from ...analysis.arith import conjuncts
from ...analysis.regions import with_inferred_regions
from ...ir import find_all, substitute, tir
from ..binding_forms import as_digits
from ..errors import refusal
from ..legality import require_each_step_once, require_no_exit_between
from ..loop_tree import Outline, Site
from ..nest_builders import domain, mentions, renamed
from .reduction import require_init_apart, starting_nest, without_init


def blockize(loop: Site[tir.For], keep_units: bool) -> tuple[Outline, str]:
    blocks = loop.blocks()
    between = blocks[0].path[len(loop.path) - 1 : -1] if len(blocks) == 1 else ()
    loops = [stmt for stmt in between if isinstance(stmt, tir.For)]
    if not loops or len(loops) < len(between):
        return blockize_together([loop])
    site = blocks[0]
    block = site.stmt
    inner = {each.loop_var: tir.Range(each.min, each.extent) for each in loops}
    outer = {*loop.place.depths, *loop.place.values}
    simplify = site.place.analyzer(len(site.place.loops)).simplify
    inner_guard, outer_guard = [], []
    for test in conjuncts(block.predicate):
        is_mixed = mentions(test, inner) and mentions(test, outer)
        test = simplify(test) if is_mixed else test
        (inner_guard if mentions(test, inner) else outer_guard).append(test)
    if mentions((list(inner.values()), inner_guard, block.body, block.init), outer):
        raise refusal("the tile's bounds or its predicate depend on the loops outside", loop.stmt)
    parts = [_split_axis(site, loop, inner, axis, keep_units) for axis in block.iter_vars]
    own = [part for part in parts if part.inner is not None]
    tile = block.replace(
        iter_vars=[part.inner for part in own],
        iter_values=[part.inner_value for part in own],
        predicate=tir.logical_and(*inner_guard),
    )
    tile = substitute(tile, {a.var: p.whole for a, p in zip(block.iter_vars, parts, strict=True)})
    init = None
    if block.init is not None and block.is_reduction:
        require_each_step_once(site)
        require_init_apart(site)
        init = starting_nest(site, tile, loops)[0]
        tile = without_init(tile)
    body: tir.Stmt = tile
    for each in reversed(loops):
        body = each.replace(body=body)
    name = site.outline.unused_name(f"{block.name_hint}_o")
    wrapper = tir.Block(
        name,
        [part.outer for part in parts],
        [part.outer_value for part in parts],
        body,
        init,
        predicate=tir.logical_and(*outer_guard),
        span=block.span,
    )
    return loop.replaced(with_inferred_regions(wrapper)), name


def blockize_together(sites: Sequence[Site[Any]]) -> tuple[Outline, str]:
    """Wrap consecutive statements in a block, which has an axis for each enclosing loop."""
    tops = sorted((site.own_nest for site in sites), key=_position) if sites[1:] else sites
    first = tops[0]
    if len(tops) > 1 and [(top.path[:-1], _position(top)) for top in tops] != [
        (first.path[:-1], _position(first) + index) for index in range(len(tops))
    ]:
        raise refusal("the blocks' nests must follow each other directly", sites[0].stmt)
    require_no_exit_between(first, tops[-1])
    body = tir.seq(top.stmt for top in tops)
    loops = [each.stmt for each in first.loops if mentions(body, {each.stmt.loop_var})]
    if mentions([(loop.min, loop.extent) for loop in loops], first.place.depths):
        raise refusal("the bounds of the loops outside depend on each other", sites[0].stmt)
    axes = {
        loop.loop_var: tir.IterVar(
            tir.Range(loop.min, loop.extent),
            tir.Var(f"v{loop.loop_var.name}", loop.loop_var.dtype),
            tir.IterKind.SCAN if first.outline.accesses.carried_by(loop) else tir.IterKind.SPATIAL,
        )
        for loop in loops
    }
    inner = [each.name_hint for each in find_all(body, tir.Block)]
    name = first.outline.unused_name("_".join([*inner, "o"]))
    body = substitute(body, {var: axis.var for var, axis in axes.items()})
    if mentions(body, first.place.depths):
        raise refusal("the statements use a loop that is outside their block", sites[0].stmt)
    wrapper = tir.Block(name, axes.values(), axes, body, span=first.stmt.span)
    edits = [(top, [with_inferred_regions(wrapper)] if top is first else []) for top in tops]
    return first.outline.edited(edits), name


def _position(site: Site[Any]) -> int:
    """Where a statement stands in its sequence."""
    parent = site.path[-2] if site.path[1:] else None
    return parent.seq.index(site.stmt) if isinstance(parent, tir.SeqStmt) else 0


class _SplitAxis(NamedTuple):
    """An axis split into an outer block's axis and, unless the tile has size 1, an inner one."""

    outer: tir.IterVar
    outer_value: tir.PrimExpr
    inner: tir.IterVar | None
    inner_value: tir.PrimExpr
    whole: tir.PrimExpr
    """The former axis, in terms of the two."""


def _split_axis(
    site: Site[tir.Block],
    loop: Site[tir.For],
    inner: dict[tir.Var, tir.Range],
    axis: tir.IterVar,
    keep_units: bool,
) -> _SplitAxis:
    analyzer, dtype = site.place.analyzer(), axis.var.dtype
    written, value = site.stmt.bindings[axis.var], site.bindings[axis.var]
    terms = analyzer.linear_form(value).terms
    within = sum((t * c for t, c in terms if mentions(t, inner)), tir.const(0, value.dtype))
    start = analyzer.simplify(value - within)
    least, greatest = analyzer.const_int_bound(within)
    if mentions(within, loop.place.depths) or mentions(start, inner) or least < 0:
        raise refusal(f"axis `{axis.var.name}` does not split at this loop", loop.stmt)
    if not tir.is_const(domain(axis).min, 0):
        raise refusal(f"axis `{axis.var.name}` does not start at 0", site.stmt)
    is_whole = tir.is_const(start, 0)
    is_bounded = isinstance(greatest, int) and not (is_whole and _is_symbolic(axis))
    size = tir.const(greatest + 1, dtype) if is_bounded else domain(axis).extent
    step = size if analyzer.can_prove(start % size == 0) else 1
    count = 1 if is_whole else analyzer.simplify(tir.ceildiv(domain(axis).extent, step))
    outer = tir.IterVar(tir.Range(0, tir.cast(count, dtype)), renamed(axis.var, "_o"), axis.kind)
    outer_value = as_digits(analyzer.simplify(start // step))
    if keep_units and not mentions(written, inner):
        outer_value = written
    elif keep_units and is_whole:
        outer_value = next(
            (v for v in find_all(written, tir.Var) if v in loop.place.depths), outer_value
        )
    if tir.is_const(size, 1):
        whole = start if is_whole and not keep_units else outer.var
        return _SplitAxis(outer, outer_value, None, within, whole)
    own = tir.IterVar(tir.Range(0, size), renamed(axis.var, "_i"), axis.kind)
    whole = own.var if is_whole else outer.var * step + own.var
    return _SplitAxis(outer, outer_value, own, as_digits(within), whole)


def _is_symbolic(axis: tir.IterVar) -> bool:
    return not isinstance(domain(axis).extent, tir.IntImm)
