"""Change the shape of a loop nest: split, fuse, reorder, add a unit loop."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from itertools import pairwise
from typing import Any

from ...analysis.arith import INDEX_DTYPES, Analyzer, conjuncts
from ...analysis.dependence import decided_loops, dependence_among
from ...ir import dtype_info, find_all, substitute, tir, walk
from ...ir.dtype import integer_range
from ..binding_forms import as_digits
from ..errors import refusal
from ..legality import is_pure_reduction, require_loops_still_independent
from ..loop_tree import Outline, Site, paths_below
from ..nest_builders import (
    bound_in_context,
    mentions,
    nest,
    predicated,
    renamed,
    with_simple_bindings,
)


def require_plain(site: Site[tir.For], analyzer: Analyzer) -> None:
    """Require a serial loop over a known range, with nothing that its parts could not keep."""
    loop = site.stmt
    name = loop.loop_var.name
    if loop.kind is not tir.ForKind.SERIAL or loop.annotations or loop.step is not None:
        raise refusal(f"loop `{name}` must be serial, with no annotations and no step", loop)
    if not analyzer.is_index_arithmetic(loop.min + loop.extent):
        raise refusal(f"the bounds of loop `{name}` are read from memory", loop)
    if any(isinstance(path[-1], (tir.Break, tir.Continue)) for path in paths_below((loop,))):
        raise refusal(f"loop `{name}` holds a `break` or a `continue`", loop)


def _product(factors: Sequence[Any], dtype: str) -> tir.PrimExpr:
    return reduce(tir.multiply, factors, tir.const(1, dtype))


def split(
    site: Site[tir.For], factors: Sequence[Any], keep_units: bool, guard: bool, exact_tail: bool
) -> tuple[Outline, list[tir.Var]]:
    loop, analyzer = site.stmt, site.place.analyzer()
    require_plain(site, analyzer)
    extents = _split_extents(loop, checked_factors(site, factors, analyzer), analyzer)
    variables = [renamed(loop.loop_var, f"_{index}") for index in range(len(extents))]
    offset = start = tir.const(0, loop.loop_var.dtype)
    for var, extent in zip(variables, extents, strict=True):
        start = start if var is variables[0] else offset * extent
        offset = start + var
        if exact_tail and var is variables[-1]:
            extents[-1] = tir.minimum(extent, loop.extent - start)
    body = substitute(loop.body, {loop.loop_var: loop.min + offset})
    overshoots = not analyzer.can_prove_equal(_product(extents, offset.dtype), loop.extent)
    if guard and overshoots and not exact_tail:
        body = predicated(body, offset < loop.extent)
    loops = nest(zip(variables, extents, strict=True), body)
    change = _as_substituted if keep_units and not exact_tail else with_simple_bindings
    loops = bound_in_context(loops, analyzer, change)
    return site.replaced(_with_span(loops, len(extents), loop)), variables


def _as_substituted(block: tir.Block, analyzer: Analyzer) -> tir.Block:
    """Drop the conditions of `block` that always hold, and keep every loop in its bindings."""
    tests = [each for each in conjuncts(block.predicate) if not analyzer.can_prove(each)]
    return block.replace(
        iter_values=map(as_digits, block.iter_values), predicate=tir.logical_and(*tests)
    )


def checked_factors(
    site: Site[tir.For], factors: Sequence[Any], analyzer: Analyzer
) -> list[tir.PrimExpr | None]:
    """Positive integers that can be named at the loop, and at most one None, also written -1."""
    checked = [None if each is None else tir.convert(each) for each in factors]
    checked = [None if tir.is_const(each, -1) else each for each in checked]
    if not checked or sum(each is None for each in checked) > 1:
        raise refusal("give one or more factors, of which at most one is None", site.stmt)
    if used := find_all(checked, tir.Var):
        known = [*find_all(site.outline.func.params, tir.Var), *site.place.depths]
        # A trace that was saved knows its variables only by name.
        by_name = {var.name: var for var in known}
        for var in used:
            if var.name not in by_name:
                raise refusal(f"`{var.name}` is not defined outside the loop", site.stmt)
        checked = substitute(checked, {var: by_name[var.name] for var in set(used) - set(known)})
    for factor in (each for each in checked if each is not None):
        if not dtype_info(factor.dtype).is_integer or not analyzer.can_prove(factor > 0):
            raise refusal(f"the factor {factor!r} is not known to be a positive integer", site.stmt)
    return checked


def _split_extents(
    loop: tir.For, factors: Sequence[tir.PrimExpr | None], analyzer: Analyzer
) -> list[tir.PrimExpr]:
    dtype = loop.loop_var.dtype
    given = [factor for factor in factors if factor is not None]
    constants = [factor.value for factor in given if isinstance(factor, tir.IntImm)]
    if math.prod(constants).bit_length() >= dtype_info(dtype).bits - 1:
        raise refusal(f"the product of the factors does not fit in {dtype}", loop)
    # A symbolic extent of an index dtype is checked when the kernel runs.
    greatest = integer_range(dtype)[1]
    longest = loop.extent.value if isinstance(loop.extent, tir.IntImm) else greatest
    is_checked = dtype in INDEX_DTYPES and not isinstance(loop.extent, tir.IntImm)
    if not is_checked and longest + -longest % math.prod(constants) - 1 > greatest:
        raise refusal(f"the last tile of loop `{loop.loop_var.name}` would overflow {dtype}", loop)
    product = _product([tir.cast(factor, dtype) for factor in given], dtype)
    if len(given) == len(factors) and not analyzer.can_prove(product >= loop.extent):
        raise refusal(
            f"the product of the factors, {product!r}, may be less than the extent {loop.extent!r}",
            loop,
            help="make one factor None",
        )
    inferred = analyzer.simplify(tir.ceildiv(loop.extent, product))
    return [inferred if factor is None else tir.cast(factor, dtype) for factor in factors]


def _with_span(stmt: tir.Stmt, count: int, original: tir.For) -> tir.Stmt:
    """Let the `count` outer loops of `stmt` point at the loop that they came from."""
    if count == 0 or not isinstance(stmt, tir.For):
        return stmt
    return stmt.replace(span=original.span, body=_with_span(stmt.body, count - 1, original))


def fuse(sites: Sequence[Site[tir.For]], keep_units: bool) -> tuple[Outline, tir.Var]:
    if not sites:
        raise refusal("give at least one loop")
    analyzer = sites[0].place.analyzer()
    loops = [site.stmt for site in sites]
    for site in sites:
        require_plain(site, analyzer)
    for outer, inner in pairwise(loops):
        if outer.body is not inner:
            names = inner.loop_var.name, outer.loop_var.name
            raise refusal("loop `{}` is not the whole body of loop `{}`".format(*names), outer)
    _require_rectangular(loops)
    dtype = max((loop.loop_var.dtype for loop in loops), key=lambda each: dtype_info(each).bits)
    constants = [loop.extent.value for loop in loops if isinstance(loop.extent, tir.IntImm)]
    if dtype not in INDEX_DTYPES or math.prod(map(abs, constants)) > integer_range(dtype)[1]:
        dtype = "int64"
    fused = tir.Var("_".join(loop.loop_var.name for loop in loops) + "_fused", dtype)
    # Two negative extents must not make a positive one.
    extents = [analyzer.simplify(tir.maximum(tir.cast(loop.extent, dtype), 0)) for loop in loops]
    values: dict[tir.Var, tir.PrimExpr] = {}
    stride = tir.const(1, dtype)
    for loop, extent in reversed(list(zip(loops, extents, strict=True))):
        inner, stride = stride, stride * extent
        digit = (fused if loop is loops[0] else fused % stride) // inner
        values[loop.loop_var] = loop.min if tir.is_const(extent, 1) else loop.min + digit
    whole = nest([(fused, _product(extents, dtype))], substitute(loops[-1].body, values))

    def joined(block: tir.Block, inner: Analyzer) -> tir.Block:
        """Simplify only the bindings in which the fused loop's quotient and remainder recombine."""
        simple = with_simple_bindings(block, inner).iter_values
        kept = _as_substituted(block, inner)
        pairs = zip(kept.iter_values, simple, strict=True)
        return kept.replace(iter_values=[b if _joins(a, b, fused) else a for a, b in pairs])

    whole = bound_in_context(whole, analyzer, joined if keep_units else with_simple_bindings)
    return sites[0].replaced(_with_span(whole, 1, loops[0])), fused


