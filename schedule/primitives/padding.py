"""Split a block that pads a tensor into a fill and a copy, neither of which tests its indices."""

from __future__ import annotations

from ...analysis.arith import Analyzer, conjuncts
from ...analysis.dependence import Dependence
from ...analysis.regions import with_inferred_regions
from ...ir import find_all, rewrite, substitute, tir
from ..binding_forms import as_digits, with_constants_apart
from ..errors import refusal
from ..legality import (
    block_analyzer,
    require_loops_still_independent,
    require_no_exit_between,
    require_single_store,
    require_stage,
)
from ..loop_tree import Outline, Site
from ..nest_builders import domain, mentions, renamed, with_fresh_axes


def decompose_padding(site: Site[tir.Block], loop: Site[tir.For]) -> tuple[Outline, str]:
    block, outline = site.stmt, site.outline
    store = require_single_store(site)
    require_stage(site)
    match store.value:
        case tir.Call(op="if_then_else", args=(inside, value, filler)) if (
            Analyzer().is_index_arithmetic(filler) and not block.is_reduction
        ):
            box = _box_where(site, inside)
        case _:
            raise refusal("the block must store T.if_then_else(inside, value, constant)", block)
    loops = _loops_between(site, loop, store)
    name = outline.unused_name(f"{block.name_hint}_pad_const")
    filling: tir.Stmt = with_fresh_axes(
        with_inferred_regions(block.replace(name_hint=name, body=store.replace(value=filler)))
    )
    for each in reversed(loops):
        filling = substitute(each.replace(body=filling), {each.loop_var: renamed(each.loop_var)})
    own = [each for each in loops if each in site.path[len(site.own_nest.path) - 1 :]]
    copying, extents = _copying_block(site, store.replace(value=value), box, own)
    nest: tir.Stmt = copying
    for each in reversed(own):
        nest = each.replace(extent=extents.get(each.loop_var, each.extent), body=nest)
    top = outline.loops[own[0].loop_var] if own else site
    loop = top.replaced(nest).loops[loop.stmt.loop_var]
    changed = loop.replaced(filling, loop.stmt)
    require_loops_still_independent(changed, changed.blocks[name], changed.blocks[block.name_hint])
    return changed, name


def _box_where(site: Site[tir.Block], inside: tir.PrimExpr) -> dict[tir.Var, tir.Range]:
    """For each axis, the part of its domain in which `inside` holds."""
    block, analyzer = site.stmt, site.place.analyzer(0)
    ends = {axis.var: [domain(axis).min, domain(axis).stop] for axis in block.iter_vars}
    for test in conjuncts(inside):
        used = [var for var in find_all(test, tir.Var) if var in ends]
        bound = _bound(test, used[0], block_analyzer(site)) if len(used) == 1 else None
        if bound is None:
            raise refusal(f"`{test!r}` is no lower or upper bound of one axis", block)
        end, value = bound
        ends[used[0]][end] = (tir.maximum, tir.minimum)[end](ends[used[0]][end], value)
    return {
        var: tir.Range(analyzer.simplify(start), analyzer.simplify(stop - start))
        for var, (start, stop) in ends.items()
    }


def _bound(test: tir.PrimExpr, var: tir.Var, analyzer: Analyzer) -> tuple[int, tir.PrimExpr] | None:
    """Solve `test` for `var`. Return 0 and a lower bound, or 1 and an exclusive upper bound."""
    if not isinstance(test, (tir.LT, tir.LE, tir.GT, tir.GE)) or test.a.dtype != var.dtype:
        return None
    margin = test.b - test.a if isinstance(test, (tir.LT, tir.LE)) else test.a - test.b
    margin -= int(isinstance(test, (tir.LT, tir.GT)))
    stride = analyzer.stride(margin, var) if analyzer.is_index_arithmetic(test) else None
    if tir.is_const(stride, 1):
        return 0, substitute(var - margin, {var: 0})
    return (1, substitute(margin + 1, {var: 0})) if tir.is_const(stride, -1) else None


def _loops_between(
    site: Site[tir.Block], loop: Site[tir.For], store: tir.BufferStore
) -> list[tir.For]:
    """The loops from `loop` down to the block, before all of which the padding may be written."""
    between = site.path[len(loop.path) - 1 : -1]
    if not site.is_inside(loop) or not all(isinstance(s, (tir.For, tir.SeqStmt)) for s in between):
        raise refusal("the loop must be around the block, with only loops between", loop.stmt)
    require_no_exit_between(loop, site)
    accesses, data = site.outline.accesses, store.buffer.data
    if accesses.is_allocated_inside(data, loop.stmt):
        raise refusal(f"`{store.buffer.name}` does not exist before the loop", loop.stmt)
    (write,) = accesses.writes(data)
    for read in accesses.reads(data):
        if read.is_inside(loop.stmt) and not accesses.is_covered(read, len(loop.place.loops)):
            raise refusal(
                "the loop would see the padding early", loop.stmt, Dependence(write, read)
            )
    loops = [stmt for stmt in between if isinstance(stmt, tir.For)]
    header = [*site.stmt.iter_values, *conjuncts(site.stmt.predicate)]
    header += [each.min + each.extent for each in loops]
    inner = site.place.values.keys() - loop.place.values.keys()
    if mentions(header, inner) or not all(map(Analyzer().is_index_arithmetic, header)):
        raise refusal("the block's instances depend on what the loop computes", site.stmt)
    return loops


def _copying_block(
    site: Site[tir.Block],
    store: tir.BufferStore,
    box: dict[tir.Var, tir.Range],
    own: list[tir.For],
) -> tuple[tir.Block, dict[tir.Var, tir.PrimExpr]]:
    """The block over `box` alone, and shorter extents for the loops that only count an axis."""
    block, analyzer = site.stmt, site.place.analyzer()
    axes, values, tests, extents = [], [], conjuncts(block.predicate), {}
    for axis, value in zip(block.iter_vars, block.iter_values, strict=True):
        span = box[axis.var]
        axes.append(axis.replace(dom=tir.Range(0, span.extent)))
        loop = next((each for each in own if each.loop_var is value), None)
        others = [each for each in block.iter_values if each is not value]
        others += [block.predicate, *[(each.min, each.extent) for each in own]]
        if (
            loop is not None
            and loop.step is None
            and tir.is_const(loop.min, 0)
            and len(others) == len(block.iter_values) + len(own)
            and not mentions(others, {value})
            and analyzer.can_prove(tir.logical_and(span.min >= 0, span.stop <= loop.extent))
        ):
            extents[value] = span.extent
            values.append(value)
            continue
        values.append(as_digits(value - span.min))
        bounds = [tir.less_equal(span.min, value), value < analyzer.simplify(span.stop)]
        tests += [with_constants_apart(each) for each in bounds if not analyzer.can_prove(each)]
    shifted = substitute(store, {var: var + span.min for var, span in box.items()})

    def tidied(node: object) -> object:
        if isinstance(node, (tir.BufferLoad, tir.BufferStore)):
            return node.replace(indices=map(Analyzer().simplify, node.indices))
        return node

    copying = block.replace(
        iter_vars=axes,
        iter_values=values,
        body=rewrite(shifted, after=tidied),
        predicate=tir.logical_and(*tests),
    )
    return with_inferred_regions(copying), extents
