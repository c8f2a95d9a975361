"""Fill the padding that a layout transformation adds to a buffer."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from ...analysis.arith import Analyzer, conjuncts
from ...analysis.regions import with_inferred_regions
from ...ir import substitute, tir
from ..binding_forms import as_digits
from ..errors import ScheduleError, refusal
from ..index_map_inverse import InvertibleIndexMap
from ..legality import (
    inputs_of,
    require_final_values,
    require_single_store,
    require_stage,
    require_whole_domain,
    solve_axes,
)
from ..loop_tree import Outline, Site
from ..nest_builders import at_point, domain, over_box, spatial_axis


def with_padding(
    outline: Outline, buffer: tir.Buffer, layout: InvertibleIndexMap, value: Any
) -> Outline:
    """Fill the padding of `buffer` with `value`, a scalar or an `IndexMap` of the new indices.

    A producer that is alone in its loops writes the padding too. Otherwise a new block after the
    producer does. For a buffer that is only read, the value is recorded as an assumption.
    """
    axes = [spatial_axis(f"v_axis{index}", size) for index, size in enumerate(buffer.shape)]
    point = [axis.var for axis in axes]
    is_element = layout.backward(point)[1]
    if tir.is_const(is_element, 1):
        return outline
    is_padding = tir.logical_or(*[_negated(each, axes) for each in conjuncts(is_element)])
    filler = value.map_indices(point)[0] if isinstance(value, tir.IndexMap) else value
    filler = _as_element(filler, buffer)
    writes = outline.accesses.writes(buffer.data)
    if not writes:
        holds = tir.Or(tir.Not(is_padding), buffer[point] == filler)
        assumption = tir.Evaluate(tir.Call("bool", "assume", [holds]))
        user = _top_statement(outline, buffer, outline.accesses.of(buffer.data)[0].path)
        return user.replaced(_nest(user, f"{buffer.name}_assumptions", axes, assumption), user.stmt)
    producer = outline.block_of(writes[0])
    if producer is not None and len(writes) == 1:
        with suppress(ScheduleError):
            return _in_producer(producer, axes, is_element, is_padding, filler)
    last = _top_statement(outline, buffer, writes[-1].path)
    store = tir.IfThenElse(is_padding, tir.BufferStore(buffer, filler, point))
    return last.replaced(last.stmt, _nest(last, f"{buffer.name}_padding", axes, store))


def _as_element(filler: Any, buffer: tir.Buffer) -> tir.PrimExpr:
    """`filler` in the buffer's dtype. It may not depend on memory, which might change."""
    filler = tir.cast(filler, buffer.dtype)
    is_undefined = isinstance(filler, tir.Call) and filler.op == "undef"
    if not is_undefined and not Analyzer().is_index_arithmetic(filler):
        raise refusal(f"the padding of `{buffer.name}` cannot be read from memory: {filler!r}")
    return filler


def _negated(test: tir.PrimExpr, axes: Sequence[tir.IterVar]) -> tir.PrimExpr:
    """The opposite of `test`. One that cuts only the first or the last tile names that tile."""
    extents = {axis.var: domain(axis).extent for axis in axes}
    match test:
        case tir.LT(a=index, b=tir.IntImm(value=limit)):
            is_upper = True
        case tir.LE(a=tir.IntImm(value=limit), b=index):
            is_upper = False
        case _:
            return tir.Not(test)
    match index:
        case tir.Add(a=tir.Mul(a=tir.Var() as tile, b=tir.IntImm(value=size)), b=tir.Var() as lane):
            edge = limit // size
            if tir.is_const(extents.get(lane), size):
                if is_upper and tir.is_const(extents.get(tile), edge + 1):
                    return tir.And(tile == edge, tir.less_equal(limit % size, lane))
                if not is_upper and edge == 0:
                    return tir.And(tile == 0, lane < limit)
    return tir.less_equal(limit, index) if is_upper else index < limit


def _top_statement(outline: Outline, buffer: tir.Buffer, path: Sequence[tir.Stmt]) -> Site[Any]:
    """The statement on `path` that stands in the sequence in which `buffer` is defined."""
    allocation = outline.allocation_of(buffer.data)
    depth = len(allocation.path) - 1 if allocation else int(isinstance(path[0], tir.SeqStmt))
    return Site(outline, tuple(path[: depth + 1]))


def _nest(beside: Site[Any], name: str, axes: Sequence[tir.IterVar], body: tir.Stmt) -> tir.Stmt:
    block = tir.Block(beside.outline.unused_name(name), axes, [0] * len(axes), body)
    box = list(map(domain, axes))
    return over_box(with_inferred_regions(block), box, beside.place.analyzer(), True)


def _in_producer(
    site: Site[tir.Block],
    axes: Sequence[tir.IterVar],
    is_element: tir.PrimExpr,
    is_padding: tir.PrimExpr,
    filler: tir.PrimExpr,
) -> Outline:
    """Run the producer over the new indices, and let it choose between its value and `filler`."""
    block, top = site.stmt, site.own_nest
    store = require_single_store(site)
    require_stage(site)
    require_final_values(site.outline, inputs_of(site))
    require_whole_domain(site, block.iter_vars)
    is_plain = all(
        each.stmt.kind is tir.ForKind.SERIAL and not each.stmt.annotations for each in site.loops
    )
    if block.is_reduction or top.loops or not is_plain or len(site.loops) != len(block.iter_vars):
        raise refusal("the producer has a schedule of its own")
    analyzer = site.place.analyzer(0)
    for axis in axes:
        analyzer.bind(axis.var, domain(axis))
    targets, solution = solve_axes(site, store.indices)
    point = [axis.var for axis in axes]
    old = {v: as_digits(x) for v, x in at_point(solution, targets, point, analyzer).items()}
    with analyzer.constraint_scope(is_element):
        exists = [
            *(a == b for a, b in zip(substitute(store.indices, old), point, strict=True)),
            *(old[axis.var] >= domain(axis).min for axis in block.iter_vars),
            *(old[axis.var] < domain(axis).stop for axis in block.iter_vars),
        ]
        if not all(map(analyzer.can_prove, exists)):
            raise refusal("the producer writes only a part of the buffer")
    value = tir.if_then_else(is_padding, filler, substitute(store.value, old))
    padded = block.replace(
        iter_vars=axes, iter_values=point, body=store.replace(value=value, indices=point)
    )
    box = list(map(domain, axes))
    return top.replaced(over_box(with_inferred_regions(padded), box, analyzer, True))