def _joins(before: tir.PrimExpr, after: tir.PrimExpr, var: tir.Var) -> bool:
    """Whether `after` needs `var` less often than `before`, or has fewer divisions around it."""

    def cost(index: tir.PrimExpr) -> int:
        divisions = (tir.FloorDiv, tir.FloorMod)
        return sum(each is var or isinstance(each, divisions) for each in walk(index))

    return mentions(before, {var}) and cost(after) < cost(before)


def _require_rectangular(loops: Sequence[tir.For]) -> None:
    """Require each loop's bounds to depend only on loops outside it in the given order."""
    variables = {loop.loop_var for loop in loops}
    for loop in loops:
        if mentions((loop.min, loop.extent, loop.step), variables):
            raise refusal(f"the bounds of loop `{loop.loop_var.name}` depend on another loop", loop)


def reorder(sites: Sequence[Site[tir.For]]) -> Outline:
    if not sites or len({site.stmt.loop_var for site in sites}) < len(sites):
        raise refusal("give one or more loops, each once")
    top = min(sites, key=lambda site: len(site.path))
    bottom = max(sites, key=lambda site: len(site.path))
    between = bottom.path[len(top.path) - 1 :]
    chain = [stmt for stmt in between if isinstance(stmt, tir.For)]
    if len(chain) < len(between) or not all(any(s.stmt is each for each in chain) for s in sites):
        raise refusal("the loops must be nested in each other, with nothing else between", top.stmt)
    moved = {site.stmt.loop_var for site in sites}
    wanted = (site.stmt for site in sites)
    order = [next(wanted) if loop.loop_var in moved else loop for loop in chain]
    analyzer = top.place.analyzer()
    for position, loop in enumerate(order):
        inside = {each.loop_var for each in order[position:]}
        if mentions((loop.min, loop.extent, loop.step), inside) or not (
            analyzer.is_index_arithmetic(loop.min + loop.extent)
        ):
            name = loop.loop_var.name
            raise refusal(f"the bounds of loop `{name}` depend on memory or an inner loop", loop)
    _require_legal_order(top, chain, order)
    body = bottom.stmt.body
    for loop in reversed(order):
        body = loop.replace(body=body)
    changed = top.replaced(body)
    if any(loop.kind is not tir.ForKind.SERIAL for loop in chain):
        require_loops_still_independent(changed, changed.loops[order[0].loop_var])
    return changed


def _require_legal_order(top: Site[tir.For], chain: list[tir.For], order: list[tir.For]) -> None:
    """Require the loops that carry a dependence on one element to keep their relative order."""
    accesses = top.outline.accesses
    start = len(top.place.loops)
    for data, touching in accesses.written_inside(top.stmt).items():
        decided = decided_loops(touching, start, start + len(chain))
        before, after = (
            [each for each in loops if each.loop_var not in decided] for loops in (chain, order)
        )
        swapped = [(a, b) for a, b in zip(before, after, strict=True) if a is not b]
        if not swapped or accesses.is_private(data, chain[-1]):
            continue
        if not (is_pure_reduction(touching) and _starts_once(touching[0].block, before)):
            names = [loop.loop_var.name for loop in swapped[0]]
            reason = "loops `{}` and `{}` carry a dependence, so they cannot change places"
            raise refusal(reason.format(*names), swapped[0][0], dependence_among(touching))


def _starts_once(block: tir.Block | None, loops: Sequence[tir.For]) -> bool:
    """Whether `init` runs in the first iteration of `loops` only, whatever their order."""
    if block is None or block.init is None:
        return True
    analyzer = Analyzer()
    for loop in loops:
        analyzer.bind(loop.loop_var, tir.Range(loop.min, loop.extent))
    bindings = {var: analyzer.simplify(value) for var, value in block.bindings.items()}
    starts = [
        (bindings[axis.var], axis.dom.min)
        for axis in block.iter_vars
        if axis.kind is tir.IterKind.REDUCE and axis.dom is not None
    ]
    used = {loop.loop_var for loop in loops}
    spatial = [bindings[a.var] for a in block.iter_vars if a.kind is tir.IterKind.SPATIAL]
    if mentions(spatial, used):
        return False
    first = {loop.loop_var: loop.min for loop in loops}
    ranges = {loop.loop_var: tir.Range(loop.min, loop.extent) for loop in loops}
    for value, _ in starts:
        ends = analyzer.bounds(value, ranges)
        if ends is None or not analyzer.can_prove_equal(ends[0], substitute(value, first)):
            return False
    return all(mentions([value for value, _ in starts], {var}) for var in used)


def add_unit_loop(site: Site[Any]) -> tuple[Outline, tir.Var]:
    var = tir.Var("u")
    return site.replaced(nest([(var, 1)], site.stmt)), var
